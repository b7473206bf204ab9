//! Reads what planning needs to know, CPU by CPU, and hands it to the pure planner.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};

use event_tables::{Quirk, Unit};

use super::clash::Clash;
use super::driver::{Chip, Journals};
use super::journal::{CpuRun, Held, Nature};
use super::registers::Registers;
use super::release::release;
use super::status::Owners;
use crate::backend::Notice;
use crate::cpu::{Cpu, CpuSet, netburst_thread};
use crate::error::{Error, Result};
use crate::event::{Event, Kind};
use crate::machine::Level;
use crate::plan::{Claim, Ledger, Overflow, Route, Schedule, Site, Split, Survey, Vacancy, Write, reset_sequence};
use crate::pmu::{Counter, Encoded, Layout, Pmu};
use crate::snapshot::State;

pub(super) struct Planner<'a> {
    chip: &'a Chip,
    selected: &'a CpuSet,
    online: CpuSet,
    ledger: Ledger,
    owners: Owners,
    /// Claims that will be released before the plan is carried out.
    leaving: HashMap<Cpu, Vec<Claim>>,
    /// Those of them on shared counters, by the part of the machine that shares them.
    leaving_shared: HashMap<(Level, u32), Vec<(Cpu, Claim)>>,
    domains: RefCell<HashMap<(Cpu, Level), u32>>,
    members: HashMap<Level, HashMap<u32, Vec<Cpu>>>,
    surveyed_nodes: HashSet<u32>,
    /// The terms of the run on all its CPUs, so that SMT siblings are planned alike.
    terms: Vec<Encoded>,
    pub notices: Vec<Notice>,
}

/// What set-up does on one CPU before the events are started.
#[derive(Default)]
pub(super) struct Prelude {
    pub claims: Vec<Claim>,
    pub writes: Vec<Write>,
}

