//! The cost model for NVIDIA's GPUs. It counts the cycles of the busiest compute unit:
//!
//! ```text
//! iteration = atoms + loads into LDS + reads from LDS              for one K tile of one workgroup
//! wave      = iterations * hypot(resident * iteration + barrier, latency / stages ahead) + stores
//! total     = hypot(sum of the waves, streaming A and B once)
//!             + launches and traffic of the reduction
//! ```
//!
//! Under a producer the loads run ahead across tiles, so each tile takes its iterations and its
//! stores, and the latency shows only once.
//!
//! `hypot` is a soft maximum: loads hide behind other work, but never quite. A *wave* here is as
//! many workgroups as are resident at once. The constants are an H200's [`Rates`].

use rocke_arch::Resources;
use rocke_tile::{DEPTH, GemmTile, MatrixStep, OperandLoads, TileSpace, Tiling};

use super::{CostModel, StreamK, TileCounts};

/// A split takes more kernels and scratch memory, so it must promise more than the model's error.
const LEAST_GAIN: f64 = 1.1;

/// The least time that a split product takes the host, in launches, however fast the GPU is.
const LEAST_SPLIT_LAUNCHES: f64 = 2.5;

/// Stream-K's workgroups are at different depths, so they find little of each other's in L2. Over
/// many tiles, memory then holds warpgroups back by this much.
const OUT_OF_STEP_SLOWDOWN: f64 = 2.0;
const OUT_OF_STEP_SLOWDOWN_OF_FEW: f64 = 1.2;

/// The model, for one tile size.
#[derive(Clone, Copy)]
pub(super) struct TileCost<'a> {
    model: &'a CostModel,
    rates: &'a Rates,
    tiling: Tiling,
    counts: TileCounts,
    /// The results of a tile, those of a gated GEMM's second product included.
    results: f64,
    /// The cycles for which one iteration keeps a compute unit busy.
    iteration: f64,
    /// The most workgroups that a compute unit holds at once.
    resident: u32,
    is_copied: bool,
    by_warpgroups: bool,
}

impl<'a> TileCost<'a> {
    pub fn new(model: &'a CostModel, tiling: Tiling) -> Self {
        let TileSpace {
            arch, dtype, loads, ..
        } = model.tiles;
        let rates = &H200;
        let accumulators = tiling.accumulators_per_thread();
        let [results, k, waves] = [
            accumulators * tiling.threads(),
            tiling.tile().k,
            tiling.tile().waves,
        ]
        .map(f64::from);

        let atom_rates = MatrixStep::atoms(arch, dtype)
            .map(|atom| rates.simds * f64::from(atom.m * atom.n * atom.k / atom.cycles));
        let (multiply_rate, read_rate) = match atom_rates.reduce(f64::max) {
            Some(rate) => (rate, rates.lds_bytes_for_atoms),
            None => (rates.fmas, rates.lds_bytes_for_fmas),
        };
        let load_rate = match loads {
            OperandLoads::Narrow => rates.narrow_load_bytes,
            OperandLoads::Wide | OperandLoads::Packed => rates.wide_load_bytes,
            OperandLoads::Whole => rates.whole_load_bytes,
        };
        // Each wave reads the two sides of a share that is about square.
        let read_bytes = 2.0 * (results * waves).sqrt() * k * f64::from(dtype.bytes());
        let by_warpgroups = loads == OperandLoads::Whole && tiling.takes_warpgroups();
        let iteration = if by_warpgroups {
            // They read LDS while they multiply, so what shows is the traffic from L2.
            let rows = f64::from(tiling.tile().m);
            results * k / rates.warpgroup_fmas
                + (rows + results / rows) * k * f64::from(dtype.bytes())
                    / rates.warpgroup_load_bytes
        } else {
            results * k / multiply_rate
                + f64::from(tiling.stage_bytes()) / load_rate
                + read_bytes / read_rate
        };

        let ring = Tiling::least_stages(arch)
            .filter(|_| loads == OperandLoads::Whole && tiling.reads_as_stored(DEPTH));
        let lds_bytes =
            tiling.stage_bytes() * ring.unwrap_or(if tiling.atom().is_some() { 1 } else { 2 });
        // Fragments take about a quarter as many registers as accumulators do, and all else a fixed
        // number.
        let vgprs = if by_warpgroups {
            accumulators + 64
        } else {
            (accumulators * 5 / 4 + 72).min(256)
        };
        let occupancy = arch.occupancy(&Resources {
            vgprs,
            sgprs: 0,
            lds_bytes,
            threads: tiling.threads(),
        });
        let counts = model.counts(tiling);
        TileCost {
            model,
            rates,
            tiling,
            counts,
            results,
            iteration,
            resident: occupancy.workgroups.max(1),
            is_copied: ring.is_some(),
            by_warpgroups,
        }
    }

