//! The matrix products that `@` cannot say: a grouped GEMM, and one with preshuffled weights.
//!
//! ```text
//! grouped_mm         y[offs[g - 1]:offs[g]] = a[offs[g - 1]:offs[g]] @ b[g]
//! shuffled_matmul    y = a @ wᵀ,  where w[n, k] = weight[n / 16, k / run, n % 16, k % run]
//! ```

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

// The positions of the operands, in both operations.
const A: usize = 0;
const B: usize = 1;
const OFFS: usize = 2;

/// The axes that one matrix of shuffled weights has.
const SHUFFLED_RANK: usize = 4;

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
        let [a, b] = [A, B].map(|operand| bound.input(operand).into());
        Ok(Box::new(product::gemm(
            bound,
            a,
            b,
            k_of(bound),
            Some(OFFS),
        )))
    }

    fn reference(&self, given: &Given<'_>) -> Result<Vec<Array>, String> {
        let [a, b, offs] = [A, B, OFFS].map(|operand| given.operands[operand]);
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
        draw(operand, &shapes[A])
    }

    fn matrix_flops(&self, bound: &Binding<'_>) -> u64 {
        product::flops(bound, k_of(bound))
    }
}

/// `input[.., M, K]` times the transpose of weights that are stored as
/// `[N / 16, K / run, 16, run]`, in runs of 16 bytes.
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
        let a = &bound.inputs[A];
        let weight = &bound.inputs[B];
        let k = k_of(bound);
        let batch_strides = match weight.shape.len() - SHUFFLED_RANK {
            0 => vec![0; a.shape.len() - 2],
            axes => weight.view.strides[..axes].to_vec(),
        };
        let b = View {
            strides: [batch_strides, vec![1, k]].concat(),
            ..weight.view
        };
        let offs = bound.inputs.get(OFFS).map(|_| OFFS);
        let gemm = product::gemm(bound, bound.input(A).into(), b.input(B).into(), k, offs);
        Ok(Box::new(Gemm {
            is_shuffled: true,
            ..gemm
        }))
    }

    fn reference(&self, given: &Given<'_>) -> Result<Vec<Array>, String> {
        let b = product::transposed(&product::unshuffled(given.operands[B]));
        let offs = given.operands.get(OFFS).copied();
        product::reference(given, given.operands[A], &b, offs)
    }

    fn operand_layout(&self, operand: usize) -> Layout {
        match operand {
            A => Layout::Strided,
            _ => Layout::RowMajor,
        }
    }

    fn takes_epilogue(&self) -> bool {
        true
    }

    fn draw(&self, operand: usize, shapes: &[Vec<u64>]) -> Option<Draw> {
        draw(operand, &shapes[A])
    }

    fn matrix_flops(&self, bound: &Binding<'_>) -> u64 {
        product::flops(bound, k_of(bound))
    }
}

fn k_of(bound: &Binding<'_>) -> u64 {
    *bound.inputs[A].shape.last().expect("it is a matrix")
}

fn draw(operand: usize, input_shape: &[u64]) -> Option<Draw> {
    let &[m, k] = input_shape.last_chunk()?;
    match operand {
        B => Some(Draw::weights(k)),
        OFFS => Some(Draw::Ends(m)),
        _ => None,
    }
}
