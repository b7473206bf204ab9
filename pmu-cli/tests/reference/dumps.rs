//! `info --cpuid` on dumps of real CPUs.

use pmu_tests::{Record, Sandbox, reference};
use serde_json::{Value, json};

use crate::rows::{number, tsv};

/// The table for each dump, by the start of its name. The first match counts.
const TABLES: &str = "
    amd-10h-barcelona=amd-10h-barcelona amd-10h=amd-10h-istanbul amd-11h=amd-11h amd-12h=amd-12h amd-14h=amd-14h
    amd-15h=amd-15h amd-16h=amd-16h amd-k7=amd-k7 amd-k8-revc=amd-k8-revb amd-k8-reve=amd-k8-reve
    amd-k8-revf=amd-k8-revf amd-zen1=zen1 amd-zen2=zen2 amd-zen3=zen3 amd-zen4=zen4 amd-zen5=zen5 hygon=zen1
    intel-alderlake=alderlake-p intel-raptorlake=alderlake-p intel-arrowlake=arrowlake-p intel-banias=pentium-m
    intel-dothan=pentium-m intel-bonnell=bonnell intel-broadwell-ep=broadwell-x intel-cascadelake=cascadelake-x
    intel-conroe=core2 intel-dunnington=core2 intel-harpertown=core2 intel-emeraldrapids=emeraldrapids
    intel-goldmont=goldmont intel-gracemont=alderlake-n intel-graniterapids=graniterapids intel-haswell-ep=haswell-x
    intel-haswell=haswell intel-icelake-sp=icelake-x intel-icelake=icelake intel-ivybridge-ep=ivybridge-ep
    intel-knights-landing=knights-landing intel-lunarlake=lunarlake-p intel-meteorlake=meteorlake-p
    intel-nehalem=nehalem-ep intel-pantherlake=pantherlake-p intel-pentium-mmx=p5-mmx intel-pentium-pro=pentium-pro
    intel-pentium2=pentium-ii intel-pentium3=pentium-iii intel-pentium4-northwood=netburst
    intel-pentium4-prescott=netburst-prescott intel-sandybridge=sandybridge intel-sapphirerapids=sapphirerapids
    intel-silvermont=silvermont intel-skylake-x=skylake-x intel-skylake=skylake intel-tigerlake=tigerlake
    intel-tremont=elkhartlake intel-westmere-ep=westmere-ep-dp intel-yonah=core-duo via=architectural
    zhaoxin=architectural vm-hyperv-icelake-d=icelake-x vm-hyperv-nehalem-ex=nehalem-ex vm-hyperv-zen1=zen1
    vm-qemu=pentium-m";

fn info(file: &str) -> Value {
    let path = reference().join("cpuid").join(file);
    let output = Sandbox::on_host().run_words(&["info", "--format", "json", "--cpuid", path.to_str().unwrap()]);
    output.exits(0).json().remove(0)
}

fn table_for(file: &str) -> &'static str {
    let mut pairs = TABLES.split_whitespace().filter_map(|pair| pair.split_once('='));
    pairs.find(|(start, _)| file.starts_with(start)).unwrap_or_else(|| panic!("no table is expected for {file}")).1
}

#[test]
#[ignore = "needs the reference data"]
fn every_dump_gives_its_family_counters_and_table() {
    let expected = tsv(&reference().join("cpuid/expected.tsv"));
    assert!(expected.len() >= 76);
    for row in expected {
        let (file, info) = (&row["file"], info(&row["file"]));
        let (pmus, first) = (info["pmus"].as_array().unwrap(), &info["pmus"][0]);
        for key in ["vendor", "microarchitecture"] {
            assert_eq!(info[key], row[key], "{key} of {file}");
        }
        for key in ["family", "model", "stepping"] {
            assert_eq!(info[key], number(&row[key]), "{key} of {file}");
        }
        assert_eq!(first["table"], table_for(file), "{file}");
        assert_eq!(pmus.len() > 1, row["hybrid"] == "yes", "{file}");
        let cpus: usize = pmus.iter().map(|pmu| pmu["cpus"].as_array().unwrap().len()).sum();
        assert_eq!(cpus as u64, number(&row["cpus"]), "{file}");
        assert_eq!(first["counter_width"], number(&row["counter_width"]), "{file}");
        for key in ["general_counters", "fixed_counters"].into_iter().filter(|_| pmus.len() == 1) {
            assert_eq!(first[key], number(&row[key]), "{key} of {file}");
        }
    }
}

fn counters(row: &Record) -> [u64; 2] {
    match (row["leaf23_general_mask"].as_str(), row["core_type"].as_str()) {
        ("-", "0x40") => [8, 4],
        ("-", _) => ["leaf0a_general", "leaf0a_fixed"].map(|key| number(&row[key])),
        _ => ["leaf23_general_mask", "leaf23_fixed_mask"].map(|key| number(&row[key]).count_ones().into()),
    }
}

#[test]
#[ignore = "needs the reference data"]
fn each_core_type_of_a_hybrid_has_its_own_cpus_counters_and_table() {
    let core_types = tsv(&reference().join("cpuid/hybrid.tsv"));
    assert!(core_types.len() >= 15);
    for row in core_types {
        let (file, info) = (&row["file"], info(&row["file"]));
        let cpus = json!(row["cpus"].split(',').map(number).collect::<Vec<_>>());
        let pmu = info["pmus"].as_array().unwrap().iter().find(|pmu| pmu["cpus"] == cpus);
        let pmu = pmu.unwrap_or_else(|| panic!("{file} has no core type on {cpus}"));
        assert_eq!(json!([pmu["general_counters"], pmu["fixed_counters"]]), json!(counters(&row)), "{file} {cpus}");
        let suffix = match (row["core_type"].as_str(), row["native_model_id"].as_str()) {
            ("0x40", _) => "-p",
            (_, "2") if file.contains("arrowlake") => "-lpe",
            _ => "-e",
        };
        assert_eq!(pmu["table"], table_for(file).replace("-p", suffix), "{file} {cpus}");
    }
}
