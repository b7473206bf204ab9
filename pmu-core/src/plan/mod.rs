//! Pure planning: from events and the registers' present state to claims on counters.

mod assign;
mod claim;
mod ledger;
mod schedule;
mod vacancy;

pub(crate) use assign::Route;
pub(crate) use claim::{Change, Claim, Role, Write, reset_sequence, writes};
pub(crate) use ledger::{Ledger, Scope, Site};
pub use schedule::Overflow;
#[doc(hidden)]
pub use schedule::turns;
pub(crate) use schedule::{Room, Schedule};
pub(crate) use vacancy::{Split, Survey, Vacancy};
