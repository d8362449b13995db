//! Reducing a tile along an axis. The layout says which bits move along it, and each kind has a
//! way:
//!
//! ```text
//! register bits ──in the thread──▶ lane bits ──shuffles──▶ wave bits ──LDS──▶ one value for each row
//! ```
//!
//! Everything is written for rows. A column's result is that of a row of the transposed tile.

use rocke_arch::Arch;
use rocke_ir::Val;
use rocke_ir::typed::{Elem, Truth};

use super::RegisterTile;
use crate::layout::{COLUMNS, Layout, ROWS};
use crate::workgroup::{ReduceOp, arch_of, lane_bits, reduce_lanes, reduce_vector};

/// How to combine values of one kind, at each level.
trait Combiner<'k> {
    fn pair(&self, a: Val<'k>, b: Val<'k>) -> Val<'k>;

    /// A thread's vectors of one row.
    fn in_thread(&self, vectors: &[Val<'k>]) -> Val<'k> {
        let elements = vectors
            .iter()
            .flat_map(|&vector| (0..vector.ty().count()).map(move |slot| vector.at(slot)));
        elements
            .reduce(|a, b| self.pair(a, b))
            .expect("a row has elements")
    }

    /// The lanes whose numbers differ in these `bits`.
    fn across_lanes(&self, value: Val<'k>, bits: &[u32]) -> Val<'k> {
        butterfly(self, value, bits)
    }
}

fn butterfly<'k>(combiner: &(impl Combiner<'k> + ?Sized), value: Val<'k>, bits: &[u32]) -> Val<'k> {
    bits.iter().fold(value, |value, bit| {
        combiner.pair(value, value.shuffle_xor(1 << bit))
    })
}

impl<'k, F: Fn(Val<'k>, Val<'k>) -> Val<'k>> Combiner<'k> for F {
    fn pair(&self, a: Val<'k>, b: Val<'k>) -> Val<'k> {
        self(a, b)
    }
}

/// A known op, for which the target may have cheaper ways.
struct KnownOp(Arch, ReduceOp);

