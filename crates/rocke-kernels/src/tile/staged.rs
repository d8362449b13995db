//! The main loop that takes its operands through registers, where they can be transposed or computed.

use std::ops::Range;

use rocke_arch::{Arch, Caps};
use rocke_ir::{Axis, Builder, Kinds, Val, Visibility};

use super::staging::as_words;
use super::{Place, SharedAccess, SharedTile, Source, Staging, TileProduct, Tiling};

/// One operand on its way to LDS, where K is its contiguous axis.
struct Feed<'a, 'k> {
    source: &'a dyn Source<'k>,
    staging: Staging,
    tile: SharedTile<'k>,
}

impl Tiling {
    /// Three steps are under way at once: one in LDS, one arriving in registers, and one being asked for. Once a
    /// step has been read out of LDS, the late part of its matrix work hides the refill, so each load has a
    /// whole step's time to arrive, and one LDS buffer is enough.
    pub(super) fn multiply_staged<'k>(
        &self,
        product: &TileProduct,
        sources: [&dyn Source<'k>; 2],
        Range { start, end }: Range<Val<'k>>,
    ) -> Vec<Val<'k>> {
        let (k, step) = (end.builder(), self.tile().k);
        let thread = k.thread_id(Axis::X);
        let sides = [0, 1].map(|side| Feed::new(k, self, side, sources[side], product.reads(side)));
        let mut blocks = Vec::new();
        for side in &sides {
            let origin = side.staging.blocks.origin(thread);
            for offset in side.staging.blocks.offsets() {
                let entry = side.source.look_up(origin[0] + offset[0]);
                blocks.push((side, Place { origin, offset, entry, start, end }));
            }
        }
        let load = |&(side, at): &(&Feed<'_, 'k>, Place<'k>), start| {
            side.source.load(&Place { start, ..at }, side.staging.block)
        };

        let arrived: Vec<_> = blocks.iter().map(|block| load(block, start)).collect();
        // Loads finish in order. Unless these go out in the loop's own order, its first wait must drain them all.
        let mut arriving = Vec::new();
        for block in &blocks {
            pin_schedule(k, self.arch());
            arriving.extend(load(block, start + step).into_iter().map(as_words));
        }
        blocks.iter().zip(&arrived).for_each(|((side, at), loaded)| side.write(at, loaded));

        let (zeros, tiles) = (product.zeros(k), [0, 1].map(|side| sides[side].tile.clone()));
        let mut last = k.repeat(&[&zeros[..], &[start], &arriving].concat(), |carried| {
            let (mut sums, start) = (carried[..zeros.len()].to_vec(), carried[zeros.len()]);
            let mut waiting = carried[zeros.len() + 1..].iter();
            k.barrier(Visibility::Lds);
            let late = self.multiply_early(product, &tiles, &mut sums);
            pin_schedule(k, self.arch());
            k.barrier(Visibility::Lds);

            let mut next = vec![start + step];
            for (index, block @ (side, at)) in blocks.iter().enumerate() {
                let typed = arrived[index].iter().zip(&mut waiting);
                let loaded: Vec<_> = typed.map(|(like, words)| words.bitcast(like.ty().elem())).collect();
                side.write(&Place { start: next[0], ..*at }, &loaded);
                next.extend(load(block, start + 2 * step).into_iter().map(as_words));
                let share = index * late.len() / blocks.len()..(index + 1) * late.len() / blocks.len();
                product.accumulate(&mut sums, &late[share]);
                pin_schedule(k, self.arch());
            }
            (next[0].lt(end), [sums, next].concat())
        });
        last.truncate(zeros.len());
        last
    }

    /// Reads a whole step out of LDS and runs its early atoms. It gives the late ones.
    fn multiply_early<'k>(
        &self,
        product: &TileProduct,
        tiles: &[SharedTile<'k>; 2],
        sums: &mut [Val<'k>],
    ) -> Vec<(usize, [Val<'k>; 2])> {
        let mut atoms = product.read(tiles, sums[0].builder().thread_id(Axis::X));
        // The late atoms' operands wait in registers, of which large accumulators leave few.
        let late =
            atoms.split_off(atoms.len() - atoms.len() / if self.sums_per_thread() > 64 { 4 } else { 2 });
        product.accumulate(sums, &atoms);
        late
    }
}

/// Keeps the compiler from moving anything across this point.
pub(super) fn pin_schedule(k: &Builder, arch: Arch) {
    if arch.has(Caps::SCHEDULING) {
        k.schedule_barrier(Kinds::empty());
    }
}

impl<'a, 'k> Feed<'a, 'k> {
    fn new(
        k: &'k Builder,
        tiling: &Tiling,
        side: usize,
        source: &'a dyn Source<'k>,
        reads: SharedAccess<'_>,
    ) -> Self {
        let (shape, elem, threads) = (tiling.operand_shape(side), tiling.dtype(), tiling.threads());
        let block = source.block(16 / elem.bytes(), shape[0] * shape[1] / threads);
        let staging = Staging::in_blocks(elem, shape, block, source.axis(), threads);
        let tile = SharedTile::new(k, tiling.arch(), elem, shape, &[reads, staging.writes()]);
        Feed { source, staging, tile }
    }

    fn write(&self, at: &Place<'k>, loaded: &[Val<'k>]) {
        let rows = self.source.rows(at, self.staging.block, loaded);
        self.staging.write_rows(&self.tile, at.end.builder().thread_id(Axis::X), at.offset, &rows);
    }
}
