//! Means, variances and norms of rows.
//!
//! A sum in f32 can leave the mean of equal values a few ulp off, and a norm then blows that
//! residue up to ±1. So deviations come from the corrected two-pass algorithm (Chan, Golub and
//! LeVeque), whose second pass also measures how far off the first mean was:
//!
//! ```text
//! pivot = sum(x) / n       d = x - pivot       shift = sum(d) / n
//! mean = pivot + shift     sum((x - mean)²) = sum(d²) - sum(d) * shift
//! ```
//!
//! 16-bit values need no correction, since f32 adds thousands of equal ones exactly. A 16-bit
//! result of such values takes their first mean, and only [snaps](Fuser::snapped) it to their type.
//!
//! Each result keeps the reduced axes, with size one.

use rocke_arch::Scalar;
use rocke_kernels::BinaryOp::{Add, Div, Gt, Le, Lt, Minimum, Mul, Sub};
use rocke_kernels::{Accuracy, ReduceOp, SUM_NOISE, Term, UnaryOp};

use super::{OPMATH, Rows};
use crate::graph::{Affine, Norm};
use crate::schedule::RuntimeScalar;
use crate::schedule::fuse::{Fuser, Lazy};
use crate::schedule::precision::{Precision, is_16_bit};

/// A row whose largest magnitude is below 2 to this power is scaled up, or its squares could
/// underflow.
const TINY_EXPONENT: i32 = -32;
/// One whose largest is above 2 to this power is scaled down, or their sum could overflow.
const HUGE_EXPONENT: i32 = 48;
/// Either is scaled by 2 to this power.
const RESCALE_EXPONENT: i32 = 80;

struct Moments {
    mean: Lazy,
    /// The sum of the squared deviations from it.
    squares: Lazy,
}

impl Fuser {
    pub(super) fn mean(&mut self, rows: Rows<'_>, precision: Precision) -> Lazy {
        let sum = self.reduce(ReduceOp::Sum, rows.x, rows.dims, OPMATH);
        let count = self.degrees_of_freedom(rows, 0.0);
        if !is_16_bit(precision.dtype) || precision.absorbs_error {
            return self.binary(Div, &sum, &count, precision.dtype);
        }
        let mean = self.binary_f32(Div, &sum, &count);
        self.snapped(&mean, rows, precision.dtype, precision.dtype)
    }

    /// The `mean` of rows of the 16-bit type `narrow`, rounded to that where only noise tells the
    /// two apart. So the mean of equal values is exact, and any other keeps its f32 precision.
    fn snapped(&mut self, mean: &Lazy, rows: Rows<'_>, narrow: Scalar, dtype: Scalar) -> Lazy {
        let rounded = self.pointwise(&mean.shape, OPMATH, [mean], |[x]| Term::Round(narrow, x));
        let change = self.binary_f32(Sub, &rounded, mean);
        let change = self.unary(UnaryOp::Abs, &change, OPMATH);
        let magnitude = self.unary(UnaryOp::Abs, mean, OPMATH);
        let relative_noise = self.scalar(RuntimeScalar::MeanNoise {
            length: rows.length(),
            dtype: narrow,
        });
        let noise = self.binary_f32(Mul, &magnitude, &relative_noise);
        let is_noise = self.binary_f32(Le, &change, &noise);
        self.select(&is_noise, &rounded, mean, dtype)
    }

    /// `Σ (x - mean)² / (n - correction)`.
    pub(super) fn variance(
        &mut self,
        rows: Rows<'_>,
        correction: f64,
        precision: Precision,
    ) -> Lazy {
        let Moments { squares, .. } = self.moments(rows, None, precision.accuracy);
        let count = self.degrees_of_freedom(rows, correction);
        self.binary(Div, &squares, &count, precision.dtype)
    }

    /// `√variance(x · s) / s`, where the scale `s` keeps the squares in range.
    pub(super) fn standard_deviation(
        &mut self,
        rows: Rows<'_>,
        correction: f64,
        precision: Precision,
    ) -> Lazy {
        // No square of an f16 leaves f32's range.
        let scale = (rows.x.dtype != Scalar::F16).then(|| self.scale_for_squares(rows));
        let Moments { squares, .. } = self.moments(rows, scale.as_ref(), precision.accuracy);
        let count = self.degrees_of_freedom(rows, correction);
        let variance = self.binary_f32(Div, &squares, &count);
        let Some(scale) = scale else {
            return self.unary(UnaryOp::Sqrt, &variance, precision.dtype);
        };
        let scaled = self.unary(UnaryOp::Sqrt, &variance, OPMATH);
        // The scale is a power of two, so this is exact.
        self.pointwise(
            &scaled.shape,
            precision.dtype,
            [&scaled, &scale],
            |[a, b]| Term::FastDiv(a, b),
        )
    }

