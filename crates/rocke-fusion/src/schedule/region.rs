//! A finished region.

use std::sync::Arc;

use rocke_arch::Scalar;
use rocke_kernels::{Formula, mean_noise};

use super::Boundary;
use crate::graph::Operation;
use crate::size::{Size, Sizes};
use crate::tensor::access::{Access, Shape};

/// Operations that are computed together, at every point of one shape.
#[derive(Clone, Debug)]
pub struct Region {
    /// The names of its operations, in order, apart from views. One whose result is cheaper to recompute than to store can be in
    /// several regions.
    pub ops: Vec<&'static str>,
    /// The names of the tensors that it loads.
    pub reads: Vec<String>,
    /// The names of the tensors that it stores.
    pub writes: Vec<String>,
    /// Why it is not part of an earlier region.
    pub boundary: Boundary,
    /// The name of the last computed value that it needed when it was started.
    pub waits_for: Option<String>,
    pub(crate) kind: RegionKind,
    pub(crate) shape: Shape,
    /// Like regions share it.
    pub(crate) formula: Arc<Formula>,
    pub(crate) inputs: Vec<Access>,
    pub(crate) outputs: Vec<Access>,
    pub(crate) scalars: Vec<RuntimeScalar>,
    /// Independent regions that share its launch. Its own lists of names cover them.
    pub(crate) horizontal: Vec<Region>,
}

/// What a region does beside its pointwise work.
#[derive(Clone, Debug)]
pub(crate) enum RegionKind {
    Pointwise,
    /// Reductions over the last `axes` axes.
    Rows {
        axes: usize,
    },
    Gemm(Box<Gemm>),
    /// One copy of indices.
    Copy,
    Call(CustomCall),
}

/// A matrix product.
#[derive(Clone, Debug)]
pub(crate) struct Gemm {
    pub k: Size,
    pub a: GemmOperand,
    pub b: GemmOperand,
    /// A second right factor.
    pub gate_b: Option<Access>,
}

/// One side of a [`Gemm`].
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct GemmOperand {
    /// The matrix, and then what else its prologue reads.
    pub loads: Vec<Access>,
    /// How its elements are computed, and their type.
    pub prologue: Option<(Formula, Scalar)>,
}

impl Gemm {
    pub fn shares_left(&self, other: &Self) -> bool {
        self.k == other.k && self.a == other.a
    }

    /// In the order of the GEMM's options, and then the two matrices.
    pub fn loads(&self) -> impl Iterator<Item = &Access> {
        let others = [&self.a, &self.b]
            .into_iter()
            .flat_map(|factor| &factor.loads[1..]);
        self.gate_b.iter().chain(others).chain(
            [&self.a, &self.b]
                .into_iter()
                .map(|factor| &factor.loads[0]),
        )
    }
}

impl GemmOperand {
    /// The matrix, if that is all there is to it.
    pub fn plain(&self) -> Option<&Access> {
        self.prologue.is_none().then(|| &self.loads[0])
    }
}

/// An operation with its tensors in memory.
#[derive(Clone, Debug)]
pub(crate) struct CustomCall {
    pub operation: Arc<dyn Operation>,
    pub operands: Vec<CallTensor>,
    /// None if it takes an epilogue, which the region then is.
    pub results: Vec<CallTensor>,
}

/// An access with a shape of its own.
#[derive(Clone, Debug)]
pub(crate) struct CallTensor {
    pub access: Access,
    pub shape: Shape,
}

/// A number that depends on sizes, and so is a kernel's argument.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum RuntimeScalar {
    Size(Size),
    /// See [`mean_noise`].
    MeanNoise {
        length: Size,
        dtype: Scalar,
    },
    /// `1 / size`.
    OneOver(Size),
    /// `max(length - correction, 0)`. The correction is an f64's bits.
    Count {
        length: Size,
        correction: u64,
    },
}

