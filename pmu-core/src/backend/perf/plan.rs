//! Which events share a perf group, so that the kernel multiplexes them together.

use std::collections::HashSet;
use std::sync::Arc;

use super::Target;
use super::event::PlannedEvent;
use crate::backend::{Notice, require_pmu};
use crate::cpu::Processor;
use crate::event::Event;
use crate::machine::{Kernel, Level, Machine};
use crate::plan::Room;
use crate::snapshot::State;

/// The events to open, and the kernel to open them in.
pub(super) struct Plan {
    pub kernel: Arc<dyn Kernel>,
    pub processor: Processor,
    pub events: Vec<PlannedEvent>,
    /// The state of every hardware event that opens.
    pub hardware_state: State,
}

/// Runs `decide` on the counters that the kernel has for `events`.
fn with_room<T>(machine: &dyn Machine, processor: &Processor, events: &[Event], decide: impl Fn(Room<'_>) -> T) -> T {
    let pmu = &processor.pmus()[0];
    let has_watchdog = machine.has_watchdog();
    let watchdog_counter = pmu.usual_watchdog_counter();
    // Beside an event that leaks to the SMT sibling, `x86_schedule_events` gives a thread half of
    // the counters. It accepts a larger group, and never runs it.
    let leaks = events.iter().flat_map(|event| event.on(0).unwrap_or_default()).any(|term| pmu.leaks_to_sibling(term));
    let has_siblings = || {
        let mut cores = HashSet::new();
        !machine.online_cpus().unwrap_or_default().iter().all(|cpu| cores.insert(machine.domain(cpu, Level::Core)))
    };
    let most_general = if leaks && has_siblings() { pmu.general_counters() as usize / 2 } else { usize::MAX };
    decide(Room { processor, is_taken: &|counter| has_watchdog && counter == watchdog_counter, most_general })
}

/// Splits `events` into the groups to multiplex, as positions. Each fits the counters that the NMI
/// watchdog leaves, and each of the `bundles` stays in one group where it fits.
#[doc(alias = "multiplex_groups")]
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
        kernel: Arc<dyn Kernel>,
        processor: &Processor,
        events: &[Event],
        bundles: &[Vec<usize>],
        target: &Target,
        notices: &mut Vec<Notice>,
    ) -> Plan {
        let has_pmu = machine.kernel_has_pmu();
        let sets = if has_pmu { sets(machine, processor, events, bundles) } else { Vec::new() };
        let is_multiplexed = sets.len() > 1;
        if is_multiplexed {
            notices.push(Notice::Rotating { turns: sets.len() });
        }
        let has_sums = events.iter().any(|event| is_sum(processor, event));
        let too_large = if has_pmu && has_sums { unplaceable(machine, processor, events) } else { Vec::new() };
        let mut planned = Vec::with_capacity(events.len());
        for (position, event) in events.iter().enumerate() {
            let mut event = PlannedEvent::new(machine, &*kernel, processor, event, target);
            event.group = if too_large.contains(&position) {
                None
            } else if is_multiplexed && event.is_core_event() {
                sets.iter().position(|set| set.contains(&position))
            } else {
                // Events that all fit get a group each, so that another user of the PMU cannot starve them all.
                Some(events.len() + position)
            };
            planned.push(event);
        }
        let scopes = planned.iter().filter_map(|event| Some((event.name.clone(), event.shared.as_ref()?.level)));
        notices.extend(Notice::of_shared(scopes));
        Plan { kernel, processor: processor.clone(), events: planned, hardware_state: State::Ok }
    }

    pub fn names(&self) -> Vec<String> {
        self.events.iter().map(|event| event.name.clone()).collect()
    }
}

impl AsMut<[PlannedEvent]> for Plan {
    fn as_mut(&mut self) -> &mut [PlannedEvent] {
        &mut self.events
    }
}

/// Whether `event` takes several counters on some core type.
fn is_sum(processor: &Processor, event: &Event) -> bool {
    (0..processor.pmus().len()).any(|core_type| event.on(core_type).is_ok_and(|terms| terms.len() > 1))
}
