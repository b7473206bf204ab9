//! The tables that the build script compiled in.

use std::borrow::Cow;

use crate::format::encoding::Precision::*;
use crate::format::encoding::Unit::*;
use crate::format::encoding::{Alternate, Encoding, Extra, TypicalPmu};
use crate::format::flat::{CpuRecord, Details, EntryRecord, EventRecord, FlatTables, Span, TableRecord};
use crate::format::spelling::Interval;

pub(crate) static TABLES: FlatTables = include!(concat!(env!("OUT_DIR"), "/tables.rs"));
