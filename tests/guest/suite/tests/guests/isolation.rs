//! Isolated CPUs, tickless ones, and CPUs that a real-time task never leaves.

use anyhow::{Result, ensure};

use crate::check::{Check, XEON, check};
use crate::counts::{LOOP, MISSES, READ};
use crate::session::{Session, says};
use crate::table::{Counts, csv_rows};

const ISOLATED: &str = "isolcpus=2,3 nohz_full=3";
/// Defines `unthrottle CPU`, which takes away the share of each second that ordinary tasks get there
/// beside a real-time one. Linux 6.12 may log a warning of its own at that write, which is dropped.
const UNTHROTTLE: &str = "unthrottle() {
    grep -q debugfs /proc/mounts && return
    echo -1 >/proc/sys/kernel/sched_rt_runtime_us; mount -t debugfs none /sys/kernel/debug
    echo 0 >/sys/kernel/debug/sched/fair_server/cpu$1/runtime; dmesg -c >/dev/null
}";

pub fn checks() -> Vec<Check> {
    vec![
        check!(an_isolated_cpu_is_part_of_the_machine, XEON).cpus(4).kernel(ISOLATED),
        check!(a_real_time_task_is_counted_on_time, XEON).cpus(4).kernel(ISOLATED),
        check!(a_cpu_that_is_taken_mid_watch_keeps_its_rows, XEON).cpus(4).kernel(ISOLATED),
        check!(what_cannot_be_done_on_an_occupied_cpu_is_refused, XEON).cpus(4).kernel(ISOLATED),
        check!(a_tickless_cpus_task_is_never_switched_out, XEON).cpus(4).kernel(ISOLATED),
        check!(no_command_waits_for_the_lowest_cpu, ["alderlake"]),
        check!(a_cpu_that_comes_online_is_not_left_out_in_silence, XEON),
        check!(hotplug_is_not_taken_for_a_missing_driver, XEON).in_parallel(),
    ]
}

fn an_isolated_cpu_is_part_of_the_machine(guest: &mut Session) -> Result<()> {
    for options in ["-a --backend msr", "-a --backend perf", "-C 2", "-C 2 --read device"] {
        let script = format!("pmuctl stat {options} --format csv -o out -e {} -- {}; cat out", LOOP.event, LOOP.on(2));
        let counts = guest.counts(&script)?;
        guest.near(options, counts.cpu(2).exact()?, LOOP.size)?;
    }
    Ok(())
}

/// Fails unless CPU `cpu` has `count` rows, each before the next is due. The emulator runs one CPU at a
/// time, so the interrupts to a busy one can make a row 0.2 s late.
fn is_on_time(csv: &str, cpu: u32, count: usize, interval: f64) -> Result<()> {
    #[derive(serde::Deserialize)]
    struct Timed {
        time: f64,
        cpu: u32,
    }
    let times: Vec<f64> = csv_rows::<Timed>(csv)?.iter().filter(|row| row.cpu == cpu).map(|row| row.time).collect();
    let is_prompt = |(nth, time): (u32, &f64)| (time - f64::from(nth) * interval).abs() < interval;
    ensure!(times.len() == count && (1..).zip(&times).all(is_prompt), "rows at {times:?}");
    Ok(())
}

fn a_real_time_task_is_counted_on_time(guest: &mut Session) -> Result<()> {
    let before = guest.registers()?;
    let output = guest.exits(
        0,
        &format!(
            // The misses come once the first row is out, so that all of them fall within the watch.
            "{UNTHROTTLE}; unthrottle 2; guest-tool fifo 2 hog {} on-signal & hog=$!; sleep 0.2
            pmuctl program L1D_CACHE_LD.I_STATE >&2; pmuctl watch --format csv -I 500ms -n 6 -o rows &
            until [ -s rows ]; do sleep 0.1; done; kill -USR1 $hog; wait $!; cat rows; rm rows
            {READ} >totals; pmuctl clear; guest-tool dump >registers; kill $hog",
            MISSES.size
        ),
    )?;
    says(&output.stderr, &["no time on CPU 2", "restored"])?;
    is_on_time(&output.stdout, 2, 6, 0.5)?;
    guest.near("watch", Counts::parse(&output.stdout)?.cpu(2).exact()?, MISSES.size)?;
    let totals = guest.counts("cat totals")?;
    guest.near("read", totals.cpu(2).exact()?, MISSES.size)?;
    let while_occupied = crate::table::Registers::parse(&guest.ok("cat registers; rm totals registers")?)?;
    before.compare(&while_occupied, |msr| guest.silicon.kernel_bits(msr))
}

