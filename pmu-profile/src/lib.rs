//! The sampling profiler: finds where in the code events happen.
//!
//! A [`Recorder`] turns the kernel's samples into a file. [`Profile::load`] reads one back and
//! symbolises its addresses, [`Profile::rank`] orders the code by its samples, and [`export`] writes
//! the formats of other tools.

mod binary;
mod error;
pub mod export;
mod file;
mod kernel;
mod recorder;
mod report;

pub use error::Error;
pub use file::{SampledEvent, is_profile};
pub use recorder::Recorder;
pub use report::{By, EventSummary, Profile, Progress, Ranked, SourceFile};
