//! The records of a profile, as they are on disk, in versions 1 and 2.
//!
//! postcard stores a variant by its index and a field by its position. So nothing here is ever moved
//! or removed, and a new version may only append variants. None of these types holds a type from
//! outside this file.

use serde::{Deserialize, Serialize};

use crate::SampledEvent;
use crate::binary::Fingerprint;

/// The version that is written. Every earlier one is a subset of it.
pub const VERSION: u32 = 2;

/// An `event` is an index into the `events` of `Start`. A `time` is the kernel's, in nanoseconds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Record {
    // Version 1.
    Start {
        events: Vec<Event>,
        command: String,
        boot_id: String,
    },
    /// `stack` has the sampled address first. Its first `in_kernel` entries are kernel addresses.
    Sample {
        event: u32,
        pid: u32,
        tid: u32,
        time: u64,
        period: u64,
        in_kernel: u32,
        stack: Vec<u64>,
    },
    /// An executable mapping.
    Map {
        pid: u32,
        time: u64,
        start: u64,
        length: u64,
        offset: u64,
        path: Vec<u8>,
        file_id: FileId,
    },
    Fork {
        pid: u32,
        parent: u32,
        time: u64,
    },
    /// A process's name, which perf calls its comm.
    Name {
        pid: u32,
        time: u64,
        name: String,
        is_exec: bool,
    },
    /// Lost samples of `event`, or with no event, lost mmap, comm and fork records.
    Lost {
        event: Option<u32>,
        count: u64,
    },
    Throttled {
        event: u32,
    },
    KernelSymbol {
        start: u64,
        end: u64,
        name: String,
    },
    /// The profile is complete.
    End,

    // Version 2.
    /// The samples that follow were taken on this CPU.
    Cpu(u32),
    /// The event was multiplexed, and had a counter for only this share of the time.
    Coverage {
        event: u32,
        share: f64,
    },
    /// Why samples are missing.
    Gap(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Event {
    pub name: String,
    pub precise: bool,
}

/// Identifies the version of a mapped file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum FileId {
    None,
    BuildId(Vec<u8>),
    Metadata { size: u64, modified: (i64, i64) },
}

impl Event {
    pub fn decode(self) -> SampledEvent {
        SampledEvent { name: self.name, precise: self.precise }
    }
}

impl FileId {
    pub fn encode(fingerprint: Fingerprint) -> FileId {
        match fingerprint {
            Fingerprint::None => FileId::None,
            Fingerprint::BuildId(id) => FileId::BuildId(id),
            Fingerprint::Metadata { size, modified } => FileId::Metadata { size, modified },
        }
    }

    pub fn decode(self) -> Fingerprint {
        match self {
            FileId::None => Fingerprint::None,
            FileId::BuildId(id) => Fingerprint::BuildId(id),
            FileId::Metadata { size, modified } => Fingerprint::Metadata { size, modified },
        }
    }
}
