//! Counting where SMT siblings, firmware, perf or the watchdog leave little room.

use anyhow::{Result, ensure};

use crate::check::{Check, XEON, check};
use crate::counts::{LOOP, MISSES};
use crate::session::{Session, says};
use crate::table::csv_rows;

pub fn checks() -> Vec<Check> {
    vec![
        check!(two_groups_count_together, ["haswell", "pentium-m", "xeon-e5440"]),
        // In a boot of its own: tidying starts the watchdog, which overwrites firmware's control bits.
        check!(firmwares_counter_is_read_in_place, ["xeon-e5440", "haswell"]).firmware().kernel("nowatchdog"),
        check!(the_holder_of_perf_events_is_named, XEON),
        check!(a_region_that_does_not_fit_beside_the_watchdog_is_refused, ["pentium-m"]),
        check!(the_watchdog_stops_for_the_perf_backend_too, ["pentium-m", "xeon-e5440"]),
        check!(a_watchdog_that_is_switched_meanwhile_ends_up_stopped, XEON).in_parallel(),
    ]
}

#[derive(Debug, serde::Deserialize)]
struct Cell {
    cpu: String,
    event: String,
    value: Option<f64>,
    state: String,
}

fn stat(guest: &mut Session, options: &str, command: &str) -> Result<Vec<Cell>> {
    csv_rows(&guest.ok(&format!("pmuctl stat --format csv -o out {options} -- {command}; cat out; rm out"))?)
}

fn two_groups_count_together(guest: &mut Session) -> Result<()> {
    for target in ["", "-C 0,1 --backend perf", "-C 0,1 --backend msr"] {
        let cells = stat(guest, &format!("{target} -g cache,tlb"), "taskset -c 1 guest-tool misses 60000000")?;
        let of_work = || cells.iter().filter(|cell| cell.cpu != "0");
        let starved =
            of_work().find(|cell| cell.event.contains("misses") && cell.value.is_none() && cell.state != "unsupported");
        ensure!(starved.is_none(), "{starved:?}");
        let misses = of_work().find(|cell| cell.event == "l1d-misses").and_then(|cell| cell.value).unwrap_or(0.0);
        guest.figure(format!("{target} l1d-misses {misses}"));
        ensure!((misses / 60e6 - 1.0).abs() < 0.15);
    }
    Ok(())
}

fn firmwares_counter_is_read_in_place(guest: &mut Session) -> Result<()> {
    let (before, count) = (guest.registers()?, guest.rdmsr(1, 0x30b)?);
    let cells = stat(guest, "-C 1 --backend msr -g overview -e cycles,ref-cycles", &LOOP.on(1))?;
    let value = |event| cells.iter().find(|cell| cell.event == event).and_then(|cell| cell.value).unwrap_or(0.0) as u64;
    // A guest has no turbo.
    guest.near("ref-cycles beside cycles", value("ref-cycles"), value("cycles"))?;
    ensure!(guest.rdmsr(1, 0x30b)? > count + LOOP.size);
    says(&guest.ok("pmuctl status")?, &["probably firmware"])?;
    guest.restored(&before)
}

fn the_holder_of_perf_events_is_named(guest: &mut Session) -> Result<()> {
    let status = guest.ok("perf stat -a -e branches -o /dev/null sh -c 'echo $PPID; pmuctl status'")?;
    says(&status, &[&format!("perf events of process {}", status.lines().next().unwrap_or_default())])
}

fn a_region_that_does_not_fit_beside_the_watchdog_is_refused(guest: &mut Session) -> Result<()> {
    guest.refuses(125, "pmuctl stat --regions -e FLOPS -- true", &["FLOPS", "--stop-watchdog"])?;
    guest.ok("pmuctl stat --regions --stop-watchdog -e FLOPS -- true").map(drop)
}

fn the_watchdog_stops_for_the_perf_backend_too(guest: &mut Session) -> Result<()> {
    let setting = "cat /proc/sys/kernel/nmi_watchdog";
    let two = format!("--stop-watchdog -e {},branches", MISSES.event);
    for options in ["", "--exact", "-a --backend perf", "-a --backend msr"] {
        let output = guest.exits(0, &format!("pmuctl stat {options} {two} -- {setting}; {setting}"))?;
        ensure!(output.stdout == "0\n1\n" && !output.stderr.contains("scaled"));
    }
    let counts = guest.counts(&format!("pmuctl watch --backend perf --format csv -n 1 -I 100 {two}"))?;
    counts.exact()?;
    ensure!(guest.ok(setting)? == "1\n");
    Ok(())
}

fn a_watchdog_that_is_switched_meanwhile_ends_up_stopped(guest: &mut Session) -> Result<()> {
    let fields = guest.ok("(until [ -e done ]; do pmuctl watch -n 1 -I 1 instructions >/dev/null 2>&1 || :; done) &
        for i in $(seq 20); do watchdog 1; watchdog 0; done; : >done; wait; rm done
        for cpu in 0 1 2 3; do guest-tool rdmsr $cpu 0x38d; done")?;
    ensure!(fields.lines().all(|field| crate::table::hexadecimal(field).is_ok_and(|field| field & 0xf0 == 0)));
    Ok(())
}
