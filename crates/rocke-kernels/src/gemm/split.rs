//! Sharing the steps along K among workgroups, when there are too few tiles to go round.
//!
//! The steps of the last few tiles are laid end to end, and each workgroup takes an equal stretch of them: stream-K,
//! which is split-K where stretches end with their tiles. It leaves its sums for each tile in scratch memory, and a
//! second launch adds them in order. So no workgroup waits for another, and the result is the same on every run.

use rocke_arch::Scalar;
use rocke_ir::{Axis, Type, Val};

use super::{Count, Gemm, epilogue};
use crate::params::Params;
use crate::tile::{Split, Tiling};

/// More parts than this would take longer to add than they save.
const MOST_PARTS: u64 = 32;

/// The ways to share so many tiles of so many steps: not at all, every tile in parts, or only the last round's tiles.
/// A `wish` of parts leaves one.
pub(super) fn splits([tiles, steps]: [u64; 2], units: u64, wish: Option<u32>) -> Vec<Split> {
    let in_parts = |parts| Split::in_parts(tiles, steps, parts);
    let last_round = |slots: u64| {
        let share = (tiles % slots)
            .saturating_mul(steps)
            .div_ceil(slots)
            .max(steps.div_ceil(MOST_PARTS));
        Split {
            whole: tiles - tiles % slots,
            shared: tiles % slots,
            share: share.max(4),
        }
    };
    let parts = (1..=MOST_PARTS.ilog2())
        .map(|bit| 1 << bit)
        .filter(|parts| tiles <= 8 * units / parts);
    let mut splits: Vec<_> = match wish {
        Some(parts) => vec![in_parts(parts.into())],
        None => parts
            .map(in_parts)
            .chain([units, 2 * units].map(last_round))
            .collect(),
    };
    splits.retain(|split| {
        split.share < steps && (1..1 << 21).contains(&split.shared.saturating_mul(steps))
    });
    if wish.is_none() || splits.is_empty() {
        splits.insert(0, Split::none(tiles));
    }
    splits
}

/// A workgroup's sums for a tile go to the place whose number is the sum of their two numbers.
pub(super) fn scratch_bytes(split: Split, tiling: &Tiling, steps: u64) -> u64 {
    (split.sharers(steps) + split.shared).saturating_sub(1) * u64::from(place_bytes(tiling))
}

fn place_bytes(tiling: &Tiling) -> u32 {
    tiling.sums_per_thread() * tiling.threads() * 4
}

impl Gemm {
    /// The kernel that multiplies a stretch of steps.
    pub(super) fn multiply_stretch(&self, params: &Params<'_>) {
        let (k, step, count) = (params.k, self.tiling.tile().k, |count| {
            params.size(self.axes.of(count))
        });
        let (workgroup, share) = (params.workgroup(), count(Count::Share));
        let end = ((workgroup + 1) * share).min(count(Count::Shared) * count(Count::Steps));
        k.repeat(&[workgroup * share], |carried| {
            let (tile, first) = params.divide(carried[0], self.axes.of(Count::Steps));
            let taken = (count(Count::Steps) - first).min(end - carried[0]);
            let work = self.work(params, count(Count::Whole) + tile);
            let sums = work.sums(Some(
                first * step..((first + taken) * step).min(params.size(self.axes.k())),
            ));
            let place = self.places(params, workgroup + tile, end.like(1));
            for (offset, piece) in self.pieces(&sums.accumulators) {
                place.buffer_store(offset, piece, 16);
            }
            ((carried[0] + taken).lt(end), vec![carried[0] + taken])
        });
    }

    /// The kernel that adds a tile's parts and runs the epilogue.
    pub(super) fn combine<'k>(&self, params: &Params<'k>) {
        let (k, tile, count) = (params.k, params.workgroup(), |count| {
            params.size(self.axes.of(count))
        });
        let owner = |step| params.divide(step, self.axes.of(Count::Share)).0;
        let first = owner(tile * count(Count::Steps));
        let parts = owner((tile + 1) * count(Count::Steps) - 1) + 1 - first;
        let work = self.work(params, count(Count::Whole) + tile);
        let mut sums = work.sums(None);

        // A small tile has registers for several parts at once. Past the last one they read as zeros.
        let at_once = (64 / self.tiling.sums_per_thread()).clamp(1, 8);
        sums.accumulators = k.for_range(0, parts, at_once, &sums.accumulators, |part, totals| {
            let places = self.places(params, first + tile + part, (parts - part).min(at_once));
            let add = |(offset, total): (Val<'k>, _)| {
                let load = |ahead| {
                    places.buffer_load(
                        offset + ahead * place_bytes(&self.tiling),
                        Val::ty(total),
                        16,
                    )
                };
                (0..at_once)
                    .map(load)
                    .fold(total, |total, part| total + part)
            };
            let pieces: Vec<_> = self.pieces(totals).into_iter().map(add).collect();
            pieces
                .chunks(pieces.len() / totals.len())
                .map(|pieces| k.concat(pieces))
                .collect()
        });
        epilogue::store(&work, &sums);
    }

    /// So many places in scratch memory, as a buffer.
    fn places<'k>(&self, params: &Params<'k>, first: Val<'k>, count: Val<'k>) -> Val<'k> {
        let bytes = place_bytes(&self.tiling);
        params
            .scratch()
            .offset(first.to(Scalar::I64) * bytes)
            .buffer(count.to(Scalar::I32) * bytes)
    }

    /// A thread's sums in fours, each with its offset in a place, where threads lie side by side.
    fn pieces<'k>(&self, accumulators: &[Val<'k>]) -> Vec<(Val<'k>, Val<'k>)> {
        let first = accumulators[0].builder().thread_id(Axis::X) * Type::F32.with_count(4).bytes();
        let fours = accumulators.iter().flat_map(|sums| {
            (0..sums.ty().count())
                .step_by(4)
                .map(|at| sums.slice(at, 4))
        });
        (0..)
            .map(|index| first + index * 16 * self.tiling.threads())
            .zip(fours)
            .collect()
    }
}
