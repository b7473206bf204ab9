//! `pmuctl calibrate`.

use std::io::{self, IsTerminal};
use std::ops::ControlFlow;

use anyhow::Result;
use pmu_calibrate::{Bench, Calibration, HostBench, ModelBench, Progress, Store, calibrate};
use pmu_core::config::{Stored, calibration_key};
use pmu_core::sheet::Number;
use pmu_sim::{Activity, MemoryModel};
use pmu_view::screen::Look;

use crate::args::Format;
use crate::host::Host;
use crate::output::{Records, Sink, Value, note, show_progress};
use crate::signals::Signals;

const COLUMNS: &[&str] =
    &["quantity", "size_bytes", "nanoseconds", "cycles", "spread_percent", "error_percent", "method", "source"];
/// The simulator charges only for misses, and a chase also waits for its hits.
const SIMULATED_HIT_CYCLES: u64 = 3;

fn bench(host: &Host<'_>) -> Result<Box<dyn Bench>> {
    let Some(model) = &host.simulated else {
        if let Some(cpus) = &host.common.cpus {
            host.cpus()?;
            pmu_core::sys::process::move_to(cpus, || ())?;
        }
        return Ok(Box::new(HostBench::new()));
    };
    let (geometry, mut memory) = (model.geometry(), MemoryModel::new(model));
    let sizes = [geometry.l1d, geometry.l2].into_iter().chain(geometry.l3).map(|cache| cache.bytes);
    Ok(Box::new(ModelBench::new(model.clock(), sizes, move |address, is_store| {
        let mut activity = Activity::default();
        memory.access(address, is_store, &mut activity);
        SIMULATED_HIT_CYCLES + activity.cycles
    })))
}

/// The calibration, or `None` if a signal ended it.
fn measure(host: &Host<'_>) -> Result<Option<Calibration>> {
    let signals = Signals::catch()?;
    let is_terminal = io::stderr().is_terminal();
    let mut last_label = String::new();
    let outcome = calibrate(&mut *bench(host)?, &mut |Progress { done, total, label }| {
        let percent = 100 * done / total.max(1);
        if is_terminal {
            show_progress(&format!("{percent:3}% {label}"));
        } else if last_label.is_empty() {
            note("timing caches and TLBs; this takes under 20 s");
        }
        last_label = label.to_string();
        if signals.has_caught() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    });
    if is_terminal {
        show_progress("");
    }
    match outcome {
        Err(pmu_calibrate::Error::Interrupted) => Ok(None),
        outcome => Ok(Some(outcome?)),
    }
}

pub fn run(host: &Host<'_>) -> Result<()> {
    host.machine()?;
    let mut sink = Sink::open(host.common)?;
    let Some(calibration) = measure(host)? else { return Ok(()) };
    // Stored before it is printed, since the reader may be gone; reported after, so nothing is lost.
    let store = || {
        Ok::<_, anyhow::Error>(
            Store::new(Stored::Calibrations.own_folder()?).save(&calibration_key(&host.processor), &calibration)?,
        )
    };
    let stored = calibration.tlb_miss_cycles().map(|_| store());
    if host.common.format == Format::Table {
        sink.write(
            calibration
                .render(sink.width.unwrap_or(80), Look::from_environment(|name| std::env::var(name).ok()).unicode)
                .as_bytes(),
        )?;
    } else {
        let mut records = Records::new(host.common.format, COLUMNS);
        let real = |number: f64| Value::number(Number::Real(number));
        for row in calibration.rows() {
            records.push(&[
                Value::text(row.quantity),
                row.size_bytes.map(Value::number).into(),
                real(row.nanoseconds),
                real(row.cycles),
                row.spread_percent.map(real).into(),
                row.error_percent.map(real).into(),
                Value::text(row.method),
                Value::text(if row.simulated { "simulated" } else { "timing" }),
            ])?;
        }
        records.write_to(&mut sink)?;
        calibration.notes.iter().for_each(note);
    }
    match stored.transpose()? {
        Some(path) => note(format_args!("stored in {}", path.display())),
        None => note("noise hid the cost of a TLB miss, so nothing was stored; run it again on an idle machine"),
    }
    Ok(())
}
