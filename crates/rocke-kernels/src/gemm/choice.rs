//! A GEMM's tile, stages and parts: what the caller has asked for, and for the rest the quickest.

use rocke_arch::Atom;

use super::Axes;
use super::factor::{Factor, common_type};
use super::split::splits;
use crate::geometry::Geometry;
use crate::tile::{Job, Loads, SKINNY, Split, Tiling};
use crate::{GemmTile, Machine, ProblemError};

pub(super) struct Choice<'a> {
    pub geometry: &'a Geometry,
    pub axes: Axes,
    pub factors: &'a [Factor; 2],
    pub is_grouped: bool,
    /// The problem's own tile. Its kernel then depends on no size.
    pub named: Option<GemmTile>,
    /// The atom that takes both sides with their exponents.
    pub scaled: Option<&'static Atom>,
}

impl Choice<'_> {
    /// For tensors that have vectors of these `widths`.
    pub fn tiling(
        &self,
        widths: &[u32],
        machine: Machine,
    ) -> Result<(Tiling, Split), ProblemError> {
        let (
            &Geometry {
                general, tuning, ..
            },
            job,
        ) = (self.geometry, self.job(widths, machine));
        let suited = |tile| {
            let tiling = Tiling::for_job(&job, tile)?;
            let tiling = self.scaled.map_or(tiling, |atom| tiling.with_atom(atom));
            if job.has_twin {
                tiling.with_twin()
            } else {
                Ok(tiling)
            }
        };
        let tiles: Vec<_> = match self.named.or(tuning.tile) {
            Some(tile) => vec![suited(tile)?.tile()],
            None if general => Vec::from_iter(job.menu().next_back()),
            // A scaled atom is 32 wide, and waves stand two by two.
            None => job
                .menu()
                .filter(|tile| self.scaled.is_none() || tile.m.min(tile.n) >= 64)
                .collect(),
        };
        let is_fixed = general || self.named.is_some();
        let parts = if general || self.is_grouped {
            Some(1)
        } else {
            tuning.parts.or(is_fixed.then_some(1))
        };
        let (tile, split) = job.quickest(tiles, |counts| {
            splits(counts, machine.compute_units.max(1).into(), parts)
        });
        let stages = tuning.stages.filter(|_| self.scaled.is_none());
        Ok((
            suited(tile)?
                .with_stages(stages.or_else(|| job.stages(tile, split).filter(|_| !is_fixed))),
            split,
        ))
    }

    fn job(&self, widths: &[u32], machine: Machine) -> Job {
        let Choice {
            geometry,
            axes,
            factors,
            ..
        } = *self;
        let ([m, n, k], batch) = (
            [axes.m, axes.n(), axes.k()].map(|axis| geometry.sizes[axis]),
            geometry.extent(0..axes.m),
        );
        let longest = if geometry.general { u64::MAX } else { k };
        let dtype = self.scaled.map_or_else(
            || common_type(machine.arch, factors, longest),
            |atom| atom.a,
        );
        let [left, right] = factors
            .each_ref()
            .map(|factor| factor.loads(geometry, axes, widths[factor.matrix()], dtype));
        // Only the usual case has the registers to spare: plain rows of A, and packed weights.
        let is_usual = left == Loads::Whole && factors[0].runs_along_k(geometry, axes);
        let loads = match left.min(right) {
            Loads::Packed if !is_usual => Loads::Wide,
            loads => loads,
        };
        let m = if self.is_grouped {
            m.div_ceil(batch)
        } else {
            m
        };
        let m = if self.scaled.is_some() {
            m.max(SKINNY + 1)
        } else {
            m
        };
        let has_twin = factors.iter().any(|factor| factor.twin.is_some());
        Job {
            machine,
            dtype,
            sizes: [batch, m, n, k],
            loads,
            has_twin,
            adds_by_tile: true,
        }
    }
}
