//! Stopping and starting the NMI watchdog.

use std::sync::Arc;

use super::driver::Driver;
use super::request::Request;
use super::session::{Lifetime, Session, set_up};
use crate::backend::Counters;
use crate::cpu::{CpuSet, Processor, first_occupied};
use crate::error::{Error, ErrorKind, Result};
use crate::machine::Machine;

/// Starts or stops the watchdog, unless a CPU starves ordinary tasks. The kernel does it with a task
/// on each CPU that is not `nohz_full`, and would wait for a starved one for ever, ignoring signals.
pub(super) fn set_running(machine: &dyn Machine, running: bool) -> Result<()> {
    if !machine.is_simulated() {
        let watched = machine.online_cpus().map_err(Error::CpuList)?.without(&machine.tickless_cpus());
        if let Some(cpu) = first_occupied(machine, &watched)? {
            return Err(Error::WatchdogBlocked(cpu));
        }
    }
    machine.set_watchdog(running).map_err(Error::Watchdog)
}

/// Keeps the NMI watchdog stopped. It is a run with a journal and no CPUs, so it touches no register.
pub struct WatchdogPause(Session);

impl WatchdogPause {
    /// Stops the watchdog, if it runs or another pmuctl has stopped it.
    pub fn begin(machine: &Arc<dyn Machine>, processor: &Processor) -> Result<Option<WatchdogPause>> {
        let driver = match Driver::open_unchecked(machine.clone(), processor) {
            Err(_) if !machine.has_watchdog() => return Ok(None),
            Err(error) if error.kind() == ErrorKind::NoAccess => {
                return Err(Error::Watchdog(std::io::ErrorKind::PermissionDenied.into()));
            }
            driver => driver?,
        };
        let cpus = CpuSet::default();
        let request = Request { stop_watchdog: true, ..Request::new(&[], &cpus) };
        Ok(Some(WatchdogPause(set_up(&driver, &request, Lifetime::Process)?)))
    }

    /// Restarts the watchdog. Unlike dropping, it reports a failure.
    pub fn end(mut self) -> Result<()> {
        self.0.finish()
    }
}
