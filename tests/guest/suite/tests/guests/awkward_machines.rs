//! The awkward guests are what they claim, by the word of perf and the kernel. pmuctl plays no part.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};

use crate::check::{Check, check};
use crate::session::{Session, says};

pub fn checks() -> Vec<Check> {
    vec![
        check!(precise_samples_name_the_instruction, ["skylake"]),
        check!(an_event_without_pebs_never_fires, ["skylake"]),
        check!(precise_loads_have_a_source_and_a_time, ["skylake"]),
    ]
}

/// How often each line comes up in `perf script -F FIELDS`, the commonest first.
fn samples(guest: &mut Session, record: &str, fields: &str) -> Result<Vec<(u64, String)>> {
    let script = guest.ok(&format!(
        "echo 0 >/proc/sys/kernel/perf_cpu_time_max_percent; perf record -q -o perf.data {record}; \
         perf script -i perf.data -F {fields}; rm perf.data; echo 25 >/proc/sys/kernel/perf_cpu_time_max_percent"
    ))?;
    let mut counts = BTreeMap::new();
    script.lines().for_each(|line| *counts.entry(line.trim().to_owned()).or_default() += 1);
    let mut ranked: Vec<_> = counts.into_iter().map(|(line, count)| (count, line)).collect();
    ranked.sort_by(|one, other| other.cmp(one));
    Ok(ranked)
}

fn total(ranked: &[(u64, String)]) -> u64 {
    ranked.iter().map(|(count, _)| count).sum()
}

fn precise_samples_name_the_instruction(guest: &mut Session) -> Result<()> {
    says(&guest.ok("grep 'Performance Events' /run/boot.log")?, &["PEBS fmt3+"])?;
    // STLB_MISS_LOADS and L1_MISS come from one load, and ALL_BRANCHES_PEBS from one jump.
    for (event, period, workload, function) in [
        ("r11d0", 1000, "chase 1000000", "follow"),
        ("r08d1", 1000, "misses 1000000", "follow"),
        ("r04c4", 10_000, "loop 20000000", ""),
    ] {
        let ranked = samples(guest, &format!("-e {event}:upp -c {period} guest-tool {workload}"), "ip,sym")?;
        let Some((count, place)) = ranked.first() else { anyhow::bail!("no samples of {event}") };
        says(place, &[function])?;
        guest.near(&format!("{event} samples at one address"), *count, 1000)?;
    }
    // An odd period falls on each of the loop's two instructions in turn.
    for event in ["instructions:upp", "r01c0:upp", "r01c2:upp", "cycles:upp", "cycles:uppp"] {
        let ranked = samples(guest, &format!("-e {event} -c 20001 guest-tool loop 20000000"), "ip")?;
        ensure!(ranked.len() >= 2 && ranked[0].0.abs_diff(ranked[1].0) <= 5, "{event}: {ranked:?}");
        guest.near(&format!("{event} samples in the loop"), total(&ranked[..2]), 1000)?;
    }
    Ok(())
}

fn an_event_without_pebs_never_fires(guest: &mut Session) -> Result<()> {
    let mut walks = |modifiers| samples(guest, &format!("-e r0e08:{modifiers} -c 1000 guest-tool chase 300000"), "ip");
    let (plain, precise) = (total(&walks("u")?), total(&walks("upp")?));
    ensure!(plain >= 290 && precise == 0, "{plain} plain samples and {precise} precise ones");
    Ok(())
}

fn precise_loads_have_a_source_and_a_time(guest: &mut Session) -> Result<()> {
    let record = "-d -W -e cpu/mem-loads,ldlat=10/upp -c 1000 guest-tool misses 1000000";
    let ranked = samples(guest, record, "data_src")?;
    says(&ranked[0].1, &["L2 hit"])?;
    guest.near("loads from the L2", ranked[0].0, 1000)?;

    let times = samples(guest, "-e r11d0:upp guest-tool chase 1000000", "time")?;
    let uptime: f64 = guest.ok("cut -d ' ' -f 1 /proc/uptime")?.trim().parse()?;
    let is_past = |time: &str| time.trim_end_matches(':').parse().is_ok_and(|time: f64| time < uptime + 1.0);
    ensure!(times.len() > 10 && times.iter().all(|(_, time)| is_past(time)), "{times:?}");
    Ok(())
}
