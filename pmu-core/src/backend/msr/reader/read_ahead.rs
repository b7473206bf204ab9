//! The read-ahead schedule: with regular samples, each reader thread reads on its own timer just
//! before the sample.
//!
//! That is cheaper than the sampling thread waking the reader and waiting for it. A read-ahead changes
//! no state, so a sample that finds none, or an old one, polls in the usual way.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crate::cpu::Cpu;

/// How long before a sample the read is made: enough for a CPU to leave a deep sleep and read.
const LEAD: Duration = Duration::from_micros(200);
/// Shorter intervals get no read-ahead, since the age of the read would distort their rates.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);
const NO_CPU: u32 = u32::MAX;

/// The times of the samples. A torn update only makes a reader wake when it need not.
pub(super) struct ReadAheadSchedule {
    epoch: Instant,
    /// The nanoseconds from `epoch` to one of the samples.
    due: AtomicU64,
    /// The nanoseconds between samples; 0 disables read-ahead.
    interval: AtomicU64,
    /// The CPU that the sampling thread was on, and will probably read itself next time.
    sampling_cpu: AtomicU32,
}

/// How old a read may be at a sample. The kernel lets a sleep overrun by a thousandth.
pub(crate) fn max_read_age(interval: Duration) -> Duration {
    2 * LEAD + interval / 1000
}

/// The nanoseconds from `now` to the next read.
fn until_read(now: u64, due: u64, interval: u64) -> Option<u64> {
    let since_due = (now + LEAD.as_nanos() as u64).saturating_sub(due);
    Some(interval - since_due.checked_rem(interval)?)
}

impl ReadAheadSchedule {
    pub fn disabled() -> ReadAheadSchedule {
        ReadAheadSchedule { epoch: Instant::now(), due: 0.into(), interval: 0.into(), sampling_cpu: NO_CPU.into() }
    }

    pub fn set(&self, due: Instant, interval: Duration) {
        self.due.store(due.saturating_duration_since(self.epoch).as_nanos() as u64, Relaxed);
        self.interval.store(if interval < SHORTEST_INTERVAL { 0 } else { interval.as_nanos() as u64 }, Relaxed);
    }

    pub fn set_sampling_cpu(&self, cpu: Option<Cpu>) {
        self.sampling_cpu.store(cpu.map_or(NO_CPU, |cpu| cpu.0), Relaxed);
    }

    /// How long the reader of `cpu` sleeps before it reads ahead; `None` if it is to wait for a command.
    pub fn time_until_read(&self, cpu: Cpu) -> Option<Duration> {
        if self.sampling_cpu.load(Relaxed) == cpu.0 {
            return None;
        }
        let interval = self.interval.load(Relaxed);
        until_read(self.epoch.elapsed().as_nanos() as u64, self.due.load(Relaxed), interval).map(Duration::from_nanos)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_read_comes_just_before_each_later_sample() {
        let (due, interval) = (5_000_000_000, 100_000_000);
        assert_eq!(until_read(due + 30_000, due, interval), Some(99_770_000));
        // It has just read ahead, and the sample is still to come.
        assert_eq!(until_read(due + 99_850_000, due, interval), Some(99_950_000));
        assert_eq!(until_read(due + 7 * interval, due, interval), Some(99_800_000));
        assert_eq!(until_read(due, due, 0), None);
    }
}
