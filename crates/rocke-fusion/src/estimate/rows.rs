//! Reductions, softmax and norms of rows of estimates.

use rocke_arch::Scalar;
use rocke_kernels::BinaryOp::{Add, Div, Maximum, Minimum, Mul, Sub};
use rocke_kernels::{ReduceOp, UnaryOp};

use super::{Estimate, F32_UNIT_ROUNDOFF, MARGIN};

/// A long row is shared among at least this many partial sums.
const PARTIAL_SUMS: f64 = 256.0;

/// What f32 additions can do to a sum of `count` terms whose magnitudes add up to `magnitude`.
///
/// ```text
/// u · (MARGIN · (1 + log₂ count) · magnitude + chain / 2 · |sum|)
/// ```
///
/// The first part covers rounding errors that mostly cancel. The second covers a `chain` of
/// additions into one accumulator that all round the same way, as they do when the terms are alike.
pub(super) fn accumulation_error(count: usize, chain: f64, magnitude: f64, sum: f64) -> f64 {
    F32_UNIT_ROUNDOFF
        * (MARGIN * (1.0 + libm::log2(count.max(1) as f64)) * magnitude + chain / 2.0 * sum.abs())
}

impl Estimate {
    /// A row's elements, combined in f32 and in any order.
    pub fn reduce(op: ReduceOp, row: &[Self]) -> Self {
        let pick = |op, identity| {
            row.iter()
                .fold(Self::exact(identity), |best, &x| best.binary(op, x))
        };
        match op {
            ReduceOp::Sum => sum(row.iter().copied()),
            ReduceOp::Prod => product(row),
            ReduceOp::Max => pick(Maximum, f64::NEG_INFINITY),
            ReduceOp::Min => pick(Minimum, f64::INFINITY),
        }
    }

    /// The softmax of a row: `exp(x − max) / Σ exp(x − max)`.
    pub fn softmax(row: &[Self]) -> Vec<Self> {
        let shifted = minus(row, row_max(row));
        let row_sum = sum_of_exp(&shifted);
        let probability = |x: &Self| x.unary(UnaryOp::Exp).step(Div, row_sum);
        shifted.iter().map(probability).collect()
    }

    /// `log Σ exp(x)`, as `max + log Σ exp(x − max)`.
    pub fn log_sum_exp(row: &[Self]) -> Self {
        // Shifting by an infinite maximum would give NaN.
        let shift = Some(row_max(row))
            .filter(|max| max.value.is_finite())
            .unwrap_or(Self::exact(0.0));
        sum_of_exp(&minus(row, shift))
            .unary(UnaryOp::Log)
            .step(Add, shift)
    }
}

fn sum(terms: impl Iterator<Item = Estimate>) -> Estimate {
    let mut total = Estimate::exact(0.0);
    let mut magnitude = 0.0;
    let mut count = 0;
    for term in terms {
        rocke_arch::host::checkpoint_at(count, 1);
        total = Estimate {
            value: total.value + term.value,
            radius: total.radius + term.radius,
        };
        magnitude += if term.value.is_finite() {
            term.value.abs()
        } else {
            0.0
        };
        count += 1;
    }
    total
        .widened(accumulation_error(
            count,
            count as f64 / PARTIAL_SUMS,
            magnitude,
            total.value,
        ))
        .undetermined_if(magnitude > f32::MAX.into())
}

fn product(row: &[Estimate]) -> Estimate {
    let total = row.iter().fold(Estimate::exact(1.0), |total, &factor| {
        total.step(Mul, factor)
    });
    // In another order, the large factors might overflow before the small ones are met.
    let growth: f64 = row
        .iter()
        .map(|it| it.value.abs().max(1.0))
        .filter(|it| it.is_finite())
        .product();
    total
        .widened(growth * f64::from(f32::MIN_POSITIVE))
        .undetermined_if(growth > f32::MAX.into())
}

/// `Σ terms / (n − correction)`.
pub(crate) fn mean(terms: impl ExactSizeIterator<Item = Estimate>, correction: f64) -> Estimate {
    let count = (terms.len() as f64 - correction).max(0.0);
    sum(terms).step(Div, Estimate::exact(count))
}

fn mean_square(row: &[Estimate], correction: f64) -> Estimate {
    mean(row.iter().map(|&x| x.step(Mul, x)), correction)
}

fn minus(row: &[Estimate], shift: Estimate) -> Vec<Estimate> {
    row.iter().map(|x| x.step(Sub, shift)).collect()
}

/// `x − mean(x)`, by the corrected two-pass algorithm.
fn centre(row: &[Estimate]) -> Vec<Estimate> {
    // A second pass corrects the mean, so only the deviations' sum has rounding errors, however far
    // the row is from zero.
    let pivot = Estimate::exact(mean(row.iter().copied(), 0.0).value);
    let shift = mean(row.iter().map(|x| x.step(Sub, pivot)), 0.0);
    minus(row, pivot.step(Add, shift))
}

/// The greatest value, taken as exact: a softmax is the same whatever its row is shifted by.
fn row_max(row: &[Estimate]) -> Estimate {
    Estimate::exact(Estimate::reduce(ReduceOp::Max, row).value)
}

fn sum_of_exp(row: &[Estimate]) -> Estimate {
    sum(row.iter().map(|x| x.unary(UnaryOp::Exp)))
}

/// `Σ (x − mean)² / (n − correction)`.
pub(crate) fn variance(row: &[Estimate], correction: f64) -> Estimate {
    mean_square(&centre(row), correction)
}

/// The root of the [`variance`]. Kernels scale the deviations by a power of two, so that their
/// squares stay in range, and so does this.
pub(crate) fn standard_deviation(row: &[Estimate], correction: f64) -> Estimate {
    let largest = row.iter().map(|x| x.value.abs()).fold(0.0, f64::max);
    let scale = if largest.is_normal() {
        libm::exp2(libm::log2(largest).floor())
    } else {
        1.0
    };
    let shrink = |x: &Estimate| Estimate {
        value: x.value / scale,
        radius: x.radius / scale,
    };
    let scaled: Vec<_> = row.iter().map(shrink).collect();
    variance(&scaled, correction)
        .root_of_non_negative()
        .binary(Mul, Estimate::exact(scale))
}

/// `(x − max) − log Σ exp(x − max)`.
pub(crate) fn log_softmax(row: &[Estimate]) -> Vec<Estimate> {
    let shifted = minus(row, row_max(row));
    minus(&shifted, sum_of_exp(&shifted).unary(UnaryOp::Log))
}

/// `x / √(mean(x²) + eps)`.
pub(crate) fn rms_norm(row: &[Estimate], eps: f64) -> Vec<Estimate> {
    let scale = mean_square(row, 0.0)
        .step(Add, Estimate::exact(Scalar::F32.round(eps)))
        .unary(UnaryOp::Rsqrt);
    row.iter().map(|x| x.step(Mul, scale)).collect()
}

/// The [`rms_norm`] of `x − mean(x)`, for a result of `dtype`.
pub(crate) fn layer_norm(row: &[Estimate], eps: f64, dtype: Scalar) -> Vec<Estimate> {
    let centred = match dtype {
        Scalar::F32 => centre(row),
        // A 16-bit norm need not correct its mean.
        _ => minus(row, mean(row.iter().copied(), 0.0)),
    };
    rms_norm(&centred, eps)
}
