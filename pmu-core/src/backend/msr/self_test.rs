//! Tests each free counter against a loop of known length.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use event_tables::{Encoding, Unit};

use super::driver::Driver;
use super::journal::Nature;
use super::reader::{Reader, limits};
use super::set_up::Request;
use super::status::Owner;
use crate::backend::Counters;
use crate::cpu::{Cpu, CpuSet};
use crate::error::{Error, Result};
use crate::event::{Event, Kind, entries, terms};
use crate::pmu::{Counter, Encoded, Layout, Pmu};
use crate::snapshot::State;

/// The loop's iterations at each attempt. Other work on the CPU is counted too: a short loop slips
/// between other tasks, and a long one outweighs a steady trickle.
const ATTEMPTS: [u32; 8] = [2_500_000, 2_500_000, 250_000, 250_000, 2_500_000, 250_000, 50_000_000, 500_000_000];

/// How one counter did.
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
    /// No thread of pmuctl's runs on its CPU.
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
    /// How it did.
    pub verdict: Verdict,
}

/// A user-mode event that only `counter` can take, and whether it is instructions.
fn event_for(pmu: &Pmu, counter: Counter) -> Option<(Encoded, bool)> {
    let user = |bits| Encoded { kernel: false, raw: true, ..Encoded::new(bits) };
    match counter {
        Counter::Fixed(n @ ..=3) => {
            let bits = Encoding { fixed: Some(n), counters: Some(0), ..Encoding::default() };
            Some((Encoded { raw: false, ..user(bits) }, n == 0))
        }
        Counter::General(n) => {
            let portable = |name| terms(pmu, name).ok()?.first().map(|term| term.encoded);
            let listed = || entries(pmu).map(|entry| entry.encoded).find(|event| event.bits.code == 0xc0);
            let candidates = [(portable("instructions"), true), (portable("cycles"), false)];
            let fallback = (pmu.layout() != Layout::NetBurst).then(listed).flatten().map(|event| (event, false));
            candidates.into_iter().filter_map(|(event, exact)| Some((event?, exact))).chain(fallback).find_map(
                |(event, exact)| {
                    let general = pmu.on_general_counter(&event)?.bits;
                    let confined = Encoding {
                        counters: Some(general.counters.unwrap_or(u32::MAX) & 1 << n),
                        fixed: None,
                        ..general
                    };
                    // Counters that miss user-only events are tested in both modes.
                    [user(confined), Encoded { kernel: true, ..user(confined) }]
                        .into_iter()
                        .find(|event| pmu.select_counters(event) == [counter])
                        .map(|event| (event, exact))
                },
            )
        }
        _ => None,
    }
}

fn judge(counted: u64, expected: u64, exact: bool) -> Verdict {
    match counted {
        0 => Verdict::Dead,
        _ if !exact => Verdict::Advances,
        _ if counted.abs_diff(expected) <= expected / 100 => Verdict::Exact,
        _ => Verdict::Wrong { counted, expected },
    }
}

impl Driver {
    /// Runs the loop under each free core counter of `cpus`.
    pub(crate) fn self_test(&self, cpus: &CpuSet) -> Result<Vec<CounterTest>> {
        // A dead run's counters are free once it is swept up.
        self.sweep(&self.store.lock()?, &mut Vec::new())?;
        let mut tests = Vec::new();
        let mut free: BTreeMap<(usize, Counter), CpuSet> = BTreeMap::new();
        for status in self.status(cpus)? {
            let (cpu, counter, kind) = (status.cpu, status.counter, self.chip.core_type(status.cpu)?);
            match status.owner {
                _ if !self.chip.pmu(cpu)?.counters_of(Unit::Core).contains(&counter) => {}
                Owner::Free => free.entry((kind, counter)).or_default().insert(cpu),
                owner => tests.push(CounterTest { cpu, counter, verdict: Verdict::Busy(owner) }),
            }
        }
        let is_virtual = self.chip.processor.identity().hypervisor;
        let unbacked = if is_virtual { self.start(&Request::new(&[], cpus))?.unbacked.clone() } else { Vec::new() };
        for ((kind, counter), cpus) in free {
            if unbacked.contains(&counter) {
                tests.extend(cpus.iter().map(|cpu| CounterTest { cpu, counter, verdict: Verdict::Unbacked }));
                continue;
            }
            let verdicts = self.test_counter(kind, counter, &cpus)?;
            let verdict = |cpu| verdicts.get(&cpu).copied().unwrap_or(Verdict::Untestable);
            tests.extend(cpus.iter().map(|cpu| CounterTest { cpu, counter, verdict: verdict(cpu) }));
        }
        tests.sort_by_key(|test| (test.cpu, test.counter));
        Ok(tests)
    }

    fn test_counter(&self, kind: usize, counter: Counter, cpus: &CpuSet) -> Result<BTreeMap<Cpu, Verdict>> {
        let pmus = self.chip.processor.pmus();
        let Some((event, exact)) = event_for(&pmus[kind], counter) else { return Ok(BTreeMap::new()) };
        let events = [Event { name: "self-test".to_owned(), kind: Kind::Hardware(vec![Ok(vec![event]); pmus.len()]) }];
        let mut session = match self.start(&Request::new(&events, cpus)) {
            Err(Error::DoesNotFit(_)) => return Ok(BTreeMap::new()),
            session => session?,
        };
        let verdicts = Arc::new(Mutex::new(BTreeMap::new()));
        let (machine, results) = (self.machine.clone(), verdicts.clone());
        session.crew.run(Arc::new(move |reader: &mut Reader| {
            let held = &reader.run.events[0];
            let is_testable = held.claims().all(|claim| claim.counter == counter)
                && held.nature != Nature::Silent(State::Unsupported);
            let limits = limits(reader.pmu(), &event, counter);
            let mut verdict = Verdict::Untestable;
            for iterations in ATTEMPTS.into_iter().filter(|_| is_testable) {
                if !reader.is_pinned() {
                    break;
                }
                let before = reader.count(counter)?;
                machine.run_loop(iterations);
                verdict =
                    judge(limits.trim(reader.count(counter)?.wrapping_sub(before)), 2 * u64::from(iterations), exact);
                if !matches!(verdict, Verdict::Wrong { .. }) {
                    break;
                }
            }
            if !reader.is_pinned() {
                verdict = Verdict::Occupied;
            }
            results.lock().unwrap_or_else(PoisonError::into_inner).insert(reader.run.cpu, verdict);
            Ok(())
        }))?;
        session.finish()?;
        Ok(std::mem::take(&mut verdicts.lock().unwrap_or_else(PoisonError::into_inner)))
    }
}