    /// `(x - mean) / sqrt(variance + eps) * weight + bias`. RMSNorm takes the mean as zero.
    pub(super) fn norm(
        &mut self,
        norm: Norm,
        x: &Lazy,
        affine: &[&Lazy],
        precision: Precision,
    ) -> Lazy {
        let dims: Vec<_> = (x.shape.len() - norm.axes..x.shape.len()).collect();
        let rows = Rows { x, dims: &dims };
        let (mut value, squares) = if norm.centred {
            let Moments { mean, squares } = self.moments(rows, None, precision.accuracy);
            (self.binary_f32(Sub, x, &mean), squares)
        } else {
            (x.clone(), self.sum_of_squares(x, &dims))
        };
        let variance = self.divide_by_length(&squares, rows, precision.accuracy);
        let padded = self.with_number(Add, &variance, norm.eps);
        let scale = self.unary(UnaryOp::Rsqrt, &padded, OPMATH);

        let Affine { weight, bias } = norm.affine(affine.iter().copied());
        let steps = [(Mul, Some(&scale)), (Mul, weight), (Add, bias)];
        let steps = steps.into_iter().filter_map(|(op, it)| Some((op, it?)));
        for (index, (op, operand)) in steps.enumerate() {
            let is_last = index == affine.len();
            let dtype = if is_last { precision.dtype } else { OPMATH };
            value = self.binary(op, &value, operand, dtype);
        }
        value
    }

    /// The two passes above. With a `scale`, the deviations are multiplied by that, and only
    /// `squares` is valid.
    fn moments(&mut self, rows: Rows<'_>, scale: Option<&Lazy>, accuracy: Accuracy) -> Moments {
        let sum = self.reduce(ReduceOp::Sum, rows.x, rows.dims, OPMATH);
        let pivot = self.divide_by_length(&sum, rows, Accuracy::Fast);
        if let Some(narrow) = self
            .exact_16_bit_type(rows.x)
            .filter(|_| accuracy != Accuracy::Full)
        {
            let mean = self.snapped(&pivot, rows, narrow, OPMATH);
            let deviation = self.deviation(rows.x, &mean, scale);
            return Moments {
                mean,
                squares: self.sum_of_squares(&deviation, rows.dims),
            };
        }
        let deviation = self.deviation(rows.x, &pivot, scale);
        let residue = self.reduce(ReduceOp::Sum, &deviation, rows.dims, OPMATH);
        let about_pivot = self.sum_of_squares(&deviation, rows.dims);
        let shift = self.divide_by_length(&residue, rows, accuracy);

        // The subtraction above used the pivot after its rounding, so no FMA may take it from
        // before.
        let pivot = self.rounded(&pivot);
        let mean = self.binary_f32(Add, &pivot, &shift);
        let excess = self.binary_f32(Mul, &residue, &shift);
        // Past 1e26, one ulp of the pivot overflows both, and their difference must be infinite
        // rather than NaN.
        let excess = self.with_number(Minimum, &excess, f32::MAX.into());
        let squares = self.binary_f32(Sub, &about_pivot, &excess);
        // Equal values leave only noise here, of either sign.
        let noise = self.with_number(Mul, &about_pivot, SUM_NOISE.into());
        let is_noise = self.binary_f32(Lt, &squares, &noise);
        let zero = self.constant(0.0);
        Moments {
            mean,
            squares: self.select(&is_noise, &zero, &squares, OPMATH),
        }
    }

    /// `(x - centre) * scale`. Products with a power of two are exact, so that can be one FMA.
    fn deviation(&mut self, x: &Lazy, centre: &Lazy, scale: Option<&Lazy>) -> Lazy {
        let Some(scale) = scale else {
            return self.binary_f32(Sub, x, centre);
        };
        let [x, centre] = [x, centre].map(|it| self.binary_f32(Mul, it, scale));
        let offset = self.unary(UnaryOp::Neg, &centre, OPMATH);
        self.binary_f32(Add, &x, &offset)
    }

    /// A power of two that keeps the squares of a row's deviations within f32's range.
    fn scale_for_squares(&mut self, rows: Rows<'_>) -> Lazy {
        let magnitudes = self.unary(UnaryOp::Abs, rows.x, OPMATH);
        let largest = self.reduce(ReduceOp::Max, &magnitudes, rows.dims, OPMATH);
        let is_tiny = self.with_number(Lt, &largest, 2f64.powi(TINY_EXPONENT));
        let is_huge = self.with_number(Gt, &largest, 2f64.powi(HUGE_EXPONENT));
        let [up, one, down] = [RESCALE_EXPONENT, 0, -RESCALE_EXPONENT]
            .map(|exponent| self.constant(2f64.powi(exponent)));
        let unless_tiny = self.select(&is_huge, &down, &one, OPMATH);
        self.select(&is_tiny, &up, &unless_tiny, OPMATH)
    }

    fn sum_of_squares(&mut self, x: &Lazy, dims: &[usize]) -> Lazy {
        let square = self.binary_f32(Mul, x, x);
        self.reduce(ReduceOp::Sum, &square, dims, OPMATH)
    }

    /// `total / n`. A product with `1 / n` is cheaper but inexact: in f32, `41 · (1 / 41) < 1`.
    fn divide_by_length(&mut self, total: &Lazy, rows: Rows<'_>, accuracy: Accuracy) -> Lazy {
        let (op, operand) = match accuracy {
            Accuracy::Full => (Div, self.degrees_of_freedom(rows, 0.0)),
            _ => (Mul, self.scalar(RuntimeScalar::OneOver(rows.length()))),
        };
        self.binary_f32(op, total, &operand)
    }

    /// `max(n - correction, 0)`.
    fn degrees_of_freedom(&mut self, rows: Rows<'_>, correction: f64) -> Lazy {
        self.scalar(RuntimeScalar::Count {
            length: rows.length(),
            correction: correction.to_bits(),
        })
    }
}
