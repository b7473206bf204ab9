//! What this host permits, and whether it counts correctly, as data.

mod known_answers;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use known_answers::known_answers;

use crate::backend::msr::{CounterTest, Driver, Owner, Verdict, write_ban};
use crate::backend::require_pmu;
use crate::cpu::{CpuSet, Processor};
use crate::error::{Absence, Denial, Error, ErrorKind, Result};
use crate::machine::{Machine, RdpmcRefusal, Setting};

/// How a check came out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// It works.
    Ok,
    /// It works, with a limit worth knowing.
    Warning,
    /// It keeps the direct-register backend from counting.
    Failed(ErrorKind),
    /// An earlier failure prevented it.
    Skipped,
}

/// One thing that was checked.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Check {
    /// What was checked.
    pub name: &'static str,
    /// How it came out.
    pub outcome: Outcome,
    /// What was found.
    pub detail: String,
    /// The smallest change that mends it.
    pub fix: Option<String>,
}

/// An outcome, its detail and its fix.
type Finding = (Outcome, String, Option<String>);

fn fine(detail: impl Into<String>) -> Finding {
    (Outcome::Ok, detail.into(), None)
}

fn warning(detail: impl Into<String>, fix: &str) -> Finding {
    (Outcome::Warning, detail.into(), Some(fix.to_owned()).filter(|fix| !fix.is_empty()))
}

fn skipped(detail: &str) -> Finding {
    (Outcome::Skipped, detail.to_owned(), None)
}

/// Every error's message is its cause, a semicolon and its fix.
fn failure(error: &Error) -> Finding {
    let message = error.to_string();
    let (detail, fix) =
        message.split_once("; ").map_or((&*message, None), |(detail, fix)| (detail, Some(fix.to_owned())));
    (Outcome::Failed(error.kind()), detail.to_owned(), fix)
}

