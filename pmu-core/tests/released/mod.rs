//! Files that pmuctl 0.1.0 wrote or accepted. They must be read the same way in every release.

mod journals;

use std::path::{Path, PathBuf};

use pmu_core::Catalog;
use pmu_core::cpu::{CpuidDump, Processor};
use pmu_core::metric::{Group, Metric, Selection};
use pmu_core::region::{Collector, Distribution};
use pmu_core::snapshot::{Method, State};

/// From `--simulate xeon-e5440,cpus=1 verify`.
const HARDWARE_REPORT: &str = include_str!("hardware-report.txt");

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/released").join(name)
}

#[test]
fn a_hardware_report_gives_its_cpu_and_every_leaf() {
    let dump: CpuidDump = HARDWARE_REPORT.parse().unwrap();
    let core_types = Processor::identify_dump(&dump);
    let [(identity, cpus)] = &core_types[..] else { panic!("{} core types", core_types.len()) };
    assert_eq!((&*identity.vendor, identity.family, identity.model, identity.stepping), ("GenuineIntel", 6, 23, 10));
    assert_eq!(identity.brand.as_deref(), Some("Intel Xeon E5440"));
    assert_eq!(cpus.to_string(), "0");
    assert_eq!(dump.to_string(), HARDWARE_REPORT[HARDWARE_REPORT.find("\nCPU 0:\n").unwrap() + 1..]);
}

/// The formulas are those that the release printed for `--model core2 list-groups group.toml`.
#[test]
fn a_metric_group_with_every_key_binds_to_the_same_formulas() {
    let group = Group::load(&fixture("group.toml")).unwrap();
    assert_eq!((&*group.name, &*group.description), ("example", "Every key of version 1"));
    assert_eq!(group.note.as_deref(), Some("A note."));

    let core_2 = Processor::of(Processor::identify_dump(&HARDWARE_REPORT.parse().unwrap()), &Catalog::built_in());
    let mut selection = Selection::default();
    selection.add_group(&core_2, &group).unwrap();
    assert!(selection.shown.iter().map(|&index| &selection.events[index].name).eq(["branches"]));
    assert_eq!(selection.metrics[0].description, "Instructions per cycle");
    let describe = |metric: &Metric| match &metric.bindings[0] {
        Some(binding) => format!("{} ({}) = {}", metric.name, metric.unit, binding.formula),
        None => format!("{} is unsupported", metric.name),
    };
    assert_eq!(
        selection.metrics.iter().map(describe).collect::<Vec<_>>(),
        [
            "ipc () = instructions / cycles",
            "busy-ghz (GHz) = cycles / cpu-seconds / 1e9",
            "tlb-percent (%) = 100 * PAGE_WALKS.CYCLES / cycles",
            "absent is unsupported",
            "mips () = instructions / seconds / 1e6",
        ]
    );
}

/// A C program that was linked with the release's library wrote the file, whose unused records are
/// cut off. Inside `outer` it runs `inner` three times, touching 2, 4 and 6 new pages, and then ends a
/// region that it never began.
#[test]
fn a_region_file_gives_its_nested_regions() {
    let mut threads = Vec::new();
    Collector::new(&fixture("regions"), &["page-faults"]).collect(|thread| threads.push(thread)).unwrap();
    let [thread] = &threads[..] else { panic!("{} threads", threads.len()) };
    assert_eq!((thread.thread, thread.is_whole), (24311, true));
    assert_eq!(thread.costs, [Some(784), Some(0)]);
    assert_eq!(thread.methods, [Method::Rdpmc, Method::Syscall]);
    assert_eq!(thread.user_only, [false, false]);
    assert_eq!(thread.problems, ["a region was ended that was not the innermost; that marker was ignored"]);

    let [outer, inner] = &thread.regions[..] else { panic!("{} regions", thread.regions.len()) };
    assert_eq!((outer.path.join("/"), outer.calls), ("outer".to_owned(), 1));
    assert_eq!((inner.path.join("/"), inner.calls), ("outer/inner".to_owned(), 3));
    let summary = |column: &Distribution| (column.total, column.range, column.quantile(0.5), column.state);
    assert_eq!(summary(&outer.columns[0]), (68_998, Some((68_998, 68_998)), Some(68_998), State::Ok));
    assert_eq!(summary(&outer.columns[1]), (12, Some((12, 12)), Some(12), State::Ok));
    assert_eq!(summary(&inner.columns[1]), (12, Some((2, 6)), Some(4), State::Ok));
}
