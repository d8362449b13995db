//! Writing a graph in Rust.

use std::cell::RefCell;
use std::ops;
use std::panic::Location;
use std::sync::Arc;

use rocke_arch::Scalar;
use rocke_kernels::{BinaryOp, ReduceOp, UnaryOp};

use super::{Graph, NodeId, Operation, Reduction, Typed};
use crate::size::Size;
use crate::tensor::TensorType;

/// Builds a [`Graph`] from operations on [`Tensor`]s.
///
/// Operations return no `Result`, so that they read like the formula. The first mistake is kept, with the
/// caller's line, and [`finish`](Self::finish) returns it.
///
/// ```
/// use rocke_fusion::{GraphBuilder, Scalar, shape};
///
/// let graph = GraphBuilder::new("swiglu");
/// let gate = graph.input("gate", Scalar::Bf16, shape!["M", 4096]);
/// let up = graph.input("up", Scalar::Bf16, shape!["M", 4096]);
/// let graph = graph.finish([("y", gate.silu() * up)])?;
/// assert_eq!(graph.output("y")?.1.to_string(), "bf16[M, 4096]");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct GraphBuilder(RefCell<Result<Graph, GraphError>>);

/// A value in a [`GraphBuilder`]. Its methods have PyTorch's names and meaning.
#[derive(Clone, Copy, Debug)]
pub struct Tensor<'g> {
    pub(crate) builder: &'g GraphBuilder,
    /// Means nothing once the builder has failed.
    pub(crate) id: NodeId,
}

/// An operation that is not well typed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}\n --> {at}")]
pub struct GraphError {
    /// What is wrong.
    pub message: String,
    /// Where the operation was written.
    pub at: &'static Location<'static>,
}

/// A [`Tensor`], a number or a [`Size`].
pub trait IntoTensor<'g> {
    /// This value as a tensor of `builder`.
    #[track_caller]
    fn into_tensor(self, builder: &'g GraphBuilder) -> Tensor<'g>;
}

impl<'g> IntoTensor<'g> for Tensor<'g> {
    fn into_tensor(self, builder: &'g GraphBuilder) -> Tensor<'g> {
        let is_own = std::ptr::eq(self.builder, builder);
        builder.tensor(|_| {
            if is_own {
                Ok(self.id)
            } else {
                Err("this tensor belongs to another graph".into())
            }
        })
    }
}

impl<'g> IntoTensor<'g> for f64 {
    fn into_tensor(self, builder: &'g GraphBuilder) -> Tensor<'g> {
        builder.tensor(|graph| graph.constant(self))
    }
}

impl<'g> IntoTensor<'g> for Size {
    fn into_tensor(self, builder: &'g GraphBuilder) -> Tensor<'g> {
        builder.tensor(|graph| graph.size_value(self))
    }
}

impl GraphBuilder {
    /// An empty graph.
    #[track_caller]
    pub fn new(name: &str) -> Self {
        let builder = Self(RefCell::new(Ok(Graph::new(name))));
        builder.attempt(|_| super::check_identifier(name));
        builder
    }

    /// Adds the next input. The names in its shape become the graph's named sizes.
    #[track_caller]
    pub fn input(&self, name: &str, dtype: Scalar, shape: impl Into<Vec<Size>>) -> Tensor<'_> {
        self.tensor(|graph| graph.add_input(name, dtype, shape.into()))
    }

    /// Declares a named size that is in no input's shape, such as a position in a cache.
    #[track_caller]
    pub fn size(&self, name: &str) -> Size {
        self.attempt(|graph| graph.add_size(name));
        name.into()
    }

