//! Every event of every built-in table resolves, plans and programs.

use std::collections::BTreeSet;
use std::thread;

use pmu_core::Catalog;
use pmu_core::event::{Event, entries, portable, terms};
use pmu_sim::{Access, Pmus};

use super::machines::{CoreType, one_for_each_table, registers, writes};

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

/// What is wrong with the events of one table.
fn problems_of(core: &CoreType) -> Vec<String> {
    let (pmu, mut registers) = (core.pmu(), Pmus::new(core.model, core.model.cpus()));
    assert!(entries(pmu).next().is_some(), "{} is empty", pmu.table().name());
    let mut problems = Vec::new();
    for entry in entries(pmu) {
        let name = entry.named.name();
        // A name that resolves to other bits than it lists is hidden by another event or a modifier.
        let resolved = terms(pmu, &name).map(|terms| terms[0].encoded);
        let outcome = if resolved != Ok(entry.encoded) {
            Err(format!("resolves to {resolved:x?}"))
        } else if entry.named.description().is_empty() {
            Err("has no description".to_owned())
        } else {
            program(core, &mut registers, &name)
        };
        problems.extend(outcome.err().map(|problem| format!("{} {name}: {problem}", pmu.table().name())));
    }
    problems
}

#[test]
fn every_listed_name_resolves_to_its_own_row_and_programs_without_a_fault() {
    let cores = one_for_each_table();
    let problems: Vec<String> = thread::scope(|scope| {
        let threads: Vec<_> = cores.iter().map(|core| scope.spawn(|| problems_of(core))).collect();
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    });
    assert!(problems.is_empty(), "{}", problems.join("\n"));
}

/// The codes, unit masks and qualifiers are the vendors', written out as PERFEVTSEL has them.
#[test]
fn names_program_the_vendors_bits() {
    for (machine, name, select) in [
        ("pentium-iii", "DCU_LINES_IN", 0x43_0045),
        ("pentium-m", "BR_MISS_PRED_RETIRED", 0x43_00c5),
        ("core-duo", "DTLB_MISS", 0x43_0049),
        ("xeon-e5440", "PAGE_WALKS.CYCLES", 0x43_020c),
        ("nehalem-ep", "L1D.REPL", 0x43_0151),
        ("westmere-ep-dp", "L2_RQSTS.MISS", 0x43_aa24),
        ("sandybridge", "MACHINE_CLEARS.COUNT", 0x147_01c3),
        ("ivybridge", "CYCLE_ACTIVITY.CYCLES_NO_EXECUTE", 0x443_04a3),
        ("haswell", "L2_RQSTS.MISS", 0x43_3f24),
        ("broadwell", "DTLB_LOAD_MISSES.WALK_COMPLETED", 0x43_0e08),
        ("skylake", "UOPS_ISSUED.STALL_CYCLES", 0x1c3_010e),
        ("skylake", "INT_MISC.RECOVERY_CYCLES_ANY", 0x63_010d),
        ("icelake", "CYCLE_ACTIVITY.STALLS_L3_MISS", 0x643_06a3),
        ("sapphirerapids", "DTLB_LOAD_MISSES.WALK_COMPLETED", 0x43_0e12),
        ("alderlake", "UOPS_ISSUED.ANY", 0x43_01ae),
        ("silvermont", "PAGE_WALKS.D_SIDE_WALKS", 0x47_0105),
        ("goldmont", "MEM_UOPS_RETIRED.ALL_LOADS", 0x43_81d0),
        ("sierraforest", "MEM_UOPS_RETIRED.ALL_STORES", 0x43_82d0),
        ("opteron-k8", "L1_DTLB_AND_L2_DTLB_MISS", 0x43_0046),
        ("amd-15h", "RETIRED_MISPREDICTED_BRANCH_INSTRUCTIONS", 0x43_00c3),
        ("zen2", "ex_ret_near_ret", 0x43_00c8),
        ("zen3", "op_cache_hit_miss.op_cache_miss", 0x2_0043_048f),
        ("zen4", "de_no_dispatch_per_slot.backend_stalls", 0x1_0043_1ea0),
    ] {
        let registers = registers(machine, name);
        assert!(registers.values().any(|&value| value == select), "{name} on {machine}: {registers:x?}");
    }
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
