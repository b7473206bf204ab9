//! Counters that `program` left running, and the processes that watch and read them together.

use std::time::Duration;

use pmu_core::backend::{Counters, Notice};
use pmu_core::cpu::Cpu;
use pmu_core::snapshot::State;
use pmu_core::{Error, ErrorKind};
use pmu_sim::{Activity, Ring, Workload};

use crate::support::test_machine::{FOREIGN, Fault, TICK, TestMachine, cpus, states};

const PMC0: u32 = 0xc1;
const HALF: u64 = 1 << 39;

/// A machine that does only what a test injects, with cycles programmed on a 40-bit counter.
fn quiet() -> TestMachine {
    let host = TestMachine::new("pentium-iii,cpus=1");
    host.sim.set_workload(Cpu(0), Workload::Idle);
    host.program("cycles");
    host
}

/// Lets `seconds` pass at 4 GHz.
fn burn(host: &TestMachine, seconds: u64) {
    host.sim.advance(Duration::from_secs(seconds));
    host.sim.inject(Cpu(0), Ring::User, &Activity { cycles: seconds * 4_000_000_000, ..Activity::default() });
}

#[test]
fn two_watchers_and_read_stay_exact_across_zeroings() {
    let host = quiet();
    let start = host.truth();
    let mut watchers = [(host.watch(), host.truth()), (host.watch(), host.truth())];
    let writes = host.sim.writes().len();
    for round in 0..30 {
        burn(&host, 25);
        if round % 3 == 2 {
            host.assert_exact(&host.read(), "cycles", &start);
        } else {
            let (watcher, since) = &mut watchers[round % 3];
            host.assert_exact(&watcher.sample().unwrap(), "cycles", since);
            *since = host.truth();
        }
    }
    assert_eq!(host.sim.writes()[writes..], [(Cpu(0), PMC0, 0); 5]);
}

#[test]
fn a_kill_while_zeroing_gives_no_wrong_total() {
    for (fault, idle_seconds) in [Fault::KillBefore, Fault::KillAfter].into_iter().flat_map(|at| [(at, 1), (at, 60)]) {
        let host = quiet();
        let start = host.truth();
        burn(&host, 240);
        assert!(host.sim.peek(Cpu(0), PMC0) > HALF);
        assert!(host.with_fault(fault, 0, || drop(host.try_read())));
        host.sim.advance(Duration::from_secs(idle_seconds));
        let tally = host.read().readings[0].tally;
        let truth = crate::support::test_machine::happened("cycles", Cpu(0), &start, &host.truth());
        assert_eq!((tally.state(), tally.value()), (State::AtLeast, Some(truth)), "{fault:?}");
    }
}

#[test]
fn a_second_stall_that_another_process_meets_is_at_least_too() {
    let host = quiet();
    burn(&host, 420);
    let mut watcher = host.watch();
    burn(&host, 420);
    assert_eq!(states(&host.read(), 0), [State::AtLeast]);
    assert_eq!(states(&watcher.sample().unwrap(), 0), [State::AtLeast]);
    host.assert_counts(&mut watcher);
}

#[test]
fn a_counter_that_another_watcher_replaced_is_lost_for_that_interval() {
    let host = TestMachine::new("pentium-iii,cpus=1");
    host.program("branches");
    let (mut first, mut second) = (host.watch(), host.watch());
    for select in [0x187, 0x186] {
        host.sim.poke(Cpu(0), select, FOREIGN & !(1 << 22) | 0x100 | u64::from(select == 0x186) << 22);
    }
    for _ in 0..2 {
        assert_eq!(states(&host.interval(&mut first), 0), [State::Lost]);
        assert_eq!(states(&second.sample().unwrap(), 0), [State::Lost]);
    }
    host.sim.poke(Cpu(0), 0x187, 0);
    assert_eq!(states(&host.interval(&mut first), 0), [State::Lost]);
    host.assert_counts(&mut first);
    assert_eq!(states(&second.sample().unwrap(), 0), [State::Lost]);
    host.assert_counts(&mut second);
}

#[test]
fn a_watcher_that_is_killed_while_it_recovers_leaves_no_counter_behind() {
    for nth in 0.. {
        let host = TestMachine::new("xeon-e5440,cpus=1");
        let before = host.sim.dump();
        host.program("branches");
        let (mut first, mut second) = (host.watch(), host.watch());
        host.sim.suspend();
        let struck = host.with_fault(Fault::KillAfter, nth, move || drop(first.sample()));
        assert_eq!(states(&host.interval(&mut second), 0), [State::Lost]);
        host.assert_counts(&mut second);
        host.clear();
        host.assert_restored(&before);
        if !struck {
            break;
        }
    }
}

#[test]
fn a_program_that_does_not_fit_keeps_the_earlier_one() {
    let host = TestMachine::new("xeon-e5440");
    host.program("branches");
    let (registers, start) = (host.sim.dump(), host.truth());
    host.sim.advance(TICK);
    let error = host.try_program("branches,branches:u,branches:k", |_| ()).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Busy);
    host.assert_restored(&registers);
    host.assert_exact(&host.read(), "branches", &start);
}

#[test]
fn a_new_program_may_use_the_counters_of_the_one_that_it_replaces() {
    let host = TestMachine::new("xeon-e5440");
    let before = host.sim.dump();
    host.program("branches,branch-misses");
    let mut watcher = host.watch();
    host.program("branches:u,branches:k");
    let start = host.truth();
    assert_eq!(states(&host.interval(&mut watcher), 0), [State::Lost; 2]);
    assert_eq!(watcher.take_notices(), [Notice::ProgramChanged]);
    host.assert_exact(&host.read(), "branches:u,branches:k", &start);
    host.clear();
    host.assert_restored(&before);
    assert!(matches!(host.try_read(), Err(Error::NothingProgrammed(_))));
}

#[test]
fn clearing_some_cpus_leaves_the_others_counting() {
    let host = TestMachine::new("xeon-e5440,cpus=4");
    host.program("branches");
    let start = host.truth();
    assert_eq!(host.driver().clear(Some(&cpus("1-2")), &mut Vec::new()).unwrap(), cpus("1-2"));
    host.sim.advance(TICK);
    let totals = host.read();
    assert_eq!(totals.readings.len(), 2);
    host.assert_exact(&totals, "branches", &start);
}

#[test]
fn read_has_the_whole_count_after_an_earlier_perf_run() {
    for rdpmc in 0..=2 {
        let host = TestMachine::new(&format!("xeon-e5440,cpus=2,rdpmc={rdpmc}"));
        for cpu in host.cpus().iter() {
            host.sim.perf_start(cpu);
            host.sim.perf_stop(cpu);
        }
        host.program("branches");
        let start = host.truth();
        host.sim.set_rdpmc(rdpmc.max(1));
        for _ in 0..2 {
            host.sim.advance(TICK);
            host.assert_exact(&host.read(), "branches", &start);
        }
    }
}
