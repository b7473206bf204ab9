//! The guests themselves, proved without pmuctl: by hand, with perf and with LIKWID.

use anyhow::{Result, ensure};

use crate::check::{Check, EACH_SCHEME, WITH_PERF, XEON, check, every};
use crate::counts::{LOOP, MISSES, likwid, perf};
use crate::session::{Session, says};
use crate::silicon::USER_INSTRUCTIONS;
use crate::table::named_number;

pub fn checks() -> Vec<Check> {
    vec![
        check!(output_and_status_come_back, XEON),
        check!(linux_finds_the_pmu, every()),
        check!(registers_written_by_hand_count_the_loop, every()),
        check!(a_kernel_event_counts_the_loop, EACH_SCHEME),
        check!(perf_counts_the_workloads, WITH_PERF),
        check!(perf_follows_the_crowd, XEON),
        check!(likwid_counts_the_workloads, XEON),
        check!(a_reserved_bit_faults, XEON),
        check!(rdpmc_needs_a_mapped_event, EACH_SCHEME),
        check!(the_watchdog_gets_its_nmi, EACH_SCHEME),
        // The kernel warns once a boot, so this must not share one with the other checks.
        check!(a_foreign_wrap_makes_the_kernel_warn, ["zen4"]).in_parallel(),
        check!(the_chase_misses_the_tlb_at_a_possible_clock, ["xeon-e5440", "opteron-k8"]),
        check!(the_chase_misses_the_tlb_on_the_hosts_clock, XEON).in_parallel(),
    ]
}

fn output_and_status_come_back(guest: &mut Session) -> Result<()> {
    let output = guest.exits(7, "seq 3000; echo complaint >&2; exit 7")?;
    ensure!(output.stdout.lines().eq((1..=3000).map(|number| number.to_string())) && output.stderr == "complaint\n");
    Ok(())
}

fn linux_finds_the_pmu(guest: &mut Session) -> Result<()> {
    let driver = match guest.machine.name {
        "xeon-e5440" => "Core2 events",
        "pentium-m" | "pentium-iii" => "p6 PMU driver",
        "core-duo" => "Core events",
        "haswell" => "Haswell events",
        "skylake" => "Skylake events",
        "alderlake" => "Alderlake Hybrid events",
        "zen3" | "zen4" => "Fam17h+ core perfctr",
        _ => "AMD PMU driver",
    };
    let log = guest.ok("grep -E 'Performance Events|NMI watchdog' /run/boot.log; test -c /dev/cpu/1/msr")?;
    says(&log, &[driver, "NMI watchdog: Enabled"])
}

fn registers_written_by_hand_count_the_loop(guest: &mut Session) -> Result<()> {
    let (select, counter) = (guest.silicon.select(1), guest.silicon.counter(1));
    // The P6 has no enable bit in its second select.
    let value = if guest.machine.name.starts_with("pentium") { 0x1_00c0 } else { USER_INSTRUCTIONS };
    guest.ok(&format!(
        "guest-tool wrmsr 1 {select:#x} {value:#x}; guest-tool wrmsr 1 {counter:#x} 0; {}; guest-tool wrmsr 1 {select:#x} 0",
        LOOP.on(1)
    ))?;
    let count = guest.rdmsr(1, counter)?;
    guest.near("instructions", count, LOOP.size)
}

fn a_kernel_event_counts_the_loop(guest: &mut Session) -> Result<()> {
    let report = guest.exits(0, &format!("guest-tool perf-hold branches -- {}", LOOP.on(1)))?.stderr;
    let branches = named_number(&report, "1 branches")?;
    // This event counts the kernel too.
    ensure!((LOOP.size / 2..LOOP.size / 2 * 11 / 10).contains(&branches), "{branches} branches");
    Ok(())
}

fn perf_counts_the_workloads(guest: &mut Session) -> Result<()> {
    for workload in [LOOP, MISSES] {
        let count = perf(guest, &workload)?;
        guest.near(workload.event, count, workload.size)?;
    }
    Ok(())
}

