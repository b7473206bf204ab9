//! Each failure has its exit status, its cause and its fix.

use pmu_tests::Sandbox;

#[track_caller]
fn assert_fails(line: &str, status: i32, words: &[&str]) {
    let output = Sandbox::on_host().run(line).exits(status);
    assert_eq!(output.stdout, "", "{line}");
    words.iter().fold(output, |output, words| output.says(words));
}

#[test]
fn reading_before_programming_is_1() {
    assert_fails("--simulate zen3 read", 1, &["nothing is programmed", "pmuctl program"]);
}

#[test]
fn bad_usage_is_2() {
    for (line, words) in [
        ("--simulate zen3 program", "name at least one event"),
        ("--simulate zen3 program cylces", "nearest here: cycles"),
        ("--simulate zen3 watch -C 999", "the online CPUs are"),
        ("--simulate zen3 watch -C 3-1", "3-1"),
        ("--simulate zen3 watch -I 0", "between 1 ms"),
        ("--simulate zen3 watch -n 0", "--count"),
        ("--simulate zen3 watch -g nonsense", "nonsense"),
        ("--simulate zen3 info --format xml", "csv"),
        ("--simulate zen3 info -o missing/out", "cannot write missing/out"),
        ("--simulate zen9 info", "zen4"),
        ("--model skylak info", "nearest: skylake"),
        ("--model skylake watch", "use --simulate"),
        ("--model skylake program cycles", "use --simulate"),
        ("--cpuid missing.txt info", "missing.txt"),
        ("--cpuid /dev/null info", "cpuid -r"),
        ("--tables missing --model zen3 info", "missing"),
        ("wacth", "watch"),
    ] {
        assert_fails(line, 2, &[words]);
    }
}

#[test]
fn no_access_is_3() {
    for (option, words) in [
        ("no-driver", ["not loaded", "modprobe msr"]),
        ("no-permission", ["/dev/cpu/0/msr", "sudo"]),
        ("no-capability", ["CAP_SYS_RAWIO", "setcap"]),
        ("lockdown", ["lockdown", "--backend perf"]),
        ("writes-off", ["allow_writes", "`on`"]),
        ("cpuset=0-1 -C 3", ["outside your cpuset", "0-1"]),
    ] {
        for command in ["program cycles", "watch -n 1 -I 1"] {
            assert_fails(&format!("{command} --simulate xeon-e5440,{option}"), 3, &words);
        }
    }
}

#[test]
fn listing_and_explaining_need_no_access() {
    let sandbox = Sandbox::simulating("xeon-e5440,no-driver");
    for line in ["info", "list-events", "explain cycles", "program --dry-run cycles"] {
        assert!(!sandbox.run(line).exits(0).stdout.is_empty());
    }
}

#[test]
fn no_working_pmu_is_4() {
    for machine in ["skylake,pmu=faults", "skylake,pmu=reads-zero", "zen3,pmu=faults", "zen3,pmu=reads-zero"] {
        for command in ["program cycles", "watch -n 1 -I 1"] {
            assert_fails(&format!("{command} --simulate {machine}"), 4, &["no working PMU", "virtual PMU"]);
        }
    }
}

#[test]
fn a_pmu_that_counts_nothing_gives_no_zeros() {
    let sandbox = Sandbox::simulating("zen3,pmu=never-counts");
    sandbox.run("program cycles").exits(0).says("counts nothing");
    let rows = sandbox.run("read --format csv").exits(0).csv();
    assert!(rows.len() > 1 && rows.iter().all(|row| row["state"] == "not-counting" && row["value"].is_empty()));
}

#[test]
fn events_that_do_not_fit_are_5() {
    let both_on_0 = "program MEM_LOAD_RETIRED.L1D_MISS MEM_LOAD_RETIRED.L2_MISS";
    assert_fails(&format!("--simulate xeon-e5440 {both_on_0}"), 5, &["needs counter 0", "fewer events"]);
    assert_fails(&format!("--model xeon-e5440 {both_on_0} --dry-run"), 5, &["needs counter 0"]);
    assert_fails("--simulate pentium-m,watchdog program FLOPS", 5, &["watchdog", "--stop-watchdog"]);
    assert_fails("--simulate pentium-m,watchdog watch -n 1 FLOPS", 5, &["watchdog"]);
}

#[test]
fn doctor_gives_the_status_that_counting_would_and_the_fix() {
    for (machine, status, check, words) in [
        ("xeon-e5440,watchdog", 0, "watchdog", "--stop-watchdog"),
        ("alderlake", 0, "counters", "counted a loop"),
        ("xeon-e5440,no-driver", 3, "driver", "modprobe msr"),
        ("xeon-e5440,lockdown", 3, "lockdown", "--backend perf"),
        ("zen3,pmu=reads-zero", 4, "counters", "virtual PMU"),
        ("zen3,pmu=never-counts", 4, "counters", "have the host allow its events"),
    ] {
        // CPU 3 runs nothing in user mode that could disturb the loop.
        let rows = Sandbox::simulating(machine).run("doctor -C 3 --format csv").exits(status).csv();
        let row = rows.iter().find(|row| row["check"] == check).expect(check);
        assert_eq!(row["result"] == "failed", status != 0, "{machine}: {rows:#?}");
        assert!(row["detail"].contains(words) || row["fix"].contains(words), "{machine}: {rows:#?}");
    }
}

#[test]
fn no_input_file_is_taken_as_the_output() {
    let sandbox = Sandbox::on_host();
    std::fs::write(sandbox.path().join("mine.toml"), "precious").unwrap();
    for line in ["info --cpuid", "list-events --tables", "tables check", "tables import", "watch --simulate zen4 -g"] {
        sandbox.run(&format!("{line} mine.toml -o ./mine.toml")).exits(2).says("would overwrite");
    }
    assert_eq!(std::fs::read_to_string(sandbox.path().join("mine.toml")).unwrap(), "precious");
}

#[test]
fn advice_can_be_followed() {
    let sandbox = Sandbox::simulating("opteron-k8");
    sandbox.run("watch tlb").exits(2).says("write -g tlb");
    sandbox.run("watch -g tlb -n 1 -I 5").exits(0).says("`pmuctl calibrate --simulate opteron-k8`");
    sandbox.run("serve --listen 9743").exits(2).says("127.0.0.1:9743");
    sandbox.run("watch -n 1 -I 5 --record run.jsonl").exits(0);
    sandbox.run("report run.jsonl -o run.svg").exits(2).says("-o FILE.html");
}
