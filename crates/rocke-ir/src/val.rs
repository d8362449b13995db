//! The handle that kernel authors compute with.

use std::marker::PhantomData;

use rocke_arch::Scalar;

use crate::typed::{Dynamic, Elem, Float, Int, Known, Number, Truth};
use crate::{Builder, FloatCond, IntCond, Opcode, Operand, Type, Value};

/// A scalar or a vector in the kernel that is being built, whose elements are of type `T`.
///
/// Rust checks a `Val<f32>` or a `Val<i32>`. A plain `Val` has a type that is known only as the kernel is built,
/// which may also be a pointer or a buffer, and the verifier checks it. The length of a vector is always of that kind.
///
/// Operators and methods pick their op by the type, and mean what they do in Rust, with wrapping
/// arithmetic. So `>>` keeps the sign of a `Val<i32>` and fills a `Val<u32>` with zeros. A plain
/// `Val` is signed, and has [`lshr`](Self::lshr), [`udiv`](Self::udiv) and their like for the rest.
///
/// A number takes the type of the value beside it, which must be able to hold it, and a scalar is
/// repeated to match a vector. Every op remembers the line that wrote it.
#[derive(Clone, Copy)]
pub struct Val<'k, T = Dynamic> {
    builder: &'k Builder,
    id: Value,
    ty: Type,
    elem: PhantomData<T>,
}

macro_rules! unary {
    ($($method:ident $op:ident),*) => {$(
        #[doc = concat!("[`Opcode::", stringify!($op), "`].")]
        #[track_caller]
        pub fn $method(self) -> Self {
            self.unary(Opcode::$op)
        }
    )*};
}

macro_rules! binary {
    ($($method:ident $op:ident),*) => {$(
        #[doc = concat!("[`Opcode::", stringify!($op), "`].")]
        #[track_caller]
        pub fn $method(self, rhs: impl Operand<'k, T>) -> Self {
            self.binary(Opcode::$op, rhs)
        }
    )*};
}

