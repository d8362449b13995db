//! What is known of an integer or an address while the kernel is built, so that helpers can pick wide accesses.

use rocke_arch::Scalar;

use crate::typed::Elem;
use crate::{Builder, Opcode, Type, Val, Value};

/// More would help no access.
const MOST_ZEROS: u32 = 12;
/// How many instructions one question may look at. Shared operands could otherwise make it exponential.
const PATIENCE: u32 = 200;

impl<T: Elem> Val<'_, T> {
    /// The number, if this is an integer constant that an `i64` holds.
    pub fn known_number(self) -> Option<i64> {
        let bits = self
            .builder()
            .kernel()
            .constant(self.id())
            .filter(|_| self.ty().holds(Scalar::is_int))?;
        if T::IS_UNSIGNED {
            bits.try_into().ok()
        } else {
            Some(self.ty().elem().sign_extend(bits))
        }
    }

    /// A power of two that is sure to divide this integer or address, by what the parameters promise.
    pub fn known_factor(self) -> u32 {
        1 << low_zeros(self.builder(), self.id(), &mut { PATIENCE })
    }
}

fn low_zeros(builder: &Builder, value: Value, patience: &mut u32) -> u32 {
    let kernel = builder.kernel();
    let is_whole =
        |value| matches!(kernel.ty(value), Type::Ptr(_)) || kernel.ty(value).holds(Scalar::is_int);
    if *patience == 0 || !is_whole(value) {
        return 0;
    }
    *patience -= 1;
    let Some(inst) = kernel.def(value) else {
        return builder.promised_zeros(value).min(MOST_ZEROS);
    };
    let mut of = |value| low_zeros(builder, value, patience);
    let shift = |by| {
        kernel
            .constant(by)
            .map(|by| by as u32 % kernel.ty(value).elem().bits())
    };

    use Opcode::*;
    let zeros = match (inst.op, &inst.args[..], &inst.imms[..]) {
        (Const, [], &[number]) | (Lds, [], &[_, number]) => number.trailing_zeros(),
        (Add | Sub | Or | Xor | Smin | Smax | Umin | Umax | Offset, &[a, b], _)
        | (Select, &[_, a, b], _) => of(a).min(of(b)),
        (Mul, &[a, b], _) => of(a) + of(b),
        (And, &[a, b], _) => of(b).max(of(a)),
        (Shl, &[a, by], _) => of(a) + shift(by).unwrap_or(0),
        (Lshr | Ashr, &[a, by], _) => shift(by).map_or(0, |by| of(a).saturating_sub(by)),
        (Convert | ConvertUnsigned | FirstLane, &[a], _) => of(a),
        _ => 0,
    };
    zeros.min(MOST_ZEROS)
}
