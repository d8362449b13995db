//! Writing a graph in Rust.

mod methods;

use std::cell::RefCell;
use std::panic::Location;
use std::sync::Arc;

use rocke_arch::Scalar;

use super::{Graph, NodeId, Operation, Typed};
use crate::size::Size;

/// Builds a [`Graph`] from operations on [`Tensor`]s.
///
/// Operations return no `Result`, so that they read like the formula. The first error is kept, with
/// the caller's line, and [`finish`](Self::finish) returns it.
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

    /// The graph with these named outputs, or the first error.
    #[track_caller]
    pub fn finish<'g, 'n>(
        &'g self,
        outputs: impl IntoIterator<Item = (&'n str, Tensor<'g>)>,
    ) -> Result<Graph, GraphError> {
        let (names, tensors): (Vec<_>, Vec<_>) = outputs.into_iter().unzip();
        let ids = self.ids(&tensors);
        let mut graph = self.0.borrow().clone()?;
        let at = Location::caller();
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

    /// Applies `change`, unless the builder has failed. Its error becomes the builder's.
    #[track_caller]
    fn attempt<T>(&self, change: impl FnOnce(&mut Graph) -> Typed<T>) -> Option<T> {
        let mut state = self.0.borrow_mut();
        let at = Location::caller();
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
