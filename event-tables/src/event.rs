//! Views of a table's events and their masks.

use std::fmt;

use crate::format::flat::{Details, EntryRecord, EventRecord, FlatTables, Span};
use crate::{Encoding, Precision};

/// What events and masks have in common.
#[derive(Clone, Copy)]
pub(crate) struct EntryView<'a> {
    flat: &'a FlatTables,
    record: &'a EntryRecord,
}

impl<'a> EntryView<'a> {
    pub(crate) fn details(self) -> &'a Details {
        &self.flat.details[self.record.details as usize]
    }

    pub(crate) fn name(self) -> &'a str {
        self.flat.text(self.record.name)
    }

    pub(crate) fn aliases(self) -> impl Iterator<Item = &'a str> {
        self.flat.list(self.details().aliases)
    }

    pub(crate) fn text(self, key: fn(&Details) -> Span) -> Option<&'a str> {
        self.flat.optional_text(key(self.details()))
    }

    fn is_named(self, name: &str) -> bool {
        self.name().eq_ignore_ascii_case(name) || self.aliases().any(|alias| alias.eq_ignore_ascii_case(name))
    }

    fn encoding(self) -> Encoding {
        self.flat.encodings[self.record.encoding as usize]
    }
}

/// An event of a table.
#[derive(Clone, Copy)]
pub struct Event<'a> {
    pub(crate) entry: EntryView<'a>,
    masks: Span,
}

impl<'a> Event<'a> {
    pub(crate) fn new(flat: &'a FlatTables, record: &'a EventRecord) -> Event<'a> {
        Event { entry: EntryView { flat, record: &record.entry }, masks: record.masks }
    }

    /// The name as the table spells it.
    pub fn name(&self) -> &'a str {
        self.entry.name()
    }

    /// Its other names.
    pub fn aliases(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        self.entry.aliases()
    }

    /// Whether this is its name or an alias, in either letter case.
    pub fn is_named(&self, name: &str) -> bool {
        self.entry.is_named(name)
    }

    /// What it counts, in one line. Empty where a vendor's file describes only the masks.
    pub fn description(&self) -> &'a str {
        self.entry.text(|details| details.description).unwrap_or_default()
    }

    /// A longer explanation.
    pub fn note(&self) -> Option<&'a str> {
        self.entry.text(|details| details.note)
    }

    /// Known faults in its count.
    pub fn errata(&self) -> Option<&'a str> {
        self.entry.text(|details| details.errata)
    }

    /// Whether it can be counted with no mask, though it has masks and none is a default.
    pub fn is_bare(&self) -> bool {
        self.entry.details().bare
    }

    /// Its fields with no mask applied.
    pub fn encoding(&self) -> Encoding {
        self.entry.encoding()
    }

    /// Whether it can be sampled precisely with no mask applied. Where a mask applies, even by
    /// default, ask the mask.
    pub fn precision(&self) -> Precision {
        self.entry.details().precision
    }

    /// Its masks, in the file's order.
    pub fn masks(&self) -> impl ExactSizeIterator<Item = Mask<'a>> + use<'a> {
        let flat = self.entry.flat;
        flat.masks[self.masks.range()].iter().map(move |record| Mask { entry: EntryView { flat, record } })
    }

    /// The mask with this name or alias, in either letter case.
    pub fn mask(&self, name: &str) -> Option<Mask<'a>> {
        self.masks().find(|mask| mask.is_named(name))
    }
}

/// A named variant of an event.
#[derive(Clone, Copy)]
pub struct Mask<'a> {
    pub(crate) entry: EntryView<'a>,
}

impl<'a> Mask<'a> {
    /// The name as the table spells it, without the event's.
    pub fn name(&self) -> &'a str {
        self.entry.name()
    }

    /// Its other names.
    pub fn aliases(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        self.entry.aliases()
    }

    /// Whether this is its name or an alias, in either letter case.
    pub fn is_named(&self, name: &str) -> bool {
        self.entry.is_named(name)
    }

    /// Text to append to the event's description. It may be empty.
    pub fn description(&self) -> &'a str {
        self.entry.text(|details| details.description).unwrap_or_default()
    }

    /// A longer explanation.
    pub fn note(&self) -> Option<&'a str> {
        self.entry.text(|details| details.note)
    }

    /// Known faults in its count.
    pub fn errata(&self) -> Option<&'a str> {
        self.entry.text(|details| details.errata)
    }

    /// Its group. The masks of a group choose among the values of one property, such as a cache
    /// line's state.
    pub fn group(&self) -> u8 {
        self.entry.details().group
    }

    /// Whether it applies when the user names no mask of its group.
    pub fn is_default(&self) -> bool {
        self.entry.details().default
    }

    /// Whether it refuses to combine with another mask of its group.
    pub fn is_exclusive(&self) -> bool {
        self.entry.details().exclusive
    }

    /// Whether the event can be sampled precisely with this mask. Unless the mask says, it is as
    /// the event is.
    pub fn precision(&self) -> Precision {
        self.entry.details().precision
    }

    /// The event's fields with this mask's keys applied.
    pub fn encoding(&self) -> Encoding {
        self.entry.encoding()
    }
}

impl fmt::Debug for Event<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Event").field(&self.name()).finish()
    }
}

impl fmt::Debug for Mask<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Mask").field(&self.name()).finish()
    }
}
