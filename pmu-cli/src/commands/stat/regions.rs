//! `pmuctl stat --regions`: the command counts its own regions, and pmuctl gathers them.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use pmu_core::backend::perf::{sets, unplaceable};
use pmu_core::event::{Event, Kind, split_list};
use pmu_core::meter::MOST_EVENTS;
use pmu_core::metric::{Group, Selection};
use pmu_core::region::{Collector, Distribution, ThreadRegions};
use pmu_core::snapshot::{Method, State};
use pmu_core::{Error, ThreadCounters, Tsc};

use crate::args::{Backend, Stat};
use crate::failure::{ignore_closed_pipe, usage};
use crate::host::Host;
use crate::launch::{launch, mishaps, status_of};
use crate::live;
use crate::output::regions::{RegionReport, RegionRow};
use crate::output::{Sink, note};
use crate::signals::Signals;

/// Counted by default, as far as they fit.
const DEFAULT_EVENTS: [&str; 5] = ["instructions", "cycles", "l1d-misses", "llc-misses", "branch-misses"];
const DEFAULT_METRIC: &str = r#"
version = 1
name = "default"
description = "What regions show unless told otherwise"
metric = [{ name = "ipc", formula = "instructions / cycles" }]
"#;
const TSC: &str = "tsc";
/// How often the files of ended threads are read and removed.
const COLLECTION_PERIOD: Duration = Duration::from_millis(20);

/// The events, with the time-stamp counter, which every region has, among them.
fn selection(host: &Host<'_>, args: &Stat) -> Result<Selection> {
    let mut selection = host.selection(&args.counted)?;
    if args.counted.is_empty() && host.machine()?.kernel_has_pmu() {
        let known: Vec<Event> =
            DEFAULT_EVENTS.iter().filter_map(|name| Event::resolve(&host.processor, name).ok()).collect();
        let fitting = sets(&**host.machine()?, &host.processor, &known, &[]).into_iter().next().unwrap_or_default();
        fitting.into_iter().try_for_each(|at| selection.add_event(known[at].clone()))?;
        if DEFAULT_EVENTS[..2].iter().all(|name| selection.events.iter().any(|event| event.name == *name)) {
            selection.add_group(&host.processor, &Group::parse(DEFAULT_METRIC, Path::new("default"))?)?;
        }
    } else if args.counted.is_empty() {
        note("this machine has no PMU, so regions are only timed");
    }
    selection.add_event(Event::resolve(&host.processor, TSC)?)?;
    Ok(selection)
}

/// Gathers the runs' records into rows.
struct Gathered<'a> {
    selection: &'a Selection,
    report: RegionReport,
    rows: BTreeMap<(Option<u64>, Vec<String>), RegionRow>,
    problems: Vec<String>,
    per_thread: bool,
    /// How many threads lack some of their regions, and how many of those have each row.
    partial_threads: usize,
    in_partial_threads: BTreeMap<(Option<u64>, Vec<String>), usize>,
}

impl Gathered<'_> {
    /// Adds one thread's record, whose columns are those of the events at `positions`.
    fn add(&mut self, thread: ThreadRegions, positions: &[Option<usize>], counts_calls: bool) {
        let columns = || positions.iter().enumerate().filter_map(|(column, position)| Some((column, (*position)?)));
        for (column, position) in columns() {
            self.report.methods[position] = self.report.methods[position].max(thread.methods[column]);
            self.report.costs[position] =
                [self.report.costs[position], thread.costs[column]].into_iter().flatten().min();
            if thread.user_only[column] {
                self.report.sheet.events[position].name = format!("{}:u", self.selection.events[position].name);
            }
        }
        for region in &thread.regions {
            let key = (self.per_thread.then_some(thread.thread), region.path.clone());
            *self.in_partial_threads.entry(key.clone()).or_default() += usize::from(!thread.is_whole);
            let (thread, path) = key.clone();
            let blank = || RegionRow {
                thread,
                path,
                calls: 0,
                is_whole: true,
                events: vec![None; self.selection.events.len()],
            };
            let row = self.rows.entry(key).or_insert_with(blank);
            row.calls += if counts_calls { region.calls } else { 0 };
            for (column, position) in columns() {
                let counted: &Distribution = &region.columns[column];
                match &mut row.events[position] {
                    Some(sum) => sum.merge(counted),
                    empty => *empty = Some(counted.clone()),
                }
            }
        }
        self.partial_threads += usize::from(!thread.is_whole);
        for problem in thread.problems {
            if !self.problems.contains(&problem) {
                self.problems.push(problem);
            }
        }
    }

    /// Marks the totals that some thread may have added to, had it had room.
    fn mark_partial_rows(&mut self) {
        for (key, row) in self.rows.iter_mut().filter(|_| !self.per_thread) {
            row.is_whole = self.in_partial_threads[key] == self.partial_threads;
            for counted in row.events.iter_mut().flatten().filter(|_| !row.is_whole) {
                counted.state = counted.state.max(State::AtLeast);
            }
        }
    }
}

