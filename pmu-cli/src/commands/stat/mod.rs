//! `pmuctl stat`: what to count and how often, and the report.

mod measure;
mod regions;
mod runs;

use std::cmp::Reverse;
use std::io::IsTerminal;
use std::path::Path;

use anyhow::Result;
use pmu_core::backend::msr::WatchdogPause;
use pmu_core::backend::perf::{Target, sets};
use pmu_core::cpu::CpuSet;
use pmu_core::metric::{Group, GroupError, Selection};
use pmu_core::sheet::Grouping;
use pmu_core::snapshot::Snapshot;

use crate::args::{Backend, Format, Stat};
use crate::failure::{ignore_closed_pipe, usage};
use crate::host::Host;
use crate::launch::{mishaps, status_of};
use crate::live;
use crate::output::{CountWriter, Counts, Sink, note, text};
use crate::signals::Signals;
use measure::Measurer;

const DEFAULT_GROUP: &str = include_str!("default.toml");

/// The CPU for a command whose counts cannot follow it.
fn default_pin(host: &Host<'_>) -> Result<CpuSet> {
    // The inherited affinity leaves out isolated CPUs.
    let cpus = host.cpus()?.intersection(&host.machine()?.allowed_cpus()?);
    let core_type = |cpu| host.processor.core_type_of(cpu).unwrap_or(usize::MAX);
    // The highest, because the lowest takes the most interrupts, but not an E-core. A simulated
    // machine's highest may be idle.
    let best = cpus.iter().max_by_key(|&cpu| Reverse(core_type(cpu)));
    Ok(if host.is_simulated() { cpus.iter().next() } else { best }.into_iter().collect())
}

/// What the counts follow, and where the command is pinned.
fn target(host: &Host<'_>, args: &Stat) -> Result<(Target, Option<CpuSet>)> {
    let pin = host.pin(args.pin.as_ref())?;
    let on_registers = host.common.backend == Backend::Msr || host.is_simulated();
    let names_cpus = args.all_cpus || host.common.cpus.is_some();
    let (target, pin) = if !args.pids.is_empty() {
        if on_registers || names_cpus {
            return Err(usage(
                "-p follows processes across CPUs, which takes the perf backend; drop -C, --backend msr and --simulate",
            ));
        }
        (Target::Processes(args.pids.clone()), pin)
    } else if names_cpus || args.command.is_empty() {
        (Target::Cpus(host.cpus()?), pin)
    } else if on_registers {
        let cpus = pin.map_or_else(|| default_pin(host), Ok)?;
        note(format_args!(
            "the command is pinned to {}, and the msr backend counts the whole CPU: everything that runs there",
            cpus.phrase()
        ));
        (Target::Cpus(cpus.clone()), Some(cpus))
    } else {
        (Target::Commands, pin)
    };
    if host.is_simulated() && !args.command.is_empty() {
        note("the simulated CPUs run their own workloads; the command only sets the time");
    }
    Ok((target, pin.filter(|_| !host.is_simulated())))
}

fn selection(host: &Host<'_>, args: &Stat) -> Result<Selection> {
    if !args.counted.is_empty() {
        return host.selection(&args.counted);
    }
    let mut selection = Selection::default();
    match selection.add_group(&host.processor, &Group::parse(DEFAULT_GROUP, Path::new("default"))?) {
        Ok(()) | Err(GroupError::NotOffered(_)) => Ok(selection),
        Err(error) => Err(error.into()),
    }
}

fn grouping(args: &Stat, target: &Target) -> Result<Grouping> {
    let asked = [
        (args.per_core, Grouping::Core),
        (args.per_socket, Grouping::Socket),
        (args.per_core_type, Grouping::CoreType),
    ];
    match asked.into_iter().find(|(is_asked, _)| *is_asked) {
        Some(_) if !matches!(target, Target::Cpus(_)) => {
            Err(usage("totals per core, socket or core type are totals of CPUs; add -a"))
        }
        asked => Ok(asked.map_or(Grouping::Cpu, |(_, grouping)| grouping)),
    }
}

/// Stops the watchdog if asked to, until the result is dropped. That comes before any planning, which
/// counts on its counter, and after signals are caught, so that none can leave it stopped.
fn pause_watchdog(host: &Host<'_>, args: &Stat, _: &Signals) -> Result<Option<WatchdogPause>> {
    Ok(if args.counted.stop_watchdog { WatchdogPause::begin(host.machine()?, &host.processor)? } else { None })
}

