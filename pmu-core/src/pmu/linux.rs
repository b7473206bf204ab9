//! What Linux's drivers do with each register layout.

use super::{Counter, Encoded, Layout, Pmu};

/// Linux names a Pentium 4 event by its position in this list (`asm/perf_event_p4.h`). Each entry
/// is the event select, followed by one hex digit of ESCR selector.
const NETBURST_EVENTS: [u16; 46] = [
    0x011, 0x030, 0x183, 0x025, 0x082, 0x042, 0x052, 0x032, 0x014, 0x0c7, 0x036, 0x1a6, 0x176, 0x057, 0x067, 0x341,
    0x081, 0x0c1, 0x0a1, 0x0e1, 0x021, 0x1a1, 0x041, 0x061, 0x136, 0x050, 0x090, 0x052, 0x042, 0x011, 0x055, 0x163,
    0x083, 0x063, 0x043, 0x085, 0x0c5, 0x095, 0x024, 0x014, 0x022, 0x065, 0x034, 0x035, 0x025, 0x074,
];
const CCCR_FILTERS: u64 = 0x1ff_0000;

impl Pmu {
    /// Whether Linux has a driver for the core's counters. The Pentium's has none.
    pub(crate) fn has_kernel_driver(&self) -> bool {
        self.layout() != Layout::P5
    }

    /// `event` as the `config` of `perf_event_open`, if the kernel can count it.
    pub(crate) fn kernel_config(&self, event: &Encoded) -> Option<u64> {
        let bits = &event.bits;
        match self.layout() {
            Layout::P5 => None,
            Layout::NetBurst => {
                let position =
                    NETBURST_EVENTS.iter().position(|&known| known == bits.code << 4 | u16::from(bits.escr_select))?;
                let escr = (position as u64) << 25 | u64::from(bits.umask) << 9;
                Some(escr << 32 | self.control(Counter::General(0), event) & CCCR_FILTERS)
            }
            _ => Some(self.perf_config(event)),
        }
    }

    /// The counter on which the kernel places the NMI watchdog's event when all are free.
    pub(crate) fn usual_watchdog_counter(&self) -> Counter {
        match self.layout() {
            Layout::Architectural(2..) => Counter::Fixed(1),
            _ => Counter::General(0),
        }
    }

    /// Whether the kernel takes event 0 with unit mask N for fixed counter N - 1.
    pub(crate) fn has_fixed_counter_codes(&self) -> bool {
        matches!(self.layout(), Layout::Architectural(_))
    }

    /// Whether the kernel logs a warning when a counter that is not its own wraps.
    pub fn kernel_logs_wraps(&self) -> bool {
        self.layout() == Layout::AmdGlobal
    }
}
