//! Counts and metrics as a table for people.

use std::borrow::Cow;
use std::time::Duration;

use pmu_core::Scope;
use pmu_core::run::{Column, Report, Row, Value};
use pmu_core::sheet::Number;
use pmu_core::snapshot::State;

use super::text::{aligned, grouped, printable};

/// Whether rows cover such different times that one heading cannot speak for them.
fn have_own_times(rows: &[Row]) -> bool {
    let times = || rows.iter().filter_map(Row::time);
    times().min().zip(times().max()).is_some_and(|(least, most)| most - least > most / 100 + Duration::from_millis(10))
}

fn heading(report: &Report) -> String {
    let mut reads: Vec<_> =
        report.values().map(|(_, _, value)| (value.source().name(), value.method().name())).collect();
    reads.sort_unstable();
    reads.dedup();
    let of_source = |reads: &[(&str, &str)]| {
        let methods: Vec<&str> = reads.iter().map(|(_, method)| *method).collect();
        format!("{}, read by {}", reads[0].0.replace("simulated", "SIMULATED"), methods.join(" and "))
    };
    let sources: Vec<String> = reads.chunk_by(|left, right| left.0 == right.0).map(of_source).collect();
    let time = report.time().map_or("Unknown time".to_owned(), |time| format!("{:.3} s", time.as_secs_f64()));
    let runs = if report.repeats() > 1 { format!(", mean of {} runs", report.repeats()) } else { String::new() };
    format!("{time}{runs} ({})\n", sources.join("; "))
}

fn readable(number: Number) -> String {
    match number {
        Number::Count(count) => grouped(count),
        Number::Real(real) if real >= 1000.0 => grouped(real.round() as u64),
        Number::Real(real) if real != 0.0 && real.abs() < 0.001 => format!("{real:.1e}"),
        Number::Real(real) => format!("{:.*}", if real.abs() < 1.0 { 3 } else { 2 }, real + 0.0),
    }
}

/// The number, and what must be said about it.
fn number_and_remarks(value: &Value) -> (String, String) {
    let (state, mut remarks) = (value.state(), Vec::new());
    if state.has_value() && !matches!(state, State::Ok | State::Scaled) {
        remarks.push(state.to_string());
    }
    if state.has_value() && value.coverage() < 1.0 {
        let is_bare_count = state == State::AtLeast && matches!(value.number(), Some(Number::Count(_)));
        let verb = if is_bare_count { "counted" } else { "scaled" };
        remarks.push(format!("{verb} {:.0}%", (100.0 * value.coverage()).floor()));
    }
    remarks.extend(value.spread().map(|spread| format!("+-{spread:.2}%")));
    let number = value.number().map_or_else(|| if state.has_value() { "-" } else { state.name() }.to_owned(), readable);
    (number, if remarks.is_empty() { String::new() } else { format!("({})", remarks.join(", ")) })
}

/// Both in one cell.
pub(super) fn cell(value: &Value) -> String {
    let (number, remarks) = number_and_remarks(value);
    format!("{number} {remarks}").trim_end().to_owned()
}

/// A line for each value.
fn list(report: &Report) -> String {
    let has_labels = report.rows().len() > 1;
    let line = |(row, column, value): (&Row, Column<'_>, &Value)| {
        let (number, remarks) = number_and_remarks(value);
        let cells = [report.label(row.scope()), number, column.unit().to_owned(), column.name().to_owned(), remarks];
        cells.into_iter().skip(usize::from(!has_labels)).map(Cow::from).collect()
    };
    aligned(&report.values().map(line).collect::<Vec<_>>(), |column| column == usize::from(has_labels), None)
}

/// The heading of the first column, and what a row has there.
fn label(report: &Report, scope: &Scope) -> (&'static str, String) {
    match scope {
        Scope::Thread { id, name, .. } => ("THREAD", format!("{name}-{id}")),
        Scope::Cgroup(path) => ("CGROUP", path.to_string()),
        scope => ("CPU", report.label(scope)),
    }
}

/// A line for each row.
fn grid(report: &Report) -> String {
    let (rows, folded) = (report.rows(), report.folded());
    let shown =
        report.columns().enumerate().filter(|(at, column)| column.is_asked_for() && !folded.columns.contains(at));
    let (columns, names): (Vec<usize>, Vec<&str>) = shown.map(|(at, column)| (at, column.name())).unzip();
    let first = rows.first().map_or("CPU", |row| label(report, row.scope()).0);
    let mut lines: Vec<Vec<Cow<'_, str>>> = vec![std::iter::once(first).chain(names).map(Cow::from).collect()];
    for row in rows {
        let cells = columns.iter().map(|&column| row.values()[column].as_ref().map(cell).unwrap_or_default());
        lines.push(std::iter::once(label(report, row.scope()).1).chain(cells).map(Cow::from).collect());
    }
    if have_own_times(rows) {
        let seconds = rows.iter().map(|row| format!("{:.3}", row.time().unwrap_or_default().as_secs_f64()));
        let cells = std::iter::once("seconds".to_owned()).chain(seconds);
        lines.iter_mut().zip(cells).for_each(|(line, cell)| line.insert(1, cell.into()));
    }
    let footer = if folded.line.is_empty() { String::new() } else { format!("{}\n", printable(&folded.line)) };
    aligned(&lines, |_| true, None) + &footer
}

/// `is_imported` is for perf's counts, where each core type has events of its own.
pub(super) fn table(report: &Report, is_imported: bool) -> String {
    let is_listed = |row: &Row| match row.scope() {
        Scope::Tasks | Scope::Process { .. } => true,
        Scope::CoreType(_) => is_imported,
        _ => false,
    };
    heading(report) + &if report.rows().iter().any(is_listed) { list(report) } else { grid(report) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_small_metric_is_not_shown_as_zero() {
        assert_eq!([0.000012, 0.0, 0.25].map(|real| readable(Number::Real(real))), ["1.2e-5", "0.000", "0.250"]);
    }
}