/// Checks the host, and then each free counter of `cpus`, which takes MSR writes.
pub fn diagnose(machine: &Arc<dyn Machine>, processor: &Processor, cpus: &CpuSet) -> Result<Vec<Check>> {
    let opened = Driver::open(machine.clone(), processor);
    let ban = write_ban(&**machine);
    let has_pmu = require_pmu(&**machine, processor).is_ok();
    let setting = |setting| machine.setting(setting);
    let not_needed = || skipped("not needed without a PMU");
    let mut findings: Vec<(&'static str, Finding)> = Vec::new();

    findings.push((
        "pmu",
        match &opened {
            Err(error @ Error::NoPmu(_)) => failure(error),
            _ => {
                let describe = |pmu: &crate::pmu::Pmu| {
                    format!(
                        "{} general and {} fixed counters of {} bits",
                        pmu.general_counters(),
                        pmu.fixed_counters(),
                        pmu.counter_width()
                    )
                };
                let counters: Vec<String> = processor.pmus().iter().map(describe).collect();
                fine(format!("{}: {}", processor.pmus()[0].microarchitecture, counters.join("; ")))
            }
        },
    ));
    findings.push((
        "hypervisor",
        match processor.identity().hypervisor {
            true => warning("this is a virtual machine: each access traps, and the host may filter events", ""),
            false => fine("none"),
        },
    ));
    findings.push((
        "driver",
        match &opened {
            _ if !has_pmu => not_needed(),
            Err(error @ Error::Denied(Denial::NoDriver(_) | Denial::NoNode(_))) => failure(error),
            _ => fine("the msr driver is loaded"),
        },
    ));
    findings.push((
        "permissions",
        match &opened {
            _ if !has_pmu => not_needed(),
            Err(Error::Denied(Denial::NoDriver(_) | Denial::NoNode(_))) => skipped("there is no device to open"),
            Err(Error::NoPmu(_)) | Ok(_) => fine("the msr devices open"),
            Err(error) => failure(error),
        },
    ));
    for (name, denial, file, allowed) in [
        ("lockdown", Denial::Lockdown, Setting::Lockdown, "off"),
        ("allow_writes", Denial::WritesOff, Setting::AllowWrites, "MSR writes are allowed"),
    ] {
        let is_off = denial == Denial::WritesOff && setting(file).is_some_and(|value| value == "off");
        findings.push((
            name,
            match setting(file) {
                _ if !has_pmu => not_needed(),
                _ if ban == Some(denial) || is_off => failure(&denial.into()),
                Some(value) if value == "default" => warning(
                    "MSR writes are allowed, and the kernel logs them",
                    "to silence the log, write `on` to /sys/module/msr/parameters/allow_writes",
                ),
                Some(_) => fine(allowed),
                None => skipped("the setting is absent or unreadable"),
            },
        ));
    }
    findings.push((
        "taint",
        match has_pmu {
            true => warning(
                "any MSR write taints the kernel with `S` until it reboots",
                "where that matters, use --backend perf",
            ),
            false => not_needed(),
        },
    ));
    findings.push((
        "rdpmc",
        match setting(Setting::Rdpmc).as_deref() {
            _ if !has_pmu => not_needed(),
            Some("0") => warning(
                format!("{}, so counters are read through the msr device", RdpmcRefusal::SwitchedOff),
                "write 1 to /sys/bus/event_source/devices/cpu/rdpmc (cpu_core on a hybrid)",
            ),
            Some(value) => fine(format!("the setting is {value}")),
            None => skipped("the setting is absent, or only root may read it"),
        },
    ));
    findings.push((
        "perf_event_paranoid",
        match setting(Setting::PerfEventParanoid).and_then(|level| level.parse::<i32>().ok()) {
            None => warning("the kernel has no perf events, so neither --backend perf nor rdpmc works", ""),
            Some(level @ 3..) => {
                warning(format!("{level}: only root can count a process"), "sysctl kernel.perf_event_paranoid=2")
            }
            Some(2) => fine("2: users can count their own processes, in user mode"),
            Some(1) => fine("1: users can count their own processes"),
            Some(level) => fine(format!("{level}: users can count whole CPUs")),
        },
    ));
    findings.push((
        "watchdog",
        match has_pmu && machine.has_watchdog() {
            true => warning(
                "the NMI watchdog holds one counter on each CPU",
                "pass --stop-watchdog when you need that counter",
            ),
            false => fine("the NMI watchdog holds no counter"),
        },
    ));
    let online = machine.online_cpus().map_err(Error::CpuList)?;
    let outside = online.without(&machine.cpuset().map_err(Error::CpuList)?);
    findings.push((
        "cpuset",
        match outside.is_empty() {
            true => fine(format!("every online CPU ({online}) is allowed")),
            false => warning(format!("{} is outside your cpuset", outside.phrase()), "widen the cpuset to count there"),
        },
    ));

    match opened.ok().filter(|_| ban.is_none()).map(|driver| driver.self_test(cpus)) {
        None => findings.push(("counters", skipped("they cannot be programmed"))),
        Some(Err(error)) => findings.push(("counters", failure(&error))),
        Some(Ok(tests)) => findings.extend(summarise(&tests).into_iter().map(|finding| ("counters", finding))),
    }
    Ok(findings.into_iter().map(|(name, (outcome, detail, fix))| Check { name, outcome, detail, fix }).collect())
}

/// One finding for each verdict and set of CPUs.
fn summarise(tests: &[CounterTest]) -> Vec<Finding> {
    let mut by_counter: Vec<(Verdict, BTreeMap<_, CpuSet>)> = Vec::new();
    for test in tests {
        let position = by_counter.iter().position(|(verdict, _)| *verdict == test.verdict).unwrap_or_else(|| {
            by_counter.push((test.verdict, BTreeMap::new()));
            by_counter.len() - 1
        });
        by_counter[position].1.entry(test.counter).or_default().insert(test.cpu);
    }
    let mut findings = Vec::new();
    for (verdict, counters) in by_counter {
        let mut lines: Vec<(CpuSet, Vec<String>)> = Vec::new();
        for (counter, cpus) in counters {
            match lines.iter_mut().find(|(known, _)| *known == cpus) {
                Some((_, names)) => names.push(counter.to_string()),
                None => lines.push((cpus, vec![counter.to_string()])),
            }
        }
        for (cpus, names) in lines {
            let subject = format!("{} on {}", names.join(", "), cpus.phrase());
            findings.push(match verdict {
                Verdict::Exact => fine(format!("{subject}: counted a loop of known length within 1%")),
                Verdict::Advances => fine(format!("{subject}: advanced during the loop")),
                Verdict::Busy(owner @ Owner::Withheld(_)) => skipped(&format!("{subject}: {owner}")),
                Verdict::Busy(owner) => skipped(&format!("{subject}: in use ({owner})")),
                Verdict::Untestable => skipped(&format!("{subject}: no event with a known answer runs there")),
                Verdict::Occupied => {
                    skipped(&format!("{subject}: the test cannot run there without disturbing a task"))
                }
                Verdict::Unbacked => warning(
                    format!("{subject}: reads zero while all counters run, so pmuctl does not use it"),
                    "turn off the host's NMI watchdog, or whatever else counts there",
                ),
                Verdict::Dead => {
                    let (outcome, detail, fix) = failure(&Absence::NeverCounts.into());
                    (outcome, format!("{subject}: {detail}"), fix)
                }
                Verdict::Wrong { counted, expected } => (
                    Outcome::Failed(ErrorKind::NoPmu),
                    format!("{subject}: counted {counted} instructions in a loop of {expected}"),
                    Some("run it again on an idle machine; if it stays, trust no count from there".to_owned()),
                ),
            });
        }
    }
    findings
}