fn a_cpu_that_is_taken_mid_watch_keeps_its_rows(guest: &mut Session) -> Result<()> {
    let before = guest.registers()?;
    let csv = guest.ok(&format!(
        "{UNTHROTTLE}; unthrottle 2; (sleep 0.7; exec guest-tool fifo 2 hog {} 300) &
        pmuctl watch --format csv -I 500ms -n 5 {}; kill $!",
        MISSES.size, MISSES.event
    ))?;
    is_on_time(&csv, 2, 5, 0.5)?;
    let rows = Counts::parse(&csv)?.cpu(2);
    ensure!(rows.0[0].method == "rdpmc" && rows.0[4].method == "device");
    guest.near("watch", rows.exact()?, MISSES.size)?;
    guest.restored(&before)
}

fn what_cannot_be_done_on_an_occupied_cpu_is_refused(guest: &mut Session) -> Result<()> {
    let before = guest.registers()?;
    let beside = |line| {
        format!("{UNTHROTTLE}; unthrottle 2; guest-tool fifo 2 spin & sleep 0.2; trap 'kill $!' EXIT; pmuctl {line}")
    };
    guest.refuses(125, &beside("stat -C 2 --pin 2 -e branches -- true"), &["must run on CPU 2"])?;
    guest.refuses(5, &beside("program --stop-watchdog branches"), &["cannot switch the NMI watchdog"])?;
    says(&guest.ok(&beside("doctor"))?, &["on CPUs 2-3: the test cannot run there"])?;
    guest.restored(&before)
}

fn a_tickless_cpus_task_is_never_switched_out(guest: &mut Session) -> Result<()> {
    // Kernel threads that are bound to the CPU switch it out now and then, but not at each of 12 samples.
    for (cpu, options) in [(3, ""), (2, "--read device")] {
        let switches = "awk '/^nonvoluntary/ { print $2 }' /proc/$!/status";
        let output = guest.exits(
            0,
            &format!(
                "taskset -c {cpu} guest-tool spin & sleep 0.2; before=$({switches})
                pmuctl watch {options} --format csv -I 200ms -n 12 instructions; echo $(($({switches}) - before)) >&2; kill $!"
            ),
        )?;
        Counts::parse(&output.stdout)?.cpu(cpu).all(|row| &row.method, "device")?;
        ensure!(output.stderr.lines().last().unwrap_or_default().parse::<u32>()? <= 3);
    }
    Ok(())
}

fn no_command_waits_for_the_lowest_cpu(guest: &mut Session) -> Result<()> {
    let script = format!(
        "taskset -p -c 1-3 $$ >&2; taskset -p -c 1-3 $PPID >&2; {UNTHROTTLE}; unthrottle 0; guest-tool fifo 0 spin & sleep 0.2
        taskset -c 0-3 pmuctl program instructions:u >&2; sleep 0.2; taskset -c 0-3 pmuctl read --format csv; pmuctl clear; kill $!
        taskset -p -c 0-3 $PPID >&2"
    );
    ensure!(guest.counts(&script)?.cpu(0).exact()? > 1_000_000);
    Ok(())
}

fn a_cpu_that_comes_online_is_not_left_out_in_silence(guest: &mut Session) -> Result<()> {
    for backend in ["msr", "perf"] {
        let stat = format!("pmuctl stat -a --total --backend {backend} --format csv -o out -e instructions");
        let output = guest
            .exits(0, &format!("online 1 0; {stat} -- sh -c 'echo 1 >/sys/devices/system/cpu/cpu1/online'; cat out"))?;
        says(&output.stderr, &["CPU 1 came online"])?;
        Counts::parse(&output.stdout)?.cpu("all").all(|row| &row.state, "at-least")?;
    }
    Ok(())
}

fn hotplug_is_not_taken_for_a_missing_driver(guest: &mut Session) -> Result<()> {
    let messages = guest.ok("(for i in $(seq 12); do online 3 0; online 3 1; done; : >done) &
        until [ -e done ]; do pmuctl watch --backend msr -n 1 -I 1 branches 2>&1 >/dev/null || :; done; rm done")?;
    ensure!(["driver", "container"].iter().all(|cause| !messages.contains(cause)));
    let missing = "mv /dev/cpu/1/msr /dev/cpu/1/gone; status=0; pmuctl program branches || status=$?
        mv /dev/cpu/1/gone /dev/cpu/1/msr; exit $status";
    guest.refuses(3, missing, &["is loaded, but there is no /dev/cpu/1/msr"]).map(drop)
}
