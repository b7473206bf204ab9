//! A running set of counters: sampling it, keeping it alive and ending it.

use std::fs::File;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::crew::Crew;
use super::driver::Driver;
use super::journal::{CpuRun, Held, Journal, Nature};
use super::planner::Planner;
use super::reader::{Reader, limits};
use super::rhythm::greatest_age;
use super::store::Lock;
use crate::backend::{Counters, Notice};
use crate::cpu::{Cpu, CpuSet};
use crate::error::{Error, Result};
use crate::machine::RdpmcGrant;
use crate::plan::{Claim, Overflow};
use crate::pmu::{Counter, Pmu};
use crate::snapshot::{Method, Reading, Snapshot, Source, Tally};
use crate::sys::Generation;

/// Turns are short so that each sees every phase of the work, yet long beside a switch's cost.
const LONGEST_TURN: Duration = Duration::from_millis(20);
const SHORTEST_TURN: Duration = Duration::from_millis(1);

/// Whose the counters are.
pub(super) enum Tenure {
    /// This process's. The open file shows that it lives.
    Own {
        name: String,
        _file: Option<File>,
    },
    /// `program`'s. The file is the standing journal as last seen, at the time `saved`.
    Standing {
        file: Option<File>,
        saved: u64,
    },
    Ended,
}

/// Where an event went.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Placement {
    /// The event's position in [`Counters::events`].
    pub event: usize,
    /// Its counters; none if it is unsupported there.
    pub counters: Vec<Counter>,
    /// The CPUs on which it has those.
    pub cpus: CpuSet,
}

/// Counters of the direct-register backend, with a reader pinned to each CPU.
pub struct Session {
    pub(super) driver: Driver,
    pub(super) cpus: CpuSet,
    pub(super) crew: Crew,
    pub(super) grant: Option<RdpmcGrant>,
    pub(super) tenure: Tenure,
    pub(super) overflow: Overflow,
    pub(super) watchdog_stopped: bool,
    pub(super) names: Vec<String>,
    pub(super) notices: Vec<Notice>,
    pub(super) origin: u64,
    pub(super) sampled: u64,
    pub(super) read_period: Duration,
    /// When the runs were last changed. What was read ahead before then is of no use.
    pub(super) revised: u64,
    /// The counters that a hypervisor does not back.
    pub(super) unbacked: Vec<Counter>,
    /// The occupied CPUs that the user has been told of.
    occupied: CpuSet,
    is_unsaved: bool,
    turns: u16,
    has_polled: bool,
    generation: Generation,
}

impl Session {
    pub(super) fn new(driver: Driver, cpus: CpuSet) -> Session {
        Session {
            driver,
            cpus,
            crew: Crew::empty(),
            grant: None,
            tenure: Tenure::Ended,
            overflow: Overflow::Refuse,
            watchdog_stopped: false,
            names: Vec::new(),
            notices: Vec::new(),
            origin: 0,
            sampled: 0,
            read_period: Duration::MAX,
            revised: 0,
            unbacked: Vec::new(),
            occupied: CpuSet::default(),
            is_unsaved: false,
            turns: 0,
            has_polled: false,
            generation: Generation::current(),
        }
    }

    /// Where each event went, with CPUs that agree taken together.
    pub fn placements(&self) -> Vec<Placement> {
        let mut placements: Vec<Placement> = Vec::new();
        for reader in self.crew.readers() {
            for (held, (cpu, event)) in reader.run.events.iter().filter_map(|held| Some((held, held.row?))) {
                let counters: Vec<Counter> =
                    held.claims().flat_map(Claim::controls).map(|(counter, _)| counter).collect();
                match placements.iter_mut().find(|known| known.event == event && known.counters == counters) {
                    Some(known) => known.cpus.insert(cpu),
                    None => placements.push(Placement { event, counters, cpus: CpuSet::from_iter([cpu]) }),
                }
            }
        }
        placements.sort_by_key(|placement| placement.event);
        placements
    }

    /// For each event of the first CPU, the counters whose sum it is. None while it has lost them.
    pub(crate) fn counters_read(&self) -> Vec<Vec<Counter>> {
        let counters = |held: &Held| held.claims().filter(|_| !held.broken).map(|claim| claim.counter).collect();
        self.crew.readers().next().map_or_else(Vec::new, |reader| reader.run.events.iter().map(counters).collect())
    }

    pub(crate) fn is_in_its_process(&self) -> bool {
        self.generation.is_current()
    }

    /// Makes now the start of the first sample on every CPU.
    pub fn begin(&mut self) -> Result<()> {
        self.poll_and_recover(None)?;
        self.origin = self.driver.now();
        self.snapshot(|held| std::mem::take(&mut held.interval));
        self.maintain(false)
    }

