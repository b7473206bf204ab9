//! Reads one CPU's counters, and checks that each number can be trusted.

mod writing;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use x86::msr::{IA32_MPERF, IA32_TIME_STAMP_COUNTER};

use super::driver::Driver;
use super::journal::{CpuRun, Held, Nature, is_gap};
use super::node::Node;
use super::registers::Registers;
use crate::cpu::Processor;
use crate::error::{Error, Result};
use crate::machine::Machine;
use crate::plan::{Claim, Role};
use crate::pmu::{Counter, Pmu};
use crate::snapshot::{Limits, Mark, Method, State, Step, Tally};

/// Whether a reader keeps off its CPU, and reaches it through the msr device alone. Another thread
/// sets it while the reader is locked.
#[derive(Clone)]
pub(super) struct Remote(Arc<AtomicBool>);

impl Remote {
    pub fn get(&self) -> bool {
        self.0.load(Ordering::Acquire)
    }

    pub fn set(&self) {
        self.0.store(true, Ordering::Release);
    }
}

pub(super) struct Reader {
    machine: Arc<dyn Machine>,
    processor: Arc<Processor>,
    kind: usize,
    pub registers: Registers,
    node: Node,
    pub run: CpuRun,
    pub may_rdpmc: bool,
    /// How the core's counters were last read.
    pub method: Method,
    /// Whether the run was cleared or replaced by another process.
    pub withdrawn: bool,
    /// Whether a counter was zeroed, lost or moved since the journal was saved.
    pub changed: bool,
    pinned: bool,
    pub remote: Remote,
    pub offline: bool,
    turn: u16,
    /// The nanoseconds since the last poll in which it was nobody's turn.
    switching: u64,
    /// When the buffers' contents were read, if that was ahead of a sample.
    ahead: Option<(u64, u64)>,
    /// Buffers that are kept so that a poll allocates nothing.
    counts: Vec<u64>,
    controls: Vec<(u32, u64)>,
    /// Whether each of the controls was as pmuctl wrote it.
    all_hold: bool,
}

fn is_active(held: &Held, turn: u16) -> bool {
    !held.broken && held.turn.is_none_or(|own| own == turn)
}

pub(super) fn limits(pmu: &Pmu, event: &crate::pmu::Encoded, counter: Counter) -> Limits {
    Limits { width: pmu.width(counter), top_rate: pmu.top_rate(event) }
}

impl Reader {
    pub fn new(driver: &Driver, run: CpuRun, may_rdpmc: bool, is_remote: bool) -> Result<Reader> {
        Ok(Reader {
            machine: driver.machine.clone(),
            processor: driver.chip.processor.clone(),
            kind: driver.chip.core_type(run.cpu)?,
            registers: driver.chip.registers(run.cpu)?,
            node: Node::new(&driver.chip, run.cpu),
            run,
            may_rdpmc,
            method: if may_rdpmc && !is_remote { Method::Rdpmc } else { Method::Device },
            withdrawn: false,
            changed: false,
            pinned: false,
            remote: Remote(Arc::new(is_remote.into())),
            offline: false,
            turn: 0,
            switching: 0,
            ahead: None,
            counts: Vec::new(),
            controls: Vec::new(),
            all_hold: false,
        })
    }

    pub fn pmu(&self) -> &Pmu {
        &self.processor.pmus()[self.kind]
    }

    fn now(&self) -> u64 {
        self.machine.now().as_nanos() as u64
    }

    fn is_home(&self) -> bool {
        self.machine.current_cpu() == Some(self.run.cpu)
    }

    /// Moves the calling thread to the reader's CPU. Where that fails, the device still reaches it.
    pub fn pin(&mut self) -> Result<()> {
        self.pinned = !self.remote.get() && self.machine.pin(self.run.cpu).is_ok() && !self.remote.get();
        Ok(())
    }

    pub fn is_pinned(&self) -> bool {
        self.pinned && !self.remote.get()
    }

    /// The clock in register `msr` of the reader's CPU.
    fn clock(&mut self, msr: u32) -> Option<u64> {
        let is_local = msr == IA32_TIME_STAMP_COUNTER && self.is_home();
        let local = is_local.then(|| self.machine.rdtsc()).filter(|_| self.is_home());
        local.or_else(|| self.registers.read(msr).ok())
    }

    /// Whether the thread was taken off its CPU by hotplug or a cpuset, and not by pmuctl.
    fn has_strayed(&self) -> bool {
        self.pinned && !self.is_home() && !self.remote.get()
    }

