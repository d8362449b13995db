//! How an operand of a skinny GEMM is stored: `value = (code − zero point) · scale`.

use rocke_arch::Scalar::{self, Bf16, F8E4M3, F8E4M3Fnuz, F16, I8, U8};

use crate::layout::{Coords, ROWS};
use crate::memory::DEPTH;

/// The values along K that share an exponent in the MX formats.
const MX_BLOCK: u32 = 32;

/// What the elements of an operand's matrix hold. Packed values start at the low bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Codes {
    /// Numbers of 8 or 16 bits.
    Numbers(Scalar),
    /// A byte has two E2M1 neighbours along K.
    Fp4,
    /// An i32 has unsigned neighbours along K. One of the zero points has neighbours along N, each
    /// one too small, modulo `2^bits`.
    Gptq {
        /// 4 or 8.
        bits: u32,
    },
    /// An i32 has eight unsigned neighbours along N, in the order 0, 2, 4, 6, 1, 3, 5, 7. The zero
    /// points are packed alike.
    Awq,
}

impl Codes {
    /// The bits of one value.
    pub fn bits(self) -> u32 {
        match self {
            Codes::Numbers(dtype) => dtype.bits(),
            Codes::Gptq { bits } => bits,
            Codes::Fp4 | Codes::Awq => 4,
        }
    }
}

/// An operand's scales.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum SkinnyScales {
    /// It has none.
    None,
    /// An E8M0 byte for each 32 values along K. It scales each value, since one atom meets several.
    Mx,
    /// A number for each block. It scales the block's sums, so no value is rounded.
    Groups {
        /// The type of the scales.
        dtype: Scalar,
        /// The rows in a block, and its length along K. Both are powers of two.
        block: Coords,
    },
}

/// How an operand is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SkinnyFormat {
    /// Its matrix.
    pub codes: Codes,
    /// The axis along which that is contiguous: [`DEPTH`], or for weights also [`ROWS`].
    pub axis: usize,
    /// Its scales.
    pub scaling: SkinnyScales,
}

impl SkinnyFormat {
    /// The block whose sums are scaled together.
    pub(super) fn group(self) -> Option<Coords> {
        match self.scaling {
            SkinnyScales::Groups { block, .. } => Some(block),
            SkinnyScales::None | SkinnyScales::Mx => None,
        }
    }

    /// Whether its bytes go to FNUZ atoms, which read them as half their value.
    pub(super) fn is_halved_as(self, dtype: Scalar) -> bool {
        self.codes == Codes::Numbers(F8E4M3) && dtype == F8E4M3Fnuz
    }

    pub(super) fn decodes_to(self, dtype: Scalar) -> bool {
        let is_wide = matches!(dtype, F16 | Bf16);
        let has_valid_groups = |block: Coords| block.into_iter().all(u32::is_power_of_two);
        let is_possible = match (self.codes, self.axis, self.scaling) {
            (Codes::Fp4, DEPTH, SkinnyScales::Mx) => is_wide,
            (Codes::Numbers(own), DEPTH, SkinnyScales::Mx) => is_wide && own.is_fp8(),
            (Codes::Numbers(own), DEPTH, _) if own.is_fp8() || matches!(own, I8 | U8) => {
                is_wide || own == dtype || self.is_halved_as(dtype)
            }
            (Codes::Numbers(own), DEPTH | ROWS, SkinnyScales::None) => is_wide && own == dtype,
            (
                Codes::Gptq { bits: 4 | 8 } | Codes::Awq,
                ROWS,
                SkinnyScales::Groups { block, .. },
            ) => is_wide && block[ROWS] == 1,
            _ => false,
        };
        is_possible && self.group().is_none_or(has_valid_groups)
    }

    /// The logarithms of the points that an element serves along each axis: for the matrix, the
    /// scales and the zero points.
    pub(super) fn shifts(self) -> [Coords; 3] {
        let per_word = (32 / self.codes.bits()).ilog2();
        let codes = match self.codes {
            Codes::Numbers(_) => [0, 0],
            Codes::Fp4 => [0, 1],
            Codes::Gptq { .. } => [0, per_word],
            Codes::Awq => [per_word, 0],
        };
        let scales = self.group().unwrap_or([1, MX_BLOCK]).map(u32::ilog2);
        [codes, scales, [per_word, scales[DEPTH]]]
    }
}
