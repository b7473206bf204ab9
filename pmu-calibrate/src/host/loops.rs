//! The timed loops.
//!
//! Each is timed in many slices, far shorter than a scheduler's time slice, and gives the median.
//! Other work on the CPU then spoils a few slices and not the result.

use std::hint::black_box;
use std::time::{Duration, Instant};

use crate::LINE_BYTES;
use crate::statistics::median;

const SLICES: usize = 15;
const SLICE: Duration = Duration::from_micros(400);
const WORDS_PER_LINE: u32 = LINE_BYTES as u32 / u32::BITS * 8;

/// Nanoseconds per step, where `run(n)` takes `n` steps.
fn time(mut run: impl FnMut(u32)) -> f64 {
    let mut timed = |steps| {
        let start = Instant::now();
        run(steps);
        start.elapsed()
    };
    // The shorter of two, so that one interruption does not leave the slices too short.
    let mut steps = 1024;
    while steps < 1 << 24 && timed(steps).min(timed(steps)) < SLICE / 2 {
        steps *= 2;
    }
    let slices: [f64; SLICES] = std::array::from_fn(|_| timed(steps).as_secs_f64());
    median(&slices) * 1e9 / f64::from(steps)
}

/// The core clock, from a chain of one-cycle operations that each need the one before.
pub(super) fn clock_hz() -> f64 {
    const PAIRS: u32 = 16;
    let nanoseconds = time(|steps| {
        // Additions alone would be folded, by the compiler or by the processor.
        let (mut value, mask, addend) = black_box((1_u32, 0x5bd1_e995_u32, 0x9e37_79b9_u32));
        for _ in 0..steps {
            for _ in 0..PAIRS {
                value = (value ^ mask).wrapping_add(addend);
            }
        }
        black_box(value);
    });
    f64::from(2 * PAIRS) * 1e9 / nanoseconds
}

/// Links `lines` into a ring and gives the nanoseconds per load of following it.
pub(super) fn chase(words: &mut [u32], lines: &[u32]) -> f64 {
    /// Laps that let the caches' replacement settle, up to a number of loads. A longer ring
    /// relies on having been written in the order in which it is read.
    const WARMING_LAPS: usize = 8;
    const WARMING_LOADS: usize = 1 << 18;

    for (line, next) in lines.iter().zip(lines.iter().cycle().skip(1)) {
        words[(line * WORDS_PER_LINE) as usize] = next * WORDS_PER_LINE;
    }
    let words = black_box(&*words);
    let mut place = lines[0] * WORDS_PER_LINE;
    let mut follow = |steps| place = follow(words, place, steps);
    follow((WARMING_LAPS * lines.len()).min(WARMING_LOADS) as u32);
    time(follow)
}

#[inline(never)]
fn follow(words: &[u32], mut place: u32, steps: u32) -> u32 {
    for _ in 0..steps {
        place = words[place as usize];
    }
    black_box(place)
}

/// Nanoseconds per update of a random word of `table`, whose length is a power of two.
pub(super) fn update(table: &mut [u64], seed: u64) -> f64 {
    let mask = table.len() - 1;
    let mut state = seed | 1;
    time(|steps| {
        // Marsaglia's xorshift needs no multiplication, which is slow on 32-bit processors.
        let mut random = state;
        for _ in 0..steps {
            random ^= random << 13;
            random ^= random >> 7;
            random ^= random << 17;
            table[random as usize & mask] ^= random;
        }
        state = random;
        black_box(&mut *table);
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_chase_is_one_ring_through_its_lines() {
        let mut words = vec![0; 8 * 16];
        chase(&mut words, &[5, 2, 7]);
        let places = [1, 2, 3].map(|steps| follow(&words, 5 * 16, steps));
        assert_eq!(places, [2 * 16, 7 * 16, 5 * 16]);
    }
}
