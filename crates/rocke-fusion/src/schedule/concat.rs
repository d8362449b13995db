//! Pointwise work on a concatenation: `f(cat(a, b), y) = cat(f(a, y[:n]), f(b, y[n:]))`.
//!
//! So the join is never stored, only what is made of it. A rotary embedding is then one kernel.

use super::fuse::{Fuser, Lazy};
use super::precision::Precision;
use crate::graph::{Graph, Node, NodeId, Op};
use crate::size::Size;
use crate::tensor::access::Reindex;
use crate::tensor::{TensorType, is_index};

/// Each piece repeats the work's code.
const MOST: usize = 4;

/// The parts of a concatenation that is not in memory.
pub(super) struct Pieces {
    pub dim: usize,
    pub parts: Vec<Lazy>,
}

impl Pieces {
    /// The reader that can take the value of `id` in these pieces.
    pub fn reader(&self, graph: &Graph, fuser: &Fuser, id: NodeId) -> Option<NodeId> {
        let (reader, ty) = (fuser.only_reader(id)?, graph.ty(id));
        let is_pointwise = matches!(
            graph.node(reader).op,
            Op::Unary(_) | Op::Binary(_) | Op::Where | Op::Cast | Op::Unrounded(_)
        );
        let suits = is_pointwise && graph.shape(reader) == ty.shape && !is_index(ty.dtype);
        (suits && self.parts.len() <= MOST).then_some(reader)
    }

    /// The pieces of `node`, given those of its one operand that is missing from `args`.
    pub fn map(
        self,
        graph: &Graph,
        fuser: &mut Fuser,
        node: &Node,
        args: &[Option<&Lazy>],
        precision: Precision,
    ) -> Self {
        let (dim, whole, mut first) = (self.dim, &node.ty.shape, Size::ZERO);
        let piece = |part: Lazy| {
            let cut = |arg: &Option<&Lazy>| {
                let Some(arg) = arg else { return part.clone() };
                let arg = fuser.view(arg, &Reindex::broadcast(&arg.shape, whole.len()), whole);
                fuser.view(
                    &arg,
                    &Reindex::Slice {
                        dim,
                        first: &first,
                        step: 1,
                    },
                    &part.shape,
                )
            };
            let args: Vec<_> = args.iter().map(cut).collect();
            first = &first + &part.shape[dim];
            let node = Node {
                ty: TensorType {
                    dtype: node.ty.dtype,
                    shape: part.shape.to_vec(),
                },
                ..node.clone()
            };
            fuser.operation(graph, &node, &args.iter().collect::<Vec<_>>(), precision)
        };
        Self {
            dim,
            parts: self.parts.into_iter().map(piece).collect(),
        }
    }
}
