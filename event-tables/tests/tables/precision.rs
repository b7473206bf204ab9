//! Which events are precise, and which of them stand for the portable names.

use event_tables::Catalog;
use event_tables::Precision::{Precise, PreciseOnly, Skids};

use crate::fixture::{SAMPLE, assert_round_trips, load, precision};

#[test]
fn a_mask_has_its_events_precision_unless_it_gives_its_own() {
    let table = load("sample.toml", SAMPLE).unwrap();
    let names = ["REQUESTS", "REQUESTS.SELF", "REQUESTS.MISS.LOCAL", "REQUESTS.FIXED", "FABRIC"];
    assert_eq!(names.map(|name| precision(&table, name).unwrap()), [Precise, Precise, Skids, PreciseOnly, Skids]);
    assert_eq!(table.precise_for("l2-MISSES"), Some("rqsts.mine"));
    assert_eq!(table.precise_for("cycles"), None);
    assert_round_trips(&table);
}

#[test]
fn vendors_fields_mean_what_intels_readme_says() {
    for (fields, expected) in [
        (r#""PEBS": "0""#, Skids),
        (r#""PEBS": "1""#, Precise),
        (r#""PEBS": 2"#, PreciseOnly),
        (r#""PEBS": "NA""#, Skids),
        (r#""PEBS": "0", "CollectPEBSRecord": "1""#, Skids),
        (r#""Precise": "0", "CollectPEBSRecord": "2""#, Skids),
        (r#""Precise": "0", "CollectPEBSRecord": "3""#, Skids),
        (r#""Precise": "0", "PEBS": "1""#, Skids),
        (r#""Precise": "1", "CollectPEBSRecord": "2""#, Precise),
        (r#""Precise": "1", "CollectPEBSRecord": "3""#, PreciseOnly),
    ] {
        let row = |name| format!(r#"{{ "EventName": "{name}", "EventCode": "0xc4", {fields} }}"#);
        let silent = r#"{ "EventName": "A.SILENT", "EventCode": "0xc4", "UMask": "0x01" }"#;
        let table = load("core.json", format!("[{}, {silent}, {}]", row("A"), row("B.MASK"))).unwrap();
        let found = ["A", "B.MASK", "A.SILENT"].map(|name| precision(&table, name).unwrap());
        assert_eq!(found, [expected, expected, Skids], "{fields}");
        assert_round_trips(&table);
    }
}

#[test]
fn built_in_events_have_the_precision_that_intel_and_linux_give() {
    let catalog = Catalog::built_in();
    for (table, name, expected) in [
        // Linux's PEBS constraints, in arch/x86/events/intel/ds.c.
        ("core2", "INSTRUCTIONS_RETIRED", Precise),
        ("core2", "MEM_LOAD_RETIRED.DTLB_MISS", Precise),
        ("core2", "X87_OPS_RETIRED.ANY", Precise),
        ("core2", "X87_OPS_RETIRED.FXCH", Skids),
        ("core2", "BR_INST_RETIRED.ANY", Skids),
        ("bonnell", "MEM_LOAD_RETIRED.L2_MISS", Precise),
        ("nehalem-ep", "MEM_INST_RETIRED.LOADS", Skids),
        ("nehalem-ep", "MISPREDICTED_BRANCH_RETIRED", Skids),
        ("skylake", "INST_RETIRED.TOTAL_CYCLES_PS", Skids),
        // Intel's PEBS field.
        ("goldmont", "MEM_UOPS_RETIRED.DTLB_MISS", PreciseOnly),
        ("skylake-x", "DTLB_LOAD_MISSES.WALK_COMPLETED", Skids),
        ("skylake-x", "MEM_INST_RETIRED.STLB_MISS_LOADS", Precise),
        ("skylake-x", "BR_MISP_RETIRED.ALL_BRANCHES", Skids),
        ("skylake-x", "BR_MISP_RETIRED.ALL_BRANCHES_PEBS", PreciseOnly),
        ("skylake-x", "INST_RETIRED.ANY_P", Skids),
        // Intel's Precise and CollectPEBSRecord fields.
        ("sapphirerapids", "INST_RETIRED.ANY", Precise),
        ("sapphirerapids", "CPU_CLK_UNHALTED.THREAD_P", Skids),
        ("sapphirerapids", "UOPS_RETIRED.SLOTS", Skids),
        ("alderlake-e", "UOPS_RETIRED.ALL", Precise),
        ("graniterapids", "BR_MISP_RETIRED.COND_COST", PreciseOnly),
    ] {
        assert_eq!(precision(catalog.table(table).unwrap(), name), Some(expected), "{name} on {table}");
    }
}

#[test]
fn a_portable_name_has_a_precise_event_only_of_the_same_meaning() {
    let catalog = Catalog::built_in();
    for (table, name, expected) in [
        ("skylake", "dTLB-load-misses", Some("MEM_INST_RETIRED.STLB_MISS_LOADS")),
        ("skylake", "instructions", Some("INST_RETIRED.PREC_DIST")),
        ("skylake", "LLC-load-misses", Some("MEM_LOAD_RETIRED.L3_MISS")),
        ("goldmont", "LLC-load-misses", Some("MEM_LOAD_UOPS_RETIRED.L2_MISS")),
        ("icelake", "branch-misses", Some("BR_MISP_RETIRED.ALL_BRANCHES")),
        ("lunarlake-p", "dtlb-misses", Some("MEM_INST_RETIRED.STLB_MISS_ANY")),
        // These cover stores too.
        ("skylake", "dtlb-misses", None),
        ("skylake", "cache-misses", None),
        // Only mispredicted calls are precise.
        ("nehalem-ep", "branch-misses", None),
        ("zen3", "branch-misses", None),
    ] {
        assert_eq!(catalog.table(table).unwrap().precise_for(name), expected, "{name} on {table}");
    }
}
