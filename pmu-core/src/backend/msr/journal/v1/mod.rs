//! Version 1 of the journal's JSON. It is released: no name, type or order here may change.
//!
//! The structs use no type from elsewhere, so a change in memory cannot change a file.

mod convert;

use serde::{Deserialize, Serialize};

pub(super) const VERSION: u64 = 1;

#[derive(Serialize, Deserialize)]
pub(super) struct File {
    pub version: u64,
    boot_id: String,
    pid: u32,
    watchdog_stopped: bool,
    cpus: Vec<CpuRun>,
}

#[derive(Serialize, Deserialize)]
struct CpuRun {
    cpu: u32,
    started: u64,
    polled: u64,
    revision: u64,
    primed: bool,
    events: Vec<Event<Nature>>,
    scratch: Vec<Claim>,
}

/// An event. `N` is the version's list of sources.
#[derive(Serialize, Deserialize)]
pub(super) struct Event<N> {
    name: String,
    nature: N,
    parts: Vec<Part>,
    turn: Option<u16>,
    total: Tally,
    losses: u32,
    broken: bool,
}

/// An event's source. A clock comes with its last value.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Nature {
    Counted,
    Tsc(u64),
    Silent(State),
}

#[derive(Serialize, Deserialize)]
struct Part {
    event: Encoded,
    claim: Option<Claim>,
    last: Mark,
}

#[derive(Serialize, Deserialize)]
struct Mark {
    raw: u64,
    at: u64,
}

#[derive(Serialize, Deserialize)]
struct Tally {
    count: u64,
    enabled: u64,
    running: u64,
    condition: State,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum State {
    Ok,
    Scaled,
    Estimate,
    AtLeast,
    Lost,
    Offline,
    Unsupported,
    NotCounting,
}

#[derive(Serialize, Deserialize)]
struct Encoded {
    bits: Encoding,
    user: bool,
    kernel: bool,
    raw: bool,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Encoding {
    unit: Unit,
    code: u16,
    umask: u16,
    cmask: u8,
    invert: bool,
    edge: bool,
    any_thread: bool,
    equal: bool,
    counters: Option<u32>,
    fixed: Option<u8>,
    extra: Option<Extra>,
    alternate: Option<Alternate>,
    alone: bool,
    max_per_cycle: Option<u16>,
    escrs: [u16; 2],
    escr_select: u8,
}

#[derive(Serialize, Deserialize)]
struct Extra {
    msr: u32,
    value: u64,
}

#[derive(Serialize, Deserialize)]
struct Alternate {
    code: u16,
    umask: u16,
    msr: u32,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Unit {
    #[default]
    Core,
    Northbridge,
    L2,
    L3,
    DataFabric,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Counter {
    General(u8),
    Fixed(u8),
    Shared(Unit, u8),
}

#[derive(Serialize, Deserialize)]
pub(super) struct Claim {
    counter: Counter,
    changes: Vec<Change>,
}

#[derive(Serialize, Deserialize)]
struct Change {
    role: Role,
    field: Field,
    old: u64,
    new: u64,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Role {
    Extra,
    Parked,
    Control(Counter),
    Enable,
}

#[derive(Serialize, Deserialize)]
struct Field {
    msr: u32,
    mask: u64,
}
