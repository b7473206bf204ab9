//! Reads a signal's disposition. nix's `sigaction` always installs a new one.

use std::mem::MaybeUninit;

use nix::libc;
use nix::sys::signal::Signal;

/// Whether the process ignores `signal`, as it does SIGHUP under `nohup`.
pub fn is_ignored(signal: Signal) -> bool {
    let mut action = MaybeUninit::<libc::sigaction>::zeroed();
    // SAFETY: with no new action, the call only fills in the old one.
    unsafe { libc::sigaction(signal as libc::c_int, std::ptr::null(), action.as_mut_ptr()) };
    // SAFETY: all zeros is a valid `sigaction`, whether or not the call succeeded.
    unsafe { action.assume_init() }.sa_sigaction == libc::SIG_IGN
}
