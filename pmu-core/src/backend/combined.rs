//! The counters of one backend or of both, read as one.

use std::time::{Duration, Instant};

use super::gaps::Gaps;
use super::msr::WatchdogPause;
use super::{Counters, Notice};
use crate::error::Result;
use crate::snapshot::Snapshot;

/// One backend's counters.
pub(super) struct Part {
    counters: Box<dyn Counters>,
    /// The position of each of its events in the whole request. A lone part needs none.
    positions: Vec<usize>,
}

impl Part {
    pub fn new(counters: impl Counters + 'static, positions: Vec<usize>) -> Part {
        Part { counters: Box::new(counters), positions }
    }
}

#[derive(Default)]
pub(super) struct Combined {
    names: Vec<String>,
    parts: Vec<Part>,
    pub notices: Vec<Notice>,
    pub gaps: Gaps,
    /// Dropped after the parts, so that the watchdog's counter is free when it restarts.
    pub pause: Option<WatchdogPause>,
}

impl Combined {
    pub fn single(counters: impl Counters + 'static) -> Combined {
        let names = counters.events().to_vec();
        Combined { names, parts: vec![Part::new(counters, Vec::new())], ..Combined::default() }
    }

    /// `perf` was started before `registers`. What it counted in between is discarded.
    pub fn pair(names: Vec<String>, registers: Part, mut perf: Part) -> Result<Combined> {
        perf.counters.sample()?;
        Ok(Combined { names, parts: vec![registers, perf], ..Combined::default() })
    }

    fn read_all(&mut self, read: impl Fn(&mut dyn Counters) -> Result<Snapshot>) -> Result<Snapshot> {
        let mut all = Snapshot::default();
        if let [only] = &mut self.parts[..] {
            all = read(&mut *only.counters)?;
        } else {
            // The first part is read last, and gives the times.
            for part in self.parts.iter_mut().rev() {
                let mut snapshot = read(&mut *part.counters)?;
                snapshot.readings.iter_mut().for_each(|reading| reading.event = part.positions[reading.event]);
                snapshot.readings.append(&mut all.readings);
                all = snapshot;
            }
            all.readings.sort_by_key(|reading| (reading.cpu, reading.event));
        }
        self.gaps.mark(&mut all, |_| false);
        Ok(all)
    }
}

impl Counters for Combined {
    fn events(&self) -> &[String] {
        &self.names
    }

    fn sample(&mut self) -> Result<Snapshot> {
        self.read_all(|counters| counters.sample())
    }

    fn sample_regularly(&mut self, due: Instant, interval: Duration) -> Result<Snapshot> {
        self.read_all(|counters| counters.sample_regularly(due, interval))
    }

    fn patience(&self, interval: Duration) -> Duration {
        self.parts
            .iter()
            .map(|part| part.counters.patience(interval))
            .fold(self.gaps.max_poll_interval(), Duration::min)
    }

    fn tend(&mut self) -> Result<()> {
        self.gaps.check_hotplug();
        self.parts.iter_mut().try_for_each(|part| part.counters.tend())
    }

    fn take_notices(&mut self) -> Vec<Notice> {
        let of_parts = self.parts.iter_mut().flat_map(|part| part.counters.take_notices());
        self.notices.drain(..).chain(of_parts).chain(self.gaps.take_notices()).collect()
    }

    fn finish(&mut self) -> Result<()> {
        let outcomes: Vec<Result<()>> = self.parts.iter_mut().map(|part| part.counters.finish()).collect();
        outcomes.into_iter().chain(self.pause.take().map(WatchdogPause::end)).collect()
    }
}
