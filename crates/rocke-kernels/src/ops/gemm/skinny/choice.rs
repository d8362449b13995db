//! The skinny kernel's tile and split-K, by the cycles of the busiest compute unit. They are a
//! smooth maximum of five bounds, plus what nothing overlaps:
//!
//! | Bound | Is |
//! |---|---|
//! | Streaming | The weights, at the bandwidth of device memory |
//! | Loading | Its loads, at one L1 of bytes for each latency |
//! | Looking up | A cycle of L1 for each line of each load |
//! | Issuing | Its waves' instructions |
//! | Waiting | A latency for each round of a wave's loop |
//!
//! The second is why a wave takes several fragments: each workgroup loads all of A, which takes
//! its place among the bytes in flight. The constants are fitted to estimates on gfx942 and gfx950.

use rocke_arch::{Arch, Isa, Resources, SIMDS, Scalar};
use rocke_tile::{
    Codes, DEPTH, GemmShape, Side, SkinnyFormat, SkinnyProduct, SkinnyScales, SkinnyTile,
};

use super::super::plan::Problem;
use super::super::{GemmConfig, Weights};
use crate::operator::Machine;

const LINE_BYTES: f64 = 128.0;

/// A compute unit's way to device memory, as the timing model has it.
#[derive(Clone, Copy)]
struct Memory {
    /// The cycles of a load while DRAM is busy.
    latency: f64,
    /// Its share of DRAM's bytes in each cycle.
    streamed_bytes: f64,
    /// What it can have in flight.
    l1_bytes: f64,
}

impl Memory {
    /// That of an MI355X, an MI300X or an RX 9070 XT.
    fn of(arch: Arch) -> Memory {
        let (latency, streamed_bytes, l1_kib) = match arch.isa() {
            Isa::Cdna4 => (1650.0, 9.2, 32.0),
            Isa::Cdna2 | Isa::Cdna3 => (1150.0, 6.3, 32.0),
            _ => (1300.0, 6.0, 64.0),
        };
        Memory {
            latency,
            streamed_bytes,
            l1_bytes: l1_kib * 1024.0,
        }
    }
}

/// The most registers for a lane's sums and stages, with two waves on its SIMD. It takes
/// `OTHER_REGISTERS` more for decoding, and for the guards of a K that ends within a step.
const REGISTERS: u32 = 225;
const OTHER_REGISTERS: u32 = 24;
const RAGGED_REGISTERS: u32 = 15;

/// The cycles to start a wave, to add its fragment to the others in LDS, and to issue one of its
/// instructions.
const WAVE_START: f64 = 160.0;
const FRAGMENT_SUM: f64 = 37.0;
const INSTRUCTION: f64 = 4.0;

/// The cycles that a further round of workgroups adds, and a second launch.
const TURNOVER: f64 = 3500.0;
const SECOND_LAUNCH: f64 = 6700.0;

/// How much longer instructions take where a SIMD has no second wave to fill their gaps.
const LONE_WAVE_FACTOR: f64 = 1.4;

/// The share of A that each further wave along N no longer finds in L1.
const A_MISSED: f64 = 0.05;

/// The share of the streaming that a single stage leaves exposed.
const SINGLE_STAGE_LOSS: f64 = 0.07;

/// What the lines of MX exponents add, as a share of the time to stream them from DRAM.
const EXPONENT_LOSS: f64 = 0.2;

const WAVE_COLUMNS: [u32; 4] = [16, 32, 64, 128];

/// The waves along N and along K.
const WAVES: [[u32; 2]; 7] = [[1, 8], [2, 4], [4, 2], [1, 4], [2, 2], [4, 1], [1, 2]];
const MAX_PARTS: u64 = 32;

/// The tuner times the choices that the model takes to be this close to the best.
const CANDIDATE_MARGIN: f64 = 1.5;
const MAX_CANDIDATES: usize = 24;

#[derive(Clone, Copy)]
pub(super) struct Choice {
    pub tile: SkinnyTile,
    pub parts: u32,
}

pub(super) struct Model {
    product: SkinnyProduct,
    machine: Machine,
    memory: Memory,
    /// With groups, M is that of the mean one that has rows.
    shape: GemmShape<u64>,
    products: u64,
    can_split: bool,
}

impl Problem {
    pub(super) fn skinny_model(&self, product: SkinnyProduct, machine: Machine) -> Model {
        let Problem { space, roles, .. } = self;
        let mut shape = roles.shape(space).map(|size| size.value());
        let mut products = space.extent(0..roles.axes.m).value();
        if roles.is_grouped {
            products = products.min(shape.m);
            shape.m = shape.m.div_ceil(products);
        }
        Model {
            product,
            machine,
            memory: Memory::of(machine.arch),
            shape,
            products,
            // Partials are f32, which would round sums of integers.
            can_split: !roles.is_grouped && product.sum_type() == Scalar::F32,
        }
    }

