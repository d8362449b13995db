//! The way of an operand's scales, through LDS, to the lanes whose fragments they belong to.
//!
//! A K tile has only one or two words of them in each row, and a load costs L2 a whole line. So
//! they come in *chunks* of eight words a row. While one chunk serves its K tiles, each of those
//! rounds brings a part of the next one's rows:
//!
//! ```text
//! round      0          1          2          3        │ 4
//! reads      chunk 0: words 0-1, 2-3, 4-5, 6-7         │ chunk 1
//! writes     chunk 1: rows 0-63, 64-127, … 192-255     │ chunk 2
//! ```
//!
//! In LDS a chunk is `[pair of words][row][word]`, so that a fragment's rows lie in different banks.

use std::ops::Range;

use rocke_arch::{Atom, Scalar};
use rocke_ir::{Axis, Builder, Type, Val};

use super::Tiling;
use crate::layout::{Coords, bits};
use crate::matrix::{Side, TileProduct, blocks_in_a_row};
use crate::memory::{Address, GlobalTile, Place, Stored};
use crate::workgroup::lane_bits;

const WORD_BYTES: u32 = 4;
const CHUNK_WORDS: u32 = 8;

/// From one row to the next in LDS: a pair of words.
const ROW_BYTES: u32 = 2 * WORD_BYTES;

/// The rows of which eight waves bring a chunk, with a word in each lane.
const PART_ROWS: u32 = 64;

/// The values that share an MX exponent.
const MX_BLOCK: u32 = 32;

/// What scales a [`Tiling`]'s operands have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Scaling {
    /// An exponent for each 32 values of a row, which a scaled atom applies.
    Mx,
    /// An f32 for each 128 values of a row of A, and for each 128 x 128 of B, as in DeepSeek-V3.
    Blocks,
}

impl Scaling {
    /// The side of B's blocks.
    pub const BLOCK: u32 = 128;

    /// The K tile of either kind: one block, or four or eight of MX's.
    pub const K_TILE_BYTES: u32 = 128;

    /// With more rows than this, a side's next chunk would not come in time.
    pub(super) const LONGEST_SIDE: u32 = 256;

    /// The rows of a side that share their scales.
    fn rows_per_scale(self, side: Side) -> u32 {
        match (self, side) {
            (Scaling::Blocks, Side::N) => Scaling::BLOCK,
            _ => 1,
        }
    }

    /// The LDS for two chunks of this number of a side's `rows`.
    pub(super) fn lds_bytes(self, side: Side, rows: u32) -> u32 {
        let rows = rows.div_ceil(self.rows_per_scale(side));
        2 * CHUNK_WORDS * WORD_BYTES * rows.next_multiple_of(PART_ROWS)
    }
}

/// The scales of one side.
pub(super) struct Scales<'a, 'k> {
    source: &'a Stored<'a, 'k>,
    scaling: Scaling,
    side: Side,
    atom: &'static Atom,
    lds: Val<'k>,
    /// The rows of scales.
    rows: u32,
    depths: Range<Val<'k>>,
    k_tile: u32,
    /// The words of a row in one K tile.
    tile_words: u32,
}

impl<'a, 'k> Scales<'a, 'k> {
    pub fn new(
        tiling: &Tiling,
        scaling: Scaling,
        side: Side,
        source: &'a Stored<'a, 'k>,
        depths: Range<Val<'k>>,
    ) -> Self {
        let tile = tiling.tile();
        let atom = tiling.atom().expect("ping-pong takes an atom");
        let rows = [tile.m, tile.n][side];
        // A pair of fp4 counts as one i8.
        let values = tile.k << u32::from(atom.a == Scalar::I8);
        Scales {
            source,
            scaling,
            side,
            atom,
            lds: (depths.end.builder()).lds(Scalar::I8, scaling.lds_bytes(side, rows)),
            rows: rows.div_ceil(scaling.rows_per_scale(side)),
            depths,
            k_tile: tile.k,
            tile_words: match scaling {
                Scaling::Mx => values / MX_BLOCK / WORD_BYTES,
                Scaling::Blocks => 1,
            },
        }
    }

