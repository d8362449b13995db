//! From a step's dot products to the scores that the softmax takes.

use rocke_arch::Scalar;
use rocke_ir::Val;

use super::feed::Step;
use super::rules::Site;
use super::work::{KEYS, QUERIES, Row, Work};
use crate::tile::Runs;

/// The scores of a step.
pub(super) struct Scores<'k> {
    /// In multiples of [`Work::unit`]. A hidden one is minus infinity.
    pub runs: Runs<'k>,
    /// The derivative of each run by the scaled dot product.
    pub derivatives: Vec<Val<'k>>,
}

impl<'k> Work<'_, 'k> {
    /// What [`Scores::runs`] are still to be multiplied by.
    pub fn unit(&self) -> Val<'k> {
        let scale = self.inputs.get("scale");
        if self.design.is_plain {
            scale
        } else {
            scale.like(1)
        }
    }

    /// The head of queries that `row` belongs to.
    pub fn head_of(&self, row: Row<'k>) -> Val<'k> {
        self.heads[QUERIES] + row.member
    }

    /// Each row's ALiBi slope, if there are any.
    pub fn slopes(&self) -> Option<Vec<Val<'k>>> {
        let slopes = self.inputs.optional("slopes")?;
        Some(
            self.rows()
                .into_iter()
                .map(|row| slopes.from(&[self.head_of(row)]).load())
                .collect(),
        )
    }

    pub fn scores(
        &self,
        products: &[Val<'k>],
        step: Step<'k>,
        slopes: Option<&[Val<'k>]>,
    ) -> Scores<'k> {
        let (rows, mut runs) = (self.rows(), self.dot.tile().runs(products));
        let mut derivatives = vec![self.unit().like(1); runs.len()];
        if !self.design.is_plain {
            let in_row = runs.len() / rows.len();
            for (index, ([_, across], run)) in runs.iter_mut().enumerate() {
                let (row, slope) = (
                    rows[index / in_row],
                    slopes.map(|slopes| slopes[index / in_row]),
                );
                (*run, derivatives[index]) = self.adjust(*run, row, step, *across, slope);
            }
        }
        self.hide_edges(&mut runs, step);
        Scores { runs, derivatives }
    }

    /// The score and its derivative, for the run that is `across` from the thread's first column.
    fn adjust(
        &self,
        products: Val<'k>,
        row: Row<'k>,
        step: Step<'k>,
        across: u32,
        slope: Option<Val<'k>>,
    ) -> (Val<'k>, Val<'k>) {
        let (design, len) = (self.design, self.dot.run());
        let mut positions = [row.position.splat(len); 2];
        positions[self.other()] = self.counting(across) + (step.start + self.column());
        let [batch, head, queries, keys] = [
            self.batch,
            self.head_of(row),
            self.spans[QUERIES].len,
            self.spans[KEYS].len,
        ]
        .map(|it| it.splat(len));
        let site = Site {
            batch,
            head,
            query: positions[QUERIES],
            key: positions[KEYS],
            queries,
            keys,
        };

        let mut score = products * self.inputs.get("scale");
        let mut derivative = score.like(1);
        if let Some(change) = &design.change {
            derivative = change
                .derivative
                .as_ref()
                .map_or(derivative, |rule| rule.apply(score, site));
            score = change.value.apply(score, site);
        }
        if let Some(cap) = self.inputs.arguments.find("soft_cap") {
            let squashed = (score * (cap.like(1) / cap)).tanh();
            (score, derivative) = (squashed * cap, derivative * (-squashed).fma(squashed, 1));
        }
        if let Some(slope) = slope {
            let distance = (positions[self.other()] - self.diagonal(row.position))
                .to(Scalar::F32)
                .abs();
            score = distance.fma(-slope, score);
        }
        if let Some(mask) = self.inputs.optional("mask") {
            let (mask, zero) = (
                if design.own == QUERIES {
                    mask
                } else {
                    mask.transposed()
                },
                self.batch.like(0),
            );
            let mask = mask.from(&[self.batch, self.heads[QUERIES], zero, step.start]);
            let window = self.window(mask, row, Some(self.spans[self.other()].len - step.start));
            let stored = self.inputs.k.concat(&window.load([0, across], len));
            score = match mask.dtype {
                Scalar::Bool => stored.ne(0).select(score, f32::NEG_INFINITY),
                _ => score + stored.to(Scalar::F32),
            };
        }
        let score = design
            .filter
            .as_ref()
            .map_or(score, |filter| filter.0.apply(score, site));
        (score, derivative)
    }

    /// Hides what is outside the window or past the end. Most steps have nothing of the kind, and skip this.
    fn hide_edges(&self, runs: &mut Runs<'k>, step: Step<'k>) {
        let (design, [first, last]) = (self.design, self.positions());
        let mut is_edge = (step.start + design.tiling.step).gt(self.sight(first)[1].min(step.end));
        if design.is_windowed {
            is_edge = is_edge | step.start.lt(self.sight(last)[0]);
        }
        let keep = || runs.iter().map(|&(_, run)| run).collect();
        let hidden = self
            .inputs
            .k
            .branch(is_edge, || self.afresh().hide(runs, step), keep);
        runs.iter_mut()
            .zip(hidden)
            .for_each(|((_, run), hidden)| *run = hidden);
    }

    fn hide(&self, runs: &Runs<'k>, step: Step<'k>) -> Vec<Val<'k>> {
        let (rows, mut hidden) = (self.rows(), Vec::new());
        for (row, runs) in rows.iter().zip(runs.chunks(runs.len() / rows.len())) {
            let [start, end] = self.sight(row.position);
            // The bounds move to the thread's first column, which leaves each column a constant.
            let [start, end] =
                [start, end.min(step.end)].map(|bound| bound - self.column() - step.start);
            for &([_, across], run) in runs {
                let columns = self.counting(across);
                let is_seen = if self.design.is_windowed {
                    columns.lt(end) & columns.ge(start)
                } else {
                    columns.lt(end)
                };
                hidden.push(is_seen.select(run, f32::NEG_INFINITY));
            }
        }
        hidden
    }

    /// A run's worth of integers, from `first` up.
    fn counting(&self, first: u32) -> Val<'k> {
        self.inputs.k.concat(
            &(first..first + self.dot.run())
                .map(|at| self.batch.like(at))
                .collect::<Vec<_>>(),
        )
    }
}
