//! `pmuctl read`.

use anyhow::Result;
use pmu_core::Grouping;

use crate::args::EventArgs;
use crate::host::Host;
use crate::measuring;
use crate::output::{CountWriter, Sink};

pub fn run(host: &Host<'_>) -> Result<()> {
    host.require_registers()?;
    let mut notices = Vec::new();
    let measurement = measuring::measurement(host, measuring::cpus(host.common), &EventArgs::default())?;
    let run = measurement.read_programmed(&mut notices);
    measuring::tell(host, &notices);
    let bytes = CountWriter::new(host.common, Grouping::Cpu).format(&run?)?;
    Sink::open(host.common)?.write(&bytes)
}
