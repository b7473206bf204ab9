//! The kernel's software events, for workloads whose page faults are known.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use pmu_core::Linux;
use pmu_core::machine::Machine;
use pmu_tests::{Output, Sandbox, binary};

use super::report::Report;
use crate::workload::{last_cpu, words};

crate::trials! {
    Processes: a_commands_threads_and_children_are_counted,
    Processes: intervals_add_up_to_the_whole,
    Processes: repeats_give_the_mean_and_the_spread,
    Processes: a_running_process_is_counted_with_its_threads_and_new_children,
    Cpus: whole_cpus_are_counted_and_totalled,
    Cpus: without_a_command_an_interrupt_ends_the_count,
    MsrPmu: an_event_from_sysfs_mixes_with_the_others,
    NoPmu: without_a_pmu_software_events_still_count,
    NoPmu: without_a_pmu_hardware_events_alone_are_refused,
    RootAndParanoid: a_plain_user_gets_user_mode_and_is_told,
}

const PAGES: usize = 4000;
const FAULTS: f64 = 4.0 * PAGES as f64;

/// Starting and ending the workload's two processes takes some hundreds more.
#[track_caller]
fn assert_is_the_crowd(faults: f64) {
    assert!((FAULTS..FAULTS + 1000.0).contains(&faults), "{faults}");
}

fn a_commands_threads_and_children_are_counted() {
    let faults = |pages| Report::of(&Sandbox::on_host(), "", &words("crowd", pages)).sum("page-faults");
    let extra = faults(PAGES) - faults(0);
    assert!((extra / FAULTS - 1.0).abs() < 0.01, "{extra}");
}

fn intervals_add_up_to_the_whole() {
    let report = Report::of(&Sandbox::on_host(), "-e page-faults -I 1ms", &words("crowd", PAGES));
    assert_is_the_crowd(report.sum("page-faults"));
    assert!(report.column("page-faults", "time").iter().map(|time| time.parse::<f64>().unwrap()).is_sorted());
}

fn repeats_give_the_mean_and_the_spread() {
    // The runs take 8,000, 16,000 and 24,000 faults, whose standard deviation is half their mean.
    let script = format!("echo >>runs; exec \"$0\" crowd $(({} * $(wc -l <runs)))", PAGES / 2);
    let report = Report::of(&Sandbox::on_host(), "-e page-faults -r 3", &["sh", "-c", &script, &words("", 0)[0]]);
    assert_is_the_crowd(report.sum("page-faults"));
    let spread: f64 = report.rows[0]["spread"].parse().unwrap();
    assert!((spread - 100.0 * 8000.0 / report.sum("page-faults")).abs() < 0.5, "{spread}");
}

/// Starts `stat`, and returns once it has printed its header.
fn counting(sandbox: &Sandbox, options: &[&str]) -> (Child, impl FnOnce(Child) -> Report + use<>) {
    let mut command = sandbox.command(&[&["stat", "--format=csv", "-I", "10ms"], options].concat());
    let mut stat = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(stat.stdout.take().unwrap()).lines().map(Result::unwrap);
    let header = lines.next().expect("a header");
    (stat, move |stat: Child| {
        let text = [header].into_iter().chain(lines).collect::<Vec<_>>().join("\n");
        Report::parse(&text, Output::from(stat.wait_with_output().unwrap()).exits(0))
    })
}

