//! The control registers of one CPU, as read at one moment.

use std::collections::BTreeMap;

use event_tables::Unit;

use super::assignment::Assignment;
use super::claim::Claim;
use crate::pmu::{Counter, Encoded, Field, Pmu};

/// Register values by address. A register that was not read counts as zero.
#[derive(Clone, Debug, Default)]
pub(crate) struct RegisterSnapshot(pub BTreeMap<u32, u64>);

impl RegisterSnapshot {
    /// The registers to read in order to plan `events`.
    pub fn addresses(pmu: &Pmu, events: &[Encoded]) -> Vec<u32> {
        let mut units = vec![Unit::Core];
        let mut addresses = Vec::new();
        for event in events {
            units.push(event.bits.unit);
            addresses.extend(Assignment::all(pmu, event, 0).iter().filter_map(|one| Some(one.extra?.msr)));
        }
        units.sort_unstable();
        units.dedup();
        for wiring in units.into_iter().flat_map(|unit| pmu.counters_of(unit)).map(|counter| pmu.wiring(counter)) {
            addresses.push(wiring.control.msr);
            addresses.extend(wiring.enable.map(|field| field.msr));
        }
        addresses.sort_unstable();
        addresses.dedup();
        addresses
    }

    pub fn get(&self, msr: u32) -> u64 {
        self.0.get(&msr).copied().unwrap_or(0)
    }

    /// The bits of `field`, in their place in the register.
    pub fn field(&self, field: Field) -> u64 {
        self.get(field.msr) & field.mask
    }

    /// Changes the snapshot to what the registers will be once `claim` is restored.
    pub fn assume_restored(&mut self, claim: &Claim) {
        for change in &claim.changes {
            if let Some(value) = self.0.get_mut(&change.field.msr)
                && change.is_intact(*value)
            {
                *value = *value & !change.field.mask | change.old;
            }
        }
    }

    pub fn is_busy(&self, pmu: &Pmu, counter: Counter) -> bool {
        pmu.is_busy(counter, |msr| self.get(msr))
    }

    /// The number and the PERFEVTSEL value of each general counter that is in use.
    pub fn busy_selects<'a>(&'a self, pmu: &'a Pmu) -> impl Iterator<Item = (u8, u64)> + 'a {
        pmu.counters_of(Unit::Core).into_iter().filter_map(move |counter| match counter {
            Counter::General(n) if self.is_busy(pmu, counter) => Some((n, self.get(pmu.wiring(counter).control.msr))),
            _ => None,
        })
    }
}
