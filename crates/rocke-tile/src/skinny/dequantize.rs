//! From a lane's codes to its fragments.
//!
//! At the rate of memory, an MI355X has time for 27 vector instructions on each word that a lane
//! loads. So each format works on several codes at once, and leaves a group's scale to its sums.
//! A zero point is subtracted exactly, before the product.

use rocke_arch::Scalar::{self, Bf16, F8E4M3, F8E4M3Fnuz, F16, F32, I8, I32, U8};
use rocke_arch::{Arch, Caps};
use rocke_ir::Val;

use super::loads::{LaneLoads, Part};
use super::{Codes, SkinnyFormat, SkinnyScales};
use crate::layout::{Coords, ROWS};
use crate::memory::widen;

/// Selectors of `permute_bytes`, for the same half of two words.
const HALVES: [u32; 2] = [0x0504_0100, 0x0706_0302];

/// Selectors that interleave the first two bytes of two words, and their last two.
const ZIPPED: [u32; 2] = [0x0501_0400, 0x0703_0602];

const LOW_NIBBLES: u32 = 0x0f0f_0f0f;
const SIGN_BITS: u32 = 0x8080_8080;

/// E2M1's values, by their codes less the sign bit.
const FP4_MAGNITUDES: [f64; 8] = [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0];

/// What a 4-bit integer of 1 becomes in f16.
const F16_NIBBLE: f64 = 1.0 / 512.0;

impl SkinnyFormat {
    /// What its decoded values must be multiplied by, besides its scales.
    pub(super) fn unit(self, dtype: Scalar) -> f64 {
        match self.codes {
            Codes::Gptq { bits: 4 } | Codes::Awq if dtype == F16 => 1.0 / F16_NIBBLE,
            _ if self.is_halved_as(dtype) => 2.0,
            _ => 1.0,
        }
    }

    /// About how many instructions decode eight values, as counted in the code below.
    pub(super) fn instructions_for_eight(self, arch: Arch, dtype: Scalar) -> u32 {
        let packing = if dtype == F16 { 12 } else { 4 };
        let scaling = if self.scaling == SkinnyScales::Mx {
            8
        } else {
            0
        };
        match self.codes {
            Codes::Numbers(own) if own == dtype => 4 * u32::from(self.axis == ROWS),
            _ if self.is_halved_as(dtype) => 12,
            _ if has_scaled_convert(arch, self.codes) => 4,
            Codes::Numbers(I8 | U8) => 8 + packing,
            Codes::Numbers(own) if arch.converts(own) => 4 + scaling + packing,
            Codes::Numbers(F8E4M3) => 24 + scaling + packing,
            Codes::Numbers(_) => 48 + scaling + packing,
            Codes::Fp4 => 22,
            Codes::Gptq { bits: 8 } => 16 + packing,
            Codes::Gptq { .. } | Codes::Awq if dtype == F16 => 12,
            Codes::Gptq { .. } | Codes::Awq => 19,
        }
    }
}

fn has_scaled_convert(arch: Arch, codes: Codes) -> bool {
    arch.has(Caps::SCALED_CONVERT)
        && matches!(codes, Codes::Fp4 | Codes::Numbers(F8E4M3 | Scalar::F8E5M2))
}

/// One step's loads of an operand, and the type that they are decoded to.
pub(super) struct Decoder<'a, 'k> {
    pub arch: Arch,
    pub dtype: Scalar,
    pub loads: &'a LaneLoads<'a, 'k>,
    pub loaded: &'a [Val<'k>],
}

/// A 4-bit code: its word, and its place there.
#[derive(Clone, Copy)]
struct Nibble<'k> {
    word: Val<'k>,
    slot: u32,
}

