//! The screen, recordings and reports, without a terminal.

mod frames;
mod machine;
mod recordings;
mod released;
mod reports;
