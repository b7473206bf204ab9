//! A profile's rankings, and source with counts in the margin.

use std::borrow::Cow;
use std::path::Path;

use anyhow::Result;
use pmu_profile::{By, EventSummary, Profile, Ranked, SourceFile};

use super::records::{Records, Value};
use super::text::{aligned, grouped, printable};
use crate::args::Format;

const COLUMNS: &[&str] =
    &["event", "by", "percent", "samples", "estimate", "state", "binary", "function", "file", "line"];
/// The lines of source shown around a sampled one.
const CONTEXT: u32 = 3;

/// What makes the event's numbers less sure.
pub fn caveats(summary: &EventSummary) -> impl Iterator<Item = String> {
    let name = &summary.event.name;
    [
        (!summary.event.precise).then(|| format!("{name}: samples may skid past the instruction that caused them")),
        (summary.lost > 0)
            .then(|| format!("{name}: {} samples were lost, so the estimates are low", grouped(summary.lost))),
        (summary.throttled > 0).then(|| {
            format!(
                "{name}: the kernel throttled the sampling {} times, so the estimates are low",
                grouped(summary.throttled)
            )
        }),
    ]
    .into_iter()
    .flatten()
}

fn heading(summary: &EventSummary) -> String {
    let totals = format!(
        "{}: {} samples, an estimated {} events",
        summary.event.name,
        grouped(summary.samples),
        grouped(summary.estimate)
    );
    std::iter::once(totals).chain(caveats(summary)).map(|line| format!("{}\n", printable(&line))).collect()
}

fn word(by: By) -> &'static str {
    match by {
        By::Function => "function",
        By::Inlined => "inlined",
        By::Line => "line",
        By::Binary => "binary",
    }
}

fn push(records: &mut Records, summary: &EventSummary, by: &'static str, row: &Ranked<'_>) -> Result<()> {
    records.push(&[
        Value::text(&summary.event.name),
        Value::Word(by),
        Value::number(format_args!("{:.3}", row.percent)),
        Value::Count(row.samples),
        Value::Count(row.estimate),
        Value::Word("estimate"),
        Value::text(row.binary),
        row.function.map(Value::text).into(),
        row.line.map(|(file, _)| Value::text(file)).into(),
        row.line.map(|(_, line)| Value::Count(line.into())).into(),
    ])
}

fn margin(row: &Ranked<'_>) -> Vec<Cow<'static, str>> {
    vec![format!("{:.2}%", row.percent).into(), grouped(row.samples).into(), grouped(row.estimate).into()]
}

fn base_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

fn table(by: By, rows: &[Ranked<'_>], most: usize) -> String {
    let titles: &[&str] = match by {
        By::Function | By::Inlined => &["BINARY", "FUNCTION"],
        By::Line => &["LINE", "FUNCTION"],
        By::Binary => &["BINARY"],
    };
    let mut lines: Vec<Vec<Cow<'_, str>>> =
        vec![["SHARE", "SAMPLES", "ESTIMATE"].iter().chain(titles).map(|&title| title.into()).collect()];
    for row in rows.iter().take(most) {
        let place: Cow<'_, str> = match (by, row.line) {
            (By::Binary, _) => row.binary.into(),
            (By::Line, Some((file, line))) => format!("{}:{line}", base_name(file)).into(),
            (By::Line, None) => format!("? in {}", base_name(row.binary)).into(),
            _ => base_name(row.binary).into(),
        };
        lines.push(margin(row).into_iter().chain([place]).chain(row.function.map(Cow::from)).collect());
    }
    let more = if rows.len() > most {
        format!("and {} more; --top shows them\n", grouped((rows.len() - most) as u64))
    } else {
        String::new()
    };
    format!("\n{}{more}", aligned(&lines, |column| column < 3, None))
}

/// The first `most` rows of each ranking of each event.
pub fn rankings(profile: &Profile, events: &[usize], kinds: &[By], most: usize, format: Format) -> Result<Vec<u8>> {
    let (mut records, mut text) =
        (Records::new(format, COLUMNS), format!("Profile of {}\n", printable(&profile.command)));
    for &event in events {
        let summary = &profile.events[event];
        text += &format!("\n{}", heading(summary));
        for &by in kinds.iter().filter(|_| summary.samples > 0) {
            let rows = profile.rank(event, by);
            match format {
                Format::Table => text += &table(by, &rows, most),
                _ => rows.iter().take(most).try_for_each(|row| push(&mut records, summary, word(by), row))?,
            }
        }
    }
    Ok(if format == Format::Table { text.into_bytes() } else { records.drain(None) })
}

fn listing(file: &SourceFile<'_>) -> String {
    let path = Path::new(file.path);
    let bytes = Some(path).filter(|path| path.is_file()).and_then(|path| std::fs::read(path).ok());
    let modified = |path: &Path| path.metadata().and_then(|file| file.modified()).ok();
    let is_newer = file.lines.values().any(|row| modified(path) > modified(Path::new(row.binary)));
    let remark = if bytes.is_none() {
        " (not found)"
    } else if is_newer {
        " (changed since it was compiled, so lines may have moved)"
    } else {
        ""
    };
    let text = String::from_utf8_lossy(bytes.as_deref().unwrap_or_default());
    let code: Vec<&str> = text.lines().collect();
    let near = file.lines.keys().flat_map(|&line| line.saturating_sub(CONTEXT)..=line.saturating_add(CONTEXT));
    let shown: std::collections::BTreeSet<u32> =
        near.filter(|line| file.lines.contains_key(line) || (1..=code.len()).contains(&(*line as usize))).collect();
    let mut lines: Vec<Vec<Cow<'_, str>>> = vec![["SHARE", "SAMPLES", "ESTIMATE", "LINE", ""].map(Cow::from).to_vec()];
    for &number in &shown {
        if lines.len() > 1 && !shown.contains(&(number - 1)) {
            lines.push(["", "", "", "..."].map(Cow::from).to_vec());
        }
        let source = (number as usize).checked_sub(1).and_then(|at| code.get(at)).unwrap_or(&"").replace('\t', "    ");
        let counts = file.lines.get(&number).map_or_else(|| vec!["".into(); 3], margin);
        lines.push(counts.into_iter().chain([number.to_string().into(), source.into()]).collect());
    }
    format!(
        "\n{} in {}{remark}\n{}",
        printable(file.function),
        printable(file.path),
        aligned(&lines, |column| column < 4, None)
    )
}

/// A function's lines, for each event.
pub fn source(profile: &Profile, events: &[(usize, Vec<SourceFile<'_>>)], format: Format) -> Result<Vec<u8>> {
    if format == Format::Table {
        let block = |(event, files): &(usize, Vec<SourceFile<'_>>)| {
            heading(&profile.events[*event]) + &files.iter().map(listing).collect::<String>()
        };
        return Ok(events.iter().map(block).collect::<Vec<_>>().join("\n").into_bytes());
    }
    let mut records = Records::new(format, COLUMNS);
    for (event, files) in events {
        files
            .iter()
            .flat_map(|file| file.lines.values())
            .try_for_each(|row| push(&mut records, &profile.events[*event], "source", row))?;
    }
    Ok(records.drain(None))
}
