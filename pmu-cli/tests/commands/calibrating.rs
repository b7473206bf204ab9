//! `calibrate` stores the cost of a TLB miss, and `-g tlb` then uses it.

use std::time::Duration;

use pmu_core::cpu::Cpu;
use pmu_sim::Simulator;
use pmu_tests::Sandbox;

const METRIC: &str = "tlb-time-percent";

fn calibrate(sandbox: &Sandbox) {
    let rows = sandbox.run("calibrate --format csv").exits(0).says("stored in").csv();
    assert!(rows.iter().all(|row| row["source"] == "simulated"));
    assert!(rows.iter().any(|row| row["quantity"] == "tlb-miss"));
}

/// The value and state that the command shows for the CPU that chases pointers.
fn shown(sandbox: &Sandbox) -> (Option<f64>, String) {
    let rows = sandbox.run("stat -g tlb -C 1 -I 600ms -n 1 --format csv").exits(0).csv();
    let row = rows.iter().find(|row| row["event"] == METRIC).unwrap();
    (row["value"].parse().ok(), row["state"].clone())
}

#[test]
fn a_core_2_counts_its_walk_cycles_with_or_without_a_calibration() {
    // However the machine is spelled, it is the one that is calibrated, and not the host.
    let sandbox = Sandbox::simulating("xeon-e5440 ,cpus=4");
    assert_eq!(shown(&sandbox).1, "scaled");
    calibrate(&sandbox);
    assert_eq!(shown(&sandbox).1, "scaled");
}

fn estimates_after_a_calibration(machine: &str) {
    let sandbox = Sandbox::simulating(machine);
    sandbox.run("stat -g tlb -I 10ms -n 1").exits(0).says("pmuctl calibrate");
    assert_eq!(shown(&sandbox), (None, "unsupported".to_owned()));
    calibrate(&sandbox);

    let simulator = Simulator::in_memory(machine, Default::default()).unwrap();
    simulator.advance(Duration::from_secs(8));
    let did = simulator.truth(Cpu(1));
    let truth = 100.0 * did.walk_cycles as f64 / did.cycles as f64;
    let (value, state) = shown(&sandbox);
    assert!((value.unwrap() - truth).abs() <= 0.1 * truth, "{value:?} for {truth}");
    assert_eq!(state, "estimate");

    let stored = std::fs::read_dir(sandbox.path().join(".local/state/pmuctl/calibrations")).unwrap();
    let names: Vec<_> = stored.map(|file| file.unwrap().file_name().into_string().unwrap()).collect();
    assert!(matches!(&names[..], [name] if name.starts_with("simulated-")), "{names:?}");
}

#[test]
fn an_opteron_k8_estimates() {
    estimates_after_a_calibration("opteron-k8");
}

#[test]
fn an_opteron_10h_estimates() {
    estimates_after_a_calibration("opteron-10h");
}
