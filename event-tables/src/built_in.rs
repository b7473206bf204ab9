//! The tables that the build script compiled in.

use std::borrow::Cow;

use crate::format::encoding::Precision::*;
use crate::format::encoding::Unit::*;
use crate::format::encoding::{Alternate, Encoding, Extra, TypicalPmu};
use crate::format::spelling::Interval;
use crate::format::store::{CpuRecord, Details, EntryRecord, EventRecord, Span, Store, TableRecord};

pub(crate) static STORE: Store = include!(concat!(env!("OUT_DIR"), "/store.rs"));
