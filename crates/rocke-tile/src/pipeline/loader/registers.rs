//! Tiles that pass through registers on their way to LDS, in a small block for each thread.
//!
//! ```text
//! device memory ──vectors along its contiguous axis──▶ block ──rows of 16 bytes──▶ LDS
//!                                      transposed, converted or computed here
//! ```

use std::cell::OnceCell;

use rocke_arch::{Caps, Scalar};
use rocke_ir::{Axis, Val};

use super::{Mover, Storage, Transfer, at_step};
use crate::layout::{COLUMNS, Coords, Layout, ROWS, SharedAccess, along, doublings};
use crate::memory::{Block, Place, SharedTile, Source, truncated_to_bf16};
use crate::pipeline::steps::Step;
use crate::workgroup::{lane_bits, threads_of};

/// The most vectors of a tile that a thread holds, where registers are short.
const MAX_FRUGAL_VECTORS: u32 = 4;

/// The transfer through registers that takes few of them. Each narrow load would need its own
/// address.
pub(super) fn frugal<'k>(source: &dyn Source<'k>, storage: &Storage<'k>) -> Transfer {
    let is_few = pieces(storage) <= MAX_FRUGAL_VECTORS * threads_of(storage.end.builder());
    if is_few && is_wide(source, storage) {
        Transfer::Registers
    } else {
        Transfer::RegisterLoop
    }
}

fn is_wide<'k>(source: &dyn Source<'k>, storage: &Storage<'k>) -> bool {
    source
        .as_stored()
        .is_none_or(|stored| stored.width() >= storage.piece_len())
}

/// The pieces of 16 bytes in a tile.
fn pieces(storage: &Storage<'_>) -> u32 {
    storage.shape[ROWS] * storage.shape[COLUMNS] / storage.piece_len()
}

/// `block`, made so shallow that a wave's blocks span no more depth than `source` allows.
fn within_wave_depth<'k>(source: &dyn Source<'k>, storage: &Storage<'k>, block: Coords) -> Coords {
    let Some(stored) = source.as_stored() else {
        return block;
    };
    // At least four lanes lie along the depth, and more where the tile has few rows.
    let lanes = 1 << lane_bits(storage.end.builder());
    let deep = (lanes * block[ROWS] / storage.shape[ROWS]).max(4);
    let most = (stored.max_wave_depth() / deep).max(1);
    [block[ROWS], block[COLUMNS].min(1 << most.ilog2())]
}

/// A tile divided into blocks, and how one is loaded and written.
struct Blocks<'a, 'k> {
    source: &'a dyn Source<'k>,
    storage: Storage<'k>,
    tile: SharedTile<'k>,
    /// The shape of a block in LDS.
    block: Coords,
    /// Each of its registers stands for one block.
    layout: Layout,
    /// The element types of one block's loads.
    loaded_types: OnceCell<Vec<Scalar>>,
}

impl<'a, 'k> Blocks<'a, 'k> {
    /// `vector_len` bounds a block that is one vector.
    fn new(
        source: &'a dyn Source<'k>,
        storage: Storage<'k>,
        threads: u32,
        vector_len: u32,
    ) -> Self {
        let block = if storage.is_transposed && source.as_stored().is_some() {
            // Whichever axis that is along, neighbouring threads can load neighbours.
            along(source.axis(), vector_len).map(|side| side.max(1))
        } else {
            let share = storage.shape[ROWS] * storage.shape[COLUMNS] / threads;
            within_wave_depth(source, &storage, source.block(storage.piece_len(), share))
        };
        let shape = storage.oriented(storage.shape);
        let block = storage.oriented(block);
        let block = [ROWS, COLUMNS].map(|axis| block[axis].min(shape[axis]));

        let [down, across] = [ROWS, COLUMNS].map(|axis| doublings(axis, block[axis], shape[axis]));
        let bases: Vec<_> = if (source.axis() == COLUMNS) != storage.is_transposed {
            across.chain(down).collect()
        } else {
            // Four lanes read 64 contiguous bytes. Then the columns take a turn, to spread the
            // writes over the banks.
            let near = down.clone().take(2).chain(across.clone().take(2));
            near.chain(down.skip(2)).chain(across.skip(2)).collect()
        };
        let layout = Layout::distribute([], bases, threads);
        let width = block[COLUMNS].min(storage.piece_len());
        let tile = storage.allocate(Some(SharedAccess {
            threads: layout.thread_bases().to_vec(),
            width,
            is_write: true,
        }));
        Blocks {
            source,
            storage,
            tile,
            block,
            layout,
            loaded_types: OnceCell::new(),
        }
    }