    /// Starts the loads of the first chunk, and gives the work that writes it.
    pub fn load_first_chunk(&self) -> impl Fn() + use<'k> {
        let load = |slot: u32| {
            let slot = self.k().constant(Type::I32, slot);
            (self.destination(slot), load_word(self.origin(slot)))
        };
        let words = Vec::from_iter((self.idle_slots()..self.period()).map(load));
        move || {
            words
                .iter()
                .for_each(|(pointer, word)| pointer.store(*word))
        }
    }

    /// Where the word is that this thread writes in the round at `start`.
    pub fn locate(&self, start: Val<'k>) -> Address<'k> {
        self.origin(self.round(start) + self.period())
    }

    /// Writes that word, once it is [loaded](load_word).
    pub fn write(&self, start: Val<'k>, word: Val<'k>) {
        self.destination(self.round(start) + self.period())
            .store(word);
    }

    /// For the K tile at `start`, the scale of each of this lane's fragments of `product`, whose
    /// rows begin at `first_row`. Blocks have one list of those, and MX what
    /// [`exponents`](Self::exponents) takes.
    pub fn read(&self, product: &TileProduct, first_row: u32, start: Val<'k>) -> Vec<Vec<Val<'k>>> {
        let k = self.k();
        let round = self.round(start);
        let shared = self.scaling.rows_per_scale(self.side);
        let (own_row, rows) = product.fragment_rows(self.side, k.thread_id(Axis::X));
        let word = round.urem(self.period()) * self.tile_words;
        let pointer_at = |byte: Val<'k>| {
            let lane = self.lds.offset(own_row.udiv(shared) * ROW_BYTES + byte);
            lane.offset(self.chunk(round) + self.offset_of(word))
        };
        let further = |row: &u32| (first_row + row) / shared * ROW_BYTES;
        if self.scaling == Scaling::Blocks {
            // A wave's columns all lie in one block.
            let rows = &rows[..[rows.len(), 1][self.side]];
            let own = pointer_at(own_row.like(0));
            return vec![
                rows.iter()
                    .map(|row| own.offset(further(row)).load(Type::F32))
                    .collect(),
            ];
        }

        // Each group of `atom.m` lanes gives the atom one exponent of a row.
        let per_atom = (1 << lane_bits(k)) / self.atom.m;
        let run = blocks_in_a_row(self.atom);
        let own = pointer_at(k.lane_id().udiv(self.atom.m) * run);
        let ty = if run == 1 { Scalar::I8 } else { Scalar::I16 };
        let from_slice = |slice: u32| {
            let read = |row| own.offset(further(row) + slice * per_atom).load(ty);
            rows.iter()
                .map(|row| read(row).to_unsigned(Scalar::I32))
                .collect()
        };
        let slices = (0..self.k_tile / self.atom.k).step_by(run as usize);
        slices.map(from_slice).collect()
    }

    /// For each K slice, each fragment's MX exponent in the low byte, from what was
    /// [`read`](Self::read).
    pub fn exponents(&self, read: &[Vec<Val<'k>>]) -> Vec<Vec<Val<'k>>> {
        let slice =
            |runs: &[Val<'k>], index: u32| runs.iter().map(|it| it.lshr(8 * index)).collect();
        let slices = |runs| (0..blocks_in_a_row(self.atom)).map(move |index| slice(runs, index));
        read.iter().map(Vec::as_slice).flat_map(slices).collect()
    }

    fn k(&self) -> &'k Builder {
        self.lds.builder()
    }

    fn round(&self, start: Val<'k>) -> Val<'k> {
        let round = (start - self.depths.start).udiv(self.k_tile);
        round.to(Scalar::I32)
    }

    /// The K tiles that a chunk serves. It has as many slots in which to come, and slots count on
    /// from chunk to chunk.
    fn period(&self) -> u32 {
        CHUNK_WORDS / self.tile_words
    }

    /// Those of a chunk's slots that it does not need. To need no branch, they load nothing, and
    /// write zeros where its first part will be.
    fn idle_slots(&self) -> u32 {
        self.period() - self.rows.div_ceil(PART_ROWS)
    }

    /// The first row that the workgroup brings in a slot.
    fn first_row(&self, slot: Val<'k>) -> Val<'k> {
        (slot.urem(self.period()).max(self.idle_slots()) - self.idle_slots()) * PART_ROWS
    }

    /// This thread's row within a part, and its word within the chunk. Each half of a wave has four
    /// words of eight rows, which spreads its write over the banks.
    fn own_word(&self) -> [Val<'k>; 2] {
        const BASES: [Coords; 9] = [
            [0, 1],
            [0, 2],
            [1, 0],
            [2, 0],
            [4, 0],
            [0, 4],
            [8, 0],
            [16, 0],
            [32, 0],
        ];
        bits::map_coords_on_device(self.k().thread_id(Axis::X), &BASES)
    }

    /// The bytes of a pair of words of every row.
    fn pair_bytes(&self) -> u32 {
        self.rows.next_multiple_of(PART_ROWS) * ROW_BYTES
    }

    /// Where the chunk of this slot is in LDS.
    fn chunk(&self, slot: Val<'k>) -> Val<'k> {
        (slot.udiv(self.period()) & 1) * (CHUNK_WORDS / 2 * self.pair_bytes())
    }

    /// Where the first row's `word` is in a chunk.
    fn offset_of(&self, word: Val<'k>) -> Val<'k> {
        word.udiv(2) * self.pair_bytes() + word.urem(2) * WORD_BYTES
    }

    fn destination(&self, slot: Val<'k>) -> Val<'k> {
        let [row, word] = self.own_word();
        let lane = self.lds.offset(self.offset_of(word) + row * ROW_BYTES);
        lane.offset(self.chunk(slot) + self.first_row(slot) * ROW_BYTES)
    }

    fn origin(&self, slot: Val<'k>) -> Address<'k> {
        let Range { start, end } = self.depths;
        let [row, word] = self.own_word();
        let row = self.first_row(slot) + row;
        let len = self.period() * self.k_tile;
        let start = start + (slot.udiv(self.period()) * len).to(start.ty().elem());
        let is_idle = slot.urem(self.period()).lt(self.idle_slots());
        let source_row = row * self.scaling.rows_per_scale(self.side);
        let at = Place {
            origin: [source_row, word * (self.k_tile / self.tile_words)],
            offset: [0, 0],
            lane_bits: [u32::MAX; 2],
            thread_bits: [u32::MAX; 2],
            entry: source_row,
            step_entry: None,
            start: is_idle.select(end, start),
            len,
            end,
        };
        let [buffer, bytes] = self.source.locate(&at);
        // A chunk may hang over the end of K, and its last part over the tile's rows.
        let mut exists = at.depth_in_step().lt(at.left());
        if !self.rows.is_multiple_of(PART_ROWS) {
            exists = exists & row.lt(self.rows);
        }
        [buffer, exists.select(bytes, GlobalTile::OUT_OF_RANGE)]
    }
}

pub(super) fn load_word([buffer, bytes]: Address<'_>) -> Val<'_> {
    buffer.buffer_load(bytes, Type::I32, WORD_BYTES)
}