    /// The count of `counter`. The caller checks the thread's CPU afterwards.
    pub fn count(&mut self, counter: Counter) -> Result<u64> {
        if let Some(index) = counter.rdpmc_index() {
            if self.may_rdpmc && self.pinned {
                if let Some(count) = self.machine.rdpmc(index) {
                    self.method = Method::Rdpmc;
                    return Ok(count);
                }
                // On another CPU the index may be wrong. On this one, the right was taken away.
                self.may_rdpmc = !self.is_home();
            }
            self.method = Method::Device;
        }
        self.registers.read(self.pmu().wiring(counter).value)
    }

    /// Reads the counts and then their controls, so that a theft before the read is seen.
    fn gather(&mut self, events: &[Held]) -> Result<()> {
        let turn = self.turn;
        let active = || events.iter().filter(|held| is_active(held, turn));
        self.ahead = None;
        self.counts.clear();
        self.controls.clear();
        self.all_hold = true;
        // Nested loops take half the instructions of flattened iterators.
        for held in active() {
            for claim in held.claims() {
                let count = self.count(claim.counter)?;
                self.counts.push(count);
            }
        }
        for held in active() {
            for claim in held.claims() {
                for change in &claim.changes {
                    let msr = change.field.msr;
                    if change.role != Role::Parked {
                        self.all_hold &= change.holds(self.control(msr)?);
                    }
                }
            }
        }
        if self.pmu().has_node_slots() {
            self.forget_contested(active().flat_map(Held::claims))?;
        }
        if self.counts.is_empty() && !self.pinned {
            // With nothing to read, this is how an offline CPU shows.
            self.registers.read(self.pmu().wiring(Counter::General(0)).control.msr)?;
        }
        Ok(())
    }

    /// A control register, which is read once in a poll.
    #[inline]
    fn control(&mut self, msr: u32) -> Result<u64> {
        if let Some(&(_, value)) = self.controls.iter().find(|(read, _)| *read == msr) {
            return Ok(value);
        }
        let value = self.registers.read(msr)?;
        self.controls.push((msr, value));
        Ok(value)
    }

