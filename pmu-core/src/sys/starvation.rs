//! Notices a thread that gets no time on its CPU, as beside a spinning real-time task.

use std::sync::atomic::{AtomicI32, Ordering};
use std::time::Duration;

use nix::time::{ClockId, clock_gettime};

use crate::machine::Machine;

/// How often a waiting thread checks the thread that it waits for. An ordinary task yields its CPU well within this.
pub(crate) const STARVATION_CHECK: Duration = Duration::from_millis(20);

/// The id of a thread, once it has started.
#[derive(Default)]
pub(crate) struct ThreadId(AtomicI32);

impl ThreadId {
    /// Called by the thread itself.
    pub fn publish(&self) {
        self.0.store(nix::unistd::gettid().as_raw(), Ordering::Release);
    }

    pub fn get(&self) -> Option<i32> {
        Some(self.0.load(Ordering::Acquire)).filter(|&id| id != 0)
    }

    /// The ID, if the thread is runnable and its CPU time has not grown since the call that set `last_seen`.
    pub fn if_starved(&self, machine: &dyn Machine, last_seen: &mut Option<Duration>) -> Option<i32> {
        let thread = self.get()?;
        // Linux's `MAKE_THREAD_CPUCLOCK(thread, CPUCLOCK_SCHED)`.
        let clock = ClockId::from_raw(!thread << 3 | 6);
        let time_run = clock_gettime(clock).ok().map(Duration::from).filter(|_| machine.is_runnable(thread));
        (std::mem::replace(last_seen, time_run) == time_run && time_run.is_some()).then_some(thread)
    }
}
