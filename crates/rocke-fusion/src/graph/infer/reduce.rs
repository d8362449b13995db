//! Reductions, softmax and the norms.

use rocke_kernels::ReduceOp;

use super::promotion::as_float;
use crate::graph::{Affine, Graph, NodeId, Norm, Op, Reduction, Typed};
use crate::size::{Size, bracketed};

impl Graph {
    /// No `dims` means all of them.
    pub(crate) fn reduce(
        &mut self,
        kind: Reduction,
        x: NodeId,
        dims: &[i64],
        keepdim: bool,
    ) -> Typed {
        let ty = self.ty(x);
        let rank = ty.shape.len();
        let is_whole = dims.is_empty() || (rank == 0 && matches!(dims, [0 | -1]));
        let mut dims = if is_whole {
            (0..rank).collect()
        } else {
            Self::axes(dims, rank)?
        };
        dims.sort_unstable();
        let kept = |(axis, size): (usize, &Size)| match dims.contains(&axis) {
            true => keepdim.then_some(Size::ONE),
            false => Some(size.clone()),
        };
        let shape = ty.shape.iter().enumerate().filter_map(kept).collect();
        let picks_an_element = matches!(kind, Reduction::Fold(ReduceOp::Max | ReduceOp::Min));
        let dtype = if picks_an_element {
            ty.dtype
        } else {
            as_float(ty.dtype)
        };
        self.push(
            Op::Reduce {
                kind,
                dims,
                keepdim,
            },
            &[x],
            dtype,
            shape,
        )
    }

    pub(crate) fn softmax(&mut self, x: NodeId, dim: i64, log: bool) -> Typed {
        let ty = self.ty(x).clone();
        self.push(
            Op::Softmax {
                dim: Self::axis(dim, ty.shape.len())?,
                log,
            },
            &[x],
            as_float(ty.dtype),
            ty.shape,
        )
    }

    /// Normalises over `row`; without it, over the shape of the weight or the bias, else over the
    /// last axis.
    pub(crate) fn norm(
        &mut self,
        centred: bool,
        x: NodeId,
        row: Option<Vec<Size>>,
        Affine { weight, bias }: Affine<NodeId>,
        eps: f64,
    ) -> Typed {
        let ty = self.ty(x).clone();
        let affine: Vec<_> = weight.into_iter().chain(bias).collect();
        let rows: Vec<_> = row
            .into_iter()
            .chain(affine.iter().map(|&id| self.shape(id).to_vec()))
            .collect();
        let axes = rows.first().map_or(1, Vec::len);
        if ty.shape.is_empty() {
            return Err(format!("{ty} has no axis to normalise"));
        }
        for row in &rows {
            let mismatch = |_: &Self| {
                format!(
                    "a norm's weight and bias must match the last axes of {ty}, but one is {}",
                    bracketed(row)
                )
            };
            if row.len() != axes || !(1..=ty.shape.len()).contains(&axes) {
                return Err(mismatch(self));
            }
            for (a, b) in row.iter().rev().zip(ty.shape.iter().rev()) {
                self.require_equal(a, b, mismatch)?;
            }
        }
        let norm = Norm {
            centred,
            axes,
            eps,
            has_weight: weight.is_some(),
            has_bias: bias.is_some(),
        };
        self.push(
            Op::Norm(norm),
            &[&[x], &affine[..]].concat(),
            as_float(ty.dtype),
            ty.shape,
        )
    }
}
