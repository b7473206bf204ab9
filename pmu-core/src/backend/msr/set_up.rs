//! Starting a run: plan, journal, prove that the PMU counts, then program it.

use super::crew::Crew;
use super::driver::{Driver, Journals};
use super::journal::{CpuRun, Nature};
use super::planner::{Planner, Prelude};
use super::probe::Probe;
use super::reader::Reader;
use super::session::{Session, Tenure};
use super::store::{Lock, STANDING};
use crate::backend::Notice;
use crate::cpu::{Cpu, CpuSet};
use crate::error::{Error, Result};
use crate::event::{Event, Intent};
use crate::plan::Overflow;
use crate::snapshot::State;

/// How the counters of a CPU are reached.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Access {
    /// As [`Access::Device`] on `nohz_full` CPUs, and as [`Access::Rdpmc`] on the others.
    #[default]
    Auto,
    /// By a thread on that CPU, with `rdpmc` where the kernel allows it. If the thread gets no time
    /// there, the device takes over.
    Rdpmc,
    /// Through the msr device from another CPU. It interrupts a task, and never switches it out.
    Device,
}

/// What to count, and where.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Request<'a> {
    /// The events.
    pub events: &'a [Event],
    /// The CPUs, all online.
    pub cpus: &'a CpuSet,
    /// What to do if the events do not fit.
    pub overflow: Overflow,
    /// Whether to stop the NMI watchdog for as long as the counters are held.
    pub stop_watchdog: bool,
    /// How the CPUs are reached.
    pub access: Access,
    /// Whether `cpus` stands for the whole machine, so that a CPU which comes online is missed.
    pub is_whole_machine: bool,
}

impl<'a> Request<'a> {
    /// A request that fails if the events do not fit, and leaves the watchdog alone.
    pub fn new(events: &'a [Event], cpus: &'a CpuSet) -> Request<'a> {
        let (overflow, access) = Default::default();
        Request { events, cpus, overflow, stop_watchdog: false, access, is_whole_machine: false }
    }
}

impl Driver {
    /// Counts beside whatever else is counting, until the session ends.
    pub fn start(&self, request: &Request<'_>) -> Result<Session> {
        let mut session = Session::new(self.clone(), request.cpus.clone());
        session.set_up(request, false)?;
        session.begin()?;
        Ok(session)
    }

    /// Programs counters that go on counting until [`Self::clear`], in place of what an earlier
    /// call set on those CPUs. If the events do not fit, that stays. The session watches them.
    pub fn program(&self, request: &Request<'_>) -> Result<Session> {
        let mut session = Session::new(self.clone(), request.cpus.clone());
        // No process is there to rotate them.
        session.set_up(&Request { overflow: Overflow::Refuse, ..request.clone() }, true)?;
        Ok(session)
    }
}

