//! Running counters as the screen's feed, with their recording.

use std::fs::File;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result};
use pmu_core::event::split_list;
use pmu_core::sheet::Sheet;
use pmu_core::snapshot::Snapshot;
use pmu_view::About;
use pmu_view::recording::Writer;
use pmu_view::screen::{Choice, Feed, Pace, Wanted};

use crate::args::{Counted, Watch};
use crate::choices;
use crate::failure::usage;
use crate::host::Host;
use crate::input::refuse_as_output;
use crate::live::Live;
use crate::signals::Signals;

const CANNOT_RECORD: &str = "cannot write the recording";

pub struct Watched<'a> {
    host: &'a Host<'a>,
    signals: &'a Signals,
    about: About,
    counted: Counted,
    interval: Duration,
    /// Absent between one set of events and the next.
    live: Option<Live>,
    sheet: Sheet,
    notices: Vec<String>,
    recording: Option<Writer<File>>,
    began: Instant,
    /// From `began` to the start of these counters, so that time runs on through a change of events.
    offset: Duration,
}

fn about(host: &Host<'_>) -> About {
    let identity = host.processor.identity();
    let name = identity.brand.as_deref().unwrap_or(&host.processor.pmus()[0].microarchitecture);
    About {
        cpu: name.replace("(R)", "").replace("(TM)", "").split_whitespace().collect::<Vec<_>>().join(" "),
        simulated: host.is_simulated(),
        started: SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_secs()),
    }
}

impl<'a> Watched<'a> {
    pub fn new(
        host: &'a Host<'a>,
        args: &Watch,
        live: Live,
        signals: &'a Signals,
        is_on_screen: bool,
    ) -> Result<Watched<'a>> {
        let mut watched = Watched {
            host,
            signals,
            about: about(host),
            counted: args.all_counted(),
            interval: args.timing.interval_or_default(),
            live: None,
            sheet: Sheet::default(),
            notices: Vec::new(),
            recording: None,
            began: Instant::now(),
            offset: Duration::ZERO,
        };
        watched.adopt(live, is_on_screen || args.record.is_some())?;
        if let Some(path) = &args.record {
            refuse_as_output(host.common, path)?;
            let writer = File::create(path).and_then(|file| Writer::new(file, &watched.about, &watched.sheet));
            watched.recording =
                Some(writer.map_err(|error| usage(format!("cannot write {}: {error}", path.display())))?);
        }
        watched.collect_notices()?;
        Ok(watched)
    }

    fn adopt(&mut self, mut live: Live, needs_topology: bool) -> Result<()> {
        self.sheet = std::mem::take(&mut live.sheet);
        if needs_topology {
            self.sheet.locate(&**self.host.machine()?, &self.host.cpus()?);
        }
        self.live = Some(live);
        Ok(())
    }

    fn start(&mut self, counted: &Counted) -> Result<()> {
        let live = Live::start(self.host, counted, self.interval)?;
        self.offset = self.began.elapsed();
        self.adopt(live, true)
    }

    fn collect_notices(&mut self) -> Result<()> {
        for notice in self.live.iter_mut().flat_map(Live::take_notices) {
            self.recording.iter_mut().try_for_each(|writer| writer.notice(&notice)).context(CANNOT_RECORD)?;
            self.notices.push(notice);
        }
        Ok(())
    }

    fn stop(&mut self) -> Result<()> {
        self.live.take().map_or(Ok(()), |mut live| live.finish())
    }

    /// Restores the registers, and ends the recording.
    pub fn finish(&mut self) -> Result<()> {
        let stopped = self.stop();
        stopped.and(self.recording.take().map(Writer::finish).transpose().map(drop).context(CANNOT_RECORD))
    }
}

impl Feed for Watched<'_> {
    type Error = anyhow::Error;

    fn about(&self) -> &About {
        &self.about
    }

    fn sheet(&self) -> &Sheet {
        &self.sheet
    }

    fn pace(&self) -> Pace {
        Pace::Live { interval: self.interval, is_recording: self.recording.is_some() }
    }

    fn set_pace(&mut self, pace: Pace) {
        if let (Pace::Live { interval, .. }, Some(live)) = (pace, &mut self.live) {
            self.interval = interval;
            live.set_interval(interval);
        }
    }

    fn due_in(&self) -> Duration {
        self.live.as_ref().map_or(Duration::MAX, Live::due_in)
    }

    fn advance(&mut self) -> Result<Option<Snapshot>> {
        let mut snapshot = self.live.as_mut().map_or(Ok(None), Live::advance)?;
        self.collect_notices()?;
        if let Some(snapshot) = &mut snapshot {
            snapshot.time += self.offset;
            self.recording
                .iter_mut()
                .try_for_each(|writer| writer.push(&self.sheet, snapshot))
                .context(CANNOT_RECORD)?;
        }
        Ok(snapshot)
    }

    fn take_notices(&mut self) -> Vec<String> {
        std::mem::take(&mut self.notices)
    }

    fn should_stop(&self) -> bool {
        self.signals.caught().is_some()
    }

    fn wanted(&self) -> Wanted {
        let events = self.counted.events.iter().flat_map(|list| split_list(list)).map(str::to_owned).collect();
        Wanted { events, groups: self.counted.groups.clone() }
    }

    fn groups(&self) -> Vec<String> {
        choices::groups(self.host)
    }

    fn catalogue(&self) -> Vec<Choice> {
        choices::events(self.host)
    }

    fn select(&mut self, wanted: &Wanted) -> Result<Result<(), String>> {
        let counted = Counted { events: wanted.events.clone(), groups: wanted.groups.clone(), ..self.counted.clone() };
        if let Err(error) = self.host.selection(&counted) {
            return Ok(Err(crate::hints::error(&error)));
        }
        // The new events may need the very counters that the old ones hold.
        self.stop()?;
        let Err(error) = self.start(&counted) else {
            self.counted = counted;
            return Ok(Ok(()));
        };
        self.start(&self.counted.clone()).context("cannot go back to the earlier events")?;
        // These were told when the events first started, and would hide the reason.
        self.live.as_mut().map(Live::take_notices);
        Ok(Err(crate::hints::error(&error)))
    }
}
