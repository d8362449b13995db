//! `topk`, `argmax` and `argmin`. Along one axis, with a stable sort:
//!
//! ```text
//! indices = argsort(x, descending = largest)[:k]          values = x[indices]
//! ```
//!
//! `argmax` and `argmin` are the indices for `k = 1`.

use std::cmp::Ordering;

use rocke_arch::Scalar;
use rocke_kernels::{Operator, TopK, View};

use super::{axis_of, with_dim_last};
use crate::graph::Typed;
use crate::operation::{
    Arguments, Array, Binding, Diagnostic, Estimate, Given, Layout, NodeId, Operation, Registry,
    Require,
};
use crate::{Graph, Size, TensorType};

pub(super) fn register(registry: &mut Registry) {
    registry.register("topk", &["input", "k", "dim", "largest"], |call| {
        let x = call.get("input")?;
        let operation = Rank {
            k: Some(call.get("k")?),
            dim: call.get_or("dim", -1)?,
            largest: call.get_or("largest", true)?,
        };
        call.apply(operation, &[x])
    });
    for (name, largest) in [("argmax", true), ("argmin", false)] {
        registry.register(name, &["input", "dim", "keepdim"], move |call| {
            argmax_or_argmin(call, largest)
        });
    }
}

/// Without a `dim`, the index counts through the flattened tensor, as in PyTorch.
fn argmax_or_argmin(
    call: &mut Arguments<'_, '_>,
    largest: bool,
) -> Result<Vec<NodeId>, Diagnostic> {
    let mut x = call.get("input")?;
    let dim = call.optional("dim")?;
    let keepdim = call.get_or("keepdim", false)?;

    let mut shape = call.ty(x).shape.clone();
    let reduced = match dim {
        Some(dim) => {
            let axis = call.build(|_| Graph::axis(dim, shape.len()))?;
            axis..axis + 1
        }
        None => {
            x = call.build(|graph| graph.flatten(x, 0, -1))?;
            0..shape.len()
        }
    };
    let kept = if keepdim { reduced.len() } else { 0 };
    shape.splice(reduced, vec![Size::ONE; kept]);

    let operation = Rank {
        k: None,
        dim: dim.unwrap_or(0),
        largest,
    };
    let index = call.apply(operation, &[x])?[0];
    Ok(vec![call.build(|graph| graph.reshape(index, shape))?])
}

/// Top-k: the best elements along an axis, best first. Of equal ones the first wins, and indices
/// are i64.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rank {
    /// With a count this is `topk`, whose results are the values and the indices. Without, it is
    /// `argmax` or `argmin`, whose one result keeps the axis.
    pub k: Option<Size>,
    /// The axis.
    pub dim: i64,
    /// Whether the largest are best.
    pub largest: bool,
}

impl Operation for Rank {
    fn name(&self) -> &'static str {
        match self.k {
            Some(_) => "topk",
            None if self.largest => "argmax",
            None => "argmin",
        }
    }

    fn arguments(&self, operands: &[&str]) -> String {
        let x = operands[0];
        let Self { k, dim, largest } = self;
        match k {
            Some(k) => format!("{x}, {k}, dim={dim}, largest={largest}"),
            None => format!("{x}, dim={dim}, keepdim=true"),
        }
    }

    fn infer(&self, operands: &[TensorType], require: &mut Require<'_>) -> Typed<Vec<TensorType>> {
        let name = self.name();
        let [x] = super::exactly(name, operands)?;
        if !View::DTYPES.contains(&x.dtype) {
            return Err(format!("`{name}` does not take {x}; cast it first"));
        }
        let axis = require.axis(self.dim, x.shape.len())?;
        let k = self.k.clone().unwrap_or(Size::ONE);
        require.at_most(&k, &x.shape[axis], "the number of elements to pick")?;
        require.at_most(&k, &(TopK::MAX_K as i64).into(), "k")?;
        let mut values = x.clone();
        values.shape[axis] = k;
        let indices = TensorType {
            dtype: Scalar::I64,
            ..values.clone()
        };
        Ok(match self.k {
            Some(_) => vec![values, indices],
            None => vec![indices],
        })
    }

    fn lower(&self, bound: &Binding<'_>) -> Typed<Box<dyn Operator>> {
        let (indices, values) = bound.outputs.split_last().expect("there are indices");
        let input = with_dim_last(&bound.inputs[0], self.dim);
        let indices = with_dim_last(indices, self.dim);
        let values = values.first().map(|values| with_dim_last(values, self.dim));
        Ok(Box::new(TopK {
            shape: input.shape,
            k: indices.shape[indices.shape.len() - 1],
            largest: self.largest,
            nan_wins: self.nan_wins(),
            input: input.view,
            indices: indices.view,
            values: values.map(|values| values.view),
        }))
    }

    fn reference(&self, given: &Given<'_>) -> Typed<Vec<Array>> {
        let x = given.operands[0];
        let axis = axis_of(self.dim, x.shape.len());
        let first_k = |sorted: Array| sorted.slice(axis, 0, 1, given.shapes[0].clone());
        let indices = first_k(x.map_rows(&[axis], |row| self.argsort(row)));
        if self.k.is_none() {
            return Ok(vec![indices]);
        }
        let values = first_k(x.map_rows(&[axis], |row| self.sort(row)));
        Ok(vec![values, indices])
    }

    fn operand_layout(&self, _: usize) -> Layout {
        Layout::Strided
    }

    fn result_layout(&self, _: usize) -> Layout {
        Layout::Strided
    }
}

impl Rank {
    /// As in PyTorch, `topk` takes NaN for the largest value, and `argmin` picks it too.
    fn nan_wins(&self) -> bool {
        self.largest || self.k.is_none()
    }

    /// A row's indices, best first. One whose rank the tolerances leave open is undetermined.
    fn argsort(&self, row: &[Estimate]) -> Vec<Estimate> {
        let sign = if self.largest { 1.0 } else { -1.0 };
        let score = |index: usize| sign * row[index].value;
        let loses_by_nan = |index: usize| score(index).is_nan() != self.nan_wins();
        let mut order: Vec<_> = (0..row.len()).collect();
        order.sort_by(|&a, &b| {
            let by_score = score(b).partial_cmp(&score(a)).unwrap_or(Ordering::Equal);
            loses_by_nan(a).cmp(&loses_by_nan(b)).then(by_score)
        });

        let error = largest_error(row);
        let may_swap = |rank: usize, neighbour: usize| {
            let gap = |&other: &usize| (score(order[rank]) - score(other)).abs();
            let is_close = order
                .get(neighbour)
                .is_some_and(|it| gap(it) <= 2.0 * error);
            error.is_infinite() || (error > 0.0 && is_close)
        };
        let index = |rank: usize| {
            let is_open = may_swap(rank, rank + 1) || may_swap(rank, rank.wrapping_sub(1));
            Estimate::exact(order[rank] as f64).undetermined_if(is_open)
        };
        (0..row.len()).map(index).collect()
    }

    /// A row's values, best first. Whichever element takes a rank, the value there is as near as
    /// the least certain element's.
    fn sort(&self, row: &[Estimate]) -> Vec<Estimate> {
        let radius = largest_error(row);
        let value = |index: &Estimate| Estimate {
            radius,
            ..row[index.value as usize]
        };
        self.argsort(row).iter().map(value).collect()
    }
}

fn largest_error(row: &[Estimate]) -> f64 {
    row.iter().map(|item| item.radius).fold(0.0, f64::max)
}
