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
                    let signed_or_unsigned = -(1i128 << (elem.bits() - 1))..1 << elem.bits();
                    builder.require(signed_or_unsigned.contains(&self.into()), || {
                        format!("{self} does not fit in {elem}: cast the value beside it to a wider type")
                    });
                }
                builder.bits(like, if elem.is_float() { elem.encode(self as f64) } else { self as u64 }).assume()
            }

            fn integer(self) -> Option<i128> {
                Some(self.into())
            }
        }
    )*};
}
integer_operands!(i32 u32 i64 u64);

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
                self.binary($(if self.is_float() { Opcode::$float } else)? { Opcode::$int }, rhs)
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
                if Opcode::$int.reads_sign() || Opcode::$int == Opcode::Ashr {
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
        self ^ -1
    }
}