fn a_running_process_is_counted_with_its_threads_and_new_children() {
    let (sandbox, words) = (Sandbox::on_host(), words("crowd-later", PAGES));
    let mut command = Command::new(&words[0]);
    let mut crowd = command.args(&words[1..]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    BufReader::new(crowd.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    // Naming it twice must not count it twice. It stays a zombie until `stat` has ended.
    let (stat, finish) = counting(&sandbox, &["-e", "page-faults", "-p", &format!("{0},{0}", crowd.id())]);
    writeln!(crowd.stdin.take().unwrap()).unwrap();
    assert_is_the_crowd(finish(stat).sum("page-faults"));
    assert!(crowd.wait().unwrap().success());
}

fn whole_cpus_are_counted_and_totalled() {
    let (sandbox, cpu) = (Sandbox::on_host(), last_cpu().to_string());
    let report = Report::of(&sandbox, &format!("-e page-faults -C {cpu} --pin {cpu}"), &words("crowd", PAGES));
    assert_eq!(report.column("page-faults", "cpu"), [&cpu]);
    assert!(report.sum("page-faults") >= FAULTS);

    let cpus = Linux::new().allowed_cpus().unwrap().iter().count();
    for (option, label) in [("", ""), ("--per-core", "core"), ("--per-socket", "socket"), ("--per-core-type", "")] {
        let report = Report::of(&sandbox, &format!("-e page-faults -a --total {option}"), &["true"]);
        let (mut labels, mut values) = (report.column("page-faults", "cpu"), report.values("page-faults"));
        assert_eq!((labels.pop(), values.pop()), (Some("all"), Some(values.iter().sum())));
        assert!(labels.iter().all(|shown| shown.starts_with(label)), "{labels:?}");
        assert!(labels.len() == cpus || !option.is_empty());
    }
}

fn without_a_command_an_interrupt_ends_the_count() {
    let sandbox = Sandbox::on_host();
    let (stat, finish) = counting(&sandbox, &["-e", "cpu-clock", "-C", &last_cpu().to_string()]);
    kill(Pid::from_raw(stat.id() as i32), Signal::SIGINT).unwrap();
    let report = finish(stat);
    assert!(report.rows.len() >= 2 && report.rows.iter().all(|row| row["state"] == "ok"));
    assert!(report.sum("cpu-clock") > 0.0);
}

fn an_event_from_sysfs_mixes_with_the_others() {
    let report = Report::of(&Sandbox::on_host(), "-e msr/tsc/,page-faults,tsc", &words("crowd", PAGES));
    assert_eq!(report.rows.iter().map(|row| &row["event"]).collect::<Vec<_>>(), ["msr/tsc/", "page-faults", "tsc"]);
    assert!(report.sum("msr/tsc/") > FAULTS && report.sum("tsc") > FAULTS);
    assert_is_the_crowd(report.sum("page-faults"));
    assert!(Report::of(&Sandbox::on_host(), "-e tsc -a", &["true"]).sum("tsc") > 0.0);
}

fn without_a_pmu_software_events_still_count() {
    let report = Report::of(&Sandbox::on_host(), "--exact -e page-faults,task-clock -g cache", &["echo", "ran"]);
    assert!(report.sum("task-clock") > 0.0 && report.sum("page-faults") > 0.0);
    assert!(report.rows.iter().any(|row| row["event"] == "l1d-mpki"), "{:?}", report.rows);
    assert!(report.rows[2..].iter().all(|row| row["state"] == "unsupported" && row["value"].is_empty()));
    assert_eq!(report.output.stdout, "ran\n");
    assert_eq!(report.output.stderr.matches("no PMU").count(), 1);
}

fn without_a_pmu_hardware_events_alone_are_refused() {
    for counted in ["-e r00c0", "-e r00c0,tsc"] {
        Sandbox::on_host().run(&format!("stat {counted} -- true")).exits(125).says("no PMU");
        Sandbox::on_host().run(&format!("stat {counted} -a -n 1")).exits(4).says("no PMU");
    }
}

fn a_plain_user_gets_user_mode_and_is_told() {
    const NOBODY: u32 = 65534;
    let sandbox = Sandbox::on_host();
    // The build folder may be closed to others. Copying in a child keeps the file from being busy.
    assert!(Command::new("cp").arg(binary()).arg(sandbox.path().join("pmuctl")).status().unwrap().success());
    fs::set_permissions(sandbox.path(), std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
    let run = |line: &str| {
        let mut command = Command::new(sandbox.path().join("pmuctl"));
        command.args(line.split(' ')).current_dir(sandbox.path()).env_clear().uid(NOBODY).gid(NOBODY);
        Output::from(command.output().unwrap())
    };
    let output =
        run("stat --format=csv -e faults,minor-faults:uk,task-clock,cs -- /bin/true").exits(0).says("user mode");
    let report = Report::parse(&output.stderr.clone(), output);
    let rows: Vec<_> = report.rows.iter().map(|row| format!("{} {}", row["event"], row["state"])).collect();
    assert_eq!(rows, ["faults:u ok", "minor-faults:u ok", "task-clock ok", "cs unsupported"]);
    assert!(report.sum("faults") > 0.0);
    run("stat -e faults -a -n 1").exits(3).says("perf_event_paranoid");
    run("stat -e faults:k -- /bin/true").exits(125).says("perf_event_paranoid=1");
    run(&format!("stat -e faults -n 1 -p {}", std::process::id())).exits(3).says("another user");
}
