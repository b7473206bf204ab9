//! The CPU of `--model` or `--cpuid`, which is only described.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::Result;
use event_tables::Catalog;
use pmu_core::cpu::{CpuSet, CpuidDump, Identity, Processor};
use pmu_sim::{Model, Simulator};

use crate::args::Common;
use crate::failure::usage;
use crate::output::note;

const LARGEST_DUMP: u64 = 64 << 20;

/// The processor that has these core types, with the user's tables.
pub fn with_tables(core_types: Vec<(Identity, CpuSet)>, common: &Common) -> Result<Processor> {
    let catalog = common.config().catalog_for(&core_types)?;
    if !common.tables.is_empty() && catalog.tables().all(|table| table.origin().is_none()) {
        note("--tables has no table for this CPU, so the built-in one is used; `pmuctl tables` lists what was found");
    }
    Ok(Processor::of(core_types, &catalog))
}

pub fn from_dump(path: &Path, common: &Common) -> Result<Processor> {
    let failure = |cause: &dyn std::fmt::Display| usage(format!("{}: {cause}", path.display()));
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(LARGEST_DUMP + 1).read_to_end(&mut bytes))
        .map_err(|error| failure(&error))?;
    if bytes.len() as u64 > LARGEST_DUMP {
        return Err(failure(&"it is over 64 MiB, which no CPUID dump is"));
    }
    let dump: CpuidDump = encoding_rs::UTF_8.decode(&bytes).0.parse().map_err(|error| failure(&error))?;
    with_tables(Processor::identify_dump(&dump), common)
}

/// A name that a table and a simulated machine share means the machine, if that uses the table.
pub fn from_name(name: &str, common: &Common) -> Result<Processor> {
    let name = name.to_ascii_lowercase();
    let catalog = common.config().catalog(&|table, _| table.eq_ignore_ascii_case(&name))?;
    let table = catalog.table(&name);
    if Model::named(&name).is_some() && table.is_none_or(|table| table.origin().is_none()) {
        let simulator = Simulator::in_memory(&name, Default::default()).map_err(usage)?;
        let core_types = Processor::identify(&simulator)?;
        let built_in = Processor::of(core_types.clone(), &Catalog::built_in());
        if table.is_none() || built_in.pmus()[0].table().name() == name {
            return with_tables(core_types, common);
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
