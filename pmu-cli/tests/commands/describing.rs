//! `info`, `list-events` and `explain`.

use std::fs;

use pmu_tests::{Record, Sandbox};
use serde_json::{Value, json};

/// A Xeon E5440's leaves.
const DUMP: &str = "CPU 0:
   0x00000000 0x00: eax=0x0000000a ebx=0x756e6547 ecx=0x6c65746e edx=0x49656e69
   0x00000001 0x00: eax=0x0001067a ebx=0x00040800 ecx=0x000ce3bd edx=0xbfebfbff
   0x0000000a 0x00: eax=0x07280202 ebx=0x00000000 ecx=0x00000000 edx=0x00000503
";

fn explain(machine: &str, event: &str) -> Record {
    Sandbox::on_host().run_words(&["explain", "--model", machine, "--format", "csv", event]).exits(0).csv().remove(0)
}

fn counters(pmu: &Value) -> Value {
    json!(["cpus", "table", "general_counters", "fixed_counters", "counter_width"].map(|key| &pmu[key]))
}

#[test]
fn info_describes_a_dump_however_it_was_saved() {
    let sandbox = Sandbox::on_host();
    let utf_16: Vec<u8> = format!("\u{feff}{DUMP}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in
        [DUMP.into(), format!("\u{feff}{}", DUMP.replace('\n', "\r\n")).into(), DUMP.to_uppercase().into(), utf_16]
    {
        fs::write(sandbox.path().join("dump"), bytes).unwrap();
        let info = sandbox.run("info --cpuid dump --format json").exits(0).json().remove(0);
        let identity = ["vendor", "family", "model", "stepping", "microarchitecture"].map(|key| &info[key]);
        assert_eq!(json!(identity), json!(["GenuineIntel", 6, 23, 10, "Core (Penryn)"]));
        assert_eq!(counters(&info["pmus"][0]), json!([[0], "core2", 2, 3, 40]));
    }
    fs::write(sandbox.path().join("dump"), &DUMP[..DUMP.len() - 20]).unwrap();
    sandbox.run("info --cpuid dump").exits(2).says("line 4");
}

#[test]
fn a_hybrid_has_a_pmu_and_a_listing_for_each_core_type() {
    let sandbox = Sandbox::simulating("alderlake");
    let info = sandbox.run("info --format json").exits(0).json().remove(0);
    let pmus: Vec<_> = info["pmus"].as_array().unwrap().iter().map(counters).collect();
    assert_eq!(pmus, [json!([[0, 1], "alderlake-p", 8, 4, 48]), json!([[2, 3], "alderlake-e", 6, 3, 48])]);
    let tables =
        |line| sandbox.run(line).exits(0).csv().into_iter().map(|row| row["table"].clone()).collect::<Vec<_>>();
    assert_eq!(tables("list-events --format csv longest_lat_cache.miss"), ["alderlake-p", "alderlake-e"]);
    assert_eq!(tables("list-events --format csv longest_lat_cache.miss -C 2"), ["alderlake-e"]);
}

#[test]
fn an_unknown_model_counts_architectural_events_with_a_notice() {
    for machine in ["future-intel", "future-amd", "via-nano", "zhaoxin"] {
        let output = Sandbox::simulating(machine).run("watch -n 1 -I 5 -C 0 --format csv cycles rc0");
        let rows = output.exits(0).says("No table covers this model").csv();
        assert!(rows.len() == 2 && rows.iter().all(|row| row["state"] == "ok" && row["value"] != "0"), "{rows:?}");
    }
}

#[test]
fn list_events_searches_names_and_descriptions() {
    let sandbox = Sandbox::simulating("xeon-e5440");
    for pattern in ["l1d_cache_ld.i", "L1D*I_STATE", "loads absent"] {
        let rows = sandbox.run_words(&["list-events", "--format", "csv", pattern]).exits(0).csv();
        assert!(rows.len() < 20 && rows.iter().any(|row| row["event"] == "L1D_CACHE_LD.I_STATE"), "{pattern}");
    }
}

#[test]
fn explain_says_what_invalid_state_means_on_the_xeon() {
    for (event, select, whole) in [
        ("L1D_CACHE_LD.I_STATE", "0x430140", "L1D_CACHE_LD.MESI"),
        ("L1D_CACHE_ST.I_STATE", "0x430141", "L1D_CACHE_ST.MESI"),
    ] {
        let row = explain("xeon-e5440", event);
        assert_eq!([&row["evtsel"], &row["counters"]], [select, "0 1"]);
        for words in ["absent from the cache counts as invalid state", "L1D_REPL", "MEM_LOAD_RETIRED.L1D_LINE_MISS"] {
            assert!(row["notes"].contains(words), "{words:?} is not in {}", row["notes"]);
        }
        let (_, advice) = row["notes"].split_once(". Use ").expect("advice");
        for words in ["L1D_REPL for overall L1 misses", &format!("this event over {whole} for the share")] {
            assert!(advice.contains(words), "{words:?} is not in {advice}");
        }
    }
}

#[test]
fn the_xeons_last_level_is_the_l2() {
    assert!(Sandbox::simulating("xeon-e5440").run("info").exits(0).stdout.contains("Last-level cache  L2"));
    for event in ["LLC_MISSES", "cache-misses", "L2_LINES_IN", "L1D_CACHE_LD.I_STATE"] {
        assert!(explain("xeon-e5440", event)["notes"].contains("last-level cache is the L2"), "{event}");
    }
}

#[test]
fn other_tools_spellings_keep_the_modifiers() {
    let row = explain("xeon-e5440", "L2_RQSTS.I_STATE:u:c=1:i");
    assert_eq!([&row["perf"], &row["libpfm4"]], ["r180712e:u", "L2_RQSTS:I_STATE:u:c=1:i=1"]);
    assert_eq!(explain("xeon-e5440", "r0140")["becomes"], "L1D_CACHE_LD.I_STATE");
}

#[test]
fn explain_warns_that_r1c7_is_not_amds_event_0x1c7() {
    assert!(explain("zen4", "r1c7")["notes"].contains("cpu/event=0x1c7/"));
    assert_eq!(explain("zen4", "cpu/event=0x1c7/")["perf"], "r1000000c7");
}

#[test]
fn another_tools_spelling_has_every_modifier_or_is_left_out() {
    let spelling = |event: &str, tool: &str| {
        Sandbox::on_host().run(&format!("explain --model skylake --format csv {event}")).exits(0).csv()[0][tool].clone()
    };
    assert_eq!(spelling("L2_RQSTS.MISS:u", "likwid"), "GENERIC_EVENT:PMC0:CONFIG=0x24:UMASK=0x3f");
    assert_eq!(spelling("L2_RQSTS.MISS", "likwid"), "GENERIC_EVENT:PMC0:CONFIG=0x24:UMASK=0x3f:KERNEL");
    assert_eq!(["L2_RQSTS.MISS:t", "L2_RQSTS.MISS:k"].map(|event| spelling(event, "likwid")), ["", ""]);
}

/// The codes are those of Linux's `intel_skt_event_constraints`.
#[test]
fn skymonts_top_down_counters_have_codes_that_every_kernel_knows() {
    for (event, code) in [("BAD_SPECULATION", "r0073"), ("FE_BOUND", "r019c"), ("RETIRING", "r02c2")] {
        let output = Sandbox::on_host().run(&format!("--model lunarlake-e explain TOPDOWN_{event}.ALL")).exits(0);
        assert!(output.stdout.contains(code), "{}", output.stdout);
    }
}
