//! Every reference event is listed with the same bits, or `differences.tsv` says why not.

use std::collections::{BTreeSet, HashMap};

use pmu_core::Catalog;
use pmu_core::cpu::Processor;
use pmu_core::event::terms;
use pmu_tests::{Record, Sandbox, reference};

use crate::rows::{self, Row};

const FOUNDING: [&str; 8] = ["ppro", "pii", "p6", "pm", "coreduo", "core", "amd64_k8", "amd64_fam10h"];

fn agrees(row: &Row, listing: &HashMap<String, Record>) -> bool {
    listing.get(&row.event.to_uppercase()).is_some_and(|ours| rows::select(ours) == row.select)
}

#[test]
#[ignore = "needs the reference data"]
fn each_reference_event_encodes_the_same_or_is_a_listed_difference() {
    let (sandbox, differences) = (Sandbox::on_host(), rows::own_tsv("differences.tsv"));
    assert!(differences.iter().all(|row| row["reason"].len() > 20));
    let listed: BTreeSet<_> =
        differences.iter().map(|row| ["reference", "table", "event"].map(|column| row[column].clone())).collect();
    let (mut found, mut thin) = (BTreeSet::new(), Vec::new());
    for pair in rows::own_tsv("references.tsv") {
        let (name, table) = (&pair["reference"], &pair["table"]);
        let (theirs, ours) = (rows::named(name), rows::listing(&sandbox, &["--model", table]));
        let present = theirs.iter().filter(|row| ours.contains_key(&row.event.to_uppercase())).count();
        let differing: Vec<_> = theirs.iter().filter(|row| !agrees(row, &ours)).collect();
        println!("{name}: {} rows, {present} present, {} the same", theirs.len(), theirs.len() - differing.len());
        found.extend(differing.iter().map(|row| [name.clone(), table.clone(), row.event.clone()]));
        let least_percent = match name.as_str() {
            name if FOUNDING.iter().any(|founding| name.starts_with(founding)) => 100,
            // These hold rows that one counter cannot count, which the differences name.
            "netburst" | "netburst_p" | "amd64_fam16h" => 0,
            _ => 99,
        };
        if theirs.is_empty() || present * 100 < theirs.len() * least_percent {
            thin.push(name.clone());
        }
    }
    assert_eq!(found.difference(&listed).collect::<Vec<_>>(), [&[""; 3]; 0], "these differences are not listed");
    assert_eq!(listed.difference(&found).collect::<Vec<_>>(), [&[""; 3]; 0], "these rows are stale");
    assert!(thin.is_empty(), "too few events of {thin:?} are present");
}

#[test]
#[ignore = "needs the reference data"]
fn second_registers_get_intels_values() {
    let (catalog, mut compared) = (Catalog::built_in(), 0);
    let differences = rows::own_tsv("differences.tsv");
    for pair in rows::own_tsv("references.tsv") {
        let Some(file) = rows::perfmon_file(&pair["reference"]) else { continue };
        let processor = Processor::typical(catalog.table(&pair["table"]).unwrap(), &catalog);
        for row in rows::perfmon(&file).iter().filter(|row| row.extra.is_some()) {
            if differences.iter().any(|known| known["table"] == pair["table"] && known["event"] == row.event) {
                continue;
            }
            let ours = terms(&processor.pmus()[0], &row.event).unwrap()[0].encoded.bits.extra;
            assert_eq!(ours.map(|extra| extra.value), row.extra, "{} on {}", row.event, pair["table"]);
            compared += 1;
        }
    }
    assert!(compared > 500, "only {compared} were compared");
}

#[test]
#[ignore = "needs the reference data"]
fn core_2_mask_combinations_program_libpfm4s_bits() {
    let sandbox = Sandbox::on_host();
    let combinations = rows::libpfm4(&reference().join("encodings/notes/core-l2-combinations.tsv"));
    assert!(combinations.len() > 100);
    for pair in combinations.chunks(2) {
        let events: Vec<_> = pair.iter().map(|row| row.event.as_str()).collect();
        let line = format!("--model xeon-e5440 program --dry-run -C 0 --format csv {}", events.join(" "));
        let writes = sandbox.run(&line).exits(0).csv();
        let selects = writes.iter().filter(|write| ["0x186", "0x187"].contains(&write["msr"].as_str()));
        let ours: BTreeSet<_> = selects.map(|write| Some(rows::number(&write["value"]))).collect();
        assert_eq!(ours, pair.iter().map(|row| row.select).collect(), "{events:?}");
    }
}
