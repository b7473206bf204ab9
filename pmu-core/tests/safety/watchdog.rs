//! The NMI watchdog is left alone unless asked, and always comes back.

use pmu_core::ErrorKind;
use pmu_core::backend::Counters;
use pmu_core::machine::{Machine, Setting};

use crate::support::test_machine::{TICK, TestMachine, counters, stopping_watchdog};

const FOUR: &str = "cycles,instructions,branches,branch-misses";

fn is_running(host: &TestMachine) -> bool {
    host.sim.setting(Setting::NmiWatchdog).unwrap() == "1"
}

#[test]
fn cycles_go_to_a_general_counter_while_it_holds_fixed_counter_1() {
    let host = TestMachine::new("skylake,watchdog");
    let before = host.sim.dump();
    let mut session = host.start("cycles,instructions");
    assert_eq!(counters(&session), ["0", "fixed0"]);
    let notices: Vec<String> = session.take_notices().iter().map(ToString::to_string).collect();
    assert_eq!(notices, ["cycles is on a general counter, because fixed1 is in use (probably the NMI watchdog)"]);
    host.assert_counts(&mut session);
    assert!(is_running(&host));
    drop(session);
    host.assert_restored(&before);
}

#[test]
fn the_error_names_it_where_its_counter_is_needed() {
    let host = TestMachine::new("opteron-k8,watchdog");
    let error = host.refusal(FOUR);
    assert_eq!(error.kind(), ErrorKind::Busy);
    assert!(error.to_string().contains("counter 0 is busy (probably the NMI watchdog)"), "{error}");
    assert!(error.with_hint().contains("stopping the NMI watchdog frees its counter"));
    assert!(is_running(&host) && host.sim.writes().is_empty());
}

#[test]
fn it_is_stopped_on_request_and_comes_back_after_an_end_or_a_kill() {
    for killed in [false, true] {
        let host = TestMachine::new("opteron-k8,watchdog");
        let before = host.sim.dump();
        let mut session = host.try_start(FOUR, stopping_watchdog).unwrap();
        host.assert_counts(&mut session);
        assert!(!is_running(&host));
        if killed {
            host.kill(session);
            assert!(!is_running(&host));
            session = host.start("branches");
            assert!(is_running(&host));
        }
        drop(session);
        assert!(is_running(&host));
        host.assert_restored(&before);
    }
}

#[test]
fn program_keeps_it_stopped_until_clear_and_read_has_the_whole_count() {
    let host = TestMachine::new("opteron-k8,watchdog");
    let before = host.sim.dump();
    host.try_program(FOUR, stopping_watchdog).unwrap();
    let start = host.truth();
    host.sim.advance(TICK);
    host.assert_exact(&host.read(), FOUR, &start);
    assert!(!is_running(&host));
    host.clear();
    assert!(is_running(&host));
    host.assert_restored(&before);
}

#[test]
fn the_last_run_to_end_brings_it_back() {
    let host = TestMachine::new("opteron-k8,watchdog");
    let before = host.sim.dump();
    let first = host.try_start("branch-misses", stopping_watchdog).unwrap();
    let mut second = host.start("cycles,branches");
    drop(first);
    assert!(!is_running(&host));
    host.assert_counts(&mut second);
    drop(second);
    assert!(is_running(&host));
    host.assert_restored(&before);
}

#[test]
fn it_comes_back_if_the_events_do_not_fit_anyway() {
    let host = TestMachine::new("opteron-k8,watchdog");
    let refusal = host.try_program(&format!("{FOUR},branches:u"), stopping_watchdog).unwrap_err();
    assert_eq!(refusal.kind(), pmu_core::ErrorKind::Busy);
    assert!(is_running(&host) && host.journals().is_empty());
}

#[test]
fn one_that_was_off_stays_off() {
    let host = TestMachine::new("opteron-k8");
    drop(host.try_start(FOUR, stopping_watchdog).unwrap());
    assert!(!is_running(&host));
}
