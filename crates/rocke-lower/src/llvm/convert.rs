//! Conversions between element types.

use rocke_arch::{Arch, Caps, Scalar};

use super::syntax::{Elem, Operand, Ty};
use super::writer::Writer;

pub(super) fn convert(
    out: &mut Writer,
    arch: Arch,
    value: Operand,
    from: Scalar,
    to: Scalar,
    signed: bool,
) -> Operand {
    let (ty, widens) = (value.ty.with(to.into()), from.bits() < to.bits());
    let (extend, sign) = if signed { ("sext", 's') } else { ("zext", 'u') };
    match (from, to) {
        _ if from == to => value,
        (Scalar::Bf16, _) => from_bf16(out, value),
        (_, Scalar::Bf16) => to_bf16(out, arch, value),
        _ => match (from.is_float(), to.is_float()) {
            (true, true) => out.cast(if widens { "fpext" } else { "fptrunc" }, value, ty),
            (false, false) => out.cast(if widens { extend } else { "trunc" }, value, ty),
            (false, true) => out.cast(&format!("{sign}itofp"), value, ty),
            (true, false) => {
                out.call(ty, &format!("fpto{sign}i.sat.{}.{}", ty.mangled(), value.ty.mangled()), &[value])
            }
        },
    }
}

fn from_bf16(out: &mut Writer, value: Operand) -> Operand {
    let len = value.ty.len;
    let bits = if len.is_multiple_of(2) {
        // One instruction an element, straight from the packed pairs.
        let pairs = out.cast("bitcast", value, value.ty.as_words());
        let even = out.binary("shl", pairs, pairs.like(16));
        let odd = out.binary("and", pairs, pairs.like(0xffff_0000));
        match len {
            2 => out.concat(&[even, odd]),
            _ => out.shuffle(even, odd, (0..len).map(|index| index / 2 + index % 2 * len / 2)),
        }
    } else {
        let wide = out.cast("zext", value, value.ty.with(Elem::Int(32)));
        out.binary("shl", wide, wide.like(16))
    };
    out.cast("bitcast", bits, value.ty.with(Elem::Float))
}

fn to_bf16(out: &mut Writer, arch: Arch, value: Operand) -> Operand {
    let ty = value.ty.with(Elem::Int(16));
    if arch.has(Caps::BF16_CONVERT) {
        let narrow = out.cast("fptrunc", value, value.ty.with(Elem::Bfloat));
        return out.cast("bitcast", narrow, ty);
    }
    // Adding just under a half, and one more when what is kept is odd, rounds ties to even.
    let bits = out.cast("bitcast", value, value.ty.with(Elem::Int(32)));
    let kept = out.binary("lshr", bits, bits.like(16));
    let odd = out.binary("and", kept, bits.like(1));
    let nudged = out.binary("add", bits, odd);
    let rounded = out.binary("add", nudged, bits.like(0x7fff));
    let is_nan = out.compare(format_args!("fcmp uno"), value, value);
    let result = out.select(is_nan, bits.like(0xffff_ffff), rounded);

    if !ty.len.is_multiple_of(2) {
        let upper = out.binary("lshr", result, bits.like(16));
        return out.cast("trunc", upper, ty);
    }
    let pack = |pair: u32| {
        const UPPER_HALVES: u64 = 0x0706_0302;
        let [low, high] = [0, 1].map(|half| out.slice(result, 2 * pair + half, 1));
        out.call(Ty::I32, "amdgcn.perm", &[high, low, low.like(UPPER_HALVES)])
    };
    let pairs: Vec<_> = (0..ty.len / 2).map(pack).collect();
    let packed = out.concat(&pairs);
    out.cast("bitcast", packed, ty)
}
