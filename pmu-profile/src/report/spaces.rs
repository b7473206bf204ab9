//! What each process had mapped, and what it was called, at any time.

use rustc_hash::FxHashMap;

/// Bounds the search through a damaged file's parents.
const MOST_ANCESTORS: usize = 1_000;

#[derive(Clone, Copy)]
pub(super) enum Change {
    Map { start: u64, length: u64, offset: u64, binary: u32 },
    Fork { parent: u32 },
    Exec,
    Name(u32),
}

/// Each process's changes, as they arrive.
#[derive(Default)]
pub(super) struct Histories(FxHashMap<u32, Vec<(u64, Change)>>);

/// The same, indexed so that no look-up walks a history.
pub(super) struct Spaces(FxHashMap<u32, Process>);

/// The other fields hold positions in `changes`, in rising order.
struct Process {
    changes: Vec<(u64, Change)>,
    /// Forks and execs.
    beginnings: Vec<u32>,
    names: Vec<u32>,
    /// Every address at which a mapping starts or ends. A stretch lies between two neighbours.
    edges: Vec<u64>,
    /// A segment tree over the stretches. Each node has the mappings that cover all of it.
    nodes: Vec<Vec<u32>>,
}

impl Histories {
    pub fn add(&mut self, pid: u32, time: u64, change: Change) {
        self.0.entry(pid).or_default().push((time, change));
    }

    pub fn index(self) -> Spaces {
        Spaces(self.0.into_iter().map(|(pid, changes)| (pid, Process::new(changes))).collect())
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
        let mut edges: Vec<u64> = changes.iter().filter_map(|(_, change)| ends(*change)).flatten().collect();
        edges.sort_unstable();
        edges.dedup();
        let (mut beginnings, mut names, mut nodes) = (Vec::new(), Vec::new(), vec![Vec::new(); 2 * edges.len()]);
        for (position, &(_, change)) in (0..).zip(&changes) {
            let Some(ends) = ends(change) else {
                if matches!(change, Change::Name(_)) { &mut names } else { &mut beginnings }.push(position);
                continue;
            };
            let [mut low, mut high] = ends.map(|end| edges.len() + edges.partition_point(|&edge| edge < end));
            while low < high {
                nodes[low].extend((low % 2 == 1).then_some(position));
                nodes[high - 1].extend((high % 2 == 1).then_some(position));
                (low, high) = (low.div_ceil(2), high / 2);
            }
        }
        Process { changes, beginnings, names, edges, nodes }
    }

    /// The last mapping of `address` among the first `limit` changes.
    fn mapping(&self, address: u64, limit: usize) -> Option<u32> {
        let stretch = self.edges.partition_point(|&edge| edge <= address).checked_sub(1)?;
        let path = std::iter::successors(Some(self.edges.len() + stretch), |&node| (node > 1).then_some(node / 2));
        path.filter_map(|node| last_before(&self.nodes[node], limit)).max()
    }
}

impl Spaces {
    /// The latest change that `find` gives in the history of `pid`, and of its parents until it forked.
    fn latest(&self, mut pid: u32, mut time: u64, find: impl Fn(&Process, usize) -> Option<u32>) -> Option<Change> {
        for _ in 0..MOST_ANCESTORS {
            let process = self.0.get(&pid)?;
            let limit = process.changes.partition_point(|(at, _)| *at <= time);
            match process.changes[find(process, limit).max(last_before(&process.beginnings, limit))? as usize] {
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
