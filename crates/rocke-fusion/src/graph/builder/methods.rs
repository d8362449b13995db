//! The methods and operators of a [`Tensor`], which have PyTorch's names.

use std::ops;

use rocke_arch::Scalar;
use rocke_kernels::{BinaryOp, ReduceOp, UnaryOp};

use super::{GraphError, IntoTensor, Tensor};
use crate::graph::{Affine, Bounds, Reduction, check_identifier};
use crate::size::Size;
use crate::tensor::TensorType;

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
                #[doc = concat!("[`BinaryOp::", stringify!($binary_op), "`] of each pair.")]
                /// The operands broadcast.
                fn $binary[other]() = graph.binary(BinaryOp::$binary_op, x, other);
            )*
        }
    };
}

impl<'g> Tensor<'g> {
    pointwise! {
        unary: abs Abs, reciprocal Reciprocal, sqrt Sqrt, rsqrt Rsqrt, exp Exp, exp2 Exp2,
            expm1 Expm1, log Log, log2 Log2, log1p Log1p, sin Sin, cos Cos, tanh Tanh, erf Erf,
            sigmoid Sigmoid, silu Silu, relu Relu, gelu Gelu, gelu_tanh GeluTanh, floor Floor,
            ceil Ceil, trunc Trunc, round Round;
        binary: pow Pow, maximum Maximum, minimum Minimum,
            eq Eq, ne Ne, lt Lt, le Le, gt Gt, ge Ge;
    }

    methods! { |graph, x|
        /// Converts each element, rounding to nearest even.
        fn cast(dtype: Scalar) = graph.cast(x, dtype);
        /// Keeps this value in f32 for the pointwise operation that reads it, whose type does not
        /// change. So `x.matmul(w).unrounded() + b` rounds once, as `linear` does.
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
        fn sum(dims: &[i64], keepdim: bool) =
            graph.reduce(Reduction::Fold(ReduceOp::Sum), x, dims, keepdim);
        /// The product over `dims`.
        fn prod(dims: &[i64], keepdim: bool) =
            graph.reduce(Reduction::Fold(ReduceOp::Prod), x, dims, keepdim);
        /// The greatest element over `dims`, keeping NaN.
        fn amax(dims: &[i64], keepdim: bool) =
            graph.reduce(Reduction::Fold(ReduceOp::Max), x, dims, keepdim);
        /// The least element over `dims`, keeping NaN.
        fn amin(dims: &[i64], keepdim: bool) =
            graph.reduce(Reduction::Fold(ReduceOp::Min), x, dims, keepdim);
        /// The mean over `dims`.
        fn mean(dims: &[i64], keepdim: bool) = graph.reduce(Reduction::Mean, x, dims, keepdim);
        /// The variance over `dims`, dividing by the count less `correction`.
        fn var(dims: &[i64], correction: f64, keepdim: bool) =
            graph.reduce(Reduction::Var { correction }, x, dims, keepdim);
        /// The root of [`var`](Self::var).
        fn std(dims: &[i64], correction: f64, keepdim: bool) =
            graph.reduce(Reduction::Std { correction }, x, dims, keepdim);
        /// `log(sum(exp(x)))` over `dims`, without overflow.
        fn logsumexp(dims: &[i64], keepdim: bool) =
            graph.reduce(Reduction::LogSumExp, x, dims, keepdim);
        /// The softmax along `dim`.
        fn softmax(dim: i64) = graph.softmax(x, dim, false);
        /// The logarithm of the softmax along `dim`.
        fn log_softmax(dim: i64) = graph.softmax(x, dim, true);
        /// RMSNorm over the last axes, as many as `weight` has.
        fn rms_norm[weight](eps: f64) =
            graph.norm(false, x, None, Affine { weight: Some(weight), bias: None }, eps);
        /// LayerNorm over the last axes, as many as `weight` has.
        fn layer_norm[weight, bias](eps: f64) =
            graph.norm(true, x, None, Affine { weight: Some(weight), bias: Some(bias) }, eps);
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
            graph.slice(x, dim, Bounds::new(start, stop), step);
        /// A copy with `start:end` along `dim` replaced by `value`. See [`Update`](crate::Update)
        /// for doing it in place.
        fn slice_scatter[value](dim: i64, start: Option<Size>, end: Option<Size>) =
            graph.slice_scatter(x, value, dim, Bounds::new(start, end));
        /// One position along `dim`, without that axis.
        fn index(dim: i64, index: impl Into<Size>) = graph.index(x, dim, index.into());
    }

    /// Gives it a name for reports, unless it has one.
    #[track_caller]
    pub fn named(self, name: &str) -> Self {
        self.builder
            .attempt(|graph| check_identifier(name).map(|()| graph.set_name(self.id, name)));
        self
    }

    /// Its type, or the error that left it without one.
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
