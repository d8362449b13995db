//! The online softmax of FlashAttention, for rows whose scores `S` come a tile at a time:
//!
//! ```text
//! m' = rowmax(S) if (rowmax(S) - m) c > 8, else m        c = scale * log2(e)
//! P  = 2^((S - m') c + 7)
//! l  = l * 2^((m - m') c) + rowsum(P)
//! O  = O * 2^((m - m') c) + P V                          and in the end, O / l
//! ```
//!
//! The result is the same for any `m`, which only keeps `P` in range. So `m` is raised lazily, as
//! in FlashAttention-4, and most steps rescale nothing. The 7 cancels in `O / l` too.

mod merge;

use std::f64::consts::{LN_2, LOG2_E};

use rocke_arch::{Caps, Scalar};
use rocke_ir::Val;
use rocke_ir::typed::Known;

use crate::layout::{COLUMNS, Coords, ROWS};
use crate::memory::truncated_to_bf16;
use crate::registers::{RegisterTile, RowSums};

type Tile<'k> = RegisterTile<'k, f32>;

/// A score may exceed its row's maximum by this power of two before that is raised. With the
/// [`LIFT`], the probabilities then still fit f16.
const RESCALE_THRESHOLD: f64 = 8.0;

/// The maximum itself has this power of two as its probability, which keeps small ones out of f16's
/// subnormals. Some matrix cores read those as zero.
const LIFT: f64 = 7.0;

/// An exponent is one FMA, which leaves in it the rounding error of the scaled maximum. From this
/// size on that would show, and at last overflow, so the maximum is subtracted first.
const HUGE: f64 = 1024.0;

