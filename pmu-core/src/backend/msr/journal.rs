//! What a run holds and how to undo it. It is on disk before the first write.

use serde::{Deserialize, Serialize};

use crate::cpu::Cpu;
use crate::machine::Level;
use crate::plan::{Claim, Role};
use crate::pmu::{Counter, Encoded, Field, Pmu};
use crate::snapshot::{Mark, State, Tally};

/// The record of one temporary run, or of everything that `program` has set.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Journal {
    version: u64,
    pub(super) boot_id: String,
    pub(super) pid: u32,
    /// Whether the NMI watchdog is to be started again.
    pub(super) watchdog_stopped: bool,
    pub(super) cpus: Vec<CpuRun>,
}

/// Why bytes are no journal.
#[derive(Debug, PartialEq, Eq)]
pub enum Unreadable {
    /// They are torn or garbled.
    Damaged,
    /// A later pmuctl wrote them, in this version of the format.
    Newer(u64),
}

impl Journal {
    /// Version 2 added borrowed counters, MPERF and unbacked counters.
    const VERSION: u64 = 2;

    pub(super) fn new(boot_id: String) -> Journal {
        Journal { version: 1, boot_id, pid: std::process::id(), watchdog_stopped: false, cpus: Vec::new() }
    }

    /// The journal's file, in the oldest version that can hold it. An earlier pmuctl can then still
    /// restore it, or says that it cannot.
    pub(super) fn to_bytes(&self) -> serde_json::Result<Vec<u8>> {
        let needs_second = |run: &CpuRun| {
            let has_mperf = run.events.iter().any(|held| matches!(held.nature, Nature::Mperf(_)));
            has_mperf || run.claims().any(Claim::is_borrowed) || !run.unbacked.is_empty()
        };
        match if self.cpus.iter().any(needs_second) { 2 } else { 1 } {
            version if version == self.version => serde_json::to_vec(self),
            version => serde_json::to_vec(&Journal { version, ..self.clone() }),
        }
    }

    /// Reads a journal's file.
    pub fn parse(bytes: &[u8]) -> Result<Journal, Unreadable> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u64,
        }
        let whole = serde_json::from_slice::<Journal>(bytes);
        let version = match &whole {
            Ok(journal) => journal.version,
            Err(_) => serde_json::from_slice::<Versioned>(bytes).map_err(|_| Unreadable::Damaged)?.version,
        };
        if version > Journal::VERSION {
            return Err(Unreadable::Newer(version));
        }
        whole.map_err(|_| Unreadable::Damaged)
    }

    /// Moves the chosen CPUs to a journal of their own. The watchdog goes with the last.
    pub(super) fn take_cpus(&mut self, is_chosen: impl Fn(Cpu) -> bool) -> Journal {
        let mut taken = Journal::new(self.boot_id.clone());
        (taken.cpus, self.cpus) = std::mem::take(&mut self.cpus).into_iter().partition(|run| is_chosen(run.cpu));
        taken.watchdog_stopped = self.cpus.is_empty() && std::mem::take(&mut self.watchdog_stopped);
        taken
    }

    pub(super) fn is_empty(&self) -> bool {
        self.cpus.is_empty() && !self.watchdog_stopped
    }
}

/// A run's share of one CPU.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct CpuRun {
    pub cpu: Cpu,
    /// When it was planned. With the CPU, it identifies the run.
    pub started: u64,
    /// The end of the time that the totals cover.
    pub polled: u64,
    /// Goes up when a counter is zeroed, lost or moved, so that other watchers reload.
    pub revision: u64,
    /// Whether the kernel's pending zeroing of counters was triggered before they were started.
    pub primed: bool,
    pub events: Vec<Held>,
    /// Claims that are held for a moment during set-up.
    pub scratch: Vec<Claim>,
    /// The counters that a hypervisor does not back, which no event is moved to.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unbacked: Vec<Counter>,
}

/// One event on one CPU.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Held {
    pub name: String,
    pub nature: Nature,
    /// The terms whose counts add up to the event's.
    pub parts: Vec<Part>,
    /// Its turn in the rotation; `None` if it counts all the time.
    pub turn: Option<u16>,
    pub total: Tally,
    /// How many of its stretches were not counted exactly.
    pub losses: u32,
    /// Whether its claims no longer hold, or it has none.
    pub broken: bool,
    #[serde(skip)]
    pub interval: Tally,
    /// The CPU and event position under which this process reports it.
    #[serde(skip)]
    pub row: Option<(Cpu, usize)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Nature {
    Counted,
    /// The time-stamp counter, with its last value.
    Tsc(u64),
    /// It has no value, for this reason.
    Silent(State),
    /// `IA32_MPERF`, with its last value. It stands in for reference cycles whose counter is taken.
    Mperf(u64),
}

