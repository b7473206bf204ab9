//! Counters that `program` left running, and the processes that watch and read them together.

use std::time::Duration;

use pmu_core::backend::{Counters, Notice};
use pmu_core::cpu::Cpu;
use pmu_core::snapshot::State;
use pmu_core::{Error, ErrorKind};
use pmu_sim::{Activity, Ring, Workload};

use crate::support::rig::{FOREIGN, Fault, Rig, TICK, cpus, states};

const PMC0: u32 = 0xc1;
const HALF: u64 = 1 << 39;

/// A machine that does only what a test injects, with cycles programmed on a 40-bit counter.
fn quiet() -> Rig {
    let rig = Rig::new("pentium-iii,cpus=1");
    rig.sim.set_workload(Cpu(0), Workload::Idle);
    rig.program("cycles");
    rig
}

/// Lets `seconds` pass at 4 GHz.
fn burn(rig: &Rig, seconds: u64) {
    rig.sim.advance(Duration::from_secs(seconds));
    rig.sim.inject(Cpu(0), Ring::User, &Activity { cycles: seconds * 4_000_000_000, ..Activity::default() });
}

#[test]
fn two_watchers_and_read_stay_exact_across_zeroings() {
    let rig = quiet();
    let start = rig.truth();
    let mut watchers = [(rig.watch(), rig.truth()), (rig.watch(), rig.truth())];
    let writes = rig.sim.writes().len();
    for round in 0..30 {
        burn(&rig, 25);
        if round % 3 == 2 {
            rig.assert_exact(&rig.read(), "cycles", &start);
        } else {
            let (watcher, since) = &mut watchers[round % 3];
            rig.assert_exact(&watcher.sample().unwrap(), "cycles", since);
            *since = rig.truth();
        }
    }
    assert_eq!(rig.sim.writes()[writes..], [(Cpu(0), PMC0, 0); 5]);
}

#[test]
fn a_kill_while_zeroing_gives_no_wrong_total() {
    for (fault, idle_seconds) in [Fault::KillBefore, Fault::KillAfter].into_iter().flat_map(|at| [(at, 1), (at, 60)]) {
        let rig = quiet();
        let start = rig.truth();
        burn(&rig, 240);
        assert!(rig.sim.peek(Cpu(0), PMC0) > HALF);
        assert!(rig.with_fault(fault, 0, || drop(rig.try_read())));
        rig.sim.advance(Duration::from_secs(idle_seconds));
        let tally = rig.read().readings[0].tally;
        let truth = crate::support::rig::happened("cycles", Cpu(0), &start, &rig.truth());
        assert_eq!((tally.state(), tally.value()), (State::AtLeast, Some(truth)), "{fault:?}");
    }
}

#[test]
fn a_second_stall_that_another_process_meets_is_at_least_too() {
    let rig = quiet();
    burn(&rig, 420);
    let mut watcher = rig.watch();
    burn(&rig, 420);
    assert_eq!(states(&rig.read(), 0), [State::AtLeast]);
    assert_eq!(states(&watcher.sample().unwrap(), 0), [State::AtLeast]);
    rig.assert_counts(&mut watcher);
}

#[test]
fn a_counter_that_another_watcher_replaced_is_lost_for_that_interval() {
    let rig = Rig::new("pentium-iii,cpus=1");
    rig.program("branches");
    let (mut first, mut second) = (rig.watch(), rig.watch());
    for select in [0x187, 0x186] {
        rig.sim.poke(Cpu(0), select, FOREIGN & !(1 << 22) | 0x100 | u64::from(select == 0x186) << 22);
    }
    for _ in 0..2 {
        assert_eq!(states(&rig.interval(&mut first), 0), [State::Lost]);
        assert_eq!(states(&second.sample().unwrap(), 0), [State::Lost]);
    }
    rig.sim.poke(Cpu(0), 0x187, 0);
    assert_eq!(states(&rig.interval(&mut first), 0), [State::Lost]);
    rig.assert_counts(&mut first);
    assert_eq!(states(&second.sample().unwrap(), 0), [State::Lost]);
    rig.assert_counts(&mut second);
}

#[test]
fn a_watcher_that_is_killed_while_it_recovers_leaves_no_counter_behind() {
    for nth in 0.. {
        let rig = Rig::new("xeon-e5440,cpus=1");
        let before = rig.sim.dump();
        rig.program("branches");
        let (mut first, mut second) = (rig.watch(), rig.watch());
        rig.sim.suspend();
        let struck = rig.with_fault(Fault::KillAfter, nth, move || drop(first.sample()));
        assert_eq!(states(&rig.interval(&mut second), 0), [State::Lost]);
        rig.assert_counts(&mut second);
        rig.clear();
        rig.assert_restored(&before);
        if !struck {
            break;
        }
    }
}

#[test]
fn a_program_that_does_not_fit_keeps_the_earlier_one() {
    let rig = Rig::new("xeon-e5440");
    rig.program("branches");
    let (registers, start) = (rig.sim.dump(), rig.truth());
    rig.sim.advance(TICK);
    let error = rig.try_program("branches,branches:u,branches:k", |_| ()).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Busy);
    rig.assert_restored(&registers);
    rig.assert_exact(&rig.read(), "branches", &start);
}

#[test]
fn a_new_program_may_use_the_counters_of_the_one_that_it_replaces() {
    let rig = Rig::new("xeon-e5440");
    let before = rig.sim.dump();
    rig.program("branches,branch-misses");
    let mut watcher = rig.watch();
    rig.program("branches:u,branches:k");
    let start = rig.truth();
    assert_eq!(states(&rig.interval(&mut watcher), 0), [State::Lost; 2]);
    assert_eq!(watcher.take_notices(), [Notice::ProgramChanged]);
    rig.assert_exact(&rig.read(), "branches:u,branches:k", &start);
    rig.clear();
    rig.assert_restored(&before);
    assert!(matches!(rig.try_read(), Err(Error::NothingProgrammed(_))));
}

#[test]
fn clearing_some_cpus_leaves_the_others_counting() {
    let rig = Rig::new("xeon-e5440,cpus=4");
    rig.program("branches");
    let start = rig.truth();
    assert_eq!(rig.driver().clear(Some(&cpus("1-2")), &mut Vec::new()).unwrap(), cpus("1-2"));
    rig.sim.advance(TICK);
    let totals = rig.read();
    assert_eq!(totals.readings.len(), 2);
    rig.assert_exact(&totals, "branches", &start);
}

#[test]
fn read_has_the_whole_count_after_an_earlier_perf_run() {
    for rdpmc in 0..=2 {
        let rig = Rig::new(&format!("xeon-e5440,cpus=2,rdpmc={rdpmc}"));
        for cpu in rig.cpus().iter() {
            rig.sim.perf_start(cpu);
            rig.sim.perf_stop(cpu);
        }
        rig.program("branches");
        let start = rig.truth();
        rig.sim.set_rdpmc(rdpmc.max(1));
        for _ in 0..2 {
            rig.sim.advance(TICK);
            rig.assert_exact(&rig.read(), "branches", &start);
        }
    }
}
