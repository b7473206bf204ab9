//! Counts one thread's regions straight into its file, so that nothing is left to do at exit.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::atomic::{self, Ordering};

use event_tables::Catalog;

use super::file::{self, DEEPEST, MOST_COLUMNS, MOST_REGIONS, column, header, record};
use crate::cpu::Processor;
use crate::error::{Error, errno};
use crate::event::Event;
use crate::meter::{Meter, ThreadCounters};
use crate::snapshot::Method;
use crate::sys::instructions::{fence, rdtsc};
use crate::sys::{Linux, SharedWords, with_more_descriptors};

const NAME_BYTES: usize = 8 * record::NAME_WORDS;

type Marks = [Option<u64>; MOST_COLUMNS];

/// What finds a region again without reading its record.
struct Node {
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
    width: usize,
    words: SharedWords,
    /// Node 0 is the thread itself; region `n` is node `n + 1`.
    nodes: Vec<Node>,
    inside: usize,
    /// The counts at the start of each open region, the outermost first.
    starts: Vec<Marks>,
    /// Open regions that there was no room for.
    uncounted: usize,
}

fn node(parent: usize, name: &[u8], sibling: Option<usize>) -> Node {
    let mut node = Node { parent, name: [0; NAME_BYTES], length: name.len(), sibling, child: None };
    node.name[..name.len()].copy_from_slice(name);
    node
}

fn cut(name: &[u8]) -> &[u8] {
    &name[..name.len().min(NAME_BYTES)]
}

/// A new file for the calling thread, with room for its header and first region.
fn create(folder: &Path, thread: i32, width: usize) -> io::Result<SharedWords> {
    // A thread's number comes back after an exec, or when the numbers wrap.
    let open = |attempt| with_more_descriptors(|| File::create_new(folder.join(format!("{thread}-{attempt}"))));
    let is_taken = |file: &io::Result<File>| file.as_ref().is_err_and(|error| error.kind() == ErrorKind::AlreadyExists);
    let opened = (0..).map(open).find(|file| !is_taken(file)).expect("the attempts never end")?;
    SharedWords::create(&opened, file::record_at(MOST_REGIONS, width), file::record_at(1, width))
}

impl Drop for Recorder {
    fn drop(&mut self) {
        // The child of a fork shares its parent's file.
        if self.is_in_its_process() {
            atomic::fence(Ordering::Release);
            self.words[header::FLAGS] |= file::HAS_ENDED;
        }
    }
}

impl Recorder {
    pub fn start(folder: &Path, events: &str) -> io::Result<Recorder> {
        let events: Vec<&str> = events.lines().take(MOST_COLUMNS - 1).collect();
        let (thread, width) = (nix::unistd::gettid().as_raw(), 1 + events.len());
        let words = create(folder, thread, width).inspect_err(|error| {
            // If this fails too, only the log tells.
            let _ = fs::create_dir(folder.join(format!("{}{}-{thread}", file::FAILURE_PREFIX, errno(error) as i32)));
        })?;
        let mut nodes = Vec::with_capacity(1 + MOST_REGIONS);
        nodes.push(node(0, b"", None));
        let starts = Vec::with_capacity(DEEPEST);
        let mut recorder = Recorder {
            counters: ThreadCounters::none(),
            columns: Vec::new(),
            width,
            words,
            nodes,
            inside: 0,
            starts,
            uncounted: 0,
        };
        recorder.open_events(&events);
        for (at, word) in [
            (header::VERSION, file::VERSION),
            (header::THREAD, thread as u64),
            (header::COLUMNS, width as u64),
            (header::MAGIC, file::MAGIC),
        ] {
            recorder.words[at] = word;
        }
        Ok(recorder)
    }

