//! The writes that programming would make, found by running the same code with writes only recorded.

use super::driver::Driver;
use super::journal::Journals;
use super::planner::Planner;
use super::registers::RegisterAccess;
use super::request::Request;
use super::run::PlannedEvent;
use crate::cpu::{Cpu, Processor};
use crate::error::Result;
use crate::plan::{Overflow, start_writes};

/// One write to a whole register.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PlannedWrite {
    /// The CPU.
    pub cpu: Cpu,
    /// The register's address.
    pub msr: u32,
    /// The value.
    pub value: u64,
}

/// The writes that program `request` on a `processor` whose counters are all free.
pub fn dry_run_idle(processor: &Processor, request: &Request<'_>) -> Result<Vec<PlannedWrite>> {
    let hardware = RegisterAccess::new(processor, None);
    record_writes(&hardware, Planner::new(&hardware, request.cpus, &[])?, request)
}

/// Does the work of [`Driver::dry_run`].
pub(super) fn on_machine(driver: &Driver, request: &Request<'_>) -> Result<Vec<PlannedWrite>> {
    let mut planner = Planner::new(driver.hardware(), request.cpus, &[])?;
    planner.reserve_other_runs(&Journals::load(driver)?, |cpu| request.cpus.contains(cpu));
    record_writes(driver.hardware(), planner, request)
}

/// The writes that restore the replaced run on all CPUs, and then those that start the new one.
fn record_writes(
    hardware: &RegisterAccess,
    mut planner: Planner<'_>,
    request: &Request<'_>,
) -> Result<Vec<PlannedWrite>> {
    let errata = planner.errata_sequences()?;
    let plans = planner.plan(request.events, &Overflow::Refuse)?.cpus;
    let (mut restoring, mut starting) = (Vec::new(), Vec::new());
    for (plan, errata) in plans.iter().zip(errata) {
        let (cpu, pmu) = (plan.cpu, hardware.pmu(plan.cpu)?);
        let restoring_writes = planner.dry_run_registers(cpu)?.into_recorded_writes().len();
        let mut registers = planner.dry_run_registers(cpu)?;
        errata.writes.into_iter().try_for_each(|write| registers.write(write))?;
        registers.restore_claims(pmu, &errata.claims.iter().collect::<Vec<_>>())?;
        let claims = plan.events.iter().flat_map(PlannedEvent::claims);
        start_writes(pmu, claims).into_iter().try_for_each(|write| registers.write(write))?;
        let mut writes =
            registers.into_recorded_writes().into_iter().map(|(msr, value)| PlannedWrite { cpu, msr, value });
        restoring.extend(writes.by_ref().take(restoring_writes));
        starting.extend(writes);
    }
    restoring.append(&mut starting);
    Ok(restoring)
}
