//! The lines that each pointer chase visits, and their order.

use fastrand::Rng;

use crate::bench::{BASE_PAGE_BYTES, LINE_BYTES};

/// The lines of a page that [`TwoOrders`] visits.
const VISITS: u32 = 4;

/// How many pages a grouped chase uses at a time. The smallest TLBs hold twice as many.
const BASE_GROUP: usize = 16;
const HUGE_GROUP: usize = 4;

fn lines_in(bytes: u64) -> u32 {
    (bytes / LINE_BYTES) as u32
}

fn shuffled(count: u32, rng: &mut Rng) -> Vec<u32> {
    let mut numbers: Vec<u32> = (0..count).collect();
    rng.shuffle(&mut numbers);
    numbers
}

/// Every line of `bytes`, in random order.
pub(crate) fn every_line(bytes: u64, rng: &mut Rng) -> Vec<u32> {
    shuffled(lines_in(bytes), rng)
}

/// Every line of `bytes`, random within a few pages at a time so that the TLB seldom misses.
pub(crate) fn every_line_by_group(bytes: u64, rng: &mut Rng) -> Vec<u32> {
    let mut lines: Vec<u32> = (0..lines_in(bytes)).collect();
    for group in lines.chunks_mut(BASE_GROUP * lines_in(BASE_PAGE_BYTES) as usize) {
        rng.shuffle(group);
    }
    lines
}

/// One line of each 4 KiB page, in random order. Random offsets within the pages use all of a cache's sets.
pub(crate) fn line_per_page(pages: u32, rng: &mut Rng) -> Vec<u32> {
    let per_page = lines_in(BASE_PAGE_BYTES);
    shuffled(pages, rng).into_iter().map(|page| page * per_page + rng.u32(..per_page)).collect()
}

/// Two chases of 12 KiB: one line from each of more pages than a first-level TLB holds, and as
/// many lines side by side. Neither crowds a set of the L1 cache.
pub(crate) fn spread_and_packed(rng: &mut Rng) -> (Vec<u32>, Vec<u32>) {
    const LINES_PER_SET: u32 = 3;
    let per_page = lines_in(BASE_PAGE_BYTES);
    let together = shuffled(LINES_PER_SET * per_page, rng);
    (together.iter().map(|page| page * per_page + page / LINES_PER_SET).collect(), together)
}

/// The same lines in two orders. Each line comes once a lap, so caches treat both alike.
pub(crate) struct TwoOrders {
    /// A page comes again only after every other one: each load misses the TLB.
    pub scattered: Vec<u32>,
    /// A few pages are finished before the next few: only the first load of a page misses.
    pub grouped: Vec<u32>,
}

impl TwoOrders {
    /// How many more TLB misses a scattered load has than a grouped one.
    pub(crate) const EXTRA_MISSES: f64 = 1.0 - 1.0 / VISITS as f64;

    pub(crate) fn new(pages: u32, page_bytes: u64, rng: &mut Rng) -> Self {
        // One line from each quarter of a page, so that few are fetched as a neighbour.
        let part = lines_in(page_bytes) / VISITS;
        let mut by_page = Vec::new();
        for page in shuffled(pages, rng) {
            for visit in shuffled(VISITS, rng) {
                by_page.push((page * VISITS + visit) * part + rng.u32(..part));
            }
        }
        let visits = VISITS as usize;
        let scattered = (0..visits).flat_map(|visit| by_page.iter().skip(visit).step_by(visits)).copied();
        let scattered = scattered.collect();
        let group = if page_bytes == BASE_PAGE_BYTES { BASE_GROUP } else { HUGE_GROUP };
        for lines in by_page.chunks_mut(group * visits) {
            rng.shuffle(lines);
        }
        Self { scattered, grouped: by_page }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn both_orders_visit_the_same_lines_once() {
        let orders = TwoOrders::new(100, 4096, &mut Rng::with_seed(1));
        let distinct = |lines: &[u32]| lines.iter().copied().collect::<BTreeSet<_>>();
        assert_eq!((orders.scattered.len(), orders.grouped.len()), (400, 400));
        assert_eq!(distinct(&orders.scattered).len(), 400);
        assert_eq!(distinct(&orders.scattered), distinct(&orders.grouped));
        assert!(orders.grouped.iter().all(|&line| line < 100 * 64));
    }
}
