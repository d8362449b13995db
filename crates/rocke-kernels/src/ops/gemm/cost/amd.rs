//! The cost model for AMD's GPUs. It is a summary of the timing model, in closed form.
//!
//! One iteration of the workgroups that share a compute unit is bound by one of three things:
//!
//! ```text
//! core   = the busiest unit, or a lone workgroup's own chain of reads, atoms and barriers
//! power  = core^(1 - a) * energy^a                  the clock falls until the power is in its limit
//! memory = latency * bytes / what may be in flight
//!
//! round  = iterations * max(core, power, memory) + prologue + stores
//! total  = max(the busiest compute unit's rounds, streaming everything once) + launches + reduction
//! ```
//!
//! Each `max` is a soft one, as nothing hides perfectly. The constants are the GPU's [`GemmRates`].

use rocke_arch::{Resources, SIMDS};
use rocke_tile::{DEPTH, GemmTile, OperandLoads, Scaling, Tiling};

use super::{CostModel, GemmRates, OperandCost, StreamK, TileCounts};
use crate::ops::gemm::kernel::GROUP_M;
use crate::ops::gemm::stream_k::PARTIALS_AT_ONCE;

/// A load takes at least this much from L2.
const LINE_BYTES: u32 = 128;

/// The LDS that a ring of stages needs to keep L1's 32 KB of loads in flight.
const RING_BYTES: u32 = 80 << 10;

/// A split takes another kernel and scratch memory, so it must promise this much more.
const LEAST_GAIN: f64 = 1.02;

/// Those that stream-K's outer loop keeps.
const STREAM_K_REGISTERS: i32 = 14;

/// The bytes of a partial sum, and those assumed of a result.
const SUM_BYTES: f64 = 4.0;
const RESULT_BYTES: f64 = 2.0;

/// What one choice of tile and split asks of an AMD GPU. [`GemmRates::cycles`] prices it.
#[derive(Clone, Copy, Debug)]
pub struct GemmWork {
    iteration: Iteration,
    counts: TileCounts,
    split: StreamK,
    units: u64,
    /// The most workgroups that a compute unit holds at once.
    resident: u64,
    /// The registers that its main loop leaves a thread, if that is a risk.
    spare_registers: Option<i32>,
    /// Those of a tile.
    accumulators: f64,
    /// The results of a tile that lie inside the product, on average.
    results: f64,
    /// Those of A and B in memory.
    operand_bytes: f64,
}

/// What one workgroup does for one K tile.
#[derive(Clone, Copy, Debug)]
struct Iteration {
    is_ping_pong: bool,
    matrix_cycles: f64,
    /// The bytes of fragments that are read from LDS.
    read_bytes: f64,
    /// Those that are written there from registers.
    written_bytes: f64,
    /// The elements that are converted, or that come by narrow loads.
    computed: f64,
    /// The partial sums that are scaled.
    promoted: f64,
    /// The bytes from L2.
    loaded_bytes: f64,
    /// The share of those that miss there, in a full round.
    misses: f64,
    /// The K tiles that are on their way meanwhile.
    ahead: f64,
}

/// Enough stages to hide memory's latency, which leaves room for a second workgroup.
pub(super) fn stages(model: &CostModel, tiling: Tiling) -> Option<u32> {
    let is_copied = model.tiles.loads == OperandLoads::Whole && tiling.reads_as_stored(DEPTH);
    let workgroups = tiling.arch().lds_bytes() / RING_BYTES;
    let stages = tiling
        .with_stages(Some(tiling.stages_beside(workgroups)))
        .stages();
    stages.filter(|_| is_copied)
}

