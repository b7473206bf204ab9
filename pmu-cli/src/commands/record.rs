//! `pmuctl record`.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use nix::sys::stat::fstat;
use pmu_core::backend::perf::{Rate, Sampler, Sampling, Target};
use pmu_core::event::{Event, Kind, split_list};
use pmu_core::{Absence, Error, machine::Machine};
use pmu_profile::Recorder;
use tempfile::{NamedTempFile, TempPath};

use crate::args::{Backend, Counted, DEFAULT_PROFILE, Record};
use crate::failure::usage;
use crate::host::Host;
use crate::launch::{has_ended, launch, mishaps, status_of};
use crate::output::{note, text::grouped};
use crate::signals::Signals;

/// A ring of the full 1 MiB holds this long even at the kernel's top rate with call stacks.
const DRAIN_PERIOD: Duration = Duration::from_millis(20);
const DEFAULT_FREQUENCY: u64 = 4_000;
/// The floor in the kernel's `perf_swevent_start_hrtimer`.
const SHORTEST_CLOCK_PERIOD: u64 = 10_000;

fn target(host: &Host<'_>, args: &Record) -> Result<Target> {
    let names_cpus = args.all_cpus || host.common.cpus.is_some();
    match (args.pids.is_empty(), names_cpus, args.command.is_empty()) {
        (false, true, _) => Err(usage("-p follows processes across CPUs; drop -C")),
        (false, false, _) => Ok(Target::Processes(args.pids.clone())),
        (true, true, _) => Ok(Target::Cpus(host.cpus()?)),
        (true, false, false) => Ok(Target::Commands),
        (true, false, true) => Err(usage("say what to record: `-- CMD`, `-p PID` or `-a`")),
    }
}

fn samples_a_clock(host: &Host<'_>, args: &Record) -> bool {
    let is_clock =
        |event: &str| ["cpu-clock", "task-clock"].iter().any(|clock| event.to_ascii_lowercase().starts_with(clock));
    let has_no_pmu = host.running().is_some_and(|machine| !machine.kernel_has_pmu());
    args.events.iter().flat_map(|list| split_list(list)).any(is_clock) || args.events.is_empty() && has_no_pmu
}

fn rate(host: &Host<'_>, args: &Record) -> Result<Rate> {
    const LIMIT: &str = "/proc/sys/kernel/perf_event_max_sample_rate";
    let most = fs::read_to_string(LIMIT).ok().and_then(|text| text.trim().parse().ok()).unwrap_or(u64::MAX);
    match (args.period, args.frequency) {
        (Some(period), _) if period < SHORTEST_CLOCK_PERIOD && samples_a_clock(host, args) => {
            note(format_args!(
                "the kernel samples a clock once in {SHORTEST_CLOCK_PERIOD} ns at most, so that is the period"
            ));
            Ok(Rate::Period(SHORTEST_CLOCK_PERIOD))
        }
        (Some(period), _) => Ok(Rate::Period(period)),
        (_, Some(frequency)) if frequency > most => {
            Err(usage(format!("the kernel allows at most {most} samples a second; lower -F, or raise {LIMIT}")))
        }
        (_, frequency) => Ok(Rate::Frequency(frequency.unwrap_or(DEFAULT_FREQUENCY).min(most))),
    }
}

/// The events that were asked for; else cycles, or the clock where there is no PMU.
fn open(host: &Host<'_>, machine: &dyn Machine, args: &Record, target: &Target, sampling: Sampling) -> Result<Sampler> {
    let sample = |events: &[Event]| Sampler::open(machine, &host.processor, events, target, sampling);
    let by_name = |name| Event::resolve(&host.processor, name).and_then(|event| sample(&[event]));
    if args.events.is_empty() {
        return Ok(match by_name("cycles") {
            Err(Error::NoPmu(Absence::NoInterrupt)) => {
                note("this machine's counters cannot interrupt, so cpu-clock is sampled");
                by_name("cpu-clock")?
            }
            Err(Error::NoPmu(_) | Error::Event { .. }) => {
                note("this machine cannot count cycles, so cpu-clock is sampled");
                by_name("cpu-clock")?
            }
            sampler => sampler?,
        });
    }
    let events = host.selection(&Counted { events: args.events.clone(), ..Counted::default() })?.events;
    if events.iter().any(|event| event.kind == Kind::Tsc) {
        return Err(usage("the time-stamp counter does not overflow; sample cpu-clock or ref-cycles"));
    }
    Ok(sample(&events)?)
}

