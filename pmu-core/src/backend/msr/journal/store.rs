//! The folder of journals: its lock, and safe access to its files.
//!
//! Members of a group may share it with root, so nothing in it is trusted: files are reached
//! through the folder's descriptor, never through a link, and are replaced rather than rewritten.

use std::fs::{self, File, TryLockError};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::Duration;

use nix::dir::Dir;
use nix::errno::Errno;
use nix::fcntl::{OFlag, open, openat, renameat};
use nix::sys::stat::Mode;
use nix::unistd::{UnlinkatFlags, geteuid, unlinkat};

use super::{Journal, Unreadable};
use crate::error::{Error, Result};
use crate::sys::lock_holder;

/// The journal of the persistent counters.
pub(crate) const PERSISTENT: &str = "program.json";
/// A journal is written under this name, and then renamed.
const DRAFT: &str = "draft";
const LARGEST_JOURNAL: u64 = 256 << 20;
const LOCK_ATTEMPTS: u32 = 2_000;
/// A wait is reported after this many attempts. Ordinary runs release the lock sooner.
const SILENT_ATTEMPTS: u32 = 100;
const LOCK_PAUSE: Duration = Duration::from_millis(5);
const SAFE_FLAGS: OFlag = OFlag::O_NOFOLLOW.union(OFlag::O_CLOEXEC).union(OFlag::O_NONBLOCK);

static LOCK_OBSERVER: OnceLock<fn(LockWait) -> bool> = OnceLock::new();

/// A wait for the lock on the journals that has lasted half a second or more.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct LockWait {
    /// The process that has the lock, if the kernel tells.
    pub holder: Option<u32>,
    /// Whether this is the first report of this wait.
    pub is_new: bool,
}

/// Sets a function that every such wait of this process calls every few milliseconds. The wait fails
/// when it returns false, or after 10 s. Only the first call has an effect.
pub fn on_lock_wait(keep_waiting: fn(LockWait) -> bool) {
    LOCK_OBSERVER.get_or_init(|| keep_waiting);
}

pub(crate) struct Store {
    path: PathBuf,
    folder: File,
}

/// Keeps other runs from planning and from changing journals, until it is dropped.
pub(crate) struct Lock {
    _folder: File,
}

/// What a name in the folder holds.
pub(crate) enum Found {
    Nothing,
    Damaged,
    Journal(Journal, File),
}

/// Whether the process that saved this journal still holds it open. The kernel drops the file's
/// lock when that process dies. A process ID would not do: it may be reused, or from another namespace.
pub(crate) fn has_live_owner(file: &File) -> bool {
    file.try_lock_shared().is_err()
}

/// Whether the file has been replaced or removed since it was opened.
pub(crate) fn is_replaced(file: &File) -> bool {
    file.metadata().map_or(true, |metadata| metadata.nlink() == 0)
}

