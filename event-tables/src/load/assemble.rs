//! Groups a vendor's flat names into events and masks, and validates the result.
//!
//! An entry's span holds the index of its row instead of a file offset, since a table's rows can come
//! from several files.

use std::collections::HashMap;
use std::path::Path;

use super::vendor_event::VendorEvent;
use crate::format::error::Fault;
use crate::format::schema::{AlternateSchema, Entry, TableSchema, placed};
use crate::format::spelling::{Flag, Number};
use crate::format::validate::validate;
use crate::{Cause, Encoding, TableError};

/// The mask name for a row without a dot, when the event's other rows cannot inherit its encoding.
const DEFAULT_MASK: &str = "DEFAULT";

/// Fills `table` with `rows`.
pub fn assemble(table: &mut TableSchema, rows: &[&VendorEvent], origin: &Path) -> Result<(), TableError> {
    let outcome = rows_by_event(rows).and_then(|rows_by_event| {
        table.events = rows_by_event.iter().map(|indexes| event(rows, indexes)).collect();
        validate(table)
    });
    outcome.map_err(|Fault { offset: index, cause }| match rows.get(index) {
        Some(row) => row.document.locate(Fault { offset: row.offset, cause }),
        None => TableError::whole(origin, cause),
    })
}

/// The event's name, and the mask's if there is one.
fn split(name: &str) -> (&str, Option<&str>) {
    name.split_once('.').map_or((name, None), |(event, mask)| (event, Some(mask)))
}

/// The indexes of each event's rows. A row that only repeats an earlier one is dropped.
fn rows_by_event(rows: &[&VendorEvent]) -> Result<Vec<Vec<usize>>, Fault> {
    let mut rows_by_event: Vec<Vec<usize>> = Vec::new();
    let (mut positions, mut seen) = (HashMap::new(), HashMap::new());
    for (index, row) in rows.iter().enumerate() {
        let name = row.name.to_ascii_uppercase();
        let position = *positions.entry((split(&name).0.to_owned(), row.encoding.unit)).or_insert_with(|| {
            rows_by_event.push(Vec::new());
            rows_by_event.len() - 1
        });
        match seen.insert(name, row.encoding) {
            None => rows_by_event[position].push(index),
            Some(earlier) if earlier == row.encoding => {}
            Some(_) => {
                return Err(Fault {
                    offset: index,
                    cause: Cause::DuplicateName { kind: "event", name: row.name.clone() },
                });
            }
        }
    }
    Ok(rows_by_event)
}

fn event(rows: &[&VendorEvent], indexes: &[usize]) -> Entry {
    let first = rows[indexes[0]];
    let name = split(&first.name).0;
    let dotless = indexes.iter().copied().find(|&index| split(&rows[index].name).1.is_none());
    let base = dotless.filter(|&base| {
        indexes.iter().all(|&index| index == base || can_override(rows[base].encoding, rows[index].encoding))
    });
    let mask = |&index: &usize| match split(&rows[index].name).1 {
        Some(mask) => entry(index, mask, rows[index]),
        None => {
            Entry { default: Some(Flag(true)), exclusive: Some(Flag(true)), ..entry(index, DEFAULT_MASK, rows[index]) }
        }
    };
    let masks: Vec<_> = indexes.iter().filter(|&&index| Some(index) != base).map(mask).collect();
    let event = match base {
        Some(index) => Entry { bare: Some(Flag(!masks.is_empty())), ..entry(index, name, rows[index]) },
        None => Entry {
            code: Some(placed(indexes[0], Number(first.encoding.code.into()))),
            ..Entry::named(placed(indexes[0], name.to_owned()))
        },
    };
    Entry { unit: Some(first.encoding.unit), masks, ..event }
}

/// Whether `mask` can be written as a mask of `event`.
/// A mask can replace its event's keys, but cannot take one away or clear a bit of its unit mask.
fn can_override(event: Encoding, mask: Encoding) -> bool {
    event.umask & !mask.umask == 0
        && (event.counters.is_none() || mask.counters.is_some())
        && (event.fixed.is_none() || mask.fixed.is_some())
        && (event.extra.is_none() || mask.extra.is_some())
        && (event.alternate.is_none() || mask.alternate.is_some())
}

fn entry(index: usize, name: &str, row: &VendorEvent) -> Entry {
    let bits = row.encoding;
    let number = |value: u64| placed(index, Number(value));
    let text = |text: &Option<String>| text.clone().map(|text| placed(index, text));
    let listed = |bitmap: u32| (0..32).filter(|bit| bitmap >> bit & 1 == 1).map(number).collect();
    Entry {
        description: text(&row.description),
        note: text(&row.note),
        errata: text(&row.errata),
        code: Some(number(bits.code.into())),
        umask: Some(number(bits.umask.into())),
        cmask: Some(number(bits.cmask.into())),
        invert: Some(Flag(bits.invert)),
        edge: Some(Flag(bits.edge)),
        any_thread: Some(Flag(bits.any_thread)),
        equal: Some(Flag(bits.equal)),
        alone: Some(Flag(bits.alone)),
        precision: Some(row.precision),
        counters: bits.counters.map(listed),
        fixed: bits.fixed.map(|fixed| number(fixed.into())),
        msr: bits.extra.map(|extra| number(extra.msr.into())),
        msr_value: bits.extra.map(|extra| number(extra.value)),
        alternate: bits.alternate.map(|other| {
            let (code, umask, msr) = (number(other.code.into()), number(other.umask.into()), number(other.msr.into()));
            Box::new(AlternateSchema { code, umask, msr })
        }),
        ..Entry::named(placed(index, name.to_owned()))
    }
}
