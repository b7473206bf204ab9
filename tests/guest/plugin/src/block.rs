//! What running a translated block adds, packed into the one word that QEMU hands back.

use pmu_sim::Ring;

#[derive(Clone, Copy, Default)]
pub struct Block(pub usize);

impl Block {
    /// QEMU puts at most 512 instructions in a block.
    pub fn new(number: usize, instructions: usize, last_instruction: &[u8], ring: Ring) -> Self {
        let flags = usize::from(is_branch(last_instruction)) << 1 | usize::from(ring == Ring::Kernel);
        Self(number << 16 | instructions << 2 | flags)
    }

    /// Its place in [`crate::trace::Addresses`].
    pub fn number(self) -> usize {
        self.0 >> 16
    }

    pub fn instructions(self) -> u64 {
        u64::from(self.0 as u16 >> 2)
    }

    pub fn branches(self) -> u64 {
        self.0 as u64 >> 1 & 1
    }

    /// An index into [`RINGS`].
    pub fn ring(self) -> usize {
        self.0 & 1
    }
}

pub const RINGS: [Ring; 2] = [Ring::User, Ring::Kernel];

/// Jumps, calls and returns (Intel SDM volume 2, appendix A). A branch always ends its block.
fn is_branch(mut bytes: &[u8]) -> bool {
    // Prefixes. In 32-bit code 0x40 to 0x4f are whole instructions, which leave nothing to match.
    while let [0x26 | 0x2e | 0x36 | 0x3e | 0x40..=0x4f | 0x64..=0x67 | 0xf2 | 0xf3, rest @ ..] = bytes {
        bytes = rest;
    }
    match bytes {
        [0x70..=0x7f | 0xc2 | 0xc3 | 0xe0..=0xe3 | 0xe8 | 0xe9 | 0xeb, ..] | [0x0f, 0x80..=0x8f, ..] => true,
        [0xff, operand, ..] => matches!(operand >> 3 & 7, 2..=5),
        _ => false,
    }
}
