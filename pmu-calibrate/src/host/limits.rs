//! What the kernel says about caches, huge pages and free memory.

use std::fs;
use std::path::Path;

use nix::sys::resource::{Resource, getrlimit};

/// What is assumed available where the kernel does not say.
const UNKNOWN_MEMORY: u64 = 128 << 20;

fn text(path: impl AsRef<Path>) -> String {
    fs::read_to_string(path).unwrap_or_default().trim().to_owned()
}

/// The number after `name` on the line that starts with it.
pub(super) fn field(text: &str, name: &str) -> Option<u64> {
    text.lines().find_map(|line| {
        let mut words = line.split_whitespace();
        if words.next()? == name { words.next()?.parse().ok() } else { None }
    })
}

/// The sizes of the data caches in a CPU's `cache` folder, nearest first.
pub(super) fn cache_sizes(folder: &Path) -> Vec<u64> {
    let cache = |index: fs::DirEntry| {
        let read = |name| text(index.path().join(name));
        let kib: u64 = read("size").strip_suffix('K')?.parse().ok()?;
        let level: u32 = read("level").parse().ok()?;
        (read("type") != "Instruction" && kib > 0).then_some((level, kib * 1024))
    };
    let mut caches: Vec<_> = fs::read_dir(folder).into_iter().flatten().flatten().filter_map(cache).collect();
    caches.sort_unstable();
    caches.into_iter().map(|(_, bytes)| bytes).collect()
}

/// The size of a transparent huge page: 2 MiB, or 4 MiB on a 32-bit kernel without PAE.
pub(super) fn huge_page_bytes() -> Option<u64> {
    let folder = Path::new("/sys/kernel/mm/transparent_hugepage");
    let enabled = text(folder.join("enabled"));
    (!enabled.is_empty() && !enabled.contains("[never]"))
        .then(|| text(folder.join("hpage_pmd_size")).parse().unwrap_or(2 << 20))
}

/// Half of what the machine, the cgroups and the address space all leave free.
#[allow(clippy::useless_conversion, reason = "a limit has 32 bits on some targets")]
pub(super) fn spare_memory() -> u64 {
    let meminfo = text("/proc/meminfo");
    let free = field(&meminfo, "MemAvailable:").or_else(|| field(&meminfo, "MemFree:"));
    let free = free.map_or(UNKNOWN_MEMORY, |kib| kib * 1024);
    let group = cgroup_headroom(Path::new("/sys/fs/cgroup"), &text("/proc/self/cgroup"));
    let limits = [Resource::RLIMIT_AS, Resource::RLIMIT_DATA]
        .into_iter()
        .filter_map(|resource| Some(u64::from(getrlimit(resource).ok()?.0)));
    limits.chain(group).fold(free.min(isize::MAX as u64), u64::min) / 2
}

/// The least free memory under any limit of the cgroups in `membership` or of their ancestors.
fn cgroup_headroom(root: &Path, membership: &str) -> Option<u64> {
    let headroom = |line: &str| {
        let (controllers, group) = line.split_once(':')?.1.split_once(":/")?;
        let (root, limit, used) = match controllers {
            "" => (root.to_owned(), "memory.max", "anon"),
            "memory" => (root.join("memory"), "memory.limit_in_bytes", "total_rss"),
            _ => return None,
        };
        let room = |group: &Path| {
            let folder = root.join(group);
            let limit: u64 = text(folder.join(limit)).parse().ok()?;
            // The page cache is not counted, because the kernel can reclaim it.
            Some(limit.saturating_sub(field(&text(folder.join("memory.stat")), used).unwrap_or(0)))
        };
        Path::new(group).ancestors().filter_map(room).min()
    };
    membership.lines().filter_map(headroom).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tree(files: &[(&str, &str)]) -> tempfile::TempDir {
        let root = tempfile::tempdir().unwrap();
        for (name, content) in files {
            let path = root.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, content).unwrap();
        }
        root
    }

    #[test]
    fn an_ancestors_limit_bounds_the_memory() {
        let root = tree(&[
            ("a/b/memory.max", "max\n"),
            ("a/memory.max", "1000\n"),
            ("a/memory.stat", "anon_thp 7\nanon 300\nfile 600\n"),
            ("memory/c/memory.limit_in_bytes", "500\n"),
        ]);
        assert_eq!(cgroup_headroom(root.path(), "0::/a/b"), Some(700));
        assert_eq!(cgroup_headroom(root.path(), "4:memory:/c\n0::/"), Some(500));
        assert_eq!(cgroup_headroom(root.path(), "0::/"), None);
    }

    #[test]
    fn instruction_caches_are_left_out() {
        let root = tree(&[
            ("index0/level", "1\n"),
            ("index0/size", "48K\n"),
            ("index0/type", "Data\n"),
            ("index1/level", "1\n"),
            ("index1/size", "32K\n"),
            ("index1/type", "Instruction\n"),
            ("index2/level", "2\n"),
            ("index2/size", "1280K\n"),
            ("index2/type", "Unified\n"),
            ("uevent", ""),
        ]);
        assert_eq!(cache_sizes(root.path()), [48 << 10, 1280 << 10]);
    }
}
