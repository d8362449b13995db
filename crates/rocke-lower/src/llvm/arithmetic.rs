//! The arithmetic that is more than one LLVM instruction of the same name.

use rocke_ir::FloatCond;

use super::syntax::{Elem, Operand, Repr, Ty};
use super::writer::Writer;

/// LLVM makes poison of a long shift. The hardware masks the amount as we do, so the `and` costs nothing.
pub(super) fn shift(out: &mut Writer, op: &str, value: Operand, amount: Operand) -> Operand {
    let mask = u64::from(value.ty.elem_bits() - 1);
    let amount = match amount.repr {
        Repr::Constant(bits) => amount.like(bits & mask),
        _ => out.binary("and", amount, amount.like(mask)),
    };
    out.binary(op, value, amount)
}

/// To us a divisor of zero only spoils the result. LLVM takes it that there is none, and drops the tests for one.
pub(super) fn divide(out: &mut Writer, op: &str, value: Operand, divisor: Operand) -> Operand {
    let divisor = match divisor.repr {
        Repr::Constant(bits) => divisor.like(bits.max(1)),
        _ => out.overloaded("umax", &[divisor, divisor.like(1)]),
    };
    out.binary(op, value, divisor)
}

pub(super) fn mul_hi(out: &mut Writer, a: Operand, b: Operand) -> Operand {
    let bits = a.ty.elem_bits();
    let [wide_a, wide_b] =
        [a, b].map(|narrow| out.cast("zext", narrow, a.ty.with(Elem::Int(2 * bits))));
    let product = out.binary("mul", wide_a, wide_b);
    let high = out.binary("lshr", product, product.like(bits.into()));
    out.cast("trunc", high, a.ty)
}

pub(super) fn leading_zeros(out: &mut Writer, value: Operand) -> Operand {
    let count = out.overloaded("ctlz", &[value, Operand::constant(Ty::I1, 0)]);
    // LLVM 18 counts 32 zeros in a byte of them.
    if value.ty.elem_bits() == 8 {
        out.overloaded("umin", &[count, count.like(8)])
    } else {
        count
    }
}

/// `0 - value`. LLVM would make a negation of that, and so -0 of 0.
pub(super) fn from_zero(out: &mut Writer, value: Operand) -> Operand {
    let (zero, negated) = (
        value.like(0),
        out.value(value.ty, format_args!("fneg {value:#}")),
    );
    let is_zero = compare_floats(out, FloatCond::Eq, value, zero);
    out.value(
        value.ty,
        format_args!("select {is_zero:#}, {zero:#}, {negated:#}"),
    )
}

pub(super) fn compare_floats(
    out: &mut Writer,
    condition: FloatCond,
    a: Operand,
    b: Operand,
) -> Operand {
    let predicate = match condition {
        FloatCond::Eq => "oeq",
        FloatCond::Ne => "une",
        FloatCond::Lt => "olt",
        FloatCond::Le => "ole",
        FloatCond::Unordered => "uno",
    };
    out.compare(format_args!("fcmp {predicate}"), a, b)
}

/// Applies an intrinsic that takes no vectors.
pub(super) fn each_element(out: &mut Writer, intrinsic: &str, vector: Operand) -> Operand {
    let name = format!("{intrinsic}.{}", Ty::one(vector.ty.elem).mangled());
    let apply = |index| {
        let element = out.slice(vector, index, 1);
        out.call(element.ty, &name, &[element])
    };
    let results: Vec<_> = (0..vector.ty.len).map(apply).collect();
    out.concat(&results)
}
