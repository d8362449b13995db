//! `cumsum`: an inclusive scan along one axis.
//!
//! ```text
//! y[i] = x[0] + x[1] + … + x[i]
//! ```

use rocke_arch::Scalar;
use rocke_kernels::Operator;

use super::{axis_of, with_dim_last};
use crate::TensorType;
use crate::graph::Typed;
use crate::operation::{Array, Binding, Estimate, Given, Layout, Operation, Registry, Require};

pub(super) fn register(registry: &mut Registry) {
    registry.register("cumsum", &["input", "dim"], |call| {
        let x = call.get("input")?;
        let dim = call.get("dim")?;
        call.apply(Cumsum { dim }, &[x])
    });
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

    fn infer(&self, operands: &[TensorType], require: &mut Require<'_>) -> Typed<Vec<TensorType>> {
        let [x] = super::exactly(self.name(), operands)?;
        require.axis(self.dim, x.shape.len())?;
        match x.dtype {
            Scalar::F16 | Scalar::Bf16 | Scalar::F32 => Ok(vec![x.clone()]),
            _ => Err(format!(
                "`cumsum` takes f16, bf16 or f32, not {x}; cast it first"
            )),
        }
    }

    fn lower(&self, bound: &Binding<'_>) -> Typed<Box<dyn Operator>> {
        let input = with_dim_last(&bound.inputs[0], self.dim);
        let output = with_dim_last(&bound.outputs[0], self.dim);
        Ok(Box::new(rocke_kernels::Cumsum {
            shape: input.shape,
            input: input.view,
            output: output.view,
        }))
    }

    fn reference(&self, given: &Given<'_>) -> Typed<Vec<Array>> {
        let x = given.operands[0];
        let axis = axis_of(self.dim, x.shape.len());
        Ok(vec![x.map_rows(&[axis], running_sums)])
    }

    fn operand_layout(&self, _: usize) -> Layout {
        Layout::Strided
    }

    fn result_layout(&self, _: usize) -> Layout {
        Layout::Strided
    }
}

/// Each sum allows for its terms' errors, and for additions in f32 in any order.
fn running_sums(row: &[Estimate]) -> Vec<Estimate> {
    /// The roundings that even the shortest sum is allowed.
    const BASE_ROUNDINGS: f64 = 4.0;
    let unit_roundoff = f64::from(f32::EPSILON) / 2.0;

    let mut sums = Vec::with_capacity(row.len());
    let mut sum = 0.0;
    let mut sum_of_errors = 0.0;
    let mut sum_of_magnitudes = 0.0;
    for (additions, term) in row.iter().enumerate() {
        sum += term.value;
        sum_of_errors += term.radius;
        sum_of_magnitudes += term.value.abs();
        // The additions' errors have either sign, so they grow as a random walk does.
        let roundings = BASE_ROUNDINGS + (additions as f64).sqrt();
        let error = sum_of_errors + unit_roundoff * roundings * sum_of_magnitudes;
        let estimate = Estimate::exact(sum).widened(error);
        sums.push(estimate.undetermined_if(sum_of_errors.is_infinite()));
    }
    sums
}
