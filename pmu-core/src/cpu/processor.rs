//! A machine's CPUs, sorted into core types.

use std::collections::BTreeMap;
use std::sync::Arc;

use event_tables::{Catalog, Table};

use super::{Cpu, CpuSet, CpuidDump, Identity, on_own_thread};
use crate::error::{Error, Result};
use crate::machine::{Kernel, Machine};
use crate::pmu::Pmu;
use crate::sys::Linux;

/// The processors of one machine: one [`Pmu`] for each core type.
#[derive(Clone, Debug)]
pub struct Processor {
    pmus: Vec<Pmu>,
    /// The kernel whose sysfs lists its other PMUs; `None` for a processor that is only described.
    kernel: Option<Arc<dyn Kernel>>,
}

impl Processor {
    /// Reads CPUID: once, or on a hybrid part on each CPU. A CPU that cannot be reached, or is
    /// tickless, gets the type of the CPUs that share its core PMU.
    pub fn identify(machine: &dyn Machine) -> Result<Vec<(Identity, CpuSet)>> {
        let read = || Identity::read(&|leaf, subleaf| machine.cpuid(leaf, subleaf));
        let online = machine.online_cpus().map_err(Error::CpuList)?;
        let here = read();
        if !here.hybrid {
            return Ok(vec![(here, online)]);
        }
        let tickless = machine.tickless_cpus();
        let visit = || {
            let mut known: BTreeMap<Cpu, Identity> = BTreeMap::new();
            let ticking = online.without(&tickless);
            for cpu in ticking.iter().chain(online.intersection(&tickless).iter()) {
                let is_spared = tickless.contains(cpu) && like_a_known_cpu(machine, cpu, &known).is_some();
                if is_spared || machine.pin(cpu).is_err() {
                    continue;
                }
                let identity = read();
                if machine.current_cpu() == Some(cpu) {
                    known.insert(cpu, identity);
                }
            }
            let identity = |cpu| known.get(&cpu).or_else(|| like_a_known_cpu(machine, cpu, &known));
            group(online.iter().filter_map(|cpu| Some((cpu, identity(cpu)?.clone()))))
        };
        let kinds = on_own_thread(machine, visit)?;
        Ok(if kinds.is_empty() { vec![(here, CpuSet::default())] } else { kinds })
    }

    /// The processors of `machine`, with their tables from `catalog`.
    pub fn detect(machine: &dyn Machine, catalog: &Catalog) -> Result<Processor> {
        Ok(Processor::of(Processor::identify(machine)?, catalog).on(machine))
    }

    /// The core types in a dump.
    pub fn identify_dump(dump: &CpuidDump) -> Vec<(Identity, CpuSet)> {
        group(dump.identities())
    }

    /// The processor that has these core types. Events of the kernel's own PMUs resolve in the running
    /// system's sysfs, unless [`Self::on`] or [`Self::elsewhere`] follows.
    ///
    /// # Panics
    /// If there is none.
    pub fn of(kinds: Vec<(Identity, CpuSet)>, catalog: &Catalog) -> Processor {
        assert!(!kinds.is_empty(), "a processor has at least one core type");
        let describe = |(identity, cpus)| Pmu::detect(identity, cpus, catalog);
        Processor {
            pmus: kinds.into_iter().map(describe).collect(),
            kernel: Some(Arc::new(Linux::keeping_capabilities())),
        }
    }

    /// A typical one-CPU machine that uses `table`.
    pub fn typical(table: &Table, catalog: &Catalog) -> Processor {
        Processor { pmus: vec![Pmu::typical(table, catalog)], kernel: None }
    }

    /// The same processor with the kernel PMUs of `machine`, such as uncore and power.
    pub fn on(self, machine: &dyn Machine) -> Processor {
        Processor { kernel: machine.kernel(), ..self }
    }

    /// The same processor with no kernel PMUs, for a CPU that is only described.
    pub fn elsewhere(self) -> Processor {
        Processor { kernel: None, ..self }
    }

    pub(crate) fn kernel(&self) -> Option<&dyn Kernel> {
        self.kernel.as_deref()
    }

    /// The same processor with other CPU numbers, unless it has several core types.
    pub fn with_cpus(mut self, cpus: CpuSet) -> Processor {
        if let [only] = &mut self.pmus[..] {
            only.cpus = cpus;
        }
        self
    }