macro_rules! comparisons {
    ($($(#[doc = $doc:literal])+ $method:ident $signed:ident $unsigned:ident $float:ident $swap:literal;)*) => {$(
        $(#[doc = $doc])+
        #[track_caller]
        pub fn $method(self, rhs: impl Operand<'k, T>) -> Val<'k, T::Bool> {
            let int = if T::IS_UNSIGNED { IntCond::$unsigned } else { IntCond::$signed };
            self.compare(rhs, int, FloatCond::$float, $swap)
        }
    )*};
}

impl<'k> Val<'k> {
    pub(crate) fn new(builder: &'k Builder, id: Value, ty: Type) -> Val<'k> {
        Val {
            builder,
            id,
            ty,
            elem: PhantomData,
        }
    }

    /// The same value, for Rust to check from here on. The verifier reports it if its elements are not `T`s.
    #[track_caller]
    pub fn typed<T: Elem>(self) -> Val<'k, T> {
        if let Some(elem) = T::SCALAR {
            let holds = self.ty.holds(|found| found == elem);
            self.builder.require(holds, || {
                format!("this value is {}, but is taken for {elem}", self.ty)
            });
        }
        self.assume()
    }
}

impl<'k, T: Known> From<Val<'k, T>> for Val<'k> {
    fn from(value: Val<'k, T>) -> Self {
        value.dynamic()
    }
}

/// Types, vectors and lanes.
impl<'k, T: Elem> Val<'k, T> {
    /// The builder that it belongs to.
    pub fn builder(self) -> &'k Builder {
        self.builder
    }

    /// Its type.
    pub fn ty(self) -> Type {
        self.ty
    }

    /// The same value, for the verifier to check from here on. An unsigned one becomes signed.
    pub fn dynamic(self) -> Val<'k> {
        self.assume()
    }

    pub(crate) fn id(self) -> Value {
        self.id
    }

    pub(crate) fn assume<U>(self) -> Val<'k, U> {
        Val {
            builder: self.builder,
            id: self.id,
            ty: self.ty,
            elem: PhantomData,
        }
    }

    pub(crate) fn is_float(self) -> bool {
        self.ty.holds(Scalar::is_float)
    }

    #[track_caller]
    fn build<U>(self, op: Opcode, imms: &[u64], args: &[Val<'k>], ty: Type) -> Val<'k, U> {
        self.builder.op(op, imms, args, ty).assume()
    }

    /// `operand` as a value of this one's type.
    #[track_caller]
    pub fn like(self, operand: impl Operand<'k, T>) -> Self {
        operand.into_val(self.builder, self.ty)
    }

    #[track_caller]
    fn matched(self, rhs: impl Operand<'k, T>) -> [Val<'k>; 2] {
        let rhs = self.like(rhs);
        [rhs.like(self).dynamic(), rhs.dynamic()]
    }

    /// Beside an `i8`, 200 will do as a pattern of bits. An op that reads the sign would take it for -56.
    #[track_caller]
    pub(crate) fn require_signed(self, number: Option<i128>) {
        let elem = self.ty.elem();
        if let Some(number) = number.filter(|_| elem.is_int()) {
            let read = elem.sign_extend(elem.truncate(number as u64));
            self.builder.require(number == read.into(), || {
                format!("this reads {elem} as signed, so {number} would be {read}: use an unsigned op or a wider type")
            });
        }
    }

    /// Any op of one operand whose result has the same type.
    #[track_caller]
    pub fn unary(self, op: Opcode) -> Self {
        self.build(op, &[], &[self.dynamic()], self.ty)
    }

    /// Any op of two operands whose result has their type.
    #[track_caller]
    pub fn binary(self, op: Opcode, rhs: impl Operand<'k, T>) -> Self {
        if op.reads_sign() {
            self.require_signed(rhs.integer());
        }
        let args = self.matched(rhs);
        self.build(op, &[], &args, args[0].ty)
    }

    /// The same numbers as `U`s, by the rules of Rust's `as`: [`Opcode::Convert`].
    #[track_caller]
    pub fn cast<U: Known>(self) -> Val<'k, U> {
        // An integer is extended by its own sign, and a float saturates at the limits of `U`.
        if U::IS_UNSIGNED && self.is_float() {
            self.to_unsigned(U::ELEM).assume()
        } else {
            self.to(U::ELEM).assume()
        }
    }

    /// The same bits as `U`s, however many that makes.
    #[track_caller]
    pub fn reinterpret<U: Known>(self) -> Val<'k, U> {
        self.bitcast(U::ELEM).assume()
    }

    /// The same numbers in another element type: [`Opcode::Convert`].
    #[track_caller]
    pub fn to(self, elem: Scalar) -> Val<'k> {
        let op = if T::IS_UNSIGNED {
            Opcode::ConvertUnsigned
        } else {
            Opcode::Convert
        };
        self.converted(op, self.ty.with_elem(elem))
    }

    /// Like [`to`](Self::to), with integers unsigned.
    #[track_caller]
    pub fn to_unsigned(self, elem: Scalar) -> Val<'k> {
        self.converted(Opcode::ConvertUnsigned, self.ty.with_elem(elem))
    }

    /// The same bits as elements of another type, however many that makes.
    #[track_caller]
    pub fn bitcast(self, elem: Scalar) -> Val<'k> {
        self.converted(
            Opcode::Bitcast,
            Type::Data(elem, self.ty.bytes().div_ceil(elem.bytes())),
        )
    }

    #[track_caller]
    fn converted<U>(self, op: Opcode, ty: Type) -> Val<'k, U> {
        if ty == self.ty {
            self.assume()
        } else {
            self.build(op, &[], &[self.dynamic()], ty)
        }
    }

    /// This scalar, `len` times.
    #[track_caller]
    pub fn splat(self, len: u32) -> Self {
        self.converted(Opcode::Splat, self.ty.with_count(len))
    }

    /// `len` elements from `start`.
    #[track_caller]
    pub fn slice(self, start: u32, len: u32) -> Self {
        self.build(
            Opcode::Slice,
            &[start.into()],
            &[self.dynamic()],
            self.ty.with_count(len),
        )
    }

    /// One element.
    #[track_caller]
    pub fn at(self, index: u32) -> Self {
        self.slice(index, 1)
    }

    /// This value in another lane.
    #[track_caller]
    pub fn shuffle(self, lane: impl Operand<'k>) -> Self {
        self.build(
            Opcode::Shuffle,
            &[],
            &[self.dynamic(), lane.into_val(self.builder, Type::I32)],
            self.ty,
        )
    }

    /// This value in the lane `lane_id ^ mask`.
    #[track_caller]
    pub fn shuffle_xor(self, mask: u32) -> Self {
        self.build(
            Opcode::ShuffleXor,
            &[mask.into()],
            &[self.dynamic()],
            self.ty,
        )
    }

    unary!(first_lane FirstLane);
}

/// Integers and floats.
impl<'k, T: Number> Val<'k, T> {
    /// The lesser. For floats it is NaN if either is.
    #[track_caller]
    pub fn min(self, rhs: impl Operand<'k, T>) -> Self {
        let op = if self.is_float() {
            Opcode::Fmin
        } else {
            Self::int_op(Opcode::Smin)
        };
        self.binary(op, rhs)
    }

