//! Numbers that carry their own tolerance.

mod array;
mod matmul;
pub(crate) mod rows;

use std::f64::consts::{FRAC_2_PI, SQRT_2};

use rocke_arch::Scalar;
use rocke_kernels::{BinaryOp, UnaryOp};

pub use array::Array;
pub(crate) use matmul::matrix_accuracy;

/// Each rounding is allowed this many times its greatest error. That keeps the tolerance of a matrix product,
/// which adds independent errors in quadrature, about seven standard deviations out.
pub(crate) const MARGIN: f64 = 3.0;
/// The greatest relative error of one rounding to f32.
pub(crate) const F32_ROUNDING: f64 = f32::EPSILON as f64 / 2.0;
pub(crate) const F16_LEAST_NORMAL: f64 = 1.0 / 16384.0;
/// Fast hardware functions flush subnormal f32s, whose product with an operand stays below this.
const UNDERFLOW: f64 = 1e-35;
/// Bounds the relative error of the formulas that serve 16-bit results. `exp` near the end of its range is the worst.
const CHEAPER_FORMULA: f64 = 1.0 / 32768.0;

/// An exact result, and how far from it a right computation in finite precision can land.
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

    /// For a result that is either exact or off by a whole step, which is more likely than a rounding error of
    /// that size.
    fn stepwise(self) -> Self {
        Self {
            radius: MARGIN * self.radius,
            ..self
        }
    }

    /// Allows for one rounding to `dtype`.
    pub fn rounded(self, dtype: Scalar) -> Self {
        let (rounding, least_normal) = match dtype {
            Scalar::F16 => (1.0 / 2048.0, F16_LEAST_NORMAL),
            Scalar::Bf16 => (1.0 / 256.0, 0.0),
            Scalar::F32 => (F32_ROUNDING, 0.0),
            fp8 if fp8.is_fp8() => (fp8.epsilon() / 2.0, fp8.decode(1) / fp8.epsilon()),
            _ => return self,
        };
        if self.radius == 0.0 && dtype.round(self.value) == self.value {
            return self;
        }
        self.widened(
            MARGIN * rounding * (self.value.abs() + self.radius).max(least_normal) + UNDERFLOW,
        )
    }

    /// Allows for a cheaper formula, whose error is a share of `scale`. An exact result has none.
    pub(crate) fn approximated(self, scale: f64) -> Self {
        if self.radius == 0.0 {
            self
        } else {
            self.widened(CHEAPER_FORMULA * scale.abs())
        }
    }

    /// What is known once a device has stored `value` for it. Every reader has that, fused or not.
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
        greatest > 240.0 && self.value.is_finite() && !dtype.round(greatest).is_finite()
    }

    /// As an operand. One that is too large for its type is finite in a fused kernel and infinite otherwise.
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
            // Three of its roundings would be a fifth of the value, too much for a check to mean anything.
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

    /// A function of it, before any rounding.
    pub fn unary(self, op: UnaryOp) -> Self {
        use UnaryOp::*;
        let (x, value) = (self.value, apply_unary(op, self.value));
        let result = match op {
            _ if self.radius == 0.0 => Self::exact(value),
            Sin | Cos if x.is_finite() => Self {
                value,
                radius: self.radius.min(2.0),
            },
            _ => Self::spanning(value, self.ends().map(|end| apply_unary(op, end))),
        }
        .undetermined_if(self.is_undetermined() || (op == Reciprocal && self.may_be_zero()));

        // In units of f32's epsilon. Every function is within 8 ulp, and some also round their argument.
        let own_error = match op {
            Neg | Abs | Relu => return result,
            Floor | Ceil | Trunc | Round => return result.stepwise(),
            _ if x.is_infinite() && value == 0.0 => return result,
            Sigmoid | Silu => (8.0 + 2.0 * x.abs().min(128.0)) * value.abs(),
            Gelu | GeluTanh => 8.0 * x.abs(),
            Sin | Cos => 8.0 * value.abs() + 1e-4,
            _ => 8.0 * value.abs(),
        };
        let is_subnormal = x != 0.0 && x.abs() < f32::MIN_POSITIVE.into();
        result
            .widened(own_error * f64::from(f32::EPSILON) + UNDERFLOW)
            .undetermined_if(is_subnormal && matches!(op, Reciprocal | Rsqrt))
    }

    /// A function of two, before any rounding.
    pub fn binary(self, op: BinaryOp, other: Self) -> Self {
        use BinaryOp::*;
        let value = apply_binary(op, self.value, other.value);
        let result = if self.radius + other.radius == 0.0 {
            Self::exact(value)
        } else if matches!(op, Eq | Ne) {
            let may_meet = (self.value - other.value).abs() <= self.radius + other.radius;
            Self {
                value,
                radius: may_meet.into(),
            }
        } else {
            // Between the corners these are monotonic, apart from what a power does at zero.
            let zero = (op == Pow && self.may_be_zero()).then_some(0.0);
            let corners = self
                .ends()
                .into_iter()
                .chain(zero)
                .flat_map(|a| other.ends().map(|b| (a, b)));
            Self::spanning(value, corners.map(|(a, b)| apply_binary(op, a, b)))
        }
        .undetermined_if(
            self.is_undetermined() || other.is_undetermined() || (op == Div && other.may_be_zero()),
        );

        let ulps = match op {
            Add | Sub | Mul | Maximum | Minimum => return result,
            Eq | Ne | Lt | Le | Gt | Ge => return result.stepwise(),
            Div => 4.0,
            Pow => 8.0 + 4.0 * libm::log2(value.abs()).abs().min(256.0),
        };
        result.widened(ulps * f64::from(f32::EPSILON) * value.abs() + UNDERFLOW)
    }
}

