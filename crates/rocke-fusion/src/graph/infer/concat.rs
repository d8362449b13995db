//! Concatenation, and what is written with it.

use super::promotion::widen;
use crate::graph::{Bounds, Graph, NodeId, Op, Typed};
use crate::size::Size;
use crate::tensor::check_shape;

impl Graph {
    pub(crate) fn cat(&mut self, parts: &[NodeId], dim: i64) -> Typed {
        let first = self
            .ty(*parts.first().ok_or("there is nothing to concatenate")?)
            .clone();
        let dim = Self::axis(dim, first.shape.len())?;
        let mut joined = first.clone();
        for &part in &parts[1..] {
            let ty = self.ty(part).clone();
            let refuse = |_: &Self| format!("cannot concatenate {first} and {ty} along axis {dim}");
            if ty.shape.len() != first.shape.len() {
                return Err(refuse(self));
            }
            for axis in (0..ty.shape.len()).filter(|&axis| axis != dim) {
                self.require_equal(&first.shape[axis], &ty.shape[axis], refuse)?;
            }
            joined.dtype = widen(joined.dtype, ty.dtype);
            joined.shape[dim] = &joined.shape[dim] + &ty.shape[dim];
            check_shape(&joined.shape)?;
        }
        self.push(Op::Cat { dim }, parts, joined.dtype, joined.shape)
    }

    /// `x` with `start:stop` along one axis replaced by `value`, which is broadcast and cast to
    /// fit: `cat([x[:start], value, x[stop:]])`.
    pub(crate) fn slice_scatter(
        &mut self,
        x: NodeId,
        value: NodeId,
        dim: i64,
        Bounds { start, stop }: Bounds,
    ) -> Typed {
        let replaced = self.strict_slice(x, dim, Bounds::new(start.or(Some(Size::ZERO)), stop))?;
        let Op::Slice(slice) = &self.node(replaced).op else {
            unreachable!("it was just added")
        };
        let ty = self.ty(replaced).clone();
        let first = slice.first.clone();
        let end = &first + &ty.shape[slice.dim];
        let value = if self.ty(value).dtype == ty.dtype {
            value
        } else {
            self.cast(value, ty.dtype)?
        };
        let value = self.expand(value, ty.shape)?;
        let before = self.strict_slice(x, dim, Bounds::new(None, Some(first)))?;
        let after = self.strict_slice(x, dim, Bounds::new(Some(end), None))?;
        let joined = self.cat(&[before, value, after], dim)?;
        // The sizes of the parts add up to that of `x`, though not always in a form that shows it.
        let shape = self.shape(x).to_vec();
        if self.shape(joined) == shape {
            Ok(joined)
        } else {
            self.expand(joined, shape)
        }
    }

    pub(crate) fn stack(&mut self, parts: &[NodeId], dim: i64) -> Typed {
        let parts = parts
            .iter()
            .map(|&part| self.unsqueeze(part, dim))
            .collect::<Typed<Vec<_>>>()?;
        self.cat(&parts, dim)
    }
}
