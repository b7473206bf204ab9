//! Access to one machine's registers, and the clean-up that every run begins with.

use std::collections::HashSet;
use std::sync::Arc;

use event_tables::Unit;

use super::journal::{CpuRun, Journal};
use super::registers::Registers;
use super::release::release;
use super::store::{Found, Lock, STANDING, Store, has_live_owner};
use crate::backend::{Notice, require_pmu};
use crate::cpu::{Cpu, CpuSet, Processor, select_cpus};
use crate::error::{Error, Result};
use crate::machine::Machine;
use crate::pmu::{AllowList, Pmu};

/// A processor's core types, each with its allow-list.
#[derive(Clone)]
pub(super) struct Chip {
    pub processor: Arc<Processor>,
    allowed: Arc<[Arc<AllowList>]>,
    pub machine: Option<Arc<dyn Machine>>,
}

impl Chip {
    pub fn new(processor: &Processor, machine: Option<Arc<dyn Machine>>) -> Chip {
        let allowed = processor.pmus().iter().map(|pmu| Arc::new(AllowList::new(pmu))).collect();
        Chip { processor: Arc::new(processor.clone()), allowed, machine }
    }

    /// A hybrid's CPU that was away when CPUID was read has no known core type.
    pub fn core_type(&self, cpu: Cpu) -> Result<usize> {
        self.processor.core_type_of(cpu).ok_or(Error::Offline(cpu))
    }

    pub fn pmu(&self, cpu: Cpu) -> Result<&Pmu> {
        Ok(&self.processor.pmus()[self.core_type(cpu)?])
    }

    pub fn registers(&self, cpu: Cpu) -> Result<Registers> {
        Ok(Registers::new(self.machine.clone(), cpu, self.allowed[self.core_type(cpu)?].clone()))
    }
}

/// The journals of this boot.
pub(super) struct Journals {
    pub standing: Journal,
    /// The file that the standing journal was read from.
    pub standing_file: Option<std::fs::File>,
    /// Those of running processes, by file name.
    pub live: Vec<(String, Journal)>,
    pub dead: Vec<(String, Journal)>,
}

impl Journals {
    pub fn in_force(&self) -> impl Iterator<Item = &Journal> {
        std::iter::once(&self.standing).chain(self.live.iter().map(|(_, journal)| journal))
    }
}

/// The direct-register driver of one machine.
///
/// ```no_run
/// # use std::sync::Arc;
/// use pmu_core::backend::Counters;
/// use pmu_core::backend::msr::{Driver, Request};
/// use pmu_core::cpu::{Processor, select_cpus};
/// use pmu_core::{Catalog, Linux, event::Event};
///
/// let machine = Arc::new(Linux::new());
/// let processor = Processor::detect(&*machine, &Catalog::built_in())?;
/// let events = [Event::resolve(&processor, "l1d-misses")?];
/// let cpus = select_cpus(&*machine, None)?;
/// let mut session = Driver::open(machine, &processor)?.start(&Request::new(&events, &cpus))?;
/// std::thread::sleep(std::time::Duration::from_secs(1));
/// for reading in session.sample()?.readings {
///     println!("{:?} {:?} {}", reading.cpu, reading.tally.value(), reading.tally.state());
/// }
/// # Ok::<(), pmu_core::Error>(())
/// ```
#[derive(Clone)]
pub struct Driver {
    pub(super) machine: Arc<dyn Machine>,
    pub(super) chip: Chip,
    pub(super) store: Arc<Store>,
    pub(super) boot_id: String,
}

impl Driver {
    /// Checks that there is a PMU and that its registers can be read. It writes none.
    pub fn open(machine: Arc<dyn Machine>, processor: &Processor) -> Result<Driver> {
        require_pmu(&*machine, processor)?;
        let chip = Chip::new(processor, Some(machine.clone()));
        let online = machine.online_cpus().map_err(Error::CpuList)?;
        if let Some(cpu) = online.iter().find(|&cpu| chip.core_type(cpu).is_ok()) {
            let pmu = chip.pmu(cpu)?;
            for counter in pmu.counters_of(Unit::Core).into_iter().take(1) {
                chip.registers(cpu)?.read(pmu.wiring(counter).control.msr)?;
            }
        }
        Driver::with_chip(machine, chip)
    }

