//! Sums of rows that come a tile at a time.
//!
//! Each thread adds up its own share of each row, so a loop exchanges nothing between threads:
//!
//! ```text
//!            thread 0   thread 1                      thread 0   thread 1
//! tile       a  b       c  d       ──add──▶  shares   s + a + b  t + c + d    ──total──▶  their sum
//! ```

use rocke_ir::typed::Carry;
use rocke_ir::{Builder, Val};

use super::RegisterTile;
use crate::layout::{COLUMNS, Layout, ROWS};

type Tile<'k> = RegisterTile<'k, f32>;

/// The running sum of each of some rows. A loop can carry it.
#[derive(Clone)]
pub struct RowSums<'k> {
    /// One column for each of the threads that share a row.
    shares: Tile<'k>,
    /// While nothing has been added, it can take any layout for free.
    is_empty: bool,
}

impl<'k> RowSums<'k> {
    /// A zero for each of `rows`.
    #[track_caller]
    pub fn zeros(k: &'k Builder, rows: u32) -> Self {
        RowSums {
            shares: Tile::zeros(k, [rows, 1]),
            is_empty: true,
        }
    }

    /// With each row of `tile` added.
    #[must_use]
    #[track_caller]
    pub fn plus(&self, tile: &Tile<'k>) -> Self {
        let _blame = tile.k.blame_caller();
        let added = tile.partial_row_sum();
        Self::of(self.shares_in(&added.layout) + added)
    }

    /// The column vector of the sums.
    #[track_caller]
    pub fn total(&self) -> Tile<'k> {
        self.shares.reduce(COLUMNS, |a, b| a + b)
    }

    /// With each sum multiplied by its row of the column vector `factors`.
    pub(crate) fn scaled(&self, factors: &Tile<'k>) -> Self {
        Self::of(&self.shares * factors)
    }

    /// With `other` added, which is laid out alike.
    pub(crate) fn joined(&self, other: &Self) -> Self {
        Self::of(&self.shares + &other.shares)
    }

    /// The same sums, in the threads that hold the rows of `tile`.
    pub(crate) fn beside(&self, tile: &Tile<'k>) -> Self {
        Self::of(self.shares_in(&tile.row_major().layout.partials(COLUMNS)))
    }

    fn of(shares: Tile<'k>) -> Self {
        RowSums {
            shares,
            is_empty: false,
        }
    }

    fn shares_in(&self, layout: &Layout) -> Tile<'k> {
        let width = layout.shape()[COLUMNS];
        if self.is_empty || self.shares.shape[COLUMNS] == width {
            return self.shares.in_layout(layout);
        }
        // Another number of threads shares a row now. The first of them takes all of it.
        let total = self.total().broadcast([self.shares.shape[ROWS], width]);
        let total = total.in_layout(layout);
        total.column_indices().eq(0).select(&total, 0)
    }
}

impl<'k> Carry<'k> for RowSums<'k> {
    fn visit(&mut self, visit: &mut dyn FnMut(&mut Val<'k>)) {
        self.is_empty = false;
        self.shares.visit(visit);
    }

    fn has_layout(&self) -> bool {
        !self.is_empty
    }

    fn conform(&mut self, other: &Self) {
        if !other.is_empty {
            *self = Self::of(self.shares_in(&other.shares.layout));
        }
    }
}