/// Ping-pong's largest tiles come near the 256 registers that each wave has. These counts are from
/// LLVM 19 to 23.
fn spare_registers(model: &CostModel, tiling: Tiling) -> Option<i32> {
    const USABLE: u32 = 250;
    const FRAGMENTS_AND_ADDRESSES: u32 = 86;
    const SCALES: u32 = 28;
    const TRANSPOSING: u32 = 18;
    const GATHERING: u32 = 16;
    let is_staged = stages(model, tiling).is_none();
    let any = |has: fn(&OperandCost) -> bool| model.operands.iter().any(has);
    let uses = [
        (
            true,
            tiling.accumulators_per_thread() + FRAGMENTS_AND_ADDRESSES,
        ),
        (is_staged, tiling.stage_bytes() / 4 / tiling.threads()),
        (is_staged && any(|it| !it.is_k_contiguous), TRANSPOSING),
        (tiling.scaling().is_some(), SCALES),
        (any(|it| it.is_gathered), GATHERING),
    ];
    let used: u32 = uses.iter().filter(|it| it.0).map(|it| it.1).sum();
    tiling.is_ping_pong().then(|| USABLE as i32 - used as i32)
}

impl GemmWork {
    pub(crate) fn new(model: &CostModel, tiling: Tiling) -> GemmWork {
        let CostModel {
            machine,
            shape,
            operands,
            ..
        } = *model;
        let arch = machine.arch;
        let GemmTile { m, n, k, waves } = tiling.tile();
        let n_sides = if model.tiles.is_gated { 2.0 } else { 1.0 };
        let accumulators = tiling.accumulators_per_thread();
        let results = f64::from(accumulators * tiling.threads());
        let row_bytes = k * tiling.dtype().bytes();

        // The rows that an average tile really has. The others cost no traffic.
        let grid =
            [shape.m.div_ceil(m.into()), shape.n.div_ceil(n.into())].map(|it| it.max(1) as f64);
        let rows = [shape.m as f64 / grid[0], n_sides * shape.n as f64 / grid[1]];
        let loaded = [0, 1].map(|side| rows[side] * operands[side].bytes * f64::from(k));
        let lines = f64::from(LINE_BYTES.div_ceil(row_bytes));
        let scales = if tiling.scaling().is_some() {
            1.25
        } else {
            1.0
        };

        let stages = stages(model, tiling);
        let [down, across] = tiling.waves().map(f64::from);
        let read_rows = f64::from(m) * across + n_sides * f64::from(n) * down;
        let read_bytes = read_rows * f64::from(row_bytes * tiling.operand_copies());
        let written_bytes = if stages.is_some() {
            0
        } else {
            tiling.stage_bytes()
        };

        // A thread holds most of a K tile's fragments, unless a ring gives them slice by slice.
        let held = if stages.is_some() && !tiling.is_ping_pong() {
            0.5
        } else {
            0.75
        };
        let registers =
            (held * read_bytes + f64::from(written_bytes)) / f64::from(4 * tiling.threads());
        let resources = Resources {
            vgprs: (accumulators + registers as u32 + 28).min(256),
            sgprs: 0,
            lds_bytes: stages.unwrap_or(1) * tiling.stage_bytes() + tiling.scale_bytes(),
            threads: tiling.threads(),
        };
        let resident = u64::from(arch.occupancy(&resources).workgroups.max(1));

        // An XCD's workgroups form a block of tiles, which misses once in each row and each column.
        let counts = model.counts(tiling);
        let together =
            (counts.tiles.min(resident * machine.units()) as f64 / f64::from(arch.xcds())).max(1.0);
        let block_rows = grid[0].min(GROUP_M as f64).min(together);
        let block_columns = (together / block_rows).min(grid[1]);
        let missed = loaded[0] / block_columns / operands[0].repeats
            + loaded[1] / block_rows / operands[1].repeats;

        let is_narrow = model.tiles.loads == OperandLoads::Narrow;
        let computed = |side: usize, rows: f64| match operands[side].is_computed || is_narrow {
            true => rows * f64::from(k),
            false => 0.0,
        };
        let multiply_adds = match tiling.atom() {
            Some(atom) => atom.m * atom.n * atom.k / atom.cycles,
            None => arch.wave_size(),
        };
        let matrices = [
            shape.m as f64 / operands[0].repeats,
            n_sides * shape.n as f64 / operands[1].repeats,
        ];
        GemmWork {
            iteration: Iteration {
                is_ping_pong: tiling.is_ping_pong(),
                matrix_cycles: results * f64::from(k) / f64::from(waves.min(SIMDS) * multiply_adds),
                read_bytes,
                written_bytes: written_bytes.into(),
                computed: computed(0, m.into()) + computed(1, n_sides * f64::from(n)),
                promoted: if tiling.scaling() == Some(Scaling::Blocks) {
                    results
                } else {
                    0.0
                },
                loaded_bytes: (loaded[0] + loaded[1]) * lines * scales,
                misses: missed / (loaded[0] + loaded[1]).max(1.0),
                ahead: stages.map_or(1, |stages| stages - 1).into(),
            },
            counts,
            split: StreamK::NONE,
            units: machine.units(),
            resident,
            spare_registers: spare_registers(model, tiling),
            accumulators: results,
            results: rows[0] * rows[1],
            operand_bytes: (matrices[0] * operands[0].bytes + matrices[1] * operands[1].bytes)
                * model.batch as f64
                * shape.k as f64,
        }
    }

