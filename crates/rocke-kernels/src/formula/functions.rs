//! The functions of a formula, at each [`Accuracy`].
//!
//! The hardware's `2^x` and `1 / x` flush subnormals. A logarithm or a quotient further on would
//! turn such a zero into an infinity, so each formula here either keeps its operands in range, or
//! was asked to flush.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, LOG2_E};

use rocke_ir::Val;

use super::{Accuracy, UnaryOp};

pub(super) fn unary(op: UnaryOp, x: Val<'_>, accuracy: Accuracy) -> Val<'_> {
    let is_full = accuracy == Accuracy::Full;
    match op {
        UnaryOp::Neg => -x,
        UnaryOp::Abs => x.abs(),
        UnaryOp::Reciprocal => x.like(1.0) / x,
        UnaryOp::Sqrt => x.sqrt(),
        UnaryOp::Rsqrt => x.rsqrt(),
        UnaryOp::Exp if is_full => x.exp(),
        UnaryOp::Exp => fast_exp(x, accuracy),
        UnaryOp::Exp2 if accuracy == Accuracy::Flushing => x.fast_exp2(),
        // Squaring a root, as `fast_exp` does, would make 1.9999999 of `2^1`.
        UnaryOp::Exp2 => x.exp2(),
        UnaryOp::Expm1 => x.expm1(),
        UnaryOp::Log => x.log(),
        UnaryOp::Log2 => x.log2(),
        UnaryOp::Log1p => x.log1p(),
        UnaryOp::Sin => x.sin(),
        UnaryOp::Cos => x.cos(),
        UnaryOp::Tanh => x.tanh(),
        UnaryOp::Erf => x.erf(),
        UnaryOp::Sigmoid => sigmoid(x, accuracy),
        UnaryOp::Silu => x * sigmoid(x, accuracy),
        UnaryOp::Relu => x.lt(0.0).select(x.like(0.0), x),
        UnaryOp::Gelu if is_full => (x * 0.5) * ((x * FRAC_1_SQRT_2).erf() + 1.0),
        UnaryOp::Gelu => x * fast_normal_cdf(x),
        UnaryOp::GeluTanh => {
            // (1 + tanh(u)) / 2 is the sigmoid of 2u, here in base 2. PyTorch's is zero long before
            // this flushes.
            let scale = -2.0 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2 * LOG2_E;
            x * ((x * (x * x).fma(scale * 0.044715, scale)).fast_exp2() + 1.0).fast_recip()
        }
        UnaryOp::Floor => x.floor(),
        UnaryOp::Ceil => x.ceil(),
        UnaryOp::Trunc => x.trunc(),
        UnaryOp::Round => x.round(),
    }
}

/// `e^x`. As the square of `e^(x / 2)` it reaches the subnormals, since products do not flush.
fn fast_exp(x: Val<'_>, accuracy: Accuracy) -> Val<'_> {
    if accuracy == Accuracy::Flushing {
        return (x * LOG2_E).fast_exp2();
    }
    let root = (x * (LOG2_E / 2.0)).fast_exp2();
    root * root
}

/// `1 / (1 + e^-x)`. The reciprocal of a quarter of that sum is normal wherever the sum is finite.
fn sigmoid(x: Val<'_>, accuracy: Accuracy) -> Val<'_> {
    let quarter_sum = match accuracy {
        Accuracy::Flushing => return ((x * -LOG2_E).fast_exp2() + 1.0).fast_recip(),
        Accuracy::Fast => x.fma(-LOG2_E, -2.0).fast_exp2() + 0.25,
        Accuracy::Full => (-x).exp().fma(0.25, 0.25),
    };
    quarter_sum.fast_recip() * 0.25
}

/// `a / b = (a s) * (1 / (b s))`, where the power of two `s` brings a tiny or a huge `b` within the
/// reciprocal's range.
pub(super) fn fast_div<'k>(a: Val<'k>, b: Val<'k>) -> Val<'k> {
    // Where `a s` overflows or underflows, so does the quotient.
    let [tiny, huge] = [-96, 96].map(|exponent| 2f64.powi(exponent));
    let [down, up] = [-32, 32].map(|exponent| b.like(2f64.powi(exponent)));
    let scale = b
        .abs()
        .lt(tiny)
        .select(up, b.abs().gt(huge).select(down, 1.0));
    (a * scale) * (b * scale).fast_recip()
}

/// A power that needs no logarithm: PyTorch's own short cuts, and small whole exponents, which must
/// keep `3^4` at 81.
pub(super) fn constant_power(x: Val<'_>, exponent: f32) -> Val<'_> {
    match exponent {
        0.5 => x.sqrt(),
        -0.5 => x.rsqrt(),
        -1.0 => x.like(1.0) / x,
        -2.0 => x.like(1.0) / (x * x),
        1.0..=8.0 if exponent.fract() == 0.0 => by_squaring(x, exponent as u32),
        _ => x.pow(exponent),
    }
}

fn by_squaring(x: Val<'_>, exponent: u32) -> Val<'_> {
    match exponent {
        1 => x,
        _ if exponent.is_multiple_of(2) => by_squaring(x * x, exponent / 2),
        _ => by_squaring(x, exponent - 1) * x,
    }
}

/// The standard normal distribution function, within 3e-6.
fn fast_normal_cdf(x: Val<'_>) -> Val<'_> {
    // A minimax fit of log2 of the tail beyond |x|. It falls for every |x|, so it needs no clamp.
    const LOG2_TAIL: [f64; 6] = [
        -4.34025424e-4,
        6.97190547e-3,
        -5.18816039e-2,
        -0.459654182,
        -1.15102375,
        -1.0,
    ];
    let tail = x.abs().polynomial(&LOG2_TAIL).fast_exp2();
    x.lt(0.0).select(tail, x.like(1.0) - tail)
}
