//! The limit on open descriptors.

use std::io;

use nix::errno::Errno;
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use crate::error::errno;

/// Runs `open`, and again with the soft limit raised if that is in the way.
pub(crate) fn with_more_descriptors<T>(open: impl Fn() -> io::Result<T>) -> io::Result<T> {
    open().or_else(|error| {
        if errno(&error) != Errno::EMFILE {
            return Err(error);
        }
        let (_, hard) = getrlimit(Resource::RLIMIT_NOFILE).or(Err(error))?;
        setrlimit(Resource::RLIMIT_NOFILE, hard, hard)?;
        open()
    })
}