    /// Whether its kernel would be short of registers.
    pub(crate) fn may_spill(&self) -> bool {
        let needed = if self.split.tiles > 0 {
            STREAM_K_REGISTERS
        } else {
            0
        };
        self.spare_registers.is_some_and(|spare| spare < needed)
    }

    pub(crate) fn split(self, split: StreamK) -> GemmWork {
        GemmWork { split, ..self }
    }
}

/// One launch of a main loop.
struct Pass {
    workgroups: u64,
    /// Those of each.
    iterations: f64,
    /// The tiles that each visits, and the bytes that it stores for one.
    tiles: f64,
    stored_bytes: f64,
    /// The share of its loads that miss in L2.
    misses: f64,
    /// The share of those that go on to DRAM.
    from_dram: f64,
}

/// `max`, as the 8-norm.
fn soft_max<const N: usize>(values: [f64; N]) -> f64 {
    let sum: f64 = values.iter().map(|it| it.powi(8)).sum();
    sum.sqrt().sqrt().sqrt()
}

impl GemmRates {
    /// The time that `work` takes, in cycles of the peak clock.
    pub fn cycles(&self, work: &GemmWork) -> f64 {
        let GemmWork {
            counts,
            split,
            results,
            iteration,
            ..
        } = *work;
        let loaded_bytes = counts.tiles as f64 * counts.iterations as f64 * iteration.loaded_bytes;
        let from_dram =
            |misses: f64| (work.operand_bytes / (misses * loaded_bytes).max(1.0)).min(1.0);
        let whole = Pass {
            workgroups: counts.tiles - split.tiles,
            iterations: counts.iterations as f64,
            tiles: 1.0,
            stored_bytes: results * RESULT_BYTES,
            misses: iteration.misses,
            from_dram: from_dram(iteration.misses),
        };
        let each = split.iterations_per_workgroup;
        // Workgroups that are at different depths find nothing of each other's in L2.
        let (tiles, misses) = match split.iterations_per_tile.is_multiple_of(each) {
            true => (1.0, (iteration.misses * self.split_misses).min(1.0)),
            false => (2.0, 1.0),
        };
        let shared = Pass {
            workgroups: split.workgroups(),
            iterations: each as f64,
            tiles,
            stored_bytes: results * SUM_BYTES,
            misses,
            from_dram: from_dram(misses),
        };

        let partials = counts.iterations.div_ceil(each) as f64 + tiles - 1.0;
        let partial_bytes = split.tiles as f64 * partials * shared.stored_bytes;
        let streamed =
            work.operand_bytes + whole.workgroups as f64 * whole.stored_bytes + partial_bytes;
        let products = soft_max([
            self.pass(work, &whole) + self.pass(work, &shared),
            streamed / self.dram_bytes + self.launch,
        ]);
        match split.tiles {
            0 => products,
            _ => {
                let trips = (partials / f64::from(PARTIALS_AT_ONCE)).ceil();
                products
                    + self.reduction
                    + trips * self.reduction_trip
                    + partial_bytes / self.partial_bytes
            }
        }
    }

