//! Each operation of the graph, in the primitives that [`Fuser`] places.

use std::f64::consts::LOG2_E;

use rocke_arch::Scalar;
use rocke_kernels::BinaryOp::{Add, Div, Eq, Mul, Pow, Sub};
use rocke_kernels::{Accuracy, BinaryOp, ReduceOp, Term, UnaryOp};

use super::RuntimeScalar;
use super::fuse::{Fuser, Lazy};
use super::precision::Precision;
use super::statistics::Rows;
use crate::graph::{Graph, Node, Op, Reduction};
use crate::tensor::access::Reindex;
use crate::tensor::is_index;

/// Steps inside an operation are f32, in case a region ends among them. Only the last has the node's type.
pub(super) const INNER: Scalar = Scalar::F32;

impl Fuser {
    pub fn operation(
        &mut self,
        graph: &Graph,
        node: &Node,
        args: &[&Lazy],
        precision: Precision,
    ) -> Lazy {
        let dtype = precision.dtype;
        let shape = &node.ty.shape[..];
        let constant = |operand: usize| match graph.node(node.args[operand]).op {
            Op::Constant(value) => Some(value as f32),
            _ => None,
        };
        match (&node.op, args) {
            (Op::Constant(value), []) => self.constant(*value),
            (Op::SizeValue(size), []) => self.scalar(RuntimeScalar::Size(size.clone())),
            (Op::Unary(op), [x]) => self.pointwise(shape, dtype, [x], |[x]| {
                Term::unary(*op, x, precision.accuracy)
            }),
            (Op::Binary(Pow), [x, _]) if constant(1) == Some(2.0) => self.binary(Mul, x, x, dtype),
            (Op::Binary(Pow), [x, _]) if constant(1) == Some(3.0) => {
                let square = self.inner(Mul, x, x);
                self.binary(Mul, x, &square, dtype)
            }
            (Op::Binary(Div), [x, _])
                if let Some(factor) = constant(1).and_then(|by| reciprocal(by, precision)) =>
            {
                let factor = self.constant(factor.into());
                self.binary(Mul, x, &factor, dtype)
            }
            (Op::Binary(Div), [a, b]) if precision.uses_reciprocal => {
                self.pointwise(shape, dtype, [a, b], |[a, b]| Term::FastDiv(a, b))
            }
            (Op::Binary(op), [a, b]) if is_index(a.dtype) => {
                let [a, b] =
                    [a, b].map(|x| self.view(x, &Reindex::broadcast(&x.shape, shape.len()), shape));
                let difference = self.index_difference(&a, &b);
                let zero = self.constant(0.0);
                self.binary(*op, &difference, &zero, dtype)
            }
            (Op::Binary(op), [a, b]) => {
                self.pointwise(shape, dtype, [a, b], |[a, b]| Term::Binary(*op, a, b))
            }
            (Op::Where, [c, a, b]) => {
                self.pointwise(shape, dtype, [c, a, b], |[c, a, b]| Term::Select(c, a, b))
            }
            (Op::Cast, [x]) if is_index(x.dtype) => {
                let x = self.index_as_float(x);
                self.operation(graph, node, &[&x], precision)
            }
            (Op::Cast | Op::Unrounded(_), [x])
                if dtype == Scalar::F32 || x.dtype == Scalar::Bool =>
            {
                (*x).clone().with_type(dtype)
            }
            (Op::Cast, [x]) => self.pointwise(shape, dtype, [x], |[x]| Term::Round(dtype, x)),
            (Op::Reduce { kind, dims, .. }, [x]) => {
                let kept = self.reduction(*kind, Rows { x, dims }, precision);
                self.view(&kept, &Reindex::Reshape { shape, repeats: 0 }, shape)
            }
            (Op::Softmax { dim, log: false }, [x]) => {
                self.softmax(Rows { x, dims: &[*dim] }, precision)
            }
            (Op::Softmax { dim, log: true }, [x]) => {
                let max = self.reduce(ReduceOp::Max, x, &[*dim], INNER);
                let shifted = self.inner(Sub, x, &max);
                let log = self.log_of_exp_sum(&shifted, &[*dim], precision);
                self.binary(Sub, &shifted, &log, dtype)
            }
            (Op::Norm(norm), [x, affine @ ..]) => self.norm(*norm, x, affine, precision),
            (Op::Matmul, [a, b]) => self.matmul(a, b, dtype, shape),
            (op, [x]) if op.is_view() => self.view(x, &graph.view_indexing(node), shape),
            (op, _) => unreachable!("`{}` has the wrong number of operands", op.name()),
        }
    }

