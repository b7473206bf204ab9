//! Running counters as the screen's feed.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use pmu_core::event::split_list;
use pmu_core::measure::Counting;
use pmu_core::sheet::Sheet;
use pmu_core::snapshot::Snapshot;
use pmu_view::About;
use pmu_view::screen::{Choice, Feed, Pace, Wanted};

use super::recording::{Recording, about};
use crate::args::{EventArgs, Watch};
use crate::host::Host;
use crate::signals::Signals;
use crate::{choices, hints, measuring};

pub struct LiveFeed<'a> {
    host: &'a Host<'a>,
    signals: &'a Signals,
    about: About,
    events: EventArgs,
    interval: Duration,
    /// Absent between one set of events and the next.
    counting: Option<Counting>,
    sheet: Sheet,
    notices: Vec<String>,
    recording: Option<Recording>,
    began: Instant,
    /// From `began` to the start of these counters, so that time runs on through a change of events.
    offset: Duration,
}

impl<'a> LiveFeed<'a> {
    pub fn new(
        host: &'a Host<'a>,
        args: &Watch,
        counting: Counting,
        recording: Option<Recording>,
        signals: &'a Signals,
    ) -> LiveFeed<'a> {
        LiveFeed {
            host,
            signals,
            about: about(host),
            events: args.all_events(),
            interval: args.timing.interval_or_default(),
            sheet: counting.sheet(),
            counting: Some(counting),
            notices: Vec::new(),
            recording,
            began: Instant::now(),
            offset: Duration::ZERO,
        }
    }

    /// Shows and records `first`, and then what the counters have to tell.
    pub fn collect_notices(&mut self, first: Option<String>) -> Result<()> {
        let of_counters = self.counting.iter_mut().flat_map(Counting::take_notices);
        for notice in first.into_iter().chain(of_counters.map(|notice| measuring::wording(self.host, &notice))) {
            self.recording.iter_mut().try_for_each(|recording| recording.notice(&notice))?;
            self.notices.push(notice);
        }
        Ok(())
    }

    fn start(&mut self, events: &EventArgs) -> Result<()> {
        let measurement = measuring::measurement(self.host, measuring::cpus(self.host.common), events)?;
        let counting = measurement.interval(self.interval).start()?;
        (self.offset, self.sheet, self.counting) = (self.began.elapsed(), counting.sheet(), Some(counting));
        Ok(())
    }

    fn stop(&mut self) -> Result<()> {
        Ok(self.counting.take().map_or(Ok(()), |mut counting| counting.finish())?)
    }

    /// Restores the registers, and ends the recording.
    pub fn finish(&mut self) -> Result<()> {
        self.stop().and(self.recording.take().map_or(Ok(()), Recording::finish))
    }
}

impl Feed for LiveFeed<'_> {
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
        if let (Pace::Live { interval, .. }, Some(counting)) = (pace, &mut self.counting) {
            self.interval = interval;
            counting.set_interval(interval);
        }
    }

    fn due_in(&self) -> Duration {
        self.counting.as_ref().map_or(Duration::MAX, Counting::due_in)
    }

    fn advance(&mut self) -> Result<Option<Snapshot>> {
        let interval = self.counting.as_mut().map_or(Ok(None), Counting::advance)?;
        self.collect_notices(None)?;
        let Some(mut snapshot) = interval.map(|run| run.to_snapshot()) else { return Ok(None) };
        snapshot.time += self.offset;
        self.recording.iter_mut().try_for_each(|recording| recording.push(&self.sheet, &snapshot))?;
        Ok(Some(snapshot))
    }

    fn take_notices(&mut self) -> Vec<String> {
        std::mem::take(&mut self.notices)
    }

    fn should_stop(&self) -> bool {
        self.signals.has_caught()
    }

    fn wanted(&self) -> Wanted {
        let events = self.events.events.iter().flat_map(|list| split_list(list)).map(str::to_owned).collect();
        Wanted { events, groups: self.events.groups.clone() }
    }

    fn groups(&self) -> Vec<String> {
        choices::groups(self.host)
    }

    fn catalogue(&self) -> Vec<Choice> {
        choices::events(self.host)
    }

    fn select(&mut self, wanted: &Wanted) -> Result<Result<(), String>> {
        let events = EventArgs { events: wanted.events.clone(), groups: wanted.groups.clone(), ..self.events.clone() };
        if let Err(error) = self.host.common.config().selection(&self.host.processor, &events.events, &events.groups) {
            return Ok(Err(hints::library(&error)));
        }
        // The new events may need the very counters that the old ones hold.
        self.stop()?;
        let Err(error) = self.start(&events) else {
            self.events = events;
            return Ok(Ok(()));
        };
        self.start(&self.events.clone()).context("cannot go back to the earlier events")?;
        // These were told when the events first started, and would hide the reason.
        self.counting.as_mut().map(Counting::take_notices);
        Ok(Err(hints::error(&error)))
    }
}
