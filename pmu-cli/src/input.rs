//! The files that a command is given to read.

use std::fs::File;
use std::io::BufReader;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::Result;
use pmu_view::recording::{Reader, RecordingError};

use crate::args::Common;
use crate::failure::usage;

pub fn bad_file(path: &Path, error: RecordingError) -> anyhow::Error {
    usage(format!("{}: {error}", path.display()))
}

/// Fails if `-o` would overwrite the file at `path`.
pub fn refuse_as_output(common: &Common, path: &Path) -> Result<()> {
    let identity =
        |path: &Path| path.metadata().ok().filter(|file| file.is_file()).map(|file| (file.dev(), file.ino()));
    match common.output.as_deref().and_then(identity) {
        Some(output) if identity(path) == Some(output) => {
            Err(usage(format!("-o would overwrite {}; name another file", path.display())))
        }
        _ => Ok(()),
    }
}

/// The recording, cut down to the CPUs of `-C`.
pub fn open_recording(common: &Common, path: &Path) -> Result<Reader<BufReader<File>>> {
    refuse_as_output(common, path)?;
    read_recording(common, path, File::open(path).map_err(|error| bad_file(path, error.into()))?)
}

/// The same from a `file` that is open, and goes by `path`.
pub fn read_recording(common: &Common, path: &Path, file: File) -> Result<Reader<BufReader<File>>> {
    let mut reader = Reader::open(BufReader::new(file)).map_err(|error| bad_file(path, error))?;
    if let Some(cpus) = &common.cpus {
        reader.keep_only(cpus.clone());
    }
    Ok(reader)
}