    /// Joins tensors along an axis that they have.
    #[track_caller]
    pub fn cat<'g>(&'g self, parts: &[Tensor<'g>], dim: i64) -> Tensor<'g> {
        let parts = self.ids(parts);
        self.tensor(|graph| graph.cat(&parts, dim))
    }

    /// Joins tensors along a new axis.
    #[track_caller]
    pub fn stack<'g>(&'g self, parts: &[Tensor<'g>], dim: i64) -> Tensor<'g> {
        let parts = self.ids(parts);
        self.tensor(|graph| graph.stack(&parts, dim))
    }

    /// The results of an operation that brings its own kernels. It must have `N` of them.
    #[track_caller]
    pub fn apply<'g, const N: usize>(
        &'g self,
        operation: impl Operation,
        operands: &[Tensor<'g>],
    ) -> [Tensor<'g>; N] {
        let name = operation.name();
        let operands = self.ids(operands);
        self.tensors(|graph| {
            let results = graph.apply(Arc::new(operation), &operands)?;
            <[_; N]>::try_from(results)
                .map_err(|results| format!("`{name}` has {} results, not {N}", results.len()))
        })
    }

    /// The graph with these named outputs, or the first mistake that was made.
    #[track_caller]
    pub fn finish<'g, 'n>(
        &'g self,
        outputs: impl IntoIterator<Item = (&'n str, Tensor<'g>)>,
    ) -> Result<Graph, GraphError> {
        let (names, tensors): (Vec<_>, Vec<_>) = outputs.into_iter().unzip();
        let ids = self.ids(&tensors);
        let (mut graph, at) = (self.0.borrow().clone()?, Location::caller());
        for (name, id) in names.into_iter().zip(ids) {
            graph
                .add_output(name, id)
                .map_err(|message| GraphError { message, at })?;
        }
        match graph.outputs.is_empty() {
            true => Err(GraphError {
                message: "a graph needs an output".into(),
                at,
            }),
            false => Ok(graph),
        }
    }

    #[track_caller]
    fn attempt<T>(&self, change: impl FnOnce(&mut Graph) -> Typed<T>) -> Option<T> {
        let (mut state, at) = (self.0.borrow_mut(), Location::caller());
        change(state.as_mut().ok()?)
            .map_err(|message| *state = Err(GraphError { message, at }))
            .ok()
    }

    #[track_caller]
    pub(crate) fn tensor(&self, add: impl FnOnce(&mut Graph) -> Typed) -> Tensor<'_> {
        let [tensor] = self.tensors(|graph| Ok([add(graph)?]));
        tensor
    }

    /// Handles to the nodes that `add` makes, or placeholders once the builder has failed.
    #[track_caller]
    pub(crate) fn tensors<const N: usize>(
        &self,
        add: impl FnOnce(&mut Graph) -> Typed<[NodeId; N]>,
    ) -> [Tensor<'_>; N] {
        let ids = self.attempt(add).unwrap_or([NodeId(0); N]);
        ids.map(|id| Tensor { builder: self, id })
    }

    #[track_caller]
    pub(crate) fn id<'g>(&'g self, operand: impl IntoTensor<'g>) -> NodeId {
        operand.into_tensor(self).id
    }

