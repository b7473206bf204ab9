//! Sample files, and ways to load and compare tables.

use std::fs;
use std::path::{Path, PathBuf};

use event_tables::{Catalog, CpuKey, Encoding, Precision, Quirk, Table, TableError};

pub const SAMPLE: &str = include_str!("fixtures/sample.toml");
pub const PERFMON_JSON: &str = include_str!("fixtures/perfmon/ONE/events/first_core.json");

pub fn fixture(relative: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/tables/fixtures").join(relative)
}

pub fn catalog_with(path: &Path) -> Catalog {
    let mut catalog = Catalog::built_in();
    catalog.load(path).unwrap();
    catalog
}

pub fn folder_of(files: &[(&str, &[u8])]) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (relative, bytes) in files {
        let path = folder.path().join(relative);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }
    folder
}

/// Loads a file with this name and content, and returns its first table.
pub fn load(name: &str, content: impl AsRef<[u8]>) -> Result<Table, TableError> {
    let folder = folder_of(&[(name, content.as_ref())]);
    Ok(Catalog::built_in().load(&folder.path().join(name))?.remove(0))
}

pub fn cpu(vendor: &str, family: u32, model: u32, stepping: u32) -> CpuKey {
    CpuKey { vendor: vendor.to_owned(), family, model, stepping, core_type: None, native_model: None }
}

pub fn intel(model: u32, stepping: u32) -> CpuKey {
    cpu("GenuineIntel", 6, model, stepping)
}

pub fn hybrid(cpu: CpuKey, core_type: u8, native_model: u32) -> CpuKey {
    CpuKey { core_type: Some(core_type), native_model: Some(native_model), ..cpu }
}

/// The name of the best table for `cpu`, if that is a loaded one.
pub fn loaded_for<'a>(catalog: &'a Catalog, cpu: &CpuKey) -> Option<&'a str> {
    let (table, _) = *catalog.matches(cpu).first()?;
    table.origin().map(|_| table.name())
}

/// The fields of `EVENT` or `EVENT.MASK`.
pub fn encoding(table: &Table, name: &str) -> Encoding {
    match name.split_once('.') {
        Some((event, mask)) => table.event(event).unwrap().mask(mask).unwrap().encoding(),
        None => table.event(name).unwrap().encoding(),
    }
}

/// The precision of `EVENT` or `EVENT.MASK`, if the table has it.
pub fn precision(table: &Table, name: &str) -> Option<Precision> {
    match name.split_once('.') {
        Some((event, mask)) => Some(table.event(event)?.mask(mask)?.precision()),
        None => Some(table.event(name)?.precision()),
    }
}

/// What the accessors show of a table, so that comparisons do not rest on `to_toml` alone.
fn facts(table: &Table) -> Vec<String> {
    let (sources, portable): (Vec<_>, Vec<_>) = (table.sources().collect(), table.portable().collect());
    let mut facts =
        vec![format!("{:?}", (table.name(), table.title(), table.pmu(), table.max_per_cycle(), sources, portable))];
    facts.extend(table.portable().map(|(name, _)| format!("{:?}", table.precise_for(name))));
    for row in table.cpus() {
        let quirks: Vec<bool> = Quirk::ALL.iter().map(|&quirk| row.has_quirk(quirk)).collect();
        let models: Vec<_> = (0..256).filter(|&model| row.matches(&CpuKey { model, ..row.example() })).collect();
        let steppings: Vec<_> =
            (0..16).filter(|&stepping| row.matches(&CpuKey { stepping, ..row.example() })).collect();
        facts.push(format!("{:?}", (row, models, steppings, row.microarchitecture(), row.last_level_cache(), quirks)));
    }
    for event in table.events() {
        let prose = (event.description(), event.note(), event.errata(), event.aliases().collect::<Vec<_>>());
        facts.push(format!("{:?}", (event, prose, event.is_bare(), event.encoding(), event.precision())));
        for mask in event.masks() {
            let prose = (mask.description(), mask.note(), mask.errata(), mask.aliases().collect::<Vec<_>>());
            facts.push(format!(
                "{:?}",
                (mask, prose, mask.group(), mask.is_default(), mask.is_exclusive(), mask.encoding(), mask.precision())
            ));
        }
    }
    facts
}

pub fn assert_same(left: &Table, right: &Table) {
    let (left, right) = (facts(left), facts(right));
    left.iter().zip(&right).for_each(|(left, right)| assert_eq!(left, right));
    assert_eq!(left.len(), right.len());
}

pub fn assert_round_trips(table: &Table) {
    assert_same(table, &load("copy.toml", table.to_toml()).unwrap());
}
