//! Tests each free counter against a loop of known length.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use event_tables::Unit;

use super::driver::Driver;
use super::owner::Owner;
use super::reader::Reader;
use super::request::Request;
use super::restore::recover_dead_runs;
use super::run::{EventSource, limits};
use crate::backend::Counters;
use crate::cpu::{Cpu, CpuSet};
use crate::error::{Error, Result};
use crate::event::{Event, Kind, entries, terms};
use crate::machine::Machine;
use crate::pmu::{Counter, Encoded, Pmu};
use crate::snapshot::State;

/// The loop's iterations at each attempt. Other work on the CPU is counted too: a short loop may
/// run between other tasks, and in a long one their share is small.
const ATTEMPTS: [u32; 8] = [2_500_000, 2_500_000, 250_000, 250_000, 2_500_000, 250_000, 50_000_000, 500_000_000];

/// The result of testing one counter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// It counted the loop's instructions within 1%.
    Exact,
    /// It cannot count instructions, and advanced during the loop.
    Advances,
    /// It stayed at zero.
    Dead,
    /// It counted this many instructions where the loop has `expected`.
    Wrong {
        /// The count.
        counted: u64,
        /// The loop's length.
        expected: u64,
    },
    /// It is in use.
    Busy(Owner),
    /// No event with a known answer runs on it.
    Untestable,
    /// pmuctl cannot run a thread on its CPU.
    Occupied,
    /// It stays at zero while all counters run, because the hypervisor has fewer than it offers.
    Unbacked,
}

/// The test of one counter on one CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CounterTest {
    /// The CPU.
    pub cpu: Cpu,
    /// The counter.
    pub counter: Counter,
    /// The result.
    pub verdict: Verdict,
}

/// An event that is constrained to the counter under test.
#[derive(Clone, Copy)]
struct TestEvent {
    event: Encoded,
    /// Whether it is instructions, so that its count is known.
    is_instructions: bool,
}

fn test_event(pmu: &Pmu, counter: Counter) -> Option<TestEvent> {
    match counter {
        Counter::Fixed(n @ ..=3) => Some(TestEvent {
            event: Encoded { kernel: false, ..Encoded::of_fixed_counter(n) },
            is_instructions: n == 0,
        }),
        Counter::General(n) => {
            let portable = |name| terms(pmu, name).ok()?.first().map(|term| term.encoded);
            let listed = || entries(pmu).map(|entry| entry.encoded).find(|event| pmu.has_instructions_code(event));
            on_counter(pmu, n, portable("instructions"), true)
                .or_else(|| on_counter(pmu, n, portable("cycles"), false))
                .or_else(|| on_counter(pmu, n, listed(), false))
        }
        _ => None,
    }
}

/// `event` on general counter `n` alone: in user mode, or in both modes on a counter that misses
/// user-only events.
fn on_counter(pmu: &Pmu, n: u8, event: Option<Encoded>, is_instructions: bool) -> Option<TestEvent> {
    let bits = pmu.constrained_to(&event?, n)?;
    let mut modes = [false, true].into_iter().map(|kernel| Encoded { kernel, raw: true, ..Encoded::new(bits) });
    let event = modes.find(|event| pmu.select_counters(event) == [Counter::General(n)])?;
    Some(TestEvent { event, is_instructions })
}

fn judge(counted: u64, expected: u64, is_instructions: bool) -> Verdict {
    if counted == 0 {
        Verdict::Dead
    } else if !is_instructions {
        Verdict::Advances
    } else if counted.abs_diff(expected) <= expected / 100 {
        Verdict::Exact
    } else {
        Verdict::Wrong { counted, expected }
    }
}

