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
        _ => {
            let (class, sign, width) = (Class::of(to), if signed { 's' } else { 'u' }, width(value));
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
