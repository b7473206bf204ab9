//! Where each counter's registers are (Intel SDM volume 4; AMD APM volume 2, chapter 13).

use std::fmt;

use event_tables::Unit;
use serde::{Deserialize, Serialize};
use x86::msr;

use super::select::{CCCR_ENABLE, CCCR_OVERFLOW, ENABLE, KERNEL, USER};
use super::shared_enable::SHARED_ENABLE;
use super::{Layout, Pmu};
use crate::machine::Level;

const P5_CESR: u32 = 0x11;
const P5_CTR0: u32 = 0x12;
const KNC_CTR0: u32 = 0x20;
const KNC_SELECT0: u32 = 0x28;
const KNC_GLOBAL_CTRL: u32 = 0x2f;
const V6_GENERAL0: u32 = 0x1900;
const V6_FIXED0: u32 = 0x1980;
const AMD_LEGACY_SELECT0: u32 = 0xc001_0000;
const AMD_LEGACY_CTR0: u32 = 0xc001_0004;
const AMD_CORE_SELECT0: u32 = 0xc001_0200;
const AMD_CACHE_SELECT0: u32 = 0xc001_0230;
const AMD_NORTHBRIDGE_SELECT0: u32 = 0xc001_0240;
const AMD_GLOBAL_CTRL: u32 = 0xc000_0301;
const RDPMC_FIXED: u32 = 1 << 30;

/// One hardware counter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Counter {
    /// A counter that takes any event, by number.
    General(u8),
    /// A counter that is wired to one event.
    Fixed(u8),
    /// An uncore counter: one of a cache or northbridge that several cores share.
    Shared(Unit, u8),
}

impl Counter {
    /// The index for `rdpmc`, where that is how pmuctl reads it.
    pub(crate) fn rdpmc_index(self) -> Option<u32> {
        match self {
            Counter::General(n) => Some(n.into()),
            Counter::Fixed(n) => Some(RDPMC_FIXED + u32::from(n)),
            Counter::Shared(..) => None,
        }
    }
}

impl fmt::Display for Counter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (bank, index) = match *self {
            Counter::General(index) | Counter::Shared(Unit::Core, index) => ("", index),
            Counter::Fixed(index) => ("fixed", index),
            Counter::Shared(Unit::Northbridge, index) => ("nb", index),
            Counter::Shared(Unit::DataFabric, index) => ("df", index),
            Counter::Shared(Unit::L2, index) => ("l2-", index),
            Counter::Shared(Unit::L3, index) => ("l3-", index),
        };
        write!(f, "{bank}{index}")
    }
}

/// Some bits of a register.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Field {
    /// The register's address.
    pub msr: u32,
    /// The bits.
    pub mask: u64,
}

impl Field {
    pub(crate) const fn whole(msr: u32) -> Field {
        Field { msr, mask: u64::MAX }
    }

    const fn bit(msr: u32, position: u32) -> Field {
        Field { msr, mask: 1 << position }
    }
}

/// The registers of one counter.
#[doc(alias = "CounterRegisters")]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Wiring {
    /// The register that holds the count.
    pub value: u32,
    /// The bits that say what it counts: its PERFEVTSEL, CCCR, or field of a shared control register.
    pub control: Field,
    /// The counter is in use if any of these control bits is set.
    pub(crate) in_use: u64,
    /// Its enable bit in a register that counters share, such as `IA32_PERF_GLOBAL_CTRL`.
    pub enable: Option<Field>,
}

fn select_wiring(select: u32, value: u32) -> Wiring {
    Wiring { value, control: Field::whole(select), in_use: ENABLE, enable: None }
}

impl Pmu {
    /// Whether the PMU has `counter`.
    pub fn has(&self, counter: Counter) -> bool {
        match counter {
            Counter::General(n) => n < 32 && self.hardware.general >> n & 1 == 1,
            Counter::Fixed(n) => n < 32 && self.hardware.fixed >> n & 1 == 1,
            Counter::Shared(unit, _) => self.counters_of(unit).contains(&counter),
        }
    }

    /// The width of `counter` in bits.
    pub(crate) fn width(&self, counter: Counter) -> u8 {
        if matches!(counter, Counter::Fixed(_)) { self.hardware.fixed_width } else { self.hardware.width }
    }

