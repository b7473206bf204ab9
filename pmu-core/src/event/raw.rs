//! Events given as bits.

use event_tables::{Encoding, Extra, Unit};

use super::EventError;
use super::modifier::Modifiers;
use super::syntax::{number, raw_digits};
use crate::pmu::{Encoded, Layout, Pmu};

/// IA32_FIXED_CTR_CTRL has four bits for each.
const MOST_FIXED_COUNTERS: u16 = 16;

/// The kernel's name for the core PMU of a CPU with one core type. pmuctl takes it to mean every core type.
const ANY_CORE_PMU: &str = "cpu";

/// The kernel's names for the PMUs that pmuctl programs. A unit's first name is the one that is printed.
const KERNEL_PMUS: [(&str, Unit); 8] = [
    (ANY_CORE_PMU, Unit::Core),
    ("cpu_core", Unit::Core),
    ("cpu_atom", Unit::Core),
    ("cpu_lowpower", Unit::Core),
    ("amd_nb", Unit::Northbridge),
    ("amd_df", Unit::DataFabric),
    ("amd_l2", Unit::L2),
    ("amd_l3", Unit::L3),
];

/// The unit of the kernel's PMU `name`, if it is one that pmuctl programs.
pub(crate) fn unit_named(name: &str) -> Option<Unit> {
    KERNEL_PMUS.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)).map(|(_, unit)| *unit)
}

/// As [`unit_named`], if the core type `pmu` has the kernel's PMU `name`.
pub(super) fn unit_on(pmu: &Pmu, name: &str) -> Option<Unit> {
    let unit = unit_named(name)?;
    let has_it = match unit {
        Unit::Core => [ANY_CORE_PMU, pmu.identity.perf_name()].iter().any(|own| own.eq_ignore_ascii_case(name)),
        _ => pmu.layout().is_amd(),
    };
    has_it.then_some(unit)
}

/// The kernel's name for the PMU of `unit`.
pub(super) fn kernel_pmu_name(unit: Unit) -> &'static str {
    KERNEL_PMUS.iter().find(|(_, known)| *known == unit).expect("every unit is listed").0
}

/// The event that perf's `config` value describes.
pub(crate) fn from_config(pmu: &Pmu, unit: Unit, config: u64) -> Result<Encoded, EventError> {
    match config & !pmu.raw_mask(unit) {
        0 => Ok(pmu.fields(unit, config)),
        reserved => Err(EventError::ReservedBits(reserved)),
    }
}

/// The event that perf's `event=` and `umask=` terms describe. Other terms go to `modifiers`.
pub(crate) fn from_terms(
    pmu: &Pmu,
    unit: Unit,
    terms: &[(&str, Option<&str>)],
    modifiers: &mut Modifiers,
) -> Result<Encoded, EventError> {
    let mut event = Encoded { raw: true, ..Encoded::new(Encoding { unit, ..Encoding::default() }) };
    let mut has_code = false;
    // The other terms add to a whole value, wherever it stands.
    let is_whole = |(key, _): &&(&str, _)| raw_digits(key).is_some() || key.eq_ignore_ascii_case("config");
    for &(key, value) in terms.iter().filter(is_whole).chain(terms.iter().filter(|term| !is_whole(term))) {
        let within = |most: u64| {
            let problem = || EventError::Malformed(format!("{key} takes a number from 0 to {most:#x}"));
            value.and_then(number).filter(|&number| number <= most).ok_or_else(problem)
        };
        let config = raw_digits(key).and_then(|digits| u64::from_str_radix(digits, 16).ok());
        match (key.to_ascii_lowercase().as_str(), config) {
            (_, Some(config)) => event = from_config(pmu, unit, config)?,
            ("config", _) => event = from_config(pmu, unit, within(u64::MAX)?)?,
            ("event", _) => event.bits.code = within(0x3fff)? as u16,
            ("umask", _) => event.bits.umask |= within(0xffff)? as u16,
            ("umask2", _) => event.bits.umask |= (within(0xff)? as u16) << 8,
            // A sampling period does not change what is counted.
            ("name" | "period", _) => {}
            _ if modifiers.set(key, value)? => {}
            _ => return Err(EventError::UnknownModifier(key.to_owned())),
        }
        has_code |= config.is_some() || ["config", "event"].iter().any(|name| name.eq_ignore_ascii_case(key));
    }
    if has_code { Ok(event) } else { Err(EventError::Malformed("it needs an event= term".to_owned())) }
}

