//! `pmuctl doctor`.

use anyhow::Result;
use pmu_core::diagnose::{Check, Outcome, diagnose};

use crate::args::Format;
use crate::failure::status_of;
use crate::hints;
use crate::host::Host;
use crate::output::{Records, Sink, Value};
use crate::signals::Signals;

const COLUMNS: &[&str] = &["check", "result", "detail", "fix", "source"];

/// Returns the exit status of the first failure.
pub fn run(host: &Host<'_>) -> Result<u8> {
    let mut sink = Sink::open(host.common)?;
    // Catch signals, so that none ends the process while a counter under test is still programmed.
    let _signals = Signals::catch()?;
    let checks = diagnose(host.machine()?, &host.processor, &host.cpus()?)?;
    records(host, &checks, host.common.format)?.write_to(&mut sink)?;
    Ok(status(&checks))
}

/// A row for each check. In a table, a fix gets a row of its own.
pub fn records(host: &Host<'_>, checks: &[Check], format: Format) -> Result<Records> {
    let is_table = format == Format::Table;
    let mut records = Records::new(format, COLUMNS).hide_in_table(2);
    let mut push = |check, result, detail: &str, fix: Option<&str>| {
        records.push(&[
            Value::text(check),
            Value::text(result),
            Value::text(detail),
            fix.map(Value::text).into(),
            Value::text(host.source()),
        ])
    };
    if is_table && host.is_simulated() {
        push("machine", "", "SIMULATED", None)?;
    }
    for check in checks {
        let result = match check.outcome {
            Outcome::Ok => "ok",
            Outcome::Warning => "warning",
            Outcome::Failed(_) => "failed",
            Outcome::Skipped => "skipped",
        };
        let fix = hints::fix(check);
        push(check.name, result, &check.detail, fix.as_deref())?;
        if is_table && let Some(fix) = fix {
            push("", "", &format!("fix: {fix}"), None)?;
        }
    }
    Ok(records)
}

/// The exit status of the first failure.
pub fn status(checks: &[Check]) -> u8 {
    let of_failure =
        |check: &Check| if let Outcome::Failed(kind) = check.outcome { Some(status_of(kind)) } else { None };
    checks.iter().find_map(of_failure).unwrap_or(0)
}
