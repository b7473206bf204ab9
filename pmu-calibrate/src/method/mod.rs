//! The calibration itself: which chases run, how often, and what their times mean.

mod tlb;

use std::ops::ControlFlow;
use std::time::Duration;

use fastrand::Rng;

use crate::bench::BASE_PAGE_BYTES;
use crate::chase;
use crate::plan::{Plan, TLB_PAGES};
use crate::statistics::{cost, interleaved_minima, median, spread_percent};
use crate::{Bench, Calibration, Error, Latency, Level, Pages, Update};

const SEED: u64 = 0x706d_7563_746c;
const RUNS: usize = 9;
/// How many timings [`interleaved_minima`] is given.
const TRIES: usize = 80;
const SWEEP_RUNS: usize = 5;

// Seconds from the start after which a stage begins no further repeat. The last leaves time for
// the run in progress to end within 20 s.
const CLOCK_DEADLINE: u64 = 4;
const ORDER_DEADLINE: u64 = 7;
const TLB_DEADLINE: u64 = 9;
const SWEEP_REPEATS_DEADLINE: u64 = 11;
const SWEEP_DEADLINE: u64 = 13;
const UPDATES_DEADLINE: u64 = 14;
const HUGE_TLB_DEADLINE: u64 = 17;

/// How far a calibration has come. Nothing is being timed while it is reported.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Progress {
    /// The steps finished. It never falls, and ends at `total`.
    pub done: usize,
    /// The steps in all.
    pub total: usize,
    /// What is measured next.
    pub label: &'static str,
}

/// Measures the clock, the caches' latencies, the TLB-miss penalties and random updates.
///
/// It gives up repeats, and then optional parts, to end within 20 seconds. What it leaves out
/// is in [`Calibration::notes`]. `progress` can stop it with [`Error::Interrupted`].
pub fn calibrate(
    bench: &mut dyn Bench,
    progress: &mut dyn FnMut(Progress) -> ControlFlow<()>,
) -> Result<Calibration, Error> {
    let plan = Plan::new(bench.cache_sizes(), bench.memory_bytes()).map_err(Error::Memory)?;
    let result = Calibrator {
        started: bench.now(),
        bench: &mut *bench,
        progress,
        plan,
        rng: Rng::with_seed(SEED),
        done: 0,
        label: "memory",
        clock_hz: 0.0,
        huge_bytes: None,
        splintered: false,
        notes: Vec::new(),
    }
    .run();
    bench.release();
    result
}

struct Calibrator<'a> {
    bench: &'a mut dyn Bench,
    progress: &'a mut dyn FnMut(Progress) -> ControlFlow<()>,
    plan: Plan,
    rng: Rng,
    started: Duration,
    done: usize,
    label: &'static str,
    clock_hz: f64,
    /// The size of a huge page, once a region of them has been granted.
    huge_bytes: Option<u64>,
    /// Whether the TLB holds those huge pages in 4 KiB pieces.
    splintered: bool,
    notes: Vec<String>,
}

