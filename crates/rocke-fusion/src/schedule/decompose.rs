//! Each operation of the graph, in the primitives that [`Fuser`] places.

use rocke_arch::Scalar;
use rocke_kernels::BinaryOp::{Add, Eq, Mul, Pow, Sub};
use rocke_kernels::{BinaryOp, ReduceOp, Term, UnaryOp};

use super::RuntimeScalar;
use super::access::Reindex;
use super::fuse::{Fuser, Lazy};
use crate::graph::{Node, Op, Reduction, is_index};
use crate::{Graph, Size};

/// Steps inside an operation are f32, in case a region ends among them. Only the last has the node's type.
const INNER: Scalar = Scalar::F32;

impl Fuser {
    pub fn operation(&mut self, graph: &Graph, node: &Node, args: &[&Lazy]) -> Lazy {
        let (dtype, shape) = (node.ty.dtype, &node.ty.shape[..]);
        match (&node.op, args) {
            (Op::Constant(value), []) => self.constant(*value),
            (Op::SizeValue(size), []) => self.scalar(RuntimeScalar::Size(size.clone())),
            (Op::Unary(op), [x]) => self.unary(*op, x, dtype),
            (Op::Binary(Pow), [x, _])
                if let Op::Constant(exponent @ (2.0 | 3.0)) = graph.node(node.args[1]).op =>
            {
                let rest = if exponent == 2.0 { x } else { &self.binary(Mul, x, x, INNER) };
                self.binary(Mul, x, rest, dtype)
            }
            (Op::Binary(op), [a, b]) if is_index(a.dtype) => {
                let [a, b] = [a, b].map(|x| self.view(x, &Reindex::broadcast(&x.shape, shape.len()), shape));
                let (difference, zero) = (self.index_difference(&a, &b), self.constant(0.0));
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
                self.operation(graph, node, &[&x])
            }
            (Op::Cast, [x]) if dtype == Scalar::F32 || x.dtype == Scalar::Bool => {
                (*x).clone().with_type(dtype)
            }
            (Op::Cast, [x]) => self.pointwise(shape, dtype, [x], |[x]| Term::Round(dtype, x)),
            (Op::Reduce { kind, dims, .. }, [x]) => {
                let kept = self.reduction(*kind, x, dims, dtype);
                self.view(&kept, &Reindex::Reshape { shape, repeats: 0 }, shape)
            }
            (Op::Softmax { dim, log }, [x]) => self.softmax(x, &[*dim], *log, dtype),
            (Op::Norm(norm), [x, rest @ ..]) => {
                let dims: Vec<_> = (shape.len() - norm.axes..shape.len()).collect();
                let x = if norm.centred { &self.centre(x, &dims) } else { *x };
                let scale = self.inverse_root_mean_square(x, &dims, norm.eps);
                let [weight, bias] = norm.affine(rest.iter().copied());
                let steps = [(Mul, Some(&scale)), (Mul, weight), (Add, bias)];
                let steps = steps.into_iter().filter_map(|(op, operand)| Some((op, operand?))).enumerate();
                steps.fold(x.clone(), |value, (step, (op, operand))| {
                    self.binary(op, &value, operand, if step == rest.len() { dtype } else { INNER })
                })
            }
            (Op::Matmul, [a, b]) => self.matmul(a, b, dtype, shape),
            (Op::Reshape, [x]) => self.view(x, &Reindex::Reshape { shape, repeats: 0 }, shape),
            (Op::Expand, [x]) => self.view(x, &Reindex::broadcast(&x.shape, shape.len()), shape),
            (Op::Permute(order), [x]) => self.view(x, &Reindex::permute(order), shape),
            (Op::Slice(slice), [x]) => {
                self.view(x, &Reindex::Slice { dim: slice.dim, first: &slice.first, step: slice.step }, shape)
            }
            (Op::Strided(steps), [x]) => self.view(x, &Reindex::Steps(steps), shape),
            (op, _) => unreachable!("`{}` has the wrong number of operands", op.name()),
        }
    }

