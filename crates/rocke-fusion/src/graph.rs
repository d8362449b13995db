//! The tensor graph: typed nodes in the order in which they were written.

mod bind;
mod builder;
mod call;
mod compute;
mod one_element;
mod operation;
mod strided;
mod unrounded;
mod value_numbering;
mod views;

use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};
use rocke_arch::Scalar;
use rocke_kernels::{BinaryOp, ReduceOp, UnaryOp, View};
use smallvec::SmallVec;

pub use bind::BindError;
pub use builder::{GraphBuilder, GraphError, IntoTensor, Tensor};
pub(crate) use call::Call;
pub use call::Require;
pub use operation::{Binding, Draw, Epilogue, Given, Layout, Operation, Strided};
pub use strided::StrideNames;

use crate::size::{Size, bracketed, joined};
use crate::tensor::{TensorType, check_shape, is_index};

/// The most operations in a graph. A concatenation counts once for each part.
pub const MAX_NODES: usize = 1_000_000;

/// A computation on tensors, whose sizes may be named and bound later.
///
/// Get one from a [`GraphBuilder`] or [`Graph::parse`]. It is always well typed. `Display` gives its text form.
#[derive(Clone, Debug)]
pub struct Graph {
    pub(crate) name: String,
    /// Shared, as each schedule keeps its graph.
    pub(crate) nodes: Arc<Vec<Node>>,
    pub(crate) inputs: IndexMap<String, NodeId>,
    pub(crate) outputs: IndexMap<String, NodeId>,
    pub(crate) size_names: IndexSet<String>,
    conditions: Arc<Vec<Condition>>,
    slice_lengths: one_element::Lengths,
    /// How much of [`MAX_NODES`] is used.
    weight: usize,
}

/// A tensor of the graph that is being read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct NodeId(u32);

#[derive(Clone, Debug)]
pub(crate) struct Node {
    pub op: Op,
    pub args: SmallVec<[NodeId; 4]>,
    pub ty: TensorType,
    /// The variable that first held it. Several nodes can have the same one.
    pub name: Option<String>,
    /// Whether it was computed from plain numbers alone, and so has no say in type promotion.
    pub is_number: bool,
}

/// Pointwise operands broadcast, and axes are counted from zero. A result's type is in its node.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Op {
    Input,
    Constant(f64),
    SizeValue(Size),
    Unary(UnaryOp),
    Binary(BinaryOp),
    Where,
    Cast,
    /// The operand as f32, from before its rounding. It promotes as this type, which the operand has.
    Unrounded(Scalar),
    Reduce {
        kind: Reduction,
        dims: Vec<usize>,
        keepdim: bool,
    },
    Softmax {
        dim: usize,
        log: bool,
    },
    Norm(Norm),
    Matmul,
    Reshape,
    /// Where PyTorch would copy a view. Only `as_strided` can tell.
    Contiguous,
    Expand,
    Permute(Vec<usize>),
    Slice(Box<Slice>),
    Strided(Vec<Size>),
    Cat {
        dim: usize,
    },
    Call(Call),
    Result(&'static str),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Reduction {
    Fold(ReduceOp),
    Mean,
    Var { correction: f64 },
    Std { correction: f64 },
    LogSumExp,
}

/// RMSNorm or LayerNorm over the last `axes` axes. The weight and the bias follow the operand, where present.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Norm {
    pub centred: bool,
    pub axes: usize,
    pub eps: f64,
    pub weight: bool,
    pub bias: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Slice {
    pub dim: usize,
    /// The start and the stop as they were written.
    pub bounds: [Option<Size>; 2],
    pub first: Size,
    pub step: i64,
    /// Whether it is one element of a named axis, which must be there.
    pub is_required: bool,
}

/// Something about sizes that only a binding can settle.
#[derive(Clone, Debug)]
struct Condition {
    /// Must not be negative.
    slack: Size,
    /// Whether the slack must be zero.
    exact: bool,
    otherwise: String,
}

/// A node, or the reason why it would not be well typed.
pub(crate) type Typed<T = NodeId> = Result<T, String>;

