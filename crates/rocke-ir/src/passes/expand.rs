//! Rewrites what a target cannot do directly in terms of what it can, once for every back end.
//!
//! What remains:
//!
//! - No op that [`Opcode::is_composite`].
//! - No arithmetic on bf16, and on f16 only `fadd`, `fsub`, `fmul` and `fma`.
//! - No conversion of a `bool`. A narrower float's only to and from f32, and fp8's only in the
//!   target's own formats.
//! - `fmin` and `fmax` only on f32, `dot2`, and `dot4` of mixed signs, where the target has them.
//! - No `shuffle_xor` beyond 32 lanes.

use rocke_arch::Scalar::{Bf16, Bool, F16, F32, F64, I32, I64};
use rocke_arch::{Arch, Caps, Scalar};

use super::{dot, fp8};
use crate::{Builder, Inst, Kernel, Opcode, Rule, Signedness, Type, Val, math};

impl Opcode {
    /// Whether it is always rewritten in terms of other ops before a back end sees it.
    pub fn is_composite(self) -> bool {
        use Opcode::*;
        matches!(self.info().rule, Rule::MathUnary | Rule::MathBinary)
            && !matches!(self, FastRecip | FastRsqrt | FastExp2)
    }
}

/// What the expanded code may use.
#[derive(Clone, Copy)]
pub(super) struct Target {
    pub arch: Arch,
    /// The architecture's, less any that the back end cannot reach.
    pub caps: Caps,
}

impl From<Arch> for Target {
    fn from(arch: Arch) -> Self {
        Target {
            arch,
            caps: arch.caps(),
        }
    }
}

enum Rewrite {
    ThroughF32,
    Math,
    NanBySelect,
    FromBool,
    ToBool,
    ConvertThroughF32,
    FromFp8,
    ToFp8,
    ShuffleByLane,
    Dot2ByFma,
    MixedDot4,
}

fn rewrite(target: Target, op: Opcode, imms: &[u64], from: Scalar, to: Scalar) -> Option<Rewrite> {
    let rule = op.info().rule;
    let is_narrow = |elem: Scalar| elem.is_float() && elem.bytes() < 4;
    let is_native =
        from == F16 && matches!(op, Opcode::Fadd | Opcode::Fsub | Opcode::Fmul | Opcode::Fma);
    Some(match rule {
        _ if rule.is_float_arithmetic() && is_narrow(from) && !is_native => Rewrite::ThroughF32,
        _ if op.is_composite() => Rewrite::Math,
        _ if matches!(op, Opcode::Fmin | Opcode::Fmax)
            && !(target.caps.contains(Caps::NAN_MIN_MAX) && from == F32) =>
        {
            Rewrite::NanBySelect
        }
        Rule::Convert if from == to => return None,
        Rule::Convert if from == Bool => Rewrite::FromBool,
        Rule::Convert if to == Bool && !is_narrow(from) => Rewrite::ToBool,
        Rule::Convert if (is_narrow(from) || is_narrow(to)) && from != F32 && to != F32 => {
            Rewrite::ConvertThroughF32
        }
        Rule::Convert if from.is_fp8() && !target.arch.converts(from) => Rewrite::FromFp8,
        Rule::Convert if to.is_fp8() && !target.arch.converts(to) => Rewrite::ToFp8,
        _ if op == Opcode::ShuffleXor && imms[0] >= 32 => Rewrite::ShuffleByLane,
        Rule::Dot2 if from == F16 && target.caps.contains(Caps::DOT2_F16) => return None,
        Rule::Dot2 if from == Bf16 && target.caps.contains(Caps::DOT2_BF16) => return None,
        Rule::Dot2 => Rewrite::Dot2ByFma,
        _ if op == Opcode::Dot4
            && imms[0] != imms[1]
            && !target.caps.contains(Caps::DOT4_MIXED) =>
        {
            Rewrite::MixedDot4
        }
        _ => return None,
    })
}

pub(super) fn applies(kernel: &Kernel, target: Target, inst: &Inst) -> bool {
    let types = inst.args.first().zip(inst.results.first());
    types.is_some_and(|(&arg, &result)| {
        rewrite(
            target,
            inst.op,
            &inst.imms,
            kernel.ty(arg).elem(),
            kernel.ty(result).elem(),
        )
        .is_some()
    })
}

/// Builds `op[imms](args): ty`, expanded if it has to be.
pub(super) fn op<'k>(
    k: &'k Builder,
    target: Target,
    op: Opcode,
    imms: &[u64],
    args: &[Val<'k>],
    ty: Type,
) -> Val<'k> {
    let Some(rewrite) = args
        .first()
        .and_then(|arg| rewrite(target, op, imms, arg.ty().elem(), ty.elem()))
    else {
        return k.op(op, imms, args, ty);
    };
    let x = args[0];
    match rewrite {
        Rewrite::ThroughF32 => {
            let wide: Vec<_> = args.iter().map(|arg| arg.to(F32)).collect();
            let wide_ty = if ty.elem() == Bool {
                ty
            } else {
                ty.with_elem(F32)
            };
            self::op(k, target, op, imms, &wide, wide_ty).to(ty.elem())
        }
        Rewrite::Math => math::expand(op, args),
        Rewrite::NanBySelect => {
            let number = if op == Opcode::Fmin {
                x.min_num(args[1])
            } else {
                x.max_num(args[1])
            };
            x.unordered(args[1]).select(x.like(f64::NAN), number)
        }
        Rewrite::FromBool => x.select(k.constant(ty, 1), 0),
        Rewrite::ToBool => x.ne(0),
        // Spelt out here, the lane's number is worked out once and outside any loop.
        Rewrite::ShuffleByLane => x.shuffle(k.lane_id() ^ imms[0]),
        Rewrite::Dot2ByFma => dot::dot2_by_fma(x, args[1], args[2]),
        Rewrite::MixedDot4 if imms[0] == Signedness::Unsigned as u64 => {
            dot::mixed_dot4(x, args[1], args[2])
        }
        Rewrite::MixedDot4 => dot::mixed_dot4(args[1], x, args[2]),
        Rewrite::FromFp8 => fp8::decode(x),
        Rewrite::ToFp8 => fp8::encode(x, ty.elem()),
        Rewrite::ConvertThroughF32 => {
            let convert = |x: Val<'k>, elem| self::op(k, target, op, &[], &[x], ty.with_elem(elem));
            let single = match x.ty().elem() {
                F64 => rounded_to_odd(x),
                I64 => rounded_to_odd(convert(fit_for_f64(x), F64)),
                I32 => rounded_to_odd(convert(x, F64)),
                _ => convert(x, F32),
            };
            convert(single, ty.elem())
        }
    }
}

/// An f32 whose last bit remembers that something was cut off, so that rounding it again rounds as if once.
fn rounded_to_odd(x: Val<'_>) -> Val<'_> {
    let nearest = x.to(F32);
    let bits = nearest.bitcast(I32);
    let back = nearest.to(F64);
    let truncated = back.abs().gt(x.abs()).select(bits - 1, bits);
    back.ne(x).select(truncated | 1, bits).bitcast(F32)
}

/// Likewise an i64 that f64 holds exactly. Only one that is too large for that loses its low bits.
fn fit_for_f64(x: Val<'_>) -> Val<'_> {
    const LOW: i64 = (1 << (64 - f64::MANTISSA_DIGITS)) - 1;
    let is_small = (x + (1i64 << 53)).ult(1i64 << 54);
    is_small.select(x, (x | ((x & LOW) + LOW)) & !LOW)
}
