//! Living beside the watchdog, perf, LIKWID and other pmuctl runs.

use anyhow::{Result, ensure};
use serde::Deserialize;

use crate::check::{Check, EACH_SCHEME, ONE_ENABLE, XEON, check, every};
use crate::counts::{LOOP, MISSES, READ, Workload};
use crate::session::Session;
use crate::table::{Counts, csv_rows, likwid_count, named_number};

pub fn checks() -> Vec<Check> {
    vec![
        check!(status_finds_the_watchdog, every()),
        check!(status_names_every_owner, ["opteron-k8"]),
        check!(cycles_count_beside_the_watchdog, every()),
        check!(another_tools_counter_is_left_alone, ["xeon-e5440", "opteron-k8", "zen4"]),
        check!(two_runs_count_side_by_side, ["xeon-e5440", "zen4"]),
        check!(the_watchdog_is_named_and_stops_only_on_request, ONE_ENABLE),
        check!(a_stolen_counter_is_lost_and_then_replaced, ["xeon-e5440", "opteron-k8", "zen4"]),
        check!(a_rewound_counter_is_lost, XEON),
        check!(perf_stat_started_mid_watch, ["xeon-e5440", "opteron-10h", "skylake", "zen4"]),
        check!(a_kernel_event_started_mid_watch, EACH_SCHEME),
        check!(likwid_started_mid_watch, XEON),
    ]
}

#[derive(Debug, Deserialize)]
struct Holding {
    cpu: u32,
    counter: String,
    owner: String,
}

/// The counters of CPU 1 that are not free, as `COUNTER: OWNER`.
fn holders(status: &str) -> Result<Vec<String>> {
    ensure!(status.starts_with("cpu,counter,control,event,owner"), "not the header of `status`");
    let held = csv_rows::<Holding>(status)?.into_iter().filter(|row| row.cpu == 1 && row.owner != "free");
    Ok(held.map(|row| format!("{}: {}", row.counter, row.owner)).collect())
}

fn status_finds_the_watchdog(guest: &mut Session) -> Result<()> {
    let counter = if guest.silicon == crate::silicon::Silicon::Architectural { "fixed1" } else { "0" };
    let held = holders(&guest.ok("pmuctl status --format csv")?)?;
    ensure!(held == [format!("{counter}: probably the NMI watchdog")], "{held:?}");
    let held = holders(&guest.ok("watchdog 0; pmuctl status --format csv")?)?;
    ensure!(held.is_empty(), "{held:?}");
    Ok(())
}

fn status_names_every_owner(guest: &mut Session) -> Result<()> {
    let output = guest.exits(
        0,
        "guest-tool wrmsr 1 0xc0010001 0x4300c2; pmuctl program instructions >/dev/null; start_watch l1d-misses
         echo watch $WATCH >&2; pmuctl status --format csv; stop_watch INT >/dev/null; guest-tool wrmsr 1 0xc0010001 0",
    )?;
    let watch = format!("pmuctl {}", named_number(&output.stderr, "watch")?);
    let held = holders(&output.stdout)?;
    ensure!(
        held.len() == 4
            && held[..2]
                == ["0: probably the NMI watchdog", "1: probably firmware or a tool that writes the registers"],
        "{held:?}"
    );
    crate::session::says(&held[2..].join("\n"), &[": program", &watch])
}

fn cycles_count_beside_the_watchdog(guest: &mut Session) -> Result<()> {
    let script = format!("pmuctl program --backend msr cycles:u >&2; guest-tool truth 1 -- {}; {READ}", LOOP.on(1));
    let output = guest.exits(0, &format!("{script}; grep -q 1 /proc/sys/kernel/nmi_watchdog"))?;
    let truth = named_number(&output.stderr, "user-cycles")?;
    let counted = Counts::parse(&output.stdout)?.cpu(1).exact()?;
    // Starting programs is rich in cache misses, so the commands around the loop weigh more here.
    ensure!((truth..truth * 11 / 10).contains(&counted), "{counted} cycles, where the loop took {truth}");
    Ok(())
}

fn another_tools_counter_is_left_alone(guest: &mut Session) -> Result<()> {
    let (select, counter) = (guest.silicon.select(1), guest.silicon.counter(1));
    guest.ok(&format!("guest-tool wrmsr 1 {select:#x} 0x4100c0; guest-tool rdpmc 1 mapped; on 1 rdpmc 1 mapped"))?;
    guest.ok(&format!("guest-tool wrmsr 1 {counter:#x} 0x70000000"))?;
    let before = guest.registers()?;
    MISSES.watch(guest)?;
    guest.restored(&before)?;
    ensure!(guest.rdmsr(1, counter)? > 0x7000_0000 + MISSES.size, "the other tool's counter was stopped or reset");
    guest.ok(&format!("guest-tool wrmsr 1 {select:#x} 0")).map(drop)
}

fn two_runs_count_side_by_side(guest: &mut Session) -> Result<()> {
    let before = guest.registers()?;
    let second = format!("pmuctl watch --backend msr --format csv {} -I 250ms -n 12 >/tmp/second &", MISSES.event);
    let script = format!("{second} sleep 0.5; {}; wait $!", MISSES.on(1));
    let [first] = guest.watching(MISSES.event, &script)?;
    MISSES.is_in(guest, "the first watch", &first)?;
    let second = guest.counts("cat /tmp/second")?;
    MISSES.is_in(guest, "the second watch", &second)?;
    guest.restored(&before)
}

