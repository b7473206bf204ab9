//! From a snapshot to rows of numbers: totals, metrics, and the state of each.

mod folded;

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

pub use folded::Folded;

use crate::cpu::{Cpu, CpuSet, Processor};
use crate::event::Kind;
use crate::machine::{Level, Machine};
use crate::metric::{Binding, Input, Metric, Selection};
use crate::snapshot::{Method, Reading, Snapshot, Source, State};

/// Everything needed to turn snapshots into rows, on any machine.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sheet {
    /// The counted events, in the order of the readings' `event`.
    pub events: Vec<EventColumn>,
    /// The metrics. Their cells follow the events' in each row.
    pub metrics: Vec<Metric>,
    /// Where each CPU sits. A CPU that is left out is of the first core type, alone in its core.
    pub seats: BTreeMap<Cpu, Seat>,
    /// The names of the core types.
    pub core_types: Vec<String>,
    /// The calibrated cost of a TLB miss, in cycles.
    pub tlb_miss_cycles: Option<f64>,
}

/// One counted event.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EventColumn {
    /// Its name.
    pub name: String,
    /// What one count is worth in a formula.
    pub scale: f64,
    /// False for an event that is counted only because a metric needs it.
    pub shown: bool,
}

/// Where a CPU sits in the machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Seat {
    /// Its socket.
    pub socket: u32,
    /// Its core, which SMT siblings share.
    pub core: u32,
    /// Its position in [`Sheet::core_types`].
    pub core_type: usize,
}

/// What a row covers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Grouping {
    /// One CPU, or the measured processes.
    Cpu,
    /// The SMT siblings of a core.
    Core,
    /// A socket.
    Socket,
    /// A core type.
    CoreType,
    /// Everything.
    All,
}

/// Whose numbers a row has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[allow(missing_docs, reason = "the variants are those of `Grouping`")]
pub enum Subject {
    Process,
    Cpu(Cpu),
    Core(u32),
    Socket(u32),
    CoreType(usize),
    All,
}

/// A count, or a metric's value.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Number {
    /// So many events.
    Count(u64),
    /// A finite number.
    Real(f64),
}

impl Number {
    /// The number, rounded if it is a count beyond 2^53.
    pub fn as_f64(self) -> f64 {
        match self {
            Number::Count(count) => count as f64,
            Number::Real(real) => real,
        }
    }
}

impl fmt::Display for Number {
    /// A count in full; anything else to six significant digits, with no exponent.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Number::Count(count) => count.fmt(f),
            Number::Real(real) => (format!("{real:.5e}").parse().unwrap_or(real) + 0.0).fmt(f),
        }
    }
}

/// One number, and how far to trust it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Cell {
    /// The value. It is absent in a bad state, and after a division by zero.
    pub value: Option<Number>,
    /// Its state.
    pub state: State,
    /// Where it came from.
    pub source: Source,
    /// How it was read.
    pub method: Method,
    /// The least share of the time that any of its counts covers.
    pub coverage: f64,
}

/// The numbers of one CPU, process or total.
#[derive(Clone, Debug, PartialEq)]
pub struct Row {
    /// Whose they are.
    pub subject: Subject,
    /// The events, then the metrics. An event of a node or cache has a cell on only one of its CPUs.
    pub cells: Vec<Option<Cell>>,
}

/// The readings of one CPU or process, in event order.
type Member<'a> = &'a [Reading];

fn reading<'a>(member: Member<'a>, event: usize) -> Option<&'a Reading> {
    member
        .get(event)
        .filter(|reading| reading.event == event)
        .or_else(|| member.iter().find(|reading| reading.event == event))
}

fn cell_of(&Reading { tally, source, method, .. }: &Reading) -> Cell {
    Cell { value: tally.value().map(Number::Count), state: tally.state(), source, method, coverage: tally.coverage() }
}

/// A cell with no value yet, in the worst state of `readings`.
fn blend<'a>(readings: impl Iterator<Item = &'a Reading>) -> Option<Cell> {
    let cells = readings.map(|reading| Cell { value: None, ..cell_of(reading) });
    cells.reduce(|sum, cell| Cell {
        state: sum.state.max(cell.state),
        method: sum.method.max(cell.method),
        coverage: sum.coverage.min(cell.coverage),
        ..sum
    })
}

