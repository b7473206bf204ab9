//! What pmuctl's runs have claimed. The registers alone do not show it: a multiplexed run's counter
//! is idle while other groups count, and a shared counter may be claimed through another CPU.

use std::collections::{HashMap, HashSet};

use super::claim::{Claim, Role};
use super::topology::{CpuContext, Scope};
use crate::cpu::Cpu;
use crate::pmu::{Counter, Field};

/// The claims of every run, indexed for planning.
#[derive(Clone, Debug, Default)]
pub(crate) struct ClaimIndex {
    counters: HashSet<(Scope, Counter)>,
    /// The values claimed for each extra MSR, each with whether the run being planned claimed it.
    extra_msrs: HashMap<(Scope, u32), HashSet<(u64, bool)>>,
    /// For a field that several claims can share, its value before the first of them.
    originals: HashMap<(Scope, Field), u64>,
    /// The CPUs with an event that must be alone on the general counters.
    pub exclusive_cpus: HashSet<Cpu>,
    /// The counters that a hypervisor advertises and does not back with real ones.
    pub unbacked: Vec<Counter>,
}

impl ClaimIndex {
    /// Adds a claim. `is_own` says that it belongs to the run being planned.
    pub fn add(&mut self, context: &CpuContext<'_>, claim: &Claim, is_own: bool) {
        if claim.is_read_only() {
            return;
        }
        for change in &claim.changes {
            match change.role {
                Role::Control(counter) => {
                    self.counters.insert((context.counter_scope(counter), counter));
                    self.add_node_slot(context, counter, change.new);
                }
                Role::Extra => {
                    let scope = context.extra_msr_scope();
                    self.extra_msrs.entry((scope, change.field.msr)).or_default().insert((change.new, is_own));
                    self.originals.insert((scope, change.field), change.old);
                }
                Role::Enable if Some(change.field) == context.pmu.shared_enable() => {
                    self.originals.insert((Scope::Cpu(context.cpu), change.field), change.old);
                }
                Role::Enable | Role::Parked => {}
            }
        }
    }

    /// Marks the node slot of `counter` as taken, if `select` is a northbridge event.
    pub fn add_node_slot(&mut self, context: &CpuContext<'_>, counter: Counter, select: u64) {
        if let Some(node) = context.node_slot_scope(counter, select) {
            self.counters.insert((node, counter));
        }
    }

    pub fn contains(&self, scope: Scope, counter: Counter) -> bool {
        self.counters.contains(&(scope, counter))
    }

    /// `None` if no run has claimed the extra MSR. Otherwise, whether the run being planned has
    /// claimed it with this value, and so may use it again.
    pub fn allows_extra_msr(&self, context: &CpuContext<'_>, msr: u32, value: u64) -> Option<bool> {
        self.extra_msrs.get(&(context.extra_msr_scope(), msr)).map(|values| values.contains(&(value, true)))
    }

    /// The value that `field` had before the first claim on it, if it has one.
    pub fn original(&self, context: &CpuContext<'_>, role: Role, field: Field) -> Option<u64> {
        let scope = if role == Role::Extra { context.extra_msr_scope() } else { Scope::Cpu(context.cpu) };
        self.originals.get(&(scope, field)).copied()
    }
}
