//! CPU affinity for any number of CPUs. The C library's fixed set ends at 1,024.

use std::io;

use nix::errno::Errno;
use nix::libc::{self, c_ulong};

use crate::cpu::{Cpu, CpuSet};

const WORD: u32 = c_ulong::BITS;
type Mask = [c_ulong; (Cpu::LIMIT / WORD) as usize];

/// Confines the thread or process `id`, or the calling thread if it is 0, to `cpus`.
pub fn confine(id: i32, cpus: impl IntoIterator<Item = Cpu>) -> io::Result<()> {
    let mut mask: Mask = [0; _];
    for Cpu(cpu) in cpus {
        *mask.get_mut((cpu / WORD) as usize).ok_or(Errno::EINVAL)? |= 1 << (cpu % WORD);
    }
    // SAFETY: the kernel reads at most the stated size from the mask.
    Errno::result(unsafe { libc::sched_setaffinity(id, size_of::<Mask>(), mask.as_ptr().cast()) })?;
    Ok(())
}

/// The CPUs of the cpuset: what the kernel grants a thread that asks for all of `online`.
pub(crate) fn cpuset(online: &CpuSet) -> io::Result<CpuSet> {
    let own = allowed()?;
    if online.without(&own).is_empty() {
        return Ok(own);
    }
    // Use a new thread: the kernel remembers the affinity that a thread has asked for.
    let ask = || confine(0, online.iter()).and_then(|()| allowed());
    std::thread::scope(|scope| {
        let asker = std::thread::Builder::new().spawn_scoped(scope, ask)?;
        // A seccomp filter may forbid `sched_setaffinity`.
        Ok(asker.join().ok().and_then(Result::ok).unwrap_or(own))
    })
}

/// The CPUs that the calling thread may run on.
pub(crate) fn allowed() -> io::Result<CpuSet> {
    let mut mask: Mask = [0; _];
    // SAFETY: the kernel writes at most the stated size to the mask.
    Errno::result(unsafe { libc::sched_getaffinity(0, size_of::<Mask>(), mask.as_mut_ptr().cast()) })?;
    let words = (0..).zip(mask).filter(|(_, word)| *word != 0);
    Ok(words
        .flat_map(|(at, word)| (0..WORD).filter(move |bit| word >> bit & 1 == 1).map(move |bit| Cpu(at * WORD + bit)))
        .collect())
}
