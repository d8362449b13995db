//! How the rehearsal build of a kernel talks to the emulator, through traps.

use crate::Message;

/// A promise of a kernel's that its machine code does not show, or a line that it prints.
///
/// Assertion `n` of a kernel is `s_trap FIRST_TRAP + n`, which only the lanes that break it run.
/// Its first operand is in `m0` and its second in `vcc_lo`, as the first of those lanes has them.
/// A [`Message`] needs every lane's values, which come first, each through a
/// [`WORD_TRAP`](Self::WORD_TRAP).
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Assertion {
    /// An address is aligned. The operand is what is left over.
    Aligned {
        /// In bytes.
        align: u32,
    },
    /// An access to LDS stays in its own allocation. The operands are its offset there, and the allocation's size.
    InAllocation {
        /// The size of the access.
        bytes: u32,
    },
    /// An access that starts in a buffer ends there too. The operands are its offset, and the buffer's size.
    InBuffer {
        /// The size of the access.
        bytes: u32,
    },
    /// A direct copy's pointer is the same across the wave. The operands are this lane's offset and the first one's.
    UniformPointer,
    /// A lane that another reads is active. The operand is that lane.
    ActiveLane,
    /// All the lanes of a wave reach a barrier together. The operand is one that does not.
    WholeWaveAtBarrier,
    /// All the waves of a workgroup pass equally many barriers. This trap is always run, and takes a barrier's place.
    EqualBarrierCounts,
    /// The author's own `assert`, with what to say if it fails.
    Authored(Message),
    /// The author's `print`. Every active lane runs this trap, and goes on.
    Print(Message),
}

impl Assertion {
    /// Adds the vector register that the instruction before it wrote to the wave's next message.
    ///
    /// The hardware's traps have eight bits, so no kernel's own can be mistaken for these.
    pub const WORD_TRAP: u16 = 256;
    /// The trap of a kernel's first assertion.
    pub const FIRST_TRAP: u16 = Self::WORD_TRAP + 1;
}
