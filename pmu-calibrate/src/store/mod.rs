//! Calibrations on disk: one JSON file for each CPU identity, simulated ones apart.

mod v1;

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use crate::{Calibration, Error};

/// Far more than any calibration takes.
const LARGEST_FILE: u64 = 1 << 20;

/// A folder of calibrations.
#[doc(alias = "CalibrationFolder")]
#[derive(Clone, Debug)]
pub struct Store {
    folder: PathBuf,
}

/// The one field that every version of the format has.
#[derive(Deserialize)]
struct Versioned {
    version: u64,
}

impl Store {
    /// The calibrations in `folder`, which the first [`save`](Self::save) creates.
    pub fn new(folder: impl Into<PathBuf>) -> Self {
        Self { folder: folder.into() }
    }

    /// Replaces the CPU's calibration of the same kind, real or simulated, in one step.
    /// Returns the file, which every user may read.
    pub fn save(&self, cpu_identity: &str, calibration: &Calibration) -> Result<PathBuf, Error> {
        let path = self.path(cpu_identity, calibration.simulated);
        let stored = v1::File::encode(cpu_identity, calibration);
        match self.write(&path, &stored) {
            Ok(()) => Ok(path),
            Err(source) => Err(Error::Write { path, source }),
        }
    }

    /// The CPU's real or simulated calibration, if one was saved.
    pub fn load(&self, cpu_identity: &str, simulated: bool) -> Result<Option<Calibration>, Error> {
        let path = self.path(cpu_identity, simulated);
        let damaged = |reason: &str| Error::Damaged { path: path.clone(), reason: reason.into() };
        let unreadable = |source| Error::Read { path: path.clone(), source };
        match fs::metadata(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            Err(error) => return Err(unreadable(error)),
            Ok(file) if !file.is_file() => return Err(damaged("it is not a regular file")),
            Ok(file) if file.len() > LARGEST_FILE => return Err(damaged("it is too large")),
            Ok(_) => {}
        }
        let json = fs::read(&path).map_err(unreadable)?;
        let malformed = |error: serde_json::Error| damaged(&error.to_string());
        let Versioned { version } = serde_json::from_slice(&json).map_err(malformed)?;
        if version > u64::from(Calibration::VERSION) {
            return Err(Error::Newer { path, version });
        }
        let stored: v1::File = serde_json::from_slice(&json).map_err(malformed)?;
        let calibration = stored.decode();
        match inconsistency(&calibration, &stored.cpu, cpu_identity, simulated) {
            Some(reason) => Err(damaged(reason)),
            None => Ok(Some(calibration)),
        }
    }

    fn write(&self, path: &Path, stored: &v1::File) -> io::Result<()> {
        // The modes are set outright: other users read root's results, whatever root's umask.
        if !self.folder.is_dir() {
            fs::create_dir_all(&self.folder)?;
            fs::set_permissions(&self.folder, Permissions::from_mode(0o755))?;
        }
        let mut file = tempfile::NamedTempFile::new_in(&self.folder)?;
        file.write_all((serde_json::to_string_pretty(stored)? + "\n").as_bytes())?;
        file.as_file().set_permissions(Permissions::from_mode(0o644))?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        Ok(())
    }

    fn path(&self, cpu_identity: &str, simulated: bool) -> PathBuf {
        let words = cpu_identity.split(|c: char| !c.is_ascii_alphanumeric());
        let mut name = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("-");
        name.truncate(96);
        // An FNV-1a hash separates identities that differ only in the characters removed above.
        let hash =
            cpu_identity.bytes().fold(0x811c_9dc5_u32, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193));
        let kind = if simulated { "simulated" } else { "calibration" };
        self.folder.join(format!("{kind}-{name}-{hash:08x}.json"))
    }
}

/// Why a file that parses is still invalid, if it is. `cpu` is the identity that the file states.
fn inconsistency(calibration: &Calibration, cpu: &str, cpu_identity: &str, simulated: bool) -> Option<&'static str> {
    if calibration.version != Calibration::VERSION {
        Some("its format version is unknown")
    } else if cpu != cpu_identity {
        Some("it describes another CPU")
    } else if calibration.simulated != simulated {
        Some("its name and its content disagree on whether it is simulated")
    } else if calibration.clock_hz <= 0.0 {
        Some("its clock is not positive")
    } else if calibration.rows().iter().any(|row| row.cycles < 0.0 || row.nanoseconds < 0.0) {
        Some("it holds a negative cost")
    } else {
        None
    }
}
