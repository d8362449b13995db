//! Matrix products of estimates.
//!
//! Adding up the operands' radii as a worst case would grow with K until no result could fail.
//! Instead, the radii `r` of A add the greatest effect of three kinds of error, and likewise B's:
//!
//! ```text
//! independent      √Σ r² (|b| + r_b)²
//! of one sign      |Σ r b|
//! of one scale     |Σ sign(a) r b|
//! ```
//!
//! The error of accumulating in f32, and of the architecture's matrix cores, comes on top.

use std::sync::Mutex;

use rocke_arch::{Arch, MatrixAccuracy, Scalar, host};

use super::array::{Array, positions, strides};
use super::rows::accumulation_error;
use super::{Estimate, F16_LEAST_NORMAL};

/// The accuracy on `arch`, or with none the worst of all.
pub(crate) fn matrix_accuracy(arch: Option<Arch>, dtype: Scalar) -> MatrixAccuracy {
    arch.map_or_else(
        || MatrixAccuracy::worst(dtype),
        |arch| MatrixAccuracy::of(arch, dtype),
    )
}

impl Array {
    /// The matrix product with `other`, which has `shape`. Leading axes broadcast. Its tolerances
    /// allow for the device's [`accuracy`](crate::operation::Given::matrix_accuracy).
    pub fn matmul(&self, other: &Self, shape: Vec<usize>, accuracy: MatrixAccuracy) -> Self {
        let (batch, &[m, n]) = shape
            .split_last_chunk()
            .expect("a product has rows and columns");
        let k = self.shape[self.shape.len() - 1];
        let matrices = |array: &Self| {
            positions(
                batch,
                strides(&array.shape[..array.shape.len() - 2], batch.len()),
            )
        };
        let product = |(i, j): (usize, usize)| {
            let a = &self.items[i * m * k..][..m * k];
            let b = &other.items[j * k * n..][..k * n];
            Matrices { a, b, m, k, n }.product(accuracy)
        };
        Self {
            items: matrices(self)
                .zip(matrices(other))
                .flat_map(product)
                .collect(),
            shape,
        }
    }
}

struct Matrices<'a> {
    a: &'a [Estimate],
    b: &'a [Estimate],
    m: usize,
    k: usize,
    n: usize,
}

#[derive(Clone, Copy)]
enum Side {
    A,
    B,
}

/// One number that is derived from each element of a matrix.
type Projection = fn(&Estimate) -> f64;

fn finite(x: &Estimate) -> f64 {
    if x.value.is_finite() { x.value } else { 0.0 }
}

fn magnitude(x: &Estimate) -> f64 {
    finite(x).abs()
}

/// What is lost if a subnormal f16 is read as zero, as the matrix cores of gfx90a do.
fn flushable(x: &Estimate) -> f64 {
    let may_be_subnormal = x.value.abs() - x.radius < F16_LEAST_NORMAL;
    if may_be_subnormal {
        F16_LEAST_NORMAL.min(x.value.abs() + x.radius)
    } else {
        0.0
    }
}

impl Matrices<'_> {
    /// Adds to `radii` what the errors in one operand can do to each element of the product.
    fn propagate(&self, side: Side, accuracy: MatrixAccuracy, radii: &mut [f64]) {
        let dots = |error: Projection, of_other: Projection| match side {
            Side::A => self.dots(error, of_other),
            Side::B => self.dots(of_other, error),
        };
        let operand = match side {
            Side::A => self.a,
            Side::B => self.b,
        };
        if accuracy.flushes_f16 && operand.iter().any(|x| flushable(x) > 0.0) {
            for (radius, lost) in radii.iter_mut().zip(dots(flushable, magnitude)) {
                *radius += lost;
            }
        }
        if !operand.iter().any(|x| x.radius > 0.0) {
            return;
        }
        let variance = dots(
            |x| x.radius * x.radius,
            |x| (magnitude(x) + x.radius).powi(2),
        );
        let same_sign = dots(|x| x.radius, finite);
        let same_scale = dots(|x| x.radius.copysign(x.value), finite);
        for (at, radius) in radii.iter_mut().enumerate() {
            let systematic = same_sign[at].abs().max(same_scale[at].abs());
            *radius += match variance[at].is_nan() {
                true => f64::INFINITY,
                false => variance[at].sqrt().max(systematic),
            };
        }
    }

    fn product(&self, accuracy: MatrixAccuracy) -> Vec<Estimate> {
        let mut radii = vec![0.0; self.m * self.n];
        self.propagate(Side::A, accuracy, &mut radii);
        self.propagate(Side::B, accuracy, &mut radii);
        let values = self.dots(|x| x.value, |x| x.value);
        let magnitudes = self.dots(magnitude, magnitude);
        let estimate = |((value, magnitude), radius): ((f64, f64), f64)| {
            Estimate { value, radius }
                .widened(accumulation_error(self.k, self.k as f64, magnitude, value))
                .widened(accuracy.excess_error(self.k, magnitude, value))
                .undetermined_if(
                    magnitude > f32::MAX.into() || (value.is_infinite() && radius > 0.0),
                )
        };
        values
            .into_iter()
            .zip(magnitudes)
            .zip(radii)
            .map(estimate)
            .collect()
    }

    /// The plain product of one projection of each matrix.
    fn dots(&self, of_a: Projection, of_b: Projection) -> Vec<f64> {
        // This many rows of the result stay in cache while B streams past.
        const BLOCK_M: usize = 16;
        // Fewer multiply-adds than this do not pay for starting a thread.
        const MIN_TERMS_PER_THREAD: usize = 1 << 18;
        let k = self.k;
        let n = self.n;
        let mut result = vec![0.0; self.m * n];
        if k == 0 || result.is_empty() {
            return result;
        }
        let b: Vec<_> = self.b.iter().map(of_b).collect();
        let blocks = Mutex::new(
            result
                .chunks_mut(BLOCK_M * n)
                .zip(self.a.chunks(BLOCK_M * k)),
        );
        let multiply = |(sums, a): (&mut [f64], &[_])| {
            for (step, b_row) in b.chunks_exact(n).enumerate() {
                host::checkpoint_at(step * BLOCK_M * n, BLOCK_M * n);
                for (sum_row, a_row) in sums.chunks_exact_mut(n).zip(a.chunks_exact(k)) {
                    let weight = of_a(&a_row[step]);
                    sum_row
                        .iter_mut()
                        .zip(b_row)
                        .for_each(|(sum, b)| *sum += weight * b);
                }
            }
        };
        let work = || std::iter::from_fn(|| blocks.lock().ok()?.next()).for_each(multiply);
        let worthwhile = (self.m * n * k / MIN_TERMS_PER_THREAD).min(self.m.div_ceil(BLOCK_M));
        host::on_threads(worthwhile.min(host::cores()), work);
        result
    }
}
