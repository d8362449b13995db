//! Stream-K: sharing the iterations along K among workgroups, when too few tiles are left to go
//! round.
//!
//! The iterations of the last tiles are laid end to end, and each workgroup takes equally many.
//! Where its share ends with a tile, that is split-K.
//!
//! ```text
//! iterations   │    tile 0     │    tile 1     │
//! workgroups   │   0   │    1     │     2      │
//! partials     │  0+0  │  1+0  │1+1│    2+1     │      stored at workgroup + tile
//! ```
//!
//! A second launch adds each tile's partials in order, and runs the epilogue. So no workgroup waits
//! for another, and the result is the same on every run.

use rocke_arch::{Access, Scalar};
use rocke_ir::Val;
use rocke_tile::{Divisor, Tiling};

use super::cost::{StreamK, TileCounts};
use super::kernel::{Args, GemmKernel, Params};
use crate::kernel::{Declare, MAX_GRID_X, Workgroup};
use crate::tensor::VECTOR_BYTES;

/// More partials of one tile would take longer to add than they save.
const MAX_PARTS: u64 = 32;

/// With fewer iterations, a workgroup would spend its time on its prologue and its stores.
const LEAST_ITERATIONS: u64 = 4;

/// The accumulators in one access.
const VECTOR_LEN: u32 = 4;

/// The registers that the reduction may fill with loads.
const REGISTERS_IN_FLIGHT: u32 = 64;

/// The splits to consider: none, split-K of every tile, and stream-K of the last wave's. A given
/// number of `parts` leaves one.
pub(super) fn splits(counts: TileCounts, units: u64, parts: Option<u32>) -> Vec<StreamK> {
    let TileCounts { tiles, iterations } = counts;
    let last_wave = |resident: u64| {
        let tiles = tiles % resident;
        let each = tiles.saturating_mul(iterations).div_ceil(resident);
        StreamK {
            tiles,
            iterations_per_workgroup: each
                .max(iterations.div_ceil(MAX_PARTS))
                .max(LEAST_ITERATIONS),
        }
    };
    let mut splits: Vec<_> = match parts {
        Some(parts) => vec![StreamK::split_k(counts, parts.into())],
        None => {
            let parts = (1..=MAX_PARTS.ilog2())
                .map(|bit| 1 << bit)
                .filter(|parts| tiles <= 8 * units / parts);
            parts
                .map(|parts| StreamK::split_k(counts, parts))
                .chain([units, 2 * units].map(last_wave))
                .collect()
        }
    };
    splits.retain(|split| {
        split.iterations_per_workgroup < iterations
            && (1..MAX_GRID_X).contains(&split.tiles.saturating_mul(iterations))
    });
    if parts.is_none() || splits.is_empty() {
        splits.insert(0, StreamK::NONE);
    }
    splits
}

pub(super) fn scratch_bytes(split: StreamK, tiling: &Tiling, iterations: u64) -> u64 {
    (split.workgroups(iterations) + split.tiles).saturating_sub(1)
        * u64::from(partial_bytes(tiling))
}

fn partial_bytes(tiling: &Tiling) -> u32 {
    tiling.accumulators_per_thread() * tiling.threads() * size_of::<f32>() as u32
}

pub(super) struct StreamKParams<'k> {
    partials: Val<'k>,
    /// Those of one tile.
    iterations: Divisor<'k>,
    iterations_per_workgroup: Divisor<'k>,
    /// How many tiles are shared.
    tiles: Val<'k>,
}

impl<'k> StreamKParams<'k> {
    pub fn declare(declare: &mut Declare<'_, 'k, Args>) -> Self {
        StreamKParams {
            partials: declare.pointer("partials", Scalar::F32, Access::ReadWrite, |args| {
                args.partials
            }),
            iterations: declare.divisor("iterations", |args| args.iterations),
            iterations_per_workgroup: declare.divisor("iterations_per_workgroup", |args| {
                args.split.iterations_per_workgroup
            }),
            tiles: declare.size("stream_k_tiles", |args| args.split.tiles),
        }
    }

