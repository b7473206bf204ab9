//! A profile in memory, with its addresses symbolised.

mod address_spaces;
mod load;
mod rank;
mod symbols;

use std::hash::Hash;

use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;

pub use rank::{By, Ranked, SourceFile};

use crate::file::SampledEvent;

/// How far loading has come.
#[derive(Clone, Copy, Debug)]
pub struct Progress<'a> {
    /// What it is doing, or the binary that it is reading.
    pub step: &'a str,
    /// The share of that which is done, from 0 to 1.
    pub done: f64,
}

/// The totals of one event's samples.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EventSummary {
    /// The event.
    pub event: SampledEvent,
    /// The number of samples.
    pub samples: u64,
    /// The estimated number of events: the sum of the samples' periods.
    pub estimate: u64,
    /// The samples that were lost, mostly to a full ring buffer.
    pub lost: u64,
    /// How often the kernel throttled the event because sampling took too long.
    pub throttled: u64,
}

pub(crate) struct Sample {
    pub event: u32,
    pub pid: u32,
    pub tid: u32,
    /// The index of the process's name in `texts`.
    pub process: u32,
    /// The index of the innermost node in `stack_nodes`.
    pub stack: u32,
    pub time: u64,
    pub period: u64,
}

/// One address of a stack, with the index of its caller's node. Stacks share their outer nodes.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct StackNode {
    pub caller: Option<u32>,
    pub address: u32,
}

/// A function, and a file with a line number. Names are indexes into `texts`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Frame {
    pub function: u32,
    pub line: Option<(u32, u32)>,
}

/// A sampled address. It has at least one frame: the innermost inlined function first, and last
/// the function that has the code.
pub(crate) struct Address {
    pub binary: u32,
    pub frames: Vec<Frame>,
}

/// The samples of one recording.
pub struct Profile {
    /// The command, processes or CPUs that were sampled.
    pub command: String,
    /// Each event.
    pub events: Vec<EventSummary>,
    /// Warnings about missing or inexact data, a sentence each.
    pub notices: Vec<String>,
    pub(crate) samples: Vec<Sample>,
    pub(crate) stack_nodes: Vec<StackNode>,
    pub(crate) addresses: Vec<Address>,
    pub(crate) texts: Vec<String>,
}

impl Profile {
    pub(crate) fn text(&self, position: u32) -> &str {
        &self.texts[position as usize]
    }

    pub(crate) fn leaf(&self, stack: u32) -> &Address {
        &self.addresses[self.stack_nodes[stack as usize].address as usize]
    }

    /// The functions of a stack, the outermost first.
    pub(crate) fn functions(&self, stack: u32) -> Vec<u32> {
        let stack_nodes = std::iter::successors(Some(stack), |&call| self.stack_nodes[call as usize].caller);
        let mut functions: Vec<u32> =
            stack_nodes.flat_map(|call| &self.leaf(call).frames).map(|frame| frame.function).collect();
        functions.reverse();
        functions
    }
}

/// Gives each distinct value an index, in the order of first use.
pub(crate) struct Interner<T>(IndexSet<T, FxBuildHasher>);

impl<T> Default for Interner<T> {
    fn default() -> Self {
        Interner(IndexSet::default())
    }
}

impl<T: Eq + Hash> Interner<T> {
    pub fn intern(&mut self, value: T) -> u32 {
        self.0.insert_full(value).0 as u32
    }

    pub fn get(&self, index: u32) -> &T {
        &self.0[index as usize]
    }

    pub fn into_values(self) -> Vec<T> {
        self.0.into_iter().collect()
    }
}
