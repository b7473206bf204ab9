//! What `/proc` says about a running process.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::binary::{Fingerprint, FingerprintCache};
use crate::file::wire::{FileId, Record};

/// The records that perf would have given for the process's name and executable mappings, at time 0.
/// A process that has ended, or a kernel thread, has no mappings.
pub(super) fn initial_records(pid: u32) -> Vec<Record> {
    let name = fs::read(format!("/proc/{pid}/comm")).unwrap_or_default();
    let name = String::from_utf8_lossy(&name).trim_end().to_owned();
    // Once the main thread has ended, only the other threads show the mappings.
    let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let mut maps = threads.filter_map(|thread| fs::read(thread.path().join("maps")).ok());
    let maps = maps.find(|maps| !maps.is_empty()).unwrap_or_default();

    let mut records = vec![Record::Name { pid, time: 0, name, is_exec: false }];
    records.extend(maps.split(|&byte| byte == b'\n').filter_map(|line| executable_mapping(pid, line)));
    records
}

/// Parses a line of `/proc/PID/maps`, as bytes because a path need not be UTF-8.
fn executable_mapping(pid: u32, line: &[u8]) -> Option<Record> {
    let fields: Vec<&[u8]> = line.splitn(6, |&byte| byte == b' ').collect();
    let [range, [_, _, b'x', _], offset, _device, _inode, path] = fields[..] else { return None };
    let hex = |digits: &str| u64::from_str_radix(digits, 16).ok();
    let (start, end) = str::from_utf8(range).ok()?.split_once('-')?;
    let (start, end, offset) = (hex(start)?, hex(end)?, hex(str::from_utf8(offset).ok()?)?);
    let path = path.trim_ascii_start().to_vec();
    Some(Record::Map { pid, time: 0, start, length: end - start, offset, path, file_id: FileId::None })
}

/// Identifies the file that the process has mapped from `path`.
pub(super) fn mapped_file_id(fingerprints: &mut FingerprintCache, pid: u32, path: &[u8]) -> FileId {
    // The process's own root comes first, since in a container the same path may be another file.
    let under_its_root = [format!("/proc/{pid}/root").as_bytes(), path].concat();
    FileId::encode(match fingerprints.of(Path::new(OsStr::from_bytes(&under_its_root))) {
        Fingerprint::None => fingerprints.of(Path::new(OsStr::from_bytes(path))),
        found => found,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_executable_mappings_are_kept_and_a_path_may_hold_any_byte() {
        let path = b"/a b/\xff".to_vec();
        assert_eq!(
            executable_mapping(7, b"1000-3000 r-xp 00000200 08:01 42      /a b/\xff"),
            Some(Record::Map {
                pid: 7,
                time: 0,
                start: 0x1000,
                length: 0x2000,
                offset: 0x200,
                path,
                file_id: FileId::None
            })
        );
        assert_eq!(executable_mapping(7, b"1000-3000 rw-p 00000200 08:01 42      /data"), None);
        assert_eq!(executable_mapping(7, b""), None);
    }
}
