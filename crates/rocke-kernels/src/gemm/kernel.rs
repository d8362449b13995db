//! The GEMM kernel: which tile a workgroup takes, and where that tile is in each tensor.

use std::ops::Range;

use rocke_arch::{Arch, Scalar};
use rocke_ir::Val;

use super::{BAND, Count, Gemm, Role, epilogue};
use crate::Tuning;
use crate::access::storage_type;
use crate::class::{Class, Design};
use crate::params::{ParamList, Params};
use crate::tile::{GlobalTile, GroupTile, Source, Sums, by_chiplet, clipped};

impl Design for Gemm {
    fn tiling(&self) -> Option<Tuning> {
        Some(Tuning {
            tile: Some(self.tiling.tile()),
            stages: self.tiling.stages(),
            ..Tuning::default()
        })
    }

    fn name(&self, _: &Class) -> String {
        let (tile, dtype) = (self.tiling.tile(), self.tiling.dtype());
        let role = match self.role {
            Role::Whole if self.group_ends.is_some() => "_grouped",
            Role::Whole => "",
            Role::Stretch => "_stretch",
            Role::Combine => "_combine",
        };
        let mx = if self.factors[0].has_exponents() {
            "mx_"
        } else {
            ""
        };
        format!("gemm{role}_{mx}{dtype}_{}x{}x{}", tile.m, tile.n, tile.k)
    }

    fn threads(&self, _: Arch) -> u32 {
        self.tiling.threads()
    }

    fn sizes(&self, params: &mut ParamList<'_>) {
        let ([m, n, k], of) = (self.multiples, |count| self.axes.of(count));
        let k = if self.ragged_k {
            k
        } else {
            self.tiling.tile().k
        };
        for (axis, multiple_of) in (self.axes.m..).zip([m, n, k]) {
            params.extent(axis..axis + 1, multiple_of, None);
        }
        if self.axes.m > 0 {
            params.divisors(1..self.axes.m);
            params.divisors(of(Count::Tiles)..of(Count::Tiles) + 1);
        }
        if self.group_ends.is_some() {
            params.extent(0..1, 1, None);
            params.bad_index_word();
        }
        params.divisors(of(Count::Band)..of(Count::LastBand) + 1);
        let mut counts = vec![Count::Bands, Count::Whole];
        if self.role != Role::Whole {
            params.scratch();
            params.divisors(of(Count::Steps)..of(Count::Share) + 1);
            counts.push(Count::Shared);
        }
        counts
            .into_iter()
            .for_each(|count| params.extent(of(count)..of(count) + 1, 1, None));
    }

    fn build(&self, arch: Arch, params: &Params<'_>) {
        match self.role {
            Role::Stretch => self.multiply_stretch(params),
            Role::Combine => self.combine(params),
            Role::Whole => {
                let (workgroup, count) =
                    (params.workgroup(), params.size(self.axes.of(Count::Whole)));
                params.if_asked_for(workgroup.lt(count), || {
                    let work = self.work(params, by_chiplet(arch, workgroup, count));
                    let finish =
                        || epilogue::store(&work, &work.sums(Some(work.depth.like(0)..work.depth)));
                    match self.group_ends {
                        Some(_) => params.k.when(work.corner[0].lt(work.ends[0]), finish),
                        None => finish(),
                    }
                });
            }
        }
    }
}

/// A workgroup's tile.
pub(super) struct Work<'a, 'k> {
    pub design: &'a Gemm,
    pub params: &'a Params<'k>,
    batch: Val<'k>,
    /// The first row and column.
    corner: [Val<'k>; 2],
    /// The row and the column before which the tile ends, if not sooner.
    ends: [Val<'k>; 2],
    /// How far along K it is multiplied.
    depth: Val<'k>,
}

impl Gemm {
    /// The tile with this number. Those of one product are numbered down each band, then across it.
    pub(super) fn work<'a, 'k>(&'a self, params: &'a Params<'k>, number: Val<'k>) -> Work<'a, 'k> {
        let (axes, tile) = (self.axes, self.tiling.tile());
        let (batch, number) = match axes.m > 0 && self.group_ends.is_none() {
            true => params.divide(number, axes.of(Count::Tiles)),
            false => (number.like(0), number),
        };
        let (band, within) = params.divide(number, axes.of(Count::Band));
        let is_last = (band + 1).eq(params.size(axes.of(Count::Bands)));
        let (across, down) = params.divide(within, axes.of(Count::LastBand));
        let across = is_last.select(across, within.udiv(BAND));
        let down = band * BAND + is_last.select(down, within.urem(BAND));

        let [m, n, depth] = [axes.m, axes.n(), axes.k()].map(|axis| params.size(axis));
        let work = Work {
            design: self,
            params,
            batch,
            corner: [down * tile.m, across * tile.n],
            ends: [m, n],
            depth,
        };
        let Some(ends) = self.group_ends else {
            return work;
        };
        let GroupTile { group, rows } = GroupTile::find(
            self.tiling.arch(),
            [params.tensor(ends), params.bad_index_word()],
            [params.size(0), m],
            tile.m,
            down,
        );
        Work {
            batch: group.min(params.size(0) - 1),
            corner: [rows.start, work.corner[1]],
            ends: [rows.end, n],
            depth: group.lt(params.size(0)).select(depth, 0),
            ..work
        }
    }
}

impl<'k> Work<'_, 'k> {
    /// The sums over `depths` of K, or with none, zeros that are arranged likewise.
    pub fn sums(&self, depths: Option<Range<Val<'k>>>) -> Sums<'k> {
        let [left, right] = &self.design.factors;
        let ([a, b], second) = (
            [self.source(0, left), self.source(1, right)],
            right.second(),
        );
        match right.twin {
            Some(_) => self.sums_of([&*a, &*b, &*self.source(1, &second)], depths),
            None => self.sums_of([&*a, &*b], depths),
        }
    }

    fn sums_of<const N: usize>(
        &self,
        sources: [&dyn Source<'k>; N],
        depths: Option<Range<Val<'k>>>,
    ) -> Sums<'k> {
        match depths {
            Some(depths) => self.design.tiling.multiply_each(sources, depths),
            None => self.design.tiling.zeros(self.params.k, sources),
        }
    }

    /// `tensor`'s part of the tile, along two of M, N and K. Each element serves `1 << shift` points of the first.
    pub fn window(&self, tensor: usize, axes: [usize; 2], shift: u32) -> GlobalTile<'k> {
        let (params, m) = (self.params, self.design.axes.m);
        let operand = &params.class.operands[tensor];
        let mut elements = if m > 0 {
            params.locate(tensor, self.batch, 0..m)
        } else {
            self.batch.like(0)
        };
        let mut limits = [None; 2];
        for (side, along) in axes
            .into_iter()
            .enumerate()
            .filter(|&(_, along)| along != self.design.axes.k())
        {
            let start = self.corner[along - m];
            elements = elements + start.lshr([shift, 0][side]) * params.stride(tensor, along);
            limits[side] = Some(clipped(self.ends[along - m] - start));
        }
        GlobalTile {
            corner: params.advance(tensor, params.tensor(tensor), elements),
            elem: storage_type(operand.dtype),
            strides: axes
                .map(|along| params.stride(tensor, along).to(Scalar::I32) * operand.dtype.bytes()),
            origin: [params.k.constant(Scalar::I32, 0); 2],
            limits,
            exists: None,
            axis: 1,
            width: operand.align / operand.dtype.bytes(),
        }
    }
}
