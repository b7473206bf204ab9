//! Sampling on counter overflow: the kernel's records, as they come out of its ring buffers.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use nix::errno::Errno;
use perf_event_open_sys::bindings as abi;

use super::Target;
use super::config::has_precise_sampling;
use super::execs::{ExecLog, recording, task_records};
use super::open::{choose_sides, is_forbidden, open_event, pmu_counts, refusal};
use super::plan::{Plan, sets};
use super::precision::{has_kernel_alias, is_listed, prefer_precise};
use super::rings::{self, Ring, Writers, for_live_tasks};
use super::threads::attach_to_all;
use crate::backend::gaps::Gaps;
use crate::backend::{Gap, Notice, require_pmu};
use crate::cpu::{Cpu, CpuSet, Processor, select_cpus};
use crate::error::{Absence, Error, Result, errno};
use crate::event::{Event, EventError, KernelEvent, Kind};
use crate::machine::Machine;
use crate::sys::Linux;
use crate::sys::perf_event::{Attributes, PerfEvent};

const RING_PAGES: usize = 256;
const TASK_RING_PAGES: usize = 32;
/// perf's `pp`: the address is that of the very instruction. At 1 it is the next one's.
const NO_SKID: u64 = 2;

/// How often to take a sample.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rate {
    /// Once in so many events.
    Period(u64),
    /// So many times a second; the kernel adapts the period.
    Frequency(u64),
}

/// What to put in samples, and how often.
#[derive(Clone, Copy, Debug)]
pub struct Sampling {
    /// How often.
    pub rate: Rate,
    /// Whether a sample has a call stack.
    pub stacks: bool,
}

/// Events that are being sampled.
///
/// A sample record holds the address, the process and thread, the time, under [`Rate::Frequency`]
/// the period, and if asked for the call stack. Every other record ends with the time.
pub struct Sampler {
    /// Each with its event, or `None` for the task records.
    rings: Vec<(Option<usize>, Ring)>,
    /// The events' names, with `:u` added where the kernel allowed only user mode.
    pub names: Vec<String>,
    /// For each event, whether the CPU records the very instruction.
    pub precise: Vec<bool>,
    /// What the user should be told.
    pub notices: Vec<Notice>,
    execs: ExecLog,
    gaps: Gaps,
    record: Vec<u8>,
}

fn attributes(term: &KernelEvent, Sampling { rate, stacks }: Sampling, target: &Target) -> Attributes {
    let mut attributes = recording(term, target);
    let (Rate::Period(number) | Rate::Frequency(number)) = rate;
    attributes.__bindgen_anon_1.sample_period = number;
    // With a fixed period, asking for it would make a software event sample every occurrence.
    if matches!(rate, Rate::Frequency(_)) {
        attributes.set_freq(1);
        attributes.sample_type |= u64::from(abi::PERF_SAMPLE_PERIOD);
    }
    attributes.sample_type |= if stacks { abi::PERF_SAMPLE_CALLCHAIN.into() } else { 0 };
    attributes
}

/// Opens with as much of the wanted precision as the CPU has, and without what the kernel lacks.
fn open_best(attributes: &mut Attributes, task: Option<i32>, cpu: Cpu) -> io::Result<PerfEvent> {
    let (wanted, times) = (*attributes, attributes.read_format & !u64::from(abi::PERF_FORMAT_LOST));
    let mut outcome = Err(Errno::EINVAL.into());
    for read_format in [times | u64::from(abi::PERF_FORMAT_LOST), times] {
        for precise in (0..=wanted.precise_ip()).rev() {
            // AMD's IBS, and the PMUs that sysfs lists, cannot leave out guests.
            for exclude_guest in [wanted.exclude_guest(), 0] {
                attributes.read_format = read_format;
                attributes.set_precise_ip(precise);
                attributes.set_exclude_guest(exclude_guest);
                outcome = open_event(attributes, task, Some(cpu), None);
                if outcome.as_ref().map_or_else(|error| errno(error) == Errno::ESRCH, |_| true) {
                    return outcome;
                }
            }
        }
    }
    outcome
}

/// What is to be opened.
struct Order<'a> {
    plan: &'a Plan,
    events: &'a [Event],
    cpus: &'a CpuSet,
    target: &'a Target,
    sampling: Sampling,
}

/// Descriptors that have no rings yet.
#[derive(Default)]
struct Opened {
    writers: Vec<(Option<usize>, Writers)>,
    precise: Vec<bool>,
    notices: Vec<Notice>,
}

