//! The columns that are shown, and their cells as rates or totals.

use pmu_core::sheet::{Grouping, Number, Row, Sheet};
use pmu_core::snapshot::{Snapshot, State};

use crate::text::{printable, readable};

/// An event that was asked for, or a metric.
#[derive(Clone, Debug)]
pub struct Column {
    /// Its position among a row's cells.
    pub position: usize,
    pub name: String,
    pub description: String,
    /// A metric's unit; `None` for an event.
    unit: Option<String>,
}

/// A cell as it is shown.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Point {
    pub value: Option<f64>,
    pub state: State,
}

impl Column {
    pub fn all(sheet: &Sheet) -> Vec<Column> {
        let events = sheet.events.iter().enumerate().filter(|(_, event)| event.shown);
        let events = events.map(|(position, event)| Column {
            position,
            name: printable(&event.name),
            description: String::new(),
            unit: None,
        });
        let metrics = sheet.metrics.iter().enumerate().map(|(at, metric)| Column {
            position: sheet.events.len() + at,
            name: printable(&metric.name),
            description: printable(&metric.description),
            unit: Some(printable(&metric.unit)),
        });
        events.chain(metrics).collect()
    }

    pub fn unit(&self, is_rate: bool) -> &str {
        self.unit.as_deref().unwrap_or(if is_rate { "/s" } else { "" })
    }

    pub fn point(&self, row: &Row) -> Option<Point> {
        let cell = (*row.cells.get(self.position)?)?;
        Some(Point { value: cell.value.map(Number::as_f64), state: cell.state })
    }
}

/// The rows of `snapshot`, with each event's count per second.
///
/// CPUs are not all read at the same instant, so each count is divided by its own CPU's time. On a
/// busy machine, the snapshot's span would give clocks that no CPU has.
pub fn rate_rows(sheet: &Sheet, snapshot: &Snapshot, grouping: Grouping) -> Vec<Row> {
    /// Counts are whole numbers, so they are stretched to this long to keep a rate's fraction.
    const SECONDS: f64 = 1e4;
    let mut stretched = snapshot.clone();
    for reading in &mut stretched.readings {
        let own = (reading.cpu.is_some() && reading.tally.enabled > 0).then(|| reading.tally.enabled as f64 / 1e9);
        let seconds = own.unwrap_or(snapshot.span.as_secs_f64());
        reading.tally.count = (reading.tally.count as f64 / seconds * SECONDS).round() as u64;
    }
    let mut rows = sheet.rows(&stretched, grouping);
    let events = sheet.events.len();
    for cell in rows.iter_mut().flat_map(|row| &mut row.cells[..events]).flatten() {
        cell.value =
            cell.value.filter(|_| !snapshot.span.is_zero()).map(|count| Number::Real(count.as_f64() / SECONDS));
    }
    if !sheet.metrics.is_empty() {
        for (row, counted) in rows.iter_mut().zip(sheet.rows(snapshot, grouping)) {
            row.cells[events..].copy_from_slice(&counted.cells[events..]);
        }
    }
    rows
}

impl Point {
    /// The value, or why there is none.
    pub fn text(&self) -> String {
        match self.value {
            Some(value) => readable(value),
            None if self.state.has_value() => "-".to_owned(),
            None => self.state.name().to_owned(),
        }
    }
}

/// The one character that stands for `state`.
pub fn mark(state: State) -> char {
    match state {
        State::Ok => ' ',
        State::Scaled => '~',
        State::Estimate => '?',
        State::AtLeast => '+',
        State::Lost => 'L',
        State::Offline => 'O',
        State::Unsupported => 'U',
        State::NotCounting => 'N',
    }
}

/// Whether one snapshot can extend the other.
pub fn have_same_rows(left: &Snapshot, right: &Snapshot) -> bool {
    let [left, right] =
        [left, right].map(|snapshot| snapshot.readings.iter().map(|reading| (reading.cpu, reading.event)));
    left.eq(right)
}

/// Which of `levels` steps `value` has reached on the way from zero to `peak`.
pub fn level(value: f64, peak: f64, levels: usize) -> usize {
    ((value / peak * levels as f64) as usize).min(levels - 1)
}
