//! Intel's and Linux's folders load as they are published.

use std::fs;

use pmu_tests::{Sandbox, reference};

use crate::rows;

/// Intel's files, each with a dump and a CPU of it that should select the file.
const INTEL: [(&str, &str, &str); 9] = [
    ("bonnell_core", "intel-bonnell-diamondville", "0"),
    ("NehalemEP_core", "intel-nehalem-i7-920", "0"),
    ("skylakex_core", "intel-skylake-x", "0"),
    ("sapphirerapids_core", "intel-sapphirerapids", "0"),
    ("graniterapids_core", "intel-graniterapids", "0"),
    ("alderlake_goldencove_core", "intel-alderlake-12900k", "0"),
    ("alderlake_gracemont_core", "intel-alderlake-12900k", "16"),
    ("lunarlake_lioncove_core", "intel-lunarlake-288v", "0"),
    ("lunarlake_skymont_core", "intel-lunarlake-288v", "4"),
];

fn path(inside: &str) -> String {
    reference().join(inside).to_str().unwrap().to_owned()
}

fn assert_lists_intels_events(sandbox: &Sandbox, options: &[&str]) {
    for (file, dump, cpu) in INTEL {
        let dump = path(&format!("cpuid/{dump}.txt"));
        let ours = rows::listing(sandbox, &[options, &["--cpuid", &dump, "-C", cpu]].concat());
        let file = rows::perfmon_file(file).unwrap();
        // Intel's bare offcore row has no value for its register, and counts nothing.
        for row in rows::perfmon(&file).iter().filter(|row| row.event != "OFFCORE_RESPONSE") {
            let listed = ours.get(&row.event.to_uppercase());
            assert_eq!(listed.map(rows::select), Some(row.select), "{} of {file:?}", row.event);
        }
        let published: serde_json::Value = serde_json::from_slice(&fs::read(&file).unwrap()).unwrap();
        let event = &published["Events"][10];
        let description = &ours[&event["EventName"].as_str().unwrap().to_uppercase()]["description"];
        let words = |key: &str| event[key].as_str().unwrap().split_whitespace().collect::<Vec<_>>().join(" ");
        let is_vendors = |key| description.contains(&words(key));
        assert!(is_vendors("BriefDescription") || is_vendors("PublicDescription"), "{description} of {file:?}");
    }
}

fn assert_lists_linuxs_events(sandbox: &Sandbox, options: &[&str]) {
    let ours = rows::listing(sandbox, &[options, &["--cpuid", &path("cpuid/amd-zen3-milan.txt")]].concat());
    let mut compared = 0;
    for file in fs::read_dir(path("vendor/linux/tools/perf/pmu-events/arch/x86/amdzen3")).unwrap() {
        let events: Vec<serde_json::Value> = serde_json::from_slice(&fs::read(file.unwrap().path()).unwrap()).unwrap();
        for event in events.iter().filter(|event| event["EventName"].is_string() && event["Unit"].is_null()) {
            let [code, umask] = ["EventCode", "UMask"].map(|key| event[key].as_str().map_or(0, rows::number));
            let row = &ours[&event["EventName"].as_str().unwrap().to_uppercase()];
            assert_eq!(rows::select(row), Some(0x43_0000 | code & 0xff | umask << 8 | code >> 8 << 32), "{event}");
            assert_ne!(row["table"], "zen3");
            compared += 1;
        }
    }
    assert_eq!(compared, 223);
}

#[test]
#[ignore = "needs the reference data"]
fn the_folders_load_through_the_option() {
    assert_lists_intels_events(&Sandbox::on_host(), &["--tables", &path("vendor/intel-perfmon")]);
    for folder in ["vendor/linux", "vendor/linux/tools/perf/pmu-events", "vendor/linux/tools/perf/pmu-events/arch/x86"]
    {
        assert_lists_linuxs_events(&Sandbox::on_host(), &["--tables", &path(folder)]);
    }
}

#[test]
#[ignore = "needs the reference data"]
fn imported_folders_serve_later_runs() {
    let sandbox = Sandbox::on_host();
    for folder in ["vendor/intel-perfmon", "vendor/linux"] {
        sandbox.run_words(&["tables", "import", &path(folder)]).exits(0);
    }
    assert_lists_intels_events(&sandbox, &[]);
    assert_lists_linuxs_events(&sandbox, &[]);
    // Portable names still come from the built-in table.
    sandbox.run("--simulate sapphirerapids watch -n 1 -I 1 l1d-misses").exits(0);
}
