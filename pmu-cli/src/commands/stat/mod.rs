//! `pmuctl stat`: measures, or opens an earlier run, and reports.

mod saved;

use std::io::{self, IsTerminal};

use anyhow::Result;
use pmu_core::measure::Progress;
use pmu_core::{Grouping, Run, Target};

use crate::args::{Common, Format, Stat};
use crate::failure::{ignore_closed_pipe, is_closed_pipe, usage};
use crate::host::Host;
use crate::output::{CountWriter, Sink, note, text, write_notices_as_json};
use crate::signals::Signals;
use crate::{exits, measuring};
use saved::Destination;

/// The file of `-o`, or else stdout, or stderr if stdout `is_taken` by the command or the saved run.
fn open_sink(common: &Common, is_taken: bool) -> Result<Sink> {
    if !is_taken {
        return Sink::open(common);
    }
    if common.is_json_without_file() {
        write_notices_as_json();
    }
    Sink::open_or(common, io::stderr())
}

/// Writes `warnings` and the run's notes below a table, and the warnings to stderr unless the table is there.
fn write_footer(common: &Common, sink: &mut Sink, run: &Run, warnings: &[String]) -> Result<()> {
    if common.format != Format::Table || common.output.is_some() {
        warnings.iter().for_each(note);
    }
    if common.format == Format::Table {
        let warnings = warnings.iter().map(|warning| ("Warning", warning.clone()));
        for line in warnings.chain(run.notes().iter().map(|note| ("Note", note.clone()))) {
            sink.write(format!("\n{}", text::labelled(&[line], sink.width)).as_bytes()).or_else(ignore_closed_pipe)?;
        }
    }
    Ok(())
}

/// Returns the command's exit status, or 0 without one.
pub fn run(host: &Host<'_>, args: &Stat) -> Result<u8> {
    let common = host.common;
    let destination = args.save.as_deref().map(Destination::check).transpose()?;
    if let Some(path) = &args.from {
        return saved::report(host, args, path, destination).map(|()| 0);
    }
    host.note_missing_table();
    let has_command = !args.target.command.is_empty();
    let target = measuring::target(common, &args.target)?.unwrap_or_else(Target::machine);
    let measurement = measuring::timed(measuring::measurement(host, target, &args.counted)?, args.timing);
    if args.grouping() != Grouping::Cpu && !measurement.counts_cpus() {
        return Err(usage("totals per core, socket or core type are totals of CPUs; add -a"));
    }
    let mut sink = open_sink(common, has_command || matches!(destination, Some(Destination::StandardOutput)))?;
    // Before anything is changed, so that no signal can leave it changed.
    let signals = Signals::catch()?;
    let measurement = measurement
        .repeats(args.repeat.unwrap_or(1))
        .exact(args.exact)
        .keep_intervals(destination.is_some())
        .signals(signals.clone());
    let is_periodic = args.timing.interval.is_some() || args.timing.count.is_some();
    if !has_command && !is_periodic && io::stderr().is_terminal() {
        note(if args.target.pids.is_empty() { "counting until Ctrl-C" } else { "counting until the end or Ctrl-C" });
    }

    let mut writer = CountWriter::new(common, args.grouping());
    let (is_saved, mut failure) = (destination.is_some(), None);
    let mut print = |run: &Run| match sink.write_unless_stopped(&writer.format(run)?, &signals) {
        // A command runs on to its end, and the run is still saved. A closed pipe is no failure.
        Err(error) if is_saved || is_closed_pipe(&error) => {
            failure = failure.take().or(ignore_closed_pipe(error).err());
            if !has_command {
                signals.raise_stop();
            }
            Ok(())
        }
        written => written,
    };
    let show = |progress: Progress<'_>| match progress {
        Progress::Notices(notices) => {
            measuring::tell(host, notices);
            Ok(())
        }
        Progress::Interval(run) | Progress::Remainder(run) => print(run),
        _ => Ok(()),
    };
    let run =
        if args.regions { measurement.run_regions(args.per_thread, show)? } else { measurement.run_with(show)? };

    // Each is tried, so that a failure of one does not lose the counts.
    let saved = destination.map_or(Ok(()), |destination| destination.save(&run));
    let warnings = exits::warnings(run.exits(), false);
    if is_periodic {
        warnings.iter().for_each(note);
    } else {
        print(&run)?;
        write_footer(common, &mut sink, &run, &warnings)?;
    }
    saved?;
    failure.map_or(Ok(exits::status(run.exits())), Err)
}
