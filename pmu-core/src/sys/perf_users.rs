//! Which processes hold perf events.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use super::procfs;

/// Every such process but this one; `None` if there is none to be seen, and some cannot be looked at.
pub(super) fn find() -> Option<Vec<u32>> {
    let (mut users, mut sees_all) = (Vec::new(), true);
    for pid in procfs::processes().ok()?.into_iter().map(|pid| pid as u32).filter(|&pid| pid != std::process::id()) {
        match fs::read_dir(format!("/proc/{pid}/fd")) {
            Ok(descriptors) => {
                let mut targets = descriptors.flatten().filter_map(|entry| fs::read_link(entry.path()).ok());
                if targets.any(|target| target == Path::new("anon_inode:[perf_event]")) {
                    users.push(pid);
                }
            }
            Err(error) => sees_all &= error.kind() == ErrorKind::NotFound,
        }
    }
    (sees_all || !users.is_empty()).then_some(users)
}
