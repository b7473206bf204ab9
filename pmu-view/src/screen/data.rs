//! The numbers behind the screen: the last interval, running totals and a bounded history.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use pmu_core::cpu::Cpu;
use pmu_core::sheet::{Grouping, Seat, Sheet, Subject};
use pmu_core::snapshot::{Snapshot, State};

use crate::column::{Column, Point, have_same_rows, rate_rows};

const MAX_HISTORY_LENGTH: usize = 256;
/// Large machines get a shorter history, so that all of it stays near 16 MiB.
const MAX_HISTORY_POINTS: usize = 2 << 20;

/// A rate in the history. It is an `f32` to save memory, and NaN where there was no value.
#[derive(Clone, Copy, Debug)]
pub struct PastRate {
    pub value: f32,
    pub state: State,
}

/// One column of one subject, oldest first.
pub type History = VecDeque<PastRate>;

/// A subject's cell in each column.
#[derive(Clone, Debug)]
pub struct Entry {
    pub subject: Subject,
    pub points: Vec<Option<Point>>,
}

impl Entry {
    pub fn point(&self, column: usize) -> Option<Point> {
        *self.points.get(column)?
    }

    pub fn value(&self, column: usize) -> Option<f64> {
        self.point(column)?.value
    }
}

#[derive(Clone, Default)]
pub struct ScreenData {
    pub sheet: Sheet,
    pub columns: Vec<Column>,
    /// The line that names the columns that are hidden for having no values. Empty if there are none.
    pub folded: String,
    pub last: Snapshot,
    pub total: Snapshot,
    pub cpus: Vec<Cpu>,
    /// The groupings that differ on this machine, from fine to coarse, without `All`.
    pub groupings: Vec<Grouping>,
    /// The socket, core and core type of each subject's first CPU.
    topologies: BTreeMap<Subject, Seat>,
    histories: BTreeMap<Subject, Vec<History>>,
    depth: usize,
}

impl ScreenData {
    fn new(sheet: &Sheet, snapshot: &Snapshot) -> ScreenData {
        let mut cpus: Vec<Cpu> = snapshot.readings.iter().filter_map(|reading| reading.cpu).collect();
        cpus.dedup();
        let distinct =
            |key: fn(Seat) -> u64| cpus.iter().map(|&cpu| key(sheet.seat(cpu))).collect::<BTreeSet<_>>().len();
        let groupings = [
            (Grouping::Cpu, true),
            (Grouping::Core, distinct(|seat| seat.core.into()) < cpus.len()),
            (Grouping::CoreType, distinct(|seat| seat.core_type as u64) > 1),
            (Grouping::Socket, distinct(|seat| seat.socket.into()) > 1),
        ];
        let mut topologies = BTreeMap::new();
        for (cpu, seat) in cpus.iter().rev().map(|&cpu| (cpu, sheet.seat(cpu))) {
            let subjects = [
                Subject::Cpu(cpu),
                Subject::Core(seat.core),
                Subject::Socket(seat.socket),
                Subject::CoreType(seat.core_type),
            ];
            topologies.extend(subjects.map(|subject| (subject, seat)));
        }
        let (mut columns, folded) = (Column::all(sheet), sheet.folded(&sheet.rows(snapshot, Grouping::Cpu)));
        columns.retain(|column| !folded.columns.contains(&column.position));
        ScreenData {
            sheet: sheet.clone(),
            depth: (MAX_HISTORY_POINTS / (topologies.len() * columns.len()).max(1)).clamp(2, MAX_HISTORY_LENGTH),
            groupings: groupings.into_iter().filter_map(|(grouping, differs)| differs.then_some(grouping)).collect(),
            columns,
            folded: crate::text::printable(&folded.line),
            cpus,
            topologies,
            ..ScreenData::default()
        }
    }

    /// Adds an interval. A change of events or CPUs resets the totals and the history.
    pub fn push(&mut self, sheet: &Sheet, snapshot: Snapshot) {
        if *sheet != self.sheet || !have_same_rows(&self.last, &snapshot) {
            *self = ScreenData::new(sheet, &snapshot);
        }
        self.total.extend(&snapshot);
        for row in
            self.groupings.iter().chain(&[Grouping::All]).flat_map(|&grouping| rate_rows(sheet, &snapshot, grouping))
        {
            let histories = self.histories.entry(row.subject);
            let histories =
                histories.or_insert_with(|| self.columns.iter().map(|_| History::with_capacity(self.depth)).collect());
            for (column, history) in self.columns.iter().zip(histories) {
                let Some(Point { value, state }) = column.point(&row) else { continue };
                if history.len() == self.depth {
                    history.pop_front();
                }
                history.push_back(PastRate { value: value.map_or(f32::NAN, |value| value as f32), state });
            }
        }
        self.last = snapshot;
    }

    /// Starts the totals again, from the last interval.
    pub fn reset_totals(&mut self) {
        self.total.clone_from(&self.last);
    }

    /// The rows of the last interval as rates, or of the totals, by core type, socket and core.
    pub fn entries(&self, grouping: Grouping, as_totals: bool) -> Vec<Entry> {
        let rows = if as_totals {
            self.sheet.rows(&self.total, grouping)
        } else {
            rate_rows(&self.sheet, &self.last, grouping)
        };
        let points = |row| self.columns.iter().map(|column| column.point(row)).collect();
        let mut entries: Vec<Entry> =
            rows.iter().map(|row| Entry { subject: row.subject, points: points(row) }).collect();
        entries.sort_by_key(|entry| self.topology(entry.subject).map(|seat| (seat.core_type, seat.socket, seat.core)));
        entries
    }

    pub fn topology(&self, subject: Subject) -> Option<Seat> {
        self.topologies.get(&subject).copied()
    }

    pub fn history(&self, subject: Subject, column: usize) -> &History {
        const NONE: &History = &History::new();
        self.histories.get(&subject).and_then(|histories| histories.get(column)).unwrap_or(NONE)
    }

    /// The highest of the last `count` rates of any of `subjects`.
    pub fn peak(&self, subjects: impl IntoIterator<Item = Subject>, column: usize, count: usize) -> f64 {
        let recent = subjects.into_iter().flat_map(|subject| self.history(subject, column).iter().rev().take(count));
        recent.map(|past| f64::from(past.value)).fold(0.0, f64::max)
    }
}
