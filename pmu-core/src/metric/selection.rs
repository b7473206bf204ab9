//! What is to be counted and shown: events that were asked for, and groups bound to this machine.

use super::group::{Definition, Group, GroupError};
use super::{Binding, Formula, Input, Metric};
use crate::cpu::Processor;
use crate::error::Error;
use crate::event::{Event, EventError, Kind, portable};
use crate::machine::Level;

/// Events and metrics for one machine.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    /// Every event to count.
    pub events: Vec<Event>,
    /// The positions of those that the user asked for, or that a group shows beside its metrics.
    pub shown: Vec<usize>,
    /// The metrics.
    pub metrics: Vec<Metric>,
}

/// A formula's name, resolved.
enum Operand {
    Event(Event),
    Other(Input),
}

fn variable(name: &str) -> Option<Input> {
    Some(match name.to_ascii_lowercase().as_str() {
        "seconds" => Input::Seconds,
        "cpu-seconds" => Input::CpuSeconds,
        "tlb-miss-cycles" => Input::TlbMissCycles,
        _ => return None,
    })
}

fn is_portable(name: &str) -> bool {
    name.split(':').next().and_then(portable::meaning).is_some()
}

/// The event, or `None` if the name is sound and this machine lacks what it names.
pub(crate) fn optional_event(processor: &Processor, name: &str) -> Result<Option<Event>, Error> {
    match Event::resolve_quietly(processor, name) {
        Ok(event) => Ok(Some(event)),
        Err(EventError::NoEquivalent | EventError::NoSuchPmu(_) | EventError::NotInSysfs(_)) => Ok(None),
        // Such as :u on an event that this CPU counts outside the core.
        Err(EventError::MissingField(_)) if is_portable(name) => Ok(None),
        Err(_) => Event::resolve(processor, name).map(Some),
    }
}

/// The part of the machine that `event` counts for on one core type, if that is more than one CPU.
/// Only the running kernel knows it for a PMU of its own, which is taken for a socket's.
fn levels_on(processor: &Processor, core_type: usize, event: &Event) -> Vec<Option<Level>> {
    match (&event.kind, event.on(core_type)) {
        (Kind::Kernel(terms), _) if terms.iter().any(|term| term.cpus.is_some()) => vec![Some(Level::Package)],
        (Kind::Kernel(_) | Kind::Tsc, _) => vec![None],
        (_, terms) => terms.unwrap_or_default().iter().map(|term| processor.pmus()[core_type].scope(term)).collect(),
    }
}

/// The same on any core type.
pub(crate) fn level_of(processor: &Processor, event: &Event) -> Option<Level> {
    (0..processor.pmus().len()).flat_map(|core_type| levels_on(processor, core_type, event)).flatten().max()
}

/// Gives the event for a name in a formula, or `None` if it is not to be had.
type Lookup<'a> = &'a dyn Fn(&str) -> Result<Option<Event>, Error>;

/// The operands of a formula.
struct Operands {
    operands: Vec<Operand>,
    /// Whether its events count for parts of different sizes.
    mixes_scopes: bool,
}

/// Finds the operands of formulas.
#[derive(Clone, Copy)]
struct Binder<'a> {
    processor: &'a Processor,
    lookup: Lookup<'a>,
}

impl Binder<'_> {
    /// The operands of `formula` on one core type, if it has them all.
    fn operands(self, core_type: usize, formula: &Formula) -> Result<Option<Operands>, Error> {
        let (mut operands, mut is_whole) = (Vec::new(), true);
        let (mut levels, mut portable_is_shared) = (Vec::new(), false);
        for name in formula.names() {
            if let Some(input) = variable(name) {
                operands.push(Operand::Other(input));
                continue;
            }
            let Some(event) = (self.lookup)(name)? else {
                is_whole = false;
                continue;
            };
            let own = levels_on(self.processor, core_type, &event);
            is_whole &= !own.is_empty();
            portable_is_shared |= is_portable(name) && own.iter().any(Option::is_some);
            levels.extend(own);
            operands.push(Operand::Event(event));
        }
        // A portable name is one CPU's on most machines. Where it is a whole cache's, a ratio to an
        // event of one CPU would mean something else under the same name.
        levels.dedup();
        let mixes_scopes = levels.len() > 1;
        let changes_meaning = portable_is_shared && mixes_scopes;
        Ok(if is_whole && !changes_meaning { Some(Operands { operands, mixes_scopes }) } else { None })
    }

    /// Whether every core type lists `formula` for this metric, and has its events.
    fn holds_everywhere(self, definition: &Definition, formula: &Formula) -> bool {
        let pmus = self.processor.pmus();
        pmus.len() == 1
            || pmus.iter().enumerate().all(|(core_type, pmu)| {
                definition.formulas(pmu.tables.iter().map(|table| table.name())).contains(formula)
                    && matches!(self.operands(core_type, formula), Ok(Some(_)))
            })
    }
}

