//! Saving and loading calibrations.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use pmu_calibrate::{Calibration, Cost, Error, Store, TlbMethod, TlbMiss};

const CPU: &str = "AuthenticAMD-15-41-2";

fn calibration(simulated: bool, cycles: f64) -> Calibration {
    let cost = Cost { nanoseconds: cycles / 2.0, cycles, spread_percent: Some(1.5) };
    let method = TlbMethod::PageSizes;
    Calibration {
        version: Calibration::VERSION,
        simulated,
        clock_hz: 2e9,
        clock_spread_percent: None,
        sweep_page_bytes: 4096,
        sweep: Vec::new(),
        levels: Vec::new(),
        tlb_misses: vec![TlbMiss { page_bytes: 4096, pages: 64, method, cost, error_percent: 11.5 }],
        updates: Vec::new(),
        notes: Vec::new(),
    }
}

#[test]
fn a_simulated_result_never_replaces_a_real_one() {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::new(folder.path().join("state/pmuctl"));
    assert_eq!(store.load(CPU, false).unwrap(), None);
    store.save(CPU, &calibration(false, 70.0)).unwrap();
    let path = store.save(CPU, &calibration(false, 80.0)).unwrap();
    assert_eq!(store.load(CPU, true).unwrap(), None);
    store.save(CPU, &calibration(true, 40.0)).unwrap();
    assert_eq!(store.load(CPU, false).unwrap(), Some(calibration(false, 80.0)));
    assert_eq!(store.load(CPU, true).unwrap(), Some(calibration(true, 40.0)));
    assert_eq!(fs::read_dir(path.parent().unwrap()).unwrap().count(), 2);
    assert_eq!(fs::metadata(path).unwrap().permissions().mode() & 0o777, 0o644);
}

#[test]
fn any_identity_gets_its_own_file_inside_the_folder() {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::new(folder.path());
    let identities = ["../a", "a", "/a", "", "é\0\n", &"x".repeat(999)];
    for identity in identities {
        let path = store.save(identity, &calibration(false, 9.0)).unwrap();
        assert_eq!(path.parent(), Some(folder.path()));
        assert!(store.load(identity, false).unwrap().is_some());
    }
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), identities.len());
}

#[test]
fn damaged_and_newer_files_are_told_apart() {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::new(folder.path());
    let path = store.save(CPU, &calibration(false, 80.0)).unwrap();
    let good = fs::read_to_string(&path).unwrap();
    for damaged in [
        String::new(),
        good[..good.len() / 2].into(),
        good.replace("80.0", "-80.0"),
        good.replace("2000000000.0", "0"),
        good.replace("false", "true"),
        good.replace(CPU, "other"),
        good.replace("\"version\": 1", "\"version\": 0"),
    ] {
        fs::write(&path, &damaged).unwrap();
        assert!(matches!(store.load(CPU, false), Err(Error::Damaged { .. })), "{damaged}");
    }
    fs::write(&path, r#"{"version": 2, "costs": []}"#).unwrap();
    assert!(matches!(store.load(CPU, false), Err(Error::Newer { version: 2, .. })));
}

#[test]
fn a_folder_that_cannot_be_made_is_an_error() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let saved = Store::new(file.path()).save(CPU, &calibration(false, 80.0));
    assert!(matches!(saved, Err(Error::Write { .. })));
}

/// pmuctl 0.1.0 wrote the file, for `--simulate pentium calibrate`. It must load in every release.
#[test]
fn a_released_file_is_found_by_its_name_read_whole_and_written_back_unchanged() {
    // The brand string would follow the space, but a Pentium has none.
    const PENTIUM: &str = "GenuineIntel-5-2-12 ";
    let released = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/released");
    let loaded = Store::new(&released).load(PENTIUM, true).unwrap().unwrap();
    assert_eq!((loaded.clock_hz, loaded.sweep_page_bytes, loaded.sweep.len()), (166e6, 4096, 25));
    let levels = loaded.levels.iter().map(|level| (&*level.name, level.capacity, level.latency.cost.cycles));
    assert!(levels.eq([("L1", Some(16 << 10), 3.0), ("L2", Some(512 << 10), 11.0), ("memory", None, 61.313)]));
    let cost = Cost { nanoseconds: 120.305, cycles: 19.971, spread_percent: None };
    let miss = TlbMiss { page_bytes: 4096, pages: 8192, method: TlbMethod::VisitOrder, cost, error_percent: 30.0 };
    assert_eq!(loaded.tlb_misses, [miss]);
    assert_eq!((loaded.updates[0].table_bytes, loaded.updates[0].cost.cycles), (64 << 20, 80.503));
    assert!(loaded.notes[0].starts_with("Only 4 KiB pages were measured"));

    let folder = tempfile::tempdir().unwrap();
    let saved = Store::new(folder.path()).save(PENTIUM, &loaded).unwrap();
    let original = released.join(saved.file_name().unwrap());
    assert_eq!(fs::read_to_string(saved).unwrap(), fs::read_to_string(original).unwrap());
}

/// The simulator has no huge pages, so the released file lacks this method.
#[test]
fn the_page_sizes_method_keeps_its_stored_name() {
    let folder = tempfile::tempdir().unwrap();
    let path = Store::new(folder.path()).save(CPU, &calibration(false, 80.0)).unwrap();
    assert!(fs::read_to_string(path).unwrap().contains(r#""method": "page-sizes""#));
}
