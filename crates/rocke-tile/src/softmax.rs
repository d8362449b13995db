//! The online softmax of FlashAttention, for rows whose scores `S` come a tile at a time:
//!
//! ```text
//! m' = max(m, rowmax(S))        P = exp(S - m')
//! l  = l * exp(m - m') + rowsum(P)
//! O  = O * exp(m - m') + P V                         and in the end, O / l
//! ```
//!
//! The result is the same for any `m`, which only keeps `P` in range. So `m` is raised only when a
//! score exceeds it by much, as in FlashAttention-4, and most steps rescale nothing. Each lane keeps
//! its own share of `l`, so those steps exchange nothing between lanes either.

use std::f64::consts::{LN_2, LOG2_E};

use rocke_arch::{Caps, Scalar};
use rocke_ir::typed::Known;
use rocke_ir::{Builder, Val};

use crate::layout::{COLUMNS, Coords, ROWS};
use crate::registers::RegisterTile;

type Tile<'k> = RegisterTile<'k, f32>;

/// A score may exceed its row's maximum by this power of two before that is raised. With the [`LIFT`],
/// the probabilities then still fit f16.
const RESCALE_THRESHOLD: f64 = 8.0;

/// The maximum itself has this power of two as its probability, which keeps small ones out of f16's
/// subnormals. Some matrix cores read those as zero.
const LIFT: f64 = 7.0;

/// An exponent is one FMA, which leaves in it the rounding error of the scaled maximum. From this
/// size on that would show, and at last overflow, so the maximum is subtracted first.
const HUGE: f64 = 1024.0;

