//! Constraints between the two SMT threads of a core.
//!
//! A Pentium 4's threads share all counters and ESCRs. From Sandy Bridge to Haswell, memory events
//! leak into the sibling's counter of the same number (errata BJ122, BV98 and HSD29).

use event_tables::{Extra, Quirk, Unit};

use super::{Counter, Encoded, Layout, Pmu};

/// How two threads that count the same events divide their four counters, so that no leaking event
/// is on a counter whose number the sibling uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SmtSplit {
    /// Thread 0 has counters 0 and 1, and thread 1 has 2 and 3.
    Halves,
    /// Each thread has one of these counters to itself, for leaking events. Both use the other two.
    OneEach([u8; 2]),
}

impl SmtSplit {
    fn allows(self, thread: u8, n: u8, leaks: bool) -> bool {
        let thread = usize::from(thread);
        match self {
            SmtSplit::Halves => usize::from(n / 2) == thread,
            SmtSplit::OneEach(own) if leaks => n == own[thread],
            SmtSplit::OneEach(own) => n != own[1 - thread],
        }
    }
}

impl Pmu {
    /// Whether both threads of a core see the same counters.
    pub(crate) fn siblings_share_counters(&self) -> bool {
        self.layout() == Layout::NetBurst
    }

    /// Whether what a thread may count depends on what its sibling counts.
    pub(crate) fn has_smt_constraints(&self) -> bool {
        self.shares_extra_registers() || self.has_quirk(Quirk::SmtMemoryLeak)
    }

    /// Whether the event's counts leak into the sibling's counter of the same number.
    pub(crate) fn leaks_to_sibling(&self, event: &Encoded) -> bool {
        self.has_quirk(Quirk::SmtMemoryLeak) && (0xd0..=0xd3).contains(&event.bits.code)
    }

    /// Whether `event` and the sibling's PERFEVTSEL value would corrupt each other on counters of
    /// the same number.
    pub(crate) fn leaks_between(&self, event: &Encoded, sibling_select: u64) -> bool {
        self.leaks_to_sibling(event) || self.leaks_to_sibling(&self.fields(Unit::Core, sibling_select))
    }

    /// The split that fits most of `terms`, which are all that the two threads count.
    pub(crate) fn smt_split(&self, terms: &[Encoded]) -> SmtSplit {
        // The counters of events that are constrained to one half. Both threads need those.
        let mut needed_by_both = 0u32;
        for term in terms.iter().filter_map(|term| self.on_general_counter(term)) {
            let allowed = self.select_counters(&term).into_iter().fold(0, |all, counter| match counter {
                Counter::General(n @ ..4) => all | 1 << n,
                _ => all,
            });
            if allowed & 0b0011 == 0 || allowed & 0b1100 == 0 {
                needed_by_both |= allowed;
            }
        }
        let leaking = terms.iter().filter(|term| self.leaks_to_sibling(term)).count();
        let mut spare = (0..4).filter(|n| needed_by_both >> n & 1 == 0);
        match (spare.next(), spare.next()) {
            (Some(first), Some(second)) if needed_by_both != 0 || leaking < 2 => SmtSplit::OneEach([first, second]),
            _ => SmtSplit::Halves,
        }
    }

    /// Whether general counter `n` and `extra` are in the share of `thread`, when both threads count
    /// the same events.
    pub(crate) fn is_in_share(
        &self,
        split: SmtSplit,
        thread: u8,
        n: u8,
        event: &Encoded,
        extra: Option<Extra>,
    ) -> bool {
        if self.layout() == Layout::NetBurst {
            // Where an event has a pair of ESCRs, thread 0 takes the even one and thread 1 the odd one.
            let [first, second] = event.bits.escrs;
            let has_pair = second != 0 && second != first;
            return !has_pair || extra.is_some_and(|escr| escr.msr & 1 == u32::from(thread));
        }
        !self.has_quirk(Quirk::SmtMemoryLeak) || split.allows(thread, n, self.leaks_to_sibling(event))
    }
}
