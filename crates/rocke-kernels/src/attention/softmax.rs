//! The softmax of rows that are seen a step at a time.

use std::f64::consts::{LN_2, LOG2_E};

use rocke_arch::{Caps, Scalar};
use rocke_ir::Val;

use super::work::Work;
use crate::ReduceOp;
use crate::tile::{Runs, reduce_vector};

/// A score may exceed its row's level by this much, in powers of two, before the level is raised. The weights then
/// still fit f16, and the sums are seldom rescaled after a row's first step.
const HEADROOM: f64 = 8.0;
/// The level itself weighs this power of two, which keeps small weights out of f16's subnormals. Some matrix cores
/// read those as zero.
const LIFT: f64 = 7.0;
/// An exponent is one FMA, which leaves in it the rounding error of the scaled level. From this size that would
/// show, and at last overflow, so the level is subtracted first.
const HUGE: f64 = 1024.0;

/// What a thread knows of its rows so far.
#[derive(Clone)]
pub(super) struct Running<'k> {
    /// For each row, the score that weights are relative to. It is finite, so that a hidden score's difference from it is no NaN.
    levels: Vec<Val<'k>>,
    /// For each row, the sum of this lane's weights.
    totals: Vec<Val<'k>>,
    /// The weighted sums of the values.
    pub sums: Vec<Val<'k>>,
}

impl<'k> Running<'k> {
    pub fn new(work: &Work<'_, 'k>) -> Self {
        let each_row =
            |value: f32| vec![work.inputs.k.constant(Scalar::F32, value); work.dot.rows().len()];
        Running {
            levels: each_row(f32::MIN),
            totals: each_row(0.0),
            sums: work.mix.tile().zeros(work.inputs.k),
        }
    }

