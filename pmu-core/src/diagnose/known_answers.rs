//! Counts work whose events are known in advance. That tests what the tables say an event means.

use std::ops::RangeInclusive;
use std::sync::Arc;

use super::{Check, Finding, Outcome, failure, fine, skipped, warning};
use crate::backend::msr::Request;
use crate::backend::{Backend, count_cpus};
use crate::cpu::{Cpu, CpuSet, Processor, on_own_thread};
use crate::error::{Absence, Error, ErrorKind, Result};
use crate::event::Event;
use crate::machine::{Chase, Machine};
use crate::snapshot::{State, Tally};

const LINE: u32 = 64;
const PAGE: u32 = 4096;
const IN_L1: Chase = Chase { slots: 32, stride: LINE };
const PAST_L1: Chase = Chase { slots: 16_384, stride: LINE };
/// The gaps keep a TLB from holding neighbouring pages in one entry.
const PAST_TLB: Chase = Chase { slots: 8192, stride: 3 * PAGE + LINE };
/// The steps at each attempt. Other work on the CPU is counted too, and a long run outweighs it.
const ATTEMPTS: [u32; 3] = [2_000_000, 2_000_000, 20_000_000];

struct Question {
    name: &'static str,
    event: &'static str,
    /// The loads to make. Without them, the work is the two-instruction loop.
    chase: Option<Chase>,
    /// The events that one step may cause.
    per_step: RangeInclusive<f64>,
    /// Whether the architecture fixes the answer. Prefetching and replacement vary by model.
    is_exact: bool,
}

const QUESTIONS: [Question; 7] = [
    Question { name: "loop", event: "instructions", chase: None, per_step: 1.98..=2.02, is_exact: true },
    Question { name: "loop", event: "branches", chase: None, per_step: 0.99..=1.01, is_exact: true },
    Question { name: "loop", event: "branch-misses", chase: None, per_step: 0.0..=0.01, is_exact: false },
    Question { name: "small chase", event: "l1d-misses", chase: Some(IN_L1), per_step: 0.0..=0.02, is_exact: false },
    Question { name: "small chase", event: "dtlb-misses", chase: Some(IN_L1), per_step: 0.0..=0.02, is_exact: false },
    Question { name: "line chase", event: "l1d-misses", chase: Some(PAST_L1), per_step: 0.8..=2.5, is_exact: false },
    Question { name: "page chase", event: "dtlb-misses", chase: Some(PAST_TLB), per_step: 0.6..=1.6, is_exact: false },
];

impl Question {
    fn judge(&self, tally: Tally, steps: u32) -> Finding {
        let count = match (tally.state(), tally.value()) {
            (State::Ok, Some(count)) => count,
            (State::NotCounting, _) => return failure(&Absence::NeverCounts.into()),
            (state, _) => return skipped(&format!("it is {state}")),
        };
        let (per_step, range) = (count as f64 / f64::from(steps), &self.per_step);
        let detail = format!("{per_step:.4} a step in {steps} steps; expected {} to {}", range.start(), range.end());
        const ADVICE: &str = "run it again on an idle machine; if it stays, send in the report";
        match (range.contains(&per_step), self.is_exact) {
            (true, _) => fine(detail),
            (false, false) => warning(detail, ADVICE),
            (false, true) => (Outcome::Failed(ErrorKind::Other), detail, Some(ADVICE.to_owned())),
        }
    }

