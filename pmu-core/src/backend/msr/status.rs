//! Who holds each counter.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::fmt;

use event_tables::{Encoding, Extra, Unit};

use super::driver::{Chip, Driver, Journals};
use super::registers::Registers;
use crate::cpu::{Cpu, CpuSet};
use crate::error::{Error, Result};
use crate::event::{entries, name_of};
use crate::plan::{Change, Claim, Scope, Site, Survey};
use crate::pmu::{Counter, Encoded, INTERRUPT, Layout, Pmu};

/// Who is using a counter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Owner {
    /// Nobody.
    Free,
    /// `pmuctl program`.
    Program,
    /// A running pmuctl, by process id.
    Run(u32),
    /// A pmuctl that was killed. The next run restores the counter.
    DeadRun(u32),
    /// It counts cycles with interrupts while the NMI watchdog is on.
    Watchdog,
    /// Another tool, or the firmware, where the other processes cannot be seen.
    Unknown,
    /// Nobody, but pmuctl leaves it out for this reason.
    Withheld(&'static str),
    /// It is set up as the kernel's perf events are, and processes hold such events.
    Perf {
        /// The lowest of their ids.
        pid: u32,
        /// How many others there are.
        others: usize,
    },
    /// No perf event explains it. Firmware, or a tool that writes the registers itself, does.
    Firmware,
}

impl Owner {
    /// Whether it is neither pmuctl nor the watchdog.
    pub(super) fn is_stranger(self) -> bool {
        matches!(self, Owner::Unknown | Owner::Perf { .. } | Owner::Firmware)
    }
}

impl fmt::Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Owner::Free => f.write_str("free"),
            Owner::Program => f.write_str("program"),
            Owner::Run(pid) => write!(f, "pmuctl {pid}"),
            Owner::DeadRun(pid) => write!(f, "pmuctl {pid}, which has ended"),
            Owner::Watchdog => f.write_str("probably the NMI watchdog"),
            Owner::Unknown => f.write_str("unknown"),
            Owner::Withheld(reason) => write!(f, "left out: {reason}"),
            Owner::Perf { pid, others: 0 } => write!(f, "probably the perf events of process {pid}"),
            Owner::Perf { pid, others } => write!(f, "probably the perf events of process {pid} or {others} more"),
            Owner::Firmware => f.write_str("probably firmware or a tool that writes the registers"),
        }
    }
}

/// One counter of one CPU.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CounterStatus {
    /// The CPU; for a shared counter, the lowest one asked about.
    pub cpu: Cpu,
    /// The counter.
    pub counter: Counter,
    /// Its select register, or its field of a shared one, shifted down.
    pub control: u64,
    /// What it counts, if it is in use.
    pub event: Option<String>,
    /// Who is using it.
    pub owner: Owner,
}

/// Who claims a counter, with its control field and its event's name.
type Holder = (Owner, Change, String);

/// The journals' claims, by counter.
#[derive(Default)]
pub(super) struct Owners {
    claims: HashMap<(Scope, Counter), Vec<Holder>>,
    machine: Option<std::sync::Arc<dyn crate::machine::Machine>>,
    perf_users: OnceCell<Option<Vec<u32>>>,
}

impl Owners {
    pub fn new(chip: &Chip, journals: &Journals) -> Owners {
        let mut owners = Owners { machine: chip.machine.clone(), ..Owners::default() };
        let Some(machine) = &chip.machine else { return owners };
        let live = journals.live.iter().map(|(_, journal)| (Owner::Run(journal.pid), journal));
        let dead = journals.dead.iter().map(|(_, journal)| (Owner::DeadRun(journal.pid), journal));
        for (owner, journal) in std::iter::once((Owner::Program, &journals.standing)).chain(live).chain(dead) {
            for run in &journal.cpus {
                let Ok(pmu) = chip.pmu(run.cpu) else { continue };
                let site = Site { cpu: run.cpu, pmu, domain: &|cpu, level| machine.domain(cpu, level) };
                for held in &run.events {
                    for (counter, change) in
                        held.claims().filter(|claim| !claim.is_borrowed()).flat_map(Claim::controls)
                    {
                        let claims = owners.claims.entry((site.scope(pmu.sharing(counter)), counter)).or_default();
                        claims.push((owner, *change, held.name.clone()));
                    }
                }
            }
        }
        owners
    }

    fn claims(&self, site: Site<'_>, counter: Counter) -> &[Holder] {
        self.claims.get(&(site.scope(site.pmu.sharing(counter)), counter)).map_or(&[], Vec::as_slice)
    }

    fn holder(&self, site: Site<'_>, survey: &Survey, counter: Counter) -> Option<&Holder> {
        self.claims(site, counter).iter().find(|(_, change, _)| change.holds(survey.get(change.field.msr)))
    }