fn the_watchdog_is_named_and_stops_only_on_request(guest: &mut Session) -> Result<()> {
    const SETTING: &str = "cat /proc/sys/kernel/nmi_watchdog";
    let before = guest.registers()?;
    guest.refuses(5, "pmuctl program --backend msr instructions l1d-misses", &["watchdog", "--stop-watchdog"])?;
    guest.restored(&before)?;

    let program = "pmuctl program --backend msr --stop-watchdog instructions:u l1d-misses:u >&2";
    let counts = guest.counts(&format!("{program}; {}; {READ}", LOOP.on(1)))?;
    LOOP.is_in(guest, "read", &counts)?;
    ensure!(guest.ok(&format!("{SETTING}; pmuctl clear >&2; {SETTING}"))? == "0\n1\n");
    guest.restored(&before)?;

    let [counts] = guest.watching(&format!("--stop-watchdog instructions:u {}", MISSES.event), &MISSES.on(1))?;
    MISSES.is_in(guest, "watch", &counts)?;
    ensure!(guest.ok(SETTING)? == "1\n");
    guest.restored(&before)
}

/// Watches while `trouble` runs, which includes one run of the workload on CPU 1. That run must be
/// counted whole or have an interval that is not `ok`, and a later run must be counted whole.
/// Returns the troubled intervals.
pub fn survives(guest: &mut Session, workload: &Workload, trouble: &str) -> Result<Counts> {
    let script = format!("{trouble}; intervals 3; mark; {}", workload.on(1));
    let [troubled, calm] = guest.watching(&format!("--total {}", workload.event), &script)?;
    match troubled.cpu(1).exact() {
        Ok(count) => ensure!(count >= workload.size * 99 / 100, "{count} was called exact"),
        Err(_) => ensure!(troubled.cpu("all").exact().is_err(), "a total that lacks a CPU was called exact"),
    }
    // The troublemaker's own work is counted too, but the count of another event would be far more.
    ensure!(troubled.cpu(1).sum() <= workload.size * 3 / 2, "someone else's count was shown as ours");
    workload.is_in(guest, "afterwards", &calm)?;
    Ok(troubled)
}

pub fn is_lost(troubled: &Counts) -> Result<()> {
    ensure!(troubled.cpu(1).has("lost"), "no interval was lost");
    Ok(())
}

/// A script that sets `$N` to the general counter of CPU 1 that a watch holds.
pub const FIND_OURS: &str =
    "N=$(pmuctl status --format csv | awk -F, '$1 == 1 && $5 ~ /^pmuctl/ { print $2 }'); test -n \"$N\"";

fn a_stolen_counter_is_lost_and_then_replaced(guest: &mut Session) -> Result<()> {
    let (first, step) = (guest.silicon.select(0), guest.silicon.select(1) - guest.silicon.select(0));
    let steal =
        format!("{FIND_OURS}; S=$(({first} + {step} * N)); echo $S >/tmp/stolen; guest-tool wrmsr 1 $S 0x4100c0");
    let troubled = survives(guest, &MISSES, &format!("{steal}; {}", MISSES.on(1)))?;
    is_lost(&troubled)?;
    troubled.cpu(0).exact()?;
    let select = guest.ok("guest-tool rdmsr 1 $(cat /tmp/stolen); guest-tool wrmsr 1 $(cat /tmp/stolen) 0")?;
    ensure!(select == "0x4100c0\n", "the clean-up did not spare the new owner");
    Ok(())
}

fn a_rewound_counter_is_lost(guest: &mut Session) -> Result<()> {
    let rewind = format!("{FIND_OURS}; {}; intervals 2; guest-tool wrmsr 1 $((0xc1 + N)) 0", MISSES.on(1));
    is_lost(&survives(guest, &MISSES, &rewind)?)
}

fn perf_stat_started_mid_watch(guest: &mut Session) -> Result<()> {
    let events = ["branches:u"; 6].join(",");
    let trouble = format!("perf stat -a -e {events} -- sh -c '{}; sleep 0.6' 2>/dev/null", MISSES.on(1));
    is_lost(&survives(guest, &MISSES, &trouble)?)
}

fn a_kernel_event_started_mid_watch(guest: &mut Session) -> Result<()> {
    let trouble = format!("guest-tool perf-hold branches -- sh -c '{}; sleep 0.6'", MISSES.on(1));
    survives(guest, &MISSES, &trouble).map(drop)
}

fn likwid_started_mid_watch(guest: &mut Session) -> Result<()> {
    let events = "INST_RETIRED_ANY_P:PMC0,BR_INST_RETIRED_ANY:PMC1";
    let trouble = format!("likwid-perfctr -f -M 0 -O -c 1 -g {events} late {} >/tmp/likwid", MISSES.on(1));
    is_lost(&survives(guest, &MISSES, &trouble)?)?;
    let instructions = likwid_count(&guest.ok("cat /tmp/likwid; watchdog 0")?, "INST_RETIRED_ANY_P")?;
    ensure!(instructions > MISSES.size * 2, "pmuctl took the counter back from LIKWID");
    Ok(())
}