/// The file to write, which is private since it has kernel addresses. Unless `path` is a device or
/// a link, it is a draft beside it, so that a command that cannot be started costs no profile.
fn create(path: &Path) -> io::Result<(File, Option<TempPath>)> {
    if fs::symlink_metadata(path).is_ok_and(|file| !file.is_file()) {
        return Ok((File::options().write(true).create(true).truncate(true).mode(0o600).open(path)?, None));
    }
    // Its own error would name the draft.
    let draft = NamedTempFile::new_in(path.parent().unwrap_or(path)).map_err(|error| io::Error::from(error.kind()))?;
    let (file, draft) = draft.into_parts();
    Ok((file, Some(draft)))
}

fn is_standard_output(file: &File) -> bool {
    let identity = |file: &dyn AsFd| fstat(file).ok().map(|file| (file.st_dev, file.st_ino));
    file.metadata().is_ok_and(|file| !file.file_type().is_char_device()) && identity(file) == identity(&io::stdout())
}

/// Gives the draft its name. An earlier profile is kept under another.
fn publish(draft: TempPath, path: &Path) -> io::Result<()> {
    if fs::metadata(path).is_ok_and(|file| file.len() > 0) {
        let mut old = path.as_os_str().to_owned();
        old.push(".old");
        fs::rename(path, old)?;
    }
    Ok(draft.persist(path)?)
}

fn running_processes() -> Vec<u32> {
    fs::read_dir("/proc")
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .collect()
}

/// Returns the command's exit status, or 0 without one.
pub fn run(host: &Host<'_>, args: &Record) -> Result<u8> {
    let machine = &**host.machine()?;
    if host.is_simulated() || host.common.backend == Backend::Msr {
        return Err(usage(
            "sampling takes the kernel's interrupts, so only the perf backend has it; drop --simulate and --backend msr. With no PMU, `-e page-faults` and the default still work",
        ));
    }
    let stacks = args.stacks || args.call_graph.is_some();
    let (target, sampling) = (target(host, args)?, Sampling { rate: rate(host, args)?, stacks });
    if let Target::Cpus(_) = &target {
        host.note_outside_cpuset();
    }
    let pin = host.pin(args.pin.as_ref())?;
    let signals = Signals::catch()?;
    let sampler = open(host, machine, args, &target, sampling)?;
    sampler.notices.iter().map(crate::hints::notice).for_each(note);
    for (name, _) in sampler.names.iter().zip(&sampler.precise).filter(|(_, precise)| !**precise) {
        note(format_args!("{name} is not sampled precisely here, so samples may skid past the instruction"));
    }

    let path = host.common.output.as_deref().unwrap_or(Path::new(DEFAULT_PROFILE));
    if path.as_os_str() == "-" {
        note("the profile goes to a file named -; for standard output, write -o /dev/stdout");
    }
    let unwritten = || format!("cannot write {}; what it has so far still opens", path.display());
    let (description, adopted) = match &target {
        Target::Cpus(cpus) => (cpus.phrase(), running_processes()),
        Target::Processes(pids) => {
            (format!("process {pids:?}").replace(['[', ']'], ""), pids.iter().map(|&pid| pid as u32).collect())
        }
        _ => (args.command.join(" ".as_ref()).to_string_lossy().into_owned(), Vec::new()),
    };
    let unwritable = |error| usage(format!("cannot write {}: {error}", path.display()));
    let (file, draft) = create(path).map_err(unwritable)?;
    if is_standard_output(&file) {
        // The command's output would land in the profile.
        nix::unistd::dup2_stdout(io::stderr())?;
    }
    let mut recorder = Recorder::new(file, sampler, sampling, description).with_context(unwritten)?;
    adopted.into_iter().try_for_each(|pid| recorder.adopt(pid)).with_context(unwritten)?;
    let mut command = (!args.command.is_empty()).then(|| launch(&args.command, pin.as_ref(), &[])).transpose()?;
    draft.map(|draft| publish(draft, path)).transpose().map_err(unwritable)?;
    let endings = loop {
        signals.sleep(DRAIN_PERIOD)?;
        recorder.drain().with_context(unwritten)?;
        let have_ended = || !args.pids.is_empty() && args.pids.iter().all(|&pid| has_ended(pid));
        let endings = match &mut command {
            Some(command) => command.follow(&signals, &mut false)?.map(|ending| vec![ending]),
            None => (signals.caught().is_some() || have_ended()).then(Vec::new),
        };
        if let Some(endings) = endings {
            break endings;
        }
    };
    recorder.caveats().with_context(unwritten)?.iter().chain(&mishaps(&endings)).for_each(note);
    let (samples, lost) = recorder.finish().with_context(unwritten)?;
    let lost = if lost == 0 { String::new() } else { format!(", and lost {}", grouped(lost)) };
    note(format_args!("wrote {} samples to {}{lost}", grouped(samples), path.display()));
    Ok(status_of(&endings))
}
