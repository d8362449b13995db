//! Quantisation formats: how a tensor's elements stand for the points of a matrix.

use rocke_arch::Scalar;
use rocke_tile::{Coords, DEPTH, ROWS};

use crate::tensor::View;

/// How a tensor's elements stand for the points of A or B. Its view's strides go from one element
/// to the next.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum QuantFormat {
    /// Each point has an element.
    #[default]
    Plain,
    /// Blocks of points share a value, and an element may hold several values.
    Blocks {
        /// The points in a block, along M or N and then along K. Both are powers of two.
        shape: [u32; 2],
        /// How to read an element.
        encoding: Encoding,
    },
}

/// How to read an element. The packed encodings take u8, i8 or i32, and start at the low bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Encoding {
    /// As a number of its type.
    Number,
    /// E8M0, the scale of the MX formats: a byte `e` is `2^(e - 127)`, and 255 is NaN.
    Exponent,
    /// It holds unsigned integers of 4 or 8 bits.
    Unsigned {
        /// The width of each.
        bits: u32,
        /// Whether they are neighbours along M or N ([`ROWS`]), or along K ([`DEPTH`]).
        axis: usize,
    },
    /// An i32 holds eight 4-bit unsigned neighbours along M or N, in AWQ's order: 0, 2, 4, 6, 1, 3,
    /// 5, 7.
    Interleaved,
    /// It holds E2M1 floats that are neighbours along K.
    Fp4,
}

/// Several values in one element.
#[derive(Clone, Copy)]
pub(super) struct Packing {
    /// The width of each.
    pub bits: u32,
    /// The axis along which they are neighbours.
    pub axis: usize,
}

impl Encoding {
    pub(super) fn packing(self) -> Option<Packing> {
        match self {
            Encoding::Number | Encoding::Exponent => None,
            Encoding::Unsigned { bits, axis } => Some(Packing { bits, axis }),
            Encoding::Interleaved => Some(Packing {
                bits: 4,
                axis: ROWS,
            }),
            Encoding::Fp4 => Some(Packing {
                bits: 4,
                axis: DEPTH,
            }),
        }
    }
}

impl QuantFormat {
    /// How to read an element.
    pub fn encoding(self) -> Encoding {
        if let QuantFormat::Blocks { encoding, .. } = self {
            encoding
        } else {
            Encoding::Number
        }
    }

    fn block(self) -> Coords {
        if let QuantFormat::Blocks { shape, .. } = self {
            shape
        } else {
            [1, 1]
        }
    }

    /// The logarithms of how many points an element of `dtype` serves, along the rows and along K.
    pub(super) fn shifts(self, dtype: Scalar) -> Coords {
        let mut shifts = self.block().map(u32::ilog2);
        if let Some(Packing { bits, axis }) = self.encoding().packing() {
            shifts[axis] = (dtype.bits() / bits).ilog2();
        }
        shifts
    }

    /// What keeps a tensor of `dtype` from being read this way.
    pub(super) fn fault(self, dtype: Scalar) -> Option<&'static str> {
        let shape = self.block();
        Some(match (self.encoding(), self.encoding().packing()) {
            _ if !shape.into_iter().all(u32::is_power_of_two) => {
                "the sides of its blocks must be powers of two"
            }
            (Encoding::Number, _) if !View::DTYPES.contains(&dtype) => {
                "the library's kernels do not take that type"
            }
            (Encoding::Exponent, _)
                if !matches!(dtype, Scalar::F8E8M0 | Scalar::U8 | Scalar::I8) =>
            {
                "exponents are stored as f8e8m0, u8 or i8"
            }
            (Encoding::Interleaved, _) if dtype != Scalar::I32 => {
                "interleaved values are stored in i32"
            }
            (_, Some(_)) if !matches!(dtype, Scalar::U8 | Scalar::I8 | Scalar::I32) => {
                "packed values are stored in u8, i8 or i32"
            }
            (_, Some(Packing { bits, axis }))
                if !matches!(bits, 4 | 8) || shape.get(axis) != Some(&1) =>
            {
                "packed values have 4 or 8 bits, and lie along the axis 0 or 1, on which a block has one point"
            }
            _ => return None,
        })
    }
}
