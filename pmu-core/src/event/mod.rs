//! Events: parsing their spellings, resolving them for each core type, and naming bits again.

mod decode;
mod error;
mod kernel;
mod listing;
mod modifier;
mod named;
mod other_tools;
pub mod portable;
mod raw;
mod resolve;
mod suggest;
mod syntax;

pub use decode::name_of;
pub use error::EventError;
pub use kernel::{KernelEvent, SOFTWARE};
pub use listing::{Entry, entries};
pub(crate) use modifier::Intent;
pub use named::Named;
pub use other_tools::{libpfm4_spelling, likwid_spelling, perf_spelling};
pub use resolve::{Term, terms};
pub use syntax::split_list;

use crate::cpu::Processor;
use crate::error::{Error, Result};
use crate::pmu::{Encoded, Pmu};
use syntax::{Body, Spelling};

/// An event, resolved for every core type of a machine.
#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    /// The event as the user wrote it, or its `name=`.
    pub name: String,
    /// Who counts it.
    pub kind: Kind,
}

/// Who counts an event.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Kind {
    /// The PMU. For each core type, the terms to add up, or why it has none.
    Hardware(Vec<std::result::Result<Vec<Encoded>, &'static str>>),
    /// The kernel: the events to add up.
    Kernel(Vec<KernelEvent>),
    /// The time-stamp counter.
    Tsc,
}

impl Event {
    /// Resolves `text`. It must name an event of at least one core type.
    pub fn resolve(processor: &Processor, text: &str) -> Result<Event> {
        Event::resolve_quietly(processor, text).map_err(|cause| {
            let explained = match (&cause, Spelling::parse(text).map(|spelling| spelling.body)) {
                (EventError::Unknown { .. }, Ok(Body::Name(name))) => suggest::unknown(processor.pmus(), name),
                (EventError::UnknownMask { .. }, Ok(Body::Name(name))) => {
                    match suggest::unknown(processor.pmus(), name) {
                        EventError::Unknown { near, elsewhere } if !elsewhere.is_empty() && name.contains('.') => {
                            EventError::Unknown { near, elsewhere }
                        }
                        _ => cause,
                    }
                }
                _ => cause,
            };
            Error::Event { name: text.to_owned(), cause: explained }
        })
    }

    /// As [`Self::resolve`], without the search for similar names.
    pub(crate) fn resolve_quietly(processor: &Processor, text: &str) -> std::result::Result<Event, EventError> {
        let spelling = Spelling::parse(text)?;
        let event = |kind| Event { name: spelling.label().unwrap_or(text.trim()).to_owned(), kind };
        if text.trim().eq_ignore_ascii_case("tsc") {
            return Ok(event(Kind::Tsc));
        }
        if let Some(found) = kernel::resolve(&spelling, processor.is_host()) {
            return Ok(event(Kind::Kernel(found?)));
        }
        let found: Vec<_> = processor.pmus().iter().map(|pmu| (pmu, resolve::resolve(pmu, &spelling))).collect();
        if found.iter().all(|(_, terms)| terms.is_err()) {
            let errors = found.into_iter().filter_map(|(_, terms)| terms.err());
            let vague = |error: &EventError| matches!(error, EventError::Unknown { .. } | EventError::NoSuchPmu(_));
            return Err(errors.min_by_key(vague).expect("a processor has a core type"));
        }
        let on_core_type = |(pmu, terms): (&Pmu, std::result::Result<Vec<Term<'_>>, _>)| {
            let terms = terms.map_err(|_| "this core type has no such event")?;
            terms.iter().map(|term| pmu.obstacle(&term.encoded).map_or(Ok(term.encoded), Err)).collect()
        };
        Ok(event(Kind::Hardware(found.into_iter().map(on_core_type).collect())))
    }

    /// The terms on the core type at `kind` in [`Processor::pmus`], or why there are none.
    pub fn on(&self, kind: usize) -> std::result::Result<&[Encoded], &'static str> {
        match &self.kind {
            Kind::Hardware(core_types) => core_types[kind].as_deref().map_err(|reason| *reason),
            _ => Err("only the perf backend counts it"),
        }
    }
}
