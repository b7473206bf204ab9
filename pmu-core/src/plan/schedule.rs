//! Sorts events into turns, each of which fits the counters.

use super::assign::{Route, assign};
use crate::cpu::Processor;
use crate::event::Event;
use crate::pmu::Counter;

/// What to do when the events do not fit the free counters.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Overflow {
    /// Fail.
    #[default]
    Refuse,
    /// Keep the events that fit on every CPU, the earlier ones first.
    Shrink,
    /// Count in turns, keeping each of these lists of events together where it fits.
    Rotate(Vec<Vec<usize>>),
}

/// For each event, for each of its terms, the routes that are open.
pub(crate) type Fit = [Vec<Vec<Route>>];

/// For each event, its turn (`None` is all the time) and a route for each term.
#[derive(Clone, Debug, Default)]
pub(crate) struct Schedule(pub Vec<(Option<u16>, Vec<Route>)>);

fn place(events: &Fit, members: &[usize], taken: &[Route]) -> Option<Vec<Vec<Route>>> {
    let terms: Vec<&[Route]> = members.iter().flat_map(|&index| events[index].iter().map(Vec::as_slice)).collect();
    let mut routes = assign(&terms, taken)?.into_iter();
    Some(members.iter().map(|&index| routes.by_ref().take(events[index].len()).collect()).collect())
}

impl Schedule {
    /// All events at once.
    pub fn together(events: &Fit) -> Option<Schedule> {
        let everyone: Vec<usize> = (0..events.len()).collect();
        Some(Schedule(place(events, &everyone, &[])?.into_iter().map(|routes| (None, routes)).collect()))
    }

    /// The events in as few turns as first-fit finds. Fails with an event that fits nowhere.
    pub fn in_turns(events: &Fit, bundles: &[Vec<usize>]) -> Result<Schedule, usize> {
        if let Some(schedule) = Schedule::together(events) {
            return Ok(schedule);
        }
        let mut schedule = vec![(None, Vec::new()); events.len()];
        let mut constant: Vec<Route> = Vec::new();
        let mut waiting: Vec<usize> = Vec::new();
        for (index, terms) in events.iter().enumerate() {
            let is_free_fixed = |route: &&Route| {
                matches!(route.counter, Counter::Fixed(_))
                    && constant.iter().all(|other| other.counter != route.counter)
            };
            match &terms[..] {
                [] => {}
                [routes] => match routes.iter().find(is_free_fixed) {
                    Some(&fixed) => {
                        constant.push(fixed);
                        schedule[index].1.push(fixed);
                    }
                    None => waiting.push(index),
                },
                _ => waiting.push(index),
            }
        }
        // Two events that only one fixed counter has must take turns on it.
        if waiting.iter().any(|&index| place(events, &[index], &constant).is_none()) {
            waiting = (0..events.len()).filter(|&index| !events[index].is_empty()).collect();
            constant.clear();
        }

        let turns = pack(waiting, bundles, |members| place(events, members, &constant).is_some());
        for (turn, members) in (0..).zip(&turns) {
            let routes = place(events, members, &constant).ok_or(members[0])?;
            for (&index, routes) in members.iter().zip(routes) {
                schedule[index] = (Some(turn), routes);
            }
        }
        Ok(Schedule(schedule))
    }
}

/// Splits `events` into sets that each fit every core type's counters, less those that are
/// taken. Events that need no counter go in the first set.
pub fn turns(
    processor: &Processor,
    events: &[Event],
    bundles: &[Vec<usize>],
    is_taken: &dyn Fn(Counter) -> bool,
) -> Vec<Vec<usize>> {
    Room { processor, is_taken, most_general: usize::MAX }.turns(events, bundles)
}

/// The counters that the kernel has for one group of events.
pub(crate) struct Room<'a> {
    pub processor: &'a Processor,
    pub is_taken: &'a dyn Fn(Counter) -> bool,
    /// How many general counters it hands out at a time.
    pub most_general: usize,
}

impl Room<'_> {
    /// Whether the events fit together, on every core type.
    pub fn fits<'e>(&self, events: impl Iterator<Item = &'e Event> + Clone) -> bool {
        self.processor.pmus().iter().enumerate().all(|(kind, pmu)| {
            let is_open = |route: &Route| !route.counters().any(self.is_taken);
            let open = |term| Route::all(pmu, term, 0).into_iter().filter(is_open).collect();
            let options = |event: &'e Event| event.on(kind).unwrap_or_default().iter().map(open).collect();
            Schedule::together(&events.clone().map(options).collect::<Vec<_>>()).is_some_and(|schedule| {
                let routes = schedule.0.iter().flat_map(|(_, routes)| routes);
                routes.filter(|route| matches!(route.counter, Counter::General(_))).count() <= self.most_general
            })
        })
    }

    pub fn turns(&self, events: &[Event], bundles: &[Vec<usize>]) -> Vec<Vec<usize>> {
        pack((0..events.len()).collect(), bundles, |members| self.fits(members.iter().map(|&at| &events[at])))
    }
}

/// First-fit packing, whole bundles first. An event that fits nowhere gets a set of its own.
fn pack(mut waiting: Vec<usize>, bundles: &[Vec<usize>], fits: impl Fn(&[usize]) -> bool) -> Vec<Vec<usize>> {
    let mut sets: Vec<Vec<usize>> = Vec::new();
    let singles: Vec<Vec<usize>> = waiting.iter().map(|&index| vec![index]).collect();
    for bundle in bundles.iter().chain(&singles) {
        let newcomers: Vec<usize> = waiting.iter().copied().filter(|index| bundle.contains(index)).collect();
        if newcomers.is_empty() {
            continue;
        }
        let has_kin = |set: &[usize]| set.iter().any(|index| bundle.contains(index));
        let roomy = sets.iter_mut().filter(|set| fits(&[&set[..], &newcomers].concat()));
        match roomy.min_by_key(|set| !has_kin(set)) {
            Some(set) => set.extend(&newcomers),
            None if newcomers.len() == 1 || fits(&newcomers) => sets.push(newcomers.clone()),
            None => continue,
        }
        waiting.retain(|index| !newcomers.contains(index));
    }
    sets
}
