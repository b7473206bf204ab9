//! Named, nested regions of a program, counted per thread under `pmuctl stat --regions`.
//!
//! ```
//! fn step() {
//!     let _step = pmu_core::region("step");
//!     for _ in 0..3 {
//!         let _inner = pmu_core::region("inner");
//!     }
//! }
//! # step();
//! ```
//!
//! Without pmuctl a marker tests one flag. With it, a thread's first marker opens the counters,
//! and later ones allocate nothing, and make no system call while `rdpmc` reads every event.

mod collect;
mod file;
mod recorder;

use std::cell::RefCell;
use std::marker::PhantomData;
use std::sync::atomic::{AtomicU8, Ordering};

pub use collect::{Collector, Distribution, RegionTally, ThreadRegions};
use recorder::Recorder;

/// The folder for each thread's file.
const FOLDER_VARIABLE: &str = "PMUCTL_REGIONS";
/// The events, one on each line.
const EVENTS_VARIABLE: &str = "PMUCTL_REGION_EVENTS";

const OVERHEAD_TRIALS: usize = 16;

const OFF: u8 = 0;
const UNDECIDED: u8 = 1;
const ON: u8 = 2;
static MODE: AtomicU8 = AtomicU8::new(UNDECIDED);

enum Recording {
    NotStarted,
    Running(Box<Recorder>),
    Failed,
}

thread_local! {
    static RECORDING: RefCell<Recording> = const { RefCell::new(Recording::NotStarted) };
}

/// Ends its region when it is dropped.
#[must_use = "the region ends when this is dropped"]
pub struct Region<'a> {
    name: &'a str,
    _stays_in_its_thread: PhantomData<*const ()>,
}

/// Begins the region `name`, inside whichever one this thread is in.
#[inline]
pub fn region(name: &str) -> Region<'_> {
    begin(name.as_bytes());
    Region { name, _stays_in_its_thread: PhantomData }
}

impl Drop for Region<'_> {
    #[inline]
    fn drop(&mut self) {
        end(self.name.as_bytes());
    }
}

/// Whether markers may be counted. False once the first marker has found that the program does not
/// run under pmuctl.
#[inline(always)]
pub fn is_active() -> bool {
    MODE.load(Ordering::Relaxed) != OFF
}

/// Begins a region, which [`end`] must end. Use [`region`] to end it with a scope.
#[inline]
pub fn begin(name: &[u8]) {
    if is_active() {
        record(name, Recorder::begin);
    }
}

/// Ends the innermost region, which must be `name`. pmuctl reports any that is not.
#[inline]
pub fn end(name: &[u8]) {
    if is_active() {
        record(name, Recorder::end);
    }
}

/// Runs `action` on this thread's state, except in a signal handler that interrupted a marker and
/// in the thread's last destructors.
#[inline(always)]
fn with_recording<T>(action: impl FnOnce(&mut Recording) -> T) -> Option<T> {
    RECORDING.try_with(|recording| Some(action(&mut *recording.try_borrow_mut().ok()?))).ok().flatten()
}

#[inline(never)]
fn record(name: &[u8], action: impl Fn(&mut Recorder, &[u8]) + Copy) {
    let needs_start = with_recording(|recording| match recording {
        Recording::Running(recorder) if recorder.is_in_its_process() => {
            action(recorder, name);
            false
        }
        recording => !matches!(recording, Recording::Failed),
    });
    if needs_start == Some(true) {
        start();
        record(name, action);
    }
}

#[cold]
fn start() {
    // A program with more privilege than its caller must not create files where the caller says.
    let folder = if crate::sys::is_privileged_exec() { None } else { std::env::var_os(FOLDER_VARIABLE) };
    MODE.store(if folder.is_some() { ON } else { OFF }, Ordering::Relaxed);
    with_recording(|recording| {
        let events = std::env::var(EVENTS_VARIABLE).unwrap_or_default();
        let recorder = folder.and_then(|folder| {
            Recorder::start(folder.as_ref(), &events).inspect_err(|error| log::warn!("regions: {error}")).ok()
        });
        *recording = recorder.map_or(Recording::Failed, |recorder| Recording::Running(Box::new(recorder)));
    });
    // Measure the marker overhead with an empty region, through the same calls that a program makes.
    (0..OVERHEAD_TRIALS).for_each(|_| drop(region("cost")));
    with_recording(|recording| {
        if let Recording::Running(recorder) = recording {
            recorder.store_marker_overhead();
        }
    });
}
