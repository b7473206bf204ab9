//! Writes an event in the syntax of perf, libpfm4 and LIKWID.

use event_tables::{Table, Unit};

use super::Term;
use super::raw::kernel_pmu_name;
use crate::pmu::{Encoded, Pmu};

/// `u` or `k`, if the event counts in only one of user and kernel mode.
pub(super) fn mode_letter(event: &Encoded) -> Option<&'static str> {
    match (event.user, event.kernel) {
        (true, false) => Some("u"),
        (false, true) => Some("k"),
        _ => None,
    }
}

/// The event in perf's raw syntax, such as `r0140:u` or `amd_l3/config=0x104/`.
pub fn perf_spelling(pmu: &Pmu, event: &Encoded) -> String {
    let bits = &event.bits;
    let config = if pmu.has_perfevtsel() {
        pmu.perf_config(event)
    } else {
        pmu.select(&Encoded { user: false, kernel: false, ..*event })
    };
    let mode = mode_letter(event).unwrap_or_default();
    if bits.unit == Unit::Core && bits.extra.is_none() {
        return format!("r{config:04x}{}{mode}", if mode.is_empty() { "" } else { ":" });
    }
    let extra = bits.extra.map_or_else(String::new, |extra| format!(",config1={:#x}", extra.value));
    format!("{}/config={config:#x}{extra}/{mode}", kernel_pmu_name(bits.unit))
}

/// A table's first source is the project that its names come from, written as `PROJECT VERSION`.
fn has_libpfm4_names(table: &Table) -> bool {
    table.sources().next().and_then(|source| source.split(' ').next()) == Some("libpfm4")
}

/// The term as libpfm4 and PAPI write it, such as `L2_RQSTS:I_STATE:u:c=1`. `None` if the table's
/// names are not libpfm4's, or if libpfm4 has no modifier for a field that was changed.
#[doc(alias = "papi")]
pub fn libpfm4_spelling(pmu: &Pmu, term: &Term<'_>) -> Option<String> {
    let (named, bits) = (term.named.as_ref()?, &term.encoded.bits);
    let listed = named.encoding().ok()?;
    if !has_libpfm4_names(pmu.table())
        || (listed.umask, listed.extra, listed.equal) != (bits.umask, bits.extra, bits.equal)
    {
        return None;
    }
    let mut words = vec![named.name().replace('.', ":")];
    words.extend(mode_letter(&term.encoded).map(str::to_owned));
    for (key, listed, wanted) in [
        ("c", listed.cmask, bits.cmask),
        ("i", listed.invert.into(), bits.invert.into()),
        ("e", listed.edge.into(), bits.edge.into()),
        ("t", listed.any_thread.into(), bits.any_thread.into()),
    ] {
        if listed != wanted {
            words.push(format!("{key}={wanted}"));
        }
    }
    Some(words.join(":"))
}

/// The event as LIKWID's `GENERIC_EVENT`. `None` unless it is a core event for a general counter that
/// counts in user mode, and has only a code and an 8-bit unit mask.
pub fn likwid_spelling(pmu: &Pmu, event: &Encoded) -> Option<String> {
    let bits = &event.bits;
    let has_filter = bits.cmask != 0 || bits.edge || bits.invert || bits.any_thread || bits.equal;
    let is_plain = bits.unit == Unit::Core && bits.extra.is_none() && bits.umask <= 0xff && !has_filter;
    if !(pmu.has_perfevtsel() && is_plain && event.user) {
        return None;
    }
    let counter = *pmu.select_counters(event).first()?;
    // LIKWID counts only user mode by default.
    let kernel = if event.kernel { ":KERNEL" } else { "" };
    Some(format!("GENERIC_EVENT:PMC{counter}:CONFIG={:#04x}:UMASK={:#04x}{kernel}", bits.code, bits.umask))
}