/// Returns the command's exit status, or 0 without one.
pub fn run(host: &Host<'_>, args: &Stat) -> Result<u8> {
    host.note_missing_table();
    if args.regions {
        return regions::run(host, args);
    }
    let selection = selection(host, args)?;
    let (target, pin) = target(host, args)?;
    let grouping = grouping(args, &target)?;
    let mut sink =
        if args.command.is_empty() { Sink::open(host.common)? } else { Sink::open_or(host.common, std::io::stderr())? };
    let signals = &Signals::catch()?;
    let _pause = pause_watchdog(host, args, signals)?;
    let everything = || vec![(0..selection.events.len()).collect()];
    let sets: Vec<Vec<usize>> = if args.exact {
        sets(&**host.machine()?, &host.processor, &selection.events, &selection.bundles())
    } else {
        everything()
    };
    if sets.len() > 1 {
        note(format_args!("the events make {} sets, so the command runs once for each", sets.len()));
    }

    let mut writer = CountWriter::new(host.common);
    let mut sheet = None;
    let mut print = |names: &[String], snapshot: &Snapshot, runs: &[Snapshot]| {
        let sheet = sheet.get_or_insert_with(|| {
            let mut notices = Vec::new();
            let mut sheet = live::sheet(host, &selection, names, &mut notices);
            // Without a PMU, a calibration would not help.
            if host.running().is_some_and(|machine| machine.kernel_has_pmu()) {
                notices.iter().for_each(note);
            }
            if let (Target::Cpus(cpus), Some(machine), Grouping::Core | Grouping::Socket) =
                (&target, host.running(), grouping)
            {
                sheet.locate(&**machine, cpus);
            }
            sheet
        });
        match sink.write_unless_stopped(&writer.format(&Counts { sheet, snapshot, grouping, runs })?, signals) {
            Err(error) if !args.command.is_empty() => ignore_closed_pipe(error),
            written => written,
        }
    };

    let mut measurer = Measurer::new(host, args, &selection, &target, pin.as_ref(), signals);
    if args.timing.interval.is_some() || args.timing.count.is_some() {
        measurer.measure(&sets[0], &mut |names, snapshot| print(names, &snapshot, &[]))?;
        mishaps(&measurer.endings).iter().for_each(note);
        return Ok(status_of(&measurer.endings));
    }
    if args.command.is_empty() && std::io::stderr().is_terminal() {
        note(if args.pids.is_empty() { "counting until Ctrl-C" } else { "counting until the end or Ctrl-C" });
    }
    let mut runs = Vec::new();
    while runs.len() < args.repeat.unwrap_or(1) as usize && !measurer.was_interrupted {
        let mut parts = Vec::new();
        for set in &sets {
            if !measurer.was_interrupted {
                measurer.measure(set, &mut |_, snapshot| {
                    parts.push(snapshot);
                    Ok(())
                })?;
            }
        }
        // A run that was cut short would spoil the mean.
        if runs.is_empty() || !measurer.was_interrupted {
            runs.push(runs::side_by_side(&parts));
        }
    }
    let mean = runs::mean(&runs);
    print(&measurer.names, &mean, &runs)?;
    let shown = sheet.map_or_else(Vec::new, |sheet| sheet.supported_metrics(&sheet.rows(&mean, Grouping::Cpu)));
    let (mishaps, is_table) = (mishaps(&measurer.endings), host.common.format == Format::Table);
    // A table on stderr has them already.
    if !is_table || host.common.output.is_some() {
        mishaps.iter().for_each(note);
    }
    let mut notes: Vec<(&str, String)> = mishaps.into_iter().map(|mishap| ("Warning", mishap)).collect();
    for name in args.counted.groups.iter().filter(|_| !shown.is_empty() || selection.metrics.is_empty()) {
        notes.extend(host.group(name)?.note_for(&host.processor, &shown).map(|note| ("Note", note)));
    }
    for line in notes.into_iter().filter(|_| is_table) {
        sink.write(format!("\n{}", text::labelled(&[line], sink.width)).as_bytes()).or_else(ignore_closed_pipe)?;
    }
    Ok(status_of(&measurer.endings))
}
