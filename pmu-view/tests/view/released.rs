//! A recording that pmuctl 0.1.0 wrote. It must open in every release.
//!
//! `hybrid.jsonl` is from `--simulate alderlake,cpus=4 watch --record`: two intervals of a group with
//! every kind of formula input, then one of `topdown`. `hybrid.csv` has the first five columns that
//! the same release printed for `watch --replay hybrid.jsonl --format csv`.

use pmu_core::cpu::Cpu;
use pmu_core::sheet::{Grouping, Number, Seat};
use pmu_view::About;
use pmu_view::recording::{Reader, Writer};

const RECORDING: &str = include_str!("released/hybrid.jsonl");
const REPLAY: &str = include_str!("released/hybrid.csv");

#[test]
fn the_header_gives_the_machine_and_its_topology() {
    let reader = Reader::open(RECORDING.as_bytes()).unwrap();
    let about = About { cpu: "Intel Core i9-12900K".to_owned(), simulated: true, started: 1_798_543_425 };
    assert_eq!(*reader.about(), about);
    let sheet = reader.sheet();
    assert_eq!(sheet.core_types, ["P-core", "E-core"]);
    assert_eq!(sheet.seats[&Cpu(3)], Seat { socket: 0, core: 3, core_type: 1 });
    assert_eq!(sheet.tlb_miss_cycles, Some(30.0));
    assert!(sheet.events.iter().map(|event| event.shown).eq([true, false, false, false]));
    assert!(sheet.metrics.iter().map(|metric| &metric.unit).eq(["", "GHz", "%", "", ""]));
    assert!(sheet.metrics.iter().map(|metric| metric.joint).eq([Some(0), Some(0), Some(0), None, Some(0)]));
}

#[test]
fn every_count_and_metric_is_what_that_release_replayed() {
    let mut reader = Reader::open(RECORDING.as_bytes()).unwrap();
    let mut expected = REPLAY.lines().skip(1);
    while let Some(snapshot) = reader.next_snapshot().unwrap() {
        let sheet = reader.sheet();
        for row in sheet.rows(&snapshot, Grouping::Cpu) {
            for (name, cell) in sheet.names().zip(&row.cells) {
                let (cell, line) = (cell.unwrap(), expected.next().unwrap());
                let fields: Vec<&str> = line.split(',').collect();
                let time = format!("{}.{:06}", snapshot.time.as_secs(), snapshot.time.subsec_micros());
                assert_eq!(fields, [&time, &sheet.label(row.subject), name, fields[3], cell.state.name()]);
                match cell.value {
                    None => assert_eq!(fields[3], "", "{line}"),
                    Some(Number::Count(count)) => assert_eq!(fields[3], count.to_string(), "{line}"),
                    // The CSV has six significant digits.
                    Some(Number::Real(real)) => {
                        assert!((real - fields[3].parse::<f64>().unwrap()).abs() <= 1e-5 * real, "{line}: {real}")
                    }
                }
            }
        }
    }
    assert_eq!(expected.next(), None);
    assert!(reader.take_notices().is_empty());
}

#[test]
fn writing_it_again_gives_the_same_bytes() {
    let mut reader = Reader::open(RECORDING.as_bytes()).unwrap();
    let mut writer = Writer::new(Vec::new(), reader.about(), reader.sheet()).unwrap();
    while let Some(snapshot) = reader.next_snapshot().unwrap() {
        writer.push(reader.sheet(), &snapshot).unwrap();
    }
    assert_eq!(String::from_utf8(writer.finish().unwrap()).unwrap(), RECORDING);
}
