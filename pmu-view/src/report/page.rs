//! The report's HTML. All text from a recording passes through [`escaped`].

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;
use jiff::tz::Offset;
use pmu_core::sheet::{Grouping, Row, Subject};
use pmu_core::snapshot::{Snapshot, State};

use super::figures::{Edges, LEVELS, Series, heat_map, peak, plot};
use super::section::Section;
use crate::About;
use crate::column::{Column, Point, rate_rows};
use crate::text::{describe_sources, duration_text, elapsed_text, is_simulated, printable, readable, round_up};

const STYLE: &str = include_str!("style.css");
const MAX_LABELS: usize = 16;
const SIMULATED: &str = " <mark>SIMULATED</mark>";

fn escaped(text: &str) -> String {
    printable(text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

/// Seconds since 1970 as a date and time in UTC. `None` after the year 9999.
fn date(seconds: u64) -> Option<String> {
    let time = Offset::UTC.to_datetime(Timestamp::from_second(seconds.try_into().ok()?).ok()?);
    Some(format!("{} {:02}:{:02} UTC", time.date(), time.hour(), time.minute()))
}

pub fn page(about: &About, is_simulated: bool, notices: &[String], sections: &[String]) -> String {
    let cpu = escaped(&about.cpu);
    let (prefix, banner) = match is_simulated {
        true => (
            "SIMULATED: ",
            "<p class=\"banner\">SIMULATED: these counts come from pmuctl's model of a machine, not from hardware.</p>",
        ),
        false => ("", ""),
    };
    let started = match date(about.started) {
        Some(date) if about.started != 0 => format!(", recorded from {date}"),
        _ => String::new(),
    };
    let notices: String =
        notices.iter().map(|notice| format!("<p class=\"notice\">Note: {}.</p>\n", escaped(notice))).collect();
    let sections =
        if sections.is_empty() { "<p>The recording has no counts.</p>".to_owned() } else { sections.concat() };
    format!(
        "<!doctype html>\n<html lang=\"en\"><head><meta charset=\"utf-8\">\n\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
         <meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">\n\
         <title>{prefix}pmuctl report: {cpu}</title>\n<style>\n{STYLE}</style></head>\n\
         <body>{banner}<main><h1>{cpu}</h1>\n<p class=\"faint\">pmuctl report{started}</p>\n{notices}{sections}</main></body></html>\n"
    )
}

/// A row for each CPU, by core type, socket and core.
fn cpu_rows(section: &Section, snapshot: &Snapshot) -> Vec<Row> {
    let mut rows = rate_rows(&section.sheet, snapshot, Grouping::Cpu);
    rows.sort_by_key(|row| match row.subject {
        Subject::Cpu(cpu) => Some(section.sheet.seat(cpu)).map(|seat| (seat.core_type, seat.socket, seat.core)),
        _ => None,
    });
    rows
}

fn with_state(point: Option<Point>) -> String {
    match point {
        None => String::new(),
        Some(point) if point.state == State::Ok => point.text(),
        Some(point) if point.state.has_value() => format!("{} <em>{}</em>", point.text(), point.state),
        Some(point) => format!("<em>{}</em>", point.state),
    }
}

fn means(section: &Section, columns: &[Column], rows: &[Row]) -> String {
    let names: String = columns
        .iter()
        .map(|column| format!("<th>{} <small>{}</small>", escaped(&column.name), escaped(column.unit(true))))
        .collect();
    let line = |row: &Row| {
        let cells: String = columns.iter().map(|column| format!("<td>{}", with_state(column.point(row)))).collect();
        format!("<tr><th>{}{cells}\n", escaped(&section.sheet.label(row.subject)))
    };
    format!(
        "<div class=\"wide\"><table><tr><th>CPU{names}\n{}</table></div>\n",
        rows.iter().map(line).collect::<String>()
    )
}

fn series(column: &Column, buckets: &[Vec<Row>], at: usize) -> Series {
    buckets.iter().map(|rows| column.point(rows.get(at)?)).collect()
}

/// What the figures of a section share.
struct Axes {
    edges: Edges,
    ticks: String,
    labels: String,
    mark: &'static str,
    /// The rows of each bucket: one for each CPU, and one for all.
    of_cpus: Vec<Vec<Row>>,
    of_all: Vec<Vec<Row>>,
}

impl Axes {
    fn figure(&self, column: &Column) -> String {
        let cpus = self.of_cpus.first().map_or(0, Vec::len);
        let rows: Vec<Series> = (0..cpus).map(|at| series(column, &self.of_cpus, at)).collect();
        let all = series(column, &self.of_all, 0);
        let (top, hottest) = (round_up(peak([&all])), peak(&rows));
        let states: BTreeSet<State> = rows
            .iter()
            .chain([&all])
            .flatten()
            .flatten()
            .map(|point| point.state)
            .filter(|&state| state != State::Ok)
            .collect();
        let states: String =
            states.iter().map(|state| format!(" <span><i class=\"{state}\"></i> {state}</span>")).collect();
        let scale: String = (0..LEVELS).map(|level| format!("<i class=\"h{level}\"></i>")).collect();
        let [name, unit, description] = [&column.name, column.unit(true), &column.description].map(escaped);
        format!(
            "<figure><figcaption><b>{name}</b> <small>{unit}</small>{mark} <span class=\"faint\">{description}</span></figcaption>\n\
             <div class=\"axis ends\"><span>{top_text}</span><span>all</span><span>0</span></div>{plot}\n\
             <div class=\"axis\" style=\"height:{height}px\">{labels}</div>{map}\n\
             <div class=\"ticks\">{ticks}</div><div class=\"legend\"><span>Each CPU: 0 {scale} {hottest_text}{unit}</span>{states}</div></figure>\n",
            top_text = readable(top),
            hottest_text = readable(hottest),
            height = (14 * cpus).min(256).max(cpus.min(512)),
            plot = plot(&self.edges, &all, top),
            map = heat_map(&self.edges, &rows, hottest),
            mark = self.mark,
            labels = self.labels,
            ticks = self.ticks,
        )
    }
}

pub fn section_html(section: &Section) -> String {
    let Section { sheet, total, buckets, .. } = section;
    let (columns, rows, start) = (Column::all(sheet), cpu_rows(section, total), total.time.saturating_sub(total.span));
    let moment = |time: Duration| {
        if total.time.as_secs() < 60 { format!("{:.2} s", time.as_secs_f64()) } else { elapsed_text(time) }
    };
    let label = |(at, row): (usize, &Row)| {
        format!(
            "<span style=\"top:{:.2}%\">{}</span>",
            (at as f64 + 0.5) * 100.0 / rows.len() as f64,
            escaped(&sheet.label(row.subject))
        )
    };
    let axes = Axes {
        edges: Edges::new(&buckets.iter().map(|bucket| bucket.span.as_secs_f64()).collect::<Vec<_>>()),
        ticks: (0..=4).map(|quarter| format!("<span>{}</span>", moment(start + total.span / 4 * quarter))).collect(),
        labels: rows.iter().enumerate().step_by(rows.len().div_ceil(MAX_LABELS).max(1)).map(label).collect(),
        mark: if is_simulated(total) { SIMULATED } else { "" },
        of_cpus: buckets.iter().map(|bucket| cpu_rows(section, bucket)).collect(),
        of_all: buckets.iter().map(|bucket| rate_rows(sheet, bucket, Grouping::All)).collect(),
    };
    let joined = match section.per_bucket {
        1 => String::new(),
        count => format!(" Each step of a figure joins {count} intervals, and has their worst state."),
    };
    format!(
        "<section><h2>Means from {} to {}</h2>\n<p class=\"faint\">CPUs: {}. Intervals: {}, of {} on average. Counts: {}.{joined}</p>\n\
         {}<details><summary>Means of each CPU</summary>{}</details>\n<div class=\"figures\">{}</div></section>\n",
        moment(start),
        moment(total.time),
        rows.len(),
        section.intervals,
        duration_text(total.span.div_f64(section.intervals as f64)),
        describe_sources(total),
        means(section, &columns, &rate_rows(sheet, total, Grouping::All)),
        means(section, &columns, &rows),
        columns.iter().map(|column| axes.figure(column)).collect::<String>(),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dates_agree_with_the_date_command() {
        assert_eq!(
            [0, 951_782_400, 1_798_761_540].map(|seconds| date(seconds).unwrap()),
            ["1970-01-01 00:00 UTC", "2000-02-29 00:00 UTC", "2026-12-31 23:59 UTC"]
        );
        assert_eq!(date(u64::MAX), None);
    }
}
