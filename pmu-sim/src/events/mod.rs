//! Which quantity each modelled event counts. Codes are from libpfm4 and Linux's `pmu-events`.

pub(crate) mod amd;
pub(crate) mod atom;
pub(crate) mod early_intel;
pub(crate) mod intel_core;
pub(crate) mod offcore;
pub(crate) mod pebs;
pub(crate) mod signal;

use signal::Signal;

/// The fields of a select register that say what to count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Selection {
    pub code: u16,
    pub umask: u16,
    /// The counter mask, edge, invert and other filter bits, where the select has them.
    pub filter: u64,
}

/// One modelled event.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Row {
    selection: Selection,
    /// Unit-mask bits for things that never happen here, such as prefetches and large pages.
    ignored: u16,
    /// The counters on which the code has this meaning.
    counters: u32,
    signal: Signal,
}

/// Event `code` with unit mask `umask` counts `signal`.
const fn on(code: u16, umask: u16, signal: Signal) -> Row {
    Row { selection: Selection { code, umask, filter: 0 }, ignored: 0, counters: u32::MAX, signal }
}

impl Row {
    const fn ignoring(mut self, bits: u16) -> Self {
        self.ignored = bits;
        self
    }

    /// With a counter mask of 1.
    const fn cycles(mut self) -> Self {
        self.selection.filter = 1 << 24;
        self
    }

    /// With a counter mask of 1 and edge detection.
    const fn starts(mut self) -> Self {
        self.selection.filter = 1 << 24 | 1 << 18;
        self
    }

    /// With a counter mask of 1, inverted.
    const fn stalls(mut self) -> Self {
        self.selection.filter = 1 << 24 | 1 << 23;
        self
    }

    /// With a counter mask that no cycle reaches, inverted, so that every cycle counts.
    const fn below(mut self, mask: u64) -> Self {
        self.selection.filter = mask << 24 | 1 << 23;
        self
    }

    /// With edge detection alone.
    const fn edge(mut self) -> Self {
        self.selection.filter = 1 << 18;
        self
    }

    const fn on_counter(mut self, number: u32) -> Self {
        self.counters = 1 << number;
        self
    }
}

/// What `selection` means on counter `number`, if it is modelled. The first row wins.
pub(crate) fn signal(tables: &[&[Row]], selection: Selection, number: usize) -> Option<Signal> {
    let matches = |row: &&Row| {
        row.selection.code == selection.code
            && row.selection.filter == selection.filter
            && (row.selection.umask ^ selection.umask) & !row.ignored == 0
            && row.counters >> number & 1 != 0
    };
    tables.iter().find_map(|rows| rows.iter().find(matches)).map(|row| row.signal)
}

/// The first and last code of a range of events, and a bitmap of the counters wired to them.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Limit(pub u16, pub u16, pub u32);

/// Whether counter `number` is wired to event `code`. The first limit wins.
pub(crate) fn is_wired(limits: &[Limit], code: u16, number: usize) -> bool {
    let limit = limits.iter().find(|Limit(first, last, _)| (*first..=*last).contains(&code));
    limit.is_none_or(|Limit(_, _, counters)| counters >> number & 1 != 0)
}