impl<'k> Combiner<'k> for KnownOp {
    fn pair(&self, a: Val<'k>, b: Val<'k>) -> Val<'k> {
        self.1.combine(a, b)
    }

    fn in_thread(&self, vectors: &[Val<'k>]) -> Val<'k> {
        let &KnownOp(arch, op) = self;
        let vectors = vectors.iter().copied();
        let combined = match op {
            ReduceOp::Sum | ReduceOp::Prod => vectors.reduce(|a, b| op.combine(a, b)),
            ReduceOp::Max | ReduceOp::Min => vectors
                .map(|vector| reduce_vector(arch, op, vector))
                .reduce(|a, b| op.combine(a, b)),
        };
        reduce_vector(arch, op, combined.expect("a row has elements"))
    }

    fn across_lanes(&self, value: Val<'k>, bits: &[u32]) -> Val<'k> {
        if bits.iter().copied().eq(0..bits.len() as u32) {
            reduce_lanes(self.0, self.1, value, 1 << bits.len())
        } else {
            butterfly(self, value, bits)
        }
    }
}

impl<'k, T: Elem> RegisterTile<'k, T> {
    /// Combines the elements along `axis`, which is left with one position. `combine` is
    /// associative and commutative, and `T` has 32 bits.
    #[track_caller]
    pub fn reduce(
        &self,
        axis: usize,
        combine: impl Fn(Val<'k, T>, Val<'k, T>) -> Val<'k, T>,
    ) -> Self {
        let blame = self.k.blame_caller();
        let combine =
            |a: Val<'k>, b: Val<'k>| blame.lifted(|| combine(a.typed(), b.typed()).dynamic());
        match self.has_words("a reduction") {
            true => self.along(axis, |rows| rows.reduce_with(&combine)),
            false => self.along(axis, |rows| {
                Self::splat(rows.vectors[0].at(0).typed(), [rows.shape[ROWS], 1])
            }),
        }
    }

    /// Like [`reduce`](Self::reduce), only as far as each thread can go alone.
    ///
    /// The axis is left with one position for each thread that shares it. For sums that a loop
    /// keeps this way, see [`RowSums`](super::RowSums).
    #[track_caller]
    pub fn reduce_in_thread(
        &self,
        axis: usize,
        combine: impl Fn(Val<'k, T>, Val<'k, T>) -> Val<'k, T>,
    ) -> Self {
        let blame = self.k.blame_caller();
        let combine =
            |a: Val<'k>, b: Val<'k>| blame.lifted(|| combine(a.typed(), b.typed()).dynamic());
        self.along(axis, |rows| rows.partials(&combine))
    }

    /// Whether reducing a row takes LDS and barriers, since several waves share it.
    pub fn rows_span_waves(&self) -> bool {
        self.layout
            .thread_bits_along(COLUMNS)
            .any(|(bit, _)| bit >= lane_bits(self.k))
    }

    /// Whether lanes can shuffle its elements. If not, the verifier says that `what` cannot be
    /// done.
    pub(super) fn has_words(&self, what: &str) -> bool {
        let elem = self.elem();
        self.k.require(elem.bits() == 32, || {
            format!("{what} takes a tile of 32-bit elements, not {elem}: cast it first")
        })
    }

    /// Applies what works along each row to `axis`.
    pub(super) fn along(&self, axis: usize, along_rows: impl FnOnce(&Self) -> Self) -> Self {
        self.k.require(axis <= COLUMNS, || {
            format!("a tile has the axes `ROWS` and `COLUMNS`, and no axis {axis}")
        });
        if axis == ROWS {
            along_rows(&self.transposed()).transposed()
        } else {
            along_rows(self)
        }
    }

    fn partials(&self, combiner: &dyn Combiner<'k>) -> Self {
        let tile = self.row_major();
        let layout = tile.layout.partials(COLUMNS);
        let per_row = tile.vectors.len() / layout.vector_offsets().count();
        let partials = tile
            .vectors
            .chunks(per_row)
            .map(|row| combiner.in_thread(row));
        Self::from_vectors(layout, partials.collect())
    }

    fn reduce_with(&self, combiner: &dyn Combiner<'k>) -> Self {
        let partials = self.partials(combiner);
        let rows = partials.layout.without(COLUMNS);
        let bits = partials
            .layout
            .thread_bits_along(COLUMNS)
            .map(|(bit, _)| bit);
        let (lanes, waves): (Vec<_>, Vec<_>) = bits.partition(|&bit| bit < lane_bits(self.k));
        let of_wave: Vec<_> = partials
            .vectors
            .iter()
            .map(|&value| combiner.across_lanes(value, &lanes))
            .collect();
        if waves.is_empty() {
            return Self::from_vectors(rows, of_wave);
        }

        // Each wave's result is a column of a small tile. Every thread then reads its rows of that
        // whole.
        let mut threads = rows.thread_bases().to_vec();
        for (column_bit, &bit) in waves.iter().enumerate() {
            threads[bit as usize] = [0, 1 << column_bit];
        }
        let shape = [rows.shape()[ROWS], 1 << waves.len()];
        let by_wave = Layout::new(threads, rows.register_bases().to_vec(), 1).clipped(shape);
        let whole_rows = waves
            .iter()
            .fold(by_wave.clone(), |layout, &bit| layout.gathered(bit));
        Self::from_vectors(by_wave, of_wave)
            .in_layout(&whole_rows)
            .partials(combiner)
    }
}

impl<'k> RegisterTile<'k, f32> {
    /// The column vector of each row's result.
    #[track_caller]
    pub fn reduce_rows(&self, arch: Arch, op: ReduceOp) -> Self {
        let _blame = self.k.blame_caller();
        self.k.set_arch(arch);
        self.reduce_with(&KnownOp(arch, op))
    }

    /// Each thread's share of each row's sum.
    #[track_caller]
    pub(super) fn partial_row_sum(&self) -> Self {
        let _blame = self.k.blame_caller();
        match arch_of(self.k) {
            Some(arch) => self.partials(&KnownOp(arch, ReduceOp::Sum)),
            None => self.clone(),
        }
    }

    #[track_caller]
    fn reduce_by(&self, axis: usize, op: ReduceOp) -> Self {
        let _blame = self.k.blame_caller();
        match arch_of(self.k) {
            Some(arch) => self.along(axis, |rows| rows.reduce_rows(arch, op)),
            None => self.reduce(axis, |first, _| first),
        }
    }
}

macro_rules! reductions {
    ($($(#[doc = $doc:literal])+ $method:ident $axis:ident $op:ident;)*) => {
        impl RegisterTile<'_, f32> {$(
            $(#[doc = $doc])+
            #[track_caller]
            pub fn $method(&self) -> Self {
                self.reduce_by($axis, ReduceOp::$op)
            }
        )*}
    };
}
reductions! {
    /// The column vector of each row's sum.
    row_sum COLUMNS Sum;
    /// The column vector of each row's greatest element, keeping NaN.
    row_max COLUMNS Max;
    /// The column vector of each row's least element, keeping NaN.
    row_min COLUMNS Min;
    /// The row vector of each column's sum.
    column_sum ROWS Sum;
    /// The row vector of each column's greatest element, keeping NaN.
    column_max ROWS Max;
    /// The row vector of each column's least element, keeping NaN.
    column_min ROWS Min;
}

impl<'k, T: Truth> RegisterTile<'k, T> {
    /// Whether it is true anywhere in this wave's part. A branch on that does not diverge.
    #[track_caller]
    pub fn any_in_wave(&self) -> Val<'k, bool> {
        let _blame = self.k.blame_caller();
        let either = |a: Val<'k>, b: Val<'k>| a | b;
        either.in_thread(&self.vectors).ballot().ne(0).typed()
    }
}
