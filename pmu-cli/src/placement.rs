//! Where pmuctl's own main thread runs.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use pmu_core::Linux;
use pmu_core::machine::Machine;
use pmu_core::sys::confine;

/// How long a move may take. A CPU that a real-time task keeps busy never lets it end.
const PATIENCE: Duration = Duration::from_millis(40);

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
    if lowest.is_none() {
        return;
    }
    let (moving, moved) = mpsc::channel::<()>();
    let guard = thread::Builder::new().spawn(move || {
        while moved.recv_timeout(PATIENCE) == Err(RecvTimeoutError::Timeout) {
            Linux::new().fetch_thread(std::process::id() as i32);
        }
    });
    let Ok(guard) = guard else { return };
    // If either fails, the thread runs where it may.
    let _ = confine(0, lowest);
    drop(moving);
    let _ = (guard.join(), confine(0, allowed.iter()));
}
