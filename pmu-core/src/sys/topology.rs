//! Which CPUs share what, from sysfs.

use std::fs;

use super::instructions::cpuid;
use crate::cpu::{Cpu, CpuSet};
use crate::machine::Level;

/// What tells an AMD node.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Node {
    /// Linux gives nodes as dies. NUMA nodes will not do: firmware can interleave or split them.
    Die,
    /// Family 10h, whose Opteron 6100 has two nodes and lacks the leaf from which Linux takes dies.
    L3,
    /// From Zen 4, a die is a chiplet.
    Package,
}

/// The files of one CPU.
struct Files<'a> {
    cpu: Cpu,
    read: &'a dyn Fn(&str) -> Option<String>,
}

impl Files<'_> {
    /// The lowest CPU of a list names the group.
    fn lowest(&self, file: &str) -> Option<u32> {
        Some((self.read)(file)?.parse::<CpuSet>().ok()?.first()?.0)
    }

    fn cache(&self, level: &str) -> Option<u32> {
        let mut levels = (0..).map_while(|index| Some((index, (self.read)(&format!("cache/index{index}/level"))?)));
        let (index, _) = levels.find(|(_, found)| found.trim() == level)?;
        self.lowest(&format!("cache/index{index}/shared_cpu_list"))
    }

    fn domain(&self, level: Level, node: fn() -> Node) -> u32 {
        let package = || (self.read)("topology/physical_package_id")?.trim().parse().ok();
        // Linux forgets where an offline CPU sits, and it must not pass for a neighbour of CPU 0.
        let is_offline = || (self.read)("online").is_some_and(|online| online.trim() == "0");
        let unknown = || if is_offline() { u32::MAX - self.cpu.0 } else { 0 };
        match level {
            Level::Core => self.lowest("topology/thread_siblings_list").unwrap_or(self.cpu.0),
            Level::L2 => self.cache("2").unwrap_or(self.cpu.0),
            Level::L3 => self.cache("3").unwrap_or_else(|| self.domain(Level::Node, node)),
            Level::Node => {
                let own = match node() {
                    Node::Die => self.lowest("topology/die_cpus_list"),
                    Node::L3 => self.cache("3"),
                    Node::Package => None,
                };
                own.or_else(|| self.lowest("topology/core_siblings_list")).unwrap_or_else(unknown)
            }
            Level::Package => package().unwrap_or_else(unknown),
        }
    }
}

fn node_of_this_machine() -> Node {
    const FAMILY_FIELDS: u32 = 0xff0_0f00;
    const FAMILY_10H: u32 = 0x10_0f00;
    match cpuid(0x8000_0000, 0)[0] {
        0x8000_0026.. => Node::Package,
        _ if cpuid(1, 0)[0] & FAMILY_FIELDS == FAMILY_10H => Node::L3,
        _ => Node::Die,
    }
}

pub(super) fn domain(cpu: Cpu, level: Level) -> u32 {
    let read = |file: &str| fs::read_to_string(format!("/sys/devices/system/cpu/cpu{cpu}/{file}")).ok();
    Files { cpu, read: &read }.domain(level, node_of_this_machine)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_two_nodes_of_an_opteron_6100_are_told_by_their_l3() {
        let node = |cpu, l3: &str| {
            let read = |file: &str| match file {
                "cache/index0/level" => Some("3".to_owned()),
                "cache/index0/shared_cpu_list" => Some(l3.to_owned()),
                "topology/die_cpus_list" | "topology/core_siblings_list" => Some("0-11".to_owned()),
                _ => None,
            };
            Files { cpu: Cpu(cpu), read: &read }.domain(Level::Node, || Node::L3)
        };
        assert_eq!([node(5, "0-5"), node(7, "6-11")], [0, 6]);
    }
}
