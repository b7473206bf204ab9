//! The command line and the output contract, on the real binary and the simulator.

mod background;
mod calibrating;
mod completing;
mod contract;
mod counting;
mod describing;
mod examples;
mod failures;
mod options;
mod perf_output;
mod restoring;
mod saved_runs;
mod scopes;
mod tables;
mod user_groups;
mod verifying;
