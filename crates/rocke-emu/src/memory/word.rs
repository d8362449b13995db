//! The unit of all memory.

/// Four bytes of memory, and how they would differ had unwritten memory held something else.
///
/// Unwritten bytes read as `0xff`, a NaN in most float formats. Their twin is `0x74`, which is large and
/// finite in all of them, so that it survives the `max` that drops a NaN.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Word(pub u64);

impl Word {
    pub const UNWRITTEN: Self = Self::new(0xffff_ffff, 0x7474_7474);
    pub const ZERO: Self = Self(0);

    pub const fn new(value: u32, twin: u32) -> Self {
        Self(value as u64 | ((value ^ twin) as u64) << 32)
    }

    pub fn known(value: u32) -> Self {
        Self(value.into())
    }

    pub fn value(self) -> u32 {
        self.0 as u32
    }

    pub fn twin(self) -> u32 {
        self.value() ^ self.unknown_bits()
    }

    pub fn unknown_bits(self) -> u32 {
        (self.0 >> 32) as u32
    }

    /// Takes the bits of `mask` from `new`.
    pub fn merge(self, new: Self, mask: u32) -> Self {
        let mask = u64::from(mask) * 0x1_0000_0001;
        Self(self.0 & !mask | new.0 & mask)
    }

    pub fn rotate_left(self, bits: u32) -> Self {
        Self::new(self.value().rotate_left(bits), self.twin().rotate_left(bits))
    }
}

/// The mask of a word's lowest `bytes` bytes, for 1 to 4.
pub(crate) fn low_bytes(bytes: u32) -> u32 {
    u32::MAX >> (32 - 8 * bytes)
}
