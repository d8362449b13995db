//! The end of a softmax, given each row's maximum `m` and its sum of exponentials `l`:
//!
//! ```text
//! out = O / l        log_sum_exp = m + log(l)
//! ```
//!
//! A sink is one more score, whose value is zero, so it only adds to `l`.

use super::row_block::Tile;

/// Column vectors.
pub(super) struct Normalizer<'k> {
    /// What to multiply `O` by.
    pub factor: Tile<'k>,
    pub log_sum_exp: Tile<'k>,
}

impl<'k> Normalizer<'k> {
    /// `row_max` is finite. The factor of a fully masked row is zero, or NaN if that is asked for.
    pub fn new(
        row_max: Tile<'k>,
        row_sum: Tile<'k>,
        sinks: Option<Tile<'k>>,
        masked_rows_are_nan: bool,
    ) -> Self {
        let mut rescale = Tile::full(row_max.builder(), [1, 1], 1.0);
        let [mut row_max, mut row_sum] = [row_max, row_sum];
        if let Some(sinks) = sinks {
            let raised = row_max.max_num(&sinks);
            rescale = (row_max - &raised).exp();
            row_sum = row_sum.fma(&rescale, (sinks - &raised).exp());
            row_max = raised;
        }
        let if_masked = if masked_rows_are_nan { f32::NAN } else { 0.0 };
        Normalizer {
            factor: row_sum
                .ne(0)
                .select(&(row_sum.fast_recip() * rescale), if_masked),
            log_sum_exp: row_max + row_sum.log(),
        }
    }
}
