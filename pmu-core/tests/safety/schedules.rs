//! Seeded schedules of theft, reset, hotplug, suspend, wrap and kill. Every `ok` value must be the
//! simulator's truth, and every `at-least` value at most that.
//!
//! A value is excused only if its counter was reset and had regrown to the last reading by the
//! next one. No theft here is undone between two reads.

use std::collections::HashSet;
use std::time::Duration;

use pmu_core::backend::Counters;
use pmu_core::backend::msr::Session;
use pmu_core::cpu::Cpu;
use pmu_core::machine::Machine;
use pmu_core::pmu::{Counter, Layout};
use pmu_core::snapshot::{Snapshot, State};
use pmu_core::{Error, ErrorKind};
use pmu_sim::Workload;
use proptest::prelude::RngExt;
use proptest::test_runner::{RngAlgorithm, TestRng};

use crate::support::test_machine::{Fault, TestMachine, Truth, happened, rotating};

const MACHINES: [&str; 12] = [
    "p5",
    "pentium-iii",
    "core-duo",
    "netburst",
    "knights-corner",
    "xeon-e5440",
    "xeon-e5440,watchdog",
    "nehalem-ep",
    "lunarlake",
    "opteron-k8,watchdog",
    "amd-15h",
    "zen4",
];
const STEPS: usize = 24;

const PROGRAMMED: &str = "branches";
const OWN: [&str; 3] =
    ["instructions", "instructions:u,branches:u", "instructions,branches:u,instructions:k,branches:k"];

/// Events on CPUs whose present span holds a reset that cannot be seen.
type Blind = HashSet<(Cpu, String)>;

struct Observer {
    session: Session,
    since: Truth,
    blind: Blind,
}

#[derive(Debug, Default)]
struct Score {
    ok: u64,
    at_least: u64,
    empty: u64,
    excused: u64,
}

struct Schedule {
    random: TestRng,
    observers: Vec<Observer>,
    host: TestMachine,
    /// The truth when each CPU was programmed.
    programmed: Option<Truth>,
    blind: Blind,
    log: Vec<String>,
}

impl Schedule {
    fn new(seed: u64) -> Schedule {
        let spec = format!("{},cpus=2,rdpmc={}", MACHINES[seed as usize % MACHINES.len()], seed / 12 % 3);
        Schedule {
            random: TestRng::from_seed(RngAlgorithm::ChaCha, &seed.to_le_bytes().repeat(4)),
            observers: Vec::new(),
            host: TestMachine::new(&spec),
            programmed: None,
            blind: Blind::new(),
            log: vec![format!("seed {seed} on {spec}")],
        }
    }

    fn below(&mut self, limit: usize) -> usize {
        self.random.random_range(0..limit as u32) as usize
    }

    fn pass(&mut self, most_millis: usize) {
        let millis = self.below(most_millis) as u64 + 1;
        self.host.sim.advance(Duration::from_millis(millis));
    }

    fn judge(&self, snapshot: &Snapshot, names: &[String], since: &Truth, blind: &Blind, score: &mut Score) {
        let now = self.host.truth();
        for reading in &snapshot.readings {
            let (cpu, name) = (reading.cpu.unwrap(), &names[reading.event]);
            let (truth, value) = (happened(name, cpu, since, &now), reading.tally.value());
            let (count, is_right) = match reading.tally.state() {
                State::Ok if blind.contains(&(cpu, name.clone())) => (&mut score.excused, true),
                State::Ok => (&mut score.ok, value == Some(truth)),
                State::AtLeast => (&mut score.at_least, value.is_some_and(|value| value <= truth)),
                State::Scaled => continue,
                _ => (&mut score.empty, value.is_none()),
            };
            *count += 1;
            assert!(is_right, "{name} on CPU {cpu} is {truth}, not {:?}\n{}", reading.tally, self.log.join("\n"));
        }
    }

