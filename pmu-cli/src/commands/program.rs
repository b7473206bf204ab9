//! `pmuctl program`.

use anyhow::Result;
use pmu_core::Error;
use pmu_core::backend::Counters;
use pmu_core::backend::msr::{Request, Session, dry_run_idle};
use pmu_core::event::Kind;

use super::watch::Display;
use crate::args::{Format, Program};
use crate::failure::usage;
use crate::host::Host;
use crate::output::{Records, Sink, Value, note};
use crate::signals::Signals;

pub fn run(host: &Host<'_>, args: &Program) -> Result<()> {
    let counted = args.watching.all_events();
    if counted.is_empty() {
        return Err(usage("name at least one event, as in `pmuctl program cycles`; `pmuctl list-events` shows them"));
    }
    host.note_missing_table();
    let (config, processor) = (host.common.config(), &host.processor);
    let selection = config.selection(processor, &counted.events, &counted.groups)?;
    let named = config.selection(processor, &counted.events, &[])?.events;
    if let Some(event) = named.iter().find(|event| matches!(event.kind, Kind::Kernel(_))) {
        return Err(usage(format!(
            "the kernel counts {}, and only while pmuctl runs; use `pmuctl watch` or `pmuctl stat`",
            event.name
        )));
    }
    let cpus = host.cpus()?;
    let mut request = Request::new(&selection.events, &cpus);
    (request.stop_watchdog, request.access) = (counted.stop_watchdog, host.common.read.into());
    if args.dry_run {
        return dry_run(host, &request);
    }

    let driver = host.driver()?;
    let mut sink = Sink::open(host.common)?;
    // From here on a signal must not end the process between two writes.
    let signals = Signals::catch()?;
    let mut session = driver.program(&request)?;
    host.note_outside_cpuset();
    session.take_notices().iter().map(crate::hints::notice).for_each(note);
    if !args.watch {
        if host.processor.pmus()[0].kernel_logs_wraps() {
            note(
                "on this CPU the kernel logs a warning if a counter wraps, as one of cycles does after 16 busy hours; `pmuctl read` every half hour, or `watch`, prevents that",
            );
        }
        let records = placements(host, &session, host.common.format)?;
        session.finish()?;
        return records.write_to(&mut sink);
    }
    let table = placements(host, &session, Format::Table)?.drain(None);
    String::from_utf8_lossy(&table).lines().for_each(note);
    let display = Display { host, sink, signals };
    let counting = display.measurement(&args.watching)?.adopt(session)?;
    display.show(&args.watching, counting, None)
}

fn placements(host: &Host<'_>, session: &Session, format: Format) -> Result<Records> {
    let mut records = Records::new(format, &["event", "counters", "cpus", "source"]);
    for placement in session.placements() {
        let counters =
            if placement.counters.is_empty() { Value::text("none") } else { Value::list(placement.counters) };
        records.push(&[
            Value::text(&session.events()[placement.event]),
            counters,
            Value::text(placement.cpus.to_string()),
            Value::text(host.source()),
        ])?;
    }
    Ok(records)
}

fn dry_run(host: &Host<'_>, request: &Request<'_>) -> Result<()> {
    for event in request.events.iter().filter(|event| event.kind != Kind::Tsc) {
        let reasons = host.core_types()?.into_iter().map(|kind| event.on(kind).err()).collect::<Option<Vec<_>>>();
        reasons
            .iter()
            .flatten()
            .take(1)
            .for_each(|reason| note(format_args!("{} is unsupported: {reason}", event.name)));
    }
    let writes = match host.running().map(|_| host.driver()) {
        Some(Ok(_)) if request.stop_watchdog && host.machine()?.has_watchdog() => {
            note("the watchdog is not stopped for a dry run, so this assumes that every counter is free");
            dry_run_idle(&host.processor, request)?
        }
        Some(Ok(driver)) => driver.dry_run(request)?,
        Some(Err(error)) if !matches!(error.downcast_ref(), Some(Error::Denied(_) | Error::NoPmu(_))) => {
            return Err(error);
        }
        unreachable => {
            if unreachable.is_some() {
                note("the registers cannot be read, so this assumes that every counter is free");
            }
            dry_run_idle(&host.processor, request)?
        }
    };
    let mut records = Records::new(host.common.format, &["cpu", "msr", "value"]);
    for write in writes {
        records.push(&[Value::number(write.cpu), Value::hex(write.msr), Value::hex(write.value)])?;
    }
    records.write_to(&mut Sink::open(host.common)?)
}
