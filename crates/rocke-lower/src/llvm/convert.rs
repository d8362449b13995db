//! Conversions between element types.

use rocke_arch::{Arch, Caps, Flavor, Scalar};

use super::syntax::{Elem, Operand, Ty, i32_const};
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
        _ if from.is_fp8() => from_fp8(out, value, from),
        _ if to.is_fp8() => to_fp8(out, value, to),
        _ => match (from.is_float(), to.is_float()) {
            (true, true) => out.cast(if widens { "fpext" } else { "fptrunc" }, value, ty),
            (false, false) => out.cast(if widens { extend } else { "trunc" }, value, ty),
            (false, true) => out.cast(&format!("{sign}itofp"), value, ty),
            // LLVM 23 saturates to `i16` with a lower bound of +32768, so we clamp it ourselves.
            (true, false) if signed && to.bits() == 16 => {
                let wide = convert(out, arch, value, from, Scalar::I32, signed);
                let floored = out.overloaded(
                    "smax",
                    &[wide, wide.like(i32::from(i16::MIN) as u32 as u64)],
                );
                let clamped = out.overloaded("smin", &[floored, wide.like(i16::MAX as u64)]);
                out.cast("trunc", clamped, ty)
            }
            (true, false) => out.call(
                ty,
                &format!("fpto{sign}i.sat.{}.{}", ty.mangled(), value.ty.mangled()),
                &[value],
            ),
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
            _ => out.shuffle(
                even,
                odd,
                (0..len).map(|index| index / 2 + index % 2 * len / 2),
            ),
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
        // LLVM finds the instruction for two only when it is handed pairs.
        let len = if ty.len.is_multiple_of(2) { 2 } else { 1 };
        let convert = |start| {
            let wide = out.slice(value, start, len);
            let narrow = out.cast("fptrunc", wide, wide.ty.with(Elem::Bfloat));
            out.cast("bitcast", narrow, narrow.ty.as_words())
        };
        let pieces: Vec<_> = (0..ty.len).step_by(len as usize).map(convert).collect();
        let packed = out.concat(&pieces);
        return out.cast("bitcast", packed, ty);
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

/// The same instructions read OCP or FNUZ, whichever the target has.
fn fp8_name(format: Scalar) -> &'static str {
    if matches!(format, Scalar::F8E4M3 | Scalar::F8E4M3Fnuz) {
        "fp8"
    } else {
        "bf8"
    }
}

fn from_fp8(out: &mut Writer, value: Operand, format: Scalar) -> Operand {
    let (name, len, float) = (fp8_name(format), value.ty.len, Ty::one(Elem::Float));
    let mut pieces = Vec::new();
    for start in (0..len).step_by(4) {
        let bytes = out.slice(value, start, (len - start).min(4));
        let packed = out.cast("bitcast", bytes, bytes.ty.as_words());
        let word = out.cast("zext", packed, Ty::I32);
        for byte in (0..bytes.ty.len).step_by(2) {
            pieces.push(if byte + 1 == bytes.ty.len {
                out.call(
                    float,
                    &format!("amdgcn.cvt.f32.{name}"),
                    &[word, i32_const(byte.into())],
                )
            } else {
                let (word, half) = match byte {
                    0 if out.widens_high_fp8_only => (out.binary("shl", word, i32_const(16)), 1),
                    _ => (word, byte / 2),
                };
                let half = Operand::constant(Ty::I1, half.into());
                out.call(
                    Ty { len: 2, ..float },
                    &format!("amdgcn.cvt.pk.f32.{name}"),
                    &[word, half],
                )
            });
        }
    }
    out.concat(&pieces)
}

/// Each instruction takes one pair of the word's values.
pub(super) fn widen_scaled(
    out: &mut Writer,
    flavor: &Flavor,
    args: &[Operand],
    from: Scalar,
    to: Scalar,
) -> Operand {
    let (format, selector, pairs) = match from.is_fp8() {
        true => (fp8_name(from), Ty::I1, 2),
        false => ("fp4", Ty::I32, 4),
    };
    let elem = if to == Scalar::F16 {
        Elem::Half
    } else {
        Elem::Bfloat
    };
    let name = format!("amdgcn.cvt.scalef32.pk.{to}.{format}");
    let word = out.cast("bitcast", args[0], Ty::I32);
    // Upstream LLVM 20 and 21 mix up fp4's bytes 1 and 2. Half a turn makes them bytes 3 and 0.
    let rotated = (!from.is_fp8() && flavor.predates_llvm22())
        .then(|| out.overloaded("fshl", &[word, word, i32_const(16)]));
    let widen = |pair| {
        let (word, pair) = match (rotated, pair) {
            (Some(rotated), 1 | 2) => (rotated, pair ^ 2),
            _ => (word, pair),
        };
        let args = [word, args[1], Operand::constant(selector, pair)];
        let widened = out.call(Ty { elem, len: 2 }, &name, &args);
        out.cast("bitcast", widened, Ty::I32)
    };
    let words: Vec<_> = (0..pairs).map(widen).collect();
    let packed = out.concat(&words);
    out.cast(
        "bitcast",
        packed,
        Ty {
            elem: to.into(),
            len: 2 * packed.ty.len,
        },
    )
}

/// With the FP16_OVFL mode off, as kernels start, these do not saturate.
fn to_fp8(out: &mut Writer, value: Operand, format: Scalar) -> Operand {
    let (name, len) = (
        format!("amdgcn.cvt.pk.{}.f32", fp8_name(format)),
        value.ty.len,
    );
    let mut words = vec![i32_const(0); len.div_ceil(4) as usize];
    for pair in 0..len.div_ceil(2) {
        let [low, high] = [0, 1].map(|half| out.slice(value, (2 * pair + half).min(len - 1), 1));
        let word = &mut words[pair as usize / 2];
        *word = out.call(
            Ty::I32,
            &name,
            &[
                low,
                high,
                *word,
                Operand::constant(Ty::I1, (pair % 2).into()),
            ],
        );
    }
    let packed = out.concat(&words);
    let bytes = out.cast(
        "bitcast",
        packed,
        Ty {
            elem: Elem::Int(8),
            len: 4 * packed.ty.len,
        },
    );
    out.slice(bytes, 0, len)
}
