//! The handle that kernel authors compute with.

use std::ops;

use rocke_arch::Scalar;

use crate::{AtomicOp, Builder, CacheHint, FloatCond, IntCond, Opcode, Ordering, Scope, Type, Value};

/// A value in the kernel that is being built.
///
/// Operators and methods pick the integer or the float op by its type, and read integers as signed unless their
/// name says otherwise; `>>` fills with zeros. A number on the right takes the left's type, and a scalar on
/// either side is repeated to match a vector. Every op remembers the line that wrote it.
#[derive(Clone, Copy)]
pub struct Val<'k> {
    builder: &'k Builder,
    id: Value,
    ty: Type,
}

/// A [`Val`], or a number that can stand for one.
pub trait Operand<'k>: Copy {
    /// The value to use where one of type `like` is expected.
    #[track_caller]
    fn into_val(self, builder: &'k Builder, like: Type) -> Val<'k>;
}

impl<'k> Operand<'k> for Val<'k> {
    fn into_val(self, _: &'k Builder, like: Type) -> Val<'k> {
        if self.ty.count() == 1 && like.count() > 1 { self.splat(like.count()) } else { self }
    }
}

macro_rules! integer_operands {
    ($($int:ty)*) => {$(
        impl<'k> Operand<'k> for $int {
            fn into_val(self, builder: &'k Builder, like: Type) -> Val<'k> {
                let elem = like.elem();
                builder.bits(like, if elem.is_float() { elem.encode(self as f64) } else { self as u64 })
            }
        }
    )*};
}
integer_operands!(i32 u32 i64 u64);

impl<'k> Operand<'k> for f64 {
    fn into_val(self, builder: &'k Builder, like: Type) -> Val<'k> {
        // Beside an integer it stays a float, so that the verifier reports the mix.
        let ty = if like.elem().is_float() { like } else { like.with_elem(Scalar::F32) };
        builder.bits(ty, ty.elem().encode(self))
    }
}

impl<'k> Operand<'k> for f32 {
    fn into_val(self, builder: &'k Builder, like: Type) -> Val<'k> {
        f64::from(self).into_val(builder, like)
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $int:ident $float:ident;)*) => {$(
        impl<'k, R: Operand<'k>> ops::$trait<R> for Val<'k> {
            type Output = Val<'k>;

            #[track_caller]
            fn $method(self, rhs: R) -> Val<'k> {
                self.binary(if self.is_float() { Opcode::$float } else { Opcode::$int }, rhs)
            }
        }
    )*};
}

operators! {
    Add add Add Fadd;
    Sub sub Sub Fsub;
    Mul mul Mul Fmul;
    Div div Sdiv Fdiv;
    Rem rem Srem Srem;
    BitAnd bitand And And;
    BitOr bitor Or Or;
    BitXor bitxor Xor Xor;
    Shl shl Shl Shl;
    Shr shr Lshr Lshr;
}

impl<'k> ops::Neg for Val<'k> {
    type Output = Val<'k>;

    #[track_caller]
    fn neg(self) -> Val<'k> {
        if self.is_float() { self.unary(Opcode::Fneg) } else { self.like(0) - self }
    }
}

impl<'k> ops::Not for Val<'k> {
    type Output = Val<'k>;

    #[track_caller]
    fn not(self) -> Val<'k> {
        self ^ -1
    }
}

