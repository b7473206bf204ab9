//! Metric groups for counts that were taken earlier, under whatever names they were taken.

use std::cell::RefCell;
use std::sync::Arc;

use super::description::{EventInfo, Role};
use super::evaluate::Schema;
use super::interval::{Count, EventId, ScopeCounts};
use super::{Run, Scope};
use crate::config::Config;
use crate::cpu::Processor;
use crate::error::{Error, Result};
use crate::event::{Event, KernelEvent, Kind};
use crate::measure::MeasureError;
use crate::metric::{Group, GroupError, Input, Selection, level_of, optional_event};
use crate::pmu::Encoded;
use crate::sheet::Grouping;

/// For each core type, the run's events that add up to one that a formula needs.
type Sources = Vec<Option<Vec<EventId>>>;

/// The run's events, resolved for a processor.
struct Matcher<'a> {
    processor: &'a Processor,
    events: Vec<(EventId, &'a str, Option<Event>)>,
}

impl<'a> Matcher<'a> {
    fn new(processor: &'a Processor, events: &'a [EventInfo]) -> Matcher<'a> {
        // One core type's count would pass for the whole on a processor that has no others.
        let is_partial = |event: &EventInfo| processor.pmus().len() == 1 && event.names_a_core_type();
        let counted = events.iter().enumerate().filter(|(_, event)| event.role != Role::Alias && !is_partial(event));
        let resolve = |(at, event): (usize, &'a EventInfo)| {
            // `:D` pins an event to a counter, and does not change what it counts.
            let name = event.name.strip_suffix(":D").unwrap_or(&event.name);
            (EventId(at), name, Event::resolve_quietly(processor, name).ok())
        };
        Matcher { processor, events: counted.map(resolve).collect() }
    }

    fn by_name(&self, name: &str) -> Option<EventId> {
        self.events.iter().find(|(_, own, _)| own.eq_ignore_ascii_case(name)).map(|(id, ..)| *id)
    }

    fn find(&self, is_it: impl Fn(&Event) -> bool) -> Option<EventId> {
        self.events.iter().find(|(.., event)| event.as_ref().is_some_and(&is_it)).map(|(id, ..)| *id)
    }

    /// Events are the same if they have the same bits, or else the same name.
    fn sources(&self, wanted: &Event) -> Sources {
        let on = |core_type| match wanted.on(core_type) {
            Ok(terms) => {
                let pmu = &self.processor.pmus()[core_type];
                let are_same = |own: &[Encoded], terms: &[Encoded]| {
                    own.len() == terms.len() && own.iter().zip(terms).all(|(own, term)| pmu.count_the_same(own, term))
                };
                let with_terms = |terms| self.find(|event| event.on(core_type).is_ok_and(|own| are_same(own, terms)));
                with_terms(terms).map(|id| vec![id]).or_else(|| terms.chunks(1).map(with_terms).collect())
            }
            Err(_) if matches!(wanted.kind, Kind::Hardware(_)) => None,
            Err(_) => {
                self.by_name(&wanted.name).or_else(|| self.find(|event| event.kind == wanted.kind)).map(|id| vec![id])
            }
        };
        (0..self.processor.pmus().len()).map(on).collect()
    }

    /// The event for a formula's name, on the core types for which the run has its counts.
    fn lookup(&self, name: &str) -> Result<Option<Event>> {
        let Some(mut event) = optional_event(self.processor, name)? else {
            // The kernel that counted had a PMU that this one lacks.
            let term = KernelEvent { cpus: Some(Default::default()), ..KernelEvent::new(u32::MAX, 0) };
            let known = self.by_name(name).filter(|_| name.contains('/'));
            return Ok(known.map(|_| Event { name: name.to_owned(), kind: Kind::Kernel(vec![term]) }));
        };
        let sources = self.sources(&event);
        if let Kind::Hardware(core_types) = &mut event.kind {
            let lacking = core_types.iter_mut().zip(&sources).filter(|(_, sources)| sources.is_none());
            lacking.for_each(|(terms, _)| *terms = Err("the run has no count of it"));
        }
        Ok(sources.iter().any(Option::is_some).then_some(event))
    }

    /// Whether the kernel allowed the run only user mode. Its metrics then rest on that, as live ones do.
    fn is_of_user_mode(&self) -> bool {
        let mut hardware = self
            .events
            .iter()
            .filter(|(.., event)| matches!(event, Some(Event { kind: Kind::Hardware(_), .. })))
            .peekable();
        hardware.peek().is_some() && hardware.all(|(_, name, _)| name.ends_with(":u") || name.ends_with("/u"))
    }
}

