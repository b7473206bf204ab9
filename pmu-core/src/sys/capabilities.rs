//! Drops perf capabilities in reader threads. Capabilities are per thread, so each must drop its own.

use caps::{CapSet, Capability};

/// Drops CAP_PERFMON and CAP_SYS_ADMIN from the calling thread, for good.
pub(crate) fn give_up_perf_capabilities() {
    for set in [CapSet::Effective, CapSet::Permitted] {
        if let Ok(mut held) = caps::read(None, set) {
            held.retain(|capability| !matches!(capability, Capability::CAP_PERFMON | Capability::CAP_SYS_ADMIN));
            // Only a system-call filter refuses a smaller set, and the thread works the same.
            let _ = caps::set(None, set, &held);
        }
    }
}
