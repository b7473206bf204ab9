//! The folder of journals.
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
use nix::sys::stat::{Mode, major, minor};
use nix::unistd::{UnlinkatFlags, geteuid, unlinkat};

use super::journal::{Journal, Unreadable};
use crate::error::{Error, Result};

/// The journal of what `program` has set.
pub(super) const STANDING: &str = "program.json";
const DRAFT: &str = "draft";
const LARGEST_JOURNAL: u64 = 256 << 20;
const LOCK_ATTEMPTS: u32 = 2_000;
/// Ordinary runs hold the lock for fewer attempts than this.
const SILENT_ATTEMPTS: u32 = 100;
const LOCK_PAUSE: Duration = Duration::from_millis(5);
const SAFELY: OFlag = OFlag::O_NOFOLLOW.union(OFlag::O_CLOEXEC).union(OFlag::O_NONBLOCK);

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

/// Has every such wait of this process ask `goes_on`, each few milliseconds, whether to go on. It
/// ends after 10 s regardless. Only the first call has an effect.
pub fn on_lock_wait(goes_on: fn(LockWait) -> bool) {
    LOCK_OBSERVER.get_or_init(|| goes_on);
}

/// The process with a lock on a file, from lines such as `1: FLOCK ADVISORY WRITE 71 00:1a:42 0 EOF`.
fn holder(locks: &str, device: u64, inode: u64) -> Option<u32> {
    let file = format!("{:02x}:{:02x}:{inode}", major(device), minor(device));
    locks.lines().find_map(|line| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [_, "FLOCK", _, _, pid, locked, ..] if locked == file => pid.parse().ok().filter(|&pid| pid != 0),
        _ => None,
    })
}

pub(super) struct Store {
    path: PathBuf,
    folder: File,
}

/// Keeps other runs from planning and from changing journals, until it is dropped.
pub(super) struct Lock {
    _folder: File,
}

/// What a name in the folder holds.
pub(super) enum Found {
    Nothing,
    Damaged,
    Journal(Journal, File),
}

/// Whether the process that saved this journal still holds it open. The kernel drops the lock
/// when that process dies, which a process id, reused or from another namespace, cannot tell.
pub(super) fn has_live_owner(file: &File) -> bool {
    file.try_lock_shared().is_err()
}

/// Whether the file has been replaced or removed since it was opened.
pub(super) fn is_stale(file: &File) -> bool {
    file.metadata().map_or(true, |metadata| metadata.nlink() == 0)
}

impl Store {
    /// Opens the folder, which it makes if it is missing.
    pub fn open(path: PathBuf) -> Result<Store> {
        let attempt = || {
            match fs::DirBuilder::new().mode(0o700).create(&path) {
                Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error),
                _ => {}
            }
            let folder = File::from(open(&path, OFlag::O_DIRECTORY | SAFELY, Mode::empty())?);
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
        let folder = openat(&self.folder, ".", SAFELY, Mode::empty());
        let folder = File::from(folder.map_err(|cause| self.failure(cause))?);
        // Polling, because a stopped process may hold the lock and signals may be blocked.
        let mut wait = LockWait { holder: None, is_new: false };
        for attempt in 0..LOCK_ATTEMPTS {
            match folder.try_lock() {
                Ok(()) => return Ok(Lock { _folder: folder }),
                Err(TryLockError::WouldBlock) => std::thread::sleep(LOCK_PAUSE),
                Err(TryLockError::Error(cause)) => return Err(self.failure(cause)),
            }
            wait.is_new = attempt == SILENT_ATTEMPTS;
            if wait.is_new {
                let known = fs::read_to_string("/proc/locks").ok().zip(folder.metadata().ok());
                wait.holder = known.and_then(|(locks, folder)| holder(&locks, folder.dev(), folder.ino()));
            }
            if attempt >= SILENT_ATTEMPTS && LOCK_OBSERVER.get().is_some_and(|goes_on| !goes_on(wait)) {
                break;
            }
        }
        Err(Error::Locked(self.path.clone()))
    }

    /// The journals of temporary runs.
    pub fn run_names(&self) -> Result<Vec<String>> {
        let mut folder = Dir::openat(&self.folder, ".", SAFELY, Mode::empty()).map_err(|cause| self.failure(cause))?;
        let names = folder.iter().flatten().filter_map(|entry| entry.file_name().to_str().ok().map(str::to_owned));
        let mut names: Vec<String> = names.filter(|name| name.starts_with("run-") && name.ends_with(".json")).collect();
        names.sort();
        Ok(names)
    }

    /// A name that no journal has.
    pub fn fresh_name(&self, _: &Lock) -> Result<String> {
        let taken = self.run_names()?;
        let mut names = (0..).map(|count| format!("run-{}-{count}.json", std::process::id()));
        Ok(names.find(|name| !taken.contains(name)).expect("the names never end"))
    }

    pub fn load(&self, name: &str) -> Result<Found> {
        let mut file = match openat(&self.folder, name, SAFELY, Mode::empty()) {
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

    /// Replaces the journal in one step. It has a live owner while the returned file is open.
    pub fn save(&self, lock: &Lock, name: &str, journal: &Journal) -> Result<File> {
        self.remove(lock, DRAFT)?;
        let attempt = || -> io::Result<File> {
            let flags = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL | SAFELY;
            let mut file = File::from(openat(&self.folder, DRAFT, flags, Mode::S_IRUSR | Mode::S_IWUSR)?);
            file.set_permissions(fs::Permissions::from_mode(0o640))?;
            file.try_lock()?;
            file.write_all(&journal.to_bytes()?)?;
            renameat(&self.folder, DRAFT, &self.folder, name)?;
            Ok(file)
        };
        attempt().or_else(|cause| self.remove(lock, DRAFT).and(Err(self.failure(cause))))
    }

    /// Saves a journal that no process owns, or removes it if nothing is left in it.
    pub fn leave(&self, lock: &Lock, name: &str, journal: &Journal) -> Result<()> {
        if journal.is_empty() { self.remove(lock, name) } else { self.save(lock, name, journal).map(drop) }
    }

    pub fn remove(&self, _: &Lock, name: &str) -> Result<()> {
        match unlinkat(&self.folder, name, UnlinkatFlags::NoRemoveDir) {
            Ok(()) | Err(Errno::ENOENT) => Ok(()),
            Err(cause) => Err(self.failure(cause)),
        }
    }

    /// Moves a damaged journal out of the way, and says where to.
    pub fn set_aside(&self, _: &Lock, name: &str) -> Result<PathBuf> {
        let aside = format!("{name}.damaged");
        renameat(&self.folder, name, &self.folder, aside.as_str()).map_err(|cause| self.failure(cause))?;
        Ok(self.path.join(aside))
    }
}
