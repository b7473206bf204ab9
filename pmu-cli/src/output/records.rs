//! Rows with named columns, as a table, CSV or JSON Lines.

use std::borrow::Cow;
use std::fmt::{Display, Write as _};

use anyhow::Result;
use pmu_core::sheet::Number;
use serde::{Serialize, Serializer};
use serde_json::value::RawValue;

use super::{Sink, text};
use crate::args::Format;

/// One field.
#[derive(Clone)]
pub enum Value<'a> {
    Empty,
    Text(Cow<'a, str>),
    /// A word of pmuctl's own, which needs no quoting or escaping.
    Word(&'static str),
    Count(u64),
    /// Digits that are a number in JSON too.
    Number(Cow<'a, str>),
}

impl<'a> Value<'a> {
    pub fn text(text: impl Into<Cow<'a, str>>) -> Value<'a> {
        let text = text.into();
        if text.is_empty() { Value::Empty } else { Value::Text(text) }
    }

    pub fn number(number: impl Display) -> Value<'a> {
        Value::Number(number.to_string().into())
    }

    pub fn hex(value: impl Into<u64>) -> Value<'a> {
        Value::text(format!("{:#x}", value.into()))
    }

    /// Words joined by spaces.
    pub fn list(items: impl IntoIterator<Item = impl Display>) -> Value<'a> {
        let mut text = String::new();
        for item in items {
            let gap = if text.is_empty() { "" } else { " " };
            write!(text, "{gap}{item}").expect("a string takes any text");
        }
        Value::text(text)
    }

    pub fn as_str(&self) -> Cow<'_, str> {
        match self {
            Value::Empty => "".into(),
            Value::Text(text) => Cow::Borrowed(text),
            Value::Word(word) => Cow::Borrowed(word),
            Value::Count(count) => count.to_string().into(),
            Value::Number(digits) => Cow::Borrowed(digits),
        }
    }
}

impl<'a, T: Into<Value<'a>>> From<Option<T>> for Value<'a> {
    fn from(value: Option<T>) -> Value<'a> {
        value.map_or(Value::Empty, Into::into)
    }
}

impl From<Number> for Value<'_> {
    fn from(number: Number) -> Self {
        if let Number::Count(count) = number { Value::Count(count) } else { Value::number(number) }
    }
}

impl Serialize for Value<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Value::Empty => serializer.serialize_none(),
            Value::Count(count) => count.serialize(serializer),
            Value::Text(_) | Value::Word(_) => self.as_str().serialize(serializer),
            // The same digits as in CSV.
            Value::Number(digits) => {
                serde_json::from_str::<&RawValue>(digits).map_err(serde::ser::Error::custom)?.serialize(serializer)
            }
        }
    }
}

/// `text` for a CSV field. A spreadsheet would run text that starts like a formula.
fn inert(text: &str) -> Cow<'_, str> {
    let text = text::printable(text);
    if text.trim_start().starts_with(['=', '+', '-', '@']) { format!("'{text}").into() } else { text }
}

fn csv_writer() -> csv::Writer<Vec<u8>> {
    // Small, since a writer is made for each interval.
    csv::WriterBuilder::new().buffer_capacity(1024).from_writer(Vec::new())
}

/// The rows that have not been drained yet.
enum Pending {
    Table(Vec<Vec<Cow<'static, str>>>),
    /// With the record that each row is built in.
    Csv(Box<csv::Writer<Vec<u8>>>, csv::ByteRecord),
    Json(Vec<u8>),
}

/// Collects rows. CSV and JSON can be drained as they come.
pub struct Records {
    columns: &'static [&'static str],
    /// How many of the columns a table shows.
    in_table: usize,
    pending: Pending,
}

impl Records {
    pub fn new(format: Format, columns: &'static [&'static str]) -> Records {
        let pending = match format {
            Format::Table => Pending::Table(vec![columns.iter().map(|column| column.to_uppercase().into()).collect()]),
            Format::Csv => {
                let mut writer = csv_writer();
                writer.write_record(columns).expect("a vector takes any bytes");
                Pending::Csv(writer.into(), csv::ByteRecord::new())
            }
            Format::Json => Pending::Json(Vec::new()),
        };
        Records { columns, in_table: columns.len(), pending }
    }

    /// Leaves the last `count` columns out of a table.
    pub fn hide_in_table(mut self, count: usize) -> Records {
        self.in_table -= count;
        self
    }

    pub fn push(&mut self, values: &[Value<'_>]) -> Result<()> {
        debug_assert_eq!(values.len(), self.columns.len());
        match &mut self.pending {
            Pending::Table(rows) => {
                rows.push(values[..self.in_table].iter().map(|value| value.as_str().into_owned().into()).collect());
            }
            Pending::Csv(writer, record) => {
                record.clear();
                for value in values {
                    match value {
                        Value::Empty => record.push_field(b""),
                        Value::Text(text) => record.push_field(inert(text).as_bytes()),
                        Value::Count(count) => record.push_field(itoa::Buffer::new().format(*count).as_bytes()),
                        _ => record.push_field(value.as_str().as_bytes()),
                    }
                }
                writer.write_byte_record(record)?;
            }
            Pending::Json(bytes) => {
                serde_json::Serializer::new(&mut *bytes).collect_map(self.columns.iter().zip(values))?;
                bytes.push(b'\n');
            }
        }
        Ok(())
    }

    /// What has been pushed since the last call, for a terminal of `width`.
    pub fn drain(&mut self, width: Option<usize>) -> Result<Vec<u8>> {
        Ok(match &mut self.pending {
            Pending::Table(rows) => {
                rows.iter_mut().for_each(|row| row.truncate(self.in_table));
                text::aligned(&std::mem::take(rows), |_| false, width).into_bytes()
            }
            Pending::Csv(writer, _) => std::mem::replace(&mut **writer, csv_writer()).into_inner()?,
            Pending::Json(bytes) => std::mem::take(bytes),
        })
    }

    pub fn write_to(mut self, sink: &mut Sink) -> Result<()> {
        sink.write(&self.drain(sink.width)?)
    }
}