macro_rules! methods {
    (unary: $($unary:ident $op:ident),*; binary: $($binary:ident $int:ident $float:ident),*;) => {
        $(
            #[doc = concat!("[`Opcode::", stringify!($op), "`].")]
            #[track_caller]
            pub fn $unary(self) -> Val<'k> {
                self.unary(Opcode::$op)
            }
        )*
        $(
            #[doc = concat!("[`Opcode::", stringify!($int), "`], or for floats [`Opcode::", stringify!($float), "`].")]
            #[track_caller]
            pub fn $binary(self, rhs: impl Operand<'k>) -> Val<'k> {
                self.binary(if self.is_float() { Opcode::$float } else { Opcode::$int }, rhs)
            }
        )*
    };
    ($($binary:ident $op:ident),*) => {$(
        #[doc = concat!("[`Opcode::", stringify!($op), "`].")]
        #[track_caller]
        pub fn $binary(self, rhs: impl Operand<'k>) -> Val<'k> {
            self.binary(Opcode::$op, rhs)
        }
    )*};
}

macro_rules! comparisons {
    ($($(#[doc = $doc:literal])+ $method:ident $int:ident $float:ident $swap:literal;)*) => {$(
        $(#[doc = $doc])+
        #[track_caller]
        pub fn $method(self, rhs: impl Operand<'k>) -> Val<'k> {
            let [a, b] = self.matched(rhs);
            let (op, cond) =
                if self.is_float() { (Opcode::Fcmp, FloatCond::$float as u64) } else { (Opcode::Icmp, IntCond::$int as u64) };
            self.builder.op(op, &[cond], &if $swap { [b, a] } else { [a, b] }, a.ty.with_elem(Scalar::Bool))
        }
    )*};
}

/// Arithmetic.
impl<'k> Val<'k> {
    pub(crate) fn new(builder: &'k Builder, id: Value, ty: Type) -> Val<'k> {
        Val { builder, id, ty }
    }

    pub(crate) fn id(self) -> Value {
        self.id
    }

    /// The builder that it belongs to.
    pub fn builder(self) -> &'k Builder {
        self.builder
    }

    /// Its type.
    pub fn ty(self) -> Type {
        self.ty
    }

    fn is_float(self) -> bool {
        self.ty.holds(Scalar::is_float)
    }

    /// `operand` as a value of this one's type.
    #[track_caller]
    pub fn like(self, operand: impl Operand<'k>) -> Val<'k> {
        operand.into_val(self.builder, self.ty)
    }

    #[track_caller]
    fn matched(self, rhs: impl Operand<'k>) -> [Val<'k>; 2] {
        let rhs = self.like(rhs);
        [rhs.like(self), rhs]
    }

    /// Any op of one operand whose result has the same type.
    #[track_caller]
    pub fn unary(self, op: Opcode) -> Val<'k> {
        self.builder.op(op, &[], &[self], self.ty)
    }

    /// Any op of two operands whose result has their type.
    #[track_caller]
    pub fn binary(self, op: Opcode, rhs: impl Operand<'k>) -> Val<'k> {
        let args = self.matched(rhs);
        self.builder.op(op, &[], &args, args[0].ty)
    }

    methods! {
        unary: abs Fabs, sqrt Sqrt, floor Floor, ceil Ceil, trunc Trunc, round Round, rsqrt Rsqrt, exp Exp, exp2 Exp2,
            expm1 Expm1, log Log, log2 Log2, log1p Log1p, tanh Tanh, erf Erf, sin Sin, cos Cos, fast_recip FastRecip,
            fast_rsqrt FastRsqrt, fast_exp2 FastExp2, popcount Popcount, clz Clz, first_lane FirstLane;
        binary: min Smin Fmin, max Smax Fmax;
    }

    methods! {
        mul_hi MulHi, udiv Udiv, urem Urem, umin Umin, umax Umax, ashr Ashr, min_num FminNum, max_num FmaxNum,
        copysign CopySign, pow Pow
    }

    comparisons! {
        /// Whether they are equal.
        eq Eq Eq false;
        /// Whether they differ.
        ne Ne Ne false;
        /// Whether this is less.
        lt Slt Lt false;
        /// Whether this is less or equal.
        le Sle Le false;
        /// Whether this is greater.
        gt Slt Lt true;
        /// Whether this is greater or equal.
        ge Sle Le true;
        /// Whether this is less, reading integers as unsigned.
        ult Ult Lt false;
    }

    /// Whether either float is NaN.
    #[track_caller]
    pub fn unordered(self, rhs: impl Operand<'k>) -> Val<'k> {
        let args = self.matched(rhs);
        self.builder.op(
            Opcode::Fcmp,
            &[FloatCond::Unordered as u64],
            &args,
            args[0].ty.with_elem(Scalar::Bool),
        )
    }

    /// `self * b + c`, rounded once.
    #[track_caller]
    pub fn fma(self, b: impl Operand<'k>, c: impl Operand<'k>) -> Val<'k> {
        let [a, b] = self.matched(b);
        let c = a.like(c);
        self.builder.op(Opcode::Fma, &[], &[c.like(a), c.like(b), c], c.ty)
    }

    /// The polynomial in `self` with these coefficients, highest power first.
    #[track_caller]
    pub fn polynomial(self, coefficients: &[f64]) -> Val<'k> {
        let mut sum = self.like(coefficients.first().copied().unwrap_or(0.0));
        for &coefficient in coefficients.iter().skip(1) {
            sum = sum.fma(self, coefficient);
        }
        sum
    }

    /// `then` where this is true, else `otherwise`.
    #[track_caller]
    pub fn select(self, then: Val<'k>, otherwise: impl Operand<'k>) -> Val<'k> {
        let [then, otherwise] = self.like(then).matched(otherwise);
        self.builder.op(Opcode::Select, &[], &[self, then, otherwise], then.ty)
    }

    /// The same numbers in another element type: [`Opcode::Convert`].
    #[track_caller]
    pub fn to(self, elem: Scalar) -> Val<'k> {
        self.converted(Opcode::Convert, self.ty.with_elem(elem))
    }

    /// Like [`to`](Self::to), with integers unsigned.
    #[track_caller]
    pub fn to_unsigned(self, elem: Scalar) -> Val<'k> {
        self.converted(Opcode::ConvertUnsigned, self.ty.with_elem(elem))
    }

    /// The same bits as elements of another type, however many that makes.
    #[track_caller]
    pub fn bitcast(self, elem: Scalar) -> Val<'k> {
        self.converted(Opcode::Bitcast, Type::Data(elem, self.ty.bytes().div_ceil(elem.bytes())))
    }

    #[track_caller]
    fn converted(self, op: Opcode, ty: Type) -> Val<'k> {
        if ty == self.ty { self } else { self.builder.op(op, &[], &[self], ty) }
    }
}

