//! Opens a plan's events, and says why the kernel refuses one.

use std::collections::HashMap;
use std::io;
use std::time::Instant;

use nix::errno::Errno;
use perf_event_open_sys::bindings as abi;

use super::execs::ExecWatch;
use super::plan::{Plan, Wanted};
use super::threads::{Threads, attach_to_all};
use super::{Descriptor, PerfCounters, Slot, Target};
use crate::backend::gaps::Gaps;
use crate::backend::{Counters, Gap, Notice, require_kernel_pmu};
use crate::cpu::{Cpu, Processor};
use crate::error::{Denial, Error, Result, errno};
use crate::event::{Event, KernelEvent, Kind};
use crate::machine::{Machine, Setting};
use crate::snapshot::State;
use crate::sys::perf_event::{Attributes, PerfEvent, attributes};
use crate::sys::with_more_descriptors;

/// Where one set of descriptors is attached.
#[derive(Clone, Copy)]
enum Anchor {
    Cpu(Cpu),
    Task(i32),
    Commands,
}

impl Anchor {
    fn reaches(self, term: &KernelEvent) -> bool {
        match (self, &term.cpus) {
            (Anchor::Cpu(cpu), Some(cpus)) => cpus.contains(cpu),
            _ => true,
        }
    }
}

pub(crate) fn attributes_of(event: &KernelEvent) -> Attributes {
    let mut attributes = attributes(event.pmu_type, event.config);
    attributes.read_format = (abi::PERF_FORMAT_TOTAL_TIME_ENABLED | abi::PERF_FORMAT_TOTAL_TIME_RUNNING).into();
    attributes.set_exclude_user((!event.user).into());
    attributes.set_exclude_kernel((!event.kernel).into());
    attributes
}

pub(crate) fn is_forbidden(error: &Error) -> bool {
    matches!(error, Error::PerfRefused { cause, .. } if matches!(errno(cause), Errno::EACCES | Errno::EPERM | Errno::ENOSYS))
}

/// Turns a refusal into its cause, given the highest `perf_event_paranoid` that allows the request.
pub(crate) fn refusal(machine: &dyn Machine, error: Error, needed: i32) -> Error {
    if !is_forbidden(&error) {
        return error;
    }
    match machine.setting(Setting::PerfEventParanoid).and_then(|level| level.parse().ok()) {
        Some(level) if level > needed => Denial::Paranoid { level, needed }.into(),
        _ => Denial::PerfBlocked.into(),
    }
}

/// Keeps an event to the host or to its guests, if its modifiers say.
pub(super) fn choose_sides(attributes: &mut Attributes, wanted: &Wanted) {
    if let Some((host, guests)) = wanted.intent.sides {
        attributes.set_exclude_host((!host).into());
        attributes.set_exclude_guest((!guests).into());
    }
}

fn open_term(wanted: &Wanted, term: &KernelEvent, anchor: Anchor, leader: Option<&PerfEvent>) -> io::Result<PerfEvent> {
    let mut attributes = attributes_of(term);
    choose_sides(&mut attributes, wanted);
    attributes.set_disabled(leader.is_none().into());
    let (task, cpu) = match anchor {
        Anchor::Cpu(cpu) => (None, Some(cpu)),
        Anchor::Task(task) => (Some(task), None),
        // This thread's own event stays disabled. Each child gets a copy, which its exec enables.
        Anchor::Commands => (Some(0), None),
    };
    attributes.set_inherit(task.is_some().into());
    attributes.set_enable_on_exec((matches!(anchor, Anchor::Commands) && leader.is_none()).into());
    open_event(&attributes, task, cpu, leader)
}

/// Opens an event, and raises the limit on descriptors if that is in the way.
pub(crate) fn open_event(
    attributes: &Attributes,
    task: Option<i32>,
    cpu: Option<Cpu>,
    leader: Option<&PerfEvent>,
) -> io::Result<PerfEvent> {
    with_more_descriptors(|| PerfEvent::open(attributes, task, cpu, leader))
}

impl Plan {
    pub(super) fn open_cpu(&self, cpu: Cpu, notices: &mut Vec<Notice>) -> Result<Vec<Slot>> {
        let counts_here =
            |&event: &usize| self.events[event].only_on.as_ref().is_none_or(|(cpus, _)| cpus.contains(&cpu));
        let mut slots: Vec<Slot> =
            (0..self.events.len()).filter(counts_here).map(|event| self.slot(Some(cpu), event)).collect();
        self.attach(Anchor::Cpu(cpu), &mut slots, notices)?;
        Ok(slots)
    }

    fn slot(&self, cpu: Option<Cpu>, event: usize) -> Slot {
        let condition = if self.events[event].is_hardware { self.hardware } else { State::Ok };
        Slot { cpu, event, descriptors: Vec::new(), condition }
    }

