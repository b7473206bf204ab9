//! A file as an array of words, so that what is stored there outlives a killed process.

use std::fs::File;
use std::io;
use std::num::NonZeroUsize;
use std::ops::{Deref, DerefMut, Range};
use std::os::unix::fs::FileExt;
use std::ptr::NonNull;

use nix::errno::Errno;
use nix::sys::mman::{MapFlags, ProtFlags, mmap, munmap};

use super::fault_guard::{guard_stores, store_zero};

pub(crate) struct SharedWords(NonNull<[u64]>);

impl SharedWords {
    /// Gives `file`, which must be new and no one else's to write, `count` zero words, and maps them.
    /// The file system has room for the first `reserved`.
    pub fn create(file: &File, count: usize, reserved: usize) -> io::Result<SharedWords> {
        guard_stores();
        file.write_all_at(&vec![0; 8 * reserved], 0)?;
        let length = NonZeroUsize::new(8 * count).ok_or(Errno::EINVAL)?;
        file.set_len(length.get() as u64)?;
        // SAFETY: the kernel chooses the address, so no existing memory is replaced.
        let start =
            unsafe { mmap(None, length, ProtFlags::PROT_READ | ProtFlags::PROT_WRITE, MapFlags::MAP_SHARED, file, 0) }?;
        Ok(SharedWords(NonNull::slice_from_raw_parts(start.cast(), count)))
    }

    /// Finds room in the file for `words`, which are still zero and follow those that have room.
    /// Without it, the first store to a page would raise SIGBUS. It makes no system call.
    pub fn reserve(&mut self, words: Range<usize>) -> bool {
        const PAGE_WORDS: usize = 512;
        (words.start.next_multiple_of(PAGE_WORDS)..words.end).step_by(PAGE_WORDS).all(|at| store_zero(&mut self[at]))
    }
}

impl Deref for SharedWords {
    type Target = [u64];

    fn deref(&self) -> &[u64] {
        // SAFETY: the mapping lives as long as `self`, and this is its only writer.
        unsafe { self.0.as_ref() }
    }
}

impl DerefMut for SharedWords {
    fn deref_mut(&mut self) -> &mut [u64] {
        // SAFETY: as above, and `self` is borrowed exclusively.
        unsafe { self.0.as_mut() }
    }
}

impl Drop for SharedWords {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `create` made, and no borrow of it remains.
        let _ = unsafe { munmap(self.0.cast(), 8 * self.0.len()) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_that_the_file_cannot_supply_is_an_answer_and_not_a_signal() {
        let file = tempfile::tempfile().unwrap();
        let mut words = SharedWords::create(&file, 2048, 1).unwrap();
        file.set_len(8192).unwrap();
        assert!(words.reserve(1..1024) && !words.reserve(1024..1025));
    }
}
