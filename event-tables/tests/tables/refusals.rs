//! Each rule refuses with the file, the line and the cause.

use event_tables::Catalog;

use crate::fixture::{PERFMON_JSON, SAMPLE, folder_of, load};

/// Each case changes `from` to `to`, and expects a message about the line of the change.
fn assert_refused(name: &str, sample: &str, cases: &[(&str, &str, &str)]) {
    for &(from, to, cause) in cases {
        let line = sample[..sample.find(from).expect(from)].matches('\n').count() + 1;
        let changed = sample.replacen(from, to, 1);
        for text in [changed.replace('\n', "\r\n"), changed] {
            let message = load(name, text).expect_err(to).to_string();
            assert!(message.contains(&format!("{name}:{line}: ")) && message.contains(cause), "{to}: {message}");
            assert!(!message.contains(char::is_control), "{message:?}");
        }
    }
}

#[test]
fn bad_toml_tables() {
    let cases = [
        ("version = 1", "version = 2", "only version 1"),
        ("version = 1", "version = 2\nnovelty = 1", "only version 1"),
        ("\"sample\"", "\"../sample\"", "not a valid name"),
        ("A sample", "A \\u001b[2J", "control character"),
        ("[pmu]\nversion = 2\ngeneral = 4", "[pmu]", "[pmu] needs `general`"),
        ("width = 48", "width = 65", "`width` is 65"),
        ("GenuineIntel", "GenuineIntel Corporation", "vendor string"),
        ("0x40-0x4f", "0x4f-0x40", "rising range"),
        ("[0x17, \"0x40-0x4f\"]", "[]", "at least one model"),
        ("2-7", "2-16", "from 0 to 15"),
        ("shared-offcore", "shared", "not one of reset-sequence"),
        ("+ FABRIC", "+ CLOTH", "\"CLOTH\", which is not in this table"),
        ("SELF.MISS.LOCAL", "SELF.MISS", "not in this table"),
        ("L2-Misses", "l3-misses", "not in [portable]"),
        ("rqsts.mine", "REQUESTS.MISS.LOCAL", "not a precise event"),
        ("rqsts.mine", "REQUESTS.SELF:c=1", "not a precise event"),
        ("rqsts.mine", "REQUESTS.SELF + REQUESTS.FAR", "not a precise event"),
        ("rqsts.mine", "REQUESTS", "not a precise event"),
        ("rqsts.mine", "FABRIC", "not a precise event"),
        ("rqsts.mine", "CLOTH", "not a precise event"),
        ("precision = \"precise\"", "precision = \"exact\"", "not one of skids, precise, precise-only"),
        ("code = 0x2e", "code = 0x4000", "from 0 to 16383"),
        ("code = 0x2e", "code = -1", "not a whole number"),
        ("code = 0x2e", "code = \"2e\"", "such as 46 or 0x2e"),
        ("code = 0x2e", "code = ", ""),
        ("umask = 0x80", "\"umsk\\u001b\" = 0x80", "unknown field"),
        ("[0, 1]", "[0, 32]", "`counters` is 32"),
        ("edge = true", "edge = 2", "true or false"),
        ("\"RQSTS\"", "\"requests\"", "used twice"),
        ("\"RQSTS\"", "\"A\\tB\"", "control character"),
        ("name = \"FAR\"", "name = \"mine\"", "used twice"),
        ("name = \"FAR\"", "name = \"FAR\", default = true", "SELF and FAR are both defaults"),
        ("name = \"FAR\"", "name = \"FAR\", unit = \"l3\"", "belongs on an event"),
        (", msr_value = \"0x8000000000000001\"", "", "`msr` but no `msr_value`"),
        ("msr = 0x1a6, ", "", "`msr_value` but no `msr`"),
        (", fixed = 2", "", "can use no counter"),
        ("name = \"FABRIC\"", "name = \"FAB.RIC\"", "not a valid name"),
        ("name = \"FABRIC\"", "name = \"FABRIC\"\ndefault = true", "belongs on a mask"),
        ("name = \"FABRIC\"", "name = \"FABRIC\"\nescrs = []", "one or two"),
        ("name = \"FABRIC\"\ncode = 0x1c7", "name = \"FABRIC\"", "FABRIC needs `code`"),
    ];
    assert_refused("t.toml", SAMPLE, &cases);
}

#[test]
fn bad_json_files() {
    let cases = [
        ("\"0xD1\"", "\"D1\"", "hexadecimal after 0x"),
        ("\"0xD1\"", "0xD1", "bad JSON"),
        ("\"CounterMask\": \"10\"", "\"CounterMask\": \"256\"", "from 0 to 255"),
        ("\"Invert\": \"1\"", "\"Invert\": \"yes\"", "0 or 1"),
        ("\"0,1,4\"", "\"0,1,99\"", "a list such as"),
        ("OCR.READ", "OCR.RE AD", "not a valid name"),
        ("LINES.SHARED", "lines", "used twice"),
        ("\"EventName\": \"LINES\", ", "", "needs `EventName`"),
        ("\"EventCode\": \"0xF1\", ", "", "LINES needs `EventCode`"),
        ("\"MSRIndex\": \"0\"", "\"MSRValue\": \"1\"", "needs `MSRIndex`"),
        ("{ \"EventName\": \"LINES\"", "7, { \"EventName\": \"LINES\"", "bad JSON"),
    ];
    assert_refused("t.json", PERFMON_JSON, &cases);
}

#[test]
fn bad_map_files() {
    let cases = [
        ("Family-model", "Model", "starts with the line"),
        ("6-55-[01234]", "6-55-[01234", "VENDOR-FAMILY-MODEL"),
        ("18-1", "18-100", "VENDOR-FAMILY-MODEL"),
        ("/ONE/events/absent", "/../absent", "below the map file's folder"),
        ("0x20,0x000005", "0x20,", "needs `Native Model ID`"),
        ("0x40", "big", "core type"),
        (",core,", ",ｃｏｒｅ,", "in ASCII"),
    ];
    assert_refused("mapfile.csv", include_str!("fixtures/perfmon/mapfile.csv"), &cases);
}

#[test]
fn a_fault_in_a_folder_of_several_files_names_the_right_one() {
    let good = br#"[{"EventName": "a.b", "EventCode": 1}]"#;
    let bad = b"[\n\n{\"EventName\": \"a.c d\", \"EventCode\": 1}]";
    let folder = folder_of(&[("1.json", good), ("2.json", bad), ("3.json", good)]);
    let error = Catalog::built_in().load(folder.path()).unwrap_err();
    assert_eq!((error.path, error.line), (folder.path().join("2.json"), Some(3)));
}
