//! The GEMM kernel: which tile a workgroup takes, and its pipelined main loop.

use rocke_arch::{Arch, Caps, Scalar};
use rocke_ir::{Axis, Opcode, Val, Visibility};

use super::staging::Staging;
use super::{BAND, Gemm, epilogue};
use crate::access::storage_type;
use crate::class::{Class, Design, Stride};
use crate::params::{ParamList, Params};
use crate::tile::{Coords, GlobalTile, Reading, SharedTile, TileProduct};

impl Design for Gemm {
    fn name(&self, class: &Class) -> String {
        format!(
            "gemm_{}_{}x{}x{}",
            class.operands[class.inputs - 1].dtype,
            self.tile.m,
            self.tile.n,
            self.tile.k
        )
    }

    fn threads(&self, arch: Arch) -> u32 {
        self.tile.waves * arch.wave_size()
    }

    fn sizes(&self, params: &mut ParamList<'_>) {
        let [m, n, k] = self.multiples;
        for (axis, multiple_of) in (self.axes.m..).zip([m, n, if self.ragged_k { k } else { self.tile.k }]) {
            params.extent(axis..axis + 1, multiple_of, None);
        }
        if self.axes.m > 0 {
            params.extent(0..self.axes.m, 1, None);
            params.divisors(1..self.axes.m);
        }
        params.divisors(self.axes.tiles()..self.axes.last_band() + 1);
    }

    fn build(&self, arch: Arch, params: &Params<'_>) {
        let atom = arch.atom(self.atom).expect("dispatch chose it from this architecture");
        let reading = match arch.has(Caps::MATRIX_LOAD) {
            true => {
                let is_transposed =
                    |side| self.stages.is_some() && self.contiguous_axis(params.class, side) == 0;
                Reading::Matrices { transposed: [0, 1].map(is_transposed) }
            }
            false => Reading::Vectors,
        };
        let product = TileProduct::new(
            atom,
            arch.wave_size(),
            [self.tile.m, self.tile.n, self.tile.k],
            self.waves,
            reading,
        );
        if self.tile.m * self.tile.n / self.threads(arch) <= arch.max_vgprs() / 4 {
            // A second wave covers the first one's barriers.
            params.k.set_min_waves_per_simd(2);
        }

        let (batch, tile) = params.divide(params.workgroup(), self.axes.tiles());
        let batches = if self.axes.m > 0 { params.extent(0..self.axes.m) } else { batch.like(1) };
        params.if_asked_for(batch.lt(batches), || {
            let tile = if self.axes.m > 0 { tile } else { params.workgroup() };
            let thread = params.k.thread_id(Axis::X);
            let work = Work { design: self, arch, params, thread, batch, corner: self.corner(params, tile) };
            let sums = match self.stages {
                Some(stages) => work.multiply_in_stages(&product, reading, stages),
                None => work.multiply(&product),
            };
            epilogue::store(&work, &product, &sums);
        });
    }
}

impl Gemm {
    /// Whether the M side (0) or the N side (1) is read along its rows (0) or along K (1).
    fn contiguous_axis(&self, class: &Class, side: usize) -> usize {
        let strides = &class.operands[class.inputs - 2 + side].strides;
        usize::from(strides[self.axes.k()] == Stride::One || strides[self.axes.m + side] != Stride::One)
    }

    /// The first row and column of the tile with this number. Tiles are numbered down each band, then across it.
    fn corner<'k>(&self, params: &Params<'k>, tile: Val<'k>) -> [Val<'k>; 2] {
        let (band, within) = params.divide(tile, self.axes.band());
        let is_last = ((band + 1) * (BAND * self.tile.m)).ge(params.size(self.axes.m));
        let (across, down) = params.divide(within, self.axes.last_band());
        let (across, down) =
            (is_last.select(across, within.udiv(BAND)), is_last.select(down, within.urem(BAND)));
        [(band * BAND + down) * self.tile.m, across * self.tile.n]
    }
}

/// One thread's view of its workgroup's tile.
pub(super) struct Work<'a, 'k> {
    pub design: &'a Gemm,
    pub arch: Arch,
    pub params: &'a Params<'k>,
    pub thread: Val<'k>,
    batch: Val<'k>,
    corner: [Val<'k>; 2],
}

/// A or B on its way to the matrix cores.
pub(super) struct Feed<'k> {
    tensor: usize,
    pub staging: Staging,
    pub source: GlobalTile<'k>,
}

