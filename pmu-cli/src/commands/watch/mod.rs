//! `pmuctl watch`: on the screen, or as a block, CSV or JSON for each interval.

mod replay;
mod watched;

use anyhow::Result;
use pmu_core::Error;
use pmu_view::screen::{self, Ending, Feed};

use crate::args::{Common, Counted, Format, Watch};
use crate::host::Host;
use crate::live::Live;
use crate::output::{CountWriter, Counts, Sink, note};
use crate::signals::Signals;
use watched::Watched;

const WITHOUT_PMU: &str = "page-faults,major-faults,context-switches,cpu-migrations";

pub fn run(common: &Common, args: &Watch) -> Result<()> {
    if let Some(path) = &args.replay {
        return replay::run(common, args, path);
    }
    let host = Host::open(common)?;
    host.note_missing_table();
    let sink = Sink::open(common)?;
    let signals = Signals::catch()?;
    let (counted, interval) = (args.all_counted(), args.timing.interval_or_default());
    let is_for_a_person = sink.width.is_some() && common.format == Format::Table && !host.is_simulated();
    match Live::start(&host, &counted, interval) {
        Err(error) if is_for_a_person && matches!(error.downcast_ref(), Some(Error::NoPmu(_))) => {
            let events = vec![WITHOUT_PMU.to_owned()];
            let args = Watch { bare_events: events, counted: Counted::default(), ..args.clone() };
            // If that fails too, the missing PMU is still the thing to know.
            let Ok(mut live) = Live::start(&host, &args.all_counted(), interval) else { return Err(error) };
            let error = crate::hints::error(&error);
            live.add_notice(format!("only the kernel's own events can be shown, and no cache or TLB miss: {error}"));
            show(&host, &args, live, sink, &signals)
        }
        live => show(&host, args, live?, sink, &signals),
    }
}

/// Shows each interval until the count is reached, the user quits or a signal comes, and then restores.
pub fn show(host: &Host<'_>, args: &Watch, live: Live, mut sink: Sink, signals: &Signals) -> Result<()> {
    let is_on_screen = wants_screen(host.common, args);
    let mut watched = Watched::new(host, args, live, signals, is_on_screen)?;
    if !is_on_screen {
        let printed = print(host.common, args, &mut watched, &mut sink, signals);
        // A closed pipe is no reason to leave a recording without its end.
        return watched.finish().and(printed);
    }
    let ending = screen::run(&mut watched, args.timing.count);
    // Before anything is printed, since that waits for the terminal.
    watched.finish()?;
    print_ending(host.common, &watched, ending?, &mut sink)
}

fn wants_screen(common: &Common, args: &Watch) -> bool {
    !args.plain && has_screen(common)
}

pub fn has_screen(common: &Common) -> bool {
    common.format == Format::Table && common.output.is_none() && screen::is_available()
}

/// The screen takes its text with it, so its notices and the last of `-n` intervals are printed.
fn print_ending(common: &Common, feed: &impl Feed, ending: Ending, sink: &mut Sink) -> Result<()> {
    if feed.should_stop() {
        return Ok(());
    }
    ending.notices.iter().for_each(note);
    let Some(last) = ending.last else { return Ok(()) };
    sink.write(&CountWriter::new(common).format(&Counts::per_cpu(feed.sheet(), &last))?)
}

fn print(common: &Common, args: &Watch, watched: &mut Watched<'_>, sink: &mut Sink, signals: &Signals) -> Result<()> {
    let mut writer = CountWriter::new(common);
    let mut remaining = args.timing.count.unwrap_or(u64::MAX);
    while remaining > 0 && !watched.should_stop() {
        watched.take_notices().iter().for_each(note);
        signals.sleep(watched.due_in())?;
        if let Some(snapshot) = watched.advance()? {
            sink.write_unless_stopped(&writer.format(&Counts::per_cpu(watched.sheet(), &snapshot))?, signals)?;
            remaining -= 1;
        }
    }
    watched.take_notices().iter().for_each(note);
    Ok(())
}
