//! Programs and reads x86 performance counters on Linux.
//!
//! ```no_run
//! use pmu_core::{Meter, ThreadCounters};
//!
//! let mut counters = ThreadCounters::open(["instructions", "l1d-misses"])?;
//! let (last, counts) = counters.measure(|| std::env::args().max())?;
//! println!("{last:?}: {counts}");
//! # Ok::<(), pmu_core::Error>(())
//! ```
//!
//! [`ThreadCounters`] follow a thread and need no root, [`CpuCounters`] count a whole CPU,
//! [`region()`] marks code for `pmuctl stat --regions`, and [`Tsc`] is a timer.
//!
//! Beneath them, data flows one way. [`cpu::Processor`] says what the machine is, [`event::Event`] resolves a
//! name for it, a [`backend`] counts, and a [`sheet::Sheet`] turns each [`snapshot::Snapshot`]
//! into rows in which every number has a state. [`backend::msr::Driver`] has an example.

pub mod backend;
pub mod cpu;
pub mod diagnose;
mod error;
pub mod event;
mod hint;
pub mod machine;
pub mod meter;
pub mod metric;
pub mod plan;
pub mod pmu;
pub mod region;
pub mod sheet;
pub mod snapshot;
#[doc(hidden)]
pub mod sys;

pub use error::{Absence, Denial, Error, ErrorKind, Result};
pub use event_tables::Catalog;
pub use hint::Hint;
pub use meter::{Counts, CpuCounters, Meter, ThreadCounters, Tsc};
pub use region::region;
pub use sys::Linux;
