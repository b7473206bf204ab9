//! Counts and metrics, for `watch`, `read` and `stat`.

use std::borrow::Cow;
use std::time::Duration;

use anyhow::Result;
use pmu_core::sheet::{Cell, Grouping, Number, Row, Sheet, Subject};
use pmu_core::snapshot::{Snapshot, State};

use super::records::Records;
use super::stencil::{Line, Stencils};
use super::text::{aligned, grouped, printable};
use crate::args::{Common, Format};

/// The last three are for regions.
pub(super) const COLUMNS: &[&str] = &[
    "time",
    "cpu",
    "event",
    "value",
    "state",
    "source",
    "method",
    "coverage",
    "spread",
    "region",
    "thread",
    "statistic",
];

/// One snapshot to print.
pub struct Counts<'a> {
    pub sheet: &'a Sheet,
    pub snapshot: &'a Snapshot,
    pub grouping: Grouping,
    /// The runs that the snapshot is the mean of, if there were several.
    pub runs: &'a [Snapshot],
}

impl<'a> Counts<'a> {
    pub fn per_cpu(sheet: &'a Sheet, snapshot: &'a Snapshot) -> Counts<'a> {
        Counts { sheet, snapshot, grouping: Grouping::Cpu, runs: &[] }
    }

    /// The rows of `snapshot`, in the memory of `rows`.
    fn rows_of(&self, snapshot: &Snapshot, with_total: bool, mut rows: Vec<Row>) -> Vec<Row> {
        self.sheet.replace_rows(&mut rows, snapshot, self.grouping);
        if with_total && rows.iter().all(|row| row.subject != Subject::Process) {
            rows.extend(self.sheet.rows(snapshot, Grouping::All));
        }
        rows
    }
}

/// The rows of each run, for the spread of a cell.
struct Spreads(Vec<Vec<Row>>);

impl Spreads {
    /// The runs' standard deviation, in percent of their mean.
    fn of(&self, row: usize, column: usize) -> Option<f64> {
        if self.0.len() < 2 { None } else { self.deviation(row, column) }
    }

    fn deviation(&self, row: usize, column: usize) -> Option<f64> {
        let value = |rows: &Vec<Row>| Some((*rows.get(row)?.cells.get(column)?)?.value?.as_f64());
        let values: Vec<f64> = self.0.iter().map(value).collect::<Option<_>>()?;
        let count = values.len() as f64;
        let mean = values.iter().sum::<f64>() / count;
        let variance = values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / (count - 1.0);
        Some(if mean == 0.0 { 0.0 } else { 100.0 * variance.sqrt() / mean.abs() })
    }
}

pub struct CountWriter {
    format: Format,
    with_total: bool,
    records: Records,
    stencils: Stencils,
    spare_rows: Vec<Row>,
    blocks: u64,
}

impl CountWriter {
    pub fn new(common: &Common) -> CountWriter {
        let with_total = common.total || common.format == Format::Table;
        CountWriter {
            format: common.format,
            with_total,
            records: Records::new(common.format, COLUMNS),
            stencils: Stencils::default(),
            spare_rows: Vec::new(),
            blocks: 0,
        }
    }

    /// The bytes for one report; the first has the CSV header.
    pub fn format(&mut self, report: &Counts<'_>) -> Result<Vec<u8>> {
        self.format_timed(report, |_| report.snapshot.time)
    }

    /// The same where rows have times of their own.
    pub fn format_timed(&mut self, report: &Counts<'_>, time_of: impl Fn(Subject) -> Duration) -> Result<Vec<u8>> {
        let rows = report.rows_of(report.snapshot, self.with_total, std::mem::take(&mut self.spare_rows));
        let spreads = Spreads(report.runs.iter().map(|run| report.rows_of(run, self.with_total, Vec::new())).collect());
        self.blocks += 1;
        if self.format == Format::Table {
            let gap = if self.blocks > 1 { "\n" } else { "" };
            let times: Vec<Duration> = rows.iter().map(|row| time_of(row.subject)).collect();
            let table = table(report.sheet, &rows, &spreads, differ(&times).then_some(&times));
            return Ok(format!("{gap}{}{table}", heading(report, &rows)).into_bytes());
        }
        let mut position = 0;
        for (at, row) in rows.iter().enumerate() {
            self.stencils.set_time(&mut self.records, time_of(row.subject))?;
            for (column, (name, cell)) in report.sheet.names().zip(&row.cells).enumerate() {
                let Some(cell) = cell else { continue };
                let line =
                    Line { sheet: report.sheet, subject: row.subject, name, cell, spread: spreads.of(at, column) };
                self.stencils.write(&mut self.records, position, &line)?;
                position += 1;
            }
        }
        self.spare_rows = rows;
        Ok(self.records.drain(None))
    }
}

/// Whether rows cover such different times that one heading cannot speak for them.
fn differ(times: &[Duration]) -> bool {
    let ends = times.iter().min().zip(times.iter().max());
    ends.is_some_and(|(&least, &most)| most - least > most / 100 + Duration::from_millis(10))
}

