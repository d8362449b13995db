//! How the elements of a quantised tensor stand for the points of a matrix.

use rocke_arch::Scalar;

use crate::View;

/// How a tensor's elements stand for the points of A or B. Its view's strides go from one element to the next.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Coding {
    /// Each point has an element.
    #[default]
    Plain,
    /// Blocks of points share a value, and an element may hold several values.
    Blocks {
        /// The points in a block, along M or N and then along K. Both are powers of two.
        shape: [u32; 2],
        /// How to read an element.
        format: Format,
    },
}

/// How to read an element. The packed formats take u8, i8 or i32, and start at the low bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Format {
    /// As a number of its type.
    Number,
    /// A byte `e` is `2^(e - 127)`, and 255 is NaN: the scale of the MX formats.
    Exponent,
    /// It holds unsigned integers of 4 or 8 bits.
    Unsigned {
        /// The width of each.
        bits: u32,
        /// Whether they are neighbours along M or N (0), or along K (1).
        axis: usize,
    },
    /// An i32 holds eight 4-bit unsigned neighbours along M or N, in AWQ's order: 0, 2, 4, 6, 1, 3, 5, 7.
    Interleaved,
    /// It holds E2M1 floats that are neighbours along K.
    Fp4,
}

impl Format {
    /// The width of a packed value, and the axis along which those of one element lie.
    pub(super) fn packing(self) -> Option<(u32, usize)> {
        match self {
            Format::Number | Format::Exponent => None,
            Format::Unsigned { bits, axis } => Some((bits, axis)),
            Format::Interleaved => Some((4, 0)),
            Format::Fp4 => Some((4, 1)),
        }
    }
}

impl Coding {
    pub(super) fn format(self) -> Format {
        if let Coding::Blocks { format, .. } = self {
            format
        } else {
            Format::Number
        }
    }

    /// The logarithms of how many points an element of `dtype` serves, along the rows and along K.
    pub(super) fn shifts(self, dtype: Scalar) -> [u32; 2] {
        let Coding::Blocks { shape, format } = self else {
            return [0, 0];
        };
        let mut shifts = shape.map(u32::ilog2);
        if let Some((bits, axis)) = format.packing() {
            shifts[axis] = (dtype.bits() / bits).ilog2();
        }
        shifts
    }

    /// What keeps a tensor of `dtype` from being read this way.
    pub(super) fn fault(self, dtype: Scalar) -> Option<&'static str> {
        let (shape, format) = match self {
            Coding::Plain => ([1, 1], Format::Number),
            Coding::Blocks { shape, format } => (shape, format),
        };
        Some(match (format, format.packing()) {
            _ if !shape.into_iter().all(u32::is_power_of_two) => {
                "the sides of its blocks must be powers of two"
            }
            (Format::Number, _) if !View::DTYPES.contains(&dtype) => {
                "the library's kernels do not take that type"
            }
            (Format::Exponent, _) if !matches!(dtype, Scalar::F8E8M0 | Scalar::U8 | Scalar::I8) => {
                "exponents are stored as f8e8m0, u8 or i8"
            }
            (Format::Interleaved, _) if dtype != Scalar::I32 => {
                "interleaved values are stored in i32"
            }
            (_, Some(_)) if !matches!(dtype, Scalar::U8 | Scalar::I8 | Scalar::I32) => {
                "packed values are stored in u8, i8 or i32"
            }
            (_, Some((bits, axis))) if !matches!(bits, 4 | 8) || shape.get(axis) != Some(&1) => {
                "packed values have 4 or 8 bits, and lie along the axis 0 or 1, on which a block has one point"
            }
            _ => return None,
        })
    }
}
