//! Checks that counters count. A hypervisor may offer some that never move.

use perf_event_open_sys::bindings as abi;

use super::event::attributes_of;
use super::plan::Plan;
use super::reading::Totals;
use crate::event::KernelEvent;
use crate::machine::{Kernel, Machine, PerfRequest};

/// Counts a short loop with `events` events at once. Returns how many ran and counted nothing.
fn dead_counters(machine: &dyn Machine, kernel: &dyn Kernel, events: usize) -> usize {
    let instructions = KernelEvent::new(abi::PERF_TYPE_HARDWARE, abi::PERF_COUNT_HW_INSTRUCTIONS.into());
    let mut attributes = attributes_of(&KernelEvent { kernel: false, ..instructions });
    attributes.set_exclude_guest(1);
    let open = |_| kernel.open_perf_event(&PerfRequest::new(&attributes, Some(0), None)).ok();
    let events: Vec<_> = (0..events).filter_map(open).filter(|event| event.enable().is_ok()).collect();
    machine.run_loop(100);
    let totals = events.iter().filter_map(|event| Totals::read(&**event).ok()?);
    totals.filter(|totals| totals.count == 0 && totals.running > 0).count()
}

/// Whether the PMU counts a short loop, or at least does not prove that it cannot.
pub(crate) fn pmu_counts(machine: &dyn Machine, kernel: &dyn Kernel) -> bool {
    dead_counters(machine, kernel, 1) == 0
}

/// Under a hypervisor, how many counters are real if that is fewer than the plan's events may take.
pub(super) fn backed_counters(machine: &dyn Machine, plan: &Plan) -> Option<usize> {
    let pmu = plan.processor.pmus().first().filter(|pmu| pmu.identity.hypervisor && pmu.layout().is_amd())?;
    let core_events = plan.events.iter().filter(|event| event.is_core_event());
    let terms: usize = core_events.filter_map(|event| event.core_types[0].as_ref().ok()).map(Vec::len).sum();
    let tried = terms.min(pmu.general_counters() as usize);
    if tried < 2 {
        return None;
    }
    let dead = dead_counters(machine, &*plan.kernel, tried);
    (0 < dead && dead < tried).then_some(tried - dead)
}