    /// Drops the selects that are intact, but no longer say what the northbridge counts.
    fn forget_contested<'a>(&mut self, claims: impl Iterator<Item = &'a Claim>) -> Result<()> {
        let pmu = &self.processor.pmus()[self.kind];
        for (counter, change) in claims.flat_map(Claim::controls) {
            if pmu.takes_node_slot(counter, change.new) && self.node.has_rival(counter, &mut self.registers)? {
                self.controls.retain(|(msr, _)| *msr != change.field.msr);
                self.all_hold = false;
            }
        }
        Ok(())
    }

    /// Reads the registers. Returns what befell the whole CPU since the last time.
    fn visit(&mut self, events: &[Held]) -> Result<State> {
        if self.withdrawn {
            return Ok(State::Lost);
        }
        let mut moved = self.has_strayed();
        if moved || !self.is_pinned() {
            self.pin()?;
        }
        let mut outcome = self.gather(events);
        if self.pinned && !self.is_home() {
            // These may be another CPU's counts.
            (moved, self.pinned) = (moved || self.has_strayed(), false);
            outcome = self.gather(events);
        }
        let was_offline = std::mem::replace(&mut self.offline, matches!(outcome, Err(Error::Offline(_))));
        if self.offline {
            self.registers.close();
            return Ok(State::Offline);
        }
        outcome.map(|()| {
            if was_offline {
                State::Offline
            } else if moved {
                State::Lost
            } else {
                State::Ok
            }
        })
    }

    /// Brings every event's tallies up to date.
    pub fn poll(&mut self) -> Result<()> {
        let before = self.now();
        let events = std::mem::take(&mut self.run.events);
        let fate = self.visit(&events);
        self.run.events = events;
        self.account(fate?, (before, self.now()));
        Ok(())
    }

    /// Reads, and accounts for nothing. Returns when it began and ended, if nothing was out of the
    /// ordinary and `stayed` says that the calling thread did not leave the CPU.
    fn glance(&mut self, stayed: impl FnOnce(&Reader) -> bool) -> Option<(u64, u64)> {
        // A clock is read as it is accounted for.
        let reads_clock = self.run.events.iter().any(|held| held.nature.clock().is_some());
        if !self.is_pinned() || self.offline || self.withdrawn || reads_clock || !self.is_home() {
            return None;
        }
        let (before, events) = (self.now(), std::mem::take(&mut self.run.events));
        let is_sound = self.gather(&events).is_ok() && stayed(self);
        self.run.events = events;
        is_sound.then(|| (before, self.now()))
    }

    /// Reads on the reader's own thread, for [`Self::take_read_ahead`].
    pub fn read_ahead(&mut self) {
        self.ahead = self.glance(Reader::is_home);
    }

    /// Accounts for a read that was made ahead, after the time `oldest`. Returns whether there was one.
    pub fn take_read_ahead(&mut self, oldest: u64) -> bool {
        let times = self.ahead.take().filter(|&(before, _)| before > oldest);
        times.map(|times| self.account(State::Ok, times)).is_some()
    }

    /// Polls from a thread that is on this CPU by chance. Returns whether that worked.
    pub fn poll_in_passing(&mut self) -> bool {
        let switches = self.machine.switches();
        let times = self.glance(|reader| switches.is_some() && reader.machine.switches() == switches);
        times.map(|times| self.account(State::Ok, times)).is_some()
    }

    fn account(&mut self, fate: State, (before, after): (u64, u64)) {
        let elapsed = after.saturating_sub(std::mem::replace(&mut self.run.polled, after));
        let in_turn = elapsed.saturating_sub(std::mem::take(&mut self.switching));
        // What rotating events are scaled to. The measured work does not run while this thread
        // switches turns on its CPU, but a simulated CPU's does.
        let working = if in_turn < elapsed && self.pinned && !self.machine.is_simulated() { in_turn } else { elapsed };
        let [tsc, mperf] = [IA32_TIME_STAMP_COUNTER, IA32_MPERF].map(|msr| {
            self.run.events.iter().any(|held| held.nature.clock() == Some(msr)).then(|| self.clock(msr)).flatten()
        });
        let pmu = &self.processor.pmus()[self.kind];
        let was_read = !self.offline && !self.withdrawn;
        let register = |msr| self.controls.iter().find(|(address, _)| *address == msr).map_or(0, |(_, value)| *value);
        let mut counts = self.counts.iter();
        for held in &mut self.run.events {
            let active = is_active(held, self.turn);
            let (enabled, running) = held.turn.map_or((elapsed, elapsed), |_| (working, in_turn));
            let mut stretch = Tally { count: 0, enabled, running: if active { running } else { 0 }, condition: fate };
            if active && was_read {
                for part in &mut held.parts {
                    let Some((claim, &raw)) = part.claim.as_ref().and_then(|claim| Some((claim, counts.next()?)))
                    else {
                        continue;
                    };
                    let holds = |change: &crate::plan::Change| {
                        change.role == Role::Parked || change.holds(register(change.field.msr))
                    };
                    held.broken |= !self.all_hold && !claim.changes.iter().all(holds);
                    let limits = limits(pmu, &part.event, claim.counter);
                    let mut step = limits.step(part.last, limits.trim(raw), after);
                    let is_foreign_mark = !std::mem::replace(&mut part.seen_here, true);
                    if is_foreign_mark && part.last.is_half_full(limits.width) && !claim.is_borrowed() {
                        // Whoever saved that mark was about to zero the counter, and may have.
                        step = step.perhaps_zeroed(part.last, limits.trim(raw));
                    }
                    add_step(&mut stretch, step);
                    part.last = Mark { raw: limits.trim(raw), at: before };
                }
                self.changed |= held.broken || is_gap(stretch.condition);
            }
            match &mut held.nature {
                Nature::Counted if held.broken => stretch.condition = stretch.condition.max(State::Lost),
                Nature::Counted => {}
                Nature::Silent(state) => stretch.condition = *state,
                Nature::Tsc(last) => add_step(&mut stretch, clock_step(last, tsc)),
                Nature::Mperf(last) => add_step(&mut stretch, clock_step(last, mperf)),
            }
            if matches!(held.nature, Nature::Tsc(_)) {
                stretch = stretch.with_halts_added(self.machine.halting_tsc_rate());
            }
            held.record(stretch);
        }
    }
}

fn clock_step(last: &mut u64, now: Option<u64>) -> Step {
    now.and_then(|now| now.checked_sub(std::mem::replace(last, now))).map_or(Step::Tampered, Step::Exact)
}

fn add_step(stretch: &mut Tally, step: Step) {
    let (count, condition) = match step {
        Step::Exact(count) => (count, State::Ok),
        Step::AtLeast(count) => (count, State::AtLeast),
        Step::Tampered => (0, State::Lost),
    };
    stretch.extend(&Tally { count, ..Tally::of(condition) });
}
