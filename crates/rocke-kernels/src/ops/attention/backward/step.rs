//! One step of the backward pass's main loop, in either of two orders.
//!
//! Usually each product is started as soon as its operands are there, and waited for as late as can
//! be. So warpgroups multiply during the work on the scores:
//!
//! ```text
//! matrix cores   │ S │ dP │ dV │ dK │
//! waves          │   │ P  │ dS │    │
//! ```
//!
//! On CDNA a wave's MFMAs hold it up, but another wave's VALU instructions issue under them. So
//! large blocks take a step *in phases*, and the two waves of a SIMD take turns at the matrix core:
//!
//! ```text
//! early wave     │ P, dS of i           │ dK, dV of i;  S, dP of i + 1 │ P, dS of i + 1
//! late wave      │ dK, dV;  S, dP of i  │ P, dS of i                   │ dK, dV of i;  S, dP
//! ```

use rocke_ir::Val;
use rocke_tile::{
    COLUMNS, Loader, Milestone, PendingDot, Pipeline, Round, SharedTile, pin_schedule,
    rounded_for_product,
};

use super::kernel::{BackwardKernel, Gradient, Rows, Sums};
use super::statistics::Statistics;
use crate::ops::attention::row_block::{RowBlock, Tile};
use crate::ops::attention::scores::Scores;

/// The steps over one head of the other sequence.
pub(super) struct MainLoop<'a, 'k> {
    pub kernel: &'a BackwardKernel,
    pub block: RowBlock<'a, 'k>,
    pub rows: &'a Rows<'k>,
    pub scores: Scores<'a, 'k>,
    pub pipeline: Pipeline<'k>,
}

