//! Known-answer tests: counts workloads whose event counts are known in advance, which checks that
//! the tables' events mean what they say.

use std::ops::RangeInclusive;
use std::sync::Arc;

use super::{Check, Finding, Outcome};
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
/// Skips pages, since some TLBs hold neighbouring pages in one entry.
const PAST_TLB: Chase = Chase { slots: 8192, stride: 3 * PAGE + LINE };
/// The workload's length in steps, for each attempt. The last is long, to outweigh other work on the CPU.
const ATTEMPTS: [u32; 3] = [2_000_000, 2_000_000, 20_000_000];

struct Case {
    name: &'static str,
    event: &'static str,
    /// The pointer chase to run. `None` runs the two-instruction loop.
    chase: Option<Chase>,
    /// The events that one step may cause.
    per_step: RangeInclusive<f64>,
    /// Whether the architecture fixes the answer. Prefetching and replacement vary by model.
    is_exact: bool,
}

const CASES: [Case; 7] = [
    Case { name: "loop", event: "instructions", chase: None, per_step: 1.98..=2.02, is_exact: true },
    Case { name: "loop", event: "branches", chase: None, per_step: 0.99..=1.01, is_exact: true },
    Case { name: "loop", event: "branch-misses", chase: None, per_step: 0.0..=0.01, is_exact: false },
    Case { name: "small chase", event: "l1d-misses", chase: Some(IN_L1), per_step: 0.0..=0.02, is_exact: false },
    Case { name: "small chase", event: "dtlb-misses", chase: Some(IN_L1), per_step: 0.0..=0.02, is_exact: false },
    Case { name: "line chase", event: "l1d-misses", chase: Some(PAST_L1), per_step: 0.8..=2.5, is_exact: false },
    Case { name: "page chase", event: "dtlb-misses", chase: Some(PAST_TLB), per_step: 0.6..=1.6, is_exact: false },
];

impl Case {
    fn judge(&self, tally: Tally, steps: u32) -> Finding {
        let count = match (tally.state(), tally.value()) {
            (State::Ok, Some(count)) => count,
            (State::NotCounting, _) => return Finding::failure(&Absence::NeverCounts.into()),
            (state, _) => return Finding::skipped(format!("it is {state}")),
        };
        let (per_step, range) = (count as f64 / f64::from(steps), &self.per_step);
        let detail = format!("{per_step:.4} a step in {steps} steps; expected {} to {}", range.start(), range.end());
        if range.contains(&per_step) {
            return Finding::ok(detail);
        }
        let outcome = if self.is_exact { Outcome::Failed(ErrorKind::Other) } else { Outcome::Warning };
        Finding::new(outcome, detail)
            .hint("retry-then-report", "run it again on an idle machine; if it stays, send in the report")
    }

    /// Runs the workload once. Pins the calling thread to `cpu`.
    fn run(
        &self,
        machine: &Arc<dyn Machine>,
        processor: &Processor,
        (backend, cpu): (Backend, Cpu),
        steps: u32,
    ) -> Result<Finding> {
        let Ok(event) = Event::resolve_quietly(processor, &format!("{}:u", self.event)) else {
            return Ok(Finding::skipped("this CPU has no such event"));
        };
        machine.pin(cpu).map_err(|_| Error::Offline(cpu))?;
        let mut counters = count_cpus(machine, processor, &Request::new(&[event], &CpuSet::from_iter([cpu])), backend)?;
        counters.sample()?;
        match self.chase {
            Some(chase) if machine.run_chase(chase, steps).is_err() => return Ok(Finding::skipped("memory is short")),
            Some(_) => {}
            None => machine.run_loop(steps),
        }
        let tally = counters.sample()?.readings.first().map_or(Tally::of(State::Unsupported), |reading| reading.tally);
        counters.finish()?;
        if machine.current_cpu() != Some(cpu) {
            return Ok(
                Finding::skipped("another task leaves no time on that CPU").hint("another-cpu", "choose another")
            );
        }
        Ok(self.judge(tally, steps))
    }
}

/// Runs each case on one of `cpus`. A case with a wrong count is retried on the next of them.
fn run_all(machine: &Arc<dyn Machine>, processor: &Processor, backend: Backend, cpus: &[Cpu]) -> Result<Vec<Check>> {
    let backend_name = if backend == Backend::Perf { "perf" } else { "msr" };
    let mut checks = Vec::new();
    for case in &CASES {
        let mut last = None;
        for (&cpu, steps) in cpus.iter().cycle().zip(ATTEMPTS) {
            let place = format!("by {backend_name} on CPU {cpu}");
            let finding = match on_own_thread(&**machine, || case.run(machine, processor, (backend, cpu), steps))? {
                Ok(finding) => finding,
                Err(error) => match error.kind() {
                    ErrorKind::NoPmu | ErrorKind::NoAccess => {
                        checks.push(Finding::skipped(error.to_string()).about(&place).into_check("known answers"));
                        return Ok(checks);
                    }
                    ErrorKind::Busy => Finding::skipped("no counter is free"),
                    ErrorKind::Usage | ErrorKind::Other => Finding::failure(&error),
                },
            };
            let outcome = finding.outcome;
            last = Some(finding.about(&format!("{} {place}", case.event)).into_check(case.name));
            if matches!(outcome, Outcome::Ok | Outcome::Skipped) {
                break;
            }
        }
        checks.extend(last);
    }
    Ok(checks)
}

/// Counts known workloads on each core type of `cpus`, with the msr and perf backends. It writes MSRs,
/// and takes a few seconds.
pub fn known_answers(machine: &Arc<dyn Machine>, processor: &Processor, cpus: &CpuSet) -> Result<Vec<Check>> {
    let mut checks = Vec::new();
    for pmu in processor.pmus() {
        // Highest CPU first, since housekeeping tasks usually run on the lowest.
        let mut candidates: Vec<Cpu> = pmu.cpus.intersection(cpus).iter().collect();
        candidates.reverse();
        checks.extend(run_all(machine, processor, Backend::Msr, &candidates)?);
        if !machine.is_simulated() {
            checks.extend(run_all(machine, processor, Backend::Perf, &candidates)?);
        }
    }
    Ok(checks)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wrong_instruction_count_fails_and_a_wrong_miss_count_warns() {
        let outcome = |case: usize, count| CASES[case].judge(Tally { count, ..Tally::default() }, 1000).outcome;
        assert_eq!([outcome(0, 2010), outcome(0, 2030)], [Outcome::Ok, Outcome::Failed(ErrorKind::Other)]);
        assert_eq!([outcome(5, 1000), outcome(5, 0)], [Outcome::Ok, Outcome::Warning]);
    }

    #[test]
    fn a_count_that_is_not_exact_proves_nothing() {
        let multiplexed = Tally { count: 1000, enabled: 2, running: 1, condition: State::Ok };
        assert_eq!(CASES[0].judge(multiplexed, 1000).outcome, Outcome::Skipped);
        assert_eq!(CASES[2].judge(Tally::of(State::NotCounting), 1000).outcome, Outcome::Failed(ErrorKind::NoPmu));
    }
}
