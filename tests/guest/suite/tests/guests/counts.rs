//! The main job: a workload of known size on CPU 1 is counted there, and only there.

use anyhow::{Result, ensure};

use crate::check::{Check, WITH_PERF, XEON, check, every};
use crate::session::{Session, says};
use crate::table::{Counts, likwid_count, named_number, perf_total};

pub fn checks() -> Vec<Check> {
    vec![
        check!(beside_the_watchdog, every()),
        check!(after_a_system_wide_perf, every()),
        check!(with_the_watchdog_stopped, every()),
        check!(on_cpus_that_run_at_the_same_time, XEON).in_parallel(),
        check!(list_program_watch, XEON),
        check!(perf_agrees, WITH_PERF),
        check!(likwid_agrees, XEON),
        check!(watch_uses_rdpmc_and_writes_nothing_per_interval, every()),
    ]
}

#[derive(Clone, Copy)]
pub struct Workload {
    command: &'static str,
    pub event: &'static str,
    pub size: u64,
}

pub const LOOP: Workload = Workload { command: "loop", event: "instructions:u", size: 100_000_000 };
pub const MISSES: Workload = Workload { command: "misses", event: "L1-dcache-load-misses:u", size: 4_000_000 };
/// Started on CPU 0, so that its own start-up is not counted with the workload on CPU 1.
pub const READ: &str = "taskset -c 0 pmuctl read --backend msr --format csv";

impl Workload {
    /// The command that runs it on `cpu`.
    pub fn on(&self, cpu: u32) -> String {
        format!("taskset -c {cpu} guest-tool {} {}", self.command, self.size)
    }

    /// The command that programs its event.
    pub fn program(&self) -> String {
        format!("pmuctl program --backend msr {} >&2", self.event)
    }

    /// Fails unless `counts` has the workload on CPU 1, and 3% of it at most on CPU 0.
    pub fn is_in(&self, guest: &mut Session, how: &str, counts: &Counts) -> Result<u64> {
        let counts = counts.event(self.event);
        counts.all(|row| &row.source, "msr")?;
        let (busy, idle) = (counts.cpu(1).exact()?, counts.cpu(0).exact()?);
        guest.near(&format!("{how} {}: CPU 0 {idle}, CPU 1", self.event), busy, self.size)?;
        ensure!(idle <= self.size * 3 / 100, "{idle} on the idle CPU");
        Ok(busy)
    }

    pub fn program_and_read(&self, guest: &mut Session) -> Result<u64> {
        let counts = guest.counts(&format!("{}; {}; {READ}; pmuctl clear >&2", self.program(), self.on(1)))?;
        self.is_in(guest, "read", &counts)
    }

    pub fn watch(&self, guest: &mut Session) -> Result<u64> {
        let [counts] = guest.watching(self.event, &self.on(1))?;
        self.is_in(guest, "watch", &counts)
    }
}

/// What `perf stat` counts on CPU 1.
pub fn perf(guest: &mut Session, workload: &Workload) -> Result<u64> {
    // Lines filled into the L1D, from each vendor's event list.
    let event = match (workload.command, guest.machine.name) {
        ("loop", "alderlake") => "cpu_core/instructions/u",
        ("loop", _) => "instructions:u",
        (_, "xeon-e5440") => "r0f45:u",
        (_, "skylake") => "r0151:u",
        (_, "alderlake") => "cpu_core/r0151/u",
        (_, "zen3" | "zen4") => "rff44:u",
        _ => "r0041:u",
    };
    Ok(perf_total(&guest.exits(0, &format!("perf stat -x, -C 1 -e {event} -- {}", workload.on(1)))?.stderr))
}

/// What LIKWID counts on CPU 1 of the Xeon.
pub fn likwid(guest: &mut Session, workload: &Workload) -> Result<u64> {
    let event = if workload.command == "loop" { "INST_RETIRED_ANY_P" } else { "L1D_REPL" };
    // LIKWID takes the watchdog's counter without asking, so the watchdog is restarted afterwards.
    let report = guest.ok(&format!(
        "likwid-perfctr -f -M 0 -O -c 1 -g {event}:PMC0 late {}; watchdog 0; watchdog 1",
        workload.on(1)
    ))?;
    likwid_count(&report, event)
}