impl<'a> Planner<'a> {
    pub fn new(chip: &'a Chip, selected: &'a CpuSet) -> Result<Planner<'a>> {
        let online = chip.machine.as_ref().map_or(Ok(selected.clone()), |machine| machine.online_cpus());
        Ok(Planner {
            chip,
            selected,
            online: online.map_err(Error::CpuList)?,
            ledger: Ledger::default(),
            owners: Owners::default(),
            leaving: HashMap::new(),
            leaving_shared: HashMap::new(),
            domains: RefCell::default(),
            members: HashMap::new(),
            surveyed_nodes: HashSet::new(),
            terms: Vec::new(),
            notices: Vec::new(),
        })
    }

    /// Keeps off these counters on every CPU.
    pub fn avoid(&mut self, unbacked: &[Counter]) {
        self.ledger.unbacked = unbacked.to_vec();
    }

    /// Takes note of all the events of the run that is to be placed.
    pub fn expect(&mut self, runs: &[CpuRun]) {
        self.terms.clear();
        for part in runs.iter().flat_map(|run| &run.events).flat_map(|held| &held.parts) {
            if !self.terms.contains(&part.event) {
                self.terms.push(part.event);
            }
        }
    }

    /// Keeps clear of what other runs hold. The standing runs that `is_replaced` picks do not count.
    pub fn respect(&mut self, journals: &Journals, is_replaced: impl Fn(Cpu) -> bool) {
        self.owners = Owners::new(self.chip, journals);
        for run in &journals.standing.cpus {
            if is_replaced(run.cpu) {
                self.leaving.insert(run.cpu, run.claims().cloned().collect());
                for claim in run.claims() {
                    if let Some(level) = self.chip.pmu(run.cpu).ok().and_then(|pmu| pmu.sharing(claim.counter)) {
                        let part = (level, self.domain(run.cpu, level));
                        self.leaving_shared.entry(part).or_default().push((run.cpu, claim.clone()));
                    }
                }
            } else {
                self.enter(run, false);
            }
        }
        // A dead run that could not be undone yet will be, and must then meet no new owner.
        let others = journals.live.iter().chain(&journals.dead);
        others.flat_map(|(_, journal)| &journal.cpus).for_each(|run| self.enter(run, false));
    }

    pub fn enter(&mut self, run: &CpuRun, own: bool) {
        let Ok(pmu) = self.chip.pmu(run.cpu) else { return };
        let mut ledger = std::mem::take(&mut self.ledger);
        let domain = |cpu, level| self.domain(cpu, level);
        run.claims().for_each(|claim| ledger.enter(&Site { cpu: run.cpu, pmu, domain: &domain }, claim, own));
        let mut parts = run.events.iter().flat_map(|held| &held.parts);
        ledger.monopolised.extend(parts.any(|part| part.event.bits.alone && part.claim.is_some()).then_some(run.cpu));
        self.ledger = ledger;
    }

    fn domain(&self, cpu: Cpu, level: Level) -> u32 {
        let look_up = || match &self.chip.machine {
            Some(machine) => machine.domain(cpu, level),
            None if level == Level::Core => cpu.0,
            None => 0,
        };
        *self.domains.borrow_mut().entry((cpu, level)).or_insert_with(look_up)
    }

    /// The online CPUs that share `level` with `cpu`, itself included.
    fn neighbours(&mut self, cpu: Cpu, level: Level) -> Vec<Cpu> {
        if !self.members.contains_key(&level) {
            let mut members: HashMap<u32, Vec<Cpu>> = HashMap::new();
            self.online.iter().for_each(|cpu| members.entry(self.domain(cpu, level)).or_default().push(cpu));
            self.members.insert(level, members);
        }
        self.members[&level].get(&self.domain(cpu, level)).cloned().unwrap_or_default()
    }

    /// The registers of `cpu` as they will be once the replaced run is gone. Writes go nowhere.
    pub fn rehearsal(&self, cpu: Cpu) -> Result<Registers> {
        let mut registers = self.chip.registers(cpu)?.rehearsing();
        let leaving: Vec<_> = self.leaving.get(&cpu).into_iter().flatten().collect();
        release(self.chip.pmu(cpu)?, &mut registers, &leaving)?;
        Ok(registers)
    }

    fn survey(&self, cpu: Cpu, terms: &[Encoded]) -> Result<Survey> {
        let pmu = self.chip.pmu(cpu)?;
        let mut survey = self.rehearsal(cpu)?.survey(&Survey::addresses(pmu, terms.iter()))?;
        // A shared register that the replaced run held through another CPU will be free too.
        if pmu.layout() == Layout::NetBurst || terms.iter().any(|term| term.bits.unit != Unit::Core) {
            for level in [Level::Core, Level::L2, Level::L3, Level::Node] {
                let near = self.leaving_shared.get(&(level, self.domain(cpu, level))).into_iter().flatten();
                near.filter(|(other, _)| *other != cpu).for_each(|(_, claim)| survey.forget(claim));
            }
        }
        Ok(survey)
    }

    /// Each selected CPU's share of `events`, with no counters yet. An event of a node or a
    /// shared cache goes to the lowest selected CPU that shares it.
    pub fn distribute(&mut self, events: &[&Event], now: u64) -> Result<Vec<CpuRun>> {
        let mut served = HashSet::new();
        let mut runs = Vec::with_capacity(self.selected.len());
        for cpu in self.selected.iter() {
            let (kind, pmu) = (self.chip.core_type(cpu)?, self.chip.pmu(cpu)?);
            let mut shares = Vec::new();
            for (position, event) in events.iter().enumerate() {
                let mut held = match event.on(kind) {
                    _ if event.kind == Kind::Tsc => Held::new(&event.name, Nature::Tsc(0), &[]),
                    Ok(terms) => Held::new(&event.name, Nature::Counted, terms),
                    Err(_) => Held::new(&event.name, Nature::Silent(State::Unsupported), &[]),
                };
                held.row = Some((cpu, position));
                if held.scope(pmu).is_none_or(|level| served.insert((position, self.domain(cpu, level)))) {
                    shares.push(held);
                }
            }
            runs.push(CpuRun::new(cpu, now, shares));
        }
        self.expect(&runs);
        Ok(runs)
    }

    /// Plans `events` on the selected CPUs. Returns the runs and the events that are in them.
    pub fn plan<'e>(
        &mut self,
        events: &'e [Event],
        overflow: &Overflow,
        now: u64,
    ) -> Result<(Vec<CpuRun>, Vec<&'e Event>)> {
        let mut kept: Vec<&Event> = events.iter().collect();
        if *overflow == Overflow::Shrink {
            kept = self.those_that_fit(events, now)?;
        }
        let mut runs = self.distribute(&kept, now)?;
        for run in &mut runs {
            match (self.place(run, overflow, |_| true), overflow) {
                (Err(Error::DoesNotFit(_)), Overflow::Rotate(bundles)) => {
                    self.make_room(run, &bundles.concat())?;
                    self.place(run, overflow, |_| true)?;
                }
                (placed, _) => placed?,
            }
        }
        Ok((runs, kept))
    }

    /// Deals with the events that do not fit even alone. A sum's terms take turns. One of a metric's
    /// `operands` whose every counter is taken goes without, as long as something else counts.
    fn make_room(&mut self, run: &mut CpuRun, operands: &[usize]) -> Result<()> {
        let terms: Vec<Encoded> = run.events.iter().flat_map(|held| &held.parts).map(|part| part.event).collect();
        let (events, notices) = self.with_vacancy(run.cpu, &terms, |vacancy, owners| {
            let (mut events, mut notices) = (Vec::new(), Vec::new());
            for mut held in run.events.iter().cloned() {
                let routes: Vec<Vec<Route>> = held.parts.iter().map(|part| vacancy.routes(&part.event)).collect();
                if routes.iter().any(Vec::is_empty) && held.row.is_some_and(|(_, event)| operands.contains(&event)) {
                    notices.push(Notice::NoCounter {
                        event: held.name.clone(),
                        clash: Clash::new(vacancy, owners, &[&mut held]),
                    });
                    events
                        .push(Held { row: held.row, ..Held::new(&held.name, Nature::Silent(State::Unsupported), &[]) });
                } else if Schedule::together(&[routes]).is_some() {
                    events.push(held);
                } else {
                    events.extend(held.split());
                }
            }
            (events, notices)
        })?;
        if events.iter().any(|held| !held.parts.is_empty()) {
            run.events = events;
            // The first CPU's stand for all.
            if !self.notices.iter().any(|notice| matches!(notice, Notice::NoCounter { .. })) {
                self.notices.extend(notices);
            }
        }
        Ok(())
    }

    fn those_that_fit<'e>(&mut self, events: &'e [Event], now: u64) -> Result<Vec<&'e Event>> {
        let (mut kept, mut left_out, mut first_clash) = (Vec::new(), Vec::new(), None);
        for event in events {
            kept.push(event);
            let before = (self.ledger.clone(), self.surveyed_nodes.clone(), self.notices.clone());
            let mut runs = self.distribute(&kept, now)?;
            let outcome = runs.iter_mut().try_for_each(|run| self.place(run, &Overflow::Refuse, |_| true));
            (self.ledger, self.surveyed_nodes, self.notices) = before;
            if let Err(error) = outcome {
                let Error::DoesNotFit(_) = error else { return Err(error) };
                first_clash = first_clash.or(Some(error));
                left_out.extend(kept.pop().map(|event| event.name.clone()));
            }
        }
        match first_clash {
            Some(clash) if kept.is_empty() => return Err(clash),
            Some(_) => self.notices.push(Notice::LeftOut { events: left_out }),
            None => {}
        }
        Ok(kept)
    }

    /// Before family 15h, any core of a node can hold one of its northbridge's four slots.
    fn survey_node(&mut self, cpu: Cpu, pmu: &Pmu) -> Result<()> {
        if !self.surveyed_nodes.insert(self.domain(cpu, Level::Node)) {
            return Ok(());
        }
        for other in self.neighbours(cpu, Level::Node) {
            let node = self.domain(other, Level::Node);
            for (n, select) in self.survey(other, &[])?.busy_selects(pmu) {
                self.ledger.enter_slot(&Site { cpu: other, pmu, domain: &|_, _| node }, Counter::General(n), select);
            }
        }
        Ok(())
    }

    /// Runs `decide` on what is free on `cpu` for `terms`.
    fn with_vacancy<T>(
        &mut self,
        cpu: Cpu,
        terms: &[Encoded],
        decide: impl FnOnce(&Vacancy<'_>, &Owners) -> T,
    ) -> Result<T> {
        let pmu = self.chip.pmu(cpu)?;
        if terms.iter().any(|term| term.bits.unit == Unit::Core && pmu.is_northbridge_code(term.bits.code)) {
            self.survey_node(cpu, pmu)?;
        }
        let minds_sibling = pmu.shares_extra_registers() || pmu.has_quirk(Quirk::SmtMemoryLeak);
        let threads = if minds_sibling { self.neighbours(cpu, Level::Core) } else { Vec::new() };
        let sibling = threads.iter().copied().find(|&other| other != cpu);
        let sibling_survey = sibling.map(|other| self.survey(other, &[])).transpose()?;
        let leaks = !terms.is_empty() && self.terms.iter().any(|term| pmu.leaks_to_sibling(term));
        let competes = pmu.layout() == Layout::NetBurst || leaks;
        let vacancy = Vacancy {
            site: Site { cpu, pmu, domain: &|cpu, level| self.domain(cpu, level) },
            survey: &self.survey(cpu, terms)?,
            ledger: &self.ledger,
            thread: match (sibling, &self.chip.machine) {
                (None, Some(machine)) if pmu.layout() == Layout::NetBurst => netburst_thread(&**machine, cpu)?,
                _ => u8::from(sibling.is_some_and(|other| other < cpu)),
            },
            sibling: sibling_survey.as_ref(),
            keeps_to_half: competes && sibling.is_some_and(|other| self.selected.contains(other)),
            split: if leaks { Split::of(pmu, &self.terms) } else { Split::Halves },
        };
        Ok(decide(&vacancy, &self.owners))
    }

    /// Gives counters to the broken events of `run` that `is_wanted` picks by position: all or none.
    pub fn place(&mut self, run: &mut CpuRun, overflow: &Overflow, is_wanted: impl Fn(usize) -> bool) -> Result<()> {
        let cpu = run.cpu;
        let wanted = run.events.iter_mut().enumerate().filter(|(at, held)| held.broken && is_wanted(*at));
        let mut wanted: Vec<&mut Held> = wanted.map(|(_, held)| held).collect();
        let terms: Vec<Encoded> = wanted.iter().flat_map(|held| &held.parts).map(|part| part.event).collect();
        let notices = self.with_vacancy(cpu, &terms, |vacancy, owners| {
            wanted.iter_mut().for_each(|held| fall_back_on_mperf(vacancy, held));
            let routes = |held: &&mut Held| held.parts.iter().map(|part| vacancy.routes(&part.event)).collect();
            let options: Vec<Vec<Vec<Route>>> = wanted.iter().map(routes).collect();
            let schedule = match overflow {
                Overflow::Rotate(bundles) => {
                    let local = |bundle: &Vec<usize>| {
                        let is_member = |at: &usize| wanted[*at].row.is_some_and(|row| bundle.contains(&row.1));
                        (0..wanted.len()).filter(is_member).collect()
                    };
                    let bundles: Vec<Vec<usize>> = bundles.iter().map(local).collect();
                    Schedule::in_turns(&options, &bundles).map_err(|homeless| homeless..homeless + 1)
                }
                _ => Schedule::together(&options).ok_or(0..wanted.len()),
            };
            match schedule {
                Ok(schedule) => Ok(take_places(vacancy, owners, &mut wanted, &schedule)),
                Err(culprits) => Err(Error::DoesNotFit(Box::new(Clash::new(vacancy, owners, &wanted[culprits])))),
            }
        })??;
        for notice in notices {
            if !self.notices.contains(&notice) {
                self.notices.push(notice);
            }
        }
        self.enter(run, true);
        Ok(())
    }

    /// Claims on up to `most` free counters of `cpu` for `event`. They are not entered, as they are soon released.
    pub fn borrow(&mut self, cpu: Cpu, event: &Encoded, most: usize) -> Result<Vec<Claim>> {
        self.with_vacancy(cpu, &[*event], |vacancy, _| {
            let mut routes = vacancy.routes(event);
            let first = routes.first().copied();
            // The others must be able to run beside the first.
            let is_plain = |route: &Route| matches!(route.counter, Counter::General(_)) && route.extra.is_none();
            routes.retain(|route| vacancy.is_free(route.counter) && (Some(*route) == first || is_plain(route)));
            routes.truncate(most);
            let company: Vec<Counter> = routes.iter().map(|route| route.counter).collect();
            routes.iter().map(|route| vacancy.claim(route, &company)).collect()
        })
    }

    /// Nehalem's reset sequence, unless it would wipe a counter that somebody is using.
    pub fn prelude(&mut self, cpu: Cpu) -> Result<Prelude> {
        if !self.chip.pmu(cpu)?.has_quirk(Quirk::ResetSequence) {
            return Ok(Prelude::default());
        }
        self.with_vacancy(cpu, &[], |vacancy, _| {
            let pmu = vacancy.site.pmu;
            if !(0..4).map(Counter::General).all(|counter| pmu.has(counter) && vacancy.is_free(counter)) {
                return Prelude::default();
            }
            let (claims, writes) = reset_sequence(pmu, |msr| vacancy.survey.get(msr));
            Prelude { claims, writes }
        })
    }
}

