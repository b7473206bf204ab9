//! A file as an array of words, so that what is stored there outlives a killed process.

use std::fs::File;
use std::io;
use std::num::NonZeroUsize;
use std::ops::{Deref, DerefMut, Range};
use std::ptr::NonNull;

use nix::errno::Errno;
use nix::libc;
use nix::sys::mman::{MapFlags, ProtFlags, mmap, munmap};

pub(crate) struct SharedWords(NonNull<[u64]>);

impl SharedWords {
    /// Gives `file`, which must be new and no one else's to write, `count` zero words, and maps them.
    pub fn create(file: &File, count: usize) -> io::Result<SharedWords> {
        let length = NonZeroUsize::new(8 * count).ok_or(Errno::EINVAL)?;
        file.set_len(length.get() as u64)?;
        // SAFETY: the kernel chooses the address, so no existing memory is replaced.
        let start =
            unsafe { mmap(None, length, ProtFlags::PROT_READ | ProtFlags::PROT_WRITE, MapFlags::MAP_SHARED, file, 0) }?;
        Ok(SharedWords(NonNull::slice_from_raw_parts(start.cast(), count)))
    }

    /// Finds room in the file for `words`, which are still zero and follow those that have room. A first store to a page that a full
    /// file system cannot supply raises SIGBUS, whereas a system call that stores there just fails.
    pub fn reserve(&mut self, words: Range<usize>) -> io::Result<()> {
        const PAGE_WORDS: usize = 512;
        let page_starts = (words.start.next_multiple_of(PAGE_WORDS)..words.end).step_by(PAGE_WORDS);
        for at in page_starts {
            let word: *mut u64 = &raw mut self[at];
            // SAFETY: the kernel writes at most 4 bytes, which the word has.
            Errno::result(unsafe { libc::syscall(libc::SYS_getcpu, word, 0usize, 0usize) }).or(Err(Errno::ENOSPC))?;
            self[at] = 0;
        }
        Ok(())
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
