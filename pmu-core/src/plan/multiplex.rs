//! Multiplexing: splits events that do not fit the counters into groups that each do.

use super::assignment::Assignment;
use super::search::assign;
use crate::cpu::Processor;
use crate::event::Event;
use crate::pmu::Counter;

/// What to do when the events do not fit the free counters. It has nothing to do with a counter's
/// overflow.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
#[doc(alias = "FitPolicy")]
pub enum Overflow {
    /// Fail.
    #[default]
    Refuse,
    /// Keep the events that fit on every CPU, the earlier ones first, and drop the others.
    Shrink,
    /// Multiplex the events. Each list holds the positions of events to co-schedule, such as a
    /// metric's operands. They go in one multiplex group if they fit together.
    #[doc(alias = "multiplex")]
    Rotate(Vec<Vec<usize>>),
}

/// For each term of one event, its possible assignments.
pub(crate) type Candidates = Vec<Vec<Assignment>>;

/// When and where one event counts.
#[derive(Clone, Debug, Default)]
pub(crate) struct Scheduled {
    /// `None` if it counts all the time.
    pub multiplex_group: Option<u16>,
    /// One for each term.
    pub assignments: Vec<Assignment>,
}

/// When and where each event counts, in the order of the events.
#[derive(Clone, Debug, Default)]
pub(crate) struct Schedule(pub Vec<Scheduled>);

/// For each of `members`, an assignment for each of its terms, if they all fit beside `taken`.
fn assign_events(events: &[Candidates], members: &[usize], taken: &[Assignment]) -> Option<Vec<Vec<Assignment>>> {
    let terms: Vec<&[Assignment]> = members.iter().flat_map(|&index| events[index].iter().map(Vec::as_slice)).collect();
    let mut assignments = assign(&terms, taken)?.into_iter();
    Some(members.iter().map(|&index| assignments.by_ref().take(events[index].len()).collect()).collect())
}

impl Schedule {
    /// All events at once, if they fit.
    pub fn together(events: &[Candidates]) -> Option<Schedule> {
        let all: Vec<usize> = (0..events.len()).collect();
        let assigned = assign_events(events, &all, &[])?.into_iter();
        Some(Schedule(assigned.map(|assignments| Scheduled { multiplex_group: None, assignments }).collect()))
    }

    /// The events in as few multiplex groups as first-fit finds. Fails with the position of an event
    /// that does not fit even alone.
    pub fn multiplexed(events: &[Candidates], co_scheduled: &[Vec<usize>]) -> Result<Schedule, usize> {
        if let Some(schedule) = Schedule::together(events) {
            return Ok(schedule);
        }
        // An event that gets a fixed counter keeps it, and counts all the time.
        let mut schedule = vec![Scheduled::default(); events.len()];
        let mut always_on: Vec<Assignment> = Vec::new();
        let mut multiplexed: Vec<usize> = Vec::new();
        for (index, terms) in events.iter().enumerate() {
            let is_free = |one: &Assignment| always_on.iter().all(|other| other.counter != one.counter);
            if let [candidates] = &terms[..]
                && let Some(&fixed) = candidates.iter().find(|one| one.is_fixed() && is_free(one))
            {
                always_on.push(fixed);
                schedule[index].assignments.push(fixed);
            } else if !terms.is_empty() {
                multiplexed.push(index);
            }
        }
        // If two events need the same fixed counter, the fixed counters are multiplexed too.
        if multiplexed.iter().any(|&index| assign_events(events, &[index], &always_on).is_none()) {
            multiplexed = (0..events.len()).filter(|&index| !events[index].is_empty()).collect();
            always_on.clear();
        }

        let groups =
            first_fit(multiplexed, co_scheduled, |members| assign_events(events, members, &always_on).is_some());
        for (group, members) in (0..).zip(&groups) {
            let assigned = assign_events(events, members, &always_on).ok_or(members[0])?;
            for (&index, assignments) in members.iter().zip(assigned) {
                schedule[index] = Scheduled { multiplex_group: Some(group), assignments };
            }
        }
        Ok(Schedule(schedule))
    }

