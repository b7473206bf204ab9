//! Tables that pmuctl 0.1.0 wrote, for `tables import` of the `perfmon` fixture. They must load in
//! every release.

use event_tables::{Alternate, Encoding, Extra};

use crate::fixture::{catalog_with, cpu, fixture, hybrid, intel, loaded_for};

#[test]
fn imported_tables_keep_their_cpus_and_encodings() {
    let catalog = catalog_with(&fixture("released"));
    let small_core = hybrid(cpu("GenuineIntel", 0x12, 1, 0), 0x20, 5);
    let chosen = [intel(0x55, 4), intel(0x55, 5), small_core].map(|cpu| loaded_for(&catalog, &cpu));
    assert_eq!(chosen, [Some("first"), None, Some("second-small")]);

    let table = catalog.table("first").unwrap();
    assert!(table.events().map(|event| event.name()).eq(["LOADS", "OCR", "OLD", "LINES", "TICKS"]));
    let mask = |event, mask| table.event(event).unwrap().mask(mask).unwrap();
    let far_loads = Encoding {
        code: 0xd1,
        umask: 0x108,
        cmask: 10,
        invert: true,
        equal: true,
        counters: Some(0b1_0011),
        alone: true,
        ..Encoding::PLAIN
    };
    assert_eq!(mask("LOADS", "MISS.FAR").encoding(), far_loads);
    let offcore = mask("OCR", "READ").encoding();
    assert_eq!(offcore.extra, Some(Extra { msr: 0x1a6, value: 0x10001 }));
    assert_eq!(offcore.alternate, Some(Alternate { code: 0xbb, umask: 0x01, msr: 0x1a7 }));
    assert_eq!(mask("TICKS", "FROM_ONE").encoding().fixed, Some(1));
    assert!(mask("LINES", "DEFAULT").is_default());
}

#[test]
fn writing_them_again_gives_the_same_text() {
    let catalog = catalog_with(&fixture("released"));
    for name in ["first", "second-small"] {
        let original = std::fs::read_to_string(fixture(&format!("released/{name}.toml"))).unwrap();
        assert_eq!(catalog.table(name).unwrap().to_toml(), original);
    }
}