/// The running state of a softmax over some rows: `m`, `l` and `O`.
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
    /// `l`.
    row_sum: RowSums<'k>,
    /// `O`, which the caller adds to.
    pub output: Tile<'k>,
    scale: Val<'k, f32>,
    fuses_subtraction: bool,
    /// Only [beside matrix work](Self::beside_matrix_work).
    derived: Option<Derived<'k>>,
}
rocke_ir::carry!(OnlineSoftmax<'k> { row_max, row_sum, output, derived });

/// What follows from `m` alone, kept so that a step which does not raise it need not work it out.
#[derive(Clone)]
struct Derived<'k> {
    /// No score up to this raises `m`. It is minus infinity if `m` is [`HUGE`].
    ceiling: Tile<'k>,
    /// What the exponent's FMA adds.
    bias: Tile<'k>,
}
rocke_ir::carry!(Derived<'k> { ceiling, bias });

/// `S` and `m` as the exponent's FMA takes them: both less `m` where that is [`HUGE`].
#[derive(Clone)]
struct Rebased<'k> {
    row_max: Tile<'k>,
    scores: Tile<'k>,
}
rocke_ir::carry!(Rebased<'k> { row_max, scores });

impl<'k> OnlineSoftmax<'k> {
    /// For an output of this `shape`. Scores are multiplied by `scale`, which must be positive.
    #[track_caller]
    pub fn new(shape: Coords, scale: Val<'k, f32>) -> Self {
        let k = scale.builder();
        let _blame = k.blame_caller();
        k.typed()
            .assert(!scale.le(0), "the scale of a softmax is positive");
        OnlineSoftmax {
            row_max: Tile::full(k, [shape[ROWS], 1], f32::MIN),
            row_sum: RowSums::zeros(k, shape[ROWS]),
            output: Tile::zeros(k, shape),
            scale,
            fuses_subtraction: true,
            derived: None,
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

    /// Suits it to the few issue slots that another wave's MFMAs leave on CDNA.
    ///
    /// Two more registers for each row cut the test for rescaling to one comparison. And nothing
    /// is packed, since packed f32 instructions stall for as long as the matrix core is busy.
    #[must_use]
    pub fn beside_matrix_work(self) -> Self {
        let full = |value| Tile::full(self.scale.builder(), self.row_max.shape(), value);
        OnlineSoftmax {
            derived: Some(Derived {
                ceiling: full(f64::NEG_INFINITY),
                bias: full(LIFT),
            }),
            ..self
        }
    }

    /// Raises `m` where `scores` are too far above it, and rescales `l` and `O` to match. Gives
    /// `log2(P)`. A masked score is minus infinity.
    ///
    /// A row's maximum depends on its own scores alone, and so do the bits of its result.
    #[track_caller]
    pub fn update_max(&mut self, scores: &Tile<'k>) -> Tile<'k> {
        let k = self.scale.builder();
        let _blame = k.blame_caller();
        let to_log2 = self.to_log2();

        // Each wave decides for itself whether to rescale, so that branch can hold no barrier.
        // Whatever has to pass between waves does so before it or after it.
        let rows = scores.row_layout();
        self.row_max = self.row_max.in_layout(&rows);
        self.row_sum = self.row_sum.beside(scores);
        let output_is_in_wave = self.output.holds_rows_as(&rows);
        let peaks = match scores.rows_span_waves() {
            true => scores.reduce(COLUMNS, cheapest_max),
            false => scores.reduce_in_thread(COLUMNS, cheapest_max),
        };
        self.derived = self.derived.as_ref().map(|derived| Derived {
            ceiling: derived.ceiling.in_layout(&rows),
            bias: derived.bias.in_layout(&rows),
        });
        let must_rescale = match &self.derived {
            Some(derived) => peaks.gt(&derived.ceiling),
            None if self.fuses_subtraction => self.is_exceeded_by(&peaks) | self.is_huge(),
            None => self.is_exceeded_by(&peaks),
        };

        let rescale = || {
            let peak = peaks.reduce(COLUMNS, cheapest_max);
            let mut raised = self.clone();
            raised.row_max = self.is_exceeded_by(&peak).select(&peak, &self.row_max);
            let correction = self.correction_to(&raised);
            let subtracted = raised.is_huge().select(&raised.row_max, 0);
            let rebased = self.fuses_subtraction.then(|| Rebased {
                row_max: &raised.row_max - &subtracted,
                scores: self.unpacked(scores, |scores| scores - &subtracted),
            });
            raised.derived = self.derived.as_ref().map(|_| raised.derive(&subtracted));
            raised.row_sum = self.row_sum.scaled(&correction);
            if output_is_in_wave {
                raised.output = self.unpacked(&self.output, |output| output * &correction);
            }
            (raised, rebased)
        };
        let keep = || {
            let rebased = self.fuses_subtraction.then(|| Rebased {
                row_max: self.row_max.clone(),
                scores: scores.clone(),
            });
            (self.clone(), rebased)
        };
        let (mut updated, rebased) = k.typed().branch(must_rescale.any_in_wave(), rescale, keep);
        if !output_is_in_wave {
            updated.output = &updated.output * self.correction_to(&updated);
        }
        *self = updated;

        match rebased {
            Some(Rebased { row_max, scores }) => {
                let bias = match &self.derived {
                    Some(derived) => derived.bias.clone(),
                    None => row_max.fma(-to_log2, LIFT),
                };
                self.unpacked(&scores, |scores| scores.fma(to_log2, bias))
            }
            None => self.unpacked(scores, |scores| (scores - &self.row_max).fma(to_log2, LIFT)),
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
        self.row_sum = match self.derived {
            None => self.row_sum.plus(&probabilities),
            Some(_) => self
                .row_sum
                .plus(&probabilities.reduce_in_thread(COLUMNS, |a, b| a + b)),
        };
        rounded_for_product(&probabilities, dtype)
    }

    /// The column vector of `m * scale - 7 ln 2`, which is what `P` was shifted by. It is finite,
    /// and only near the true maximum. The log-sum-exp is exactly `row_max() + row_sum().log()`.
    pub fn row_max(&self) -> Tile<'k> {
        self.row_max.fma(self.scale, -LIFT * LN_2).max_num(f32::MIN)
    }

    /// The column vector of `l`.
    pub fn row_sum(&self) -> Tile<'k> {
        self.row_sum.total()
    }

    /// `O / l`. A row whose scores were all masked is zero.
    pub fn finish(&self) -> Tile<'k> {
        let reciprocal = |sum: Val<'k, f32>| sum.eq(0).select(sum, sum.fast_recip());
        &self.output * self.row_sum().map(reciprocal)
    }

    /// For scores that have had this `subtracted`.
    fn derive(&self, subtracted: &Tile<'k>) -> Derived<'k> {
        /// Keeps the ceiling below the threshold, however they round.
        const MARGIN: f64 = 1.0 / 64.0;
        let to_log2 = self.to_log2();
        let ceiling = &self.row_max + to_log2.fast_recip() * (RESCALE_THRESHOLD - MARGIN);
        Derived {
            ceiling: (!self.is_huge()).select(&ceiling, f32::NEG_INFINITY),
            bias: (&self.row_max - subtracted).fma(-to_log2, LIFT),
        }
    }

    /// Computes on a tile, an element at a time unless instructions may be packed.
    fn unpacked(&self, tile: &Tile<'k>, compute: impl FnOnce(&Tile<'k>) -> Tile<'k>) -> Tile<'k> {
        let layout = tile.layout();
        if self.derived.is_none() || layout.shape() != tile.shape() {
            return compute(tile);
        }
        compute(&tile.in_layout(&layout.row_major(1))).in_layout(layout)
    }

    /// `c`, which turns a score into a base-2 exponent.
    fn to_log2(&self) -> Val<'k, f32> {
        self.scale * LOG2_E
    }

    fn is_exceeded_by(&self, peaks: &Tile<'k>) -> RegisterTile<'k, bool> {
        ((peaks - &self.row_max) * self.to_log2()).gt(RESCALE_THRESHOLD)
    }

    fn is_huge(&self) -> RegisterTile<'k, bool> {
        (&self.row_max * self.to_log2()).abs().gt(HUGE)
    }

    /// `2^((m - m') c)`.
    fn correction_to(&self, raised: &Self) -> Tile<'k> {
        ((&self.row_max - &raised.row_max) * self.to_log2()).fast_exp2()
    }
}

/// A NaN reaches the result through its probability, so the maximum may keep it or drop it.
fn cheapest_max<'k>(a: Val<'k, f32>, b: Val<'k, f32>) -> Val<'k, f32> {
    match a.builder().arch() {
        Some(arch) if arch.has(Caps::NAN_MIN_MAX) => a.max(b),
        _ => a.max_num(b),
    }
}

/// Probabilities or their gradients, as the operand of a product. Where no instruction converts to
/// bf16, ties round away from zero, which takes a third of the instructions.
#[track_caller]
pub fn rounded_for_product<'k>(tile: &Tile<'k>, dtype: Scalar) -> RegisterTile<'k> {
    let k = tile.builder();
    let converts = k.arch().is_none_or(|arch| arch.has(Caps::BF16_CONVERT));
    match dtype {
        Scalar::Bf16 if !converts => tile.map(to_bf16_ties_up),
        _ => tile.to(dtype),
    }
}

/// Rounding ties up takes a third of the instructions. It loses only a NaN whose payload is nearly
/// all ones.
fn to_bf16_ties_up(vector: Val<'_, f32>) -> Val<'_> {
    const HALF_ULP: i32 = 0x8000;
    truncated_to_bf16(vector.bitcast(Scalar::I32) + HALF_ULP)
}
