//! What can go wrong. Each message names the cause and the fix.

use std::io;
use std::path::PathBuf;

use nix::errno::Errno;

use crate::backend::msr::Clash;
use crate::cpu::{Cpu, CpuSet};
use crate::event::EventError;

/// The result of anything in this crate that touches the machine.
pub type Result<T> = std::result::Result<T, Error>;

/// What a caller can do about an [`Error`].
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

/// A failure.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message documents it")]
pub enum Error {
    #[error("event {name:?}: {cause}")]
    Event { name: String, cause: EventError },
    #[error("{} is offline or does not exist; the online CPUs are {online}", cpus.phrase())]
    NoSuchCpu { cpus: CpuSet, online: CpuSet },
    #[error("{} is outside your cpuset, which is {allowed}; choose from those, or widen the cpuset", cpus.phrase())]
    OutsideCpuset { cpus: CpuSet, allowed: CpuSet },
    #[error("CPU {0} went offline")]
    Offline(Cpu),
    #[error(transparent)]
    Denied(#[from] Denial),
    #[error(transparent)]
    NoPmu(#[from] Absence),
    #[error("{0}")]
    DoesNotFit(Box<Clash>),
    #[error("nothing is programmed on {}; run `pmuctl program EVENT` first", .0.phrase())]
    NothingProgrammed(CpuSet),
    #[error("CPU {cpu} refused {value:#x} in register {msr:#x}: it lacks a bit or a register that the event needs")]
    WriteFaulted { cpu: Cpu, msr: u32, value: u64 },
    #[error("pmuctl does not write {value:#x} to register {msr:#x}: that is outside the PMU bits it is allowed")]
    NotAllowed { msr: u32, value: u64 },
    #[error("the msr device of CPU {cpu} failed: {cause}{}", fix(cause, ""))]
    Device { cpu: Cpu, cause: io::Error },
    #[error("cannot use {}: {cause}{}", path.display(), fix(cause, "; pmuctl keeps there what it must restore, so it must be a folder that you can write, and no link"))]
    State { path: PathBuf, cause: io::Error },
    #[error("{} has format version {version}, from a newer pmuctl; run `clear` with that one", path.display())]
    NewerJournal { path: PathBuf, version: u64 },
    #[error("another process holds the lock on {}; continue or end that process", .0.display())]
    Locked(PathBuf),
    #[error("cannot switch the NMI watchdog: {}{}", .0, fix(.0, "; writing /proc/sys/kernel/nmi_watchdog takes root"))]
    Watchdog(io::Error),
    #[error("cannot read the list of CPUs: {}{}", .0, fix(.0, "; mount sysfs on /sys"))]
    CpuList(io::Error),
    #[error("cannot start a thread: {0}; raise the limit on processes, or choose fewer CPUs with -C")]
    Thread(io::Error),
    #[error("the kernel refused event {name:?}: {cause}{}", fix(cause, ""))]
    PerfRefused { name: String, cause: io::Error },
    #[error("no counter is free for {0:?}; open fewer events at once")]
    NoFreeCounter(String),
    #[error("rdpmc cannot be used: {0}; see `pmuctl doctor`")]
    NoRdpmc(String),
    #[error("these counters belong to the process that opened them; after a fork, open new ones")]
    Forked,
    #[error("pmuctl does not read register {0:#x}: that is outside the PMU registers it is allowed")]
    ReadNotAllowed(u32),
    #[error("there is no process {0}")]
    NoSuchProcess(i32),
    #[error("this must run on CPU {0}, where another task leaves it no time; stop that task, or leave the CPU out")]
    Occupied(Cpu),
    #[error(
        "the kernel cannot switch the NMI watchdog while a task leaves no time on CPU {0}; do it when that has ended"
    )]
    WatchdogBlocked(Cpu),
}

