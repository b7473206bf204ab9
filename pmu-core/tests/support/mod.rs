//! What the suites share. There are no tests here.

pub mod bench;
pub mod property;
pub mod rig;
pub mod tap;