    /// How many of `workgroups` the busiest compute unit gets.
    fn per_unit(&self, workgroups: u64) -> u64 {
        workgroups.div_ceil(self.model.machine.units())
    }

    fn stages(&self, per_unit: u64) -> u32 {
        self.tiling
            .stages_beside(per_unit.clamp(1, self.resident.into()) as u32)
    }

    /// As many stages as leave room for the workgroups that each compute unit gets, if the operands
    /// are copied to LDS.
    pub fn stages_for(&self, split: StreamK) -> Option<u32> {
        let workgroups = (self.counts.tiles - split.tiles).max(split.workgroups());
        self.is_copied
            .then(|| self.stages(self.per_unit(workgroups)))
    }

    /// The cycles for the host and the GPU together, and those of the GPU alone.
    pub fn price(&self, split: StreamK) -> [f64; 2] {
        let cycles = self.total(split);
        let launches = if split.tiles > 0 {
            LEAST_SPLIT_LAUNCHES
        } else {
            0.0
        };
        [cycles.max(launches * self.rates.launch), cycles]
    }

    fn total(&self, split: StreamK) -> f64 {
        let CostModel {
            machine,
            tiles: space,
            batch,
            shape,
            ..
        } = *self.model;
        let TileCounts { tiles, iterations } = self.counts;
        let units = machine.units() as f64;
        let columns = shape.n as f64 * if space.is_gated { 2.0 } else { 1.0 };
        let operand_bytes = batch as f64
            * (shape.m as f64 + columns)
            * shape.k as f64
            * f64::from(space.dtype.bytes());

        let each = split.iterations_per_workgroup;
        // Each tile's shares start this many iterations later than the last one's.
        let drift = split.iterations_per_tile.next_multiple_of(each) - split.iterations_per_tile;
        // A share that does not end with a tile goes on in the next.
        let tiles_visited = if drift == 0 { 1.0 } else { 2.0 };
        let data_parallel = self.launch(tiles - split.tiles, iterations, 1.0, self.results);
        // Partials are twice as wide as results.
        let stream_k = self.launch(split.workgroups(), each, tiles_visited, 2.0 * self.results);
        let stream_k = stream_k
            * match self.by_warpgroups && drift.saturating_mul(split.tiles) > each {
                true if split.tiles as f64 > units / 4.0 => OUT_OF_STEP_SLOWDOWN,
                true => OUT_OF_STEP_SLOWDOWN_OF_FEW,
                false => 1.0,
            };
        let products =
            (data_parallel + stream_k).hypot(operand_bytes / units / self.rates.memory_bytes);
        if split.tiles == 0 {
            return products;
        }

        let partials_per_tile = iterations.div_ceil(each) as f64 + tiles_visited - 1.0;
        let reduced = split.tiles as f64 / units;
        let reduction = reduced * partials_per_tile * 4.0 * self.results / self.rates.scratch_bytes;
        let more_launches = if split.tiles < tiles { 2.0 } else { 1.0 };
        (products + (more_launches * self.rates.launch + reduction)) * LEAST_GAIN
    }

