//! What can drop out of a count or a profile is counted, or is marked with its cause.

use std::fs;
use std::process::{Child, Command};

use pmu_tests::{Output, Sandbox, Terminal, binary};

use super::report::Report;
use crate::workload::last_cpu;

crate::trials! {
    Processes: a_relay_of_threads_is_counted_or_called_a_lower_bound,
    Processes: a_command_that_dies_is_said_to,
    Processes: a_process_without_its_main_thread_keeps_its_names,
    Processes: a_report_takes_cpus_several_rankings_and_a_pipe,
    Processes: a_profile_under_an_odd_name_gets_a_notice,
    Processes: processes_that_outlive_the_command_are_mentioned,
    Processes: a_profile_on_standard_output_is_kept_from_the_commands_output,
    Processes: a_clocks_period_is_no_shorter_than_the_kernels,
    Processes: a_shortage_of_descriptors_is_named,
    Cpus: a_narrow_affinity_is_not_the_cpuset,
    NoPmuAndCpus: without_a_pmu_a_terminal_shows_what_can_be_counted,
    RootAndParanoid: a_set_user_id_program_is_not_counted_as_zero,
}

fn shell(sandbox: &Sandbox, script: &str) -> Output {
    let mut command = Command::new("sh");
    command.args(["-ec", script]).env("PMUCTL", binary()).env("HOME", sandbox.path()).current_dir(sandbox.path());
    command.output().unwrap().into()
}

/// Starts the program of threads, and waits until its main thread has ended.
fn threads(sandbox: &Sandbox, role: &str) -> Child {
    fs::write(sandbox.path().join("threads.c"), include_str!("../programs/threads.c")).unwrap();
    shell(sandbox, "cc -g -O1 threads.c -o threads -pthread").exits(0);
    let child = Command::new(sandbox.path().join("threads")).arg(role).current_dir(sandbox.path()).spawn().unwrap();
    shell(sandbox, &format!("until grep -q ') Z' /proc/{}/stat; do sleep 0.01; done", child.id())).exits(0);
    child
}

/// A command that lets `child` go, and ends with it.
fn release(child: &Child) -> [String; 3] {
    let script = format!("touch go; until grep -q 'Threads:.1$' /proc/{}/status; do sleep 0.05; done", child.id());
    ["sh".to_owned(), "-c".to_owned(), script]
}

/// One attempt in five meets a thread as it hands over.
fn a_relay_of_threads_is_counted_or_called_a_lower_bound() {
    (0..15).for_each(|_| count_a_relay());
}

fn count_a_relay() {
    let sandbox = Sandbox::on_host();
    let mut relay = threads(&sandbox, "relay");
    let report = Report::of(&sandbox, &format!("-e page-faults -p {}", relay.id()), &release(&relay));
    relay.wait().unwrap();
    match report.column("page-faults", "state")[..] {
        ["ok"] => assert!(report.sum("page-faults") >= 40_000.0, "{:?}", report.rows),
        ["at-least"] => drop(report.output.says("starts threads faster")),
        ref states => panic!("{states:?}"),
    }
}

fn a_command_that_dies_is_said_to() {
    let sandbox = Sandbox::on_host();
    let stat = |options: &str, script| {
        let line = format!("stat -e page-faults {options} -- sh -c");
        sandbox.run_words(&line.split_whitespace().chain([script]).collect::<Vec<_>>())
    };
    stat("-r 3", "kill -SEGV $$").exits(139).says("died of SIGSEGV in 3 of 3 runs");
    stat("--format csv", "kill -SEGV $$").exits(139).says("died of SIGSEGV");
    stat("-r 2 -o report", "exit 3").exits(3);
    assert!(fs::read_to_string(sandbox.path().join("report")).unwrap().contains("status 3 in 2 of 2 runs"));
}

fn a_process_without_its_main_thread_keeps_its_names() {
    let sandbox = Sandbox::on_host();
    let mut child = threads(&sandbox, "outlive");
    let (line, release) = (format!("record -e page-faults:u -c 1 -p {} --", child.id()), release(&child));
    sandbox.run_words(&line.split(' ').chain(release.iter().map(String::as_str)).collect::<Vec<_>>()).exits(0);
    child.wait().unwrap();
    assert_eq!(sandbox.run("report --format csv --by function").exits(0).csv()[0]["function"], "touch");
}

