//! The perf backend: the kernel programs the counters, with pmuctl's encodings.
//!
//! It needs no MSR write, so it works under lockdown and without root, and its counts can follow
//! a process across CPUs.

mod config;
mod execs;
mod open;
mod plan;
mod precision;
mod rings;
mod sampler;
mod threads;
mod units;

use std::time::{Duration, Instant};

pub(crate) use config::kernel_event;
pub(crate) use open::{attributes_of, is_forbidden, open_event, pmu_counts, refusal};
pub(crate) use plan::{once_per_driver, user_mode_name};
pub use plan::{sets, unplaceable};
pub use sampler::{Rate, Sampler, Sampling};

use super::gaps::Gaps;
use super::{Counters, Notice};
use crate::cpu::{Cpu, CpuSet};
use crate::error::{Error, Result};
use crate::snapshot::{Method, Reading, Snapshot, Source, State, Tally};
use crate::sys::Linux;
use crate::sys::perf_event::PerfEvent;
use execs::ExecWatch;
use plan::Plan;

/// What the counts follow.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Target {
    /// Everything that runs on these CPUs.
    Cpus(CpuSet),
    /// These running processes, with their threads and the children that they go on to start.
    Processes(Vec<i32>),
    /// The commands that the calling thread goes on to start, from their `exec`.
    Commands,
}

/// One descriptor, and the count, enabled time and running time that it last gave.
struct Descriptor {
    event: PerfEvent,
    last: [u64; 3],
}

/// One event on one CPU or in the processes.
struct Slot {
    cpu: Option<Cpu>,
    event: usize,
    /// For each task, for each core type, the terms.
    descriptors: Vec<Vec<Vec<Descriptor>>>,
    /// Why it has no value, or [`State::AtLeast`] if some core type lacks the event.
    condition: State,
}

/// Counters of the perf backend.
pub struct PerfCounters {
    plan: Plan,
    slots: Vec<Slot>,
    notices: Vec<Notice>,
    gaps: Gaps,
    execs: Option<ExecWatch>,
    /// Whether it is still to be shown that the PMU counts.
    doubts_pmu: bool,
    started: Instant,
    /// When the last sample began and ended.
    sampled: (Instant, Instant),
}

impl Descriptor {
    fn advance(&mut self) -> std::io::Result<Tally> {
        let Some(now) = self.event.read::<3>()? else { return Ok(Tally::of(State::Lost)) };
        let [count, enabled, running] = [0, 1, 2].map(|at| now[at].saturating_sub(self.last[at]));
        self.last = now;
        Ok(Tally { count, enabled, running, condition: State::Ok })
    }

    /// Whether its clock has stood still since the last read.
    fn is_frozen(&self) -> bool {
        self.event.read::<3>().is_ok_and(|now| now.is_some_and(|[_, enabled, _]| enabled == self.last[1]))
    }
}

/// Whether an event that was `enabled` for so long has stopped, in a span of `at_least`. The two
/// come from different clocks, so a small shortfall needs more proof.
fn has_stopped(enabled: Duration, at_least: Duration, is_frozen: impl FnOnce() -> bool) -> bool {
    const COARSEST_TICK: Duration = Duration::from_millis(10);
    let shortfall = at_least.saturating_sub(enabled);
    shortfall > at_least / 50 + Duration::from_millis(2) || shortfall > COARSEST_TICK && is_frozen()
}

fn add_term(sum: Option<Tally>, term: Tally) -> Tally {
    sum.map_or(term, |sum| sum.plus_term(term))
}

/// A task's tally from those of each core type, of which it runs on one at a time.
fn across_core_types(tallies: &[Tally], lacks_one: bool) -> Tally {
    let mut sum = Tally::default();
    tallies.iter().for_each(|tally| sum.extend(tally));
    sum.enabled = tallies.iter().map(|tally| tally.enabled).min().unwrap_or(0);
    // The types' clocks are read moments apart.
    let is_whole = sum.running >= sum.enabled - if tallies.len() > 1 || lacks_one { sum.enabled / 1000 } else { 0 };
    if lacks_one && !is_whole {
        // The rest of the time may have been spent where the event does not exist.
        sum.condition = sum.condition.max(State::AtLeast);
    }
    if is_whole || lacks_one {
        sum.running = sum.enabled;
    }
    sum
}

impl Slot {
    fn advance(&mut self) -> std::io::Result<Tally> {
        let lacks_one = self.condition == State::AtLeast;
        let mut total = Tally::of(if lacks_one { State::Ok } else { self.condition });
        for task in &mut self.descriptors {
            let advance = |terms: &mut Vec<Descriptor>| {
                terms.iter_mut().try_fold(None, |sum, term| Ok(Some(add_term(sum, term.advance()?))))
            };
            let by_type = task.iter_mut().map(|terms| advance(terms).map(Option::unwrap_or_default));
            let by_type: Vec<Tally> = by_type.collect::<std::io::Result<_>>()?;
            total.extend(&across_core_types(&by_type, lacks_one));
        }
        Ok(total)
    }
}

