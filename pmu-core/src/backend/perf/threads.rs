//! Attaching to the threads of processes that go on starting threads.

use std::collections::BTreeSet;
use std::io;
use std::time::Duration;

use crate::error::{Error, Result};
use crate::machine::Kernel;

/// How long to go on trying for a moment in which no thread starts.
const RETRY_TIME: Duration = Duration::from_millis(200);
const FEWEST_ATTEMPTS: u32 = 3;

pub(super) type Threads = BTreeSet<i32>;

/// The threads of these processes, each once however often it is named.
pub(super) fn threads(kernel: &dyn Kernel, pids: &[i32]) -> Result<Threads> {
    let mut threads = BTreeSet::new();
    for &pid in pids {
        threads.extend(kernel.threads(pid).map_err(|cause| match cause.kind() {
            io::ErrorKind::NotFound => Error::NoSuchProcess(pid),
            _ => Error::PerfRefused { name: format!("the threads of process {pid}"), cause },
        })?);
    }
    Ok(threads)
}

/// Runs `attach` on the threads of `pids`. Returns what it gave, and whether it reached every thread.
///
/// A thread that starts meanwhile may or may not have inherited the events, and attaching to it as
/// well could count it twice. So everything is closed, and tried again.
pub(super) fn attach_to_all<T>(
    kernel: &dyn Kernel,
    pids: &[i32],
    mut attach: impl FnMut(&Threads) -> Result<T>,
) -> Result<(T, bool)> {
    let deadline = kernel.monotonic_time() + RETRY_TIME;
    let (mut listed, mut attempt) = (threads(kernel, pids)?, 0);
    loop {
        attempt += 1;
        let attached = attach(&listed)?;
        // A listing of /proc stops early if the thread that it has reached ends, so list twice.
        let list = || pids.iter().flat_map(|&pid| kernel.threads(pid).unwrap_or_default()).collect::<Threads>();
        let [earlier, later] = [list(), list()];
        let reached_all = earlier.is_subset(&listed) && later == earlier;
        if reached_all || attempt >= FEWEST_ATTEMPTS && kernel.monotonic_time() > deadline {
            return Ok((attached, reached_all));
        }
        drop(attached);
        listed = list();
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_process_that_is_named_twice_is_followed_once() {
        let pid = std::process::id() as i32;
        assert_eq!(
            super::threads(&crate::Linux::keeping_capabilities(), &[pid, pid])
                .unwrap()
                .iter()
                .filter(|&&thread| thread == pid)
                .count(),
            1
        );
    }
}
