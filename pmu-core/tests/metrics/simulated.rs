//! The groups' values, against what the simulated CPUs really did.

use pmu_core::cpu::Cpu;
use pmu_core::metric::GroupError;
use pmu_core::sheet::Subject;
use pmu_core::snapshot::State;
use pmu_sim::Workload;

use crate::support::groups::{BUILT_IN, assert_within, built_in, select};
use crate::support::test_machine::TestMachine;

/// Those that the guest machines also emulate.
const MACHINES: [&str; 8] =
    ["xeon-e5440", "pentium-m", "core-duo", "opteron-k8", "opteron-10h", "skylake", "alderlake", "zen4"];
const CPU0: Subject = Subject::Cpu(Cpu(0));

#[test]
fn the_simulator_counts_every_core_event_of_every_group() {
    let mut silent = Vec::new();
    for machine in MACHINES {
        let host = TestMachine::new(&format!("{machine},cpus=2"));
        for group in BUILT_IN.iter() {
            let selection = match select(&host.processor, group) {
                Err(GroupError::NotOffered(_)) => continue,
                selection => selection.unwrap(),
            };
            for reading in host.count(group, 12).snapshot.readings {
                let event = &selection.events[reading.event];
                let kind = host.processor.core_type_of(reading.cpu.unwrap()).unwrap();
                let is_in_core = |terms: &[pmu_core::pmu::Encoded]| {
                    terms.iter().all(|term| host.processor.pmus()[kind].scope(term).is_none())
                };
                // The simulated caches write nothing back.
                let is_modelled = !event.name.starts_with("QUADWORDS_WRITTEN");
                if is_modelled && event.on(kind).is_ok_and(is_in_core) && reading.tally.value().is_none() {
                    silent.push(format!("{machine} {:?} {} {}", reading.cpu, group.name, event.name));
                }
            }
        }
    }
    assert!(silent.is_empty(), "{silent:#?}");
}

#[test]
fn ratios_match_the_truth_however_many_turns_they_take() {
    for machine in MACHINES {
        let host = TestMachine::new(&format!("{machine},cpus=2,watchdog"));
        host.sim.set_workload(Cpu(0), Workload::Interpreter);
        let [overview, cache, branch] = ["overview", "cache", "branch"].map(|name| host.count(built_in(name), 24));
        let did = host.sim.truth(Cpu(0));
        let ratio = |part: u64, whole: u64| part as f64 / whole as f64;
        for (measured, metric, truth) in [
            (&overview, "ipc", ratio(did.instructions, did.cycles)),
            (&overview, "mips", did.instructions as f64 / 0.72e6),
            (&overview, "clock-ghz", did.cycles as f64 / 0.72e9),
            (&cache, "l1d-mpki", 1000.0 * ratio(did.l1d_load_misses + did.l1d_store_misses, did.instructions)),
            (&cache, "l1i-mpki", 1000.0 * ratio(did.l1i_misses, did.instructions)),
            (&branch, "branch-miss-percent", 100.0 * ratio(did.branch_misses, did.branches)),
        ] {
            assert_within(0.03, measured.value(CPU0, metric), truth, &format!("{machine} {metric}"));
        }
    }
}

#[test]
fn under_turbo_busy_time_stays_within_wall_time() {
    for machine in ["xeon-e5440", "skylake", "alderlake", "zen4"] {
        let host = TestMachine::new(&format!("{machine},cpus=2,turbo"));
        let overview = host.count(built_in("overview"), 10);
        let busy = 100.0 * host.sim.truth(Cpu(0)).reference_cycles() as f64 / overview.value(CPU0, "tsc");
        assert!(busy > 90.0 && busy < 100.0, "{machine}: {busy}");
        assert_within(0.001, overview.value(CPU0, "busy-percent"), busy, machine);
        assert_within(0.01, overview.value(CPU0, "clock-vs-tsc"), 1.75, machine);
    }
}

#[test]
fn an_idle_cpu_has_empty_ratios_and_rates_of_zero() {
    let host = TestMachine::new("xeon-e5440");
    host.sim.set_workload(Cpu(0), Workload::Idle);
    let overview = host.count(built_in("overview"), 2);
    let ipc = overview.cell(CPU0, "ipc");
    assert_eq!((ipc.value, ipc.state), (None, State::Ok));
    assert_eq!(overview.value(CPU0, "mips"), 0.0);
    assert_eq!(host.count(built_in("tlb"), 6).cell(CPU0, "tlb-time-percent").value, None);
}
