//! The vendors' published files, at `$PMUCTL_REFERENCE` or in `../shared/reference`.

use std::path::{Path, PathBuf};
use std::{env, fs};

use event_tables::{Catalog, Precision, Table, Unit};
use serde_json::Value;

use crate::fixture::*;

fn vendor(relative: &str) -> PathBuf {
    let beside = || Path::new(env!("CARGO_MANIFEST_DIR")).join("../../shared/reference");
    env::var_os("PMUCTL_REFERENCE").map_or_else(beside, PathBuf::from).join("vendor").join(relative)
}

fn first_number(row: &Value, key: &str) -> u64 {
    let text = row[key].as_str().unwrap_or("0").split(',').next().unwrap().to_lowercase();
    text.strip_prefix("0x").map_or_else(|| text.parse(), |digits| u64::from_str_radix(digits, 16)).unwrap()
}

fn assert_has_row(table: &Table, row: &Value) {
    let name = row["EventName"].as_str().unwrap();
    let default = table.event(name).and_then(|event| event.masks().find(|mask| mask.is_default()));
    let bits = default.map_or_else(|| encoding(table, name), |mask| mask.encoding());
    assert_eq!(bits.fixed.is_some(), row["Counter"].as_str().unwrap().starts_with("Fixed"), "{name}");
    if bits.fixed.is_none() {
        let (msr, value) = bits.extra.map_or((0, 0), |extra| (extra.msr.into(), extra.value));
        let [umask, second_umask] = bits.umask.to_le_bytes().map(u64::from);
        let ours = [
            bits.code.into(),
            umask,
            second_umask,
            bits.cmask.into(),
            bits.invert.into(),
            bits.edge.into(),
            msr,
            value,
        ];
        let keys = ["EventCode", "UMask", "UMaskExt", "CounterMask", "Invert", "EdgeDetect", "MSRIndex", "MSRValue"];
        assert_eq!(ours, keys.map(|key| first_number(row, key)), "{name}");
    }
}

#[test]
#[ignore = "needs the reference data"]
fn every_event_of_intels_files_loads_with_its_bits_and_round_trips() {
    let tables = Catalog::built_in().load(&vendor("intel-perfmon")).unwrap();
    assert_eq!(tables.len(), 9);
    for table in &tables {
        let file: Value = serde_json::from_slice(&fs::read(table.origin().unwrap()).unwrap()).unwrap();
        file["Events"].as_array().unwrap().iter().for_each(|row| assert_has_row(table, row));
        assert_eq!(encoding(table, "INST_RETIRED.ANY").fixed, Some(0), "{table:?}");
        assert_round_trips(table);
    }
}

#[test]
#[ignore = "needs the reference data"]
fn the_events_that_intel_calls_precise_are_so_in_loaded_and_built_in_tables() {
    let catalog = catalog_with(&vendor("intel-perfmon"));
    let built_in = Catalog::built_in();
    // Linux refuses the first four as precise events. The last has the bits of CONDITIONAL.
    let nehalem = ["MEM_INST_RETIRED.LOADS", "MEM_INST_RETIRED.STORES", "INST_RETIRED.TOTAL_CYCLES"];
    let differences = [&nehalem[..], &["INST_RETIRED.TOTAL_CYCLES_PS", "BR_INST_RETIRED.COND"]].concat();
    for (theirs, ours, differences) in [
        ("nehalemep", "nehalem-ep", &differences[..4]),
        ("skylakex", "skylake-x", &differences[3..]),
        ("sapphirerapids", "sapphirerapids", &[]),
        ("graniterapids", "graniterapids", &[]),
        ("alderlake-goldencove", "alderlake-p", &[]),
        ("alderlake-gracemont", "alderlake-e", &[]),
        ("lunarlake-lioncove", "lunarlake-p", &[]),
        ("lunarlake-skymont", "lunarlake-e", &[]),
    ] {
        let (loaded, ours) = (catalog.table(theirs).unwrap(), built_in.table(ours).unwrap());
        let file: Value = serde_json::from_slice(&fs::read(loaded.origin().unwrap()).unwrap()).unwrap();
        for row in file["Events"].as_array().unwrap() {
            let name = row["EventName"].as_str().unwrap();
            let skids = first_number(row, "PEBS") + first_number(row, "Precise") == 0;
            assert_eq!(precision(loaded, name) == Some(Precision::Skids), skids, "{name} in {theirs}");
            if let Some(found) = precision(ours, name) {
                assert_eq!(found == Precision::Skids, skids != differences.contains(&name), "{name} in {ours:?}");
            }
        }
    }
}

#[test]
#[ignore = "needs the reference data"]
fn intels_map_file_leads_to_the_right_tables() {
    let catalog = catalog_with(&vendor("intel-perfmon"));
    assert_eq!(loaded_for(&catalog, &intel(0x55, 4)), Some("skylakex"));
    assert_eq!(loaded_for(&catalog, &intel(0x55, 7)), None);
    assert_eq!(loaded_for(&catalog, &intel(0x97, 5)), Some("alderlake-goldencove"));
    assert_eq!(loaded_for(&catalog, &hybrid(intel(0xbe, 0), 0x20, 1)), Some("alderlake-gracemont"));
    assert_eq!(loaded_for(&catalog, &hybrid(intel(0xbd, 1), 0x20, 3)), Some("lunarlake-skymont"));
    assert_eq!(encoding(catalog.table("lunarlake-skymont").unwrap(), "TOPDOWN_RETIRING.ALL").fixed, Some(6));
}

#[test]
#[ignore = "needs the reference data"]
fn linuxs_zen_3_folder_loads_whole() {
    let catalog = catalog_with(&vendor("linux"));
    assert_eq!(loaded_for(&catalog, &cpu("AuthenticAMD", 25, 0x21, 0)), Some("amdzen3"));
    assert_eq!(loaded_for(&catalog, &cpu("AuthenticAMD", 25, 0x11, 0)), None);
    let table = catalog.table("amdzen3").unwrap();
    let count = |in_core: bool| -> usize {
        let events = table.events().filter(|event| (event.encoding().unit == Unit::Core) == in_core);
        events.map(|event| (event.masks().len() + usize::from(event.is_bare())).max(1)).sum()
    };
    assert_eq!((count(true), count(false)), (223, 20));
    assert_round_trips(table);
}