fn apply_unary(op: UnaryOp, x: f64) -> f64 {
    match op {
        UnaryOp::Neg => -x,
        UnaryOp::Abs => x.abs(),
        UnaryOp::Reciprocal => 1.0 / x,
        UnaryOp::Sqrt => x.sqrt(),
        UnaryOp::Rsqrt => 1.0 / x.sqrt(),
        UnaryOp::Exp => libm::exp(x),
        UnaryOp::Exp2 => libm::exp2(x),
        UnaryOp::Expm1 => libm::expm1(x),
        UnaryOp::Log => libm::log(x),
        UnaryOp::Log2 => libm::log2(x),
        UnaryOp::Log1p => libm::log1p(x),
        UnaryOp::Sin => libm::sin(x),
        UnaryOp::Cos => libm::cos(x),
        UnaryOp::Tanh => libm::tanh(x),
        UnaryOp::Erf => libm::erf(x),
        UnaryOp::Sigmoid => 1.0 / (1.0 + libm::exp(-x)),
        UnaryOp::Silu => x / (1.0 + libm::exp(-x)),
        UnaryOp::Relu => apply_binary(BinaryOp::Maximum, x, 0.0),
        UnaryOp::Gelu => 0.5 * x * libm::erfc(-x / SQRT_2),
        UnaryOp::GeluTanh => {
            0.5 * x * (1.0 + libm::tanh(FRAC_2_PI.sqrt() * (x + 0.044715 * x * x * x)))
        }
        UnaryOp::Floor => x.floor(),
        UnaryOp::Ceil => x.ceil(),
        UnaryOp::Trunc => x.trunc(),
        UnaryOp::Round => x.round_ties_even(),
    }
}

fn apply_binary(op: BinaryOp, a: f64, b: f64) -> f64 {
    match op {
        BinaryOp::Add => a + b,
        BinaryOp::Sub => a - b,
        BinaryOp::Mul => a * b,
        BinaryOp::Div => a / b,
        BinaryOp::Pow => libm::pow(a, b),
        BinaryOp::Maximum | BinaryOp::Minimum if a.is_nan() || b.is_nan() => f64::NAN,
        BinaryOp::Maximum => a.max(b),
        BinaryOp::Minimum => a.min(b),
        BinaryOp::Eq => (a == b).into(),
        BinaryOp::Ne => (a != b).into(),
        BinaryOp::Lt => (a < b).into(),
        BinaryOp::Le => (a <= b).into(),
        BinaryOp::Gt => (a > b).into(),
        BinaryOp::Ge => (a >= b).into(),
    }
}
