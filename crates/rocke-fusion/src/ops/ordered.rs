//! The operations that follow the order along one axis: `cumsum`, `topk`, `argmax` and `argmin`.

use std::cmp::Ordering;

use rocke_arch::Scalar;
use rocke_kernels::{Operator, View};

use super::axis_of;
use crate::operation::{
    Array, Binding, Estimate, Given, Layout, Operation, Registry, Require, Strided,
};
use crate::{Size, TensorType};

pub(super) fn register(registry: &mut Registry) {
    registry.register("cumsum", &["input", "dim"], |call| {
        let (x, dim) = (call.get("input")?, call.get("dim")?);
        call.apply(Cumsum { dim }, &[x])
    });
    registry.register("topk", &["input", "k", "dim", "largest"], |call| {
        let (x, k) = (call.get("input")?, Some(call.get("k")?));
        let operation = Rank {
            k,
            dim: call.get_or("dim", -1)?,
            largest: call.get_or("largest", true)?,
        };
        call.apply(operation, &[x])
    });
    for (name, largest) in [("argmax", true), ("argmin", false)] {
        registry.register(name, &["input", "dim", "keepdim"], move |call| {
            let (x, dim, keepdim) = (
                call.get("input")?,
                call.optional("dim")?,
                call.get_or("keepdim", false)?,
            );
            let (x, shape) = call.build(|graph| {
                let mut shape = graph.ty(x).shape.clone();
                let axes = match dim {
                    Some(dim) => crate::Graph::axis(dim, shape.len()).map(|axis| axis..axis + 1)?,
                    None => 0..shape.len(),
                };
                shape.splice(
                    axes.clone(),
                    vec![Size::ONE; if keepdim { axes.len() } else { 0 }],
                );
                Ok((
                    if dim.is_some() {
                        x
                    } else {
                        graph.flatten(x, 0, -1)?
                    },
                    shape,
                ))
            })?;
            let index = call.apply(
                Rank {
                    k: None,
                    dim: dim.unwrap_or(0),
                    largest,
                },
                &[x],
            )?[0];
            Ok(vec![call.build(|graph| graph.reshape(index, shape))?])
        });
    }
}

/// The tensor with the axis `dim` moved to the end.
fn dim_last(tensor: &Strided, dim: i64) -> (Vec<u64>, View) {
    let (
        Strided {
            mut shape,
            mut view,
        },
        axis,
    ) = (tensor.clone(), axis_of(dim, tensor.shape.len()));
    shape[axis..].rotate_left(1);
    view.strides[axis..].rotate_left(1);
    (shape, view)
}

/// The running sum of floats along an axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cumsum {
    /// The axis.
    pub dim: i64,
}

impl Operation for Cumsum {
    fn name(&self) -> &'static str {
        "cumsum"
    }

    fn arguments(&self, operands: &[&str]) -> String {
        format!("{}, dim={}", operands[0], self.dim)
    }

    fn infer(
        &self,
        operands: &[TensorType],
        require: &mut Require<'_>,
    ) -> Result<Vec<TensorType>, String> {
        let [x] = super::exactly("cumsum", operands)?;
        require.axis(self.dim, x.shape.len())?;
        match x.dtype {
            Scalar::F16 | Scalar::Bf16 | Scalar::F32 => Ok(vec![x.clone()]),
            _ => Err(format!(
                "`cumsum` takes f16, bf16 or f32, not {x}; cast it first"
            )),
        }
    }

    fn lower(&self, bound: &Binding<'_>) -> Result<Box<dyn Operator>, String> {
        let ((shape, input), (_, output)) = (
            dim_last(&bound.inputs[0], self.dim),
            dim_last(&bound.outputs[0], self.dim),
        );
        Ok(Box::new(rocke_kernels::Cumsum {
            shape,
            input,
            output,
        }))
    }

    fn reference(&self, given: &Given<'_>) -> Result<Vec<Array>, String> {
        let x = given.operands[0];
        Ok(vec![x.map_rows(
            &[axis_of(self.dim, x.shape.len())],
            |row| {
                let (mut value, mut inherited, mut magnitude) = (0.0, 0.0, 0.0);
                let step = |(count, item): (u32, &Estimate)| {
                    (value, inherited, magnitude) = (
                        value + item.value,
                        inherited + item.radius,
                        magnitude + item.value.abs(),
                    );
                    // The additions' errors have either sign, so they grow as a random walk does.
                    let rounding =
                        f64::from(f32::EPSILON) * (4.0 + f64::from(count).sqrt()) * magnitude / 2.0;
                    Estimate::exact(value)
                        .widened(inherited + rounding)
                        .undetermined_if(inherited.is_infinite())
                };
                (0..).zip(row).map(step).collect()
            },
        )])
    }

    fn operand_layout(&self, _: usize) -> Layout {
        Layout::Strided
    }

    fn result_layout(&self, _: usize) -> Layout {
        Layout::Strided
    }
}