    /// The core types, in the order of their lowest CPUs. There is at least one.
    pub fn pmus(&self) -> &[Pmu] {
        &self.pmus
    }

    /// The identity of the lowest CPU.
    pub fn identity(&self) -> &Identity {
        &self.pmus[0].identity
    }

    /// The position in [`Self::pmus`] of the core type of `cpu`.
    pub fn core_type_of(&self, cpu: Cpu) -> Option<usize> {
        if !self.identity().hybrid {
            return Some(0);
        }
        self.pmus.iter().position(|pmu| pmu.cpus.contains(cpu))
    }

    /// Every CPU whose core type is known.
    pub fn cpus(&self) -> CpuSet {
        self.pmus.iter().flat_map(|pmu| pmu.cpus.iter()).collect()
    }
}

fn like_a_known_cpu<'a>(machine: &dyn Machine, cpu: Cpu, known: &'a BTreeMap<Cpu, Identity>) -> Option<&'a Identity> {
    machine.same_core_type(cpu).iter().find_map(|peer| known.get(&peer))
}

fn group(cpus: impl Iterator<Item = (Cpu, Identity)>) -> Vec<(Identity, CpuSet)> {
    let kind = |cpu: &Identity| (cpu.family, cpu.model, cpu.core_type, cpu.native_model);
    let mut kinds: Vec<(Identity, CpuSet)> = Vec::new();
    for (cpu, identity) in cpus {
        match kinds.iter_mut().find(|(known, _)| kind(known) == kind(&identity)) {
            Some((_, members)) => members.insert(cpu),
            None => kinds.push((identity, CpuSet::from_iter([cpu]))),
        }
    }
    kinds
}

/// Which SMT thread of its core a Pentium 4's `cpu` is, by its APIC ID. An offline sibling is
/// missing from the kernel's topology, yet each ESCR bit still stands for one thread.
pub(crate) fn netburst_thread(machine: &dyn Machine, cpu: Cpu) -> Result<u8> {
    let [_, threads, ..] = machine.cpuid(1, 0)[1].to_be_bytes();
    let cores = if machine.cpuid(0, 0)[0] >= 4 { (machine.cpuid(4, 0)[0] >> 26) + 1 } else { 1 };
    if u32::from(threads) <= cores {
        return Ok(0);
    }
    let visit = || {
        if machine.pin(cpu).is_err() {
            let online = machine.online_cpus().map_err(Error::CpuList)?.contains(cpu);
            let allowed = machine.cpuset().map_err(Error::CpuList)?;
            return Err(if online {
                Error::OutsideCpuset { cpus: CpuSet::from_iter([cpu]), allowed }
            } else {
                Error::Offline(cpu)
            });
        }
        let [apic_id, ..] = machine.cpuid(1, 0)[1].to_be_bytes();
        if machine.current_cpu() == Some(cpu) { Ok(apic_id & 1) } else { Err(Error::Occupied(cpu)) }
    };
    on_own_thread(machine, visit)?
}

/// The online CPUs that [`select_cpus`] leaves out.
pub fn outside_cpuset(machine: &dyn Machine) -> Result<CpuSet> {
    // One that comes or goes meanwhile is missing from one of the two lists of online CPUs.
    let look = || Ok(machine.online_cpus()?.without(&machine.cpuset()?).intersection(&machine.online_cpus()?));
    look().map_err(Error::CpuList)
}

/// The CPUs to count on: `wanted`, or every online CPU of the cpuset.
pub fn select_cpus(machine: &dyn Machine, wanted: Option<&CpuSet>) -> Result<CpuSet> {
    let online = machine.online_cpus().map_err(Error::CpuList)?;
    let allowed = machine.cpuset().map_err(Error::CpuList)?.intersection(&online);
    let Some(wanted) = wanted else { return Ok(allowed) };
    let absent = wanted.without(&online);
    if !absent.is_empty() {
        return Err(Error::NoSuchCpu { cpus: absent, online });
    }
    let outside = wanted.without(&allowed);
    if !outside.is_empty() {
        return Err(Error::OutsideCpuset { cpus: outside, allowed });
    }
    Ok(wanted.clone())
}
