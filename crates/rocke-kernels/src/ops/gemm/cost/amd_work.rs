//! What a choice of tile and split asks of an AMD GPU, in bytes, cycles and registers.

use rocke_arch::{Resources, SIMDS};
use rocke_tile::{DEPTH, GemmShape, GemmTile, OperandLoads, Scaling, Side, Tiling};

use super::{CostModel, OperandCost, StreamK, TileCounts};
use crate::ops::gemm::kernel::GROUP_M;

/// A load takes at least this much from L2.
const LINE_BYTES: u32 = 128;

/// The LDS that a ring of stages needs to keep L1's 32 KB of loads in flight.
const RING_BYTES: u32 = 80 << 10;

/// With two waves on a SIMD.
const REGISTERS_OF_A_WAVE: u32 = 256;

/// Scales come as parts of lines, which adds this much to the traffic from L2.
const WITH_SCALES: f64 = 1.25;

/// The registers that stream-K's outer loop keeps.
const STREAM_K_REGISTERS: i32 = 14;

/// What one choice of tile and split asks of an AMD GPU. [`GemmRates::cycles`](super::GemmRates::cycles) prices it.
#[derive(Clone, Copy, Debug)]
pub struct GemmWork {
    pub(super) iteration: Iteration,
    pub(super) counts: TileCounts,
    pub(super) split: StreamK,
    pub(super) units: u64,
    /// The most workgroups that a compute unit holds at once.
    pub(super) resident: u64,
    /// The registers that its main loop leaves a thread, if that is a risk.
    spare_registers: Option<i32>,
    /// The share of a full round's loads that miss in L2.
    pub(super) misses: f64,
    /// The accumulators of a workgroup.
    pub(super) accumulators: f64,
    /// The results of a tile that lie inside the product, on average.
    pub(super) results: f64,
    /// The bytes of A and B in memory.
    pub(super) operand_bytes: f64,
}

/// What one workgroup does for one K tile.
#[derive(Clone, Copy, Debug)]
pub(super) struct Iteration {
    pub(super) is_ping_pong: bool,
    pub(super) matrix_cycles: f64,
    /// The bytes of fragments that are read from LDS.
    pub(super) read_bytes: f64,
    /// Those that are written there from registers.
    pub(super) written_bytes: f64,
    /// The elements that are converted, or that come by narrow loads.
    pub(super) computed: f64,
    /// The partial sums that are scaled.
    pub(super) promoted: f64,
    /// The bytes from L2.
    pub(super) loaded_bytes: f64,
    /// The K tiles that are on their way meanwhile.
    pub(super) ahead: f64,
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
    const USABLE: u32 = REGISTERS_OF_A_WAVE - 6;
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

/// The workgroups that a compute unit holds at once.
fn resident(model: &CostModel, tiling: Tiling, iteration: &Iteration) -> u64 {
    /// The shares of a K tile's fragments that a thread holds at once. A ring gives them slice by
    /// slice, and the other loops in two parts.
    const HELD_IN_A_RING: f64 = 0.5;
    const HELD: f64 = 0.75;
    const ADDRESS_REGISTERS: u32 = 28;
    let arch = tiling.arch();
    let stages = stages(model, tiling);
    let held = if stages.is_some() && !tiling.is_ping_pong() {
        HELD_IN_A_RING
    } else {
        HELD
    };
    let operands =
        (held * iteration.read_bytes + iteration.written_bytes) as u32 / 4 / tiling.threads();
    let resources = Resources {
        vgprs: (tiling.accumulators_per_thread() + operands + ADDRESS_REGISTERS)
            .min(REGISTERS_OF_A_WAVE),
        sgprs: 0,
        lds_bytes: stages.unwrap_or(1) * tiling.stage_bytes() + tiling.scale_bytes(),
        threads: tiling.threads(),
    };
    arch.occupancy(&resources).workgroups.max(1).into()
}

/// How the tiles cover one product. Each pair is for A and B, and both Bs of a gated GEMM count.
struct Cover {
    /// The tiles down and across it.
    grid: [f64; 2],
    /// The rows that an average tile really has. The others cost no traffic.
    rows: [f64; 2],
    /// The bytes in memory of those rows, for one K tile.
    bytes: [f64; 2],
}

impl Cover {
    fn new(model: &CostModel, tile: GemmTile) -> Cover {
        let GemmShape { m, n, .. } = model.shape;
        let grid =
            [m.div_ceil(tile.m.into()), n.div_ceil(tile.n.into())].map(|it| it.max(1) as f64);
        let rows = [m as f64 / grid[0], n_sides(model) * n as f64 / grid[1]];
        Cover {
            grid,
            rows,
            bytes: Side::BOTH
                .map(|side| rows[side] * model.operands[side].bytes * f64::from(tile.k)),
        }
    }

