//! `pmuctl verify`: the known-answer checks, and a report of them to attach to a bug.

use std::fs;
use std::io::IsTerminal;
use std::path::Path;

use anyhow::Result;
use pmu_core::cpu::CpuidDump;
use pmu_core::diagnose::{diagnose, known_answers};

use super::{doctor, info};
use crate::args::Format;
use crate::host::Host;
use crate::output::{Sink, note, text};
use crate::signals::Signals;

const DEFAULT_REPORT: &str = "pmuctl-report.txt";
const HEADING: &str = "pmuctl hardware report, format 1";

/// The versions of pmuctl, the kernel and the microcode. Nothing here identifies the machine.
fn versions(host: &Host<'_>) -> Vec<(&'static str, String)> {
    let without_sse2 = if cfg!(target_feature = "sse2") { "" } else { " without SSE2" };
    let build = format!("{} for {}{without_sse2}", env!("CARGO_PKG_VERSION"), std::env::consts::ARCH);
    let mut versions = vec![("pmuctl", build)];
    if host.is_simulated() {
        return versions;
    }
    let read = |path| fs::read_to_string(path).unwrap_or_default();
    let (release, cpus) = (read("/proc/sys/kernel/osrelease"), read("/proc/cpuinfo"));
    let microcode = cpus.lines().find_map(|line| Some(line.strip_prefix("microcode")?.split_once(':')?.1));
    versions.push(("Linux", release.trim().to_owned()));
    versions.push(("Microcode", microcode.map_or("unknown", str::trim).to_owned()));
    versions
}

/// Returns the exit status of the first failed check. The report is written in any case.
pub fn run(host: &Host<'_>) -> Result<u8> {
    let (machine, cpus) = (host.machine()?, host.cpus()?);
    let path = host.common.output.as_deref().unwrap_or(Path::new(DEFAULT_REPORT));
    let mut report = Sink::open_at(Some(path), std::io::stdout())?;
    // Catch signals, so that none ends the process while a counter under test is still programmed.
    let _signals = Signals::catch()?;
    if std::io::stderr().is_terminal() {
        note("counting work of known size; this takes a few seconds");
    }
    let mut checks = diagnose(machine, &host.processor, &cpus)?;
    checks.extend(known_answers(machine, &host.processor, &cpus)?);

    let facts: Vec<Vec<_>> = versions(host)
        .into_iter()
        .chain(info::lines(host))
        .map(|(label, value)| vec![label.into(), value.into()])
        .collect();
    // Do not wrap lines: a continuation line could be parsed as part of the CPUID dump below.
    let table = doctor::records(host, &checks, Format::Table)?.drain(None);
    let (facts, table) = (text::aligned(&facts, |_| false, None), String::from_utf8_lossy(&table));
    report.write(format!("{HEADING}\n\n{facts}\n{table}\n{}", CpuidDump::of(&**machine)?).as_bytes())?;
    if path != Path::new("-") {
        doctor::records(host, &checks, host.common.format)?.write_to(&mut Sink::open_at(None, std::io::stdout())?)?;
        note(format_args!("wrote {}, with the CPUID dump and no serial number", path.display()));
    }
    Ok(doctor::status(&checks))
}