impl Order<'_> {
    /// The attributes of an event's terms on one core type, and whether they have a precise form.
    fn terms(&self, event: usize, kind: usize, terms: &[KernelEvent]) -> (Vec<Attributes>, bool) {
        let (wanted, pmu) = (&self.plan.events[event], &self.plan.processor.pmus()[kind]);
        let is_precise = |term| is_listed(pmu, term) || wanted.intent.is_precise && has_kernel_alias(pmu, term);
        let is_precise = self.events[event].on(kind).is_ok_and(|terms| terms.iter().all(is_precise));
        let describe = |term| {
            let mut attributes = attributes(term, self.sampling, self.target);
            choose_sides(&mut attributes, wanted);
            attributes.set_precise_ip(if wanted.is_hardware && (is_precise || wanted.intent.is_precise) {
                NO_SKID
            } else {
                0
            });
            attributes
        };
        (terms.iter().map(describe).collect(), is_precise)
    }

    fn open_event(&self, event: usize, tasks: &[Option<i32>], opened: &mut Opened) -> Result<()> {
        let (wanted, name) = (&self.plan.events[event], &self.plan.names[event]);
        let refused = |cause: io::Error| match errno(&cause) {
            Errno::EOPNOTSUPP if wanted.is_hardware => Absence::NoInterrupt.into(),
            _ => Error::PerfRefused { name: name.clone(), cause },
        };
        let mut obstacle = Some("it does not belong to one CPU, so it has no instruction to sample");
        let (mut precise, mut may_never_fire) = (true, false);
        for (kind, terms) in wanted.terms.iter().enumerate().filter(|_| wanted.only_on.is_none()) {
            let is_here = |cpu: &Cpu| wanted.terms.len() == 1 || self.plan.processor.core_type_of(*cpu) == Some(kind);
            let cpus: Vec<Cpu> = self.cpus.iter().filter(is_here).collect();
            let (mut terms, has_precise_form) = match terms {
                _ if cpus.is_empty() => continue,
                Ok(terms) => self.terms(event, kind, terms),
                Err(reason) => {
                    obstacle = obstacle.and(Some(*reason));
                    opened.notices.push(Notice::Unsupported { event: name.clone(), reason });
                    continue;
                }
            };
            for cpu in cpus {
                // A ring for each term, since the kernel may give them different turns.
                for term in &mut terms {
                    let descriptors = for_live_tasks(tasks, |&task| open_best(term, task, cpu)).map_err(refused)?;
                    opened.writers.push((Some(event), Writers { cpu, descriptors, most_pages: RING_PAGES }));
                }
            }
            precise &= !wanted.is_hardware || has_precise_form && terms.iter().all(|term| term.precise_ip() >= NO_SKID);
            may_never_fire |= !has_precise_form && terms.iter().any(|term| term.precise_ip() > 0);
            obstacle = None;
        }
        if let Some(reason) = obstacle {
            return Err(Error::Event { name: name.clone(), cause: EventError::Unusable(reason.to_owned()) });
        }
        opened.precise.push(precise);
        opened.notices.extend(may_never_fire.then(|| Notice::MayNeverFire { event: name.clone() }));
        Ok(())
    }

    fn open_on(&self, tasks: &[Option<i32>]) -> Result<Opened> {
        let mut opened = Opened::default();
        let mut records = task_records(self.target);
        for cpu in self.cpus.iter() {
            let descriptors = for_live_tasks(tasks, |&task| open_best(&mut records, task, cpu))
                .map_err(|cause| Error::PerfRefused { name: "task records".to_owned(), cause })?;
            opened.writers.push((None, Writers { cpu, descriptors, most_pages: TASK_RING_PAGES }));
        }
        (0..self.events.len()).try_for_each(|event| self.open_event(event, tasks, &mut opened))?;
        opened.writers.retain(|(_, writers)| !writers.descriptors.is_empty());
        Ok(opened)
    }

    fn start(&self) -> Result<Sampler> {
        let (opened, is_whole) = match self.target {
            Target::Cpus(_) => (self.open_on(&[None])?, true),
            Target::Commands => (self.open_on(&[Some(0)])?, true),
            Target::Processes(pids) => {
                attach_to_all(pids, |threads| self.open_on(&threads.iter().copied().map(Some).collect::<Vec<_>>()))?
            }
        };
        let Opened { writers, precise, mut notices } = opened;
        let names = self.plan.names.clone();
        let refused = |cause| Error::PerfRefused { name: names.join(","), cause };
        let (events, writers): (Vec<_>, Vec<_>) = writers.into_iter().unzip();
        let rings = rings::map(writers).map_err(refused)?;
        let descriptors = rings.iter().flat_map(|ring| &ring.descriptors);
        descriptors.filter(|_| *self.target != Target::Commands).try_for_each(PerfEvent::enable).map_err(refused)?;
        notices.dedup();
        let (execs, record) = Default::default();
        let machine: Arc<dyn Machine> = Arc::new(Linux::untouched());
        // Tasks may move to any CPU that comes online.
        let is_everywhere = select_cpus(&*machine, None)?.without(self.cpus).is_empty();
        let mut gaps = if is_everywhere { Gaps::of_machine(&machine, self.cpus) } else { Gaps::default() };
        if !is_whole {
            gaps.add(Gap::MissedThreads);
        }
        Ok(Sampler { rings: events.into_iter().zip(rings).collect(), names, precise, notices, execs, gaps, record })
    }
}

