//! Linux's perf subsystem: the PMUs in sysfs, and `perf_event_open`.
//!
//! Its events count the same work as the registers, through the same event tables, but they leave
//! the registers alone. They belong to this process.

mod attributes;
mod driver;
mod events;
mod placement;
mod ring;
mod sampling;
mod schedule;
mod sysfs;

use std::io;
use std::time::Duration;

use nix::errno::Errno;
use pmu_core::machine::{Kernel, Machine, PerfEvent, PerfRequest, RingBuffer};

pub(super) use events::Perf;
pub(super) use sampling::MAX_SAMPLE_RATE;

use super::Simulator;

impl Kernel for Simulator {
    fn pmu_names(&self) -> Vec<String> {
        sysfs::pmus(&self.spec).iter().map(|pmu| pmu.name.to_owned()).collect()
    }

    fn pmu_file(&self, pmu: &str, file: &str) -> Option<String> {
        let pmu = sysfs::pmus(&self.spec).into_iter().find(|known| known.name == pmu)?;
        pmu.file(&self.spec.model, self.state().online(), file)
    }

    fn open_perf_event(&self, request: &PerfRequest<'_>) -> io::Result<Box<dyn PerfEvent>> {
        let descriptor = self.state().open_perf_event(request)?;
        Ok(Box::new(Descriptor { machine: self.clone(), descriptor }))
    }

    fn threads(&self, pid: i32) -> io::Result<Vec<i32>> {
        if self.has_ended(pid) { Err(Errno::ENOENT.into()) } else { Ok(vec![pid]) }
    }

    fn monotonic_time(&self) -> Duration {
        self.now()
    }

    fn is_used_automatically(&self) -> bool {
        self.spec.auto_perf
    }
}

/// An open perf event.
struct Descriptor {
    machine: Simulator,
    descriptor: i32,
}

impl PerfEvent for Descriptor {
    fn descriptor(&self) -> i32 {
        self.descriptor
    }

    fn enable(&self) -> io::Result<()> {
        self.machine.state().current_perf_event(self.descriptor)?.is_enabled = true;
        Ok(())
    }

    fn read(&self, words: &mut [u64]) -> io::Result<usize> {
        let values = self.machine.state().current_perf_event(self.descriptor)?.read();
        words.get_mut(..values.len()).ok_or(Errno::ENOSPC)?.copy_from_slice(&values);
        Ok(values.len())
    }

    fn map_ring(&self, pages: usize) -> io::Result<Box<dyn RingBuffer>> {
        self.machine.state().map_ring(self.descriptor, pages)?;
        Ok(Box::new(Mapping { machine: self.machine.clone(), descriptor: self.descriptor }))
    }

    fn set_output(&self, descriptor: i32) -> io::Result<()> {
        self.machine.state().set_perf_output(self.descriptor, descriptor)
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        self.machine.state().close_perf_event(self.descriptor);
    }
}

/// The mapped ring buffer of an event.
struct Mapping {
    machine: Simulator,
    descriptor: i32,
}

impl RingBuffer for Mapping {
    fn take(&mut self, bytes: &mut Vec<u8>) {
        *bytes = self.machine.state().take_records(self.descriptor);
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        self.machine.state().perf.rings.remove(&self.descriptor);
    }
}