/// What a loop knows of some rows' softmax so far.
///
/// ```text
/// let exponents = softmax.update_max(&scores);
/// let probabilities = softmax.probabilities::<f16>(&exponents);
/// softmax.output = dot_add(&probabilities, &values, softmax.output);
/// ```
#[derive(Clone)]
pub struct OnlineSoftmax<'k> {
    /// `m`, not yet scaled. It is finite, so that a masked score's difference from it is no NaN.
    row_max: Tile<'k>,
    /// Each thread's share of `l`.
    row_sum: Tile<'k>,
    /// `O`, which the caller adds to.
    pub output: Tile<'k>,
    scale: Val<'k, f32>,
    fuses_subtraction: bool,
}
rocke_ir::carry!(OnlineSoftmax<'k> { row_max, row_sum, output });

impl<'k> OnlineSoftmax<'k> {
    /// For an output of this `shape`. Scores are multiplied by `scale`, which must be positive.
    #[track_caller]
    pub fn new(shape: Coords, scale: Val<'k, f32>) -> Self {
        let k = scale.builder();
        let _blame = k.blame_caller();
        let column = [shape[ROWS], 1];
        OnlineSoftmax {
            row_max: Tile::full(k, column, f32::MIN),
            row_sum: Tile::zeros(k, column),
            output: Tile::zeros(k, shape),
            scale,
            fuses_subtraction: true,
        }
    }

    /// Takes one more instruction for each score, but keeps the scores out of the branch that
    /// rescales, where they take more registers.
    #[must_use]
    pub fn saving_registers(self) -> Self {
        OnlineSoftmax {
            fuses_subtraction: false,
            ..self
        }
    }

    /// Raises the maxima that `scores` are too far above, and gives the base-2 logarithms of their
    /// probabilities. A masked score is minus infinity.
    ///
    /// A row's maximum depends on its own scores alone, and so do the bits of its result.
    #[track_caller]
    pub fn update_max(&mut self, scores: &Tile<'k>) -> Tile<'k> {
        let k = self.scale.builder();
        let _blame = k.blame_caller();
        let to_log2 = self.scale * LOG2_E;
        // A NaN reaches the result through its probability, so whichever maximum is cheaper will do.
        let keeps_nan = k.arch().is_some_and(|arch| arch.has(Caps::NAN_MIN_MAX));
        let max = move |a: Val<'k, f32>, b| if keeps_nan { a.max(b) } else { a.max_num(b) };
        let exceeds = |peak: &Tile<'k>| ((peak - &self.row_max) * to_log2).gt(RESCALE_THRESHOLD);
        let is_huge = |row_max: &Tile<'k>| (row_max * to_log2).abs().gt(HUGE);

        // Each wave decides for itself whether to rescale, so that branch can hold no barrier.
        let peaks = match scores.rows_span_waves() {
            true => scores.reduce(COLUMNS, max),
            false => scores.reduce_in_thread(COLUMNS, max),
        };
        let mut must_rescale = exceeds(&peaks);
        if self.fuses_subtraction {
            must_rescale = must_rescale | is_huge(&self.row_max);
        }

        let rescale = || {
            let peak = peaks.reduce(COLUMNS, max);
            let row_max = exceeds(&peak).select(&peak, &self.row_max);
            let correction = ((&self.row_max - &row_max) * to_log2).fast_exp2();
            let subtracted = is_huge(&row_max).select(&row_max, 0);
            let rebased = self
                .fuses_subtraction
                .then(|| (&row_max - &subtracted, scores - &subtracted));
            let row_sum = &self.row_sum * &correction;
            (
                OnlineSoftmax {
                    row_max,
                    row_sum,
                    output: &self.output * &correction,
                    ..*self
                },
                rebased,
            )
        };
        let keep = || {
            (
                self.clone(),
                self.fuses_subtraction
                    .then(|| (self.row_max.clone(), scores.clone())),
            )
        };
        let (updated, rebased) = k.typed().branch(must_rescale.any_in_wave(), rescale, keep);
        *self = updated;
        match rebased {
            Some((row_max, scores)) => scores.fma(to_log2, row_max.fma(-to_log2, LIFT)),
            None => (scores - &self.row_max).fma(to_log2, LIFT),
        }
    }

    /// The probabilities with these `exponents`, not yet divided by the row's sum, to which they are
    /// added.
    #[track_caller]
    pub fn probabilities<T: Known>(&mut self, exponents: &Tile<'k>) -> RegisterTile<'k, T> {
        let _blame = self.scale.builder().blame_caller();
        self.probabilities_as(exponents, T::ELEM).typed()
    }

    /// The same, for a type that is chosen as the kernel is built.
    #[track_caller]
    pub fn probabilities_as(&mut self, exponents: &Tile<'k>, dtype: Scalar) -> RegisterTile<'k> {
        let k = self.scale.builder();
        let _blame = k.blame_caller();
        let probabilities = exponents.fast_exp2();
        self.row_sum = &self.row_sum + probabilities.partial_row_sum();
        let converts = k.arch().is_none_or(|arch| arch.has(Caps::BF16_CONVERT));
        match dtype {
            Scalar::Bf16 if !converts => probabilities.map(|vector| to_bf16_ties_up(k, vector)),
            _ => probabilities.to(dtype),
        }
    }

    /// The column vector of `m`, scaled and finite. A row's sum of exponentials is `l * exp(m)`.
    pub fn row_max(&self) -> Tile<'k> {
        self.row_max.fma(self.scale, -LIFT * LN_2).max_num(f32::MIN)
    }

    /// The column vector of `l`.
    pub fn row_sum(&self) -> Tile<'k> {
        self.row_sum.reduce(COLUMNS, |a, b| a + b)
    }

    /// `O / l`. A row whose scores were all masked is zero.
    pub fn finish(&self) -> Tile<'k> {
        &self.output
            * self
                .row_sum()
                .map(|sum| sum.eq(0).select(sum, sum.fast_recip()))
    }
}

/// Rounding ties up takes a third of the instructions. It may lose a NaN, which the row's sum keeps.
fn to_bf16_ties_up<'k>(k: &'k Builder, vector: Val<'k, f32>) -> Val<'k> {
    const HALF_ULP: i32 = 0x8000;
    let halves = (vector.bitcast(Scalar::I32) + HALF_ULP).bitcast(Scalar::Bf16);
    k.concat(&Vec::from_iter(
        (0..vector.ty().count()).map(|index| halves.at(2 * index + 1)),
    ))
}
