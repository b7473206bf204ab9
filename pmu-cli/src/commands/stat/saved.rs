//! `stat --save` and `stat --from`.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use pmu_core::{Grouping, Run};

use super::{open_sink, write_footer};
use crate::args::Stat;
use crate::exits;
use crate::failure::usage;
use crate::host::Host;
use crate::output::{CountWriter, Draft, is_standard_output, note};

/// Where `--save` writes. It is checked before measuring, so that no run is made in vain.
pub enum Destination {
    StandardOutput,
    /// A regular file, or none yet. No draft lies beside it while the command runs.
    Replaced(PathBuf),
    /// A link, a pipe or a device, which is open already.
    InPlace(PathBuf, File, Draft),
}

/// A draft with the permissions of the file that it will replace, if that may be written.
fn draft(path: &Path) -> io::Result<(File, Draft)> {
    let old = path.metadata().ok().filter(|file| file.is_file());
    if old.is_some() {
        File::options().append(true).open(path)?;
    }
    Draft::create(path, old.map_or(0o666, |file| file.mode() & 0o777))
}

impl Destination {
    pub fn check(path: &Path) -> Result<Destination> {
        if path.as_os_str() == "-" || path.metadata().is_ok_and(|file| is_standard_output(&file)) {
            return Ok(Destination::StandardOutput);
        }
        let (file, draft) = draft(path).map_err(|error| usage(format!("cannot write {}: {error}", path.display())))?;
        let path = path.to_owned();
        Ok(if draft.is_temporary() { Destination::Replaced(path) } else { Destination::InPlace(path, file, draft) })
    }

    pub fn save(self, run: &Run) -> Result<()> {
        let write = |(file, draft): (File, Draft)| {
            draft.begin(&file)?;
            run.save(&file)?;
            draft.publish()
        };
        let (written, path) = match self {
            Destination::StandardOutput => (run.save(io::stdout().lock()), "the run".into()),
            Destination::Replaced(path) => (draft(&path).and_then(write), path),
            Destination::InPlace(path, file, draft) => (write((file, draft)), path),
        };
        written.with_context(|| format!("cannot write {}", path.display()))
    }
}

/// The run in the file, with the metrics of `-g` and the CPUs of `-C`.
fn open(host: &Host<'_>, args: &Stat, path: &Path) -> Result<Run> {
    let (common, processor) = (host.common, &host.processor);
    let mut run = Run::open(if path.as_os_str() == "-" { Path::new("/dev/stdin") } else { path }, processor)
        .map_err(pmu_core::Error::from)?;
    run.notices().iter().for_each(note);
    let (config, groups) = (common.config(), &args.counted.groups);
    if run.is_imported() && groups.is_empty() {
        run.add_default_metrics(processor)?;
    } else if run.is_imported() && host.running().is_some() && !host.is_simulated() {
        note(format_args!(
            "perf does not name its CPU, so the metrics are those of this one, {}; --model or --cpuid names another",
            processor.pmus()[0].microarchitecture
        ));
    }
    for name in groups {
        run.add_group(processor, &config, &config.group(name)?)?;
    }
    if let Some(wanted) = &common.cpus {
        let missing = wanted.without(&run.cpus());
        if !missing.is_empty() {
            return Err(usage(format!("{} has no rows for {}", path.display(), missing.phrase())));
        }
        run.keep_only(wanted);
    }
    if !run.can_group(args.grouping()) {
        let part = match args.grouping() {
            Grouping::Core => "core",
            Grouping::Socket => "socket",
            _ => "core type",
        };
        return Err(usage(format!(
            "{} has no rows of single CPUs whose {part} is known, so they cannot be added up",
            path.display()
        )));
    }
    Ok(run)
}

/// Reports on a saved run, or on perf's output.
pub fn report(host: &Host<'_>, args: &Stat, path: &Path, destination: Option<Destination>) -> Result<()> {
    let run = open(host, args, path)?;
    let mut sink = open_sink(host.common, matches!(destination, Some(Destination::StandardOutput)))?;
    destination.map_or(Ok(()), |destination| destination.save(&run))?;
    let mut writer = CountWriter::new(host.common, args.grouping());
    let warnings = exits::warnings(run.exits(), true);
    let Some(mut intervals) = run.intervals() else {
        sink.write(&writer.format(&run)?)?;
        return write_footer(host.common, &mut sink, &run, &warnings);
    };
    warnings.iter().for_each(note);
    intervals.try_for_each(|interval| sink.write(&writer.format(&interval)?))
}
