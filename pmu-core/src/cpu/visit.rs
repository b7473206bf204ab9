//! Work that must run on a given CPU, which may never let it.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;

use crate::error::{Error, Result};
use crate::machine::Machine;
use crate::sys::{STARVATION_CHECK, ThreadId};

/// Runs `visit`, which may pin itself, and keeps the caller's affinity as it is. If it gets no time
/// where it is pinned, it goes on elsewhere, so it must check its CPU after what it does there.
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
            if let Some(thread) = id.if_starved(&mut last_seen) {
                machine.fetch_thread(thread);
            }
        }
        Ok(visitor.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    })
}
