//! The awkward guests and workloads are what they claim, by the word of perf and the kernel. pmuctl plays no part.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};

use crate::check::{Check, XEON, check};
use crate::session::{Session, says};
use crate::table::{hexadecimal, perf_total};

pub fn checks() -> Vec<Check> {
    vec![
        check!(precise_samples_name_the_instruction, ["skylake"]),
        check!(an_event_without_pebs_never_fires, ["skylake"]),
        check!(precise_loads_have_a_source_and_a_time, ["skylake"]),
        check!(siblings_halve_the_counters, ["haswell"]),
        check!(firmware_holds_the_fixed_counters, ["xeon-e5440", "haswell"]).firmware().kernel("nmi_watchdog=0"),
        check!(twenty_cpus_count, XEON).cpus(20),
        check!(isolated_cpus_are_left_alone, XEON).cpus(4).kernel("isolcpus=2,3 nohz_full=3"),
        check!(aperf_and_mperf_follow_the_cycles, ["xeon-e5440", "skylake", "zen4"]),
        check!(a_real_time_hog_misses_and_keeps_its_cpu, XEON),
        check!(a_relay_takes_its_faults, XEON),
        check!(a_thread_outlives_the_main_one, XEON),
    ]
}

impl Check {
    /// Boots with firmware that counts on fixed counters 1 and 2.
    pub fn firmware(mut self) -> Self {
        self.setup.firmware = true;
        self
    }

    /// Boots with this many CPUs.
    pub fn cpus(mut self, count: u32) -> Self {
        self.setup.cpus = Some(count);
        self
    }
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

fn siblings_halve_the_counters(guest: &mut Session) -> Result<()> {
    says(
        &guest.ok("grep -E 'Performance Events|erratum' /run/boot.log")?,
        &["Haswell events", "worked around, HT is on"],
    )?;
    let siblings = guest.ok("cat /sys/devices/system/cpu/cpu*/topology/thread_siblings_list")?;
    ensure!(siblings == "0-1\n0-1\n2-3\n2-3\n");
    // Events 0xD0 to 0xD3 leak into the sibling, so beside them Linux gives a CPU two counters.
    for (group, runs) in [("r81d0,r82d0", true), ("r81d0,r82d0,r01d1", false), ("r0151,r00c4,r0e08", true)] {
        let report = guest.exits(0, &format!("perf stat -x, -e '{{{group}}}:u' guest-tool misses 100000"))?.stderr;
        ensure!(report.contains("<not counted>") != runs && !report.contains("<not supported>"), "{group}");
    }
    Ok(())
}

fn firmware_holds_the_fixed_counters(guest: &mut Session) -> Result<()> {
    says(&guest.ok("grep 'Firmware Bug' /run/boot.log")?, &["corrupted hw-PMU resources (MSR 38d is 330)"])?;
    ensure!(guest.rdmsr(1, 0x38d)? == 0x330 && guest.rdmsr(1, 0x38f)? >> 32 & 0b110 == 0b110);
    for counter in [0x30a, 0x30b] {
        let before = guest.rdmsr(1, counter)?;
        guest.ok("on 1 loop 100000000")?;
        ensure!(guest.rdmsr(1, counter)? >= before + 100_000_000, "{counter:#x} stands still");
    }
    Ok(())
}

fn counts_the_loop_on(guest: &mut Session, cpu: u32) -> Result<()> {
    let script = format!("perf stat -x, -C {cpu} -e instructions:u taskset -c {cpu} guest-tool loop 100000000");
    let report = guest.exits(0, &script)?.stderr;
    guest.near("instructions:u", perf_total(&report), 100_000_000)
}

fn twenty_cpus_count(guest: &mut Session) -> Result<()> {
    ensure!(guest.ok("cat /sys/devices/system/cpu/online")? == "0-19\n");
    counts_the_loop_on(guest, 19)
}

fn isolated_cpus_are_left_alone(guest: &mut Session) -> Result<()> {
    let sets =
        guest.ok("cd /sys/devices/system/cpu; cat isolated nohz_full; grep Cpus_allowed_list /proc/self/status")?;
    ensure!(sets == "2-3\n3\nCpus_allowed_list:\t0-1\n");
    counts_the_loop_on(guest, 2)
}

fn aperf_and_mperf_follow_the_cycles(guest: &mut Session) -> Result<()> {
    guest.ok("grep -q aperfmperf /proc/cpuinfo")?;
    let read = "guest-tool rdmsr 1 0xe7; guest-tool rdmsr 1 0xe8";
    let output = guest.exits(
        0,
        &format!("perf stat -x, -C 1 -e cycles sh -c '{read}; taskset -c 1 guest-tool chase 30000000; {read}'"),
    )?;
    let reads: Vec<_> = output.stdout.lines().map(hexadecimal).collect::<Result<_>>()?;
    // A guest has no turbo, so both clocks are the same.
    guest.near("MPERF", reads[2] - reads[0], perf_total(&output.stderr))?;
    guest.near("APERF", reads[3] - reads[1], perf_total(&output.stderr))
}

fn a_real_time_hog_misses_and_keeps_its_cpu(guest: &mut Session) -> Result<()> {
    // The policy and the CPU are fields 41 and 39 of its `stat`.
    let look = "awk '{ print $41, $39 }' /proc/$!/stat; grep ^voluntary /proc/$!/status";
    let script = format!("guest-tool fifo 1 hog 4000000 500 & sleep 0.3; {look}; sleep 1; {look}; kill $!");
    guest.ok(&format!("cat >hog.sh <<'END'\n{script}\nEND"))?;
    let output = guest.exits(0, "taskset -c 0 perf stat -x, -C 1 -e r0f45:u sh hog.sh; rm hog.sh")?;
    let lines: Vec<_> = output.stdout.lines().collect();
    ensure!(lines.len() == 4 && lines[0] == "1 1" && lines[..2] == lines[2..]);
    guest.near("L1D misses", perf_total(&output.stderr), 4_000_000)
}

fn a_relay_takes_its_faults(guest: &mut Session) -> Result<()> {
    for script in ["guest-tool relay 50 1000", "guest-tool relay 50 1000 go & sleep 0.05; : >go; wait; rm go"] {
        let report = guest.exits(0, &format!("perf stat -x, -e page-faults sh -c '{script}'"))?.stderr;
        guest.near("page faults", perf_total(&report), 50_000)?;
    }
    Ok(())
}

fn a_thread_outlives_the_main_one(guest: &mut Session) -> Result<()> {
    let script = "guest-tool leaderless & sleep 0.5; grep -q zombie /proc/$!/status && kill $!";
    let ranked = samples(guest, &format!("-e instructions:u -c 100000 sh -c '{script}'"), "ip,sym")?;
    says(&ranked[0].1, &["outlive_main"])
}