    /// The greater. For floats it is NaN if either is.
    #[track_caller]
    pub fn max(self, rhs: impl Operand<'k, T>) -> Self {
        let op = if self.is_float() {
            Opcode::Fmax
        } else {
            Self::int_op(Opcode::Smax)
        };
        self.binary(op, rhs)
    }

    // The conditions for signed integers, unsigned ones and floats, and whether the operands swap.
    comparisons! {
        /// Whether they are equal.
        eq Eq Eq Eq false;
        /// Whether they differ.
        ne Ne Ne Ne false;
        /// Whether this is less.
        lt Slt Ult Lt false;
        /// Whether this is less or equal.
        le Sle Ule Le false;
        /// Whether this is greater.
        gt Slt Ult Lt true;
        /// Whether this is greater or equal.
        ge Sle Ule Le true;
        /// Whether this is less, reading integers as unsigned.
        ult Ult Ult Lt false;
    }

    #[track_caller]
    fn compare(
        self,
        rhs: impl Operand<'k, T>,
        int: IntCond,
        float: FloatCond,
        swap: bool,
    ) -> Val<'k, T::Bool> {
        if matches!(int, IntCond::Slt | IntCond::Sle) {
            self.require_signed(rhs.integer());
        }
        let [a, b] = self.matched(rhs);
        let args = if swap { [b, a] } else { [a, b] };
        let ty = a.ty.with_elem(Scalar::Bool);
        if self.is_float() {
            self.build(Opcode::Fcmp, &[float as u64], &args, ty)
        } else {
            self.build(Opcode::Icmp, &[int as u64], &args, ty)
        }
    }
}

/// Integers.
impl<'k, T: Int> Val<'k, T> {
    unary!(popcount Popcount, clz Clz);
    binary!(mul_hi MulHi, udiv Udiv, urem Urem, umin Umin, umax Umax, lshr Lshr, ashr Ashr);
}

/// Floats.
impl<'k, T: Float> Val<'k, T> {
    unary! {
        abs Fabs, sqrt Sqrt, floor Floor, ceil Ceil, trunc Trunc, round Round, rsqrt Rsqrt, exp Exp, exp2 Exp2,
        expm1 Expm1, log Log, log2 Log2, log1p Log1p, tanh Tanh, erf Erf, sin Sin, cos Cos, fast_recip FastRecip,
        fast_rsqrt FastRsqrt, fast_exp2 FastExp2
    }
    binary!(min_num FminNum, max_num FmaxNum, copysign CopySign, pow Pow);

    /// Whether either is NaN.
    #[track_caller]
    pub fn unordered(self, rhs: impl Operand<'k, T>) -> Val<'k, T::Bool> {
        let args = self.matched(rhs);
        self.build(
            Opcode::Fcmp,
            &[FloatCond::Unordered as u64],
            &args,
            args[0].ty.with_elem(Scalar::Bool),
        )
    }

    /// `self * b + c`, rounded once.
    #[track_caller]
    pub fn fma(self, b: impl Operand<'k, T>, c: impl Operand<'k, T>) -> Self {
        let [a, b] = self.matched(b);
        let c = c.into_val(self.builder, a.ty).dynamic();
        self.build(Opcode::Fma, &[], &[c.like(a), c.like(b), c], c.ty)
    }

    /// The polynomial in `self` with these coefficients, highest power first.
    #[track_caller]
    pub fn polynomial(self, coefficients: &[f64]) -> Self {
        let mut sum = self.like(coefficients.first().copied().unwrap_or(0.0));
        for &coefficient in coefficients.iter().skip(1) {
            sum = sum.fma(self, coefficient);
        }
        sum
    }
}

/// Truth values.
impl<'k, T: Truth> Val<'k, T> {
    /// `then` where this is true, else `otherwise`.
    #[track_caller]
    pub fn select<U: Elem>(self, then: Val<'k, U>, otherwise: impl Operand<'k, U>) -> Val<'k, U> {
        let [then, otherwise] =
            Operand::<U>::into_val(then, self.builder, self.ty).matched(otherwise);
        self.build(
            Opcode::Select,
            &[],
            &[self.dynamic(), then, otherwise],
            then.ty,
        )
    }

    /// A bit for each active lane in which this is true.
    #[track_caller]
    pub fn ballot(self) -> Val<'k, T::Ballot> {
        self.build(Opcode::Ballot, &[], &[self.dynamic()], Type::I64)
    }
}
