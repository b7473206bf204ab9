//! Stopping and starting the NMI watchdog.

use std::sync::Arc;

use super::driver::Driver;
use super::session::Session;
use super::set_up::Request;
use crate::backend::Counters;
use crate::cpu::{CpuSet, Processor, first_occupied};
use crate::error::{Error, ErrorKind, Result};
use crate::machine::Machine;

impl Driver {
    /// The kernel switches the watchdog by a task on each CPU but the tickless ones, and would wait
    /// for an occupied one without end, deaf to signals.
    pub(super) fn switch_watchdog(&self, running: bool) -> Result<()> {
        let machine = &*self.machine;
        if !machine.is_simulated() {
            let watched = machine.online_cpus().map_err(Error::CpuList)?.without(&machine.tickless_cpus());
            first_occupied(machine, &watched)?.map_or(Ok(()), |cpu| Err(Error::WatchdogBlocked(cpu)))?;
        }
        machine.set_watchdog(running).map_err(Error::Watchdog)
    }
}

/// Keeps the NMI watchdog stopped. It is journalled like any run, and reaches no register.
pub struct WatchdogPause(Session);

impl WatchdogPause {
    /// Stops the watchdog, if it runs or another pmuctl has stopped it.
    pub fn begin(machine: &Arc<dyn Machine>, processor: &Processor) -> Result<Option<WatchdogPause>> {
        let driver = match Driver::unchecked(machine.clone(), processor) {
            Err(_) if !machine.has_watchdog() => return Ok(None),
            Err(error) if error.kind() == ErrorKind::NoAccess => {
                return Err(Error::Watchdog(std::io::ErrorKind::PermissionDenied.into()));
            }
            driver => driver?,
        };
        let cpus = CpuSet::default();
        let mut session = Session::new(driver, cpus.clone());
        session.set_up(&Request { stop_watchdog: true, ..Request::new(&[], &cpus) }, false)?;
        Ok(Some(WatchdogPause(session)))
    }

    /// Brings the watchdog back. Unlike dropping, it reports a failure.
    pub fn end(mut self) -> Result<()> {
        self.0.finish()
    }
}
