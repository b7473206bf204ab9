//! One simulated machine under the real driver, with the simulator's truth beside every reading.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use nix::errno::Errno;
use pmu_core::backend::msr::{Driver, Request, Session};
use pmu_core::backend::{Counters, Notice};
use pmu_core::cpu::{Cpu, CpuSet, Processor, select_cpus};
use pmu_core::event::{Event, split_list};
use pmu_core::machine::Machine;
use pmu_core::plan::Overflow;
use pmu_core::snapshot::{Snapshot, State};
use pmu_core::{Catalog, Error, Result};
use pmu_sim::{Activity, Ring, Simulator};
use tempfile::TempDir;

use crate::support::hooks::{HookedMachine, Moment};

pub const TICK: Duration = Duration::from_millis(100);
/// An Intel select: branches in both modes, enabled.
pub const FOREIGN: u64 = 0x43_00c4;

pub type Dump = Vec<(Cpu, u32, u64)>;
/// Each CPU's activity in user mode and in the kernel.
pub type Truth = Vec<[Activity; 2]>;
type Files = BTreeMap<PathBuf, Vec<u8>>;

/// What befalls an operation at one of its writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Failure,
    KillBefore,
    KillAfter,
}

pub struct TestMachine {
    pub sim: Simulator,
    pub hooks: HookedMachine,
    pub processor: Processor,
    _folder: TempDir,
}

pub fn cpus(list: &str) -> CpuSet {
    list.parse().unwrap()
}

fn files(folder: &Path) -> Files {
    let paths = fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path());
    paths.map(|path| (path.clone(), fs::read(path).unwrap())).collect()
}

impl TestMachine {
    pub fn new(spec: &str) -> TestMachine {
        let folder = TempDir::new_in("/dev/shm").or_else(|_| TempDir::new()).unwrap();
        let sim = Simulator::in_memory(spec, folder.path().join("run")).unwrap();
        let processor = Processor::detect(&sim, &Catalog::built_in()).unwrap();
        TestMachine { hooks: HookedMachine::new(sim.clone()), sim, processor, _folder: folder }
    }

    pub fn open(&self) -> Result<Driver> {
        Driver::open(Arc::new(self.hooks.clone()), &self.processor)
    }

    pub fn driver(&self) -> Driver {
        self.open().unwrap()
    }

    pub fn events(&self, list: &str) -> Vec<Event> {
        split_list(list).into_iter().map(|text| Event::resolve(&self.processor, text).unwrap()).collect()
    }

    pub fn cpus(&self) -> CpuSet {
        select_cpus(&self.sim, None).unwrap()
    }

