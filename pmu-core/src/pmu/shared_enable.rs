//! The shared enable bit. From the Pentium Pro to the Core Duo, the enable bit of PERFEVTSEL0 starts
//! both counters, so starting one counter also starts whatever the other PERFEVTSEL holds.

use x86::msr::IA32_PERFEVTSEL0;

use super::select::{ENABLE, INTERRUPT, KERNEL, USER};
use super::{Counter, Field, Layout, Pmu};

pub(super) const SHARED_ENABLE: Field = Field { msr: IA32_PERFEVTSEL0, mask: ENABLE };

impl Pmu {
    /// The enable bit that starts several counters at once, if the PMU has one.
    pub(crate) fn shared_enable(&self) -> Option<Field> {
        matches!(self.layout(), Layout::P6 | Layout::CoreDuo).then_some(SHARED_ENABLE)
    }

    /// The counters that [`Self::shared_enable`] starts.
    pub(crate) fn counters_on_shared_enable(&self) -> &'static [Counter] {
        if self.shared_enable().is_some() { &[Counter::General(0), Counter::General(1)] } else { &[] }
    }

    /// If `select` would count once the shared enable bit is set, a value that would not: the same
    /// without its privilege and interrupt bits. The event code stays, so that a parked PERFEVTSEL
    /// can be told from one that was reset.
    pub(crate) fn parked_select(&self, select: u64) -> Option<u64> {
        (select & (USER | KERNEL) != 0).then_some(select & !(USER | KERNEL | INTERRUPT))
    }
}
