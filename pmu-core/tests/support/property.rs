//! Seeded property tests.

use std::cell::Cell;

use proptest::strategy::Strategy;
use proptest::test_runner::{Config, RngSeed, TestRunner};

/// Runs `property` on the same `cases` values every time.
#[track_caller]
pub fn check<S: Strategy>(cases: u32, strategy: S, property: impl Fn(S::Value)) {
    let config = Config { cases, rng_seed: RngSeed::Fixed(0x5eed), failure_persistence: None, ..Config::default() };
    let outcome = TestRunner::new(config).run(&strategy, |value| {
        property(value);
        Ok(())
    });
    if let Err(failure) = outcome {
        panic!("{failure}");
    }
}

/// The same for a parser. `property` returns whether the input was accepted. Some inputs must be and some
/// must not, or half of the property was never tried.
#[track_caller]
pub fn check_parser<S: Strategy>(cases: u32, strategy: S, property: impl Fn(S::Value) -> bool) {
    let accepted = Cell::new(0);
    check(cases, strategy, |value| accepted.set(accepted.get() + u32::from(property(value))));
    assert!((1..cases).contains(&accepted.get()), "{} of {cases} inputs were accepted", accepted.get());
}
