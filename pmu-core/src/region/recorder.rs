//! Counts one thread's regions straight into its file, so that nothing is left to do at exit.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::atomic::{self, Ordering};

use event_tables::Catalog;

use super::file::{self, MAX_COLUMNS, MAX_DEPTH, MAX_REGIONS, column, header, record};
use crate::cpu::Processor;
use crate::error::{Error, errno};
use crate::event::Event;
use crate::meter::{Meter, ThreadCounters};
use crate::snapshot::Method;
use crate::sys::instructions::{fence, rdtsc};
use crate::sys::{Linux, SharedWords, with_more_descriptors};

const NAME_BYTES: usize = 8 * record::NAME_WORDS;

/// The time-stamp counter, then each open event. `None` is a failed read.
type Readings = [Option<u64>; MAX_COLUMNS];

/// A region in the thread's tree of regions. The tree finds a region by name without reading the file.
struct RegionNode {
    parent: usize,
    name: [u8; NAME_BYTES],
    length: usize,
    /// The next region with the same parent, and the first inside this one.
    sibling: Option<usize>,
    child: Option<usize>,
}

pub(super) struct Recorder {
    counters: ThreadCounters,
    /// For each event of the counters, its column.
    columns: Vec<usize>,
    column_count: usize,
    words: SharedWords,
    /// Node 0 is the thread itself; region `n` is node `n + 1`.
    nodes: Vec<RegionNode>,
    /// The node of the innermost open region.
    current: usize,
    /// The counts at the start of each open region, the outermost first.
    starts: Vec<Readings>,
    /// Open regions that there was no room for.
    uncounted_depth: usize,
}

fn new_node(parent: usize, name: &[u8], sibling: Option<usize>) -> RegionNode {
    let mut node = RegionNode { parent, name: [0; NAME_BYTES], length: name.len(), sibling, child: None };
    node.name[..name.len()].copy_from_slice(name);
    node
}

fn truncated(name: &[u8]) -> &[u8] {
    &name[..name.len().min(NAME_BYTES)]
}

/// A new file for the calling thread, with room for its header and first region.
fn create(folder: &Path, thread: i32, column_count: usize) -> io::Result<SharedWords> {
    // A thread ID is reused after an exec, or when the IDs wrap, so the name may be taken.
    let open = |attempt| with_more_descriptors(|| File::create_new(folder.join(format!("{thread}-{attempt}"))));
    let is_taken = |file: &io::Result<File>| file.as_ref().is_err_and(|error| error.kind() == ErrorKind::AlreadyExists);
    let opened = (0..).map(open).find(|file| !is_taken(file)).expect("the attempts never end")?;
    SharedWords::create(&opened, file::record_offset(MAX_REGIONS, column_count), file::record_offset(1, column_count))
}

impl Drop for Recorder {
    fn drop(&mut self) {
        // The child of a fork shares its parent's file, and must not mark it as ended.
        if self.is_in_its_process() {
            atomic::fence(Ordering::Release);
            self.words[header::FLAGS] |= file::HAS_ENDED;
        }
    }
}

impl Recorder {
    pub fn start(folder: &Path, events: &str) -> io::Result<Recorder> {
        let events: Vec<&str> = events.lines().take(MAX_COLUMNS - 1).collect();
        let (thread, column_count) = (nix::unistd::gettid().as_raw(), 1 + events.len());
        let words = create(folder, thread, column_count).inspect_err(|error| {
            // If the folder cannot be made either, the failure is only logged.
            let _ = fs::create_dir(folder.join(format!("{}{}-{thread}", file::FAILURE_PREFIX, errno(error) as i32)));
        })?;
        let mut nodes = Vec::with_capacity(1 + MAX_REGIONS);
        nodes.push(new_node(0, b"", None));
        let starts = Vec::with_capacity(MAX_DEPTH);
        let mut recorder = Recorder {
            counters: ThreadCounters::none(),
            columns: Vec::new(),
            column_count,
            words,
            nodes,
            current: 0,
            starts,
            uncounted_depth: 0,
        };
        recorder.open_events(&events);
        for (at, word) in [
            (header::VERSION, file::VERSION),
            (header::THREAD, thread as u64),
            (header::COLUMNS, column_count as u64),
            (header::MAGIC, file::MAGIC),
        ] {
            recorder.words[at] = word;
        }
        Ok(recorder)
    }

