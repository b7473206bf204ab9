//! From counts to rows: totals, metrics, and the state of each. Live, saved, replayed and imported
//! counts all pass through here.

use std::time::Duration;

use super::interval::{Count, EventId, Interval, ScopeCounts};
use super::{Scope, Topology};
use crate::cpu::Cpu;
use crate::machine::Level;
use crate::metric::{Binding, Input, Metric};
use crate::sheet::{Cell, Grouping, Number};
use crate::snapshot::State;

/// The events, metrics and machine that counts belong to.
pub(crate) trait Schema {
    fn event_count(&self) -> usize;
    /// What one count is worth in a formula.
    fn scale(&self, event: EventId) -> f64;
    /// The part of the machine that the event counts for, if that is more than one CPU.
    fn level(&self, event: EventId) -> Option<Level>;
    fn metrics(&self) -> &[Metric];
    fn tlb_miss_cycles(&self) -> Option<f64>;
    fn core_type(&self, cpu: Cpu) -> usize;
    /// The core or socket of `cpu`.
    fn domain(&self, cpu: Cpu, level: Level) -> Option<u32>;
    fn topology(&self) -> Option<&Topology>;

    fn lowest_cpu(&self, scope: &Scope) -> Option<Cpu> {
        match scope {
            Scope::Cpu(cpu) => Some(*cpu),
            _ => self.topology()?.lowest_cpu(scope),
        }
    }

    /// The largest part of the machine that an input of `binding` counts for.
    fn coarsest_level(&self, binding: &Binding) -> Option<Level> {
        binding.events().filter_map(|event| self.level(EventId(event))).max()
    }

    /// Whether the inputs of `binding` count for parts of different sizes.
    fn mixes_scopes(&self, binding: &Binding) -> bool {
        let mut levels = binding.events().map(|event| self.level(EventId(event)));
        levels.next().is_some_and(|first| levels.any(|level| level != first))
    }
}

/// One row: the events' cells, then the metrics'.
pub(crate) struct Evaluated<T> {
    pub scope: Scope,
    pub time: Option<Duration>,
    pub cells: Vec<Option<T>>,
}

/// The row that shows `scope`. A count of a cache, node or socket is shown with its lowest CPU.
fn row_of(schema: &impl Schema, scope: &Scope, grouping: Grouping) -> Scope {
    let domain = |cpu, level| schema.domain(cpu, level).map_or(Scope::Cpu(cpu), |id| Scope::Domain(level, id));
    match (grouping, schema.lowest_cpu(scope)) {
        (Grouping::All, _) => Scope::All,
        (_, None) => scope.clone(),
        (Grouping::Cpu, Some(cpu)) => Scope::Cpu(cpu),
        (Grouping::Core, Some(cpu)) => domain(cpu, Level::Core),
        (Grouping::Socket, Some(cpu)) => domain(cpu, Level::Package),
        (Grouping::CoreType, Some(cpu)) => Scope::CoreType(schema.core_type(cpu)),
    }
}

/// The rows of `interval`, in order.
pub(crate) fn rows<T: From<Cell>>(schema: &impl Schema, interval: &Interval, grouping: Grouping) -> Vec<Evaluated<T>> {
    let mut placed: Vec<(Scope, &ScopeCounts)> =
        interval.scopes.iter().map(|member| (row_of(schema, &member.scope, grouping), member)).collect();
    placed.sort_by(|(left, _), (right, _)| left.cmp(right));
    let (mut rows, mut members) = (Vec::with_capacity(placed.len()), Vec::new());
    for row in placed.chunk_by(|(left, _), (right, _)| left == right) {
        members.clear();
        members.extend(row.iter().map(|&(_, member)| member));
        let own_time = members.iter().filter_map(|member| member.time).max();
        let context = RowContext { schema, interval, span: own_time.or(interval.span) };
        let mut cells = Vec::with_capacity(schema.event_count() + schema.metrics().len());
        cells.extend((0..schema.event_count()).map(|event| total(&members, EventId(event)).map(T::from)));
        cells.extend(schema.metrics().iter().map(|metric| context.metric(metric, &members).map(T::from)));
        rows.push(Evaluated { scope: row[0].0.clone(), time: own_time.or(interval.time), cells });
    }
    rows
}

