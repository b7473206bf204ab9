//! `pmuctl read`.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::Result;
use pmu_core::backend::Counters;
use pmu_core::metric::Selection;
use pmu_core::sheet::{Sheet, Subject};

use crate::host::Host;
use crate::output::{CountWriter, Counts, Sink, note};

pub fn run(host: &Host<'_>) -> Result<()> {
    let mut notices = Vec::new();
    let session = host.driver()?.attach_by(host.common.access(), host.common.cpus.as_ref(), &mut notices);
    notices.iter().map(crate::hints::notice).for_each(note);
    let mut session = session?;
    let snapshot = session.totals()?;
    session.finish()?;
    session.take_notices().iter().map(crate::hints::notice).for_each(note);

    let sheet = Sheet::new(&Selection::default(), session.events(), &host.processor);
    // CPUs can be programmed at different times.
    let since: HashMap<_, _> =
        snapshot.readings.iter().map(|reading| (reading.cpu, Duration::from_nanos(reading.tally.enabled))).collect();
    let longest = since.values().copied().max().unwrap_or(snapshot.time);
    let time_of = |subject| if let Subject::Cpu(cpu) = subject { since[&Some(cpu)] } else { longest };
    Sink::open(host.common)?
        .write(&CountWriter::new(host.common).format_timed(&Counts::per_cpu(&sheet, &snapshot), time_of)?)
}
