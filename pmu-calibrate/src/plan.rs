//! Chooses the sizes to measure from the caches and the memory that can be spared.

use crate::Shortage;
use crate::bench::BASE_PAGE_BYTES;

const MIB: u64 = 1 << 20;
const SMALLEST_REGION: u64 = 8 * MIB;
const LARGEST_REGION: u64 = 512 * MIB;

/// Pages enough to overflow the TLB of any x86 processor several times.
pub(crate) const TLB_PAGES: u32 = 16_384;

/// The sizes of one calibration.
pub(crate) struct Plan {
    caches: Vec<u64>,
    /// The size of each of the two regions, a power of two.
    pub region_bytes: u64,
    /// The 4 KiB pages that the TLB chases visit.
    pub tlb_pages: u32,
    /// The sizes of the sweep, rising.
    pub sweep: Vec<u64>,
}

impl Plan {
    pub(crate) fn new(caches: Vec<u64>, spare: u64) -> Result<Self, Shortage> {
        // A share for each region, and one for the lists of lines and the page tables.
        const SHARES: u64 = 3;
        if spare < SHARES * SMALLEST_REGION {
            return Err(Shortage::TooLarge { wanted: SHARES * SMALLEST_REGION, spare });
        }
        let last = caches.last().copied().unwrap_or(32 * MIB);
        let beyond = last.saturating_mul(4).clamp(16 * MIB, LARGEST_REGION).next_power_of_two();
        let tlb_bytes = u64::from(TLB_PAGES) * BASE_PAGE_BYTES;
        let region_bytes = beyond.max(tlb_bytes).min(1 << (spare / SHARES).ilog2());
        let sweep = (12..=LARGEST_REGION.ilog2())
            .flat_map(|power| [1 << power, 3 << (power - 1)])
            .filter(|&bytes| bytes <= beyond.min(region_bytes))
            .collect();
        let tlb_pages = (region_bytes.min(tlb_bytes) / BASE_PAGE_BYTES) as u32;
        Ok(Self { caches, region_bytes, tlb_pages, sweep })
    }

    /// Each cache's capacity, and the index of a sweep size that fits it but no nearer cache, if any.
    pub(crate) fn cache_points(&self, measured: usize) -> Vec<(u64, Option<usize>)> {
        let mut nearer = 0;
        let point = |&capacity: &u64| {
            // Halfway on a logarithmic scale is clear of both edges.
            let middle = if nearer == 0 { capacity / 2 } else { capacity.saturating_mul(nearer).isqrt() };
            let index = self.sweep[..measured].iter().rposition(|&bytes| bytes <= middle);
            let index = index.filter(|&index| self.sweep[index] > nearer);
            nearer = capacity;
            (capacity, index)
        };
        self.caches.iter().map(point).collect()
    }

    /// Whether a chase through `bytes` goes mostly to main memory.
    pub(crate) fn reaches_memory(&self, bytes: u64) -> bool {
        bytes / 3 >= self.caches.last().copied().unwrap_or(SMALLEST_REGION)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn levels_are_read_between_their_edges() {
        let plan = Plan::new(vec![32 << 10, 512 << 10, 32 * MIB], u64::MAX).unwrap();
        let points = plan.cache_points(plan.sweep.len());
        let sizes: Vec<_> = points.iter().map(|(_, index)| plan.sweep[index.unwrap()]).collect();
        assert_eq!(sizes, [16 << 10, 128 << 10, 4 * MIB]);
        assert_eq!(plan.sweep.last(), Some(&(128 * MIB)));
    }

    #[test]
    fn a_small_machine_gets_small_regions() {
        let plan = Plan::new(vec![32 << 10, 2 * MIB], 100 * MIB).unwrap();
        assert_eq!((plan.region_bytes, plan.tlb_pages), (32 * MIB, 8192));
    }
}