    /// A driver for the journals alone.
    pub(super) fn unchecked(machine: Arc<dyn Machine>, processor: &Processor) -> Result<Driver> {
        Driver::with_chip(machine.clone(), Chip::new(processor, Some(machine)))
    }

    fn with_chip(machine: Arc<dyn Machine>, chip: Chip) -> Result<Driver> {
        let store = Arc::new(Store::open(machine.state_directory())?);
        Ok(Driver { boot_id: machine.boot_id(), machine, chip, store })
    }

    /// Puts back what was there before `program`, on `cpus` or everywhere. Returns the CPUs that
    /// it restored. One that is offline is restored by the first run after its return.
    pub fn clear(&self, cpus: Option<&CpuSet>, notices: &mut Vec<Notice>) -> Result<CpuSet> {
        let lock = self.store.lock()?;
        let mut journals = self.sweep(&lock, notices)?;
        let is_chosen = |cpu| cpus.is_none_or(|cpus| cpus.contains(cpu));
        let standing = journals.standing.clone();
        let withdrawn = match self.withdraw(&lock, &mut journals, is_chosen) {
            Err(Error::State { .. }) => {
                journals.standing = standing;
                self.withdraw_unjournalled(&lock, &mut journals, is_chosen, notices)?
            }
            withdrawn => withdrawn?,
        };
        // What a dead run left and the sweep could not restore is a failure here.
        for (name, journal) in std::mem::take(&mut journals.dead) {
            match self.settle(&lock, &name, journal, &journals) {
                Err(error @ Error::State { .. }) => {
                    notices.push(Notice::JournalUnchanged { reason: error.to_string() });
                    return Ok(withdrawn);
                }
                settled => settled?,
            };
        }
        let dead = self.journals(None)?.dead;
        let left: CpuSet = dead
            .iter()
            .flat_map(|(_, journal)| &journal.cpus)
            .map(|run| run.cpu)
            .filter(|&cpu| is_chosen(cpu))
            .collect();
        // A hybrid's CPU that the process cannot run on has no known core type.
        let unreached = left.intersection(&self.machine.online_cpus().map_err(Error::CpuList)?);
        select_cpus(&*self.machine, Some(&unreached))?;
        notices.extend((!left.is_empty()).then(|| Notice::RestoredLater { cpus: left.clone() }));
        Ok(withdrawn.without(&left))
    }

    pub(super) fn now(&self) -> u64 {
        self.machine.now().as_nanos() as u64
    }

    /// Whether a journal can be acted on: it is of this boot and names only what the PMU has.
    pub(super) fn is_valid(&self, journal: &Journal) -> bool {
        let suits = |run: &CpuRun| self.chip.pmu(run.cpu).map_or(true, |pmu| run.suits(pmu));
        journal.boot_id == self.boot_id && journal.cpus.iter().all(suits)
    }

    /// Reads the journals. With the lock, it also disposes of those that are of no use.
    pub(super) fn journals(&self, mut tidy: Option<(&Lock, &mut Vec<Notice>)>) -> Result<Journals> {
        let mut journals = Journals {
            standing: Journal::new(self.boot_id.clone()),
            standing_file: None,
            live: Vec::new(),
            dead: Vec::new(),
        };
        for name in self.store.run_names()?.into_iter().chain([STANDING.to_owned()]) {
            match (self.store.load(&name)?, &mut tidy) {
                (Found::Journal(journal, file), _) if self.is_valid(&journal) => match name.as_str() {
                    STANDING => (journals.standing, journals.standing_file) = (journal, Some(file)),
                    _ if has_live_owner(&file) => journals.live.push((name, journal)),
                    _ => journals.dead.push((name, journal)),
                },
                (Found::Nothing, _) | (_, None) => {}
                (Found::Journal(journal, _), Some((lock, _))) if journal.boot_id != self.boot_id => {
                    self.store.remove(lock, &name).unwrap_or_else(|error| log::info!("{error}"))
                }
                (_, Some((lock, notices))) => notices.push(match self.store.set_aside(lock, &name) {
                    Ok(path) => Notice::DamagedJournal { path },
                    Err(error) => Notice::JournalUnchanged { reason: error.to_string() },
                }),
            }
        }
        // A run moves between the standing journal and its own by being in both for a moment.
        let standing: HashSet<_> = journals.standing.cpus.iter().map(|run| (run.cpu, run.started)).collect();
        for (_, journal) in &mut journals.dead {
            journal.cpus.retain(|run| !standing.contains(&(run.cpu, run.started)));
        }
        Ok(journals)
    }

