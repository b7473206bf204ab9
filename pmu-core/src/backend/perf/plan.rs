//! Which kernel events to open, where, and in which groups.

use std::collections::HashSet;

use super::Target;
use super::config::kernel_event;
use super::units::Topology;
use crate::backend::Notice;
use crate::backend::require_pmu;
use crate::cpu::{Cpu, CpuSet, Processor};
use crate::event::{Event, Intent, KernelEvent, Kind};
use crate::machine::{Level, Machine};
use crate::plan::Room;
use crate::pmu::{Counter, Layout};
use crate::snapshot::State;

const CPU_CLOCK: u64 = 0;
const TASK_CLOCK: u64 = 1;

/// The events to add up, or why there are none.
type Terms = Result<Vec<KernelEvent>, &'static str>;

/// One event, ready to open.
#[derive(Clone)]
pub(super) struct Wanted {
    /// For each core type, the terms. An event of the kernel's has one entry for all types.
    pub terms: Vec<Terms>,
    pub is_hardware: bool,
    /// Events with the same number share a perf group, and so are counted at the same time.
    pub group: usize,
    /// Whether its terms outnumber the counters, and so must take turns.
    pub is_split: bool,
    /// For an event of several CPUs, those that count it, and what each counts for.
    pub only_on: Option<(HashSet<Cpu>, Level)>,
    pub intent: Intent,
    /// For a time-stamp counter that stops while its CPU sleeps, its rate.
    pub halting_rate: Option<f64>,
}

pub(super) struct Plan {
    pub processor: Processor,
    pub names: Vec<String>,
    pub events: Vec<Wanted>,
    /// The state of every hardware event that opens.
    pub hardware: State,
}

