//! Which events are sampled precisely.
//!
//! From Sandy Bridge to Cascade Lake the kernel accepts any event as precise, and one without PEBS
//! then never fires. From Ice Lake on, any fires, and only some name the right instruction. So the
//! tables decide, and not the kernel.

use event_tables::{Encoding, Precision};

use crate::backend::Notice;
use crate::cpu::Processor;
use crate::event::{Event, Kind, entries, portable, terms};
use crate::pmu::{Encoded, Pmu};

/// Whether the table lists these bits as a precise event.
pub(super) fn is_listed(pmu: &Pmu, term: &Encoded) -> bool {
    let essence = |event: &Encoded| {
        let Encoding { code, umask, cmask, invert, edge, any_thread, extra, .. } = event.bits;
        (pmu.perf_config(event), code, umask, cmask, invert, edge, any_thread, extra)
    };
    entries(pmu).filter(|entry| essence(&entry.encoded) == essence(term)).any(|entry| {
        let precision = entry.named.masks.first().map_or(entry.named.event.precision(), |mask| mask.precision());
        precision != Precision::Skids
    })
}

/// Whether the kernel has a precise alias for this term: a PEBS event, or on AMD, IBS.
pub(super) fn has_kernel_alias(pmu: &Pmu, term: &Encoded) -> bool {
    let cycles = terms(pmu, "cycles").unwrap_or_default();
    cycles.iter().any(|cycles| pmu.perf_config(&cycles.encoded) == pmu.perf_config(term))
}

/// `event`, with a precise event in place of a portable name on each core type that has one.
pub(super) fn prefer_precise(processor: &Processor, event: &Event, notices: &mut Vec<Notice>) -> Event {
    let mut event = event.clone();
    let Kind::Hardware(core_types) = &mut event.kind else { return event };
    let bare = event.name.split(':').next().unwrap_or_default();
    for (pmu, own) in processor.pmus().iter().zip(core_types) {
        let (Some(name), Ok(own)) = (portable::precise_for(pmu, bare), own) else { continue };
        let resolve = |name| terms(pmu, name).unwrap_or_default().into_iter().map(|term| term.encoded);
        let is_unchanged = resolve(bare).map(|term| term.bits).eq(own.iter().map(|term| term.bits));
        let precise: Vec<Encoded> = resolve(name).map(|term| Encoded { bits: term.bits, ..own[0] }).collect();
        if is_unchanged && !precise.is_empty() && precise != *own {
            *own = precise;
            notices.push(Notice::SampledAs { event: event.name.clone(), precise: name.to_owned() });
        }
    }
    event
}