/// The table's events for general counters that have the code of `bits`, and whether they have its
/// unit mask too. Those that lack the mask are given only if all do.
fn kin(pmu: &Pmu, bits: &Encoding) -> (Vec<Encoding>, bool) {
    let mut kin = Vec::new();
    let mut offer = |known: Encoding| match known.alternate {
        _ if known.unit != bits.unit || known.counters == Some(0) => {}
        Some(second) if (second.code, second.umask) == (bits.code, bits.umask) => {
            let extra = known.extra.map(|extra| Extra { msr: second.msr, ..extra });
            kin.push(Encoding { code: second.code, umask: second.umask, extra, alternate: None, ..known });
        }
        _ if known.code == bits.code => kin.push(known),
        _ => {}
    };
    for event in pmu.tables.iter().flat_map(|table| table.events()) {
        if event.masks().len() == 0 || event.is_bare() {
            offer(event.encoding());
        }
        event.masks().for_each(|mask| offer(mask.encoding()));
    }
    let is_exact = kin.iter().any(|known| known.umask == bits.umask);
    kin.retain(|known| !is_exact || known.umask == bits.umask);
    (kin, is_exact)
}

/// Gives `bits` the limits of its kin, since an event on the wrong counter counts wrongly and
/// nothing faults.
fn inherit_limits(bits: &mut Encoding, kin: &[Encoding], is_exact: bool, has_value: bool) -> Result<(), EventError> {
    let counters = kin.iter().filter_map(|known| known.counters);
    bits.counters = counters.reduce(|all, these| if all & these == 0 { all } else { all & these });
    let rates = kin.iter().map(|known| known.max_per_cycle);
    bits.max_per_cycle = rates.reduce(|most, this| most.zip(this).map(|(a, b)| a.max(b))).flatten();
    bits.alone = is_exact && kin.iter().all(|known| known.alone);
    if is_exact && !has_value && kin.iter().all(|known| known.extra.is_some()) {
        return Err(EventError::Malformed(
            "it counts what a second register selects; use its name, or add offcore_rsp=VALUE or frontend=VALUE"
                .to_owned(),
        ));
    }
    Ok(())
}

/// Gives an event whose unit mask was replaced the limits that go with the new one.
pub(crate) fn constrain_anew(pmu: &Pmu, bits: &mut Encoding) -> Result<(), EventError> {
    match kin(pmu, bits) {
        (kin, _) if kin.is_empty() || pmu.layout() == Layout::NetBurst => Ok(()),
        (kin, is_exact) => inherit_limits(bits, &kin, is_exact, bits.extra.is_some()),
    }
}

/// Gives a raw event the constraints that the table has for its code.
pub(crate) fn constrain(pmu: &Pmu, event: &mut Encoded, has_extra_value: bool) -> Result<(), EventError> {
    let bits = &mut event.bits;
    let (kin, is_exact) = kin(pmu, bits);
    // Event 0 counts nothing. With a unit mask, it is Linux's label for a fixed counter.
    if let (Layout::Architectural(_), 0, 1.., false) = (pmu.layout(), bits.code, bits.umask, is_exact) {
        if bits.umask > MOST_FIXED_COUNTERS {
            return Err(EventError::Unusable(
                "event 0 counts nothing, and this unit mask names no fixed counter".to_owned(),
            ));
        }
        (bits.fixed, bits.counters) = (Some(bits.umask as u8 - 1), Some(0));
        return Ok(());
    }
    inherit_limits(bits, &kin, is_exact, has_extra_value)?;
    let Some(first) = kin.first() else { return Ok(()) };
    (bits.escrs, bits.escr_select) = (first.escrs, first.escr_select);
    if pmu.layout() == Layout::NetBurst && kin.iter().any(|known| known.escrs != first.escrs) {
        return Err(EventError::Malformed("several Pentium 4 events have these bits; use a name".to_owned()));
    }
    if has_extra_value {
        bits.extra = kin.iter().find_map(|known| known.extra);
        bits.alternate = kin.iter().find_map(|known| known.alternate);
    }
    Ok(())
}
