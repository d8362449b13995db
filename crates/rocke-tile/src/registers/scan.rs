//! Prefix scans along an axis of a tile, in any layout: the hypercube scan.
//!
//! Blocks of 1, 2, 4 and so on columns are joined in pairs. Each element has its `prefix` within
//! its block, and each block has its `total`:
//!
//! ```text
//! prefix' = lower.total ⊕ prefix       in the upper block
//! total'  = lower.total ⊕ upper.total
//! ```
//!
//! The layout says whether the other block is in this thread, in another lane or in another wave.

use std::collections::BTreeMap;

use rocke_ir::typed::{Elem, Number};
use rocke_ir::{Axis, Builder, Val, Visibility};

use super::RegisterTile;
use super::convert::MAX_EXCHANGE_BYTES;
use crate::layout::{COLUMNS, Coords, ROWS, bits};
use crate::workgroup::{lane_bits, threads_of};

impl<'k, T: Elem> RegisterTile<'k, T> {
    /// The inclusive scan along `axis`. `combine` is associative and need not commute, and `T` has
    /// 32 bits.
    #[track_caller]
    pub fn scan(
        &self,
        axis: usize,
        combine: impl Fn(Val<'k, T>, Val<'k, T>) -> Val<'k, T>,
    ) -> Self {
        let blame = self.k.blame_caller();
        if !self.has_words("a scan") {
            return self.clone();
        }
        let combine =
            |a: Val<'k>, b: Val<'k>| blame.lifted(|| combine(a.typed(), b.typed()).dynamic());
        self.along(axis, |rows| rows.scan_rows(&combine))
    }

    fn scan_rows(&self, combine: &dyn Fn(Val<'k>, Val<'k>) -> Val<'k>) -> Self {
        let tile = self.laid_out();
        let tile = tile.in_layout(&tile.layout.row_major(1));
        let mut prefixes: BTreeMap<Coords, Val<'k>> =
            tile.layout.vector_offsets().zip(tile.vectors).collect();
        let mut totals = prefixes.clone();

        for width in bits::powers(1, tile.shape[COLUMNS].next_power_of_two()) {
            let block_of = |at: &Coords| [at[ROWS], at[COLUMNS] & !(width - 1)];
            let thread_bit = tile
                .layout
                .thread_bits_along(COLUMNS)
                .find(|&(_, distance)| distance == width);
            if let Some((bit, _)) = thread_bit {
                let is_upper = (self.k.thread_id(Axis::X) & (1 << bit)).ne(0);
                let others = exchanged(self.k, &totals, bit);
                for (at, prefix) in &mut prefixes {
                    *prefix = is_upper.select(combine(others[&block_of(at)], *prefix), *prefix);
                }
                for (at, total) in &mut totals {
                    let other = others[at];
                    *total = combine(
                        is_upper.select(other, *total),
                        is_upper.select(*total, other),
                    );
                }
            } else {
                let lower_of = |at: &Coords| [at[ROWS], at[COLUMNS] & !(2 * width - 1)];
                for (at, prefix) in prefixes
                    .iter_mut()
                    .filter(|(at, _)| at[COLUMNS] & width != 0)
                {
                    *prefix = combine(totals[&lower_of(at)], *prefix);
                }
                for (at, upper) in
                    Vec::from_iter(totals.extract_if(.., |at, _| at[COLUMNS] & width != 0))
                {
                    totals
                        .entry(lower_of(&at))
                        .and_modify(|lower| *lower = combine(*lower, upper));
                }
            }
        }
        Self::from_vectors(tile.layout, prefixes.into_values().collect()).row_major()
    }
}

impl<T: Number> RegisterTile<'_, T> {
    /// The running sum along `axis`. `T` has 32 bits.
    #[track_caller]
    pub fn cumsum(&self, axis: usize) -> Self {
        let _blame = self.k.blame_caller();
        self.scan(axis, |a, b| a + b)
    }
}

/// The `values` of the thread whose number differs from this one's in `bit`.
fn exchanged<'k>(
    k: &'k Builder,
    values: &BTreeMap<Coords, Val<'k>>,
    bit: u32,
) -> BTreeMap<Coords, Val<'k>> {
    if bit < lane_bits(k) {
        return values
            .iter()
            .map(|(&at, value)| (at, value.shuffle_xor(1 << bit)))
            .collect();
    }
    let threads = threads_of(k);
    let elem = values
        .values()
        .next()
        .expect("a thread has elements")
        .ty()
        .elem();
    let per_round = (MAX_EXCHANGE_BYTES / (threads * elem.bytes())).clamp(1, values.len() as u32);
    let memory = k.scratch_lds(per_round * threads * elem.bytes());
    let slot = |index: u32, thread: Val<'k>| memory.element(elem, thread + index * threads);
    let thread = k.thread_id(Axis::X);
    let mut others = BTreeMap::new();
    for round in Vec::from_iter(values).chunks(per_round as usize) {
        k.barrier(Visibility::Lds);
        for (index, (_, value)) in (0..).zip(round) {
            slot(index, thread).store(**value);
        }
        k.barrier(Visibility::Lds);
        for (index, (at, _)) in (0..).zip(round) {
            others.insert(**at, slot(index, thread ^ (1 << bit)).load(elem));
        }
    }
    others
}
