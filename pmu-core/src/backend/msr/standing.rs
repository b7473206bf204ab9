//! Watching and reading the counters that `program` left running.
//!
//! Several processes may do so at once. The standing journal carries each counter's total and last
//! value, and whoever zeroes or moves a counter says so there.

use std::collections::{HashMap, HashSet};

use super::driver::Driver;
use super::journal::{CpuRun, Journal};
use super::reader::Reader;
use super::session::{Session, Tenure};
use super::set_up::Access;
use super::store::{Found, Lock, STANDING, is_stale};
use crate::backend::Notice;
use crate::cpu::{Cpu, CpuSet};
use crate::error::{Error, Result};
use crate::machine::Level;
use crate::snapshot::{Snapshot, State, Tally};

impl Driver {
    /// A session on what `program` set on `cpus`. Call [`Session::totals`], or [`Session::begin`]
    /// and then sample. With no `cpus`, it covers those of the cpuset, and those
    /// that have gone offline.
    pub fn attach(&self, cpus: Option<&CpuSet>, notices: &mut Vec<Notice>) -> Result<Session> {
        self.attach_by(Access::Auto, cpus, notices)
    }

    /// As [`Self::attach`], with a choice of how the CPUs are reached.
    pub fn attach_by(&self, access: Access, cpus: Option<&CpuSet>, notices: &mut Vec<Notice>) -> Result<Session> {
        let lock = self.store.lock()?;
        let journals = self.sweep(&lock, notices)?;
        let online = self.machine.online_cpus().map_err(Error::CpuList)?;
        let programmed: CpuSet = journals.standing.cpus.iter().map(|run| run.cpu).collect();
        let away = programmed.without(&online);
        let present = crate::cpu::select_cpus(&*self.machine, cpus.map(|cpus| cpus.without(&away)).as_ref())?;
        let away = cpus.map_or(away.clone(), |cpus| cpus.intersection(&away));
        let selected: CpuSet = present.iter().chain(away.iter()).collect();

        let mut session = Session::new(self.clone(), present);
        let runs = self.assign_rows(journals.standing.cpus.clone(), &selected, &mut session.names);
        if runs.is_empty() {
            return Err(Error::NothingProgrammed(selected));
        }
        let left_out = programmed.without(&selected);
        notices.extend((cpus.is_none() && !left_out.is_empty()).then_some(Notice::OutsideCpuset { cpus: left_out }));
        session.origin = runs.iter().map(|run| run.started).min().unwrap_or(0);
        session.sampled = session.origin;
        session.unbacked.clone_from(&runs[0].unbacked);
        session.hire(runs, access, journals.in_force().flat_map(|journal| &journal.cpus))?;
        session.cpus = selected;
        session.tenure = Tenure::Standing { file: journals.standing_file, saved: self.now() };
        session.note_shared();
        session.measure_patience();
        Ok(session)
    }

    /// The runs that have something to show on `selected`, each event with its row.
    fn assign_rows(&self, mut runs: Vec<CpuRun>, selected: &CpuSet, names: &mut Vec<String>) -> Vec<CpuRun> {
        let mut lowest: HashMap<Level, HashMap<u32, Cpu>> = HashMap::new();
        let mut taken = HashSet::new();
        runs.sort_by_key(|run| run.cpu);
        runs.dedup_by_key(|run| run.cpu);
        runs.retain_mut(|run| {
            let Ok(pmu) = self.chip.pmu(run.cpu) else { return false };
            for held in &mut run.events {
                let shown = match held.scope(pmu) {
                    None => selected.contains(run.cpu).then_some(run.cpu),
                    Some(level) => {
                        let by_domain = lowest.entry(level).or_insert_with(|| {
                            let cpus: Vec<Cpu> = selected.iter().collect();
                            cpus.into_iter().rev().map(|cpu| (self.machine.domain(cpu, level), cpu)).collect()
                        });
                        by_domain.get(&self.machine.domain(run.cpu, level)).copied()
                    }
                };
                let Some(cpu) = shown else { continue };
                let position = names.iter().position(|name| *name == held.name).unwrap_or_else(|| {
                    names.push(held.name.clone());
                    names.len() - 1
                });
                held.row = taken.insert((cpu, position)).then_some((cpu, position));
            }
            run.events.iter().any(|held| held.row.is_some())
        });
        runs
    }

    fn load_standing(&self) -> Result<(Journal, Option<std::fs::File>)> {
        Ok(match self.store.load(STANDING)? {
            Found::Journal(journal, file) if self.is_valid(&journal) => (journal, Some(file)),
            _ => (Journal::new(self.boot_id.clone()), None),
        })
    }
}

