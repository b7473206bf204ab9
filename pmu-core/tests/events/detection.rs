//! Odd CPUs get the counters that they have, and no others.

use pmu_core::Catalog;
use pmu_core::cpu::{CpuidDump, DumpError, Processor};
use pmu_core::pmu::Pmu;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

const INTEL: &str = "GenuineIntel";
const AMD: &str = "AuthenticAMD";
const HYPERVISOR: u32 = 1 << 31;
/// Leaf 0xA of a version 2 PMU with four general and three fixed counters of 48 bits.
const VERSION_2: (u32, [u32; 4]) = (0xa, [0x0730_0402, 0, 0, 0x603]);

/// A dump of one CPU, whose highest leaves are the highest given.
fn dump(vendor: &str, signature: u32, features: u32, more: &[(u32, [u32; 4])]) -> String {
    let word = |at: usize| u32::from_le_bytes(vendor.as_bytes()[at..at + 4].try_into().unwrap());
    let highest = |below| more.iter().map(|(leaf, _)| *leaf).filter(|&leaf| leaf < below).max().unwrap_or(1);
    let first = [
        (0, [highest(1 << 31), word(0), word(8), word(4)]),
        (1, [signature, 0, features, 0]),
        (1 << 31, [highest(u32::MAX), 0, 0, 0]),
    ];
    let line = |(leaf, [a, b, c, d]): &(u32, [u32; 4])| {
        format!("{leaf:#010x} 0x00: eax={a:#010x} ebx={b:#010x} ecx={c:#010x} edx={d:#010x}\n")
    };
    first.iter().chain(more).map(line).collect()
}

fn pmu(text: &str) -> Pmu {
    Processor::of(Processor::identify_dump(&text.parse().unwrap()), &Catalog::built_in()).pmus()[0].clone()
}

#[track_caller]
fn assert_has(text: &str, table: &str, counters: (u32, u32, u8)) {
    let pmu = pmu(text);
    let found = (pmu.general_counters(), pmu.fixed_counters(), pmu.counter_width());
    assert_eq!((pmu.table().name(), found), (table, counters));
}

#[test]
fn cpus_without_these_counters_get_none() {
    for (vendor, signature, name) in [
        ("CentaurHauls", 0x698, "VIA C3"),
        ("CentaurHauls", 0x6d0, "VIA C7"),
        ("CentaurHauls", 0x541, "WinChip"),
        (AMD, 0x58c, "K6"),
        (AMD, 0x5a2, "Geode LX"),
        (AMD, 0x4f4, "Unknown AMD"),
        (INTEL, 0x590, "Quark"),
        (INTEL, 0x480, "Unknown Intel"),
        // Itanium's emulation, and QEMU's model with the hypervisor bit hidden.
        (INTEL, 0x10_0f15, "Unknown Intel"),
        (INTEL, 0x6_0fb1, "Unknown Intel"),
        ("GenuineTMx86", 0x543, "unknown"),
        ("GenuineTMx86", 0xf24, "unknown"),
        ("Geode by NSC", 0x552, "unknown"),
        ("CyrixInstead", 0x601, "unknown"),
    ] {
        let pmu = pmu(&dump(vendor, signature, 0, &[]));
        let found = (pmu.microarchitecture.as_str(), pmu.is_present(), pmu.general_counters(), pmu.fixed_counters());
        assert_eq!(found, (name, false, 0, 0), "{vendor} {signature:#x}");
    }
}

#[test]
fn early_core_2_steppings_have_all_five_counters() {
    for leaf in [[0; 4], [0x0728_0201, 0, 0, 0], [0x0728_0202, 0, 0, 0]] {
        assert_has(&dump(INTEL, 0x6f4, 0, &[(0xa, leaf)]), "core2", (2, 3, 40));
    }
}