impl Nature {
    /// The register of a clock, which needs no counter.
    pub fn clock(self) -> Option<u32> {
        match self {
            Nature::Tsc(_) => Some(x86::msr::IA32_TIME_STAMP_COUNTER),
            Nature::Mperf(_) => Some(x86::msr::IA32_MPERF),
            Nature::Counted | Nature::Silent(_) => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Part {
    pub event: Encoded,
    pub claim: Option<Claim>,
    pub last: Mark,
    /// Whether this process read `last`, and did not get it from a journal.
    #[serde(skip)]
    pub seen_here: bool,
}

impl Held {
    pub fn new(name: &str, nature: Nature, terms: &[Encoded]) -> Held {
        Held {
            name: name.to_owned(),
            nature,
            parts: terms
                .iter()
                .map(|&event| Part { event, claim: None, last: Mark::default(), seen_here: false })
                .collect(),
            turn: None,
            total: Tally::default(),
            losses: 0,
            broken: !terms.is_empty(),
            interval: Tally::default(),
            row: None,
        }
    }

    /// Each term as an event of the same row, so that they can take different turns.
    pub fn split(&self) -> impl Iterator<Item = Held> {
        self.parts.iter().map(|part| Held { parts: vec![part.clone()], ..self.clone() })
    }

    pub fn claims(&self) -> impl Iterator<Item = &Claim> {
        self.parts.iter().filter_map(|part| part.claim.as_ref())
    }

    /// The part of the machine that it counts for, if that is more than its CPU.
    pub fn scope(&self, pmu: &Pmu) -> Option<Level> {
        self.parts.first().and_then(|part| pmu.scope(&part.event))
    }

    pub fn record(&mut self, stretch: Tally) {
        self.interval.extend(&stretch);
        self.total.extend(&stretch);
        self.losses = self.losses.wrapping_add(u32::from(is_gap(stretch.condition)));
    }
}

/// Whether a stretch in this state leaves the total short by an unknown amount.
pub(super) fn is_gap(state: State) -> bool {
    matches!(state, State::AtLeast | State::Lost | State::Offline)
}

impl CpuRun {
    pub fn new(cpu: Cpu, now: u64, events: Vec<Held>) -> CpuRun {
        let (scratch, unbacked) = Default::default();
        CpuRun { cpu, started: now, polled: now, revision: 0, primed: false, events, scratch, unbacked }
    }

    pub fn claims(&self) -> impl Iterator<Item = &Claim> {
        self.events.iter().flat_map(Held::claims).chain(&self.scratch)
    }

    /// Whether set-up holds a counter that no event needs.
    pub fn has_spare_scratch(&self) -> bool {
        let is_needed = |counter| self.events.iter().flat_map(Held::claims).any(|claim| claim.counter == counter);
        self.scratch.iter().any(|claim| !is_needed(claim.counter))
    }

    pub fn is_same_run(&self, other: &CpuRun) -> bool {
        (self.cpu, self.started) == (other.cpu, other.started)
    }

    pub fn turns(&self) -> u16 {
        self.events.iter().filter_map(|held| held.turn).max().map_or(0, |last| last.saturating_add(1))
    }

    /// Whether it names only counters and fields that `pmu` has. A file can say anything.
    pub fn suits(&self, pmu: &Pmu) -> bool {
        let claim_suits = |claim: &Claim| {
            let changes_suit = || {
                claim.changes.iter().all(|change| {
                    (change.old | change.new) & !change.field.mask == 0
                        && match change.role {
                            Role::Control(counter) => pmu.has(counter) && pmu.wiring(counter).control == change.field,
                            Role::Enable => {
                                pmu.wiring(claim.counter).enable.is_some_and(|bit| bit.msr == change.field.msr)
                            }
                            Role::Extra => pmu.has_extra_register(change.field.msr),
                            Role::Parked => {
                                pmu.layout().has_one_enable() && change.field.msr & !1 == Field::ONE_ENABLE.msr
                            }
                        }
                })
            };
            pmu.has(claim.counter) && claim.controls().any(|(counter, _)| counter == claim.counter) && changes_suit()
        };
        let mut parts = self.events.iter().flat_map(|held| &held.parts);
        self.cpu.0 < Cpu::LIMIT
            && self.claims().all(claim_suits)
            && parts.all(|part| pmu.obstacle(&part.event).is_none())
    }
}