    /// One try, on the calling thread, which it pins.
    fn ask(
        &self,
        machine: &Arc<dyn Machine>,
        processor: &Processor,
        (backend, cpu): (Backend, Cpu),
        steps: u32,
    ) -> Result<Finding> {
        let Ok(event) = Event::resolve_quietly(processor, &format!("{}:u", self.event)) else {
            return Ok(skipped("this CPU has no such event"));
        };
        machine.pin(cpu).map_err(|_| Error::Offline(cpu))?;
        let mut counters = count_cpus(machine, processor, &Request::new(&[event], &CpuSet::from_iter([cpu])), backend)?;
        counters.sample()?;
        match self.chase {
            Some(chase) if machine.run_chase(chase, steps).is_err() => return Ok(skipped("memory is short")),
            Some(_) => {}
            None => machine.run_loop(steps),
        }
        let tally = counters.sample()?.readings.first().map_or(Tally::of(State::Unsupported), |reading| reading.tally);
        counters.finish()?;
        if machine.current_cpu() != Some(cpu) {
            return Ok(skipped("another task leaves no time on that CPU; choose another with -C"));
        }
        Ok(self.judge(tally, steps))
    }
}

/// Asks each question on one of `cpus`. A wrong answer is tried again, on the next if there is one.
fn ask_all(machine: &Arc<dyn Machine>, processor: &Processor, backend: Backend, cpus: &[Cpu]) -> Result<Vec<Check>> {
    let way = if backend == Backend::Perf { "perf" } else { "msr" };
    let mut checks = Vec::new();
    for question in &QUESTIONS {
        let mut last = None;
        for (&cpu, steps) in cpus.iter().cycle().zip(ATTEMPTS) {
            let (outcome, detail, fix) =
                match on_own_thread(&**machine, || question.ask(machine, processor, (backend, cpu), steps))? {
                    Err(error) if matches!(error.kind(), ErrorKind::NoPmu | ErrorKind::NoAccess) => {
                        let detail = format!("by {way} on CPU {cpu}: {}", failure(&error).1);
                        checks.push(Check { name: "known answers", outcome: Outcome::Skipped, detail, fix: None });
                        return Ok(checks);
                    }
                    Err(error) if error.kind() == ErrorKind::Busy => skipped("no counter is free"),
                    finding => finding.unwrap_or_else(|error| failure(&error)),
                };
            let detail = format!("{} by {way} on CPU {cpu}: {detail}", question.event);
            last = Some(Check { name: question.name, outcome, detail, fix });
            if matches!(outcome, Outcome::Ok | Outcome::Skipped) {
                break;
            }
        }
        checks.extend(last);
    }
    Ok(checks)
}

/// Counts known work on each core type of `cpus`, through the registers and through perf. It takes
/// MSR writes, and a few seconds.
pub fn known_answers(machine: &Arc<dyn Machine>, processor: &Processor, cpus: &CpuSet) -> Result<Vec<Check>> {
    let mut checks = Vec::new();
    for pmu in processor.pmus() {
        // The lowest CPUs have the system's chores.
        let mut candidates: Vec<Cpu> = pmu.cpus.intersection(cpus).iter().collect();
        candidates.reverse();
        checks.extend(ask_all(machine, processor, Backend::Msr, &candidates)?);
        if !machine.is_simulated() {
            checks.extend(ask_all(machine, processor, Backend::Perf, &candidates)?);
        }
    }
    Ok(checks)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wrong_instruction_count_fails_and_a_wrong_miss_count_warns() {
        let outcome = |question: usize, count| QUESTIONS[question].judge(Tally { count, ..Tally::default() }, 1000).0;
        assert_eq!([outcome(0, 2010), outcome(0, 2030)], [Outcome::Ok, Outcome::Failed(ErrorKind::Other)]);
        assert_eq!([outcome(5, 1000), outcome(5, 0)], [Outcome::Ok, Outcome::Warning]);
    }

    #[test]
    fn a_count_that_is_not_exact_proves_nothing() {
        let in_turns = Tally { count: 1000, enabled: 2, running: 1, condition: State::Ok };
        assert_eq!(QUESTIONS[0].judge(in_turns, 1000).0, Outcome::Skipped);
        assert_eq!(QUESTIONS[2].judge(Tally::of(State::NotCounting), 1000).0, Outcome::Failed(ErrorKind::NoPmu));
    }
}
