//! Turns the kernel's records into a profile's, and writes them as they come.

use std::ffi::OsStr;
use std::fs;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use pmu_core::backend::perf::{Rate, Sampler, Sampling};
use pmu_core::cpu::Cpu;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::binary::{Fingerprint, Fingerprints};
use crate::file::wire::{self, FileId, Record};
use crate::file::{Writer, describe_coverage};
use crate::kernel;

// From Linux's `uapi/linux/perf_event.h`.
const MMAP: u32 = 1;
const LOST: u32 = 2;
const COMM: u32 = 3;
const THROTTLE: u32 = 5;
const FORK: u32 = 7;
const SAMPLE: u32 = 9;
const LOST_SAMPLES: u32 = 13;
const MODE_MASK: u16 = 7;
const KERNEL_MODE: u16 = 1;
const GUEST_MODES: [u16; 2] = [4, 5];
const COMM_IS_EXEC: u16 = 1 << 13;
const KERNEL_CONTEXT: u64 = -128i64 as u64;
const LOWEST_CONTEXT: u64 = -4095i64 as u64;

/// Events are started and read moments apart, so their times never quite agree.
const WHOLE_COVERAGE: f64 = 0.95;

/// The fields of a kernel record, from the front.
struct Fields<'a>(&'a [u8]);

impl Fields<'_> {
    fn take<const LENGTH: usize>(&mut self) -> Option<[u8; LENGTH]> {
        let (bytes, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(*bytes)
    }

    fn half(&mut self) -> Option<u32> {
        self.take().map(u32::from_le_bytes)
    }

    fn word(&mut self) -> Option<u64> {
        self.take().map(u64::from_le_bytes)
    }

    fn text(&self) -> &[u8] {
        self.0.split(|&byte| byte == 0).next().unwrap_or_default()
    }
}

/// What turns one kernel record into one of ours.
struct Translator {
    sampling: Sampling,
    fingerprints: Fingerprints,
    kernel_addresses: FxHashSet<u64>,
    /// The losses that the kernel has reported in its rings.
    lost: FxHashMap<Option<usize>, u64>,
    /// The samples that the CPU itself dropped.
    dropped: u64,
    samples: u64,
}

impl Translator {
    fn translate(&mut self, event: Option<usize>, record: &[u8]) -> Option<Record> {
        let mut fields = Fields(record);
        let (kind, flags) = (fields.half()?, fields.half()? as u16);
        let time = u64::from_le_bytes(*record.last_chunk()?);
        Some(match kind {
            SAMPLE => self.sample(event? as u32, flags & MODE_MASK, fields)?,
            MMAP => {
                let (pid, _, start, length, offset) =
                    (fields.half()?, fields.half()?, fields.word()?, fields.word()?, fields.word()?);
                self.map(pid, time, [start, length, offset], fields.text())
            }
            COMM => {
                let (pid, tid) = (fields.half()?, fields.half()?);
                let name = String::from_utf8_lossy(fields.text()).into_owned();
                (pid == tid).then_some(Record::Name { pid, time, name, is_exec: flags & COMM_IS_EXEC != 0 })?
            }
            FORK => {
                let (pid, parent) = (fields.half()?, fields.half()?);
                (pid != parent).then_some(Record::Fork { pid, parent, time })?
            }
            LOST => {
                let count = fields.word().and_then(|_| fields.word())?;
                *self.lost.entry(event).or_default() += count;
                Record::Lost { event: event.map(|event| event as u32), count }
            }
            LOST_SAMPLES => {
                let (event, count) = (event? as u32, fields.word()?);
                self.dropped += count;
                Record::Lost { event: Some(event), count }
            }
            THROTTLE => Record::Throttled { event: event? as u32 },
            _ => return None,
        })
    }

    fn sample(&mut self, event: u32, mode: u16, mut fields: Fields<'_>) -> Option<Record> {
        let (address, pid, tid, time) = (fields.word()?, fields.half()?, fields.half()?, fields.word()?);
        // A guest's address means nothing in the process that runs the guest, where 0 is unmapped.
        let (address, is_kernel) = (if GUEST_MODES.contains(&mode) { 0 } else { address }, mode == KERNEL_MODE);
        let period = if let Rate::Period(period) = self.sampling.rate { period } else { fields.word()? };
        let (mut stack, mut in_kernel) = (vec![address], u32::from(is_kernel));
        let (mut context, mut is_first) = (0, true);
        for _ in 0..if self.sampling.stacks { fields.word()? } else { 0 } {
            match fields.word()? {
                marker @ LOWEST_CONTEXT.. => context = marker,
                // The chain starts at the interrupt, which a precise sample's address precedes.
                _ if std::mem::take(&mut is_first) => {}
                _ if context == KERNEL_CONTEXT && !is_kernel => {}
                caller => {
                    stack.push(caller);
                    in_kernel += u32::from(context == KERNEL_CONTEXT);
                }
            }
        }
        self.kernel_addresses.extend(&stack[..in_kernel as usize]);
        self.samples += 1;
        Some(Record::Sample { event, pid, tid, time, period, in_kernel, stack })
    }

    fn map(&mut self, pid: u32, time: u64, [start, length, offset]: [u64; 3], path: &[u8]) -> Record {
        // In a container, the same path may be another file.
        let as_it_sees = [format!("/proc/{pid}/root").as_bytes(), path].concat();
        let fingerprint = match self.fingerprints.of(Path::new(OsStr::from_bytes(&as_it_sees))) {
            Fingerprint::None => self.fingerprints.of(Path::new(OsStr::from_bytes(path))),
            found => found,
        };
        Record::Map { pid, time, start, length, offset, path: path.to_vec(), file_id: FileId::encode(fingerprint) }
    }
}