    /// The share of loads that miss in L2. The `workgroups` that an XCD runs together form a block
    /// of tiles, which misses once in each of its rows and columns.
    fn misses(&self, model: &CostModel, workgroups: f64) -> f64 {
        let down = self.grid[0].min(GROUP_M as f64).min(workgroups);
        let across = (workgroups / down).min(self.grid[1]);
        let missed = Side::BOTH
            .map(|side| self.bytes[side] / [across, down][side] / model.operands[side].repeats);
        (missed[0] + missed[1]) / (self.bytes[0] + self.bytes[1]).max(1.0)
    }
}

fn n_sides(model: &CostModel) -> f64 {
    if model.tiles.is_gated { 2.0 } else { 1.0 }
}

impl Iteration {
    fn new(model: &CostModel, tiling: Tiling, cover: &Cover) -> Iteration {
        let GemmTile { m, n, k, waves } = tiling.tile();
        let rows = [f64::from(m), n_sides(model) * f64::from(n)];
        let row_bytes = k * tiling.dtype().bytes();
        let stages = stages(model, tiling);

        let multiply_adds = match tiling.atom() {
            Some(atom) => atom.m * atom.n * atom.k / atom.cycles,
            None => tiling.arch().wave_size(),
        };
        let [down, across] = tiling.waves().map(f64::from);
        let is_narrow = model.tiles.loads == OperandLoads::Narrow;
        let computed = Side::BOTH
            .into_iter()
            .filter(|&side| is_narrow || model.operands[side].is_computed);
        let with_scales = if tiling.scaling().is_some() {
            WITH_SCALES
        } else {
            1.0
        };
        let results = rows[0] * rows[1];
        Iteration {
            is_ping_pong: tiling.is_ping_pong(),
            matrix_cycles: results * f64::from(k) / f64::from(waves.min(SIMDS) * multiply_adds),
            read_bytes: (rows[0] * across + rows[1] * down)
                * f64::from(row_bytes * tiling.operand_copies()),
            written_bytes: stages.map_or(tiling.stage_bytes(), |_| 0).into(),
            computed: computed.map(|side| rows[side] * f64::from(k)).sum(),
            promoted: if tiling.scaling() == Some(Scaling::Blocks) {
                results
            } else {
                0.0
            },
            loaded_bytes: (cover.bytes[0] + cover.bytes[1])
                * f64::from(LINE_BYTES.div_ceil(row_bytes))
                * with_scales,
            ahead: stages.map_or(1, |stages| stages - 1).into(),
        }
    }
}

impl GemmWork {
    pub(crate) fn new(model: &CostModel, tiling: Tiling) -> GemmWork {
        let CostModel {
            machine,
            shape,
            operands,
            ..
        } = *model;
        let cover = Cover::new(model, tiling.tile());
        let iteration = Iteration::new(model, tiling, &cover);
        let counts = model.counts(tiling);
        let resident = resident(model, tiling, &iteration);
        let together =
            counts.tiles.min(resident * machine.units()) as f64 / f64::from(machine.arch.xcds());

        let rows = [shape.m as f64, n_sides(model) * shape.n as f64];
        let depth_bytes =
            Side::BOTH.map(|side| rows[side] * operands[side].bytes / operands[side].repeats);
        GemmWork {
            iteration,
            counts,
            split: StreamK::NONE,
            units: machine.units(),
            resident,
            misses: cover.misses(model, together.max(1.0)),
            spare_registers: spare_registers(model, tiling),
            accumulators: (tiling.accumulators_per_thread() * tiling.threads()).into(),
            results: cover.rows[0] * cover.rows[1],
            operand_bytes: (depth_bytes[0] + depth_bytes[1]) * model.batch as f64 * shape.k as f64,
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
