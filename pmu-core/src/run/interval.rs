//! The counts of one stretch of time, and how stretches and repeats add up.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::Scope;
use crate::sheet::{Cell, Number};
use crate::snapshot::{Method, Source, State, Tally};

/// An event's identity. It is given when the event is selected, and holds through every pass, repeat
/// and file of the run, whichever events a backend is handed or leaves out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct EventId(pub usize);

/// What one event counted for one scope.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Count {
    pub event: EventId,
    pub tally: Tally,
    /// The scaled value where the tally cannot give it: perf's own, or a sum of scaled values.
    pub extrapolated: Option<u64>,
    pub source: Source,
    pub method: Method,
}

impl Count {
    pub fn value(&self) -> Option<u64> {
        match self.extrapolated {
            Some(value) if self.tally.state() == State::Scaled => Some(value),
            _ => self.tally.value(),
        }
    }

    pub fn cell(&self) -> Cell {
        let Count { tally, source, method, .. } = *self;
        Cell {
            value: self.value().map(Number::Count),
            state: tally.state(),
            source,
            method,
            coverage: tally.coverage(),
        }
    }

    /// Adds a later stretch of the same counter. The whole is scaled by the whole time.
    fn extend(&mut self, later: &Count) {
        if self.extrapolated.is_some() || later.extrapolated.is_some() {
            return self.add(later);
        }
        self.tally.extend(&later.tally);
        self.method = self.method.max(later.method);
    }

    /// Adds a count that was scaled by its own times, such as another CPU's.
    pub fn add(&mut self, other: &Count) {
        self.extrapolated = self.value().zip(other.value()).map(|(own, other)| own.saturating_add(other));
        self.tally.extend(&other.tally);
        self.method = self.method.max(other.method);
        if self.extrapolated.is_none() {
            self.tally.condition = self.tally.condition.max(State::AtLeast);
        }
    }

    /// Adds another term of the same event, which covers the same time.
    pub fn add_term(&mut self, term: &Count) {
        self.extrapolated = self.value().zip(term.value()).map(|(own, term)| own.saturating_add(term));
        self.tally = self.tally.plus_term(term.tally);
    }

    fn divide(&mut self, by: u64) {
        let Tally { count, enabled, running, .. } = &mut self.tally;
        for part in [count, enabled, running].into_iter().chain(&mut self.extrapolated) {
            *part = part.saturating_add(by / 2) / by;
        }
    }
}

/// What one event counted in single calls of a region. The median and p99 come from a histogram.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct PerCall {
    pub min: Option<u64>,
    pub median: Option<u64>,
    pub p99: Option<u64>,
    pub max: Option<u64>,
}

/// The calls of a region.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Calls {
    pub count: u64,
    /// False if some calls may be missing.
    pub is_whole: bool,
    pub per_call: BTreeMap<EventId, PerCall>,
}

/// All counts of one scope.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ScopeCounts {
    pub scope: Scope,
    /// The time that they cover, where it is not the interval's.
    pub time: Option<Duration>,
    /// In order of event.
    pub counts: Vec<Count>,
    pub calls: Option<Box<Calls>>,
}

impl ScopeCounts {
    pub fn new(scope: Scope) -> ScopeCounts {
        ScopeCounts { scope, time: None, counts: Vec::new(), calls: None }
    }

    pub fn get(&self, event: EventId) -> Option<&Count> {
        self.counts.binary_search_by_key(&event, |count| count.event).ok().map(|at| &self.counts[at])
    }

    /// Adds `count`, as a later stretch if its event has one already.
    pub fn insert(&mut self, count: Count) {
        match self.counts.binary_search_by_key(&count.event, |known| known.event) {
            Ok(at) => self.counts[at].extend(&count),
            Err(at) => self.counts.insert(at, count),
        }
    }
}

/// The counts of one stretch of time. Scopes may come and go from one interval to the next.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Interval {
    /// From the start of counting to the interval's end. Some of perf's output gives no time.
    pub time: Option<Duration>,
    /// The interval's length.
    pub span: Option<Duration>,
    /// In order of scope.
    pub scopes: Vec<ScopeCounts>,
}

impl Interval {
    pub fn get(&self, scope: &Scope) -> Option<&ScopeCounts> {
        self.scopes.binary_search_by(|known| known.scope.cmp(scope)).ok().map(|at| &self.scopes[at])
    }

    /// Joins the counts of `parts`, by scope and event.
    fn join<'a>(parts: impl Iterator<Item = &'a Interval>) -> Vec<ScopeCounts> {
        let mut joined: BTreeMap<&Scope, ScopeCounts> = BTreeMap::new();
        for part in parts.flat_map(|part| &part.scopes) {
            joined
                .entry(&part.scope)
                .and_modify(|sum| part.counts.iter().for_each(|count| sum.insert(*count)))
                .or_insert_with(|| part.clone());
        }
        joined.into_values().collect()
    }

    fn total_span(parts: &[Interval]) -> Option<Duration> {
        parts.iter().try_fold(Duration::ZERO, |sum, part| sum.checked_add(part.span?))
    }

    fn mean_span(parts: &[Interval]) -> Option<Duration> {
        Interval::total_span(parts)?.checked_div(parts.len() as u32)
    }

    /// Consecutive intervals as one.
    pub fn total(intervals: &[Interval]) -> Interval {
        let time = intervals.last().and_then(|last| last.time);
        Interval { time, span: Interval::total_span(intervals), scopes: Interval::join(intervals.iter()) }
    }

    /// Passes of one command that counted different events, as one.
    pub fn side_by_side(passes: &[Interval]) -> Interval {
        let span = Interval::mean_span(passes);
        Interval { time: span, span, scopes: Interval::join(passes.iter()) }
    }

    /// The mean of each event over the repeats that counted it. For a scope that some of those lack, it
    /// is a lower bound.
    pub fn mean(repeats: &[Interval]) -> Interval {
        let (mut counted, mut present) = (BTreeMap::<EventId, u64>::new(), BTreeMap::<(&Scope, EventId), u64>::new());
        for repeat in repeats {
            let mut events = BTreeSet::new();
            for part in &repeat.scopes {
                for count in &part.counts {
                    *present.entry((&part.scope, count.event)).or_default() += 1;
                    events.insert(count.event);
                }
            }
            events.into_iter().for_each(|event| *counted.entry(event).or_default() += 1);
        }
        let mut mean = Interval::side_by_side(repeats);
        for ScopeCounts { scope, counts, .. } in &mut mean.scopes {
            for count in counts {
                count.divide(counted[&count.event]);
                if present[&(&*scope, count.event)] < counted[&count.event] {
                    count.tally.condition = count.tally.condition.max(State::AtLeast);
                }
            }
        }
        mean
    }
}

/// Sorts counts by scope, and joins those of one scope.
pub(crate) fn by_scope(counts: impl Iterator<Item = (Scope, Count)>) -> Vec<ScopeCounts> {
    let mut scopes: Vec<ScopeCounts> = Vec::new();
    for (scope, count) in counts {
        match scopes.last_mut() {
            Some(last) if last.scope == scope => last.insert(count),
            _ => {
                let mut counts = Vec::with_capacity(scopes.last().map_or(0, |last| last.counts.len()));
                counts.push(count);
                scopes.push(ScopeCounts { counts, ..ScopeCounts::new(scope) });
            }
        }
    }
    if scopes.is_sorted_by(|left, right| left.scope < right.scope) {
        return scopes;
    }
    Interval::join(std::iter::once(&Interval { scopes, ..Interval::default() }))
}
