//! A simulated machine with a manual clock, and counters on it.

use std::sync::Arc;
use std::time::Duration;

use pmu_core::backend::msr::Request;
use pmu_core::backend::{Backend, Counters, count_cpus};
use pmu_core::cpu::{Cpu, CpuSet, Processor};
use pmu_core::event::Event;
use pmu_core::machine::Machine;
use pmu_core::plan::Overflow;
use pmu_core::snapshot::{Snapshot, Source, State, Tally};
use pmu_core::{Catalog, Result};
use pmu_sim::{Activity, Simulator};
use tempfile::TempDir;

pub const SECOND: Duration = Duration::from_secs(1);

pub struct Fixture {
    pub sim: Simulator,
    pub machine: Arc<dyn Machine>,
    pub processor: Processor,
    _state: TempDir,
}

/// Runs `check` on a new machine for each of `specs` and each backend.
pub fn on_both_backends(specs: &[&str], check: impl Fn(&Fixture, Backend)) {
    for spec in specs {
        for backend in [Backend::Msr, Backend::Perf] {
            println!("{spec}, {backend:?}");
            check(&Fixture::new(spec), backend);
        }
    }
}

/// One read of some counters, and what each CPU did since the read before it.
pub struct Interval {
    pub snapshot: Snapshot,
    pub truth: Vec<Activity>,
}

impl Fixture {
    pub fn new(spec: &str) -> Fixture {
        let state = tempfile::tempdir().unwrap();
        let sim = Simulator::in_memory(spec, state.path().join("run")).unwrap();
        let processor = Processor::detect(&sim, &Catalog::built_in()).unwrap();
        Fixture { machine: Arc::new(sim.clone()), sim, processor, _state: state }
    }

    pub fn events(&self, names: &[&str]) -> Vec<Event> {
        names.iter().map(|name| Event::resolve(&self.processor, name).unwrap()).collect()
    }

    pub fn try_count(
        &self,
        backend: Backend,
        names: &[&str],
        cpus: &str,
        overflow: Overflow,
    ) -> Result<Box<dyn Counters>> {
        let (events, cpus): (_, CpuSet) = (self.events(names), cpus.parse().unwrap());
        let is_whole_machine = cpus == self.machine.online_cpus().unwrap();
        let mut request = Request::new(&events, &cpus);
        (request.overflow, request.is_whole_machine) = (overflow, is_whole_machine);
        let mut counters = count_cpus(&self.machine, &self.processor, &request, backend)?;
        counters.sample()?;
        Ok(counters)
    }

    /// Starts counting, with multiplexing where it is needed.
    pub fn count(&self, backend: Backend, names: &[&str], cpus: &str) -> Box<dyn Counters> {
        self.try_count(backend, names, cpus, Overflow::Rotate(Vec::new())).unwrap()
    }

    fn truth(&self) -> Vec<Activity> {
        (0..self.sim.model().cpus() as u32).map(|cpu| self.sim.truth(Cpu(cpu))).collect()
    }

    /// Lets `time` pass, polling the counters as often as they ask, and reads them.
    pub fn run(&self, counters: &mut dyn Counters, time: Duration) -> Interval {
        let (before, mut left) = (self.truth(), time);
        while left > counters.patience(time) {
            left -= counters.patience(time);
            self.sim.advance(counters.patience(time));
            counters.tend().unwrap();
        }
        self.sim.advance(left);
        let truth = self.truth().into_iter().zip(before).map(|(after, before)| after - before).collect();
        let snapshot = counters.sample().unwrap();
        assert!(snapshot.readings.iter().all(|reading| reading.source == Source::Simulated));
        Interval { snapshot, truth }
    }
}

impl Interval {
    /// The tally of an event on a CPU, or for `None` in a task.
    #[track_caller]
    pub fn tally(&self, cpu: impl Into<Option<u32>>, event: usize) -> Tally {
        let cpu = cpu.into().map(Cpu);
        self.snapshot.readings.iter().find(|reading| (reading.cpu, reading.event) == (cpu, event)).unwrap().tally
    }

    /// The value of a reading that must be `ok`.
    #[track_caller]
    pub fn exact(&self, cpu: impl Into<Option<u32>>, event: usize) -> u64 {
        let tally = self.tally(cpu, event);
        assert_eq!(tally.state(), State::Ok, "event {event}: {tally:?}");
        tally.value().unwrap()
    }

    #[track_caller]
    pub fn assert_no_value(&self, cpu: impl Into<Option<u32>>, event: usize, state: State) {
        let tally = self.tally(cpu, event);
        assert_eq!((tally.state(), tally.value()), (state, None));
    }
}

#[track_caller]
pub fn assert_near(value: f64, expected: f64, relative_error: f64) {
    assert!(expected > 0.0 && (value / expected - 1.0).abs() <= relative_error, "{value} is not near {expected}");
}
