//! Notices when the kernel takes the events off a task.
//!
//! `begin_new_exec` does that to a task that becomes non-dumpable, after the record of its new name
//! and before it maps the program. So its exit record follows the exec's with no mapping between.

use std::collections::{HashMap, HashSet};
use std::io;
use std::path::Path;
use std::time::Duration;

use perf_event_open_sys::bindings as abi;

use super::Target;
use super::open::attributes_of;
use super::rings::{self, Ring, Writers};
use super::threads::threads;
use crate::backend::gaps::{Gap, Gaps};
use crate::event::KernelEvent;
use crate::machine::Machine;
use crate::sys::perf_event::Attributes;

/// A ring holds about 250 execs, which take a CPU well over the drain period.
const RING_PAGES: usize = 32;
pub(super) const DRAIN_PERIOD: Duration = Duration::from_millis(20);
/// Running processes need one for each thread and CPU.
const MOST_DESCRIPTORS: usize = 4096;

enum Step {
    Exec(String),
    Fork,
    Map,
    Exit,
}

/// What the tasks did, from the kernel's records, which end with their time.
#[derive(Default)]
pub(super) struct ExecLog {
    /// The time and the thread of each step that has not been judged.
    steps: Vec<(u64, u32, Step)>,
    /// Steps up to this time have all their predecessors in `steps`, once each ring has been read again.
    horizon: u64,
    /// The threads that have not mapped their new program yet.
    starting: HashMap<u32, String>,
    /// The new processes that have not ended.
    running: HashSet<u32>,
}

impl ExecLog {
    pub fn add(&mut self, record: &[u8]) -> Option<()> {
        let half = |at: usize| record.get(at..)?.first_chunk().copied().map(u32::from_le_bytes);
        let is_exec = half(4)? & abi::PERF_RECORD_MISC_COMM_EXEC != 0;
        let (thread, step) = match half(0)? {
            abi::PERF_RECORD_COMM if is_exec => {
                let name = record.get(16..)?.split(|&byte| byte == 0).next()?;
                (half(12)?, Step::Exec(String::from_utf8_lossy(name).into_owned()))
            }
            abi::PERF_RECORD_MMAP => (half(12)?, Step::Map),
            abi::PERF_RECORD_FORK if half(8)? == half(16)? => (half(16)?, Step::Fork),
            abi::PERF_RECORD_EXIT => (half(16)?, Step::Exit),
            _ => return None,
        };
        self.steps.push((u64::from_le_bytes(*record.last_chunk()?), thread, step));
        Some(())
    }

    /// Ends a pass over all rings, and judges what the pass before it brought.
    pub fn end_pass(&mut self, gaps: &mut Gaps) {
        self.steps.sort_by_key(|(time, ..)| *time);
        let latest = self.steps.last().map_or(self.horizon, |(time, ..)| *time);
        let settled = self.steps.partition_point(|(time, ..)| *time <= self.horizon);
        self.horizon = latest;
        for (_, thread, step) in self.steps.drain(..settled) {
            match step {
                Step::Fork => _ = self.running.insert(thread),
                Step::Exit => _ = self.running.remove(&thread),
                _ => {}
            }
            match (self.starting.remove(&thread), step) {
                (_, Step::Exec(name)) => drop(self.starting.insert(thread, name)),
                (Some(name), Step::Exit) => gaps.add(Gap::Detached(name)),
                _ => {}
            }
        }
    }
}

/// An event that counts nothing, and has the kernel record what its tasks start and map.
pub(super) fn task_records(target: &Target) -> Attributes {
    let nothing = KernelEvent::new(abi::PERF_TYPE_SOFTWARE, abi::PERF_COUNT_SW_DUMMY.into());
    let mut attributes = recording(&KernelEvent { kernel: false, ..nothing }, target);
    attributes.set_mmap(1);
    attributes.set_comm(1);
    attributes.set_comm_exec(1);
    attributes.set_task(1);
    attributes
}

/// The attributes of an event whose records have the address, the thread and the time.
pub(super) fn recording(term: &KernelEvent, target: &Target) -> Attributes {
    let mut attributes = attributes_of(term);
    attributes.sample_type = (abi::PERF_SAMPLE_IP | abi::PERF_SAMPLE_TID | abi::PERF_SAMPLE_TIME).into();
    attributes.set_sample_id_all(1);
    attributes.set_inherit((!matches!(target, Target::Cpus(_))).into());
    attributes.set_enable_on_exec((*target == Target::Commands).into());
    attributes.set_exclude_guest(1);
    attributes
}

/// Follows the tasks that are counted.
pub(super) struct ExecWatch {
    rings: Vec<Ring>,
    log: ExecLog,
    buffer: Vec<u8>,
}

impl ExecWatch {
    /// `None` for CPUs, whose events stay.
    pub fn open(machine: &dyn Machine, target: &Target) -> io::Result<Option<ExecWatch>> {
        let tasks: Vec<Option<i32>> = match target {
            Target::Cpus(_) => return Ok(None),
            Target::Commands => vec![Some(0)],
            Target::Processes(pids) => threads(pids).unwrap_or_default().into_iter().map(Some).collect(),
        };
        let cpus = machine.online_cpus()?;
        if tasks.len() > 1 && tasks.len() * cpus.len() > MOST_DESCRIPTORS {
            return Err(io::ErrorKind::QuotaExceeded.into());
        }
        let mut attributes = task_records(target);
        // The default clock may differ between CPUs.
        attributes.set_use_clockid(1);
        attributes.clockid = nix::libc::CLOCK_MONOTONIC;
        let mut all: Vec<Writers> =
            cpus.iter().map(|cpu| Writers::open(&attributes, &tasks, cpu, RING_PAGES)).collect::<io::Result<_>>()?;
        all.retain(|writers| !writers.descriptors.is_empty());
        let rings = rings::map(all)?;
        let descriptors = rings.iter().flat_map(|ring| &ring.descriptors);
        descriptors.filter(|_| *target != Target::Commands).try_for_each(|descriptor| descriptor.enable())?;
        Ok(Some(ExecWatch { rings, log: ExecLog::default(), buffer: Vec::new() }))
    }

    /// Whether a process that was started meanwhile is still running.
    pub fn has_survivors(&self) -> bool {
        self.log.running.iter().any(|pid| Path::new(&format!("/proc/{pid}")).exists())
    }

    /// Judges everything up to now.
    pub fn drain(&mut self, gaps: &mut Gaps) {
        for _ in 0..2 {
            for ring in &mut self.rings {
                ring.take(&mut self.buffer).for_each(|record| _ = self.log.add(record));
                if ring.was_full(&self.buffer) {
                    gaps.add(Gap::MissedExecs);
                }
            }
            self.log.end_pass(gaps);
        }
    }
}
