//! What the suites in `pmu-cli/tests` share: the real `pmuctl` binary, run in a folder of its own.

mod output;
mod sandbox;
mod terminal;
mod wait;

use std::path::PathBuf;

pub use output::{Output, Record};
pub use sandbox::{Sandbox, binary};
pub use terminal::Terminal;
pub use wait::{TIMEOUT, eventually};

/// The outside data that ignored tests compare against.
///
/// # Panics
/// If it is absent, so that no such test passes without it.
pub fn reference() -> PathBuf {
    let beside_checkout = || PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("../../shared/reference");
    let folder = std::env::var_os("PMUCTL_REFERENCE").map_or_else(beside_checkout, PathBuf::from);
    assert!(folder.is_dir(), "no reference data in {}; set PMUCTL_REFERENCE", folder.display());
    folder
}
