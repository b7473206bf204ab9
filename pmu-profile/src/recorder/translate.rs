//! Turns perf's ring-buffer records into a profile's records.

use byteorder::NativeEndian;
use linux_perf_event_reader::constants::{PERF_CONTEXT_KERNEL, PERF_CONTEXT_MAX};
use linux_perf_event_reader::{
    AttrFlags, BranchSampleFormat, CpuMode, Endianness, EventRecord, PerfClock, PerfEventAttr, PerfEventHeader,
    PerfEventType, RawData, RawEventRecord, ReadFormat, RecordParseInfo, RecordType, SampleFormat, SampleRecord,
    SamplingPolicy, SoftwareCounterType, WakeupPolicy,
};
use pmu_core::backend::perf::{Rate, Sampling};

use crate::file::wire::{FileId, Record};

/// Parses the records of one `Sampler`.
pub(super) struct Translator {
    layout: RecordParseInfo,
    /// The period of every sample, where samples do not carry their own.
    fixed_period: Option<u64>,
}

/// What a perf record becomes.
#[derive(Debug, PartialEq)]
pub(super) enum Translated {
    /// A record to write. A `Map` has no file ID yet.
    Record(Record),
    /// `PERF_RECORD_LOST`: the ring buffer had no room for this many records.
    RingFull(u64),
    /// `PERF_RECORD_LOST_SAMPLES`: the CPU discarded this many samples.
    DroppedByCpu(u64),
}

/// The record layout that `Sampler` documents.
fn layout(sampling: Sampling) -> RecordParseInfo {
    let mut sample_format = SampleFormat::IP | SampleFormat::TID | SampleFormat::TIME;
    sample_format.set(SampleFormat::PERIOD, matches!(sampling.rate, Rate::Frequency(_)));
    sample_format.set(SampleFormat::CALLCHAIN, sampling.stacks);
    let attributes = PerfEventAttr {
        sample_format,
        flags: AttrFlags::SAMPLE_ID_ALL,
        // The other fields do not affect this layout.
        type_: PerfEventType::Software(SoftwareCounterType::Dummy),
        sampling_policy: SamplingPolicy::NoSampling,
        read_format: ReadFormat::empty(),
        wakeup_policy: WakeupPolicy::EventCount(0),
        branch_sample_format: BranchSampleFormat::empty(),
        sample_regs_user: 0,
        sample_stack_user: 0,
        clock: PerfClock::Default,
        sample_regs_intr: 0,
        aux_watermark: 0,
        sample_max_stack: 0,
        aux_sample_size: 0,
        sig_data: 0,
    };
    RecordParseInfo::new(&attributes, Endianness::NATIVE)
}

impl Translator {
    pub fn new(sampling: Sampling) -> Translator {
        let fixed_period = match sampling.rate {
            Rate::Period(period) => Some(period),
            Rate::Frequency(_) => None,
        };
        Translator { layout: layout(sampling), fixed_period }
    }

    /// Translates a record, header included, from the ring of `event`. Returns `None` for a truncated
    /// record, and for one that a profile does not need.
    pub fn translate(&self, event: Option<u32>, bytes: &[u8]) -> Option<Translated> {
        let header = PerfEventHeader::parse::<_, NativeEndian>(bytes).ok()?;
        let body = RawData::from(&bytes[PerfEventHeader::STRUCT_SIZE..]);
        let raw = RawEventRecord::new(RecordType(header.type_), header.misc, body, self.layout);
        let record = match raw.parse().ok()? {
            EventRecord::Sample(sample) => self.sample(event?, &sample)?,
            EventRecord::Mmap(map) => Record::Map {
                pid: map.pid as u32,
                time: raw.timestamp()?,
                start: map.address,
                length: map.length,
                offset: map.page_offset,
                path: map.path.as_slice().into_owned(),
                file_id: FileId::None,
            },
            // A process has the name of its main thread.
            EventRecord::Comm(comm) if comm.pid == comm.tid => Record::Name {
                pid: comm.pid as u32,
                time: raw.timestamp()?,
                name: String::from_utf8_lossy(&comm.name.as_slice()).into_owned(),
                is_exec: comm.is_execve,
            },
            // The kernel reports a new thread as a fork within one process.
            EventRecord::Fork(fork) if fork.pid != fork.ppid => {
                Record::Fork { pid: fork.pid as u32, parent: fork.ppid as u32, time: raw.timestamp()? }
            }
            EventRecord::Throttle(_) => Record::Throttled { event: event? },
            EventRecord::Lost(lost) => return Some(Translated::RingFull(lost.count)),
            EventRecord::Raw(mut other) if other.record_type == RecordType::LOST_SAMPLES && event.is_some() => {
                return other.data.read_u64::<NativeEndian>().ok().map(Translated::DroppedByCpu);
            }
            _ => return None,
        };
        Some(Translated::Record(record))
    }

    fn sample(&self, event: u32, sample: &SampleRecord<'_>) -> Option<Record> {
        let address = match sample.cpu_mode {
            // A guest's address is not in the address space of the process that runs the guest.
            // Address 0 is never mapped, so the sample is reported as unknown.
            CpuMode::GuestKernel | CpuMode::GuestUser => 0,
            _ => sample.ip?,
        };
        let is_kernel = sample.cpu_mode == CpuMode::Kernel;
        let (mut stack, mut in_kernel) = (vec![address], u32::from(is_kernel));
        // The chain's first address is where the interrupt arrived. The sample's own address replaces
        // it, since a precise sample can be earlier.
        for (caller, is_kernel_caller) in call_chain(sample).skip(1) {
            // A precise sample in user code may be delivered after the thread has entered the kernel.
            if is_kernel_caller && !is_kernel {
                continue;
            }
            stack.push(caller);
            in_kernel += u32::from(is_kernel_caller);
        }
        Some(Record::Sample {
            event,
            pid: sample.pid? as u32,
            tid: sample.tid? as u32,
            time: sample.timestamp?,
            period: sample.period.or(self.fixed_period)?,
            in_kernel,
            stack,
        })
    }
}

/// The addresses of the sample's call chain, innermost first, each with whether it is the kernel's.
fn call_chain(sample: &SampleRecord<'_>) -> impl Iterator<Item = (u64, bool)> {
    let entries = sample.callchain.iter().flat_map(|chain| (0..chain.len()).filter_map(|index| chain.get(index)));
    let mut is_kernel = false;
    entries.filter_map(move |entry| {
        // A `PERF_CONTEXT_*` marker gives the mode of the addresses that follow it.
        if entry >= PERF_CONTEXT_MAX {
            is_kernel = entry == PERF_CONTEXT_KERNEL;
            return None;
        }
        Some((entry, is_kernel))
    })
}

#[cfg(test)]
mod tests;
