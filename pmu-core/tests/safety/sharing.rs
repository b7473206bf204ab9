//! Beside other tools and other runs.

use std::time::Duration;

use pmu_core::ErrorKind;
use pmu_core::backend::msr::Owner;
use pmu_core::backend::{Counters, Notice};
use pmu_core::cpu::Cpu;
use pmu_core::machine::Machine;
use pmu_core::metric::Selection;
use pmu_core::sheet::{Grouping, Number, Sheet};
use pmu_core::snapshot::State;

use crate::support::hooks::Moment;
use crate::support::test_machine::{FOREIGN, TICK, TestMachine, counters, cpus, happened, rotating, states};

const SELECT0: u32 = 0x186;
const PMC0: u32 = 0xc1;
const GLOBAL: u32 = 0x38f;
const FOUR: &str = "branches,branch-misses,branches:u,branches:k";

#[test]
fn the_next_run_restores_what_a_killed_one_left() {
    let host = TestMachine::new("xeon-e5440");
    let before = host.sim.dump();
    host.kill(host.start("branches,branch-misses"));
    assert!(matches!(host.driver().status(&cpus("0")).unwrap()[0].owner, Owner::DeadRun(_)));
    let mut next = host.start("branches:u,branches:k");
    assert!(matches!(next.take_notices()[..], [Notice::CleanedUp { .. }]));
    host.assert_counts(&mut next);
    drop(next);
    host.assert_restored(&before);
}

#[test]
fn clean_up_after_a_kill_spares_a_register_that_has_changed_since() {
    let host = TestMachine::new("xeon-e5440,cpus=1");
    host.kill(host.start("branch-misses"));
    host.sim.poke(Cpu(0), SELECT0, FOREIGN);
    let stolen = host.sim.dump();
    host.clear();
    host.assert_restored(&stolen);
}

#[test]
fn another_tools_counter_and_its_global_bit_stay_as_they_are() {
    for global in [0, 1] {
        let host = TestMachine::new("xeon-e5440,cpus=1");
        host.sim.poke(Cpu(0), SELECT0, FOREIGN);
        host.sim.poke(Cpu(0), GLOBAL, global);
        let before = host.sim.dump();
        let mut session = host.start("branch-misses");
        assert_eq!(counters(&session), ["1"]);
        host.assert_counts(&mut session);
        drop(session);
        host.assert_restored(&before);
        for (_, msr, value) in host.sim.writes() {
            assert!(msr != SELECT0 && msr != PMC0 && (msr != GLOBAL || value & 1 == global), "{msr:#x} = {value:#x}");
        }
    }
}

#[test]
fn a_disabled_select_is_used_and_put_back() {
    let host = TestMachine::new("skylake,cpus=1");
    host.sim.perf_start(Cpu(0));
    host.sim.perf_stop(Cpu(0));
    let before = host.sim.dump();
    let mut session = host.start("branches");
    assert_eq!(host.sim.peek(Cpu(0), SELECT0), 0x43_00c4);
    host.assert_counts(&mut session);
    drop(session);
    assert_eq!(host.sim.peek(Cpu(0), SELECT0), 0x13_003c);
    host.assert_restored(&before);
}

#[test]
fn status_decodes_each_select_and_names_its_owner() {
    let host = TestMachine::new("skylake,watchdog");
    host.sim.poke(Cpu(0), SELECT0, FOREIGN);
    host.program("branch-misses");
    let _run = host.start("branches:u");
    let writes = host.sim.writes().len();
    let rows = host.driver().status(&cpus("0")).unwrap();
    let owners: Vec<Owner> = rows.iter().map(|row| row.owner).collect();
    let run = Owner::Run(std::process::id());
    assert_eq!(owners, [Owner::Unknown, Owner::Program, run, Owner::Free, Owner::Free, Owner::Watchdog, Owner::Free]);
    assert!(rows[0].event.as_ref().unwrap().starts_with("BR_INST_RETIRED"), "{rows:?}");
    assert_eq!(rows[1].event.as_deref(), Some("branch-misses"));
    assert_eq!(host.sim.writes().len(), writes);
}