    pub(super) fn journal(&self) -> Journal {
        let mut journal = Journal::new(self.driver.boot_id.clone());
        journal.watchdog_stopped = self.watchdog_stopped;
        journal.cpus = self
            .crew
            .readers()
            .filter(|reader| !reader.run.events.is_empty() || !reader.run.scratch.is_empty())
            .map(|reader| reader.run.clone())
            .collect();
        journal
    }

    pub(super) fn save(&mut self, lock: &Lock) -> Result<()> {
        let Tenure::Own { name, .. } = &self.tenure else { return self.save_standing(lock) };
        let file = self.driver.store.save(lock, name, &self.journal())?;
        self.tenure = Tenure::Own { name: name.clone(), _file: Some(file) };
        Ok(())
    }

    /// Says which counts are not one CPU's, since each stands in one CPU's row.
    pub(super) fn note_shared(&mut self) {
        let mut shared = Vec::new();
        for reader in self.crew.readers() {
            let shown = reader.run.events.iter().filter(|held| held.row.is_some());
            shared.extend(shown.filter_map(|held| held.scope(reader.pmu()).map(|level| (held.name.clone(), level))));
        }
        self.notices.extend(Notice::of_shared(shared.into_iter()));
    }

    pub(super) fn note_occupied(&mut self) {
        let starved = self.crew.starved();
        if starved != self.occupied {
            self.notices.push(Notice::Occupied { cpus: starved.without(&self.occupied) });
            self.occupied = starved;
        }
    }

    /// Reading what `program` set needs no space on the disk, so a failure to save only gets a notice.
    fn forgive_unsaved(&mut self, outcome: Result<()>) -> Result<()> {
        match (outcome, &mut self.tenure) {
            (Err(error @ Error::State { .. }), Tenure::Standing { saved, .. }) => {
                *saved = self.driver.now();
                if !std::mem::replace(&mut self.is_unsaved, true) {
                    self.notices.push(Notice::JournalUnchanged { reason: error.to_string() });
                }
                Ok(())
            }
            (outcome, _) => outcome,
        }
    }

    pub(super) fn measure_patience(&mut self) {
        (self.read_period, self.turns) = (Duration::MAX, 0);
        for reader in self.crew.readers() {
            self.turns = self.turns.max(reader.run.turns());
            for part in reader.run.events.iter().flat_map(|held| &held.parts) {
                let counter = part.claim.as_ref().map_or(Counter::General(0), |claim| claim.counter);
                self.read_period = self.read_period.min(limits(reader.pmu(), &part.event, counter).read_period());
            }
        }
    }

    /// Reads every CPU, or takes a read that was made ahead and is younger than `age`.
    pub(super) fn poll(&mut self, age: Option<Duration>) -> Result<()> {
        if !self.is_in_its_process() {
            return Err(Error::Forked);
        }
        self.has_polled = true;
        self.follow_settled()?;
        if self.turns <= 1 {
            let oldest = age.map_or(u64::MAX, |age| self.driver.now().saturating_sub(age.as_nanos() as u64));
            self.crew.poll(self.driver.machine.current_cpu(), oldest.max(self.revised))?;
        } else if self.driver.chip.processor.pmus().iter().any(Pmu::shares_extra_registers) {
            // A sibling that switched first would change the second register under this one.
            self.crew.run(Arc::new(Reader::poll))?;
            self.crew.run(Arc::new(Reader::switch_turn))?;
        } else {
            self.crew.run(Arc::new(Reader::rotate))?;
        }
        self.note_occupied();
        if self.grant.is_some() && self.crew.readers().any(|reader| !reader.may_rdpmc) {
            self.give_up_grant("the instruction faulted".to_owned());
        }
        Ok(())
    }

    pub(super) fn give_up_grant(&mut self, reason: String) {
        self.crew.readers().for_each(|mut reader| reader.may_rdpmc = false);
        self.grant = None;
        self.notices.push(Notice::ReadsThroughDevice { reason });
    }

    /// Reads, and replaces lost counters. The time that takes falls in the stretch that was lost.
    fn poll_and_recover(&mut self, age: Option<Duration>) -> Result<()> {
        self.poll(age)?;
        if self.crew.readers().any(|reader| needs_recovery(&reader)) {
            self.maintain(true)?;
            self.crew.run(Arc::new(Reader::poll))?;
        }
        Ok(())
    }

    fn end_interval(&mut self, age: Option<Duration>) -> Result<Snapshot> {
        self.poll_and_recover(age)?;
        let snapshot = self.snapshot(|held| std::mem::take(&mut held.interval));
        self.maintain(false)?;
        Ok(snapshot)
    }

