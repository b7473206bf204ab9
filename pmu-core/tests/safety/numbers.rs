//! Wraps, stalls and encodings.

use std::time::Duration;

use pmu_core::backend::Counters;
use pmu_core::cpu::Cpu;
use pmu_core::event::entries;
use pmu_core::snapshot::{Method, State};
use pmu_sim::{Activity, Ring, Workload};

use crate::support::hooks::Moment;
use crate::support::test_machine::{Fault, TICK, TestMachine, happened, rotating};

#[test]
fn ten_below_the_top_plus_25_is_25_on_every_read_path() {
    for (machine, event, msr, width) in [
        ("xeon-e5440", "r00c0", 0xc1, 40),
        ("xeon-e5440", "instructions", 0x309, 40),
        ("pentium-iii", "instructions", 0xc1, 40),
        ("skylake", "instructions", 0x309, 48),
        ("opteron-k8", "instructions", 0xc001_0004, 48),
    ] {
        for (rdpmc, method) in [(0, Method::Device), (1, Method::Rdpmc)] {
            let host = TestMachine::new(&format!("{machine},cpus=1,rdpmc={rdpmc}"));
            host.sim.set_workload(Cpu(0), Workload::Idle);
            let mut session = host.start(event);
            host.sim.poke(Cpu(0), msr, (1 << width) - 10);
            // A counter stays this near its top only if zeroing it fails.
            assert!(host.with_fault(Fault::Failure, 0, || drop(session.sample())));
            let before = host.truth();
            host.sim.inject(Cpu(0), Ring::User, &Activity { instructions: 25, ..Activity::default() });
            assert_eq!(host.sim.peek(Cpu(0), msr), 15);
            let snapshot = host.interval(&mut session);
            host.assert_exact(&snapshot, event, &before);
            let reading = snapshot.readings[0];
            assert_eq!((reading.tally.value(), reading.method), (Some(25), method));
        }
    }
}

#[test]
fn five_wraps_in_one_interval_give_the_exact_total() {
    for (machine, width) in [("pentium-iii", 40), ("xeon-e5440", 40), ("zen4", 48)] {
        let host = TestMachine::new(&format!("{machine},cpus=1"));
        let mut session = host.start("cycles");
        let before = host.truth();
        host.wait(&mut session, Duration::from_secs((12 << width) / host.sim.model().clock()));
        let snapshot = session.sample().unwrap();
        host.assert_exact(&snapshot, "cycles", &before);
        assert!(snapshot.readings[0].tally.count > 5 << width, "{machine}");
    }
}

#[test]
fn a_stall_longer_than_a_wrap_is_at_least() {
    let host = TestMachine::new("xeon-e5440,cpus=1");
    let mut session = host.start("cycles");
    let before = host.truth();
    host.sim.advance(Duration::from_secs(1_000));
    let tally = session.sample().unwrap().readings[0].tally;
    assert_eq!(tally.state(), State::AtLeast);
    assert!(tally.value().unwrap() < happened("cycles", Cpu(0), &before, &host.truth()));
    host.assert_counts(&mut session);
}

#[test]
fn turbo_is_not_taken_for_tampering() {
    let host = TestMachine::new("skylake,turbo");
    let snapshot = host.assert_counts(&mut host.start("cycles,instructions"));
    assert!(
        u128::from(snapshot.readings[0].tally.count) > TICK.as_millis() * u128::from(host.sim.model().clock()) / 1000
    );
}

#[test]
fn a_halted_cpu_counts_a_true_zero() {
    let host = TestMachine::new("skylake,cpus=1");
    host.sim.set_workload(Cpu(0), Workload::Idle);
    assert_eq!(host.assert_counts(&mut host.start("cycles")).readings[0].tally.value(), Some(0));
}

#[test]
fn amds_twelve_bit_event_codes_reach_bits_32_to_35() {
    for (event, select) in [("cpu/event=0x1c7/", 0x1_0043_00c7), ("r1c7", 0x43_01c7)] {
        let host = TestMachine::new("zen3,cpus=1");
        let _session = host.start(event);
        assert_eq!(host.sim.peek(Cpu(0), 0xc001_0200), select);
    }
}

#[test]
fn an_event_with_an_erratum_carries_it() {
    let host = TestMachine::new("haswell");
    let mut listed = entries(&host.processor.pmus()[0]);
    assert!(
        listed.any(|entry| entry.encoded.bits.code == 0xd1 && entry.named.errata().any(|text| text.contains("HSD29")))
    );
}

#[test]
fn the_time_that_a_rotation_takes_belongs_to_the_interval() {
    let host = TestMachine::new("xeon-e5440,cpus=1");
    let mut session = host.try_start("cycles,branches,branch-misses,branches:u", rotating).unwrap();
    let sim = host.sim.clone();
    host.hooks.set(Some(Box::new(move |moment| {
        sim.advance(Duration::from_micros(if moment == Moment::AfterWrite { 500 } else { 0 }));
        Ok(())
    })));
    host.interval(&mut session);
    let snapshot = host.interval(&mut session);
    let cycles = snapshot.readings[0].tally;
    assert_eq!(cycles.state(), State::Ok);
    assert!(snapshot.span > TICK + TICK / 10);
    assert!(Duration::from_nanos(cycles.enabled).abs_diff(snapshot.span) < TICK / 50, "{snapshot:?}");
}
