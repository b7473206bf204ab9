//! Counters that firmware, a hypervisor or the watchdog has a hand in.

use std::sync::Arc;

use pmu_core::backend::{Counters, Notice};
use pmu_core::cpu::Cpu;
use pmu_core::diagnose::{Outcome, diagnose};
use pmu_core::machine::Machine;
use pmu_core::pmu::Counter;
use pmu_core::snapshot::State;

use crate::support::hooks::Moment;
use crate::support::test_machine::{TICK, TestMachine, counters, rotating, states};

const FIXED_CONTROL: u32 = 0x38d;
const GLOBAL_CONTROL: u32 = 0x38f;
const REFERENCE_COUNT: u32 = 0x30b;

/// Starts fixed counters 1 and 2 on every CPU, with these fields.
pub fn hold_fixed_counters(host: &TestMachine, control: u64) {
    for cpu in host.cpus().iter() {
        host.sim.poke(cpu, FIXED_CONTROL, control);
        host.sim.poke(cpu, GLOBAL_CONTROL, host.sim.peek(cpu, GLOBAL_CONTROL) | 0b110 << 32);
    }
}

#[test]
fn a_counter_that_counts_the_event_already_is_read_and_never_written() {
    let host = TestMachine::new("xeon-e5440,cpus=2");
    hold_fixed_counters(&host, 0x330);
    // It wraps during the run.
    host.sim.poke(Cpu(0), REFERENCE_COUNT, (1 << 40) - 1000);
    let before = host.sim.dump();
    let [mut first, mut second] = [(); 2].map(|()| host.start("ref-cycles,cycles"));
    assert_eq!(counters(&first), ["fixed2", "0"]);
    first.sample().unwrap();
    host.assert_counts(&mut first);
    second.sample().unwrap();
    host.assert_counts(&mut second);
    drop((first, second));
    host.assert_restored(&before);
    assert!(host.sim.writes().iter().all(|(_, msr, _)| ![FIXED_CONTROL, REFERENCE_COUNT].contains(msr)));
}

#[test]
fn programmed_reference_cycles_beside_firmware_start_from_zero() {
    let host = TestMachine::new("skylake,cpus=2");
    hold_fixed_counters(&host, 0x330);
    host.sim.advance(TICK);
    let before = host.sim.dump();
    host.program("ref-cycles");
    let truth = host.truth();
    host.sim.advance(TICK);
    host.assert_exact(&host.read(), "ref-cycles", &truth);
    // A pmuctl that knows only version 1 would zero the counter.
    assert!(std::fs::read_to_string(&host.journals()[0]).unwrap().starts_with(r#"{"version":2,"#));
    host.clear();
    host.assert_restored(&before);
}

#[test]
fn reference_cycles_come_from_mperf_where_their_counter_does_something_else() {
    let host = TestMachine::new("skylake,cpus=2");
    hold_fixed_counters(&host, 0x100);
    let mut session = host.start("ref-cycles,instructions");
    host.assert_counts(&mut session);
    assert!(host.refusal("ref-cycles:u").to_string().contains("fixed2 is busy"));
}

#[test]
fn a_counter_that_the_hypervisor_does_not_back_is_left_out() {
    let mut host = TestMachine::new("zen3,cpus=2,hypervisor");
    // The sixth counter's count register, from the AMD APM.
    host.hooks.unbacked = Some(0xc001_020b);
    let six = "instructions,cycles,branches,branch-misses,instructions:u,cycles:u";
    assert!(host.refusal(six).to_string().contains("hypervisor has no real counter"));
    let mut session = host.try_start(six, rotating).unwrap();
    assert!(session.take_notices().contains(&Notice::Unbacked { counters: vec![Counter::General(5)] }));
    assert_eq!(states(&host.interval(&mut session), 0), [State::Scaled; 6]);
    drop(session);

    let machine: Arc<dyn Machine> = Arc::new(host.hooks.clone());
    let checks = diagnose(&machine, &host.processor, &host.cpus()).unwrap();
    assert!(checks.iter().any(|check| check.outcome == Outcome::Warning && check.detail.starts_with("5 on")));
}

#[test]
fn a_watchdog_that_is_stopped_between_a_read_and_its_write_stays_stopped() {
    for nth in 0..12 {
        let host = TestMachine::new("xeon-e5440,cpus=1,watchdog");
        let (sim, mut writes) = (host.sim.clone(), 0..);
        host.hooks.set(Some(Box::new(move |moment| match moment {
            Moment::BeforeWrite if writes.next() == Some(nth) => sim.set_watchdog(false),
            _ => Ok(()),
        })));
        // The kernel's write may also cost the run its counter.
        drop(host.try_start("instructions", |_| ()));
        let expected = if host.sim.has_watchdog() { 0xb0 } else { 0 };
        assert_eq!(host.sim.peek(Cpu(0), FIXED_CONTROL) & 0xf0, expected, "at write {nth}");
    }
}

#[test]
fn the_counters_of_the_check_at_the_start_are_free_for_the_next_run() {
    let host = TestMachine::new("xeon-e5440,cpus=1");
    let _fixed_only = host.start("instructions");
    host.assert_counts(&mut host.start("branches,branch-misses"));
}
