//! One run of `stat`: start the counters, start the command, wait, read.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use pmu_core::backend::perf::{PerfCounters, Target};
use pmu_core::backend::{Counters, Notice};
use pmu_core::cpu::CpuSet;
use pmu_core::event::Event;
use pmu_core::metric::Selection;
use pmu_core::plan::Overflow;
use pmu_core::snapshot::Snapshot;

use crate::args::Stat;
use crate::host::Host;
use crate::launch::{Ending, has_ended, launch};
use crate::live::start_on_cpus;
use crate::output::note;
use crate::pacer::Pacer;
use crate::signals::Signals;

/// Only a parent is told when a process ends, so others are looked at this often.
const PROCESS_CHECK: Duration = Duration::from_millis(20);

pub struct Measurer<'a> {
    host: &'a Host<'a>,
    args: &'a Stat,
    selection: &'a Selection,
    target: &'a Target,
    pin: Option<&'a CpuSet>,
    signals: &'a Signals,
    told: Vec<Notice>,
    /// The events' names, as the backend counts them.
    pub names: Vec<String>,
    pub endings: Vec<Ending>,
    pub was_interrupted: bool,
}

impl<'a> Measurer<'a> {
    pub fn new(
        host: &'a Host<'a>,
        args: &'a Stat,
        selection: &'a Selection,
        target: &'a Target,
        pin: Option<&'a CpuSet>,
        signals: &'a Signals,
    ) -> Self {
        let names = selection.events.iter().map(|event| event.name.clone()).collect();
        Measurer {
            host,
            args,
            selection,
            target,
            pin,
            signals,
            told: Vec::new(),
            names,
            endings: Vec::new(),
            was_interrupted: false,
        }
    }

    fn start(&self, set: &[usize]) -> Result<Box<dyn Counters>> {
        let events: Vec<Event> = set.iter().map(|&at| self.selection.events[at].clone()).collect();
        let within_set =
            |bundle: Vec<usize>| bundle.iter().filter_map(|at| set.iter().position(|member| member == at)).collect();
        let bundles: Vec<Vec<usize>> = self.selection.bundles().into_iter().map(within_set).collect();
        match self.target {
            Target::Cpus(cpus) => {
                let is_whole = self.host.common.cpus.is_none() && (self.args.all_cpus || self.args.command.is_empty());
                // `stat` stops the watchdog itself, for all its runs.
                start_on_cpus(self.host, &events, (cpus, is_whole), Overflow::Rotate(bundles), false)
            }
            target => Ok(Box::new(PerfCounters::open(
                &**self.host.machine()?,
                &self.host.processor,
                &events,
                &bundles,
                target,
            )?)),
        }
    }

    fn tell(&mut self, counters: &mut dyn Counters) {
        // Events that are unsupported for one reason share a line.
        let mut unsupported: BTreeMap<&str, Vec<String>> = BTreeMap::new();
        for notice in counters.take_notices() {
            if self.told.contains(&notice) {
                continue;
            }
            match &notice {
                Notice::Unsupported { event, reason } => unsupported.entry(reason).or_default().push(event.clone()),
                _ => note(crate::hints::notice(&notice)),
            }
            self.told.push(notice);
        }
        for (reason, events) in unsupported {
            let verb = if events.len() == 1 { "is" } else { "are" };
            note(format_args!("{} {verb} unsupported: {reason}", events.join(", ")));
        }
    }

    /// Counts the events at the positions in `set`. `report` gets each interval, or the whole run.
    pub fn measure(&mut self, set: &[usize], report: &mut dyn FnMut(&[String], Snapshot) -> Result<()>) -> Result<()> {
        // Declared first so that on a failure the registers are restored before it is waited for.
        let mut command = None;
        let mut counters = self.start(set)?;
        set.iter().zip(counters.events()).for_each(|(&at, name)| self.names[at].clone_from(name));
        self.tell(&mut *counters);
        let mut report = |names: &[String], mut snapshot: Snapshot| {
            snapshot.readings.iter_mut().for_each(|reading| reading.event = set[reading.event]);
            report(names, snapshot)
        };

        let timing = self.args.timing;
        let mut remaining = timing.count.unwrap_or(u64::MAX);
        let mut pacer = Pacer::new(
            timing.interval.or(timing.count.map(|_| timing.interval_or_default())).unwrap_or(Pacer::ENDLESS),
        );
        if !self.args.command.is_empty() {
            command = Some(launch(&self.args.command, self.pin, &[])?);
        }
        while remaining > 0 {
            let has_pids = !self.args.pids.is_empty() && command.is_none();
            self.signals.sleep(pacer.due_in(&*counters).min(if has_pids { PROCESS_CHECK } else { Duration::MAX }))?;
            let is_over = match &mut command {
                Some(command) => self.follow(command)?,
                None => self.signals.caught().is_some() || has_pids && self.args.pids.iter().all(|&pid| has_ended(pid)),
            };
            if is_over {
                let last = counters.sample()?;
                self.tell(&mut *counters);
                counters.finish()?;
                if *self.target == Target::Commands {
                    self.tell(&mut *counters);
                }
                return report(&self.names, last);
            }
            let snapshot = pacer.advance(&mut *counters)?;
            self.tell(&mut *counters);
            if let Some(snapshot) = snapshot {
                report(&self.names, snapshot)?;
                remaining -= 1;
            }
        }
        counters.finish()?;
        // The intervals are over, and the command runs on to its end.
        while command.as_mut().map(|command| self.follow(command)).transpose()? == Some(false) {
            self.signals.sleep(Duration::MAX)?;
        }
        Ok(())
    }

    /// Passes signals on to the command. Returns whether it has ended.
    fn follow(&mut self, command: &mut crate::launch::Launched) -> Result<bool> {
        let ending = command.follow(self.signals, &mut self.was_interrupted)?;
        self.endings.extend(ending);
        Ok(ending.is_some())
    }
}
