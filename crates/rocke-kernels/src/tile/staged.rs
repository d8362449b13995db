//! The main loop that takes its operands through registers, where they can be transposed or computed.

use std::ops::Range;

use rocke_arch::{Arch, Caps, Scalar};
use rocke_ir::{Axis, Builder, Kinds, Val, Visibility};

use super::distribution::oriented;
use super::staging::{as_words, unpacked};
use super::{
    Coords, Pipeline, Place, SharedAccess, SharedTile, Source, Staging, TileProduct, Tiling,
    await_last_round, rows_of,
};

/// One operand on its way through registers to LDS.
pub(super) struct Feed<'a, 'k> {
    source: &'a dyn Source<'k>,
    /// Whether its tile has K along the rows.
    is_transposed: bool,
    staging: Staging,
    pub tile: SharedTile<'k>,
    /// This thread's blocks.
    pub places: Vec<Place<'k>>,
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
        let pipeline =
            Pipeline { arch: self.arch(), columns: start..end, step, stages: 1, is_unrolled: false };
        let sides = [0, 1].map(|side| {
            Feed::new(
                &pipeline,
                sources[side],
                self.dtype(),
                self.operand_shape(side),
                false,
                &[product.reads(side)],
            )
        });
        let blocks: Vec<_> =
            sides.iter().flat_map(|side| side.places.iter().map(move |at| (side, at))).collect();
        let load = |&(side, at): &(&Feed<'_, 'k>, &Place<'k>), start| side.load(at, start);

        await_last_round(k);
        let arrived: Vec<_> = blocks.iter().map(|block| load(block, start)).collect();
        // Loads finish in order. Unless these go out in the loop's own order, its first wait must drain them all.
        let mut arriving = Vec::new();
        for block in &blocks {
            pin_schedule(k, self.arch());
            arriving.extend(load(block, start + step).into_iter().map(as_words));
        }
        blocks
            .iter()
            .zip(&arrived)
            .for_each(|((side, at), loaded)| side.write(&side.tile, at, start, loaded));

        let (zeros, tiles) = (product.zeros(k), [0, 1].map(|side| sides[side].tile.clone()));
        let mut last = k.repeat(&[&zeros[..], &[start], &arriving].concat(), |carried| {
            let (mut sums, start) = (carried[..zeros.len()].to_vec(), carried[zeros.len()]);
            let waiting = unpacked(&carried[zeros.len() + 1..], &arrived);
            k.barrier(Visibility::Lds);
            let late = self.multiply_early(product, &tiles, &mut sums);
            pin_schedule(k, self.arch());
            k.barrier(Visibility::Lds);

            let mut next = vec![start + step];
            for (index, block @ (side, at)) in blocks.iter().enumerate() {
                side.write(&side.tile, at, next[0], &waiting[index]);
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
pub(crate) fn pin_schedule(k: &Builder, arch: Arch) {
    if arch.has(Caps::SCHEDULING) {
        k.schedule_barrier(Kinds::empty());
    }
}

impl<'a, 'k> Feed<'a, 'k> {
    pub fn new(
        pipeline: &Pipeline<'k>,
        source: &'a dyn Source<'k>,
        elem: Scalar,
        shape: Coords,
        is_transposed: bool,
        reads: &[SharedAccess<'_>],
    ) -> Self {
        let (k, &Pipeline { arch, stages, columns: Range { start, end }, .. }) =
            (pipeline.builder(), pipeline);
        let threads = k.block_shape()[0];
        let block = source.block(16 / elem.bytes(), shape[0] * shape[1] / threads);
        let [shape, block] = [shape, block].map(|sides| oriented(is_transposed, sides));
        let staging =
            Staging::in_blocks(elem, shape, block, source.axis() ^ usize::from(is_transposed), threads);
        let tile =
            SharedTile::with_stages(k, arch, elem, shape, &[reads, &[staging.writes()]].concat(), stages);
        let origin = oriented(is_transposed, staging.blocks.origin(k.thread_id(Axis::X)));
        let place = |offset: Coords| Place {
            origin,
            offset,
            entry: source.look_up(origin[0] + offset[0]),
            start,
            end,
        };
        let places = staging.blocks.offsets().map(|offset| place(oriented(is_transposed, offset))).collect();
        Feed { source, is_transposed, staging, tile, places }
    }

    /// Starts the loads of one block of the step from `start`.
    pub fn load(&self, at: &Place<'k>, start: Val<'k>) -> Vec<Val<'k>> {
        self.source.load(&Place { start, ..*at }, self.block())
    }

    /// Starts those of every block.
    pub fn load_step(&self, start: Val<'k>) -> Vec<Vec<Val<'k>>> {
        self.places.iter().map(|at| self.load(at, start)).collect()
    }

    pub fn write(&self, tile: &SharedTile<'k>, at: &Place<'k>, start: Val<'k>, loaded: &[Val<'k>]) {
        let rows = self.source.rows(&Place { start, ..*at }, self.block(), loaded);
        let rows = if self.is_transposed { rows_of(self.staging.block, 0, &rows) } else { rows };
        let (thread, offset) = (start.builder().thread_id(Axis::X), oriented(self.is_transposed, at.offset));
        self.staging.write_rows(tile, thread, offset, &rows);
    }

    /// The rows and the depth of a block.
    fn block(&self) -> Coords {
        oriented(self.is_transposed, self.staging.block)
    }
}
