//! The regions of a command, for `stat --regions`.

use std::borrow::Cow;
use std::time::Duration;

use anyhow::Result;
use pmu_core::region::Distribution;
use pmu_core::sheet::{Cell, Grouping, Number, Sheet};
use pmu_core::snapshot::{Method, Reading, Snapshot, Source, State, Tally};

use super::counts::{COLUMNS, cell_parts};
use super::records::{Records, Value};
use super::stencil::seconds;
use super::text::{aligned, grouped};
use crate::args::Format;

/// One region, in one thread or summed over all.
pub struct RegionRow {
    pub thread: Option<u64>,
    pub path: Vec<String>,
    pub calls: u64,
    /// False if some calls may be missing.
    pub is_whole: bool,
    pub events: Vec<Option<Distribution>>,
}

pub struct RegionReport {
    pub sheet: Sheet,
    /// The time-stamp counter's position among the events, and its rate if that is constant.
    pub tsc: Option<usize>,
    pub tsc_rate: Option<f64>,
    /// For each event, what an empty region counts.
    pub costs: Vec<Option<u64>>,
    pub methods: Vec<Method>,
    pub rows: Vec<RegionRow>,
}

/// The statistics of one call: name, value, and whether it is exact.
fn per_call(spread: &Distribution) -> [(&'static str, Option<u64>, bool); 4] {
    [
        ("min", spread.range.map(|(least, _)| least), true),
        ("median", spread.quantile(0.5), false),
        ("p99", spread.quantile(0.99), false),
        ("max", spread.range.map(|(_, most)| most), true),
    ]
}

impl RegionReport {
    fn time(&self, row: &RegionRow) -> Option<Duration> {
        Duration::try_from_secs_f64(row.events[self.tsc?].as_ref()?.total as f64 / self.tsc_rate?).ok()
    }

    /// The totals of the events, then the metrics.
    fn cells(&self, row: &RegionRow) -> Vec<Option<Cell>> {
        let span = self.time(row).unwrap_or_default();
        let nanos = span.as_nanos() as u64;
        let reading = |(event, counted): (usize, &Option<Distribution>)| {
            let tally = counted.as_ref().map(|counted| Tally {
                count: counted.total,
                enabled: nanos,
                running: nanos,
                condition: counted.state,
            })?;
            Some(Reading { cpu: None, event, tally, source: Source::Perf, method: self.methods[event] })
        };
        let snapshot =
            Snapshot { time: span, span, readings: row.events.iter().enumerate().filter_map(reading).collect() };
        self.sheet.rows(&snapshot, Grouping::Cpu).pop().map_or_else(Vec::new, |row| row.cells)
    }

    pub fn format(&self, format: Format) -> Result<Vec<u8>> {
        if format == Format::Table {
            return Ok(self
                .rows
                .iter()
                .map(|row| self.block(row))
                .chain(self.footer())
                .collect::<Vec<_>>()
                .join("\n")
                .into_bytes());
        }
        let mut records = Records::new(format, COLUMNS);
        for row in &self.rows {
            let tsc = self.tsc.and_then(|position| self.sheet.names().nth(position));
            let mut push = |name: &str, statistic: &str, cell: Cell| {
                let is_counter = name != "calls" && Some(name) != tsc;
                records.push(&[
                    self.time(row).map(|time| Value::Number(seconds(time))).into(),
                    Value::Empty,
                    Value::text(name),
                    cell.value.map(Value::number).into(),
                    Value::text(cell.state.name()),
                    Value::text(cell.source.name()),
                    is_counter.then(|| Value::text(cell.method.name())).into(),
                    cell.state.has_value().then(|| Value::number(1)).into(),
                    Value::Empty,
                    Value::text(row.path.join("/")),
                    row.thread.map(Value::number).into(),
                    Value::text(statistic),
                ])
            };
            let (calls, state) =
                (Some(Number::Count(row.calls)), if row.is_whole { State::Ok } else { State::AtLeast });
            push(
                "calls",
                "total",
                Cell { value: calls, state, source: Source::Perf, method: Method::Rdpmc, coverage: 1.0 },
            )?;
            for (position, (name, cell)) in self.sheet.names().zip(self.cells(row)).enumerate() {
                let Some(cell) = cell else { continue };
                push(name, "total", cell)?;
                let Some(Some(spread)) = row.events.get(position).filter(|_| cell.state.has_value()) else { continue };
                for (statistic, value, is_exact) in
                    per_call(spread).into_iter().chain([("marker", self.costs[position], true)])
                {
                    let state = cell.state.max(if is_exact { State::Ok } else { State::Estimate });
                    push(name, statistic, Cell { value: value.map(Number::Count), state, ..cell })?;
                }
            }
        }
        Ok(records.drain(None))
    }

    fn block(&self, row: &RegionRow) -> String {
        let thread = row.thread.map_or_else(String::new, |thread| format!(" in thread {thread}"));
        let time = self.time(row).map_or_else(String::new, |time| format!(", {time:.3?}"));
        let bound = if row.is_whole { "" } else { "at least " };
        let calls = format!("{bound}{} call{}", grouped(row.calls), if row.calls == 1 { "" } else { "s" });
        let mut lines: Vec<Vec<Cow<'_, str>>> =
            vec![["", "", "total", "min", "~median", "~p99", "max"].map(Cow::from).to_vec()];
        for (position, (name, cell)) in self.sheet.names().zip(self.cells(row)).enumerate() {
            let Some((value, remarks)) = cell.map(|cell| cell_parts(&cell, None)) else { continue };
            let spread = row.events.get(position).into_iter().flatten().flat_map(per_call);
            let each_call = spread.map(|(_, value, _)| value.map_or_else(String::new, grouped).into());
            lines.push(
                ["".into(), name.into(), format!("{value} {remarks}").trim_end().to_owned().into()]
                    .into_iter()
                    .chain(each_call)
                    .collect(),
            );
        }
        let heading = format!("{}{thread}: {calls}{time}", row.path.join("/"));
        format!("{}\n{}", super::text::printable(&heading), aligned(&lines, |column| column > 1, None))
    }

    fn footer(&self) -> Option<String> {
        let cost = |(event, cost): (&pmu_core::sheet::EventColumn, &Option<u64>)| {
            Some(format!("{} {}", grouped((*cost)?), event.name))
        };
        let costs: Vec<String> = self.sheet.events.iter().zip(&self.costs).filter_map(cost).collect();
        let no_time = if self.tsc_rate.is_none() {
            "\nThe TSC's rate is not constant on this CPU, so no time is given."
        } else {
            ""
        };
        let costs = super::text::printable(&costs.join(", ")).into_owned();
        (!self.rows.is_empty()).then(|| {
            format!("A region includes those inside it, and each call its markers' own {costs}.\n~ is an estimate, within an eighth.{no_time}\n")
        })
    }
}
