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
    /// Whether it is one of `u8` to `u64`. The IR's integers have no sign, so this picks the ops.
    const IS_UNSIGNED: bool = false;
    /// What a comparison gives.
    type Bool: Truth;
}

/// An element type other than [`Dynamic`].
pub trait Known: Elem<Bool = bool> {
    /// The IR's name for it, which is `i32` for `u32` too.
    const ELEM: Scalar;
    /// The type of a tensor of it, as a pointer parameter declares. Only for `u8` does it differ.
    const TENSOR_ELEM: Scalar = match Self::ELEM {
        Scalar::I8 if Self::IS_UNSIGNED => Scalar::U8,
        elem => elem,
    };
}

/// An integer or a float.
pub trait Number: Elem {}

/// An integer, signed or not.
pub trait Int: Number + Bits {}

/// `i8` or `u8`.
pub trait Byte: Int {}

/// `f16` or `bf16`.
pub trait Half: Float {}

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
    (unsigned: $is_unsigned:literal; $($ty:ident $scalar:ident $($class:ident)*;)*) => {$(
        impl Elem for $ty {
            const SCALAR: Option<Scalar> = Some(Scalar::$scalar);
            const IS_UNSIGNED: bool = $is_unsigned;
            type Bool = bool;
        }

        impl Known for $ty {
            const ELEM: Scalar = Scalar::$scalar;
        }

        $(impl $class for $ty {})*
    )*};
}

known! {
    unsigned: true;
    u8 I8 Number Bits Int Byte;
    u16 I16 Number Bits Int;
    u32 I32 Number Bits Int;
    u64 I64 Number Bits Int;
}

known! {
    unsigned: false;
    bool Bool Bits;
    i8 I8 Number Bits Int Byte;
    i16 I16 Number Bits Int;
    i32 I32 Number Bits Int;
    i64 I64 Number Bits Int;
    f16 F16 Number Float Half;
    bf16 Bf16 Number Float Half;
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
impl Byte for Dynamic {}
impl Float for Dynamic {}
impl Half for Dynamic {}
impl Bits for Dynamic {}
