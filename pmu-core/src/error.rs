//! The library's errors. `Display` gives the cause, and `hint` gives the fix.

use std::io;
use std::path::PathBuf;

use event_tables::TableError;
use nix::errno::Errno;

use crate::backend::msr::Clash;
use crate::cpu::{Cpu, CpuSet};
use crate::event::EventError;
use crate::hint::Hint;
use crate::measure::MeasureError;
use crate::metric::GroupError;
use crate::run::RunFileError;

/// The result of anything in this crate that touches the machine.
pub type Result<T> = std::result::Result<T, Error>;

/// The class of an [`Error`], from which a caller can choose its response or exit status.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// The request is wrong: an unknown event or CPU, or a bad file.
    Usage,
    /// The host forbids it: driver, permissions, lockdown or cpuset.
    NoAccess,
    /// There is no working PMU.
    NoPmu,
    /// The counters are busy, or the events do not fit.
    Busy,
    /// Anything else.
    Other,
}

/// A failure. `Display` gives its cause, [`Error::hint`] its fix, and [`Error::with_hint`] both.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message documents it")]
pub enum Error {
    #[error("event {name:?}: {cause}")]
    Event { name: String, cause: EventError },
    #[error("{} is offline or does not exist; the online CPUs are {online}", cpus.phrase())]
    NoSuchCpu { cpus: CpuSet, online: CpuSet },
    #[error("{} is outside your cpuset, which is {allowed}", cpus.phrase())]
    OutsideCpuset { cpus: CpuSet, allowed: CpuSet },
    #[error("CPU {0} went offline")]
    Offline(Cpu),
    #[error(transparent)]
    Denied(#[from] Denial),
    #[error(transparent)]
    NoPmu(#[from] Absence),
    #[error("{0}")]
    DoesNotFit(Box<Clash>),
    #[error("nothing is programmed on {}", .0.phrase())]
    NothingProgrammed(CpuSet),
    #[error("CPU {cpu} refused {value:#x} in register {msr:#x}: it lacks a bit or a register that the event needs")]
    WriteFaulted { cpu: Cpu, msr: u32, value: u64 },
    #[error("pmuctl does not write {value:#x} to register {msr:#x}: that is outside the PMU bits it is allowed")]
    NotAllowed { msr: u32, value: u64 },
    #[error("the msr device of CPU {cpu} failed: {cause}")]
    Device { cpu: Cpu, cause: io::Error },
    #[error("cannot use {}: {cause}", path.display())]
    State { path: PathBuf, cause: io::Error },
    #[error("{} has format version {version}, from a newer pmuctl", path.display())]
    NewerJournal { path: PathBuf, version: u64 },
    #[error("another process holds the lock on {}", .0.display())]
    Locked(PathBuf),
    #[error("cannot switch the NMI watchdog: {0}")]
    Watchdog(io::Error),
    #[error("cannot read the list of CPUs: {0}")]
    CpuList(io::Error),
    #[error("cannot start a thread: {0}")]
    Thread(io::Error),
    #[error("the kernel refused event {name:?}: {cause}")]
    PerfRefused { name: String, cause: io::Error },
    #[error("no counter is free for {0:?}")]
    NoFreeCounter(String),
    #[error("rdpmc cannot be used: {0}")]
    NoRdpmc(String),
    #[error("these counters belong to the process that opened them")]
    Forked,
    #[error("pmuctl does not read register {0:#x}: that is outside the PMU registers it is allowed")]
    ReadNotAllowed(u32),
    #[error("there is no process {0}")]
    NoSuchProcess(i32),
    #[error("this must run on CPU {0}, where another task leaves it no time")]
    Occupied(Cpu),
    #[error("the kernel cannot switch the NMI watchdog while a task leaves no time on CPU {0}")]
    WatchdogBlocked(Cpu),
    #[error(transparent)]
    Measure(#[from] MeasureError),
    #[error(transparent)]
    Table(Box<TableError>),
    #[error(transparent)]
    Group(Box<GroupError>),
    #[error(transparent)]
    RunFile(#[from] RunFileError),
}

impl From<TableError> for Error {
    fn from(error: TableError) -> Error {
        Error::Table(error.into())
    }
}

impl From<GroupError> for Error {
    fn from(error: GroupError) -> Error {
        Error::Group(error.into())
    }
}

/// Why access to the counters is denied.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[doc(alias = "AccessDenied", alias = "PermissionDenied")]
#[allow(missing_docs, reason = "each variant's message documents it")]
pub enum Denial {
    #[error("there is no /dev/cpu/{0}/msr, so the msr driver is not loaded")]
    NoDriver(Cpu),
    #[error("the file mode of /dev/cpu/{0}/msr does not let you in")]
    FileMode(Cpu),
    #[error("opening /dev/cpu/{0}/msr takes CAP_SYS_RAWIO, which this process lacks")]
    NoCapability(Cpu),
    #[error("kernel lockdown, which Secure Boot turns on, forbids MSR writes even to root")]
    Lockdown,
    #[error("msr.allow_writes is off")]
    WritesOff,
    #[error("the kernel forbids MSR writes, through lockdown or msr.allow_writes=off")]
    WritesBlocked,
    #[error("kernel.perf_event_paranoid is {level}, and this needs {needed} or less")]
    Paranoid { level: i32, needed: i32 },
    #[error("perf_event_open is not permitted here: the process belongs to another user, or a sandbox blocks the call")]
    PerfBlocked,
    #[error("the msr driver is loaded, but there is no /dev/cpu/{0}/msr")]
    NoNode(Cpu),
}

/// Why the machine is taken to have no working PMU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[doc(alias = "NoPmuReason")]
#[allow(missing_docs, reason = "each variant's message documents it")]
pub enum Absence {
    #[error("this virtual machine has no PMU")]
    Virtual,
    #[error("this CPU has no PMU that pmuctl knows of")]
    NotAdvertised,
    #[error("there is no working PMU: register {msr:#x} of CPU {cpu} faults")]
    Faults { cpu: Cpu, msr: u32 },
    #[error("there is no working PMU: register {msr:#x} of CPU {cpu} ignores writes")]
    IgnoresWrites { cpu: Cpu, msr: u32 },
    #[error("there is no working PMU: it takes writes and counts nothing")]
    NeverCounts,
    #[error("the counters cannot interrupt here, as on a CPU with no local APIC")]
    NoInterrupt,
}

impl Error {
    /// The class of the error.
    pub fn kind(&self) -> ErrorKind {
        match self {
            Error::Event { .. } | Error::NoSuchCpu { .. } | Error::NoSuchProcess(_) => ErrorKind::Usage,
            Error::OutsideCpuset { .. } | Error::Denied(_) | Error::NoRdpmc(_) | Error::Watchdog(_) => {
                ErrorKind::NoAccess
            }
            Error::State { cause, .. } if cause.kind() == io::ErrorKind::PermissionDenied => ErrorKind::NoAccess,
            Error::Table(_) | Error::Group(_) | Error::RunFile(_) => ErrorKind::Usage,
            Error::Measure(error) => error.kind(),
            Error::NoPmu(_) => ErrorKind::NoPmu,
            Error::DoesNotFit(_)
            | Error::NoFreeCounter(_)
            | Error::Locked(_)
            | Error::Occupied(_)
            | Error::WatchdogBlocked(_) => ErrorKind::Busy,
            _ => ErrorKind::Other,
        }
    }

    /// How to fix it, if that is known.
    pub fn hint(&self) -> Option<Hint> {
        let hint = |id, text: &'static str| Some(Hint::new(id, text));
        match self {
            Error::Event { cause, .. } => cause.hint(),
            Error::Denied(denial) => Some(denial.hint()),
            Error::NoPmu(absence) => Some(absence.hint()),
            Error::DoesNotFit(clash) => clash.hint(),
            Error::Measure(error) => error.hint(),
            Error::Group(error) => error.hint(),
            Error::OutsideCpuset { .. } => hint("choose-from-cpuset", "choose from those, or widen the cpuset"),
            Error::NothingProgrammed(_) => hint("program-first", "program the counters first"),
            Error::Device { cause, .. } | Error::PerfRefused { cause, .. } => resource_hint(cause),
            Error::State { cause, .. } => resource_hint(cause).or_else(|| Some(state_folder_hint(cause))),
            Error::NewerJournal { .. } => hint("clear-with-newer", "clear the counters with that one"),
            Error::Locked(_) => hint("end-lock-holder", "continue or end that process"),
            Error::Watchdog(cause) => resource_hint(cause)
                .or_else(|| hint("watchdog-needs-root", "writing /proc/sys/kernel/nmi_watchdog takes root")),
            Error::CpuList(cause) => resource_hint(cause).or_else(|| hint("mount-sysfs", "mount sysfs on /sys")),
            Error::Thread(_) => hint("fewer-cpus", "raise the limit on processes, or choose fewer CPUs"),
            Error::NoFreeCounter(_) => hint("fewer-events", "open fewer events at once"),
            Error::NoRdpmc(_) => {
                hint("diagnose", "check /sys/bus/event_source/devices/cpu/rdpmc and kernel.perf_event_paranoid")
            }
            Error::Forked => hint("reopen", "after a fork, open new ones"),
            Error::Occupied(_) => hint("stop-task", "stop that task, or leave the CPU out"),
            Error::WatchdogBlocked(_) => hint("wait-for-task", "do it when that has ended"),
            Error::NoSuchCpu { .. }
            | Error::Table(_)
            | Error::RunFile(_)
            | Error::Offline(_)
            | Error::WriteFaulted { .. }
            | Error::NotAllowed { .. }
            | Error::ReadNotAllowed(_)
            | Error::NoSuchProcess(_) => None,
        }
    }

    /// The cause and the fix, as one message for a person.
    pub fn with_hint(&self) -> String {
        self.hint().map_or_else(|| self.to_string(), |hint| hint.after(self))
    }
}

impl Denial {
    fn hint(self) -> Hint {
        match self {
            Denial::NoDriver(_) => Hint::new("load-driver", "as root, run `modprobe msr`"),
            Denial::FileMode(_) => Hint::new("use-sudo", "run the program with sudo"),
            Denial::NoCapability(_) => {
                Hint::new("give-rawio", "give it to the container, or run `setcap cap_sys_rawio=p` on the program")
            }
            Denial::Lockdown => Hint::new("avoid-lockdown", "use the perf backend, or boot without lockdown"),
            Denial::WritesOff => Hint::new(
                "allow-writes",
                "as root, write `on` to /sys/module/msr/parameters/allow_writes, or use the perf backend",
            ),
            Denial::WritesBlocked => Hint::new("use-perf", "use the perf backend"),
            Denial::Paranoid { needed, .. } => Hint::new(
                "lower-paranoid",
                format!("use sudo, or run `sysctl kernel.perf_event_paranoid={needed}` as root"),
            ),
            Denial::PerfBlocked => Hint::new("give-perfmon", "use sudo, or give the container CAP_PERFMON"),
            Denial::NoNode(_) => Hint::new("mount-devices", "give the container /dev/cpu, or mount devtmpfs on /dev"),
        }
    }
}

impl Absence {
    fn hint(self) -> Hint {
        match self {
            Absence::Virtual => Hint::new("use-bare-metal", "turn on its virtual PMU or use bare metal"),
            Absence::NotAdvertised => Hint::new("check-cpuid", "check what CPUID says of the PMU"),
            Absence::Faults { .. } | Absence::IgnoresWrites { .. } => {
                Hint::new("enable-virtual-pmu", "in a virtual machine, turn on its virtual PMU")
            }
            Absence::NeverCounts => Hint::new("allow-events", "in a virtual machine, have the host allow its events"),
            Absence::NoInterrupt => Hint::new("sample-clock", "sample cpu-clock, or boot with `lapic`"),
        }
    }
}

/// The fix for an exhausted resource, which can fail any system call.
fn resource_hint(cause: &io::Error) -> Option<Hint> {
    match errno(cause) {
        Errno::EMFILE => Some(Hint::new("raise-file-limit", "raise `ulimit -n`")),
        Errno::ENFILE => Some(Hint::new("raise-file-max", "raise fs.file-max")),
        Errno::ENOMEM => Some(Hint::new("free-memory", "free some memory")),
        Errno::EAGAIN => Some(Hint::new("raise-process-limit", "raise the limit on processes")),
        _ => None,
    }
}

/// The fix for a failure in the folder that holds the journals.
fn state_folder_hint(cause: &io::Error) -> Hint {
    match errno(cause) {
        Errno::ENOSPC | Errno::EDQUOT => Hint::new("free-space", "free some space there"),
        _ => Hint::new(
            "writable-folder",
            "pmuctl keeps there what it must restore, so it must be a folder that you can write, and no link",
        ),
    }
}

pub(crate) fn errno(error: &io::Error) -> Errno {
    Errno::from_raw(error.raw_os_error().unwrap_or(0))
}
