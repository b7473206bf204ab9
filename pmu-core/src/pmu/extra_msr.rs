//! Extra MSRs: registers that some events need beside their PERFEVTSEL. They are Intel's offcore
//! response and front-end registers, and the Pentium 4's ESCRs.

use std::ops::RangeInclusive;

use event_tables::{Encoding, Extra, Quirk, Unit};
use x86::msr::{MSR_OFFCORE_RSP_0, MSR_OFFCORE_RSP_1};

use super::select::{cccr_escr_select, escr};
use super::{Encoded, Layout, Pmu};

const MSR_PEBS_FRONTEND: u32 = 0x3f7;
/// `FRONTEND_RETIRED`, which uses `MSR_PEBS_FRONTEND` whatever its unit mask.
const FRONTEND_EVENT: u16 = 0xc6;
const NOVA_LAKE_OFFCORE: RangeInclusive<u32> = 0x3e0..=0x3e3;

impl Pmu {
    /// Whether `address` is one of this PMU's extra MSRs.
    pub(crate) fn has_extra_register(&self, address: u32) -> bool {
        match self.layout() {
            Layout::NetBurst => self.escr_counters(address) != 0,
            Layout::Architectural(3..) if self.identity.is_intel() => {
                [MSR_OFFCORE_RSP_0, MSR_OFFCORE_RSP_1, MSR_PEBS_FRONTEND].contains(&address)
                    || self.identity.family >= 0x12 && NOVA_LAKE_OFFCORE.contains(&address)
            }
            _ => false,
        }
    }

    /// Whether SMT siblings share the extra MSRs.
    pub(crate) fn shares_extra_registers(&self) -> bool {
        self.layout() == Layout::NetBurst || self.has_quirk(Quirk::SharedOffcore)
    }

    /// The ways to program `event` on general counter `n`, each with the extra MSR that it needs.
    /// An offcore event has one for each response register. `thread` is the CPU's SMT thread, 0 or 1.
    pub(crate) fn variants(
        &self,
        event: &Encoded,
        n: u8,
        thread: u8,
    ) -> impl Iterator<Item = (Encoded, Option<Extra>)> {
        let (mut extra, mut alternate) = (event.bits.extra, None);
        if self.layout() == Layout::NetBurst {
            let feeding = event.bits.escrs.into_iter().map(u32::from).find(|&msr| self.escr_feeds(msr, n));
            extra = feeding.map(|msr| Extra { msr, value: escr(event, thread) });
        } else if let (Some(second), Some(first)) = (event.bits.alternate, extra) {
            let bits = Encoding { code: second.code, umask: second.umask, ..event.bits };
            alternate = Some((Encoded { bits, ..*event }, Some(Extra { msr: second.msr, ..first })));
        }
        std::iter::once((*event, extra)).chain(alternate)
    }

    /// Whether general counter `n`, which runs with `control`, depends on the extra MSR `msr` that
    /// `event` needs.
    pub(crate) fn uses_extra_register(&self, n: u8, control: u64, event: &Encoded, msr: u32) -> bool {
        if self.layout() == Layout::NetBurst {
            return self.escr_feeds(msr, n) && cccr_escr_select(control) == event.bits.escr_select;
        }
        let running = self.fields(Unit::Core, control).bits;
        (running.code, running.umask) == (event.bits.code, event.bits.umask)
            || msr == MSR_PEBS_FRONTEND && running.code == FRONTEND_EVENT
    }

    pub(super) fn escr_feeds(&self, escr: u32, n: u8) -> bool {
        self.escr_counters(escr) >> n & 1 == 1
    }

    /// A bitmap of the counters that a Pentium 4's ESCR feeds (SDM volume 3B, "Performance Counter
    /// MSRs and Associated CCCR and ESCR MSRs").
    pub(super) fn escr_counters(&self, escr: u32) -> u32 {
        let (first, second) = match escr & !1 {
            0x3a0 | 0x3a2 | 0x3aa | 0x3ac | 0x3b2 | 0x3b4 | 0x3b6 | 0x3c8 => (0x3, 0xc),
            0x3c0 | 0x3c2 | 0x3c4 => (0x30, 0xc0),
            0x3a4 | 0x3a6 | 0x3a8 | 0x3ae | 0x3b0 => (0x300, 0xc00),
            0x3b8 | 0x3ba | 0x3bc | 0x3be | 0x3ca | 0x3cc | 0x3e0 => (0x1_3000, 0x2_c000),
            _ => (0, 0),
        };
        if escr & 1 == 0 { first } else { second }
    }
}
