//! The output of `perf stat -x` and `perf stat -j` as a [`Run`].

mod line;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use super::description::{Description, EventInfo, NANOSECONDS};
use super::file::Flaw;
use super::interval::{Count, EventId, Interval, ScopeCounts};
use super::{Run, Scope, Topology};
use crate::cpu::Processor;
use crate::event::Event;
use crate::snapshot::{Method, Source, State, Tally};
use line::{Amount, Line, Parsed};

/// perf's event for the time that has passed.
const WALL_TIME: &str = "duration_time";
/// A count in joules or mebibytes is kept as so many millionths.
const MILLION: f64 = 1e6;
const LONGEST_LINE: usize = 8192;
const MOST_EVENTS: usize = 1024;
/// The separator is looked for in this many lines.
const LONGEST_PREAMBLE: usize = 10_000;

const NO_COUNTS: &str = "it holds no count, so it is neither a saved run nor the output of `perf stat -x,` or -j; \
    perf's table for people, and metrics without their counts, cannot be read";

/// Gathers lines into intervals and repeats.
struct Importer<'a> {
    processor: &'a Processor,
    events: Vec<EventInfo>,
    /// perf lists an event again for each of its groups, so a name can have several identities.
    ids: HashMap<String, Vec<EventId>>,
    /// For each event, the core type that its name confines it to.
    core_types: Vec<Option<usize>>,
    repeats: Vec<Vec<Interval>>,
    /// The interval that is being read.
    time: Option<Duration>,
    wall_time: Option<Duration>,
    scopes: BTreeMap<Scope, ScopeCounts>,
}

/// Whether `<not counted>` means that the task never ran: in an interval or a thread, the event was
/// enabled for no time. A pinned event that lost its counter looks the same.
fn was_idle(line: &Line) -> bool {
    let is_pinned = line.event.rsplit_once([':', '/']).is_some_and(|(_, modifiers)| modifiers.contains('D'));
    (line.time.is_some() || matches!(line.scope, Scope::Thread { .. })) && line.percent == 100.0 && !is_pinned
}

fn count(event: EventId, line: &Line, worth: f64) -> Count {
    let value = match line.amount {
        Amount::Whole(count) if worth == 1.0 => Some(count),
        Amount::Whole(count) => Some((count as f64 * worth) as u64),
        Amount::Fraction(fraction) => Some((fraction * worth).round() as u64),
        Amount::NotCounted if was_idle(line) => Some(0),
        Amount::NotCounted | Amount::NotSupported => None,
    };
    let (tally, extrapolated) = match value {
        None if line.amount == Amount::NotSupported => (Tally::of(State::Unsupported), None),
        None => (Tally { enabled: 1, ..Tally::default() }, None),
        Some(count) if line.percent == 100.0 => {
            (Tally { count, enabled: line.running, running: line.running, condition: State::Ok }, None)
        }
        // perf has scaled the value, and has rounded the percentage, possibly to 0.
        Some(value) => {
            let (share, running) = (line.percent.max(0.005) / 100.0, line.running.clamp(1, u64::MAX - 1));
            let enabled = ((running as f64 / share) as u64).max(running + 1);
            let count = (value as f64 * (line.percent - 0.005).max(0.0) / 100.0) as u64;
            (Tally { count, enabled, running, condition: State::Ok }, Some(value))
        }
    };
    Count { event, tally, extrapolated, source: Source::Perf, method: Method::Syscall }
}

impl Importer<'_> {
    /// The core type of an event such as `cpu_atom/cycles/`.
    fn core_type_of(&self, info: &EventInfo) -> Option<usize> {
        if !info.names_a_core_type() || self.processor.pmus().len() == 1 {
            return None;
        }
        let on_pmu = format!("{}/cycles/", info.name.split('/').next()?);
        let event = Event::resolve_quietly(self.processor, &on_pmu).ok()?;
        (0..self.processor.pmus().len()).find(|&core_type| event.on(core_type).is_ok())
    }

    fn add_event(&mut self, line: &Line) -> Result<EventId, String> {
        if self.events.len() == MOST_EVENTS {
            return Err(format!("it has more than {MOST_EVENTS} events; if it holds several runs, split it"));
        }
        let mut info = EventInfo::named(&line.event);
        match line.unit.as_str() {
            "" => {}
            "msec" | NANOSECONDS => info.unit = NANOSECONDS.to_owned(),
            unit => (info.unit, info.scale, info.is_fraction) = (unit.to_owned(), 1.0 / MILLION, true),
        }
        let id = EventId(self.events.len());
        self.core_types.push(self.core_type_of(&info));
        self.events.push(info);
        self.ids.entry(line.event.clone()).or_default().push(id);
        Ok(id)
    }

    fn add(&mut self, line: Line) -> Result<(), String> {
        if line.time != self.time && !self.scopes.is_empty() {
            match (self.time, line.time) {
                // `--summary --no-csv-summary` repeats the intervals' totals with no time.
                (Some(_), None) => return Ok(()),
                (Some(last), Some(time)) if time > last => self.end_interval(),
                _ => self.end_repeat(),
            }
        }
        self.time = line.time;
        if line.event.split(':').next() == Some(WALL_TIME) {
            // perf repeats it for each thread or core.
            match line.amount {
                Amount::Whole(nanos) if nanos > 0 && self.wall_time.is_none() => {
                    self.wall_time = Some(Duration::from_nanos(nanos));
                }
                _ => return Ok(()),
            }
        }
        let first = match self.ids.get(&line.event) {
            Some(ids) => ids[0],
            None => self.add_event(&line)?,
        };
        let scope = match (&line.scope, self.core_types[first.0]) {
            (Scope::Tasks, Some(core_type)) => Scope::CoreType(core_type),
            (scope, _) => scope.clone(),
        };
        let is_free = |id: &EventId| self.scopes.get(&scope).is_none_or(|known| known.get(*id).is_none());
        let ids = &self.ids[&line.event];
        let id = match ids.get(ids.partition_point(|id| !is_free(id))) {
            Some(&id) => id,
            None => self.add_event(&line)?,
        };
        let worth = if line.unit == "msec" || self.events[id.0].is_fraction { MILLION } else { 1.0 };
        self.scopes.entry(scope.clone()).or_insert_with(|| ScopeCounts::new(scope)).insert(count(id, &line, worth));
        Ok(())
    }

    fn end_interval(&mut self) {
        let scopes: Vec<ScopeCounts> = std::mem::take(&mut self.scopes).into_values().collect();
        let wall_time = self.wall_time.take();
        let Some(intervals) = self.repeats.last_mut().filter(|_| !scopes.is_empty()) else { return };
        // One CPU's counter is enabled for as long as perf counts.
        let of_cpus = scopes.iter().filter(|part| matches!(part.scope, Scope::Cpu(_))).flat_map(|part| &part.counts);
        let exact = of_cpus.filter(|count| count.tally.state() == State::Ok).map(|count| count.tally.enabled);
        let span = match (self.time, intervals.last().and_then(|last| last.time)) {
            (Some(time), Some(last)) => time.checked_sub(last),
            (time, _) => wall_time.or(exact.max().map(Duration::from_nanos)).or(time),
        };
        intervals.push(Interval { time: self.time.or(span), span, scopes });
    }

    fn end_repeat(&mut self) {
        self.end_interval();
        if self.repeats.last().is_some_and(|intervals| !intervals.is_empty()) {
            self.repeats.push(Vec::new());
        }
    }
}