fn total(members: &[Member<'_>], event: usize) -> Option<Cell> {
    if let [only] = members { reading(only, event).map(cell_of) } else { sum(members, event) }
}

#[inline(never)]
fn sum(members: &[Member<'_>], event: usize) -> Option<Cell> {
    let readings = || members.iter().filter_map(|member| reading(member, event));
    let Some(cell) = blend(readings().filter(|reading| reading.tally.value().is_some())) else {
        return blend(readings());
    };
    let is_partial = readings().any(|reading| reading.tally.value().is_none());
    let state = if is_partial { State::AtLeast } else { cell.state };
    // What is extrapolated is no lower bound.
    let part = |Reading { tally, .. }: &Reading| {
        tally.value().map(|value| if state == State::AtLeast { tally.count } else { value })
    };
    Some(Cell { value: Some(Number::Count(readings().filter_map(part).fold(0, u64::saturating_add))), state, ..cell })
}

impl Sheet {
    /// The sheet for `selection`, whose events a backend counts under `names`.
    pub fn new(selection: &Selection, names: &[String], processor: &Processor) -> Sheet {
        // With no metrics, the backend may have left events out, or be showing `program`'s.
        let is_as_selected = selection.events.len() == names.len();
        let column = |(position, name): (usize, &String)| EventColumn {
            name: name.clone(),
            scale: match selection.events.get(position).filter(|_| is_as_selected).map(|event| &event.kind) {
                Some(Kind::Kernel(terms)) => terms.first().map_or(1.0, |term| term.scale),
                _ => 1.0,
            },
            shown: !is_as_selected || selection.shown.contains(&position),
        };
        let pmus = processor.pmus();
        let type_name = |(position, pmu): (usize, &crate::pmu::Pmu)| {
            let is_repeat = pmus[..position].iter().any(|earlier| earlier.core_type_name() == pmu.core_type_name());
            format!("{}{}", if is_repeat { "LP-" } else { "" }, pmu.core_type_name().unwrap_or("cores"))
        };
        let hybrid_cpus = pmus
            .iter()
            .enumerate()
            .skip(1)
            .flat_map(|(core_type, pmu)| pmu.cpus.iter().map(move |cpu| (cpu, core_type)));
        Sheet {
            events: names.iter().enumerate().map(column).collect(),
            metrics: selection.metrics.clone(),
            seats: hybrid_cpus.map(|(cpu, core_type)| (cpu, Seat { socket: 0, core: cpu.0, core_type })).collect(),
            core_types: pmus.iter().enumerate().map(type_name).collect(),
            tlb_miss_cycles: None,
        }
    }

    /// Looks up the sockets and cores of `cpus`, which only rows for those need.
    pub fn locate(&mut self, machine: &dyn Machine, cpus: &CpuSet) {
        for cpu in cpus.iter() {
            let seat = Seat {
                socket: machine.domain(cpu, Level::Package),
                core: machine.domain(cpu, Level::Core),
                ..self.seat(cpu)
            };
            self.seats.insert(cpu, seat);
        }
    }

    /// Where `cpu` sits.
    pub fn seat(&self, cpu: Cpu) -> Seat {
        self.seats.get(&cpu).copied().unwrap_or(Seat { socket: 0, core: cpu.0, core_type: 0 })
    }

    /// The name of each cell of a row.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.events
            .iter()
            .map(|event| event.name.as_str())
            .chain(self.metrics.iter().map(|metric| metric.name.as_str()))
    }

    /// A word for `subject`: `3`, `core1`, `socket0`, `P-core`, `all`, or nothing for a process.
    pub fn label(&self, subject: Subject) -> String {
        match subject {
            Subject::Process => String::new(),
            Subject::Cpu(cpu) => cpu.to_string(),
            Subject::Core(core) => format!("core{core}"),
            Subject::Socket(socket) => format!("socket{socket}"),
            Subject::CoreType(position) => self.core_types.get(position).cloned().unwrap_or_default(),
            Subject::All => "all".to_owned(),
        }
    }

    /// The rows of `snapshot`, in order.
    pub fn rows(&self, snapshot: &Snapshot, grouping: Grouping) -> Vec<Row> {
        let mut rows = Vec::new();
        self.replace_rows(&mut rows, snapshot, grouping);
        rows
    }

    /// As [`Self::rows`], in the memory of earlier ones.
    pub fn replace_rows(&self, rows: &mut Vec<Row>, snapshot: &Snapshot, grouping: Grouping) {
        let subject = |member: Member<'_>| match (member[0].cpu, grouping) {
            (_, Grouping::All) => Subject::All,
            (None, _) => Subject::Process,
            (Some(cpu), Grouping::Cpu) => Subject::Cpu(cpu),
            (Some(cpu), Grouping::Core) => Subject::Core(self.seat(cpu).core),
            (Some(cpu), Grouping::Socket) => Subject::Socket(self.seat(cpu).socket),
            (Some(cpu), Grouping::CoreType) => Subject::CoreType(self.seat(cpu).core_type),
        };
        let mut count = 0;
        let mut add = |members: &[Member<'_>]| {
            if count == rows.len() {
                rows.push(Row { subject: Subject::All, cells: Vec::new() });
            }
            let row = &mut rows[count];
            row.subject = subject(members[0]);
            row.cells.clear();
            row.cells.extend((0..self.events.len()).map(|event| total(members, event)));
            for metric in &self.metrics {
                row.cells.push(self.metric(metric, members, snapshot.span.as_secs_f64()));
            }
            count += 1;
        };
        let members = snapshot.readings.chunk_by(|left, right| left.cpu == right.cpu);
        if grouping == Grouping::Cpu {
            members.for_each(|member| add(&[member]));
        } else {
            let mut members: Vec<Member<'_>> = members.collect();
            members.sort_by_key(|member| subject(member));
            members.chunk_by(|left, right| subject(left) == subject(right)).for_each(add);
        }
        rows.truncate(count);
    }

    /// How `metric` is computed for a member. A process may have run on any core type.
    fn binding<'a>(&self, metric: &'a Metric, member: Member<'_>) -> Option<&'a Binding> {
        match member[0].cpu {
            Some(cpu) => metric.bindings.get(self.seat(cpu).core_type)?.as_ref(),
            None => metric.joint(),
        }
    }

    fn metric(&self, metric: &Metric, members: &[Member<'_>], seconds: f64) -> Option<Cell> {
        let unsupported =
            || blend(members[0].iter().take(1)).map(|cell| Cell { state: State::Unsupported, coverage: 1.0, ..cell });
        let mut bindings = members.iter().filter_map(|member| self.binding(metric, member));
        let binding = bindings.next().filter(|&first| bindings.all(|other| other == first)).or(metric.joint());
        let Some(binding) = binding else { return unsupported() };
        let is_calibrated = binding.inputs.contains(&Input::TlbMissCycles);
        if is_calibrated && self.tlb_miss_cycles.is_none() {
            return unsupported();
        }
        let inputs = |member| binding.events().filter_map(move |event| reading(member, event));
        // A CPU that lacks one input is left out of all, so that a ratio compares like with like.
        let holders = || members.iter().copied().filter(|member| inputs(member).count() == binding.events().count());
        let is_sound = |member: &Member<'_>| {
            self.binding(metric, member).is_some()
                && binding
                    .events()
                    .all(|event| reading(member, event).is_some_and(|reading| reading.tally.value().is_some()))
        };
        let sound = || holders().filter(is_sound);
        let of_no_event = || unsupported().map(|cell| Cell { state: State::Ok, ..cell });
        let cell = if binding.events().next().is_none() { of_no_event() } else { blend(sound().flat_map(inputs)) };
        let Some(cell) = cell else { return blend(holders().flat_map(inputs)) };
        let value = |input: &Input| match *input {
            Input::Event(event) => {
                let counts = sound().filter_map(|member| reading(member, event)?.tally.value());
                counts.map(|count| count as f64).sum::<f64>()
                    * self.events.get(event).map_or(1.0, |column| column.scale)
            }
            Input::Seconds => seconds,
            Input::CpuSeconds => sound()
                .filter_map(|member| inputs(member).next().or(member.first()))
                .map(|reading| reading.tally.enabled as f64 / 1e9)
                .sum(),
            Input::TlbMissCycles => self.tlb_miss_cycles.unwrap_or(0.0),
        };
        let floor = match (sound().count() < holders().count(), is_calibrated) {
            (true, _) => State::AtLeast,
            (false, true) => State::Estimate,
            (false, false) => State::Ok,
        };
        let values: Vec<f64> = binding.inputs.iter().map(value).collect();
        Some(Cell { value: binding.formula.evaluate(&values).map(Number::Real), state: cell.state.max(floor), ..cell })
    }
}