#[test]
fn capped_leaves_give_the_counters_that_the_model_always_has() {
    for (signature, table, counters) in [
        (0xf43, "netburst-prescott", (18, 0, 40)),
        (0x6e8, "core-duo", (2, 0, 40)),
        (0x1_06c2, "bonnell", (2, 3, 40)),
        (0x2_06a7, "sandybridge", (4, 3, 48)),
        (0x3_06c3, "haswell", (4, 3, 48)),
        (0x5_06e3, "skylake", (4, 3, 48)),
        (0x20_0fe0, "architectural", (0, 0, 0)),
    ] {
        assert_has(&dump(INTEL, signature, 0, &[(2, [0; 4])]), table, counters);
    }
}

#[test]
fn only_intel_is_known_to_understate_its_fixed_counters() {
    let one_fixed = [(0xa, [0x0728_0203, 0, 0, 0x501])];
    assert_has(&dump(INTEL, 0x1_06c2, 0, &one_fixed), "bonnell", (2, 3, 40));
    assert_has(&dump(INTEL, 0x1_06c2, HYPERVISOR, &one_fixed), "bonnell", (2, 1, 40));
    assert_has(&dump("CentaurHauls", 0x6f2, 0, &one_fixed), "architectural", (2, 1, 40));
}

#[test]
fn a_virtual_cpu_with_a_borrowed_model_number_does_not_get_that_models_events() {
    assert_has(&dump(INTEL, 0xf61, HYPERVISOR, &[VERSION_2]), "architectural", (4, 3, 48));
    assert_has(&dump(INTEL, 0x6d3, HYPERVISOR, &[VERSION_2]), "architectural", (4, 3, 48));
    assert!(!pmu(&dump(INTEL, 0xf61, HYPERVISOR, &[])).is_present());
}

#[test]
fn one_cpu_of_a_hybrid_is_described_alone() {
    let alder_lake = |core_type: u32| {
        let leaves =
            [(7, [0, 0, 0, 1 << 15]), (0xa, [0x0730_0605, 0, 7, 0x8603]), (0x1a, [core_type << 24 | 1, 0, 0, 0])];
        dump(INTEL, 0x9_0672, 0, &leaves)
    };
    assert_has(&alder_lake(0x40), "alderlake-p", (8, 4, 48));
    assert_has(&alder_lake(0), "alderlake-p", (8, 4, 48));
    assert_has(&alder_lake(0x20), "alderlake-e", (6, 3, 48));
}

#[test]
fn a_leaf_may_repeat_unless_it_identifies_the_cpu() {
    let repeated = dump(INTEL, 0x5_06e3, 0, &[(4, [1, 0, 0, 0]), (4, [2, 0, 0, 0]), VERSION_2]);
    assert_has(&repeated.replace(" 0x00:", ":"), "skylake", (4, 3, 48));
    let two_cpus = repeated + &dump(INTEL, 0x6f4, 0, &[VERSION_2]);
    assert!(matches!(two_cpus.parse::<CpuidDump>(), Err(DumpError::Contradiction(_))));
}

proptest! {
    #![proptest_config(Config { cases: 500, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn any_leaves_give_a_pmu_whose_counters_have_registers(
        vendor in prop::sample::select(vec![INTEL, AMD, "HygonGenuine", "CentaurHauls"]),
        signature: u32,
        family in prop::sample::select(vec![0x500, 0x600, 0xb00, 0xf00]),
        features: u32,
        values: [[u32; 4]; 6],
    ) {
        let mut leaves: Vec<_> = [7, 0xa, 0x1a, 0x23, 0x8000_0001, 0x8000_0022].into_iter().zip(values).collect();
        leaves[1].1[0] &= 0xff3f_ffff;
        let pmu = pmu(&dump(vendor, signature & 0xff_00ff | family, features, &leaves));
        let mut counts: Vec<_> = pmu.counters().into_iter().map(|counter| pmu.wiring(counter).value).collect();
        let total = counts.len();
        counts.sort_unstable();
        counts.dedup();
        prop_assert_eq!(counts.len(), total);
        prop_assert!(!pmu.is_present() || (32..=64).contains(&pmu.counter_width()));
    }
}
