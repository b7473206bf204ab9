//! The checks that only read the host's settings. `open_error` is why the msr driver did not open.

use super::Finding;
use crate::cpu::Processor;
use crate::error::{Denial, Error, Result};
use crate::machine::{Machine, RdpmcRefusal, Setting};
use crate::pmu::Pmu;

const UNREADABLE: &str = "the setting is absent or unreadable";

pub(super) fn pmu(processor: &Processor, open_error: Option<&Error>) -> Finding {
    if let Some(error @ Error::NoPmu(_)) = open_error {
        return Finding::failure(error);
    }
    let describe = |pmu: &Pmu| {
        let (general, fixed, width) = (pmu.general_counters(), pmu.fixed_counters(), pmu.counter_width());
        format!("{general} general and {fixed} fixed counters of {width} bits")
    };
    let counters: Vec<String> = processor.pmus().iter().map(describe).collect();
    Finding::ok(format!("{}: {}", processor.pmus()[0].microarchitecture, counters.join("; ")))
}

pub(super) fn hypervisor(processor: &Processor) -> Finding {
    if processor.identity().hypervisor {
        Finding::warning("this is a virtual machine: each access traps, and the host may filter events")
    } else {
        Finding::ok("none")
    }
}

pub(super) fn driver(open_error: Option<&Error>) -> Finding {
    match open_error {
        Some(error @ Error::Denied(Denial::NoDriver(_) | Denial::NoNode(_))) => Finding::failure(error),
        _ => Finding::ok("the msr driver is loaded"),
    }
}

pub(super) fn permissions(open_error: Option<&Error>) -> Finding {
    match open_error {
        Some(Error::Denied(Denial::NoDriver(_) | Denial::NoNode(_))) => Finding::skipped("there is no device to open"),
        Some(Error::NoPmu(_)) | None => Finding::ok("the msr devices open"),
        Some(error) => Finding::failure(error),
    }
}

/// `ban` is why the kernel forbids MSR writes, if it does.
pub(super) fn lockdown(machine: &dyn Machine, ban: Option<Denial>) -> Finding {
    if ban == Some(Denial::Lockdown) {
        Finding::failure(&Denial::Lockdown.into())
    } else if machine.setting(Setting::Lockdown).is_some() {
        Finding::ok("off")
    } else {
        Finding::skipped(UNREADABLE)
    }
}

pub(super) fn allow_writes(machine: &dyn Machine) -> Finding {
    match machine.setting(Setting::AllowWrites).as_deref() {
        Some("off") => Finding::failure(&Denial::WritesOff.into()),
        Some("default") => Finding::warning("MSR writes are allowed, and the kernel logs them")
            .hint("silence-log", "to silence the log, write `on` to /sys/module/msr/parameters/allow_writes"),
        Some(_) => Finding::ok("MSR writes are allowed"),
        None => Finding::skipped(UNREADABLE),
    }
}

pub(super) fn taint() -> Finding {
    Finding::warning("any MSR write taints the kernel with `S` until it reboots")
        .hint("avoid-taint", "where that matters, use the perf backend")
}

pub(super) fn rdpmc(machine: &dyn Machine) -> Finding {
    match machine.setting(Setting::Rdpmc).as_deref() {
        Some("0") => {
            Finding::warning(format!("{}, so counters are read through the msr device", RdpmcRefusal::SwitchedOff))
                .hint("enable-rdpmc", "write 1 to /sys/bus/event_source/devices/cpu/rdpmc (cpu_core on a hybrid)")
        }
        Some(value) => Finding::ok(format!("the setting is {value}")),
        None => Finding::skipped("the setting is absent, or only root may read it"),
    }
}

pub(super) fn perf_event_paranoid(machine: &dyn Machine) -> Finding {
    match machine.setting(Setting::PerfEventParanoid).and_then(|level| level.parse::<i32>().ok()) {
        None => Finding::warning("the kernel has no perf events, so neither the perf backend nor rdpmc works"),
        Some(level @ 3..) => Finding::warning(format!("{level}: only root can count a process"))
            .hint("lower-paranoid", "sysctl kernel.perf_event_paranoid=2"),
        Some(2) => Finding::ok("2: users can count their own processes, in user mode"),
        Some(1) => Finding::ok("1: users can count their own processes"),
        Some(level) => Finding::ok(format!("{level}: users can count whole CPUs")),
    }
}

pub(super) fn watchdog(holds_a_counter: bool) -> Finding {
    if holds_a_counter {
        Finding::warning("the NMI watchdog holds one counter on each CPU")
            .hint("stop-watchdog-if-needed", "stop the watchdog when you need that counter")
    } else {
        Finding::ok("the NMI watchdog holds no counter")
    }
}

pub(super) fn cpuset(machine: &dyn Machine) -> Result<Finding> {
    let online = machine.online_cpus().map_err(Error::CpuList)?;
    let outside = online.without(&machine.cpuset().map_err(Error::CpuList)?);
    Ok(if outside.is_empty() {
        Finding::ok(format!("every online CPU ({online}) is allowed"))
    } else {
        Finding::warning(format!("{} is outside your cpuset", outside.phrase()))
            .hint("widen-cpuset", "widen the cpuset to count there")
    })
}