/// The best elements along an axis, best first. Of equal ones the first wins, and indices are i64.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rank {
    /// With a count this is `topk`, whose results are the values and the indices. Without, it is `argmax` or `argmin`,
    /// whose one result keeps the axis.
    pub k: Option<Size>,
    /// The axis.
    pub dim: i64,
    /// Whether the largest are best.
    pub largest: bool,
}

impl Rank {
    fn nan_wins(&self) -> bool {
        self.largest || self.k.is_none()
    }

    /// The positions of a row, best first. One whose place the tolerances leave open is undetermined.
    fn ranking(&self, row: &[Estimate]) -> Vec<Estimate> {
        let score = |position: usize| {
            if self.largest {
                row[position].value
            } else {
                -row[position].value
            }
        };
        let mut order: Vec<_> = (0..row.len()).collect();
        order.sort_by(|&a, &b| {
            let nan_first = score(b).is_nan().cmp(&score(a).is_nan());
            let of_nans = if self.nan_wins() {
                nan_first
            } else {
                nan_first.reverse()
            };
            of_nans.then(score(b).partial_cmp(&score(a)).unwrap_or(Ordering::Equal))
        });
        let slack = row.iter().map(|item| item.radius).fold(0.0, f64::max);
        let is_close = |a: usize, b: usize| {
            let gap = order
                .get(a)
                .zip(order.get(b))
                .map(|(&a, &b)| (score(a) - score(b)).abs());
            slack.is_infinite() || slack > 0.0 && gap.is_some_and(|gap| gap <= 2.0 * slack)
        };
        let position = |(place, &at): (usize, &usize)| {
            Estimate::exact(at as f64).undetermined_if(
                is_close(place, place + 1) || is_close(place, place.wrapping_sub(1)),
            )
        };
        order.iter().enumerate().map(position).collect()
    }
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
        let (x, Self { dim, largest, .. }) = (operands[0], self);
        match &self.k {
            Some(k) => format!("{x}, {k}, dim={dim}, largest={largest}"),
            None => format!("{x}, dim={dim}, keepdim=true"),
        }
    }

    fn infer(
        &self,
        operands: &[TensorType],
        require: &mut Require<'_>,
    ) -> Result<Vec<TensorType>, String> {
        let [x] = super::exactly(self.name(), operands)?;
        if !View::DTYPES.contains(&x.dtype) {
            return Err(format!(
                "`{}` does not take {x}; cast it first",
                self.name()
            ));
        }
        let (axis, k) = (
            require.axis(self.dim, x.shape.len())?,
            self.k.clone().unwrap_or(Size::ONE),
        );
        require.at_most(&k, &x.shape[axis], "the number of elements to pick")?;
        require.at_most(&k, &(rocke_kernels::TopK::MAX_K as i64).into(), "k")?;
        let mut values = x.clone();
        values.shape[axis] = k;
        let indices = TensorType {
            dtype: Scalar::I64,
            ..values.clone()
        };
        Ok(if self.k.is_some() {
            vec![values, indices]
        } else {
            vec![indices]
        })
    }

    fn lower(&self, bound: &Binding<'_>) -> Result<Box<dyn Operator>, String> {
        let (shape, input) = dim_last(&bound.inputs[0], self.dim);
        let mut outputs = bound
            .outputs
            .iter()
            .rev()
            .map(|output| dim_last(output, self.dim));
        let (ranked, indices) = outputs.next().expect("the indices are the last result");
        let (k, values) = (
            ranked[ranked.len() - 1],
            outputs.next().map(|(_, view)| view),
        );
        let (largest, nan_wins) = (self.largest, self.nan_wins());
        Ok(Box::new(rocke_kernels::TopK {
            shape,
            k,
            largest,
            nan_wins,
            input,
            indices,
            values,
        }))
    }

    fn reference(&self, given: &Given<'_>) -> Result<Vec<Array>, String> {
        let (x, axis) = (
            given.operands[0],
            axis_of(self.dim, given.operands[0].shape.len()),
        );
        let best = |each: &dyn Fn(&[Estimate]) -> Vec<Estimate>| {
            x.map_rows(&[axis], each)
                .slice(axis, 0, 1, given.shapes[0].clone())
        };
        let values = |row: &[Estimate]| {
            // Whichever element takes a place, its value is as near as the least certain one's.
            let slack = row.iter().map(|item| item.radius).fold(0.0, f64::max);
            let value = |position: &Estimate| Estimate {
                radius: slack,
                ..row[position.value as usize]
            };
            self.ranking(row).iter().map(value).collect()
        };
        Ok(self
            .k
            .iter()
            .map(|_| best(&values))
            .chain([best(&|row| self.ranking(row))])
            .collect())
    }

    fn operand_layout(&self, _: usize) -> Layout {
        Layout::Strided
    }

    fn result_layout(&self, _: usize) -> Layout {
        Layout::Strided
    }
}