impl Graph {
    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The name and type of each input, in order.
    pub fn inputs(&self) -> impl ExactSizeIterator<Item = (&str, &TensorType)> {
        self.inputs
            .iter()
            .map(|(name, &id)| (name.as_str(), self.ty(id)))
    }

    /// The name and type of each output, in order.
    pub fn outputs(&self) -> impl ExactSizeIterator<Item = (&str, &TensorType)> {
        self.outputs
            .iter()
            .map(|(name, &id)| (name.as_str(), self.ty(id)))
    }

    /// The named sizes, in the order in which they were first mentioned.
    pub fn size_names(&self) -> impl ExactSizeIterator<Item = &str> {
        self.size_names.iter().map(String::as_str)
    }

    pub(crate) fn new(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            nodes: Arc::default(),
            inputs: IndexMap::new(),
            outputs: IndexMap::new(),
            size_names: IndexSet::new(),
            conditions: Arc::default(),
            slice_lengths: one_element::Lengths::default(),
            weight: 0,
        }
    }

    pub(crate) fn node(&self, id: NodeId) -> &Node {
        &self.nodes[id.index()]
    }

    pub(crate) fn ty(&self, id: NodeId) -> &TensorType {
        &self.node(id).ty
    }

    pub(crate) fn shape(&self, id: NodeId) -> &[Size] {
        &self.ty(id).shape
    }

    pub(crate) fn iter(&self) -> impl DoubleEndedIterator<Item = (NodeId, &Node)> {
        self.nodes
            .iter()
            .enumerate()
            .map(|(index, node)| (NodeId(index as u32), node))
    }

    /// The nodes that have a use, given the [`use_counts`](Self::use_counts).
    pub(crate) fn live_nodes(
        &self,
        uses: &[u32],
    ) -> impl DoubleEndedIterator<Item = (NodeId, &Node)> {
        self.iter().filter(|(id, _)| uses[id.index()] > 0)
    }

    /// How often each node is an output or an operand of a node that an output needs.
    pub(crate) fn use_counts(&self) -> Vec<u32> {
        let mut uses = vec![0; self.nodes.len()];
        self.outputs.values().for_each(|id| uses[id.index()] += 1);
        for (id, node) in self.iter().rev() {
            if uses[id.index()] > 0 {
                node.args.iter().for_each(|arg| uses[arg.index()] += 1);
            }
        }
        uses
    }

    /// What reports call a node.
    pub(crate) fn label(&self, id: NodeId) -> String {
        let node = self.node(id);
        node.name
            .clone()
            .unwrap_or_else(|| format!("{}_{}", node.op.name(), id.0))
    }

    pub(crate) fn set_name(&mut self, id: NodeId, name: &str) {
        Arc::make_mut(&mut self.nodes)[id.index()]
            .name
            .get_or_insert_with(|| name.to_owned());
    }

    pub(crate) fn add_input(&mut self, name: &str, dtype: Scalar, shape: Vec<Size>) -> Typed {
        check_identifier(name)?;
        let mut names = Vec::new();
        shape
            .iter()
            .for_each(|size| size.for_each_name(&mut |name| names.push(name.to_owned())));
        names.iter().try_for_each(|name| self.add_size(name))?;
        if self.inputs.contains_key(name) {
            return Err(format!("there are two inputs called `{name}`"));
        }
        if self.size_names.contains(name) {
            return Err(names_both(name));
        }
        self.require_valid_sizes(&shape)?;
        let id = self.push(Op::Input, &[], dtype, shape)?;
        self.inputs.insert(name.to_owned(), id);
        self.set_name(id, name);
        Ok(id)
    }

    /// Declares a size that need not be in any input's shape, such as a position in a cache.
    pub(crate) fn add_size(&mut self, name: &str) -> Typed<()> {
        check_identifier(name)?;
        self.size_names.insert(name.to_owned());
        if self.inputs.contains_key(name) {
            Err(names_both(name))
        } else {
            Ok(())
        }
    }

    pub(crate) fn add_output(&mut self, name: &str, id: NodeId) -> Typed<()> {
        check_identifier(name)?;
        self.set_name(id, name);
        match self.outputs.insert(name.to_owned(), id) {
            Some(_) => Err(format!("there are two outputs called `{name}`")),
            None => Ok(()),
        }
    }

    fn push(&mut self, op: Op, args: &[NodeId], dtype: Scalar, shape: Vec<Size>) -> Typed {
        self.weight += if let Op::Cat { .. } = op {
            args.len()
        } else {
            1
        };
        if self.weight > MAX_NODES {
            return Err(format!(
                "the graph is over the limit of {MAX_NODES} operations"
            ));
        }
        if !View::DTYPES.contains(&dtype) && !is_index(dtype) {
            let dtypes = joined(View::DTYPES);
            return Err(format!(
                "graphs do not support {dtype}; their types are {dtypes}, i32 and i64"
            ));
        }
        let dtypes = || args.iter().map(|&arg| self.ty(arg).dtype).chain([dtype]);
        let takes_indices = match op {
            Op::Cat { .. } => dtypes().all(|it| it == dtype),
            Op::Cast => !is_index(dtype),
            Op::Binary(_) => dtype == Scalar::Bool,
            _ => op.is_view() || matches!(op, Op::Input | Op::Call(_) | Op::Result(_)),
        };
        if let Some(index) = dtypes().find(|&it| is_index(it) && !takes_indices) {
            return Err(format!(
                "`{}` has no {index} form: such tensors are indices, which can be viewed, joined, compared and cast to a float",
                op.name()
            ));
        }
        check_shape(&shape)?;
        let is_number = match op {
            Op::Constant(_) | Op::SizeValue(_) => true,
            Op::Unary(_) | Op::Binary(_) => args.iter().all(|&arg| self.node(arg).is_number),
            _ => false,
        };
        Arc::make_mut(&mut self.nodes).push(Node {
            op,
            args: args.into(),
            ty: TensorType { dtype, shape },
            name: None,
            is_number,
        });
        Ok(NodeId(self.nodes.len() as u32 - 1))
    }

    /// Requires `a == b`: now where their form settles it, else when sizes are bound.
    fn require_equal(
        &mut self,
        a: &Size,
        b: &Size,
        otherwise: impl FnOnce(&Self) -> String,
    ) -> Typed<()> {
        if a != b {
            let otherwise = otherwise(self);
            if a.is_polynomial() && b.is_polynomial() {
                return Err(otherwise);
            }
            let slack = a - b;
            if let Some(length) = self.length_that_cancels(&slack) {
                return self.require_element(&length, &Size::ONE);
            }
            Arc::make_mut(&mut self.conditions).push(Condition {
                slack,
                exact: true,
                otherwise,
            });
        }
        Ok(())
    }

    /// Requires `slack >= 0`: now where its form settles it, else when sizes are bound.
    pub(crate) fn require_not_negative(
        &mut self,
        slack: Size,
        otherwise: impl FnOnce() -> String,
    ) -> Typed<()> {
        if !slack.is_never_negative() {
            if slack.is_never_positive() {
                return Err(otherwise());
            }
            Arc::make_mut(&mut self.conditions).push(Condition {
                slack,
                exact: false,
                otherwise: otherwise(),
            });
        }
        Ok(())
    }

    fn require_declared(&self, size: &Size) -> Typed<()> {
        let mut unknown = None;
        size.for_each_name(&mut |name| {
            if !self.size_names.contains(name) {
                unknown = Some(format!(
                    "the size `{name}` is not declared, and is in no input's shape"
                ));
            }
        });
        unknown.map_or(Ok(()), Err)
    }

    fn require_valid_sizes(&mut self, shape: &[Size]) -> Typed<()> {
        check_shape(shape)?;
        shape.iter().try_for_each(|size| {
            self.require_declared(size)?;
            self.require_not_negative(size.clone(), || format!("the size {size} is negative"))
        })
    }

    /// The axis that PyTorch's `dim` names among `rank` axes.
    pub(crate) fn axis(dim: i64, rank: usize) -> Typed<usize> {
        let rank = rank as i64;
        match dim {
            _ if (-rank..rank).contains(&dim) => Ok(dim.rem_euclid(rank) as usize),
            _ if rank == 0 => Err(format!("dim {dim} is out of range: the tensor has no axes")),
            _ => Err(format!(
                "dim {dim} is out of range: it must be from {} to {}",
                -rank,
                rank - 1
            )),
        }
    }

    /// The distinct axes that `dims` name.
    fn axes(dims: &[i64], rank: usize) -> Typed<Vec<usize>> {
        let mut axes = Vec::new();
        for &dim in dims {
            let axis = Self::axis(dim, rank)?;
            if axes.contains(&axis) {
                return Err(format!("{} names axis {axis} twice", bracketed(dims)));
            }
            axes.push(axis);
        }
        Ok(axes)
    }
}