    /// The skinny kernel's configurations that are worth timing.
    pub(in super::super) fn skinny_configs(&self, machine: Machine) -> Vec<GemmConfig> {
        let free = GemmConfig::default();
        let Some(product) = self.skinny_product(machine.arch) else {
            return Vec::new();
        };
        let model = self.skinny_model(product, machine);
        let mut choices = Vec::from_iter(model.choices(&free).map(|it| (model.cycles(it), it)));
        choices.sort_by(|a, b| a.0.total_cmp(&b.0));
        let config = |&(_, Choice { tile, parts }): &(f64, Choice)| GemmConfig {
            wave_columns: Some(tile.wave_columns),
            waves_n: Some(tile.waves_n),
            waves_k: Some(tile.waves_k),
            stages: Some(tile.stages),
            parts: Some(parts),
            ..free
        };
        let close = choices
            .iter()
            .take_while(|it| it.0 <= CANDIDATE_MARGIN * choices[0].0);
        close.take(MAX_CANDIDATES).map(config).collect()
    }
}

impl Model {
    /// What `config` asks for, and for the rest the cheapest.
    pub fn cheapest(&self, config: &GemmConfig) -> Choice {
        let costs = self.choices(config).map(|it| (self.cycles(it), it));
        let cheapest = costs.min_by(|a, b| a.0.total_cmp(&b.0));
        // Only settings can leave none, and the tiling then says what is wrong with them.
        let asked = || Choice {
            tile: self.tiles(config).last().expect("there are tiles"),
            parts: 1,
        };
        cheapest.map_or_else(asked, |it| it.1)
    }

    fn tiles(&self, config: &GemmConfig) -> impl Iterator<Item = SkinnyTile> {
        let tiles = |wave_columns| {
            WAVES.map(|[waves_n, waves_k]| {
                let wave_columns = config.wave_columns.unwrap_or(wave_columns);
                SkinnyTile {
                    wave_columns,
                    waves_n: config.waves_n.unwrap_or(waves_n),
                    waves_k: config.waves_k.unwrap_or(waves_k),
                    stages: 1,
                }
            })
        };
        let stages = |tile: SkinnyTile| {
            [1, 2].map(|stages| SkinnyTile {
                stages: config
                    .stages
                    .map_or(stages, |it| 1 << it.clamp(1, 4).ilog2()),
                ..tile
            })
        };
        WAVE_COLUMNS.into_iter().flat_map(tiles).flat_map(stages)
    }

    fn choices(&self, config: &GemmConfig) -> impl Iterator<Item = Choice> {
        let mut tiles = Vec::from_iter(self.tiles(config));
        tiles.retain(|&tile| self.product.fault(tile).is_none());
        let registers = |&tile: &SkinnyTile| self.product.registers(tile);
        let room = match self.shape.k.is_multiple_of(self.product.step_len().into()) {
            true => REGISTERS,
            false => REGISTERS - RAGGED_REGISTERS,
        };
        let most = tiles.iter().map(registers).min().unwrap_or(0).max(room);
        tiles.retain(|tile| registers(tile) <= most);
        tiles.into_iter().flat_map(move |tile| {
            let splits = self.splits(tile, config.parts);
            splits.into_iter().map(move |parts| Choice { tile, parts })
        })
    }

    /// The parts that are `asked` for. Otherwise a few, and those that just fill the GPU.
    fn splits(&self, tile: SkinnyTile, asked: Option<u32>) -> Vec<u32> {
        let most = if self.can_split {
            self.steps().min(MAX_PARTS)
        } else {
            1
        };
        let tiles = self.products * self.shape.n.div_ceil(tile.columns().into());
        let filling = |on_unit: u64| on_unit * self.machine.units() / tiles;
        let usual = vec![1, 2, 4, 8, filling(1), filling(2)];
        let splits = asked.map_or(usual, |parts| vec![parts.into()]);
        let mut splits = Vec::from_iter(splits.iter().map(|&it| it.clamp(1, most) as u32));
        splits.sort();
        splits.dedup();
        splits
    }

    fn steps(&self) -> u64 {
        self.shape.k.div_ceil(self.product.step_len().into())
    }

    /// What one step takes of a row or a column.
    fn row_bytes(&self, format: SkinnyFormat) -> f64 {
        f64::from(self.product.step_len() * format.codes.bits() / 8)
    }

    /// What L1 fetches for a step of a workgroup, among `resident` waves.
    fn fetched_bytes(&self, tile: SkinnyTile, resident: f64) -> f64 {
        let [a, weights] = self.product.formats();
        // A load takes part of a line in each row. With too many waves, the rest has left L1
        // before the next load takes it.
        let load_bytes = f64::from(self.machine.arch.wave_size());
        let refetches = |rows: f64, slice_bytes: f64| {
            let touched = slice_bytes.max(LINE_BYTES);
            if resident * rows * touched > self.memory.l1_bytes {
                touched / load_bytes
            } else {
                1.0
            }
        };
        let rows = self.shape.m as f64;
        let slice_of_a = f64::from(self.product.slice_len() * a.codes.bits() / 8);
        let of_a = rows * self.row_bytes(a) * refetches(rows, slice_of_a);

        let columns = f64::from(tile.columns());
        let whole_lines = |bits: u32| columns.max(8.0 * LINE_BYTES / f64::from(bits));
        let of_weights = self.row_bytes(weights)
            * match weights.codes {
                _ if weights.axis == DEPTH => columns * refetches(SkinnyTile::ROWS.into(), 0.0),
                Codes::Gptq { .. } => whole_lines(i32::BITS),
                codes => whole_lines(codes.bits()),
            };
        of_a * (1.0 + A_MISSED * f64::from(tile.waves_n - 1))
            + (of_weights + columns * self.exponent_bytes(tile))
                * f64::from(self.product.matrices())
    }

