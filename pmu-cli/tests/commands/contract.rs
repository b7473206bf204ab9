//! What scripts rely on: columns, types, and where options may stand.

use std::fs;
use std::process::Stdio;

use pmu_tests::{Output, Sandbox};
use serde_json::json;

const COUNTS: &str = "time,cpu,event,value,state,source,method";

fn xeon() -> Sandbox {
    Sandbox::simulating("xeon-e5440")
}

#[test]
fn csv_and_json_have_the_same_columns_whatever_the_flags() {
    let sandbox = xeon();
    sandbox.run("program cycles").exits(0);
    for (line, start) in [
        ("watch -n 1 -I 1", COUNTS),
        ("watch -n 1 -I 1 --total -C 1 -e branches,instructions", COUNTS),
        ("read", COUNTS),
        ("list-events L1D", "event,evtsel,counters,description"),
        ("list-events --portable", "event,evtsel,counters,description"),
        ("program --dry-run L1D_REPL", "cpu,msr,value"),
    ] {
        let csv = sandbox.run(&format!("{line} --format csv")).exits(0).stdout;
        let header = csv.lines().next().unwrap();
        assert!(header.starts_with(start), "{line}: {header}");
        let json = sandbox.run(&format!("{line} --format json")).exits(0).json();
        assert_eq!(json.len() + 1, csv.lines().count(), "{line}");
        let columns: Vec<_> = header.split(',').collect();
        for row in json.iter().map(|row| row.as_object().unwrap()) {
            assert!(row.len() == columns.len() && columns.iter().all(|&key| row.contains_key(key)), "{line}: {row:?}");
        }
    }
    assert_eq!(
        sandbox.run("list-events zzzz --format csv").exits(0).says("no event matches").stdout.lines().count(),
        1
    );
}

#[test]
fn json_has_numbers_as_numbers_and_null_for_nothing() {
    let rows = xeon().run("watch -n 1 -I 5 -C 0 --total --format json cycles").exits(0).json();
    assert!(rows[0]["time"].as_f64() >= Some(0.005) && rows[0]["value"].is_u64());
    assert_eq!([&rows[0]["cpu"], &rows[1]["cpu"]], [&json!(0), &json!("all")]);

    let rows = xeon().run("list-events --format json").exits(0).json();
    let row = |name| rows.iter().find(|row| row["event"] == name).map(|row| json!([row["evtsel"], row["counters"]]));
    assert_eq!(row("L1D_CACHE_LD.I_STATE"), Some(json!(["0x430140", "0 1"])));
    assert_eq!(row("INSTRUCTIONS_RETIRED"), Some(json!(["0x4300c0", "0 1 fixed0"])));
    assert_eq!(row("UNHALTED_REFERENCE_CYCLES"), Some(json!([null, "fixed2"])));
}

#[test]
fn a_table_shows_totals_and_is_marked_as_simulated() {
    let table = xeon().run("watch -n 1 -I 1").exits(0).stdout;
    assert!(table.contains("SIMULATED") && table.lines().any(|line| line.trim_start().starts_with("all ")), "{table}");
}

#[test]
fn options_stand_before_or_after_the_command() {
    let sandbox = Sandbox::on_host();
    let options = "--simulate zen3 -C 0,2-3 -I 1 -n 2 -e cycles,branches --total --format csv --backend msr";
    let shape = |line: String| {
        let rows = sandbox.run(&line).exits(0).csv();
        rows.iter().map(|row| format!("{} {}", row["cpu"], row["event"])).collect::<Vec<_>>()
    };
    let after = shape(format!("watch {options}"));
    assert_eq!(after.len(), 16);
    assert_eq!(shape(format!("{options} watch")), after);
    assert_eq!(sandbox.run("--format=json --model core2 tables list").exits(0).json()[0]["origin"], "built-in");
}

#[test]
fn an_output_file_takes_the_data_and_survives_a_failure() {
    let sandbox = xeon();
    assert_eq!(sandbox.run("watch -n 1 -I 1 --format csv -o out.csv cycles").exits(0).stdout, "");
    sandbox.run("watch -n 1 -o out.csv nonsense").exits(2);
    let saved = fs::read_to_string(sandbox.path().join("out.csv")).unwrap();
    assert!(saved.starts_with(COUNTS) && saved.lines().count() == 5);
}

#[test]
fn a_closed_pipe_is_no_failure() {
    for line in [&["list-events"][..], &["info"], &["status"], &["explain", "cycles"], &["tables"], &["--help"]] {
        let sandbox = if line == ["tables"] { Sandbox::on_host() } else { xeon() };
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let output = Output::from(sandbox.command(line).stdout(writer).stderr(Stdio::piped()).output().unwrap());
        assert_eq!(output.exits(0).stderr, "", "{line:?}");
    }
}

/// pmuctl reads the locale's variables itself, for the screen, so the locale need not be installed.
#[test]
fn the_locale_variables_change_no_byte_of_a_table_csv_or_json() {
    let sandbox = Sandbox::on_host();
    sandbox.run("--simulate xeon-e5440 watch -g overview -n 1 -I 5 --record run").exits(0);
    for format in ["table", "csv", "json"] {
        let [plain, german] = ["C", "de_DE.UTF-8"].map(|locale| {
            let mut command = sandbox.command(&["watch", "--replay", "run", "--format", format]);
            command.envs(["LC_ALL", "LC_NUMERIC", "LANG"].map(|name| (name, locale)));
            Output::from(command.output().unwrap()).exits(0).stdout
        });
        assert!(plain.contains("ipc") && plain.contains(',') && plain.contains('.'), "{plain}");
        assert_eq!(german, plain);
    }
}

#[test]
fn odd_names_stay_one_harmless_field() {
    let name =
        |event: &str, format| xeon().run_words(&["watch", "-n", "1", "-I", "1", "-C", "0", "--format", format, event]);
    let commas = "cpu/event=0xc4,umask=0/u";
    assert_eq!(name(commas, "csv").exits(0).csv()[0]["event"], commas);
    assert_eq!(name("cpu/event=0xc4,name=a\"b/", "csv").exits(0).csv()[0]["event"], "a\"b");
    let formula = "cpu/event=0xc4,name==1+1/";
    assert_eq!(name(formula, "csv").exits(0).csv()[0]["event"], "'=1+1");
    assert_eq!(name(formula, "json").exits(0).json()[0]["event"], "=1+1");
    let refused = name("cpu/event=0xc4,name=\u{1b}[2J/", "table").exits(2).says("control character");
    assert!(!refused.stderr.contains('\u{1b}'));
}
