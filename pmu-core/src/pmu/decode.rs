//! Reads the control registers of a counter that another tool has programmed.

use event_tables::{Encoding, Extra, Unit};
use x86::msr::IA32_FIXED_CTR_CTRL;

use super::select::{
    CCCR_INTERRUPTS, FIXED_ANY_THREAD, FIXED_INTERRUPT, FIXED_KERNEL, FIXED_USER, INTERRUPT, cccr_escr_select,
};
use super::{Counter, Encoded, Field, Layout, Pmu};

/// The control field of fixed counter 1, which Linux's NMI watchdog prefers.
pub(crate) const WATCHDOG_FIELD: Field = Field { msr: IA32_FIXED_CTR_CTRL, mask: 0xf << 4 };
/// That field while the watchdog runs.
pub(crate) const WATCHDOG_RUNNING: u64 = (FIXED_KERNEL | FIXED_USER | FIXED_INTERRUPT) << 4;

impl Pmu {
    /// The control value of `counter`: its whole PERFEVTSEL or CCCR, or else its field of a register
    /// that counters share, shifted down. `register` gives a register's value.
    pub(crate) fn control_value(&self, counter: Counter, register: impl Fn(u32) -> u64) -> u64 {
        let field = self.wiring(counter).control;
        let value = register(field.msr);
        if field.mask.count_ones() > 32 { value } else { (value & field.mask) >> field.mask.trailing_zeros() }
    }

    /// Whether a counter with this control value counts cycles and interrupts on overflow, as the
    /// NMI watchdog's does.
    pub(crate) fn samples_cycles(&self, counter: Counter, control: u64) -> bool {
        match (counter, self.layout()) {
            (Counter::Fixed(n), _) => n == 1 && control & FIXED_INTERRUPT != 0,
            // `global_power_events`, through an FSB ESCR.
            (Counter::General(n), Layout::NetBurst) => {
                n < 4 && cccr_escr_select(control) == 6 && control & CCCR_INTERRUPTS != 0
            }
            (Counter::General(_), _) => {
                control & INTERRUPT != 0 && self.counts_cycles(&self.fields(Unit::Core, control).bits)
            }
            (Counter::Shared(..), _) => false,
        }
    }

    /// Whether perf could have written this control value. The kernel sets the interrupt bit of
    /// every core counter that it runs.
    pub(crate) fn may_be_perf_event(&self, counter: Counter, control: u64) -> bool {
        match counter {
            Counter::Fixed(_) => control & FIXED_INTERRUPT != 0,
            Counter::General(_) => self.layout() == Layout::NetBurst || control & INTERRUPT != 0,
            Counter::Shared(..) => true,
        }
    }

    /// The event that `counter` counts with this control value. `known` are the table's events, which
    /// say what extra MSR an event uses, and `read` reads that MSR.
    pub(crate) fn decode<E>(
        &self,
        counter: Counter,
        control: u64,
        mut known: impl Iterator<Item = Encoding>,
        read: impl FnOnce(u32) -> Result<u64, E>,
    ) -> Result<Option<Encoded>, E> {
        Ok(Some(match counter {
            Counter::Fixed(n) => {
                let any_thread = control & FIXED_ANY_THREAD != 0;
                let bits = Encoding { any_thread, ..Encoded::of_fixed_counter(n).bits };
                let (user, kernel) = (control & FIXED_USER != 0, control & FIXED_KERNEL != 0);
                let event = Encoded { user, kernel, ..Encoded::new(bits) };
                let listed = known.find(|known| known.fixed == Some(n)).map(|known| Encoding { any_thread, ..known });
                self.on_general_counter(&event).unwrap_or(Encoded { bits: listed.unwrap_or(bits), ..event })
            }
            Counter::General(n) if self.layout() == Layout::NetBurst => {
                let escr_select = cccr_escr_select(control);
                let mut escrs = known.filter(|known| known.escr_select == escr_select).flat_map(|known| known.escrs);
                let Some(escr) = escrs.find(|&escr| self.escr_feeds(escr.into(), n)) else { return Ok(None) };
                let event = self.fields(Unit::Core, read(escr.into())?);
                Encoded { bits: Encoding { escrs: [escr, 0], escr_select, ..event.bits }, ..event }
            }
            Counter::General(_) => {
                let mut event = self.fields(Unit::Core, control);
                let select = (event.bits.code, event.bits.umask);
                let extra_msr = known.find_map(|known| match (known.alternate, known.extra) {
                    (Some(second), _) if (second.code, second.umask) == select => Some(second.msr),
                    (_, Some(first)) if (known.code, known.umask) == select => Some(first.msr),
                    _ => None,
                });
                if let Some(msr) = extra_msr.filter(|&msr| self.has_extra_register(msr)) {
                    event.bits.extra = Some(Extra { msr, value: read(msr)? });
                }
                event
            }
            Counter::Shared(unit, _) => self.fields(unit, control),
        }))
    }
}
