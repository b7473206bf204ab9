//! The TLB-miss penalties: each is the difference between two chases through the same lines.

use std::time::Duration;

use super::{Calibrator, HUGE_TLB_DEADLINE, ORDER_DEADLINE, TLB_DEADLINE, TRIES, UPDATES_DEADLINE};
use crate::bench::BASE_PAGE_BYTES;
use crate::chase::{self, TwoOrders};
use crate::report::size;
use crate::statistics::{cost, interleaved_minima, median, rounded};
use crate::{Error, Pages, Shortage, TlbMethod, TlbMiss};

/// The most pages for [`TlbMethod::VisitOrder`]. With more, their lines spill from a cache that is shared
/// with other work, and the noise of main memory hides the penalty.
const ORDER_PAGES: u32 = 8192;

/// The timings for a test that needs only a yes or a no.
const FEW_TRIES: usize = 10;

/// Overflowing a TLB of huge pages is not worth more memory than this.
const LARGEST_HUGE_REGION: u64 = 8 << 30;

impl Calibrator<'_> {
    /// For each run, how much longer the first of two chases takes than the second.
    fn differences(
        &mut self,
        tries: usize,
        deadline: u64,
        both: impl FnMut(&mut Self) -> (f64, f64),
    ) -> Result<Vec<f64>, Error> {
        let (first, second): (Vec<_>, Vec<_>) = self.repeat(tries, deadline, both)?.into_iter().unzip();
        Ok(interleaved_minima(&first)
            .iter()
            .zip(interleaved_minima(&second))
            .map(|(first, second)| first - second)
            .collect())
    }

    /// Runs of [`TlbMethod::VisitOrder`], in nanoseconds a miss.
    fn order_runs(&mut self, pages: u32, page_bytes: u64, tries: usize, deadline: u64) -> Result<Vec<f64>, Error> {
        let kind = if page_bytes == BASE_PAGE_BYTES { Pages::Base } else { Pages::Huge };
        let runs = self.differences(tries, deadline, |calibrator| {
            let TwoOrders { scattered, grouped } = TwoOrders::new(pages, page_bytes, &mut calibrator.rng);
            (calibrator.bench.chase(kind, &scattered), calibrator.bench.chase(kind, &grouped))
        })?;
        Ok(runs.iter().map(|extra| extra / TwoOrders::EXTRA_MISSES).collect())
    }

    /// Runs of [`TlbMethod::PageSizes`], in nanoseconds a miss.
    fn page_size_runs(&mut self) -> Result<Vec<f64>, Error> {
        self.differences(TRIES, TLB_DEADLINE, |calibrator| {
            let lines = chase::line_per_page(calibrator.plan.tlb_pages, &mut calibrator.rng);
            (calibrator.bench.chase(Pages::Base, &lines), calibrator.bench.chase(Pages::Huge, &lines))
        })
    }

    /// The penalty that `runs` show, unless it is lost in their noise.
    fn tlb_miss(&self, runs: &[f64], method: TlbMethod, pages: u32, page_bytes: u64) -> Option<TlbMiss> {
        let cost = cost(runs, self.clock_hz);
        let error_percent = rounded(method.error_percent() + cost.spread_percent.unwrap_or(0.0));
        (cost.cycles >= 1.0 && error_percent < 100.0).then_some(TlbMiss {
            page_bytes,
            pages,
            method,
            cost,
            error_percent,
        })
    }

    /// Whether loads from one huge page miss the first TLB, as they do when a hypervisor backs
    /// it with small pages. Both chases fit any L1 cache, so nothing else sets them apart.
    fn huge_pages_splinter(&mut self) -> Result<bool, Error> {
        const THRESHOLD_CYCLES: f64 = 2.0;
        let runs = self.differences(FEW_TRIES, TLB_DEADLINE, |calibrator| {
            let (apart, together) = chase::spread_and_packed(&mut calibrator.rng);
            (calibrator.bench.chase(Pages::Huge, &apart), calibrator.bench.chase(Pages::Huge, &together))
        })?;
        Ok(cost(&runs, self.clock_hz).cycles >= THRESHOLD_CYCLES)
    }

    /// The penalties on 4 KiB pages, the most trusted first.
    pub(super) fn base_tlb_misses(&mut self) -> Result<Vec<TlbMiss>, Error> {
        let pages = self.plan.tlb_pages.min(ORDER_PAGES);
        let runs = self.order_runs(pages, BASE_PAGE_BYTES, 2 * TRIES, ORDER_DEADLINE)?;
        let by_order = self.tlb_miss(&runs, TlbMethod::VisitOrder, pages, BASE_PAGE_BYTES);
        let mut by_size = None;
        if self.huge_bytes.is_some() {
            self.splintered = self.huge_pages_splinter()?;
            let runs = self.page_size_runs()?;
            by_size = self.tlb_miss(&runs, TlbMethod::PageSizes, self.plan.tlb_pages, BASE_PAGE_BYTES);
        }
        let misses: Vec<_> = if self.splintered {
            self.notes.push(
                "Huge pages miss the TLB like small ones here, as when a hypervisor backs them \
                 with small pages. Comparing page sizes thus shows only part of a miss, and the \
                 latencies of large sizes include TLB misses."
                    .into(),
            );
            // Comparing page sizes then gives too low a penalty, so it is kept only as a cross-check.
            by_order.into_iter().chain(by_order.and(by_size)).collect()
        } else {
            by_size.into_iter().chain(by_order).collect()
        };
        if misses.is_empty() {
            self.notes.push("No TLB penalty stood out from the noise. Run again on a quiet machine.".into());
        }
        Ok(misses)
    }

    /// The fewest 4 KiB pages, in powers of two, that cost at least half of the full penalty.
    /// No TLB has more entries for huge pages than for these.
    fn pages_to_overflow(&mut self) -> Result<u32, Error> {
        let penalty = |calibrator: &mut Self, pages| {
            calibrator.order_runs(pages, BASE_PAGE_BYTES, FEW_TRIES, UPDATES_DEADLINE).map(|runs| median(&runs))
        };
        let mut pages = self.plan.tlb_pages.min(ORDER_PAGES);
        let full = penalty(self, pages)?;
        while pages > 64 && penalty(self, pages / 2)? >= full / 2.0 {
            pages /= 2;
        }
        Ok(pages)
    }

    pub(super) fn huge_tlb_miss(&mut self) -> Result<Option<TlbMiss>, Error> {
        let Some(page_bytes) = self.huge_bytes else { return Ok(None) };
        let unmeasured = |reason| format!("No penalty was measured for {} pages: {reason}.", size(page_bytes));
        if self.splintered {
            self.notes.push(unmeasured("the TLB does not hold them whole".to_owned()));
            return Ok(None);
        }
        let pages = self.pages_to_overflow()?;
        let wanted = u64::from(pages) * page_bytes;
        let spare = self.bench.memory_bytes().min(LARGEST_HUGE_REGION);
        self.bench.release();
        let reserved = if wanted > spare {
            Err(Shortage::TooLarge { wanted, spare })
        } else {
            let timeout = self.time_until(HUGE_TLB_DEADLINE - 1).min(Duration::from_secs(5));
            self.bench.reserve(Pages::Huge, wanted, timeout)
        };
        let reason = match reserved {
            Err(shortage) => {
                format!("it takes {pages} of them to overflow the TLB, and {shortage}")
            }
            Ok(()) => {
                let runs = self.order_runs(pages, page_bytes, TRIES, HUGE_TLB_DEADLINE)?;
                match self.tlb_miss(&runs, TlbMethod::VisitOrder, pages, page_bytes) {
                    None => "none stood out from the noise".into(),
                    miss => return Ok(miss),
                }
            }
        };
        self.notes.push(unmeasured(reason));
        Ok(None)
    }
}
