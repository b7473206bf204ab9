//! What the suites share. There are no tests here.

pub mod groups;
pub mod hooks;
pub mod property;
pub mod test_machine;