fn heading(report: &Counts<'_>, rows: &[Row]) -> String {
    let cells = rows.iter().flat_map(|row| &row.cells).flatten();
    let mut ways: Vec<_> = cells.map(|cell| (cell.source.name(), cell.method.name())).collect();
    ways.sort_unstable();
    ways.dedup();
    let way = |ways: &[(&str, &str)]| {
        let methods: Vec<&str> = ways.iter().map(|(_, method)| *method).collect();
        format!("{}, read by {}", ways[0].0.replace("simulated", "SIMULATED"), methods.join(" and "))
    };
    let runs = if report.runs.len() > 1 { format!(", mean of {} runs", report.runs.len()) } else { String::new() };
    format!(
        "{:.3} s{runs} ({})\n",
        report.snapshot.time.as_secs_f64(),
        ways.chunk_by(|left, right| left.0 == right.0).map(way).collect::<Vec<_>>().join("; ")
    )
}

fn readable(number: Number) -> String {
    match number {
        Number::Count(count) => grouped(count),
        Number::Real(real) if real >= 1000.0 => grouped(real.round() as u64),
        Number::Real(real) if real != 0.0 && real.abs() < 0.001 => format!("{real:.1e}"),
        Number::Real(real) => format!("{:.*}", if real.abs() < 1.0 { 3 } else { 2 }, real + 0.0),
    }
}

/// The value, and what must be said about it.
pub(super) fn cell_parts(cell: &Cell, spread: Option<f64>) -> (String, String) {
    let mut remarks = Vec::new();
    if cell.state.has_value() && !matches!(cell.state, State::Ok | State::Scaled) {
        remarks.push(cell.state.to_string());
    }
    if cell.state.has_value() && cell.coverage < 1.0 {
        let is_bare_count = cell.state == State::AtLeast && matches!(cell.value, Some(Number::Count(_)));
        let verb = if is_bare_count { "counted" } else { "scaled" };
        remarks.push(format!("{verb} {:.0}%", (100.0 * cell.coverage).floor()));
    }
    remarks.extend(spread.map(|spread| format!("+-{spread:.2}%")));
    let value =
        cell.value.map_or_else(|| if cell.state.has_value() { "-" } else { cell.state.name() }.to_owned(), readable);
    (value, if remarks.is_empty() { String::new() } else { format!("({})", remarks.join(", ")) })
}

fn table(sheet: &Sheet, rows: &[Row], spreads: &Spreads, times: Option<&[Duration]>) -> String {
    let names: Vec<&str> = sheet.names().collect();
    let parts = |row: usize, column: usize| {
        rows[row].cells[column].as_ref().map(|cell| cell_parts(cell, spreads.of(row, column)))
    };
    if let [Row { subject: Subject::Process, .. }] = rows {
        let unit = |column: usize| match column.checked_sub(sheet.events.len()) {
            Some(metric) => sheet.metrics[metric].unit.as_str(),
            None if names[column].to_ascii_lowercase().ends_with("-clock") => "ns",
            None => "",
        };
        let line = |column| {
            parts(0, column)
                .map(|(value, remarks)| vec![value.into(), unit(column).into(), names[column].into(), remarks.into()])
        };
        return aligned(&(0..names.len()).filter_map(line).collect::<Vec<_>>(), |column| column == 0, None);
    }
    let folded = sheet.folded(rows);
    let is_shown = |column: &usize| sheet.events.get(*column).is_none_or(|event| event.shown);
    let columns: Vec<usize> = (0..names.len()).filter(is_shown).filter(|at| !folded.columns.contains(at)).collect();
    let mut lines: Vec<Vec<Cow<'_, str>>> =
        vec![std::iter::once("CPU").chain(columns.iter().map(|&column| names[column])).map(Cow::from).collect()];
    for (at, row) in rows.iter().enumerate() {
        let text = |&column: &usize| {
            parts(at, column)
                .map_or_else(String::new, |(value, remarks)| format!("{value} {remarks}").trim_end().to_owned())
        };
        lines.push(std::iter::once(sheet.label(row.subject)).chain(columns.iter().map(text)).map(Cow::from).collect());
    }
    if let Some(times) = times {
        let cells =
            std::iter::once("seconds".into()).chain(times.iter().map(|time| format!("{:.3}", time.as_secs_f64())));
        lines.iter_mut().zip(cells).for_each(|(line, cell)| line.insert(1, cell.into()));
    }
    let footer = if folded.line.is_empty() { String::new() } else { format!("{}\n", printable(&folded.line)) };
    aligned(&lines, |_| true, None) + &footer
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_small_metric_is_not_shown_as_zero() {
        assert_eq!([0.000012, 0.0, 0.25].map(|real| readable(Number::Real(real))), ["1.2e-5", "0.000", "0.250"]);
    }
}