    /// What L1 fetches for a step of one column's MX exponents. The waves along K share its line.
    fn exponent_bytes(&self, tile: SkinnyTile) -> f64 {
        if self.product.formats()[Side::N].scaling != SkinnyScales::Mx {
            return 0.0;
        }
        let of_column = self.shape.k as f64 / f64::from(Weights::MX_BLOCK);
        of_column.min(LINE_BYTES) / f64::from(tile.waves_k)
    }

    /// The lines that a wave's loads touch in one step.
    fn lines(&self, fragments: f64) -> f64 {
        let [a, weights] = self.product.formats();
        let side = f64::from(SkinnyTile::ROWS);
        let loads = |format| self.row_bytes(format) / f64::from(self.machine.arch.wave_size());
        let slice_of_a = f64::from(self.product.slice_len() * a.codes.bits() / 8);
        let of_a = (self.shape.m as f64 * (slice_of_a / LINE_BYTES).max(1.0)).max(side);
        // Each load of MX values has one of their exponents.
        let tensors = if weights.scaling == SkinnyScales::Mx {
            2.0
        } else {
            1.0
        };
        loads(a) * of_a + fragments * tensors * loads(weights) * side
    }

    fn cycles(&self, Choice { tile, parts }: Choice) -> f64 {
        let GemmShape { m, n, .. } = self.shape;
        let (arch, units) = (self.machine.arch, self.machine.units());
        let bandwidth = units as f64 * self.memory.streamed_bytes;
        let matrices = f64::from(self.product.matrices());
        let fragments = f64::from(tile.wave_columns / SkinnyTile::ROWS) * matrices;
        let waves = f64::from(tile.waves());

        let workgroups = self.products * n.div_ceil(tile.columns().into()) * u64::from(parts);
        let on_unit = workgroups.div_ceil(units) as f64;
        let occupancy = arch.occupancy(&Resources {
            threads: tile.waves() * arch.wave_size(),
            vgprs: self.product.registers(tile) + OTHER_REGISTERS,
            sgprs: 1,
            lds_bytes: self.product.lds_bytes(tile),
        });
        let resident = on_unit.min(occupancy.workgroups.max(1).into());
        let turns = (on_unit / resident).ceil();
        let steps = self.steps().div_ceil(parts.into());
        let rounds = steps.div_ceil((tile.waves_k * tile.stages).into()) as f64;
        let [of_a, of_fragment] = self.product.instructions().map(f64::from);
        let step = (of_a + fragments * of_fragment) * INSTRUCTION;

        let column_bytes = self.steps() as f64 * self.row_bytes(self.product.formats()[Side::N]);
        let streaming = (self.products * n) as f64 * matrices * column_bytes / bandwidth;
        let fetched = on_unit * steps as f64 * self.fetched_bytes(tile, resident * waves);
        let loading = fetched * self.memory.latency / self.memory.l1_bytes;
        let looking_up = on_unit * (steps * u64::from(tile.waves_n)) as f64 * self.lines(fragments);
        let on_simd = resident * waves / f64::from(SIMDS);
        let gaps = if on_simd < 2.0 {
            LONE_WAVE_FACTOR / on_simd.min(1.0)
        } else {
            1.0
        };
        // A last round that is not full gives each wave fewer others to fill its gaps.
        let issuers = on_unit.midpoint(turns * resident);
        let steps_on_simd = issuers * waves / f64::from(SIMDS) * f64::from(tile.stages) * rounds;
        let issuing = steps_on_simd * step * gaps;
        let waiting =
            turns * rounds * (self.memory.latency + if tile.stages == 1 { step } else { 0.0 });
        let bounds = [streaming, loading, looking_up, issuing, waiting].map(|it| it.powi(4));

        let mut exposed = step / 2.0
            + workgroups as f64 / units as f64 * waves * WAVE_START
            + on_unit * waves * fragments * FRAGMENT_SUM
            + (turns - 1.0) * TURNOVER;
        let column_steps = (self.products * n * self.steps()) as f64;
        exposed += EXPONENT_LOSS * column_steps * self.exponent_bytes(tile) / bandwidth;
        if tile.stages == 1 && rounds > 1.0 {
            exposed += SINGLE_STAGE_LOSS * streaming;
        }
        if parts > 1 {
            let partials = (self.products * m * n * u64::from(parts)) as f64 * matrices * 4.0;
            exposed += SECOND_LAUNCH + 2.0 * partials / bandwidth;
        }
        bounds.iter().sum::<f64>().sqrt().sqrt() + exposed
    }
}
