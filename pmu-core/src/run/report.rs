//! A run as rows and columns, which is all that an output needs.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::Scope;
use super::description::{Description, Role};
use super::evaluate::{self, Evaluated};
use super::interval::{Calls, EventId, Interval};
use super::statistics::Variation;
use crate::metric::Metric;
use crate::sheet::{Cell, Folded, Grouping, Number};
use crate::snapshot::{Method, Source, State};

/// One number, and how far to trust it.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Value {
    cell: Cell,
    variation: Option<Variation>,
}

impl From<Cell> for Value {
    fn from(cell: Cell) -> Value {
        Value { cell, variation: None }
    }
}

impl Value {
    /// The number. It is absent in a bad state, and after a division by zero.
    pub fn number(&self) -> Option<Number> {
        self.cell.value
    }

    /// Whether it is exact, and if not, why.
    pub fn state(&self) -> State {
        self.cell.state
    }

    /// Where it came from.
    pub fn source(&self) -> Source {
        self.cell.source
    }

    /// How it was read.
    pub fn method(&self) -> Method {
        self.cell.method
    }

    /// The least share of the time, from 0 to 1, that any of its events had a counter.
    pub fn coverage(&self) -> f64 {
        self.cell.coverage
    }

    /// The standard deviation of the repeats, in percent of their mean.
    pub fn spread(&self) -> Option<f64> {
        self.variation.map(|variation| variation.spread)
    }

    /// For a scaled value, half the width of its 95% interval. It is known from repeats.
    pub fn error(&self) -> Option<f64> {
        if self.state() == State::Scaled { self.variation.map(|variation| variation.error) } else { None }
    }
}

impl fmt::Display for Value {
    /// The number, with its state unless that is `ok`, and a mark if it is simulated.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.number(), self.state()) {
            (Some(number), State::Ok) => write!(f, "{number}")?,
            (Some(number), state) => write!(f, "{number} ({state})")?,
            (None, State::Ok) => f.write_str("-")?,
            (None, state) => write!(f, "- ({state})")?,
        }
        if self.source() == Source::Simulated { f.write_str(" (simulated)") } else { Ok(()) }
    }
}

/// An event or a metric.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Column<'a> {
    name: &'a str,
    unit: &'a str,
    /// `None` for a metric.
    role: Option<Role>,
    marker_cost: Option<u64>,
}

impl<'a> Column<'a> {
    /// Its name in every output.
    pub fn name(&self) -> &'a str {
        self.name
    }

    /// Such as `%` or `ns`; empty for a plain count or ratio.
    pub fn unit(&self) -> &'a str {
        self.unit
    }

    /// Whether it is a metric.
    pub fn is_metric(&self) -> bool {
        self.role.is_none()
    }

    /// False for an event that was counted only because a metric needs it.
    pub fn is_asked_for(&self) -> bool {
        self.role.is_none_or(|role| role == Role::Shown)
    }

    /// What an empty region counts of this event. Every call of a region includes it.
    pub fn marker_cost(&self) -> Option<u64> {
        self.marker_cost
    }
}

/// The numbers of one scope.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Row {
    scope: Scope,
    time: Option<Duration>,
    values: Vec<Option<Value>>,
    calls: Option<Box<Calls>>,
}

impl Row {
    /// Whose they are.
    pub fn scope(&self) -> &Scope {
        &self.scope
    }

    /// The time from the start of counting to the end of these counts; for a region, the time in it.
    pub fn time(&self) -> Option<Duration> {
        self.time
    }

    /// One for each of [`Report::columns`]. A count of a cache, node or socket is in one row only: the
    /// one that has its lowest counted CPU.
    pub fn values(&self) -> &[Option<Value>] {
        &self.values
    }

    /// For a region, how often it ended.
    pub fn calls(&self) -> Option<Value> {
        let calls = self.calls.as_ref()?;
        let state = if calls.is_whole { State::Ok } else { State::AtLeast };
        let value = Some(Number::Count(calls.count));
        Some(Value::from(Cell { value, state, source: Source::Perf, method: Method::Rdpmc, coverage: 1.0 }))
    }
}

/// The rows of a [`Run`](super::Run).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Report {
    description: Arc<Description>,
    time: Option<Duration>,
    repeats: usize,
    rows: Vec<Row>,
}

/// The rows of `interval`, and with `has_total` their total where it has a meaning.
fn rows(description: &Description, interval: &Interval, grouping: Grouping, has_total: bool) -> Vec<Row> {
    let mut rows = evaluate::rows(description, interval, grouping);
    if has_total && grouping != Grouping::All && rows.iter().all(is_part_of_a_total) {
        rows.extend(evaluate::rows(description, interval, Grouping::All));
    }
    let finish = |Evaluated { scope, time, cells: mut values }: Evaluated<Value>| {
        for (event, value) in description.events.iter().zip(&mut values) {
            if event.role == Role::Alias {
                *value = None;
            } else if event.is_fraction
                && let Some(Value { cell: Cell { value: Some(number), .. }, .. }) = value
            {
                *number = Number::Real(number.as_f64() * event.scale);
            }
        }
        let region = if let Scope::Region { .. } = scope { interval.get(&scope) } else { None };
        Row { calls: region.and_then(|region| region.calls.clone()), scope, time, values }
    };
    // perf scales a task's count on each core type to the task's whole time, so those do not add up.
    let is_scaled_by_core_type = interval.scopes.iter().any(|part| {
        matches!(part.scope, Scope::CoreType(_)) && part.counts.iter().any(|count| count.tally.state() == State::Scaled)
    });
    if is_scaled_by_core_type {
        rows.retain(|row| row.scope != Scope::All);
    }
    rows.into_iter().map(finish).collect()
}

