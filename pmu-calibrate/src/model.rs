//! A [`Bench`] that takes the cost of each access from a model instead of timing it.

use std::time::Duration;

use fastrand::Rng;

use crate::{Bench, LINE_BYTES, Pages, Shortage};

/// How many accesses a run measures. It is a multiple of every chase's group size.
const MEASURED_ACCESSES: usize = 1 << 15;

/// A simulated machine with 4 KiB pages only, on which accesses never overlap.
pub struct ModelBench<F> {
    clock_hz: u64,
    cache_sizes: Vec<u64>,
    access: F,
}

impl<F: FnMut(u64, bool) -> u64> ModelBench<F> {
    /// A machine with data caches of `cache_sizes` bytes, nearest first.
    ///
    /// `access(address, is_store)` gives the whole cost of one access in cycles, that of a hit
    /// in the first cache included.
    pub fn new(clock_hz: u64, cache_sizes: impl IntoIterator<Item = u64>, access: F) -> Self {
        Self { clock_hz, cache_sizes: cache_sizes.into_iter().collect(), access }
    }

    /// How many accesses it takes to replace everything in the caches.
    fn warm_up_accesses(&self) -> usize {
        let lines = self.cache_sizes.iter().max().map_or(0, |bytes| bytes / LINE_BYTES * 2);
        lines.clamp(2 * MEASURED_ACCESSES as u64, 1 << 24) as usize
    }

    /// Nanoseconds per access.
    fn mean_latency(&mut self, addresses: impl Iterator<Item = u64>, is_store: bool) -> f64 {
        let (mut count, mut cycles) = (0.0, 0.0);
        for address in addresses {
            count += 1.0;
            cycles += (self.access)(address, is_store) as f64;
        }
        cycles / count * 1e9 / self.clock_hz as f64
    }
}

impl<F: FnMut(u64, bool) -> u64> Bench for ModelBench<F> {
    fn simulated(&self) -> bool {
        true
    }

    fn cache_sizes(&self) -> Vec<u64> {
        self.cache_sizes.clone()
    }

    fn memory_bytes(&self) -> u64 {
        u64::MAX
    }

    fn huge_page_bytes(&self) -> Result<u64, Shortage> {
        Err(Shortage::NoHugePages)
    }

    /// Time stands still, so that results do not depend on the speed of the host.
    fn now(&self) -> Duration {
        Duration::ZERO
    }

    fn clock_hz(&mut self) -> f64 {
        self.clock_hz as f64
    }

    fn reserve(&mut self, pages: Pages, _: u64, _: Duration) -> Result<(), Shortage> {
        match pages {
            Pages::Base => Ok(()),
            Pages::Huge => Err(Shortage::NoHugePages),
        }
    }

    fn release(&mut self) {}

    fn chase(&mut self, _: Pages, lines: &[u32]) -> f64 {
        let address = |&line: &u32| u64::from(line) * LINE_BYTES;
        self.mean_latency(lines[lines.len().saturating_sub(self.warm_up_accesses())..].iter().map(address), false);
        // A short chase is measured over a whole lap, so that two orders meet the same misses.
        let measured = if lines.len() <= 2 * MEASURED_ACCESSES { lines } else { &lines[..MEASURED_ACCESSES] };
        self.mean_latency(measured.iter().map(address), false)
    }

    fn update(&mut self, _: Pages, bytes: u64, seed: u64) -> f64 {
        let mut rng = Rng::with_seed(seed);
        let mut addresses = std::iter::repeat_with(|| rng.u64(..bytes) & !7);
        self.mean_latency(addresses.by_ref().take(self.warm_up_accesses() / 2), true);
        self.mean_latency(addresses.take(MEASURED_ACCESSES), true)
    }
}
