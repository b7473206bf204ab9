//! The machines' CPUID and caches.

use std::collections::BTreeSet;

use event_tables::{Catalog, CpuKey};
use pmu_sim::{Activity, MemoryModel, Model};

fn cpuid(name: &str, cpu: usize, leaf: u32, subleaf: u32) -> [u32; 4] {
    Model::named(name).unwrap().cpuid(cpu, leaf, subleaf)
}

/// The expected values are those of real parts, from libcpuid's dumps.
#[test]
fn cpuid_matches_real_processors() {
    assert_eq!(cpuid("xeon-e5440", 0, 1, 0)[0], 0x1067a);
    assert_eq!(cpuid("xeon-e5440", 0, 0xa, 0), [0x0728_0202, 0, 0, 0x503]);
    assert_eq!(cpuid("core-duo", 0, 0xa, 0), [0x0728_0201, 0, 0, 0]);
    assert_eq!(cpuid("skylake", 0, 0xa, 0), [0x0730_0404, 0, 0, 0x603]);
    assert_eq!(cpuid("alderlake", 0, 0xa, 0), [0x0730_0605, 0, 7, 0x8603]);
    assert_eq!(cpuid("sapphirerapids", 0, 0xa, 0), [0x0830_0805, 0, 0xf, 0x8604]);
    assert_eq!(cpuid("lunarlake", 0, 0x23, 1), [0x3ff, 0xf, 0, 0]);
    assert_eq!(cpuid("lunarlake", 3, 0x23, 1), [0xff, 0x77, 0, 0]);
    assert_eq!(cpuid("zen4", 0, 1, 0)[0], 0xa1_0f11);
    assert_eq!(cpuid("zen4", 0, 0x8000_0022, 0)[1] & 0xfc0f, 0x4006);
}

#[test]
fn the_first_half_of_a_hybrid_are_p_cores() {
    for (cpus, types) in [(2, &[0x40, 0x20][..]), (4, &[0x40, 0x40, 0x20, 0x20])] {
        let model = Model::named("alderlake").unwrap().with_cpus(cpus);
        let found: Vec<_> = (0..cpus).map(|cpu| model.cpuid(cpu, 0x1a, 0)[0] >> 24).collect();
        assert_eq!(found, types);
    }
}

#[test]
fn patching_changes_only_what_describes_the_pmu() {
    let patched = |name, leaf, mut registers: [u32; 4]| {
        Model::named(name).unwrap().patch_cpuid(0, leaf, 0, &mut registers);
        registers
    };
    assert_eq!(patched("haswell", 1, [1, 2, 3, 4]), [1, 2, 0x8003, 4]);
    assert_eq!(patched("skylake", 1, [1, 2, 3, 4]), [1, 2, 0x8007, 0x20_0004]);
    assert_eq!(patched("skylake", 0xd, [1, 2, 3, 4]), [1, 2, 3, 4]);
    assert_eq!(patched("alderlake", 0, [0xd, 2, 3, 4]), [0x1a, 2, 3, 4]);
    assert_eq!(patched("zen4", 0x8000_0000, [0x8000_001e, 2, 3, 4])[0], 0x8000_0022);
    assert_eq!(patched("zen3", 0x8000_0001, [1, 2, 3, 4]), [1, 2, 0x1180_0003, 4]);
}

fn key(model: &Model, cpu: usize) -> CpuKey {
    let [highest, b, c, d] = model.cpuid(cpu, 0, 0);
    let vendor = [b, d, c].into_iter().flat_map(u32::to_le_bytes).map(char::from).collect();
    let signature = model.cpuid(cpu, 1, 0)[0];
    let kind = (highest >= 0x1a).then(|| model.cpuid(cpu, 0x1a, 0)[0]);
    CpuKey {
        vendor,
        family: (signature >> 8 & 0xf) + (signature >> 20 & 0xff),
        model: signature >> 4 & 0xf | signature >> 12 & 0xf0,
        stepping: signature & 0xf,
        core_type: kind.map(|kind| (kind >> 24) as u8),
        native_model: kind.map(|kind| kind & 0xff_ffff),
    }
}

#[test]
fn every_built_in_table_has_a_machine() {
    let catalog = Catalog::built_in();
    let mut unused: BTreeSet<_> = catalog.tables().map(|table| table.name()).collect();
    assert!(!unused.is_empty());
    for model in Model::all() {
        assert!(model.cpus() >= 2, "{}", model.name());
        for cpu in 0..model.cpus() {
            unused.remove(catalog.matches(&key(model, cpu))[0].0.name());
        }
    }
    assert_eq!(unused, BTreeSet::new());
}

/// The activity of the second of two passes over `count` addresses `stride` apart, on a Core 2.
fn second_pass(count: u64, stride: u64) -> Activity {
    let mut memory = MemoryModel::new(Model::named("xeon-e5440").unwrap());
    let mut pass = || {
        let mut did = Activity::default();
        (0..count).for_each(|step| memory.access(step * stride, false, &mut did));
        did
    };
    pass();
    pass()
}

#[test]
fn caches_and_the_tlb_miss_past_their_capacity_and_ways() {
    assert_eq!(second_pass(512, 64), Activity { loads: 512, ..Activity::default() });
    let twice_the_l1 = second_pass(1024, 64);
    assert_eq!((twice_the_l1.l1d_load_misses, twice_the_l1.l2_misses), (1024, 0));
    assert_eq!(second_pass(8, 4096).l1d_load_misses, 0);
    assert_eq!(second_pass(9, 4096).l1d_load_misses, 9);
    assert_eq!(second_pass(256, 4096).dtlb_load_misses, 0);
    let twice_the_tlb = second_pass(512, 4096);
    assert_eq!((twice_the_tlb.dtlb_load_misses, twice_the_tlb.walk_cycles), (512, 512 * 30));
}
