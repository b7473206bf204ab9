//! The ways in which a PMU's constraints allow an event to be counted.

use event_tables::Extra;

use crate::pmu::{Counter, Encoded, Pmu};

/// One way to count an event: the counter, and the other registers that this takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Assignment {
    /// The counter that is read.
    pub counter: Counter,
    /// The event as that counter is programmed with it.
    pub event: Encoded,
    /// The second counter of an event that needs a pair.
    pub paired: Option<Counter>,
    /// The extra MSR and its value. On a Pentium 4 it is the ESCR.
    pub extra: Option<Extra>,
}

impl Assignment {
    /// Every way to count `event` on an idle PMU, the best first. `thread` is the CPU's SMT thread.
    pub fn all(pmu: &Pmu, event: &Encoded, thread: u8) -> Vec<Assignment> {
        let plain = |counter, event| Assignment { counter, event, paired: None, extra: None };
        let mut all = Vec::new();
        if let Some(general) = pmu.on_general_counter(event) {
            for counter in pmu.select_counters(&general) {
                let Counter::General(n) = counter else {
                    all.push(plain(counter, general));
                    continue;
                };
                let paired = pmu.paired_counter(&general, n);
                for (event, extra) in pmu.variants(&general, n, thread) {
                    all.push(Assignment { counter, event, paired, extra });
                }
            }
        }
        if let Some(counter) = pmu.fixed_counter(event) {
            let position = if event.raw { all.len() } else { 0 };
            all.insert(position, plain(counter, *event));
        }
        all
    }

    /// The counters that it occupies.
    pub fn counters(&self) -> impl Iterator<Item = Counter> + use<> {
        std::iter::once(self.counter).chain(self.paired)
    }

    pub fn is_general(&self) -> bool {
        matches!(self.counter, Counter::General(_))
    }

    pub fn is_fixed(&self) -> bool {
        matches!(self.counter, Counter::Fixed(_))
    }

    /// Whether the two cannot count at the same time.
    pub(super) fn conflicts_with(&self, other: &Assignment) -> bool {
        let same_counter = self.counters().any(|mine| other.counters().any(|theirs| mine == theirs));
        let extra_msr_differs = self
            .extra
            .zip(other.extra)
            .is_some_and(|(mine, theirs)| mine.msr == theirs.msr && mine.value != theirs.value);
        let is_exclusive = self.event.bits.alone || other.event.bits.alone;
        same_counter || extra_msr_differs || is_exclusive && self.is_general() && other.is_general()
    }
}