    /// An event that cannot be opened leaves its column empty, and the others go on.
    fn open_events(&mut self, events: &[&str]) {
        self.words[header::FLAGS] = file::IS_OPEN | file::USES_RDPMC;
        let machine = Linux::untouched();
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
                        if matches!(error, Error::NoFreeCounter(_)) { file::LACKS_COUNTER } else { 0 };
                    let message = &mut self.words[header::MESSAGE..header::LENGTH];
                    message.fill(0);
                    file::write_text(message, error.to_string().as_bytes());
                }
            }
        }
    }

    /// Takes the one region so far for empty: notes the least that it counted, and forgets it.
    pub fn keep_as_cost(&mut self) {
        let (first, second) = (file::record_at(0, self.width), file::record_at(1, self.width));
        for at in 0..self.width {
            let least = self.words[first + record::COLUMNS + at * column::LENGTH + column::LEAST];
            self.words[header::COSTS + at] = if least == 0 { 0 } else { !least };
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

    /// The node for `name` inside the current region, made if there is room.
    fn find(&mut self, name: &[u8]) -> Option<usize> {
        let first = self.nodes[self.inside].child;
        let mut children = std::iter::successors(first, |&at| self.nodes[at].sibling);
        children.find(|&at| self.nodes[at].name[..self.nodes[at].length] == *name).or_else(|| {
            let number = Some(self.nodes.len()).filter(|&number| number <= MOST_REGIONS)?;
            if !self.words.reserve(file::record_at(number - 1, self.width)..file::record_at(number, self.width)) {
                self.words[header::FLAGS] |= file::LACKS_SPACE;
                return None;
            }
            self.nodes.push(node(self.inside, name, first));
            self.nodes[self.inside].child = Some(number);
            let words = &mut self.words[file::record_at(number - 1, self.width)..];
            words[record::PARENT] = self.inside as u64;
            file::write_text(&mut words[record::NAME..record::COLUMNS], name);
            self.words[header::REGIONS] = number as u64;
            Some(number)
        })
    }

    #[inline(never)]
    pub fn begin(&mut self, name: &[u8]) {
        let has_room = self.uncounted == 0 && self.starts.len() < DEEPEST;
        let Some(number) = has_room.then(|| self.find(cut(name))).flatten() else {
            self.uncounted += 1;
            self.words[header::OVERFLOWS] += 1;
            return;
        };
        self.inside = number;
        self.starts.push(Marks::default());
        self.words[header::DEPTH] = self.starts.len() as u64;
        // The counters are read last here and first in `end`, to leave the bookkeeping out.
        if let Some(marks) = self.starts.last_mut() {
            mark(&self.counters, marks);
        }
    }

    #[inline(never)]
    pub fn end(&mut self, name: &[u8]) {
        let mut ends = Marks::default();
        mark(&self.counters, &mut ends);
        if self.uncounted > 0 {
            self.uncounted -= 1;
            return;
        }
        let current = &self.nodes[self.inside];
        let Some(starts) = self.starts.last().filter(|_| current.name[..current.length] == *cut(name)) else {
            self.words[header::MISMATCHES] += 1;
            return;
        };
        let words = &mut self.words[file::record_at(self.inside - 1, self.width)..];
        words[record::CALLS] += 1;
        for (at, column_number) in std::iter::once(0).chain(self.columns.iter().copied()).enumerate() {
            let words = &mut words[record::COLUMNS + column_number * column::LENGTH..];
            match starts[at].zip(ends[at]).and_then(|(start, end)| end.checked_sub(start)) {
                Some(count) => {
                    words[column::TOTAL] = words[column::TOTAL].saturating_add(count);
                    words[column::LEAST] = words[column::LEAST].max(!count);
                    words[column::MOST] = words[column::MOST].max(count);
                    words[column::BUCKETS + file::bucket(count)] += 1;
                }
                None => words[column::LOST] += 1,
            }
        }
        self.inside = current.parent;
        self.starts.pop();
        self.words[header::DEPTH] = self.starts.len() as u64;
    }
}

#[inline(always)]
fn mark(counters: &ThreadCounters, marks: &mut Marks) {
    fence();
    marks[0] = Some(rdtsc());
    for (event, mark) in marks[1..].iter_mut().enumerate().take(counters.names().len()) {
        *mark = counters.read(event);
    }
    fence();
}
