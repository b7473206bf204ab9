//! Counts a short loop before a run starts. Some virtual PMUs keep every write and never count, and
//! KVM offers a guest the counter that its host's watchdog has.

use std::sync::{Arc, Mutex, PoisonError};

use super::planner::Planner;
use super::reader::Reader;
use super::session::Session;
use crate::cpu::Cpu;
use crate::error::Result;
use crate::event::terms;
use crate::plan::Claim;
use crate::pmu::{Counter, Encoded};

const ITERATIONS: u32 = 100;

/// The counters to try, all at once, and their CPU.
pub(super) struct Probe(Option<(Cpu, Vec<Claim>)>);

pub(super) struct Findings {
    /// False if no counter moved.
    pub counts: bool,
    /// Those that stayed at zero while others moved.
    pub unbacked: Vec<Counter>,
}

impl Probe {
    /// One counter, or under a hypervisor every free one, on a CPU with a reader on it if there is one.
    pub fn plan(session: &Session, planner: &mut Planner<'_>) -> Result<Probe> {
        let pinned = session.crew.readers().find(|reader| reader.is_pinned()).map(|reader| reader.run.cpu);
        let Some(cpu) = pinned.or(session.cpus.first()) else { return Ok(Probe(None)) };
        let pmu = session.driver.chip.pmu(cpu)?;
        let terms = terms(pmu, "instructions");
        let Ok([term, ..]) = terms.as_deref() else { return Ok(Probe(None)) };
        let most = if pmu.identity.hypervisor { usize::MAX } else { 1 };
        Ok(Probe(Some((cpu, planner.borrow(cpu, &Encoded { raw: true, ..term.encoded }, most)?))))
    }

    pub fn claims_on(&self, cpu: Cpu) -> &[Claim] {
        self.0.as_ref().filter(|(own, _)| *own == cpu).map_or(&[], |(_, claims)| claims)
    }

    pub fn run(&self, session: &Session) -> Result<Findings> {
        let Some((cpu, claims)) = self.0.clone().filter(|(_, claims)| !claims.is_empty()) else {
            return Ok(Findings { counts: true, unbacked: Vec::new() });
        };
        let (machine, tried, still) = (session.driver.machine.clone(), claims.len(), Arc::new(Mutex::new(Vec::new())));
        let found = still.clone();
        let task = move |reader: &mut Reader| {
            let claims: Vec<&Claim> = claims.iter().collect();
            reader.apply(&claims)?;
            if reader.is_pinned() {
                machine.run_loop(ITERATIONS);
            }
            if !reader.is_pinned() {
                machine.take_interrupt(cpu);
            }
            for claim in &claims {
                let value = reader.pmu().wiring(claim.counter).value;
                if reader.registers.read(value)? == 0 && machine.models(cpu, value) {
                    found.lock().unwrap_or_else(PoisonError::into_inner).push(claim.counter);
                }
            }
            reader.release(&claims)
        };
        session.crew.run_on(Arc::new(task), |reader| reader.run.cpu == cpu)?;
        let still = std::mem::take(&mut *still.lock().unwrap_or_else(PoisonError::into_inner));
        let counts = still.len() < tried;
        Ok(Findings { counts, unbacked: if counts { still } else { Vec::new() } })
    }
}