    pub fn try_start(&self, list: &str, adjust: impl FnOnce(&mut Request<'_>)) -> Result<Session> {
        let (events, cpus) = (self.events(list), self.cpus());
        let mut request = Request::new(&events, &cpus);
        adjust(&mut request);
        self.open()?.start(&request)
    }

    #[track_caller]
    pub fn start(&self, list: &str) -> Session {
        self.try_start(list, |_| ()).unwrap()
    }

    #[track_caller]
    pub fn start_on(&self, list: &str, on: &str) -> Session {
        self.driver().start(&Request::new(&self.events(list), &cpus(on))).unwrap()
    }

    #[track_caller]
    pub fn refusal(&self, list: &str) -> Error {
        self.try_start(list, |_| ()).err().expect("a refusal")
    }

    pub fn try_program(&self, list: &str, adjust: impl FnOnce(&mut Request<'_>)) -> Result<()> {
        let (events, cpus) = (self.events(list), self.cpus());
        let mut request = Request::new(&events, &cpus);
        adjust(&mut request);
        self.open()?.program(&request)?.finish()
    }

    #[track_caller]
    pub fn program(&self, list: &str) {
        self.try_program(list, |_| ()).unwrap();
    }

    pub fn try_watch(&self) -> Result<Session> {
        let mut session = self.open()?.attach(None, &mut Vec::new())?;
        session.begin().map(|()| session)
    }

    #[track_caller]
    pub fn watch(&self) -> Session {
        self.try_watch().unwrap()
    }

    pub fn try_read(&self) -> Result<Snapshot> {
        let mut session = self.open()?.attach(None, &mut Vec::new())?;
        let totals = session.totals()?;
        session.finish().map(|()| totals)
    }

    #[track_caller]
    pub fn read(&self) -> Snapshot {
        self.try_read().unwrap()
    }

    #[track_caller]
    pub fn clear(&self) -> Vec<Notice> {
        let mut notices = Vec::new();
        self.driver().clear(None, &mut notices).unwrap();
        notices
    }

    pub fn truth(&self) -> Truth {
        let of_cpu = |cpu| [Ring::User, Ring::Kernel].map(|ring| self.sim.truth_in(Cpu(cpu as u32), ring));
        (0..self.sim.model().cpus()).map(of_cpu).collect()
    }

    /// Lets `time` pass, and tends the session as often as it asks.
    pub fn wait(&self, session: &mut Session, time: Duration) {
        let mut left = time;
        while session.patience(time) < left {
            left -= session.patience(time);
            self.sim.advance(session.patience(time));
            session.tend().unwrap();
        }
        self.sim.advance(left);
    }

    /// Samples after a tick.
    #[track_caller]
    pub fn interval(&self, session: &mut Session) -> Snapshot {
        self.wait(session, TICK);
        session.sample().unwrap()
    }

    /// Asserts that the next interval, which must begin now, is `ok` and true throughout.
    #[track_caller]
    pub fn assert_counts(&self, session: &mut Session) -> Snapshot {
        let before = self.truth();
        let snapshot = self.interval(session);
        self.assert_exact(&snapshot, &session.events().join(","), &before);
        snapshot
    }

    #[track_caller]
    pub fn assert_exact(&self, snapshot: &Snapshot, list: &str, before: &Truth) {
        let (names, after) = (split_list(list), self.truth());
        assert!(!snapshot.readings.is_empty());
        for reading in &snapshot.readings {
            let (cpu, name) = (reading.cpu.unwrap(), names[reading.event]);
            assert_eq!(
                (reading.tally.state(), reading.tally.value()),
                (State::Ok, Some(happened(name, cpu, before, &after))),
                "{name} on CPU {cpu} of {}",
                self.sim.model().name()
            );
        }
    }

    /// The control registers that differ from `before`: address, old value and new value.
    pub fn changes(&self, before: &Dump) -> Vec<String> {
        let pairs = before.iter().zip(self.sim.dump()).filter(|(old, new)| *old != new);
        pairs.map(|((cpu, msr, old), (.., new))| format!("CPU {cpu} {msr:#x}: {old:#x} -> {new:#x}")).collect()
    }

    #[track_caller]
    pub fn assert_restored(&self, before: &Dump) {
        assert_eq!(self.changes(before), [""; 0], "on {}", self.sim.model().name());
    }

    pub fn state_folder(&self) -> PathBuf {
        self.sim.state_directory()
    }

    pub fn journals(&self) -> Vec<PathBuf> {
        files(&self.sim.state_directory()).into_keys().collect()
    }

    /// Ends a session as SIGKILL would.
    pub fn kill(&self, session: Session) {
        let left = files(&self.sim.state_directory());
        self.sim.die_after_writes(0);
        drop(session);
        self.bury(left);
    }

    /// Runs `operation` with `fault` at its write number `nth`, and says whether it got that far.
    /// The operation must drop the sessions that it uses.
    pub fn with_fault(&self, fault: Fault, nth: usize, operation: impl FnOnce()) -> bool {
        let struck: Arc<Mutex<Option<Files>>> = Arc::default();
        let (sim, record, mut seen) = (self.sim.clone(), struck.clone(), 0);
        let awaited = if fault == Fault::KillAfter { Moment::AfterWrite } else { Moment::BeforeWrite };
        self.hooks.set(Some(Box::new(move |moment| {
            seen += usize::from(moment == awaited);
            if moment != awaited || seen != nth + 1 {
                return Ok(());
            }
            *record.lock().unwrap() = Some(files(&sim.state_directory()));
            if fault != Fault::Failure {
                sim.die_after_writes(0);
            }
            Err(Errno::EIO.into())
        })));
        operation();
        self.hooks.set(None);
        let Some(left) = struck.lock().unwrap().take() else { return false };
        if fault != Fault::Failure {
            self.bury(left);
        }
        true
    }

    /// Takes back what a killed process did to its journals as it unwound here.
    fn bury(&self, left: Files) {
        let present = files(&self.sim.state_directory());
        for (path, _) in present.iter().filter(|(path, bytes)| left.get(*path) != Some(bytes)) {
            fs::remove_file(path).unwrap();
        }
        for (path, bytes) in left.iter().filter(|(path, bytes)| present.get(*path) != Some(bytes)) {
            fs::write(path, bytes).unwrap();
        }
        self.sim.revive();
    }
}

pub fn rotating(request: &mut Request<'_>) {
    request.overflow = Overflow::Rotate(Vec::new());
}

pub fn stopping_watchdog(request: &mut Request<'_>) {
    request.stop_watchdog = true;
}

/// How often the event `name` happened on `cpu`, by the simulator's own books.
pub fn happened(name: &str, cpu: Cpu, before: &Truth, after: &Truth) -> u64 {
    let [user, kernel] = [0, 1].map(|ring| after[cpu.0 as usize][ring] - before[cpu.0 as usize][ring]);
    let (name, did) = match name.rsplit_once(':') {
        Some((name, "u")) => (name, user),
        Some((name, "k")) => (name, kernel),
        _ => (name, user + kernel),
    };
    match name {
        "instructions" | "r00c0" => did.instructions,
        "cycles" => did.cycles,
        "ref-cycles" => did.reference_cycles(),
        "branches" | "r00c4" => did.branches,
        "branch-misses" => did.branch_misses,
        "flops" => did.flops,
        "offcore-reads" => did.l2_misses - did.l2_store_misses,
        "offcore-writes" => did.l2_store_misses,
        _ => panic!("the truth of {name} is not known"),
    }
}

/// The states of the readings of one CPU.
pub fn states(snapshot: &Snapshot, cpu: u32) -> Vec<State> {
    let readings = snapshot.readings.iter().filter(|reading| reading.cpu == Some(Cpu(cpu)));
    readings.map(|reading| reading.tally.state()).collect()
}

/// Each placement's counters, as `0`, `fixed1` or `2+3`.
pub fn counters(session: &Session) -> Vec<String> {
    let names = |counters: &[pmu_core::pmu::Counter]| counters.iter().map(ToString::to_string).collect::<Vec<_>>();
    session.placements().iter().map(|placement| names(&placement.counters).join("+")).collect()
}