    /// Opens and starts each slot's descriptors for one CPU or task.
    fn attach(&self, anchor: Anchor, slots: &mut [Slot], notices: &mut Vec<Notice>) -> Result<()> {
        // The first descriptor of a group leads it: its slot, and its core type's position there.
        let mut leaders: HashMap<(usize, u32), (usize, usize)> = HashMap::new();
        let mut opened: Vec<Vec<Vec<Descriptor>>> = Vec::new();
        for (at, slot) in slots.iter_mut().enumerate() {
            let wanted = &self.events[slot.event];
            let refused = |cause| Error::PerfRefused { name: self.names[slot.event].clone(), cause };
            let core_types = match anchor {
                Anchor::Cpu(cpu) if wanted.is_hardware => {
                    std::slice::from_ref(&wanted.terms[self.processor.core_type_of(cpu).ok_or(Error::Offline(cpu))?])
                }
                _ => &wanted.terms[..],
            };
            opened.push(Vec::new());
            let mut missing = None;
            for terms in core_types {
                let mut descriptors: Vec<Descriptor> = Vec::new();
                let attempt = terms.as_ref().map_err(|reason| *reason).map(|terms| {
                    terms.iter().filter(|term| anchor.reaches(term)).try_for_each(|term| {
                        let key = (wanted.group, term.pmu_type);
                        let earlier = leaders.get(&key).map(|&(slot, core_type)| &opened[slot][core_type][0].event);
                        let own = descriptors.first().filter(|_| wanted.is_hardware).map(|first| &first.event);
                        let leader = earlier.or(own).filter(|_| !wanted.is_split);
                        let event = match open_term(wanted, term, anchor, leader) {
                            // The kernel knows of a limit that our tables lack, so it takes a turn of its own.
                            Err(cause) if leader.is_some() && errno(&cause) == Errno::EINVAL => {
                                open_term(wanted, term, anchor, None)
                            }
                            opened => opened,
                        }?;
                        descriptors.push(Descriptor { event, last: [0; 3] });
                        Ok(())
                    })
                });
                match attempt {
                    Ok(Ok(())) => {
                        let pmu_type = terms.iter().flatten().next().map_or(0, |term| term.pmu_type);
                        leaders.entry((wanted.group, pmu_type)).or_insert((at, opened[at].len()));
                        opened[at].push(descriptors);
                    }
                    Ok(Err(cause)) if matches!(errno(&cause), Errno::ENOENT | Errno::EOPNOTSUPP | Errno::EINVAL) => {
                        missing = Some("the kernel does not offer it");
                    }
                    Ok(Err(cause)) => return Err(refused(cause)),
                    Err(reason) => missing = Some(reason),
                }
            }
            if let Some(reason) = missing {
                slot.condition =
                    slot.condition.max(if opened[at].is_empty() { State::Unsupported } else { State::AtLeast });
                let notice = Notice::Unsupported { event: self.names[slot.event].clone(), reason };
                let is_elsewhere = wanted.terms.iter().any(|terms| terms.is_ok()) && wanted.terms.len() > 1;
                if !is_elsewhere && !notices.contains(&notice) {
                    notices.push(notice);
                }
            }
        }
        for (slot, descriptors) in slots.iter_mut().zip(opened).filter(|(_, descriptors)| !descriptors.is_empty()) {
            // Enabling a group's member that is enabled already changes nothing.
            for descriptor in descriptors.iter().flatten().filter(|_| !matches!(anchor, Anchor::Commands)) {
                descriptor
                    .event
                    .enable()
                    .map_err(|cause| Error::PerfRefused { name: self.names[slot.event].clone(), cause })?;
            }
            slot.descriptors.push(descriptors);
        }
        Ok(())
    }

    fn open_tasks(&self, anchors: impl Iterator<Item = Anchor>, notices: &mut Vec<Notice>) -> Result<Vec<Slot>> {
        let mut slots: Vec<Slot> = (0..self.events.len()).map(|event| self.slot(None, event)).collect();
        for anchor in anchors {
            match self.attach(anchor, &mut slots, notices) {
                // The thread has ended since it was listed.
                Err(Error::PerfRefused { cause, .. }) if errno(&cause) == Errno::ESRCH => {}
                attached => attached?,
            }
        }
        Ok(slots)
    }

    fn open(&self, target: &Target, gaps: &mut Gaps, notices: &mut Vec<Notice>) -> Result<Vec<Slot>> {
        match target {
            Target::Cpus(cpus) => cpus.iter().try_fold(Vec::new(), |mut slots, cpu| {
                slots.extend(self.open_cpu(cpu, notices)?);
                Ok(slots)
            }),
            Target::Commands => self.open_tasks([Anchor::Commands].into_iter(), notices),
            Target::Processes(pids) => {
                let attach = |threads: &Threads| self.open_tasks(threads.iter().copied().map(Anchor::Task), notices);
                let (slots, is_whole) = attach_to_all(pids, attach)?;
                if !is_whole {
                    gaps.add(Gap::MissedThreads);
                }
                Ok(slots)
            }
        }
    }