fn perf_follows_the_crowd(guest: &mut Session) -> Result<()> {
    let report = guest.exits(0, "perf stat -x, -e instructions:u -- guest-tool crowd 100000000")?.stderr;
    guest.near("instructions:u", crate::table::perf_total(&report), 100_000_000)
}

fn likwid_counts_the_workloads(guest: &mut Session) -> Result<()> {
    for workload in [LOOP, MISSES] {
        let count = likwid(guest, &workload)?;
        guest.near(workload.event, count, workload.size)?;
    }
    Ok(())
}

fn a_reserved_bit_faults(guest: &mut Session) -> Result<()> {
    guest.refuses(1, "guest-tool wrmsr 1 0x186 0x200000", &["Input/output error"]).map(drop)
}

fn rdpmc_needs_a_mapped_event(guest: &mut Session) -> Result<()> {
    const KILLED_BY_SIGSEGV: u8 = 139;
    guest.exits(KILLED_BY_SIGSEGV, "guest-tool rdpmc 1")?;
    let tallies = guest.exits(0, "guest-tool tally -- guest-tool rdpmc 1 mapped")?.stderr;
    ensure!(named_number(&tallies, "user-rdpmc")? == 1);
    Ok(())
}

fn the_watchdog_gets_its_nmi(guest: &mut Session) -> Result<()> {
    let taken = "awk '$1 == \"NMI:\" { print $3 }' /proc/interrupts";
    let before: u64 = guest.ok(taken)?.trim().parse()?;
    let after: u64 = guest.ok(&format!("{}; {taken}", guest.silicon.watchdog_nmi()))?.trim().parse()?;
    ensure!(after > before, "no NMI arrived");
    Ok(())
}

/// The `kernel` topic's checks of Zen 4 pass by the absence of this warning.
fn a_foreign_wrap_makes_the_kernel_warn(guest: &mut Session) -> Result<()> {
    let wrap = "guest-tool wrmsr 1 0xc0010203 0xffffffffff00; guest-tool wrmsr 1 0xc0010202 0x4100c0; on 1 loop 1000";
    let nmi = guest.silicon.watchdog_nmi();
    let clean_up = "guest-tool wrmsr 1 0xc0010202 0; guest-tool wrmsr 1 0xc0000302 2";
    says(&guest.ok(&format!("{wrap}; {nmi}; {clean_up}; dmesg -c | grep WARNING:"))?, &["amd_pmu_v2_handle_irq"])
}

fn the_chase_misses_the_tlb_at_a_possible_clock(guest: &mut Session) -> Result<()> {
    const LOADS: u64 = 4_000_000;
    let output = guest.exits(
        0,
        &format!("cat /proc/uptime; guest-tool truth 1 -- taskset -c 1 guest-tool chase {LOADS}; cat /proc/uptime"),
    )?;
    guest.near("dtlb-misses", named_number(&output.stderr, "user-dtlb-misses")?, LOADS)?;

    let uptimes: Vec<f64> = output.stdout.split_whitespace().map(str::parse).collect::<Result<_, _>>()?;
    let cycles = named_number(&output.stderr, "user-cycles")? + named_number(&output.stderr, "kernel-cycles")?;
    let gigahertz = cycles as f64 / (uptimes[2] - uptimes[0]) / 1e9;
    let walking = named_number(&output.stderr, "user-walk-cycles")? as f64 / cycles as f64;
    guest.figure(format!("{gigahertz:.2} GHz, {:.0}% in page walks", walking * 100.0));
    ensure!(gigahertz < 4.0 && walking > 0.0 && walking < 1.0);
    Ok(())
}

fn the_chase_misses_the_tlb_on_the_hosts_clock(guest: &mut Session) -> Result<()> {
    the_chase_misses_the_tlb_at_a_possible_clock(guest)
}