impl<'k> MainLoop<'_, 'k> {
    pub fn run<const N: usize>(&self, loaders: [&Loader<'_, 'k>; N], sums: Sums<'k>) -> Sums<'k> {
        let step = match self.kernel.traits.blocking.is_ping_pong {
            true => Self::step_in_phases,
            false => Self::step,
        };
        self.pipeline
            .run(loaders, sums, |round, sums| step(self, round, sums))
    }

    /// Those of the step from `start`, whose records may be `in_lds`.
    fn statistics(&self, in_lds: Option<&SharedTile<'k>>, start: Val<'k>) -> Statistics<'k> {
        match (&self.rows.statistics, in_lds) {
            (Some(of_rows), _) => of_rows.clone(),
            (None, Some(in_lds)) => self.kernel.records(self.block).read(in_lds),
            (None, None) => self.kernel.records(self.block).load(start),
        }
    }

    /// For plain scores, and a kernel that needs `dP`.
    fn step_in_phases<const N: usize>(
        &self,
        round: &mut Round<'_, 'k, N>,
        sums: Sums<'k>,
    ) -> Sums<'k> {
        let MainLoop {
            kernel,
            block,
            rows,
            scores,
            ..
        } = self;
        let start = round.start;
        let read_ahead = block.traits.blocking.read_ahead;

        let of_dp = rows.of_dp.as_ref().expect("dV is summed along with dK");
        let dots = [&rows.of_scores, of_dp].into_iter().zip(&round.tiles);
        let dots = dots.map(|(resident, tile)| {
            block
                .qk
                .start_dot(resident, &block.unpadded(tile).transposed(), None)
        });
        let results = PendingDot::wait_all_reading_ahead(dots.collect(), read_ahead, |at| {
            if at == Milestone::Read {
                round.release();
            }
        });

        let in_lds = round.tiles.get(kernel.streams.len()).cloned();
        let brief = match (&rows.statistics, &in_lds) {
            (Some(of_rows), _) => of_rows.brief(),
            (None, Some(in_lds)) => kernel.records(*block).read_brief(in_lds),
            (None, None) => kernel.records(*block).load_brief(start),
        };
        round.prefetch();

        // Packed f32 instructions would wait for the other wave's MFMAs.
        let layout = results[0].layout();
        let [s, dp] = [0, 1].map(|index| results[index].in_layout(&layout.row_major(1)));
        let k = block.k.typed();
        let scale = scores.pending_scale();
        let is_huge = brief.is_huge();
        let corrected = || {
            // Each field is read only when it is needed, as registers are short.
            let statistics = || self.statistics(in_lds.as_ref(), start);
            let shifted = statistics().shifted(&(&s * scale));
            pin_schedule(block.k);
            statistics().exponents(&shifted)
        };
        let exponents = k.branch(is_huge, corrected, || brief.exponents(&s, scale));
        let p = exponents.fast_exp2();
        let ds = &p * dp.fma(block.params.value_scale.typed::<f32>(), -&brief.delta);
        let [p, ds] = scores.masked_at_edges([p, ds], start, 0.0);
        // A sum that stays zero gives no correction, which only a huge log-sum-exp needs.
        let row_sum = sums.row_sum.map(|row_sum| {
            let added = || row_sum.plus(&p.reduce_in_thread(COLUMNS, |a, b| a + b));
            k.branch(is_huge, added, || row_sum.clone())
        });
        let lefts = Vec::from_iter(kernel.gradients.iter().map(|&(gradient, _)| {
            let left = match gradient {
                Gradient::Values => &p,
                _ => &ds,
            };
            rounded_for_product(&left.in_layout(layout), block.traits.dtype)
        }));

        let product = kernel.gradient_product(*block);
        let operands = lefts.iter().zip(&kernel.streams.for_gradients);
        let dots = operands.zip(sums.gradients).map(|((left, &right), sum)| {
            product.start_dot(left, &block.unpadded(&round.acquire(right)), Some(sum))
        });
        let gradients = PendingDot::wait_all_reading_ahead(dots.collect(), read_ahead, |_| {});
        Sums { gradients, row_sum }
    }

    fn step<const N: usize>(&self, round: &mut Round<'_, 'k, N>, sums: Sums<'k>) -> Sums<'k> {
        let MainLoop {
            kernel,
            block,
            rows,
            scores,
            ..
        } = self;
        let start = round.start;
        let tiles = round.tiles.clone();
        let tile = |index: usize| block.unpadded(&tiles[index]);
        let start_gradient = |gradient: Gradient, left: &Tile<'k>| {
            let index = kernel
                .gradients
                .iter()
                .position(|&(own, _)| own == gradient)?;
            let right = tile(kernel.streams.for_gradients[index]);
            let sum = sums.gradients[index].clone();
            Some(
                block
                    .pv
                    .start_dot(&left.to(block.traits.dtype), &right, Some(sum)),
            )
        };

        let products = block
            .qk
            .start_dot(&rows.of_scores, &tile(0).transposed(), None);
        let dp = rows.of_dp.as_ref();
        let dp = dp.map(|resident| block.qk.start_dot(resident, &tile(1).transposed(), None));
        if block.traits.blocking.has_ring() {
            round.prefetch();
        }

        let products = products.wait_before(dp.as_ref().as_slice());
        // With no dV, nothing needs P before dS, so one branch can mask both.
        let masks_late = scores.masks_only_edges() && rows.statistics.is_some();
        let s = if masks_late {
            scores.with_edges_unmasked(&products, start)
        } else {
            scores.of(&products, start)
        };
        // Each use reads only what it needs, and where it needs it, which saves registers.
        let statistics = || self.statistics(tiles.get(kernel.streams.len()), start);
        let mut p = statistics().probabilities(&(&s * scores.pending_scale()));
        let of_values = start_gradient(Gradient::Values, &p);

        let of_scores = dp.and_then(|dp| {
            let dp = dp.wait_before(of_values.as_ref().as_slice());
            let ds = &p * dp.fma(block.params.value_scale.typed::<f32>(), -statistics().delta);
            let mut ds = ds * scores.derivative(&products, start);
            if masks_late {
                [p, ds] = scores.masked_at_edges([p.clone(), ds], start, 0.0);
            } else {
                ds = scores.without_masked(&ds, &s, start);
            }
            start_gradient(kernel.gradients[0].0, &ds)
        });
        Sums {
            row_sum: sums.row_sum.map(|row_sum| row_sum.plus(&p)),
            gradients: of_scores
                .into_iter()
                .chain(of_values)
                .map(PendingDot::wait)
                .collect(),
        }
    }
}
