//! Which code has the most samples.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::{Address, Profile};

/// The key by which a ranking groups samples.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum By {
    /// The function that has the code, with all that was inlined into it.
    Function,
    /// The innermost function, inlined or not.
    Inlined,
    /// The innermost source line.
    Line,
    /// The program, library or kernel.
    Binary,
}

/// One row of a ranking.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Ranked<'a> {
    /// The number of samples.
    pub samples: u64,
    /// The estimated number of events: the sum of the samples' periods.
    pub estimate: u64,
    /// The share of the event's whole estimate, in percent.
    pub percent: f64,
    /// The binary.
    pub binary: &'a str,
    /// The function, except in a ranking by binary.
    pub function: Option<&'a str>,
    /// The file and line, in a ranking by line, where there is debug information.
    pub line: Option<(&'a str, u32)>,
}

/// The sampled lines that one function has in one file.
#[derive(Clone, Debug, PartialEq)]
pub struct SourceFile<'a> {
    /// The function's whole name.
    pub function: &'a str,
    /// The file.
    pub path: &'a str,
    /// Each line's samples, those of code inlined there included.
    pub lines: BTreeMap<u32, Ranked<'a>>,
}

/// A binary, a function, and a file with a line.
type Key = (u32, Option<u32>, Option<(u32, u32)>);

impl Profile {
    fn rows(&self, event: usize, key: impl Fn(&Address) -> Option<Key>) -> Vec<Ranked<'_>> {
        let mut by_address = vec![(0u64, 0u64); self.addresses.len()];
        for sample in self.samples.iter().filter(|sample| sample.event as usize == event) {
            let (samples, estimate) = &mut by_address[self.stack_nodes[sample.stack as usize].address as usize];
            (*samples, *estimate) = (*samples + 1, estimate.saturating_add(sample.period));
        }
        let mut sums: FxHashMap<Key, (u64, u64)> = FxHashMap::default();
        for (address, (samples, estimate)) in
            self.addresses.iter().zip(by_address).filter(|(_, (samples, _))| *samples > 0)
        {
            let Some(sum) = key(address).map(|key| sums.entry(key).or_default()) else { continue };
            *sum = (sum.0 + samples, sum.1.saturating_add(estimate));
        }
        let total = self.events.get(event).map_or(0, |event| event.estimate).max(1) as f64;
        let row = |((binary, function, line), (samples, estimate)): (Key, (u64, u64))| Ranked {
            samples,
            estimate,
            percent: 100.0 * estimate as f64 / total,
            binary: self.text(binary),
            function: function.map(|function| self.text(function)),
            line: line.map(|(file, line)| (self.text(file), line)),
        };
        let mut rows: Vec<Ranked<'_>> = sums.into_iter().map(row).collect();
        rows.sort_by_key(|row| (std::cmp::Reverse(row.estimate), row.binary, row.function, row.line));
        rows
    }

    /// The code that has the samples of `event`, the most first.
    pub fn rank(&self, event: usize, by: By) -> Vec<Ranked<'_>> {
        self.rows(event, |Address { binary, frames }| {
            let (innermost, outermost) = (frames.first()?, frames.last()?);
            Some(match by {
                By::Function => (*binary, Some(outermost.function), None),
                By::Inlined => (*binary, Some(innermost.function), None),
                By::Line => (*binary, Some(innermost.function), innermost.line),
                By::Binary => (*binary, None, None),
            })
        })
    }

    /// The sampled lines of the function `name`, or if there is none, of those whose names contain it.
    pub fn source(&self, event: usize, name: &str) -> Vec<SourceFile<'_>> {
        let mut frames = self.addresses.iter().flat_map(|address| &address.frames);
        let is_exact = frames.any(|frame| self.text(frame.function) == name);
        let is_wanted =
            |function| if is_exact { self.text(function) == name } else { self.text(function).contains(name) };
        let rows = self.rows(event, |Address { binary, frames }| {
            frames
                .iter()
                .find(|frame| is_wanted(frame.function))
                .map(|frame| (*binary, Some(frame.function), frame.line))
        });
        let mut files: Vec<SourceFile<'_>> = Vec::new();
        for (function, (path, line), row) in rows.into_iter().filter_map(|row| Some((row.function?, row.line?, row))) {
            let at =
                files.iter().position(|file| (file.function, file.path) == (function, path)).unwrap_or_else(|| {
                    files.push(SourceFile { function, path, lines: BTreeMap::new() });
                    files.len() - 1
                });
            // The same function may be in several binaries.
            let sum = files[at].lines.entry(line).or_insert(Ranked { samples: 0, estimate: 0, percent: 0.0, ..row });
            (sum.samples, sum.estimate, sum.percent) =
                (sum.samples + row.samples, sum.estimate.saturating_add(row.estimate), sum.percent + row.percent);
        }
        files
    }
}