fn names_both(name: &str) -> String {
    format!("`{name}` names both an input and a size; rename one")
}

/// Names that stand for a value in the text form, or that start a statement there.
const RESERVED: [&str; 10] = [
    "return", "true", "false", "none", "inf", "nan", "True", "False", "None", "graph",
];

/// Whether `text` can name a tensor or a size. Every graph can be printed and read again, so these
/// are the text form's names.
pub(crate) fn is_identifier(text: &str) -> bool {
    text.starts_with(|first: char| !first.is_ascii_digit())
        && text
            .chars()
            .all(|it| it.is_ascii_alphanumeric() || it == '_')
        && !RESERVED.contains(&text)
}

fn check_identifier(name: &str) -> Typed<()> {
    match is_identifier(name) {
        true => Ok(()),
        false => Err(format!(
            "`{}` is not a name; use letters, digits and `_`",
            name.escape_debug()
        )),
    }
}

impl NodeId {
    pub(crate) fn index(self) -> usize {
        self.0 as usize
    }
}

impl Op {
    pub(crate) fn name(&self) -> &'static str {
        match self {
            Op::Input => "input",
            Op::Constant(_) | Op::SizeValue(_) => "number",
            Op::Unary(op) => op.name(),
            Op::Binary(op) => op.name(),
            Op::Where => "where",
            Op::Cast => "cast",
            Op::Unrounded(_) => "unrounded",
            Op::Reduce {
                kind: Reduction::Fold(op),
                ..
            } => op.name(),
            Op::Reduce {
                kind: Reduction::Mean,
                ..
            } => "mean",
            Op::Reduce {
                kind: Reduction::Var { .. },
                ..
            } => "var",
            Op::Reduce {
                kind: Reduction::Std { .. },
                ..
            } => "std",
            Op::Reduce {
                kind: Reduction::LogSumExp,
                ..
            } => "logsumexp",
            Op::Softmax { log: false, .. } => "softmax",
            Op::Softmax { log: true, .. } => "log_softmax",
            Op::Norm(Norm { centred: false, .. }) => "rms_norm",
            Op::Norm(Norm { centred: true, .. }) => "layer_norm",
            Op::Matmul => "matmul",
            Op::Reshape => "reshape",
            Op::Contiguous => "contiguous",
            Op::Expand => "expand",
            Op::Permute(_) => "permute",
            Op::Slice(_) => "slice",
            Op::Strided(_) => "as_strided",
            Op::Cat { .. } => "cat",
            Op::Call(call) => call.operation.name(),
            Op::Result(name) => name,
        }
    }

    /// Whether formulas or a matrix product compute it, in f32.
    pub(crate) fn is_arithmetic(&self) -> bool {
        use Op::*;
        matches!(
            self,
            Unary(_) | Binary(_) | Where | Reduce { .. } | Softmax { .. } | Norm(_) | Matmul
        )
    }

    /// Whether it only renames its operand's elements.
    pub(crate) fn is_view(&self) -> bool {
        matches!(
            self,
            Op::Reshape
                | Op::Contiguous
                | Op::Expand
                | Op::Permute(_)
                | Op::Slice(_)
                | Op::Strided(_)
        )
    }
}

impl Norm {
    /// Picks the weight and the bias from what follows the operand.
    pub(crate) fn affine<T>(self, rest: impl IntoIterator<Item = T>) -> [Option<T>; 2] {
        let mut rest = rest.into_iter();
        [self.weight, self.bias].map(|present| present.then(|| rest.next()).flatten())
    }
}
