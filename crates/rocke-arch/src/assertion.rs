//! How a kernel that was built with assertions tells the emulator that one has failed.

/// A promise of a kernel's that its machine code does not show.
///
/// Assertion `n` of a kernel is `s_trap FIRST_TRAP + n`, which only the lanes that break it run. Its first operand is in
/// `m0` and its second in `vcc_lo`, as the first of those lanes has them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
}

impl Assertion {
    /// The hardware's traps have eight bits, so no kernel's own can be mistaken for an assertion.
    pub const FIRST_TRAP: u16 = 256;
}
