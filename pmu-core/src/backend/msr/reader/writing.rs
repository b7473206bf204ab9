//! The writes that a reader makes: starting counters, zeroing them, and handing them to the next turn.

use super::{Reader, add_step, is_active, limits};
use crate::backend::msr::journal::{CpuRun, Held, Nature, Part};
use crate::backend::msr::release::release;
use crate::error::{Absence, Error, Result};
use crate::plan::{Claim, Role, Write, writes};
use crate::pmu::Field;
use crate::snapshot::{Mark, State, Step, Tally};

impl Reader {
    pub fn release(&mut self, claims: &[&Claim]) -> Result<()> {
        release(&self.processor.pmus()[self.kind], &mut self.registers, claims)
    }

    /// Starts `claims` counting from zero, and reads back what it wrote.
    pub fn apply(&mut self, claims: &[&Claim]) -> Result<()> {
        for write in writes(self.pmu(), claims.iter().copied()) {
            self.registers.write(write)?;
        }
        for (_, change) in claims.iter().flat_map(|claim| claim.controls()) {
            if !change.holds(self.registers.read(change.field.msr)?) {
                return Err(Absence::IgnoresWrites { cpu: self.run.cpu, msr: change.field.msr }.into());
            }
        }
        Ok(())
    }

    /// Starts those of the current turn's events that `is_chosen` picks by position.
    pub fn start(&mut self, is_chosen: impl Fn(usize, &Held) -> bool) -> Result<()> {
        let turn = self.turn;
        let is_chosen = |at: usize, held: &Held| is_active(held, turn) && is_chosen(at, held);
        let chosen = self.run.events.iter().enumerate().filter(|(at, held)| is_chosen(*at, held));
        let claims: Vec<Claim> = chosen.flat_map(|(_, held)| held.claims()).cloned().collect();
        let at = self.now();
        let mut outcome = self.apply(&claims.iter().collect::<Vec<_>>());
        // Every other counter starts at zero.
        let mut starts = Vec::new();
        for claim in claims.iter().filter(|claim| claim.is_borrowed()) {
            let raw = self.registers.read(self.pmu().wiring(claim.counter).value);
            outcome = outcome.and(raw.map(|raw| starts.push((claim.counter, raw))));
        }
        let clocks: Vec<Option<u32>> = self.run.events.iter().map(|held| held.nature.clock()).collect();
        let clocks: Vec<Option<u64>> = clocks.into_iter().map(|msr| self.clock(msr?)).collect();
        let (cpu, pmu) = (self.run.cpu, &self.processor.pmus()[self.kind]);
        for (position, held) in self.run.events.iter_mut().enumerate().filter(|(at, held)| is_chosen(*at, held)) {
            for part in &mut held.parts {
                let counter = part.claim.as_ref().map(|claim| claim.counter);
                let start = starts.iter().find(|(borrowed, _)| Some(*borrowed) == counter);
                let raw = start.map_or(0, |&(counter, raw)| limits(pmu, &part.event, counter).trim(raw));
                part.last = Mark { raw, at };
            }
            if let Nature::Tsc(last) | Nature::Mperf(last) = &mut held.nature {
                // With no reading, the first step goes backwards and is lost.
                *last = clocks[position].unwrap_or(u64::MAX);
            } else if outcome.is_err() {
                held.broken = !held.parts.is_empty();
            } else if !held.claims().all(|claim| self.machine.models(cpu, pmu.wiring(claim.counter).value)) {
                held.nature = Nature::Silent(State::Unsupported);
            }
        }
        outcome
    }

    pub fn restart_rotation(&mut self) {
        self.turn = 0;
    }

    fn is_half_full(&self, held: &Held) -> bool {
        let is_half_full = |part: &Part| {
            let own = part.claim.as_ref().filter(|claim| !claim.is_borrowed());
            own.is_some_and(|claim| part.last.is_half_full(self.pmu().width(claim.counter)))
        };
        held.parts.iter().any(is_half_full) && is_active(held, self.turn)
    }

