//! Metric groups: their formulas, the CPUs that offer them, and their values on the simulator.

mod offers;
mod simulated;
mod tlb_share;
mod totals;
mod truth;
mod weights;