    fn places(&self, thread: Val<'k>) -> Vec<Place<'k>> {
        let origin = self.layout.origin(thread);
        let place = |offset| {
            self.storage
                .place(self.source, self.layout.thread_bases(), origin, offset)
        };
        self.layout.vector_offsets().map(place).collect()
    }

    /// Gives words. The compiler leaves those alone on their way round a loop, so that nothing
    /// waits for a load before it is needed.
    fn load(&self, at: &Place<'k>) -> Vec<Val<'k>> {
        let loaded = self.source.load(at, self.storage.oriented(self.block));
        self.loaded_types
            .get_or_init(|| loaded.iter().map(|vector| vector.ty().elem()).collect());
        loaded.into_iter().map(as_words).collect()
    }

    fn write(&self, at: &Place<'k>, tile: &SharedTile<'k>, thread: Val<'k>, words: &[Val<'k>]) {
        let storage = &self.storage;
        let restored = |(words, &elem): (&Val<'k>, &Scalar)| match self.source.as_stored() {
            Some(_) => converted(words.bitcast(elem), storage.elem),
            None => words.bitcast(elem),
        };
        let types = self
            .loaded_types
            .get()
            .expect("a block is loaded before it is written");
        let loaded: Vec<_> = words.iter().zip(types).map(restored).collect();

        let mut rows = self.source.rows(at, storage.oriented(self.block), &loaded);
        if storage.is_transposed {
            rows = Block {
                shape: self.block,
                axis: ROWS,
                width: self.block[ROWS],
            }
            .rows(&rows);
        }
        let [first_row, first_column] = storage.oriented(at.offset);
        let width = self.block[COLUMNS].min(storage.piece_len());
        for (row, values) in (first_row..).zip(rows) {
            for start in (0..self.block[COLUMNS]).step_by(width as usize) {
                let pointer = tile.pointer(
                    self.layout.thread_bases(),
                    thread,
                    [row, first_column + start],
                );
                pointer.store(values.slice(start, width));
            }
        }
    }
}

/// Every fp8 is a bf16, so a target with no instruction for that rounding can skip it.
fn converted(vector: Val<'_>, elem: Scalar) -> Val<'_> {
    let arch = vector.builder().arch();
    let rounds_slowly = arch.is_some_and(|arch| !arch.has(Caps::BF16_CONVERT));
    match vector.ty().elem().is_fp8() && elem == Scalar::Bf16 && rounds_slowly {
        true => truncated_to_bf16(vector.to(Scalar::F32).bitcast(Scalar::I32)),
        false => vector.to(elem),
    }
}

/// The same bits as i32, if they fill one.
fn as_words(vector: Val<'_>) -> Val<'_> {
    if vector.ty().bytes() < 4 {
        vector
    } else {
        vector.bitcast(Scalar::I32)
    }
}

/// [`Transfer::Registers`].
pub(super) struct Staged<'a, 'k> {
    blocks: Blocks<'a, 'k>,
    places: Vec<Place<'k>>,
}

impl<'a, 'k> Staged<'a, 'k> {
    pub fn new(source: &'a dyn Source<'k>, storage: Storage<'k>) -> Self {
        let k = storage.end.builder();
        let vector_len = source
            .as_stored()
            .map_or(1, |stored| stored.width().min(storage.piece_len()));
        let blocks = Blocks::new(source, storage, threads_of(k), vector_len);
        Staged {
            places: blocks.places(k.thread_id(Axis::X)),
            blocks,
        }
    }
}

impl<'k> Mover<'k> for Staged<'_, 'k> {
    fn tile(&self) -> &SharedTile<'k> {
        &self.blocks.tile
    }

    fn blocks(&self) -> usize {
        self.places.len()
    }

    fn load(&self, block: usize, step: Step<'k>) -> Vec<Val<'k>> {
        self.blocks.load(&at_step(&self.places[block], step))
    }

    fn write(&self, block: usize, step: Step<'k>, stage: Val<'k>, loaded: &[Val<'k>]) {
        let thread = stage.builder().thread_id(Axis::X);
        self.blocks.write(
            &at_step(&self.places[block], step),
            &self.blocks.tile.stage(stage),
            thread,
            loaded,
        );
    }
}

/// [`Transfer::RegisterLoop`]. The tile is divided as for a larger workgroup, whose threads the
/// real ones play in turn.
pub(super) struct Looped<'a, 'k> {
    blocks: Blocks<'a, 'k>,
    virtual_threads: u32,
}

impl<'a, 'k> Looped<'a, 'k> {
    pub fn new(source: &'a dyn Source<'k>, storage: Storage<'k>) -> Self {
        let vectors_each = if is_wide(source, &storage) {
            MAX_FRUGAL_VECTORS
        } else {
            1
        };
        let virtual_threads =
            (pieces(&storage) / vectors_each).max(threads_of(storage.end.builder()));
        let vector_len = storage.piece_len();
        Looped {
            blocks: Blocks::new(source, storage, virtual_threads, vector_len),
            virtual_threads,
        }
    }
}

impl<'k> Mover<'k> for Looped<'_, 'k> {
    fn tile(&self) -> &SharedTile<'k> {
        &self.blocks.tile
    }

    fn copy(&self, step: Step<'k>, stage: Val<'k>) {
        let k = stage.builder();
        let tile = self.blocks.tile.stage(stage);
        let thread = k.thread_id(Axis::X);
        k.typed().for_range(
            0,
            thread.like(self.virtual_threads),
            threads_of(k),
            (),
            |first, ()| {
                let thread = first + thread;
                let places: Vec<_> = self
                    .blocks
                    .places(thread)
                    .iter()
                    .map(|place| at_step(place, step))
                    .collect();
                let loaded: Vec<_> = places.iter().map(|at| self.blocks.load(at)).collect();
                for (at, words) in places.iter().zip(loaded) {
                    self.blocks.write(at, &tile, thread, &words);
                }
            },
        );
    }
}
