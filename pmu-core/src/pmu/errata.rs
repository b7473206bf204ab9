//! Register writes that an erratum requires before the counters are programmed.

use event_tables::Quirk;
use x86::msr::IA32_PERF_GLOBAL_CTRL;

use super::{Counter, Field, Pmu};

/// Runs some counters for a moment on given events.
pub(crate) struct ResetSequence {
    /// Each counter that it overwrites, with the PERFEVTSEL value that it leaves and its enable bit.
    pub counters: Vec<(Counter, u64, Field)>,
    /// The fields to write and their values, in order.
    pub writes: Vec<(Field, u64)>,
}

impl Pmu {
    /// The sequence of Nehalem's and Westmere's errata AAK100, AAP53 and BD53, as Linux's
    /// `intel_pmu_nhm_workaround` runs it. `None` on every other PMU.
    pub(crate) fn reset_sequence(&self) -> Option<ResetSequence> {
        const SELECTS: [u64; 4] = [0x43_00b5, 0x43_00d2, 0x43_00b1, 0x43_00b1];
        if !self.has_quirk(Quirk::ResetSequence) {
            return None;
        }
        let enables = Field { msr: IA32_PERF_GLOBAL_CTRL, mask: 0xf };
        let mut sequence = ResetSequence { counters: Vec::new(), writes: vec![(enables, 0)] };
        for (n, select) in (0..).zip(SELECTS) {
            let counter = Counter::General(n);
            let wiring = self.wiring(counter);
            sequence.counters.push((counter, select, Field { mask: 1 << n, ..enables }));
            sequence.writes.extend([(wiring.control, select), (Field::whole(wiring.value), 0)]);
        }
        sequence.writes.extend([(enables, enables.mask), (enables, 0)]);
        Some(sequence)
    }
}
