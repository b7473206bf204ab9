//! The registers of one CPU, behind the allow-list. No other code reaches the msr device.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use nix::errno::Errno;

use crate::cpu::Cpu;
use crate::error::{Absence, Denial, Error, Result, errno};
use crate::machine::{Machine, MsrDevice, Setting};
use crate::plan::{Survey, Write};
use crate::pmu::{AllowList, Field};

/// Fixed counter 1's field, and its value under the NMI watchdog: both modes, with interrupts.
const WATCHDOGS: Field = Field { msr: x86::msr::IA32_FIXED_CTR_CTRL, mask: 0xf0 };
const WATCHDOG_RUNNING: u64 = 0xb0;

pub(super) struct Registers {
    cpu: Cpu,
    allowed: Arc<AllowList>,
    /// Without a machine, every register starts at zero.
    machine: Option<Arc<dyn Machine>>,
    device: Option<Box<dyn MsrDevice>>,
    /// Where this is set, writes go here instead of to the device.
    rehearsal: Option<Vec<(u32, u64)>>,
}

impl Registers {
    pub fn new(machine: Option<Arc<dyn Machine>>, cpu: Cpu, allowed: Arc<AllowList>) -> Registers {
        let rehearsal = machine.is_none().then(Vec::new);
        Registers { cpu, allowed, machine, device: None, rehearsal }
    }

    pub fn rehearsing(self) -> Registers {
        Registers { rehearsal: Some(Vec::new()), ..self }
    }

    pub fn rehearsed(self) -> Vec<(u32, u64)> {
        self.rehearsal.unwrap_or_default()
    }

    /// Gives the descriptor back. The next access opens the device again.
    pub fn close(&mut self) {
        self.device = None;
    }

    pub fn read(&mut self, msr: u32) -> Result<u64> {
        if !self.allowed.may_read(msr) {
            return Err(Error::ReadNotAllowed(msr));
        }
        if let Some(&(_, value)) = self.rehearsal.iter().flatten().rfind(|(written, _)| *written == msr) {
            return Ok(value);
        }
        let cpu = self.cpu;
        let Some(device) = self.device()? else { return Ok(0) };
        device.read(msr).map_err(|cause| self.diagnose(cause, Absence::Faults { cpu, msr }.into()))
    }

    pub fn survey(&mut self, addresses: &[u32]) -> Result<Survey> {
        let values = addresses.iter().map(|&msr| Ok((msr, self.read(msr)?)));
        Ok(Survey(values.collect::<Result<BTreeMap<_, _>>>()?))
    }

    /// Changes the bits of `write` and no others.
    pub fn write(&mut self, write: Write) -> Result<()> {
        // If the kernel stops the watchdog between the read and the write of the register that all
        // fixed counters share, the write starts its counter again. Reading the setting waits for a
        // switch that is under way.
        let passes_watchdog = write.field.msr == WATCHDOGS.msr && write.field.mask & WATCHDOGS.mask == 0;
        let machine = self.machine.clone().filter(|_| passes_watchdog && self.rehearsal.is_none());
        let Some(machine) = machine.filter(|machine| machine.has_watchdog()) else { return self.modify(write) };
        self.modify(write)?;
        if !machine.has_watchdog() && self.read(WATCHDOGS.msr)? & WATCHDOGS.mask == WATCHDOG_RUNNING {
            self.modify(Write { field: WATCHDOGS, value: 0 })?;
        }
        Ok(())
    }

    fn modify(&mut self, write: Write) -> Result<()> {
        let (cpu, msr) = (self.cpu, write.field.msr);
        let current = if self.allowed.is_count(msr) { 0 } else { self.read(msr)? };
        let value = current & !write.field.mask | write.value;
        let partner = self.allowed.partner(msr).map(|partner| self.read(partner)).transpose()?;
        if !self.allowed.may_write(msr, current, value, partner.unwrap_or(0)) {
            return Err(Error::NotAllowed { msr, value });
        }
        // The select around the P6's enable bit may be the kernel's, so it is not written idly.
        if partner.is_some() && value == current {
            return Ok(());
        }
        if let Some(rehearsal) = &mut self.rehearsal {
            rehearsal.push((msr, value));
            return Ok(());
        }
        let Some(device) = self.device()? else { return Ok(()) };
        let written = device.write(msr, value);
        // Afterwards, to keep the read and the write close together.
        log::debug!("CPU {cpu}: {msr:#x} = {value:#x}");
        written.map_err(|cause| self.diagnose(cause, Error::WriteFaulted { cpu, msr, value }))
    }

    #[inline]
    fn device(&mut self) -> Result<Option<&dyn MsrDevice>> {
        if self.device.is_none() {
            self.open()?;
        }
        Ok(self.device.as_deref())
    }

    #[cold]
    fn open(&mut self) -> Result<()> {
        if let Some(machine) = &self.machine {
            let cpu = self.cpu;
            let is_online = || machine.online_cpus().is_ok_and(|online| online.contains(cpu));
            let is_loaded = || machine.setting(Setting::AllowWrites).is_some();
            self.device = Some(machine.open_msr(cpu).map_err(|cause| match errno(&cause) {
                Errno::ENOENT if is_online() && is_loaded() => Denial::NoNode(cpu).into(),
                Errno::ENOENT | Errno::ENODEV if is_online() => Denial::NoDriver(cpu).into(),
                Errno::ENXIO if is_online() && !is_loaded() => Denial::NoDriver(cpu).into(),
                Errno::ENOENT | Errno::ENXIO => Error::Offline(cpu),
                Errno::EACCES => Denial::FileMode(cpu).into(),
                Errno::EPERM => Denial::NoCapability(cpu).into(),
                _ => Error::Device { cpu, cause },
            })?);
        }
        Ok(())
    }

    fn diagnose(&self, cause: io::Error, fault: Error) -> Error {
        match errno(&cause) {
            Errno::EIO => fault,
            Errno::ENXIO => Error::Offline(self.cpu),
            Errno::EPERM => self.machine.as_deref().and_then(write_ban).unwrap_or(Denial::WritesBlocked).into(),
            _ => Error::Device { cpu: self.cpu, cause },
        }
    }
}

/// The setting that forbids MSR writes, if one can be seen to.
pub(crate) fn write_ban(machine: &dyn Machine) -> Option<Denial> {
    if machine.setting(Setting::Lockdown).is_some_and(|modes| !modes.contains("[none]")) {
        return Some(Denial::Lockdown);
    }
    (machine.setting(Setting::AllowWrites)? == "off").then_some(Denial::WritesOff)
}
