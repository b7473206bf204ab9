//! Finds the process that holds a file lock, from `/proc/locks`.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;

use nix::sys::stat::{major, minor};

/// The ID of the process that holds a `flock` on `file`, if the kernel shows it.
pub(crate) fn lock_holder(file: &File) -> Option<u32> {
    let locks = fs::read_to_string("/proc/locks").ok()?;
    let metadata = file.metadata().ok()?;
    find_holder(&locks, metadata.dev(), metadata.ino())
}

/// Searches lines such as `1: FLOCK ADVISORY WRITE 71 00:1a:42 0 EOF`. A process in another PID
/// namespace is shown as 0.
fn find_holder(locks: &str, device: u64, inode: u64) -> Option<u32> {
    let file = format!("{:02x}:{:02x}:{inode}", major(device), minor(device));
    locks.lines().find_map(|line| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [_, "FLOCK", _, _, pid, locked, ..] if locked == file => pid.parse().ok().filter(|&pid| pid != 0),
        _ => None,
    })
}

#[cfg(test)]
mod tests {
    use nix::sys::stat::makedev;

    use super::*;

    #[test]
    fn the_holder_is_the_process_with_a_flock_on_that_inode() {
        let locks = "1: POSIX  ADVISORY  WRITE 70 00:1a:42 0 EOF\n\
                     2: FLOCK  ADVISORY  WRITE 71 00:1a:42 0 EOF\n\
                     2: -> FLOCK  ADVISORY  WRITE 72 00:1a:43 0 EOF\n\
                     3: FLOCK  ADVISORY  WRITE 0 00:1a:44 0 EOF\n";
        let holders = [42, 43, 44].map(|inode| find_holder(locks, makedev(0, 0x1a), inode));
        assert_eq!(holders, [Some(71), None, None]);
    }
}
