//! Counters that follow one thread, through the kernel's perf events.

use std::marker::PhantomData;

use event_tables::Catalog;

use super::{Meter, resolve, unusable};
use crate::backend::perf::{
    attributes_of, is_forbidden, kernel_event, once_per_driver, open_event, pmu_counts, refusal, user_mode_name,
};
use crate::backend::require_kernel_pmu;
use crate::cpu::Processor;
use crate::error::{Absence, Error, Result};
use crate::event::{Event, KernelEvent, Kind};
use crate::pmu::Pmu;
use crate::snapshot::{Method, State, Tally};
use crate::sys::perf_event::{Mapping, PerfEvent};
use crate::sys::{Generation, Linux, Rdpmc};

/// One term of an event on one core type.
struct Term {
    event: PerfEvent,
    page: Option<(Mapping, Rdpmc)>,
}

struct Slot {
    first: Term,
    more: Vec<Term>,
    /// The sum of the terms at the last checked read, with the first term's enabled time.
    checked: [u64; 2],
}

/// Counts the calling thread alone. The kernel carries the counts across context switches and
/// between CPUs, so they stay exact. It needs no root.
///
/// The events are never rotated: opening fails if they do not all fit. [`Meter::read`] runs
/// `rdpmc` by way of the kernel's mapped page. For a software event, or where the kernel does not
/// allow `rdpmc`, it makes a system call instead; [`Self::method`] tells. After a `fork`, the
/// child's reads give `None`.
pub struct ThreadCounters {
    slots: Vec<Slot>,
    generation: Generation,
    names: Vec<String>,
    /// Whether the PMU has been seen to count.
    has_hardware: bool,
    _stays_in_its_thread: PhantomData<*const ()>,
}

impl Term {
    fn open(event: &KernelEvent) -> std::io::Result<Term> {
        let mut attributes = attributes_of(event);
        // A pinned event is never rotated. If it loses its counter, it stops giving values.
        attributes.set_pinned(1);
        let opened = open_event(&attributes, Some(0), None, None)?;
        let page = (!event.is_software()).then(|| opened.map(0).ok()).flatten().filter(Mapping::allows_rdpmc);
        opened.enable()?;
        Ok(Term { page: page.and_then(|page| Some((page, Rdpmc::guarded()?))), event: opened })
    }

    /// The count, and whether the event is on a counter now. If not, the page has the whole count.
    #[inline(always)]
    fn read_page(&self) -> Option<(u64, bool)> {
        self.page.as_ref().and_then(|(page, rdpmc)| page.count(*rdpmc))
    }
}

impl Slot {
    fn terms(&self) -> impl Iterator<Item = &Term> {
        std::iter::once(&self.first).chain(&self.more)
    }

    /// The sum of the terms and the enabled time, from the kernel.
    fn ask_kernel(&self) -> Option<[u64; 2]> {
        self.terms().try_fold([0, 0], |[sum, _]: [u64; 2], term| {
            let [count, enabled, _] = term.event.read::<3>().ok()??;
            Some([sum.wrapping_add(count), enabled])
        })
    }

    /// A sum, a hybrid's core types, or an event that has no counter at the moment.
    #[cold]
    fn read_slowly(&self) -> Option<u64> {
        let from_pages = self.terms().try_fold((0u64, false), |(sum, any_running), term| {
            let (count, is_running) = term.read_page()?;
            Some((sum.wrapping_add(count), any_running || is_running))
        });
        match from_pages {
            Some((sum, true)) => Some(sum),
            _ => self.ask_kernel().map(|[sum, _]| sum),
        }
    }
}

/// The kernel's events for `event`, on every core type.
fn kernel_events(machine: &Linux, processor: &Processor, event: &Event) -> Result<Vec<KernelEvent>> {
    const CANNOT_FOLLOW: &str = "it counts for several CPUs, so it cannot follow a thread";
    match &event.kind {
        Kind::Kernel(terms) if terms.iter().any(|term| term.cpus.is_some()) => {
            return Err(unusable(event, CANNOT_FOLLOW));
        }
        Kind::Kernel(terms) => return Ok(terms.clone()),
        Kind::Tsc => return Err(unusable(event, "the time-stamp counter needs no opening; use the TSC timer")),
        _ => require_kernel_pmu(machine, processor)?,
    }
    let on_core_type = |(core_type, pmu): (usize, &Pmu)| {
        let for_kernel = |term| kernel_event(pmu, term).filter(|_| pmu.scope(term).is_none()).ok_or(CANNOT_FOLLOW);
        event.on(core_type)?.iter().map(for_kernel).collect()
    };
    let core_types = once_per_driver(processor.pmus().iter().enumerate().map(on_core_type).collect());
    let terms: std::result::Result<Vec<_>, _> = core_types.into_iter().collect();
    Ok(terms.map_err(|reason| unusable(event, reason))?.concat())
}

