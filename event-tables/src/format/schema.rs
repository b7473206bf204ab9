//! Version 1 of a table, as it is on disk: the keys of `docs/table-format.md`, with their spans in
//! the file. The fields' names are the file's keys, so they never change.

use std::collections::BTreeMap;

use serde::Deserialize;
use toml::Spanned;

use super::encoding::{Precision, Quirk, Unit};
use super::spelling::{Flag, Interval, Number};

/// The only version of the format.
pub const VERSION: u64 = 1;

/// A number and its span in the file.
pub type Field = Spanned<Number>;
/// A string and its span in the file.
pub type Text = Spanned<String>;

/// Gives `value` an empty span at `offset`, for tables that come from other formats.
pub fn placed<T>(offset: usize, value: T) -> Spanned<T> {
    Spanned::new(offset..offset, value)
}

/// A whole file.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TableSchema {
    pub version: Field,
    pub name: Text,
    pub title: Option<Text>,
    #[serde(default)]
    pub sources: Vec<Text>,
    pub pmu: Option<Spanned<PmuSchema>>,
    #[serde(default, rename = "cpu")]
    pub cpus: Vec<CpuSchema>,
    #[serde(default)]
    pub portable: BTreeMap<Text, Text>,
    #[serde(default)]
    pub precise: BTreeMap<Text, Text>,
    #[serde(default, rename = "event")]
    pub events: Vec<Entry>,
}

impl TableSchema {
    /// A table with a name and nothing else.
    pub fn named(name: &str) -> TableSchema {
        TableSchema {
            version: placed(0, Number(VERSION)),
            name: placed(0, name.to_owned()),
            title: None,
            sources: Vec::new(),
            pmu: None,
            cpus: Vec::new(),
            portable: BTreeMap::new(),
            precise: BTreeMap::new(),
            events: Vec::new(),
        }
    }

    /// Every event and every mask.
    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.events.iter().flat_map(|event| std::iter::once(event).chain(&event.masks))
    }
}

/// `[pmu]`.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [pmu] section")]
pub struct PmuSchema {
    pub version: Option<Field>,
    pub general: Option<Field>,
    #[serde(default)]
    pub fixed: Vec<Field>,
    pub width: Option<Field>,
    pub max_per_cycle: Option<Field>,
}

/// `[[cpu]]`.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [[cpu]] section")]
pub struct CpuSchema {
    pub vendor: Option<Text>,
    pub family: Option<Field>,
    pub models: Option<Spanned<Vec<Interval>>>,
    pub steppings: Option<Spanned<Vec<Interval>>>,
    pub core_type: Option<Field>,
    pub native_model: Option<Field>,
    pub microarchitecture: Option<Text>,
    pub last_level_cache: Option<Field>,
    pub quirks: Vec<Quirk>,
}

/// An event or a mask. They share most keys; validation refuses those that are out of place.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an [[event]] section or a mask in braces")]
pub struct Entry {
    pub name: Text,
    pub description: Option<Text>,
    pub note: Option<Text>,
    pub errata: Option<Text>,
    #[serde(default)]
    pub aliases: Vec<Text>,

    pub bare: Option<Flag>,
    pub unit: Option<Unit>,
    pub escrs: Option<Vec<Field>>,
    pub escr_select: Option<Field>,
    #[serde(default)]
    pub masks: Vec<Entry>,

    pub group: Option<Field>,
    pub default: Option<Flag>,
    pub exclusive: Option<Flag>,

    pub code: Option<Field>,
    pub umask: Option<Field>,
    pub cmask: Option<Field>,
    pub invert: Option<Flag>,
    pub edge: Option<Flag>,
    pub any_thread: Option<Flag>,
    pub equal: Option<Flag>,
    pub counters: Option<Vec<Field>>,
    pub fixed: Option<Field>,
    pub msr: Option<Field>,
    pub msr_value: Option<Field>,
    pub alternate: Option<Box<AlternateSchema>>,
    pub alone: Option<Flag>,
    pub precision: Option<Precision>,
    pub max_per_cycle: Option<Field>,
}

impl Entry {
    /// An entry with a name and nothing else.
    pub fn named(name: Text) -> Entry {
        Entry {
            name,
            description: None,
            note: None,
            errata: None,
            aliases: Vec::new(),
            bare: None,
            unit: None,
            escrs: None,
            escr_select: None,
            masks: Vec::new(),
            group: None,
            default: None,
            exclusive: None,
            code: None,
            umask: None,
            cmask: None,
            invert: None,
            edge: None,
            any_thread: None,
            equal: None,
            counters: None,
            fixed: None,
            msr: None,
            msr_value: None,
            alternate: None,
            alone: None,
            precision: None,
            max_per_cycle: None,
        }
    }

    /// Its own precision, or else that of its `event`.
    pub fn precision_within(&self, event: &Entry) -> Precision {
        self.precision.or(event.precision).unwrap_or(Precision::Skids)
    }

    /// The name, then the aliases.
    pub fn names(&self) -> impl Iterator<Item = &Text> {
        std::iter::once(&self.name).chain(&self.aliases)
    }
}

/// The value of `alternate`.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "{ code, umask, msr }")]
pub struct AlternateSchema {
    pub code: Field,
    pub umask: Field,
    pub msr: Field,
}

/// A field's value, if it is given.
pub fn value(field: &Option<Field>) -> Option<u64> {
    field.as_ref().map(|field| field.get_ref().0)
}

/// Whether a flag is given and true.
pub fn is_set(flag: Option<Flag>) -> bool {
    flag.is_some_and(|flag| flag.0)
}
