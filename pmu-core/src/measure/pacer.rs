//! When to read running counters, and when to poll them in between for wraps and multiplexing.

use std::time::{Duration, Instant};

use crate::backend::Counters;
use crate::error::Result;
use crate::snapshot::Snapshot;

/// An interval that never ends, and that an `Instant` can still be moved by.
const ENDLESS: Duration = Duration::from_secs(1 << 30);

pub(super) struct Pacer {
    interval: Duration,
    next_read: Instant,
    last_poll: Instant,
}

impl Pacer {
    /// Starts the first interval now.
    pub fn new(interval: Option<Duration>) -> Pacer {
        let (now, interval) = (Instant::now(), interval.unwrap_or(ENDLESS).min(ENDLESS));
        Pacer { interval, next_read: now + interval, last_poll: now }
    }

    /// Applies to the interval under way too.
    pub fn set_interval(&mut self, interval: Duration) {
        let interval = interval.min(ENDLESS);
        self.next_read = (self.next_read - self.interval + interval).max(Instant::now());
        self.interval = interval;
    }

    /// Ends the interval under way within `most` from now. The later ones keep their length.
    pub fn shorten(&mut self, most: Duration) {
        self.next_read = self.next_read.min(Instant::now() + most.min(ENDLESS));
    }

    fn next_poll(&self, counters: &dyn Counters) -> Instant {
        self.last_poll + counters.patience(self.interval).min(ENDLESS)
    }

    /// How long until [`Self::advance`] has something to do.
    pub fn due_in(&self, counters: &dyn Counters) -> Duration {
        self.next_read.min(self.next_poll(counters)).saturating_duration_since(Instant::now())
    }

    /// Does what is due. Returns a snapshot at the end of an interval.
    pub fn advance(&mut self, counters: &mut dyn Counters) -> Result<Option<Snapshot>> {
        let now = Instant::now();
        if now >= self.next_read {
            let snapshot = counters.sample_regularly(self.next_read, self.interval)?;
            // After a stall, no burst of short intervals makes up for it.
            let is_far_behind = now - self.next_read > self.interval / 2;
            self.next_read = if is_far_behind { now } else { self.next_read } + self.interval;
            self.last_poll = now;
            return Ok(Some(snapshot));
        }
        if now >= self.next_poll(counters) {
            counters.tend()?;
            self.last_poll = now;
        }
        Ok(None)
    }
}
