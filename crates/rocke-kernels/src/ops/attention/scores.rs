//! From a step's `Q Kᵀ` to the scores that the softmax takes:
//!
//! ```text
//! S = mask(soft_cap(score_mod(Q Kᵀ * scale)) - slope * |key - diagonal|)
//! ```
//!
//! A masked score is minus infinity. Plain scores are not even scaled here, since the exponential's
//! FMA does that for free.

use rocke_arch::Scalar;
use rocke_ir::Val;
use rocke_tile::{COLUMNS, Position};

use super::row_block::{RowBlock, Tile};
use super::tensor::Tensor4;
use super::{Kind, Site};

/// What a block of rows needs to make its scores.
pub(super) struct Scores<'a, 'k> {
    block: RowBlock<'a, 'k>,
    /// The column vector of ALiBi's slopes.
    slopes: Option<Tile<'k>>,
    /// The end of the visible range.
    end: Val<'k>,
}

/// Some scores after `score_mod` and the soft cap.
struct Modified<'k> {
    value: Val<'k>,
    /// By the scaled product.
    derivative: Val<'k>,
}

impl<'a, 'k> Scores<'a, 'k> {
    pub fn new(block: RowBlock<'a, 'k>) -> Self {
        let slopes = block
            .params
            .inputs
            .slopes
            .map(|slopes| block.per_head(slopes, &block.column()));
        Scores {
            block,
            slopes,
            end: block.visible_range().end,
        }
    }

