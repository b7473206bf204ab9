//! Our encodings as `perf_event_open` takes them.

use event_tables::Unit;
use perf_event_open_sys::bindings::PERF_TYPE_RAW;

use crate::cpu::CpuSet;
use crate::event::KernelEvent;
use crate::machine::Kernel;
use crate::pmu::{Counter, Encoded, Layout, Pmu};
use crate::sys::HYBRID_PMUS;

/// Linux names a Pentium 4 event by its position in this list (`asm/perf_event_p4.h`). Each entry
/// is the event select, followed by one hex digit of ESCR selector.
const NETBURST_EVENTS: [u16; 46] = [
    0x011, 0x030, 0x183, 0x025, 0x082, 0x042, 0x052, 0x032, 0x014, 0x0c7, 0x036, 0x1a6, 0x176, 0x057, 0x067, 0x341,
    0x081, 0x0c1, 0x0a1, 0x0e1, 0x021, 0x1a1, 0x041, 0x061, 0x136, 0x050, 0x090, 0x052, 0x042, 0x011, 0x055, 0x163,
    0x083, 0x063, 0x043, 0x085, 0x0c5, 0x095, 0x024, 0x014, 0x022, 0x065, 0x034, 0x035, 0x025, 0x074,
];
const CCCR_FILTERS: u64 = 0x1ff_0000;

fn type_number(kernel: &dyn Kernel, pmu: &str) -> Option<u32> {
    kernel.pmu_file(pmu, "type")?.parse().ok()
}

fn core_type_number(kernel: &dyn Kernel, pmu: &Pmu) -> u32 {
    if !pmu.identity.hybrid {
        return PERF_TYPE_RAW;
    }
    let has_these_cpus = |name: &&&str| {
        let cpus = kernel.pmu_file(name, "cpus").and_then(|list| list.parse::<CpuSet>().ok());
        cpus.is_some_and(|cpus| !cpus.intersection(&pmu.cpus).is_empty())
    };
    HYBRID_PMUS.iter().filter(has_these_cpus).find_map(|name| type_number(kernel, name)).unwrap_or(PERF_TYPE_RAW)
}

/// Whether the kernel has PEBS or the like. Hypervisors mostly hide it.
pub(super) fn has_precise_sampling(kernel: &dyn Kernel) -> bool {
    ["cpu", "cpu_core"].iter().filter_map(|pmu| kernel.pmu_file(pmu, "caps/max_precise")).any(|level| level != "0")
}

/// `event` for the kernel's driver of this core type, if the kernel has one for its unit.
pub(super) fn kernel_event(kernel: &dyn Kernel, pmu: &Pmu, event: &Encoded) -> Option<KernelEvent> {
    let bits = &event.bits;
    let pmu_type = match bits.unit {
        Unit::Core => core_type_number(kernel, pmu),
        Unit::Northbridge => type_number(kernel, "amd_nb")?,
        Unit::DataFabric => type_number(kernel, "amd_df")?,
        Unit::L2 => type_number(kernel, "amd_l2")?,
        Unit::L3 => type_number(kernel, "amd_l3")?,
    };
    let config = match pmu.layout() {
        Layout::P5 => return None,
        Layout::NetBurst => {
            let position =
                NETBURST_EVENTS.iter().position(|&known| known == bits.code << 4 | u16::from(bits.escr_select))?;
            let escr = (position as u64) << 25 | u64::from(bits.umask) << 9;
            escr << 32 | pmu.control(Counter::General(0), event) & CCCR_FILTERS
        }
        _ => pmu.perf_config(event),
    };
    let config = [config, bits.extra.map_or(0, |extra| extra.value), 0];
    Some(KernelEvent { config, user: event.user, kernel: event.kernel, ..KernelEvent::new(pmu_type, 0) })
}
