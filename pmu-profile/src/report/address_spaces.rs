//! Each process's mappings and name, at any time of the recording.

use rustc_hash::FxHashMap;

/// Bounds the walk up the parents, which form a cycle in a damaged file.
const MAX_ANCESTORS: usize = 1_000;

#[derive(Clone, Copy)]
pub(super) enum Change {
    Map { start: u64, length: u64, offset: u64, binary: u32 },
    Fork { parent: u32 },
    Exec,
    Name(u32),
}

/// Each process's changes with their times, in the file's order.
#[derive(Default)]
pub(super) struct Histories(FxHashMap<u32, Vec<(u64, Change)>>);

/// Each process's changes, indexed so that a look-up takes logarithmic time.
pub(super) struct AddressSpaces(FxHashMap<u32, Process>);

/// Each `u32` is an index into `changes`, and each list of them is sorted.
struct Process {
    changes: Vec<(u64, Change)>,
    forks_and_execs: Vec<u32>,
    names: Vec<u32>,
    /// Every address at which a mapping starts or ends. A segment lies between two neighbours.
    boundaries: Vec<u64>,
    /// A segment tree over the segments. Each node lists the mappings that cover its whole range.
    nodes: Vec<Vec<u32>>,
}

impl Histories {
    pub fn add(&mut self, pid: u32, time: u64, change: Change) {
        self.0.entry(pid).or_default().push((time, change));
    }

    pub fn index(self) -> AddressSpaces {
        AddressSpaces(self.0.into_iter().map(|(pid, changes)| (pid, Process::new(changes))).collect())
    }
}

fn last_before(positions: &[u32], limit: usize) -> Option<u32> {
    positions[..positions.partition_point(|&position| (position as usize) < limit)].last().copied()
}

impl Process {
    fn new(mut changes: Vec<(u64, Change)>) -> Process {
        // Each CPU has its own ring, so the changes arrive out of order.
        changes.sort_by_key(|(time, _)| *time);
        let ends = |change: Change| match change {
            Change::Map { start, length, .. } => Some([start, start.saturating_add(length)]),
            _ => None,
        };
        let mut boundaries: Vec<u64> = changes.iter().filter_map(|(_, change)| ends(*change)).flatten().collect();
        boundaries.sort_unstable();
        boundaries.dedup();
        let (mut forks_and_execs, mut names, mut nodes) =
            (Vec::new(), Vec::new(), vec![Vec::new(); 2 * boundaries.len()]);
        for (position, &(_, change)) in (0..).zip(&changes) {
            let Some(ends) = ends(change) else {
                match change {
                    Change::Name(_) => names.push(position),
                    _ => forks_and_execs.push(position),
                }
                continue;
            };
            let [mut low, mut high] =
                ends.map(|end| boundaries.len() + boundaries.partition_point(|&boundary| boundary < end));
            while low < high {
                if low % 2 == 1 {
                    nodes[low].push(position);
                }
                if high % 2 == 1 {
                    nodes[high - 1].push(position);
                }
                (low, high) = (low.div_ceil(2), high / 2);
            }
        }
        Process { changes, forks_and_execs, names, boundaries, nodes }
    }

    /// The last mapping of `address` among the first `limit` changes.
    fn mapping(&self, address: u64, limit: usize) -> Option<u32> {
        let segment = self.boundaries.partition_point(|&boundary| boundary <= address).checked_sub(1)?;
        let path = std::iter::successors(Some(self.boundaries.len() + segment), |&node| (node > 1).then_some(node / 2));
        path.filter_map(|node| last_before(&self.nodes[node], limit)).max()
    }
}

impl AddressSpaces {
    /// The latest change before `time` that `find` selects, or a later exec. If the process was forked
    /// after that change, the search goes on in its parent at the time of the fork.
    fn latest(&self, mut pid: u32, mut time: u64, find: impl Fn(&Process, usize) -> Option<u32>) -> Option<Change> {
        for _ in 0..MAX_ANCESTORS {
            let process = self.0.get(&pid)?;
            let limit = process.changes.partition_point(|(at, _)| *at <= time);
            match process.changes[find(process, limit).max(last_before(&process.forks_and_execs, limit))? as usize] {
                (at, Change::Fork { parent }) => (pid, time) = (parent, at),
                (_, change) => return Some(change),
            }
        }
        None
    }

    /// The binary at `address`, and the offset in it.
    pub fn locate(&self, pid: u32, time: u64, address: u64) -> Option<(u32, u64)> {
        match self.latest(pid, time, |process, limit| process.mapping(address, limit))? {
            Change::Map { start, offset, binary, .. } => Some((binary, offset.wrapping_add(address - start))),
            _ => None,
        }
    }

    pub fn name(&self, pid: u32, time: u64) -> Option<u32> {
        let latest = self.latest(pid, time, |process, limit| last_before(&process.names, limit))?;
        if let Change::Name(name) = latest { Some(name) } else { None }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_belongs_to_what_was_mapped_there_at_the_time() {
        let map = |binary| Change::Map { start: 0x1000, length: 0x1000, offset: 0x200, binary };
        let mut spaces = Histories::default();
        for (pid, time, change) in
            [(1, 30, map(8)), (1, 10, map(7)), (2, 40, Change::Exec), (2, 20, Change::Fork { parent: 1 })]
        {
            spaces.add(pid, time, change);
        }
        let spaces = spaces.index();
        let at = |pid, time| spaces.locate(pid, time, 0x1010);
        assert_eq!([at(1, 5), at(1, 15), at(1, 35)], [None, Some((7, 0x210)), Some((8, 0x210))]);
        // The child keeps what its parent had at the fork, until its own exec.
        assert_eq!([at(2, 35), at(2, 45)], [Some((7, 0x210)), None]);
    }

    #[test]
    fn among_overlapping_mappings_the_latest_wins() {
        let range = |number: u64| (number * 37 % 101, 1 + number * 11 % 23);
        let mut spaces = Histories::default();
        for number in 0..60 {
            let (start, length) = range(number);
            spaces.add(1, number, Change::Map { start, length, offset: 0, binary: number as u32 });
        }
        let spaces = spaces.index();
        for (time, address) in (0..60).flat_map(|time| (0..130).map(move |address| (time, address))) {
            let latest =
                (0..=time).rfind(|&number| (range(number).0..).take(range(number).1 as usize).any(|at| at == address));
            assert_eq!(spaces.locate(1, time, address).map(|(binary, _)| u64::from(binary)), latest);
        }
    }
}
