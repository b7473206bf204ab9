//! `verify`, and reading its report back.

use std::fs;

use pmu_sim::Model;
use pmu_tests::Sandbox;

#[test]
fn the_report_describes_each_machine_as_the_machine_does() {
    for model in Model::all() {
        let (sandbox, name) = (Sandbox::on_host(), model.name());
        // Without the driver it stops at the diagnosis, which is all that this needs.
        sandbox.run(&format!("--simulate {name},no-driver verify")).exits(3);
        let described = |option: &str| {
            let mut info = sandbox.run(&format!("info --format json {option}")).exits(0).json().remove(0);
            ["vendor", "family", "model", "stepping", "microarchitecture", "brand", "pmus"].map(|key| info[key].take())
        };
        assert_eq!(described("--cpuid pmuctl-report.txt"), described(&format!("--simulate {name}")), "{name}");
    }
}

#[test]
fn each_known_answer_comes_out_and_is_marked_simulated() {
    // CPU 3 of a simulated machine is all but idle.
    let sandbox = Sandbox::simulating("xeon-e5440");
    let rows = sandbox.run("verify -C 3 --format csv -o mine.txt").exits(0).says("wrote mine.txt").csv();
    let answers: Vec<_> = rows.iter().filter(|row| row["detail"].contains("a step in")).collect();
    assert_eq!(answers.len(), 7);
    assert!(answers.iter().all(|row| row["result"] == "ok" && row["source"] == "simulated"), "{answers:?}");
    let report = fs::read_to_string(sandbox.path().join("mine.txt")).unwrap();
    assert!(report.starts_with("pmuctl hardware report, format 1\n") && report.contains("SIMULATED"));
    assert!(answers.iter().all(|row| report.contains(&row["detail"])));
    assert!(sandbox.run("status --format csv").exits(0).csv().iter().all(|row| row["owner"] == "free"));
}

#[test]
fn a_pmu_that_never_counts_fails_and_still_gets_its_report() {
    let output = Sandbox::simulating("xeon-e5440,pmu=never-counts").run("verify -o -").exits(4);
    assert!(output.stdout.contains("counts nothing") && output.stdout.contains("eax=0x0001067a"));
}

#[test]
fn a_report_that_cannot_be_written_is_found_first() {
    Sandbox::simulating("xeon-e5440").run("verify -o no/such/folder").exits(2).says("cannot write no/such/folder");
}
