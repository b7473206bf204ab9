//! Any two groups of a CPU run together, whoever else holds a counter.

use pmu_core::backend::Counters;
use pmu_core::backend::msr::Request;
use pmu_core::backend::perf::sets;
use pmu_core::cpu::{Cpu, CpuSet};
use pmu_core::event::{Event, Kind};
use pmu_core::machine::Machine;
use pmu_core::metric::{GroupError, Groups, Selection};
use pmu_core::plan::Overflow;
use pmu_core::pmu::Counter;
use pmu_core::snapshot::State;
use pmu_sim::Model;

use super::firmware::hold_fixed_counters;
use crate::support::test_machine::{TestMachine, rotating, states};

/// Every pair of the groups that the machine offers.
fn pairs(host: &TestMachine) -> Vec<(String, Selection)> {
    let groups = Groups::default();
    let groups: Vec<_> = groups.names().iter().map(|name| groups.get(name).unwrap()).collect();
    let mut pairs = Vec::new();
    for (at, first) in groups.iter().enumerate() {
        let mut alone = Selection::default();
        if let Err(GroupError::NotOffered(_)) = alone.add_group(&host.processor, first) {
            continue;
        }
        for second in &groups[at + 1..] {
            let mut both = alone.clone();
            match both.add_group(&host.processor, second) {
                Err(GroupError::NotOffered(_)) => {}
                added => pairs.push((added.map(|()| format!("{},{}", first.name, second.name)).unwrap(), both)),
            }
        }
    }
    pairs
}

fn assert_all_pairs_count(host: &TestMachine, pairs: &[(String, Selection)], beside: &str) {
    // Two SMT siblings, and one CPU of each core type.
    let firsts = host.processor.pmus().iter().filter_map(|pmu| pmu.cpus.first());
    let cpus: CpuSet = firsts.chain([Cpu(1)]).collect::<CpuSet>().intersection(&host.cpus());
    let before = host.sim.dump();
    for (names, selection) in pairs {
        let what = format!("{names} on {} beside {beside}", host.sim.model().name());
        let mut request = Request::new(&selection.events, &cpus);
        request.overflow = Overflow::Rotate(selection.bundles());
        let mut session = host.driver().start(&request).unwrap_or_else(|error| panic!("{what}: {error}"));
        for reading in host.interval(&mut session).readings {
            let has_number = reading.tally.value().is_some() && reading.tally.state() <= State::Scaled;
            assert!(has_number || reading.tally.state() == State::Unsupported, "{what}: {reading:?}");
        }
    }
    host.assert_restored(&before);
}

#[test]
fn every_pair_of_groups_counts_on_every_machine() {
    for model in Model::all() {
        let host = TestMachine::new(model.name());
        let pairs = pairs(&host);
        assert_all_pairs_count(&host, &pairs, "nobody");
        if host.processor.pmus()[0].has(Counter::Fixed(2)) {
            hold_fixed_counters(&host, 0x330);
            assert_all_pairs_count(&host, &pairs, "firmware");
        }
    }
}

#[test]
fn every_pair_of_groups_counts_beside_the_watchdog() {
    for model in Model::all().iter().filter(|model| TestMachine::new(model.name()).sim.kernel_has_pmu()) {
        let host = TestMachine::new(&format!("{},watchdog", model.name()));
        assert_all_pairs_count(&host, &pairs(&host), "the watchdog");
    }
}

#[test]
fn the_kernel_gets_no_group_of_more_than_two_counters_beside_an_event_that_leaks() {
    let host = TestMachine::new("haswell");
    for (names, Selection { events, .. }) in pairs(&host) {
        let terms = |event: &Event| {
            if let Kind::Hardware(_) = event.kind { event.on(0).unwrap_or_default().to_vec() } else { Vec::new() }
        };
        let leaks = events.iter().flat_map(terms).any(|term| (0xd0..=0xd3).contains(&term.bits.code));
        for set in sets(&host.sim, &host.processor, &events, &[]).into_iter().filter(|set| leaks && set.len() > 1) {
            let general = set.iter().flat_map(|&at| terms(&events[at]));
            assert!(
                general.filter(|term| host.processor.pmus()[0].fixed_counter(term).is_none()).count() <= 2,
                "{names}"
            );
        }
    }
}

#[test]
fn a_sum_that_outnumbers_the_free_counters_is_scaled_term_by_term() {
    let host = TestMachine::new("haswell,cpus=2");
    let alone = host.interval(&mut host.start("page-walk-cycles")).readings[0].tally.count as f64;
    let mut session = host.try_start("L1-dcache-loads,L1-dcache-stores,page-walk-cycles", rotating).unwrap();
    let snapshot = host.interval(&mut session);
    assert_eq!([states(&snapshot, 0), states(&snapshot, 1)], [[State::Scaled; 3]; 2]);
    let scaled = snapshot.readings[2].tally.value().unwrap() as f64;
    assert!(alone > 0.0 && (scaled / alone - 1.0).abs() < 0.02, "{scaled} for {alone}");
    session.finish().unwrap();
}

#[test]
fn a_groups_event_whose_only_counter_is_taken_is_named_and_the_rest_counts() {
    let host = TestMachine::new("pentium-m,watchdog");
    let (_, both) = pairs(&host).into_iter().find(|(names, _)| names == "overview,flops").unwrap();
    let cpus = host.cpus();
    let mut request = Request::new(&both.events, &cpus);
    request.overflow = Overflow::Rotate(both.bundles());
    let notices = host.driver().start(&request).unwrap().take_notices();
    assert!(notices.iter().any(|notice| notice.to_string().contains("FLOPS needs counter 0")), "{notices:?}");
    let refusal = host.try_start("FLOPS,cycles", rotating).err().expect("a refusal").to_string();
    assert!(refusal.contains("FLOPS needs counter 0"), "{refusal}");
}