    pub(super) fn snapshot(&mut self, tally: impl Fn(&mut Held) -> Tally) -> Snapshot {
        let source = if self.driver.machine.is_simulated() { Source::Simulated } else { Source::Msr };
        let mut readings: Vec<Reading> = Vec::with_capacity(self.cpus.len() * self.names.len());
        for mut reader in self.crew.readers() {
            let core_method = reader.method;
            for held in &mut reader.run.events {
                let Some((cpu, event)) = held.row else { continue };
                let is_shared = held.claims().any(|claim| matches!(claim.counter, Counter::Shared(..)));
                let method =
                    if is_shared || matches!(held.nature, Nature::Mperf(_)) { Method::Device } else { core_method };
                let reading = Reading { cpu: Some(cpu), event, tally: tally(held), source, method };
                match readings.last_mut().filter(|last| (last.cpu, last.event) == (reading.cpu, event)) {
                    // The terms of a sum that take different turns.
                    Some(sum) => sum.tally = sum.tally.plus_term(reading.tally),
                    None => readings.push(reading),
                }
            }
        }
        if !readings.is_sorted_by_key(|reading| (reading.cpu, reading.event)) {
            readings.sort_by_key(|reading| (reading.cpu, reading.event));
        }
        let now = self.driver.now();
        let since = |earlier: u64| Duration::from_nanos(now.saturating_sub(earlier));
        Snapshot { time: since(self.origin), span: since(std::mem::replace(&mut self.sampled, now)), readings }
    }

    /// Zeroes counters before they wrap, replaces lost ones if `recovers`, and keeps the journal true.
    pub(super) fn maintain(&mut self, recovers: bool) -> Result<()> {
        let is_broken = |reader: &Reader| recovers && needs_recovery(reader);
        let has_work = |reader: &Reader| reader.needs_zeroing() || is_broken(reader);
        if !self.crew.readers().any(|reader| has_work(&reader)) && !self.checkpoint_is_due() {
            return Ok(());
        }
        let outcome = self.revise(is_broken);
        self.revised = self.driver.now();
        self.forgive_unsaved(outcome)
    }

    fn revise(&mut self, is_broken: impl Fn(&Reader) -> bool) -> Result<()> {
        let store = self.driver.store.clone();
        let lock = store.lock()?;
        self.follow_standing()?;
        if self.crew.readers().any(|reader| reader.needs_zeroing()) {
            // Saved first, so that after a kill every watcher knows that the counter may be zeroed.
            self.crew.readers().for_each(|mut reader| reader.changed |= reader.needs_zeroing());
            self.save_standing(&lock)?;
            let zero = |reader: &mut Reader| match reader.zero() {
                Err(Error::Offline(_)) => Ok(()),
                outcome => outcome,
            };
            self.crew.run_on(Arc::new(zero), Reader::needs_zeroing)?;
        }
        if self.crew.readers().any(|reader| is_broken(&reader)) {
            self.recover(&lock)?;
        }
        self.save_standing(&lock)
    }

    /// Lets go of lost counters and claims free ones in their place.
    fn recover(&mut self, lock: &Lock) -> Result<()> {
        let mut wanting: Vec<(Cpu, Vec<usize>)> = Vec::new();
        self.crew.each(|reader| {
            if needs_recovery(reader) && survives_hotplug(let_go(reader))? {
                let broken = (0..reader.run.events.len()).filter(|&at| reader.run.events[at].broken);
                wanting.push((reader.run.cpu, broken.collect()));
            }
            Ok(())
        })?;
        self.save(lock)?;

        let driver = self.driver.clone();
        let mut journals = driver.sweep(lock, &mut self.notices)?;
        let own: Vec<CpuRun> = self.journal().cpus;
        let is_own =
            |run: &CpuRun| own.binary_search_by_key(&run.cpu, |own| own.cpu).is_ok_and(|at| own[at].is_same_run(run));
        match &self.tenure {
            Tenure::Own { name, .. } => journals.live.retain(|(other, _)| other != name),
            _ => journals.standing.cpus.retain(|run| !is_own(run)),
        }
        let mut planner = Planner::new(&driver.chip, &self.cpus)?;
        planner.respect(&journals, |_| false);
        planner.avoid(&self.unbacked);
        planner.expect(&own);
        own.iter().for_each(|run| planner.enter(run, true));
        let broken_on = |cpu| wanting.binary_search_by_key(&cpu, |(cpu, _)| *cpu).map_or(&[][..], |at| &wanting[at].1);
        for mut reader in self.crew.readers() {
            let broken = broken_on(reader.run.cpu);
            if !broken.is_empty() && !placed(planner.place(&mut reader.run, &self.overflow, |_| true))? {
                for &at in broken {
                    placed(planner.place(&mut reader.run, &Overflow::Refuse, |other| other == at))?;
                }
            }
            // Other watchers must learn of the claims even if this one is killed while it writes.
            reader.changed |= broken.iter().any(|&at| !reader.run.events[at].broken);
        }
        self.save(lock)?;

        self.crew.each(|reader| {
            let broken = broken_on(reader.run.cpu);
            if broken.iter().any(|&at| !reader.run.events[at].broken) {
                reader.changed = true;
                survives_hotplug(reader.start(|at, _| broken.contains(&at)))?;
            }
            Ok(())
        })?;
        self.measure_patience();
        Ok(())
    }
}

