//! Version 1 of a thread's region file: a header, then a record for each region, in 64-bit words.
//!
//! A program may be linked with an older library than the pmuctl that reads its files. So these
//! numbers never change, and none is derived from a constant outside this file.

pub const MAGIC: u64 = u64::from_le_bytes(*b"pmuctlRG");
pub const VERSION: u64 = 1;
pub const MAX_REGIONS: usize = 256;
pub const MAX_DEPTH: usize = 32;
/// The time-stamp counter, then up to 16 events.
pub const MAX_COLUMNS: usize = 17;

/// Positions in the header.
pub mod header {
    use super::MAX_COLUMNS;

    pub const MAGIC: usize = 0;
    pub const VERSION: usize = 1;
    pub const THREAD: usize = 2;
    pub const COLUMNS: usize = 3;
    pub const REGIONS: usize = 4;
    /// Regions that were not counted, for lack of room.
    pub const OVERFLOWS: usize = 5;
    /// Ends that named another region than the innermost.
    pub const MISMATCHES: usize = 6;
    /// Regions that have begun and not ended.
    pub const DEPTH: usize = 7;
    /// For each column, its flags.
    pub const FLAGS: usize = 8;
    /// For each column, the marker overhead: what an empty region counts.
    pub const OVERHEADS: usize = FLAGS + MAX_COLUMNS;
    /// Why an event could not be opened.
    pub const MESSAGE: usize = OVERHEADS + MAX_COLUMNS;
    pub const LENGTH: usize = MESSAGE + 48;
}

pub const IS_OPEN: u64 = 1;
pub const IS_USER_ONLY: u64 = 2;
pub const USES_RDPMC: u64 = 4;
pub const NO_FREE_COUNTER: u64 = 8;
/// In the first column's flags: the thread has ended, and its file can be read and removed.
pub const HAS_ENDED: u64 = 16;
/// In the first column's flags: the file system had no room for some region.
pub const NO_SPACE: u64 = 32;

/// A thread that cannot create its file creates a folder, which needs no file descriptor and no data
/// block. Its name is this prefix, the errno, a dash and the thread ID.
pub const FAILURE_PREFIX: &str = "failed-";

/// Positions in a region's record.
pub mod record {
    /// The enclosing region's number plus one, or 0.
    pub const PARENT: usize = 0;
    pub const CALLS: usize = 1;
    pub const NAME: usize = 2;
    pub const NAME_WORDS: usize = 16;
    pub const COLUMNS: usize = NAME + NAME_WORDS;
}

/// Positions in one column of a record.
pub mod column {
    pub const TOTAL: usize = 0;
    /// The minimum with every bit inverted, so that the file's initial zero means `u64::MAX`.
    pub const INVERTED_MIN: usize = 1;
    pub const MAX: usize = 2;
    /// Calls whose count could not be read.
    pub const LOST: usize = 3;
    pub const BUCKETS: usize = 4;
    pub const LENGTH: usize = BUCKETS + 252;
}

pub const fn record_offset(region: usize, columns: usize) -> usize {
    header::LENGTH + region * (record::COLUMNS + columns * column::LENGTH)
}

/// The histogram bucket of a count. Counts below 8 have a bucket each. Above, there are four
/// for each power of two.
#[inline]
pub fn bucket(count: u64) -> usize {
    let shift = (count | 4).ilog2() - 2;
    (4 * shift + (count >> shift) as u32) as usize
}

/// The middle of a bucket.
pub fn bucket_middle(bucket: usize) -> u64 {
    let shift = (bucket / 4).max(1) - 1;
    (((bucket - 4 * shift) as u64) << shift) + ((1 << shift) - 1) / 2
}

pub fn write_text(words: &mut [u64], text: &[u8]) {
    for (word, chunk) in words.iter_mut().zip(text.chunks(8)) {
        *word = chunk.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte));
    }
}

pub fn read_text(words: &[u64]) -> String {
    let bytes: Vec<u8> = words.iter().flat_map(|word| word.to_le_bytes()).take_while(|&byte| byte != 0).collect();
    String::from_utf8_lossy(&bytes).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bucket_stands_for_its_counts_within_an_eighth() {
        for count in (0..5_000).chain((0..64).flat_map(|shift| [1 << shift, u64::MAX >> shift])) {
            assert!(bucket(count) < column::LENGTH - column::BUCKETS);
            assert!(bucket_middle(bucket(count)).abs_diff(count) <= count / 8 + u64::from(count > 7), "{count}");
        }
    }
}
