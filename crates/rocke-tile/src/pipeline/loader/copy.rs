//! Copies from device memory to LDS with no stop in registers, 16 bytes for each lane.
//!
//! With `cp.async` each lane says where its piece goes. AMD's lanes write side by side, so the
//! swizzle is applied to what they fetch instead:
//!
//! ```text
//! lane                0 1 2 3   4 5 6 7
//! piece of LDS        0 1 2 3   4 5 6 7
//! piece of the tile   0 1 2 3   5 4 7 6
//! ```

use rocke_ir::{Axis, Val};

use super::{Mover, Storage, Transfer, at_step};
use crate::layout::bits::{self, powers};
use crate::layout::{COLUMNS, Layout, PIECE_BYTES, ROWS, SharedAccess};
use crate::memory::{Place, SharedTile, Stored};
use crate::pipeline::steps::Step;
use crate::workgroup::threads_of;

pub(super) struct Copy<'a, 'k> {
    source: &'a Stored<'a, 'k>,
    tile: SharedTile<'k>,
    /// This thread's pieces.
    places: Vec<Place<'k>>,
    destinations: Destinations<'k>,
}

enum Destinations<'k> {
    /// Each thread writes the vectors that it has in this layout.
    ByLane(Layout),
    /// Each wave writes the pieces from the one with this number, which is its first thread's.
    ByWave(Val<'k>),
}

impl<'a, 'k> Copy<'a, 'k> {
    pub fn new(source: &'a Stored<'a, 'k>, storage: Storage<'k>, transfer: Transfer) -> Self {
        let k = storage.end.builder();
        let thread = k.thread_id(Axis::X);
        let threads = threads_of(k);
        let layout = Layout::blocked(
            storage.oriented(storage.shape),
            COLUMNS,
            storage.piece_len(),
            threads,
        );

        if transfer == Transfer::AsyncCopy {
            let bases = layout.thread_bases();
            let writes = SharedAccess {
                threads: bases.to_vec(),
                width: layout.vector_len(),
                is_write: true,
            };
            let tile = storage.allocate(Some(writes));
            let place = |offset| storage.place(source, bases, layout.origin(thread), offset);
            let places = layout.vector_offsets().map(place).collect();
            return Copy {
                source,
                tile,
                places,
                destinations: Destinations::ByLane(layout),
            };
        }

        let tile = storage.allocate(None);
        let bases: Vec<_> = powers(1, threads)
            .map(|piece| tile.piece_start(piece))
            .collect();
        let varying = bits::reach(&bases);
        let own = bits::map_coords_on_device(thread, &bases);
        let place = |index: u32| {
            // Where the swizzle makes the two parts share bits, those go to the thread's part.
            let fixed = tile.piece_start(index * threads);
            let origin = [ROWS, COLUMNS].map(|axis| own[axis] ^ (fixed[axis] & varying[axis]));
            storage.place(
                source,
                &bases,
                origin,
                [ROWS, COLUMNS].map(|axis| fixed[axis] & !varying[axis]),
            )
        };
        let places = (0..layout.vector_offsets().count() as u32)
            .map(place)
            .collect();
        Copy {
            source,
            places,
            destinations: Destinations::ByWave(thread.first_lane()),
            tile,
        }
    }
}

impl<'k> Mover<'k> for Copy<'_, 'k> {
    fn tile(&self) -> &SharedTile<'k> {
        &self.tile
    }

    fn copy(&self, step: Step<'k>, stage: Val<'k>) {
        let k = stage.builder();
        let tile = self.tile.stage(stage);
        let addresses = self
            .places
            .iter()
            .map(|place| self.source.locate(&at_step(place, step)));
        match &self.destinations {
            Destinations::ByLane(layout) => {
                for ([buffer, bytes], offset) in addresses.zip(layout.vector_offsets()) {
                    tile.pointer(layout.thread_bases(), k.thread_id(Axis::X), offset)
                        .async_copy(buffer, bytes);
                }
            }
            Destinations::ByWave(first) => {
                for ([buffer, bytes], index) in addresses.zip(0..) {
                    tile.piece(*first + index * threads_of(k)).direct_copy(
                        buffer,
                        bytes,
                        PIECE_BYTES,
                    );
                }
            }
        }
    }

    fn is_async(&self) -> bool {
        true
    }
}
