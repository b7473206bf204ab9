//! A pointer chase: each load depends on the one before, so the number of misses is predictable.

use std::hint::black_box;
use std::io;

use memmap2::{Advice, MmapOptions};

use crate::machine::Chase;

pub(super) fn run(chase: Chase, loads: u32) -> io::Result<()> {
    let mut memory =
        MmapOptions::new().len(chase.slots as usize * chase.stride as usize).no_reserve_swap().map_anon()?;
    // It fails only on a kernel that has no huge pages anyway.
    let _ = memory.advise(Advice::NoHugePage);
    let (words, _) = memory.as_chunks_mut::<4>();
    let word_of = |offset: u32| offset / 4;
    for (offset, next) in chase.offsets().zip(chase.offsets().cycle().skip(1)) {
        words[word_of(offset) as usize] = word_of(next).to_ne_bytes();
    }
    black_box((0..loads).fold(0, |word, _| u32::from_ne_bytes(words[word as usize])));
    Ok(())
}
