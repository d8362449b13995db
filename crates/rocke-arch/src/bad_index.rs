//! How a kernel tells the host that an index in its inputs is wrong.

use std::fmt;

/// An index that a kernel read from device memory, found out of range, and did not follow.
///
/// The kernel leaves it in one 64-bit word, with its kind in the top byte. Zero means that there is none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BadIndex {
    /// What it should have picked.
    pub kind: IndexKind,
    /// Its value, limited to [`VALUE_BITS`](Self::VALUE_BITS) signed bits.
    pub value: i64,
}

/// What an index picks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IndexKind {
    /// An element or a row, in a gather.
    Element = 1,
    /// A page of a KV cache, or a slot in one.
    Page,
    /// An expert.
    Expert,
    /// Where a sequence or a group starts, or its length.
    Offset,
}

impl BadIndex {
    /// The bits of the word below its kind.
    pub const VALUE_BITS: u32 = 56;

    /// What a kernel left in the word, if anything.
    pub fn decode(word: i64) -> Option<BadIndex> {
        let kinds = [
            IndexKind::Element,
            IndexKind::Page,
            IndexKind::Expert,
            IndexKind::Offset,
        ];
        let kind = kinds
            .into_iter()
            .find(|&kind| kind as i64 == word >> Self::VALUE_BITS)?;
        let above = 64 - Self::VALUE_BITS;
        Some(BadIndex {
            kind,
            value: word << above >> above,
        })
    }
}

impl fmt::Display for BadIndex {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let what = match self.kind {
            IndexKind::Element => "index",
            IndexKind::Page => "page or slot number",
            IndexKind::Expert => "expert index",
            IndexKind::Offset => "offset or length",
        };
        write!(f, "the {what} {} is out of range", self.value)
    }
}
