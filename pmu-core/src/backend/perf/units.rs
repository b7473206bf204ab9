//! The kernel's PMUs that count for several CPUs, each unit through one CPU of its `cpumask`.

use std::collections::HashSet;

use crate::cpu::{Cpu, CpuSet};
use crate::event::KernelEvent;
use crate::machine::{Level, Machine};

/// Where the CPUs of a machine sit.
pub(super) struct Topology<'a> {
    pub online: &'a CpuSet,
    pub domain: &'a dyn Fn(Cpu, Level) -> u32,
}

impl Topology<'_> {
    fn parts(&self, cpus: &CpuSet, level: Level) -> usize {
        cpus.iter().map(|cpu| (self.domain)(cpu, level)).collect::<HashSet<_>>().len()
    }

    /// What each of `units` counts for: the largest part that no two of them share.
    pub fn scope(&self, units: &CpuSet) -> Level {
        let are_apart = |level: &Level| self.parts(units, *level) == units.len();
        // A cache that is one core's own goes by the core's name.
        let is_wider_than_core = |level: &Level| self.parts(self.online, *level) < self.parts(self.online, Level::Core);
        let mut levels = [Level::Package, Level::Node, Level::L3, Level::L2].into_iter().filter(are_apart);
        levels.find(|level| *level == Level::Package || is_wider_than_core(level)).unwrap_or(Level::Core)
    }

    /// For each unit, the lowest of `selected` that reaches it. The kernel sends an event on any CPU
    /// of a unit to that unit.
    pub fn reader_cpus(&self, units: &CpuSet, selected: &CpuSet) -> CpuSet {
        let level = self.scope(units);
        let mut unserved: HashSet<u32> = units.iter().map(|unit| (self.domain)(unit, level)).collect();
        selected.iter().filter(|&cpu| unserved.remove(&(self.domain)(cpu, level))).collect()
    }
}

/// What the terms of a kernel event count for, if that is more than one CPU.
pub(crate) fn level_of_units(machine: &dyn Machine, terms: &[KernelEvent]) -> Option<Level> {
    let units = terms.iter().find_map(|term| term.cpus.as_ref())?;
    let online = machine.online_cpus().unwrap_or_default();
    Some(Topology { online: &online, domain: &|cpu, level| machine.domain(cpu, level) }.scope(units))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Two sockets of two cores of two threads.
    fn placed(units: &str, selected: &str) -> (Level, String) {
        let domain = |cpu: Cpu, level| cpu.0 / if level <= Level::L2 { 2 } else { 4 };
        let topology = Topology { online: &"0-7".parse().unwrap(), domain: &domain };
        let units = units.parse().unwrap();
        (topology.scope(&units), topology.reader_cpus(&units, &selected.parse().unwrap()).to_string())
    }

    #[test]
    fn each_packages_units_are_counted_on_its_lowest_selected_cpu() {
        assert_eq!(placed("0,4", "1-2,6-7"), (Level::Package, "1,6".to_owned()));
        assert_eq!(placed("4", "1-2,6-7"), (Level::Package, "6".to_owned()));
    }

    #[test]
    fn a_cores_unit_is_reached_through_the_sibling_outside_the_mask() {
        assert_eq!(placed("0,2,4,6", "3"), (Level::Core, "3".to_owned()));
    }
}