/// Returns the command's exit status.
pub fn run(host: &Host<'_>, args: &Stat) -> Result<u8> {
    if host.is_simulated() || host.common.backend == Backend::Msr || host.common.cpus.is_some() {
        return Err(usage(
            "regions follow threads, which takes the perf backend; drop -C, --backend msr and --simulate. With no PMU, `-e page-faults` and the default still work",
        ));
    }
    let machine = host.machine()?;
    let mut sink = Sink::open_or(host.common, std::io::stderr())?;
    let signals = &Signals::catch()?;
    let _pause = super::pause_watchdog(host, args, signals)?;
    let selection = selection(host, args)?;
    let is_tsc = |at: &usize| selection.events[*at].kind == Kind::Tsc;
    let tsc = (0..selection.events.len()).find(is_tsc);
    let mut sets = sets(&**machine, &host.processor, &selection.events, &selection.bundles());
    sets.iter_mut().for_each(|set| set.retain(|at| !is_tsc(at)));
    if let Some(&misfit) = unplaceable(&**machine, &host.processor, &selection.events).first() {
        let name = &selection.events[misfit].name;
        if machine.has_watchdog() {
            bail!("{name} does not fit beside the NMI watchdog, which holds a counter; add --stop-watchdog");
        }
        bail!("{name} takes more counters than this CPU has, and regions never rotate; count its terms apart");
    }
    if sets.iter().any(|set| set.len() > MOST_EVENTS) {
        return Err(usage(format!("a region counts at most {MOST_EVENTS} events at once; ask for fewer")));
    }
    if sets.len() > 1 && (!args.exact || args.per_thread) {
        let advice = format!(
            "regions never rotate events, and these make {} sets; count fewer, or use --exact without --per-thread",
            sets.len()
        );
        return Err(
            anyhow::Error::from(Error::NoFreeCounter(selection.events[sets[1][0]].name.clone())).context(advice)
        );
    }
    // The command resolves them again, so one that was given a `name=` goes by what was written.
    let written = || args.counted.events.iter().flat_map(|list| split_list(list));
    let spelling =
        |event: &Event| written().find(|text| Event::resolve(&host.processor, text).is_ok_and(|same| same == *event));
    let spellings: Vec<&str> = selection.events.iter().map(|event| spelling(event).unwrap_or(&event.name)).collect();
    // What cannot be counted at all is said now, not after the command has run.
    if let Some(&first) = sets.iter().flatten().next().filter(|_| !args.counted.events.is_empty()) {
        ThreadCounters::open([spellings[first]])?;
    }

    let pin = host.pin(args.pin.as_ref())?;
    let timer = Tsc::new();
    let names: Vec<String> = selection.events.iter().map(|event| event.name.clone()).collect();
    let mut problems = Vec::new();
    let sheet = live::sheet(host, &selection, &names, &mut problems);
    let report = RegionReport {
        sheet,
        tsc,
        tsc_rate: None,
        costs: vec![None; names.len()],
        methods: vec![Method::Rdpmc; names.len()],
        rows: Vec::new(),
    };
    let (rows, partial_threads, in_partial_threads) = Default::default();
    let per_thread = args.per_thread;
    let mut gathered =
        Gathered { selection: &selection, report, rows, problems, per_thread, partial_threads, in_partial_threads };
    let (mut endings, mut was_interrupted) = (Vec::new(), false);
    for (run, set) in sets.iter().enumerate() {
        // In memory where it can be, so that writing back never stalls a marker.
        let folder = tempfile::tempdir_in("/dev/shm")
            .or_else(|_| tempfile::tempdir())
            .context("cannot make a folder for the regions")?;
        let collector = Collector::new(folder.path(), &set.iter().map(|&at| spellings[at]).collect::<Vec<_>>());
        let mut command = launch(&args.command, pin.as_ref(), &collector.environment())?;
        let positions: Vec<Option<usize>> =
            std::iter::once(tsc.filter(|_| run == 0)).chain(set.iter().copied().map(Some)).collect();
        let mut take = |thread| gathered.add(thread, &positions, run == 0);
        let mut pause = COLLECTION_PERIOD;
        endings.push(loop {
            signals.sleep(pause)?;
            if let Some(ending) = command.follow(signals, &mut was_interrupted)? {
                break ending;
            }
            let began = Instant::now();
            collector.collect_ended(&mut take)?;
            pause = COLLECTION_PERIOD.max(began.elapsed() * 4);
        });
        collector.collect(take)?;
        if was_interrupted {
            break;
        }
    }

    gathered.mark_partial_rows();
    gathered.problems.iter().chain(&mishaps(&endings)).for_each(note);
    if gathered.rows.is_empty() && gathered.partial_threads == 0 {
        note("the command marked no region; mark them with pmu_core::region or pmuctl_region_begin");
    }
    let report =
        RegionReport { tsc_rate: timer.rate(), rows: gathered.rows.into_values().collect(), ..gathered.report };
    sink.write(&report.format(host.common.format)?).or_else(ignore_closed_pipe)?;
    Ok(status_of(&endings))
}
