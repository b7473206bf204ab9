//! Status codes and their messages.

use std::cell::RefCell;
use std::ffi::{CString, c_char, c_int};
use std::panic::{AssertUnwindSafe, catch_unwind};

use pmu_core::ErrorKind;

/// The result of a call. 1 to 5 mean what pmuctl's exit statuses do.
pub type Status = c_int;

/// Success.
pub const PMUCTL_OK: Status = 0;
/// Any other failure.
pub const PMUCTL_FAILED: Status = 1;
/// An unknown event, a null pointer or a position past the end.
pub const PMUCTL_BAD_ARGUMENT: Status = 2;
/// The driver, permissions, lockdown or the cpuset forbid it.
pub const PMUCTL_NO_ACCESS: Status = 3;
/// There is no working PMU.
pub const PMUCTL_NO_PMU: Status = 4;
/// The counters are busy, or the events do not fit.
pub const PMUCTL_BUSY: Status = 5;
/// The count cannot be trusted: its counter was taken, reset or out of reach.
pub const PMUCTL_LOST: Status = 6;
/// The counter may have wrapped unseen, so the count is a lower bound.
pub const PMUCTL_AT_LEAST: Status = 7;
/// The counters belong to another thread.
pub const PMUCTL_WRONG_THREAD: Status = 8;

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

/// A status that is not `PMUCTL_OK`, with its explanation.
pub struct Failure(pub Status, pub String);

impl From<pmu_core::Error> for Failure {
    fn from(error: pmu_core::Error) -> Failure {
        let status = match error.kind() {
            ErrorKind::Usage => PMUCTL_BAD_ARGUMENT,
            ErrorKind::NoAccess => PMUCTL_NO_ACCESS,
            ErrorKind::NoPmu => PMUCTL_NO_PMU,
            ErrorKind::Busy => PMUCTL_BUSY,
            ErrorKind::Other => PMUCTL_FAILED,
        };
        Failure(status, error.with_hint())
    }
}

/// Runs `call`, and turns its failure or panic into a status and this thread's last error.
pub fn catch_failure(call: impl FnOnce() -> Result<(), Failure>) -> Status {
    let outcome = catch_unwind(AssertUnwindSafe(call));
    let Err(Failure(status, message)) =
        outcome.unwrap_or_else(|_| Err(Failure(PMUCTL_FAILED, "a bug in libpmuctl".to_owned())))
    else {
        return PMUCTL_OK;
    };
    // This fails in a thread whose thread-local storage is already destroyed.
    let _ = LAST_ERROR.try_with(|last| last.replace(CString::new(message).unwrap_or_default()));
    status
}

/// A short, constant description of a status.
#[unsafe(no_mangle)]
pub extern "C" fn pmuctl_status_message(status: Status) -> *const c_char {
    let message = match status {
        PMUCTL_OK => c"success",
        PMUCTL_FAILED => c"failure",
        PMUCTL_BAD_ARGUMENT => c"bad argument",
        PMUCTL_NO_ACCESS => c"no access to the counters",
        PMUCTL_NO_PMU => c"no working PMU",
        PMUCTL_BUSY => c"the counters are busy, or the events do not fit",
        PMUCTL_LOST => c"the count was lost",
        PMUCTL_AT_LEAST => c"the count is a lower bound",
        PMUCTL_WRONG_THREAD => c"the counters belong to another thread",
        _ => c"unknown status",
    };
    message.as_ptr()
}

/// The cause and the fix of this thread's last failure, other than of a plain or fenced read.
/// The text lasts until its next failure.
#[unsafe(no_mangle)]
pub extern "C" fn pmuctl_last_error() -> *const c_char {
    LAST_ERROR.try_with(|last| last.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}
