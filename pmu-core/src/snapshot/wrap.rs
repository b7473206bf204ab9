//! What two readings of a counter of limited width prove about the events between them.

use std::time::Duration;

/// Covers the gap between reading the clock and reading the counter.
const SLACK_NANOS: u64 = 1_000_000;

/// A counter's value, and a time in nanoseconds no later than it was read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Mark {
    pub raw: u64,
    pub at: u64,
}

impl Mark {
    /// Whether to zero a counter of `width` bits. Near the top, a reset would pass for a wrap, and
    /// on Zen 4 a wrap makes the kernel log a warning.
    pub fn is_half_full(self, width: u8) -> bool {
        self.raw >> (width - 1) != 0
    }
}

/// What bounds a counter.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    pub width: u8,
    /// The most events in a second.
    pub top_rate: u64,
}

/// What happened between two readings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Step {
    Exact(u64),
    AtLeast(u64),
    /// The counter moved in a way that counting cannot explain.
    Tampered,
}

impl Step {
    /// What is still certain if the counter may have been zeroed since `last`, and now holds `raw`.
    pub fn perhaps_zeroed(self, last: Mark, raw: u64) -> Step {
        match self {
            _ if raw < last.raw => Step::AtLeast(raw),
            Step::Exact(count) => Step::AtLeast(count),
            step => step,
        }
    }
}

impl Limits {
    fn range(self) -> u128 {
        u128::from(self.trim(u64::MAX)) + 1
    }

    /// `raw` without the bits above the width, which some parts fill with the sign.
    pub fn trim(self, raw: u64) -> u64 {
        raw & u64::MAX >> (64 - self.width)
    }

    /// How often to read, so that a counter that is zeroed at half its range never wraps.
    pub fn read_period(self) -> Duration {
        let nanos = self.range() / 4 * 1_000_000_000 / u128::from(self.top_rate.max(1));
        Duration::from_nanos(nanos.clamp(1_000_000, 3_600_000_000_000) as u64)
    }

    /// The events from `last` to `raw`, which was read no later than `now`.
    pub fn step(self, last: Mark, raw: u64, now: u64) -> Step {
        let elapsed = now.saturating_sub(last.at).saturating_add(SLACK_NANOS);
        // Multiplied out, since a 128-bit division costs more than all the rest.
        let is_possible = |events: u128| events * 1_000_000_000 <= u128::from(elapsed) * u128::from(self.top_rate);
        let moved = self.trim(raw.wrapping_sub(last.raw));
        if !is_possible(moved.into()) {
            Step::Tampered
        } else if raw < last.raw && is_possible(self.range() / 2) {
            // A wrap or a reset. Either way the counter has come from zero.
            Step::AtLeast(raw)
        } else if is_possible(self.range()) {
            Step::AtLeast(moved)
        } else {
            Step::Exact(moved)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: u64 = 1_000_000_000;
    const CYCLES: Limits = Limits { width: 40, top_rate: 3 * SECOND };

    #[test]
    fn ten_below_the_top_plus_25_is_25_at_every_width() {
        for width in [32, 40, 48, 64] {
            let last = Mark { raw: u64::MAX >> (64 - width), at: 0 };
            let last = Mark { raw: last.raw - 9, ..last };
            assert_eq!(Limits { width, ..CYCLES }.step(last, 15, SECOND / 10), Step::Exact(25));
        }
    }

    #[test]
    fn a_rewind_or_a_jump_is_no_count() {
        let last = Mark { raw: 20_018_976, at: 0 };
        assert_eq!(CYCLES.step(last, 93, SECOND), Step::Tampered);
        assert_eq!(CYCLES.step(last, (1 << 40) - 100_000, SECOND), Step::Tampered);
    }

    #[test]
    fn a_stall_longer_than_a_wrap_gives_a_lower_bound() {
        let last = Mark { raw: 100, at: 0 };
        assert_eq!(CYCLES.step(last, 150, 360 * SECOND), Step::Exact(50));
        assert_eq!(CYCLES.step(last, 150, 370 * SECOND), Step::AtLeast(50));
        assert_eq!(CYCLES.step(last, 40, 370 * SECOND), Step::AtLeast(40));
    }
}