impl Selection {
    fn position(&mut self, event: Event) -> usize {
        self.events.iter().position(|known| *known == event).unwrap_or_else(|| {
            self.events.push(event);
            self.events.len() - 1
        })
    }

    /// Adds an event to show. One that is there already is not counted twice.
    pub fn add_event(&mut self, event: Event) -> Result<(), Error> {
        if self.events.iter().any(|known| known.name == event.name && known.kind != event.kind) {
            return Err(Error::Event {
                name: event.name,
                cause: EventError::Unusable("two different events have this name".to_owned()),
            });
        }
        let position = self.position(event);
        if !self.shown.contains(&position) {
            self.shown.push(position);
        }
        Ok(())
    }

    /// Adds those of the group's metrics and events that this machine has.
    pub fn add_group(&mut self, processor: &Processor, group: &Group) -> Result<(), GroupError> {
        self.add_group_from(processor, group, &|name| optional_event(processor, name))
    }

    /// The same with the events that `lookup` has.
    pub(crate) fn add_group_from(
        &mut self,
        processor: &Processor,
        group: &Group,
        lookup: Lookup<'_>,
    ) -> Result<(), GroupError> {
        let binder = Binder { processor, lookup };
        let failure =
            |place: String| move |cause| GroupError::Event { group: group.name.clone(), place, cause: Box::new(cause) };
        let mut is_offered = false;
        for name in &group.events {
            if let Some(event) = lookup(name).map_err(failure("events".to_owned()))? {
                is_offered |= group.metrics.is_empty();
                self.add_event(event).map_err(failure("events".to_owned()))?;
            }
        }
        for definition in &group.metrics {
            let bindings = (0..processor.pmus().len()).map(|core_type| self.bind(binder, core_type, definition));
            let bindings: Vec<_> =
                bindings.collect::<Result<_, _>>().map_err(failure(format!("metric {}", definition.name)))?;
            if definition.essential || bindings.iter().any(Option::is_some) {
                is_offered = true;
                let Definition { name, description, unit, .. } = definition.clone();
                let holds_everywhere = |binding: &Binding| binder.holds_everywhere(definition, &binding.formula);
                let joint = bindings.iter().position(|binding| binding.as_ref().is_some_and(holds_everywhere));
                match self.metrics.iter().find(|known| known.name == name) {
                    None => self.metrics.push(Metric { name, description, unit, bindings, joint }),
                    Some(known) if known.bindings == bindings => {}
                    Some(_) => return Err(GroupError::Redefined { group: group.name.clone(), metric: name }),
                }
            }
        }
        if self.events.is_empty() && is_offered {
            // Rows come from readings, and an unsupported metric still needs its row.
            self.events.push(Event { name: "tsc".to_owned(), kind: Kind::Tsc });
        }
        if is_offered { Ok(()) } else { Err(GroupError::NotOffered(group.name.clone())) }
    }

    fn bind(
        &mut self,
        binder: Binder<'_>,
        core_type: usize,
        definition: &Definition,
    ) -> Result<Option<Binding>, Error> {
        let tables = binder.processor.pmus()[core_type].tables.iter().map(|table| table.name());
        // Every alternative is resolved, so that a typo in a later one shows too.
        let candidates = definition
            .formulas(tables)
            .iter()
            .map(|formula| Ok(binder.operands(core_type, formula)?.map(|found| (formula, found))));
        let candidates: Vec<_> = candidates.collect::<Result<_, Error>>()?;
        // One that mixes scopes is the last resort, since it has no value for a single CPU.
        let best = candidates.into_iter().flatten().min_by_key(|(_, found)| found.mixes_scopes);
        let Some((formula, Operands { operands, .. })) = best else { return Ok(None) };
        let input = |operand| match operand {
            Operand::Event(event) => Input::Event(self.position(event)),
            Operand::Other(input) => input,
        };
        Ok(Some(Binding { formula: formula.clone(), inputs: operands.into_iter().map(input).collect() }))
    }

    /// For each formula, the events that multiplexing should keep on the counters at the same time.
    #[doc(alias = "group")]
    pub fn bundles(&self) -> Vec<Vec<usize>> {
        self.bindings().map(|binding| binding.events().collect()).collect()
    }

    /// Whether a metric rests on the calibrated cost of a TLB miss.
    pub fn needs_calibration(&self) -> bool {
        self.bindings().any(Binding::needs_calibration)
    }

    fn bindings(&self) -> impl Iterator<Item = &Binding> {
        self.metrics.iter().flat_map(|metric| &metric.bindings).flatten()
    }
}