/// Takes over another process's view of a run, and keeps the current interval whole.
fn adopt(mine: &mut Reader, theirs: &CpuRun) {
    let mut adopted = theirs.clone();
    for (new, old) in adopted.events.iter_mut().zip(&mine.run.events) {
        (new.row, new.interval) = (old.row, old.interval);
        // The two totals can be subtracted only if they have the same gaps.
        let has_own_gap = old.broken || mine.changed || mine.offline;
        let condition = match new.total.condition {
            _ if has_own_gap => State::Lost,
            _ if new.losses == old.losses => State::Ok,
            State::AtLeast => State::AtLeast,
            _ => State::Lost,
        };
        let gained = new.total.count.checked_sub(old.total.count);
        let time = new.total.enabled.saturating_sub(old.total.enabled);
        let worsened = if new.total.condition > old.total.condition { new.total.condition } else { State::Ok };
        new.interval.extend(&gained.map_or(Tally::of(State::Lost), |count| Tally {
            count,
            enabled: time,
            running: time,
            condition: condition.max(worsened),
        }));
        new.total.condition = new.total.condition.max(old.total.condition);
    }
    mine.run = adopted;
}

impl Session {
    /// What was counted since `program`. Each reading's `enabled` time is the time since then.
    pub fn totals(&mut self) -> Result<Snapshot> {
        self.poll(None)?;
        let snapshot = self.snapshot(|held| held.total);
        self.maintain(false)?;
        Ok(snapshot)
    }

    /// As [`Self::follow_standing`], and waits for a zeroing that is under way.
    pub(super) fn follow_settled(&mut self) -> Result<()> {
        self.follow_standing()?;
        if matches!(self.tenure, Tenure::Standing { .. }) && self.crew.readers().any(|reader| reader.awaits_zeroing()) {
            let _lock = self.driver.store.lock()?;
            self.follow_standing()?;
        }
        Ok(())
    }

    /// Catches up with what other processes did to the standing counters.
    pub(super) fn follow_standing(&mut self) -> Result<()> {
        let Tenure::Standing { file, .. } = &mut self.tenure else { return Ok(()) };
        if file.as_ref().is_some_and(|file| !is_stale(file)) {
            return Ok(());
        }
        let journal;
        (journal, *file) = self.driver.load_standing()?;
        let runs: HashMap<Cpu, &CpuRun> = journal.cpus.iter().map(|run| (run.cpu, run)).collect();
        let mut gone = false;
        for mut reader in self.crew.readers().filter(|reader| !reader.withdrawn) {
            match runs.get(&reader.run.cpu).filter(|run| run.is_same_run(&reader.run)) {
                Some(run) if run.revision != reader.run.revision => adopt(&mut reader, run),
                Some(_) => {}
                None => (reader.withdrawn, gone) = (true, true),
            }
        }
        self.revised = self.driver.now();
        self.notices.extend(gone.then_some(Notice::ProgramChanged));
        Ok(())
    }

    /// Whether a later `read` needs what this process has seen.
    pub(super) fn checkpoint_is_due(&self) -> bool {
        let Tenure::Standing { saved, .. } = self.tenure else { return false };
        u128::from(self.driver.now().saturating_sub(saved)) >= self.read_period.as_nanos()
            || self.crew.readers().any(|reader| reader.changed && !reader.withdrawn)
    }

    /// Writes this process's view into the standing journal, which it must have followed under `lock`.
    pub(super) fn save_standing(&mut self, lock: &Lock) -> Result<()> {
        let Tenure::Standing { .. } = self.tenure else { return Ok(()) };
        let (mut journal, _) = self.driver.load_standing()?;
        let mut runs: HashMap<Cpu, &mut CpuRun> = journal.cpus.iter_mut().map(|run| (run.cpu, run)).collect();
        let mut any = false;
        for mut reader in self.crew.readers().filter(|reader| !reader.withdrawn) {
            reader.run.revision = reader.run.revision.wrapping_add(std::mem::take(&mut reader.changed).into());
            if let Some(run) = runs.get_mut(&reader.run.cpu).filter(|run| run.is_same_run(&reader.run)) {
                (**run, any) = (reader.run.clone(), true);
            }
        }
        let file = any.then(|| self.driver.store.save(lock, STANDING, &journal)).transpose()?;
        self.tenure = Tenure::Standing { file, saved: self.driver.now() };
        Ok(())
    }
}
