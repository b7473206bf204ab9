//! The direct-register backend, over the kernel's `msr` module.
//!
//! A run takes the lock on the journal folder, restores what dead runs left, reads the registers,
//! plans, saves the old values in its journal, and only then writes. A thread pool with one reader
//! pinned to each CPU then reads the counters.
//!
//! | Module | Job |
//! | --- | --- |
//! | `driver` | The entry points. |
//! | `session` | Setting a run up, sampling it, replacing lost counters, and ending it. |
//! | `planner` | Reads the registers for [`crate::plan`], and applies its decisions to the events. |
//! | `run` | A run's events on one CPU: the plan and the live state of each. |
//! | `reader` | Reading, starting and multiplexing one CPU's counters, and the thread pool. |
//! | `journal` | The files from which any process can restore a run's registers. |
//! | `restore` | Restoring them. |
//! | `registers` | `rdmsr` and `wrmsr`, behind the allow-list. |

mod driver;
mod dry_run;
mod journal;
mod owner;
mod planner;
mod reader;
mod registers;
mod request;
mod restore;
mod run;
mod self_test;
mod session;
mod status;
mod watchdog;

pub use driver::Driver;
pub use dry_run::{PlannedWrite, dry_run_idle};
#[doc(hidden)]
pub use journal::{Journal, Unreadable};
pub use journal::{LockWait, on_lock_wait};
pub use owner::Owner;
pub use planner::Clash;
pub(crate) use registers::write_ban;
pub use request::{Access, Request};
pub(crate) use self_test::{CounterTest, Verdict};
pub use session::{Placement, Session};
pub use status::CounterStatus;
pub use watchdog::WatchdogPause;
