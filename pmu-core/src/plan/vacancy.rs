//! Which routes are open on one CPU, and the claims that taking them makes.

use std::collections::BTreeMap;

use event_tables::{Extra, Quirk, Unit};

use super::assign::Route;
use super::claim::{Change, Claim, Role};
use super::ledger::{Ledger, Site};
use crate::pmu::{Counter, ENABLE, Encoded, Field, INTERRUPT, KERNEL, Layout, MERGE_SELECT, Pmu, USER};

/// The control registers of one CPU, as read at one moment.
#[derive(Clone, Debug, Default)]
pub(crate) struct Survey(pub BTreeMap<u32, u64>);

impl Survey {
    /// The registers that planning `events` looks at.
    pub fn addresses<'a>(pmu: &Pmu, events: impl Iterator<Item = &'a Encoded>) -> Vec<u32> {
        let mut units = vec![Unit::Core];
        let mut addresses = Vec::new();
        for event in events {
            units.push(event.bits.unit);
            addresses.extend(Route::all(pmu, event, 0).iter().filter_map(|route| Some(route.extra?.msr)));
        }
        units.sort_unstable();
        units.dedup();
        for wiring in units.into_iter().flat_map(|unit| pmu.counters_of(unit)).map(|counter| pmu.wiring(counter)) {
            addresses.push(wiring.control.msr);
            addresses.extend(wiring.enable.map(|field| field.msr));
        }
        addresses.sort_unstable();
        addresses.dedup();
        addresses
    }

    pub fn get(&self, msr: u32) -> u64 {
        self.0.get(&msr).copied().unwrap_or(0)
    }

    /// Shows the registers as they will be once `claim` is released.
    pub fn forget(&mut self, claim: &Claim) {
        for change in &claim.changes {
            if let Some(value) = self.0.get_mut(&change.field.msr).filter(|value| change.holds(**value)) {
                *value = *value & !change.field.mask | change.old;
            }
        }
    }

    pub fn is_busy(&self, pmu: &Pmu, counter: Counter) -> bool {
        pmu.is_busy(counter, |msr| self.get(msr))
    }

    /// The general counters in use, each with its control register.
    pub fn busy_selects<'a>(&'a self, pmu: &'a Pmu) -> impl Iterator<Item = (u8, u64)> + 'a {
        pmu.counters_of(Unit::Core).into_iter().filter_map(move |counter| match counter {
            Counter::General(n) if self.is_busy(pmu, counter) => Some((n, self.get(pmu.wiring(counter).control.msr))),
            _ => None,
        })
    }
}

/// What is free on one CPU.
pub(crate) struct Vacancy<'a> {
    pub site: Site<'a>,
    pub survey: &'a Survey,
    pub ledger: &'a Ledger,
    /// The CPU's rank among its core's threads.
    pub thread: u8,
    /// The SMT sibling's registers, where they matter.
    pub sibling: Option<&'a Survey>,
    /// Whether the sibling is to count the same events, and they compete with this thread's.
    pub keeps_to_half: bool,
    /// How the two then share the counters, where memory events leak between them.
    pub split: Split,
}

/// How SMT siblings that count the same events keep a leaking one from facing a counter in use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Split {
    /// Each thread has two of the four counters.
    Halves,
    /// Each thread has one of these to itself, for leaking events, and both use the other two.
    OneEach([u8; 2]),
}

impl Split {
    /// The better split for these terms. It must be the same for both threads.
    pub fn of(pmu: &Pmu, terms: &[Encoded]) -> Split {
        let counters = |term: &Encoded| {
            let routes = Route::all(pmu, term, 0).into_iter();
            routes.fold(0u32, |all, route| match route.counter {
                Counter::General(n @ ..4) => all | 1 << n,
                _ => all,
            })
        };
        let is_in_one_half = |counters: &u32| *counters != 0 && (counters & 0b11 == 0 || counters & 0b1100 == 0);
        let needed = terms.iter().map(counters).filter(is_in_one_half).fold(0, |all, counters| all | counters);
        let leaking = terms.iter().filter(|term| pmu.leaks_to_sibling(term)).count();
        let mut spare = (0..4).filter(|n| needed >> n & 1 == 0);
        match (spare.next(), spare.next()) {
            (Some(first), Some(second)) if needed != 0 || leaking < 2 => Split::OneEach([first, second]),
            _ => Split::Halves,
        }
    }

    fn allows(self, thread: u8, counter: u8, leaks: bool) -> bool {
        let thread = usize::from(thread);
        match self {
            Split::Halves => usize::from(counter / 2) == thread,
            Split::OneEach(own) if leaks => counter == own[thread],
            Split::OneEach(own) => counter != own[1 - thread],
        }
    }
}

