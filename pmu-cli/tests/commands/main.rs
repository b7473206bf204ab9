//! The command line and the output contract, on the real binary and the simulator.

mod calibrating;
mod completing;
mod contract;
mod counting;
mod describing;
mod examples;
mod failures;
mod options;
mod restoring;
mod tables;
mod user_groups;
mod verifying;
mod watcher;
