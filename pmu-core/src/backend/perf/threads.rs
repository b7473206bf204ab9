//! Attaching to the threads of processes that go on starting threads.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};
use std::{fs, io};

use crate::error::{Error, Result};

/// How long to go on trying for a moment in which no thread starts.
const PATIENCE: Duration = Duration::from_millis(200);
const FEWEST_ATTEMPTS: u32 = 3;

pub(super) type Threads = BTreeSet<i32>;

/// The threads of these processes, each once however often it is named.
pub(super) fn threads(pids: &[i32]) -> Result<Threads> {
    let mut threads = BTreeSet::new();
    for &pid in pids {
        let tasks = fs::read_dir(format!("/proc/{pid}/task")).map_err(|cause| match cause.kind() {
            io::ErrorKind::NotFound => Error::NoSuchProcess(pid),
            _ => Error::PerfRefused { name: format!("the threads of process {pid}"), cause },
        })?;
        threads.extend(tasks.flatten().filter_map(|task| task.file_name().to_str()?.parse::<i32>().ok()));
    }
    Ok(threads)
}

/// Runs `attach` on the threads of `pids`. Returns what it gave, and whether it reached every thread.
///
/// A thread that starts meanwhile may or may not have inherited the events, and attaching to it as
/// well could count it twice. So everything is let go, and tried again.
pub(super) fn attach_to_all<T>(pids: &[i32], mut attach: impl FnMut(&Threads) -> Result<T>) -> Result<(T, bool)> {
    let began = Instant::now();
    let (mut listed, mut attempt) = (threads(pids)?, 0);
    loop {
        attempt += 1;
        let attached = attach(&listed)?;
        // A listing ends early if the thread that it has reached ends, so there are two.
        let list = || pids.iter().flat_map(|&pid| threads(&[pid]).unwrap_or_default()).collect::<Threads>();
        let [earlier, later] = [list(), list()];
        let is_whole = earlier.is_subset(&listed) && later == earlier;
        if is_whole || attempt >= FEWEST_ATTEMPTS && began.elapsed() > PATIENCE {
            return Ok((attached, is_whole));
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
        assert_eq!(super::threads(&[pid, pid]).unwrap().iter().filter(|&&thread| thread == pid).count(), 1);
    }
}
