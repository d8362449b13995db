//! Conversions between f32 and an fp8 format that the target has no instructions for.

use rocke_arch::Scalar::{self, F32, I8, I32};

use crate::Val;

const F32_FRACTION: u32 = 23;
const F32_BIAS: i32 = 127;
const SIGN: u64 = 0x80;

/// The bits of the fraction, and the exponent's bias.
fn fields(format: Scalar) -> (u32, i32) {
    let fraction = (format.encode(2.0) - format.encode(1.0)).ilog2();
    (fraction, (format.encode(1.0) >> fraction) as i32)
}

/// Set under an f32's exponent and fraction, the fields give the value times a power of two, subnormals included.
pub(super) fn decode(x: Val<'_>) -> Val<'_> {
    let format = x.ty().elem();
    let byte = x.bitcast(I8).to(I32);
    let (fraction, bias) = fields(format);
    let shift = F32_FRACTION - fraction;
    let value =
        ((byte << shift) & (1u32 << 31 | 0x7f << shift)).bitcast(F32) * 2f64.powi(F32_BIAS - bias);
    if format.encode(f64::NAN) == SIGN {
        return byte.eq(-128).select(value.like(f64::NAN), value);
    }
    let code = byte & 0x7f;
    let overflow = format.encode(f64::INFINITY);
    let special = match format.decode(overflow).is_nan() {
        true => value.like(f64::NAN),
        false => code.eq(overflow).select(value * f64::INFINITY, f64::NAN),
    };
    code.lt(overflow).select(value, special)
}

pub(super) fn encode(x: Val<'_>, format: Scalar) -> Val<'_> {
    let (fraction, bias) = fields(format);
    let shift = F32_FRACTION - fraction;
    let bits = x.abs().bitcast(I32);
    // Adding just under a half, and one more when what is kept is odd, rounds ties to even.
    let nudge = (1 << (shift - 1)) - 1 - ((F32_BIAS - bias) << F32_FRACTION);
    let normal = (bits + (bits.lshr(shift) & 1) + nudge).lshr(shift);
    // The last bit of this number is worth the least subnormal, so adding it does the rounding.
    let ruler = x.like(2f64.powi(1 - bias + shift as i32));
    let subnormal = (x.abs() + ruler).bitcast(I32) - ruler.bitcast(I32);
    let code = x.abs().lt(2f64.powi(1 - bias)).select(subnormal, normal);

    let sign = x.bitcast(I32).lshr(24) & SIGN;
    let nan = format.encode(f64::NAN);
    let finite = code.umin(format.encode(f64::INFINITY));
    let byte = match nan {
        SIGN => code.eq(0).select(code, finite | sign),
        _ => x.unordered(x).select(code.like(nan), finite | sign),
    };
    byte.to(I8).bitcast(format)
}
