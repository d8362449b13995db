//! Pointwise functions of estimates.
//!
//! The radius of `f(x)` has two parts. The operand's error is propagated by evaluating `f` at the
//! ends of its interval. Then the error of the device's own `f` is added, in ulp of f32.

use std::f64::consts::{FRAC_2_PI, SQRT_2};

use rocke_kernels::{BinaryOp, UnaryOp};

use super::{Estimate, UNDERFLOW};

/// Every function of one value is within this many ulp, given an exact argument.
const FUNCTION_ULPS: f64 = 8.0;
const DIVISION_ULPS: f64 = 4.0;
/// The absolute error of `sin` and `cos` from range reduction, in ulp of 1.
const RANGE_REDUCTION_ULPS: f64 = 1e-4;
/// Past this magnitude `exp` has overflowed or vanished, so its error stops growing.
const MAX_EXP_ARGUMENT: f64 = 128.0;
/// Likewise for the binary exponent of a power.
const MAX_POWER_EXPONENT: f64 = 256.0;
/// The coefficient of `x³` in GELU's tanh approximation.
const GELU_CUBIC: f64 = 0.044715;

impl Estimate {
    /// A function of it, before any rounding.
    pub fn unary(self, op: UnaryOp) -> Self {
        use UnaryOp::*;
        let x = self.value;
        let value = apply_unary(op, self.value);
        let result = match op {
            _ if self.radius == 0.0 => Self::exact(value),
            Sin | Cos if x.is_finite() => Self {
                value,
                radius: self.radius.min(2.0),
            },
            _ => Self::spanning(value, self.ends().map(|end| apply_unary(op, end))),
        }
        .undetermined_if(self.is_undetermined() || (op == Reciprocal && self.may_be_zero()));

        // In units of f32's epsilon. Those that scale their argument before an `exp2` round it too,
        // and so lose more as it grows.
        let own_error = match op {
            Neg | Abs | Relu => return result,
            Floor | Ceil | Trunc | Round => return result.stepwise(),
            _ if x.is_infinite() && value == 0.0 => return result,
            Sigmoid | Silu => (FUNCTION_ULPS + 2.0 * x.abs().min(MAX_EXP_ARGUMENT)) * value.abs(),
            Gelu | GeluTanh => FUNCTION_ULPS * x.abs(),
            Sin | Cos => FUNCTION_ULPS * value.abs() + RANGE_REDUCTION_ULPS,
            _ => FUNCTION_ULPS * value.abs(),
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
            Div => DIVISION_ULPS,
            Pow => FUNCTION_ULPS + 4.0 * libm::log2(value.abs()).abs().min(MAX_POWER_EXPONENT),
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
            0.5 * x * (1.0 + libm::tanh(FRAC_2_PI.sqrt() * (x + GELU_CUBIC * x * x * x)))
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
