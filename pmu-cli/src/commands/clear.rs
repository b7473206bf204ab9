//! `pmuctl clear`.

use anyhow::Result;
use pmu_core::backend::Notice;

use crate::host::Host;
use crate::output::note;
use crate::signals::Signals;

pub fn run(host: &Host<'_>) -> Result<()> {
    let driver = host.driver()?;
    // A signal must not end the process between two writes.
    let _signals = Signals::catch()?;
    let mut notices = Vec::new();
    let cleared = driver.clear(host.common.cpus.as_ref(), &mut notices);
    notices.iter().map(crate::hints::notice).for_each(note);
    match cleared? {
        cpus if cpus.is_empty() && notices.iter().any(|notice| matches!(notice, Notice::RestoredLater { .. })) => {}
        cpus if cpus.is_empty() => note("nothing was programmed"),
        cpus => note(format_args!("restored {}", cpus.phrase())),
    }
    Ok(())
}
