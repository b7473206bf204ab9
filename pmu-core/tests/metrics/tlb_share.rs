//! `tlb-time-percent` is within a tenth of the simulator's true share.

use std::ops::ControlFlow;

use pmu_calibrate::ModelBench;
use pmu_core::cpu::Cpu;
use pmu_core::sheet::Subject;
use pmu_core::snapshot::State;
use pmu_sim::{Activity, MemoryModel, Model, Ring};

use crate::support::groups::{assert_within, built_in};
use crate::support::test_machine::TestMachine;

const METRIC: &str = "tlb-time-percent";

fn share(walk_cycles: u64, did: Activity) -> f64 {
    100.0 * walk_cycles as f64 / did.cycles as f64
}

/// Compares each CPU and the total, and on the CPU that chases pointers also the parts.
fn matches_the_truth(machine: &str, tlb_miss_cycles: Option<f64>, state: State) {
    let host = TestMachine::new(machine);
    let mut tlb = host.count(built_in("tlb"), 60);
    tlb.sheet.tlb_miss_cycles = tlb_miss_cycles;
    let cpus = host.processor.cpus();
    let each = cpus.iter().map(|cpu| (Subject::Cpu(cpu), host.sim.truth(cpu)));
    let all = cpus.iter().fold(Activity::default(), |sum, cpu| sum + host.sim.truth(cpu));
    for (subject, did) in each.chain([(Subject::All, all)]) {
        let (value, truth) = (tlb.value(subject, METRIC), share(did.walk_cycles, did));
        println!("{machine} {subject:?}: {value:.3} for {truth:.3}");
        assert_within(0.1, value, truth, &format!("{machine} {subject:?}"));
        assert_eq!(tlb.cell(subject, METRIC).state, state);
    }
    let did = host.sim.truth(Cpu(1));
    assert!(share(did.walk_cycles, did) > 5.0);
    for (metric, walk_cycles) in [
        ("tlb-user-percent", host.sim.truth_in(Cpu(1), Ring::User).walk_cycles),
        ("tlb-kernel-percent", host.sim.truth_in(Cpu(1), Ring::Kernel).walk_cycles),
        ("dtlb-time-percent", did.walk_cycles - did.fetch_walk_cycles),
        ("itlb-time-percent", did.fetch_walk_cycles),
    ] {
        assert_within(0.1, tlb.value(Subject::Cpu(Cpu(1)), metric), share(walk_cycles, did), metric);
    }
}

/// The cost of a TLB miss, calibrated on the machine's memory model.
fn calibrate(machine: &str) -> f64 {
    const HIT_CYCLES: u64 = 3;
    let model = Model::named(machine).unwrap();
    let (geometry, mut memory) = (model.geometry(), MemoryModel::new(model));
    let sizes = [geometry.l1d, geometry.l2].into_iter().chain(geometry.l3).map(|cache| cache.bytes);
    let mut timed = ModelBench::new(model.clock(), sizes, |address, is_store| {
        let mut activity = Activity::default();
        memory.access(address, is_store, &mut activity);
        HIT_CYCLES + activity.cycles
    });
    let calibration = pmu_calibrate::calibrate(&mut timed, &mut |_| ControlFlow::Continue(())).unwrap();
    calibration.tlb_miss_cycles().unwrap()
}

#[test]
fn a_core_2_counts_its_walk_cycles() {
    matches_the_truth("xeon-e5440", Some(calibrate("xeon-e5440")), State::Scaled);
}

#[test]
fn a_skylake_needs_no_calibration() {
    matches_the_truth("skylake", None, State::Scaled);
}

fn estimates_after_a_calibration(machine: &str) {
    let cycles = calibrate(machine);
    matches_the_truth(machine, Some(cycles), State::Estimate);
    matches_the_truth(&format!("{machine},watchdog"), Some(cycles), State::Estimate);
}

#[test]
fn an_opteron_k8_estimates() {
    estimates_after_a_calibration("opteron-k8");
}

#[test]
fn an_opteron_10h_estimates() {
    estimates_after_a_calibration("opteron-10h");
}

#[test]
fn a_hybrid_counts_on_its_p_cores_and_estimates_for_a_total_or_a_process() {
    let host = TestMachine::new("alderlake");
    let mut tlb = host.count(built_in("tlb"), 60);
    tlb.sheet.tlb_miss_cycles = Some(calibrate("alderlake"));
    let all = host.processor.cpus().iter().fold(Activity::default(), |sum, cpu| sum + host.sim.truth(cpu));
    assert_within(0.1, tlb.value(Subject::All, METRIC), share(all.walk_cycles, all), "all");
    let states = [Subject::CoreType(0), Subject::CoreType(1), Subject::All].map(|row| tlb.cell(row, METRIC).state);
    assert_eq!(states, [State::Scaled, State::Estimate, State::Estimate]);

    tlb.snapshot.readings.retain_mut(|reading| reading.cpu.take() == Some(Cpu(1)));
    let did = host.sim.truth(Cpu(1));
    assert_within(0.1, tlb.value(Subject::Process, METRIC), share(did.walk_cycles, did), "a process");
}

#[test]
fn an_estimate_is_capped_at_a_hundred() {
    let mut tlb = TestMachine::new("opteron-k8").count(built_in("tlb"), 4);
    tlb.sheet.tlb_miss_cycles = Some(1e6);
    assert_eq!(tlb.value(Subject::Cpu(Cpu(1)), METRIC), 100.0);
}

#[test]
fn without_an_event_for_data_misses_it_is_unsupported_even_when_calibrated() {
    for machine in ["pentium-m", "pentium-iii"] {
        let mut tlb = TestMachine::new(machine).count(built_in("tlb"), 4);
        tlb.sheet.tlb_miss_cycles = Some(30.0);
        for subject in [Subject::Cpu(Cpu(0)), Subject::All] {
            let cell = tlb.cell(subject, METRIC);
            assert_eq!((cell.value, cell.state), (None, State::Unsupported), "{machine}");
        }
    }
}
