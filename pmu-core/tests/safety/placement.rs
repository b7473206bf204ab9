//! Events go only to the counters that the manuals allow, and a placement is found whenever there is one.

use std::cell::Cell;

use pmu_core::ErrorKind;
use pmu_core::backend::msr::{Request, dry_run_idle};
use pmu_core::cpu::Cpu;
use pmu_core::event::{Event, entries};
use pmu_core::pmu::{Counter, Encoded, Pmu};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use crate::support::property::check;
use crate::support::test_machine::{FOREIGN, TestMachine, counters};

const ENABLE: u64 = 1 << 22;

/// The counters that an event occupies, and the second register and its value.
type Way = (Vec<Counter>, Option<(u32, u64)>);

fn ways(pmu: &Pmu, event: &Encoded) -> Vec<Way> {
    let mut ways: Vec<Way> = pmu.fixed_counter(event).map(|counter| (vec![counter], None)).into_iter().collect();
    let Some(general) = pmu.on_general_counter(event) else { return ways };
    for counter in pmu.select_counters(&general) {
        let counters = match counter {
            Counter::General(n) if pmu.needs_pair(event) => vec![counter, Counter::General(n + 1)],
            _ => vec![counter],
        };
        let first = general.bits.extra.map(|extra| (extra.msr, extra.value));
        let second = first.zip(general.bits.alternate).map(|((_, value), other)| (other.msr, value));
        ways.extend([Some(first), second.map(Some)].into_iter().flatten().map(|extra| (counters.clone(), extra)));
    }
    ways
}

fn fits<'a>(events: &'a [Vec<Way>], taken: &mut Vec<&'a Way>) -> bool {
    let Some((ways, rest)) = events.split_first() else { return true };
    ways.iter().any(|way| {
        let clashes = |other: &&Way| {
            way.0.iter().any(|counter| other.0.contains(counter))
                || way.1.zip(other.1).is_some_and(|(mine, theirs)| mine.0 == theirs.0 && mine.1 != theirs.1)
        };
        !taken.iter().any(clashes) && {
            taken.push(way);
            let fits = fits(rest, taken);
            taken.pop();
            fits
        }
    })
}

/// The general counters on which `event` starts when another tool holds all the others.
fn usable_counters(machine: &str, selects: &[u32], event: &str) -> Vec<usize> {
    let mut usable = Vec::new();
    for (number, free) in selects.iter().enumerate() {
        let host = TestMachine::new(&format!("{machine},cpus=1"));
        for &select in selects {
            // A P6 has one enable bit for both counters, in the first select.
            let value = match (machine, select, select == *free) {
                ("pentium-iii", 0x186, true) => ENABLE,
                ("pentium-iii", 0x187, false) => FOREIGN & !ENABLE,
                (.., true) => 0,
                (.., false) => FOREIGN,
            };
            host.sim.poke(Cpu(0), select, value);
        }
        match host.try_start(event, |_| ()) {
            Ok(session) => {
                assert_eq!(counters(&session), [number.to_string()], "{event} on {machine}");
                usable.push(number);
            }
            Err(error) => assert_eq!(error.kind(), ErrorKind::Busy, "{event} on {machine}: {error}"),
        }
    }
    usable
}

/// The constraints are those of Linux's `arch/x86/events`. A raw code is held to them as a name is.
#[test]
fn an_event_runs_on_exactly_the_counters_of_its_constraint() {
    let intel = |count: u32| (0..count).map(|n| 0x186 + n).collect::<Vec<_>>();
    let amd = (0..6).map(|n| 0xc001_0200 + 2 * n).collect::<Vec<_>>();
    for (machine, selects, events, expected) in [
        ("pentium-iii", intel(2), &["FLOPS", "r00c1", "r0010", "r0014"][..], &[0][..]),
        ("pentium-iii", intel(2), &["MUL", "r0011", "r0012", "r0013"], &[1]),
        ("xeon-e5440", intel(2), &["MEM_LOAD_RETIRED.L1D_MISS", "r01cb", "r0010", "r0014"], &[0]),
        ("xeon-e5440", intel(2), &["MUL", "r0011", "r0012", "r0013"], &[1]),
        ("xeon-e5440", intel(2), &["L1D_REPL", "branches"], &[0, 1]),
        ("nehalem-ep", intel(4), &["L1D.REPL", "r0151", "r0140"], &[0, 1]),
        ("nehalem-ep", intel(4), &["branches"], &[0, 1, 2, 3]),
        ("haswell", intel(4), &["L1D_PEND_MISS.PENDING", "r0148"], &[2]),
        ("icelake", intel(8), &["L1D.REPLACEMENT", "r0151", "r01d1"], &[0, 1, 2, 3]),
        ("icelake", intel(8), &["branches"], &[0, 1, 2, 3, 4, 5, 6, 7]),
        ("amd-15h", amd.clone(), &["r0076", "r0080"], &[0, 1, 2]),
        ("amd-15h", amd.clone(), &["r0f00"], &[3, 4, 5]),
        ("amd-15h", amd.clone(), &["rff00"], &[3]),
        ("amd-15h", amd, &["r00c0"], &[0, 1, 2, 3, 4, 5]),
    ] {
        for event in events {
            assert_eq!(usable_counters(machine, &selects, event), expected, "{event} on {machine}");
        }
    }
}

/// Both sides take the constraints from the PMU, so this tests the search alone.
#[test]
fn placement_agrees_with_brute_force() {
    for machine in ["pentium-iii", "xeon-e5440", "westmere-ep-dp", "icelake", "goldmont", "amd-15h", "zen2"] {
        let host = TestMachine::new(&format!("{machine},cpus=1"));
        let (pmu, cpus) = (&host.processor.pmus()[0], host.cpus());
        // Grouped by their constraints, so that the rare ones are drawn as often as the common.
        let mut kinds: std::collections::BTreeMap<_, Vec<String>> = Default::default();
        for entry in entries(pmu).filter(|entry| !entry.encoded.bits.alone && pmu.obstacle(&entry.encoded).is_none()) {
            let shape: Vec<_> = ways(pmu, &entry.encoded).into_iter().map(|way| (way.0, way.1.is_some())).collect();
            kinds.entry(shape).or_default().push(entry.named.name());
        }
        let name = select(kinds.into_values().collect::<Vec<_>>()).prop_flat_map(select);
        let outcomes = [Cell::new(0), Cell::new(0)];
        check(150, vec(name, 1..8), |names| {
            let events: Vec<Event> = names.iter().map(|name| Event::resolve(&host.processor, name).unwrap()).collect();
            let options: Vec<_> =
                events.iter().flat_map(|event| event.on(0).unwrap()).map(|term| ways(pmu, term)).collect();
            let expected = fits(&options, &mut Vec::new());
            let planned = dry_run_idle(&host.processor, &Request::new(&events, &cpus));
            assert_eq!(planned.map(drop).map_err(|error| error.kind()), expected.then_some(()).ok_or(ErrorKind::Busy));
            outcomes[usize::from(expected)].update(|count| count + 1);
        });
        assert!(outcomes.iter().all(|count| count.get() > 0), "{machine}: {outcomes:?}");
    }
}