#[test]
fn four_events_on_three_free_counters_are_refused_by_name_or_rotated() {
    let host = TestMachine::new("skylake,cpus=1");
    host.sim.poke(Cpu(0), SELECT0 + 2, FOREIGN);
    let error = host.refusal(FOUR);
    assert_eq!(error.kind(), ErrorKind::Busy);
    assert!(error.to_string().contains("counter 2 is busy (unknown)"), "{error}");
    let mut session = host.try_start(FOUR, rotating).unwrap();
    assert_eq!(states(&host.interval(&mut session), 0), [State::Scaled; 4]);
    assert_eq!(host.sim.peek(Cpu(0), SELECT0 + 2), FOREIGN);
}

#[test]
fn rotation_comes_within_five_percent_of_the_truth() {
    for machine in ["pentium-iii", "core-duo", "xeon-e5440", "opteron-k8"] {
        let host = TestMachine::new(&format!("{machine},cpus=3"));
        let registers = host.sim.dump();
        let mut session = host.try_start(&format!("{FOUR},branch-misses:u"), rotating).unwrap();
        let before = host.truth();
        host.wait(&mut session, Duration::from_secs(2));
        let (snapshot, after) = (session.sample().unwrap(), host.truth());
        for reading in &snapshot.readings {
            let truth = happened(&session.events()[reading.event], reading.cpu.unwrap(), &before, &after);
            assert_eq!(reading.tally.state(), State::Scaled);
            assert!(reading.tally.value().unwrap().abs_diff(truth) <= truth / 20, "{machine}: {reading:?}, {truth}");
        }
        drop(session);
        host.assert_restored(&registers);
    }
}

#[test]
fn a_rotating_runs_idle_counter_is_not_given_to_another_run() {
    let host = TestMachine::new("xeon-e5440,cpus=1");
    let mut session = host.try_start("branches,branches:u,branches:k", rotating).unwrap();
    for _ in 0..2 {
        assert_eq!(host.refusal("branch-misses").kind(), ErrorKind::Busy);
        session.tend().unwrap();
    }
}

#[test]
fn runs_that_start_at_once_never_share_a_counter() {
    let host = TestMachine::new("opteron-k8,cpus=2");
    let before = host.sim.dump();
    let sessions: Vec<_> = std::thread::scope(|scope| {
        let threads: Vec<_> = (0..6).map(|_| scope.spawn(|| host.try_start("branches", |_| ()))).collect();
        threads.into_iter().filter_map(|thread| thread.join().unwrap().ok()).collect()
    });
    let mut taken: Vec<String> = sessions.iter().flat_map(counters).collect();
    taken.sort();
    assert_eq!(taken, ["0", "1", "2", "3"]);
    drop(sessions);
    host.assert_restored(&before);
}

#[test]
fn a_rewritten_select_is_lost_left_out_of_the_total_and_spared() {
    let host = TestMachine::new("xeon-e5440,cpus=2");
    let mut session = host.start("branch-misses");
    let before = host.truth();
    host.sim.poke(Cpu(1), SELECT0, FOREIGN);
    let snapshot = host.interval(&mut session);
    assert_eq!([states(&snapshot, 0), states(&snapshot, 1)], [[State::Ok], [State::Lost]]);
    let sheet = Sheet::new(&Selection::default(), session.events(), &host.processor);
    let total = sheet.rows(&snapshot, Grouping::All)[0].cells[0].unwrap();
    let on_first = happened("branch-misses", Cpu(0), &before, &host.truth());
    assert_eq!((total.state, total.value), (State::AtLeast, Some(Number::Count(on_first))));
    host.assert_counts(&mut session);
    drop(session);
    assert_eq!([SELECT0, SELECT0 + 1, GLOBAL].map(|msr| host.sim.peek(Cpu(1), msr)), [FOREIGN, 0, 1]);
}

