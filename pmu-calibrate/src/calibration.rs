//! The results of a calibration, and their form as flat records.

use serde::{Deserialize, Serialize};

use crate::bench::BASE_PAGE_BYTES;
use crate::report::size;

/// What memory accesses cost on one machine.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Calibration {
    /// The version of the stored format.
    pub version: u32,
    /// Whether the results come from a model.
    pub simulated: bool,
    /// The core clock, by which times become cycles.
    pub clock_hz: f64,
    /// The spread of the clock's runs; see [`Cost::spread_percent`].
    pub clock_spread_percent: Option<f64>,
    /// The size of the pages that the sweep ran on.
    pub sweep_page_bytes: u64,
    /// Load latency against size, rising.
    pub sweep: Vec<Latency>,
    /// The caches, nearest first, and then main memory.
    pub levels: Vec<Level>,
    /// The TLB-miss penalties. The first for a page size is the most trusted.
    pub tlb_misses: Vec<TlbMiss>,
    /// The random-update runs, one for each page size.
    pub updates: Vec<Update>,
    /// Sentences that say what was left out, and why.
    pub notes: Vec<String>,
}

/// The median of repeated runs.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cost {
    /// The time of one operation.
    pub nanoseconds: f64,
    /// The same in core cycles.
    pub cycles: f64,
    /// The interquartile range of the runs over their median; none after a single run.
    pub spread_percent: Option<f64>,
}

/// One point of the sweep.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Latency {
    /// The memory that the chase ran through.
    pub bytes: u64,
    /// One dependent load.
    pub cost: Cost,
}

/// A cache, or main memory.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Level {
    /// `L1`, `L2` and so on, or `memory`.
    pub name: String,
    /// A cache's size in bytes.
    pub capacity: Option<u64>,
    /// The point of the sweep whose loads hit in this level.
    pub latency: Latency,
}

/// How a TLB miss was measured: which chase without misses was subtracted from one with them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum TlbMethod {
    /// The same offsets in the same order, on huge pages.
    PageSizes,
    /// The same lines on the same pages, a few pages at a time.
    VisitOrder,
}

impl TlbMethod {
    /// The allowance for what else differs between the two chases. Another order also changes
    /// prefetching and the use of DRAM rows, so it gets more.
    pub(crate) fn error_percent(self) -> f64 {
        match self {
            Self::PageSizes => 10.0,
            Self::VisitOrder => 30.0,
        }
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::PageSizes => "page sizes",
            Self::VisitOrder => "visit order",
        }
    }
}

/// What a miss in every data TLB adds to a load.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct TlbMiss {
    /// The size of the pages.
    pub page_bytes: u64,
    /// How many pages the chase visited.
    pub pages: u32,
    /// How it was measured.
    pub method: TlbMethod,
    /// The penalty.
    pub cost: Cost,
    /// The stated error: the method's allowance plus the spread.
    pub error_percent: f64,
}

/// Independent updates of random words, in the manner of the GUPS benchmark.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Update {
    /// The size of the pages.
    pub page_bytes: u64,
    /// The size of the table.
    pub table_bytes: u64,
    /// One update. Updates overlap, so this is a rate and not a latency.
    pub cost: Cost,
}

/// One result as a flat record, for CSV and JSON.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Row {
    /// `cycle`, `l1-latency` and so on, `memory-latency`, `tlb-miss`, `tlb-miss-check`,
    /// `random-update` or `latency`.
    pub quantity: String,
    /// The page size of a TLB miss or an update; the memory chased for a latency.
    pub size_bytes: Option<u64>,
    /// The time.
    pub nanoseconds: f64,
    /// The same in core cycles.
    pub cycles: f64,
    /// See [`Cost::spread_percent`].
    pub spread_percent: Option<f64>,
    /// The stated error of a TLB miss.
    pub error_percent: Option<f64>,
    /// How it was measured.
    pub method: String,
    /// Whether it comes from a model.
    pub simulated: bool,
}

impl Calibration {
    /// The format that this release writes.
    pub const VERSION: u32 = 1;

    /// The most trusted penalty on pages of `page_bytes`.
    pub fn tlb_miss(&self, page_bytes: u64) -> Option<&TlbMiss> {
        self.tlb_misses.iter().find(|miss| miss.page_bytes == page_bytes)
    }

    /// The cycles that a TLB miss on a 4 KiB page adds, unless noise hid them.
    pub fn tlb_miss_cycles(&self) -> Option<f64> {
        self.tlb_miss(BASE_PAGE_BYTES).map(|miss| miss.cost.cycles)
    }

    /// Every result: the clock, the levels, the TLB misses, the updates and then the sweep.
    pub fn rows(&self) -> Vec<Row> {
        let row = |quantity: &str, size_bytes, cost: Cost, method: &str| Row {
            quantity: quantity.into(),
            size_bytes,
            nanoseconds: cost.nanoseconds,
            cycles: cost.cycles,
            spread_percent: cost.spread_percent,
            error_percent: None,
            method: method.into(),
            simulated: self.simulated,
        };
        let cycle = Cost { nanoseconds: 1e9 / self.clock_hz, cycles: 1.0, spread_percent: self.clock_spread_percent };
        let mut rows = vec![row("cycle", None, cycle, self.clock_method())];
        let chase = format!("chase on {} pages", size(self.sweep_page_bytes));
        for Level { name, latency, .. } in &self.levels {
            let quantity = format!("{}-latency", name.to_lowercase());
            rows.push(row(&quantity, Some(latency.bytes), latency.cost, &chase));
        }
        for miss in &self.tlb_misses {
            let quantity = if self.is_check(miss) { "tlb-miss-check" } else { "tlb-miss" };
            let plain = row(quantity, Some(miss.page_bytes), miss.cost, miss.method.name());
            rows.push(Row { error_percent: Some(miss.error_percent), ..plain });
        }
        for update in &self.updates {
            let method = format!("table of {}", size(update.table_bytes));
            rows.push(row("random-update", Some(update.page_bytes), update.cost, &method));
        }
        rows.extend(self.sweep.iter().map(|point| row("latency", Some(point.bytes), point.cost, &chase)));
        rows
    }

    /// Whether `miss` is only a cross-check, because a more trusted penalty exists for its page size.
    pub(crate) fn is_check(&self, miss: &TlbMiss) -> bool {
        self.tlb_miss(miss.page_bytes) != Some(miss)
    }

    pub(crate) fn clock_method(&self) -> &'static str {
        if self.simulated { "given by the model" } else { "dependent chain" }
    }
}
