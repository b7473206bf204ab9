//! The CPU affinity of pmuctl's main thread.

use std::time::Duration;

use pmu_core::Linux;
use pmu_core::machine::Machine;
use pmu_core::sys::confine;
use pmu_core::sys::process::with_rescue;

/// [`move_to_first_cpu`] is optional, and not worth a longer wait.
const SHORT_TIMEOUT: Duration = Duration::from_millis(40);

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
        let _ = with_rescue(SHORT_TIMEOUT, || confine(0, [first]));
        let _ = confine(0, allowed.iter());
    }
}
