//! Elementwise ops. Narrow integers are extended to 32 bits, and f16 is computed two elements at a time.

use rocke_arch::Scalar;
use rocke_ir::{FloatCond, IntCond, Opcode, Signedness, Type};

use super::values::Held;
use super::writer::{Class, Reg, Writer, emit, list};

/// The width in which instructions compute on `value`'s elements.
pub(super) fn width(value: &Held) -> u32 {
    value.ty.elem().bits().max(32)
}

/// Applies `compute` to the operands' elements, position by position.
pub(super) fn each_element(
    out: &mut Writer,
    args: &[&Held],
    signed: bool,
    result: Type,
    mut compute: impl FnMut(&mut Writer, &[Reg]) -> Reg,
) -> Held {
    let element = |index| {
        let operands: Vec<_> = args
            .iter()
            .map(|arg| arg.element(out, index, signed))
            .collect();
        compute(out, &operands)
    };
    Held::of(result, (0..result.count() as usize).map(element))
}

/// Applies `compute` to the operands' packed registers, position by position.
fn each_register(
    out: &mut Writer,
    args: &[&Held],
    compute: impl Fn(&mut Writer, &[Reg]) -> Reg,
) -> Held {
    let packed: Vec<_> = args.iter().map(|arg| arg.packed(out)).collect();
    let register = |index| {
        compute(
            out,
            &packed.iter().map(|regs| regs[index]).collect::<Vec<_>>(),
        )
    };
    Held::from_packed(
        args[0].ty,
        &(0..packed[0].len()).map(register).collect::<Vec<_>>(),
    )
}

pub(super) fn integer(out: &mut Writer, op: Opcode, args: &[Held]) -> Held {
    let ty = args[0].ty;
    let width = width(&args[0]);
    let narrow_product = (op == Opcode::MulHi)
        .then_some(ty.elem().bits())
        .filter(|&bits| bits < width);
    let name = match op {
        Opcode::Add => "add.s",
        Opcode::Sub => "sub.s",
        Opcode::Mul => "mul.lo.s",
        Opcode::MulHi if narrow_product.is_some() => "mul.lo.u",
        Opcode::MulHi => "mul.hi.u",
        Opcode::Sdiv => "div.s",
        Opcode::Udiv => "div.u",
        Opcode::Srem => "rem.s",
        Opcode::Urem => "rem.u",
        Opcode::Smin => "min.s",
        Opcode::Smax => "max.s",
        Opcode::Umin => "min.u",
        Opcode::Umax => "max.u",
        _ => unreachable!("`{}` is not integer arithmetic", op.info().name),
    };
    each_element(
        out,
        &[&args[0], &args[1]],
        name.ends_with('s'),
        ty,
        |out, operands| {
            let result = emit!(out, operands[0].class => "{name}{width}", "{}", list(operands));
            narrow_product.map_or(
                result,
                |bits| emit!(out, Class::B32 => "shr.u32", "{result}, {bits}"),
            )
        },
    )
}

/// PTX clamps a shift's amount, where ours wraps.
pub(super) fn shift(out: &mut Writer, op: Opcode, value: &Held, amount: &Held) -> Held {
    let name = match op {
        Opcode::Shl => "shl.b",
        Opcode::Lshr => "shr.u",
        _ => "shr.s",
    };
    let width = width(value);
    let mask = value.ty.elem().bits() - 1;
    each_element(
        out,
        &[value, amount],
        op == Opcode::Ashr,
        value.ty,
        |out, operands| {
            let amount = if width == 64 {
                out.halves(operands[1])[0]
            } else {
                operands[1]
            };
            let amount = emit!(out, Class::B32 => "and.b32", "{amount}, {mask}");
            emit!(out, operands[0].class => "{name}{width}", "{}, {amount}", operands[0])
        },
    )
}

pub(super) fn bitwise(out: &mut Writer, op: Opcode, args: &[Held]) -> Held {
    let name = op.info().name;
    let class = args[0].reg().class;
    each_register(
        out,
        &[&args[0], &args[1]],
        |out, regs| emit!(out, class => "{name}.{class}", "{}", list(regs)),
    )
}

pub(super) fn count_bits(out: &mut Writer, op: Opcode, value: &Held) -> Held {
    let name = if op == Opcode::Clz { "clz" } else { "popc" };
    let width = width(value);
    let padding = if op == Opcode::Clz {
        width - value.ty.elem().bits()
    } else {
        0
    };
    each_element(out, &[value], false, value.ty, |out, operands| {
        let count = emit!(out, Class::B32 => "{name}.b{width}", "{}", operands[0]);
        match (width, padding) {
            (64, _) => emit!(out, Class::B64 => "cvt.u64.u32", "{count}"),
            (_, 0) => count,
            _ => emit!(out, Class::B32 => "sub.s32", "{count}, {padding}"),
        }
    })
}

