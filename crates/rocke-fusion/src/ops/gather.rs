//! `gather`, `index_select` and `embedding`.

use rocke_arch::Scalar;
use rocke_kernels::{Operator, View};

use super::axis_of;
use crate::TensorType;
use crate::operation::{Array, Binding, Draw, Given, Layout, Operation, Registry, Require};

pub(super) fn register(registry: &mut Registry) {
    for (name, whole_slices) in [("gather", false), ("index_select", true)] {
        registry.register(name, &["input", "dim", "index"], move |call| {
            let (operands, dim) = ([call.get("input")?, call.get("index")?], call.get("dim")?);
            call.apply(Gather { dim, whole_slices }, &operands)
        });
    }
    registry.register("embedding", &["input", "weight"], |call| {
        let operands = [call.get("weight")?, call.get("input")?];
        call.apply(
            Gather {
                dim: 0,
                whole_slices: true,
            },
            &operands,
        )
    });
}

/// Picks from its first operand by the i32 or i64 indices in its second. One that is out of range, as every negative
/// one is, makes the next wait fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gather {
    /// The axis that the indices count along.
    pub dim: i64,
    /// Whether each index picks all that lies at its place along `dim`, as in `index_select`: the indices' axes then
    /// stand in for that one. Otherwise it picks one element, as in `gather`, and the result has the indices' shape.
    pub whole_slices: bool,
}

impl Operation for Gather {
    fn name(&self) -> &'static str {
        if self.whole_slices {
            "index_select"
        } else {
            "gather"
        }
    }

    fn arguments(&self, operands: &[&str]) -> String {
        format!("{}, {}, {}", operands[0], self.dim, operands[1])
    }

    fn infer(
        &self,
        operands: &[TensorType],
        require: &mut Require<'_>,
    ) -> Result<Vec<TensorType>, String> {
        let (name, [source, indices]) = (self.name(), super::exactly(self.name(), operands)?);
        if !matches!(indices.dtype, Scalar::I32 | Scalar::I64) {
            return Err(format!(
                "`{name}` needs indices of i32 or i64, but they are {indices}"
            ));
        }
        let axis = require.axis(self.dim, source.shape.len())?;
        if self.whole_slices {
            let shape = [
                &source.shape[..axis],
                &indices.shape,
                &source.shape[axis + 1..],
            ]
            .concat();
            return Ok(vec![TensorType {
                dtype: source.dtype,
                shape,
            }]);
        }
        if source.shape.len() != indices.shape.len() {
            return Err(format!(
                "`{name}` needs as many axes in the indices, {indices}, as in the input, {source}"
            ));
        }
        for other in (0..source.shape.len()).filter(|&other| other != axis) {
            require.at_most(
                &indices.shape[other],
                &source.shape[other],
                format!("axis {other} of the indices"),
            )?;
        }
        Ok(vec![TensorType {
            dtype: source.dtype,
            shape: indices.shape.clone(),
        }])
    }

    fn lower(
        &self,
        Binding {
            inputs, outputs, ..
        }: &Binding<'_>,
    ) -> Result<Box<dyn Operator>, String> {
        let (source, indices, axis) = (
            &inputs[0].view,
            &inputs[1].view,
            axis_of(self.dim, inputs[0].shape.len()),
        );
        let (before, after) = (&source.strides[..axis], &source.strides[axis + 1..]);
        let zeros = |count: usize| vec![0; count];
        let (picked_axes, index_strides) = match self.whole_slices {
            true => (
                indices.strides.len(),
                [
                    zeros(before.len()),
                    indices.strides.clone(),
                    zeros(after.len()),
                ]
                .concat(),
            ),
            false => (1, indices.strides.clone()),
        };
        Ok(Box::new(rocke_kernels::Gather {
            shape: outputs[0].shape.clone(),
            choices: inputs[0].shape[axis],
            source: View {
                strides: [&[source.strides[axis]], before, &zeros(picked_axes), after].concat(),
                ..*source
            },
            indices: View {
                strides: index_strides,
                ..*indices
            },
            output: outputs[0].view.clone(),
        }))
    }

    fn reference(
        &self,
        Given {
            operands, shapes, ..
        }: &Given<'_>,
    ) -> Result<Vec<Array>, String> {
        let (source, indices, axis) = (
            operands[0],
            operands[1],
            axis_of(self.dim, operands[0].shape.len()),
        );
        let choices = source.shape[axis];
        if let Some(bad) = indices
            .items
            .iter()
            .find(|index| !(0.0..choices as f64).contains(&index.value))
        {
            return Err(format!(
                "the index {} is out of range for {choices} elements",
                bad.value
            ));
        }
        let picked_axes = axis..axis
            + if self.whole_slices {
                indices.shape.len()
            } else {
                1
            };
        Ok(vec![Array::from_fn(shapes[0].clone(), |point| {
            let index = indices.at(if self.whole_slices {
                &point[picked_axes.clone()]
            } else {
                point
            });
            let picked = [
                &point[..axis],
                &[index.value as usize],
                &point[picked_axes.end..],
            ]
            .concat();
            source.at(&picked).undetermined_if(index.radius > 0.0)
        })])
    }

    fn operand_layout(&self, _: usize) -> Layout {
        Layout::Strided
    }

    fn result_layout(&self, _: usize) -> Layout {
        Layout::Strided
    }

    fn bytes_moved(&self, bound: &Binding<'_>) -> Option<u64> {
        let picked = bound.outputs[0].bytes();
        Some(bound.inputs[0].bytes().min(picked) + bound.inputs[1].bytes() + picked)
    }

    fn draw(&self, operand: usize, shapes: &[Vec<u64>]) -> Option<Draw> {
        (operand == 1)
            .then(|| Draw::Integers(0..shapes[0][axis_of(self.dim, shapes[0].len())] as i64))
    }
}