impl Calibrator<'_> {
    /// Memory, clock, TLB, updates and huge-page TLB, and each pass of the sweep.
    const STEPS: usize = 5 + SWEEP_RUNS;

    fn run(mut self) -> Result<Calibration, Error> {
        self.report()?;
        self.reserve()?;

        self.step("core clock")?;
        let periods = self.repeat(TRIES, CLOCK_DEADLINE, |calibrator| calibrator.bench.clock_hz().recip())?;
        let clocks: Vec<f64> = interleaved_minima(&periods).into_iter().map(f64::recip).collect();
        self.clock_hz = median(&clocks).round();
        if !self.clock_hz.is_normal() {
            return Err(Error::Clock);
        }

        self.step("TLB misses")?;
        let mut tlb_misses = self.base_tlb_misses()?;
        let sweep = self.sweep()?;
        let levels = self.levels(&sweep);

        self.step("random updates")?;
        let updates = self.updates()?;

        self.step("TLB misses on huge pages")?;
        tlb_misses.extend(self.huge_tlb_miss()?);

        self.step("done")?;
        Ok(Calibration {
            version: Calibration::VERSION,
            simulated: self.bench.simulated(),
            clock_hz: self.clock_hz,
            clock_spread_percent: spread_percent(&clocks),
            sweep_page_bytes: self.huge_bytes.unwrap_or(BASE_PAGE_BYTES),
            sweep,
            levels,
            tlb_misses,
            updates,
            notes: self.notes,
        })
    }

    fn report(&mut self) -> Result<(), Error> {
        let now = Progress { done: self.done, total: Self::STEPS, label: self.label };
        (self.progress)(now).continue_value().ok_or(Error::Interrupted)
    }

    fn step(&mut self, label: &'static str) -> Result<(), Error> {
        self.done += 1;
        self.label = label;
        self.report()
    }

    fn time_until(&self, second: u64) -> Duration {
        (self.started + Duration::from_secs(second)).saturating_sub(self.bench.now())
    }

    fn may_repeat(&self, deadline: u64) -> bool {
        !self.bench.simulated() && !self.time_until(deadline).is_zero()
    }

    /// The results of at least one and at most `runs` calls of `measure`.
    fn repeat<T>(
        &mut self,
        runs: usize,
        deadline: u64,
        mut measure: impl FnMut(&mut Self) -> T,
    ) -> Result<Vec<T>, Error> {
        let mut results = vec![measure(self)];
        while results.len() < runs && self.may_repeat(deadline) {
            self.report()?;
            results.push(measure(self));
        }
        Ok(results)
    }

    fn reserve(&mut self) -> Result<(), Error> {
        const TIMEOUT: Duration = Duration::from_secs(3);
        // If allocation fails or is too slow, try again with a smaller plan.
        while let Err(shortage) = self.bench.reserve(Pages::Base, self.plan.region_bytes, TIMEOUT) {
            match Plan::new(self.bench.cache_sizes(), 2 * self.plan.region_bytes) {
                Ok(smaller) if !self.time_until(TLB_DEADLINE).is_zero() => self.plan = smaller,
                _ => return Err(Error::Memory(shortage)),
            }
        }
        let granted = self.bench.huge_page_bytes().and_then(|page_bytes| {
            self.bench.reserve(Pages::Huge, self.plan.region_bytes, TIMEOUT).map(|()| page_bytes)
        });
        match granted {
            Ok(page_bytes) => self.huge_bytes = Some(page_bytes),
            Err(shortage) => {
                self.notes.push(format!("Only 4 KiB pages were measured, with a wider error, because {shortage}."))
            }
        }
        if self.plan.tlb_pages < TLB_PAGES {
            let pages = self.plan.tlb_pages;
            self.notes.push(format!("Memory was short: the TLB chases visit {pages} pages."));
        }
        Ok(())
    }

    /// Repeats whole passes, so that a burst of noise spoils only one run of each size.
    fn sweep(&mut self) -> Result<Vec<Latency>, Error> {
        let sizes = self.plan.sweep.clone();
        let mut runs = vec![Vec::new(); sizes.len()];
        for pass in 0..SWEEP_RUNS {
            self.step("latency against size")?;
            if pass > 0 && !self.may_repeat(SWEEP_REPEATS_DEADLINE) {
                continue;
            }
            for (&bytes, runs) in sizes.iter().zip(&mut runs) {
                if self.time_until(SWEEP_DEADLINE).is_zero() {
                    break;
                }
                self.report()?;
                runs.push(if self.huge_bytes.is_some() {
                    self.bench.chase(Pages::Huge, &chase::every_line(bytes, &mut self.rng))
                } else {
                    self.bench.chase(Pages::Base, &chase::every_line_by_group(bytes, &mut self.rng))
                });
            }
        }
        if !self.bench.simulated() && runs[0].len() < 3 {
            self.notes.push("Time allowed few repeats. If the machine was busy, run again.".into());
        }
        let measured = sizes.into_iter().zip(runs).take_while(|(_, runs)| !runs.is_empty());
        Ok(measured.map(|(bytes, runs)| Latency { bytes, cost: cost(&runs, self.clock_hz) }).collect())
    }

    fn levels(&mut self, sweep: &[Latency]) -> Vec<Level> {
        let mut levels = Vec::new();
        let caches = self.plan.cache_points(sweep.len());
        if caches.is_empty() {
            self.notes.push("The cache sizes are unknown: read the levels from the chart.".into());
        }
        for (number, (capacity, index)) in (1..).zip(caches) {
            let name = format!("L{number}");
            match index {
                Some(index) => {
                    levels.push(Level { name, capacity: Some(capacity), latency: sweep[index] });
                }
                None => self.notes.push(format!("No size of the sweep singles out the {name}.")),
            }
        }
        match sweep.last() {
            Some(&latency) if self.plan.reaches_memory(latency.bytes) => {
                levels.push(Level { name: "memory".into(), capacity: None, latency });
            }
            _ => self.notes.push(
                "Time or memory ran out before the sweep left the caches, so main memory has no \
                 latency."
                    .into(),
            ),
        }
        levels
    }

    fn updates(&mut self) -> Result<Vec<Update>, Error> {
        let table_bytes = self.plan.region_bytes;
        let huge = self.huge_bytes.map(|page_bytes| (Pages::Huge, page_bytes));
        let mut updates = Vec::new();
        for (kind, page_bytes) in [(Pages::Base, BASE_PAGE_BYTES)].into_iter().chain(huge) {
            let runs = self.repeat(RUNS, UPDATES_DEADLINE, |calibrator| {
                calibrator.bench.update(kind, table_bytes, calibrator.rng.u64(..))
            })?;
            updates.push(Update { page_bytes, table_bytes, cost: cost(&runs, self.clock_hz) });
        }
        Ok(updates)
    }
}
