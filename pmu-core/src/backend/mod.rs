//! The ways to count: through the registers, or through the kernel's perf events.

mod choice;
mod gaps;
pub mod msr;
mod notice;
pub mod perf;
mod presence;

use std::time::{Duration, Instant};

pub use choice::{Backend, count_cpus};
pub use gaps::Gap;
pub use notice::Notice;
pub(crate) use presence::{require_kernel_pmu, require_pmu};

use crate::error::Result;
use crate::snapshot::Snapshot;

/// Counters that are running. Dropping them puts back what they changed.
pub trait Counters: Send {
    /// The events' names. A reading's `event` is a position in this list.
    fn events(&self) -> &[String];

    /// What was counted since the last sample. Every sample has the same rows.
    fn sample(&mut self) -> Result<Snapshot>;

    /// As [`Self::sample`], for a caller that samples at `due` and then once every `interval`. That
    /// lets a backend read a moment ahead, which is cheaper. What it misses is in the next sample.
    fn sample_regularly(&mut self, _due: Instant, _interval: Duration) -> Result<Snapshot> {
        self.sample()
    }

    /// The longest that may pass without [`Self::tend`], for samples `interval` apart.
    fn patience(&self, _interval: Duration) -> Duration {
        Duration::MAX
    }

    /// Does what must be done between samples: reading before a wrap, and rotating.
    fn tend(&mut self) -> Result<()> {
        Ok(())
    }

    /// What the user should be told, each thing once.
    fn take_notices(&mut self) -> Vec<Notice>;

    /// Stops counting. Unlike dropping, it reports what could not be put back.
    fn finish(&mut self) -> Result<()>;
}