    fn sample(&mut self, at: usize, score: &mut Score) {
        self.log.push(format!("sample {at}"));
        let snapshot = self.observers[at].session.sample().unwrap();
        let Observer { session, since, blind } = &self.observers[at];
        self.judge(&snapshot, session.events(), since, blind, score);
        (self.observers[at].since, self.observers[at].blind) = (self.host.truth(), Blind::new());
    }

    fn read(&mut self, score: &mut Score) {
        let Some(since) = &self.programmed else { return };
        self.log.push("read".to_owned());
        self.judge(&self.host.read(), &[PROGRAMMED.to_owned()], since, &self.blind, score);
    }

    fn everyone_reads(&mut self, score: &mut Score) {
        self.observers.iter_mut().for_each(|observer| observer.session.tend().unwrap());
        self.read(score);
    }

    fn join(&mut self) {
        let choice = self.below(OWN.len() + 3);
        self.log.push(format!("join {:?}", OWN.get(choice)));
        match OWN.get(choice).map_or_else(|| self.host.try_watch(), |events| self.host.try_start(events, rotating)) {
            Ok(session) => self.observers.push(Observer { session, since: self.host.truth(), blind: Blind::new() }),
            Err(error) => assert!(error.kind() == ErrorKind::Busy || matches!(error, Error::NothingProgrammed(_))),
        }
    }

    fn program(&mut self) {
        self.log.push("program".to_owned());
        if let Err(error) = self.host.try_program(PROGRAMMED, |_| ()) {
            return assert_eq!(error.kind(), ErrorKind::Busy, "{error}");
        }
        let now = self.host.truth();
        let since = self.programmed.get_or_insert_with(|| now.clone());
        for cpu in self.host.cpus().iter() {
            since[cpu.0 as usize] = now[cpu.0 as usize];
            self.blind.retain(|(other, _)| *other != cpu);
        }
    }

    /// The counters in use, each with its CPU and event.
    fn held(&self) -> Vec<(Cpu, Counter, String)> {
        let standing = self.host.driver().attach(None, &mut Vec::new()).ok();
        let mut held = Vec::new();
        for session in self.observers.iter().map(|observer| &observer.session).chain(&standing) {
            for place in session.placements() {
                for cpu in place.cpus.iter() {
                    held.extend(place.counters.iter().map(|&at| (cpu, at, session.events()[place.event].clone())));
                }
            }
        }
        held
    }

    fn tamper(&mut self, resets: bool, score: &mut Score) {
        if resets {
            self.everyone_reads(score);
        }
        let held = self.held();
        let Some(&(cpu, counter, _)) = held.get(self.below(held.len().max(1))) else { return };
        let pmu = &self.host.processor.pmus()[self.host.processor.core_type_of(cpu).unwrap()];
        let (wiring, sim) = (pmu.wiring(counter), self.host.sim.clone());
        let recodes = matches!(counter, Counter::General(_)) && pmu.layout() != Layout::NetBurst;
        let is_shared = pmu.sharing(counter).is_some();
        let change = |msr, clear: u64, set: u64| sim.poke(cpu, msr, sim.peek(cpu, msr) & !clear | set);
        let kind = if resets { 0 } else { 1 + self.below(3) };
        let kind_name = ["reset", "disable", "recode", "stop"][kind];
        self.log.push(format!("{kind_name} counter {counter} of CPU {cpu}"));
        match (kind, wiring.enable) {
            (0, _) => {
                let last = sim.peek(cpu, wiring.value);
                self.pass(50);
                sim.poke(cpu, wiring.value, 0);
                self.pass(20);
                let regrown = sim.peek(cpu, wiring.value) >= last;
                let hit = held.into_iter().filter(|(on, at, _)| regrown && (*on == cpu || is_shared) && *at == counter);
                let hit: Blind = hit.map(|(on, _, name)| (on, name)).collect();
                self.observers.iter_mut().for_each(|observer| observer.blind.extend(hit.clone()));
                self.blind.extend(hit);
                self.everyone_reads(score);
            }
            (1, Some(enable)) => {
                change(enable.msr, enable.mask, 0);
                self.pass(20);
                // Before perf sets the bit again, which would undo the theft.
                self.everyone_reads(score);
            }
            (2, _) if recodes => change(wiring.control.msr, 0, 0x3f << wiring.control.mask.trailing_zeros()),
            _ => change(wiring.control.msr, wiring.control.mask, 0),
        }
    }

