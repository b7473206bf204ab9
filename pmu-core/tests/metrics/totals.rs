//! Totals, and the state that a total or a metric takes from its parts.

use std::time::Duration;

use pmu_core::cpu::Cpu;
use pmu_core::sheet::{Number, Sheet, Subject};
use pmu_core::snapshot::{Method, Reading, Snapshot, Source, State, Tally};

use crate::support::groups::{Measured, built_in, group_of, select};
use crate::support::test_machine::TestMachine;

const SECOND: u64 = 1_000_000_000;
const IPC: &str = "instructions / cycles";

fn counted(count: u64) -> Tally {
    Tally { count, enabled: 2 * SECOND, running: 2 * SECOND, condition: State::Ok }
}

/// Two seconds of a metric `m`, given each CPU's tallies in the order of the formula's events.
fn measured<const EVENTS: usize>(formula: &str, cpus: &[[Tally; EVENTS]]) -> Measured {
    let processor = TestMachine::new("xeon-e5440").processor;
    let group = group_of(&format!("[[metric]]\nname = 'm'\nformula = '{formula}'")).unwrap();
    let selection = select(&processor, &group).unwrap();
    let names: Vec<String> = selection.events.iter().map(|event| event.name.clone()).collect();
    let of_cpu = |(cpu, tallies): (u32, &[Tally; EVENTS])| {
        let cpu = Some(Cpu(cpu));
        let reading = move |(event, tally)| Reading { cpu, event, tally, source: Source::Msr, method: Method::Rdpmc };
        (*tallies).into_iter().enumerate().map(reading)
    };
    let span = Duration::from_secs(2);
    let snapshot = Snapshot { time: span, span, readings: (0..).zip(cpus).flat_map(of_cpu).collect() };
    Measured { sheet: Sheet::new(&selection, &names, &processor), snapshot }
}

fn total(measured: &Measured, name: &str) -> (Option<f64>, State) {
    let cell = measured.cell(Subject::All, name);
    (cell.value.map(Number::as_f64), cell.state)
}

#[test]
fn a_total_ratio_is_the_ratio_of_the_totals() {
    let sheet = measured(IPC, &[[counted(900), counted(300)], [counted(100), counted(1700)]]);
    assert_eq!(total(&sheet, "instructions"), (Some(1000.0), State::Ok));
    assert_eq!(total(&sheet, "m"), (Some(0.5), State::Ok));
}

#[test]
fn a_cpu_that_lacks_one_input_is_left_out_of_the_whole_ratio() {
    for state in [State::Lost, State::Offline, State::Unsupported] {
        let sheet = measured(IPC, &[[counted(900), counted(300)], [counted(100), Tally::of(state)]]);
        assert_eq!(total(&sheet, "instructions"), (Some(1000.0), State::Ok));
        assert_eq!(total(&sheet, "cycles"), (Some(300.0), State::AtLeast));
        assert_eq!(total(&sheet, "m"), (Some(3.0), State::AtLeast));
        let cell = sheet.cell(Subject::Cpu(Cpu(1)), "m");
        assert_eq!((cell.value, cell.state), (None, state));
    }
}

#[test]
fn a_total_of_nothing_is_empty() {
    let sheet = measured(IPC, &[[Tally::of(State::NotCounting); 2]; 2]);
    assert_eq!([total(&sheet, "cycles"), total(&sheet, "m")], [(None, State::NotCounting); 2]);
}

#[test]
fn each_cpu_is_scaled_before_the_sum_and_the_least_coverage_is_kept() {
    let in_turns = |count, running| Tally { running, ..counted(count) };
    let sheet = measured(IPC, &[[in_turns(100, SECOND), counted(300)], [in_turns(100, SECOND / 2), counted(100)]]);
    assert_eq!(total(&sheet, "instructions"), (Some(600.0), State::Scaled));
    assert_eq!(total(&sheet, "m"), (Some(1.5), State::Scaled));
    assert_eq!(sheet.cell(Subject::All, "m").coverage, 0.25);
}

#[test]
fn an_event_whose_turn_never_came_is_not_zero() {
    let sheet = measured(IPC, &[[Tally { running: 0, ..counted(0) }, counted(300)]]);
    assert_eq!([total(&sheet, "instructions").0, total(&sheet, "m").0], [None; 2]);
}

#[test]
fn seconds_are_wall_time_and_cpu_seconds_add_up() {
    let cpus = [[counted(600)], [counted(200)]];
    assert_eq!(total(&measured("cycles / seconds", &cpus), "m").0, Some(400.0));
    assert_eq!(total(&measured("cycles / cpu-seconds", &cpus), "m").0, Some(200.0));
    assert_eq!(total(&measured("10 * cpu-seconds + seconds", &cpus), "m"), (Some(42.0), State::Ok));
}

#[test]
fn a_count_beyond_53_bits_stays_exact() {
    let sheet = measured("cycles", &[[counted(1 << 60)], [counted(1)]]);
    assert_eq!(sheet.cell(Subject::All, "cycles").value, Some(Number::Count((1 << 60) + 1)));
}

#[test]
fn a_nodes_metric_has_one_cell_for_each_node() {
    let memory = TestMachine::new("opteron-10h").count(built_in("memory"), 6);
    let holders = (0..8).filter(|&cpu| memory.find(Subject::Cpu(Cpu(cpu)), "memory-mib-s").is_some());
    assert_eq!(holders.collect::<Vec<_>>(), [0, 4]);
    let sum = [0, 4].map(|cpu| memory.value(Subject::Cpu(Cpu(cpu)), "memory-mib-s")).iter().sum();
    assert!(sum > 0.0);
    crate::support::groups::assert_within(1e-9, memory.value(Subject::All, "memory-mib-s"), sum, "both nodes");
}

#[test]
fn core_types_with_different_formulas_have_totals_of_their_own_and_no_joint_one() {
    let topdown = TestMachine::new("alderlake").count(built_in("topdown"), 6);
    for core_type in [0, 1] {
        assert!(topdown.value(Subject::CoreType(core_type), "retiring") > 0.0);
    }
    assert_eq!(total(&topdown, "retiring"), (None, State::Unsupported));
}

#[test]
fn a_lower_bound_holds_nothing_that_was_extrapolated() {
    let in_turns = Tally { running: SECOND, ..counted(100) };
    for other in [Tally::of(State::Lost), Tally::of(State::AtLeast)] {
        assert_eq!(total(&measured("cycles", &[[in_turns], [other]]), "cycles"), (Some(100.0), State::AtLeast));
    }
}