/// The count of `event` in `part`: the sum of its sources there.
fn alias_count(part: &ScopeCounts, core_type: Option<usize>, sources: &Sources, event: EventId) -> Option<Count> {
    let ids = match core_type {
        Some(core_type) => sources.get(core_type)?.as_ref()?,
        // Counts of several core types need one event that all of them have.
        None => sources[0].as_ref().filter(|_| sources.iter().all(|other| *other == sources[0]))?,
    };
    let mut sum = Count { event, ..*part.get(ids[0])? };
    for &id in &ids[1..] {
        sum.add_term(part.get(id)?);
    }
    Some(sum)
}

impl Run {
    /// Adds those of the group's metrics that the run has the counts for. `processor` is the one that
    /// counted, and `config` has its calibration.
    pub fn add_group(&mut self, processor: &Processor, config: &Config, group: &Group) -> Result<()> {
        let tables: Vec<&str> = processor.pmus().iter().map(|pmu| pmu.table().name()).collect();
        if let Some(cpu) = self.description.cpu.as_ref().filter(|cpu| cpu.tables != tables) {
            return Err(MeasureError::OtherCpu { tables: cpu.tables.clone() }.into());
        }
        let mut description = (*self.description).clone();
        let matcher = Matcher::new(processor, &self.description.events);
        let (is_of_user_mode, missing) = (matcher.is_of_user_mode(), RefCell::new(Vec::new()));
        let lookup = |name: &str| {
            let mut found = matcher.lookup(name)?;
            if found.is_none() && is_of_user_mode && !name.contains(':') {
                found = matcher.lookup(&format!("{name}:u")).unwrap_or_default();
            }
            if found.is_none() && optional_event(processor, name)?.is_some() {
                missing.borrow_mut().push(name.to_owned());
            }
            Ok(found)
        };
        let mut selection = Selection::default();
        match selection.add_group_from(processor, group, &lookup) {
            Ok(()) | Err(GroupError::NotOffered(_)) => {}
            Err(error) => return Err(error.into()),
        }
        if selection.bundles().is_empty() {
            let mut events = missing.into_inner();
            events.sort();
            events.dedup();
            return Err(MeasureError::NotCounted { group: group.name.clone(), events }.into());
        }

        let first_alias = description.events.len();
        let sources: Vec<Sources> = selection.events.iter().map(|event| matcher.sources(event)).collect();
        for (event, sources) in selection.events.iter().zip(&sources) {
            let source = sources.iter().flatten().next().map(|ids| &self.description.events[ids[0].0]);
            let alias = source.cloned().unwrap_or_else(|| EventInfo::named(&event.name));
            let level = alias.level.or(level_of(processor, event));
            description.events.push(EventInfo { name: event.name.clone(), role: Role::Alias, level, ..alias });
        }
        for part in self.repeats.iter_mut().flatten().flat_map(|interval| &mut interval.scopes) {
            let core_type = match part.scope {
                Scope::CoreType(core_type) => Some(core_type),
                _ => description.lowest_cpu(&part.scope).map(|cpu| description.core_type(cpu)),
            };
            for (id, sources) in (first_alias..).zip(&sources) {
                if let Some(count) = alias_count(part, core_type, sources, EventId(id)) {
                    part.insert(count);
                }
            }
        }
        if selection.needs_calibration() && description.tlb_miss_cycles.is_none() {
            let is_simulated = description.cpu.as_ref().is_some_and(|cpu| cpu.is_simulated);
            description.tlb_miss_cycles = config.tlb_miss_cycles(processor, is_simulated)?;
        }
        for mut metric in selection.metrics {
            for input in metric.bindings.iter_mut().flatten().flat_map(|binding| &mut binding.inputs) {
                if let Input::Event(id) = input {
                    *id += first_alias;
                }
            }
            if description.metrics.iter().all(|known| known.name != metric.name) {
                description.metrics.push(metric);
            }
        }
        self.description = Arc::new(description);
        self.add_note(processor, group);
        Ok(())
    }

    /// Adds the metrics that a measurement has by default, as far as the run has the counts.
    pub fn add_default_metrics(&mut self, processor: &Processor) -> Result<()> {
        match self.add_group(processor, &Config::default(), &crate::measure::default_group()) {
            Err(Error::Measure(MeasureError::NotCounted { .. })) => Ok(()),
            outcome => outcome,
        }
    }

    /// Keeps what `group` says of the metrics that have values.
    pub(crate) fn add_note(&mut self, processor: &Processor, group: &Group) {
        let supported = self.report(Grouping::Cpu).supported_metrics();
        if !supported.is_empty() || self.description.metrics.is_empty() {
            let note = group.note_for(processor, &supported).filter(|note| !self.notes.contains(note));
            self.notes.extend(note);
        }
    }
}
