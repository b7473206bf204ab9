//! Statistics of repeated timings that are robust against a few interrupted ones.

use crate::Cost;

fn quantile(values: &[f64], fraction: f64) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    let place = (sorted.len() - 1) as f64 * fraction;
    let (below, above) = (sorted[place.floor() as usize], sorted[place.ceil() as usize]);
    below + (above - below) * place.fract()
}

/// The middle of one or more values.
pub(crate) fn median(values: &[f64]) -> f64 {
    quantile(values, 0.5)
}

/// Distributes `tries` round-robin over five runs, and returns the minimum of each.
///
/// Other work only ever adds time, and comes in bursts that can outlast many tries. With
/// round-robin, every run has tries from the whole period.
pub(crate) fn interleaved_minima(tries: &[f64]) -> Vec<f64> {
    const RUNS: usize = 5;
    let shortest = |run| tries.iter().copied().skip(run).step_by(RUNS).reduce(f64::min);
    (0..RUNS).filter_map(shortest).collect()
}

/// Rounds to three decimals, since no timing is more exact.
pub(crate) fn rounded(value: f64) -> f64 {
    (value * 1000.0).round() / 1000.0
}

/// The interquartile range as a percentage of the median, given several values and a positive median.
pub(crate) fn spread_percent(values: &[f64]) -> Option<f64> {
    let middle = median(values);
    let range = quantile(values, 0.75) - quantile(values, 0.25);
    (values.len() > 1 && middle > 0.0).then(|| rounded(100.0 * range / middle))
}

/// The median and spread of one or more `runs`, which are in nanoseconds.
pub(crate) fn cost(runs: &[f64], clock_hz: f64) -> Cost {
    let nanoseconds = median(runs);
    Cost {
        nanoseconds: rounded(nanoseconds),
        cycles: rounded(nanoseconds * clock_hz / 1e9),
        spread_percent: spread_percent(runs),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_interrupted_run_moves_neither_cost_nor_spread() {
        let expected = Cost { nanoseconds: 10.0, cycles: 20.0, spread_percent: Some(20.0) };
        assert_eq!(cost(&[11.0, 900.0, 9.0, 10.0, 8.0], 2e9), expected);
    }

    #[test]
    fn one_run_or_a_cost_of_zero_has_no_spread() {
        assert_eq!(spread_percent(&[4.0]), None);
        assert_eq!(spread_percent(&[0.0, 0.0]), None);
    }
}
