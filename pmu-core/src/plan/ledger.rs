//! What pmuctl runs have claimed. Registers alone do not show it: a rotating run's counter is idle
//! between turns, and a shared one may be held through another CPU.

use std::collections::{HashMap, HashSet};

use super::claim::{Claim, Role};
use crate::cpu::Cpu;
use crate::machine::Level;
use crate::pmu::{Counter, Field, Pmu};

/// Where a CPU sits in the machine.
#[derive(Clone, Copy)]
pub(crate) struct Site<'a> {
    pub cpu: Cpu,
    pub pmu: &'a Pmu,
    pub domain: &'a dyn Fn(Cpu, Level) -> u32,
}

/// The CPUs that see the same register.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Scope {
    Cpu(Cpu),
    Shared(Level, u32),
}

impl Site<'_> {
    pub fn scope(&self, level: Option<Level>) -> Scope {
        level.map_or(Scope::Cpu(self.cpu), |level| Scope::Shared(level, (self.domain)(self.cpu, level)))
    }

    fn extra_scope(&self) -> Scope {
        self.scope(self.pmu.shares_extra_registers().then_some(Level::Core))
    }

    /// The wider scope in which a core's select also takes its counter's number.
    pub fn slot_scope(&self, counter: Counter, select: u64) -> Option<Scope> {
        self.pmu.takes_node_slot(counter, select).then(|| self.scope(Some(Level::Node)))
    }
}

/// The claims of every run, indexed for planning.
#[derive(Clone, Debug, Default)]
pub(crate) struct Ledger {
    counters: HashSet<(Scope, Counter)>,
    /// The values that take turns in each second register, and whether they are the planned run's.
    extras: HashMap<(Scope, u32), HashSet<(u64, bool)>>,
    /// What fields that several claims share held before the first of them.
    originals: HashMap<(Scope, Field), u64>,
    /// The CPUs with an event that cannot share the general counters.
    pub monopolised: HashSet<Cpu>,
    /// The counters that a hypervisor does not back with real ones.
    pub unbacked: Vec<Counter>,
}

impl Ledger {
    pub fn enter(&mut self, site: &Site<'_>, claim: &Claim, own: bool) {
        for change in claim.changes.iter().filter(|_| !claim.is_borrowed()) {
            match change.role {
                Role::Control(counter) => {
                    self.counters.insert((site.scope(site.pmu.sharing(counter)), counter));
                    self.enter_slot(site, counter, change.new);
                }
                Role::Extra => {
                    self.extras.entry((site.extra_scope(), change.field.msr)).or_default().insert((change.new, own));
                    self.originals.insert((site.extra_scope(), change.field), change.old);
                }
                Role::Enable if change.field == Field::ONE_ENABLE => {
                    self.originals.insert((site.scope(None), change.field), change.old);
                }
                Role::Enable | Role::Parked => {}
            }
        }
    }

    /// Notes that `select` holds a slot of the node, if its event is the northbridge's.
    pub fn enter_slot(&mut self, site: &Site<'_>, counter: Counter, select: u64) {
        self.counters.extend(site.slot_scope(counter, select).map(|node| (node, counter)));
    }

    pub fn holds(&self, scope: Scope, counter: Counter) -> bool {
        self.counters.contains(&(scope, counter))
    }

    /// Whether a claim lets the run being planned put `value` in a second register, if one says.
    pub fn allows_extra(&self, site: &Site<'_>, msr: u32, value: u64) -> Option<bool> {
        self.extras.get(&(site.extra_scope(), msr)).map(|held| held.contains(&(value, true)))
    }

    pub fn original(&self, site: &Site<'_>, role: Role, field: Field) -> Option<u64> {
        let scope = if role == Role::Extra { site.extra_scope() } else { site.scope(None) };
        self.originals.get(&(scope, field)).copied()
    }
}
