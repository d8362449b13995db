//! The safe softmax and its relatives. With `m = row_max(x)`:
//!
//! ```text
//! softmax(x)     = exp(x − m) / Σ exp(x − m)
//! log_softmax(x) = (x − m) − log Σ exp(x − m)
//! logsumexp(x)   = m + log Σ exp(x − m)
//! ```

use std::f64::consts::LOG2_E;

use rocke_kernels::BinaryOp::{Add, Eq, Mul, Sub};
use rocke_kernels::{Accuracy, ReduceOp, Term, UnaryOp};

use super::{OPMATH, Rows};
use crate::schedule::fuse::{Fuser, Lazy};
use crate::schedule::precision::Precision;

/// The fast softmax scales each `exp(x − m)` by 2 to this power, which cancels in the quotient.
/// That lifts f32's subnormals above what the hardware's `exp2` flushes to zero, and comes free
/// with the FMA that changes the base.
const EXPONENT_BIAS: f64 = 24.0;

impl Fuser {
    pub(super) fn softmax(&mut self, Rows { x, dims }: Rows<'_>, precision: Precision) -> Lazy {
        let row_max = self.reduce(ReduceOp::Max, x, dims, OPMATH);
        let shifted = self.binary_f32(Sub, x, &row_max);
        let exp = if precision.accuracy == Accuracy::Full {
            self.unary(UnaryOp::Exp, &shifted, OPMATH)
        } else {
            let in_base_2 = self.with_number(Mul, &shifted, LOG2_E);
            let biased = self.with_number(Add, &in_base_2, EXPONENT_BIAS);
            self.pointwise(&x.shape, OPMATH, [&biased], |[x]| {
                Term::unary(UnaryOp::Exp2, x, Accuracy::Flushing)
            })
        };
        let row_sum = self.reduce(ReduceOp::Sum, &exp, dims, OPMATH);
        let scale = self.unary(UnaryOp::Reciprocal, &row_sum, OPMATH);
        self.binary(Mul, &exp, &scale, precision.dtype)
    }

    pub(super) fn log_softmax(&mut self, Rows { x, dims }: Rows<'_>, precision: Precision) -> Lazy {
        let row_max = self.reduce(ReduceOp::Max, x, dims, OPMATH);
        let shifted = self.binary_f32(Sub, x, &row_max);
        let log = self.shifted_log_sum_exp(&shifted, dims, precision);
        self.binary(Sub, &shifted, &log, precision.dtype)
    }

    pub(super) fn log_sum_exp(&mut self, Rows { x, dims }: Rows<'_>, precision: Precision) -> Lazy {
        let row_max = self.reduce(ReduceOp::Max, x, dims, OPMATH);
        // Shifting by an infinite maximum would give NaN.
        let magnitude = self.unary(UnaryOp::Abs, &row_max, OPMATH);
        let is_infinite = self.with_number(Eq, &magnitude, f64::INFINITY);
        let zero = self.constant(0.0);
        let shift = self.select(&is_infinite, &zero, &row_max, OPMATH);
        let shifted = self.binary_f32(Sub, x, &shift);
        let log = self.shifted_log_sum_exp(&shifted, dims, precision);
        self.binary(Add, &log, &shift, precision.dtype)
    }

    /// `log Σ exp(x)` of rows whose maximum is zero. The sum is at least 1, so `exp` may flush.
    fn shifted_log_sum_exp(&mut self, x: &Lazy, dims: &[usize], precision: Precision) -> Lazy {
        let accuracy = match precision.accuracy {
            Accuracy::Full => Accuracy::Full,
            _ => Accuracy::Flushing,
        };
        let exp = self.pointwise(&x.shape, OPMATH, [x], |[x]| {
            Term::unary(UnaryOp::Exp, x, accuracy)
        });
        let row_sum = self.reduce(ReduceOp::Sum, &exp, dims, OPMATH);
        self.unary(UnaryOp::Log, &row_sum, OPMATH)
    }
}