    /// Undoes what dead runs left behind. Those that remain could not be undone yet.
    pub(super) fn sweep(&self, lock: &Lock, notices: &mut Vec<Notice>) -> Result<Journals> {
        let mut journals = self.journals(Some((lock, notices)))?;
        for (name, journal) in std::mem::take(&mut journals.dead) {
            let pid = journal.pid;
            match self.settle(lock, &name, journal.clone(), &journals) {
                Ok(0) => {}
                Ok(_) => notices.push(Notice::CleanedUp { pid }),
                Err(error) => {
                    notices.push(Notice::CleanUpFailed { pid, reason: error.to_string() });
                    journals.dead.push((name, journal));
                }
            }
        }
        Ok(journals)
    }

    /// Undoes `journal` as far as can be done now, and leaves the rest in it.
    pub(super) fn undo(&self, journal: &mut Journal, others: Option<&Journals>) -> Result<()> {
        let mut outcome = Ok(());
        journal.cpus.retain(|run| {
            let claims: Vec<_> = run.claims().collect();
            match self.chip.pmu(run.cpu).and_then(|pmu| release(pmu, &mut self.chip.registers(run.cpu)?, &claims)) {
                Ok(()) => false,
                // Its registers may come back with it.
                Err(Error::Offline(_)) => true,
                Err(error) => {
                    if outcome.is_ok() {
                        outcome = Err(error);
                    }
                    true
                }
            }
        });
        let still_wanted = others.is_some_and(|others| others.in_force().any(|other| other.watchdog_stopped));
        if journal.watchdog_stopped && !still_wanted {
            // It comes back even if a register could not: it takes its counter regardless.
            self.switch_watchdog(true)?;
        }
        journal.watchdog_stopped = false;
        outcome
    }

    /// Undoes the journal `name` and updates its file. Returns on how many CPUs it did so.
    pub(super) fn settle(&self, lock: &Lock, name: &str, mut journal: Journal, others: &Journals) -> Result<usize> {
        let before = journal.cpus.len();
        let outcome = self.undo(&mut journal, Some(others));
        outcome.and(self.store.leave(lock, name, &journal))?;
        Ok(before - journal.cpus.len())
    }

    /// Takes the chosen CPUs out of the standing journal and undoes them. They pass through a
    /// dead run's journal, so that the next run finishes the job if this one is killed.
    pub(super) fn withdraw(
        &self,
        lock: &Lock,
        journals: &mut Journals,
        is_chosen: impl Fn(Cpu) -> bool,
    ) -> Result<CpuSet> {
        let leaving = journals.standing.take_cpus(is_chosen);
        let cpus = leaving.cpus.iter().map(|run| run.cpu).collect();
        if !leaving.is_empty() {
            let name = self.store.fresh_name(lock)?;
            self.store.leave(lock, &name, &leaving)?;
            self.store.leave(lock, STANDING, &journals.standing)?;
            self.settle(lock, &name, leaving, journals)?;
        }
        Ok(cpus)
    }

    /// The same where the disk is full or read-only: the registers first, and the file if that works.
    fn withdraw_unjournalled(
        &self,
        lock: &Lock,
        journals: &mut Journals,
        is_chosen: impl Fn(Cpu) -> bool,
        notices: &mut Vec<Notice>,
    ) -> Result<CpuSet> {
        let mut leaving = journals.standing.take_cpus(is_chosen);
        let chosen: CpuSet = leaving.cpus.iter().map(|run| run.cpu).collect();
        self.undo(&mut leaving, Some(journals))?;
        let offline: CpuSet = leaving.cpus.iter().map(|run| run.cpu).collect();
        journals.standing.cpus.append(&mut leaving.cpus);
        journals.standing.cpus.sort_by_key(|run| run.cpu);
        if let Err(error) = self.store.leave(lock, STANDING, &journals.standing) {
            notices.push(Notice::JournalUnchanged { reason: format!("{error}, and run `pmuctl clear` again") });
        }
        notices.extend((!offline.is_empty()).then(|| Notice::RestoredLater { cpus: offline.clone() }));
        Ok(chosen.without(&offline))
    }
}
