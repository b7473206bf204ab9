//! What a calibration needs from a machine, real or modelled.

use std::time::Duration;

use crate::Shortage;

/// The distance between the places that a chase can visit: one cache line.
pub const LINE_BYTES: u64 = 64;

/// The size of an ordinary page.
pub(crate) const BASE_PAGE_BYTES: u64 = 4096;

/// The kind of page behind a region of memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pages {
    /// 4 KiB pages.
    Base,
    /// Huge pages, of [`Bench::huge_page_bytes`] each.
    Huge,
}

/// A machine that can time memory accesses. It holds one memory region for each kind of page.
#[doc(alias = "benchmark", alias = "MemoryTimer")]
pub trait Bench {
    /// Whether times come from a model. They then have no noise, so nothing is repeated.
    fn simulated(&self) -> bool;

    /// The capacities of the data caches in bytes, nearest first; empty if unknown.
    fn cache_sizes(&self) -> Vec<u64>;

    /// The most memory that a calibration may use, in bytes.
    fn memory_bytes(&self) -> u64;

    /// The size of a huge page, or why there are none.
    fn huge_page_bytes(&self) -> Result<u64, Shortage>;

    /// A monotonic time, for the calibration's deadlines.
    fn now(&self) -> Duration;

    /// Measures the core clock once, in hertz.
    fn clock_hz(&mut self) -> f64;

    /// Replaces the region of `pages` with one of `bytes`, taking no longer than `timeout`.
    fn reserve(&mut self, pages: Pages, bytes: u64, timeout: Duration) -> Result<(), Shortage>;

    /// Frees both regions.
    fn release(&mut self);

    /// Nanoseconds per load of a warmed-up, circular pointer chase through distinct `lines`, in their order.
    ///
    /// # Panics
    /// May panic if there are no lines, or one lies outside the reserved region.
    fn chase(&mut self, pages: Pages, lines: &[u32]) -> f64;

    /// Nanoseconds per independent update of a random word in the region's first `bytes`.
    ///
    /// # Panics
    /// May panic unless `bytes` is a power of two that fits the reserved region.
    fn update(&mut self, pages: Pages, bytes: u64, seed: u64) -> f64;
}
