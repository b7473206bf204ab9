//! Picks the backend for CPUs, or both where the events need both.

use std::sync::Arc;

use super::combined::{Combined, Part};
use super::gaps::Gaps;
use super::msr::{Access, Driver, Request, Session, WatchdogPause};
use super::perf::{PerfCounters, Target};
use super::{Counters, Notice};
use crate::cpu::{Processor, outside_cpuset};
use crate::error::{Error, Result};
use crate::event::{Event, Kind};
use crate::machine::Machine;
use crate::plan::Overflow;

/// Which backend counts the hardware events of CPUs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Backend {
    /// The registers, or perf where they cannot be written.
    #[default]
    Auto,
    /// The registers.
    Msr,
    /// The kernel's perf events.
    Perf,
}

/// Starts counting on CPUs.
///
/// The kernel's own events go through perf. With any of them, [`Overflow::Shrink`] is treated as
/// [`Overflow::Refuse`]. perf always multiplexes events that do not fit.
///
/// A simulated machine uses perf only for [`Backend::Perf`], unless its kernel
/// [says otherwise](crate::machine::Kernel::is_used_automatically). Without perf, the kernel's own
/// events are unsupported.
pub fn count_cpus(
    machine: &Arc<dyn Machine>,
    processor: &Processor,
    request: &Request<'_>,
    backend: Backend,
) -> Result<Box<dyn Counters>> {
    let (mut gaps, mut notices) = (Gaps::default(), Vec::new());
    if request.is_whole_machine {
        let outside = outside_cpuset(&**machine)?;
        gaps = Gaps::of_machine(machine.clone(), request.cpus, &outside);
        if !outside.is_empty() {
            notices.push(Notice::OutsideCpuset { cpus: outside });
        }
    }
    let mut counters = Choice { machine, processor, request, backend }.start()?;
    counters.gaps = gaps;
    counters.notices.splice(..0, notices);
    Ok(Box::new(counters))
}

/// The arguments of [`count_cpus`].
struct Choice<'a> {
    machine: &'a Arc<dyn Machine>,
    processor: &'a Processor,
    request: &'a Request<'a>,
    backend: Backend,
}

impl Choice<'_> {
    fn start(&self) -> Result<Combined> {
        let is_perf_asked_for = self.backend == Backend::Perf;
        if !self.machine.kernel().is_some_and(|kernel| is_perf_asked_for || kernel.is_used_automatically()) {
            return Ok(Combined::single(self.open_registers(self.request)?));
        }
        let events = self.request.events;
        let (of_kernel, of_hardware): (Vec<usize>, Vec<usize>) =
            (0..events.len()).partition(|&at| matches!(events[at].kind, Kind::Kernel(_)));
        if is_perf_asked_for || of_hardware.is_empty() {
            return self.all_by_perf();
        }
        let Some(kernel_counters) = self.open_kernel_events(&of_kernel)? else {
            return match self.open_registers(self.request) {
                Ok(session) => Ok(Combined::single(session)),
                Err(error) => self.fall_back_to_perf(error),
            };
        };
        let overflow = match &self.request.overflow {
            Overflow::Rotate(bundles) => Overflow::Rotate(renumbered(bundles, &of_hardware)),
            _ => Overflow::Refuse,
        };
        match self.open_registers(&Request { events: &self.pick(&of_hardware), overflow, ..self.request.clone() }) {
            Ok(session) => {
                let names = events.iter().map(|event| event.name.clone()).collect();
                Combined::pair(names, Part::new(session, of_hardware), Part::new(kernel_counters, of_kernel))
            }
            Err(error) => {
                drop(kernel_counters);
                self.fall_back_to_perf(error)
            }
        }
    }

    fn pick(&self, positions: &[usize]) -> Vec<Event> {
        positions.iter().map(|&at| self.request.events[at].clone()).collect()
    }

    fn open_registers(&self, request: &Request<'_>) -> Result<Session> {
        Driver::open(self.machine.clone(), self.processor)?.start(request)
    }

    fn open_perf(&self, events: &[Event], bundles: &[Vec<usize>]) -> Result<PerfCounters> {
        PerfCounters::open(&**self.machine, self.processor, events, bundles, &Target::Cpus(self.request.cpus.clone()))
    }

    /// `None` if there are none, or perf is denied: the registers can still count the other events.
    fn open_kernel_events(&self, positions: &[usize]) -> Result<Option<PerfCounters>> {
        if positions.is_empty() {
            return Ok(None);
        }
        match self.open_perf(&self.pick(positions), &[]) {
            Err(Error::Denied(_)) => Ok(None),
            opened => opened.map(Some),
        }
    }

    fn all_by_perf(&self) -> Result<Combined> {
        let request = self.request;
        let pause = if request.stop_watchdog { WatchdogPause::begin(self.machine, self.processor)? } else { None };
        let bundles = if let Overflow::Rotate(bundles) = &request.overflow { &bundles[..] } else { &[] };
        let mut counters = Combined::single(self.open_perf(request.events, bundles)?);
        counters.pause = pause;
        if request.access != Access::Auto && self.backend != Backend::Perf {
            counters.notices.push(Notice::AccessUnused);
        }
        Ok(counters)
    }

    /// Tries perf after the registers failed with `error`, if perf may do better.
    fn fall_back_to_perf(&self, error: Error) -> Result<Combined> {
        let may_do_better = match error {
            Error::Denied(_) => true,
            // With no core PMU in the kernel, perf still counts the kernel's own events.
            Error::NoPmu(_) => !self.machine.kernel_has_pmu(),
            _ => false,
        };
        if self.backend != Backend::Auto || !may_do_better {
            return Err(error);
        }
        let reason = error.to_string();
        // If perf fails too, the first error is the one to report.
        let mut counters = self.all_by_perf().or(Err(error))?;
        counters.notices.push(Notice::FellBack { reason });
        Ok(counters)
    }
}

/// `bundles` with only the events at the sorted positions `kept`, numbered by their place there.
fn renumbered(bundles: &[Vec<usize>], kept: &[usize]) -> Vec<Vec<usize>> {
    bundles.iter().map(|bundle| bundle.iter().filter_map(|at| kept.binary_search(at).ok()).collect()).collect()
}
