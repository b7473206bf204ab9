//! `stat --from` on the output of `perf stat`. The lines have the forms that perf 6.1 prints.

use std::fs;

use pmu_tests::{Output, Sandbox};

fn from(content: impl AsRef<[u8]>, options: &str) -> Output {
    let sandbox = Sandbox::on_host();
    fs::write(sandbox.path().join("counts"), content).unwrap();
    let model = if options.contains("--model") { "" } else { "--model skylake" };
    sandbox.run(&format!("stat --from counts --format csv {model} {options}"))
}

/// Each row's `columns`, joined by spaces.
fn rows(output: Output, columns: &str) -> Vec<String> {
    let fields = |row: &pmu_tests::Record| columns.split(' ').map(|column| row[column].clone()).collect::<Vec<_>>();
    output.exits(0).csv().iter().map(|row| fields(row).join(" ").trim().to_owned()).collect()
}

const PLAIN: &str = "\
# started on Tue Dec 29 11:22:18 2026

1.76,msec,task-clock,1758088,100.00,0.041,CPUs utilized
4000,,cpu-cycles,1000000,50.00,,
3000,,instructions,2000000,100.00,0.75,insn per cycle
,,,,,0.12,stalled cycles per insn
7,,cpu/event=0xc4,umask=0x20/,2000000,100.00,,
<not supported>,,branches,0,100.00,,
<not counted>,,L1-dcache-load-misses,0,0.00,,
12.34,Joules,power/energy-pkg/,2000000,100.00,,
2000000000,ns,duration_time,2000000000,100.00,24.568,G/sec
";

const PLAIN_ROWS: [&str; 9] = [
    "task-clock 1760000 ok 1 ns",
    "cpu-cycles 4000 scaled 0.5",
    "instructions 3000 ok 1",
    "cpu/event=0xc4,umask=0x20/ 7 ok 1",
    "branches  unsupported",
    "L1-dcache-load-misses  scaled 0",
    "power/energy-pkg/ 12.34 ok 1 Joules",
    "duration_time 2000000000 ok 1 ns",
    "ipc 0.75 scaled 0.5",
];
const COLUMNS: &str = "event value state coverage unit";

