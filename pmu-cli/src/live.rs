//! Running counters, with the sheet that turns their snapshots into rows.

use std::time::Duration;

use anyhow::Result;
use pmu_core::Error;
use pmu_core::backend::msr::{Driver, Request, Session};
use pmu_core::backend::{Backend, Counters, Notice, count_cpus};
use pmu_core::cpu::CpuSet;
use pmu_core::event::Event;
use pmu_core::machine::Setting;
use pmu_core::metric::{Input, Selection};
use pmu_core::plan::Overflow;
use pmu_core::sheet::Sheet;
use pmu_core::snapshot::Snapshot;

use crate::args::{self, Counted};
use crate::host::Host;
use crate::pacer::Pacer;

/// What `watch` shows by default, most wanted first.
const OVERVIEW: [&str; 6] = ["cycles", "instructions", "l1d-misses", "llc-misses", "dtlb-misses", "branch-misses"];

const KERNEL_LOG: &str = "each turn writes registers, for which the kernel logs three lines every 30 s; to stop that, \
    write `on` to /sys/module/msr/parameters/allow_writes";

pub struct Live {
    counters: Box<dyn Counters>,
    pacer: Pacer,
    pub sheet: Sheet,
    notices: Vec<String>,
}

/// Starts counting `events` on `cpus`, with the backend that the user chose.
pub fn start_on_cpus(
    host: &Host<'_>,
    events: &[Event],
    (cpus, is_whole_machine): (&CpuSet, bool),
    overflow: Overflow,
    stop_watchdog: bool,
) -> Result<Box<dyn Counters>> {
    let mut request = Request::new(events, cpus);
    (request.overflow, request.stop_watchdog) = (overflow, stop_watchdog);
    (request.access, request.is_whole_machine) = (host.common.access(), is_whole_machine);
    let backend = match host.common.backend {
        args::Backend::Auto => Backend::Auto,
        args::Backend::Msr => Backend::Msr,
        args::Backend::Perf => Backend::Perf,
    };
    Ok(count_cpus(host.machine()?, &host.processor, &request, backend)?)
}

/// The sheet for `selection`, with the stored calibration if a metric needs it.
pub fn sheet(host: &Host<'_>, selection: &Selection, names: &[String], notices: &mut Vec<String>) -> Sheet {
    let mut sheet = Sheet::new(selection, names, &host.processor);
    let needs_it_on = |&kind: &usize| {
        let mut bindings = selection.metrics.iter().filter_map(|metric| metric.bindings.get(kind)?.as_ref());
        bindings.any(|binding| binding.inputs.contains(&Input::TlbMissCycles))
    };
    if selection.needs_calibration() && host.core_types().map_or(true, |kinds| kinds.iter().any(needs_it_on)) {
        match host.tlb_miss_cycles() {
            Ok(Some(cycles)) => sheet.tlb_miss_cycles = Some(cycles),
            Ok(None) => {
                let machine = host.simulated.map_or_else(String::new, |model| format!(" --simulate {}", model.name()));
                notices.push(format!(
                    "the estimates of TLB time need the cost of a miss; run `pmuctl calibrate{machine}` once"
                ));
            }
            Err(error) => notices.push(format!("{error:#}")),
        }
    }
    sheet
}

/// Whether the counters take turns by MSR writes that the kernel logs.
fn fills_kernel_log(host: &Host<'_>, notices: &[Notice]) -> bool {
    let is_perf = host.common.backend == args::Backend::Perf
        || notices.iter().any(|notice| matches!(notice, Notice::FellBack { .. }));
    let logs =
        || host.running().and_then(|machine| machine.setting(Setting::AllowWrites)).is_some_and(|is| is == "default");
    !is_perf && notices.iter().any(|notice| matches!(notice, Notice::Rotating { .. })) && logs()
}

/// A session on what `program` set, if that is anything and can be reached.
fn programmed(host: &Host<'_>, notices: &mut Vec<String>) -> Result<Option<Session>> {
    if host.common.backend == args::Backend::Perf {
        return Ok(None);
    }
    let mut of_sweep = Vec::new();
    let driver = Driver::open(host.machine()?.clone(), &host.processor);
    let session =
        driver.and_then(|driver| driver.attach_by(host.common.access(), host.common.cpus.as_ref(), &mut of_sweep));
    notices.extend(of_sweep.iter().map(crate::hints::notice));
    match session {
        Err(Error::NothingProgrammed(_) | Error::Denied(_)) => Ok(None),
        session => Ok(Some(session?)),
    }
}

impl Live {
    /// Counts what `counted` names; if that is nothing, what `program` set, or else an overview.
    pub fn start(host: &Host<'_>, counted: &Counted, interval: Duration) -> Result<Live> {
        let mut selection = host.selection(counted)?;
        let mut overflow = Overflow::Rotate(selection.bundles());
        let mut notices = Vec::new();
        if counted.is_empty() {
            if let Some(session) = programmed(host, &mut notices)? {
                let unused = "--stop-watchdog has no effect here: these counters were set by `program`";
                notices.extend(counted.stop_watchdog.then(|| unused.to_owned()));
                return Live::of_session(host, session, &selection, interval, notices);
            }
            let events = OVERVIEW.iter().filter_map(|name| Event::resolve(&host.processor, name).ok());
            events.into_iter().try_for_each(|event| selection.add_event(event))?;
            overflow = Overflow::Shrink;
        }
        let cpus = (&host.cpus()?, host.common.cpus.is_none());
        let counters = start_on_cpus(host, &selection.events, cpus, overflow, counted.stop_watchdog)?;
        Ok(Live::new(host, counters, &selection, interval, notices))
    }

    /// Watches counters that `program` has set.
    pub fn of_session(
        host: &Host<'_>,
        mut session: Session,
        selection: &Selection,
        interval: Duration,
        notices: Vec<String>,
    ) -> Result<Live> {
        session.begin()?;
        Ok(Live::new(host, Box::new(session), selection, interval, notices))
    }

    fn new(
        host: &Host<'_>,
        mut counters: Box<dyn Counters>,
        selection: &Selection,
        interval: Duration,
        mut notices: Vec<String>,
    ) -> Live {
        let pacer = Pacer::new(interval);
        let sheet = sheet(host, selection, counters.events(), &mut notices);
        let of_start = counters.take_notices();
        notices.extend(of_start.iter().map(crate::hints::notice));
        notices.extend(fills_kernel_log(host, &of_start).then(|| KERNEL_LOG.to_owned()));
        Live { counters, pacer, sheet, notices }
    }

    pub fn set_interval(&mut self, interval: Duration) {
        self.pacer.set_interval(interval);
    }

    /// How long until [`Self::advance`] has something to do.
    pub fn due_in(&self) -> Duration {
        self.pacer.due_in(&*self.counters)
    }

    /// Does what is due. Returns a snapshot at the end of an interval.
    pub fn advance(&mut self) -> Result<Option<Snapshot>> {
        Ok(self.pacer.advance(&mut *self.counters)?)
    }

    pub fn add_notice(&mut self, notice: String) {
        self.notices.push(notice);
    }

    pub fn take_notices(&mut self) -> Vec<String> {
        let of_counters = self.counters.take_notices().into_iter().map(|notice| crate::hints::notice(&notice));
        self.notices.drain(..).chain(of_counters).collect()
    }

    /// Stops counting and restores the registers.
    pub fn finish(&mut self) -> Result<()> {
        Ok(self.counters.finish()?)
    }
}
