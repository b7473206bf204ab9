//! Runs work on a given CPU, where a real-time task may starve it.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;

use super::{Cpu, CpuSet};
use crate::error::{Error, Result};
use crate::machine::Machine;
use crate::sys::{STARVATION_CHECK, ThreadId};

/// Runs `visit` on a new thread, so that it can pin itself and leave the caller's affinity alone. A
/// starved thread is moved to the caller's CPU, so `visit` must check its CPU after its work.
pub(crate) fn on_own_thread<T: Send>(machine: &dyn Machine, visit: impl FnOnce() -> T + Send) -> Result<T> {
    let (id, (alive, ended)) = (&ThreadId::default(), mpsc::channel::<()>());
    let visit = move || {
        let _alive = alive;
        id.publish();
        visit()
    };
    thread::scope(|scope| {
        let visitor = thread::Builder::new().spawn_scoped(scope, visit).map_err(Error::Thread)?;
        let mut last_seen = None;
        while ended.recv_timeout(STARVATION_CHECK) == Err(RecvTimeoutError::Timeout) {
            if let Some(thread) = id.if_starved(machine, &mut last_seen) {
                machine.fetch_thread(thread);
            }
        }
        Ok(visitor.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    })
}

/// A CPU of `cpus` on which ordinary tasks get no time at all.
pub(crate) fn first_occupied(machine: &dyn Machine, cpus: &CpuSet) -> Result<Option<Cpu>> {
    /// Each waits for two checks. Real-time throttling leaves some time in every second.
    const ATTEMPTS: u32 = 30;
    let lets_in = |cpu| machine.pin(cpu).is_err() || machine.current_cpu() == Some(cpu);
    on_own_thread(machine, || cpus.iter().find(|&cpu| !(0..ATTEMPTS).any(|_| lets_in(cpu))))
}