impl<'k> Work<'_, 'k> {
    /// `tensor`'s part of this workgroup's tile, along two of M, N and K.
    pub fn window(
        &self,
        tensor: usize,
        axes: [usize; 2],
        origin: [Val<'k>; 2],
        axis: usize,
    ) -> GlobalTile<'k> {
        let (params, m) = (self.params, self.design.axes.m);
        let operand = &params.class.operands[tensor];
        let mut elements = if m > 0 { params.locate(tensor, self.batch, 0..m) } else { self.batch.like(0) };
        let mut limits = [None; 2];
        for (side, along) in axes.into_iter().enumerate().filter(|&(_, along)| along != self.design.axes.k())
        {
            let start = self.corner[along - m];
            elements = elements + start * params.stride(tensor, along);
            limits[side] = Some(self.remaining(along, start));
        }
        GlobalTile {
            corner: params.advance(tensor, params.tensor(tensor), elements),
            elem: storage_type(operand.dtype),
            strides: axes.map(|along| params.stride(tensor, along).to(Scalar::I32) * operand.dtype.bytes()),
            origin,
            limits,
            exists: None,
            axis,
            width: operand.align / operand.dtype.bytes(),
        }
    }

    /// How much of `axis` is left from `start`, as an i32.
    fn remaining(&self, axis: usize, start: Val<'k>) -> Val<'k> {
        let left = self.params.size(axis) - start;
        if self.params.class.wide { left.min(i32::MAX).to(Scalar::I32) } else { left }
    }

    pub fn feed(&self, side: usize) -> Feed<'k> {
        let (class, Gemm { axes, tile, .. }) = (self.params.class, self.design);
        let (tensor, rows) = (class.inputs - 2 + side, axes.m + side);
        let operand = &class.operands[tensor];
        let axis = self.design.contiguous_axis(class, side);
        let staging = if self.design.stages.is_some() { Staging::verbatim } else { Staging::new };
        let staging =
            staging(operand.dtype, [[tile.m, tile.n][side], tile.k], axis, self.design.threads(self.arch));
        let source = self.window(tensor, [rows, axes.k()], staging.blocks.origin(self.thread), axis);
        Feed { tensor, staging, source }
    }

    /// The operand's tile from `depth` along K. Past the end it is zeros, which cost no memory traffic.
    pub fn source_at(&self, feed: &Feed<'k>, depth: Val<'k>) -> GlobalTile<'k> {
        let (params, k) = (self.params, self.design.axes.k());
        let corner = params.advance(feed.tensor, feed.source.corner, depth * params.stride(feed.tensor, k));
        if self.design.ragged_k {
            GlobalTile {
                corner,
                limits: [feed.source.limits[0], Some(self.remaining(k, depth))],
                ..feed.source
            }
        } else {
            GlobalTile { corner, exists: Some(depth.lt(params.size(k))), ..feed.source }
        }
    }

    /// Keeps the compiler from moving anything across this point.
    fn pin_schedule(&self) {
        if self.arch.has(Caps::SCHEDULING) {
            self.params.k.effect(Opcode::ScheduleBarrier, &[0], &[]);
        }
    }

    /// Runs along K, and gives the accumulators.
    ///
    /// Three steps are under way at once: one in LDS, one arriving in registers, and one being asked for. Once a
    /// step has been read out of LDS, the late part of its matrix work hides the refill, so each load has a
    /// whole step's time to arrive, and one LDS buffer is enough.
    fn multiply(&self, product: &TileProduct) -> Vec<Val<'k>> {
        let (k, Gemm { tile, axes, .. }) = (self.params.k, self.design);
        let feeds = [0, 1].map(|side| self.feed(side));
        let shared = [0, 1].map(|side| {
            let (feed, shape) = (&feeds[side], [[tile.m, tile.n][side], tile.k]);
            SharedTile::new(
                k,
                self.arch,
                feed.source.elem,
                shape,
                &[product.reads(side), feed.staging.writes()],
            )
        });
        let blocks: Vec<(usize, Coords)> = (0..2)
            .flat_map(|side| feeds[side].staging.blocks.offsets().map(move |offset| (side, offset)))
            .collect();
        let sources = |depth: Val<'k>| [0, 1].map(|side| self.source_at(&feeds[side], depth));
        let load = |sources: &[GlobalTile<'k>; 2], &(side, offset): &(usize, Coords)| {
            feeds[side].staging.load(&sources[side], offset)
        };
        let write = |&(side, offset): &(usize, Coords), loaded: &[Val<'k>]| {
            feeds[side].staging.write(&shared[side], self.thread, offset, loaded);
        };

        let length = self.params.size(axes.k());
        let [first, second] = [0, tile.k].map(|depth| sources(length.like(depth)));
        let arrived: Vec<_> = blocks.iter().map(|block| load(&first, block)).collect();
        // Loads finish in order. Unless these go out in the loop's own order, its first wait must drain them all.
        let mut arriving = Vec::new();
        for block in &blocks {
            self.pin_schedule();
            arriving.extend(load(&second, block));
        }
        blocks.iter().zip(&arrived).for_each(|(block, loaded)| write(block, loaded));

        let zeros = product.zeros(k);
        let mut last = k.repeat(&[&zeros[..], &[length.like(0)], &arriving].concat(), |carried| {
            let (mut sums, depth, mut waiting) =
                (carried[..zeros.len()].to_vec(), carried[zeros.len()], &carried[zeros.len() + 1..]);
            k.barrier(Visibility::Lds);
            let atoms = product.read(&shared, self.thread);
            // The late atoms' operands wait in registers, of which large accumulators leave few.
            let is_crowded = tile.m * tile.n / self.design.threads(self.arch) > 64;
            let (early, late) = atoms.split_at(atoms.len() - atoms.len() / if is_crowded { 4 } else { 2 });
            product.accumulate(&mut sums, early);
            let ahead = sources(depth + 2 * tile.k);
            self.pin_schedule();
            k.barrier(Visibility::Lds);

            let mut next = vec![depth + tile.k];
            for (index, block) in blocks.iter().enumerate() {
                write(block, waiting.split_off(..arrived[index].len()).expect("each block is carried"));
                next.extend(load(&ahead, block));
                product.accumulate(
                    &mut sums,
                    &late[index * late.len() / blocks.len()..(index + 1) * late.len() / blocks.len()],
                );
                self.pin_schedule();
            }
            (next[0].lt(length), [sums, next].concat())
        });
        last.truncate(zeros.len());
        last
    }
}