/// Writes a profile while it is sampled. What has been written opens even if nothing more is.
pub struct Recorder<W: Write> {
    sampler: Sampler,
    translator: Translator,
    writer: Writer<W>,
    /// The CPU of the last sample that was written.
    cpu: Option<Cpu>,
    caveats: Vec<String>,
}

impl<W: Write> Recorder<W> {
    /// Starts the file. `sampling` is what `sampler` was opened with.
    pub fn new(output: W, sampler: Sampler, sampling: Sampling, command: String) -> io::Result<Recorder<W>> {
        let describe = |(name, &precise): (&String, &bool)| wire::Event { name: name.clone(), precise };
        let events = sampler.names.iter().zip(&sampler.precise).map(describe).collect();
        let mut writer = Writer::new(output)?;
        writer.write(&Record::Start { events, command, boot_id: kernel::boot_id() })?;
        writer.flush()?;
        let (fingerprints, kernel_addresses, lost) = Default::default();
        Ok(Recorder {
            sampler,
            translator: Translator { sampling, fingerprints, kernel_addresses, lost, dropped: 0, samples: 0 },
            writer,
            cpu: None,
            caveats: Vec::new(),
        })
    }

    /// Records the name and the code of a process that was running before the sampling began.
    pub fn adopt(&mut self, pid: u32) -> io::Result<()> {
        // It may have ended, or be a kernel thread.
        let name = fs::read(format!("/proc/{pid}/comm")).unwrap_or_default();
        let name = String::from_utf8_lossy(&name).trim_end().to_owned();
        self.writer.write(&Record::Name { pid, time: 0, name, is_exec: false })?;
        // Once the main thread has ended, only the others show the mappings.
        let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
        let mut maps = threads.filter_map(|thread| fs::read(thread.path().join("maps")).ok());
        for line in maps.find(|maps| !maps.is_empty()).unwrap_or_default().split(|&byte| byte == b'\n') {
            let [range, modes, offset, _, _, path] = line.splitn(6, |&byte| byte == b' ').collect::<Vec<_>>()[..]
            else {
                continue;
            };
            let hex = |digits: &[u8]| u64::from_str_radix(str::from_utf8(digits).ok()?, 16).ok();
            let mut ends = range.split(|&byte| byte == b'-').filter_map(hex);
            if let (Some(start), Some(end), Some(offset), Some(b'x')) =
                (ends.next(), ends.next(), hex(offset), modes.get(2))
            {
                self.writer.write(&self.translator.map(
                    pid,
                    0,
                    [start, end - start, offset],
                    path.trim_ascii_start(),
                ))?;
            }
        }
        Ok(())
    }

    /// Moves what the kernel has gathered to the file.
    pub fn drain(&mut self) -> io::Result<()> {
        self.sampler.drain_by_cpu(|cpu, event, record| {
            let Some(record) = self.translator.translate(event, record) else { return Ok(()) };
            if matches!(record, Record::Sample { .. }) && self.cpu.replace(cpu) != Some(cpu) {
                self.writer.write(&Record::Cpu(cpu.0))?;
            }
            self.writer.write(&record)
        })?;
        for gap in self.sampler.take_gaps() {
            self.writer.write(&Record::Gap(gap.to_string()))?;
            self.caveats.push(gap.to_string());
        }
        self.writer.flush()
    }

    /// What has dropped out of the samples so far, a sentence each. The profile has them too.
    pub fn caveats(&mut self) -> io::Result<Vec<String>> {
        self.drain().and_then(|()| self.drain())?;
        let partial =
            self.partial_coverages().map(|(event, share)| describe_coverage(&self.sampler.names[event], share));
        Ok(self.caveats.iter().cloned().chain(partial).collect())
    }

    fn partial_coverages(&self) -> impl Iterator<Item = (usize, f64)> {
        let all = (0..self.sampler.names.len()).map(|event| (event, self.sampler.coverage(event)));
        all.filter(|(_, share)| *share < WHOLE_COVERAGE)
    }

    /// Ends the file. Returns the numbers of samples that were written and lost.
    pub fn finish(mut self) -> io::Result<(u64, u64)> {
        self.drain().and_then(|()| self.drain())?;
        for (event, share) in self.partial_coverages().collect::<Vec<_>>() {
            self.writer.write(&Record::Coverage { event: event as u32, share })?;
        }
        let mut lost_samples = self.translator.dropped;
        // A ring reports a loss only with its next record, and there may have been none.
        for event in (0..self.sampler.names.len()).map(Some).chain([None]) {
            let reported = self.translator.lost.get(&event).copied().unwrap_or(0);
            let count = self.sampler.lost(event).saturating_sub(reported);
            lost_samples += if event.is_some() { reported + count } else { 0 };
            self.writer.write(&Record::Lost { event: event.map(|event| event as u32), count })?;
        }
        drop(self.sampler);
        for (start, end, name) in kernel::symbols_covering(self.translator.kernel_addresses.into_iter().collect()) {
            self.writer.write(&Record::KernelSymbol { start, end, name })?;
        }
        self.writer.write(&Record::End)?;
        self.writer.flush()?;
        Ok((self.translator.samples, lost_samples))
    }
}