/// Vectors and lanes.
impl<'k> Val<'k> {
    /// This scalar, `len` times.
    #[track_caller]
    pub fn splat(self, len: u32) -> Val<'k> {
        self.converted(Opcode::Splat, self.ty.with_count(len))
    }

    /// `len` elements from `start`.
    #[track_caller]
    pub fn slice(self, start: u32, len: u32) -> Val<'k> {
        self.builder.op(Opcode::Slice, &[start.into()], &[self], self.ty.with_count(len))
    }

    /// One element.
    #[track_caller]
    pub fn at(self, index: u32) -> Val<'k> {
        self.slice(index, 1)
    }

    /// This value in another lane.
    #[track_caller]
    pub fn shuffle(self, lane: impl Operand<'k>) -> Val<'k> {
        self.builder.op(Opcode::Shuffle, &[], &[self, lane.into_val(self.builder, Type::I32)], self.ty)
    }

    /// This value in the lane `lane_id ^ mask`.
    #[track_caller]
    pub fn shuffle_xor(self, mask: u32) -> Val<'k> {
        self.builder.op(Opcode::ShuffleXor, &[mask.into()], &[self], self.ty)
    }

    /// A bit for each active lane in which this is true.
    #[track_caller]
    pub fn ballot(self) -> Val<'k> {
        self.builder.op(Opcode::Ballot, &[], &[self], Type::I64)
    }
}

