//! Interval arithmetic in midpoint-radius form, for running error analysis.
//!
//! Each value is the exact result, in f64, and a radius that a right computation in finite
//! precision stays within. With `u` the unit roundoff of a type, a rounding to it gives:
//!
//! ```text
//! radius' = radius + MARGIN · u · (|value| + radius)
//! ```

mod arithmetic;
mod array;
mod functions;
mod matmul;
pub(crate) mod rows;

use rocke_arch::Scalar;
use rocke_kernels::BinaryOp;

pub use array::Array;
pub(crate) use matmul::matrix_accuracy;

/// Each rounding is allowed this many times its greatest error. That keeps the tolerance of a
/// matrix product, which adds independent errors in quadrature, about seven standard deviations
/// out.
const MARGIN: f64 = 3.0;
/// The greatest relative error of one rounding to f32.
const F32_UNIT_ROUNDOFF: f64 = f32::EPSILON as f64 / 2.0;
const F16_LEAST_NORMAL: f64 = 1.0 / 16384.0;
/// Fast hardware functions flush subnormal f32s, whose product with an operand stays below this.
const UNDERFLOW: f64 = 1e-35;
/// Bounds the relative error of the fast math that serves 16-bit results. `exp` near the end of its
/// range is the worst.
const FAST_MATH_ERROR: f64 = 1.0 / 32768.0;

/// The greatest finite value of the narrowest float type, f8e4m3fnuz.
const SMALLEST_FLOAT_MAX: f64 = 240.0;

/// An exact result, and how far from it a right computation in finite precision can land.
///
/// `+`, `-`, `*` and `/` each allow for one operation in f32. An `f64` operand is exact.
#[derive(Clone, Copy, Debug)]
pub struct Estimate {
    /// The exact result.
    pub value: f64,
    /// Infinite where anything is possible, NaN included.
    pub radius: f64,
}

/// Zero between equal infinities and between NaNs, and infinite between NaN and a number.
pub(crate) fn distance(a: f64, b: f64) -> f64 {
    match (a.is_nan(), b.is_nan()) {
        (false, false) if a != b => (a - b).abs(),
        (false, false) | (true, true) => 0.0,
        _ => f64::INFINITY,
    }
}

impl Estimate {
    /// A value with no tolerance.
    pub fn exact(value: f64) -> Self {
        Self { value, radius: 0.0 }
    }

    /// Whether any result would be right.
    pub fn is_undetermined(self) -> bool {
        self.radius == f64::INFINITY
    }

    /// Gives up on judging it, under a condition.
    pub fn undetermined_if(self, condition: bool) -> Self {
        if condition {
            Self {
                radius: f64::INFINITY,
                ..self
            }
        } else {
            self
        }
    }

    /// Adds to the tolerance of a finite value.
    pub fn widened(self, by: f64) -> Self {
        if self.value.is_finite() {
            Self {
                radius: self.radius + by,
                ..self
            }
        } else {
            self
        }
    }

    fn ends(self) -> [f64; 2] {
        [self.value - self.radius, self.value + self.radius]
    }

    fn may_be_zero(self) -> bool {
        self.radius > 0.0 && self.value.abs() <= self.radius
    }

    /// `value`, which might as well have been any of `others`.
    fn spanning(value: f64, others: impl IntoIterator<Item = f64>) -> Self {
        Self {
            value,
            radius: others
                .into_iter()
                .map(|other| distance(other, value))
                .fold(0.0, f64::max),
        }
    }

    /// For a result that is either exact or off by a whole step, which is more likely than a
    /// rounding error of that size.
    fn stepwise(self) -> Self {
        Self {
            radius: MARGIN * self.radius,
            ..self
        }
    }

    /// Allows for one rounding to `dtype`.
    pub fn rounded(self, dtype: Scalar) -> Self {
        let (unit_roundoff, least_normal) = match dtype {
            Scalar::F16 => (1.0 / 2048.0, F16_LEAST_NORMAL),
            Scalar::Bf16 => (1.0 / 256.0, 0.0),
            Scalar::F32 => (F32_UNIT_ROUNDOFF, 0.0),
            fp8 if fp8.is_fp8() => (fp8.epsilon() / 2.0, fp8.decode(1) / fp8.epsilon()),
            _ => return self,
        };
        if self.radius == 0.0 && dtype.round(self.value) == self.value {
            return self;
        }
        self.widened(
            MARGIN * unit_roundoff * (self.value.abs() + self.radius).max(least_normal) + UNDERFLOW,
        )
    }

    /// Allows for fast math, whose error is relative to `scale`. An exact result has none.
    pub(crate) fn approximated(self, scale: f64) -> Self {
        if self.radius == 0.0 {
            self
        } else {
            self.widened(FAST_MATH_ERROR * scale.abs())
        }
    }

    /// What is known once a device has stored `value` for it. Every user has that, fused or not.
    pub(crate) fn stored_as(self, value: f64) -> Self {
        if self.radius == 0.0 {
            self
        } else {
            Self::exact(value)
        }
    }

    /// The square root of what no rounding makes negative.
    pub(crate) fn root_of_non_negative(self) -> Self {
        let roots = self
            .ends()
            .map(|end| if end < 0.0 { 0.0 } else { end.sqrt() });
        Self::spanning(self.value.sqrt(), roots).rounded(Scalar::F32)
    }

    pub(crate) fn may_overflow(self, dtype: Scalar) -> bool {
        let greatest = self.value.abs() + self.radius;
        greatest > SMALLEST_FLOAT_MAX
            && self.value.is_finite()
            && !dtype.round(greatest).is_finite()
    }

    /// As an operand. One that is too large for its type is finite in a fused kernel and infinite
    /// otherwise.
    pub(crate) fn usable_as(self, dtype: Scalar) -> Self {
        self.undetermined_if(self.may_overflow(dtype))
    }

    /// One f32 operation inside a larger one.
    pub fn step(self, op: BinaryOp, other: Self) -> Self {
        self.binary(op, other)
            .rounded(Scalar::F32)
            .usable_as(Scalar::F32)
    }

    /// After a conversion.
    pub fn cast(self, dtype: Scalar) -> Self {
        if dtype == Scalar::Bool {
            return self.binary(BinaryOp::Ne, Self::exact(0.0));
        }
        match Self::spanning(
            dtype.round(self.value),
            self.ends().map(|end| dtype.round(end)),
        ) {
            certain if certain.radius == 0.0 && !self.is_undetermined() => certain,
            // Three of its roundings would be a fifth of the value, too much for a check to mean
            // anything.
            either if dtype.is_fp8() => either.undetermined_if(self.is_undetermined()),
            _ if dtype.is_float() && dtype != Scalar::F8E8M0 => self,
            truncated => truncated.stepwise(),
        }
    }

    /// The first where this is not zero, else the second.
    pub fn select(self, if_true: Self, if_false: Self) -> Self {
        let (chosen, other) = if self.value != 0.0 {
            (if_true, if_false)
        } else {
            (if_false, if_true)
        };
        if self.radius == 0.0 {
            return chosen;
        }
        let jump = Self::spanning(chosen.value, [other.value]).stepwise();
        Self {
            radius: jump.radius + chosen.radius.max(other.radius),
            ..chosen
        }
    }
}