/// The separator under which some line is a count, or is refused as ambiguous.
fn find_separator(text: &str) -> Option<&str> {
    let mut lines = text.lines().take(LONGEST_PREAMBLE).filter(|line| line.len() <= LONGEST_LINE);
    lines.find_map(|line| {
        line::separators(line)
            .find(|separator| matches!(line::parse_separated(line, separator), Parsed::Count(_) | Parsed::Refused(_)))
    })
}

/// Names the lines that were left out. One of them may be a count that the command's output ran into.
fn of_skipped(lines: &[usize]) -> Option<String> {
    const MOST_NAMED: usize = 8;
    let named = lines.iter().take(MOST_NAMED).map(usize::to_string).collect::<Vec<_>>().join(", ");
    match lines.len() {
        0 => None,
        1 => Some(format!("line {named} holds no count, and is left out")),
        2..=MOST_NAMED => Some(format!("lines {named} hold no count, and are left out")),
        all => Some(format!("lines {named} and {} more hold no count, and are left out", all - MOST_NAMED)),
    }
}

pub(super) fn import(text: &str, processor: &Processor) -> Result<Run, Flaw> {
    let (events, ids, core_types, time, wall_time, scopes) = Default::default();
    let mut importer =
        Importer { processor, events, ids, core_types, repeats: vec![Vec::new()], time, wall_time, scopes };
    let text = if text.contains('\n') { text.into() } else { std::borrow::Cow::from(text.replace('\r', "\n")) };
    let is_json = text.contains("\"counter-value\"");
    let separator = if is_json { None } else { Some(find_separator(&text).ok_or_else(|| Flaw::whole(NO_COUNTS))?) };
    let (mut skipped, mut has_means) = (Vec::new(), false);
    for (number, text) in (1..).zip(text.lines()) {
        let parsed = match separator {
            // `--append` writes this before each run.
            _ if text.starts_with("# started on") => {
                importer.end_repeat();
                continue;
            }
            _ if text.trim().is_empty() || text.starts_with('#') => continue,
            _ if text.len() > LONGEST_LINE => Parsed::Unknown,
            Some(separator) => line::parse_separated(text, separator),
            None => line::parse_json(text),
        };
        let flaw = |cause| Flaw { line: Some(number), cause };
        match parsed {
            Parsed::Count(line) => {
                has_means |= line.is_mean;
                importer.add(line).map_err(flaw)?;
            }
            Parsed::Refused(cause) => return Err(flaw(cause.to_owned())),
            Parsed::Unknown => skipped.push(number),
            Parsed::Derived => {}
        }
    }
    let is_periodic = importer.time.is_some();
    importer.end_interval();
    importer.repeats.retain(|intervals| !intervals.is_empty());
    if importer.repeats.is_empty() {
        return Err(Flaw::whole(NO_COUNTS));
    }
    let description = Description { topology: Topology::of(processor), events: importer.events, ..Default::default() };
    let mut run = Run { is_periodic, ..Run::new(Arc::new(description), importer.repeats) };
    if is_periodic && run.repeats.len() > 1 {
        run.notices.push("it holds several runs, so the intervals of each are added up".to_owned());
    }
    if has_means {
        run.notices.push("the counts are means of perf's repeats, whose variance is left out".to_owned());
    }
    if processor.pmus().len() == 1 && run.description.events.iter().any(EventInfo::names_a_core_type) {
        let notice = "the events of single core types give no metric, because the CPU is taken to be no hybrid";
        run.notices.push(notice.to_owned());
    }
    run.notices.extend(of_skipped(&skipped));
    Ok(run)
}
