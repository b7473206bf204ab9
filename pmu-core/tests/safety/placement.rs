//! The planner finds a placement exactly when trying every one does.

use std::cell::Cell;

use pmu_core::ErrorKind;
use pmu_core::backend::msr::{Request, dry_run_idle};
use pmu_core::event::{Event, entries};
use pmu_core::pmu::{Counter, Encoded, Pmu};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use crate::support::property::check;
use crate::support::rig::Rig;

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

#[test]
fn placement_agrees_with_brute_force() {
    for machine in ["pentium-iii", "xeon-e5440", "westmere-ep-dp", "icelake", "goldmont", "amd-15h", "zen2"] {
        let rig = Rig::new(&format!("{machine},cpus=1"));
        let (pmu, cpus) = (&rig.processor.pmus()[0], rig.cpus());
        // Grouped by their constraints, so that the rare ones are drawn as often as the common.
        let mut kinds: std::collections::BTreeMap<_, Vec<String>> = Default::default();
        for entry in entries(pmu).filter(|entry| !entry.encoded.bits.alone && pmu.obstacle(&entry.encoded).is_none()) {
            let shape: Vec<_> = ways(pmu, &entry.encoded).into_iter().map(|way| (way.0, way.1.is_some())).collect();
            kinds.entry(shape).or_default().push(entry.named.name());
        }
        let name = select(kinds.into_values().collect::<Vec<_>>()).prop_flat_map(select);
        let outcomes = [Cell::new(0), Cell::new(0)];
        check(150, vec(name, 1..8), |names| {
            let events: Vec<Event> = names.iter().map(|name| Event::resolve(&rig.processor, name).unwrap()).collect();
            let options: Vec<_> =
                events.iter().flat_map(|event| event.on(0).unwrap()).map(|term| ways(pmu, term)).collect();
            let expected = fits(&options, &mut Vec::new());
            let planned = dry_run_idle(&rig.processor, &Request::new(&events, &cpus));
            assert_eq!(planned.map(drop).map_err(|error| error.kind()), expected.then_some(()).ok_or(ErrorKind::Busy));
            outcomes[usize::from(expected)].update(|count| count + 1);
        });
        assert!(outcomes.iter().all(|count| count.get() > 0), "{machine}: {outcomes:?}");
    }
}
