//! Version 1 of a calibration's JSON file, as it is on disk, and its conversions.
//!
//! The names of these fields and variants are the file's keys and values, so they never change.
//! None of these types holds a type from outside this file.

use serde::{Deserialize, Serialize};

use crate::Calibration;

#[derive(Serialize, Deserialize)]
pub struct File {
    /// The identity of the CPU that was measured.
    pub cpu: String,
    version: u32,
    simulated: bool,
    clock_hz: f64,
    clock_spread_percent: Option<f64>,
    sweep_page_bytes: u64,
    sweep: Vec<Latency>,
    levels: Vec<Level>,
    tlb_misses: Vec<TlbMiss>,
    updates: Vec<Update>,
    notes: Vec<String>,
}

#[derive(Serialize, Deserialize)]
struct Cost {
    nanoseconds: f64,
    cycles: f64,
    spread_percent: Option<f64>,
}

#[derive(Serialize, Deserialize)]
struct Latency {
    bytes: u64,
    cost: Cost,
}

#[derive(Serialize, Deserialize)]
struct Level {
    name: String,
    capacity: Option<u64>,
    latency: Latency,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum TlbMethod {
    PageSizes,
    VisitOrder,
}

#[derive(Serialize, Deserialize)]
struct TlbMiss {
    page_bytes: u64,
    pages: u32,
    method: TlbMethod,
    cost: Cost,
    error_percent: f64,
}

#[derive(Serialize, Deserialize)]
struct Update {
    page_bytes: u64,
    table_bytes: u64,
    cost: Cost,
}

impl File {
    pub fn encode(cpu: &str, calibration: &Calibration) -> File {
        File {
            cpu: cpu.to_owned(),
            version: calibration.version,
            simulated: calibration.simulated,
            clock_hz: calibration.clock_hz,
            clock_spread_percent: calibration.clock_spread_percent,
            sweep_page_bytes: calibration.sweep_page_bytes,
            sweep: calibration.sweep.iter().map(Latency::encode).collect(),
            levels: calibration.levels.iter().map(Level::encode).collect(),
            tlb_misses: calibration.tlb_misses.iter().map(TlbMiss::encode).collect(),
            updates: calibration.updates.iter().map(Update::encode).collect(),
            notes: calibration.notes.clone(),
        }
    }

    pub fn decode(&self) -> Calibration {
        Calibration {
            version: self.version,
            simulated: self.simulated,
            clock_hz: self.clock_hz,
            clock_spread_percent: self.clock_spread_percent,
            sweep_page_bytes: self.sweep_page_bytes,
            sweep: self.sweep.iter().map(Latency::decode).collect(),
            levels: self.levels.iter().map(Level::decode).collect(),
            tlb_misses: self.tlb_misses.iter().map(TlbMiss::decode).collect(),
            updates: self.updates.iter().map(Update::decode).collect(),
            notes: self.notes.clone(),
        }
    }
}

impl Cost {
    fn encode(cost: &crate::Cost) -> Cost {
        Cost { nanoseconds: cost.nanoseconds, cycles: cost.cycles, spread_percent: cost.spread_percent }
    }

    fn decode(&self) -> crate::Cost {
        crate::Cost { nanoseconds: self.nanoseconds, cycles: self.cycles, spread_percent: self.spread_percent }
    }
}

impl Latency {
    fn encode(latency: &crate::Latency) -> Latency {
        Latency { bytes: latency.bytes, cost: Cost::encode(&latency.cost) }
    }

    fn decode(&self) -> crate::Latency {
        crate::Latency { bytes: self.bytes, cost: self.cost.decode() }
    }
}

impl Level {
    fn encode(level: &crate::Level) -> Level {
        Level { name: level.name.clone(), capacity: level.capacity, latency: Latency::encode(&level.latency) }
    }

    fn decode(&self) -> crate::Level {
        crate::Level { name: self.name.clone(), capacity: self.capacity, latency: self.latency.decode() }
    }
}

impl TlbMiss {
    fn encode(miss: &crate::TlbMiss) -> TlbMiss {
        let method = match miss.method {
            crate::TlbMethod::PageSizes => TlbMethod::PageSizes,
            crate::TlbMethod::VisitOrder => TlbMethod::VisitOrder,
        };
        let cost = Cost::encode(&miss.cost);
        TlbMiss { page_bytes: miss.page_bytes, pages: miss.pages, method, cost, error_percent: miss.error_percent }
    }

    fn decode(&self) -> crate::TlbMiss {
        let method = match self.method {
            TlbMethod::PageSizes => crate::TlbMethod::PageSizes,
            TlbMethod::VisitOrder => crate::TlbMethod::VisitOrder,
        };
        let TlbMiss { page_bytes, pages, error_percent, .. } = *self;
        crate::TlbMiss { page_bytes, pages, method, cost: self.cost.decode(), error_percent }
    }
}

impl Update {
    fn encode(update: &crate::Update) -> Update {
        Update { page_bytes: update.page_bytes, table_bytes: update.table_bytes, cost: Cost::encode(&update.cost) }
    }

    fn decode(&self) -> crate::Update {
        crate::Update { page_bytes: self.page_bytes, table_bytes: self.table_bytes, cost: self.cost.decode() }
    }
}