/// `prmt` wants its four selectors as nibbles, where ours are bytes. The driver folds the
/// conversion of a constant.
pub(super) fn permute_bytes(out: &mut Writer, args: &[Held]) -> Held {
    let [low, high, selector] = [0, 1, 2].map(|index| args[index].reg());
    let bytes = emit!(out, Class::B32 => "and.b32", "{selector}, 0x07070707");
    let shifted = emit!(out, Class::B32 => "shr.u32", "{bytes}, 4");
    // Bytes 0 and 2 now hold two selectors each.
    let pairs = emit!(out, Class::B32 => "or.b32", "{bytes}, {shifted}");
    let nibbles = emit!(out, Class::B32 => "prmt.b32", "{pairs}, 0, 0x4420");
    let picked = emit!(out, Class::B32 => "prmt.b32", "{low}, {high}, {nibbles}");
    Held::of(Type::I32, [picked])
}

pub(super) fn dot4(out: &mut Writer, signs: [Signedness; 2], args: &[Held]) -> Held {
    let [a_type, b_type] = signs.map(|sign| match sign {
        Signedness::Signed => "s32",
        Signedness::Unsigned => "u32",
    });
    let [a, b, c] = [0, 1, 2].map(|index| args[index].reg());
    let sum = emit!(out, Class::B32 => "dp4a.{a_type}.{b_type}", "{a}, {b}, {c}");
    Held::of(Type::I32, [sum])
}

pub(super) fn compare_integers(out: &mut Writer, condition: IntCond, args: &[Held]) -> Held {
    let test = match condition {
        IntCond::Eq => "eq.u",
        IntCond::Ne => "ne.u",
        IntCond::Slt => "lt.s",
        IntCond::Sle => "le.s",
        IntCond::Ult => "lt.u",
        IntCond::Ule => "le.u",
    };
    compare(out, test, args)
}

pub(super) fn compare_floats(out: &mut Writer, condition: FloatCond, args: &[Held]) -> Held {
    let test = match condition {
        FloatCond::Eq => "eq.f",
        FloatCond::Ne => "neu.f",
        FloatCond::Lt => "lt.f",
        FloatCond::Le => "le.f",
        FloatCond::Unordered => "nan.f",
    };
    compare(out, test, args)
}

fn compare(out: &mut Writer, test: &str, args: &[Held]) -> Held {
    let width = width(&args[0]);
    let ty = args[0].ty.with_elem(Scalar::Bool);
    each_element(
        out,
        &[&args[0], &args[1]],
        test.ends_with('s'),
        ty,
        |out, operands| emit!(out, Class::Pred => "setp.{test}{width}", "{}", list(operands)),
    )
}

/// An explicit `.rn` also keeps the driver from fusing a product into a sum.
pub(super) fn float(out: &mut Writer, op: Opcode, args: &[Held]) -> Held {
    let elem = args[0].ty.elem();
    let mut args: Vec<_> = args.iter().collect();
    let name = match op {
        Opcode::Fadd => "add.rn",
        Opcode::Fsub => "sub.rn",
        Opcode::Fmul => "mul.rn",
        Opcode::Fdiv => "div.rn",
        Opcode::Fma => "fma.rn",
        Opcode::Sqrt => "sqrt.rn",
        Opcode::Fneg => "neg",
        Opcode::Fabs => "abs",
        Opcode::CopySign => {
            args.reverse();
            "copysign"
        }
        Opcode::Fmin => "min.NaN",
        Opcode::Fmax => "max.NaN",
        Opcode::FminNum => "min",
        Opcode::FmaxNum => "max",
        Opcode::Floor => &format!("cvt.rmi.{elem}"),
        Opcode::Ceil => &format!("cvt.rpi.{elem}"),
        Opcode::Trunc => &format!("cvt.rzi.{elem}"),
        Opcode::Round => &format!("cvt.rni.{elem}"),
        Opcode::FastRecip => "rcp.approx.ftz",
        Opcode::FastRsqrt => "rsqrt.approx.ftz",
        Opcode::FastExp2 => "ex2.approx.ftz",
        _ => unreachable!("`{}` is not float arithmetic", op.info().name),
    };
    let pairs = if elem == Scalar::F16 { "x2" } else { "" };
    each_register(
        out,
        &args,
        |out, regs| emit!(out, regs[0].class => "{name}.{elem}{pairs}", "{}", list(regs)),
    )
}

pub(super) fn select(out: &mut Writer, condition: &Held, then: &Held, otherwise: &Held) -> Held {
    let choose = |out: &mut Writer, condition: Reg, then: Reg, otherwise: Reg| match then.class {
        Class::Pred => {
            let result = out.duplicate(otherwise);
            emit!(out, "@{condition} mov.pred {result}, {then}");
            result
        }
        class => emit!(out, class => "selp.{class}", "{then}, {otherwise}, {condition}"),
    };
    if condition
        .parts
        .iter()
        .all(|part| part.reg == condition.reg())
    {
        return each_register(out, &[then, otherwise], |out, regs| {
            choose(out, condition.reg(), regs[0], regs[1])
        });
    }
    each_element(
        out,
        &[condition, then, otherwise],
        false,
        then.ty,
        |out, regs| choose(out, regs[0], regs[1], regs[2]),
    )
}