impl Sampler {
    /// Starts sampling `events`, which must all fit the counters. A portable name becomes a precise
    /// event where the CPU has one of the same meaning.
    pub fn open(
        machine: &dyn Machine,
        processor: &Processor,
        events: &[Event],
        target: &Target,
        sampling: Sampling,
    ) -> Result<Sampler> {
        if events.iter().any(|event| matches!(event.kind, Kind::Hardware(_))) {
            require_pmu(machine, processor)?;
            if !pmu_counts(machine) {
                return Err(Absence::NeverCounts.into());
            }
        }
        let (mut events, mut notices) = (events.to_vec(), Vec::new());
        if has_precise_sampling() {
            events.iter_mut().for_each(|event| *event = prefer_precise(processor, event, &mut notices));
        }
        if let Some(second_set) = sets(machine, processor, &events, &[]).get(1) {
            return Err(Error::NoFreeCounter(events[second_set[0]].name.clone()));
        }
        let mut plan = Plan::new(machine, processor, &events, &[], target, &mut Vec::new());
        let is_cpu_wide = matches!(target, Target::Cpus(_));
        let cpus = match target {
            Target::Cpus(cpus) => cpus.clone(),
            _ => machine.online_cpus().map_err(Error::CpuList)?,
        };
        let start = |plan: &Plan| Order { plan, events: &events, cpus: &cpus, target, sampling }.start();
        let opened = match start(&plan) {
            Err(error) if is_forbidden(&error) && !is_cpu_wide && plan.keep_to_user_mode() => {
                notices.push(Notice::UserModeOnly);
                start(&plan)
            }
            opened => opened,
        };
        let mut sampler = opened.map_err(|error| refusal(machine, error, if is_cpu_wide { 0 } else { 2 }))?;
        sampler.notices.splice(..0, notices);
        Ok(sampler)
    }

    /// Hands each waiting record, header included, to `take`, with its event; `None` is a record of
    /// a task or a mapping. Records of different CPUs and events are not in order of time.
    pub fn drain<E>(
        &mut self,
        mut take: impl FnMut(Option<usize>, &[u8]) -> std::result::Result<(), E>,
    ) -> std::result::Result<(), E> {
        self.drain_by_cpu(|_, event, record| take(event, record))
    }

    /// As [`Self::drain`], with each record's CPU.
    pub fn drain_by_cpu<E>(
        &mut self,
        mut take: impl FnMut(Cpu, Option<usize>, &[u8]) -> std::result::Result<(), E>,
    ) -> std::result::Result<(), E> {
        for (event, ring) in &mut self.rings {
            for record in ring.take(&mut self.record) {
                if event.is_none() {
                    self.execs.add(record);
                }
                take(ring.cpu, *event, record)?;
            }
        }
        self.execs.end_pass(&mut self.gaps);
        self.gaps.look();
        Ok(())
    }

    /// What has dropped out of the samples, each thing once. It is found by the second drain after it.
    pub fn take_gaps(&mut self) -> Vec<Notice> {
        self.gaps.take_notices().collect()
    }

    fn rings_of(&self, event: Option<usize>) -> impl Iterator<Item = &Ring> {
        self.rings.iter().filter(move |(own, _)| *own == event).map(|(_, ring)| ring)
    }

    /// How many records of `event` the kernel had no room for. Kernels before 6.0 give 0.
    pub fn lost(&self, event: Option<usize>) -> u64 {
        let descriptors = self.rings_of(event).flat_map(|ring| &ring.descriptors);
        descriptors.filter_map(|descriptor| descriptor.read::<4>().ok()?).map(|[.., lost]| lost).sum()
    }

    /// The share of the time during which `event` had a counter. Two precise events may need the
    /// same one, and another tool may hold the rest.
    pub fn coverage(&self, event: usize) -> f64 {
        // An event's enabled time includes what its task spent on other CPUs. The task records need
        // no counter, so their running time is the time that was spent on this one.
        let running = |ring: &Ring| -> f64 {
            let time = |descriptor: &PerfEvent| descriptor.read_first::<3>().map(|[_, _, running]| running as f64);
            ring.descriptors.iter().filter_map(time).sum()
        };
        let spent: HashMap<Cpu, f64> = self.rings_of(None).map(|ring| (ring.cpu, running(ring))).collect();
        let times = self.rings_of(Some(event)).filter_map(|ring| Some((running(ring), spent.get(&ring.cpu)?)));
        let (had, spent) = times.fold((0.0, 0.0), |(had, all), (running, spent)| (had + running, all + spent));
        if had < spent { had / spent } else { 1.0 }
    }
}