/// A cell with no value, in the worst state of `counts`.
fn worst<'a>(counts: impl Iterator<Item = &'a Count>) -> Option<Cell> {
    counts.map(|count| Cell { value: None, ..count.cell() }).reduce(|sum, cell| Cell {
        state: sum.state.max(cell.state),
        method: sum.method.max(cell.method),
        coverage: sum.coverage.min(cell.coverage),
        ..sum
    })
}

fn total(members: &[&ScopeCounts], event: EventId) -> Option<Cell> {
    if let [only] = members {
        return only.get(event).map(Count::cell);
    }
    let counts = || members.iter().filter_map(|member| member.get(event));
    let with_value = || counts().filter(|count| count.value().is_some());
    let Some(cell) = worst(with_value()) else { return worst(counts()) };
    let state = if with_value().count() < counts().count() { State::AtLeast } else { cell.state };
    // An extrapolated value is no lower bound, so a lower bound adds only what was counted.
    let part = |count: &Count| if state == State::AtLeast { count.tally.count } else { count.value().unwrap_or(0) };
    Some(Cell { value: Some(Number::Count(with_value().map(part).fold(0, u64::saturating_add))), state, ..cell })
}

fn inputs<'a>(binding: &'a Binding, member: &'a ScopeCounts) -> impl Iterator<Item = &'a Count> {
    binding.events().filter_map(|event| member.get(EventId(event)))
}

/// What the metrics of one row need besides its own counts.
struct RowContext<'a, S> {
    schema: &'a S,
    interval: &'a Interval,
    span: Option<Duration>,
}