#[test]
fn counts_keep_their_values_states_and_units_under_any_separator() {
    let with = |separator: &str| PLAIN.replace(',', separator).replace(&format!("c4{separator}"), "c4,");
    let utf16: Vec<u8> = format!("\u{feff}{PLAIN}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    // With spaces, a line of empty fields cannot be told from text.
    let texts = [",", ";", "\t", " ", "|", "::"].map(|separator| with(separator).replace("     0.12 stalled", "# "));
    let decimal_commas = with(";").replace('.', ",");
    let quoted = PLAIN.replace("cpu/event=0xc4,umask=0x20/", "\"cpu/event=0xc4,umask=0x20/\"").replace('\n', "\r\n");
    for content in texts.into_iter().chain([decimal_commas, quoted]).map(String::into_bytes).chain([utf16]) {
        let output = from(&content, "");
        assert_eq!(output.stderr, "", "{}", String::from_utf8_lossy(&content));
        assert_eq!(rows(output, COLUMNS), PLAIN_ROWS);
    }
}

#[test]
fn json_gives_the_same() {
    let line = |value: &str, unit: &str, event: &str, running: u64, percent: &str| {
        format!(
            "{{\"counter-value\" : \"{value}\", \"unit\" : \"{unit}\", \"event\" : \"{event}\", \"event-runtime\" : {running}, \
             \"pcnt-running\" : {percent}, \"metric-value\" : 0.000000, \"metric-unit\" : \"\"}}\n"
        )
    };
    let text = line("1.760000", "msec", "task-clock", 1_758_088, "100.00")
        + &line("4000.000000", "", "cpu-cycles", 1_000_000, "50.00")
        + &line("3000.000000", "", "instructions", 2_000_000, "100.00")
        + "{\"metric-value\" : \"0.12\", \"metric-unit\" : \"stalled cycles per insn\"}\n";
    assert_eq!(rows(from(text, ""), COLUMNS), [&PLAIN_ROWS[..3], &PLAIN_ROWS[8..9]].concat());
}

#[test]
fn a_group_finds_its_events_by_their_bits_and_adds_up_terms() {
    // On Skylake, dtlb-misses is the completed walks of loads and of stores.
    let text = "2000,,r00c0,10,100.00,,\n30,,dtlb_load_misses.walk_completed,10,100.00,,\n10,,r0e49,10,100.00,,\n";
    assert_eq!(rows(from(text, "-g tlb"), "event value").last().unwrap(), "dtlb-mpki 20");
    assert_eq!(rows(from(PLAIN, "-g energy"), "event value unit").last().unwrap(), "package-watts 6.17 W");
    let user_mode = "4000,,cycles:u,10,100.00,,\n1000,,instructions:u,10,100.00,,\n";
    assert_eq!(rows(from(user_mode, ""), "event value").last().unwrap(), "ipc 0.25");
    from(user_mode, "-g branch").exits(2).says("it lacks").says("branch-misses");
}

#[test]
fn a_rate_needs_a_time() {
    let output = from("12.34,Joules,power/energy-pkg/,2000000,100.00,,\n", "-g energy");
    let rows = rows(output, "time event value state");
    assert!(rows.contains(&"package-watts  unsupported".to_owned()), "{rows:?}");
}

#[test]
fn intervals_and_scopes_become_rows() {
    let per_cpu = "  1.000100000,CPU0,10,,cs,1000,100.00,,\n  1.000100000,CPU1,20,,cs,1000,100.00,,\n\
                   2.500000000,CPU1,5,,cs,1000,100.00,,\n  summary,CPU1,25,,cs,2000,100.00,,\n";
    let expected = ["1.000100 0 10", "1.000100 1 20", "1.000100 all 30", "2.500000 1 5", "2.500000 all 5"];
    assert_eq!(rows(from(per_cpu, "--total"), "time cpu value"), expected);
    from(per_cpu, "--per-core").exits(2).says("whose core is known");
    let aggregates = ["S1,2,7,,cs,9,100.00,,", "S0-D0-C1,2,7,,cs,9,100.00,,", "N0,2,7,,cs,0.50%,9,100.00,,"];
    assert_eq!(aggregates.map(|line| rows(from(line, ""), "cpu value").remove(0)), ["socket1 7", "S0-D0-C1 7", "N0 7"]);
    let idle = "1.000000000,<not counted>,,cs,0,100.00,,\n1.000000000,<not counted>,,cycles:D,0,100.00,,";
    assert_eq!(rows(from(idle, ""), "value state"), ["0 ok", "scaled"]);
    assert_eq!(rows(from("7::cs:u:9:100.00::\n8::cs:k:9:100.00::", ""), "event cgroup"), ["cs:u", "cs:k"]);
    let thread = "=a,b-c-8393,7,,cs,9,100.00,,";
    assert_eq!(rows(from(thread, ""), "cpu thread command value"), ["8393 '=a,b-c 7"]);
    assert_eq!(rows(from("7,,cs,user.slice,9,100.00,,", ""), "cgroup value"), ["/user.slice 7"]);
}

#[test]
fn core_types_have_metrics_of_their_own_and_scaled_ones_no_total() {
    let text = "800,,cpu_core/cycles/,6,60.00,,\n1600,,cpu_core/instructions/,6,60.00,,\n\
                400,,cpu_atom/cycles/,4,40.00,,\n200,,cpu_atom/instructions/,4,40.00,,\n";
    let rows = rows(from(text, "--model alderlake --total"), "cpu event value");
    let metrics: Vec<&String> = rows.iter().filter(|row| row.contains("ipc") || row.starts_with("all")).collect();
    assert_eq!(metrics, ["P-core ipc 2", "E-core ipc 0.5"]);
    let on_one_core_type = from(text, "").exits(0).says("no hybrid");
    assert!(!on_one_core_type.stdout.contains("ipc"), "{}", on_one_core_type.stdout);
}

#[test]
fn appended_runs_are_repeats() {
    let run = |count| format!("# started on Tue Dec 29 11:22:18 2026\n\n{count},,cs,9,100.00,,\n");
    assert_eq!(rows(from(run(90) + &run(100) + &run(110), ""), "value spread"), ["100 10"]);
    let other_events = run(90) + &run(7).replace("cs", "faults");
    assert_eq!(rows(from(other_events, ""), "event value state"), ["cs 90 ok", "faults 7 ok"]);
    from("7,,cs,0.50%,9,100.00,,", "").exits(0).says("means of perf's repeats");
}

#[test]
fn a_small_file_cannot_ask_for_a_vast_report() {
    let events: String = (0..1000).map(|at| format!("1,,event{at},9,100.00,,\n")).collect();
    from(events + &"# started on\n1,,cs,9,100.00,,\n".repeat(20_000), "").exits(2).says("give each run a file");
}

#[test]
fn other_lines_are_left_out_with_a_notice_and_ambiguous_ones_refused() {
    let output = from("perf version 6.1\n7,,cs,9,100.00,,\n8,,fau", "").says("lines 1, 3 hold no count");
    assert_eq!(rows(output, "event value"), ["cs 7"]);
    for line in ["1,76,msec,task-clock,1758088,100,00,0,041,CPUs utilized", "4000,,cycles,1000,16,66,,"] {
        from(format!("\n{line}\n"), "").exits(2).says("counts:2").says("two ways");
    }
    from(" Performance counter stats for 'true':\n\n   1,234   cycles\n", "").exits(2).says("perf stat -x");
}
