//! The CPU affinity of pmuctl's main thread.

use std::io;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use pmu_core::Linux;
use pmu_core::cpu::CpuSet;
use pmu_core::machine::Machine;
use pmu_core::sys::confine;

/// For [`move_to_first_cpu`], which is optional and not worth a longer wait.
const SHORT_TIMEOUT: Duration = Duration::from_millis(40);
/// Over a second, since real-time throttling gives ordinary tasks some time in every second.
const LONG_TIMEOUT: Duration = Duration::from_millis(1500);

/// Runs `work`, which migrates the main thread. After `timeout` another thread widens the affinity
/// again, since the main thread would starve on a CPU that a real-time task keeps busy.
fn with_timeout<T>(timeout: Duration, work: impl FnOnce() -> T) -> io::Result<T> {
    let (working, ended) = mpsc::channel::<()>();
    let timer = thread::Builder::new().spawn(move || {
        while ended.recv_timeout(timeout) == Err(RecvTimeoutError::Timeout) {
            Linux::new().fetch_thread(std::process::id() as i32);
        }
    })?;
    let outcome = work();
    drop(working);
    // The timer thread cannot panic.
    let _ = timer.join();
    Ok(outcome)
}

/// Confines the main thread to `cpus`, and runs `then` there.
pub fn move_to<T>(cpus: &CpuSet, then: impl FnOnce() -> T) -> Result<T> {
    with_timeout(LONG_TIMEOUT, || {
        confine(0, cpus.iter()).with_context(|| format!("cannot run on {}", cpus.phrase()))?;
        let timed_out = !Linux::new().allowed_cpus()?.without(cpus).is_empty();
        match cpus.first() {
            Some(cpu) if timed_out => Err(pmu_core::Error::Occupied(cpu).into()),
            _ => Ok(then()),
        }
    })?
}

/// Removes the `nohz_full` CPUs from the affinity, unless no other is allowed. Children inherit the
/// affinity, so do not call this before starting a measured program.
pub fn avoid_tickless_cpus() {
    let machine = Linux::new();
    let tickless = machine.tickless_cpus();
    if !tickless.is_empty()
        && let Ok(allowed) = machine.allowed_cpus()
    {
        // The kernel refuses an empty set, and the affinity then stays as it is.
        let _ = confine(0, allowed.without(&tickless).iter());
    }
}

/// Migrates to the lowest allowed CPU, where housekeeping usually runs, and then restores the affinity.
/// Programmed counters count pmuctl too, and this keeps most of it off the CPUs that run the workload.
pub fn move_to_first_cpu() {
    let machine = Linux::new();
    let Ok(allowed) = machine.allowed_cpus() else { return };
    let Some(first) = allowed.first() else { return };
    if machine.current_cpu() != Some(first) && !machine.tickless_cpus().contains(first) {
        // A failure only leaves the thread where it was.
        let _ = with_timeout(SHORT_TIMEOUT, || confine(0, [first]));
        let _ = confine(0, allowed.iter());
    }
}
