//! Names that mean the same on every CPU. Each table maps them to its own events.

use event_tables::Table;

use crate::pmu::Pmu;

/// Every portable name, with its meaning. Those up to `iTLB-load-misses` are perf's.
const PORTABLE: [(&str, &str); 39] = [
    ("cycles", "Core clock cycles while not halted"),
    ("ref-cycles", "Cycles of a fixed reference clock while not halted"),
    ("instructions", "Instructions retired"),
    ("branches", "Branch instructions retired"),
    ("branch-misses", "Retired branches that were mispredicted"),
    ("cache-references", "What perf calls cache references on this CPU"),
    ("cache-misses", "What perf calls cache misses on this CPU"),
    ("stalled-cycles-frontend", "Cycles in which the front end delivered nothing"),
    ("stalled-cycles-backend", "Cycles in which the back end took nothing"),
    ("L1-dcache-loads", "Loads that looked in the L1 data cache"),
    ("L1-dcache-load-misses", "Loads that missed the L1 data cache"),
    ("L1-dcache-stores", "Stores that looked in the L1 data cache"),
    ("L1-dcache-store-misses", "Stores that missed the L1 data cache"),
    ("L1-icache-loads", "Fetches from the L1 instruction cache"),
    ("L1-icache-load-misses", "Fetches that missed the L1 instruction cache"),
    ("LLC-loads", "Loads that reached the last-level cache"),
    ("LLC-load-misses", "Loads that missed the last-level cache"),
    ("LLC-stores", "Stores that reached the last-level cache"),
    ("LLC-store-misses", "Stores that missed the last-level cache"),
    ("dTLB-loads", "Loads that looked in the data TLB"),
    ("dTLB-load-misses", "Loads that missed the data TLB"),
    ("dTLB-stores", "Stores that looked in the data TLB"),
    ("dTLB-store-misses", "Stores that missed the data TLB"),
    ("iTLB-loads", "Fetches that looked in the instruction TLB"),
    ("iTLB-load-misses", "Fetches that missed the instruction TLB"),
    ("l1d-accesses", "Accesses to the L1 data cache"),
    ("l1d-misses", "Lines brought into the L1 data cache"),
    ("l1i-misses", "Misses of the L1 instruction cache"),
    ("l2-accesses", "Requests to the L2 cache"),
    ("l2-misses", "Misses of the L2 cache"),
    ("llc-accesses", "Requests to the last-level cache"),
    ("llc-misses", "Misses of the last-level cache"),
    ("dtlb-misses", "Data accesses that missed every TLB level"),
    ("itlb-misses", "Instruction fetches that missed every TLB level"),
    ("page-walk-cycles", "Cycles spent walking page tables"),
    ("dtlb-walk-cycles", "Cycles spent walking page tables for data"),
    ("itlb-walk-cycles", "Cycles spent walking page tables for instructions"),
    ("machine-clears", "Pipeline flushes other than branch mispredicts"),
    ("frontend-resteers", "Restarts of the front end after a wrong branch guess"),
];

/// perf's other spellings.
const SYNONYMS: [(&str, &str); 6] = [
    ("cpu-cycles", "cycles"),
    ("branch-instructions", "branches"),
    ("branch-loads", "branches"),
    ("branch-load-misses", "branch-misses"),
    ("idle-cycles-frontend", "stalled-cycles-frontend"),
    ("idle-cycles-backend", "stalled-cycles-backend"),
];

fn canonical(name: &str) -> &str {
    SYNONYMS.iter().find(|(synonym, _)| synonym.eq_ignore_ascii_case(name)).map_or(name, |(_, name)| name)
}

/// What the portable `name` means, if it is one.
pub fn meaning(name: &str) -> Option<&'static str> {
    let name = canonical(name);
    PORTABLE.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)).map(|(_, meaning)| *meaning)
}

/// The events that the portable `name` becomes on this core type, joined by `+`.
pub fn definition<'a>(pmu: &'a Pmu, name: &str) -> Option<&'a str> {
    let name = canonical(name);
    let mut all = pmu.tables.iter().flat_map(|table| table.portable());
    all.find(|(known, _)| known.eq_ignore_ascii_case(name)).map(|(_, definition)| definition)
}

/// The precise (PEBS) event to sample in place of the portable `name`.
pub(crate) fn precise_for<'a>(pmu: &'a Pmu, name: &str) -> Option<&'a str> {
    let name = canonical(name);
    let defines_it = |table: &&Table| table.portable().any(|(known, _)| known.eq_ignore_ascii_case(name));
    pmu.tables.iter().find(defines_it)?.precise_for(name)
}

/// The portable names that this core type has.
pub fn names(pmu: &Pmu) -> Vec<&str> {
    let mut names: Vec<_> = pmu.tables.iter().flat_map(|table| table.portable()).map(|(name, _)| name).collect();
    names.sort_unstable_by_key(|name| name.to_ascii_lowercase());
    names.dedup();
    names
}