/// Pointers and buffers.
impl<'k> Val<'k> {
    /// This pointer, moved by `bytes`.
    #[track_caller]
    pub fn offset(self, bytes: impl Operand<'k>) -> Val<'k> {
        let bytes = bytes.into_val(self.builder, self.ty.elem().into());
        self.builder.op(Opcode::Offset, &[], &[self, bytes], self.ty)
    }

    /// The address of `self[index]`, for any unsigned index.
    #[track_caller]
    pub fn element(self, elem: Scalar, index: Val<'k>) -> Val<'k> {
        let index = if index.is_float() { index } else { index.to_unsigned(self.ty.elem()) };
        self.offset(index * elem.bytes())
    }

    /// Reads a value that is aligned to its size.
    #[track_caller]
    pub fn load(self, ty: impl Into<Type>) -> Val<'k> {
        let ty = ty.into();
        self.load_with(ty, natural_align(ty), CacheHint::Cached)
    }

    /// Reads a value at a multiple of `align` bytes.
    #[track_caller]
    pub fn load_with(self, ty: Type, align: u32, hint: CacheHint) -> Val<'k> {
        self.builder.op(Opcode::Load, &[align.into(), hint as u64], &[self], ty)
    }

    /// Writes a value that is aligned to its size.
    #[track_caller]
    pub fn store(self, value: Val<'k>) {
        self.store_with(value, natural_align(value.ty), CacheHint::Cached);
    }

    /// Writes a value at a multiple of `align` bytes.
    #[track_caller]
    pub fn store_with(self, value: Val<'k>, align: u32, hint: CacheHint) {
        self.builder.effect(Opcode::Store, &[align.into(), hint as u64], &[self, value]);
    }

    /// Updates memory in one step, and gives what was there.
    #[track_caller]
    pub fn atomic(self, op: AtomicOp, value: Val<'k>, ordering: Ordering, scope: Scope) -> Val<'k> {
        self.builder.op(Opcode::Atomic, &[op as u64, ordering as u64, scope as u64], &[self, value], value.ty)
    }

    /// Stores `new` if memory holds `expected`, and gives what was there.
    #[track_caller]
    pub fn compare_swap(self, expected: Val<'k>, new: Val<'k>, ordering: Ordering, scope: Scope) -> Val<'k> {
        self.builder.op(Opcode::CompareSwap, &[ordering as u64, scope as u64], &[self, expected, new], new.ty)
    }

    /// The buffer of `bytes` at this pointer.
    #[track_caller]
    pub fn buffer(self, bytes: impl Operand<'k>) -> Val<'k> {
        self.builder.op(Opcode::Buffer, &[], &[self, bytes.into_val(self.builder, Type::I32)], Type::Buffer)
    }

    /// Reads this buffer at a multiple of `align` bytes, or gives zeros past its end.
    #[track_caller]
    pub fn buffer_load(self, offset: Val<'k>, ty: Type, align: u32) -> Val<'k> {
        self.buffer_load_with(offset, ty, align, CacheHint::Cached)
    }

    /// [`buffer_load`](Self::buffer_load), with a hint for the caches.
    #[track_caller]
    pub fn buffer_load_with(self, offset: Val<'k>, ty: Type, align: u32, hint: CacheHint) -> Val<'k> {
        self.builder.op(Opcode::BufferLoad, &[align.into(), hint as u64], &[self, offset], ty)
    }

    /// Writes this buffer at a multiple of `align` bytes, or does nothing past its end.
    #[track_caller]
    pub fn buffer_store(self, offset: Val<'k>, value: Val<'k>, align: u32) {
        self.buffer_store_with(offset, value, align, CacheHint::Cached);
    }

    /// [`buffer_store`](Self::buffer_store), with a hint for the caches.
    #[track_caller]
    pub fn buffer_store_with(self, offset: Val<'k>, value: Val<'k>, align: u32, hint: CacheHint) {
        self.builder.effect(Opcode::BufferStore, &[align.into(), hint as u64], &[self, offset, value]);
    }
}

fn natural_align(ty: Type) -> u32 {
    ty.bytes().min(16).next_power_of_two()
}
