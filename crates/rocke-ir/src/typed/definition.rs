//! A kernel together with the Rust types of its parameters.

use std::marker::PhantomData;
use std::sync::Arc;

use half::{bf16, f16};
use rocke_arch::{Access, ParamKind, Scalar};

use super::{Known, Ptr, ReadOnly, Slice, Thread, Writable};
use crate::{Builder, Kernel, Val};

/// Defines a kernel from its name, its workgroup's shape and a closure, and gives a [`Definition`].
///
/// The closure takes a [`Thread`] and then up to 16 of the kernel's [`Parameter`]s. Their types are the one list from
/// which come the values inside, the kernel's signature and the arguments of its launch.
#[macro_export]
macro_rules! kernel {
    ($name:expr, $block:expr, |$k:ident $(, $param:ident: $ty:ty)+ $(,)?| $body:expr $(,)?) => {
        $crate::typed::Definition::<($($ty,)+)>::new(
            $name,
            $block,
            [$(stringify!($param)),+],
            |$k, ($($param,)+)| $body,
        )
    };
}

/// A kernel whose parameters are the tuple `P`. [`kernel!`](crate::kernel!) makes one. Clones are cheap.
pub struct Definition<P> {
    kernel: Arc<Kernel>,
    params: PhantomData<fn(P)>,
}

impl<P: Parameters> Definition<P> {
    /// Records what `body` does with parameters of these names.
    #[track_caller]
    pub fn new(
        name: &str,
        block: impl BlockShape,
        names: P::Names<'_>,
        body: impl for<'k> FnOnce(&'k Thread, P::Inside<'k>),
    ) -> Self {
        let k = Thread(Builder::new(name, block.sizes()));
        body(&k, P::declare(&k, names));
        Definition {
            kernel: k.0.finish().into(),
            params: PhantomData,
        }
    }

    /// The kernel, not yet verified.
    pub fn kernel(&self) -> &Arc<Kernel> {
        &self.kernel
    }
}

impl<P> Clone for Definition<P> {
    fn clone(&self) -> Self {
        Definition {
            kernel: self.kernel.clone(),
            params: PhantomData,
        }
    }
}

/// The threads of a workgroup: a number, or one for each of two or three axes.
pub trait BlockShape {
    /// The size along each axis.
    fn sizes(self) -> [u32; 3];
}

impl BlockShape for u32 {
    fn sizes(self) -> [u32; 3] {
        [self, 1, 1]
    }
}

impl BlockShape for [u32; 2] {
    fn sizes(self) -> [u32; 3] {
        [self[0], self[1], 1]
    }
}

impl BlockShape for [u32; 3] {
    fn sizes(self) -> [u32; 3] {
        self
    }
}

/// The type of a kernel's parameter.
///
/// | Written | Inside the kernel | At the launch |
/// |---|---|---|
/// | `f32`, `i32`, `u32` and the other numbers | [`Val`] | The number |
/// | `&[T]`, `&mut [T]` | [`Slice`] | `&Buffer<T>`, `&mut Buffer<T>` |
/// | `*const T`, `*mut T` | [`Ptr`] | The same |
/// | [`Aligned<P>`] | As for `P` | As for `P`, and its address is checked |
/// | [`MultipleOf<N>`] | `Val<i32>` | An `i32`, which is checked |
#[diagnostic::on_unimplemented(
    message = "a kernel cannot take `{Self}`",
    note = "it takes i8 to i64, u8 to u64, f16, bf16, f32 and f64, and slices of and pointers to them"
)]
pub trait Parameter {
    /// What the kernel's body gets.
    type Inside<'k>;

    /// Adds it to the signature. An address is promised to be a multiple of `align` bytes.
    fn declare<'k>(k: &'k Builder, name: &str, align: u32) -> Self::Inside<'k>;
}

/// A slice or pointer whose address is a multiple of 16 bytes, as the widest accesses need.
pub struct Aligned<P>(PhantomData<P>);

impl<P: Parameter> Parameter for Aligned<P> {
    type Inside<'k> = P::Inside<'k>;

    fn declare<'k>(k: &'k Builder, name: &str, _: u32) -> P::Inside<'k> {
        P::declare(k, name, 16)
    }
}

/// An `i32` that is a multiple of `N` and not negative, such as the length of rows that are read `N` at a time.
pub struct MultipleOf<const N: u32>;

impl<const N: u32> Parameter for MultipleOf<N> {
    type Inside<'k> = Val<'k, i32>;

    fn declare<'k>(k: &'k Builder, name: &str, _: u32) -> Val<'k, i32> {
        size(k, name, N, i32::MAX as u32)
    }
}

fn size<'k>(k: &'k Builder, name: &str, multiple_of: u32, most: u32) -> Val<'k, i32> {
    k.param(
        name,
        ParamKind::Scalar {
            ty: Scalar::I32,
            multiple_of,
            bounds: Some((0, most.into())),
        },
    )
    .assume()
}

macro_rules! numbers {
    ($($ty:ty)*) => {$(
        impl Parameter for $ty {
            type Inside<'k> = Val<'k, $ty>;

            fn declare<'k>(k: &'k Builder, name: &str, _: u32) -> Val<'k, $ty> {
                k.param(name, ParamKind::scalar(<$ty>::ELEM)).assume()
            }
        }
    )*};
}
numbers!(i8 i16 i32 i64 u8 u16 u32 u64 f16 bf16 f32 f64);

macro_rules! memory {
    ($pointer:ty, $slice:ty, $mark:ident, $access:ident) => {
        impl<T: Known> Parameter for $pointer {
            type Inside<'k> = Ptr<'k, T, $mark>;

            fn declare<'k>(k: &'k Builder, name: &str, align: u32) -> Self::Inside<'k> {
                let align = align.max(T::ELEM.bytes());
                Ptr::new(k.param(
                    name,
                    ParamKind::Pointer {
                        elem: T::TENSOR_ELEM,
                        access: Access::$access,
                        align,
                    },
                ))
            }
        }

        impl<T: Known> Parameter for $slice {
            type Inside<'k> = Slice<'k, T, $mark>;

            fn declare<'k>(k: &'k Builder, name: &str, align: u32) -> Self::Inside<'k> {
                let start = <$pointer>::declare(k, name, align);
                Slice {
                    start,
                    len: size(k, &format!("{name}__len"), 1, Slice::<T>::MAX_LEN),
                }
            }
        }
    };
}
memory!(*const T, &[T], ReadOnly, Read);
memory!(*mut T, &mut [T], Writable, ReadWrite);

/// A tuple of [`Parameter`]s.
pub trait Parameters {
    /// What the kernel's body gets.
    type Inside<'k>;
    /// An array with a name for each.
    type Names<'a>;

    /// Adds them to the signature.
    fn declare<'k>(k: &'k Builder, names: Self::Names<'_>) -> Self::Inside<'k>;
}

macro_rules! tuples {
    ($($ty:ident $name:ident),+) => {
        impl<$($ty: Parameter),+> Parameters for ($($ty,)+) {
            type Inside<'k> = ($($ty::Inside<'k>,)+);
            type Names<'a> = [&'a str; [$(stringify!($name)),+].len()];

            fn declare<'k>(builder: &'k Builder, [$($name),+]: Self::Names<'_>) -> Self::Inside<'k> {
                ($($ty::declare(builder, $name, 1),)+)
            }
        }
    };
}
crate::for_each_tuple!(tuples);
