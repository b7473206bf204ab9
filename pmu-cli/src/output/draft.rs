//! A file that replaces its old content only once there is something to put there.

use std::fs::{self, File, Metadata, Permissions};
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use nix::sys::stat::{FileStat, fstat};
use tempfile::TempPath;

pub struct Draft {
    path: PathBuf,
    /// Absent for a device or a link, which is written in place.
    temporary: Option<TempPath>,
}

impl Draft {
    /// Opens a file beside `path`, or `path` itself with its content still in it. A new file gets `mode`.
    pub fn create(path: &Path, mode: u32) -> io::Result<(File, Draft)> {
        if fs::symlink_metadata(path).is_ok_and(|file| !file.is_file()) {
            let file = File::options().write(true).create(true).truncate(false).mode(mode).open(path)?;
            return Ok((file, Draft { path: path.to_owned(), temporary: None }));
        }
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        folder.metadata()?;
        let draft = tempfile::Builder::new().permissions(Permissions::from_mode(mode)).tempfile_in(folder);
        // Its own error would name the temporary file.
        let (file, temporary) = draft.map_err(|error| io::Error::from(error.kind()))?.into_parts();
        Ok((file, Draft { path: path.to_owned(), temporary: Some(temporary) }))
    }

    /// Whether the file is written beside its destination, and not in place.
    pub fn is_temporary(&self) -> bool {
        self.temporary.is_some()
    }

    /// Empties `file` if it is a regular file behind a link. Call it before writing.
    pub fn begin(&self, file: &File) -> io::Result<()> {
        if self.temporary.is_none() && file.metadata()?.is_file() { file.set_len(0) } else { Ok(()) }
    }

    /// Moves any earlier content to the same name with `.old` appended.
    pub fn keep_old(&self) -> io::Result<()> {
        if self.temporary.is_none() || !fs::metadata(&self.path).is_ok_and(|file| file.len() > 0) {
            return Ok(());
        }
        let mut old = self.path.as_os_str().to_owned();
        old.push(".old");
        fs::rename(&self.path, old)
    }

    /// Gives the file its name.
    pub fn publish(self) -> io::Result<()> {
        self.temporary.map_or(Ok(()), |temporary| Ok(temporary.persist(self.path)?))
    }
}

/// Whether `file` is the pipe or regular file that standard output goes to.
pub fn is_standard_output(file: &Metadata) -> bool {
    let is_same = |output: FileStat| (output.st_dev, output.st_ino) == (file.dev() as _, file.ino() as _);
    !file.file_type().is_char_device() && fstat(io::stdout()).is_ok_and(is_same)
}