    /// The counters that count while `multiplex_group` does.
    pub fn counters_during(&self, multiplex_group: Option<u16>) -> Vec<Counter> {
        let running =
            self.0.iter().filter(|one| one.multiplex_group.is_none() || one.multiplex_group == multiplex_group);
        running.flat_map(|one| &one.assignments).map(|assignment| assignment.counter).collect()
    }
}

/// Splits `events` into multiplex groups that each fit every core type's counters, less those that
/// are taken. Each of `bundles` lists events to co-schedule. Events that need no counter go in the
/// first group.
#[doc(alias = "multiplex_groups")]
pub fn turns(
    processor: &Processor,
    events: &[Event],
    bundles: &[Vec<usize>],
    is_taken: &dyn Fn(Counter) -> bool,
) -> Vec<Vec<usize>> {
    Room { processor, is_taken, most_general: usize::MAX }.turns(events, bundles)
}

/// The counters that the kernel can give to one perf event group.
pub(crate) struct Room<'a> {
    pub processor: &'a Processor,
    pub is_taken: &'a dyn Fn(Counter) -> bool,
    /// How many general counters a group may use.
    pub most_general: usize,
}

impl Room<'_> {
    /// Whether the events fit together, on every core type.
    pub fn fits<'e>(&self, events: impl Iterator<Item = &'e Event> + Clone) -> bool {
        self.processor.pmus().iter().enumerate().all(|(core_type, pmu)| {
            let is_free = |assignment: &Assignment| !assignment.counters().any(self.is_taken);
            let of_term = |term| Assignment::all(pmu, term, 0).into_iter().filter(is_free).collect();
            let of_event = |event: &'e Event| event.on(core_type).unwrap_or_default().iter().map(of_term).collect();
            Schedule::together(&events.clone().map(of_event).collect::<Vec<_>>()).is_some_and(|schedule| {
                let assignments = schedule.0.iter().flat_map(|one| &one.assignments);
                assignments.filter(|assignment| assignment.is_general()).count() <= self.most_general
            })
        })
    }

    /// Splits `events` into multiplex groups that each [fit](Self::fits).
    pub fn turns(&self, events: &[Event], co_scheduled: &[Vec<usize>]) -> Vec<Vec<usize>> {
        first_fit((0..events.len()).collect(), co_scheduled, |members| self.fits(members.iter().map(|&at| &events[at])))
    }
}

/// Packs events into groups: first each list of `co_scheduled` as a whole, then single events. An
/// event that fits nowhere gets a group of its own.
fn first_fit(
    mut unplaced: Vec<usize>,
    co_scheduled: &[Vec<usize>],
    fits: impl Fn(&[usize]) -> bool,
) -> Vec<Vec<usize>> {
    let mut groups: Vec<Vec<usize>> = Vec::new();
    let singles: Vec<Vec<usize>> = unplaced.iter().map(|&index| vec![index]).collect();
    for list in co_scheduled.iter().chain(&singles) {
        let adding: Vec<usize> = unplaced.iter().copied().filter(|index| list.contains(index)).collect();
        if adding.is_empty() {
            continue;
        }
        // Of the groups with room, one that already has an event of this list is preferred.
        let has_part_of_list = |group: &[usize]| group.iter().any(|index| list.contains(index));
        let with_room = groups.iter_mut().filter(|group| fits(&[&group[..], &adding].concat()));
        match with_room.min_by_key(|group| !has_part_of_list(group)) {
            Some(group) => group.extend(&adding),
            None if adding.len() == 1 || fits(&adding) => groups.push(adding.clone()),
            None => continue,
        }
        unplaced.retain(|index| !adding.contains(index));
    }
    groups
}
