//! Where pmuctl's own main thread runs.

use std::io;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use pmu_core::Linux;
use pmu_core::cpu::CpuSet;
use pmu_core::machine::Machine;
use pmu_core::sys::confine;

/// Stepping aside is not worth a longer wait.
const SHORT_WAIT: Duration = Duration::from_millis(40);
/// Real-time throttling leaves ordinary tasks some time in every second.
const LONG_WAIT: Duration = Duration::from_millis(1500);

/// Runs `work`, which moves the main thread. A CPU that a real-time task keeps busy would never let
/// it end, so after `patience` the thread is fetched from there.
fn guarded<T>(patience: Duration, work: impl FnOnce() -> T) -> io::Result<T> {
    let (working, ended) = mpsc::channel::<()>();
    let guard = thread::Builder::new().spawn(move || {
        while ended.recv_timeout(patience) == Err(RecvTimeoutError::Timeout) {
            Linux::new().fetch_thread(std::process::id() as i32);
        }
    })?;
    let outcome = work();
    drop(working);
    // It does not panic.
    let _ = guard.join();
    Ok(outcome)
}

/// Confines the main thread to `cpus`, and runs `then` there.
pub fn move_to<T>(cpus: &CpuSet, then: impl FnOnce() -> T) -> Result<T> {
    guarded(LONG_WAIT, || {
        confine(0, cpus.iter()).with_context(|| format!("cannot run on {}", cpus.phrase()))?;
        let was_fetched = !Linux::new().allowed_cpus()?.without(cpus).is_empty();
        match cpus.first().filter(|_| was_fetched) {
            Some(cpu) => Err(pmu_core::Error::Occupied(cpu).into()),
            None => Ok(then()),
        }
    })?
}

/// Keeps off the `nohz_full` CPUs from now on, unless there is no other. The affinity is inherited,
/// so this is not for a run that starts a command.
pub fn spare_tickless_cpus() {
    let machine = Linux::new();
    let tickless = machine.tickless_cpus();
    if let Some(Ok(allowed)) = (!tickless.is_empty()).then(|| machine.allowed_cpus()) {
        // An empty set is refused, and the affinity stays.
        let _ = confine(0, allowed.without(&tickless).iter());
    }
}

/// Moves to the lowest allowed CPU, where the system's own chores usually run. `program`'s counters
/// count pmuctl too, and this keeps most of it off the CPUs that have the work.
pub fn step_aside() {
    let machine = Linux::new();
    let (Ok(allowed), here) = (machine.allowed_cpus(), machine.current_cpu()) else { return };
    let lowest = allowed.first().filter(|&cpu| Some(cpu) != here && !machine.tickless_cpus().contains(cpu));
    if lowest.is_some() {
        // If either fails, the thread runs where it may.
        let _ = (guarded(SHORT_WAIT, || confine(0, lowest)), confine(0, allowed.iter()));
    }
}