impl Store {
    /// Opens the folder, and creates it if it is missing. It refuses one that other users control.
    pub fn open(path: PathBuf) -> Result<Store> {
        let attempt = || {
            match fs::DirBuilder::new().mode(0o700).create(&path) {
                Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error),
                _ => {}
            }
            let folder = File::from(open(&path, OFlag::O_DIRECTORY | SAFE_FLAGS, Mode::empty())?);
            let metadata = folder.metadata()?;
            if metadata.mode() & 0o002 != 0 || ![0, geteuid().as_raw()].contains(&metadata.uid()) {
                return Err(io::Error::new(io::ErrorKind::PermissionDenied, "other users control it"));
            }
            Ok(folder)
        };
        match attempt() {
            Ok(folder) => Ok(Store { path, folder }),
            Err(cause) => Err(Error::State { path, cause }),
        }
    }

    fn failure(&self, cause: impl Into<io::Error>) -> Error {
        Error::State { path: self.path.clone(), cause: cause.into() }
    }

    pub fn lock(&self) -> Result<Lock> {
        let folder = openat(&self.folder, ".", SAFE_FLAGS, Mode::empty());
        let folder = File::from(folder.map_err(|cause| self.failure(cause))?);
        // A blocking `flock` could hang for good: a stopped process may hold the lock, with signals blocked here.
        let mut wait = LockWait { holder: None, is_new: false };
        for attempt in 0..LOCK_ATTEMPTS {
            match folder.try_lock() {
                Ok(()) => return Ok(Lock { _folder: folder }),
                Err(TryLockError::WouldBlock) => std::thread::sleep(LOCK_PAUSE),
                Err(TryLockError::Error(cause)) => return Err(self.failure(cause)),
            }
            wait.is_new = attempt == SILENT_ATTEMPTS;
            if wait.is_new {
                wait.holder = lock_holder(&folder);
            }
            if attempt >= SILENT_ATTEMPTS && LOCK_OBSERVER.get().is_some_and(|keep_waiting| !keep_waiting(wait)) {
                break;
            }
        }
        Err(Error::Locked(self.path.clone()))
    }

    /// The file names of all journals but the persistent one.
    pub fn run_names(&self) -> Result<Vec<String>> {
        let mut folder =
            Dir::openat(&self.folder, ".", SAFE_FLAGS, Mode::empty()).map_err(|cause| self.failure(cause))?;
        let names = folder.iter().flatten().filter_map(|entry| entry.file_name().to_str().ok().map(str::to_owned));
        let mut names: Vec<String> = names.filter(|name| name.starts_with("run-") && name.ends_with(".json")).collect();
        names.sort();
        Ok(names)
    }

    /// A name that no journal has.
    pub fn unused_name(&self, _: &Lock) -> Result<String> {
        let taken = self.run_names()?;
        let mut names = (0..).map(|count| format!("run-{}-{count}.json", std::process::id()));
        Ok(names.find(|name| !taken.contains(name)).expect("the names never end"))
    }

    pub fn load(&self, name: &str) -> Result<Found> {
        let mut file = match openat(&self.folder, name, SAFE_FLAGS, Mode::empty()) {
            Ok(descriptor) => File::from(descriptor),
            Err(Errno::ENOENT) => return Ok(Found::Nothing),
            Err(Errno::ELOOP | Errno::ENXIO) => return Ok(Found::Damaged),
            Err(cause) => return Err(self.failure(cause)),
        };
        let metadata = file.metadata().map_err(|cause| self.failure(cause))?;
        if !metadata.is_file() || metadata.len() > LARGEST_JOURNAL {
            return Ok(Found::Damaged);
        }
        let mut bytes = Vec::with_capacity(metadata.len() as usize);
        Read::take(&mut file, LARGEST_JOURNAL).read_to_end(&mut bytes).map_err(|cause| self.failure(cause))?;
        match Journal::parse(&bytes) {
            Ok(journal) => Ok(Found::Journal(journal, file)),
            Err(Unreadable::Damaged) => Ok(Found::Damaged),
            Err(Unreadable::Newer(version)) => Err(Error::NewerJournal { path: self.path.join(name), version }),
        }
    }

    /// Replaces the journal atomically. It has a live owner while the returned file is open.
    pub fn save(&self, lock: &Lock, name: &str, journal: &Journal) -> Result<File> {
        self.remove(lock, DRAFT)?;
        let attempt = || -> io::Result<File> {
            let flags = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL | SAFE_FLAGS;
            let mut file = File::from(openat(&self.folder, DRAFT, flags, Mode::S_IRUSR | Mode::S_IWUSR)?);
            file.set_permissions(fs::Permissions::from_mode(0o640))?;
            file.try_lock()?;
            file.write_all(&serde_json::to_vec(journal)?)?;
            renameat(&self.folder, DRAFT, &self.folder, name)?;
            Ok(file)
        };
        attempt().or_else(|cause| self.remove(lock, DRAFT).and(Err(self.failure(cause))))
    }

    /// Saves a journal without owning it, or removes its file if it is empty.
    pub fn save_or_remove(&self, lock: &Lock, name: &str, journal: &Journal) -> Result<()> {
        if journal.is_empty() { self.remove(lock, name) } else { self.save(lock, name, journal).map(drop) }
    }

    pub fn remove(&self, _: &Lock, name: &str) -> Result<()> {
        match unlinkat(&self.folder, name, UnlinkatFlags::NoRemoveDir) {
            Ok(()) | Err(Errno::ENOENT) => Ok(()),
            Err(cause) => Err(self.failure(cause)),
        }
    }

    /// Renames a damaged journal so that it is no longer read, and returns its new path.
    pub fn rename_damaged(&self, _: &Lock, name: &str) -> Result<PathBuf> {
        let renamed = format!("{name}.damaged");
        renameat(&self.folder, name, &self.folder, renamed.as_str()).map_err(|cause| self.failure(cause))?;
        Ok(self.path.join(renamed))
    }
}
