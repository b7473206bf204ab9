//! `stat --from` on counts that perf took on real CPUs, beside the metrics that perf printed with them.

use std::fs;

use pmu_tests::{Record, Sandbox, reference};

fn import(file: &str, options: &str) -> (String, Vec<Record>) {
    let path = reference().join("silicon/counts").join(file);
    let output = Sandbox::on_host().run(&format!("stat --from {} --format csv {options}", path.display()));
    (fs::read_to_string(path).unwrap(), output.exits(0).csv())
}

#[test]
#[ignore = "needs the reference data"]
fn each_intervals_ipc_is_perfs() {
    for (number, model) in [(1, "skylake"), (2, "skylake"), (3, "skylake"), (5, "alderlake")] {
        let (text, rows) = import(&format!("lkp-tests-gpl/perf-stat-{number}.txt"), &format!("--model {model}"));
        let before_unit = text.lines().filter_map(|line| line.strip_suffix("insn per cycle"));
        let mut theirs: Vec<f64> =
            before_unit.map(|line| line.rsplit([',', ' ']).nth(1).unwrap().parse().unwrap()).collect();
        let mut ours: Vec<f64> =
            rows.iter().filter(|row| row["event"] == "ipc").filter_map(|row| row["value"].parse().ok()).collect();
        if number <= 2 {
            // That old perf divides by the mean of the cycles so far, so only its first figure is right.
            [&mut theirs, &mut ours].into_iter().for_each(|values| values.truncate(1));
        }
        [&mut theirs, &mut ours].into_iter().for_each(|values| values.sort_by(f64::total_cmp));
        assert!(!theirs.is_empty() && ours.len() == theirs.len(), "{number}: {ours:?} {theirs:?}");
        assert!(ours.iter().zip(&theirs).all(|(ours, theirs)| (ours - theirs).abs() <= 0.005), "{ours:?} {theirs:?}");
    }
}

#[test]
#[ignore = "needs the reference data"]
fn no_count_of_64_cpus_is_lost_or_changed() {
    let (text, rows) = import("hperf/perf_result", "--model icelake-x --total");
    for event in ["instructions:D", "r08d1", "imc/event=0x04,umask=0x0f/"] {
        let lines = text
            .lines()
            .map(|line| line.split('\t').collect::<Vec<_>>())
            .filter(|fields| fields.get(4) == Some(&event));
        let theirs: u64 = lines.filter_map(|fields| fields[2].parse::<u64>().ok()).sum();
        let per_cpu = rows.iter().filter(|row| row["event"] == event && row["cpu"] != "all");
        let ours: u64 = per_cpu.filter_map(|row| row["value"].parse::<u64>().ok()).sum();
        assert!(theirs > 0 && ours == theirs, "{event}: {ours} {theirs}");
    }
}