/// Does the work of [`Driver::self_test`].
pub(super) fn run(driver: &Driver, cpus: &CpuSet) -> Result<Vec<CounterTest>> {
    // This frees the counters of dead runs for the test.
    recover_dead_runs(driver, &driver.store().lock()?, &mut Vec::new())?;
    let hardware = driver.hardware();
    let mut tests = Vec::new();
    let mut free: BTreeMap<(usize, Counter), CpuSet> = BTreeMap::new();
    for status in driver.status(cpus)? {
        let (cpu, counter) = (status.cpu, status.counter);
        if !hardware.pmu(cpu)?.counters_of(Unit::Core).contains(&counter) {
            continue;
        }
        match status.owner {
            Owner::Free => free.entry((hardware.core_type(cpu)?, counter)).or_default().insert(cpu),
            owner => tests.push(CounterTest { cpu, counter, verdict: Verdict::Busy(owner) }),
        }
    }
    // Starting a run with no events probes for unbacked counters.
    let is_virtual = hardware.pmus()[0].identity.hypervisor;
    let unbacked = if is_virtual { driver.start(&Request::new(&[], cpus))?.unbacked().to_vec() } else { Vec::new() };
    for ((core_type, counter), cpus) in free {
        if unbacked.contains(&counter) {
            tests.extend(cpus.iter().map(|cpu| CounterTest { cpu, counter, verdict: Verdict::Unbacked }));
            continue;
        }
        let verdicts = test_counter(driver, core_type, counter, &cpus)?;
        let verdict = |cpu| verdicts.get(&cpu).copied().unwrap_or(Verdict::Untestable);
        tests.extend(cpus.iter().map(|cpu| CounterTest { cpu, counter, verdict: verdict(cpu) }));
    }
    tests.sort_by_key(|test| (test.cpu, test.counter));
    Ok(tests)
}

/// Tests `counter` on all of `cpus` at once. The result is empty if no event can be put on it.
fn test_counter(driver: &Driver, core_type: usize, counter: Counter, cpus: &CpuSet) -> Result<BTreeMap<Cpu, Verdict>> {
    let pmus = driver.hardware().pmus();
    let Some(test) = test_event(&pmus[core_type], counter) else { return Ok(BTreeMap::new()) };
    let events = [Event { name: "self-test".to_owned(), kind: Kind::Hardware(vec![Ok(vec![test.event]); pmus.len()]) }];
    let mut session = match driver.start(&Request::new(&events, cpus)) {
        Err(Error::DoesNotFit(_)) => return Ok(BTreeMap::new()),
        session => session?,
    };
    let verdicts = Arc::new(Mutex::new(BTreeMap::new()));
    let (machine, results) = (driver.machine().clone(), verdicts.clone());
    session.pool().run(Arc::new(move |reader: &mut Reader| {
        let verdict = count_loop(&*machine, reader, counter, test)?;
        results.lock().unwrap_or_else(PoisonError::into_inner).insert(reader.run.cpu, verdict);
        Ok(())
    }))?;
    session.finish()?;
    Ok(std::mem::take(&mut verdicts.lock().unwrap_or_else(PoisonError::into_inner)))
}

/// Runs the loop on the reader's own thread, again and again while its count is wrong.
fn count_loop(machine: &dyn Machine, reader: &mut Reader, counter: Counter, test: TestEvent) -> Result<Verdict> {
    let plan = &reader.run.events[0].plan;
    let is_testable =
        plan.claims().all(|claim| claim.counter == counter) && plan.source != EventSource::NoValue(State::Unsupported);
    let limits = limits(reader.pmu(), &test.event, counter);
    let mut verdict = Verdict::Untestable;
    for iterations in ATTEMPTS {
        if !is_testable || !reader.is_pinned() {
            break;
        }
        let before = reader.read_counter(counter)?;
        machine.run_loop(iterations);
        let counted = limits.trim(reader.read_counter(counter)?.wrapping_sub(before));
        verdict = judge(counted, 2 * u64::from(iterations), test.is_instructions);
        if !matches!(verdict, Verdict::Wrong { .. }) {
            break;
        }
    }
    Ok(if reader.is_pinned() { verdict } else { Verdict::Occupied })
}
