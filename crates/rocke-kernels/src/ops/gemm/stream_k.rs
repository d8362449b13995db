//! Stream-K: sharing the iterations along K among workgroups, when too few tiles are left to go
//! round.
//!
//! The iterations of the last tiles are laid end to end, and each workgroup takes equally many.
//! *Split-K* pads each tile to whole shares. All tiles are then cut at the same depths, so their
//! workgroups find each other's operands in L2.
//!
//! ```text
//! iterations   │    tile 0     │    tile 1     │
//! workgroups   │   0   │    1     │     2      │
//! partials     │  0+0  │  1+0  │1+1│    2+1     │      stored at workgroup + tile
//! ```
//!
//! A second launch adds each tile's partials in order, and runs the epilogue. So no workgroup waits
//! for another, and the result is the same on every run. A partial is stored row by row, so that
//! this launch can give each workgroup a small *band* of a tile, and fill the GPU with a few tiles.

use rocke_arch::{Access, Scalar};
use rocke_ir::{Type, Val};
use rocke_tile::{Divisor, ROWS, RegisterTile, Tiling};

use super::GemmConfig;
use super::cost::{StreamK, TileCounts};
use super::kernel::{Args, GemmKernel, OutputTile, Params};
use crate::kernel::{Declare, MAX_GRID_X, Workgroup};
use crate::tensor::{Products, VECTOR_BYTES};

/// More partials of one tile would take longer to add than they save.
const MAX_PARTS: u64 = 128;

/// With fewer iterations, a workgroup would spend its time on its prologue and its stores.
const LEAST_ITERATIONS: u64 = 4;

/// The accumulators in one access.
const VECTOR_LEN: u32 = 4;

/// The size of each.
const SUM_BYTES: u32 = 4;

/// The threads of a workgroup that adds partials. Each takes one vector.
pub(super) const REDUCE_THREADS: u32 = 128;

/// The partials whose loads it has in flight together.
pub(super) const PARTIALS_AT_ONCE: u32 = 8;

/// The splits to consider, each with the settings that ask for it: none, split-K of every tile, and
/// stream-K of the last wave's. If `config` has such a setting, that leaves one.
pub(super) fn sharings(
    counts: TileCounts,
    units: u64,
    config: &GemmConfig,
) -> Vec<(GemmConfig, StreamK)> {
    let TileCounts { tiles, iterations } = counts;
    let split_k = |parts: u64| {
        let config = GemmConfig {
            parts: u32::try_from(parts).ok(),
            ..GemmConfig::default()
        };
        (config, StreamK::split_k(counts, parts))
    };
    let last_wave = |per_unit: u32| {
        let resident = units * u64::from(per_unit.max(1));
        let tiles = tiles % resident;
        let each = tiles.saturating_mul(iterations).div_ceil(resident);
        let split = StreamK {
            tiles,
            iterations_per_tile: iterations,
            iterations_per_workgroup: each
                .max(iterations.div_ceil(MAX_PARTS))
                .max(LEAST_ITERATIONS),
        };
        (
            GemmConfig {
                stream_k: Some(per_unit),
                ..GemmConfig::default()
            },
            split,
        )
    };
    let mut splits: Vec<_> = match (config.parts, config.stream_k) {
        (_, Some(per_unit)) => vec![last_wave(per_unit)],
        (Some(parts), None) => vec![split_k(parts.into())],
        (None, None) => {
            let parts = (1..=MAX_PARTS.ilog2())
                .map(|bit| 1 << bit)
                .filter(|parts| tiles <= 8 * units / parts);
            parts
                .chain([(units / tiles.max(1)).min(MAX_PARTS)])
                .map(split_k)
                .chain([1, 2].map(last_wave))
                .collect()
        }
    };
    splits.retain(|(_, split)| {
        split.iterations_per_workgroup < iterations && (1..MAX_GRID_X).contains(&split.iterations())
    });
    if config.parts.or(config.stream_k).is_none() || splits.is_empty() {
        splits.insert(0, split_k(1));
    }
    splits
}

pub(super) fn scratch_bytes(split: StreamK, tiling: &Tiling) -> u64 {
    (split.workgroups() + split.tiles).saturating_sub(1) * u64::from(partial_bytes(tiling))
}

fn partial_bytes(tiling: &Tiling) -> u32 {
    tiling.accumulators_per_thread() * tiling.threads() * SUM_BYTES
}

/// The workgroups that add the partials of one tile.
pub(super) fn bands(tiling: &Tiling) -> u32 {
    let tile = tiling.tile();
    (tile.m * tile.n).div_ceil(REDUCE_THREADS * VECTOR_LEN)
}