    /// What the scores are still to be multiplied by.
    pub fn pending_scale(&self) -> Val<'k, f32> {
        let scale = self.block.params.scale.typed::<f32>();
        if self.block.traits.is_plain {
            scale
        } else {
            scale.like(1)
        }
    }

    /// The scores of the step from `start`.
    pub fn of(&self, products: &Tile<'k>, start: Val<'k>) -> Tile<'k> {
        let scores = self.with_edges_unmasked(products, start);
        let [scores] = self.masked_at_edges([scores], start, f32::NEG_INFINITY);
        scores
    }

    /// The same, with anything outside the window and past the end.
    pub fn with_edges_unmasked(&self, products: &Tile<'k>, start: Val<'k>) -> Tile<'k> {
        if self.block.traits.is_plain {
            products.clone()
        } else {
            self.with_features(products, start)
        }
    }

    /// Whether nothing but the window and the end can mask a score.
    pub fn masks_only_edges(&self) -> bool {
        let traits = self.block.traits;
        traits.inputs.mask.is_none() && traits.mask_mod.is_none() && traits.score_mod.is_none()
    }

    /// The `gradients` by those `scores`, with none for a masked one, even where its V holds a NaN.
    pub fn without_masked(
        &self,
        gradients: &Tile<'k>,
        scores: &Tile<'k>,
        start: Val<'k>,
    ) -> Tile<'k> {
        if self.masks_only_edges() && self.block.traits.blocking.has_ring() {
            // A second branch, and the scores need not be kept.
            let [gradients] = self.masked_at_edges([gradients.clone()], start, 0.0);
            return gradients;
        }
        scores.zip(gradients, |score, gradient| {
            score.eq(f32::NEG_INFINITY).select(score.like(0), gradient)
        })
    }

    /// Their derivative by the scaled products.
    pub fn derivative(&self, products: &Tile<'k>, start: Val<'k>) -> Tile<'k> {
        products.map_vectors(|at, products| {
            self.modified(products, self.site(at, start))
                .derivative
                .typed()
        })
    }

    fn with_features(&self, products: &Tile<'k>, start: Val<'k>) -> Tile<'k> {
        let block = &self.block;
        let mut scores: Tile<'k> = products.map_vectors(|at, products| {
            self.modified(products, self.site(at, start)).value.typed()
        });
        if let Some(slopes) = &self.slopes {
            let distances: Tile<'k> = scores.map_vectors(|at, _| {
                let diagonal = block.diagonal(block.position(at.row().dynamic()));
                (columns(at, start) - diagonal)
                    .to(Scalar::F32)
                    .abs()
                    .typed()
            });
            scores = distances.fma(-slopes, scores);
        }
        if let Some(mask) = block.params.inputs.mask {
            let mask = if block.traits.rows == Kind::Queries {
                mask
            } else {
                mask.transposed()
            };
            let mask = mask
                .at(&[block.batch, block.heads[Kind::Queries]])
                .advanced(Tensor4::FEATURE, start);
            let columns_left = block.spans[block.streamed()].len - start;
            scores = scores.map_vectors(|at, scores| {
                let stored = block.load_vector(mask, at, Some(columns_left));
                match mask.dtype {
                    Scalar::Bool => stored.ne(0).select(scores, f32::NEG_INFINITY),
                    _ => scores + stored.cast::<f32>(),
                }
            });
        }
        if let Some(mask_mod) = &block.traits.mask_mod {
            scores = scores.map_vectors(|at, scores| {
                mask_mod
                    .0
                    .apply(scores.dynamic(), self.site(at, start))
                    .typed()
            });
        }
        scores
    }

    fn modified(&self, products: Val<'k, f32>, site: Site<'k>) -> Modified<'k> {
        let RowBlock { traits, params, .. } = self.block;
        let mut value = products.dynamic() * params.scale;
        let mut derivative = value.like(1);
        if let Some(score_mod) = &traits.score_mod {
            derivative = score_mod
                .derivative
                .as_ref()
                .map_or(derivative, |rule| rule.apply(value, site));
            value = score_mod.value.apply(value, site);
        }
        if let Some(cap) = params.soft_cap {
            let squashed = (value * (cap.like(1) / cap)).tanh();
            value = squashed * cap;
            derivative = derivative * (-squashed).fma(squashed, 1);
        }
        Modified { value, derivative }
    }

    fn site(&self, at: Position<'k>, start: Val<'k>) -> Site<'k> {
        let block = &self.block;
        let row = at.row().dynamic();
        let position = |kind| {
            if kind == block.traits.rows {
                block.position(row).splat(at.len)
            } else {
                columns(at, start)
            }
        };
        let [query, key] = Kind::BOTH.map(position);
        let [queries, keys] = block.spans.map(|span| span.len.splat(at.len));
        Site {
            batch: block.batch.splat(at.len),
            head: block.head(row).splat(at.len),
            query,
            key,
            queries,
            keys,
        }
    }

    /// Puts `other` outside the window and past the end. Most steps have none of that, and skip it.
    pub fn masked_at_edges<const N: usize>(
        &self,
        tiles: [Tile<'k>; N],
        start: Val<'k>,
        other: f32,
    ) -> [Tile<'k>; N] {
        let block = &self.block;
        let seen_by_all = block.window(block.last_position()).start
            ..block.window(block.first_position()).end.min(self.end);
        let mut is_on_edge = (start + block.traits.blocking.wave_n()).gt(seen_by_all.end);
        if block.traits.is_windowed {
            is_on_edge = is_on_edge | start.lt(seen_by_all.start);
        }
        let masked = |scores: &Tile<'k>| {
            let scores = scores.with_fresh_indices();
            let rows = scores.row_indices();
            let window = |row: Val<'k, i32>| block.window(block.position(row.dynamic()));
            let starts = block
                .traits
                .is_windowed
                .then(|| rows.map(|row| (window(row).start - start).typed()));
            let ends = rows.map(|row| (window(row).end.min(self.end) - start).typed());
            scores.masked_outside(starts.as_ref(), &ends, other)
        };
        block.k.typed().branch(
            is_on_edge,
            || tiles.each_ref().map(masked),
            || tiles.clone(),
        )
    }
}

/// The streamed positions of a vector of scores, in the step from `start`.
fn columns<'k>(at: Position<'k>, start: Val<'k>) -> Val<'k> {
    at.column_offsets().dynamic() + (start + at.origin[COLUMNS])
}
