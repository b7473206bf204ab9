//! What the shells are offered, and the man pages. `tests/install` tries the shells themselves.

use std::fs;

use pmu_tests::Sandbox;

/// The ways to finish `line`, whose last word may be empty.
fn offers(sandbox: &Sandbox, line: &str) -> Vec<String> {
    let words: Vec<&str> = ["complete", "--", "pmuctl"].into_iter().chain(line.split(' ')).collect();
    let output = sandbox.run_words(&words).exits(0);
    output.stdout.lines().map(|line| line.split_once('\t').unwrap().0.to_owned()).collect()
}

#[test]
fn commands_options_and_the_named_cpus_events_are_offered() {
    let sandbox = Sandbox::on_host();
    for (line, expected) in [
        ("wa", &["watch"][..]),
        ("stat --for", &["--format"]),
        ("tables im", &["import"]),
        ("--simulate xeon-e5", &["xeon-e5440"]),
        ("--model core2 program l1d_cache_ld.i", &["L1D_CACHE_LD.I_STATE"]),
        ("--model zen4 program l1d_cache_ld.i", &[]),
        ("explain --model=core2 DTLB_MISSES.M", &["DTLB_MISSES.MISS_LD", "DTLB_MISSES.MISS_ST"]),
        ("--simulate zen4 stat -e cycles,dtlb-mi", &["cycles,dtlb-misses"]),
        ("watch --model zen4 --event=branch-m", &["--event=branch-misses"]),
        ("watch --model zen4 -g cache,tl", &["cache,tlb"]),
        ("list-groups --model zen4 top", &["topdown"]),
        ("report ", &[]),
        ("--simulate zen4,w", &[]),
        ("--model no-such-cpu watch cyc", &[]),
    ] {
        assert_eq!(offers(&sandbox, line), expected, "{line}");
    }
}

#[test]
fn a_users_own_group_is_offered() {
    let sandbox = Sandbox::on_host();
    let folder = sandbox.path().join(".config/pmuctl/groups");
    fs::create_dir_all(&folder).unwrap();
    let group = "version = 1\nname = 'mine'\ndescription = 'x'\nmetric = [{ name = 'm', formula = 'cycles' }]";
    fs::write(folder.join("mine.toml"), group).unwrap();
    assert_eq!(offers(&sandbox, "--model core2 watch -g mi"), ["mine"]);
}

#[test]
fn every_command_has_a_man_page_with_its_options() {
    let sandbox = Sandbox::on_host();
    sandbox.run("man-pages man1").exits(0);
    let page =
        |name: &str| fs::read_to_string(sandbox.path().join(format!("man1/{name}.1"))).unwrap().replace(r"\-", "-");
    let commands = offers(&sandbox, "");
    assert!(commands.len() >= 19, "{commands:?}");
    for command in commands.iter().filter(|&command| command != "help") {
        let text = page(&format!("pmuctl-{command}"));
        assert!(page("pmuctl").contains(&format!("pmuctl-{command}(1)")), "{command}");
        assert!(offers(&sandbox, &format!("{command} --")).iter().all(|option| text.contains(option)), "{command}");
    }
}