    #[track_caller]
    fn ids<'g>(&'g self, tensors: &[Tensor<'g>]) -> Vec<NodeId> {
        let mut ids = Vec::new();
        for &tensor in tensors {
            ids.push(self.id(tensor));
        }
        ids
    }
}

/// Methods that add to the graph. Operands in brackets become node ids first.
macro_rules! methods {
    (|$graph:ident, $x:ident| $(
        $(#[doc = $doc:expr])+
        fn $name:ident $([$($operand:ident),*])? ($($param:ident: $ty:ty),*) = $add:expr;
    )*) => {$(
        $(#[doc = $doc])+
        #[track_caller]
        pub fn $name(self, $($($operand: impl IntoTensor<'g>,)*)? $($param: $ty),*) -> Self {
            $($(let $operand = self.builder.id($operand);)*)?
            let $x = self.id;
            self.builder.tensor(|$graph| $add)
        }
    )*};
}

macro_rules! pointwise {
    (unary: $($unary:ident $unary_op:ident),*; binary: $($binary:ident $binary_op:ident),*;) => {
        methods! { |graph, x|
            $(
                #[doc = concat!("[`UnaryOp::", stringify!($unary_op), "`] of each element.")]
                fn $unary() = graph.unary(UnaryOp::$unary_op, x);
            )*
            $(
                #[doc = concat!("[`BinaryOp::", stringify!($binary_op), "`] of each pair, with broadcasting.")]
                fn $binary[other]() = graph.binary(BinaryOp::$binary_op, x, other);
            )*
        }
    };
}

impl<'g> Tensor<'g> {
    pointwise! {
        unary: abs Abs, reciprocal Reciprocal, sqrt Sqrt, rsqrt Rsqrt, exp Exp, exp2 Exp2, expm1 Expm1, log Log,
            log2 Log2, log1p Log1p, sin Sin, cos Cos, tanh Tanh, erf Erf, sigmoid Sigmoid, silu Silu, relu Relu,
            gelu Gelu, gelu_tanh GeluTanh, floor Floor, ceil Ceil, trunc Trunc, round Round;
        binary: pow Pow, maximum Maximum, minimum Minimum, eq Eq, ne Ne, lt Lt, le Le, gt Gt, ge Ge;
    }

    methods! { |graph, x|
        /// Converts each element, rounding to nearest even.
        fn cast(dtype: Scalar) = graph.cast(x, dtype);
        /// Keeps this value in f32 for the pointwise operation that reads it, whose type does not change. So
        /// `x.matmul(w).unrounded() + b` rounds once, as `linear` does.
        fn unrounded() = graph.unrounded(x);
        /// PyTorch's `where`: `if_true` where this bool tensor is set, else `if_false`.
        fn select[if_true, if_false]() = graph.select(x, if_true, if_false);
        /// `value` where `mask` is set.
        fn masked_fill[mask, value]() = graph.select(mask, value, x);
        /// Limits each element to a range, keeping NaN.
        fn clamp[min, max]() = graph.clamp(x, Some(min), Some(max));
        /// Whether both are not zero.
        fn logical_and[other]() = graph.logical(BinaryOp::Minimum, x, other);
        /// Whether either is not zero.
        fn logical_or[other]() = graph.logical(BinaryOp::Maximum, x, other);
        /// Whether it is zero.
        fn logical_not() = graph.with_number(BinaryOp::Eq, x, 0.0);

        /// The sum over `dims`, or over every axis if that is empty.
        fn sum(dims: &[i64], keepdim: bool) = graph.reduce(Reduction::Fold(ReduceOp::Sum), x, dims, keepdim);
        /// The product over `dims`.
        fn prod(dims: &[i64], keepdim: bool) = graph.reduce(Reduction::Fold(ReduceOp::Prod), x, dims, keepdim);
        /// The greatest element over `dims`, keeping NaN.
        fn amax(dims: &[i64], keepdim: bool) = graph.reduce(Reduction::Fold(ReduceOp::Max), x, dims, keepdim);
        /// The least element over `dims`, keeping NaN.
        fn amin(dims: &[i64], keepdim: bool) = graph.reduce(Reduction::Fold(ReduceOp::Min), x, dims, keepdim);
        /// The mean over `dims`.
        fn mean(dims: &[i64], keepdim: bool) = graph.reduce(Reduction::Mean, x, dims, keepdim);
        /// The variance over `dims`, dividing by the count less `correction`.
        fn var(dims: &[i64], correction: f64, keepdim: bool) =
            graph.reduce(Reduction::Var { correction }, x, dims, keepdim);
        /// The root of [`var`](Self::var).
        fn std(dims: &[i64], correction: f64, keepdim: bool) =
            graph.reduce(Reduction::Std { correction }, x, dims, keepdim);
        /// `log(sum(exp(x)))` over `dims`, without overflow.
        fn logsumexp(dims: &[i64], keepdim: bool) = graph.reduce(Reduction::LogSumExp, x, dims, keepdim);
        /// The softmax along `dim`.
        fn softmax(dim: i64) = graph.softmax(x, dim, false);
        /// The logarithm of the softmax along `dim`.
        fn log_softmax(dim: i64) = graph.softmax(x, dim, true);
        /// RMSNorm over the last axes, as many as `weight` has.
        fn rms_norm[weight](eps: f64) = graph.norm(false, x, None, [Some(weight), None], eps);
        /// LayerNorm over the last axes, as many as `weight` has.
        fn layer_norm[weight, bias](eps: f64) = graph.norm(true, x, None, [Some(weight), Some(bias)], eps);
        /// The matrix product. Leading axes broadcast.
        fn matmul[other]() = graph.matmul(x, other);

        /// The same elements in another shape, in which one size may be -1.
        fn reshape(shape: impl Into<Vec<Size>>) = graph.reshape(x, shape.into());
        /// Repeats axes of size one, and adds leading axes.
        fn expand(shape: impl Into<Vec<Size>>) = graph.expand(x, shape.into());
        /// Puts the axes in the order of `dims`.
        fn permute(dims: &[i64]) = graph.permute(x, dims);
        /// Swaps two axes.
        fn transpose(dim0: i64, dim1: i64) = graph.transpose(x, dim0, dim1);
        /// Reverses the axes.
        fn t() = graph.reverse_axes(x);
        /// Adds an axis of size one.
        fn unsqueeze(dim: i64) = graph.unsqueeze(x, dim);
        /// Removes an axis if its size is one.
        fn squeeze(dim: i64) = graph.squeeze(x, dim);
        /// Merges the axes from `start_dim` to `end_dim`.
        fn flatten(start_dim: i64, end_dim: i64) = graph.flatten(x, start_dim, end_dim);
        /// Python's `start:stop:step` along `dim`.
        fn slice(dim: i64, start: Option<Size>, stop: Option<Size>, step: i64) =
            graph.slice(x, dim, [start, stop], step);
        /// A copy with `start:end` along `dim` replaced by `value`. See [`Update`](crate::Update) for doing it in place.
        fn slice_scatter[value](dim: i64, start: Option<Size>, end: Option<Size>) =
            graph.slice_scatter(x, value, dim, [start, end]);
        /// One position along `dim`, without that axis.
        fn index(dim: i64, index: impl Into<Size>) = graph.index(x, dim, index.into());
    }

    /// Gives it a name for reports, unless it has one.
    #[track_caller]
    pub fn named(self, name: &str) -> Self {
        self.builder
            .attempt(|graph| super::check_identifier(name).map(|()| graph.set_name(self.id, name)));
        self
    }

    /// Its type, or the mistake that left it without one.
    pub fn ty(self) -> Result<TensorType, GraphError> {
        self.builder
            .0
            .borrow()
            .as_ref()
            .map(|graph| graph.ty(self.id).clone())
            .map_err(GraphError::clone)
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident),*) => {$(
        impl<'g, T: IntoTensor<'g>> ops::$trait<T> for Tensor<'g> {
            type Output = Self;

            #[track_caller]
            fn $method(self, other: T) -> Self {
                let other = self.builder.id(other);
                self.builder.tensor(|graph| graph.binary(BinaryOp::$trait, self.id, other))
            }
        }

        impl<'g> ops::$trait<Tensor<'g>> for f64 {
            type Output = Tensor<'g>;

            #[track_caller]
            fn $method(self, other: Tensor<'g>) -> Tensor<'g> {
                self.into_tensor(other.builder).$method(other)
            }
        }
    )*};
}

operators!(Add add, Sub sub, Mul mul, Div div);

impl ops::Neg for Tensor<'_> {
    type Output = Self;

    #[track_caller]
    fn neg(self) -> Self {
        self.builder
            .tensor(|graph| graph.unary(UnaryOp::Neg, self.id))
    }
}
