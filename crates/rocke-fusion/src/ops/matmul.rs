//! The matrix products that `@` cannot say: over groups of rows, and with shuffled weights.

use rocke_kernels::{Gemm, Operator, View};

use super::exactly;
use super::product::{self, product_type};
use crate::TensorType;
use crate::operation::{Array, Binding, Draw, Given, Layout, NodeId, Operation, Registry, Require};

pub(super) fn register(registry: &mut Registry) {
    registry.register("shuffled_matmul", &["input", "weight", "offs"], |call| {
        let mut operands = vec![call.get("input")?, call.get("weight")?];
        operands.extend(call.optional::<NodeId>("offs")?);
        call.apply(ShuffledMatmul, &operands)
    });
    registry.register("grouped_mm", &["mat_a", "mat_b", "offs"], |call| {
        let operands = [call.get("mat_a")?, call.get("mat_b")?, call.get("offs")?];
        call.apply(GroupedMatmul, &operands)
    });
}

/// The position of `offs` among the operands of both operations.
const OFFS: usize = 2;

/// `mat_a[M, K]` times `mat_b[groups, K, N]`, where `offs: i32[groups]` holds the row before which
/// each group ends. The rows after the last group are zero.
#[derive(Clone, Copy, Debug)]
pub struct GroupedMatmul;

impl Operation for GroupedMatmul {
    fn name(&self) -> &'static str {
        "grouped_mm"
    }

    fn infer(
        &self,
        operands: &[TensorType],
        require: &mut Require<'_>,
    ) -> Result<Vec<TensorType>, String> {
        let [a, b, offs] = exactly(self.name(), operands)?;
        let [m, k] = require.tensor("mat_a", a, View::DTYPES)?;
        let [groups, b_rows, n] = require.tensor("mat_b", b, View::DTYPES)?;
        require.equal(&k, &b_rows, "the inner sizes")?;
        product::check_batch(a, &[groups], Some(offs), require)?;
        Ok(vec![TensorType {
            dtype: product_type(a.dtype, b.dtype),
            shape: vec![m, n],
        }])
    }

    fn lower(&self, bound: &Binding<'_>) -> Result<Box<dyn Operator>, String> {
        let [a, b] = [0, 1].map(|operand| bound.input(operand).into());
        Ok(Box::new(product::gemm(
            bound,
            a,
            b,
            bound.inputs[0].shape[1],
            Some(OFFS),
        )))
    }

    fn reference(&self, given: &Given<'_>) -> Result<Vec<Array>, String> {
        let [a, b, offs] = [0, 1, OFFS].map(|operand| given.operands[operand]);
        product::reference(given, a, b, Some(offs))
    }

    fn operand_layout(&self, operand: usize) -> Layout {
        match operand {
            OFFS => Layout::RowMajor,
            _ => Layout::Strided,
        }
    }

    fn takes_epilogue(&self) -> bool {
        true
    }

    fn draw(&self, operand: usize, shapes: &[Vec<u64>]) -> Option<Draw> {
        draw(operand, &shapes[0])
    }

    fn matrix_flops(&self, bound: &Binding<'_>) -> u64 {
        product::flops(bound, bound.inputs[0].shape[1])
    }
}

/// `input[.., M, K]` times the transpose of weights that are stored as `[N / 16, K / run, 16, run]`,
/// in runs of 16 bytes.
///
/// The weights may have the input's batch axes in front. Or they have one for groups of rows, and a
/// third operand says where those end, as in [`GroupedMatmul`].
#[derive(Clone, Copy, Debug)]
pub struct ShuffledMatmul;

impl Operation for ShuffledMatmul {
    fn name(&self) -> &'static str {
        "shuffled_matmul"
    }

    fn infer(
        &self,
        operands: &[TensorType],
        require: &mut Require<'_>,
    ) -> Result<Vec<TensorType>, String> {
        let ([a, weight] | [a, weight, _]) = operands else {
            return Err("`shuffled_matmul` takes an input, weights and perhaps `offs`".into());
        };
        let [outer @ .., _, k] = &a.shape[..] else {
            return Err(format!("`shuffled_matmul` takes a matrix, not {a}"));
        };
        require.shaped("input", a, View::DTYPES, &a.shape)?;
        let b = product::unshuffled_type(weight, require)?;
        let (batch, [n, b_columns]) = b.shape.split_last_chunk().expect("it is a matrix");
        require.equal(k, b_columns, "the inner sizes")?;
        product::check_batch(a, batch, operands.get(OFFS), require)?;
        Ok(vec![TensorType {
            dtype: product_type(a.dtype, b.dtype),
            shape: [&a.shape[..=outer.len()], std::slice::from_ref(n)].concat(),
        }])
    }

    fn lower(&self, bound: &Binding<'_>) -> Result<Box<dyn Operator>, String> {
        let [a, weight] = [&bound.inputs[0], &bound.inputs[1]];
        let k = a.shape[a.shape.len() - 1];
        let batch_strides = match weight.shape.len() - 4 {
            0 => vec![0; a.shape.len() - 2],
            axes => weight.view.strides[..axes].to_vec(),
        };
        let b = View {
            strides: [batch_strides, vec![1, k]].concat(),
            ..weight.view
        };
        let offs = bound.inputs.get(OFFS).map(|_| OFFS);
        let gemm = product::gemm(bound, bound.input(0).into(), b.input(1).into(), k, offs);
        Ok(Box::new(Gemm {
            is_shuffled: true,
            ..gemm
        }))
    }

    fn reference(&self, given: &Given<'_>) -> Result<Vec<Array>, String> {
        let b = product::transposed(&product::unshuffled(given.operands[1]));
        let offs = given.operands.get(OFFS).copied();
        product::reference(given, given.operands[0], &b, offs)
    }

    fn operand_layout(&self, operand: usize) -> Layout {
        match operand {
            0 => Layout::Strided,
            _ => Layout::RowMajor,
        }
    }

    fn takes_epilogue(&self) -> bool {
        true
    }

    fn draw(&self, operand: usize, shapes: &[Vec<u64>]) -> Option<Draw> {
        draw(operand, &shapes[0])
    }

    fn matrix_flops(&self, bound: &Binding<'_>) -> u64 {
        let shape = &bound.inputs[0].shape;
        product::flops(bound, shape[shape.len() - 1])
    }
}

fn draw(operand: usize, input_shape: &[u64]) -> Option<Draw> {
    let &[m, k] = input_shape.last_chunk()?;
    match operand {
        1 => Some(Draw::weights(k)),
        OFFS => Some(Draw::Ends(m)),
        _ => None,
    }
}
