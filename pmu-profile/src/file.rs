//! The profile's file: a magic line, a version, and then records, each after its length.
//!
//! Records are in postcard's stable wire format, so a variant or field is never moved or removed.

use std::fs::File;
use std::io::{self, BufRead, BufWriter, Read, Write};
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::Error;
use crate::binary::Fingerprint;

const MAGIC: &[u8; 15] = b"pmuctl profile\n";
/// Version 2 added the records after `End`.
const VERSION: u32 = 2;
const LARGEST_RECORD: u32 = 16 << 20;

/// An event of a profile.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SampledEvent {
    /// Its name.
    pub name: String,
    /// False if a sample may be some instructions past the one that caused it.
    pub precise: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Record {
    Start {
        events: Vec<SampledEvent>,
        command: String,
        boot_id: String,
    },
    /// `stack` has the sampled address first. Its first `in_kernel` entries are the kernel's.
    Sample {
        event: u32,
        pid: u32,
        tid: u32,
        time: u64,
        period: u64,
        in_kernel: u32,
        stack: Vec<u64>,
    },
    Map {
        pid: u32,
        time: u64,
        start: u64,
        length: u64,
        offset: u64,
        path: Vec<u8>,
        fingerprint: Fingerprint,
    },
    Fork {
        pid: u32,
        parent: u32,
        time: u64,
    },
    Name {
        pid: u32,
        time: u64,
        name: String,
        is_exec: bool,
    },
    /// With no event, records of tasks and mappings were lost.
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
    End,
    /// The samples that follow were taken on this CPU.
    Cpu(u32),
    /// The event had a counter for only this share of the time.
    Coverage {
        event: u32,
        share: f64,
    },
    /// Why samples are missing.
    Gap(String),
}

pub(crate) fn describe_coverage(event: &str, share: f64) -> String {
    match share {
        0.0 => format!("{event} never had a counter, so it has no samples; end the other tool that counts"),
        _ => format!("{event} had a counter {:.0}% of the time, so its estimates are scaled", 100.0 * share),
    }
}

/// Whether the file starts as a profile does.
pub fn is_profile(path: &Path) -> bool {
    let mut start = [0; MAGIC.len()];
    // Looking would consume the start of a pipe.
    path.is_file() && File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok() && start == *MAGIC
}

pub(crate) struct Writer<W: Write> {
    output: BufWriter<W>,
    buffer: Vec<u8>,
}

impl<W: Write> Writer<W> {
    pub fn new(output: W) -> io::Result<Writer<W>> {
        let mut output = BufWriter::with_capacity(1 << 16, output);
        output.write_all(MAGIC)?;
        output.write_all(&VERSION.to_le_bytes())?;
        Ok(Writer { output, buffer: Vec::new() })
    }

    pub fn write(&mut self, record: &Record) -> io::Result<()> {
        self.buffer.clear();
        postcard::to_io(record, &mut self.buffer).map_err(io::Error::other)?;
        self.output.write_all(&(self.buffer.len() as u32).to_le_bytes())?;
        self.output.write_all(&self.buffer)
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.output.flush()
    }
}

pub(crate) struct Reader<R> {
    input: R,
    buffer: Vec<u8>,
    /// How many bytes of whole records have been read.
    pub position: u64,
}

impl<R: BufRead> Reader<R> {
    pub fn new(mut input: R) -> Result<Reader<R>, Error> {
        let (mut magic, mut version) = ([0; MAGIC.len()], [0; 4]);
        if input.read_exact(&mut magic).and_then(|()| input.read_exact(&mut version)).is_err() || magic != *MAGIC {
            return Err(Error::NotAProfile);
        }
        match u32::from_le_bytes(version) {
            1..=VERSION => Ok(Reader { input, buffer: Vec::new(), position: 0 }),
            0 => Err(Error::NotAProfile),
            version => Err(Error::Newer(version)),
        }
    }

    /// The next record; `None` where the file ends or stops making sense.
    pub fn next(&mut self) -> io::Result<Option<Record>> {
        let mut attempt = || {
            let mut length = [0; 4];
            self.input.read_exact(&mut length)?;
            let Some(length) = Some(u32::from_le_bytes(length)).filter(|&length| length <= LARGEST_RECORD) else {
                return Ok(None);
            };
            self.buffer.resize(length as usize, 0);
            self.input.read_exact(&mut self.buffer)?;
            self.position += 4 + u64::from(length);
            Ok(postcard::from_bytes(&self.buffer).ok())
        };
        attempt().or_else(
            |error: io::Error| if error.kind() == io::ErrorKind::UnexpectedEof { Ok(None) } else { Err(error) },
        )
    }
}