impl<S: Schema> RowContext<'_, S> {
    /// How `metric` is computed for `member`. A task may have run on any core type.
    fn binding<'a>(&self, metric: &'a Metric, member: &ScopeCounts) -> Option<&'a Binding> {
        let core_type = match member.scope {
            Scope::CoreType(core_type) => Some(core_type),
            _ => self.schema.lowest_cpu(&member.scope).map(|cpu| self.schema.core_type(cpu)),
        };
        match core_type {
            Some(core_type) => metric.bindings.get(core_type)?.as_ref(),
            None => metric.joint(),
        }
    }

    /// The binding that all of `members` have, or else the one that holds on every core type.
    fn common_binding<'a>(&self, metric: &'a Metric, members: &[&ScopeCounts]) -> Option<&'a Binding> {
        let mut bindings = members.iter().filter_map(|member| self.binding(metric, member));
        match bindings.next() {
            Some(first) if bindings.all(|other| other == first) => Some(first),
            _ => metric.joint(),
        }
    }

    /// Whether the values of `binding` that are no counts are known.
    fn has_constants(&self, binding: &Binding) -> bool {
        binding.inputs.iter().all(|input| match input {
            Input::TlbMissCycles => self.schema.tlb_miss_cycles().is_some(),
            Input::Seconds => self.span.is_some(),
            _ => true,
        })
    }

    fn metric(&self, metric: &Metric, members: &[&ScopeCounts]) -> Option<Cell> {
        let blank = Cell { value: None, state: State::Ok, coverage: 1.0, ..members[0].counts.first()?.cell() };
        let unsupported = Some(Cell { state: State::Unsupported, ..blank });
        let Some(binding) = self.common_binding(metric, members).filter(|binding| self.has_constants(binding)) else {
            return unsupported;
        };
        if binding.events().next().is_none() {
            // A domain's time is that of the CPU that it is shown with, and must not count twice.
            let is_cpu = |member: &&ScopeCounts| matches!(member.scope, Scope::Cpu(_));
            let cpus: Vec<&ScopeCounts> = members.iter().copied().filter(is_cpu).collect();
            return Some(self.formula(binding, if cpus.is_empty() { members } else { &cpus }, blank));
        }
        if !self.schema.mixes_scopes(binding) {
            return self.over_members(metric, binding, members);
        }
        let coarsest = self.schema.coarsest_level(binding)?;
        let is_domain = |member: &&&ScopeCounts| matches!(member.scope, Scope::Domain(level, _) if level == coarsest);
        let widened: Option<Vec<ScopeCounts>> =
            members.iter().filter(is_domain).map(|domain| self.with_inner_counts(binding, domain)).collect();
        match widened {
            // A domain can hold several core types.
            Some(widened) if metric.joint() == Some(binding) => {
                self.over_members(metric, binding, &widened.iter().collect::<Vec<_>>())
            }
            _ => unsupported,
        }
    }

    /// The inputs of `binding` for a whole domain, each added up over the parts that count it. There
    /// are none if some CPU of the domain was not counted, since the inputs would cover different work.
    fn with_inner_counts(&self, binding: &Binding, domain: &ScopeCounts) -> Option<ScopeCounts> {
        let (Scope::Domain(level, id), topology) = (&domain.scope, self.schema.topology()?) else { return None };
        let mut widened = ScopeCounts::new(domain.scope.clone());
        for event in binding.events().map(EventId) {
            let part_of = |cpu| match self.schema.level(event) {
                Some(level) => Some(Scope::Domain(level, topology.domain(cpu, level)?)),
                None => Some(Scope::Cpu(cpu)),
            };
            let mut parts: Vec<Scope> = topology.cpus_of(*level, *id)?.iter().map(part_of).collect::<Option<_>>()?;
            parts.sort();
            parts.dedup();
            let mut counts = parts.iter().map(|part| self.interval.get(part)?.get(event));
            let mut sum = *counts.next()??;
            for count in counts {
                sum.add(count?);
            }
            if widened.get(event).is_none() {
                widened.insert(sum);
            }
        }
        Some(widened)
    }

    /// A member that lacks the value of one input is left out of all, so that a ratio compares like
    /// with like.
    fn over_members(&self, metric: &Metric, binding: &Binding, members: &[&ScopeCounts]) -> Option<Cell> {
        let has_inputs = |member: &&ScopeCounts| inputs(binding, member).count() == binding.events().count();
        let has_values = |member: &&ScopeCounts| {
            self.binding(metric, member).is_some() && inputs(binding, member).all(|count| count.value().is_some())
        };
        let counted = || members.iter().copied().filter(has_inputs);
        let usable: Vec<&ScopeCounts> = counted().filter(has_values).collect();
        let Some(mut cell) = worst(usable.iter().flat_map(|member| inputs(binding, member))) else {
            return worst(counted().flat_map(|member| inputs(binding, member)));
        };
        if usable.len() < counted().count() {
            cell.state = cell.state.max(State::AtLeast);
        }
        Some(self.formula(binding, &usable, cell))
    }

    /// `cell` with the value of the formula over `members`.
    fn formula(&self, binding: &Binding, members: &[&ScopeCounts], cell: Cell) -> Cell {
        // The finest input has the time of every CPU.
        let finest = binding.events().map(EventId).min_by_key(|&event| self.schema.level(event));
        let value = |input: &Input| match *input {
            Input::Event(event) => {
                let counts = members.iter().filter_map(|member| member.get(EventId(event))?.value());
                counts.map(|count| count as f64).sum::<f64>() * self.schema.scale(EventId(event))
            }
            Input::Seconds => self.span.unwrap_or_default().as_secs_f64(),
            Input::CpuSeconds => members
                .iter()
                .filter_map(|member| finest.map_or(member.counts.first(), |event| member.get(event)))
                .map(|count| count.tally.enabled as f64 / 1e9)
                .sum(),
            Input::TlbMissCycles => self.schema.tlb_miss_cycles().unwrap_or(0.0),
        };
        let values: Vec<f64> = binding.inputs.iter().map(value).collect();
        let state = if binding.needs_calibration() { cell.state.max(State::Estimate) } else { cell.state };
        Cell { value: binding.formula.evaluate(&values).map(Number::Real), state, ..cell }
    }
}
