//! Means, variances and norms of rows.
//!
//! A sum in f32 can leave the mean of equal values a few ulp off, and a norm then blows that residue up to ±1. So
//! deviations come from the corrected two-pass algorithm (Chan, Golub and LeVeque), whose second pass also measures how
//! far off the first mean was:
//!
//! ```text
//! pivot = sum(x) / n       d = x - pivot       shift = sum(d) / n
//! mean = pivot + shift     sum((x - mean)²) = sum(d²) - sum(d) * shift
//! ```
//!
//! 16-bit values need no correction, since f32 adds thousands of like ones exactly. A 16-bit result of such values takes
//! their mean as it comes, and only [snaps](Fuser::snapped) it to their type.
//!
//! Each result keeps the reduced axes, with size one.

use rocke_arch::Scalar;
use rocke_kernels::BinaryOp::{Add, Div, Gt, Le, Lt, Minimum, Mul, Sub};
use rocke_kernels::{Accuracy, ReduceOp, SUM_NOISE, Term, UnaryOp};

use super::RuntimeScalar;
use super::decompose::INNER;
use super::fuse::{Fuser, Lazy};
use super::precision::{Precision, is_16_bit};
use crate::graph::Norm;
use crate::size::Size;

/// The rows of a tensor.
#[derive(Clone, Copy)]
pub(super) struct Rows<'a> {
    pub x: &'a Lazy,
    pub dims: &'a [usize],
}

struct Moments {
    mean: Lazy,
    /// The sum of the squared deviations from it.
    squares: Lazy,
}

impl Rows<'_> {
    fn length(self) -> Size {
        Size::product(self.dims.iter().map(|&axis| &self.x.shape[axis]))
    }
}

impl Fuser {
    pub(super) fn mean(&mut self, rows: Rows<'_>, precision: Precision) -> Lazy {
        let sum = self.reduce(ReduceOp::Sum, rows.x, rows.dims, INNER);
        let count = self.count(rows, 0.0);
        if !is_16_bit(precision.dtype) || precision.hides_errors {
            return self.binary(Div, &sum, &count, precision.dtype);
        }
        let mean = self.inner(Div, &sum, &count);
        self.snapped(&mean, rows, precision.dtype, precision.dtype)
    }

    /// The `mean` of rows of the 16-bit type `grid`, rounded to that where only noise tells the two apart. So the mean of
    /// equal values is exact, and any other keeps its f32 precision.
    fn snapped(&mut self, mean: &Lazy, rows: Rows<'_>, grid: Scalar, dtype: Scalar) -> Lazy {
        let rounded = self.pointwise(&mean.shape, INNER, [mean], |[x]| Term::Round(grid, x));
        let change = self.inner(Sub, &rounded, mean);
        let [change, size] = [&change, mean].map(|x| self.unary(UnaryOp::Abs, x, INNER));
        let share = self.scalar(RuntimeScalar::MeanNoise {
            length: rows.length(),
            dtype: grid,
        });
        let noise = self.inner(Mul, &size, &share);
        let is_noise = self.inner(Le, &change, &noise);
        self.select(&is_noise, &rounded, mean, dtype)
    }

    pub(super) fn variance(
        &mut self,
        rows: Rows<'_>,
        correction: f64,
        precision: Precision,
    ) -> Lazy {
        let Moments { squares, .. } = self.moments(rows, None, precision.accuracy);
        let count = self.count(rows, correction);
        self.binary(Div, &squares, &count, precision.dtype)
    }

    pub(super) fn standard_deviation(
        &mut self,
        rows: Rows<'_>,
        correction: f64,
        precision: Precision,
    ) -> Lazy {
        // No square of an f16 leaves f32's range.
        let scale = (rows.x.dtype != Scalar::F16).then(|| self.scale_for_squares(rows));
        let Moments { squares, .. } = self.moments(rows, scale.as_ref(), precision.accuracy);
        let count = self.count(rows, correction);
        let variance = self.inner(Div, &squares, &count);
        let Some(scale) = scale else {
            return self.unary(UnaryOp::Sqrt, &variance, precision.dtype);
        };
        let scaled = self.unary(UnaryOp::Sqrt, &variance, INNER);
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
            (self.inner(Sub, x, &mean), squares)
        } else {
            (x.clone(), self.sum_of_squares(x, &dims))
        };
        let variance = self.over_length(&squares, rows, precision.accuracy);
        let padded = self.with_number(Add, &variance, norm.eps);
        let scale = self.unary(UnaryOp::Rsqrt, &padded, INNER);

