//! The command line and the output contract, on the real binary and the simulator.

mod completing;
mod contract;
mod counting;
mod describing;
mod failures;
mod options;
mod restoring;
mod tables;
mod verifying;
mod watcher;
