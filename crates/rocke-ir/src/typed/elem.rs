//! The element types that a [`Val`](crate::Val) can name, by what may be done with them.

use half::{bf16, f16};
use rocke_arch::Scalar;

/// Stands for an element type that is chosen as the kernel is built. Every op takes it, and the verifier checks.
#[derive(Clone, Copy, Debug)]
pub enum Dynamic {}

/// An element type.
pub trait Elem: Copy + 'static {
    /// The IR's name for it, unless it is [`Dynamic`].
    const SCALAR: Option<Scalar>;
    /// What a comparison gives.
    type Bool: Truth;
}

/// An element type other than [`Dynamic`].
pub trait Known: Elem<Bool = bool> {
    /// The IR's name for it.
    const ELEM: Scalar;
}

/// An integer or a float.
pub trait Number: Elem {}

/// An integer. It has no sign: each op says how it reads it.
pub trait Int: Number + Bits {}

/// A float.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a float",
    note = "convert it with `.cast::<f32>()`"
)]
pub trait Float: Number {}

/// An integer or a truth value.
pub trait Bits: Elem {}

/// A truth value.
pub trait Truth: Bits {
    /// What a ballot gives.
    type Ballot: Int;
}

macro_rules! known {
    ($($ty:ident $scalar:ident $($class:ident)*;)*) => {$(
        impl Elem for $ty {
            const SCALAR: Option<Scalar> = Some(Scalar::$scalar);
            type Bool = bool;
        }

        impl Known for $ty {
            const ELEM: Scalar = Scalar::$scalar;
        }

        $(impl $class for $ty {})*
    )*};
}

known! {
    bool Bool Bits;
    i8 I8 Number Bits Int;
    i16 I16 Number Bits Int;
    i32 I32 Number Bits Int;
    i64 I64 Number Bits Int;
    f16 F16 Number Float;
    bf16 Bf16 Number Float;
    f32 F32 Number Float;
    f64 F64 Number Float;
}

impl Truth for bool {
    type Ballot = i64;
}

impl Elem for Dynamic {
    const SCALAR: Option<Scalar> = None;
    type Bool = Dynamic;
}

impl Truth for Dynamic {
    type Ballot = Dynamic;
}

impl Number for Dynamic {}
impl Int for Dynamic {}
impl Float for Dynamic {}
impl Bits for Dynamic {}
