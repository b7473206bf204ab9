//! Picks the backend, and joins both where the events need both.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::gaps::Gaps;
use super::msr::{Access, Driver, Request, WatchdogPause};
use super::perf::{PerfCounters, Target};
use super::{Counters, Notice};
use crate::cpu::{Processor, outside_cpuset};
use crate::error::{Error, Result};
use crate::event::{Event, Kind};
use crate::machine::Machine;
use crate::plan::Overflow;
use crate::snapshot::Snapshot;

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

/// Starts counting on CPUs. The kernel's own events always go through perf, except on a simulated
/// machine, where they are unsupported. Beside them no event is left out, and perf always rotates
/// events that do not fit.
pub fn count_cpus(
    machine: &Arc<dyn Machine>,
    processor: &Processor,
    request: &Request<'_>,
    backend: Backend,
) -> Result<Box<dyn Counters>> {
    let mut joined = Joined::default();
    if request.is_whole_machine {
        joined.gaps = Gaps::of_machine(machine, request.cpus);
        let outside = outside_cpuset(&**machine)?;
        joined.notices.extend((!outside.is_empty()).then_some(Notice::OutsideCpuset { cpus: outside }));
    }
    start_parts(machine, processor, request, backend, &mut joined)?;
    if joined.parts.len() > 1 {
        joined.names = request.events.iter().map(|event| event.name.clone()).collect();
        // The parts were started one after another.
        joined.parts[1].0.sample()?;
    }
    Ok(Box::new(joined))
}

fn start_parts(
    machine: &Arc<dyn Machine>,
    processor: &Processor,
    request: &Request<'_>,
    backend: Backend,
    joined: &mut Joined,
) -> Result<()> {
    let registers = |request: &Request<'_>| Driver::open(machine.clone(), processor)?.start(request);
    if machine.is_simulated() {
        return registers(request).map(|session| joined.consist_of(session));
    }
    let bundles = if let Overflow::Rotate(bundles) = &request.overflow { &bundles[..] } else { &[] };
    let target = Target::Cpus(request.cpus.clone());
    let perf = |events: &[Event], bundles| PerfCounters::open(&**machine, processor, events, bundles, &target);
    let all_by_perf = |joined: &mut Joined| {
        joined
            .notices
            .extend((request.access != Access::Auto && backend != Backend::Perf).then_some(Notice::AccessUnused));
        if request.stop_watchdog {
            joined.pause = WatchdogPause::begin(machine, processor)?;
        }
        perf(request.events, bundles).map(|counters| joined.consist_of(counters))
    };
    let (of_kernel, of_hardware): (Vec<usize>, Vec<usize>) =
        (0..request.events.len()).partition(|&at| matches!(request.events[at].kind, Kind::Kernel(_)));
    if backend == Backend::Perf || of_hardware.is_empty() {
        return all_by_perf(joined);
    }

    let pick = |positions: &[usize]| positions.iter().map(|&at| request.events[at].clone()).collect::<Vec<_>>();
    let renumber = |bundle: &Vec<usize>| bundle.iter().filter_map(|at| of_hardware.binary_search(at).ok()).collect();
    let mut own = Request { events: &pick(&of_hardware), ..request.clone() };
    if !of_kernel.is_empty() {
        own.overflow = match request.overflow {
            Overflow::Rotate(_) => Overflow::Rotate(bundles.iter().map(renumber).collect()),
            _ => Overflow::Refuse,
        };
    }
    let kernel_events = (!of_kernel.is_empty()).then(|| perf(&pick(&of_kernel), &[]));
    // Whoever may use the registers but not perf still gets the hardware events.
    let kernel_events = kernel_events.filter(|opened| !matches!(opened, Err(Error::Denied(_)))).transpose()?;
    match registers(if kernel_events.is_some() { &own } else { request }) {
        Ok(session) => match kernel_events {
            Some(counters) => joined.parts = vec![(Box::new(session), of_hardware), (Box::new(counters), of_kernel)],
            None => joined.consist_of(session),
        },
        Err(error @ (Error::Denied(_) | Error::NoPmu(_))) if backend == Backend::Auto => {
            if matches!(error, Error::NoPmu(_)) && machine.kernel_has_pmu() {
                return Err(error);
            }
            drop(kernel_events);
            let reason = error.to_string();
            // If perf fails too, the first cause is the one to mend.
            all_by_perf(joined).or(Err(error))?;
            joined.notices.push(Notice::FellBack { reason });
        }
        Err(error) => return Err(error),
    }
    Ok(())
}

/// One or two sets of counters as one, each with the positions of its events.
#[derive(Default)]
struct Joined {
    names: Vec<String>,
    parts: Vec<(Box<dyn Counters>, Vec<usize>)>,
    notices: Vec<Notice>,
    gaps: Gaps,
    /// After the parts, so that the watchdog comes back when its counter is free.
    pause: Option<WatchdogPause>,
}

impl Joined {
    fn consist_of(&mut self, counters: impl Counters + 'static) {
        self.names = counters.events().to_vec();
        self.parts = vec![(Box::new(counters), Vec::new())];
    }

    fn join(&mut self, sample: impl Fn(&mut dyn Counters) -> Result<Snapshot>) -> Result<Snapshot> {
        let mut joined = Snapshot::default();
        if let [(only, _)] = &mut self.parts[..] {
            joined = sample(&mut **only)?;
        } else {
            for (counters, positions) in self.parts.iter_mut().rev() {
                let mut part = sample(&mut **counters)?;
                part.readings.iter_mut().for_each(|reading| reading.event = positions[reading.event]);
                part.readings.append(&mut joined.readings);
                joined = part;
            }
            joined.readings.sort_by_key(|reading| (reading.cpu, reading.event));
        }
        self.gaps.mark(&mut joined, |_| false);
        Ok(joined)
    }
}

impl Counters for Joined {
    fn events(&self) -> &[String] {
        &self.names
    }

    fn sample(&mut self) -> Result<Snapshot> {
        self.join(|counters| counters.sample())
    }

    fn sample_regularly(&mut self, due: Instant, interval: Duration) -> Result<Snapshot> {
        self.join(|counters| counters.sample_regularly(due, interval))
    }

    fn patience(&self, interval: Duration) -> Duration {
        self.parts.iter().map(|(counters, _)| counters.patience(interval)).fold(self.gaps.patience(), Duration::min)
    }

    fn tend(&mut self) -> Result<()> {
        self.gaps.look();
        self.parts.iter_mut().try_for_each(|(counters, _)| counters.tend())
    }

    fn take_notices(&mut self) -> Vec<Notice> {
        let of_parts = self.parts.iter_mut().flat_map(|(counters, _)| counters.take_notices());
        self.notices.drain(..).chain(of_parts).chain(self.gaps.take_notices()).collect()
    }

    fn finish(&mut self) -> Result<()> {
        let outcomes: Vec<Result<()>> = self.parts.iter_mut().map(|(counters, _)| counters.finish()).collect();
        outcomes.into_iter().chain(self.pause.take().map(WatchdogPause::end)).collect()
    }
}
