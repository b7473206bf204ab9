//! The hardware facts that a table states about an event or a CPU.

use serde::{Deserialize, Deserializer, Serialize};

use super::spelling::keyword;

/// An event's PERFEVTSEL fields, its extra MSR and its counter constraints.
#[doc(alias = "PERFEVTSEL", alias = "constraint")]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Encoding {
    /// The PMU that counts it.
    pub unit: Unit,
    /// The event select: up to 14 bits on AMD.
    pub code: u16,
    /// The unit mask. Bits 15:8 are Intel's second unit mask.
    pub umask: u16,
    /// If not zero, count the cycles with at least this many events.
    pub cmask: u8,
    /// Inverts the comparison with `cmask`.
    pub invert: bool,
    /// Counts the times that the condition starts, not its cycles.
    pub edge: bool,
    /// Counts for both threads of the core.
    pub any_thread: bool,
    /// Compares with `cmask` for equality.
    pub equal: bool,
    /// Its counter constraint: a bitmap of the general counters that can count it. `None` means all.
    pub counters: Option<u32>,
    /// A fixed counter that counts it, numbered from 0.
    pub fixed: Option<u8>,
    /// An extra MSR that it needs.
    pub extra: Option<Extra>,
    /// The same event through another extra MSR.
    pub alternate: Option<Alternate>,
    /// No other event may use a general counter at the same time.
    pub alone: bool,
    /// The most that it adds in one cycle. `None` means the table's figure.
    pub max_per_cycle: Option<u16>,
    /// Pentium 4: the addresses of the ESCRs that can select it, or 0.
    pub escrs: [u16; 2],
    /// Pentium 4: the CCCR's ESCR selector.
    pub escr_select: u8,
}

impl Encoding {
    /// The default, for use in constants.
    pub const PLAIN: Encoding = Encoding {
        unit: Unit::Core,
        code: 0,
        umask: 0,
        cmask: 0,
        invert: false,
        edge: false,
        any_thread: false,
        equal: false,
        counters: None,
        fixed: None,
        extra: None,
        alternate: None,
        alone: false,
        max_per_cycle: None,
        escrs: [0; 2],
        escr_select: 0,
    };
}

/// An extra MSR, such as an offcore response register, and the value that it needs.
#[doc(alias = "extra_reg", alias = "offcore")]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Extra {
    /// The register's address.
    pub msr: u32,
    /// What to write to it.
    pub value: u64,
}

/// Another way to select an event, which takes the value of its [`Extra`] in another register.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Alternate {
    /// The event select.
    pub code: u16,
    /// The unit mask.
    pub umask: u16,
    /// The extra MSR's address.
    pub msr: u32,
}

/// The PMU that counts an event. All but the first are AMD's, and are shared between cores.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Unit {
    /// A CPU's own counters.
    #[default]
    Core,
    /// The northbridge's, before Zen.
    Northbridge,
    /// The shared L2 cache's, on family 16h.
    L2,
    /// The L3 cache's, on Zen.
    L3,
    /// The data fabric's, on Zen.
    DataFabric,
}

impl Unit {
    const ALL: [Unit; 5] = [Unit::Core, Unit::Northbridge, Unit::L2, Unit::L3, Unit::DataFabric];

    /// The name that tables use.
    pub fn keyword(self) -> &'static str {
        match self {
            Unit::Core => "core",
            Unit::Northbridge => "northbridge",
            Unit::L2 => "l2",
            Unit::L3 => "l3",
            Unit::DataFabric => "data-fabric",
        }
    }
}

impl<'de> Deserialize<'de> for Unit {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Unit, D::Error> {
        keyword(deserializer, &Unit::ALL, Unit::keyword)
    }
}

/// A way in which a model departs from its family's manual.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Quirk {
    /// The sequence of errata AAK100, AAP53 and BD53 must run before programming.
    ResetSequence,
    /// SMT siblings share the offcore response registers.
    SharedOffcore,
    /// Events 0xd0 to 0xd3 leak into the sibling's counter (BJ122, BV98, HSD29).
    SmtMemoryLeak,
    /// With SMT off, counters 4 to 7 miss events that are counted in one privilege mode only.
    UpperCountersNeedKernel,
    /// CPUID leaf 0xA shows only the counters that both core types have.
    CommonCountersOnly,
    /// Event 0x003 needs an even counter and the merge event on the next one.
    PairedFlops,
}

impl Quirk {
    /// Every quirk.
    pub const ALL: &[Quirk] = &[
        Quirk::ResetSequence,
        Quirk::SharedOffcore,
        Quirk::SmtMemoryLeak,
        Quirk::UpperCountersNeedKernel,
        Quirk::CommonCountersOnly,
        Quirk::PairedFlops,
    ];

    /// The name that tables use.
    pub fn keyword(self) -> &'static str {
        match self {
            Quirk::ResetSequence => "reset-sequence",
            Quirk::SharedOffcore => "shared-offcore",
            Quirk::SmtMemoryLeak => "smt-memory-leak",
            Quirk::UpperCountersNeedKernel => "upper-counters-need-kernel",
            Quirk::CommonCountersOnly => "common-counters-only",
            Quirk::PairedFlops => "paired-flops",
        }
    }

    pub(crate) fn bit(self) -> u32 {
        1 << self as u32
    }
}

impl<'de> Deserialize<'de> for Quirk {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Quirk, D::Error> {
        keyword(deserializer, Quirk::ALL, Quirk::keyword)
    }
}

/// Whether a sample can name the very instruction that caused the event, through Intel's PEBS.
#[non_exhaustive]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Precision {
    /// A sample may land on a later instruction. This is also the answer where a table does not say.
    Skids,
    /// It can be sampled precisely, or in the ordinary way.
    Precise,
    /// Intel allows it to be sampled only as a precise event.
    PreciseOnly,
}

impl Precision {
    const ALL: [Precision; 3] = [Precision::Skids, Precision::Precise, Precision::PreciseOnly];

    /// The name that tables use.
    pub fn keyword(self) -> &'static str {
        match self {
            Precision::Skids => "skids",
            Precision::Precise => "precise",
            Precision::PreciseOnly => "precise-only",
        }
    }
}

impl<'de> Deserialize<'de> for Precision {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Precision, D::Error> {
        keyword(deserializer, &Precision::ALL, Precision::keyword)
    }
}

/// A model's usual counters, for use when no CPUID is available.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TypicalPmu {
    /// Intel's architectural version. On AMD, 2 with global control, else 0.
    pub version: u8,
    /// The number of general counters.
    pub general: u8,
    /// A bitmap of the fixed counters.
    pub fixed: u32,
    /// The counters' width in bits.
    pub width: u8,
}
