//! The library's tests on the simulator. They are one binary, since each costs a link.

mod contract;
mod events;
mod measurement;
mod metrics;
mod parsers;
mod released;
mod safety;
mod support;