impl<'k> Decoder<'_, 'k> {
    /// The run of `len` values from `first`, in order, as words.
    pub fn run(&self, first: Coords, len: u32) -> Vec<Val<'k>> {
        let format = self.loads.format;
        let [row, depth] = first;
        let word = |further: u32| self.loads.word(self.loaded, [row, depth + further]);
        let starts = (0..len).step_by(32 / format.codes.bits() as usize);
        match format.codes {
            Codes::Numbers(_) if format.axis == ROWS => {
                let half = HALVES[row as usize % 2];
                starts
                    .map(|at| word(at).permute_bytes(word(at + 1), half))
                    .collect()
            }
            Codes::Numbers(own) if own == self.dtype => starts.map(word).collect(),
            _ if format.is_halved_as(self.dtype) => starts
                .map(|at| halved_to_fnuz(word(at)).bitcast(I32))
                .collect(),
            codes if has_scaled_convert(self.arch, codes) => starts
                .flat_map(|at| self.by_scaled_convert(word(at), first))
                .collect(),
            Codes::Numbers(own) => starts
                .flat_map(|at| self.bytes(word(at), own, first))
                .collect(),
            Codes::Fp4 => starts.flat_map(|at| self.fp4(word(at), first)).collect(),
            Codes::Gptq { bits: 8 } => {
                let zero = self.gptq_zero(first).to_unsigned(F32);
                let values = |at| bytes_as_f32(word(at), U8).map(|code| code - zero);
                self.packed(&Vec::from_iter(starts.flat_map(values)))
            }
            Codes::Gptq { .. } => {
                let codes = std::array::from_fn(|at| Nibble {
                    word: word(0),
                    slot: at as u32,
                });
                self.nibbles(codes, self.gptq_zero(first).permute_bytes(0, 0), 0)
            }
            Codes::Awq => {
                let slot = row / 2 + row % 2 * 4;
                let codes = std::array::from_fn(|at| Nibble {
                    word: word(at as u32),
                    slot,
                });
                let zeros = self.loads.element(self.loaded, Part::Zeros, first);
                self.nibbles(codes, nibbles_as_bytes(zeros, slot), slot / 2)
            }
        }
    }

    /// What the sums of the group that has this `point` are multiplied by.
    pub fn group_scale(&self, point: Coords) -> Option<Val<'k>> {
        match self.loads.format.scaling {
            SkinnyScales::Groups { dtype, .. } => Some(widen(self.scale(point), dtype)),
            SkinnyScales::None | SkinnyScales::Mx => None,
        }
    }

    fn scale(&self, point: Coords) -> Val<'k> {
        self.loads.element(self.loaded, Part::Scales, point)
    }

    fn gptq_zero(&self, point: Coords) -> Val<'k> {
        let bits = self.loads.format.codes.bits();
        let slot = (self.loads.place.origin[ROWS] + point[ROWS]) & (32 / bits - 1);
        let zeros = self.loads.element(self.loaded, Part::Zeros, point);
        (zeros.lshr(slot * bits) + 1) & ((1 << bits) - 1)
    }

    fn by_scaled_convert(&self, word: Val<'k>, point: Coords) -> Vec<Val<'k>> {
        let format = self.loads.format;
        let scale = match format.scaling {
            SkinnyScales::Mx => (self.scale(point).to_unsigned(I32) << 23).bitcast(F32),
            _ => word.builder().constant(F32, 1.0),
        };
        let codes = match format.codes {
            Codes::Numbers(fp8) => word.bitcast(fp8),
            _ => word.bitcast(I8),
        };
        words(codes.widen_scaled(scale, self.dtype))
    }

    /// Four numbers of the type `own`.
    fn bytes(&self, word: Val<'k>, own: Scalar, point: Coords) -> Vec<Val<'k>> {
        let is_halved = own == F8E4M3 && self.arch.converts(F8E4M3Fnuz);
        let mut values = match is_halved {
            true => bytes_as_f32(halved_to_fnuz(word), F8E4M3Fnuz).map(|half| half + half),
            false => bytes_as_f32(word, own),
        };
        if self.loads.format.scaling == SkinnyScales::Mx {
            let scale = widen(self.scale(point), Scalar::F8E8M0);
            values = values.map(|value| value * scale);
        }
        self.packed(&values)
    }

    /// Eight E2M1 values, from a table of the block's eight magnitudes. `permute_bytes` looks up
    /// four low bytes at once, and then four high bytes.
    fn fp4(&self, word: Val<'k>, point: Coords) -> Vec<Val<'k>> {
        const EVEN_AND_ODD_BYTES: [u32; 2] = [0x0604_0200, 0x0705_0301];
        let scale = widen(self.scale(point), Scalar::F8E8M0);
        let pairs = self.packed(&FP4_MAGNITUDES.map(|magnitude| scale * magnitude));
        let tables = EVEN_AND_ODD_BYTES
            .map(|bytes| [0, 2].map(|at| pairs[at].permute_bytes(pairs[at + 1], bytes)));
        let four = |selector: u32| {
            let codes = word.permute_bytes(word.lshr(4), selector);
            let [low, high] = tables.map(|[first, last]| first.permute_bytes(last, codes));
            let signed = high | ((codes << 4) & SIGN_BITS);
            ZIPPED.map(|pair| low.permute_bytes(signed, pair))
        };
        ZIPPED.into_iter().flat_map(four).collect()
    }

    /// Eight codes less their zero point. `zeros` has that in the byte with this `index`, and
    /// in each other byte the zero point of the codes that lie there.
    fn nibbles(&self, codes: [Nibble<'k>; 8], zeros: Val<'k>, index: u32) -> Vec<Val<'k>> {
        if self.dtype == Bf16 {
            // The sign bits keep a borrow within its byte.
            let bias = zeros.like(SIGN_BITS) - zeros;
            let value = |Nibble { word, slot }| {
                let differences = (nibbles_as_bytes(word, slot) + bias) ^ SIGN_BITS;
                bytes_as_f32(differences, I8)[slot as usize / 2]
            };
            return self.packed(&codes.map(value));
        }
        // Alone in an f16, a code is a subnormal number. One FMA scales two, and subtracts.
        let subnormal = F16.decode(1);
        let zero = zeros.permute_bytes(0, 0x0400_0400 + index * 0x0001_0001);
        let minus_zero = zero.bitcast(F16) * (-F16_NIBBLE / subnormal);
        let pair = |[low, high]: [Nibble<'k>; 2]| {
            let constant = |of: &dyn Fn(u32) -> u32| of(low.slot % 2) | of(high.slot % 2) << 16;
            let mask = constant(&|half| 0xf << (4 * half));
            let factor = |half| F16.encode(F16_NIBBLE / subnormal / 16f64.powi(half as i32)) as u32;
            let factors = zeros.like(constant(&factor)).bitcast(F16);
            let bytes = (low.slot / 2) | (4 + high.slot / 2) << 16;
            let codes = low.word.permute_bytes(high.word, bytes) & mask;
            codes.bitcast(F16).fma(factors, minus_zero).bitcast(I32)
        };
        codes.as_chunks().0.iter().copied().map(pair).collect()
    }

    /// Pairs of f32 as 16 bits each. None has more significant bits than a bf16, which is therefore
    /// its upper half.
    fn packed(&self, values: &[Val<'k>]) -> Vec<Val<'k>> {
        let pack = |&[low, high]: &[Val<'k>; 2]| match self.dtype {
            Bf16 => low.permute_bytes(high, HALVES[1]).bitcast(I32),
            dtype => low.builder().concat(&[low, high]).to(dtype).bitcast(I32),
        };
        values.as_chunks().0.iter().map(pack).collect()
    }
}

fn words(vector: Val<'_>) -> Vec<Val<'_>> {
    let words = vector.bitcast(I32);
    (0..words.ty().count()).map(|at| words.at(at)).collect()
}

/// The four nibbles that lie in their bytes as the one in `slot` does.
fn nibbles_as_bytes(word: Val<'_>, slot: u32) -> Val<'_> {
    word.lshr(slot % 2 * 4) & LOW_NIBBLES
}

fn bytes_as_f32(word: Val<'_>, dtype: Scalar) -> [Val<'_>; 4] {
    [0, 1, 2, 3].map(|byte: u32| match dtype {
        I8 => (word << (24 - 8 * byte)).ashr(24).to(F32),
        U8 => (word.lshr(8 * byte) & 0xff).to_unsigned(F32),
        fp8 => word.bitcast(fp8).to(F32).at(byte),
    })
}

/// OCP E4M3 as the FNUZ E4M3 of half its value, four at a time.
///
/// Only two codes differ. Negative zero loses its sign, and a carry takes NaN to where that was.
pub fn halved_to_fnuz(ocp: Val<'_>) -> Val<'_> {
    let (bytes, ones) = if ocp.ty().bytes() < 4 {
        (ocp.bitcast(I8), 1u32)
    } else {
        (ocp.bitcast(I32), 0x0101_0101)
    };
    let magnitude = bytes & (0x7f * ones);
    let is_nan = (magnitude + ones).lshr(7) & ones;
    let sign = bytes & (magnitude + 0x7f * ones) & (0x80 * ones);
    ((magnitude + is_nan) | sign).bitcast(F8E4M3Fnuz)
}