    pub(super) fn unary(&mut self, op: UnaryOp, x: &Lazy, dtype: Scalar) -> Lazy {
        self.pointwise(&x.shape, dtype, [x], |[x]| Term::Unary(op, x))
    }

    /// `b` is broadcast to the shape of `a`.
    pub(super) fn binary(&mut self, op: BinaryOp, a: &Lazy, b: &Lazy, dtype: Scalar) -> Lazy {
        self.pointwise(&a.shape, dtype, [a, b], |[a, b]| Term::Binary(op, a, b))
    }

    /// A step inside an operation.
    pub(super) fn inner(&mut self, op: BinaryOp, a: &Lazy, b: &Lazy) -> Lazy {
        self.binary(op, a, b, INNER)
    }

    pub(super) fn with_number(&mut self, op: BinaryOp, x: &Lazy, number: f64) -> Lazy {
        let number = self.constant(number);
        self.inner(op, x, &number)
    }

    /// `a` and `b` are broadcast to the shape of `condition`.
    pub(super) fn select(&mut self, condition: &Lazy, a: &Lazy, b: &Lazy, dtype: Scalar) -> Lazy {
        self.pointwise(&condition.shape, dtype, [condition, a, b], |[c, a, b]| {
            Term::Select(c, a, b)
        })
    }

    /// Keeps the reduced axes, with size one.
    fn reduction(&mut self, kind: Reduction, rows: Rows<'_>, precision: Precision) -> Lazy {
        let dtype = precision.dtype;
        match kind {
            Reduction::Fold(op) => self.reduce(op, rows.x, rows.dims, dtype),
            Reduction::Mean => self.mean(rows, precision),
            Reduction::Var { correction } => self.variance(rows, correction, precision),
            Reduction::Std { correction } => self.standard_deviation(rows, correction, precision),
            Reduction::LogSumExp => {
                // Shifting by an infinite maximum would give NaN.
                let max = self.reduce(ReduceOp::Max, rows.x, rows.dims, INNER);
                let magnitude = self.unary(UnaryOp::Abs, &max, INNER);
                let is_infinite = self.with_number(Eq, &magnitude, f64::INFINITY);
                let zero = self.constant(0.0);
                let shift = self.select(&is_infinite, &zero, &max, INNER);
                let shifted = self.inner(Sub, rows.x, &shift);
                let log = self.log_of_exp_sum(&shifted, rows.dims, precision);
                self.binary(Add, &log, &shift, dtype)
            }
        }
    }

    /// `log(sum(exp(x)))` of rows whose maximum is zero. Beside its 1, no flushed term is missed.
    fn log_of_exp_sum(&mut self, x: &Lazy, dims: &[usize], precision: Precision) -> Lazy {
        let accuracy = if precision.accuracy == Accuracy::Full {
            Accuracy::Full
        } else {
            Accuracy::Flushing
        };
        let exp = self.pointwise(&x.shape, INNER, [x], |[x]| {
            Term::unary(UnaryOp::Exp, x, accuracy)
        });
        let sum = self.reduce(ReduceOp::Sum, &exp, dims, INNER);
        self.unary(UnaryOp::Log, &sum, INNER)
    }

    /// `e / sum(e)`, where `e = exp(x - max(x))` times any constant.
    fn softmax(&mut self, Rows { x, dims }: Rows<'_>, precision: Precision) -> Lazy {
        /// The constant's logarithm. It lifts every weight that f32 can hold above those that `exp2` flushes, and comes
        /// free with the FMA that changes the base.
        const LIFT: f64 = 24.0;

        let max = self.reduce(ReduceOp::Max, x, dims, INNER);
        let shifted = self.inner(Sub, x, &max);
        let weights = if precision.accuracy == Accuracy::Full {
            self.unary(UnaryOp::Exp, &shifted, INNER)
        } else {
            let in_base_2 = self.with_number(Mul, &shifted, LOG2_E);
            let lifted = self.with_number(Add, &in_base_2, LIFT);
            self.pointwise(&x.shape, INNER, [&lifted], |[x]| {
                Term::unary(UnaryOp::Exp2, x, Accuracy::Flushing)
            })
        };
        let sum = self.reduce(ReduceOp::Sum, &weights, dims, INNER);
        let scale = self.unary(UnaryOp::Reciprocal, &sum, INNER);
        self.binary(Mul, &weights, &scale, precision.dtype)
    }
}

/// What to multiply by in place of dividing by a constant, if that is exact or its error cannot show.
fn reciprocal(divisor: f32, precision: Precision) -> Option<f32> {
    let factor = divisor.recip();
    let is_exact = f64::from(factor) * f64::from(divisor) == 1.0;
    (factor.is_normal() && (is_exact || precision.uses_reciprocal)).then_some(factor)
}
