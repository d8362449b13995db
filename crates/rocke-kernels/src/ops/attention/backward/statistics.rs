//! What the gradients need to know of a query's whole row of scores:
//!
//! ```text
//! delta = rowsum(dO * O)        P = exp2((S - lse) * log2(e) - correction)
//! ```
//!
//! A row of `exp(S - lse)` should sum to one, but a huge `lse` has lost its low bits: in f32,
//! `-1e9 + log(64)` is `-1e9`. So the kernel for dQ, which runs first, also sums each row. It
//! stores the deltas and what each `lse` lacks, for the other kernels.

use std::f64::consts::LOG2_E;

use rocke_arch::Scalar;
use rocke_ir::Val;
use rocke_tile::{ROWS, RegisterTile, RowSums};

use super::kernel::BackwardKernel;
use crate::ops::attention::Kind;
use crate::ops::attention::row_block::{RowBlock, Tile};
use crate::ops::attention::tensor::Tensor4;

/// The share of a log-sum-exp that rounding can explain.
const FEW_ULP: f64 = 4.0 * f32::EPSILON as f64;

/// Column vectors where the rows are queries, and else row vectors.
#[derive(Clone)]
pub(super) struct Statistics<'k> {
    log_sum_exp: Tile<'k>,
    pub delta: Tile<'k>,
    /// The kernel for dQ learns it only at its end, and then scales its result instead.
    correction: Option<Tile<'k>>,
}

/// Where one head's statistics are.
struct Places<'k> {
    log_sum_exp: Tensor4<'k>,
    delta: Tensor4<'k>,
    correction: Tensor4<'k>,
}

impl<'k> Places<'k> {
    fn of(kernel: &BackwardKernel, block: RowBlock<'_, 'k>) -> Self {
        let [log_sum_exp, delta] = [kernel.log_sum_exp, kernel.deltas]
            .map(|id| block.sequence(block.params.tensor(id), Kind::Queries));
        // Each correction follows its delta, so one pointer and its strides serve both.
        Places {
            log_sum_exp,
            delta,
            correction: Tensor4 {
                base: delta.base.offset(Scalar::F32.bytes()),
                ..delta
            },
        }
    }
}

impl<'k> Statistics<'k> {
    /// Those of a block of queries. The deltas are also stored.
    pub fn of_rows(
        kernel: &BackwardKernel,
        block: RowBlock<'_, 'k>,
        out: &RegisterTile<'k>,
        grad_out: &RegisterTile<'k>,
    ) -> Self {
        let places = Places::of(kernel, block);

        let delta = (out.cast::<f32>() * grad_out.cast::<f32>()).row_sum();
        block.store(places.delta, &delta);
        Statistics {
            log_sum_exp: block.load_column(places.log_sum_exp),
            delta,
            correction: None,
        }
    }

    /// Those of the queries in the step from `start`.
    pub fn of_columns(kernel: &BackwardKernel, block: RowBlock<'_, 'k>, start: Val<'k>) -> Self {
        let places = Places::of(kernel, block);
        let layout = block.qk.result_layout().without(ROWS);
        let limits = [None, Some(block.visible_range().end - start)];
        let load = |sequence: Tensor4<'k>| {
            let step = sequence.advanced(Tensor4::POSITION, start).transposed();
            Tile::from_fn(block.k, &layout, |at| {
                step.tile(at.origin, limits).load(at.offset, at.len).typed()
            })
        };
        Statistics {
            log_sum_exp: load(places.log_sum_exp),
            delta: load(places.delta),
            correction: Some(load(places.correction)),
        }
    }

    /// `P`, for scores that have been scaled.
    pub fn probabilities(&self, scores: &Tile<'k>) -> Tile<'k> {
        // A fully masked row has a log-sum-exp of minus infinity, as all its scores are.
        let shifted = scores - self.log_sum_exp.max(f32::MIN);
        match &self.correction {
            Some(correction) => shifted.fma(LOG2_E, -correction).fast_exp2(),
            None => (shifted * LOG2_E).fast_exp2(),
        }
    }

    /// Stores each query's correction, given each thread's share of its row's sum of `P`. Gives the
    /// factor that applies it.
    pub fn store_correction(
        &self,
        kernel: &BackwardKernel,
        block: RowBlock<'_, 'k>,
        row_sums: &RowSums<'k>,
    ) -> Tile<'k> {
        let mut row_sum = row_sums.total().with_fresh_indices();
        if let Some(sinks) = block.params.inputs.sinks {
            row_sum = &row_sum + (block.per_head(sinks, &row_sum) - &self.log_sum_exp).exp();
        }
        // A greater difference means that the log-sum-exp covers other keys too, as in ring
        // attention.
        let lacking = row_sum.log2();
        let correction = lacking
            .abs()
            .lt(self.log_sum_exp.abs() * (FEW_ULP * LOG2_E))
            .select(&lacking, 0);
        block.store(Places::of(kernel, block).correction, &correction);
        (-correction).fast_exp2()
    }
}
