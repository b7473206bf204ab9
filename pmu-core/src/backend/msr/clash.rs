//! Why events do not fit.

use std::fmt;

use super::journal::Held;
use super::status::{Owner, Owners};
use crate::cpu::Cpu;
use crate::hint::Hint;
use crate::plan::{Route, Vacancy};
use crate::pmu::Counter;

const RUNNING_EVENT_IS_EXCLUSIVE: &str = "an event that is counting already cannot share the general counters";
const SIBLINGS_COMPETE: &str = "SMT siblings compete for these counters";

/// Events that do not fit one CPU's free counters.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Clash {
    /// The first CPU on which they do not fit.
    cpu: Cpu,
    /// Each event, or each term of one, with the counters that have it.
    needs: Vec<(String, Vec<Counter>)>,
    /// Those of the counters that are taken.
    busy: Vec<(Counter, Owner)>,
    remarks: Vec<&'static str>,
}

impl Clash {
    pub(super) fn new(vacancy: &Vacancy<'_>, owners: &Owners, events: &[&mut Held]) -> Clash {
        let pmu = vacancy.site.pmu;
        let mut clash = Clash { cpu: vacancy.site.cpu, needs: Vec::new(), busy: Vec::new(), remarks: Vec::new() };
        for (held, part) in events.iter().flat_map(|held| held.parts.iter().map(move |part| (held, part))) {
            let routes = Route::all(pmu, &part.event, vacancy.thread);
            let mut counters: Vec<Counter> = routes.iter().map(|route| route.counter).collect();
            counters.sort_unstable();
            counters.dedup();
            clash.needs.push((held.name.clone(), counters));
            let taken = routes.iter().flat_map(Route::counters).filter(|&counter| !vacancy.is_free(counter));
            let owner = |counter| match vacancy.ledger.unbacked.contains(&counter) {
                true => Owner::Withheld("the hypervisor has no real counter behind it"),
                false => owners.of(vacancy.site, vacancy.survey, counter),
            };
            clash.busy.extend(taken.map(|counter| (counter, owner(counter))));
            let remarks = [
                (
                    routes.iter().any(|route| route.extra.is_some()),
                    "a second register holds one value, so events that need different ones clash",
                ),
                (pmu.needs_pair(&part.event), "the FLOPs event takes a pair of counters"),
                (part.event.bits.alone, "one of the events cannot share the general counters"),
                (vacancy.ledger.monopolised.contains(&clash.cpu), RUNNING_EVENT_IS_EXCLUSIVE),
                (pmu.is_northbridge_code(part.event.bits.code), "all cores of a node share its four northbridge slots"),
                (
                    vacancy.keeps_to_half || vacancy.sibling.is_some() && pmu.leaks_to_sibling(&part.event),
                    SIBLINGS_COMPETE,
                ),
            ];
            clash.remarks.extend(remarks.into_iter().filter(|(applies, _)| *applies).map(|(_, remark)| remark));
        }
        clash.busy.sort_unstable_by_key(|(counter, _)| *counter);
        clash.busy.dedup();
        clash.remarks.sort_unstable();
        clash.remarks.dedup();
        clash
    }
}

impl fmt::Display for Clash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the events do not fit the free counters of CPU {}", self.cpu)?;
        for (name, counters) in &self.needs {
            let counters: Vec<String> = counters.iter().map(Counter::to_string).collect();
            write!(f, "\n  {name} needs counter {}", counters.join(" or "))?;
        }
        for (counter, owner) in &self.busy {
            write!(f, "\n  counter {counter} is busy ({owner})")?;
        }
        self.remarks.iter().try_for_each(|remark| write!(f, "\n  {remark}"))
    }
}

impl Clash {
    /// The ways to make the events fit.
    pub(crate) fn hint(&self) -> Option<Hint> {
        let held_by = |wanted| self.busy.iter().any(|(_, owner)| *owner == wanted);
        let mut hints = Vec::new();
        if self.remarks.contains(&SIBLINGS_COMPETE) {
            hints.push(Hint::new("one-thread-per-core", "choose one thread of each core"));
        }
        if self.remarks.contains(&RUNNING_EVENT_IS_EXCLUSIVE) {
            hints.push(Hint::new("find-exclusive-event", "stop the run that counts that event"));
        }
        if held_by(Owner::Watchdog) {
            hints.push(Hint::new("stop-watchdog", "stopping the NMI watchdog frees its counter"));
        }
        if held_by(Owner::Program) {
            hints.push(Hint::new("clear-programmed", "clearing the programmed counters frees them"));
        }
        if self.needs.len() > 1 {
            hints.push(Hint::new("multiplex", "ask for fewer events, or multiplex them"));
        } else if self.busy.iter().any(|(_, owner)| owner.is_stranger()) {
            hints.push(Hint::new("end-other-tool", "end the other tool, or use the perf backend"));
        }
        Hint::all(hints)
    }
}