        let [weight, bias] = norm.affine(affine.iter().copied());
        let steps = [(Mul, Some(&scale)), (Mul, weight), (Add, bias)];
        for (step, (op, operand)) in steps
            .into_iter()
            .filter_map(|(op, operand)| Some((op, operand?)))
            .enumerate()
        {
            value = self.binary(
                op,
                &value,
                operand,
                if step == affine.len() {
                    precision.dtype
                } else {
                    INNER
                },
            );
        }
        value
    }

    /// With a `scale`, the deviations are multiplied by that, and only `squares` means anything.
    fn moments(&mut self, rows: Rows<'_>, scale: Option<&Lazy>, accuracy: Accuracy) -> Moments {
        let sum = self.reduce(ReduceOp::Sum, rows.x, rows.dims, INNER);
        let pivot = self.over_length(&sum, rows, Accuracy::Fast);
        if let Some(grid) = self
            .narrow_type(rows.x)
            .filter(|_| accuracy != Accuracy::Full)
        {
            let mean = self.snapped(&pivot, rows, grid, INNER);
            let deviation = self.deviation(rows.x, &mean, scale);
            return Moments {
                mean,
                squares: self.sum_of_squares(&deviation, rows.dims),
            };
        }
        let deviation = self.deviation(rows.x, &pivot, scale);
        let residue = self.reduce(ReduceOp::Sum, &deviation, rows.dims, INNER);
        let about_pivot = self.sum_of_squares(&deviation, rows.dims);
        let shift = self.over_length(&residue, rows, accuracy);

        // The subtraction above used the pivot after its rounding, so no FMA may take it from before.
        let pivot = self.rounded(&pivot);
        let mean = self.inner(Add, &pivot, &shift);
        let excess = self.inner(Mul, &residue, &shift);
        // Past 1e26, one ulp of the pivot overflows both, and their difference must be infinite rather than NaN.
        let excess = self.with_number(Minimum, &excess, f32::MAX.into());
        let squares = self.inner(Sub, &about_pivot, &excess);
        // Equal values leave only noise here, of either sign.
        let noise = self.with_number(Mul, &about_pivot, SUM_NOISE.into());
        let is_noise = self.inner(Lt, &squares, &noise);
        let zero = self.constant(0.0);
        Moments {
            mean,
            squares: self.select(&is_noise, &zero, &squares, INNER),
        }
    }

    /// `(x - centre) * scale`. Products with a power of two are exact, so that can be one FMA.
    fn deviation(&mut self, x: &Lazy, centre: &Lazy, scale: Option<&Lazy>) -> Lazy {
        let Some(scale) = scale else {
            return self.inner(Sub, x, centre);
        };
        let [x, centre] = [x, centre].map(|it| self.inner(Mul, it, scale));
        let offset = self.unary(UnaryOp::Neg, &centre, INNER);
        self.inner(Add, &x, &offset)
    }

    /// A power of two that keeps the squares of a row's deviations within f32's range.
    fn scale_for_squares(&mut self, rows: Rows<'_>) -> Lazy {
        let magnitudes = self.unary(UnaryOp::Abs, rows.x, INNER);
        let largest = self.reduce(ReduceOp::Max, &magnitudes, rows.dims, INNER);
        let is_tiny = self.with_number(Lt, &largest, 2f64.powi(-32));
        let is_huge = self.with_number(Gt, &largest, 2f64.powi(48));
        let [up, one, down] = [80, 0, -80].map(|exponent| self.constant(2f64.powi(exponent)));
        let unless_tiny = self.select(&is_huge, &down, &one, INNER);
        self.select(&is_tiny, &up, &unless_tiny, INNER)
    }

    fn sum_of_squares(&mut self, x: &Lazy, dims: &[usize]) -> Lazy {
        let square = self.inner(Mul, x, x);
        self.reduce(ReduceOp::Sum, &square, dims, INNER)
    }

    /// `total / n`. A product with `1 / n` is cheaper, but makes less than 1 of `41 / 41`.
    fn over_length(&mut self, total: &Lazy, rows: Rows<'_>, accuracy: Accuracy) -> Lazy {
        let (op, operand) = match accuracy {
            Accuracy::Full => (Div, self.count(rows, 0.0)),
            _ => (Mul, self.scalar(RuntimeScalar::OneOver(rows.length()))),
        };
        self.inner(op, total, &operand)
    }

    fn count(&mut self, rows: Rows<'_>, correction: f64) -> Lazy {
        self.scalar(RuntimeScalar::Count {
            length: rows.length(),
            correction: correction.to_bits(),
        })
    }
}