impl Region {
    /// The kind of kernel that computes it: `pointwise`, `rows`, `gemm`, or an operation's name.
    pub fn kind(&self) -> &'static str {
        match &self.kind {
            RegionKind::Call(call) => call.operation.name(),
            RegionKind::Pointwise | RegionKind::Copy => "pointwise",
            RegionKind::Rows { .. } => "rows",
            RegionKind::Gemm(_) => "gemm",
        }
    }

    /// Its [`boundary`](Self::boundary), in words.
    pub fn reason(&self) -> String {
        let value = self.waits_for.as_deref().unwrap_or_default();
        match self.boundary {
            Boundary::Independent => "it starts from the graph's inputs".into(),
            Boundary::MatrixOperand => {
                format!("each tile of a matrix product reads whole rows or columns of `{value}`")
            }
            Boundary::Operand => {
                format!("it has kernels of its own, which read `{value}` from memory")
            }
            Boundary::Closed => format!("the kernel that computes `{value}` takes no further work"),
            Boundary::ReducesProduct => {
                format!("it reduces `{value}`, whose rows are spread over a matrix product's tiles")
            }
            Boundary::OtherRows => {
                format!("it reduces over other rows than the kernel that computes `{value}`")
            }
            Boundary::Rearranged => {
                format!(
                    "it needs elements of `{value}` at other points than where they are computed"
                )
            }
            Boundary::Concatenated => format!("the parts of `{value}` are joined in memory"),
            Boundary::Full => format!("the kernel that computes `{value}` has no room for more"),
            Boundary::TooManyOutputs => "the kernel before it has no room for more outputs".into(),
            Boundary::Unfused => "fusion is off".into(),
        }
    }

    /// The points at which it is computed. Of regions side by side, this and the formula are the first one's.
    pub fn shape(&self) -> &[Size] {
        &self.shape
    }

    /// What it computes at each point.
    pub fn formula(&self) -> &Formula {
        &self.formula
    }

    /// Whether two regions are the same formulas over tensors of the same types and layouts.
    pub(crate) fn is_same_work(&self, other: &Self) -> bool {
        let is_alike = |(a, b): (&Region, &Region)| {
            a.kind.is_like(&b.kind)
                && (&a.shape, &a.scalars, &a.formula) == (&b.shape, &b.scalars, &b.formula)
        };
        let lies_alike = |(a, b): (&Access, &Access)| {
            (a.dtype, &a.strides, &a.offset) == (b.dtype, &b.strides, &b.offset)
        };
        self.horizontal.len() == other.horizontal.len()
            && self.members().zip(other.members()).all(is_alike)
            && self
                .loads()
                .chain(self.stores())
                .zip(other.loads().chain(other.stores()))
                .all(lies_alike)
    }

    /// Itself and its siblings.
    pub(crate) fn members(&self) -> impl Iterator<Item = &Self> {
        std::iter::once(self).chain(&self.horizontal)
    }

    /// In the order of `Arg::Input`. A matrix product's A and B come last.
    pub(crate) fn loads(&self) -> impl Iterator<Item = &Access> {
        self.members().flat_map(|part| {
            let operands = part.kind.operands().iter().map(|operand| &operand.access);
            operands.chain(&part.inputs).chain(part.kind.matrices())
        })
    }

    /// In the order of `Arg::Output`.
    pub(crate) fn stores(&self) -> impl Iterator<Item = &Access> {
        self.members().flat_map(|part| {
            part.kind
                .results()
                .iter()
                .map(|result| &result.access)
                .chain(&part.outputs)
        })
    }
}

impl RegionKind {
    /// Whether they differ only in their tensors. Operations cannot be compared, and so are never alike.
    fn is_like(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Pointwise, Self::Pointwise) | (Self::Copy, Self::Copy) => true,
            (Self::Rows { axes }, Self::Rows { axes: others }) => axes == others,
            (Self::Gemm(a), Self::Gemm(b)) => {
                let mut factors = [(&a.a, &b.a), (&a.b, &b.b)].into_iter();
                (&a.k, a.gate_b.is_some()) == (&b.k, b.gate_b.is_some())
                    && factors.all(|(a, b)| a.prologue == b.prologue)
            }
            _ => false,
        }
    }

    fn matrices(&self) -> impl Iterator<Item = &Access> {
        if let Self::Gemm(product) = self {
            Some(product.loads())
        } else {
            None
        }
        .into_iter()
        .flatten()
    }

    pub(crate) fn operands(&self) -> &[CallTensor] {
        if let Self::Call(call) = self {
            &call.operands
        } else {
            &[]
        }
    }

    pub(crate) fn results(&self) -> &[CallTensor] {
        if let Self::Call(call) = self {
            &call.results
        } else {
            &[]
        }
    }

    /// What it loads itself.
    pub(crate) fn loads(&self) -> impl Iterator<Item = &Access> {
        self.matrices()
            .chain(self.operands().iter().map(|operand| &operand.access))
    }
}

impl RuntimeScalar {
    pub(crate) fn eval(&self, sizes: &Sizes) -> f32 {
        match self {
            Self::Size(size) => size.eval(sizes) as f32,
            Self::MeanNoise { length, dtype } => mean_noise(*dtype, length.count(sizes)),
            Self::OneOver(size) => (size.eval(sizes) as f64).recip() as f32,
            Self::Count { length, correction } => {
                (length.eval(sizes) as f64 - f64::from_bits(*correction)).max(0.0) as f32
            }
        }
    }
}
