//! Events that outnumber the counters are multiplexed, and their values say so.

use pmu_core::backend::{Backend, Notice};
use pmu_core::cpu::Cpu;
use pmu_core::plan::Overflow;
use pmu_core::snapshot::State;

use super::fixture::{Fixture, SECOND, assert_near, on_both_backends};

/// Retired branches and mispredicts in each mode. No fixed counter takes them.
const SIX_EVENTS: [&str; 6] =
    ["branches", "branch-misses", "branches:u", "branch-misses:u", "branches:k", "branch-misses:k"];

#[test]
fn scaled_values_are_near_the_truth_and_coverage_is_the_share_of_the_time() {
    // The general counters of each, by the manuals, make this many groups of six events.
    for (spec, groups) in [("pentium-iii", 3), ("xeon-e5440", 3), ("skylake", 2), ("opteron-k8", 2)] {
        on_both_backends(&[spec], |fixture, backend| {
            let mut counters = fixture.count(backend, &SIX_EVENTS, "0-1");
            assert!(counters.take_notices().contains(&Notice::Rotating { turns: groups }));
            let interval = fixture.run(&mut *counters, 3 * SECOND);
            for cpu in [0, 1] {
                let truth = interval.truth[cpu as usize];
                for (event, expected) in [truth.branches, truth.branch_misses].into_iter().enumerate() {
                    let tally = interval.tally(cpu, event);
                    assert_eq!(tally.state(), State::Scaled);
                    assert_near(tally.coverage(), 1.0 / groups as f64, 0.05);
                    assert_near(tally.value().unwrap() as f64, expected as f64, 0.02);
                }
            }
        });
    }
}

#[test]
fn as_many_events_as_counters_are_not_multiplexed() {
    on_both_backends(&["icelake", "zen4", "sierraforest"], |fixture, backend| {
        let interval = fixture.run(&mut *fixture.count(backend, &SIX_EVENTS, "0"), SECOND);
        let [all, _, user, _, kernel, _] = [0, 1, 2, 3, 4, 5].map(|event| interval.exact(0, event));
        assert_eq!([all, user + kernel], [interval.truth[0].branches; 2]);
    });
}

#[test]
fn the_events_of_a_bundle_are_counted_at_the_same_time() {
    on_both_backends(&["skylake"], |fixture, backend| {
        let overflow = Overflow::Rotate(vec![vec![0, 2, 4], vec![1, 3, 5]]);
        let interval = fixture.run(&mut *fixture.try_count(backend, &SIX_EVENTS, "0", overflow).unwrap(), SECOND);
        let [all, user, kernel] = [0, 2, 4].map(|event| interval.tally(0, event));
        assert_eq!(all.state(), State::Scaled);
        assert_eq!(all.count, user.count + kernel.count);
    });
}

#[test]
fn events_that_need_the_same_counter_are_multiplexed() {
    // On a Core 2, MEM_LOAD_RETIRED counts only on counter 0.
    on_both_backends(&["xeon-e5440"], |fixture, backend| {
        let events = ["MEM_LOAD_RETIRED.L1D_MISS", "MEM_LOAD_RETIRED.L2_MISS"];
        let interval = fixture.run(&mut *fixture.count(backend, &events, "1"), 2 * SECOND);
        [0, 1].into_iter().for_each(|event| assert_near(interval.tally(1, event).coverage(), 0.5, 0.05));
        assert_near(interval.tally(1, 0).value().unwrap() as f64, interval.truth[1].l1d_load_misses as f64, 0.02);
    });
}

#[test]
fn the_watchdog_takes_a_general_counter_only_where_there_is_no_fixed_one() {
    for (spec, state) in
        [("opteron-k8", State::Ok), ("opteron-k8,watchdog", State::Scaled), ("skylake,watchdog", State::Ok)]
    {
        on_both_backends(&[spec], |fixture, backend| {
            let interval = fixture.run(&mut *fixture.count(backend, &SIX_EVENTS[..4], "0"), 2 * SECOND);
            for event in 0..4 {
                assert_eq!(interval.tally(0, event).state(), state);
            }
            assert_near(interval.tally(0, 0).value().unwrap() as f64, interval.truth[0].branches as f64, 0.02);
        });
    }
}

#[test]
fn perf_shares_the_counters_with_a_user_who_starts_later() {
    let fixture = Fixture::new("opteron-k8");
    let mut counters = fixture.count(Backend::Perf, &SIX_EVENTS[..4], "0");
    fixture.sim.perf_start(Cpu(0));
    let interval = fixture.run(&mut *counters, SECOND);
    (0..4).for_each(|event| assert_near(interval.tally(0, event).coverage(), 0.75, 0.02));
    fixture.sim.perf_stop(Cpu(0));
    let interval = fixture.run(&mut *counters, SECOND);
    assert_eq!(interval.exact(0, 0), interval.truth[0].branches);
}