/// A row of a partial has the first product's columns, and then those of a gated GEMM's second.
fn row_bytes(tiling: &Tiling) -> u32 {
    partial_bytes(tiling) / tiling.tile().m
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
            iterations: declare.divisor("iterations", |args| args.split.iterations_per_tile),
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
            let output = kernel.tile(params, params.whole_tiles + tile);
            let products = output.multiply(depths).tiles();
            self.store_partial(&output, number + tile, &products);
            ((iteration + taken).lt(end), iteration + taken)
        });
    }

    fn store_partial(
        &self,
        tile: &OutputTile<'_, 'k>,
        number: Val<'k>,
        products: &[RegisterTile<'k>],
    ) {
        let tiling = &tile.kernel.tiling;
        // The buffer ends with the product's last row.
        let partial = self
            .partial(tiling, number)
            .buffer(rows_of(tile) * row_bytes(tiling));
        for (first, product) in (0..).step_by(tiling.tile().n as usize).zip(products) {
            // Its main loop has no registers to spare for these offsets.
            let product = match tiling.is_ping_pong() {
                true => &product.with_fresh_indices(),
                false => product,
            };
            for (at, vector) in product.vectors() {
                let [row, column] = [at.row().dynamic(), at.column().dynamic() + first];
                let offset = row * row_bytes(tiling) + column * SUM_BYTES;
                let len = at.len.min(VECTOR_LEN);
                for start in (0..at.len).step_by(len as usize) {
                    let sums = vector.slice(start, len);
                    partial.buffer_store(offset + start * SUM_BYTES, sums, len * SUM_BYTES);
                }
            }
        }
    }

    /// Adds the partials of one band of a tile, and runs its epilogue.
    pub fn reduce(&self, kernel: &GemmKernel, workgroup: Workgroup<'k>, params: &Params<'k>) {
        let k = workgroup.k;
        let tiling = &kernel.tiling;
        let columns = tiling.tile().n;
        let number = workgroup.number();
        let band = number.urem(bands(tiling)).to(Scalar::I32);
        let number = number.udiv(bands(tiling));
        let owner = |iteration| self.iterations_per_workgroup.div_rem(iteration).0;
        let first = owner(number * self.iterations.value);
        let count = owner((number + 1) * self.iterations.value - 1) + 1 - first;

        let tile = kernel.tile(params, params.whole_tiles + number);
        let element = (band * REDUCE_THREADS + workgroup.thread()) * VECTOR_LEN;
        let [row, column] = [element.udiv(columns), element.urem(columns)];
        let offset = row * row_bytes(tiling) + column * SUM_BYTES;
        let ty = Type::Data(
            tiling.atom().map_or(Scalar::F32, |atom| atom.acc),
            VECTOR_LEN,
        );
        let zeros = vec![k.constant(ty, 0); 1 + usize::from(kernel.roles.second_b.is_some())];

        k.when(number.lt(self.tiles) & row.lt(rows_of(&tile)), || {
            let sums = k.for_range(0, count, PARTIALS_AT_ONCE, &zeros, |index, sums| {
                // Past the last one they read as zeros.
                let left = (count - index).min(PARTIALS_AT_ONCE).to(Scalar::I32);
                let partials = self.partial(tiling, first + number + index);
                let partials = partials.buffer(left * partial_bytes(tiling));
                let add = |(product, &sum): (u32, &Val<'k>)| {
                    let offset = offset + product * columns * SUM_BYTES;
                    let load = |ahead| {
                        partials.buffer_load(
                            offset + ahead * partial_bytes(tiling),
                            ty,
                            VECTOR_BYTES,
                        )
                    };
                    (0..PARTIALS_AT_ONCE)
                        .map(load)
                        .fold(sum, |sum, partial| sum + partial)
                };
                (0..).zip(sums).map(add).collect()
            });
            let products = Products {
                offset: [0, 0],
                first: sums[0].to(Scalar::F32),
                second: sums.get(1).map(|sum| sum.to(Scalar::F32)),
            };
            tile.with_epilogue([row, column], vec![products], |epilogue, products| {
                epilogue.store(&products)
            });
        });
    }

    /// The address of the partial with this number.
    fn partial(&self, tiling: &Tiling, number: Val<'k>) -> Val<'k> {
        self.partials
            .offset(number.to(Scalar::I64) * partial_bytes(tiling))
    }
}

/// How many of a tile's rows the product has, as an i32.
fn rows_of<'k>(tile: &OutputTile<'_, 'k>) -> Val<'k> {
    let rows = tile.ends[ROWS] - tile.corner[ROWS];
    rows.min(tile.kernel.tiling.tile().m).to(Scalar::I32)
}
