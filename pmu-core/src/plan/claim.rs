//! A claim is everything that counting one event changes, with the values to put back.

use serde::{Deserialize, Serialize};

use crate::pmu::{Counter, Field, Pmu};

/// What a changed field is for. Fields are written in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    /// A second register that the event needs.
    Extra,
    /// An idle select that would start counting when the shared enable bit is set.
    Parked,
    /// The control field of a counter.
    Control(Counter),
    /// A bit in an enable register that several counters share.
    Enable,
}

/// One field that a claim changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Change {
    /// What it is for.
    pub role: Role,
    /// The bits.
    pub field: Field,
    /// What they held before.
    pub old: u64,
    /// What pmuctl writes.
    pub new: u64,
}

impl Change {
    /// Whether a register with this value still has what pmuctl wrote.
    pub fn holds(&self, register: u64) -> bool {
        register & self.field.mask == self.new
    }
}

/// The hold on one counter, or on a pair.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claim {
    /// The counter that is read.
    pub counter: Counter,
    /// The fields that it depends on.
    pub changes: Vec<Change>,
}

impl Claim {
    /// Whether it reads a fixed counter that was counting the event already, and is left as it is.
    pub fn is_borrowed(&self) -> bool {
        matches!(self.counter, Counter::Fixed(_)) && self.controls().all(|(_, change)| change.old == change.new)
    }

    /// The counters that the claim occupies, each with its control field.
    pub fn controls(&self) -> impl Iterator<Item = (Counter, &Change)> {
        self.changes.iter().filter_map(|change| match change.role {
            Role::Control(counter) => Some((counter, change)),
            _ => None,
        })
    }
}

/// A write to some bits of a register. The other bits keep their value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Write {
    /// The bits.
    pub field: Field,
    /// Their new value.
    pub value: u64,
}

/// The writes that start these claims counting from zero.
///
/// Higher counters come first: a P6's first select starts both counters, and a Zen's odd select
/// must be ready before the even one.
pub(crate) fn writes<'a>(pmu: &Pmu, claims: impl Iterator<Item = &'a Claim>) -> Vec<Write> {
    let mut steps: Vec<(u8, Write)> = Vec::new();
    for claim in claims {
        for change in &claim.changes {
            let phase = match change.role {
                _ if claim.is_borrowed() && change.old == change.new => continue,
                Role::Extra => 0,
                Role::Control(counter) => {
                    steps.push((1, Write { field: Field::whole(pmu.wiring(counter).value), value: 0 }));
                    2
                }
                Role::Parked => 2,
                Role::Enable => 3,
            };
            steps.push((phase, Write { field: change.field, value: change.new }));
        }
    }
    steps.sort_by_key(|(phase, write)| (*phase, if *phase == 2 { !write.field.msr } else { write.field.msr }));
    let mut merged: Vec<Write> = Vec::new();
    for (_, write) in steps {
        match merged.last_mut() {
            Some(last) if last.field.msr == write.field.msr => {
                last.field.mask |= write.field.mask;
                last.value |= write.value;
            }
            _ => merged.push(write),
        }
    }
    merged
}

/// The sequence that errata AAK100, AAP53 and BD53 ask for before counters 0-3 are programmed, as
/// Linux's `intel_pmu_nhm_workaround` runs it. Releasing the claims undoes the writes.
pub(crate) fn reset_sequence(pmu: &Pmu, register: impl Fn(u32) -> u64) -> (Vec<Claim>, Vec<Write>) {
    const SELECTS: [u64; 4] = [0x43_00b5, 0x43_00d2, 0x43_00b1, 0x43_00b1];
    let global = Field { msr: x86::msr::IA32_PERF_GLOBAL_CTRL, mask: 0xf };
    let mut sequence = vec![Write { field: global, value: 0 }];
    let mut claims = Vec::new();
    for (n, new) in (0..).zip(SELECTS) {
        let counter = Counter::General(n);
        let wiring = pmu.wiring(counter);
        let select =
            Change { role: Role::Control(counter), field: wiring.control, old: register(wiring.control.msr), new };
        let bit = Field { mask: 1 << n, ..global };
        let old = register(global.msr) & bit.mask;
        let flipped = Change { role: Role::Enable, field: bit, old, new: old ^ bit.mask };
        claims.push(Claim { counter, changes: vec![select, flipped] });
        sequence.push(Write { field: wiring.control, value: new });
        sequence.push(Write { field: Field::whole(wiring.value), value: 0 });
    }
    sequence.extend([global.mask, 0].map(|value| Write { field: global, value }));
    (claims, sequence)
}