    /// Multiplies a workgroup's share, and stores a partial for each tile that it touches.
    pub fn multiply(&self, kernel: &GemmKernel, workgroup: Workgroup<'k>, params: &Params<'k>) {
        let number = workgroup.number_up_to_2m_in_i32();
        let k_tile = kernel.tiling.tile().k;
        let share = self.iterations_per_workgroup.value;
        let end = ((number + 1) * share).min(self.tiles * self.iterations.value);
        workgroup.k.typed().repeat(number * share, |iteration| {
            let (tile, first) = self.iterations.div_rem(iteration);
            let taken = (self.iterations.value - first).min(end - iteration);
            let depths = first * k_tile..((first + taken) * k_tile).min(params.shape.k);
            let accumulators = kernel
                .tile(params, params.whole_tiles + tile)
                .multiply(depths);

            let partial = self.partials(&kernel.tiling, number + tile, end.like(1));
            for (offset, vector) in
                in_memory_order(workgroup, &kernel.tiling, &accumulators.vectors)
            {
                partial.buffer_store(offset, vector, VECTOR_BYTES);
            }
            ((iteration + taken).lt(end), iteration + taken)
        });
    }

    /// Adds one tile's partials, and runs its epilogue.
    pub fn reduce(&self, kernel: &GemmKernel, workgroup: Workgroup<'k>, params: &Params<'k>) {
        let k = workgroup.k;
        let tiling = &kernel.tiling;
        let number = workgroup.number_up_to_2m_in_i32();
        let owner = |iteration| self.iterations_per_workgroup.div_rem(iteration).0;
        let first = owner(number * self.iterations.value);
        let count = owner((number + 1) * self.iterations.value - 1) + 1 - first;

        let tile = kernel.tile(params, params.whole_tiles + number);
        let mut accumulators = tile.zeros();
        // A small tile has registers for several partials at once. Past the last one they read as
        // zeros.
        let at_once = (REGISTERS_IN_FLIGHT / tiling.accumulators_per_thread()).clamp(1, 8);
        accumulators.vectors =
            k.for_range(0, count, at_once, &accumulators.vectors, |index, sums| {
                let partials =
                    self.partials(tiling, first + number + index, (count - index).min(at_once));
                let add = |(offset, sum): (Val<'k>, Val<'k>)| {
                    let load = |ahead| {
                        partials.buffer_load(
                            offset + ahead * partial_bytes(tiling),
                            sum.ty(),
                            VECTOR_BYTES,
                        )
                    };
                    (0..at_once)
                        .map(load)
                        .fold(sum, |sum, partial| sum + partial)
                };
                let vectors: Vec<_> = in_memory_order(workgroup, tiling, sums)
                    .into_iter()
                    .map(add)
                    .collect();
                vectors
                    .chunks(vectors.len() / sums.len())
                    .map(|vectors| k.concat(vectors))
                    .collect()
            });
        tile.store(&accumulators);
    }

    /// The partials `first..first + count`, as a buffer.
    fn partials(&self, tiling: &Tiling, first: Val<'k>, count: Val<'k>) -> Val<'k> {
        let bytes = partial_bytes(tiling);
        self.partials
            .offset(first.to(Scalar::I64) * bytes)
            .buffer(count.to(Scalar::I32) * bytes)
    }
}

/// A thread's accumulators as vectors, each with its offset in a partial, where threads lie side by
/// side.
fn in_memory_order<'k>(
    workgroup: Workgroup<'k>,
    tiling: &Tiling,
    accumulators: &[Val<'k>],
) -> Vec<(Val<'k>, Val<'k>)> {
    let starts = |accumulator: &Val<'k>| (0..accumulator.ty().count()).step_by(VECTOR_LEN as usize);
    let vectors = accumulators.iter().flat_map(|accumulator| {
        starts(accumulator).map(|start| accumulator.slice(start, VECTOR_LEN))
    });
    let offset =
        |index: u32| workgroup.thread() * VECTOR_BYTES + index * VECTOR_BYTES * tiling.threads();
    (0..).map(offset).zip(vectors).collect()
}