/// Why the host does not let pmuctl at the counters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message documents it")]
pub enum Denial {
    #[error("there is no /dev/cpu/{0}/msr, so the msr driver is not loaded; as root, run `modprobe msr`")]
    NoDriver(Cpu),
    #[error("the file mode of /dev/cpu/{0}/msr does not let you in; run pmuctl with sudo")]
    FileMode(Cpu),
    #[error(
        "opening /dev/cpu/{0}/msr takes CAP_SYS_RAWIO, which this process lacks; give it to the container, or run `setcap cap_sys_rawio=p` on pmuctl"
    )]
    NoCapability(Cpu),
    #[error(
        "kernel lockdown, which Secure Boot turns on, forbids MSR writes even to root; use --backend perf, or boot without lockdown"
    )]
    Lockdown,
    #[error(
        "msr.allow_writes is off; as root, write `on` to /sys/module/msr/parameters/allow_writes, or use --backend perf"
    )]
    WritesOff,
    #[error("the kernel forbids MSR writes, through lockdown or msr.allow_writes=off; use --backend perf")]
    WritesBlocked,
    #[error(
        "kernel.perf_event_paranoid is {level}, and this needs {needed} or less; use sudo, or run `sysctl kernel.perf_event_paranoid={needed}` as root"
    )]
    Paranoid { level: i32, needed: i32 },
    #[error(
        "perf_event_open is not permitted here: the process belongs to another user, or a sandbox blocks the call; use sudo, or give the container CAP_PERFMON"
    )]
    PerfBlocked,
    #[error(
        "the msr driver is loaded, but there is no /dev/cpu/{0}/msr; give the container /dev/cpu, or mount devtmpfs on /dev"
    )]
    NoNode(Cpu),
}

/// How it showed that there is no working PMU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message documents it")]
pub enum Absence {
    #[error(
        "this virtual machine has no PMU; turn on its virtual PMU or use bare metal. `--simulate xeon-e5440` needs none"
    )]
    Virtual,
    #[error(
        "this CPU has no PMU that pmuctl knows of; `pmuctl info` shows what CPUID says. `--simulate xeon-e5440` needs none"
    )]
    NotAdvertised,
    #[error(
        "there is no working PMU: register {msr:#x} of CPU {cpu} faults; in a virtual machine, turn on its virtual PMU"
    )]
    Faults { cpu: Cpu, msr: u32 },
    #[error(
        "there is no working PMU: register {msr:#x} of CPU {cpu} ignores writes; in a virtual machine, turn on its virtual PMU"
    )]
    IgnoresWrites { cpu: Cpu, msr: u32 },
    #[error(
        "there is no working PMU: it takes writes and counts nothing; in a virtual machine, have the host allow its events"
    )]
    NeverCounts,
    #[error(
        "the counters cannot interrupt here, as on a CPU with no local APIC; sample cpu-clock, or boot with `lapic`"
    )]
    NoInterrupt,
}

impl Error {
    /// What a caller can do about it.
    pub fn kind(&self) -> ErrorKind {
        match self {
            Error::Event { .. } | Error::NoSuchCpu { .. } | Error::NoSuchProcess(_) => ErrorKind::Usage,
            Error::OutsideCpuset { .. } | Error::Denied(_) | Error::NoRdpmc(_) | Error::Watchdog(_) => {
                ErrorKind::NoAccess
            }
            Error::State { cause, .. } if cause.kind() == io::ErrorKind::PermissionDenied => ErrorKind::NoAccess,
            Error::NoPmu(_) => ErrorKind::NoPmu,
            Error::DoesNotFit(_)
            | Error::NoFreeCounter(_)
            | Error::Locked(_)
            | Error::Occupied(_)
            | Error::WatchdogBlocked(_) => ErrorKind::Busy,
            _ => ErrorKind::Other,
        }
    }
}

/// The fix for a shortage that can strike any system call, or else the `usual` one.
fn fix(cause: &io::Error, usual: &'static str) -> &'static str {
    match errno(cause) {
        Errno::EMFILE => "; raise `ulimit -n`",
        Errno::ENFILE => "; raise fs.file-max",
        Errno::ENOMEM => "; free some memory",
        Errno::EAGAIN => "; raise the limit on processes",
        Errno::ENOSPC | Errno::EDQUOT if !usual.is_empty() => "; free some space there",
        _ => usual,
    }
}

pub(crate) fn errno(error: &io::Error) -> Errno {
    Errno::from_raw(error.raw_os_error().unwrap_or(0))
}
