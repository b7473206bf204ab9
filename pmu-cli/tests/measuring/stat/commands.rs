//! The measured command behaves as it would without pmuctl.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use pmu_tests::{Output, Sandbox};

use super::report::Report;
use crate::workload::last_cpu;

crate::trials! {
    Processes: its_arguments_reach_it_unchanged,
    Processes: stdout_is_its_own_and_the_report_is_on_stderr,
    Processes: its_status_is_passed_on_with_a_report,
    Processes: one_that_cannot_run_gives_126_or_127,
    Nothing: pmuctls_own_failure_gives_125_and_runs_nothing,
    Processes: it_inherits_no_descriptor,
    Processes: pin_confines_it,
    Cpus: choosing_cpus_does_not_pin_it,
    Processes: a_signal_reaches_it_and_ends_the_repeats,
    Processes: its_status_outlives_a_closed_report,
    Processes: it_runs_on_after_the_last_interval,
}

fn shell(sandbox: &Sandbox, options: &[&str], script: &str) -> Output {
    sandbox.run_words(&[&["stat", "-e", "page-faults"], options, &["--", "sh", "-c", script]].concat())
}

fn its_arguments_reach_it_unchanged() {
    let own = ["-e", "--", "", "--help", "-C", "two words", "--format=json", "stat", "-o", "é"];
    for start in [&["stat", "--"][..], &["-e", "page-faults", "stat", "--"], &["stat"]] {
        let output = Sandbox::on_host().run_words(&[start, &["printf", "[%s]"], &own].concat()).exits(0);
        assert_eq!(output.stdout, own.map(|word| format!("[{word}]")).concat(), "{start:?}");
    }
}

fn stdout_is_its_own_and_the_report_is_on_stderr() {
    let sandbox = Sandbox::on_host();
    assert_eq!(shell(&sandbox, &[], "echo hello").exits(0).says("page-faults").stdout, "hello\n");
    let output = shell(&sandbox, &["--format=csv"], "true").says("time,cpu,event,value,state,source,method");
    let report = Report::parse(&output.stderr.clone(), output);
    assert_eq!(
        ["cpu", "state", "source", "method"].map(|column| &report.rows[0][column]),
        ["", "ok", "perf", "syscall"]
    );
    assert!(report.output.stdout.is_empty());
}

fn its_status_is_passed_on_with_a_report() {
    let sandbox = Sandbox::on_host();
    for (script, status) in [("exit 3", 3), ("exit 255", 255), ("kill -KILL $$", 137), ("kill -PIPE $$", 141)] {
        shell(&sandbox, &[], script).exits(status).says("page-faults");
    }
    shell(&sandbox, &["-r", "2"], "test -e ran || { : >ran; exit 4; }").exits(4).says("mean of 2 runs");
}

fn one_that_cannot_run_gives_126_or_127() {
    let sandbox = Sandbox::on_host();
    fs::write(sandbox.path().join("text"), "").unwrap();
    for (program, status) in [("no-such-program", 127), ("./absent", 127), ("./text", 126), ("/", 126)] {
        let output = sandbox.run_words(&["stat", "-e", "page-faults", "--", program]).exits(status).says(program);
        assert!(!output.stderr.contains("page-faults"));
    }
}

fn pmuctls_own_failure_gives_125_and_runs_nothing() {
    let sandbox = Sandbox::on_host();
    for options in
        ["-e cycels", "-g none", "--no-such-option", "-r 0", "--pin 99999", "-C 8000", "-o absent/file", "--per-core"]
    {
        sandbox.run(&format!("stat {options} -- touch ran")).exits(125);
        assert!(!sandbox.path().join("ran").exists(), "{options}");
    }
    sandbox.run_words(&["stat", "-e", "", "--", "true"]).exits(125);
    sandbox.run("stat -e cycels").exits(2);
    sandbox.run("stat -e page-faults -p 2147483647").exits(2).says("no process");
}

fn it_inherits_no_descriptor() {
    const LIST: &str = "ls /proc/$$/fd";
    let alone = Output::from(Command::new("sh").args(["-c", LIST]).output().unwrap()).stdout;
    assert_eq!(shell(&Sandbox::on_host(), &["-o", "report"], LIST).exits(0).stdout, alone);
    let on_registers = Sandbox::simulating("zen4").run_words(&["stat", "--", "sh", "-c", LIST]);
    assert_eq!(on_registers.exits(0).stdout, alone);
}

const AFFINITY: &str = "grep Cpus_allowed_list /proc/self/status | cut -f2";

fn pin_confines_it() {
    let cpu = last_cpu().to_string();
    let output = shell(&Sandbox::on_host(), &["--pin", &cpu, "-r", "2"], AFFINITY).exits(0);
    assert_eq!(output.stdout, format!("{cpu}\n{cpu}\n"));
}

fn choosing_cpus_does_not_pin_it() {
    let alone = Output::from(Command::new("sh").args(["-c", AFFINITY]).output().unwrap()).stdout;
    assert_eq!(shell(&Sandbox::on_host(), &["-C", &last_cpu().to_string()], AFFINITY).exits(0).stdout, alone);
}

fn a_signal_reaches_it_and_ends_the_repeats() {
    let sandbox = Sandbox::on_host();
    for signal in [Signal::SIGINT, Signal::SIGTERM] {
        let mut command = sandbox.command(&["stat", "-r", "9", "--", "sh", "-c", "echo started; exec sleep 60"]);
        let mut stat = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(stat.stdout.take().unwrap()).lines();
        lines.next().unwrap().unwrap();
        kill(Pid::from_raw(stat.id() as i32), signal).unwrap();
        Output::from(stat.wait_with_output().unwrap()).exits(128 + signal as i32).says("page-faults");
        assert_eq!(lines.count(), 0);
    }
}

fn its_status_outlives_a_closed_report() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let sandbox = Sandbox::on_host();
    let mut command = sandbox.command(&["stat", "-g", "tlb", "--", "sh", "-c", "exit 6"]);
    assert_eq!(command.stderr(writer).status().unwrap().code(), Some(6));
}

fn it_runs_on_after_the_last_interval() {
    const UNTIL_REPORTED: &str = "until test -s report; do sleep 0.01; done; sleep 0.05; exit 5";
    let sandbox = Sandbox::on_host();
    shell(&sandbox, &["-I", "5ms", "-n", "1", "-o", "report", "--format=json"], UNTIL_REPORTED).exits(5);
    assert_eq!(fs::read_to_string(sandbox.path().join("report")).unwrap().lines().count(), 1);
}