impl PerfCounters {
    /// If no hardware event has counted anything, finds out whether any can.
    fn test_silent_pmu(&mut self, readings: &mut [Reading]) {
        let is_hardware = |event: usize| self.plan.events[event].is_hardware;
        let mut of_hardware = readings.iter().filter(|reading| is_hardware(reading.event)).peekable();
        if !std::mem::take(&mut self.doubts_pmu)
            || of_hardware.peek().is_none()
            || of_hardware.any(|reading| reading.tally.count > 0)
            || pmu_counts(&Linux::untouched())
        {
            return;
        }
        for (slot, reading) in self.slots.iter_mut().zip(readings).filter(|(slot, _)| is_hardware(slot.event)) {
            (slot.condition, reading.tally.condition) = (State::NotCounting, State::NotCounting);
        }
        self.notices.push(Notice::NotCounting);
    }

    /// The kernel drops a CPU's events when it goes offline, and their clocks stop.
    fn mark_absent_cpus(&mut self, readings: &mut [Reading], at_least: Duration) {
        let mut absent = CpuSet::default();
        for (slot, reading) in self.slots.iter().zip(&*readings) {
            let (Some(cpu), Some(descriptor)) = (slot.cpu, slot.descriptors.iter().flatten().flatten().next()) else {
                continue;
            };
            if has_stopped(Duration::from_nanos(reading.tally.enabled), at_least, || descriptor.is_frozen()) {
                absent.insert(cpu);
            }
        }
        for reading in readings.iter_mut().filter(|reading| reading.cpu.is_some_and(|cpu| absent.contains(cpu))) {
            reading.tally.condition = reading.tally.condition.max(State::Offline);
        }
        for cpu in absent.iter() {
            // While it is still away this fails, and the stopped events stay.
            if let Ok(fresh) = self.plan.open_cpu(cpu, &mut Vec::new()) {
                let stale = self.slots.iter_mut().filter(|slot| slot.cpu == Some(cpu));
                stale.zip(fresh).for_each(|(stale, fresh)| *stale = fresh);
            }
        }
    }
}

impl Counters for PerfCounters {
    fn events(&self) -> &[String] {
        &self.plan.names
    }

    fn sample(&mut self) -> Result<Snapshot> {
        let began = Instant::now();
        let mut readings = Vec::with_capacity(self.slots.len());
        for slot in &mut self.slots {
            let tally = slot
                .advance()
                .map_err(|cause| Error::PerfRefused { name: self.plan.names[slot.event].clone(), cause })?;
            readings.push(Reading {
                cpu: slot.cpu,
                event: slot.event,
                tally: tally.with_halts_added(self.plan.events[slot.event].halting_rate),
                source: Source::Perf,
                method: Method::Syscall,
            });
        }
        self.test_silent_pmu(&mut readings);
        let (last_began, last_ended) = self.sampled;
        self.mark_absent_cpus(&mut readings, began - last_ended);
        self.sampled = (began, Instant::now());
        let mut snapshot = Snapshot { time: began - self.started, span: began - last_began, readings };
        self.tend()?;
        self.gaps.mark(&mut snapshot, |event| self.plan.events[event].is_hardware);
        Ok(snapshot)
    }

    fn patience(&self, _interval: Duration) -> Duration {
        if self.execs.is_some() { execs::DRAIN_PERIOD } else { Duration::MAX }
    }

    fn tend(&mut self) -> Result<()> {
        self.execs.iter_mut().for_each(|execs| execs.drain(&mut self.gaps));
        Ok(())
    }

    fn take_notices(&mut self) -> Vec<Notice> {
        self.notices.drain(..).chain(self.gaps.take_notices()).collect()
    }

    fn finish(&mut self) -> Result<()> {
        self.slots.clear();
        self.notices.extend(self.execs.take().filter(ExecWatch::has_survivors).map(|_| Notice::Survivors));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tally(count: u64, running: u64) -> Tally {
        Tally { count, enabled: 1_000_000, running, condition: State::Ok }
    }

    #[test]
    fn a_task_that_moves_between_core_types_is_counted_on_both_and_not_scaled() {
        let sum = across_core_types(&[tally(300, 250_000), tally(500, 750_000)], false);
        assert_eq!((sum.value(), sum.state()), (Some(800), State::Ok));
    }

    #[test]
    fn time_on_a_core_type_without_the_event_is_not_extrapolated() {
        let sum = across_core_types(&[tally(300, 250_000)], true);
        assert_eq!((sum.value(), sum.state()), (Some(300), State::AtLeast));
    }

    #[test]
    fn terms_that_had_different_turns_are_each_scaled_by_their_own() {
        let sum = add_term(Some(tally(300, 250_000)), tally(500, 1_000_000));
        assert_eq!((sum.value(), sum.state()), (Some(1700), State::Scaled));
        assert_eq!(add_term(Some(tally(300, 1_000_000)), tally(500, 1_000_000)), tally(800, 1_000_000));
    }

    #[test]
    fn a_cpu_that_leaves_near_the_end_of_a_long_span_is_told_from_a_slow_clock() {
        let [enabled, span] = [99, 100].map(Duration::from_secs);
        assert!(has_stopped(enabled, span, || true) && !has_stopped(enabled, span, || false));
        assert!(has_stopped(span / 2, span, || false) && !has_stopped(span, span, || true));
    }

    #[test]
    fn a_multiplexed_event_is_scaled_by_its_coverage() {
        let sum = across_core_types(&[tally(300, 250_000)], false);
        assert_eq!((sum.value(), sum.state(), sum.coverage()), (Some(1200), State::Scaled, 0.25));
    }
}