/// A script that has the kernel use every general counter, which marks them for zeroing.
pub fn system_wide_perf(guest: &Session) -> &'static str {
    if WITH_PERF.contains(&guest.machine.name) {
        "perf stat -a -e branches,branches,branches,branches,branches,branches,branches,branches,instructions -- sleep 0.1 2>/dev/null"
    } else {
        "guest-tool perf-hold branches,instructions -- sleep 0.1 2>/dev/null"
    }
}

/// Both workloads by both ways of counting, each straight after `prelude`.
fn count_everything(guest: &mut Session, prelude: &str) -> Result<()> {
    for workload in [LOOP, MISSES] {
        guest.ok(prelude)?;
        workload.program_and_read(guest)?;
        guest.ok(prelude)?;
        workload.watch(guest)?;
    }
    Ok(())
}

fn beside_the_watchdog(guest: &mut Session) -> Result<()> {
    count_everything(guest, "grep -q 1 /proc/sys/kernel/nmi_watchdog")
}

fn after_a_system_wide_perf(guest: &mut Session) -> Result<()> {
    count_everything(guest, system_wide_perf(guest))
}

fn with_the_watchdog_stopped(guest: &mut Session) -> Result<()> {
    count_everything(guest, "watchdog 1; watchdog 0")
}

fn on_cpus_that_run_at_the_same_time(guest: &mut Session) -> Result<()> {
    beside_the_watchdog(guest)
}

fn list_program_watch(guest: &mut Session) -> Result<()> {
    says(&guest.ok("pmuctl list-events | grep L1D_CACHE_LD")?, &["I_STATE"])?;
    let workload = Workload { event: "L1D_CACHE_LD.I_STATE", ..MISSES };
    guest.ok("pmuctl program L1D_CACHE_LD.I_STATE")?;
    let selects = [guest.rdmsr(1, 0x186)?, guest.rdmsr(1, 0x187)?];
    ensure!(selects.contains(&0x43_0140), "no select holds event 40, unit mask 01, for both rings");
    let [counts] = guest.watching("", &workload.on(1))?;
    workload.is_in(guest, "watch", &counts)?;
    says(&guest.ok("pmuctl watch -n 1")?, &["L1D_CACHE_LD.I_STATE"])
}

fn agrees(guest: &mut Session, peer: fn(&mut Session, &Workload) -> Result<u64>) -> Result<()> {
    for workload in [LOOP, MISSES] {
        let theirs = peer(guest, &workload)?;
        let ours = workload.program_and_read(guest)?;
        guest.near(&format!("the peer {theirs}, pmuctl"), ours, theirs)?;
    }
    Ok(())
}

fn perf_agrees(guest: &mut Session) -> Result<()> {
    agrees(guest, perf)
}

fn likwid_agrees(guest: &mut Session) -> Result<()> {
    agrees(guest, likwid)
}

fn watch_uses_rdpmc_and_writes_nothing_per_interval(guest: &mut Session) -> Result<()> {
    // The first run takes the zeroing that stopping the watchdog leaves pending.
    guest.ok("watchdog 0; pmuctl watch --backend msr instructions -I 10ms -n 1")?;
    let mut writes = Vec::new();
    for intervals in [5, 105] {
        let watch = format!("pmuctl watch --backend msr --format csv instructions -I 20ms -n {intervals} >/tmp/rows");
        let output = guest.exits(0, &format!("guest-tool tally -- {watch}; head -n 12 /tmp/rows"))?;
        Counts::parse(&output.stdout)?.all(|row| &row.method, "rdpmc")?;
        let (reads, written) =
            (named_number(&output.stderr, "user-rdpmc")?, named_number(&output.stderr, "msr-writes")?);
        guest.figure(format!("{intervals} intervals: {reads} rdpmc, {written} MSR writes"));
        ensure!(reads >= intervals * u64::from(guest.machine.cpus), "too few rdpmc instructions");
        writes.push(written);
    }
    ensure!(writes[1] <= writes[0], "MSR writes grew from {} to {}", writes[0], writes[1]);
    Ok(())
}