    pub fn of(&self, site: Site<'_>, survey: &Survey, counter: Counter) -> Owner {
        let pmu = site.pmu;
        if let Some((owner, ..)) = self.holder(site, survey, counter) {
            return *owner;
        }
        if !survey.is_busy(pmu, counter) {
            let reserved = self.claims(site, counter).iter().find(|(owner, ..)| !matches!(owner, Owner::DeadRun(_)));
            return reserved
                .map(|(owner, ..)| *owner)
                .or(pmu.withheld(counter).map(Owner::Withheld))
                .unwrap_or(Owner::Free);
        }
        let watchdog_is_on = || self.machine.as_ref().is_some_and(|machine| machine.has_watchdog());
        let control = control(pmu, survey, counter);
        if pmu.samples_cycles(counter, control) && watchdog_is_on() {
            return Owner::Watchdog;
        }
        // The kernel sets the interrupt bit of every core counter that it runs.
        let may_be_perfs = match (counter, pmu.layout()) {
            (Counter::Fixed(_), _) => control & 8 != 0,
            (Counter::General(_), layout) => layout == Layout::NetBurst || control & INTERRUPT != 0,
            (Counter::Shared(..), _) => true,
        };
        match self.perf_users.get_or_init(|| self.machine.as_ref()?.perf_users()).as_deref() {
            None => Owner::Unknown,
            Some([pid, others @ ..]) if may_be_perfs => Owner::Perf { pid: *pid, others: others.len() },
            Some(_) => Owner::Firmware,
        }
    }
}

fn control(pmu: &Pmu, survey: &Survey, counter: Counter) -> u64 {
    let field = pmu.wiring(counter).control;
    let value = survey.get(field.msr);
    if field.mask.count_ones() > 32 { value } else { (value & field.mask) >> field.mask.trailing_zeros() }
}

/// What somebody else's counter counts.
fn decode(pmu: &Pmu, registers: &mut Registers, counter: Counter, control: u64) -> Result<Option<Encoded>> {
    let known = || entries(pmu).map(|entry| entry.encoded.bits);
    Ok(Some(match counter {
        Counter::Fixed(n) => {
            let bits =
                Encoding { fixed: Some(n), counters: Some(0), any_thread: control & 4 != 0, ..Encoding::default() };
            let event = Encoded { user: control & 2 != 0, kernel: control & 1 != 0, ..Encoded::new(bits) };
            let listed = known()
                .find(|known| known.fixed == Some(n))
                .map(|known| Encoding { any_thread: bits.any_thread, ..known });
            pmu.on_general_counter(&event).unwrap_or(Encoded { bits: listed.unwrap_or(bits), ..event })
        }
        Counter::General(n) if pmu.layout() == Layout::NetBurst => {
            let escr_select = (control >> 13 & 7) as u8;
            let mut escrs = known().filter(|known| known.escr_select == escr_select).flat_map(|known| known.escrs);
            let Some(escr) = escrs.find(|&escr| pmu.escr_counters(escr.into()) >> n & 1 == 1) else { return Ok(None) };
            let event = pmu.fields(Unit::Core, registers.read(escr.into())?);
            Encoded { bits: Encoding { escrs: [escr, 0], escr_select, ..event.bits }, ..event }
        }
        Counter::General(_) => {
            let mut event = pmu.fields(Unit::Core, control);
            let select = (event.bits.code, event.bits.umask);
            let second_register = known().find_map(|known| match known.alternate {
                Some(second) if (second.code, second.umask) == select => Some(second.msr),
                _ => known.extra.filter(|_| (known.code, known.umask) == select).map(|extra| extra.msr),
            });
            if let Some(msr) = second_register.filter(|&msr| pmu.has_extra_register(msr)) {
                event.bits.extra = Some(Extra { msr, value: registers.read(msr)? });
            }
            event
        }
        Counter::Shared(unit, _) => pmu.fields(unit, control),
    }))
}

impl Driver {
    /// Every counter of `cpus`, decoded, with its owner. It writes nothing.
    pub fn status(&self, cpus: &CpuSet) -> Result<Vec<CounterStatus>> {
        let owners = Owners::new(&self.chip, &self.journals(None)?);
        let mut seen = std::collections::HashSet::new();
        let mut names: Vec<((usize, Encoded), String)> = Vec::new();
        let mut rows = Vec::new();
        for cpu in cpus.iter() {
            let (kind, pmu, mut registers) =
                (self.chip.core_type(cpu)?, self.chip.pmu(cpu)?, self.chip.registers(cpu)?);
            let site = Site { cpu, pmu, domain: &|cpu, level| self.machine.domain(cpu, level) };
            for counter in
                pmu.counters().into_iter().filter(|&counter| seen.insert((site.scope(pmu.sharing(counter)), counter)))
            {
                let wiring = pmu.wiring(counter);
                let addresses: Vec<u32> =
                    std::iter::once(wiring.control).chain(wiring.enable).map(|field| field.msr).collect();
                let survey = match registers.survey(&addresses) {
                    // A hypervisor may advertise the shared counters without offering them.
                    Err(Error::NoPmu(_)) if matches!(counter, Counter::Shared(..)) => continue,
                    survey => survey?,
                };
                let control = control(pmu, &survey, counter);
                let mut event = owners.holder(site, &survey, counter).map(|(.., name)| name.clone());
                if event.is_none()
                    && survey.is_busy(pmu, counter)
                    && let Some(decoded) = decode(pmu, &mut registers, counter, control)?
                {
                    let known = names.iter().position(|(key, _)| *key == (kind, decoded)).unwrap_or_else(|| {
                        names.push(((kind, decoded), name_of(pmu, &decoded)));
                        names.len() - 1
                    });
                    event = Some(names[known].1.clone());
                }
                rows.push(CounterStatus { cpu, counter, control, event, owner: owners.of(site, &survey, counter) });
            }
        }
        Ok(rows)
    }
}
