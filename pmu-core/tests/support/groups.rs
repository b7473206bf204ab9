//! Counts a metric group on a test machine, and reads its values.

use std::path::Path;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use pmu_core::backend::msr::Request;
use pmu_core::backend::{Backend, count_cpus};
use pmu_core::cpu::Processor;
use pmu_core::machine::Machine;
use pmu_core::metric::{Group, GroupError, Groups, Selection};
use pmu_core::plan::Overflow;
use pmu_core::sheet::{Cell, Grouping, Number, Sheet, Subject};
use pmu_core::snapshot::Snapshot;

use crate::support::test_machine::TestMachine;

/// How long one set of multiplexed events has the counters.
pub const TURN: Duration = Duration::from_millis(10);

pub static BUILT_IN: LazyLock<Vec<Group>> = LazyLock::new(|| {
    let groups = Groups::default();
    groups.names().iter().map(|name| groups.get(name).unwrap()).collect()
});

pub fn built_in(name: &str) -> &'static Group {
    BUILT_IN.iter().find(|group| group.name == name).unwrap()
}

/// A group with these `[[metric]]` tables.
pub fn group_of(metrics: &str) -> Result<Group, GroupError> {
    Group::parse(&format!("version = 1\nname = 'mine'\ndescription = ''\n{metrics}"), Path::new("mine.toml"))
}

pub fn select(processor: &Processor, group: &Group) -> Result<Selection, GroupError> {
    let mut selection = Selection::default();
    selection.add_group(processor, group).map(|()| selection)
}

impl TestMachine {
    /// Counts `group` on every CPU for `turns` turns.
    pub fn count(&self, group: &Group, turns: u32) -> Measured {
        self.count_with(group, turns, || ())
    }

    /// The same, and calls `work` in each turn.
    pub fn count_with(&self, group: &Group, turns: u32, work: impl Fn()) -> Measured {
        let selection = select(&self.processor, group).unwrap();
        let machine: Arc<dyn Machine> = Arc::new(self.sim.clone());
        let cpus = self.processor.cpus();
        let mut request = Request::new(&selection.events, &cpus);
        request.overflow = Overflow::Rotate(selection.bundles());
        let mut counters = count_cpus(&machine, &self.processor, &request, Backend::Msr)
            .unwrap_or_else(|error| panic!("{} {}: {error}", self.sim.model().name(), group.name));
        for _ in 0..turns {
            work();
            self.sim.advance(TURN);
            counters.tend().unwrap();
        }
        let snapshot = counters.sample().unwrap();
        counters.finish().unwrap();
        let mut sheet = Sheet::new(&selection, counters.events(), &self.processor);
        sheet.locate(&*machine, &cpus);
        Measured { sheet, snapshot }
    }
}

pub struct Measured {
    pub sheet: Sheet,
    pub snapshot: Snapshot,
}

impl Measured {
    #[track_caller]
    pub fn find(&self, subject: Subject, name: &str) -> Option<Cell> {
        let grouping = match subject {
            Subject::Process | Subject::Cpu(_) => Grouping::Cpu,
            Subject::Core(_) => Grouping::Core,
            Subject::Socket(_) => Grouping::Socket,
            Subject::CoreType(_) => Grouping::CoreType,
            Subject::All => Grouping::All,
        };
        let column = self.sheet.names().position(|known| known == name).expect(name);
        let rows = self.sheet.rows(&self.snapshot, grouping);
        rows.iter().find(|row| row.subject == subject).expect("a row").cells[column]
    }

    #[track_caller]
    pub fn cell(&self, subject: Subject, name: &str) -> Cell {
        self.find(subject, name).expect(name)
    }

    #[track_caller]
    pub fn value(&self, subject: Subject, name: &str) -> f64 {
        self.cell(subject, name).value.map(Number::as_f64).expect(name)
    }
}

#[track_caller]
pub fn assert_within(share: f64, value: f64, truth: f64, what: &str) {
    assert!((value - truth).abs() <= share * truth.abs(), "{what}: {value} is not within {share} of {truth}");
}