    /// Under a hypervisor, how many counters are real if that is fewer than the events may take.
    fn backed_counters(&self, machine: &dyn Machine) -> Option<usize> {
        let pmu = self.processor.pmus().first().filter(|pmu| pmu.identity.hypervisor && pmu.layout().is_amd())?;
        let of_hardware = self.events.iter().filter(|wanted| wanted.is_hardware && wanted.only_on.is_none());
        let terms: usize = of_hardware.filter_map(|wanted| wanted.terms[0].as_ref().ok()).map(Vec::len).sum();
        let tried = terms.min(pmu.general_counters() as usize);
        let dead = dead_counters(machine, Some(tried).filter(|&tried| tried > 1)?);
        (0 < dead && dead < tried).then_some(tried - dead)
    }
}

/// Counts a short loop with `events` events at once. Returns how many ran and counted nothing.
fn dead_counters(machine: &dyn Machine, events: usize) -> usize {
    let instructions = KernelEvent::new(abi::PERF_TYPE_HARDWARE, abi::PERF_COUNT_HW_INSTRUCTIONS.into());
    let mut attributes = attributes_of(&KernelEvent { kernel: false, ..instructions });
    attributes.set_exclude_guest(1);
    let open = |_| PerfEvent::open(&attributes, Some(0), None, None).ok();
    let events: Vec<PerfEvent> = (0..events).filter_map(open).filter(|event| event.enable().is_ok()).collect();
    machine.run_loop(100);
    events.iter().filter(|event| matches!(event.read::<3>(), Ok(Some([0, _, running])) if running > 0)).count()
}

/// Whether the PMU counts a short loop, or at least does not prove that it cannot.
pub(crate) fn pmu_counts(machine: &dyn Machine) -> bool {
    dead_counters(machine, 1) == 0
}

impl PerfCounters {
    /// Starts counting `events`. If they outnumber the counters, the kernel rotates them, each of
    /// the `bundles` together where it fits.
    pub fn open(
        machine: &dyn Machine,
        processor: &Processor,
        events: &[Event],
        bundles: &[Vec<usize>],
        target: &Target,
    ) -> Result<PerfCounters> {
        let is_hardware = |event: &Event| matches!(event.kind, Kind::Hardware(_));
        let needs_pmu = events.iter().all(|event| !matches!(event.kind, Kind::Kernel(_)))
            && events.iter().any(|event| event.kind != Kind::Tsc);
        if needs_pmu {
            require_kernel_pmu(machine, processor)?;
        }
        let mut notices = Vec::new();
        let mut plan = Plan::new(machine, processor, events, bundles, target, &mut notices);
        // A command's own counts usually settle the question, and this thread's counters stay free.
        let doubts_pmu = *target == Target::Commands;
        if !doubts_pmu && events.iter().any(is_hardware) && machine.kernel_has_pmu() && !pmu_counts(machine) {
            plan.hardware = State::NotCounting;
            notices.push(Notice::NotCounting);
        }
        let is_cpu_wide = matches!(target, Target::Cpus(_));
        let (mut gaps, mut of_opening) = (Gaps::default(), Vec::new());
        plan.backed_counters(machine).into_iter().for_each(|backed| gaps.add(Gap::Unbacked(backed)));
        let slots = match plan.open(target, &mut gaps, &mut of_opening) {
            Err(error) if is_forbidden(&error) && !is_cpu_wide && plan.keep_to_user_mode() => {
                if plan.events.iter().all(|wanted| wanted.terms.iter().all(|terms| terms.is_err())) {
                    return Err(refusal(machine, error, 1));
                }
                of_opening = vec![Notice::UserModeOnly];
                plan.open(target, &mut gaps, &mut of_opening)
            }
            opened => opened,
        };
        let slots = slots.map_err(|error| refusal(machine, error, if is_cpu_wide { 0 } else { 2 }))?;
        notices.append(&mut of_opening);
        let execs = ExecWatch::open(machine, target).unwrap_or_else(|_| {
            notices.push(Notice::ExecsUnchecked);
            None
        });
        let now = Instant::now();
        let mut counters =
            PerfCounters { plan, slots, notices, gaps, execs, doubts_pmu, started: now, sampled: (now, now) };
        if is_cpu_wide {
            // The CPUs were started one after another.
            counters.sample()?;
            counters.started = counters.sampled.0;
        }
        Ok(counters)
    }
}
