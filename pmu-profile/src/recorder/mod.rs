//! Writes a profile from a sampler's records, as they arrive.

mod process;
mod translate;

use std::io::{self, Write};

use pmu_core::backend::perf::{Sampler, Sampling};
use pmu_core::cpu::Cpu;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::binary::FingerprintCache;
use crate::file::wire::{self, Record};
use crate::file::{Writer, describe_coverage};
use crate::kernel;
use translate::{Translated, Translator};

/// An event that had a counter for this share of the time is not reported as multiplexed. Events are
/// started and read moments apart, so even then the share is not exactly 1.
const FULL_COVERAGE: f64 = 0.95;

/// The profile's file, and the totals of what was written to it.
struct Output<W: Write> {
    writer: Writer<W>,
    fingerprints: FingerprintCache,
    /// The sampled kernel addresses, whose symbols are written at the end.
    kernel_addresses: FxHashSet<u64>,
    /// The CPU of the last sample.
    cpu: Option<Cpu>,
    samples: u64,
    /// For each event, the losses that its rings have reported.
    reported_losses: FxHashMap<Option<usize>, u64>,
    dropped_by_cpu: u64,
}

impl<W: Write> Output<W> {
    /// Writes a record from the ring of `event` on `cpu`.
    fn add(&mut self, cpu: Cpu, event: Option<usize>, translated: Translated) -> io::Result<()> {
        match translated {
            Translated::Record(record) => {
                if let Record::Sample { in_kernel, stack, .. } = &record {
                    self.samples += 1;
                    self.kernel_addresses.extend(&stack[..*in_kernel as usize]);
                    if self.cpu.replace(cpu) != Some(cpu) {
                        self.writer.write(&Record::Cpu(cpu.0))?;
                    }
                }
                self.write_with_file_id(record)
            }
            Translated::RingFull(count) => {
                *self.reported_losses.entry(event).or_default() += count;
                self.write_loss(event, count)
            }
            Translated::DroppedByCpu(count) => {
                self.dropped_by_cpu += count;
                self.write_loss(event, count)
            }
        }
    }

    /// Writes any record. A mapping first gets the ID of its file as that is now.
    fn write_with_file_id(&mut self, mut record: Record) -> io::Result<()> {
        if let Record::Map { pid, path, file_id, .. } = &mut record {
            *file_id = process::mapped_file_id(&mut self.fingerprints, *pid, path);
        }
        self.writer.write(&record)
    }

    fn write_loss(&mut self, event: Option<usize>, count: u64) -> io::Result<()> {
        self.writer.write(&Record::Lost { event: event.map(|event| event as u32), count })
    }
}

/// Writes a profile while it is sampled. The file can be opened even if it is never finished.
pub struct Recorder<W: Write> {
    sampler: Sampler,
    translator: Translator,
    output: Output<W>,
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
        let output = Output {
            writer,
            fingerprints: FingerprintCache::default(),
            kernel_addresses: FxHashSet::default(),
            cpu: None,
            samples: 0,
            reported_losses: FxHashMap::default(),
            dropped_by_cpu: 0,
        };
        Ok(Recorder { sampler, translator: Translator::new(sampling), output, caveats: Vec::new() })
    }

    /// Records the name and the executable mappings of a process that was running before the
    /// sampling began.
    #[doc(alias = "synthesize")]
    pub fn adopt(&mut self, pid: u32) -> io::Result<()> {
        process::initial_records(pid).into_iter().try_for_each(|record| self.output.write_with_file_id(record))
    }

    /// Moves the records in the kernel's ring buffers to the file.
    pub fn drain(&mut self) -> io::Result<()> {
        self.sampler.drain_by_cpu(|cpu, event, bytes| {
            match self.translator.translate(event.map(|event| event as u32), bytes) {
                Some(translated) => self.output.add(cpu, event, translated),
                None => Ok(()),
            }
        })?;
        for gap in self.sampler.take_gaps() {
            let caveat = gap.with_hint();
            self.output.writer.write(&Record::Gap(caveat.clone()))?;
            self.caveats.push(caveat);
        }
        self.output.writer.flush()
    }

    /// Why samples are missing so far, a sentence for each cause. The profile has them too.
    pub fn caveats(&mut self) -> io::Result<Vec<String>> {
        self.drain_twice()?;
        let multiplexed =
            self.multiplexed_events().map(|(event, share)| describe_coverage(&self.sampler.names[event], share));
        Ok(self.caveats.iter().cloned().chain(multiplexed).collect())
    }

    /// The sampler reports some gaps only on the drain after the one that read their records.
    fn drain_twice(&mut self) -> io::Result<()> {
        self.drain()?;
        self.drain()
    }

    /// Each event that had a counter for only part of the time, with that share.
    fn multiplexed_events(&self) -> impl Iterator<Item = (usize, f64)> {
        let all = (0..self.sampler.names.len()).map(|event| (event, self.sampler.coverage(event)));
        all.filter(|(_, share)| *share < FULL_COVERAGE)
    }

    /// Ends the file. Returns the numbers of samples that were written and lost.
    pub fn finish(mut self) -> io::Result<(u64, u64)> {
        self.drain_twice()?;
        let multiplexed: Vec<_> = self.multiplexed_events().collect();
        let Recorder { sampler, mut output, .. } = self;
        for (event, share) in multiplexed {
            output.writer.write(&Record::Coverage { event: event as u32, share })?;
        }
        let mut lost_samples = output.dropped_by_cpu;
        // A ring reports a loss only before its next record, so the last losses may be unreported.
        for event in (0..sampler.names.len()).map(Some).chain([None]) {
            let reported = output.reported_losses.get(&event).copied().unwrap_or(0);
            let unreported = sampler.lost(event).saturating_sub(reported);
            if event.is_some() {
                lost_samples += reported + unreported;
            }
            output.write_loss(event, unreported)?;
        }
        drop(sampler);
        for (start, end, name) in kernel::symbols_covering(output.kernel_addresses.into_iter().collect()) {
            output.writer.write(&Record::KernelSymbol { start, end, name })?;
        }
        output.writer.write(&Record::End)?;
        output.writer.flush()?;
        Ok((output.samples, lost_samples))
    }
}