/// Runs `decide` on the counters that the kernel has for `events`.
fn with_room<T>(machine: &dyn Machine, processor: &Processor, events: &[Event], decide: impl Fn(Room<'_>) -> T) -> T {
    let pmu = &processor.pmus()[0];
    let watchdogs = match pmu.layout() {
        _ if !machine.has_watchdog() => None,
        Layout::Architectural(2..) => Some(Counter::Fixed(1)),
        _ => Some(Counter::General(0)),
    };
    // Beside an event that leaks to the SMT sibling, `x86_schedule_events` gives a thread half of
    // the counters. It accepts a larger group, and never runs it.
    let leaks = events.iter().flat_map(|event| event.on(0).unwrap_or_default()).any(|term| pmu.leaks_to_sibling(term));
    let has_siblings = || {
        let mut cores = HashSet::new();
        !machine.online_cpus().unwrap_or_default().iter().all(|cpu| cores.insert(machine.domain(cpu, Level::Core)))
    };
    let most_general = if leaks && has_siblings() { pmu.general_counters() as usize / 2 } else { usize::MAX };
    decide(Room { processor, is_taken: &|counter| Some(counter) == watchdogs, most_general })
}

/// Splits `events` into sets that each fit the counters that the NMI watchdog leaves, keeping each
/// of the `bundles` together where it fits.
pub fn sets(machine: &dyn Machine, processor: &Processor, events: &[Event], bundles: &[Vec<usize>]) -> Vec<Vec<usize>> {
    if require_pmu(machine, processor).is_err() {
        return vec![(0..events.len()).collect()];
    }
    with_room(machine, processor, events, |room| room.turns(events, bundles))
}

/// The positions of the events that do not fit those counters even alone.
pub fn unplaceable(machine: &dyn Machine, processor: &Processor, events: &[Event]) -> Vec<usize> {
    let misfits = |room: Room<'_>| (0..events.len()).filter(|&at| !room.fits([&events[at]].into_iter())).collect();
    if require_pmu(machine, processor).is_ok() { with_room(machine, processor, events, misfits) } else { Vec::new() }
}

impl Plan {
    pub fn new(
        machine: &dyn Machine,
        processor: &Processor,
        events: &[Event],
        bundles: &[Vec<usize>],
        target: &Target,
        notices: &mut Vec<Notice>,
    ) -> Plan {
        let has_pmu = machine.kernel_has_pmu();
        let sets = if has_pmu { sets(machine, processor, events, bundles) } else { Vec::new() };
        notices.extend((sets.len() > 1).then_some(Notice::Rotating { turns: sets.len() }));
        let has_sums = events.iter().any(|event| (0..processor.pmus().len()).any(|kind| is_sum(event, kind)));
        let too_large = if has_pmu && has_sums { unplaceable(machine, processor, events) } else { Vec::new() };
        let wanted = |(position, event): (usize, &Event)| {
            // Events that all fit stay apart, so that another user of the PMU cannot starve them all.
            let group = sets.iter().position(|set| set.contains(&position)).filter(|_| sets.len() > 1);
            let mut wanted = match &event.kind {
                Kind::Kernel(terms) => from_kernel(machine, terms, target),
                Kind::Tsc => match Event::resolve_quietly(processor, "msr/tsc/").map(|tsc| tsc.kind) {
                    Ok(Kind::Kernel(terms)) => {
                        // A task's clock runs only while its CPU is awake.
                        let halting_rate = matches!(target, Target::Cpus(_)).then(|| machine.halting_tsc_rate());
                        Wanted { halting_rate: halting_rate.flatten(), ..from_kernel(machine, &terms, target) }
                    }
                    _ => lacking("the kernel has no msr PMU"),
                },
                Kind::Hardware(_) if has_pmu => from_hardware(machine, processor, event, target),
                Kind::Hardware(_) => lacking("this machine has no PMU"),
            };
            let is_core_event = wanted.is_hardware && wanted.only_on.is_none();
            wanted.group = group.filter(|_| is_core_event).unwrap_or(events.len() + position);
            Wanted { is_split: too_large.contains(&position), intent: Intent::of(&event.name), ..wanted }
        };
        let wanted: Vec<Wanted> = events.iter().enumerate().map(wanted).collect();
        let scope = |(event, wanted): (&Event, &Wanted)| Some((event.name.clone(), wanted.only_on.as_ref()?.1));
        notices.extend(Notice::of_shared(events.iter().zip(&wanted).filter_map(scope)));
        Plan {
            processor: processor.clone(),
            names: events.iter().map(|event| event.name.clone()).collect(),
            events: wanted,
            hardware: State::Ok,
        }
    }

    /// Leaves kernel mode out of the events that count both, and renames them to say so. Returns
    /// whether that changed any.
    pub fn keep_to_user_mode(&mut self) -> bool {
        let mut changed = false;
        for (name, wanted) in self.names.iter_mut().zip(&mut self.events) {
            let mut renamed = false;
            for core_type in &mut wanted.terms {
                let Ok(terms) = core_type else { continue };
                let is_software = |configs: [u64; 2]| {
                    terms.iter().all(|term| term.is_software() && configs.contains(&term.config[0]))
                };
                let (is_clock, is_in_kernel) =
                    (is_software([CPU_CLOCK, TASK_CLOCK]), terms.iter().all(KernelEvent::happens_in_kernel));
                if terms.iter().all(|term| !term.kernel) {
                    continue;
                }
                changed = true;
                let splits_modes = terms.iter().all(|term| term.user && (wanted.is_hardware || term.is_software()));
                if is_in_kernel || !splits_modes {
                    *core_type = Err("it needs kernel mode, which kernel.perf_event_paranoid forbids");
                    continue;
                }
                terms.iter_mut().for_each(|term| term.kernel = false);
                // The clocks run in both modes regardless.
                renamed |= !is_clock;
            }
            if renamed {
                *name = user_mode_name(name);
            }
        }
        changed
    }
}

/// The name of an event once kernel mode is left out of it.
pub(crate) fn user_mode_name(name: &str) -> String {
    let plain = [":uk", ":ku", ":u:k", ":k:u"].iter().find_map(|both| name.strip_suffix(both));
    format!("{}:u", plain.unwrap_or(name))
}

fn lacking(reason: &'static str) -> Wanted {
    let (is_hardware, group, is_split, only_on, intent, halting_rate) = Default::default();
    Wanted { terms: vec![Err(reason)], is_hardware, group, is_split, only_on, intent, halting_rate }
}

fn is_sum(event: &Event, kind: usize) -> bool {
    event.on(kind).is_ok_and(|terms| terms.len() > 1)
}

const NOT_PER_PROCESS: &str = "it counts for several CPUs, so it cannot follow a process; use -a";

fn from_kernel(machine: &dyn Machine, terms: &[KernelEvent], target: &Target) -> Wanted {
    match target {
        _ if terms.iter().all(|term| term.cpus.is_none()) => Wanted { terms: vec![Ok(terms.to_vec())], ..lacking("") },
        Target::Cpus(cpus) => {
            let online = machine.online_cpus().unwrap_or_default();
            of_units(terms, cpus, &Topology { online: &online, domain: &|cpu, level| machine.domain(cpu, level) })
        }
        _ => lacking(NOT_PER_PROCESS),
    }
}

/// Moves each term to those of `cpus` that reach its units. The terms may be in different
/// packages, as AMD's memory controllers are.
fn of_units(terms: &[KernelEvent], cpus: &CpuSet, topology: &Topology<'_>) -> Wanted {
    let stand_ins = |units: &CpuSet| topology.stand_ins(units, cpus);
    let level = terms.iter().flat_map(|term| &term.cpus).map(|units| topology.scope(units)).next();
    let moved = |term: &KernelEvent| KernelEvent { cpus: term.cpus.as_ref().map(stand_ins), ..term.clone() };
    let terms: Vec<KernelEvent> = terms.iter().map(moved).collect();
    let only_on = terms.iter().flat_map(|term| &term.cpus).flat_map(CpuSet::iter).collect();
    Wanted { terms: vec![Ok(terms)], only_on: level.map(|level| (only_on, level)), ..lacking("") }
}

/// A task's terms for each core type. A kernel that has one driver for all types would count each
/// type's terms everywhere.
pub(crate) fn once_per_driver(mut core_types: Vec<Terms>) -> Vec<Terms> {
    let drivers: Vec<u32> = core_types.iter().flatten().flat_map(|terms| terms.first()).map(|t| t.pmu_type).collect();
    if drivers.len() == drivers.iter().collect::<HashSet<_>>().len() {
        return core_types;
    }
    core_types.dedup();
    if core_types.len() == 1 { core_types } else { vec![Err("this kernel cannot tell the core types apart; use -a")] }
}

/// The part of the machine that a hardware event counts for, if that is more than one CPU.
fn scope(processor: &Processor, event: &Event) -> Option<Level> {
    processor.pmus().iter().enumerate().find_map(|(core_type, pmu)| pmu.scope(event.on(core_type).ok()?.first()?))
}

fn from_hardware(machine: &dyn Machine, processor: &Processor, event: &Event, target: &Target) -> Wanted {
    let only_on = match (scope(processor, event), target) {
        (None, _) => None,
        (Some(level), Target::Cpus(cpus)) => {
            let mut served = HashSet::new();
            Some((cpus.iter().filter(|&cpu| served.insert(machine.domain(cpu, level))).collect(), level))
        }
        (Some(_), _) => return lacking(NOT_PER_PROCESS),
    };
    let terms = processor.pmus().iter().enumerate().map(|(kind, pmu)| {
        event
            .on(kind)?
            .iter()
            .map(|term| kernel_event(pmu, term).ok_or("the kernel has no driver for its counters"))
            .collect()
    });
    let terms = if matches!(target, Target::Cpus(_)) { terms.collect() } else { once_per_driver(terms.collect()) };
    Wanted { terms, is_hardware: true, only_on, ..lacking("") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kernel_with_one_driver_for_two_core_types_does_not_count_twice() {
        let on = |pmu_type, config| Ok(vec![KernelEvent::new(pmu_type, config)]);
        assert_eq!(once_per_driver(vec![on(4, 0xc0), on(10, 0xc0)]).len(), 2);
        assert_eq!(once_per_driver(vec![on(4, 0xc0), on(4, 0xc0)]), [on(4, 0xc0)]);
        assert!(matches!(once_per_driver(vec![on(4, 0x51), on(4, 0xd1)])[..], [Err(_)]));
    }
}
