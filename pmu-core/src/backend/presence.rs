//! Whether there is a PMU at all.

use crate::cpu::Processor;
use crate::error::Absence;
use crate::machine::Machine;

/// Fails if CPUID or the kernel already shows that there is no PMU.
pub(crate) fn require_pmu(machine: &dyn Machine, processor: &Processor) -> Result<(), Absence> {
    let pmu = &processor.pmus()[0];
    // AMD's first four counters have no CPUID flag, so there only the kernel's probe tells.
    let unseen = pmu.has_kernel_driver() && !machine.kernel_has_pmu();
    match (pmu.is_present(), pmu.identity.hypervisor) {
        (false, false) => Err(Absence::NotAdvertised),
        (present, true) if !present || unseen => Err(Absence::Virtual),
        _ => Ok(()),
    }
}

/// Fails if the kernel has no driver for the core PMU, with the likely cause.
pub(crate) fn require_kernel_pmu(machine: &dyn Machine, processor: &Processor) -> Result<(), Absence> {
    if machine.kernel_has_pmu() { Ok(()) } else { require_pmu(machine, processor).and(Err(Absence::NotAdvertised)) }
}
