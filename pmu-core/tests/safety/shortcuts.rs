//! Reads that spare a wake-up: ahead of a regular sample, and by the sampling thread in passing.

use std::time::{Duration, Instant};

use pmu_core::backend::Counters;
use pmu_core::backend::msr::Session;
use pmu_core::cpu::Cpu;
use pmu_core::machine::Machine;
use pmu_core::snapshot::{Snapshot, State};

use crate::support::hooks::Moment;
use crate::support::test_machine::{FOREIGN, TICK, TestMachine, states};

fn regular_sample(session: &mut Session) -> Snapshot {
    session.sample_regularly(Instant::now(), TICK).unwrap()
}

/// Lets a tick pass, and returns once CPU 1's reader has begun to read by its own clock.
fn await_read_ahead(host: &TestMachine, session: &mut Session) {
    regular_sample(session);
    host.sim.advance(TICK);
    let before = host.sim.rdpmc_count();
    until(|| host.sim.rdpmc_count() > before);
}

fn until(has_read: impl Fn() -> bool) {
    let began = Instant::now();
    while !has_read() {
        assert!(began.elapsed() < Duration::from_secs(60), "nothing was read ahead");
        std::thread::sleep(Duration::from_millis(1));
    }
}

#[test]
fn a_read_that_was_made_ahead_is_exact_and_an_old_one_is_not_used() {
    for delay in [Duration::ZERO, Duration::from_millis(5)] {
        let host = TestMachine::new("xeon-e5440,cpus=2");
        let mut session = host.start("branches");
        let before = host.truth();
        await_read_ahead(&host, &mut session);
        host.sim.advance(delay);
        host.assert_exact(&regular_sample(&mut session), "branches", &before);
    }
}

#[test]
fn an_irregular_sample_counts_up_to_its_own_moment() {
    let host = TestMachine::new("xeon-e5440,cpus=2");
    let mut session = host.start("branches");
    let before = host.truth();
    await_read_ahead(&host, &mut session);
    host.sim.advance(Duration::from_micros(100));
    host.assert_exact(&session.sample().unwrap(), "branches", &before);
}

#[test]
fn a_theft_before_a_read_that_was_made_ahead_is_seen() {
    let host = TestMachine::new("xeon-e5440,cpus=2");
    let mut session = host.start("branch-misses");
    regular_sample(&mut session);
    let sim = host.sim.clone();
    host.hooks.set(Some(Box::new(move |moment| {
        if moment == Moment::BeforeRdpmc && sim.current_cpu() == Some(Cpu(1)) {
            sim.poke(Cpu(1), 0x186, FOREIGN);
        }
        Ok(())
    })));
    host.sim.advance(TICK);
    until(|| host.sim.peek(Cpu(1), 0x186) == FOREIGN);
    assert_eq!(states(&regular_sample(&mut session), 1), [State::Lost]);
}

#[test]
fn a_program_that_is_cleared_after_a_read_ahead_is_lost() {
    let host = TestMachine::new("xeon-e5440,cpus=2");
    host.program("branches");
    let mut session = host.watch();
    await_read_ahead(&host, &mut session);
    host.clear();
    assert_eq!(states(&regular_sample(&mut session), 1), [State::Lost]);
}

#[test]
fn a_sampler_that_strays_and_returns_does_not_show_another_cpus_count() {
    let host = TestMachine::new("xeon-e5440,cpus=2");
    host.sim.pin(Cpu(0)).unwrap();
    let mut session = host.start("branches,branch-misses");
    let (sim, sampler, mut visits) = (host.sim.clone(), std::thread::current().id(), [1, 0].into_iter());
    host.hooks.set(Some(Box::new(move |moment| {
        let is_samplers_read = moment == Moment::BeforeRdpmc && std::thread::current().id() == sampler;
        is_samplers_read.then(|| visits.next()).flatten().map_or(Ok(()), |cpu| sim.pin(Cpu(cpu)))
    })));
    host.assert_counts(&mut session);
}
