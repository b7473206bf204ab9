//! All known tables, and the choice among them.

use std::cmp::Reverse;
use std::path::Path;

use crate::{CpuKey, CpuRow, Table, TableError, load};

/// The built-in tables and any that were loaded.
#[derive(Clone, Debug)]
pub struct Catalog {
    /// The tables of each load, the latest first and the built-in ones last.
    layers: Vec<Vec<Table>>,
}

impl Catalog {
    /// The tables that are compiled in. This parses nothing.
    pub fn built_in() -> Catalog {
        Catalog { layers: vec![Table::all_built_in()] }
    }

    /// Adds the tables at `path`, which outrank those already here, and returns them.
    ///
    /// `path` is a TOML table or a folder of them, Intel's perfmon repository, Linux's `pmu-events`
    /// folder, or a JSON file or model's folder from either. After an error nothing is added.
    pub fn load(&mut self, path: &Path) -> Result<Vec<Table>, TableError> {
        self.load_for(path, &|_, _| true)
    }

    /// Like [`load`](Catalog::load), but only for the tables whose name and CPUs `wanted` accepts.
    ///
    /// The events of other tables are not parsed where that can be avoided, so their faults may go
    /// unreported. `wanted` may be asked more than once. It is no error if it accepts nothing.
    ///
    /// ```no_run
    /// # use event_tables::{Catalog, CpuKey, TableError};
    /// # fn example(cpu: &CpuKey) -> Result<(), TableError> {
    /// let mut catalog = Catalog::built_in();
    /// catalog.load_for("perfmon".as_ref(), &|_name, rows| rows.iter().any(|row| row.matches(cpu)))?;
    /// # Ok(()) }
    /// ```
    pub fn load_for(
        &mut self,
        path: &Path,
        wanted: &dyn Fn(&str, &[CpuRow<'_>]) -> bool,
    ) -> Result<Vec<Table>, TableError> {
        let tables = load::load(path, wanted)?;
        self.layers.insert(0, tables.clone());
        Ok(tables)
    }

    /// Every table, loaded ones first. A loaded table may have a built-in one's name.
    pub fn tables(&self) -> impl Iterator<Item = &Table> {
        self.layers.iter().flatten()
    }

    /// The first table with this name, in either letter case.
    pub fn table(&self, name: &str) -> Option<&Table> {
        self.tables().find(|table| table.name().eq_ignore_ascii_case(name))
    }

    /// Every row that matches `cpu`, with its table, best first.
    ///
    /// A later load outranks an earlier one, and any load the built-in tables. Then a row that says
    /// more about the CPU outranks one that says less, and then the first wins.
    pub fn matches<'a>(&'a self, cpu: &CpuKey) -> Vec<(&'a Table, CpuRow<'a>)> {
        let ranked = |layer: &'a Vec<Table>| {
            let rows = layer.iter().flat_map(|table| table.cpus().map(move |row| (table, row)));
            let mut rows: Vec<_> = rows.filter(|(_, row)| row.matches(cpu)).collect();
            rows.sort_by_key(|(_, row)| Reverse(row.specificity(cpu)));
            rows
        };
        self.layers.iter().flat_map(ranked).collect()
    }
}