    /// The registers of `counter`, which the PMU must [have](Self::has).
    #[doc(alias = "registers")]
    pub fn wiring(&self, counter: Counter) -> Wiring {
        // Version 6 has a second range of addresses, with room for more counters.
        let aliased = matches!(self.layout(), Layout::Architectural(6..));
        match counter {
            Counter::General(n) => self.general_wiring(n.into(), aliased),
            Counter::Fixed(n) => {
                let n = u32::from(n);
                Wiring {
                    value: if aliased { V6_FIXED0 + 4 * n } else { msr::IA32_FIXED_CTR0 + n },
                    control: Field { msr: msr::IA32_FIXED_CTR_CTRL, mask: 0xf << (4 * n) },
                    in_use: 0b11 << (4 * n),
                    enable: Some(Field::bit(msr::IA32_PERF_GLOBAL_CTRL, 32 + n)),
                }
            }
            Counter::Shared(unit, n) => {
                let cache = matches!(unit, Unit::L2 | Unit::L3);
                let select = if cache { AMD_CACHE_SELECT0 } else { AMD_NORTHBRIDGE_SELECT0 } + 2 * u32::from(n);
                select_wiring(select, select + 1)
            }
        }
    }

    fn general_wiring(&self, n: u32, aliased: bool) -> Wiring {
        let intel = select_wiring(msr::IA32_PERFEVTSEL0 + n, msr::IA32_PMC0 + n);
        let amd = select_wiring(AMD_CORE_SELECT0 + 2 * n, AMD_CORE_SELECT0 + 2 * n + 1);
        let with_global_enable = |global, wiring| Wiring { enable: Some(Field::bit(global, n)), ..wiring };
        match self.layout() {
            Layout::P5 => Wiring {
                control: Field { msr: P5_CESR, mask: 0x3ff << (16 * n) },
                in_use: 0xc0 << (16 * n),
                ..select_wiring(P5_CESR, P5_CTR0 + n)
            },
            Layout::CoreDuo if n == 1 => Wiring { enable: Some(SHARED_ENABLE), ..intel },
            // Linux leaves an idle PERFEVTSEL at event 0x2e with neither privilege bit.
            Layout::P6 | Layout::CoreDuo => Wiring {
                control: Field { mask: if n == 0 { !ENABLE } else { u64::MAX }, ..intel.control },
                in_use: USER | KERNEL,
                enable: Some(SHARED_ENABLE),
                ..intel
            },
            Layout::NetBurst => Wiring {
                control: Field { msr: msr::MSR_BPU_CCCR0 + n, mask: !CCCR_OVERFLOW },
                in_use: CCCR_ENABLE,
                ..select_wiring(0, msr::MSR_BPU_COUNTER0 + n)
            },
            Layout::KnightsCorner => with_global_enable(KNC_GLOBAL_CTRL, select_wiring(KNC_SELECT0 + n, KNC_CTR0 + n)),
            Layout::Architectural(..=1) => intel,
            Layout::Architectural(_) if aliased => with_global_enable(
                msr::IA32_PERF_GLOBAL_CTRL,
                select_wiring(V6_GENERAL0 + 4 * n + 1, V6_GENERAL0 + 4 * n),
            ),
            Layout::Architectural(_) => with_global_enable(msr::IA32_PERF_GLOBAL_CTRL, intel),
            Layout::AmdLegacy => select_wiring(AMD_LEGACY_SELECT0 + n, AMD_LEGACY_CTR0 + n),
            Layout::AmdExtended => amd,
            Layout::AmdGlobal => with_global_enable(AMD_GLOBAL_CTRL, amd),
        }
    }

    /// Whether any tool is using `counter`, given its control and enable registers.
    ///
    /// A clear global enable bit does not free a counter: perf toggles those all the time.
    pub(crate) fn is_busy(&self, counter: Counter, register: impl Fn(u32) -> u64) -> bool {
        let wiring = self.wiring(counter);
        let needs_shared_enable = self.shared_enable().is_some() && wiring.in_use != ENABLE;
        register(wiring.control.msr) & wiring.in_use != 0
            && (!needs_shared_enable || register(SHARED_ENABLE.msr) & ENABLE != 0)
    }

    /// The part of the machine whose CPUs all see the same `counter`, if several do.
    #[doc(alias = "topology")]
    pub fn sharing(&self, counter: Counter) -> Option<Level> {
        match counter {
            Counter::Shared(Unit::L2, _) => Some(Level::L2),
            Counter::Shared(Unit::L3, _) => Some(Level::L3),
            Counter::Shared(..) => Some(Level::Node),
            _ => (self.layout() == Layout::NetBurst).then_some(Level::Core),
        }
    }
}
