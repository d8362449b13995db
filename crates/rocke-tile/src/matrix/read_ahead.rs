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
use rocke_ir::{Axis, Kinds, Val};

use super::dot::Located;
use super::pending::{PendingDot, State};
use super::{AtomCall, Side, TileProduct};
use crate::layout::PIECE_BYTES;
use crate::memory::SharedTile;
use crate::registers::RegisterTile;
use crate::workgroup::pin_schedule;

/// An atom that issues late idles the matrix core, where another wave's VALU work has slack.
const MATRIX_PRIORITY: u32 = 1;
/// With a read and its wait, this many still issue within the shortest MFMAs' 16 to 32 cycles.
const SCALARS_UNDER_ATOM: u32 = 2;

/// A point in a product at which other work costs least.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Milestone {
    /// Half of the atoms have issued. Scalar instructions from here, such as a copy's address, are
    /// spread under those.
    Midway,
    /// All reads have had time to arrive, and the last atoms can cover a barrier.
    Read,
}

impl<'k> PendingDot<'k> {
    /// Like [`wait`](Self::wait), and keeps `reads` reads of B in flight, each of 16 bytes a lane.
    /// It calls `at` with each [`Milestone`] in turn. The wave's priority is raised meanwhile, and
    /// is 0 afterwards.
    ///
    /// With no `reads`, or unless A is in registers and the GPU is AMD's, the compiler chooses the
    /// order. The milestones are then the product's start and its end.
    #[track_caller]
    pub fn wait_reading_ahead(
        self,
        reads: u32,
        mut at: impl FnMut(Milestone),
    ) -> RegisterTile<'k, f32> {
        let _blame = self.builder().blame_caller();
        if let State::Deferred {
            operands,
            accumulators,
        } = &self.state
            && let [Located::Registers(a), Located::Shared(b)] = &**operands
            && reads > 0
            && self.product.plan.arch.has(Caps::SCHEDULING)
        {
            let mut sums = accumulators.clone();
            self.product
                .accumulate_reading_ahead(&mut sums, a.registers(), b, reads as usize, at);
            let tile = self.product.tile_of(&sums);
            return if self.adds { tile } else { tile.row_major() }.typed();
        }
        at(Milestone::Midway);
        let result = self.wait();
        at(Milestone::Read);
        result
    }
}

impl TileProduct {
    /// `a` has the M side's fragments, slice by slice.
    fn accumulate_reading_ahead<'k>(
        &self,
        accumulators: &mut [Val<'k>],
        a: &[Val<'k>],
        b: &SharedTile<'k>,
        ahead: usize,
        mut at: impl FnMut(Milestone),
    ) {
        let k = b.builder();
        let n_side = &self.layouts.operands[Side::N];
        let columns = n_side.fragment_rows.len();
        let slices = self
            .layouts
            .depths
            .iter()
            .zip(a.chunks(a.len() / self.slices() as usize));
        let slices = Vec::from_iter(slices);
        let fragment_bytes = self.plan.step.dtype().bytes() << n_side.slots.len();
        let slices_in_read = (PIECE_BYTES / fragment_bytes).max(1) as usize;

        let keep_order = || k.schedule_barrier(Kinds::SCALAR);

        // Each item reads one fragment's worth of neighbouring slices, and gives its atoms.
        let mut fragment = self.fragment_reader(Side::N, b, k.thread_id(Axis::X));
        let places = slices
            .chunks(slices_in_read)
            .flat_map(|slices| (0..columns).map(move |column| (slices, column)));
        let mut reads = places.map(|(slices, column)| {
            let mut atoms = Vec::new();
            for &(&depth, m_side) in slices {
                let n = fragment([n_side.fragment_rows[column], depth]);
                atoms.extend(m_side.iter().enumerate().map(|(row, &m)| AtomCall {
                    accumulator: row * columns + column,
                    operands: [n, m],
                }));
            }
            keep_order();
            atoms
        });

        k.set_priority(MATRIX_PRIORITY);
        pin_schedule(k);
        let mut in_flight = VecDeque::from_iter(reads.by_ref().take(ahead));
        pin_schedule(k);
        let all = slices.len().div_ceil(slices_in_read) * columns;
        let tail = in_flight.len() / 2;
        let mut done = 0;
        while let Some(atoms) = in_flight.pop_front() {
            self.accumulate(accumulators, &atoms);
            keep_order();
            in_flight.extend(reads.next());
            done += 1;
            if done == all.div_ceil(2) {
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
}
