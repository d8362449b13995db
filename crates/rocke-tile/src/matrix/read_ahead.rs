//! A product whose reads of LDS run a fixed distance ahead of its atoms.
//!
//! LLVM reads each fragment just before its atom, to save registers, and the wave then waits out
//! LDS's latency each time. Here the order is pinned. With a distance of four:
//!
//! ```text
//! reads   0 1 2 3   4   5   6   7 │       │
//! atoms           0   1   2   3   │ 4   5 │ 6   7
//!                              Midway    Read
//! ```

use std::collections::VecDeque;

use rocke_arch::Caps;
use rocke_ir::{Axis, Builder, Kinds, Val};

use super::dot::Located;
use super::pending::{PendingDot, State, slices_of};
use super::{AtomCall, Side, TileProduct};
use crate::layout::PIECE_BYTES;
use crate::memory::SharedTile;
use crate::registers::RegisterTile;
use crate::workgroup::pin_schedule;

/// An atom that issues late idles the matrix core, where another wave's VALU work has slack.
const MATRIX_PRIORITY: u32 = 1;
/// With a read and its wait, this many still issue within the shortest MFMAs' 16 to 32 cycles.
const SCALARS_UNDER_ATOM: u32 = 3;

/// A point in a product at which other work costs least.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Milestone {
    /// The last read has issued. Scalar instructions from here, such as a copy's address, are spread
    /// under the atoms so far. No earlier point would do for a copy: LLVM 20 makes each read wait
    /// for every copy in flight.
    Midway,
    /// All reads have had time to arrive, and the last atoms can cover a barrier.
    Read,
}

impl<'k> PendingDot<'k> {
    /// Like [`wait`](Self::wait), and keeps `reads` reads of B in flight, each of 16 bytes a lane.
    /// It calls `at` with each [`Milestone`] in turn. The wave's priority is raised meanwhile, and
    /// is 0 afterwards.
    ///
    /// With no `reads`, or unless the GPU is AMD's, the compiler chooses the
    /// order. The milestones are then the product's start and its end.
    #[track_caller]
    pub fn wait_reading_ahead(
        self,
        reads: u32,
        at: impl FnMut(Milestone),
    ) -> RegisterTile<'k, f32> {
        Self::wait_all_reading_ahead(vec![self], reads, at).remove(0)
    }

    /// The same for products of one shape, which run one after another as if they were one. So each
    /// one's first reads are under the last atoms of the one before it.
    #[track_caller]
    pub fn wait_all_reading_ahead(
        dots: Vec<Self>,
        reads: u32,
        mut at: impl FnMut(Milestone),
    ) -> Vec<RegisterTile<'k, f32>> {
        let Some(first) = dots.first() else {
            return Vec::new();
        };
        let k = first.builder();
        let _blame = k.blame_caller();
        let can_pin = reads > 0 && first.product.plan.arch.has(Caps::SCHEDULING);
        let deferred = dots.iter().map(|dot| match &dot.state {
            State::Deferred {
                operands,
                accumulators,
            } if can_pin && let [a, Located::Shared(b)] = &**operands => {
                Some(((&dot.product, a, b), accumulators.clone()))
            }
            _ => None,
        });
        let Some((products, mut sums)) = deferred.collect::<Option<(Vec<_>, Vec<_>)>>() else {
            at(Milestone::Midway);
            let mut results = Vec::new();
            for dot in dots {
                results.push(dot.wait());
            }
            at(Milestone::Read);
            return results;
        };

        accumulate_reading_ahead(k, &products, &mut sums, reads as usize, at);
        let result = |(dot, sums): (&Self, Vec<_>)| {
            let tile = dot.product.tile_of(&sums);
            if dot.adds { tile } else { tile.row_major() }.typed()
        };
        dots.iter().zip(sums).map(result).collect()
    }
}

impl TileProduct {
    /// Each read of B: one fragment's worth of neighbouring slices, as their depths and its column.
    fn places_of_reads(&self) -> impl Iterator<Item = (&[u32], usize)> {
        let n_side = &self.layouts.operands[Side::N];
        let fragment_bytes = self.plan.step.dtype().bytes() << n_side.slots.len();
        let slices_in_read = (PIECE_BYTES / fragment_bytes).max(1) as usize;
        let columns = n_side.fragment_rows.len();
        let slices = self.layouts.depths.chunks(slices_in_read);
        slices.flat_map(move |depths| (0..columns).map(move |column| (depths, column)))
    }

    /// Each item makes one of those reads, and gives its atoms.
    fn reads_in_order<'a, 'k>(
        &'a self,
        a: &'a Located<'k>,
        b: &'a SharedTile<'k>,
    ) -> impl Iterator<Item = Vec<AtomCall<'k>>> + use<'a, 'k> {
        let thread = b.builder().thread_id(Axis::X);
        let n_rows = &self.layouts.operands[Side::N].fragment_rows;
        let mut fragment = self.fragment_reader(Side::N, b, thread);
        let mut a = slices_of(self, Side::M, a, thread);
        let mut m_sides = Vec::new();
        self.places_of_reads().map(move |(depths, column)| {
            if column == 0 {
                m_sides = a.by_ref().take(depths.len()).collect();
            }
            let mut atoms = Vec::new();
            for (&depth, m_side) in depths.iter().zip(&m_sides) {
                let n = fragment([n_rows[column], depth]);
                atoms.extend(m_side.iter().enumerate().map(|(row, &m)| AtomCall {
                    accumulator: row * n_rows.len() + column,
                    operands: [n, m],
                }));
            }
            atoms
        })
    }
}

/// Adds each product of an A and a B to its `sums`.
fn accumulate_reading_ahead<'k>(
    k: &'k Builder,
    products: &[(&TileProduct, &Located<'k>, &SharedTile<'k>)],
    sums: &mut [Vec<Val<'k>>],
    ahead: usize,
    mut at: impl FnMut(Milestone),
) {
    let keep_order = || k.schedule_barrier(Kinds::SCALAR);
    let reads = products
        .iter()
        .enumerate()
        .flat_map(|(index, &(product, a, b))| {
            product
                .reads_in_order(a, b)
                .map(move |atoms| (index, atoms))
        });
    let mut reads = reads.inspect(|_| keep_order());

    k.set_priority(MATRIX_PRIORITY);
    pin_schedule(k);
    let mut in_flight = VecDeque::from_iter(reads.by_ref().take(ahead));
    pin_schedule(k);
    let all: usize = products
        .iter()
        .map(|it| it.0.places_of_reads().count())
        .sum();
    let tail = in_flight.len() / 2;
    let mut done = 0;
    while let Some((index, atoms)) = in_flight.pop_front() {
        products[index].0.accumulate(&mut sums[index], &atoms);
        keep_order();
        in_flight.extend(reads.next());
        done += 1;
        if done == all.saturating_sub(ahead).max(1) {
            at(Milestone::Midway);
            for _ in 0..done * atoms.len() {
                k.schedule_group(Kinds::MATRIX, 1);
                k.schedule_group(Kinds::SCALAR, SCALARS_UNDER_ATOM);
            }
            pin_schedule(k);
        }
        if done == all - tail {
            // The barrier may set off another wave's product, which must not starve this one.
            k.set_priority(MATRIX_PRIORITY + 1);
            at(Milestone::Read);
        }
    }
    pin_schedule(k);
    k.set_priority(0);
}
