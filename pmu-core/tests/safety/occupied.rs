//! CPUs that a real-time task keeps busy, CPUs that are to be left alone, and CPUs that join late.

use std::sync::Arc;

use pmu_core::Catalog;
use pmu_core::backend::msr::{Access, Request};
use pmu_core::backend::{Backend, Counters, Gap, Notice, count_cpus};
use pmu_core::cpu::{Cpu, Processor};
use pmu_core::machine::Machine;
use pmu_core::snapshot::{Method, Snapshot, State};

use crate::support::test_machine::{TICK, TestMachine, cpus, rotating, states};

fn method(snapshot: &Snapshot, cpu: u32) -> Method {
    snapshot.readings.iter().find(|reading| reading.cpu == Some(Cpu(cpu))).unwrap().method
}

#[test]
fn a_cpu_that_is_occupied_from_the_start_is_programmed_read_and_restored() {
    let host = TestMachine::new("xeon-e5440,cpus=2");
    let (before, truth) = (host.sim.dump(), host.truth());
    host.hooks.occupy(Cpu(1));
    host.program("branches");
    host.sim.advance(TICK);
    let totals = host.read();
    assert_eq!((states(&totals, 1), method(&totals, 1)), (vec![State::Ok], Method::Device));
    assert_eq!(
        totals.readings[1].tally.count,
        crate::support::test_machine::happened("branches", Cpu(1), &truth, &host.truth())
    );
    host.assert_counts(&mut host.watch());
    host.clear();
    host.assert_restored(&before);
}

#[test]
fn a_cpu_that_is_taken_in_the_middle_of_a_read_loses_no_count() {
    let host = TestMachine::new("skylake,cpus=4");
    let before = host.sim.dump();
    let mut session = host.start("branches,instructions");
    assert_eq!(method(&host.assert_counts(&mut session), 2), Method::Rdpmc);
    host.hooks.occupy(Cpu(2));
    for _ in 0..2 {
        assert_eq!(method(&host.assert_counts(&mut session), 2), Method::Device);
    }
    let is_told = |notice: &Notice| matches!(notice, Notice::Occupied { cpus } if cpus.contains(Cpu(2)));
    assert!(session.take_notices().iter().any(is_told));
    drop(session);
    host.assert_restored(&before);
}

#[test]
fn events_take_turns_on_an_occupied_cpu() {
    let host = TestMachine::new("xeon-e5440,cpus=2");
    host.hooks.occupy(Cpu(1));
    let mut session = host.try_start("branches,branch-misses,l1d-misses", rotating).unwrap();
    assert_eq!(states(&host.interval(&mut session), 1), [State::Scaled; 3]);
}

#[test]
fn a_hybrid_with_an_occupied_cpu_is_identified() {
    let host = TestMachine::new("alderlake");
    host.hooks.occupy(Cpu(1));
    let processor = Processor::detect(&host.hooks, &Catalog::built_in()).unwrap();
    assert_eq!(processor.pmus().len(), 2);
}

#[test]
fn no_thread_goes_to_a_tickless_cpu_unless_rdpmc_is_asked_for() {
    for (access, visited) in
        [(Access::Auto, cpus("0-2")), (Access::Rdpmc, cpus("0-3")), (Access::Device, Default::default())]
    {
        let mut host = TestMachine::new("skylake,cpus=4");
        host.hooks.tickless = cpus("3");
        let mut session = host.try_start("branches", |request| request.access = access).unwrap();
        let snapshot = host.assert_counts(&mut session);
        assert_eq!(host.hooks.visited(), visited);
        assert_eq!(method(&snapshot, 3) == Method::Rdpmc, access == Access::Rdpmc);
    }
}

#[test]
fn a_cpu_that_comes_online_makes_the_machines_count_a_lower_bound() {
    for (is_whole_machine, state) in [(true, State::AtLeast), (false, State::Ok)] {
        let host = TestMachine::new("skylake,cpus=4,online=0-2");
        let (machine, events, cpus): (Arc<dyn Machine>, _, _) =
            (Arc::new(host.hooks.clone()), host.events("branches"), host.cpus());
        let mut request = Request::new(&events, &cpus);
        request.is_whole_machine = is_whole_machine;
        let mut counters = count_cpus(&machine, &host.processor, &request, Backend::Auto).unwrap();
        assert_eq!(states(&counters.sample().unwrap(), 0), [State::Ok]);
        // It is gone again by the sample.
        host.sim.set_online(Cpu(3), true);
        counters.tend().unwrap();
        host.sim.set_online(Cpu(3), false);
        assert_eq!(states(&counters.sample().unwrap(), 0), [state]);
        let notice = Notice::Gap(Gap::NewCpus(crate::support::test_machine::cpus("3")));
        assert_eq!(counters.take_notices().contains(&notice), is_whole_machine);
    }
}

#[test]
fn a_pmu_that_never_counts_is_found_out_through_the_device_too() {
    let host = TestMachine::new("skylake,hypervisor,pmu=never-counts");
    let mut session = host.try_start("branches", |request| request.access = Access::Device).unwrap();
    assert_eq!(states(&host.interval(&mut session), 0), [State::NotCounting]);
}