impl ThreadCounters {
    /// Starts counting `events`, by portable or native name. Where the kernel allows only user mode,
    /// an event with no modifier counts that, and its name gains `:u`.
    pub fn open(events: impl IntoIterator<Item: AsRef<str>>) -> Result<ThreadCounters> {
        let machine = Linux::untouched();
        let processor = Processor::detect(&machine, &Catalog::built_in())?;
        let mut counters = ThreadCounters::none();
        resolve(&processor, events)?.iter().try_for_each(|event| counters.add(&machine, &processor, event))?;
        Ok(counters)
    }

    pub(crate) fn none() -> ThreadCounters {
        ThreadCounters {
            slots: Vec::new(),
            generation: Generation::current(),
            names: Vec::new(),
            has_hardware: false,
            _stays_in_its_thread: PhantomData,
        }
    }

    pub(crate) fn add(&mut self, machine: &Linux, processor: &Processor, event: &Event) -> Result<()> {
        let mut terms = kernel_events(machine, processor, event)?;
        let is_first_of_hardware = matches!(event.kind, Kind::Hardware(_)) && !self.has_hardware;
        if is_first_of_hardware && !pmu_counts(machine) {
            return Err(Absence::NeverCounts.into());
        }
        self.has_hardware |= is_first_of_hardware;
        let open = |terms: &[KernelEvent]| {
            let opened: std::io::Result<Vec<Term>> = terms.iter().map(Term::open).collect();
            opened.map_err(|cause| Error::PerfRefused { name: event.name.clone(), cause })
        };
        let (mut name, mut needed) = (event.name.clone(), if terms.iter().any(|term| term.kernel) { 1 } else { 2 });
        let opened = match open(&terms) {
            Err(error)
                if is_forbidden(&error)
                    && terms.iter().all(|term| term.kernel && term.user && !term.happens_in_kernel()) =>
            {
                terms.iter_mut().for_each(|term| term.kernel = false);
                (name, needed) = (user_mode_name(&name), 2);
                open(&terms)
            }
            opened => opened,
        };
        let mut more = opened.map_err(|error| refusal(machine, error, needed))?;
        let mut slot = Slot { first: more.remove(0), more, checked: [0; 2] };
        slot.checked = slot.ask_kernel().ok_or_else(|| Error::NoFreeCounter(event.name.clone()))?;
        self.slots.push(slot);
        self.names.push(name);
        Ok(())
    }

    /// How [`Meter::read`] gets the event's count.
    pub fn method(&self, event: usize) -> Method {
        let has_pages = self.slots.get(event).is_some_and(|slot| slot.terms().all(|term| term.page.is_some()));
        if has_pages { Method::Rdpmc } else { Method::Syscall }
    }

    #[inline(always)]
    pub(crate) fn is_in_its_process(&self) -> bool {
        self.generation.is_current()
    }
}

impl Meter for ThreadCounters {
    fn names(&self) -> &[String] {
        &self.names
    }

    #[inline(always)]
    fn read(&self, event: usize) -> Option<u64> {
        let slot = self.slots.get(event).filter(|_| self.is_in_its_process())?;
        match slot.more.is_empty().then(|| slot.first.read_page()) {
            Some(Some((count, true))) => Some(count),
            _ => slot.read_slowly(),
        }
    }

    #[inline]
    fn elapsed(&self, _event: usize, earlier: u64, later: u64) -> u64 {
        later.wrapping_sub(earlier)
    }

    fn read_checked(&mut self) -> Result<Vec<Tally>> {
        let is_in_its_process = self.is_in_its_process();
        let advance = |slot: &mut Slot| {
            let Some(now) = slot.ask_kernel().filter(|_| is_in_its_process) else { return Tally::of(State::Lost) };
            let before = std::mem::replace(&mut slot.checked, now);
            let [count, time] = [0, 1].map(|at| now[at].wrapping_sub(before[at]));
            Tally { count, enabled: time, running: time, condition: State::Ok }
        };
        Ok(self.slots.iter_mut().map(advance).collect())
    }
}