/// Regions and cgroups can contain each other, and the tasks are a total already.
fn is_part_of_a_total(row: &Evaluated<Value>) -> bool {
    !matches!(row.scope, Scope::Tasks | Scope::Process { .. } | Scope::Cgroup(_) | Scope::Region { .. })
}

impl Report {
    /// The rows of one interval, or the mean rows of several repeats.
    pub(super) fn new(
        description: &Arc<Description>,
        repeats: &[Interval],
        grouping: Grouping,
        has_total: bool,
    ) -> Report {
        let rows_of = |interval: &Interval| rows(description, interval, grouping, has_total);
        let description = description.clone();
        if let [only] = repeats {
            return Report { description, time: only.time, repeats: 1, rows: rows_of(only) };
        }
        let mean = Interval::mean(repeats);
        let (mut rows, of_repeats): (_, Vec<Vec<Row>>) = (rows_of(&mean), repeats.iter().map(rows_of).collect());
        for row in &mut rows {
            for (column, value) in row.values.iter_mut().enumerate() {
                let number = |rows: &Vec<Row>| {
                    let same = &rows[rows.binary_search_by(|other| other.scope.cmp(&row.scope)).ok()?];
                    Some(same.values[column]?.number()?.as_f64())
                };
                if let (Some(value), Some(numbers)) = (value, of_repeats.iter().map(number).collect::<Option<Vec<_>>>())
                {
                    value.variation = Variation::of(&numbers);
                }
            }
        }
        Report { description, time: mean.time, repeats: repeats.len(), rows }
    }

    /// The time from the start of counting to the end of these counts. Some of perf's output has none.
    pub fn time(&self) -> Option<Duration> {
        self.time
    }

    /// How many repeats the values are the mean of.
    pub fn repeats(&self) -> usize {
        self.repeats
    }

    /// The events, then the metrics.
    pub fn columns(&self) -> impl Iterator<Item = Column<'_>> {
        let events = self.description.events.iter().map(|event| Column {
            name: &event.name,
            unit: &event.unit,
            role: Some(event.role),
            marker_cost: event.marker_cost,
        });
        let metrics = self.description.metrics.iter();
        events.chain(metrics.map(|Metric { name, unit, .. }| Column { name, unit, role: None, marker_cost: None }))
    }

    /// The rows, in order of scope.
    pub fn rows(&self) -> &[Row] {
        &self.rows
    }

    /// Every value, row by row.
    pub fn values(&self) -> impl Iterator<Item = (&Row, Column<'_>, &Value)> {
        self.rows.iter().flat_map(move |row| {
            self.columns().zip(&row.values).filter_map(move |(column, value)| Some((row, column, value.as_ref()?)))
        })
    }

    /// The value of the event or metric `name` in the row of `scope`.
    pub fn get(&self, scope: &Scope, name: &str) -> Option<&Value> {
        let row = self.rows.iter().find(|row| row.scope == *scope)?;
        self.columns().zip(&row.values).find_map(|(column, value)| value.as_ref().filter(|_| column.name == name))
    }

    /// The word for a part of the machine: `3`, `core1`, `socket0`, `P-core` or `all`. Tasks have none.
    pub fn label(&self, scope: &Scope) -> String {
        self.description.topology.label(scope)
    }

    /// For a region and the event at `column`: the `min`, `median`, `p99` and `max` of single calls,
    /// and as `marker` what an empty call counts.
    pub fn per_call(&self, row: &Row, column: usize) -> Option<[(&'static str, Value); 5]> {
        let (cell, calls) =
            (row.values.get(column)?.as_ref()?.cell, row.calls.as_ref()?.per_call.get(&EventId(column))?);
        let value = |count: Option<u64>, state: State| {
            Value::from(Cell { value: count.map(Number::Count), state: cell.state.max(state), ..cell })
        };
        Some([
            ("min", value(calls.min, State::Ok)),
            ("median", value(calls.median, State::Estimate)),
            ("p99", value(calls.p99, State::Estimate)),
            ("max", value(calls.max, State::Ok)),
            ("marker", value(self.description.events.get(column)?.marker_cost, State::Ok)),
        ])
    }

    fn is_unsupported(&self, column: usize) -> bool {
        let mut values = self.rows.iter().filter_map(|row| row.values[column]).peekable();
        values.peek().is_some() && values.all(|value| value.state() == State::Unsupported)
    }

    /// The columns that are unsupported in every row, which a table names in one line instead.
    pub fn folded(&self) -> Folded {
        let asked = self.columns().enumerate().filter(|(_, column)| column.is_asked_for());
        Folded::of(&*self.description, asked.map(|(at, column)| (at, column.name)), |at| self.is_unsupported(at))
    }

    /// The metrics that some row supports.
    pub(crate) fn supported_metrics(&self) -> Vec<Metric> {
        let columns = (self.description.events.len()..).zip(&self.description.metrics);
        columns.filter(|(column, _)| !self.is_unsupported(*column)).map(|(_, metric)| metric.clone()).collect()
    }
}
