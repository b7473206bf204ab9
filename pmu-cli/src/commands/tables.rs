//! `pmuctl tables`.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use event_tables::{Catalog, Table};
use pmu_core::config::Stored;

use crate::args::{Common, TablesAction};
use crate::input::refuse_as_output;
use crate::output::{Records, Sink, Value, note};

const COLUMNS: &[&str] = &["table", "events", "origin", "title", "sources"];

pub fn run(common: &Common, action: Option<&TablesAction>) -> Result<()> {
    let given = match action {
        Some(TablesAction::Import { path }) => std::slice::from_ref(path),
        Some(TablesAction::Check { paths }) => paths,
        _ => &[],
    };
    given.iter().try_for_each(|path| refuse_as_output(common, path))?;
    let tables: Vec<Table> = match action {
        None | Some(TablesAction::List) => common.config().catalog(&|_, _| true)?.tables().cloned().collect(),
        Some(TablesAction::Import { path }) => import(path)?,
        Some(TablesAction::Check { paths }) => {
            let tables =
                paths.iter().map(|path| Catalog::built_in().load(path)).collect::<Result<Vec<_>, _>>()?.concat();
            note(format_args!("{} valid", if tables.len() == 1 { "the table is" } else { "the tables are" }));
            tables
        }
    };
    let mut records = Records::new(common.format, COLUMNS).hide_in_table(1);
    for table in &tables {
        records.push(&[
            Value::text(table.name()),
            Value::number(table.events().map(|event| event.masks().len().max(1)).sum::<usize>()),
            Value::text(table.origin().map_or_else(|| "built-in".to_owned(), |path| path.display().to_string())),
            Value::text(table.title()),
            Value::text(table.sources().collect::<Vec<_>>().join("; ")),
        ])?;
    }
    records.write_to(&mut Sink::open(common)?)
}

/// Reads everything before it stores anything, and replaces each file in one step.
fn import(path: &Path) -> Result<Vec<Table>> {
    let tables = Catalog::built_in().load(path)?;
    let folder = Stored::Tables.own_folder()?;
    let store = || {
        fs::create_dir_all(&folder)?;
        tables.iter().try_for_each(|table| {
            let draft = folder.join(format!("{}.draft-{}", table.name(), std::process::id()));
            let (text, stored) = (table.to_toml(), folder.join(format!("{}.toml", table.name())));
            // It may have been edited.
            if fs::read(&stored).is_ok_and(|earlier| earlier != text.as_bytes()) {
                let old = stored.with_extension("toml.old");
                fs::copy(&stored, &old)?;
                note(format_args!("the earlier {} is kept as {}", table.name(), old.display()));
            }
            fs::write(&draft, text)?;
            fs::rename(&draft, stored)
        })
    };
    store().with_context(|| format!("cannot store the tables in {}", folder.display()))?;
    note(format_args!("stored in {}; delete a file there to undo that", folder.display()));
    for table in tables.iter().filter(|table| table.cpus().next().is_none()) {
        note(format_args!(
            "{} names no CPU, so only --model {0} uses it; add a [[cpu]] section to its file",
            table.name()
        ));
    }
    Ok(tables)
}
