//! Which CPUs a table is for.

use std::fmt;

use crate::Quirk;
use crate::format::flat::{CpuRecord, FlatTables};
use crate::format::spelling::Interval;

/// The core type of a P-core in CPUID leaf 0x1A.
pub const P_CORE: u8 = 0x40;
/// The core type of an E-core.
pub const E_CORE: u8 = 0x20;

/// The CPUID values that select a table.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CpuKey {
    /// The vendor string, such as `GenuineIntel`.
    pub vendor: String,
    /// The family, with its extended field.
    pub family: u32,
    /// The model, with its extended field.
    pub model: u32,
    /// The stepping.
    pub stepping: u32,
    /// Leaf 0x1A's core type. A CPU that gives none is taken for a P-core.
    pub core_type: Option<u8>,
    /// Leaf 0x1A's native model.
    pub native_model: Option<u32>,
}

/// One `[[cpu]]` row of a table.
#[derive(Clone, Copy)]
pub struct CpuRow<'a> {
    pub(crate) flat: &'a FlatTables,
    pub(crate) record: &'a CpuRecord,
}

impl<'a> CpuRow<'a> {
    /// The name of the CPUs' microarchitecture.
    pub fn microarchitecture(&self) -> Option<&'a str> {
        self.flat.optional_text(self.record.microarchitecture)
    }

    /// The level of the last cache.
    pub fn last_level_cache(&self) -> Option<u8> {
        self.record.last_level_cache
    }

    /// Whether the CPUs have this quirk.
    pub fn has_quirk(&self, quirk: Quirk) -> bool {
        self.record.quirks & quirk.bit() != 0
    }

    /// Whether it lists models, and is not a fallback for a whole family or vendor.
    pub fn names_models(&self) -> bool {
        !self.models().is_empty()
    }

    /// A CPU that it matches. An unspecified family or model is 0xff, which no other row is likely to name.
    pub fn example(&self) -> CpuKey {
        let first = |list: &[Interval]| list.first().map(|interval| u32::from(interval.0));
        CpuKey {
            vendor: self.vendor().unwrap_or("GenuineIntel").to_owned(),
            family: self.record.family.unwrap_or(0xff),
            model: first(self.models()).unwrap_or(0xff),
            stepping: first(self.steppings()).unwrap_or(0),
            core_type: self.record.core_type,
            native_model: self.record.native_model,
        }
    }

    /// Whether `cpu` is one of its CPUs.
    pub fn matches(&self, cpu: &CpuKey) -> bool {
        let admits = |list: &[Interval], number: u32| {
            list.is_empty() || list.iter().any(|interval| (interval.0.into()..=interval.1.into()).contains(&number))
        };
        self.record.family.is_none_or(|family| family == cpu.family)
            && admits(self.models(), cpu.model)
            && admits(self.steppings(), cpu.stepping)
            && self.vendor().is_none_or(|vendor| vendor.trim().eq_ignore_ascii_case(cpu.vendor.trim()))
            && self.record.core_type.is_none_or(|kind| kind == cpu.core_type.unwrap_or(P_CORE))
            && self.record.native_model.zip(cpu.native_model).is_none_or(|(wanted, actual)| wanted == actual)
    }

    /// How closely it fits a CPU that it matches. Greater is closer.
    pub(crate) fn specificity(&self, cpu: &CpuKey) -> impl Ord + use<> {
        (
            self.names_models(),
            self.record.family.is_some(),
            self.vendor().is_some(),
            !self.steppings().is_empty(),
            self.record.core_type.is_some() == cpu.core_type.is_some(),
            self.record.native_model == cpu.native_model,
        )
    }

    pub(crate) fn vendor(&self) -> Option<&'a str> {
        self.flat.optional_text(self.record.vendor)
    }

    pub(crate) fn models(&self) -> &'a [Interval] {
        &self.flat.ranges[self.record.models.range()]
    }

    pub(crate) fn steppings(&self) -> &'a [Interval] {
        &self.flat.ranges[self.record.steppings.range()]
    }
}

impl fmt::Debug for CpuRow<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("CpuRow").field("example", &self.example()).finish_non_exhaustive()
    }
}