impl Session {
    /// Starts a reader for each run. `running` is every run whose counters must not be disturbed.
    pub(super) fn hire<'a>(
        &mut self,
        runs: Vec<CpuRun>,
        access: Access,
        running: impl Iterator<Item = &'a CpuRun>,
    ) -> Result<()> {
        let remote = match access {
            Access::Auto => self.driver.machine.tickless_cpus(),
            Access::Rdpmc => CpuSet::default(),
            Access::Device => runs.iter().map(|run| run.cpu).chain(self.cpus.iter()).collect(),
        };
        if let Some(cpu) = self.cpus.without(&remote).first() {
            self.seek_rdpmc(cpu, running);
        }
        let reader = |run: CpuRun| {
            let is_remote = remote.contains(run.cpu);
            Reader::new(&self.driver, run, self.grant.is_some(), is_remote)
        };
        self.crew = Crew::hire(runs.into_iter().map(reader).collect::<Result<_>>()?, &self.driver.machine)?;
        self.note_occupied();
        Ok(())
    }

    /// Gets the right to run `rdpmc`, unless that would make the kernel zero a running counter.
    fn seek_rdpmc<'a>(&mut self, cpu: Cpu, mut running: impl Iterator<Item = &'a CpuRun>) {
        let grant = if running.any(|run| !run.primed) {
            Err("counters were started without it, and asking for it now could make the kernel zero them".to_owned())
        } else {
            self.driver.machine.grant_rdpmc(cpu).map_err(|refusal| refusal.to_string())
        };
        match grant {
            Ok(grant) => self.grant = Some(grant),
            Err(reason) => self.notices.push(Notice::ReadsThroughDevice { reason }),
        }
    }

    /// With the right to run `rdpmc`, this process's first run on a CPU makes the kernel zero the
    /// counters that perf once used there. That must not be still to come when counting starts.
    fn give_up_unsafe_grant(&mut self) -> Result<()> {
        let remote = self.crew.readers().filter(|reader| reader.remote.get());
        let unvisited: CpuSet = remote.map(|reader| reader.run.cpu).collect();
        if self.grant.is_none() || unvisited.is_empty() {
            return Ok(());
        }
        let at_risk = unvisited.intersection(&self.driver.machine.allowed_cpus().map_err(Error::CpuList)?);
        if !at_risk.is_empty() {
            self.give_up_grant(format!("with it, the kernel could zero the counters of {}", at_risk.phrase()));
        }
        Ok(())
    }

    pub(super) fn set_up(&mut self, request: &Request<'_>, standing: bool) -> Result<()> {
        let driver = self.driver.clone();
        let lock = driver.store.lock()?;
        let mut journals = driver.sweep(&lock, &mut self.notices)?;
        let is_replaced = |cpu: Cpu| standing && request.cpus.contains(cpu);
        self.tenure = Tenure::Own { name: driver.store.fresh_name(&lock)?, _file: None };
        self.overflow = request.overflow.clone();
        self.stop_watchdog(&lock, &journals, request.stop_watchdog)?;

        // The grant and the first run on each CPU come before the survey: both change registers.
        let staying = journals.standing.cpus.iter().filter(|run| !is_replaced(run.cpu));
        let running = staying.chain(journals.live.iter().flat_map(|(_, journal)| &journal.cpus));
        self.hire(request.cpus.iter().map(|cpu| CpuRun::new(cpu, 0, Vec::new())).collect(), request.access, running)?;

        self.give_up_unsafe_grant()?;

        let mut planner = Planner::new(&driver.chip, request.cpus)?;
        planner.respect(&journals, is_replaced);
        let probe = Probe::plan(self, &mut planner)?;
        let preludes: Vec<Prelude> = request.cpus.iter().map(|cpu| planner.prelude(cpu)).collect::<Result<_>>()?;
        // Later than any earlier run's, since the start time tells runs apart.
        let started =
            journals.standing.cpus.iter().map(|run| run.started.saturating_add(1)).fold(driver.now(), u64::max);
        let (runs, mut events) = planner.plan(request.events, &request.overflow, started)?;

        if standing {
            self.save(&lock)?;
            journals.live.push((String::new(), self.journal()));
            driver.withdraw(&lock, &mut journals, is_replaced)?;
        }
        self.adopt_plan(&lock, runs, &preludes, &probe)?;
        let findings = probe.run(self)?;
        if !findings.unbacked.is_empty() {
            self.unbacked = findings.unbacked;
            self.notices.push(Notice::Unbacked { counters: self.unbacked.clone() });
            planner = Planner::new(&driver.chip, request.cpus)?;
            planner.respect(&journals, is_replaced);
            planner.avoid(&self.unbacked);
            let runs;
            (runs, events) = planner.plan(request.events, &request.overflow, started)?;
            self.adopt_plan(&lock, runs, &preludes, &probe)?;
        }
        self.notices.append(&mut planner.notices);
        self.note_unsupported(&events, request);
        self.names = events.iter().map(|event| event.name.clone()).collect();
        let holds_too_much = self.crew.readers().any(|reader| reader.run.has_spare_scratch());
        self.start_counters(&preludes, findings.counts)?;
        match (standing, holds_too_much) {
            (true, _) => self.make_standing(&lock, journals),
            (false, true) => self.save(&lock),
            (false, false) => Ok(()),
        }
    }

    /// Gives each reader its run, and journals them.
    fn adopt_plan(&mut self, lock: &Lock, runs: Vec<CpuRun>, preludes: &[Prelude], probe: &Probe) -> Result<()> {
        for ((mut reader, run), prelude) in self.crew.readers().zip(runs).zip(preludes) {
            let scratch = probe.claims_on(run.cpu).iter().chain(&prelude.claims).cloned().collect();
            let unbacked = self.unbacked.clone();
            reader.run = CpuRun { primed: self.grant.is_some() && reader.is_pinned(), scratch, unbacked, ..run };
        }
        self.save(lock)
    }

    fn stop_watchdog(&mut self, lock: &Lock, journals: &Journals, asked: bool) -> Result<()> {
        // This run may get the watchdog's counter, so whoever ends last brings the watchdog back.
        self.watchdog_stopped = journals.in_force().any(|journal| journal.watchdog_stopped);
        if asked && self.driver.machine.has_watchdog() {
            self.watchdog_stopped = true;
            self.save(lock)?;
            self.driver.switch_watchdog(false).inspect_err(|_| self.watchdog_stopped = false)?;
        }
        Ok(())
    }

    fn note_unsupported(&mut self, events: &[&Event], request: &Request<'_>) {
        let operands = if let Overflow::Rotate(bundles) = &request.overflow { bundles.concat() } else { Vec::new() };
        let mut kinds: Vec<usize> = self.cpus.iter().filter_map(|cpu| self.driver.chip.core_type(cpu).ok()).collect();
        kinds.sort_unstable();
        kinds.dedup();
        for event in events.iter().filter(|event| event.kind != crate::event::Kind::Tsc) {
            // Another core type's formula needs it, and has no row here.
            let is_elsewhere = || (0..self.driver.chip.processor.pmus().len()).any(|kind| event.on(kind).is_ok());
            let is_unused = |events: &[Event]| operands.iter().any(|&at| events[at] == **event) && is_elsewhere();
            if let Some(Err(reason)) = kinds.iter().map(|&kind| event.on(kind)).reduce(std::result::Result::or) {
                let notice = Notice::Unsupported { event: event.name.clone(), reason };
                self.notices.extend((!is_unused(request.events)).then_some(notice));
            } else if Intent::of(&event.name).sides.is_some() {
                self.notices.push(Notice::HostAndGuests { event: event.name.clone() });
            }
        }
    }

    fn start_counters(&mut self, preludes: &[Prelude], counts: bool) -> Result<()> {
        let mut preludes = preludes.iter();
        self.crew.each(|reader| {
            if let Some(prelude) = preludes.next() {
                prelude.writes.iter().try_for_each(|&write| reader.registers.write(write))?;
                reader.release(&prelude.claims.iter().collect::<Vec<_>>())?;
            }
            reader.run.scratch.clear();
            reader.run.polled = self.driver.now();
            reader.start(|_, _| true)?;
            for held in reader.run.events.iter_mut().filter(|held| !counts && held.nature == Nature::Counted) {
                held.nature = Nature::Silent(State::NotCounting);
            }
            Ok(())
        })?;
        self.notices.extend((!counts).then_some(Notice::NotCounting));
        let mut turns = 0;
        for reader in self.crew.readers() {
            turns = turns.max(reader.run.turns().into());
            let unmodelled = |held: &&super::journal::Held| {
                held.nature == Nature::Silent(State::Unsupported) && !held.parts.is_empty()
            };
            for held in reader.run.events.iter().filter(unmodelled) {
                let notice =
                    Notice::Unsupported { event: held.name.clone(), reason: "the simulator does not model it" };
                if !self.notices.contains(&notice) {
                    self.notices.push(notice);
                }
            }
        }
        self.notices.extend((turns > 1).then_some(Notice::Rotating { turns }));
        self.note_shared();
        self.measure_patience();
        Ok(())
    }

    /// Hands the counters from this process's journal to the standing one.
    fn make_standing(&mut self, lock: &Lock, journals: Journals) -> Result<()> {
        let mut standing = journals.standing;
        let own = self.journal();
        standing.watchdog_stopped |= own.watchdog_stopped;
        standing.cpus.extend(own.cpus);
        standing.cpus.sort_by_key(|run| run.cpu);
        let file = self.driver.store.save(lock, STANDING, &standing)?;
        let saved = self.driver.now();
        (self.origin, self.sampled) = (saved, saved);
        match std::mem::replace(&mut self.tenure, Tenure::Standing { file: Some(file), saved }) {
            Tenure::Own { name, .. } => self.driver.store.remove(lock, &name),
            _ => Ok(()),
        }
    }
}