    fn unary(&mut self, op: UnaryOp, x: &Lazy, dtype: Scalar) -> Lazy {
        self.pointwise(&x.shape, dtype, [x], |[x]| Term::Unary(op, x))
    }

    /// `b` is broadcast to the shape of `a`.
    pub(super) fn binary(&mut self, op: BinaryOp, a: &Lazy, b: &Lazy, dtype: Scalar) -> Lazy {
        self.pointwise(&a.shape, dtype, [a, b], |[a, b]| Term::Binary(op, a, b))
    }

    /// Keeps the reduced axes, with size one.
    fn reduction(&mut self, kind: Reduction, x: &Lazy, dims: &[usize], dtype: Scalar) -> Lazy {
        match kind {
            Reduction::Fold(op) => self.reduce(op, x, dims, dtype),
            Reduction::Mean => self.mean(x, dims, 0.0, dtype),
            Reduction::Var { correction } => {
                let centred = self.centre(x, dims);
                let square = self.binary(Mul, &centred, &centred, INNER);
                self.mean(&square, dims, correction, dtype)
            }
            Reduction::LogSumExp => {
                // Shifting by an infinite maximum would give NaN.
                let max = self.reduce(ReduceOp::Max, x, dims, INNER);
                let (zero, infinity) = (self.constant(0.0), self.constant(f64::INFINITY));
                let magnitude = self.unary(UnaryOp::Abs, &max, INNER);
                let is_infinite = self.binary(Eq, &magnitude, &infinity, INNER);
                let operands = [&is_infinite, &zero, &max];
                let shift = self.pointwise(&max.shape, INNER, operands, |[c, a, b]| Term::Select(c, a, b));
                let [_, _, sum] = self.shifted_exp_sum(x, &shift, dims);
                let log = self.unary(UnaryOp::Log, &sum, INNER);
                self.binary(Add, &log, &shift, dtype)
            }
        }
    }

    fn mean(&mut self, x: &Lazy, dims: &[usize], correction: f64, dtype: Scalar) -> Lazy {
        let count = Size::product(dims.iter().map(|&axis| &x.shape[axis]));
        let sum = self.reduce(ReduceOp::Sum, x, dims, INNER);
        let scale = self.scalar(RuntimeScalar::OneOver { count, correction: correction.to_bits() });
        self.binary(Mul, &sum, &scale, dtype)
    }

    fn centre(&mut self, x: &Lazy, dims: &[usize]) -> Lazy {
        let mean = self.mean(x, dims, 0.0, INNER);
        self.binary(Sub, x, &mean, INNER)
    }

    fn inverse_root_mean_square(&mut self, x: &Lazy, dims: &[usize], eps: f64) -> Lazy {
        let square = self.binary(Mul, x, x, INNER);
        let (mean, eps) = (self.mean(&square, dims, 0.0, INNER), self.constant(eps));
        let padded = self.binary(Add, &mean, &eps, INNER);
        self.unary(UnaryOp::Rsqrt, &padded, INNER)
    }

    /// `x - shift`, its exponential, and the sum of that.
    fn shifted_exp_sum(&mut self, x: &Lazy, shift: &Lazy, dims: &[usize]) -> [Lazy; 3] {
        let shifted = self.binary(Sub, x, shift, INNER);
        let exp = self.unary(UnaryOp::Exp, &shifted, INNER);
        let sum = self.reduce(ReduceOp::Sum, &exp, dims, INNER);
        [shifted, exp, sum]
    }

    fn softmax(&mut self, x: &Lazy, dims: &[usize], log: bool, dtype: Scalar) -> Lazy {
        let max = self.reduce(ReduceOp::Max, x, dims, INNER);
        let [shifted, exp, sum] = self.shifted_exp_sum(x, &max, dims);
        let (op, numerator, of_sum) =
            if log { (Sub, shifted, UnaryOp::Log) } else { (Mul, exp, UnaryOp::Reciprocal) };
        let scale = self.unary(of_sum, &sum, INNER);
        self.binary(op, &numerator, &scale, dtype)
    }
}