    /// An event that cannot be opened leaves its column empty, and the others go on.
    fn open_events(&mut self, events: &[&str]) {
        self.words[header::FLAGS] = file::IS_OPEN | file::USES_RDPMC;
        let machine = Linux::keeping_capabilities();
        let detect = || {
            Processor::detect(&machine, &Catalog::built_in())
                .map_err(|error| if let Error::CpuList(cause) = error { cause } else { io::Error::other(error) })
        };
        let Ok(processor) = with_more_descriptors(detect) else { return };
        for (column, name) in (1..).zip(events) {
            let position = self.columns.len();
            match Event::resolve(&processor, name)
                .and_then(|event| self.counters.add(&machine, &processor, &event).map(|()| event))
            {
                Ok(event) => {
                    let renamed = if self.counters.names()[position] == event.name { 0 } else { file::IS_USER_ONLY };
                    let method = if self.counters.method(position) == Method::Rdpmc { file::USES_RDPMC } else { 0 };
                    self.words[header::FLAGS + column] = file::IS_OPEN | renamed | method;
                    self.columns.push(column);
                }
                Err(error) => {
                    self.words[header::FLAGS + column] =
                        if matches!(error, Error::NoFreeCounter(_)) { file::NO_FREE_COUNTER } else { 0 };
                    let message = &mut self.words[header::MESSAGE..header::LENGTH];
                    message.fill(0);
                    file::write_text(message, error.with_hint().as_bytes());
                }
            }
        }
    }

    /// Stores the calibration region's minimum as the marker overhead, then deletes that region.
    pub fn store_marker_overhead(&mut self) {
        let (first, second) = (file::record_offset(0, self.column_count), file::record_offset(1, self.column_count));
        for at in 0..self.column_count {
            let least = self.words[first + record::COLUMNS + at * column::LENGTH + column::INVERTED_MIN];
            self.words[header::OVERHEADS + at] = if least == 0 { 0 } else { !least };
        }
        self.words[first..second].fill(0);
        self.words[header::REGIONS] = 0;
        self.nodes.truncate(1);
        self.nodes[0].child = None;
    }

    #[inline]
    pub fn is_in_its_process(&self) -> bool {
        self.counters.is_in_its_process()
    }

    /// The node for `name` inside the current region, added if there is room.
    fn find_or_add(&mut self, name: &[u8]) -> Option<usize> {
        let first = self.nodes[self.current].child;
        let mut children = std::iter::successors(first, |&at| self.nodes[at].sibling);
        if let Some(known) = children.find(|&at| self.nodes[at].name[..self.nodes[at].length] == *name) {
            return Some(known);
        }
        let number = self.nodes.len();
        if number > MAX_REGIONS {
            return None;
        }
        let start = file::record_offset(number - 1, self.column_count);
        if !self.words.reserve(start..file::record_offset(number, self.column_count)) {
            self.words[header::FLAGS] |= file::NO_SPACE;
            return None;
        }
        self.nodes.push(new_node(self.current, name, first));
        self.nodes[self.current].child = Some(number);
        let words = &mut self.words[start..];
        words[record::PARENT] = self.current as u64;
        file::write_text(&mut words[record::NAME..record::COLUMNS], name);
        self.words[header::REGIONS] = number as u64;
        Some(number)
    }

    #[inline(never)]
    pub fn begin(&mut self, name: &[u8]) {
        let has_room = self.uncounted_depth == 0 && self.starts.len() < MAX_DEPTH;
        let found = if has_room { self.find_or_add(truncated(name)) } else { None };
        let Some(number) = found else {
            self.uncounted_depth += 1;
            self.words[header::OVERFLOWS] += 1;
            return;
        };
        self.current = number;
        self.starts.push(Readings::default());
        self.words[header::DEPTH] = self.starts.len() as u64;
        // The counters are read last here and first in `end`, to leave the bookkeeping out.
        if let Some(readings) = self.starts.last_mut() {
            read_counters(&self.counters, readings);
        }
    }

    #[inline(never)]
    pub fn end(&mut self, name: &[u8]) {
        let mut ends = Readings::default();
        read_counters(&self.counters, &mut ends);
        if self.uncounted_depth > 0 {
            self.uncounted_depth -= 1;
            return;
        }
        let current = &self.nodes[self.current];
        let starts = match self.starts.last() {
            Some(starts) if current.name[..current.length] == *truncated(name) => starts,
            _ => {
                self.words[header::MISMATCHES] += 1;
                return;
            }
        };
        let words = &mut self.words[file::record_offset(self.current - 1, self.column_count)..];
        words[record::CALLS] += 1;
        for (at, column_number) in std::iter::once(0).chain(self.columns.iter().copied()).enumerate() {
            let words = &mut words[record::COLUMNS + column_number * column::LENGTH..];
            match starts[at].zip(ends[at]).and_then(|(start, end)| end.checked_sub(start)) {
                Some(count) => {
                    words[column::TOTAL] = words[column::TOTAL].saturating_add(count);
                    words[column::INVERTED_MIN] = words[column::INVERTED_MIN].max(!count);
                    words[column::MAX] = words[column::MAX].max(count);
                    words[column::BUCKETS + file::bucket(count)] += 1;
                }
                None => words[column::LOST] += 1,
            }
        }
        self.current = current.parent;
        self.starts.pop();
        self.words[header::DEPTH] = self.starts.len() as u64;
    }
}

#[inline(always)]
fn read_counters(counters: &ThreadCounters, readings: &mut Readings) {
    fence();
    readings[0] = Some(rdtsc());
    for (event, reading) in readings[1..].iter_mut().enumerate().take(counters.names().len()) {
        *reading = counters.read(event);
    }
    fence();
}
