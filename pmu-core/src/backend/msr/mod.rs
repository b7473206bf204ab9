//! The direct-register backend, over the kernel's `msr` module.
//!
//! A run takes the lock on the state folder, undoes what dead runs left, reads the registers,
//! plans, journals the old values and only then writes. One reader pinned to each CPU then reads.

mod clash;
mod crew;
mod driver;
mod dry_run;
mod journal;
mod node;
mod planner;
mod probe;
mod reader;
mod registers;
mod release;
mod rhythm;
mod self_test;
mod session;
mod set_up;
mod standing;
mod status;
mod store;
mod watchdog;

pub use clash::Clash;
pub use driver::Driver;
pub use dry_run::{PlannedWrite, dry_run_idle};
#[doc(hidden)]
pub use journal::{Journal, Unreadable};
pub(crate) use registers::write_ban;
pub(crate) use self_test::{CounterTest, Verdict};
pub use session::{Placement, Session};
pub use set_up::{Access, Request};
pub use status::{CounterStatus, Owner};
pub use store::{LockWait, on_lock_wait};
pub use watchdog::WatchdogPause;
