//! Regions and the timer.

use std::ffi::{CStr, c_char};
use std::panic::catch_unwind;
use std::sync::LazyLock;

use pmu_core::{Tsc, region};

static TIMER: LazyLock<Tsc> = LazyLock::new(Tsc::new);

/// # Safety
/// `name` is null or a C string.
#[inline(always)]
unsafe fn mark(name: *const c_char, marker: fn(&[u8])) {
    if region::is_active() && !name.is_null() {
        // SAFETY: the caller passes a C string.
        let name = unsafe { CStr::from_ptr(name) }.to_bytes();
        // A panic is ignored: a marker returns no status, and must not abort the program.
        let _ = catch_unwind(|| marker(name));
    }
}

/// Begins the region `name` in this thread, for `pmuctl stat --regions`. Regions nest. Without
/// pmuctl it tests one flag.
///
/// # Safety
/// `name` is a C string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pmuctl_region_begin(name: *const c_char) {
    // SAFETY: the caller passes a C string.
    unsafe { mark(name, region::begin) }
}

/// Ends the innermost region, which must be `name`.
///
/// # Safety
/// `name` is a C string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pmuctl_region_end(name: *const c_char) {
    // SAFETY: the caller passes a C string.
    unsafe { mark(name, region::end) }
}

/// The time-stamp counter, fenced. It needs no RDTSCP.
#[unsafe(no_mangle)]
pub extern "C" fn pmuctl_tsc() -> u64 {
    TIMER.ticks_fenced()
}

/// The time-stamp counter's ticks in a second, or 0 where its rate follows the core's clock, as on
/// a Pentium M. The first call takes 5 ms.
#[unsafe(no_mangle)]
pub extern "C" fn pmuctl_tsc_rate() -> f64 {
    TIMER.rate().unwrap_or(0.0)
}
