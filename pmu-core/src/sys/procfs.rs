//! Processes and threads, from `/proc`.

use std::{fs, io};

/// The entries of `folder` whose names are numbers.
fn numbered_entries(folder: &str) -> io::Result<Vec<i32>> {
    Ok(fs::read_dir(folder)?.flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect())
}

/// The state letter in the text of a `stat` file. It follows the name, which may hold any byte.
fn state_in(stat: &[u8]) -> Option<u8> {
    let name_end = stat.iter().rposition(|&byte| byte == b')')?;
    stat.get(name_end + 2).copied()
}

fn state(folder: &str) -> Option<u8> {
    state_in(&fs::read(format!("{folder}/stat")).ok()?)
}

pub(crate) fn processes() -> io::Result<Vec<i32>> {
    numbered_entries("/proc")
}

pub(super) fn threads(pid: i32) -> io::Result<Vec<i32>> {
    numbered_entries(&format!("/proc/{pid}/task"))
}

/// An unreadable state counts as runnable: moving a sleeping thread does less harm than a hang.
pub(super) fn is_runnable(thread: i32) -> bool {
    matches!(state(&format!("/proc/self/task/{thread}")), Some(b'R') | None)
}

pub(crate) fn has_ended(pid: i32) -> bool {
    match state(&format!("/proc/{pid}")) {
        None => true,
        // A process whose first thread is a zombie runs on while it has others.
        Some(b'Z' | b'X') => threads(pid).unwrap_or_default().len() <= 1,
        Some(_) => false,
    }
}

pub(crate) fn task_name(pid: i32) -> Option<String> {
    let name = fs::read(format!("/proc/{pid}/comm")).ok()?;
    Some(String::from_utf8_lossy(name.strip_suffix(b"\n").unwrap_or(&name)).into_owned())
}

pub(crate) fn max_sample_rate() -> Option<u64> {
    fs::read_to_string("/proc/sys/kernel/perf_event_max_sample_rate").ok()?.trim().parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_state_is_found_after_a_name_with_brackets_or_invalid_utf8() {
        assert_eq!(state_in(b"7 (a) R (b) S 1 7"), Some(b'S'));
        assert_eq!(state_in(b"7 (\xff\xfe) R 1 7"), Some(b'R'));
    }

    #[test]
    fn a_child_has_ended_once_it_is_a_zombie() {
        use nix::sys::wait::{Id, WaitPidFlag, waitid};

        let mut child = std::process::Command::new("sleep").arg("60").spawn().unwrap();
        let pid = child.id() as i32;
        assert!(!has_ended(pid) && processes().unwrap().contains(&pid));
        child.kill().unwrap();
        waitid(Id::Pid(nix::unistd::Pid::from_raw(pid)), WaitPidFlag::WEXITED | WaitPidFlag::WNOWAIT).unwrap();
        assert!(has_ended(pid));
        child.wait().unwrap();
    }
}