    fn kill(&mut self, at: usize) {
        let (fault, nth) = ([Fault::KillBefore, Fault::KillAfter][self.below(2)], self.below(4));
        self.log.push(format!("kill {at}: {fault:?} {nth}"));
        let mut session = self.observers.remove(at).session;
        self.host.with_fault(fault, nth, move || drop(session.sample()));
    }

    fn step(&mut self, score: &mut Score) {
        let (cpu, sim) = (Cpu(self.below(2) as u32), self.host.sim.clone());
        let observer = self.below(self.observers.len().max(1));
        let action = self.below(24);
        self.log.push(format!("action {action} with CPU {cpu} at {:?}", sim.now()));
        match action {
            0 => self.program(),
            1 | 2 => self.read(score),
            3 => self.tamper(true, score),
            4 | 5 => self.tamper(false, score),
            6 if sim.kernel_has_pmu() && self.host.cpus().contains(cpu) => sim.perf_start(cpu),
            7 => {
                (0..2).for_each(|cpu| sim.perf_stop(Cpu(cpu)));
                // There perf's end stops both counters, and its next start would undo that.
                if self.host.processor.pmus()[0].layout() == Layout::CoreDuo {
                    self.pass(20);
                    self.everyone_reads(score);
                }
            }
            8 if self.host.cpus().len() == 2 => sim.set_online(cpu, false),
            8..=10 => (0..2).for_each(|cpu| sim.set_online(Cpu(cpu), true)),
            11 if self.below(2) == 0 => sim.suspend(),
            11 => sim.set_workload(cpu, [Workload::Idle, Workload::Compute][self.below(2)]),
            // Around the time that 40 bits take to wrap, and now and then 48.
            12 | 13 => self.pass([100_000, 400_000, 400_000, 100_000_000][observer + action % 2]),
            _ if self.observers.is_empty() => self.join(),
            14 | 15 if self.observers.len() < 3 => self.join(),
            16 => self.kill(observer),
            17 => self.observers[observer].session.tend().unwrap(),
            _ => self.sample(observer, score),
        }
        self.pass(200);
    }
}

fn play(seeds: impl Iterator<Item = u64>) -> Score {
    let mut score = Score::default();
    for seed in seeds {
        let mut schedule = Schedule::new(seed);
        if schedule.below(3) > 0 {
            schedule.program();
        }
        (0..2).for_each(|_| schedule.join());
        (0..STEPS).for_each(|_| schedule.step(&mut score));
    }
    score
}

fn run(schedules: u64) {
    // A schedule spends much of its time waiting for its readers to wake.
    const PLAYERS: usize = 8;
    let scores: Vec<Score> = std::thread::scope(|scope| {
        let player = |first| scope.spawn(move || play((first..schedules).step_by(PLAYERS)));
        let players: Vec<_> = (0..PLAYERS as u64).map(player).collect();
        players.into_iter().map(|player| player.join().unwrap()).collect()
    });
    let score = scores.into_iter().fold(Score::default(), |sum, more| Score {
        ok: sum.ok + more.ok,
        at_least: sum.at_least + more.at_least,
        empty: sum.empty + more.empty,
        excused: sum.excused + more.excused,
    });
    println!("{score:?}");
    assert!(score.ok > 5 * schedules && score.at_least > schedules / 10 && score.empty > schedules, "{score:?}");
    assert!(score.excused < score.ok / 20, "{score:?}");
}

#[test]
fn a_thousand_schedules_give_no_wrong_number() {
    run(1_000);
}

#[test]
#[ignore = "slow"]
fn ten_thousand_schedules_give_no_wrong_number() {
    run(10_000);
}