    pub fn needs_zeroing(&self) -> bool {
        !self.offline && !self.withdrawn && self.run.events.iter().any(|held| self.is_half_full(held))
    }

    /// Whether another process has said that it is about to zero a counter.
    pub fn awaits_zeroing(&self) -> bool {
        self.needs_zeroing() && self.run.events.iter().flat_map(|held| &held.parts).any(|part| !part.seen_here)
    }

    /// Zeroes the half-full counters. What goes uncounted is this thread's own write.
    pub fn zero(&mut self) -> Result<()> {
        self.poll()?;
        for at in 0..self.run.events.len() {
            if !self.needs_zeroing() || !self.is_half_full(&self.run.events[at]) {
                continue;
            }
            for term in 0..self.run.events[at].parts.len() {
                let part = &self.run.events[at].parts[term];
                let own = part.claim.as_ref().filter(|claim| !claim.is_borrowed());
                let Some(counter) = own.map(|claim| claim.counter) else { continue };
                let (limits, last, before) = (limits(self.pmu(), &part.event, counter), part.last, self.now());
                let raw = limits.trim(self.count(counter)?);
                let strayed = self.pinned && !self.is_home();
                self.registers.write(Write { field: Field::whole(self.pmu().wiring(counter).value), value: 0 })?;
                let mut stretch = Tally::default();
                add_step(&mut stretch, if strayed { Step::Tampered } else { limits.step(last, raw, self.now()) });
                self.run.events[at].record(stretch);
                self.run.events[at].parts[term].last = Mark { raw: 0, at: before };
                self.changed = true;
            }
        }
        Ok(())
    }

    /// Reads, and hands the counters to the next turn's events.
    pub fn rotate(&mut self) -> Result<()> {
        self.poll()?;
        self.switch_turn()
    }

    /// Hands the counters to the next turn's events. They must just have been read.
    pub fn switch_turn(&mut self) -> Result<()> {
        let turns = self.run.turns();
        if turns < 2 || self.offline || self.run.events.iter().any(|held| held.broken) {
            return Ok(());
        }
        let claims_of = |run: &CpuRun, turn| -> Vec<Claim> {
            run.events.iter().filter(|held| held.turn == Some(turn)).flat_map(Held::claims).cloned().collect()
        };
        let (leaving, next) = (claims_of(&self.run, self.turn), (self.turn + 1) % turns);
        let switched = self.release(&leaving.iter().collect::<Vec<_>>()).and_then(|()| {
            self.turn = next;
            let vacant = self.is_vacant(&claims_of(&self.run, next))?;
            if vacant { self.start(|_, held| held.turn.is_some()).map(|()| true) } else { Ok(false) }
        });
        match switched {
            Ok(true) => {}
            Ok(false)
            | Err(Error::Offline(_) | Error::NotAllowed { .. } | Error::ReadNotAllowed(_) | Error::NoPmu(_)) => {
                self.run.events.iter_mut().filter(|held| held.turn.is_some()).for_each(|held| held.broken = true);
            }
            Err(error) => return Err(error),
        }
        self.switching = self.now().saturating_sub(self.run.polled);
        Ok(())
    }

    /// Whether nobody has taken these claims' registers since they were planned.
    fn is_vacant(&mut self, claims: &[Claim]) -> Result<bool> {
        let changes = || claims.iter().filter(|claim| !claim.is_borrowed()).flat_map(|claim| &claim.changes);
        let survey = self.registers.survey(&changes().map(|change| change.field.msr).collect::<Vec<_>>())?;
        Ok(changes().all(|change| match change.role {
            Role::Control(counter) => !survey.is_busy(self.pmu(), counter),
            Role::Extra => [change.old, change.new].contains(&survey.get(change.field.msr)),
            Role::Enable | Role::Parked => true,
        }))
    }
}
