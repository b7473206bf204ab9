//! Counters that firmware, a hypervisor or the watchdog has a hand in.

use std::sync::Arc;

use pmu_core::backend::{Counters, Notice};
use pmu_core::cpu::Cpu;
use pmu_core::diagnose::{Outcome, diagnose};
use pmu_core::machine::Machine;
use pmu_core::pmu::Counter;
use pmu_core::snapshot::State;

use crate::support::rig::{Rig, TICK, counters, rotating, states};
use crate::support::tap::Moment;

const FIXED_CONTROL: u32 = 0x38d;
const GLOBAL_CONTROL: u32 = 0x38f;
const REFERENCE_COUNT: u32 = 0x30b;

/// Starts fixed counters 1 and 2 on every CPU, with these fields.
pub fn hold_fixed_counters(rig: &Rig, control: u64) {
    for cpu in rig.cpus().iter() {
        rig.sim.poke(cpu, FIXED_CONTROL, control);
        rig.sim.poke(cpu, GLOBAL_CONTROL, rig.sim.peek(cpu, GLOBAL_CONTROL) | 0b110 << 32);
    }
}

#[test]
fn a_counter_that_counts_the_event_already_is_read_and_never_written() {
    let rig = Rig::new("xeon-e5440,cpus=2");
    hold_fixed_counters(&rig, 0x330);
    // It wraps during the run.
    rig.sim.poke(Cpu(0), REFERENCE_COUNT, (1 << 40) - 1000);
    let before = rig.sim.dump();
    let [mut first, mut second] = [(); 2].map(|()| rig.start("ref-cycles,cycles"));
    assert_eq!(counters(&first), ["fixed2", "0"]);
    first.sample().unwrap();
    rig.assert_counts(&mut first);
    second.sample().unwrap();
    rig.assert_counts(&mut second);
    drop((first, second));
    rig.assert_restored(&before);
    assert!(rig.sim.writes().iter().all(|(_, msr, _)| ![FIXED_CONTROL, REFERENCE_COUNT].contains(msr)));
}

#[test]
fn programmed_reference_cycles_beside_firmware_start_from_zero() {
    let rig = Rig::new("skylake,cpus=2");
    hold_fixed_counters(&rig, 0x330);
    rig.sim.advance(TICK);
    let before = rig.sim.dump();
    rig.program("ref-cycles");
    let truth = rig.truth();
    rig.sim.advance(TICK);
    rig.assert_exact(&rig.read(), "ref-cycles", &truth);
    // A pmuctl that knows only version 1 would zero the counter.
    assert!(std::fs::read_to_string(&rig.journals()[0]).unwrap().starts_with(r#"{"version":2,"#));
    rig.clear();
    rig.assert_restored(&before);
}

#[test]
fn reference_cycles_come_from_mperf_where_their_counter_does_something_else() {
    let rig = Rig::new("skylake,cpus=2");
    hold_fixed_counters(&rig, 0x100);
    let mut session = rig.start("ref-cycles,instructions");
    rig.assert_counts(&mut session);
    assert!(rig.refusal("ref-cycles:u").to_string().contains("fixed2 is busy"));
}

#[test]
fn a_counter_that_the_hypervisor_does_not_back_is_left_out() {
    let mut rig = Rig::new("zen3,cpus=2,hypervisor");
    // The sixth counter's count register, from the AMD APM.
    rig.tap.unbacked = Some(0xc001_020b);
    let six = "instructions,cycles,branches,branch-misses,instructions:u,cycles:u";
    assert!(rig.refusal(six).to_string().contains("hypervisor has no real counter"));
    let mut session = rig.try_start(six, rotating).unwrap();
    assert!(session.take_notices().contains(&Notice::Unbacked { counters: vec![Counter::General(5)] }));
    assert_eq!(states(&rig.interval(&mut session), 0), [State::Scaled; 6]);
    drop(session);

    let machine: Arc<dyn Machine> = Arc::new(rig.tap.clone());
    let checks = diagnose(&machine, &rig.processor, &rig.cpus()).unwrap();
    assert!(checks.iter().any(|check| check.outcome == Outcome::Warning && check.detail.starts_with("5 on")));
}

#[test]
fn a_watchdog_that_is_stopped_between_a_read_and_its_write_stays_stopped() {
    for nth in 0..12 {
        let rig = Rig::new("xeon-e5440,cpus=1,watchdog");
        let (sim, mut writes) = (rig.sim.clone(), 0..);
        rig.tap.set(Some(Box::new(move |moment| match moment {
            Moment::BeforeWrite if writes.next() == Some(nth) => sim.set_watchdog(false),
            _ => Ok(()),
        })));
        // The kernel's write may also cost the run its counter.
        drop(rig.try_start("instructions", |_| ()));
        let expected = if rig.sim.has_watchdog() { 0xb0 } else { 0 };
        assert_eq!(rig.sim.peek(Cpu(0), FIXED_CONTROL) & 0xf0, expected, "at write {nth}");
    }
}

#[test]
fn the_counters_of_the_check_at_the_start_are_free_for_the_next_run() {
    let rig = Rig::new("xeon-e5440,cpus=1");
    let _fixed_only = rig.start("instructions");
    rig.assert_counts(&mut rig.start("branches,branch-misses"));
}
