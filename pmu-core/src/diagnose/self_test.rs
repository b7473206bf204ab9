//! Summarises the msr backend's test of each counter on each CPU.

use std::collections::BTreeMap;

use super::{Finding, Outcome};
use crate::backend::msr::{CounterTest, Owner, Verdict};
use crate::cpu::CpuSet;
use crate::error::{Absence, ErrorKind};

/// One finding for all the counters that have the same verdict on the same CPUs.
pub(super) fn summarise(tests: &[CounterTest]) -> Vec<Finding> {
    let mut findings = Vec::new();
    for (verdict, tests) in grouped(tests.iter().map(|test| (test.verdict, test))) {
        let mut cpus_by_counter: BTreeMap<_, CpuSet> = BTreeMap::new();
        for test in tests {
            cpus_by_counter.entry(test.counter).or_default().insert(test.cpu);
        }
        for (cpus, counters) in grouped(cpus_by_counter.into_iter().map(|(counter, cpus)| (cpus, counter.to_string())))
        {
            findings.push(finding(verdict).about(&format!("{} on {}", counters.join(", "), cpus.phrase())));
        }
    }
    findings
}

/// The values of each key, with the keys in order of first appearance.
fn grouped<K: PartialEq, V>(pairs: impl Iterator<Item = (K, V)>) -> Vec<(K, Vec<V>)> {
    let mut groups: Vec<(K, Vec<V>)> = Vec::new();
    for (key, value) in pairs {
        match groups.iter_mut().find(|(known, _)| *known == key) {
            Some((_, values)) => values.push(value),
            None => groups.push((key, vec![value])),
        }
    }
    groups
}

fn finding(verdict: Verdict) -> Finding {
    match verdict {
        Verdict::Exact => Finding::ok("counted a loop of known length within 1%"),
        Verdict::Advances => Finding::ok("advanced during the loop"),
        Verdict::Busy(owner @ Owner::Withheld(_)) => Finding::skipped(owner.to_string()),
        Verdict::Busy(owner) => Finding::skipped(format!("in use ({owner})")),
        Verdict::Untestable => Finding::skipped("no event with a known answer runs there"),
        Verdict::Occupied => Finding::skipped("the test cannot run there without disturbing a task"),
        Verdict::Unbacked => Finding::warning("reads zero while all counters run, so pmuctl does not use it")
            .hint("stop-host-watchdog", "turn off the host's NMI watchdog, or whatever else counts there"),
        Verdict::Dead => Finding::failure(&Absence::NeverCounts.into()),
        Verdict::Wrong { counted, expected } => Finding::new(
            Outcome::Failed(ErrorKind::NoPmu),
            format!("counted {counted} instructions in a loop of {expected}"),
        )
        .hint("retry-then-distrust", "run it again on an idle machine; if it stays, trust no count from there"),
    }
}
