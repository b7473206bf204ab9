//! The options of `record` and `report`.

use std::path::PathBuf;

use clap::{Args, ValueEnum};

use super::TargetArgs;

pub const DEFAULT_PROFILE: &str = "pmuctl.data";

#[derive(Debug, Args)]
pub struct Record {
    /// Events, separated by commas [default: cycles, or cpu-clock with no PMU]
    #[arg(short, long = "event", value_name = "EVENTS")]
    pub events: Vec<String>,
    /// Take a sample once in this many events
    #[arg(short = 'c', long, value_name = "EVENTS", value_parser = clap::value_parser!(u64).range(1..1 << 63))]
    pub period: Option<u64>,
    /// Take this many samples a second [default: 4000]
    #[arg(short = 'F', long, value_name = "HZ", value_parser = clap::value_parser!(u64).range(1..), conflicts_with = "period")]
    pub frequency: Option<u64>,
    /// Record call stacks, by their frame pointers
    #[arg(short = 'g', long)]
    pub stacks: bool,
    /// The same in perf's spelling; the one mode is fp
    #[arg(long, value_name = "MODE", num_args = 0..=1, require_equals = true, default_missing_value = "fp", value_parser = call_graph)]
    pub call_graph: Option<CallGraph>,
    #[command(flatten)]
    pub target: TargetArgs,
}

#[derive(Clone, Copy, Debug)]
pub enum CallGraph {
    FramePointers,
}

impl CallGraph {
    /// Whether `word` is one of perf's modes, and not a program's name.
    pub fn is_mode(word: &str) -> bool {
        ["fp", "dwarf", "lbr"].contains(&word.split(',').next().unwrap_or_default())
    }
}

fn call_graph(mode: &str) -> Result<CallGraph, &'static str> {
    let refusal = "stacks are taken by frame pointers alone; write fp, and compile with -fno-omit-frame-pointer";
    if mode == "fp" { Ok(CallGraph::FramePointers) } else { Err(refusal) }
}

#[derive(Debug, Args)]
pub struct Report {
    /// A profile from `record`, or a recording from `watch --record`
    #[arg(default_value = DEFAULT_PROFILE)]
    pub file: PathBuf,
    /// Show only this event of a profile; it may be repeated
    #[arg(short, long = "event", value_name = "EVENT")]
    pub events: Vec<String>,
    /// Show only these rankings [default: function, line and binary]
    #[arg(long, value_enum, value_delimiter = ',', group = "view")]
    pub by: Vec<Ranking>,
    /// Show this many rows of each ranking [default: 15 in a table, else all]
    #[arg(long, value_name = "ROWS")]
    pub top: Option<usize>,
    /// Show a function's source, with counts in the margin
    #[arg(long, value_name = "FUNCTION", group = "view")]
    pub source: Option<String>,
    /// Write another tool's format; `-o FILE.svg` means flame
    #[arg(long, value_enum, group = "view")]
    pub export: Option<Export>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Ranking {
    /// With all that was inlined into it
    Function,
    /// The innermost function, inlined or not
    Inlined,
    /// The source line
    Line,
    /// The program, library or kernel
    Binary,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Export {
    /// A flame graph, as SVG
    Flame,
    /// Folded stacks
    Folded,
    /// The Firefox Profiler's JSON
    Firefox,
}
