//! `pmuctl watch`: on the screen, or as a block, CSV or JSON for each interval.

mod feed;
mod recording;
mod replay;

use std::sync::Arc;

use anyhow::Result;
use pmu_core::measure::{Counting, Progress};
use pmu_core::metric::Metric;
use pmu_core::sheet::Sheet;
use pmu_core::{Error, Grouping, Measurement, Run};
use pmu_view::screen::{self, Ending, Feed};

use crate::args::{Common, EventArgs, Format, Watch};
use crate::host::Host;
use crate::output::{CountWriter, Sink, note};
use crate::signals::Signals;
use crate::{hints, measuring};
use feed::LiveFeed;
use recording::Recording;

const WITHOUT_PMU: &str = "page-faults,major-faults,context-switches,cpu-migrations";

/// Where and how the intervals are shown.
pub struct Display<'a> {
    pub host: &'a Host<'a>,
    pub sink: Sink,
    pub signals: Arc<Signals>,
}

pub fn run(common: &Common, args: &Watch) -> Result<()> {
    if let Some(path) = &args.replay {
        return replay::run(common, args, path);
    }
    let host = Host::open(common)?;
    host.note_missing_table();
    let display = Display { host: &host, sink: Sink::open(common)?, signals: Signals::catch()? };
    let is_for_a_person = display.sink.width.is_some() && common.format == Format::Table && !host.is_simulated();
    match display.measurement(args)?.start() {
        Err(error @ Error::NoPmu(_)) if is_for_a_person => {
            let args =
                Watch { bare_events: vec![WITHOUT_PMU.to_owned()], counted: EventArgs::default(), ..args.clone() };
            // If that fails too, the missing PMU is still the thing to know.
            let Ok(counting) = display.measurement(&args)?.start() else { return Err(error.into()) };
            let cause = hints::library(&error);
            let notice = format!("only the kernel's own events can be shown, and no cache or TLB miss: {cause}");
            display.show(&args, counting, Some(notice))
        }
        counting => display.show(args, counting?, None),
    }
}

impl Display<'_> {
    pub fn measurement(&self, args: &Watch) -> Result<Measurement> {
        let measurement = measuring::measurement(self.host, measuring::cpus(self.host.common), &args.all_events())?;
        let measurement = measurement.interval(args.timing.interval_or_default()).signals(self.signals.clone());
        Ok(measuring::timed(measurement, args.timing))
    }

    /// Shows `notice`, then each interval until the count is reached, the user quits or a signal comes,
    /// and then restores.
    pub fn show(mut self, args: &Watch, counting: Counting, notice: Option<String>) -> Result<()> {
        let create = |path| Recording::create(self.host, path, &counting.sheet());
        let mut recording = args.record.as_deref().map(create).transpose()?;
        let is_on_screen = wants_screen(self.host.common, args);
        let notice =
            if is_on_screen || recording.is_some() { notice.or(of_mixed_scopes(&counting.sheet())) } else { notice };
        if !is_on_screen {
            let printed = self.print(counting, recording.as_mut(), notice);
            // A closed pipe is no reason to leave a recording without its end.
            return recording.map_or(Ok(()), Recording::finish).and(printed);
        }
        let mut feed = LiveFeed::new(self.host, args, counting, recording, &self.signals);
        feed.collect_notices(notice)?;
        let ending = screen::run(&mut feed, args.timing.count);
        // Before anything is printed, since that waits for the terminal.
        feed.finish()?;
        print_ending(self.host.common, &feed, ending?, &mut self.sink)
    }

    fn print(
        &mut self,
        counting: Counting,
        mut recording: Option<&mut Recording>,
        notice: Option<String>,
    ) -> Result<()> {
        let (mut writer, sheet) = (CountWriter::new(self.host.common, Grouping::Cpu), counting.sheet());
        let tell = |recording: &mut Option<&mut Recording>, notice: String| {
            note(&notice);
            recording.iter_mut().try_for_each(|recording| recording.notice(&notice))
        };
        notice.into_iter().try_for_each(|notice| tell(&mut recording, notice))?;
        counting.follow(|progress| match progress {
            Progress::Notices(notices) => {
                notices.iter().try_for_each(|notice| tell(&mut recording, measuring::wording(self.host, notice)))
            }
            Progress::Interval(run) => {
                recording.iter_mut().try_for_each(|recording| recording.push(&sheet, &run.to_snapshot()))?;
                self.sink.write_unless_stopped(&writer.format(run)?, &self.signals)
            }
            _ => Ok(()),
        })
    }
}

/// Names the metrics whose formula the sheet has dropped, if there are any.
fn of_mixed_scopes(sheet: &Sheet) -> Option<String> {
    let is_dropped = |metric: &&Metric| metric.joint.is_some_and(|at| metric.bindings[at].is_none());
    let names: Vec<&str> = sheet.metrics.iter().filter(is_dropped).map(|metric| metric.name.as_str()).collect();
    (!names.is_empty()).then(|| {
        format!(
            "the screen and recordings cannot mix scopes, so {} has a value only with --plain or in `stat`",
            names.join(", ")
        )
    })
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
    sink.write(&CountWriter::new(common, Grouping::Cpu).format(&Run::of_snapshot(feed.sheet(), &last))?)
}
