//! An operand that passes through registers on its way to LDS, and so can be transposed or computed.

use std::ops::Range;

use rocke_arch::Scalar;
use rocke_ir::{Axis, Val};

use super::distribution::oriented;
use super::{Coords, Pipeline, Place, SharedAccess, SharedTile, Source, Staging, rows_of};

pub(super) struct Feed<'a, 'k> {
    source: &'a dyn Source<'k>,
    /// Whether its tile has K along the rows.
    is_transposed: bool,
    staging: Staging,
    pub tile: SharedTile<'k>,
    /// This thread's blocks.
    pub places: Vec<Place<'k>>,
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
        let (
            k,
            &Pipeline {
                arch,
                stages,
                columns: Range { start, end },
                ..
            },
        ) = (pipeline.builder(), pipeline);
        let threads = k.block_shape()[0];
        let block = match source.as_stored().filter(|_| is_transposed) {
            // Its elements are written one by one in any case, so neighbouring threads can load neighbours.
            Some(stored) => oriented(
                stored.axis() == 0,
                [1, stored.width().min(16 / elem.bytes())],
            ),
            None => source.block(16 / elem.bytes(), shape[0] * shape[1] / threads),
        };
        let [shape, block] = [shape, block].map(|sides| oriented(is_transposed, sides));
        let staging = Staging::in_blocks(
            elem,
            shape,
            block,
            source.axis() ^ usize::from(is_transposed),
            threads,
        );
        let tile = SharedTile::with_stages(
            k,
            arch,
            elem,
            shape,
            &[reads, &[staging.writes()]].concat(),
            stages,
        );
        let origin = oriented(is_transposed, staging.blocks.origin(k.thread_id(Axis::X)));
        let place = |offset: Coords| Place {
            origin,
            offset,
            entry: source.look_up(origin[0] + offset[0]),
            start,
            end,
        };
        let places = staging
            .blocks
            .offsets()
            .map(|offset| place(oriented(is_transposed, offset)))
            .collect();
        Feed {
            source,
            is_transposed,
            staging,
            tile,
            places,
        }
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
        let rows = self
            .source
            .rows(&Place { start, ..*at }, self.block(), loaded);
        let rows = if self.is_transposed {
            rows_of(self.staging.block, 0, &rows)
        } else {
            rows
        };
        let (thread, offset) = (
            start.builder().thread_id(Axis::X),
            oriented(self.is_transposed, at.offset),
        );
        self.staging.write_rows(tile, thread, offset, &rows);
    }

    /// The rows and the depth of a block.
    fn block(&self) -> Coords {
        oriented(self.is_transposed, self.staging.block)
    }
}
