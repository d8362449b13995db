//! Views that keep every element: reshapes, expansions and permutations.

use crate::graph::{Graph, Node, NodeId, Op, Typed};
use crate::size::{Size, bracketed};
use crate::tensor::access::Reindex;
use crate::tensor::check_shape;

impl Graph {
    /// How a node that [is a view](Op::is_view) indexes its operand.
    pub(crate) fn view_indexing<'a>(&self, node: &'a Node) -> Reindex<'a> {
        let old = self.shape(node.args[0]);
        let new = &node.ty.shape[..];
        match &node.op {
            Op::Reshape => Reindex::reshape(new),
            Op::Contiguous | Op::Expand => {
                let source = |axis: usize| {
                    let source = (axis + old.len()).checked_sub(new.len())?;
                    (old[source] == new[axis] || !self.is_at_most_one(&old[source]))
                        .then_some(source)
                };
                Reindex::Axes((0..new.len()).map(source).collect())
            }
            Op::Permute(order) => Reindex::permute(order),
            Op::Slice(slice) => Reindex::Slice {
                dim: slice.dim,
                first: &slice.first,
                step: slice.step,
            },
            Op::AsStrided(strides) => Reindex::AsStrided(strides),
            op => unreachable!("`{}` is no view", op.name()),
        }
    }

    /// One size may be -1, which stands for whatever remains.
    pub(crate) fn reshape(&mut self, x: NodeId, mut shape: Vec<Size>) -> Typed {
        check_shape(&shape)?;
        // Only an inferred first axis, or one that is named, can follow a one-element slice to
        // length zero.
        let keeps_empty = shape.first() == Some(&Size::from(-1))
            || Size::product(&shape) == Size::product(self.shape(x));
        let x = if keeps_empty { x } else { self.not_empty(x)? };
        let count = Size::product(self.shape(x));
        let asked = shape.clone();
        if let Some(free) = shape.iter().position(|size| size.known() == Some(-1)) {
            shape[free] = Size::ONE;
            if shape.contains(&Size::from(-1)) {
                return Err(format!("only one size of {} can be -1", bracketed(asked)));
            }
            if shape.contains(&Size::from(0)) {
                return Err(format!(
                    "beside a size of 0, the -1 in {} could be anything",
                    bracketed(asked)
                ));
            }
            shape[free] = count.quotient(&Size::product(&shape));
        }
        self.require_valid_sizes(&shape)?;
        let new_count = Size::product(&shape);
        self.require_equal(&count, &new_count, |graph| {
            let ty = graph.ty(x);
            let asked = bracketed(asked);
            format!("cannot reshape {ty} to {asked}: it has {count} elements, not {new_count}")
        })?;
        self.push(Op::Reshape, &[x], self.ty(x).dtype, shape)
    }

    /// `x`, with each axis of at most one element required to have that one.
    fn not_empty(&mut self, x: NodeId) -> Typed {
        let unit = |size: &Size| {
            if self.is_at_most_one(size) {
                Size::ONE
            } else {
                size.clone()
            }
        };
        let shape: Vec<_> = self.shape(x).iter().map(unit).collect();
        if shape == self.shape(x) {
            Ok(x)
        } else {
            self.expand(x, shape)
        }
    }

    pub(crate) fn contiguous(&mut self, x: NodeId) -> Typed {
        let ty = self.ty(x).clone();
        if self.node(x).op.is_view() {
            self.push(Op::Contiguous, &[x], ty.dtype, ty.shape)
        } else {
            Ok(x)
        }
    }

    pub(crate) fn unsqueeze(&mut self, x: NodeId, dim: i64) -> Typed {
        let mut shape = self.shape(x).to_vec();
        shape.insert(Self::axis(dim, shape.len() + 1)?, Size::ONE);
        self.reshape(x, shape)
    }

    /// Removes the axis if its size is one.
    pub(crate) fn squeeze(&mut self, x: NodeId, dim: i64) -> Typed {
        let mut shape = self.shape(x).to_vec();
        let size = shape.remove(Self::axis(dim, shape.len())?);
        match size.known() {
            Some(1) => self.reshape(x, shape),
            Some(_) => Ok(x),
            None if self.is_at_most_one(&size) => {
                let mut unit_shape = self.shape(x).to_vec();
                unit_shape[Self::axis(dim, shape.len() + 1)?] = Size::ONE;
                let x = self.expand(x, unit_shape)?;
                self.reshape(x, shape)
            }
            None => Err(format!(
                "cannot squeeze an axis of size {size}: the rank would depend on its value"
            )),
        }
    }

    pub(crate) fn flatten(&mut self, x: NodeId, start: i64, end: i64) -> Typed {
        let mut shape = self.shape(x).to_vec();
        if shape.is_empty() {
            shape.push(Size::ONE);
        }
        let merged = Self::axis(start, shape.len())?..=Self::axis(end, shape.len())?;
        if merged.is_empty() {
            return Err(format!("start_dim {start} comes after end_dim {end}"));
        }
        let size = Size::product(&shape[merged.clone()]);
        shape.splice(merged, [size]);
        self.reshape(x, shape)
    }

    /// A size of -1 keeps the axis as it is.
    pub(crate) fn expand(&mut self, x: NodeId, mut shape: Vec<Size>) -> Typed {
        let ty = self.ty(x).clone();
        let asked = shape.clone();
        let refuse = |_: &Self| {
            format!(
                "cannot expand {ty} to {}: only axes of size 1 can grow",
                bracketed(&asked)
            )
        };
        if shape.len() < ty.shape.len() {
            return Err(refuse(self));
        }
        for (new, old) in shape.iter_mut().rev().zip(ty.shape.iter().rev()) {
            if new.known() == Some(-1) {
                *new = old.clone();
            } else if new != old && self.is_at_most_one(old) {
                self.require_element(old, new)?;
            } else if *old != Size::ONE {
                self.require_equal(old, new, refuse)?;
            }
        }
        self.require_valid_sizes(&shape)?;
        self.push(Op::Expand, &[x], ty.dtype, shape)
    }

    pub(crate) fn permute(&mut self, x: NodeId, dims: &[i64]) -> Typed {
        let ty = self.ty(x);
        if dims.len() != ty.shape.len() {
            return Err(format!(
                "{} does not name each axis of {ty}",
                bracketed(dims)
            ));
        }
        let order = Self::axes(dims, dims.len())?;
        let shape = order.iter().map(|&axis| ty.shape[axis].clone()).collect();
        self.push(Op::Permute(order), &[x], ty.dtype, shape)
    }

    pub(crate) fn transpose(&mut self, x: NodeId, a: i64, b: i64) -> Typed {
        let rank = self.shape(x).len();
        let mut dims: Vec<_> = (0..rank as i64).collect();
        dims.swap(Self::axis(a, rank)?, Self::axis(b, rank)?);
        self.permute(x, &dims)
    }

    /// `.T`.
    pub(crate) fn reverse_axes(&mut self, x: NodeId) -> Typed {
        self.permute(
            x,
            &(0..self.shape(x).len() as i64).rev().collect::<Vec<_>>(),
        )
    }
}
