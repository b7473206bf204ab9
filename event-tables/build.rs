//! Checks `tables/*.toml` and compiles them into static data, so that start-up parses nothing.

#[expect(dead_code, reason = "only the library reads the records or loads vendors' files")]
#[path = "src/format/mod.rs"]
mod format;

use std::error::Error;
use std::fmt::Debug;
use std::path::PathBuf;
use std::{env, fs};

use format::document::Document;
use format::encoding::Encoding;
use format::flat::FlatTables;
use format::flatten::FlatTablesBuilder;

fn main() {
    println!("cargo::rerun-if-changed=tables");
    if let Err(error) = compile_tables() {
        println!("cargo::error={error}");
    }
}

fn compile_tables() -> Result<(), Box<dyn Error>> {
    let mut paths = fs::read_dir("tables")?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>()?;
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "toml"));
    paths.sort_by_key(|path| path.with_extension(""));

    let mut builder = FlatTablesBuilder::default();
    for path in paths {
        let table = Document::new(&path, fs::read_to_string(&path)?).parse_table()?;
        // File names are unique, so this makes table names unique too.
        if path.file_stem().is_none_or(|stem| stem != table.name.get_ref().as_str()) {
            return Err(format!("{}: a built-in table must be named as its file is", path.display()).into());
        }
        builder.add(&table);
    }

    let flat = builder.finish();
    let folder = PathBuf::from(env::var_os("OUT_DIR").ok_or("OUT_DIR is not set")?);
    fs::write(folder.join("text.txt"), &*flat.text)?;
    fs::write(folder.join("tables.rs"), expression(&flat))?;
    Ok(())
}

/// The tables as a Rust expression. A record's `Debug` form is its literal.
fn expression(flat: &FlatTables) -> String {
    fn field<T>(name: &str, records: &[T], literal: impl Fn(&T) -> String) -> String {
        let lines: String = records.iter().map(|record| literal(record) + ",\n").collect();
        format!("{name}: Cow::Borrowed(&[\n{lines}]),\n")
    }
    fn debug(record: &impl Debug) -> String {
        format!("{record:?}")
    }
    let fields = [
        field("tables", &flat.tables, debug),
        field("cpus", &flat.cpus, debug),
        field("ranges", &flat.ranges, debug),
        field("portable", &flat.portable, debug),
        field("events", &flat.events, debug),
        field("masks", &flat.masks, debug),
        field("details", &flat.details, debug),
        field("encodings", &flat.encodings, encoding_literal),
    ];
    format!("FlatTables {{\ntext: Cow::Borrowed(include_str!(\"text.txt\")),\n{}}}\n", fields.concat())
}

/// Leaves out the fields that have their defaults, which is most of the compiler's work.
fn encoding_literal(encoding: &Encoding) -> String {
    macro_rules! changed {
        ($($field:ident)*) => {{
            let Encoding { $($field),* } = *encoding;
            [$(($field != Encoding::PLAIN.$field).then(|| format!("{}: {:?}, ", stringify!($field), $field))),*]
        }};
    }
    let fields = changed!(
        unit code umask cmask invert edge any_thread equal counters fixed extra alternate alone max_per_cycle
        escrs escr_select
    );
    format!("Encoding {{ {}..Encoding::PLAIN }}", fields.into_iter().flatten().collect::<String>())
}
