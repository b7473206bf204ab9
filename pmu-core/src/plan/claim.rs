//! A claim lists every register field that counting one event changes, with the value to restore.

use crate::pmu::{Counter, Field, Pmu};

/// What a changed field is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    /// An extra MSR that the event needs.
    Extra,
    /// Another, idle PERFEVTSEL that is changed so that the shared enable bit does not start it.
    Parked,
    /// The control field of a counter, usually its PERFEVTSEL.
    Control(Counter),
    /// An enable bit in a register that several counters share.
    Enable,
}

/// One field that a claim changes. The values are in their place in the register.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Change {
    pub role: Role,
    pub field: Field,
    /// The value to restore.
    pub old: u64,
    /// The value that pmuctl writes.
    pub new: u64,
}

impl Change {
    /// Whether a register with this value still has what pmuctl wrote.
    pub fn is_intact(&self, register: u64) -> bool {
        register & self.field.mask == self.new
    }
}

/// The changes that program one counter, or a pair.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Claim {
    /// The counter that is read.
    pub counter: Counter,
    pub changes: Vec<Change>,
}

impl Claim {
    /// Whether it only reads a fixed counter that firmware already has counting the event. Such a
    /// counter is never zeroed or reprogrammed.
    pub fn is_read_only(&self) -> bool {
        matches!(self.counter, Counter::Fixed(_)) && self.controls().all(|(_, change)| change.old == change.new)
    }

    /// The counters that the claim occupies, each with the change to its control field.
    pub fn controls(&self) -> impl Iterator<Item = (Counter, &Change)> {
        self.changes.iter().filter_map(|change| match change.role {
            Role::Control(counter) => Some((counter, change)),
            _ => None,
        })
    }

    /// Whether it names only counters and fields that `pmu` has. A journal file is not trusted to.
    pub fn is_valid_for(&self, pmu: &Pmu) -> bool {
        let has_field = |change: &Change| match change.role {
            Role::Control(counter) => pmu.has(counter) && pmu.wiring(counter).control == change.field,
            Role::Enable => pmu.wiring(self.counter).enable.is_some_and(|bit| bit.msr == change.field.msr),
            Role::Extra => pmu.has_extra_register(change.field.msr),
            Role::Parked => {
                pmu.counters_on_shared_enable().iter().any(|&other| pmu.wiring(other).control.msr == change.field.msr)
            }
        };
        let stays_in_field = |change: &Change| (change.old | change.new) & !change.field.mask == 0;
        pmu.has(self.counter)
            && self.controls().any(|(counter, _)| counter == self.counter)
            && self.changes.iter().all(|change| stays_in_field(change) && has_field(change))
    }
}
