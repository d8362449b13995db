//! Rust's operators on values, with numbers on either side.

use std::ops;

use rocke_arch::Scalar;

use crate::typed::{Bits, Dynamic, Elem, Float, Int, Known, Number};
use crate::{Builder, Opcode, Type, Val};

/// A [`Val`] of `T`s, or a number that can stand for one.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot stand for a value of `{T}`",
    note = "nothing is converted unasked: use `.cast::<{T}>()`, or `.typed::<{T}>()` on a plain `Val`"
)]
pub trait Operand<'k, T = Dynamic>: Copy {
    /// The value to use where one of type `like` is expected.
    #[track_caller]
    fn into_val(self, builder: &'k Builder, like: Type) -> Val<'k, T>;

    /// Its value, if it is one of the host's integers.
    fn integer(self) -> Option<i128> {
        None
    }
}

impl Opcode {
    /// Whether its result depends on reading both of its integer operands as signed.
    pub(crate) fn reads_sign(self) -> bool {
        matches!(
            self,
            Opcode::Sdiv | Opcode::Srem | Opcode::Smin | Opcode::Smax
        )
    }
}

impl<T: Elem> Val<'_, T> {
    /// The op that does to `T`s what `signed` does to signed integers.
    pub(crate) fn int_op(signed: Opcode) -> Opcode {
        match signed {
            _ if !T::IS_UNSIGNED => signed,
            Opcode::Sdiv => Opcode::Udiv,
            Opcode::Srem => Opcode::Urem,
            Opcode::Smin => Opcode::Umin,
            Opcode::Smax => Opcode::Umax,
            Opcode::Ashr => Opcode::Lshr,
            _ => signed,
        }
    }
}

impl<'k, T: Elem> Operand<'k, T> for Val<'k, T> {
    fn into_val(self, _: &'k Builder, like: Type) -> Self {
        if self.ty().count() == 1 && like.count() > 1 {
            self.splat(like.count())
        } else {
            self
        }
    }
}

impl<'k, T: Known> Operand<'k> for Val<'k, T> {
    fn into_val(self, builder: &'k Builder, like: Type) -> Val<'k> {
        self.dynamic().into_val(builder, like)
    }
}

macro_rules! integer_operands {
    ($($int:ty)*) => {$(
        impl<'k, T: Elem> Operand<'k, T> for $int {
            fn into_val(self, builder: &'k Builder, like: Type) -> Val<'k, T> {
                let elem = like.elem();
                // A plain `Val` takes the low bits, so that one mask can serve whichever width is chosen.
                if T::SCALAR.is_some_and(Scalar::is_int) {
                    require_fit::<T>(builder, self.into(), elem.bits());
                }
                builder.bits(like, if elem.is_float() { elem.encode(self as f64) } else { self as u64 }).assume()
            }

            fn integer(self) -> Option<i128> {
                Some(self.into())
            }
        }
    )*};
}
integer_operands!(i8 i16 i32 i64 u8 u16 u32 u64);

/// A signed type also takes an unsigned number's bits, as in `byte & 0xf0`.
#[track_caller]
fn require_fit<T: Elem>(builder: &Builder, number: i128, bits: u32) {
    let least = if T::IS_UNSIGNED { 0 } else { -1 << (bits - 1) };
    builder.require((least..1 << bits).contains(&number), || {
        let letter = if T::IS_UNSIGNED { 'u' } else { 'i' };
        let fix = if T::IS_UNSIGNED && number < 0 {
            "signed"
        } else {
            "wider"
        };
        format!("{number} does not fit in {letter}{bits}: cast the value beside it to a {fix} type")
    });
}

impl<'k, T: Float> Operand<'k, T> for f64 {
    fn into_val(self, builder: &'k Builder, like: Type) -> Val<'k, T> {
        // Beside an integer it stays a float, so that the verifier reports the mix.
        let ty = if like.elem().is_float() {
            like
        } else {
            like.with_elem(Scalar::F32)
        };
        builder.bits(ty, ty.elem().encode(self)).assume()
    }
}

impl<'k, T: Float> Operand<'k, T> for f32 {
    fn into_val(self, builder: &'k Builder, like: Type) -> Val<'k, T> {
        f64::from(self).into_val(builder, like)
    }
}

/// On the left there is one type of integer and one of float, or Rust could not tell what `(2 * x).abs()` is.
macro_rules! operators {
    ($($trait:ident $method:ident $bound:ident $int:ident $(or $float:ident)?;)*) => {$(
        impl<'k, T: $bound, R: Operand<'k, T>> ops::$trait<R> for Val<'k, T> {
            type Output = Self;

            #[track_caller]
            fn $method(self, rhs: R) -> Self {
                self.binary($(if self.is_float() { Opcode::$float } else)? { Self::int_op(Opcode::$int) }, rhs)
            }
        }
        operators!($trait $method $int, u32 beside $bound $(, $float)?);
    )*};
    ($trait:ident $method:ident $int:ident, $number:ident beside $bound:ident, $float:ident) => {
        operators!($trait $method $int, $number beside $bound);
        operators!($trait $method $int, f64 beside Float);
    };
    ($trait:ident $method:ident $int:ident, $number:ident beside $bound:ident) => {
        impl<'k, T: $bound> ops::$trait<Val<'k, T>> for $number {
            type Output = Val<'k, T>;

            #[track_caller]
            fn $method(self, rhs: Val<'k, T>) -> Val<'k, T> {
                let op = Val::<T>::int_op(Opcode::$int);
                if op.reads_sign() || op == Opcode::Ashr {
                    rhs.require_signed(Operand::<T>::integer(self));
                }
                ops::$trait::$method(rhs.like(self), rhs)
            }
        }
    };
}

operators! {
    Add add Number Add or Fadd;
    Sub sub Number Sub or Fsub;
    Mul mul Number Mul or Fmul;
    Div div Number Sdiv or Fdiv;
    Rem rem Int Srem;
    BitAnd bitand Bits And;
    BitOr bitor Bits Or;
    BitXor bitxor Bits Xor;
    Shl shl Int Shl;
    Shr shr Int Ashr;
}

impl<T: Number> ops::Neg for Val<'_, T> {
    type Output = Self;

    #[track_caller]
    fn neg(self) -> Self {
        if self.is_float() {
            self.unary(Opcode::Fneg)
        } else {
            self.like(0) - self
        }
    }
}

impl<T: Bits> ops::Not for Val<'_, T> {
    type Output = Self;

    #[track_caller]
    fn not(self) -> Self {
        (self.dynamic() ^ -1).assume()
    }
}
