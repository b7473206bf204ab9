//! One line of `perf stat -x` or `perf stat -j`.
//!
//! With `-x` the fields are `[time] [scope [CPUs]] value unit event [cgroup] [variance%] run-time
//! percent [metric unit]`. perf quotes nothing, so a name may hold the separator.

use std::time::Duration;

use serde_json::{Map, Value};

use crate::cpu::Cpu;
use crate::machine::Level;
use crate::run::Scope;

/// What perf says in place of a count, or the count.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Amount {
    Whole(u64),
    Fraction(f64),
    NotCounted,
    NotSupported,
}

#[derive(Debug, PartialEq)]
pub struct Line {
    pub time: Option<Duration>,
    pub scope: Scope,
    pub amount: Amount,
    pub unit: String,
    pub event: String,
    /// The nanoseconds for which the event had a counter, and their share of its enabled time.
    pub running: u64,
    pub percent: f64,
    /// Whether it is the mean of `perf stat -r`.
    pub is_mean: bool,
}

#[derive(Debug, PartialEq)]
pub enum Parsed {
    Count(Line),
    /// A further metric of the line before, or the summary of the intervals. Neither is a new count.
    Derived,
    /// A preamble, the command's own output, or a damaged line.
    Unknown,
    Refused(&'static str),
}

const DECIMAL_COMMA: &str = "commas are both its separator and its decimal mark, so its numbers can be read in two ways; \
    run perf with LC_ALL=C, or with -x ';'";
const CGROUP_BY_CPU: &str =
    "it has counts for each cgroup and CPU at once; run perf without -A and --per-*, or without -G";

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// A number with either decimal mark. perf's `-x` and `-j` never group digits.
fn decimal(text: &str) -> Option<f64> {
    let (whole, fraction) = text.split_once(['.', ',']).unwrap_or((text, "0"));
    let number: f64 = format!("{whole}.{fraction}").parse().ok()?;
    (is_digits(whole) && is_digits(fraction) && number < u64::MAX as f64).then_some(number)
}

fn amount(text: &str) -> Option<Amount> {
    // `-j` gives every count six decimals.
    let whole = text.split_once(['.', ',']).filter(|(_, zeros)| *zeros == "000000").map_or(text, |(whole, _)| whole);
    match text {
        "<not counted>" => Some(Amount::NotCounted),
        "<not supported>" => Some(Amount::NotSupported),
        _ if is_digits(whole) => whole.parse().ok().map(Amount::Whole),
        _ => decimal(text).map(Amount::Fraction),
    }
}

fn timestamp(text: &str) -> Option<Duration> {
    let (seconds, fraction) = text.split_once('.').filter(|(_, fraction)| is_digits(fraction))?;
    let nanos = format!("{fraction:0<9}")[..9].parse().ok()?;
    Some(Duration::new(seconds.parse::<u32>().ok()?.into(), nanos))
}

/// A part of the machine that perf has added up: `S0`, `S0-D0-C1`, `S0-D0-L3-ID0` or `N0`.
fn aggregate(text: &str) -> Option<Scope> {
    let first = text.split('-').next()?.strip_prefix(['S', 'N']).filter(|number| is_digits(number))?;
    if !text.bytes().all(|byte| byte.is_ascii_uppercase() || byte.is_ascii_digit() || byte == b'-') {
        return None;
    }
    let is_socket = text.strip_prefix('S') == Some(first);
    Some(if is_socket { Scope::Domain(Level::Package, first.parse().ok()?) } else { Scope::Named(text.into()) })
}

fn cpu(number: &str) -> Option<Scope> {
    number.parse().ok().filter(|&number| number < Cpu::LIMIT).map(|number| Scope::Cpu(Cpu(number)))
}

fn thread(text: &str) -> Option<Scope> {
    let (name, id) = text.rsplit_once('-').filter(|(name, _)| !name.is_empty())?;
    Some(Scope::Thread { id: id.parse().ok()?, name: name.into() })
}

/// `line` as a count of `cgroup`, if that names one.
fn in_cgroup(line: Line, cgroup: &str) -> Parsed {
    if cgroup.is_empty() {
        Parsed::Count(line)
    } else if line.scope == Scope::Tasks {
        Parsed::Count(Line { scope: Scope::Cgroup(format!("/{}", cgroup.trim_start_matches('/')).into()), ..line })
    } else {
        Parsed::Refused(CGROUP_BY_CPU)
    }
}

/// Splits off the scope, if the fields start with one.
fn leading_scope<'a>(fields: &'a [&'a str], separator: &str) -> (Scope, &'a [&'a str]) {
    let Some((first, rest)) = fields.split_first() else { return (Scope::Tasks, fields) };
    if let Some(scope) = first.strip_prefix("CPU").and_then(cpu) {
        return (scope, rest);
    }
    if let (Some(scope), [cpus, rest @ ..]) = (aggregate(first), rest)
        && is_digits(cpus)
    {
        return (scope, rest);
    }
    // A thread's name has at most 15 bytes, and each may be the separator.
    let longest = if first.is_empty() || amount(first).is_some() { 0 } else { fields.len().min(16) };
    let named = (1..=longest).find_map(|count| Some((thread(&fields[..count].join(separator))?, &fields[count..])));
    named.unwrap_or((Scope::Tasks, fields))
}

/// The fields from the value on.
fn counted(time: Option<Duration>, scope: Scope, fields: &[&str], separator: &str) -> Option<Parsed> {
    let [value, unit, rest @ ..] = fields else { return None };
    if value.is_empty() && unit.is_empty() && rest.first().is_some_and(|event| event.is_empty()) {
        return Some(Parsed::Derived);
    }
    let amount = amount(value)?;
    if separator == "," && is_digits(unit) && rest.iter().filter(|field| is_digits(field)).count() >= 3 {
        return Some(Parsed::Refused(DECIMAL_COMMA));
    }
    // The separators inside `pmu/term,term/` belong to the name.
    let is_whole =
        |count: &usize| rest[..*count].iter().map(|field| field.matches('/').count()).sum::<usize>() % 2 == 0;
    let (event, rest) = rest.split_at((1..=rest.len().min(32)).find(is_whole)?);
    let is_times = |pair: &[&str]| is_digits(pair[0]) && decimal(pair[1]).is_some_and(|percent| percent <= 100.0);
    let (between, times) = rest.split_at(rest.windows(2).take(4).position(is_times)?);
    let is_split_percent = is_digits(times[1]) && times.get(2).is_some_and(|next| next.len() == 2 && is_digits(next));
    if separator == "," && (is_split_percent || between.len() > 1 && is_digits(between[between.len() - 2])) {
        return Some(Parsed::Refused(DECIMAL_COMMA));
    }
    let is_mean = between.last().is_some_and(|field| field.ends_with('%'));
    let (event, cgroup) = match &between[..between.len() - usize::from(is_mean)] {
        // Modifiers and tracepoints have colons of their own.
        parts if separator == ":" => ([event, parts].concat().join(separator), ""),
        [] => (event.join(separator), ""),
        [cgroup] => (event.join(separator), *cgroup),
        _ => return None,
    };
    if event.is_empty() || decimal(&event).is_some() || decimal(unit).is_some() {
        return None;
    }
    let (unit, running, percent) = ((*unit).to_owned(), times[0].parse().ok()?, decimal(times[1])?);
    Some(in_cgroup(Line { time, scope, amount, unit, event, running, percent, is_mean }, cgroup))
}

/// Splits at `separator`. A spreadsheet that saved the file may have quoted fields.
fn split(text: &str, separator: &str) -> Vec<String> {
    match separator.as_bytes() {
        &[delimiter] if text.contains('"') => {
            let mut reader =
                csv::ReaderBuilder::new().has_headers(false).delimiter(delimiter).from_reader(text.as_bytes());
            reader
                .records()
                .flatten()
                .take(1)
                .flat_map(|record| record.iter().map(str::to_owned).collect::<Vec<_>>())
                .collect()
        }
        // The words for a missing count hold a space.
        b" " => text.replace("<not ", "<not_").split(' ').map(|field| field.replace("<not_", "<not ")).collect(),
        _ => text.split(separator).map(str::to_owned).collect(),
    }
}

pub fn parse_separated(text: &str, separator: &str) -> Parsed {
    let fields = split(text.trim_start_matches(' '), separator);
    let fields: Vec<&str> = fields.iter().map(|field| field.trim()).collect();
    let after_time = |time, fields: &[&str]| {
        let (scope, rest) = leading_scope(fields, separator);
        counted(time, scope, rest, separator)
    };
    let parsed = match fields[..] {
        ["summary", ..] => Some(Parsed::Derived),
        [first, ref rest @ ..] => {
            timestamp(first).and_then(|time| after_time(Some(time), rest)).or_else(|| after_time(None, &fields))
        }
        [] => None,
    };
    parsed.unwrap_or(Parsed::Unknown)
}

fn json_line(object: &Map<String, Value>) -> Option<Parsed> {
    // Versions differ in which numbers they quote.
    let text = |key| object.get(key).map(|value| value.as_str().map_or_else(|| value.to_string(), str::to_owned));
    let Some(event) = text("event") else { return object.contains_key("metric-unit").then_some(Parsed::Derived) };
    let scope = if let Some(number) = text("cpu") {
        cpu(&number)?
    } else if let Some(name) = text("thread") {
        thread(&name)?
    } else if let Some(name) = ["core", "cache", "cluster", "die", "socket", "node"].into_iter().find_map(text) {
        aggregate(&name)?
    } else {
        Scope::Tasks
    };
    let time = match ["interval", "timestamp"].into_iter().find_map(|key| object.get(key)) {
        Some(seconds) => Some(timestamp(&format!("{:.9}", seconds.as_f64()?))?),
        None => None,
    };
    let (amount, unit) = (amount(&text("counter-value")?)?, text("unit").unwrap_or_default());
    let running = text("event-runtime")?.parse().ok()?;
    let percent = decimal(&text("pcnt-running")?).filter(|&percent| percent <= 100.0)?;
    let is_mean = object.contains_key("variance");
    Some(in_cgroup(
        Line { time, scope, amount, unit, event, running, percent, is_mean },
        &text("cgroup").unwrap_or_default(),
    ))
}

pub fn parse_json(text: &str) -> Parsed {
    match serde_json::from_str(text) {
        Ok(object) => json_line(&object).unwrap_or(Parsed::Unknown),
        Err(_) if text.contains("\"pcnt-running\" : ") && !text.contains(".00") && text.contains(",00") => {
            Parsed::Refused("its numbers have decimal commas, so it is not JSON; run perf with LC_ALL=C")
        }
        Err(_) => Parsed::Unknown,
    }
}

/// The separators that `text` may have, the likeliest first: the usual ones, and whatever ends its
/// first field.
pub fn separators(text: &str) -> impl Iterator<Item = &str> {
    let text = text.trim_start_matches(' ');
    let start = ["<not counted>", "<not supported>"].iter().find_map(|words| text.strip_prefix(words));
    let rest =
        start.unwrap_or_else(|| text.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || ".-_".contains(c)));
    let marks = &rest[..rest.find(|c: char| c.is_alphanumeric() || c == '<').unwrap_or(rest.len())];
    // An empty unit doubles the separator.
    let prefixes = marks.char_indices().take(4).map(move |(at, mark)| &marks[..at + mark.len_utf8()]);
    [";", "\t", ","].into_iter().chain(prefixes)
}
