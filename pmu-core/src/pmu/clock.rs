//! The free-running clocks, which are read like events but need no counter and are never written.

use x86::msr::{IA32_MPERF, IA32_TIME_STAMP_COUNTER};

use super::{Counter, Encoded, Pmu};

/// A register that counts time on every CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Clock {
    /// The time-stamp counter.
    Tsc,
    /// `IA32_MPERF`, which counts reference cycles in both modes.
    Mperf,
}

impl Clock {
    pub fn msr(self) -> u32 {
        match self {
            Clock::Tsc => IA32_TIME_STAMP_COUNTER,
            Clock::Mperf => IA32_MPERF,
        }
    }
}

impl Pmu {
    /// Whether `IA32_MPERF` counts the same as `event`: fixed counter 2's event, in both modes.
    pub(crate) fn mperf_counts(&self, event: &Encoded) -> bool {
        let identity = &self.identity;
        let is_reference_cycles = self.fixed_counter(event) == Some(Counter::Fixed(2));
        let is_unmodified = event.user && event.kernel && !event.bits.any_thread;
        // On Knights Landing and Knights Mill, MPERF ticks once in 1,024 cycles (see turbostat).
        let is_coarse = identity.is_intel() && matches!((identity.family, identity.model), (6, 0x57 | 0x85));
        is_reference_cycles && is_unmodified && identity.advertised.has_mperf && !is_coarse
    }
}
