//! `as_strided`, which counts in the storage under a tensor's views.
//!
//! A graph has no storage, so this replays the views to find what PyTorch's would be.

use crate::graph::{Bounds, Graph, NodeId, Op, Typed};
use crate::size::{Size, bracketed};
use crate::tensor::access::Access;
use crate::tensor::check_shape;

/// The most views that `as_strided` looks through.
const MAX_VIEWS: usize = 100;

impl Graph {
    /// The elements that lie `strides` apart in the storage of `x`, from its first, along each axis
    /// of `shape`.
    pub(crate) fn add_as_strided(
        &mut self,
        x: NodeId,
        shape: Vec<Size>,
        strides: Vec<Size>,
    ) -> Typed {
        let x = self.storage_from(x)?;
        let ty = self.ty(x).clone();
        let asked = format!("{} with strides {}", bracketed(&shape), bracketed(&strides));
        if shape.len() != strides.len() || ty.shape.len() != 1 {
            return Err(format!(
                "cannot view {ty} as {asked}: it takes a stride for each size"
            ));
        }
        self.require_valid_sizes(&shape)?;
        // What is left after the last element, which is at `Σ (size − 1) · stride`.
        let mut slack = &ty.shape[0] - &Size::ONE;
        for (size, stride) in shape.iter().zip(&strides) {
            self.require_valid_sizes(std::slice::from_ref(stride))?;
            if stride.known().is_none() {
                // Kernels are told of a broadcast by the form of its stride.
                let fix =
                    || format!("the stride {stride} is zero; write 0 for an axis that repeats");
                self.require_not_negative(stride - &Size::ONE, fix)?;
            }
            check_shape(&[size.clone(), stride.clone()])?;
            slack = &slack - &(&(size - &Size::ONE) * stride);
        }
        self.require_not_negative(slack, || format!("{asked} reaches past the end of {ty}"))?;
        self.push(Op::AsStrided(strides), &[x], ty.dtype, shape)
    }

    /// As a vector, the memory that PyTorch would hold `x` in, from its first element on.
    fn storage_from(&mut self, x: NodeId) -> Typed {
        let mut views = Vec::new();
        let mut base = x;
        while self.shares_storage(base) {
            if views.len() == MAX_VIEWS {
                return Err(format!(
                    "this is over {MAX_VIEWS} views from its storage; call `contiguous` first"
                ));
            }
            views.push(base);
            base = self.node(base).args[0];
        }
        if self.may_be_permuted(base) {
            // Flattening settles the order, by a copy if it must.
            let is_flat =
                |&view: &NodeId| self.node(view).op == Op::Reshape && self.shape(view).len() == 1;
            base = views.pop().filter(is_flat).ok_or(
                "PyTorch may keep this tensor's axes in another order, as it was computed from a \
                 transpose; call `flatten` first",
            )?;
        }
        let whole = |id| Access::contiguous(0, self.ty(id).dtype, self.shape(id));
        let mut access = whole(base);
        for &view in views
            .iter()
            .rev()
            .filter(|&&view| self.node(view).op != Op::Cast)
        {
            let node = self.node(view);
            let operand = self.shape(node.args[0]);
            match access.reindexed(&self.view_indexing(node), operand, &node.ty.shape) {
                Some(viewed) => access = viewed,
                // Such a reshape copies.
                None => {
                    base = view;
                    access = whole(view);
                }
            }
        }
        if access.strides[..] == [Size::ONE] {
            return Ok(x);
        }
        let storage = self.flatten(base, 0, -1)?;
        self.slice(storage, 0, Bounds::new(Some(access.offset), None), 1)
    }

    /// Whether PyTorch would give this node its operand's memory.
    fn shares_storage(&self, id: NodeId) -> bool {
        let node = self.node(id);
        match &node.op {
            Op::Cast => node.ty == *self.ty(node.args[0]),
            op => op.is_view() && *op != Op::Contiguous,
        }
    }

    /// Whether PyTorch might not store this tensor row-major. Its pointwise operations keep their
    /// operands' order of axes.
    fn may_be_permuted(&self, id: NodeId) -> bool {
        let mut pending = vec![id];
        for _ in 0..MAX_VIEWS {
            let Some(id) = pending.pop() else {
                return false;
            };
            let node = self.node(id);
            match node.op {
                _ if node.ty.shape.len() < 2 => {}
                Op::Permute(_) | Op::AsStrided(_) => return true,
                Op::Input | Op::Contiguous | Op::Matmul => {}
                // Convolutions and pools keep channels last.
                Op::Result(_) => pending.extend(self.node(node.args[0]).args.first()),
                _ => pending.extend(&node.args),
            }
        }
        true
    }
}
