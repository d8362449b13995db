//! Sizes and strides, and whether the choice of kernel may depend on them.
//!
//! A general kernel serves every size, stride and alignment. Operators do not test for that.
//! Instead those facts are erased as they come in, and every question about one then has the
//! cautious answer.

use super::{VECTOR_BYTES, View};

/// What dispatch may know of an operator's tensors.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Facts {
    Known,
    Erased,
}

impl Facts {
    pub fn dim(self, value: u64) -> Dim {
        Dim {
            value,
            is_known: self == Facts::Known,
        }
    }

    pub fn dims(self, values: &[u64]) -> Vec<Dim> {
        values.iter().map(|&value| self.dim(value)).collect()
    }

    pub fn align(self, view: &View) -> u32 {
        match self {
            Facts::Known => view.align.min(VECTOR_BYTES),
            Facts::Erased => view.dtype.bytes(),
        }
    }
}

/// A size or a stride.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Dim {
    value: u64,
    is_known: bool,
}

impl Dim {
    pub const ZERO: Dim = Dim::fixed(0);
    pub const ONE: Dim = Dim::fixed(1);

    /// One that the operator's form settles, and so is never erased.
    pub const fn fixed(value: u64) -> Dim {
        Dim {
            value,
            is_known: true,
        }
    }

    /// For a launch's arguments and grid, and for checks. It must not choose the kernel.
    pub fn value(self) -> u64 {
        self.value
    }

    /// For choosing the kernel.
    pub fn known(self) -> Option<u64> {
        self.is_known.then_some(self.value)
    }

    /// The most that it can be.
    pub fn upper_bound(self) -> u64 {
        self.known().unwrap_or(u64::MAX)
    }

    pub fn is(self, value: u64) -> bool {
        self.known() == Some(value)
    }

    pub fn is_at_least(self, value: u64) -> bool {
        self.known().is_some_and(|known| known >= value)
    }

    pub fn is_multiple_of(self, factor: u32) -> bool {
        factor == 1
            || self
                .known()
                .is_some_and(|known| known.is_multiple_of(factor.into()))
    }

    /// The greatest power of two, up to `most`, that is sure to divide it.
    pub fn factor(self, most: u32) -> u32 {
        self.known()
            .map_or(1, |known| 1 << known.trailing_zeros().min(most.ilog2()))
    }

    /// A function of it, which is known if it is.
    pub fn map(self, function: impl FnOnce(u64) -> u64) -> Dim {
        Dim {
            value: function(self.value),
            ..self
        }
    }
}

/// It saturates.
impl std::ops::Mul for Dim {
    type Output = Dim;

    fn mul(self, other: Dim) -> Dim {
        Dim {
            value: self.value.saturating_mul(other.value),
            is_known: self.is_known && other.is_known,
        }
    }
}

impl std::iter::Product for Dim {
    fn product<I: Iterator<Item = Dim>>(dims: I) -> Dim {
        dims.fold(Dim::ONE, |product, dim| product * dim)
    }
}