/// `IA32_MPERF` counts what fixed counter 2 does, in both modes, and nobody can take it.
fn fall_back_on_mperf(vacancy: &Vacancy<'_>, held: &mut Held) {
    let pmu = vacancy.site.pmu;
    let [part] = &held.parts[..] else { return };
    let Encoded { user, kernel, bits, .. } = part.event;
    let is_reference = pmu.fixed_counter(&part.event) == Some(Counter::Fixed(2)) && user && kernel && !bits.any_thread;
    // Knights Landing's and Knights Mill's ticks once in 1,024 cycles, as turbostat knows.
    let is_coarse = pmu.identity.is_intel() && matches!((pmu.identity.family, pmu.identity.model), (6, 0x57 | 0x85));
    if is_reference && pmu.identity.advertised.has_mperf && !is_coarse && vacancy.routes(&part.event).is_empty() {
        (held.nature, held.parts) = (Nature::Mperf(0), Vec::new());
    }
}

fn take_places(vacancy: &Vacancy<'_>, owners: &Owners, events: &mut [&mut Held], schedule: &Schedule) -> Vec<Notice> {
    let mut notices = Vec::new();
    for (held, (turn, routes)) in events.iter_mut().zip(&schedule.0) {
        let at_once = schedule.0.iter().filter(|(other, _)| other.is_none() || other == turn);
        let company: Vec<Counter> = at_once.flat_map(|(_, routes)| routes).map(|route| route.counter).collect();
        (held.turn, held.broken) = (*turn, false);
        for (part, route) in held.parts.iter_mut().zip(routes) {
            part.claim = Some(vacancy.claim(route, &company));
            let fixed = vacancy.site.pmu.fixed_counter(&part.event).filter(|_| !part.event.raw);
            if let Some(counter) = fixed.filter(|&fixed| fixed != route.counter && !vacancy.is_free(fixed)) {
                let owner = owners.of(vacancy.site, vacancy.survey, counter);
                notices.push(Notice::FixedCounterTaken { event: held.name.clone(), counter, owner });
            }
        }
    }
    notices
}
