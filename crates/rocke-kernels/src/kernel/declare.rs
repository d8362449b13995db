//! A kernel's parameters.

use std::ops::RangeInclusive;

use rocke_arch::{Access, ParamKind, Scalar};
use rocke_ir::typed::{Known, Mutability, Ptr, Slice};
use rocke_ir::{Builder, Val};
use rocke_tile::{BAD_INDEX_WORD, Divisor};

use super::{Arg, KernelDef};

/// What a kernel assumes about a size. Each launch is checked against it.
#[derive(Clone, Debug)]
pub struct Promise {
    multiple_of: u32,
    range: Option<RangeInclusive<i64>>,
}

impl Promise {
    /// Only that it is not negative.
    pub const ANY: Promise = Promise::multiple_of(1);

    /// That it is also a multiple of `factor`.
    pub const fn multiple_of(factor: u32) -> Promise {
        Promise {
            multiple_of: factor,
            range: None,
        }
    }

    /// And that it lies in `range`.
    #[must_use]
    pub fn within(self, range: RangeInclusive<i64>) -> Promise {
        Promise {
            range: Some(range),
            ..self
        }
    }
}

/// Takes the parameters of a [`KernelDef`], each with the way to its value in the launch's `A`.
///
/// A name that is declared again gives the same parameter.
pub struct Declare<'a, 'k, A> {
    k: &'k Builder,
    index_type: Scalar,
    mode: Mode<'a, 'k, A>,
    declared: Vec<(String, Val<'k>)>,
}

enum Mode<'a, 'k, A> {
    /// Adds each to the builder's signature.
    Signature,
    /// Takes each from these, for a kernel that is part of another.
    Given(std::slice::Iter<'a, Val<'k>>),
    /// Works out each one's value. Nothing is built.
    Bind(&'a A, &'a mut Vec<Arg>),
}

/// The kernel's parameters in `k`: new ones, or else the `given` values.
pub(super) fn params<'k, K: KernelDef>(
    kernel: &K,
    k: &'k Builder,
    given: Option<&[Val<'k>]>,
) -> K::Params<'k> {
    let mode = given.map_or(Mode::Signature, |values| Mode::Given(values.iter()));
    kernel.declare(&mut Declare {
        k,
        index_type: kernel.index_type(),
        mode,
        declared: Vec::new(),
    })
}

pub(super) fn bind<K: KernelDef>(kernel: &K, args: &K::Args) -> Vec<Arg> {
    let k = &Builder::new("", [1; 3]);
    let mut bound = Vec::new();
    let mode = Mode::Bind(args, &mut bound);
    kernel.declare(&mut Declare {
        k,
        index_type: kernel.index_type(),
        mode,
        declared: Vec::new(),
    });
    bound
}

impl<'k, A> Declare<'_, 'k, A> {
    /// Any parameter. The other methods all come down to this.
    pub fn param(
        &mut self,
        name: impl Into<String>,
        kind: ParamKind,
        value: impl FnOnce(&A) -> Arg,
    ) -> Val<'k> {
        let name = name.into();
        if let Some(&(_, known)) = self.declared.iter().find(|(known, _)| *known == name) {
            return known;
        }
        let param = match &mut self.mode {
            Mode::Signature => self.k.param(&name, kind),
            Mode::Given(values) => *values.next().expect("a part is given all its parameters"),
            Mode::Bind(args, bound) => {
                bound.push(value(args));
                self.declared
                    .first()
                    .map_or_else(|| self.k.bits(Scalar::I32, 0), |&(_, any)| any)
            }
        };
        self.declared.push((name, param));
        param
    }

    /// A pointer that is aligned to its elements.
    pub fn pointer(
        &mut self,
        name: &str,
        elem: Scalar,
        access: Access,
        tensor: impl FnOnce(&A) -> Arg,
    ) -> Val<'k> {
        self.param(name, ParamKind::pointer(elem, access), tensor)
    }

    /// A typed slice of `len` elements, which starts at a multiple of `align` bytes. A
    /// [`TensorView`](rocke_tile::TensorView) gives it a shape.
    pub fn slice<T: Known, M: Mutability>(
        &mut self,
        name: &str,
        align: u32,
        tensor: Arg,
        len: impl FnOnce(&A) -> u64,
    ) -> Slice<'k, T, M> {
        let access = if M::IS_WRITABLE {
            Access::ReadWrite
        } else {
            Access::Read
        };
        let kind = ParamKind::Pointer {
            elem: T::TENSOR_ELEM,
            access,
            align: align.max(T::ELEM.bytes()),
        };
        let start = self.param(name, kind, |_| tensor);
        let fits = Promise::ANY.within(0..=Slice::<T>::MAX_LEN.into());
        let len = self.integer(format!("{name}_len"), Scalar::I32, fits, len);
        Ptr::new(start).slice(len.typed::<i32>())
    }

    /// An f32.
    pub fn f32(&mut self, name: impl Into<String>, value: impl FnOnce(&A) -> f32) -> Val<'k> {
        self.param(name, ParamKind::scalar(Scalar::F32), |args| {
            Arg::F32(value(args))
        })
    }

    /// A count, of the kernel's [index type](KernelDef::index_type).
    pub fn size(&mut self, name: impl Into<String>, value: impl FnOnce(&A) -> u64) -> Val<'k> {
        self.size_with(name, Promise::ANY, value)
    }

    /// The same, with a promise.
    pub fn size_with(
        &mut self,
        name: impl Into<String>,
        promise: Promise,
        value: impl FnOnce(&A) -> u64,
    ) -> Val<'k> {
        self.integer(name, self.index_type, promise, value)
    }

    /// A size that the kernel divides by.
    pub fn divisor(&mut self, name: &str, value: impl Fn(&A) -> u64) -> Divisor<'k> {
        let ty = self.index_type;
        let kind = ParamKind::scalar(ty);
        let magic = |args: &A| integer_arg(ty, Divisor::magic(value(args), ty.bits()));
        let shift = |args: &A| integer_arg(ty, Divisor::shift(value(args)).into());
        Divisor {
            value: self.size(name, &value),
            magic: self.param(format!("{name}_magic"), kind, magic),
            shift: self.param(format!("{name}_shift"), kind, shift),
        }
    }

    /// Where to [report](rocke_tile::report_bad_index) a bad index.
    pub fn bad_index_word(&mut self) -> Val<'k> {
        self.param("bad_index", BAD_INDEX_WORD, |_| Arg::BadIndexWord)
    }

    /// An i32 or an i64 that is not negative.
    pub(crate) fn integer(
        &mut self,
        name: impl Into<String>,
        ty: Scalar,
        promise: Promise,
        value: impl FnOnce(&A) -> u64,
    ) -> Val<'k> {
        let greatest = (ty.truncate(u64::MAX) >> 1) as i64;
        let bounds = promise.range.unwrap_or(0..=greatest).into_inner();
        let kind = ParamKind::Scalar {
            ty,
            multiple_of: promise.multiple_of,
            bounds: Some(bounds),
        };
        // A value that is too large becomes one that the launch refuses, and does not wrap.
        let checked = |value: u64| {
            if value <= greatest as u64 {
                value
            } else {
                u64::MAX
            }
        };
        self.param(name, kind, |args| integer_arg(ty, checked(value(args))))
    }
}

fn integer_arg(ty: Scalar, value: u64) -> Arg {
    if ty == Scalar::I64 {
        Arg::I64(value as i64)
    } else {
        Arg::I32(value as i32)
    }
}
