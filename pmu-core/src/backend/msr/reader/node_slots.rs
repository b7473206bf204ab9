//! Detects the loss of a node slot, on AMD before family 15h.
//!
//! Any core of a node can take over one of the northbridge's four counters through its own
//! PERFEVTSEL. The loser's PERFEVTSEL does not change, so the other cores' must be read.

use crate::backend::msr::registers::RegisterAccess;
use crate::cpu::Cpu;
use crate::error::{Error, Result};
use crate::machine::Level;
use crate::pmu::Counter;

/// Whether another core in the node of `cpu` counts a northbridge event on `counter`.
pub(super) fn is_used_by_another_core(hardware: &RegisterAccess, cpu: Cpu, counter: Counter) -> Result<bool> {
    let (Some(machine), pmu) = (hardware.machine(), hardware.pmu(cpu)?) else { return Ok(false) };
    let (node, online) = (machine.domain(cpu, Level::Node), machine.online_cpus().map_err(Error::CpuList)?);
    for other in online.iter().filter(|&other| other != cpu && machine.domain(other, Level::Node) == node) {
        match hardware.registers(other)?.read(pmu.wiring(counter).control.msr) {
            Ok(select) if pmu.runs_on_node_slot(counter, select) => return Ok(true),
            Ok(_) | Err(Error::Offline(_)) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(false)
}
