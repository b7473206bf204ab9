//! The reference files and pmuctl's listing, in a form that can be compared.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use pmu_tests::{Record, Sandbox, reference};

/// USR, OS and EN in a select register.
const COUNTING: u64 = 0x43_0000;
const INTERRUPT: u64 = 1 << 20;

/// One event of a reference table.
pub struct Row {
    pub event: String,
    /// `None` for an event that only a fixed counter has.
    pub select: Option<u64>,
    /// The value of the event's second register.
    pub extra: Option<u64>,
    /// The general counters that have it, where the reference says.
    pub counters: Option<Vec<u32>>,
}

pub fn tsv(path: &Path) -> Vec<Record> {
    let mut reader = csv::ReaderBuilder::new().delimiter(b'\t').quoting(false).from_path(path).unwrap();
    reader.deserialize().collect::<Result<_, _>>().unwrap()
}

/// A file of the `event-tables` folder.
pub fn own_tsv(name: &str) -> Vec<Record> {
    tsv(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../event-tables").join(name))
}

pub fn number(text: &str) -> u64 {
    let text = text.trim().to_lowercase();
    text.strip_prefix("0x").map_or_else(|| text.parse(), |digits| u64::from_str_radix(digits, 16)).unwrap()
}

/// The rows of `list-events` with these options, by their names in capitals.
pub fn listing(sandbox: &Sandbox, options: &[&str]) -> HashMap<String, Record> {
    let rows = sandbox.run_words(&[&["list-events", "--format", "csv"], options].concat()).exits(0).csv();
    rows.into_iter().map(|row| (row["event"].to_uppercase(), row)).collect()
}

/// The rows of one of libpfm4's tables, less its interrupt bit.
pub fn libpfm4(path: &Path) -> Vec<Row> {
    let is_netburst = path.to_string_lossy().contains("netburst");
    let is_intel = !path.to_string_lossy().contains("amd64") && !path.ends_with("knc.tsv");
    let row = |record: Record| {
        let value = number(&record["evtsel"]);
        // libpfm4 counts both of a Pentium 4's threads, and the listing shows the first.
        let select = if is_netburst { value & !0b11 } else { value & !INTERRUPT };
        let is_fixed = is_intel && !is_netburst && select & 0xff == 0;
        Row { event: record["event"].clone(), select: (!is_fixed).then_some(select), extra: None, counters: None }
    };
    tsv(path).into_iter().map(row).collect()
}

/// The rows of one of Intel's files, encoded as the SDM lays out IA32_PERFEVTSELx.
pub fn perfmon(path: &Path) -> Vec<Row> {
    let file: serde_json::Value = serde_json::from_slice(&fs::read(path).unwrap()).unwrap();
    let row = |event: &serde_json::Value| {
        let first = |key: &str| event[key].as_str().map_or(0, |list| number(list.split(',').next().unwrap()));
        let fields = [
            ("EventCode", 0),
            ("UMask", 8),
            ("EdgeDetect", 18),
            ("AnyThread", 21),
            ("Invert", 23),
            ("CounterMask", 24),
            ("Equal", 36),
            ("UMaskExt", 40),
        ];
        let select = fields.into_iter().fold(COUNTING, |select, (key, shift)| select | first(key) << shift);
        let counters = event["Counter"].as_str().unwrap();
        let is_general = !counters.starts_with("Fixed");
        Row {
            event: event["EventName"].as_str().unwrap().to_owned(),
            select: is_general.then_some(select),
            extra: (first("MSRIndex") != 0).then(|| first("MSRValue")),
            counters: is_general.then(|| counters.split(',').map(|counter| number(counter) as u32).collect()),
        }
    };
    file["Events"].as_array().unwrap().iter().map(row).collect()
}

pub fn perfmon_file(name: &str) -> Option<PathBuf> {
    let folders = fs::read_dir(reference().join("vendor/intel-perfmon")).unwrap();
    folders.map(|folder| folder.unwrap().path().join(format!("events/{name}.json"))).find(|path| path.exists())
}

/// The rows of the table that `references.tsv` calls `name`.
pub fn named(name: &str) -> Vec<Row> {
    let file = |folder| reference().join(folder).join(format!("{name}.tsv"));
    match ["encodings", "encodings/upstream-2024-10"].map(file).into_iter().find(|path| path.exists()) {
        Some(path) => libpfm4(&path),
        None => perfmon(&perfmon_file(name).unwrap_or_else(|| panic!("there is no reference {name}"))),
    }
}

/// The listing's `evtsel`.
pub fn select(record: &Record) -> Option<u64> {
    Some(&record["evtsel"]).filter(|text| !text.is_empty()).map(|text| number(text))
}
