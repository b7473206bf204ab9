//! How the measured command ended: as pmuctl's exit status, and in words.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use nix::sys::signal::Signal;
use pmu_core::Error;
use pmu_core::measure::MeasureError;

/// The exit status, or 128 and the signal.
fn code(exit: ExitStatus) -> u8 {
    exit.code().or(exit.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8
}

/// The first exit status that is not 0.
pub fn status(exits: &[ExitStatus]) -> u8 {
    exits.iter().map(|&exit| code(exit)).find(|&status| status != 0).unwrap_or(0)
}

/// The status that a shell gives, if `error` is that the command could not be started.
pub fn status_of_launch(error: &anyhow::Error) -> Option<u8> {
    let Error::Measure(MeasureError::CannotRun { cause, .. }) = error.downcast_ref()? else { return None };
    Some(if cause.kind() == io::ErrorKind::NotFound { 127 } else { 126 })
}

/// A sentence for each way in which runs failed. One run's exit status is pmuctl's own, and gets
/// none unless `names_status`.
pub fn warnings(exits: &[ExitStatus], names_status: bool) -> Vec<String> {
    let mut failed: Vec<ExitStatus> = exits.iter().copied().filter(|exit| !exit.success()).collect();
    failed.sort_by_key(|exit| exit.into_raw());
    let describe = |alike: &[ExitStatus]| {
        let what = match alike[0].signal() {
            Some(number) => {
                format!("died of {}", Signal::try_from(number).map_or(format!("signal {number}"), |it| it.to_string()))
            }
            None if names_status || exits.len() > 1 => format!("ended with status {}", code(alike[0])),
            None => return None,
        };
        let runs = if exits.len() > 1 { format!(" in {} of {} runs", alike.len(), exits.len()) } else { String::new() };
        Some(format!("the command {what}{runs}"))
    };
    failed.chunk_by(|&left, &right| code(left) == code(right)).filter_map(describe).collect()
}
