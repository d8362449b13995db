//! Keeping f32 inside an operation that takes several nodes to write.
//!
//! One PyTorch operation rounds once. `linear(x, w, b)` is `unrounded(x @ w.T) + b`: the sum has
//! the type of `x`, but the product is f32 wherever a kernel ends.

use rocke_arch::Scalar;

use super::{Graph, NodeId, Op, Typed};

impl Graph {
    pub(crate) fn unrounded(&mut self, x: NodeId) -> Typed {
        match self.ty(x).dtype {
            dtype @ (Scalar::F16 | Scalar::Bf16) => self.push(
                Op::Unrounded(dtype),
                &[x],
                Scalar::F32,
                self.shape(x).to_vec(),
            ),
            _ => Ok(x),
        }
    }

    /// The type with which a node takes part in promotion.
    pub(super) fn nominal_type(&self, id: NodeId) -> Scalar {
        match self.node(id).op {
            Op::Unrounded(dtype) => dtype,
            _ => self.ty(id).dtype,
        }
    }

    /// The type that each node's value is stored as: its own, or f32 if only `unrounded` reads it.
    pub(crate) fn storage_types(&self, uses: &[u32]) -> Vec<Scalar> {
        let mut types: Vec<_> = self.nodes.iter().map(|node| node.ty.dtype).collect();
        for (_, node) in self.live_nodes(uses) {
            let Op::Unrounded(_) = node.op else { continue };
            let mut inner = node.args[0];
            while uses[inner.index()] == 1 && self.can_give_f32(inner) {
                types[inner.index()] = Scalar::F32;
                // A product with a vector drops an axis.
                let Op::Reshape = self.node(inner).op else {
                    break;
                };
                inner = self.node(inner).args[0];
            }
        }
        types
    }

    fn can_give_f32(&self, id: NodeId) -> bool {
        let node = self.node(id);
        match node.op {
            Op::Reshape => true,
            Op::Result(_) => match &self.node(node.args[0]).op {
                Op::Call(call) => call.operation.takes_epilogue(),
                _ => false,
            },
            ref op => op.is_arithmetic(),
        }
    }
}
