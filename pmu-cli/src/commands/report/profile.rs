//! `pmuctl report` on a profile: loading it, and choosing the output.

use std::fs::File;
use std::io::{self, BufReader, IsTerminal};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use pmu_core::cpu::CpuSet;
use pmu_profile::{By, Profile, Progress, export};

use crate::args::{Common, Export, Ranking, Report};
use crate::failure::usage;
use crate::output::text::printable;
use crate::output::{Sink, note, profile, show_progress};

/// Work that takes longer than this shows its progress, this often.
const PROGRESS_PERIOD: Duration = Duration::from_millis(500);
const DEFAULT_ROWS: usize = 15;

fn load(path: &Path, file: File, cpus: Option<&CpuSet>) -> Result<Profile> {
    let is_terminal = io::stderr().is_terminal();
    let (mut shown, mut has_line) = (Instant::now(), false);
    let mut progress = |Progress { step, done }: Progress<'_>| {
        if shown.elapsed() >= PROGRESS_PERIOD * if is_terminal { 1 } else { 10 } {
            let line = format!("{:3.0}% {}", 100.0 * done, printable(step));
            if is_terminal {
                show_progress(&line)
            } else {
                note(line)
            }
            (shown, has_line) = (Instant::now(), is_terminal);
        }
    };
    let loaded = Profile::load_on(BufReader::with_capacity(1 << 16, file), cpus, &mut progress);
    if has_line {
        show_progress("");
    }
    loaded.map_err(|error| usage(format!("{}: {error}", path.display())))
}

/// The positions of the events that `-e` names, or of all.
fn chosen_events(profile: &Profile, wanted: &[String]) -> Result<Vec<usize>> {
    let names: Vec<&str> = profile.events.iter().map(|summary| summary.event.name.as_str()).collect();
    let position = |name: String| names.iter().position(|known| known.eq_ignore_ascii_case(&name));
    let find = |wanted: &String| {
        let found = position(wanted.clone()).or_else(|| position(format!("{wanted}:u")));
        found.ok_or_else(|| usage(format!("the profile has no event {wanted:?}; it has {}", names.join(", "))))
    };
    if wanted.is_empty() { Ok((0..names.len()).collect()) } else { wanted.iter().map(find).collect() }
}

fn exported(profile: &Profile, events: &[usize], kind: Export) -> Result<Vec<u8>> {
    let &[first, ref others @ ..] = events else { return Err(usage("the profile ends before it names an event")) };
    let summary = &profile.events[first];
    if kind != Export::Firefox && !others.is_empty() {
        note(format_args!("this export holds one event, {}; choose another with -e", summary.event.name));
    }
    let mut bytes = Vec::new();
    match kind {
        Export::Folded => bytes = export::folded(profile, first).into_bytes(),
        Export::Flame if summary.samples == 0 => anyhow::bail!("{} has no samples to draw", summary.event.name),
        Export::Flame => export::flame_graph(profile, first, &mut bytes)?,
        Export::Firefox => export::firefox(profile, events, &mut bytes)?,
    }
    Ok(bytes)
}

pub fn run(common: &Common, args: &Report, file: File) -> Result<()> {
    let profile = load(&args.file, file, common.cpus.as_ref())?;
    profile.notices.iter().for_each(note);
    let events = chosen_events(&profile, &args.events)?;
    let export = args.export.or(common.output_ends_in("svg").then_some(Export::Flame));
    if export.is_some() || common.format != crate::args::Format::Table {
        events.iter().flat_map(|&event| profile::caveats(&profile.events[event])).for_each(note);
    }
    let mut bytes = if let Some(kind) = export {
        exported(&profile, &events, kind)?
    } else if let Some(function) = &args.source {
        let files: Vec<_> = events.iter().map(|&event| (event, profile.source(event, function))).collect();
        if files.iter().all(|(_, files)| files.is_empty()) {
            return Err(usage(format!(
                "no sampled function named {function:?} has source lines; `pmuctl report` lists the functions, and lines need -g at compile time"
            )));
        }
        profile::source(&profile, &files, common.format)?
    } else {
        let kinds =
            if args.by.is_empty() { &[Ranking::Function, Ranking::Line, Ranking::Binary][..] } else { &args.by };
        let by = |kind| match kind {
            Ranking::Function => By::Function,
            Ranking::Inlined => By::Inlined,
            Ranking::Line => By::Line,
            Ranking::Binary => By::Binary,
        };
        let most =
            args.top.unwrap_or(if common.format == crate::args::Format::Table { DEFAULT_ROWS } else { usize::MAX });
        profile::rankings(&profile, &events, &kinds.iter().copied().map(by).collect::<Vec<_>>(), most, common.format)?
    };
    // A saved table must carry what its reader has to know.
    if export.is_none() && common.format == crate::args::Format::Table && common.output.is_some() {
        bytes.extend(profile.notices.iter().flat_map(|notice| format!("\nNote: {}\n", printable(notice)).into_bytes()));
    }
    Sink::open(common)?.write(&bytes)
}
