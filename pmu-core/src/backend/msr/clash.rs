//! Why events do not fit.

use std::fmt;

use super::journal::Held;
use super::status::{Owner, Owners};
use crate::cpu::Cpu;
use crate::plan::{Route, Vacancy};
use crate::pmu::Counter;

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
                (
                    vacancy.ledger.monopolised.contains(&clash.cpu),
                    "an event that is counting already cannot share the general counters; see `pmuctl status`",
                ),
                (pmu.is_northbridge_code(part.event.bits.code), "all cores of a node share its four northbridge slots"),
                (
                    vacancy.keeps_to_half || vacancy.sibling.is_some() && pmu.leaks_to_sibling(&part.event),
                    "SMT siblings compete for these counters; choose one thread of each core with -C",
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
        self.remarks.iter().try_for_each(|remark| write!(f, "\n  {remark}"))?;
        let held_by = |wanted| self.busy.iter().any(|(_, owner)| *owner == wanted);
        if held_by(Owner::Watchdog) {
            f.write_str("\n  --stop-watchdog frees its counter, and brings the watchdog back afterwards")?;
        }
        if held_by(Owner::Program) {
            f.write_str("\n  `pmuctl clear` frees the counters that `program` set")?;
        }
        if self.needs.len() > 1 {
            f.write_str("\n  ask for fewer events, or let `pmuctl watch` or `pmuctl stat` count them in turns")?;
        } else if self.busy.iter().any(|(_, owner)| owner.is_stranger()) {
            f.write_str("\n  `pmuctl status` shows what the other tool counts; end it, or use --backend perf")?;
        }
        Ok(())
    }
}