fn a_report_takes_cpus_several_rankings_and_a_pipe() {
    let (sandbox, cpu) = (Sandbox::on_host(), last_cpu());
    sandbox.run(&format!("record -e page-faults:u -c 1 --call-graph fp --pin {cpu} true")).exits(0);
    let rows = |options: &str| sandbox.run(&format!("report --format csv {options}")).exits(0).csv();
    assert!(!rows("").is_empty() && rows(&format!("-C {cpu}")) == rows(""));
    assert!(rows(&format!("-C {}", cpu + 1)).is_empty());
    assert_eq!(rows("--by function --by line"), [rows("--by function"), rows("--by line")].concat());
    assert_eq!(shell(&sandbox, "cat pmuctl.data | $PMUCTL report --format csv /dev/stdin").exits(0).csv(), rows(""));
}

fn a_profile_under_an_odd_name_gets_a_notice() {
    let sandbox = Sandbox::on_host();
    sandbox.run("record -e page-faults:u -o - -- true").exits(0).says("a file named -");
    sandbox.run("record -e page-faults:u -o x.csv -- true").exits(0).says("report --format csv");
}

fn a_shortage_of_descriptors_is_named() {
    let sandbox = Sandbox::on_host();
    let outputs =
        (4..12).map(|limit| shell(&sandbox, &format!("ulimit -n {limit}; $PMUCTL stat -e page-faults -n 1 -I 1")));
    let messages: String = outputs.map(|output| output.stderr).collect();
    assert!(messages.contains("ulimit -n") && !messages.contains("mount sysfs"), "{messages}");
}

fn a_narrow_affinity_is_not_the_cpuset() {
    let sandbox = Sandbox::on_host();
    let rows = |prefix: &str| {
        shell(&sandbox, &format!("{prefix} $PMUCTL stat -a -e page-faults -n 1 -I 1 --format csv")).exits(0).csv().len()
    };
    assert_eq!(rows(&format!("taskset -c {}", last_cpu())), rows(""));
}

fn a_set_user_id_program_is_not_counted_as_zero() {
    let sandbox = Sandbox::on_host();
    shell(&sandbox, "cp /bin/true other; chown 65534 other; chmod 4755 other").exits(0);
    for command in [&["./other"][..], &["sh", "-c", "./other; /bin/true"]] {
        let report = Report::of(&sandbox, "-e page-faults", command);
        assert_eq!(report.column("page-faults", "state"), ["at-least"]);
        report.output.says("stopped following other");
    }
    let report =
        Report::of(&sandbox, "-e page-faults", &["sh", "-c", "for i in $(seq 200); do /bin/true & done; wait"]);
    assert_eq!(report.column("page-faults", "state"), ["ok"]);
    sandbox.run("record -e page-faults -- ./other").exits(0).says("stopped following other");
    sandbox.run("report -o saved").exits(0).says("stopped following other");
    assert!(fs::read_to_string(sandbox.path().join("saved")).unwrap().contains("stopped following other"));
}

fn without_a_pmu_a_terminal_shows_what_can_be_counted() {
    let sandbox = Sandbox::on_host();
    sandbox.run("watch -n 1").exits(4);
    let mut terminal = Terminal::start(&sandbox.command(&["watch", "-I", "50"]), 160, 24);
    terminal.until(|screen| screen.contains("page-faults") && screen.contains("no PMU"));
    assert!(terminal.press("q").wait().success());
}

fn processes_that_outlive_the_command_are_mentioned() {
    let stat = |script| Report::of(&Sandbox::on_host(), "-e page-faults:u", &["sh", "-c", script]).output;
    // It ends when its sandbox goes.
    stat(r#"while test -d "$HOME"; do sleep 0.1; done >/dev/null 2>&1 &"#).says("left processes running");
    assert_eq!(stat("sleep 0.01 & wait").stderr, "");
}

fn a_profile_on_standard_output_is_kept_from_the_commands_output() {
    let script =
        "$PMUCTL record -e page-faults:u -c 1 -o /dev/stdout -- echo hello | $PMUCTL report --format csv /dev/stdin";
    let output = shell(&Sandbox::on_host(), script).exits(0).says("hello");
    assert!(!output.csv().is_empty() && !output.stderr.contains("cut short"));
}

fn a_clocks_period_is_no_shorter_than_the_kernels() {
    let sandbox = Sandbox::on_host();
    sandbox.run("record -e task-clock -c 1 -- true").exits(0).says("10000 ns");
    let rows = sandbox.run("report --format csv --by binary").exits(0).csv();
    assert!(!rows.is_empty());
    for row in rows {
        assert_eq!(row["estimate"], format!("{}0000", row["samples"]));
    }
}
