//! Some of a source's rows, for a loader whose tile has a power of two of them.
//!
//! ```text
//! row of the tile     0   1  …  95 │  96  97 … 127
//! row of the source  64  65  … 159 │  64  65 …  95        for the band 64..160
//! ```
//!
//! Nothing reads the rows that pad the tile. They repeat the first ones, which are sure to be
//! valid, and are in the cache.

use std::ops::Range;

use rocke_ir::Val;

use super::{DEPTH, Place, Source, Stored};
use crate::layout::{Coords, ROWS};

pub(crate) struct Band<'a, 'k> {
    source: &'a dyn Source<'k>,
    rows: Rows,
    stored: Option<Stored<'a, 'k>>,
}

#[derive(Clone, Copy)]
struct Rows {
    first: u32,
    count: u32,
}

impl Rows {
    fn of<'k>(self, row: Val<'k>) -> Val<'k> {
        let repeated = row & ((1 << self.count.trailing_zeros()) - 1);
        let row = match self.count.is_power_of_two() {
            true => repeated,
            false => row.lt(self.count).select(row, repeated),
        };
        row + self.first
    }

    fn place<'k>(self, at: &Place<'k>) -> Place<'k> {
        Place {
            origin: [self.of(at.row()), at.origin[DEPTH]],
            offset: [0, at.offset[DEPTH]],
            lane_bits: [u32::MAX, at.lane_bits[DEPTH]],
            thread_bits: [u32::MAX, at.thread_bits[DEPTH]],
            ..*at
        }
    }
}

impl<'a, 'k> Band<'a, 'k> {
    /// The ends of `rows` are multiples of 16, so that no thread's block lies across one.
    pub fn new(source: &'a dyn Source<'k>, rows: Range<u32>) -> Self {
        let rows = Rows {
            first: rows.start,
            count: rows.end - rows.start,
        };
        let moved = |whole: &'a Stored<'a, 'k>| {
            let locate = move |at: &Place<'k>| whole.locate(&rows.place(at));
            whole
                .relocated(locate)
                .with_look_up(move |row| whole.look_up(rows.of(row)))
        };
        Band {
            source,
            rows,
            stored: source.as_stored().map(moved),
        }
    }
}

impl<'k> Source<'k> for Band<'_, 'k> {
    fn axis(&self) -> usize {
        self.source.axis()
    }

    fn block(&self, vector_len: u32, most: u32) -> Coords {
        let block = self.source.block(vector_len, most);
        [
            block[ROWS].min(1 << self.rows.count.trailing_zeros()),
            block[DEPTH],
        ]
    }

    fn look_up(&self, row: Val<'k>) -> Val<'k> {
        self.source.look_up(self.rows.of(row))
    }

    fn load(&self, at: &Place<'k>, block: Coords) -> Vec<Val<'k>> {
        self.source.load(&self.rows.place(at), block)
    }

    fn rows(&self, at: &Place<'k>, block: Coords, loaded: &[Val<'k>]) -> Vec<Val<'k>> {
        self.source.rows(&self.rows.place(at), block, loaded)
    }

    fn as_stored(&self) -> Option<&Stored<'_, 'k>> {
        self.stored.as_ref()
    }
}
