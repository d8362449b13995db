//! The tensors that a graph takes at some sizes.

use std::fmt;

use rocke_arch::{Access, Scalar};

/// A row-major tensor that some work reads or writes.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Operand {
    /// Its name, which no other input, or no other output, has.
    pub name: String,
    /// The element type.
    pub dtype: Scalar,
    /// The shape as it is stored. A transposed matrix has its sides exchanged, and a packed one
    /// counts whole elements.
    pub shape: Vec<u64>,
    /// Inputs are read. Outputs are written, or with `ReadWrite` are updated in place.
    pub access: Access,
    /// Whether it holds packed codes, such as 4-bit weights or MX scales, of which only the bits
    /// count.
    pub is_packed: bool,
}

impl Operand {
    /// Whether a tensor of this type and shape can be it.
    pub fn takes(&self, dtype: Scalar, shape: &[u64]) -> bool {
        self.shape == shape
            && (self.dtype == dtype || self.is_packed && self.dtype.packs_like(dtype))
    }

    /// The memory that it takes.
    pub fn bytes(&self) -> u64 {
        self.shape
            .iter()
            .copied()
            .fold(self.dtype.bytes().into(), u64::saturating_mul)
    }
}

/// As in a graph's header: `a: f16[64, 128]`.
impl fmt::Display for Operand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}{:?}", self.name, self.dtype, self.shape)
    }
}
