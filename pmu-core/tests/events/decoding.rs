//! Any register value decodes to a name that resolves to the same value.

use std::sync::LazyLock;

use pmu_core::event::{Event, entries, name_of, terms};
use pmu_core::pmu::{Encoded, Pmu};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::machines::{CoreType, one_for_each_table, processor};

static CORE_TYPES: LazyLock<Vec<CoreType>> = LazyLock::new(one_for_each_table);

/// All that decides what a counter counts.
fn signal(pmu: &Pmu, event: &Encoded) -> impl PartialEq + std::fmt::Debug + use<> {
    let event = pmu.on_general_counter(event).unwrap_or(*event);
    let bits = event.bits;
    // The second offcore event counts what the first does.
    let (code, umask) = bits.alternate.map_or((bits.code, bits.umask), |second| (second.code, second.umask));
    let filters = (bits.cmask, bits.invert, bits.edge, bits.any_thread, bits.equal);
    (bits.unit, code, umask, filters, bits.extra.map(|extra| extra.value), event.user, event.kernel)
}

fn assert_round_trip(pmu: &Pmu, event: &Encoded) {
    let name = name_of(pmu, event);
    let again = terms(pmu, &name).unwrap_or_else(|error| panic!("{name} on {}: {error}", pmu.table().name()));
    assert_eq!(signal(pmu, &again[0].encoded), signal(pmu, event), "{name} on {}", pmu.table().name());
}

#[test]
fn known_bits_get_their_names() {
    for (machine, raw, name) in [
        ("xeon-e5440", "r430140", "L1D_CACHE_LD.I_STATE"),
        ("xeon-e5440", "r1c50140", "L1D_CACHE_LD.I_STATE:c=1:i:edge:u"),
        ("xeon-e5440", "r42712e", "L2_RQSTS.I_STATE:k"),
        ("xeon-e5440", "r43c12e", "L2_RQSTS.BOTH_CORES.EXCL_PREFETCH.I_STATE"),
        ("ivybridge", "r2c307f1", "L2_LINES_IN:c=2:inv"),
        ("xeon-e5440", "r4177ff", "r77ff:u"),
    ] {
        let processor = processor(machine);
        let pmu = &processor.pmus()[0];
        assert_eq!(name_of(pmu, &terms(pmu, raw).unwrap()[0].encoded), name);
    }
}

#[test]
fn a_spread_of_each_tables_events_decodes() {
    for core in CORE_TYPES.iter() {
        let all: Vec<_> = entries(core.pmu()).collect();
        for entry in all.iter().step_by(all.len().div_ceil(8)) {
            assert_round_trip(core.pmu(), &entry.encoded);
        }
    }
}

proptest! {
    #![proptest_config(Config { cases: 600, rng_seed: RngSeed::Fixed(1), failure_persistence: None, max_shrink_iters: 20, ..Config::default() })]

    #[test]
    fn any_value_decodes(core: prop::sample::Index, known: prop::sample::Index, noise: u64, kept in 0..4usize) {
        let pmu = core.get(&CORE_TYPES).pmu();
        let all: Vec<_> = entries(pmu).filter_map(|entry| entry.select(pmu)).collect();
        // Few random values have a name, so most cases disturb a known one.
        let value = known.get(&all) & 0xf_7fbf_ffff ^ noise & [0x3_0000, 0xff00, 0x387_0000, 0xff87_ffff][kept];
        if let Ok(terms) = terms(pmu, &format!("r{value:x}")) {
            assert_round_trip(pmu, &terms[0].encoded);
        }
    }

    #[test]
    fn no_text_panics(text in "(cpu/|r|L2_RQSTS|cycles|event=|u0x|[:.,/=_ 0-9a-fé]){0,8}") {
        static CORE_2: LazyLock<pmu_core::cpu::Processor> = LazyLock::new(|| processor("xeon-e5440"));
        if terms(&CORE_2.pmus()[0], &text).is_ok() {
            prop_assert!(Event::resolve(&CORE_2, &text).is_ok());
        }
    }
}
