//! Between f32 and the types that tensors store, some of which no value in a register can have.

use rocke_arch::Scalar;
use rocke_ir::Val;

/// The bits of an f32's fraction.
const FRACTION_BITS: i32 = 23;

/// The highest of those bits.
const HALF: i32 = 1 << (FRACTION_BITS - 1);

/// The type in which a `dtype` sits in memory.
pub fn storage_type(dtype: Scalar) -> Scalar {
    if dtype == Scalar::Bool || dtype.is_tensor_only() {
        Scalar::I8
    } else {
        dtype
    }
}

/// From a `dtype` in memory to f32.
pub fn widen(stored: Val<'_>, dtype: Scalar) -> Val<'_> {
    match dtype {
        Scalar::U8 => stored.to_unsigned(Scalar::F32),
        Scalar::F8E8M0 => from_e8m0(stored),
        _ => stored.to(dtype).to(Scalar::F32),
    }
}

/// From f32 to a `dtype` in memory.
pub fn narrow(value: Val<'_>, dtype: Scalar) -> Val<'_> {
    match dtype {
        Scalar::U8 => value.to_unsigned(Scalar::I8),
        Scalar::F8E8M0 => to_e8m0(value),
        _ => value.to(dtype).to(storage_type(dtype)),
    }
}

/// An f32 rounded to `dtype`. It has that type, or stays f32 where no value can have it.
pub fn rounded(value: Val<'_>, dtype: Scalar) -> Val<'_> {
    if dtype.is_tensor_only() {
        widen(narrow(value, dtype), dtype)
    } else {
        value.to(dtype)
    }
}

/// The byte is an f32's exponent field. One more bit makes `2^-127` of what would be zero, and NaN
/// of infinity.
fn from_e8m0(byte: Val<'_>) -> Val<'_> {
    let code = byte.to_unsigned(Scalar::I32);
    let bits = code << FRACTION_BITS;
    let is_normal = (code - 1).ult(254);
    is_normal.select(bits, bits | HALF).bitcast(Scalar::F32)
}

/// As [`Scalar::encode`] does.
fn to_e8m0(value: Val<'_>) -> Val<'_> {
    let bits = value.abs().bitcast(Scalar::I32);
    let code = ((bits + HALF) >> FRACTION_BITS).umin(255);
    bits.gt(HALF).select(code, 0).to(Scalar::I8)
}

/// The upper half of each f32, given as i32s.
pub(crate) fn truncated_to_bf16(words: Val<'_>) -> Val<'_> {
    const UPPER_HALVES: u32 = 0x0706_0302;
    let count = words.ty().count();
    if count == 1 {
        return words.bitcast(Scalar::Bf16).at(1);
    }
    // As a shuffle of halves, LLVM would put this off until whatever takes it.
    let pair = |pair: u32| {
        words
            .at(2 * pair)
            .permute_bytes(words.at(2 * pair + 1), UPPER_HALVES)
    };
    let pairs = Vec::from_iter((0..count / 2).map(pair));
    words.builder().concat(&pairs).bitcast(Scalar::Bf16)
}
