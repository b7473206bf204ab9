//! Starts the command that is measured, and notices when a process ends.

use std::ffi::OsString;
use std::fs;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, ExitStatus};

use anyhow::Result;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use pmu_core::Linux;
use pmu_core::cpu::CpuSet;
use pmu_core::machine::Machine;
use pmu_core::sys::confine;

use crate::placement::move_to;
use crate::signals::Signals;

/// The command could not be started.
#[derive(Debug, thiserror::Error)]
#[error("cannot run {program:?}: {cause}")]
pub struct CannotRun {
    program: OsString,
    cause: io::Error,
}

impl CannotRun {
    /// The status that a shell gives.
    pub fn status(&self) -> u8 {
        if self.cause.kind() == io::ErrorKind::NotFound { 127 } else { 126 }
    }
}

/// How a command ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Ending(ExitStatus);

impl Ending {
    /// Its exit status, or 128 and its signal.
    pub fn status(self) -> u8 {
        self.0.code().or(self.0.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8
    }
}

/// What the reader of counts must know of how these runs ended. One run's exit status is pmuctl's
/// own, and needs no words.
pub fn mishaps(endings: &[Ending]) -> Vec<String> {
    let mut distinct: Vec<Ending> = endings.iter().copied().filter(|ending| !ending.0.success()).collect();
    distinct.sort_by_key(|ending| ending.0.into_raw());
    let describe = |alike: &[Ending]| {
        let what = match alike[0].0.signal() {
            Some(signal) => format!(
                "died of {}",
                Signal::try_from(signal).map_or(format!("signal {signal}"), |signal| signal.to_string())
            ),
            None if endings.len() > 1 => format!("ended with status {}", alike[0].status()),
            None => return None,
        };
        let runs =
            if endings.len() > 1 { format!(" in {} of {} runs", alike.len(), endings.len()) } else { String::new() };
        Some(format!("the command {what}{runs}"))
    };
    distinct.chunk_by(|left, right| left.status() == right.status()).filter_map(describe).collect()
}

/// The first exit status that is not 0.
pub fn status_of(endings: &[Ending]) -> u8 {
    endings.iter().map(|ending| ending.status()).find(|&status| status != 0).unwrap_or(0)
}

/// A command that is running. It is waited for even when measuring fails.
pub struct Launched(Child);

/// Starts `words`, on `pin` if given. It inherits no descriptor of pmuctl's and no capability.
pub fn launch(words: &[OsString], pin: Option<&CpuSet>, variables: &[(&str, OsString)]) -> Result<Launched> {
    // Only ambient capabilities survive an exec. Kernels without them have nothing to clear.
    let _ = caps::clear(None, caps::CapSet::Ambient);
    let spawn = || Command::new(&words[0]).args(&words[1..]).envs(variables.iter().cloned()).spawn();
    let child = match pin {
        None => spawn(),
        Some(cpus) => {
            let own = Linux::new().allowed_cpus()?;
            // The child takes over this thread's affinity, so it never runs anywhere else.
            let child = move_to(cpus, spawn);
            confine(0, own.iter())?;
            child?
        }
    };
    Ok(Launched(child.map_err(|cause| CannotRun { program: words[0].clone(), cause })?))
}

impl Launched {
    /// Passes on any signal that came, and notes that. Returns how it ended, once it has.
    pub fn follow(&mut self, signals: &Signals, was_interrupted: &mut bool) -> io::Result<Option<Ending>> {
        let (signal, ending) = (signals.take(), self.0.try_wait()?.map(Ending));
        *was_interrupted |= signal.is_some();
        if let (None, Some(signal)) = (ending, signal) {
            self.forward(signal);
        }
        Ok(ending)
    }

    /// Passes on a signal that pmuctl got, unless the terminal has sent it to both.
    fn forward(&self, signal: Signal) {
        let is_in_foreground = || {
            fs::File::open("/dev/tty")
                .is_ok_and(|terminal| nix::unistd::tcgetpgrp(terminal) == Ok(nix::unistd::getpgrp()))
        };
        if !(matches!(signal, Signal::SIGINT | Signal::SIGQUIT) && is_in_foreground()) {
            // It may have ended already.
            let _ = kill(Pid::from_raw(self.0.id() as i32), signal);
        }
    }
}

impl Drop for Launched {
    fn drop(&mut self) {
        // The failure that led here is the one to report.
        let _ = self.0.wait();
    }
}

/// Whether a process that is not our child has ended.
pub fn has_ended(pid: i32) -> bool {
    let Ok(stat) = fs::read_to_string(format!("/proc/{pid}/stat")) else { return true };
    // The state follows the name. A zombie with other threads left is still running.
    let is_zombie = stat.rsplit_once(") ").is_some_and(|(_, rest)| rest.starts_with(['Z', 'X']));
    is_zombie && fs::read_dir(format!("/proc/{pid}/task")).map_or(true, |tasks| tasks.count() <= 1)
}
