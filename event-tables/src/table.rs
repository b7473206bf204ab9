//! A handle to one table, built in or loaded.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::format::flat::{FlatTables, Span, TableRecord};
use crate::format::flatten::FlatTablesBuilder;
use crate::format::schema::TableSchema;
use crate::{CpuRow, Event, TypicalPmu, built_in};

/// The events of one kind of core, and the CPUs that have it. Cloning is cheap.
#[derive(Clone)]
pub struct Table(Storage);

#[derive(Clone)]
enum Storage {
    BuiltIn(&'static TableRecord),
    Loaded(Arc<Loaded>),
}

/// One loaded table.
struct Loaded {
    flat: FlatTables,
    origin: PathBuf,
}

impl Table {
    pub(crate) fn all_built_in() -> Vec<Table> {
        built_in::TABLES.tables.iter().map(|record| Table(Storage::BuiltIn(record))).collect()
    }

    /// `schema` must have passed validation.
    pub(crate) fn loaded(schema: &TableSchema, origin: &Path) -> Table {
        let mut builder = FlatTablesBuilder::default();
        builder.add(schema);
        Table(Storage::Loaded(Arc::new(Loaded { flat: builder.finish(), origin: origin.to_owned() })))
    }

    fn parts(&self) -> (&FlatTables, &TableRecord) {
        match &self.0 {
            Storage::BuiltIn(record) => (&built_in::TABLES, record),
            Storage::Loaded(loaded) => (&loaded.flat, &loaded.flat.tables[0]),
        }
    }

    /// The short name, which is safe to use as a file's name.
    pub fn name(&self) -> &str {
        let (flat, record) = self.parts();
        flat.text(record.name)
    }

    /// The descriptive name, or the short name if there is none.
    pub fn title(&self) -> &str {
        let (flat, record) = self.parts();
        flat.text(record.title)
    }

    /// Where the facts came from.
    pub fn sources(&self) -> impl Iterator<Item = &str> {
        let (flat, record) = self.parts();
        flat.list(record.sources)
    }

    /// The file or folder that it was loaded from. `None` means that it is built in.
    pub fn origin(&self) -> Option<&Path> {
        match &self.0 {
            Storage::BuiltIn(_) => None,
            Storage::Loaded(loaded) => Some(&loaded.origin),
        }
    }

    /// The model's usual hardware. Vendors' files do not say.
    pub fn pmu(&self) -> Option<TypicalPmu> {
        self.parts().1.pmu
    }

    /// The most that an event adds in one cycle, unless its encoding says otherwise.
    pub fn max_per_cycle(&self) -> u16 {
        self.parts().1.max_per_cycle
    }

    /// The CPUs that use it.
    pub fn cpus(&self) -> impl Iterator<Item = CpuRow<'_>> {
        let (flat, record) = self.parts();
        flat.cpus[record.cpus.range()].iter().map(|record| CpuRow { flat, record })
    }

    /// The events, in the file's order.
    pub fn events(&self) -> impl Iterator<Item = Event<'_>> {
        let (flat, record) = self.parts();
        flat.events[record.events.range()].iter().map(|record| Event::new(flat, record))
    }

    /// The event with this name or alias, in either letter case.
    pub fn event(&self, name: &str) -> Option<Event<'_>> {
        self.events().find(|event| event.is_named(name))
    }

    /// Each portable name, with the events that it becomes.
    pub fn portable(&self) -> impl Iterator<Item = (&str, &str)> {
        self.definitions(self.parts().1.portable)
    }

    /// The precise event to sample for a portable name, in either letter case, if the table has one
    /// of the same meaning. It is one `EVENT` or `EVENT.MASK` of this table, with no modifiers.
    ///
    /// ```
    /// let catalog = event_tables::Catalog::built_in();
    /// let skylake = catalog.table("skylake").unwrap();
    /// assert_eq!(skylake.precise_for("branch-misses"), Some("BR_MISP_RETIRED.ALL_BRANCHES_PEBS"));
    /// ```
    pub fn precise_for(&self, portable_name: &str) -> Option<&str> {
        self.precise().find(|(name, _)| name.eq_ignore_ascii_case(portable_name)).map(|(_, event)| event)
    }

    pub(crate) fn precise(&self) -> impl Iterator<Item = (&str, &str)> {
        self.definitions(self.parts().1.precise)
    }

    fn definitions(&self, span: Span) -> impl Iterator<Item = (&str, &str)> {
        let flat = self.parts().0;
        flat.portable[span.range()].iter().map(|&(name, events)| (flat.text(name), flat.text(events)))
    }

    /// The table in the TOML format. Loading the result gives the same table.
    pub fn to_toml(&self) -> String {
        crate::render::render(self)
    }
}

impl fmt::Debug for Table {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Table").field("name", &self.name()).field("origin", &self.origin()).finish()
    }
}
