//! Conversions between element types.

use rocke_arch::Scalar;
use rocke_ir::Type;

use super::arithmetic::{each_element, width};
use super::values::{Held, Part};
use super::writer::{Class, Reg, Writer, emit};

pub(super) fn convert(out: &mut Writer, value: &Held, ty: Type, signed: bool) -> Held {
    let (from, to) = (value.ty.elem(), ty.elem());
    match (from, to) {
        _ if from == to => value.clone(),
        (Scalar::F16 | Scalar::Bf16, _) => {
            Held::of(ty, value.parts.iter().map(|&part| widen(out, from, part)))
        }
        (_, Scalar::F16 | Scalar::Bf16) => {
            let narrow = |pair: &[Part]| {
                let (low, high) = (pair[0].reg, pair[pair.len() - 1].reg);
                emit!(out, Class::B32 => "cvt.rn.{to}x2.f32", "{high}, {low}")
            };
            Held::from_packed(ty, &value.parts.chunks(2).map(narrow).collect::<Vec<_>>())
        }
        _ if from.is_fp8() => from_fp8(out, value, ty),
        _ if to.is_fp8() => to_fp8(out, value, ty),
        _ => {
            let (class, sign, width) =
                (Class::of(to), if signed { 's' } else { 'u' }, width(value));
            each_element(out, &[value], signed, ty, |out, operands| {
                let x = operands[0];
                match (from.is_float(), to.is_float()) {
                    (true, true) if to == Scalar::F64 => emit!(out, class => "cvt.f64.f32", "{x}"),
                    (true, true) => emit!(out, class => "cvt.rn.f32.f64", "{x}"),
                    (false, true) => emit!(out, class => "cvt.rn.{to}.{sign}{width}", "{x}"),
                    (true, false) => to_integer(out, x, from, to, sign),
                    (false, false) if x.class == class => x,
                    (false, false) if class == Class::B32 => out.halves(x)[0],
                    (false, false) => emit!(out, class => "cvt.{sign}64.{sign}32", "{x}"),
                }
            })
        }
    }
}

fn widen(out: &mut Writer, from: Scalar, Part { reg, byte }: Part) -> Reg {
    match (from, byte) {
        (Scalar::Bf16, 0) => emit!(out, Class::B32 => "shl.b32", "{reg}, 16"),
        (Scalar::Bf16, _) => emit!(out, Class::B32 => "and.b32", "{reg}, 0xffff0000"),
        _ => {
            let half = out.halves(reg)[byte as usize / 2];
            emit!(out, Class::B32 => "cvt.f32.f16", "{half}")
        }
    }
}

fn fp8_name(format: Scalar) -> &'static str {
    if format == Scalar::F8E4M3 {
        "e4m3x2"
    } else {
        "e5m2x2"
    }
}

fn from_fp8(out: &mut Writer, value: &Held, ty: Type) -> Held {
    let (name, mut singles) = (fp8_name(value.ty.elem()), Vec::new());
    for word in value.packed(out) {
        for pair in out.halves(word) {
            let reg = emit!(out, Class::B32 => "cvt.rn.f16x2.{name}", "{pair}");
            singles.extend([0, 2].map(|byte| widen(out, Scalar::F16, Part { reg, byte })));
        }
    }
    Held::of(ty, singles.into_iter().take(ty.count() as usize))
}

/// `cvt` can only saturate. What an overflow should give, NaN or infinity, is the code after the largest.
fn to_fp8(out: &mut Writer, value: &Held, ty: Type) -> Held {
    let (name, mut parts) = (fp8_name(ty.elem()), Vec::new());
    let least_overflow = if ty.elem() == Scalar::F8E4M3 {
        464f32.next_up()
    } else {
        61440.0
    }
    .to_bits();
    for pair in value.parts.chunks(2) {
        let (low, high) = (pair[0].reg, pair[pair.len() - 1].reg);
        let saturated = emit!(out, Class::B16 => "cvt.rn.satfinite.{name}.f32", "{high}, {low}");
        let reg = emit!(out, Class::B32 => "cvt.u32.u16", "{saturated}");
        for (byte, part) in (0..).zip(pair) {
            let magnitude = emit!(out, Class::B32 => "abs.f32", "{}", part.reg);
            let overflows =
                emit!(out, Class::Pred => "setp.ge.f32", "{magnitude}, 0f{least_overflow:08X}");
            emit!(
                out,
                "@{overflows} add.u32 {reg}, {reg}, {}",
                1 << (8 * byte)
            );
            parts.push(Part { reg, byte });
        }
    }
    Held::new(ty, parts)
}

/// `cvt` saturates, but turns NaN into zero only when neither side has 64 bits.
fn to_integer(out: &mut Writer, x: Reg, from: Scalar, to: Scalar, sign: char) -> Reg {
    let (class, bits) = (Class::of(to), to.bits());
    let integer = emit!(out, class => "cvt.rzi.{sign}{bits}.{from}", "{x}");
    if x.class != Class::B64 && class != Class::B64 {
        return integer;
    }
    let is_nan = emit!(out, Class::Pred => "setp.nan.{from}", "{x}, {x}");
    emit!(out, class => "selp.{class}", "0, {integer}, {is_nan}")
}