#[test]
fn a_rewound_counter_is_lost_for_one_interval() {
    let host = TestMachine::new("xeon-e5440,cpus=1");
    let mut session = host.start("branches");
    (0..3).for_each(|_| drop(host.assert_counts(&mut session)));
    host.sim.poke(Cpu(0), PMC0, 5);
    assert_eq!(states(&host.interval(&mut session), 0), [State::Lost]);
    host.assert_counts(&mut session);
}

#[test]
fn a_perf_that_starts_later_takes_the_counter_and_keeps_it() {
    for machine in ["pentium-iii", "core-duo", "knights-corner", "skylake", "opteron-k8", "zen4"] {
        let host = TestMachine::new(&format!("{machine},cpus=1"));
        let mut session = host.start("branches");
        host.sim.perf_start(Cpu(0));
        let perfs = host.sim.dump();
        assert_eq!(states(&host.interval(&mut session), 0), [State::Lost], "{machine}");
        host.assert_counts(&mut session);
        drop(session);
        host.assert_restored(&perfs);
    }
}

#[test]
fn every_enable_that_a_counter_depends_on_is_checked() {
    for (machine, event, msr, bit) in [
        ("pentium-iii", "branches", SELECT0, 22),
        ("knights-corner", "branches", 0x2f, 0),
        ("skylake", "branches", GLOBAL, 0),
        ("skylake", "instructions", GLOBAL, 32),
        ("skylake", "instructions", 0x38d, 1),
        ("zen4", "branches", 0xc000_0301, 0),
    ] {
        let host = TestMachine::new(&format!("{machine},cpus=1"));
        let mut session = host.start(event);
        host.sim.poke(Cpu(0), msr, host.sim.peek(Cpu(0), msr) & !(1 << bit));
        assert_eq!(states(&host.interval(&mut session), 0), [State::Lost], "{machine} {msr:#x}");
        host.assert_counts(&mut session);
    }
}

#[test]
fn suspend_costs_one_interval() {
    for machine in ["p5", "pentium-m", "netburst", "xeon-e5440", "skylake,watchdog", "alderlake", "zen4,watchdog"] {
        let host = TestMachine::new(&format!("{machine},cpus=2"));
        let mut session = host.start("instructions,branches");
        host.assert_counts(&mut session);
        host.sim.suspend();
        let snapshot = host.interval(&mut session);
        assert!(snapshot.readings.iter().all(|reading| reading.tally.state() == State::Lost), "{machine}");
        host.assert_counts(&mut session);
    }
}

#[test]
fn the_time_that_recovery_takes_belongs_to_the_lost_interval() {
    let host = TestMachine::new("xeon-e5440,cpus=2");
    let mut session = host.start("branches");
    host.sim.suspend();
    let sim = host.sim.clone();
    host.hooks.set(Some(Box::new(move |moment| {
        sim.advance(if moment == Moment::BeforeWrite { TICK } else { Duration::ZERO });
        Ok(())
    })));
    let lost = host.interval(&mut session);
    assert_eq!((states(&lost, 1), lost.time), (vec![State::Lost], host.sim.now()));
    host.assert_counts(&mut session);
}

#[test]
fn an_event_that_must_count_alone_keeps_later_runs_off_the_general_counters() {
    for alone in ["FRONTEND_RETIRED.DSB_MISS", "cpu/event=0xc6,umask=1,frontend=0x11/"] {
        let host = TestMachine::new("skylake,cpus=1");
        host.program(alone);
        assert!(host.refusal("branches").to_string().contains("counting already cannot share"), "{alone}");
        host.assert_counts(&mut host.start("cycles"));
    }
}

#[test]
fn clear_says_that_an_offline_cpu_is_still_to_be_restored() {
    let host = TestMachine::new("xeon-e5440,cpus=2");
    host.program("branches");
    host.sim.set_online(Cpu(1), false);
    let mut notices = Vec::new();
    assert_eq!(host.driver().clear(None, &mut notices).unwrap().to_string(), "0");
    assert_eq!(notices, [Notice::RestoredLater { cpus: "1".parse().unwrap() }]);
}
