//! Maps failures to exit statuses.

use std::io;

use pmu_core::ErrorKind;
use pmu_core::metric::GroupError;

/// A mistake on the command line, or a bad input file.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Usage(pub String);

/// Wraps a message as a [`Usage`] failure.
pub fn usage(message: impl ToString) -> anyhow::Error {
    Usage(message.to_string()).into()
}

/// The exit status for a class of library error.
pub fn status_of(kind: ErrorKind) -> u8 {
    match kind {
        ErrorKind::Other => 1,
        ErrorKind::Usage => 2,
        ErrorKind::NoAccess => 3,
        ErrorKind::NoPmu => 4,
        ErrorKind::Busy => 5,
    }
}

/// The exit status for any failure.
pub fn status(error: &anyhow::Error) -> u8 {
    let is_usage = error.is::<Usage>() || error.is::<GroupError>() || error.is::<event_tables::TableError>();
    let kind = error.downcast_ref::<pmu_core::Error>().map(pmu_core::Error::kind);
    status_of(kind.unwrap_or(if is_usage { ErrorKind::Usage } else { ErrorKind::Other }))
}

/// Turns a closed pipe into success, for a caller that must still return a measured program's status.
pub fn ignore_closed_pipe(error: anyhow::Error) -> anyhow::Result<()> {
    if is_closed_pipe(&error) { Ok(()) } else { Err(error) }
}

/// Whether the output's reader has exited, as `head` does. pmuctl treats that as success.
pub fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}
