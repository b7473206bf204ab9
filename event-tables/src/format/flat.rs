//! Tables as flat records, which refer to each other by index.
//!
//! No record holds a pointer, so the built-in tables need no work from the dynamic loader and are
//! paged in only where they are read. The build script prints them with `Debug`.

use std::borrow::Cow;
use std::ops::Range;

use super::encoding::{Encoding, Precision, TypicalPmu};
use super::spelling::Interval;

/// Separates the items of a list that is stored as one string. No item holds a control character.
pub const SEPARATOR: &str = "\n";

/// The start and end of a run of text or of records.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Span(pub u32, pub u32);

impl Span {
    /// The indexes that it covers.
    pub fn range(self) -> Range<usize> {
        self.0 as usize..self.1 as usize
    }
}

/// The records and the string pool of any number of tables.
#[derive(Default)]
pub struct FlatTables {
    pub text: Cow<'static, str>,
    pub tables: Cow<'static, [TableRecord]>,
    pub cpus: Cow<'static, [CpuRecord]>,
    pub ranges: Cow<'static, [Interval]>,
    pub portable: Cow<'static, [(Span, Span)]>,
    pub events: Cow<'static, [EventRecord]>,
    pub masks: Cow<'static, [EntryRecord]>,
    pub details: Cow<'static, [Details]>,
    pub encodings: Cow<'static, [Encoding]>,
}

impl FlatTables {
    /// A string of the pool.
    pub fn text(&self, span: Span) -> &str {
        &self.text[span.range()]
    }

    /// A string of the pool, unless it is empty.
    pub fn optional_text(&self, span: Span) -> Option<&str> {
        Some(self.text(span)).filter(|text| !text.is_empty())
    }

    /// The items of a list in the pool.
    pub fn list(&self, span: Span) -> impl Iterator<Item = &str> {
        self.optional_text(span).into_iter().flat_map(|list| list.split(SEPARATOR))
    }
}

/// One table.
#[derive(Clone, Copy, Debug)]
pub struct TableRecord {
    pub name: Span,
    pub title: Span,
    pub sources: Span,
    pub pmu: Option<TypicalPmu>,
    pub max_per_cycle: u16,
    pub cpus: Span,
    pub portable: Span,
    /// Like `portable`, a run of `FlatTables::portable`.
    pub precise: Span,
    pub events: Span,
}

/// One `[[cpu]]` row. An empty span matches anything.
#[derive(Clone, Copy, Debug)]
pub struct CpuRecord {
    pub vendor: Span,
    pub family: Option<u32>,
    pub models: Span,
    pub steppings: Span,
    pub core_type: Option<u8>,
    pub native_model: Option<u32>,
    pub microarchitecture: Span,
    pub last_level_cache: Option<u8>,
    pub quirks: u32,
}

/// One event.
#[derive(Clone, Copy, Debug)]
pub struct EventRecord {
    pub entry: EntryRecord,
    pub masks: Span,
}

/// A mask, or what an event has in common with one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct EntryRecord {
    pub name: Span,
    pub details: u32,
    pub encoding: u32,
}

/// An entry's descriptions and flags. They are stored apart so that CPU generations can share them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Details {
    pub description: Span,
    pub note: Span,
    pub errata: Span,
    pub aliases: Span,
    pub group: u8,
    pub bare: bool,
    pub default: bool,
    pub exclusive: bool,
    pub precision: Precision,
}
