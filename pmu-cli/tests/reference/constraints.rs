//! No event is offered on a counter that the references rule out.

use std::collections::HashMap;

use pmu_tests::{Record, Sandbox, reference};

use crate::rows;

/// libpfm4's names for the CPUs that it has constraints for, and our tables.
const TABLES: [(&str, &str); 9] = [
    ("ppro", "pentium-pro"),
    ("pii", "pentium-ii"),
    ("p6", "pentium-iii"),
    ("pm", "pentium-m"),
    ("coreduo", "core-duo"),
    ("core", "core2"),
    ("atom", "bonnell"),
    ("nhm", "nehalem-ep"),
    ("wsm", "westmere-ep-sp"),
];
/// The first tables of [`TABLES`] are made from libpfm4's, and the others from Intel's.
const FROM_LIBPFM4: usize = 6;

fn general(row: &Record) -> Vec<u32> {
    row["counters"].split(' ').filter_map(|counter| counter.parse().ok()).collect()
}

#[test]
#[ignore = "needs the reference data"]
fn libpfm4s_constraints_hold() {
    let sandbox = Sandbox::on_host();
    let listings: HashMap<_, _> =
        TABLES.iter().map(|&(pmu, table)| (pmu, rows::listing(&sandbox, &["--model", table]))).collect();
    let mut wrong = Vec::new();
    for rule in rows::tsv(&reference().join("encodings/notes/counter-constraints.tsv")) {
        let is_same_source = TABLES[..FROM_LIBPFM4].iter().any(|(pmu, _)| *pmu == rule["pmu"]);
        let allowed: Vec<u32> = rule["general"].split(',').filter_map(|counter| counter.parse().ok()).collect();
        let listing = &listings[rule["pmu"].as_str()];
        let ours: Vec<_> = listing.iter().filter(|(name, _)| name.split('.').next() == Some(&rule["event"])).collect();
        assert!(!is_same_source || !ours.is_empty(), "{rule:?} is absent");
        for (name, row) in ours {
            let has_fixed = rule["fixed"] == "-" || row["counters"].contains(&format!("fixed{}", rule["fixed"]));
            // Where Intel's data is the source, it may be stricter.
            let fits = general(row) == allowed || !is_same_source && general(row).iter().all(|n| allowed.contains(n));
            if !fits || !has_fixed {
                wrong.push(format!("{} {name}: {}, not {allowed:?}", rule["pmu"], row["counters"]));
            }
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
#[ignore = "needs the reference data"]
fn intels_constraints_hold() {
    let (sandbox, mut wrong, mut compared) = (Sandbox::on_host(), Vec::new(), 0);
    for pair in rows::own_tsv("references.tsv") {
        let Some(file) = rows::perfmon_file(&pair["reference"]) else { continue };
        let listing = rows::listing(&sandbox, &["--model", &pair["table"]]);
        for row in rows::perfmon(&file) {
            let (Some(allowed), Some(ours)) = (&row.counters, listing.get(&row.event.to_uppercase())) else { continue };
            compared += 1;
            if general(ours).is_empty() || general(ours).iter().any(|counter| !allowed.contains(counter)) {
                wrong.push(format!("{} {}: {}, not {allowed:?}", pair["table"], row.event, ours["counters"]));
            }
        }
    }
    assert!(wrong.is_empty() && compared > 2000, "of {compared}: {wrong:#?}");
}
