//! Which processes hold perf events.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;

/// Every such process but this one; `None` if there is none to be seen, and some cannot be looked at.
pub(super) fn find() -> Option<Vec<u32>> {
    let (mut users, mut sees_all) = (Vec::new(), true);
    let pids = fs::read_dir("/proc").ok()?.flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    for pid in pids.filter(|&pid: &u32| pid != std::process::id()) {
        match fs::read_dir(format!("/proc/{pid}/fd")) {
            Ok(descriptors) => {
                let mut targets = descriptors.flatten().filter_map(|entry| fs::read_link(entry.path()).ok());
                users.extend(targets.any(|target| target == Path::new("anon_inode:[perf_event]")).then_some(pid));
            }
            Err(error) => sees_all &= error.kind() == ErrorKind::NotFound,
        }
    }
    (sees_all || !users.is_empty()).then_some(users)
}
