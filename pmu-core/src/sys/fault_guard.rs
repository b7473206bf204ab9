//! Turns the fault of an `rdpmc`, or of a store to a full file system, into a return value.
//!
//! An administrator can forbid `rdpmc` at any moment, and a disk can fill, so no earlier check is
//! enough. A signal handler skips the instruction, and passes every other fault on. It recognises
//! pmuctl's instructions by a redundant prefix, so a read costs only a test of its result.

use std::arch::asm;
use std::ffi::{c_int, c_void};
use std::sync::OnceLock;

use nix::libc::{self, siginfo_t, ucontext_t};
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};

const MARKED_RDPMC: [u8; 3] = [0x3e, 0x0f, 0x33];
/// `mov byte [eax], 0`, or the same with `rax`.
const MARKED_STORE: [u8; 4] = [0x3e, 0xc6, 0x00, 0x00];
#[cfg(target_arch = "x86_64")]
const REGISTERS: [c_int; 2] = [libc::REG_RIP, libc::REG_RDX];
#[cfg(target_arch = "x86")]
const REGISTERS: [c_int; 2] = [libc::REG_EIP, libc::REG_EDX];

/// The handlers that were there before.
static BEFORE_SEGV: OnceLock<Option<SigAction>> = OnceLock::new();
static BEFORE_BUS: OnceLock<Option<SigAction>> = OnceLock::new();

extern "C" fn on_fault(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    let [pointer, high_half] = REGISTERS.map(|register| register as usize);
    let (own, marked, cause, previous) = match signal {
        libc::SIGBUS => (Signal::SIGBUS, &MARKED_STORE[..], libc::BUS_ADRERR, &BEFORE_BUS),
        _ => (Signal::SIGSEGV, &MARKED_RDPMC[..], libc::SI_KERNEL, &BEFORE_SEGV),
    };
    // SAFETY: the kernel passes valid signal information to an SA_SIGINFO handler.
    let has_our_cause = unsafe { (*info).si_code } == cause;
    // SAFETY: the context is the interrupted thread's, and nothing else refers to it.
    let registers = &mut unsafe { &mut *context.cast::<ucontext_t>() }.uc_mcontext.gregs;
    let code = registers[pointer] as usize as *const u8;
    // SAFETY: the CPU decoded an instruction here, and each byte that matches proves that one follows.
    let is_byte = |(at, byte): (usize, &u8)| unsafe { code.wrapping_add(at).read() } == *byte;
    if has_our_cause && marked.iter().enumerate().all(is_byte) {
        registers[pointer] += marked.len() as libc::greg_t;
        registers[high_half] = -1;
        return;
    }
    match previous.get().copied().flatten().map(|action| action.handler()) {
        Some(SigHandler::SigAction(handler)) => handler(signal, info, context),
        Some(SigHandler::Handler(handler)) => handler(signal),
        _ => {
            let default = SigAction::new(SigHandler::SigDfl, SaFlags::empty(), SigSet::empty());
            // SAFETY: the default action runs no code. The fault recurs on return, and is fatal.
            let _ = unsafe { sigaction(own, &default) };
        }
    }
}

fn install(signal: Signal, previous: &OnceLock<Option<SigAction>>) -> bool {
    let install = || {
        let flags = SaFlags::SA_SIGINFO | SaFlags::SA_ONSTACK;
        let action = SigAction::new(SigHandler::SigAction(on_fault), flags, SigSet::empty());
        // SAFETY: the handler touches only its arguments and statics that are set once.
        unsafe { sigaction(signal, &action) }.ok()
    };
    previous.get_or_init(install).is_some()
}

/// Installs the handler that lets [`store_zero`] survive a fault.
pub(super) fn guard_stores() {
    install(Signal::SIGBUS, &BEFORE_BUS);
}

/// Zeroes the low byte of a word of a mapped file. Returns false if the file has no room for its page.
pub(super) fn store_zero(word: &mut u64) -> bool {
    let failed: usize;
    // SAFETY: the word is borrowed exclusively, and the handler absorbs a fault.
    unsafe {
        asm!(".byte 0x3e, 0xc6, 0x00, 0x00", in("eax") &raw mut *word, inout("edx") 0usize => failed, options(nostack, preserves_flags));
    }
    failed == 0
}

/// Proof that the handler is installed.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Rdpmc(());

impl Rdpmc {
    pub fn guarded() -> Option<Rdpmc> {
        install(Signal::SIGSEGV, &BEFORE_SEGV).then_some(Rdpmc(()))
    }

    /// Reads a counter of the calling thread's CPU; `None` if that faults.
    #[inline(always)]
    pub fn read(self, index: u32) -> Option<u64> {
        // Whole registers, because the instruction clears their upper halves.
        let (low, high): (usize, usize);
        // SAFETY: it writes only the two named registers, and the handler absorbs a fault.
        unsafe {
            asm!(".byte 0x3e", "rdpmc", in("ecx") index, out("eax") low, out("edx") high, options(nostack, preserves_flags));
        }
        // No counter is 64 bits wide.
        (high != usize::MAX).then_some((high as u64) << 32 | low as u64)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_index_that_no_cpu_has_is_an_answer_and_not_a_signal() {
        let rdpmc = super::Rdpmc::guarded().unwrap();
        assert_eq!([rdpmc.read(0x0fff_0000), rdpmc.read(0x0fff_0001)], [None, None]);
    }
}
