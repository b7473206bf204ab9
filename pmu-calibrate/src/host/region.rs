//! Anonymous memory that is resident, and known to be on pages of one size.

use std::fs;
use std::ops::Range;
use std::time::{Duration, Instant};

use memmap2::{Advice, MmapMut};

use crate::Shortage;
use crate::bench::BASE_PAGE_BYTES;

/// How much memory is faulted in between two checks of the timeout.
const BATCH_BYTES: usize = 4 << 20;

pub(super) struct Region {
    map: MmapMut,
    /// The part of `map` that is aligned to the page size.
    aligned: Range<usize>,
}

impl Region {
    pub(super) fn new(bytes: usize, page_bytes: usize, timeout: Duration) -> Result<Self, Shortage> {
        let map = MmapMut::map_anon(bytes + page_bytes).map_err(Shortage::Map)?;
        let address = map.as_ptr().addr();
        let start = address.next_multiple_of(page_bytes) - address;
        let huge = page_bytes as u64 > BASE_PAGE_BYTES;
        if huge {
            map.advise_range(Advice::HugePage, start, bytes).map_err(|_| Shortage::NoHugePages)?;
        } else {
            // A kernel that refuses this advice has no transparent huge pages.
            let _ = map.advise(Advice::NoHugePage);
        }
        let mut region = Self { map, aligned: start..start + bytes };
        region.fault_in(timeout)?;
        if huge {
            let smaps = fs::read_to_string("/proc/self/smaps").unwrap_or_default();
            let first = (address + start) as u64;
            let wanted = bytes as u64;
            let granted = huge_bytes(&smaps, first..first + wanted);
            // A few small pages do not show in the result.
            if granted < wanted - wanted / 64 {
                return Err(Shortage::NotGranted { granted, wanted });
            }
        }
        Ok(region)
    }

    pub(super) fn bytes(&mut self) -> &mut [u8] {
        &mut self.map[self.aligned.clone()]
    }

    /// Writes to every page, and gives up as soon as the rate so far predicts a timeout.
    fn fault_in(&mut self, timeout: Duration) -> Result<(), Shortage> {
        let started = Instant::now();
        let wanted = self.aligned.len() as u64;
        let batches = self.aligned.len().div_ceil(BATCH_BYTES) as u32;
        for (done, batch) in (1..).zip(self.bytes().chunks_mut(BATCH_BYTES)) {
            batch.iter_mut().step_by(BASE_PAGE_BYTES as usize).for_each(|byte| *byte = 1);
            let spent = started.elapsed();
            if done < batches && spent > timeout / 8 && spent / done * batches > timeout {
                return Err(Shortage::TooSlow { wanted });
            }
        }
        Ok(())
    }
}

/// The bytes in huge pages of the mappings in `smaps` that overlap `addresses`.
fn huge_bytes(smaps: &str, addresses: Range<u64>) -> u64 {
    let mapping = |word: &str| {
        let (start, end) = word.split_once('-')?;
        Some(u64::from_str_radix(start, 16).ok()?..u64::from_str_radix(end, 16).ok()?)
    };
    let (mut overlaps, mut total) = (false, 0);
    for line in smaps.lines() {
        if let Some(range) = line.split(' ').next().and_then(mapping) {
            overlaps = range.start < addresses.end && addresses.start < range.end;
        } else if overlaps {
            total += super::limits::field(line, "AnonHugePages:").unwrap_or(0) * 1024;
        }
    }
    total
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_regions_own_huge_pages_count() {
        let smaps = "00200000-00600000 rw-p 00000000 00:00 0\nAnonHugePages:   4096 kB\n\
                     00600000-00a00000 rw-p 00000000 00:00 0\nRss: 4096 kB\nAnonHugePages: 2048 kB\n";
        assert_eq!(huge_bytes(smaps, 0x60_0000..0xa0_0000), 2 << 20);
        assert_eq!(huge_bytes(smaps, 0xa0_0000..0xc0_0000), 0);
    }

    #[test]
    fn memory_that_comes_too_slowly_is_given_up() {
        let region = Region::new(16 << 20, 4096, Duration::ZERO);
        assert!(matches!(region, Err(Shortage::TooSlow { .. })));
    }
}
