//! What an unknown name is answered with.

use super::machines::refusal;

fn nearest(machine: &str, text: &str) -> Vec<String> {
    let message = refusal(machine, text);
    let line = message.lines().find_map(|line| line.trim().strip_prefix("nearest here: "));
    line.unwrap_or_else(|| panic!("{message}")).split(", ").map(str::to_owned).collect()
}

#[test]
fn a_slip_gets_the_name_that_was_meant() {
    assert_eq!(nearest("xeon-e5440", "L1D_CAHCE_LD.I_STATE")[0], "L1D_CACHE_LD.I_STATE");
    assert_eq!(nearest("zen4", "instrutions")[0], "instructions");
    assert!(refusal("xeon-e5440", "L1D_CACHE_LD.ISTATE").contains("it has I_STATE,"));
}

#[test]
fn another_cpus_event_names_that_cpu_and_what_counts_the_same_here() {
    for (machine, equivalent) in [
        ("core-duo", "DCACHE_CACHE_LD.I_STATE"),
        ("pentium-m", "DCU_LINES_IN"),
        ("opteron-k8", "DATA_CACHE_MISSES"),
        ("skylake", "L1D.REPLACEMENT"),
        ("zen4", "l2_request_g1.all_dc"),
    ] {
        let message = refusal(machine, "L1D_CACHE_LD.I_STATE");
        assert!(message.contains("it exists on: Intel Core 2") && message.contains("Nehalem"), "{message}");
        assert!(nearest(machine, "L1D_CACHE_LD.I_STATE").contains(&equivalent.to_owned()), "{machine}: {message}");
    }
}

#[test]
fn a_portable_name_without_an_event_here_says_so() {
    assert!(refusal("pentium-m", "dtlb-misses").contains("no event that counts that"));
}