    pub(super) fn price(&self, work: &GemmWork) -> f64 {
        if work.may_spill() {
            return f64::INFINITY;
        }
        self.cycles(work)
            * if work.split.tiles > 0 {
                LEAST_GAIN
            } else {
                1.0
            }
    }

    /// The rounds of the busiest compute unit.
    fn pass(&self, work: &GemmWork, pass: &Pass) -> f64 {
        if pass.workgroups == 0 {
            return 0.0;
        }
        let Iteration {
            loaded_bytes,
            ahead,
            ..
        } = work.iteration;
        let per_unit = pass.workgroups.div_ceil(work.units);
        let resident = per_unit.min(work.resident);
        // The workgroups that draw power on an average compute unit.
        let active = (pass.workgroups as f64 / work.units as f64).min(resident as f64);

        // The clock settles for the whole launch, so the last round has it too.
        let core = self.core(&work.iteration, resident as f64);
        let energy = active * self.energy(&work.iteration, pass.misses);
        let slowdown = (energy / core).max(1.0).powf(self.throttling);

        let round = |resident: u64, active: f64, is_first: bool| {
            let resident = resident as f64;
            // In the first round every XCD misses at once, and so waits for DRAM.
            let from_dram = if is_first { 1.0 } else { pass.from_dram };
            let latency = self.latency + from_dram * self.dram_latency;
            let in_flight = (resident * loaded_bytes / self.bytes_in_flight).max(1.0 / ahead);
            let missed = active * loaded_bytes * pass.misses / self.fabric_bytes;
            let core = slowdown * self.core(&work.iteration, resident);
            let epilogue =
                pass.stored_bytes / self.stored_bytes + work.accumulators / self.accumulators;
            pass.iterations * soft_max([core, latency * in_flight, missed])
                + pass.tiles * (self.prologue + resident * epilogue)
        };
        let full_rounds = (per_unit - 1) / resident;
        let left =
            (pass.workgroups - full_rounds * resident * work.units) as f64 / work.units as f64;
        let last = round(per_unit - full_rounds * resident, left, full_rounds == 0);
        let before = match full_rounds {
            0 => 0.0,
            _ => {
                round(resident, active, true)
                    + (full_rounds - 1) as f64 * round(resident, active, false)
            }
        };
        self.launch + before + last
    }

    /// One iteration of `resident` workgroups, if memory and power were no limits.
    fn core(&self, iteration: &Iteration, resident: f64) -> f64 {
        let matrix = iteration.matrix_cycles * self.matrix;
        let lds =
            iteration.read_bytes / self.read_bytes + iteration.written_bytes / self.written_bytes;
        let valu = iteration.computed / self.computed + iteration.promoted / self.promoted;
        let alone = match iteration.is_ping_pong {
            true => soft_max([matrix, self.turn_exposure * (lds + valu) + self.turns]),
            false => matrix + self.exposure * (lds + valu) + self.barriers,
        };
        soft_max([resident * matrix, resident * lds, resident * valu]).max(alone)
    }

    /// That of one workgroup's iteration, as the cycles in which the power limit allows as much.
    fn energy(&self, iteration: &Iteration, misses: f64) -> f64 {
        iteration.matrix_cycles * self.matrix_energy
            + iteration.loaded_bytes * (self.l2_energy + misses * self.fabric_energy)
            + iteration.computed * self.valu_energy
    }
}
