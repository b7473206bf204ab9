//! The [`Bench`] that times this machine.

mod limits;
mod loops;
mod region;

use std::marker::PhantomData;
use std::path::Path;
use std::time::{Duration, Instant};

use nix::sched::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};
use nix::unistd::Pid;

use crate::bench::BASE_PAGE_BYTES;
use crate::{Bench, Pages, Shortage};
use region::Region;

const THIS_THREAD: Pid = Pid::from_raw(0);

/// This machine. The thread that creates it stays on its current CPU until it is dropped.
pub struct HostBench {
    created: Instant,
    cpu: usize,
    memory_bytes: u64,
    base: Option<Region>,
    huge: Option<Region>,
    former_affinity: Option<CpuSet>,
    /// The affinity belongs to one thread, so the bench must not move to another.
    not_send: PhantomData<*const ()>,
}

impl HostBench {
    /// A bench that may use half of the memory available now.
    pub fn new() -> Self {
        let cpu = sched_getcpu().unwrap_or(0);
        Self {
            created: Instant::now(),
            cpu,
            memory_bytes: limits::spare_memory(),
            base: None,
            huge: None,
            // Where pinning is refused, migrations only widen the spread.
            former_affinity: pin(cpu).ok(),
            not_send: PhantomData,
        }
    }

    fn region_mut(&mut self, pages: Pages) -> &mut Option<Region> {
        match pages {
            Pages::Base => &mut self.base,
            Pages::Huge => &mut self.huge,
        }
    }

    fn memory(&mut self, pages: Pages) -> &mut [u8] {
        self.region_mut(pages).as_mut().expect("a region is reserved before it is timed").bytes()
    }
}

/// Keeps this thread on `cpu`, and returns where it could run before.
fn pin(cpu: usize) -> nix::Result<CpuSet> {
    let former = sched_getaffinity(THIS_THREAD)?;
    let mut only = CpuSet::new();
    only.set(cpu)?;
    sched_setaffinity(THIS_THREAD, &only)?;
    Ok(former)
}

impl Default for HostBench {
    fn default() -> Self {
        Self::new()
    }
}

impl Drop for HostBench {
    fn drop(&mut self) {
        if let Some(former) = &self.former_affinity {
            // This fails only if all of those CPUs have gone, and then the kernel has moved us.
            let _ = sched_setaffinity(THIS_THREAD, former);
        }
    }
}

impl Bench for HostBench {
    fn simulated(&self) -> bool {
        false
    }

    fn cache_sizes(&self) -> Vec<u64> {
        limits::cache_sizes(Path::new(&format!("/sys/devices/system/cpu/cpu{}/cache", self.cpu)))
    }

    fn memory_bytes(&self) -> u64 {
        self.memory_bytes
    }

    fn huge_page_bytes(&self) -> Result<u64, Shortage> {
        limits::huge_page_bytes().ok_or(Shortage::NoHugePages)
    }

    fn now(&self) -> Duration {
        self.created.elapsed()
    }

    fn clock_hz(&mut self) -> f64 {
        loops::clock_hz()
    }

    fn reserve(&mut self, pages: Pages, bytes: u64, timeout: Duration) -> Result<(), Shortage> {
        *self.region_mut(pages) = None;
        let page_bytes = match pages {
            Pages::Base => BASE_PAGE_BYTES,
            Pages::Huge => self.huge_page_bytes()?,
        };
        if bytes > self.memory_bytes {
            return Err(Shortage::TooLarge { wanted: bytes, spare: self.memory_bytes });
        }
        *self.region_mut(pages) = Some(Region::new(bytes as usize, page_bytes as usize, timeout)?);
        Ok(())
    }

    fn release(&mut self) {
        (self.base, self.huge) = (None, None);
    }

    fn chase(&mut self, pages: Pages, lines: &[u32]) -> f64 {
        loops::chase(bytemuck::cast_slice_mut(self.memory(pages)), lines)
    }

    fn update(&mut self, pages: Pages, bytes: u64, seed: u64) -> f64 {
        loops::update(bytemuck::cast_slice_mut(&mut self.memory(pages)[..bytes as usize]), seed)
    }
}
