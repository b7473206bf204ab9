//! However a run ends, the registers return to what they were.

use nix::sys::signal::Signal;
use pmu_tests::Sandbox;

use crate::background::{BackgroundWatch, registers};

#[test]
fn a_signal_or_a_closed_pipe_restores_and_exits_0() {
    for machine in ["xeon-e5440,watchdog", "pentium-m", "zen4,watchdog"] {
        let sandbox = Sandbox::simulating(machine);
        let before = registers(&sandbox, machine);
        for signal in [Some(Signal::SIGINT), Some(Signal::SIGTERM), Some(Signal::SIGHUP), None] {
            let watcher = BackgroundWatch::start(&sandbox, "watch l1d-misses");
            assert_ne!(registers(&sandbox, machine), before);
            let status = match signal {
                Some(signal) => watcher.end(signal).0,
                None => watcher.close_pipe(),
            };
            assert_eq!(status.code(), Some(0), "{machine} {signal:?}");
            assert_eq!(registers(&sandbox, machine), before, "{machine} {signal:?}");
        }
    }
}

#[test]
fn the_next_run_undoes_what_a_killed_one_left() {
    for next in ["clear", "watch -n 1 -I 1 branches branch-misses"] {
        let sandbox = Sandbox::simulating("xeon-e5440");
        let before = registers(&sandbox, "xeon-e5440");
        BackgroundWatch::start(&sandbox, "watch l1d-misses llc-misses").end(Signal::SIGKILL);
        assert_ne!(registers(&sandbox, "xeon-e5440"), before);
        sandbox.run(next).exits(0);
        assert_eq!(registers(&sandbox, "xeon-e5440"), before, "{next}");
    }
}

#[test]
fn two_watchers_share_the_counters_and_each_restores_its_own() {
    for machine in ["xeon-e5440", "pentium-m", "zen4"] {
        let sandbox = Sandbox::simulating(machine);
        let before = registers(&sandbox, machine);
        let first = BackgroundWatch::start(&sandbox, "watch -C 0 l1d-misses");
        let mut second = BackgroundWatch::start(&sandbox, "watch -C 0 branches");
        assert!(first.end(Signal::SIGTERM).1.iter().all(|row| row["state"] == "ok"), "{machine}");
        let status = sandbox.run("status -C 0 --format csv").exits(0).csv();
        let busy: Vec<_> = status.iter().filter(|row| row["owner"] != "free").map(|row| &row["event"]).collect();
        assert_eq!(busy, ["branches"], "{machine}");
        let mut rows = vec![second.row(), second.row()];
        rows.extend(second.end(Signal::SIGTERM).1);
        assert!(rows.iter().all(|row| row["state"] == "ok"), "{machine}: {rows:?}");
        assert_eq!(registers(&sandbox, machine), before, "{machine}");
    }
}

#[test]
fn a_watchers_counters_are_busy_for_program() {
    let sandbox = Sandbox::simulating("xeon-e5440");
    let watcher = BackgroundWatch::start(&sandbox, "watch l1d-misses llc-misses");
    sandbox.run("program branches").exits(5).says(&format!("is busy (pmuctl {})", watcher.pid()));
}

#[test]
fn what_program_set_outlives_its_watch_and_other_watchers() {
    let sandbox = Sandbox::simulating("xeon-e5440");
    BackgroundWatch::start(&sandbox, "program --watch L1D_REPL").end(Signal::SIGINT);
    let programmed = registers(&sandbox, "xeon-e5440");
    BackgroundWatch::start(&sandbox, "watch branches").end(Signal::SIGINT);
    assert_eq!(registers(&sandbox, "xeon-e5440"), programmed);
    assert_eq!(sandbox.run("read --format csv").exits(0).csv()[0]["event"], "L1D_REPL");
}

#[test]
fn describing_commands_and_refused_ones_write_nothing() {
    let machine = "xeon-e5440,watchdog";
    let sandbox = Sandbox::simulating(machine);
    sandbox.run("program L1D_REPL").exits(0);
    let before = registers(&sandbox, machine);
    // CPU 3 runs nothing in user mode that could disturb the loop of `doctor`.
    for (line, status) in
        [("status", 0), ("program --dry-run branches", 0), ("doctor -C 3", 0), ("program r1c4 r2c4 r4c4", 5)]
    {
        sandbox.run(line).exits(status);
        assert_eq!(registers(&sandbox, machine), before, "{line}");
    }
}

#[test]
fn clear_does_not_claim_the_cpus_of_a_hybrid_that_it_cannot_reach() {
    let sandbox = Sandbox::on_host();
    sandbox.run("--simulate alderlake program branches").exits(0);
    for _ in 0..2 {
        sandbox.run("--simulate alderlake,cpuset=0-1 clear").exits(3).says("outside your cpuset");
    }
    sandbox.run("--simulate alderlake clear").exits(0).says("restored");
}
