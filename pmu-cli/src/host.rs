//! The machine that a command is about: this one, a simulated one, or one that is only described.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use event_tables::{Catalog, Cause, CpuRow};
use pmu_calibrate::Store;
use pmu_core::Linux;
use pmu_core::backend::Notice;
use pmu_core::backend::msr::Driver;
use pmu_core::cpu::{CpuSet, CpuidDump, Identity, Processor, outside_cpuset, select_cpus};
use pmu_core::event::{Event, split_list};
use pmu_core::machine::Machine;
use pmu_core::metric::{Group, Groups, Selection};
use pmu_sim::{Model, Simulator};

use crate::args::{Backend, Common, Counted};
use crate::failure::usage;
use crate::folders::Stored;
use crate::input::refuse_as_output;

const LARGEST_DUMP: u64 = 64 << 20;

pub struct Host<'a> {
    pub common: &'a Common,
    pub processor: Processor,
    /// The simulator's model, if that is the machine.
    pub simulated: Option<Model>,
    machine: Option<Arc<dyn Machine>>,
}

/// The built-in tables, then the imported ones, then those of `--tables`.
/// Only the tables whose name and CPUs are `wanted` are parsed.
pub fn catalog(common: &Common, wanted: &dyn Fn(&str, &[CpuRow<'_>]) -> bool) -> Result<Catalog> {
    let mut catalog = Catalog::built_in();
    for folder in Stored::Tables.existing() {
        match catalog.load_for(&folder, wanted) {
            Err(error) if !matches!(error.cause, Cause::NoTables) => return Err(error.into()),
            _ => {}
        }
    }
    for path in &common.tables {
        catalog.load_for(path, wanted)?;
    }
    Ok(catalog)
}

fn read_dump(path: &Path) -> Result<CpuidDump> {
    let failure = |cause: &dyn std::fmt::Display| usage(format!("{}: {cause}", path.display()));
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(LARGEST_DUMP + 1).read_to_end(&mut bytes))
        .map_err(|error| failure(&error))?;
    if bytes.len() as u64 > LARGEST_DUMP {
        return Err(failure(&"it is over 64 MiB, which no CPUID dump is"));
    }
    encoding_rs::UTF_8.decode(&bytes).0.parse().map_err(|error| failure(&error))
}

fn processor_of(kinds: Vec<(Identity, CpuSet)>, common: &Common) -> Result<Processor> {
    let keys: Vec<_> = kinds.iter().map(|(identity, _)| identity.key()).collect();
    let is_for_these_cpus =
        |_: &str, rows: &[CpuRow<'_>]| rows.iter().any(|row| keys.iter().any(|key| row.matches(key)));
    let catalog = catalog(common, &is_for_these_cpus)?;
    if !common.tables.is_empty() && catalog.tables().all(|table| table.origin().is_none()) {
        crate::output::note(
            "--tables has no table for this CPU, so the built-in one is used; `pmuctl tables` lists what was found",
        );
    }
    Ok(Processor::of(kinds, &catalog))
}

/// A name that a table and a simulated machine share means the machine, if that uses the table.
fn described(name: &str, common: &Common) -> Result<Processor> {
    let name = name.to_ascii_lowercase();
    let catalog = catalog(common, &|table, _| table.eq_ignore_ascii_case(&name))?;
    let table = catalog.table(&name);
    if Model::named(&name).is_some() && table.is_none_or(|table| table.origin().is_none()) {
        let simulator = Simulator::in_memory(&name, Default::default()).map_err(usage)?;
        let kinds = Processor::identify(&simulator)?;
        let built_in = Processor::of(kinds.clone(), &Catalog::built_in());
        if table.is_none() || built_in.pmus()[0].table().name() == name {
            return processor_of(kinds, common);
        }
    }
    let Some(table) = table else {
        let machines = Model::all().iter().map(|model| model.name());
        let mut names: Vec<&str> = catalog.tables().map(|table| table.name()).chain(machines).collect();
        names.sort_by(|left, right| {
            strsim::jaro_winkler(right, &name).total_cmp(&strsim::jaro_winkler(left, &name)).then(left.cmp(right))
        });
        names.dedup();
        return Err(usage(format!(
            "there is no table or simulated machine {name:?}; nearest: {}; `pmuctl tables` lists the tables",
            names[..3].join(", ")
        )));
    };
    Ok(Processor::typical(table, &catalog))
}

impl<'a> Host<'a> {
    pub fn open(common: &'a Common) -> Result<Host<'a>> {
        let description = match (&common.model, &common.cpuid) {
            (Some(name), _) => Some(described(name, common)?),
            (_, Some(path)) => Some(processor_of(Processor::identify_dump(&read_dump(path)?), common)?),
            _ => None,
        };
        if let Some(processor) = description {
            let processor = common.cpus.iter().cloned().fold(processor.elsewhere(), Processor::with_cpus);
            return Ok(Host { common, processor, simulated: None, machine: None });
        }
        let mut simulated = None;
        let machine: Arc<dyn Machine> = match &common.simulate {
            Some(_) if common.backend == Backend::Perf => {
                return Err(usage("the simulator has registers and no kernel; drop --backend perf"));
            }
            Some(spec) => {
                let simulator = Simulator::open(spec).map_err(usage)?;
                simulated = Some(*simulator.model());
                Arc::new(simulator)
            }
            None => Arc::new(Linux::new()),
        };
        let processor = processor_of(Processor::identify(&*machine)?, common)?;
        let processor = if simulated.is_some() { processor.elsewhere() } else { processor };
        Ok(Host { common, processor, simulated, machine: Some(machine) })
    }

    /// The machine, unless it is only described.
    pub fn running(&self) -> Option<&Arc<dyn Machine>> {
        self.machine.as_ref()
    }

    pub fn machine(&self) -> Result<&Arc<dyn Machine>> {
        self.running().ok_or_else(|| {
            usage("--model and --cpuid only describe a CPU, for info, list-events, list-groups, explain and program --dry-run; to count, use --simulate")
        })
    }

    pub fn is_simulated(&self) -> bool {
        self.running().is_some_and(|machine| machine.is_simulated())
    }

    /// The word in the `source` column of output that has no readings.
    pub fn source(&self) -> &'static str {
        if self.is_simulated() { "simulated" } else { "msr" }
    }

    /// The CPUs of `-C`, or all that can be used.
    pub fn cpus(&self) -> Result<CpuSet> {
        let wanted = self.common.cpus.as_ref();
        let Some(machine) = self.running() else {
            let all = self.processor.cpus();
            return match wanted.map(|wanted| wanted.without(&all)).filter(|absent| !absent.is_empty()) {
                Some(cpus) => Err(pmu_core::Error::NoSuchCpu { cpus, online: all }.into()),
                None => Ok(wanted.cloned().unwrap_or(all)),
            };
        };
        Ok(select_cpus(&**machine, wanted)?)
    }

    /// The CPUs of `--pin`, checked against the machine's.
    pub fn pin(&self, wanted: Option<&CpuSet>) -> Result<Option<CpuSet>> {
        let machine = self.machine()?;
        Ok(wanted.map(|pin| select_cpus(&**machine, Some(pin))).transpose()?)
    }

    /// The positions of the core types that `-C` touches.
    pub fn core_types(&self) -> Result<Vec<usize>> {
        if self.common.cpus.is_none() {
            return Ok((0..self.processor.pmus().len()).collect());
        }
        let mut kinds: Vec<usize> = self.cpus()?.iter().filter_map(|cpu| self.processor.core_type_of(cpu)).collect();
        kinds.sort_unstable();
        kinds.dedup();
        Ok(kinds)
    }

    pub fn driver(&self) -> Result<Driver> {
        if self.common.backend == Backend::Perf {
            return Err(usage("this command works on the registers; with --backend perf, use `watch` or `stat`"));
        }
        Ok(Driver::open(self.machine()?.clone(), &self.processor)?)
    }

    pub fn groups(&self) -> Result<Groups> {
        let mut groups = Groups::default();
        for folder in Stored::Groups.existing().chain(self.common.group_folders.iter().cloned()) {
            groups.load_folder(&folder)?;
        }
        Ok(groups)
    }

    /// A group by name, or by the path of its file.
    pub fn group(&self, name: &str) -> Result<Group> {
        let is_path = name.contains('/') || name.to_ascii_lowercase().ends_with(".toml");
        if !is_path {
            return Ok(self.groups()?.get(name)?);
        }
        refuse_as_output(self.common, Path::new(name))?;
        Ok(Group::load(Path::new(name))?)
    }

    pub fn selection(&self, counted: &Counted) -> Result<Selection> {
        let mut selection = Selection::default();
        for text in counted.events.iter().flat_map(|list| split_list(list)) {
            let is_group = || self.groups().is_ok_and(|groups| groups.get(text).is_ok());
            match Event::resolve(&self.processor, text) {
                Err(_) if is_group() => return Err(usage(format!("{text} is a group and no event; write -g {text}"))),
                event => selection.add_event(event?)?,
            }
        }
        for name in &counted.groups {
            selection.add_group(&self.processor, &self.group(name)?)?;
        }
        Ok(selection)
    }

    /// What this CPU's calibration is stored under.
    pub fn calibration_key(&self) -> String {
        let cpu = self.processor.identity();
        format!(
            "{}-{}-{}-{} {}",
            cpu.vendor,
            cpu.family,
            cpu.model,
            cpu.stepping,
            cpu.brand.as_deref().unwrap_or_default()
        )
    }

    /// The stored cost of a TLB miss on this CPU.
    pub fn tlb_miss_cycles(&self) -> Result<Option<f64>> {
        for folder in Stored::Calibrations.existing().rev() {
            if let Some(calibration) = Store::new(folder).load(&self.calibration_key(), self.is_simulated())? {
                return Ok(calibration.tlb_miss_cycles());
            }
        }
        Ok(None)
    }

    /// Tells the user if the default choice of CPUs lacks some that are online.
    pub fn note_outside_cpuset(&self) {
        let machine = self.running().filter(|_| self.common.cpus.is_none());
        if let Some(cpus) = machine.and_then(|machine| outside_cpuset(&**machine).ok()).filter(|cpus| !cpus.is_empty())
        {
            crate::output::note(Notice::OutsideCpuset { cpus });
        }
    }

    /// Tells the user if no table is made for this CPU.
    pub fn note_missing_table(&self) {
        if let Some(pmu) = self.processor.pmus().iter().find(|pmu| !pmu.has_own_table()) {
            pmu.remarks().iter().take(1).for_each(crate::output::note);
        }
    }
}