fn needs_recovery(reader: &Reader) -> bool {
    !reader.offline && !reader.withdrawn && reader.run.events.iter().any(|held| held.broken)
}

/// Releases the broken events' claims. A rotation is planned as a whole, so all its events go.
fn let_go(reader: &mut Reader) -> Result<()> {
    reader.run.events.iter_mut().for_each(|held| held.broken |= held.turn.is_some());
    let claims: Vec<Claim> =
        reader.run.events.iter().filter(|held| held.broken).flat_map(Held::claims).cloned().collect();
    reader.release(&claims.iter().collect::<Vec<_>>())?;
    reader.changed |= !claims.is_empty();
    for held in reader.run.events.iter_mut().filter(|held| held.broken) {
        held.turn = None;
        held.parts.iter_mut().for_each(|part| part.claim = None);
    }
    reader.restart_rotation();
    Ok(())
}

/// Whether a step was done. A CPU that left, or a counter that was taken again, is tried next time.
fn survives_hotplug(step: Result<()>) -> Result<bool> {
    match step {
        Err(Error::Offline(_) | Error::NoPmu(_) | Error::NotAllowed { .. } | Error::ReadNotAllowed(_)) => Ok(false),
        step => step.map(|()| true),
    }
}

fn placed(step: Result<()>) -> Result<bool> {
    match step {
        Err(Error::DoesNotFit(_) | Error::OutsideCpuset { .. } | Error::Occupied(_)) => Ok(false),
        step => survives_hotplug(step),
    }
}

impl Counters for Session {
    fn events(&self) -> &[String] {
        &self.names
    }

    fn sample(&mut self) -> Result<Snapshot> {
        self.end_interval(None)
    }

    fn sample_regularly(&mut self, due: Instant, interval: Duration) -> Result<Snapshot> {
        self.crew.keep_time(due, if self.turns > 1 { Duration::ZERO } else { interval });
        self.end_interval(Some(greatest_age(interval)))
    }

    fn patience(&self, interval: Duration) -> Duration {
        match self.turns {
            0 | 1 => self.read_period,
            turns => (interval / (2 * u32::from(turns))).clamp(SHORTEST_TURN, LONGEST_TURN).min(self.read_period),
        }
    }

    fn tend(&mut self) -> Result<()> {
        self.poll_and_recover(None)?;
        self.maintain(false)
    }

    fn take_notices(&mut self) -> Vec<Notice> {
        std::mem::take(&mut self.notices)
    }

    fn finish(&mut self) -> Result<()> {
        if !self.is_in_its_process() {
            // The counters are the parent's, and the child has neither its threads nor its mapping.
            std::mem::forget((std::mem::replace(&mut self.crew, Crew::empty()), self.grant.take()));
            self.tenure = Tenure::Ended;
        }
        let driver = self.driver.clone();
        let outcome = match &self.tenure {
            Tenure::Ended => return Ok(()),
            // `program` has just saved it, and whatever it does now is counted.
            Tenure::Standing { .. } if !self.has_polled => Ok(()),
            Tenure::Standing { .. } => driver.store.lock().and_then(|lock| {
                let saved = self.follow_standing().and_then(|()| self.save_standing(&lock));
                self.forgive_unsaved(saved)
            }),
            Tenure::Own { name, .. } => {
                let mut journal = self.journal();
                self.crew.readers().for_each(|mut reader| reader.registers.close());
                match driver.store.lock().and_then(|lock| Ok((driver.journals(None)?, lock))) {
                    Ok((mut others, lock)) => {
                        others.live.retain(|(other, _)| other != name);
                        driver.settle(&lock, name, journal, &others).map(drop)
                    }
                    // The registers matter more than the files.
                    Err(error) => driver.undo(&mut journal, None).and(Err(error)),
                }
            }
        };
        self.tenure = Tenure::Ended;
        self.crew = Crew::empty();
        outcome
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if let Err(error) = self.finish() {
            log::warn!("the next run must restore the registers: {error}");
        }
    }
}
