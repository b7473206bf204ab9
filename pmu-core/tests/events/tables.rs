//! Every event of every built-in table resolves, plans and programs.

use std::collections::BTreeSet;

use pmu_core::Catalog;
use pmu_core::event::{Event, entries, portable, terms};
use pmu_sim::{Access, Pmus};

use super::machines::{CoreType, one_for_each_table, writes};

#[test]
fn some_simulated_machine_selects_each_table() {
    let selected: BTreeSet<_> = one_for_each_table().iter().map(|core| core.pmu().table().name().to_owned()).collect();
    assert_eq!(selected, Catalog::built_in().tables().map(|table| table.name().to_owned()).collect());
}

/// Plans `name` and makes its writes. Load-latency events need precise sampling, so have no plan.
fn program(core: &CoreType, registers: &mut Pmus, name: &str) -> Result<(), String> {
    let event = Event::resolve(&core.processor, name).map_err(|error| error.to_string())?;
    match event.on(core.kind) {
        Err(reason) if reason.contains("precise sampling") => return Ok(()),
        Err(reason) => return Err(reason.to_owned()),
        Ok(_) => {}
    }
    let writes = writes(&core.processor, core.kind, event).map_err(|error| error.to_string())?;
    if writes.iter().all(|write| write.value == 0) {
        return Err("nothing is enabled".to_owned());
    }
    let mut faults = writes.iter();
    let fault = faults.find(|write| registers.wrmsr(write.cpu.0 as usize, write.msr, write.value) != Access::Done(()));
    fault.map_or(Ok(()), |write| Err(format!("{write:x?} faults")))
}

fn check_tables(is_chosen: fn(usize) -> bool) {
    let (mut problems, mut checked) = (Vec::new(), 0);
    for (_, core) in one_for_each_table().iter().enumerate().filter(|(index, _)| is_chosen(*index)) {
        let (pmu, mut registers) = (core.pmu(), Pmus::new(core.model, core.model.cpus()));
        for entry in entries(pmu) {
            let name = entry.named.name();
            let resolved = terms(pmu, &name).map(|terms| terms[0].encoded);
            let outcome = if resolved != Ok(entry.encoded) {
                Err(format!("resolves to {resolved:x?}"))
            } else if entry.named.description().is_empty() {
                Err("has no description".to_owned())
            } else {
                program(core, &mut registers, &name)
            };
            problems.extend(outcome.err().map(|problem| format!("{} {name}: {problem}", pmu.table().name())));
            checked += 1;
        }
    }
    assert!(problems.is_empty() && checked > 5000, "{} of {checked}:\n{}", problems.len(), problems.join("\n"));
}

#[test]
fn every_event_of_the_even_tables_programs_without_a_fault() {
    check_tables(|index| index % 2 == 0);
}

#[test]
fn every_event_of_the_odd_tables_programs_without_a_fault() {
    check_tables(|index| index % 2 == 1);
}

#[test]
fn every_portable_name_programs_without_a_fault() {
    let mut problems = Vec::new();
    for core in one_for_each_table() {
        let (table, names) = (core.pmu().table().name(), portable::names(core.pmu()));
        assert!(names.contains(&"instructions"), "{table}");
        // The first Pentium has no event for cycles.
        assert_eq!(names.contains(&"cycles"), table != "p5", "{table}");
        let mut registers = Pmus::new(core.model, core.model.cpus());
        for name in names {
            assert!(portable::meaning(name).is_some(), "{name} of {table}");
            problems.extend(program(&core, &mut registers, name).err().map(|why| format!("{table} {name}: {why}")));
        }
    }
    assert!(problems.is_empty(), "{}", problems.join("\n"));
}