impl Vacancy<'_> {
    pub fn is_free(&self, counter: Counter) -> bool {
        let pmu = self.site.pmu;
        !self.survey.is_busy(pmu, counter) && !self.is_claimed(counter) && !self.ledger.unbacked.contains(&counter)
    }

    fn is_claimed(&self, counter: Counter) -> bool {
        self.ledger.holds(self.site.scope(self.site.pmu.sharing(counter)), counter)
    }

    pub fn routes(&self, event: &Encoded) -> Vec<Route> {
        let mut routes = Route::all(self.site.pmu, event, self.thread);
        let running = routes.iter().copied().find(|route| self.runs_already(route));
        routes.retain(|route| self.is_open(route));
        if routes.is_empty() { running.into_iter().collect() } else { routes }
    }

    /// Whether firmware has a fixed counter count just this. perf's counters, which it moves and
    /// reloads, never match: they have the interrupt bit.
    fn runs_already(&self, route: &Route) -> bool {
        let (pmu, field) = (self.site.pmu, self.site.pmu.wiring(route.counter).control);
        matches!(route.counter, Counter::Fixed(_))
            && self.survey.get(field.msr) & field.mask == pmu.control(route.counter, &route.event)
            && !self.is_claimed(route.counter)
    }

    fn is_open(&self, route: &Route) -> bool {
        let pmu = self.site.pmu;
        let node = self.site.slot_scope(route.counter, pmu.select(&route.event));
        route.counters().all(|counter| self.is_free(counter))
            && node.is_none_or(|node| !self.ledger.holds(node, route.counter))
            && route.extra.is_none_or(|extra| self.extra_is_free(route, extra))
            && !(route.event.bits.alone && self.survey.busy_selects(pmu).next().is_some())
            && !(matches!(route.counter, Counter::General(_)) && self.ledger.monopolised.contains(&self.site.cpu))
            && self.suits_sibling(route)
    }

    fn extra_is_free(&self, route: &Route, extra: Extra) -> bool {
        const FRONT_END_EVENT: u16 = 0xc6;
        let pmu = self.site.pmu;
        let bits = &route.event.bits;
        let uses_it = |(n, control): (u8, u64)| {
            if pmu.layout() == Layout::NetBurst {
                return pmu.escr_counters(extra.msr) >> n & 1 == 1 && control >> 13 & 7 == u64::from(bits.escr_select);
            }
            let theirs = pmu.fields(Unit::Core, control).bits;
            (theirs.code, theirs.umask) == (bits.code, bits.umask)
                || extra.msr == 0x3f7 && theirs.code == FRONT_END_EVENT
        };
        let mut surveys = std::iter::once(self.survey).chain(self.sibling.filter(|_| pmu.shares_extra_registers()));
        let allowed = self.ledger.allows_extra(&self.site, extra.msr, extra.value);
        allowed.unwrap_or_else(|| !surveys.any(|survey| survey.busy_selects(pmu).any(uses_it)))
    }

    fn suits_sibling(&self, route: &Route) -> bool {
        let pmu = self.site.pmu;
        let (Counter::General(n), Some(sibling)) = (route.counter, self.sibling) else { return true };
        if pmu.layout() == Layout::NetBurst {
            // Each thread keeps to its own ESCR of a pair, so that both can count the same events.
            let [first, second] = route.event.bits.escrs;
            let has_pair = second != 0 && second != first;
            return !(self.keeps_to_half && has_pair)
                || route.extra.is_some_and(|escr| escr.msr & 1 == u32::from(self.thread));
        }
        if !pmu.has_quirk(Quirk::SmtMemoryLeak) {
            return true;
        }
        if self.keeps_to_half && !self.split.allows(self.thread, n, pmu.leaks_to_sibling(&route.event)) {
            return false;
        }
        let leaks = |select| pmu.leaks_to_sibling(&pmu.fields(Unit::Core, select));
        let facing = sibling.busy_selects(pmu).find(|&(theirs, _)| theirs == n);
        facing.is_none_or(|(_, select)| !leaks(select) && !pmu.leaks_to_sibling(&route.event))
    }

    fn change(&self, role: Role, field: Field, new: u64) -> Change {
        let now = self.survey.get(field.msr) & field.mask;
        // The claim that is released last puts back what the first one found.
        let inherited = self.ledger.original(&self.site, role, field).filter(|_| now == new);
        Change { role, field, old: inherited.unwrap_or(now), new }
    }

    /// The claim for `route`, which counts at the same time as `company`.
    pub fn claim(&self, route: &Route, company: &[Counter]) -> Claim {
        let pmu = self.site.pmu;
        let mut changes = Vec::new();
        changes.extend(route.extra.map(|extra| self.change(Role::Extra, Field::whole(extra.msr), extra.value)));
        for (counter, value) in route.counters().zip([pmu.control(route.counter, &route.event), MERGE_SELECT]) {
            let wiring = pmu.wiring(counter);
            changes.push(self.change(Role::Control(counter), wiring.control, value));
            changes.extend(wiring.enable.map(|bit| self.change(Role::Enable, bit, bit.mask)));
        }
        if pmu.layout().has_one_enable() && self.survey.get(Field::ONE_ENABLE.msr) & ENABLE == 0 {
            let other = Counter::General(u8::from(route.counter == Counter::General(0)));
            let select = pmu.wiring(other).control;
            if !company.contains(&other) && self.survey.get(select.msr) & (USER | KERNEL) != 0 {
                // It keeps its event, so that a parked select differs from one that was reset.
                let parked = self.survey.get(select.msr) & select.mask & !(USER | KERNEL | INTERRUPT);
                changes.push(self.change(Role::Parked, select, parked));
            }
        }
        Claim { counter: route.counter, changes }
    }
}