    /// As a loop or a branch carries it.
    pub fn flat(&self) -> Vec<Val<'k>> {
        [&self.levels[..], &self.totals, &self.sums].concat()
    }

    /// Takes one like this from the front of what was carried.
    pub fn take_like(&self, carried: &mut &[Val<'k>]) -> Self {
        let mut take = |like: &[Val<'k>]| {
            carried
                .split_off(..like.len())
                .expect("it was carried")
                .to_vec()
        };
        Running {
            levels: take(&self.levels),
            totals: take(&self.totals),
            sums: take(&self.sums),
        }
    }

    /// Raises the levels that `scores` are too far above, and gives the base-2 logarithms of their weights. A row's
    /// level depends on its own scores alone.
    pub fn admit(&mut self, work: &Work<'_, 'k>, scores: &Runs<'k>) -> Runs<'k> {
        let (unit, in_row) = (work.unit() * LOG2_E, scores.len() / self.levels.len());
        // A NaN reaches the result through its weight, so either kind of maximum will do.
        let has_max = work.inputs.arch.has(Caps::NAN_MIN_MAX);
        let max = move |a: Val<'k>, b: Val<'k>| if has_max { a.max(b) } else { a.max_num(b) };
        let peak = |runs: &[(_, Val<'k>)]| {
            let each = runs
                .iter()
                .flat_map(|&(_, run)| (0..work.dot.run()).map(move |at| run.at(at)));
            each.reduce(max).expect("a row has scores")
        };
        let peaks: Vec<_> = scores.chunks(in_row).map(peak).collect();
        let is_over = |peak: Val<'k>, level: Val<'k>| ((peak - level) * unit).gt(HEADROOM);
        // Scores that pass through the branch take more registers, of which a parked tile has none to spare.
        let fuses = !work.design.tiling.parked;
        let is_huge = |level: Val<'k>| (level * unit).abs().gt(HUGE);
        let runs: Vec<_> = scores.iter().map(|&(_, run)| run).collect();
        let results = |running: &Self, rebased: Vec<Val<'k>>| {
            [running.flat(), if fuses { rebased } else { vec![] }].concat()
        };

        let raise = || {
            let (mut raised, mut factors) = (self.clone(), Vec::new());
            for (row, (&peak, &level)) in peaks.iter().zip(&self.levels).enumerate() {
                let peak = work.dot.across_row(peak, max);
                raised.levels[row] = is_over(peak, level).select(peak, level);
                factors.push(((level - raised.levels[row]) * unit).fast_exp2());
                raised.totals[row] = self.totals[row] * factors[row];
            }
            raised.sums = work.mix.scale_rows(&self.sums, &factors);
            let taken: Vec<_> = raised
                .levels
                .iter()
                .map(|&level| is_huge(level).select(level, 0))
                .collect();
            let bases = raised
                .levels
                .iter()
                .zip(&taken)
                .map(|(&level, &taken)| level - taken);
            let runs = runs
                .iter()
                .enumerate()
                .map(|(index, &run)| run - taken[index / in_row]);
            results(&raised, bases.chain(runs).collect())
        };
        let needs = |(&peak, &level)| {
            if fuses {
                is_over(peak, level) | is_huge(level)
            } else {
                is_over(peak, level)
            }
        };
        let any = peaks
            .iter()
            .zip(&self.levels)
            .map(needs)
            .reduce(|a, b| a | b)
            .expect("a thread has rows");
        let keep = || results(self, [&self.levels[..], &runs].concat());
        let mut joined = &work.inputs.k.branch(any.ballot().ne(0), raise, keep)[..];

        *self = self.take_like(&mut joined);
        let exponent = |index: usize| match joined.split_at_checked(self.levels.len()) {
            Some((bases, runs)) => runs[index].fma(unit, bases[index / in_row].fma(-unit, LIFT)),
            None => (runs[index] - self.levels[index / in_row]).fma(unit, LIFT),
        };
        scores
            .iter()
            .enumerate()
            .map(|(index, &(offset, _))| (offset, exponent(index)))
            .collect()
    }

    /// The weights with these exponents, in the atom's type. They are added to the totals.
    pub fn weigh(&mut self, work: &Work<'_, 'k>, exponents: &Runs<'k>) -> Runs<'k> {
        let weights: Vec<_> = exponents.iter().map(|(_, run)| run.fast_exp2()).collect();
        let rows = weights.chunks(weights.len() / self.totals.len());
        for (total, runs) in self.totals.iter_mut().zip(rows) {
            let added = runs
                .iter()
                .copied()
                .reduce(|a, b| a + b)
                .expect("a row has runs");
            *total = *total + reduce_vector(work.inputs.arch, ReduceOp::Sum, added);
        }
        exponents
            .iter()
            .zip(weights)
            .map(|(&(offset, _), run)| (offset, narrow(work, run)))
            .collect()
    }

    /// Each row's level as a true score, and its total.
    pub fn rows(&self, work: &Work<'_, 'k>) -> Vec<Mass<'k>> {
        let mass = |(&level, &total): (&Val<'k>, &Val<'k>)| Mass {
            level: level.fma(work.unit(), -LIFT * LN_2).max_num(f32::MIN),
            total: work.dot.across_row(total, |a, b| a + b),
        };
        self.levels.iter().zip(&self.totals).map(mass).collect()
    }
}

/// Rounds weights to the atom's type.
fn narrow<'k>(work: &Work<'_, 'k>, weights: Val<'k>) -> Val<'k> {
    let dtype = work.design.dtype;
    if dtype != Scalar::Bf16 || work.inputs.arch.has(Caps::BF16_CONVERT) {
        return weights.to(dtype);
    }
    // Rounding ties up takes a third of the instructions. It may lose a NaN, which the row's total keeps.
    let halves = (weights.bitcast(Scalar::I32) + 0x8000).bitcast(dtype);
    work.inputs.k.concat(
        &(0..weights.ty().count())
            .map(|at| halves.at(2 * at + 1))
            .collect::<Vec<_>>(),
    )
}

/// A row's sum of exponentials: `total * exp(level)`, with a finite level.
#[derive(Clone, Copy)]
pub(super) struct Mass<'k> {
    pub level: Val<'k>,
    pub total: Val<'k>,
}

impl<'k> Mass<'k> {
    /// What to multiply the weighted sums by, and the logarithm of the whole. With no mass that is `blind`, or zero.
    pub fn finish(self, sink: Option<Val<'k>>, blind: Option<Val<'k>>) -> (Val<'k>, Val<'k>) {
        let Mass {
            mut level,
            mut total,
        } = self;
        let mut kept = total.like(1);
        if let Some(sink) = sink {
            level = level.max_num(sink);
            kept = (self.level - level).exp();
            total = total.fma(kept, (sink - level).exp());
        }
        (
            total
                .eq(0)
                .select(blind.unwrap_or(total), kept * total.fast_recip()),
            level + total.log(),
        )
    }
}