    /// The time of a launch. Each workgroup runs `iterations` steps of K across `tiles` tiles, and
    /// is charged for `stored` results in each.
    fn launch(&self, workgroups: u64, iterations: u64, tiles: f64, stored: f64) -> f64 {
        let per_unit = self.per_unit(workgroups);
        if self.tiling.producer().is_some() {
            let GemmTile { m, k, .. } = self.tiling.tile();
            let iteration = self
                .iteration
                .max(f64::from(m * k) / self.rates.tensor_copied_elements);
            let stores =
                stored / self.rates.tensor_stored_results + self.rates.persistent_tile_overhead;
            let each = iterations as f64 * iteration + tiles * stores;
            return per_unit as f64 * each
                + per_unit.min(1) as f64 * (self.rates.latency + self.rates.tile_overhead);
        }
        let ahead = if self.is_copied {
            self.tiling.tiles_in_flight(self.stages(per_unit))
        } else {
            1
        };
        let wave = |resident: u64| {
            let iteration = (resident as f64 * self.iteration + self.rates.barrier)
                .hypot(self.rates.latency / f64::from(ahead));
            iterations as f64 * iteration
                + tiles
                    * (resident as f64 * stored / self.rates.stored_results
                        + self.rates.tile_overhead)
        };
        let resident = u64::from(self.resident);
        let last_wave = if per_unit.is_multiple_of(resident) {
            0.0
        } else {
            wave(per_unit % resident)
        };
        (per_unit / resident) as f64 * wave(resident) + last_wave
    }
}

/// One GPU's constants. Times are in cycles, and rates are for one compute unit in one cycle.
struct Rates {
    /// The time for a load from device memory.
    latency: f64,
    /// The time for a barrier.
    barrier: f64,
    /// The time for a workgroup's prologue and epilogue, apart from its stores.
    tile_overhead: f64,
    /// The time that one more launch adds.
    launch: f64,
    /// The bytes read from device memory.
    memory_bytes: f64,
    /// The bytes read from scratch memory, which is mostly still in L2.
    scratch_bytes: f64,
    /// The results that an epilogue stores.
    stored_results: f64,
    /// The f32 FMAs.
    fmas: f64,
    /// The 16-bit multiply-adds of warpgroups.
    warpgroup_fmas: f64,
    /// The bytes copied to LDS for them.
    warpgroup_load_bytes: f64,
    /// The elements of A that a producer brings, however narrow B is.
    tensor_copied_elements: f64,
    /// The results that a persistent workgroup stores.
    tensor_stored_results: f64,
    /// The time that it takes between tiles, apart from that.
    persistent_tile_overhead: f64,
    /// The matrix instructions that run at once.
    simds: f64,
    /// The bytes read from LDS for matrix instructions.
    lds_bytes_for_atoms: f64,
    /// The bytes read from LDS for FMAs.
    lds_bytes_for_fmas: f64,
    /// The bytes brought to LDS by loads of under 8 bytes.
    narrow_load_bytes: f64,
    /// By wider ones that pass through registers.
    wide_load_bytes: f64,
    /// By whole vectors that need no work on the way.
    whole_load_bytes: f64,
}

/// Fitted to timings of GEMMs.
const H200: Rates = Rates {
    latency: 1000.0,
    barrier: 70.0,
    tile_overhead: 1600.0,
    launch: 8700.0,
    memory_bytes: 16.0,
    scratch_bytes: 58.0,
    stored_results: 11.6,
    fmas: 128.0,
    warpgroup_fmas: 2400.0,
    warpgroup_load_bytes: 105.0,
    tensor_copied_elements: 12.8,
    tensor_stored_results: 24.0,
    persistent_tile_overhead: 500.0,
    simds: 4.0,
    lds_bytes_for_atoms: 300.0,
    lds_bytes_for_fmas: 105.0,
    narrow_load_bytes: 16.0,
    wide_load_bytes: 64.0,
    whole_load_bytes: 200.0,
};
