//! CPUs that leave and return, and cpusets. One CPU's count is never shown as another's.

use anyhow::{Result, ensure};

use crate::check::{Check, EACH_SCHEME, XEON, check};
use crate::counts::{LOOP, MISSES, READ};
use crate::session::Session;
use crate::silicon::ENABLE;

pub fn checks() -> Vec<Check> {
    vec![
        check!(a_cpu_is_offline_and_then_reprogrammed, EACH_SCHEME),
        check!(a_reader_moved_by_a_brief_absence_notices, ["xeon-e5440", "zen4"]),
        check!(read_reports_an_offline_cpu, XEON),
        check!(a_node_whose_cpu_is_offline_keeps_its_row, ["opteron-10h"]),
        check!(a_gap_in_the_online_cpus_is_skipped, ["alderlake"]),
        check!(a_cpuset_is_the_default_and_the_limit, XEON),
        check!(a_cpuset_that_shrinks_mid_watch, XEON),
    ]
}

fn a_cpu_is_offline_and_then_reprogrammed(guest: &mut Session) -> Result<()> {
    let script = format!(
        "online 1 0; intervals 2; mark; {}; intervals 2; mark; online 1 1; intervals 3; mark; {}",
        MISSES.on(0),
        MISSES.on(1)
    );
    let [_, away, _, back] = guest.watching(&format!("--total {}", MISSES.event), &script)?;
    away.cpu(1).all(|row| &row.state, "offline")?;
    away.cpu("all").all(|row| &row.state, "at-least")?;
    guest.near("CPU 0 meanwhile", away.cpu(0).exact()?, MISSES.size)?;
    MISSES.is_in(guest, "after its return", &back)?;
    ensure!(guest.rdmsr(1, guest.silicon.select(1))? & ENABLE == 0, "a counter was left running");
    Ok(())
}

/// The CPU is back before the next read, but its reader now runs elsewhere.
fn a_reader_moved_by_a_brief_absence_notices(guest: &mut Session) -> Result<()> {
    let script = format!("online 1 0; online 1 1; {}; intervals 2; mark; {}", LOOP.on(0), LOOP.on(1));
    let [moved, settled] = guest.watching(&format!("-I 3s {}", LOOP.event), &script)?;
    ensure!(moved.cpu(1).sum() < LOOP.size / 10, "CPU 0's count was shown as CPU 1's");
    ensure!(moved.cpu(0).exact()? >= LOOP.size);
    // Waiting through long intervals is itself work, so only the busy CPU is held to a figure.
    ensure!((LOOP.size..LOOP.size * 21 / 20).contains(&settled.cpu(1).exact()?));
    Ok(())
}

fn read_reports_an_offline_cpu(guest: &mut Session) -> Result<()> {
    let before = guest.registers()?;
    let counts = guest.counts(&format!("{}; online 1 0; {READ}; online 1 1", MISSES.program()))?;
    counts.cpu(1).all(|row| &row.state, "offline")?;
    counts.cpu(0).exact()?;
    guest.ok("pmuctl clear")?;
    guest.restored(&before)
}

fn a_node_whose_cpu_is_offline_keeps_its_row(guest: &mut Session) -> Result<()> {
    let counts = guest.counts(&format!("pmuctl program -C 1 r07e0 >&2; online 1 0; {READ}; online 1 1"))?;
    counts.cpu(1).all(|row| &row.state, "offline")?;
    guest.ok("pmuctl clear").map(drop)
}

fn a_gap_in_the_online_cpus_is_skipped(guest: &mut Session) -> Result<()> {
    guest.ok("online 2 0")?;
    let [counts] = guest.watching(MISSES.event, &MISSES.on(1))?;
    ensure!(counts.cpu(2).0.is_empty() && counts.cpu(3).exact().is_ok());
    MISSES.is_in(guest, "watch", &counts)?;
    guest.ok("online 2 1").map(drop)
}

fn a_cpuset_is_the_default_and_the_limit(guest: &mut Session) -> Result<()> {
    let counts =
        guest.counts(&format!("cpuset 1; {}; {}; pmuctl read --format csv", MISSES.program(), MISSES.on(1)))?;
    counts.all(|row| &row.cpu, "1")?;
    guest.near("read", counts.exact()?, MISSES.size)?;
    let message = guest.refuses(3, "cpuset 1; pmuctl watch --backend msr -C 0 -n 1", &["outside your cpuset"])?;
    ensure!(!message.contains("offline"));
    Ok(())
}

fn a_cpuset_that_shrinks_mid_watch(guest: &mut Session) -> Result<()> {
    let before = guest.registers()?;
    let script = format!(
        "cpuset 0 $WATCH; {}; intervals 2; mark; cpuset 0-1 $WATCH; intervals 3; mark; {}",
        MISSES.on(0),
        MISSES.on(1)
    );
    let [confined, _, freed] = guest.watching(MISSES.event, &script)?;
    ensure!(confined.cpu(1).sum() < MISSES.size / 10, "CPU 0's count was shown as CPU 1's");
    ensure!(!confined.has("offline"), "a CPU outside the cpuset was called offline");
    ensure!(confined.cpu(0).exact()? >= MISSES.size);
    MISSES.is_in(guest, "afterwards", &freed)?;
    guest.restored(&before)
}
