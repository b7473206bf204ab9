//! Simulated processors, and what programming an event does to their registers.

use std::collections::{BTreeMap, BTreeSet};

use pmu_core::Catalog;
use pmu_core::backend::msr::{PlannedWrite, Request, dry_run_idle};
use pmu_core::cpu::{CpuSet, Processor};
use pmu_core::event::Event;
use pmu_core::pmu::Pmu;
use pmu_sim::{Model, Simulator};

pub fn processor(machine: &str) -> Processor {
    let simulator = Simulator::in_memory(machine, Default::default()).unwrap();
    Processor::detect(&simulator, &Catalog::built_in()).unwrap()
}

/// A core type of a simulated machine.
pub struct CoreType {
    pub model: &'static Model,
    pub processor: Processor,
    pub kind: usize,
}

impl CoreType {
    pub fn pmu(&self) -> &Pmu {
        &self.processor.pmus()[self.kind]
    }
}

/// For each table that some machine selects, the first such core type.
pub fn one_for_each_table() -> Vec<CoreType> {
    let mut seen = BTreeSet::new();
    let core_types = Model::all().iter().flat_map(|model| {
        let processor = processor(model.name());
        (0..processor.pmus().len()).map(move |kind| CoreType { model, processor: processor.clone(), kind })
    });
    core_types.filter(|core_type| seen.insert(core_type.pmu().table().name().to_owned())).collect()
}

/// The writes that program `event` on the first CPU of a core type.
pub fn writes(processor: &Processor, kind: usize, event: Event) -> pmu_core::Result<Vec<PlannedWrite>> {
    let first: CpuSet = processor.pmus()[kind].cpus.iter().take(1).collect();
    dry_run_idle(processor, &Request::new(&[event], &first))
}

/// The registers that are not zero once `text` is programmed on CPU 0.
#[track_caller]
pub fn registers(machine: &str, text: &str) -> BTreeMap<u32, u64> {
    let processor = processor(machine);
    let writes = writes(&processor, 0, Event::resolve(&processor, text).unwrap()).unwrap();
    writes.into_iter().filter(|write| write.value != 0).map(|write| (write.msr, write.value)).collect()
}

/// Why `text` names no event.
#[track_caller]
pub fn refusal(machine: &str, text: &str) -> String {
    Event::resolve(&processor(machine), text).expect_err(text).with_hint()
}
