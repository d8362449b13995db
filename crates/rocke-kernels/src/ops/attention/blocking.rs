//! The size of a block of scores, and how its rows are divided among waves.
//!
//! ```text
//!             ◀─ BLOCK_N ─▶
//!          ▲  ┌───────────┐
//!          │  │  wave 0   │      Each wave has whole rows, so the softmax needs no LDS.
//!    BLOCK_M  ├───────────┤
//!          │  │  wave 1   │
//!          ▼  └───────────┘
//! ```

use rocke_arch::{Arch, Atom, Caps, SIMDS, Scalar, TensorMapNote};
use rocke_tile::{GemmShape, MatrixStep, TileProduct};

use super::extent::Extent;
use super::{AttentionConfig, decode, ping_pong, warpgroups};
use crate::error::{Result, require};
use crate::tensor::VECTOR_BYTES;

/// The registers of a thread that may be taken for the whole main loop. The rest serve one step.
const MAX_LASTING_REGISTERS: u32 = 128;
/// More than these leave room only for a short step, and for no operand that lanes hold copies of.
const CROWDED_REGISTERS: u32 = 96;

/// The widest padded head whose accumulators leave room for prefill's large blocks.
const MAX_HEAD_FOR_LARGE_BLOCKS: u32 = 128;
/// The default `BLOCK_N` of a large block.
const LARGE_BLOCK_N: u32 = 64;
/// The default `BLOCK_N` of any other.
const SMALL_BLOCK_N: u32 = 32;
/// The default waves of a small block: one for each SIMD of a compute unit.
const SMALL_BLOCK_WAVES: u32 = 4;
/// The fewest threads that load K and V through registers when decoding.
const MIN_DECODE_THREADS: u32 = 128;
/// The default occupancy, at which a second wave covers the first one's barriers.
const USUAL_WAVES_PER_SIMD: u32 = 2;
const MAX_WAVES_PER_SIMD: u32 = 8;
const MAX_STAGES: u32 = 4;
/// A shallower atom, such as gfx942's 32x32x8, moves more accumulators for each FMA. At the power
/// limit it is reported to cost a tenth of the clock.
const MIN_FRUGAL_DEPTH: u32 = 16;
/// A wait can count 15 reads of LDS, and a transposed one is two.
const MAX_READ_AHEAD: u32 = 8;
/// The LDS that a producer's mbarriers take, with the padding that aligns the tiles after them.
const MBARRIER_LDS_BYTES: u32 = 3 << 10;

#[derive(Clone, Copy, Debug, Hash)]
pub(super) struct Blocking {
    atom: &'static Atom,
    pub waves: u32,
    /// The rows of a workgroup.
    pub block_m: u32,
    /// The positions of the other sequence in one step.
    pub block_n: u32,
    /// Whether the rows' own operands wait in LDS instead of registers.
    pub q_in_lds: bool,
    /// The steps whose tiles LDS holds at once.
    pub stages: u32,
    /// Whether a producer fills them by tensor copies.
    pub tensor_copies: bool,
    /// The blocks whose own operands LDS holds at once. A producer can bring the next one's early.
    pub row_stages: u32,
    /// The occupancy that the compiler must leave registers for.
    pub waves_per_simd: u32,
    /// The waves that have the same rows, and divide each step among them: all, or one.
    pub wave_splits: u32,
    /// Whether the next step's tiles wait in registers.
    pub has_register_prefetch: bool,
    /// Whether half of the waves run a barrier behind the others.
    pub is_ping_pong: bool,
    /// The reads of LDS that are in flight ahead of their atoms, or 0 to leave that to the compiler.
    pub read_ahead: u32,
}

/// What a kernel has to hold, and which kind of block suits it.
#[derive(Clone, Copy)]
pub(super) struct Workload {
    pub dtype: Scalar,
    pub head_size: u32,
    pub regime: Regime,
    pub tiles: TileCounts,
    /// Whether the streamed tiles go to LDS without passing through registers.
    pub is_copied: bool,
    /// Whether tensor maps can describe the tensors that it loads.
    pub has_tensor_maps: bool,
    /// The rows and the streamed positions in a block of the block mask.
    pub mask_block: Option<[u32; 2]>,
    pub extent: Extent,
    /// The bytes of a key's element in memory.
    pub key_bytes: u32,
    /// Whether it [only streams](super::decode) the keys past a few rows.
    pub is_decoding: bool,
}

/// How many tiles of each kind a workgroup has.
#[derive(Clone, Copy)]
pub(super) struct TileCounts {
    /// Such as O.
    pub accumulators: u32,
    /// The rows' own operands, such as Q.
    pub resident: u32,
    /// Such as K and V.
    pub streamed: u32,
    /// Whether a ring also brings a vector of statistics for each position.
    pub streams_statistics: bool,
}

impl TileCounts {
    pub fn is_forward(self) -> bool {
        self.resident == 1 && !self.streams_statistics
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Regime {
    /// There are no more rows than one atom has.
    Decode,
    /// All else: small blocks, which leave registers for work on the scores or for narrow loads.
    General,
    /// Long sequences of plain scores.
    Prefill,
    /// The gradients of plain scores. These take small blocks too, except with warpgroups.
    Gradients,
}

/// The features that the atoms cover. Those past the head's size are zeros.
pub(super) fn covered_features(head_size: u32) -> u32 {
    head_size.max(1).next_multiple_of(TileProduct::GRAIN)
}

impl Workload {
    /// The features of a row in LDS.
    pub fn padded_features(&self) -> u32 {
        covered_features(self.head_size).next_power_of_two()
    }

    /// Whether it is the forward pass's.
    pub fn is_forward(&self) -> bool {
        self.tiles.is_forward()
    }

    pub fn suits_large_blocks(&self) -> bool {
        self.regime == Regime::Prefill && self.padded_features() <= MAX_HEAD_FOR_LARGE_BLOCKS
    }
}

impl Blocking {
    /// The rows of the smallest atom.
    pub const MIN_ROWS: u32 = 16;
    /// No step is longer than this, and nor are the blocks of rows that suit every target.
    pub const MAX_SIDE: u32 = 128;

    /// What `config` asks for, and for the rest what suits `workload`.
    pub fn choose(arch: Arch, workload: Workload, config: &AttentionConfig) -> Result<Blocking> {
        let config = &with_default_blocks(arch, &workload, config);
        let chooser = Chooser::new(arch, workload, config)?;
        let is_short = chooser.is_short_of_registers();
        let block_n = chooser.block_n(config.q_in_lds.unwrap_or(is_short))?;
        let waves = chooser.waves(block_n)?;
        let has_warpgroups = warpgroups::has_warpgroups(arch, &workload, waves);
        // Warpgroups read LDS themselves, and would need a copy of registers in each step.
        let prefers_lds = is_short || has_warpgroups;
        let waves_per_simd = config.waves_per_simd.unwrap_or(USUAL_WAVES_PER_SIMD);
        let is_ping_pong = config.ping_pong == Some(true);
        let usual_stages = match is_ping_pong {
            // A third stage gives a copy as long to arrive as a load into registers has.
            true => 2 + u32::from(workload.is_copied),
            false => 1,
        };
        let stages = up_to(MAX_STAGES, "stages", config.stages.unwrap_or(usual_stages))?;
        let can_ping_pong = ping_pong::is_possible(arch)
            && waves == ping_pong::WAVES
            && config.split_waves != Some(true)
            && stages > 1 + u32::from(workload.is_copied && !workload.is_forward());
        require(can_ping_pong || !is_ping_pong, || {
            "`ping_pong` is for CDNA, with 8 waves and at least 2 stages, or 3 for the gradients' direct copies"
                .to_owned()
        })?;
        let read_ahead = config.read_ahead.unwrap_or(0);
        require(read_ahead <= MAX_READ_AHEAD, || {
            format!("`read_ahead` must be from 0 to {MAX_READ_AHEAD}, not {read_ahead}")
        })?;
        let tensor_copies = config.tensor_copies == Some(true)
            && workload.has_tensor_maps
            && stages > 1
            && has_warpgroups
            && chooser.wave_rows == Blocking::MIN_ROWS;
        let wave_splits = chooser.wave_splits(waves, block_n)?;
        let has_register_prefetch = config.register_prefetch == Some(true);
        require(
            !has_register_prefetch || workload.is_forward() && stages == 1,
            || "`register_prefetch` is for the forward pass, with one stage".to_owned(),
        )?;
        let blocking = chooser.shrunk_to_fit_lds(Blocking {
            atom: chooser.atom,
            waves,
            block_m: waves / wave_splits * chooser.wave_rows,
            wave_splits,
            has_register_prefetch,
            block_n,
            q_in_lds: config.q_in_lds.unwrap_or(prefers_lds),
            stages,
            tensor_copies,
            row_stages: 1,
            is_ping_pong,
            read_ahead,
            waves_per_simd: up_to(MAX_WAVES_PER_SIMD, "waves_per_simd", waves_per_simd)?,
        })?;
        if !tensor_copies {
            return Ok(blocking);
        }
        warpgroups::check_registers(arch, &workload, &blocking)?;
        let doubled = Blocking {
            row_stages: 2,
            ..blocking
        };
        let has_room = chooser.lds_bytes(&doubled) <= arch.lds_bytes() / blocking.resident();
        Ok(if has_room { doubled } else { blocking })
    }

    /// The workgroups that share a compute unit.
    pub fn resident(&self) -> u32 {
        (self.waves_per_simd * SIMDS).div_ceil(self.waves)
    }

    /// Whether a later step's tiles are on their way during the whole of a step.
    pub fn has_ring(&self) -> bool {
        self.stages > 1
    }

    /// The vectors that a ring has for each position's one vector of statistics. A tensor copy
    /// fills rows of 128 bytes, and otherwise every thread copies a vector.
    pub fn padded_statistics(&self, arch: Arch) -> u32 {
        match self.tensor_copies {
            true => TensorMapNote::ROW_BYTES / VECTOR_BYTES,
            false => (self.waves * arch.wave_size()).div_ceil(self.block_n),
        }
    }

    /// The positions of a step that each wave meets.
    pub fn wave_n(&self) -> u32 {
        self.block_n / self.wave_splits
    }

    /// The product of `BLOCK_M x k` and `k x n`.
    pub fn product(&self, arch: Arch, n: u32, k: u32) -> TileProduct {
        let shape = GemmShape {
            m: self.block_m * self.wave_splits,
            n,
            k,
        };
        TileProduct::new(arch, MatrixStep::Atom(self.atom), shape, [self.waves, 1])
            .expect("the blocks were chosen to suit")
            .by_warpgroups()
    }
}

/// `config`, with the target's own blocks if it sets none of its own.
fn with_default_blocks(
    arch: Arch,
    workload: &Workload,
    config: &AttentionConfig,
) -> AttentionConfig {
    let on_amd = ping_pong::blocks(arch, workload, config)
        .or_else(|| decode::blocks(arch, workload, config));
    if let Some(config) = on_amd {
        return config;
    }
    let sets_blocks = config.block_m.or(config.block_n).or(config.waves).is_some();
    match warpgroups::blocks(arch, workload) {
        Some(blocks) if !sets_blocks => AttentionConfig {
            q_in_lds: config.q_in_lds,
            tensor_copies: config.tensor_copies.or(blocks.tensor_copies),
            stages: config.stages.or(blocks.stages),
            // That occupancy leaves no registers for Q.
            waves_per_simd: config.waves_per_simd.or(blocks
                .waves_per_simd
                .filter(|_| config.q_in_lds != Some(false))),
            ..blocks
        },
        _ => *config,
    }
}

fn up_to(most: u32, name: &str, value: u32) -> Result<u32> {
    require((1..=most).contains(&value), || {
        format!("`{name}` must be from 1 to {most}, not {value}")
    })?;
    Ok(value)
}

/// The steps of [`Blocking::choose`], once a wave's rows and its atom are settled.
struct Chooser<'a> {
    arch: Arch,
    workload: Workload,
    config: &'a AttentionConfig,
    wave_rows: u32,
    atom: &'static Atom,
}

impl<'a> Chooser<'a> {
    fn new(arch: Arch, workload: Workload, config: &'a AttentionConfig) -> Result<Self> {
        let has_room = arch.wave_size() == 64 || workload.is_copied;
        let wave_rows = match (config.block_m, config.waves) {
            (block_m, _) if config.split_waves == Some(true) => {
                block_m.unwrap_or(Blocking::MIN_ROWS)
            }
            (Some(block_m), Some(waves)) => block_m / waves.max(1),
            (Some(Blocking::MIN_ROWS), None) => Blocking::MIN_ROWS,
            (Some(ping_pong::MAX_BLOCK_M), None) => 2 * Blocking::MIN_ROWS,
            _ if workload.suits_large_blocks() && has_room => 2 * Blocking::MIN_ROWS,
            _ => Blocking::MIN_ROWS,
        };
        require(matches!(wave_rows, 16 | 32), || {
            format!("`block_m` must give each wave 16 or 32 rows, not {wave_rows}")
        })?;
        let dtype = workload.dtype;
        let is_frugal = |atom: &Atom| workload.is_forward() && atom.k >= MIN_FRUGAL_DEPTH;
        let atom = MatrixStep::atoms(arch, dtype)
            .filter(|atom| atom.acc == Scalar::F32 && atom.m <= wave_rows)
            .filter(|atom| config.atom_rows.is_none_or(|rows| atom.m == rows))
            .max_by_key(|atom| (is_frugal(atom), atom.m, atom.k))
            .ok_or_else(|| match config.atom_rows {
                Some(rows) => format!(
                    "{arch} has no matrix instruction for {dtype} with `atom_rows={rows}` that fits a wave's {wave_rows} rows"
                ),
                None => format!("{arch} has no matrix instruction for {dtype}"),
            })?;
        Ok(Chooser {
            arch,
            workload,
            config,
            wave_rows,
            atom,
        })
    }

    /// How many lanes hold each element of an operand.
    fn operand_copies(&self) -> u32 {
        MatrixStep::Atom(self.atom).operand_copies(self.arch)
    }

    /// The registers of a thread that are taken for the whole main loop. An accumulator takes one
    /// for each element, and an operand half of one for each copy.
    fn lasting_registers(&self, holds_operands: bool) -> u32 {
        let Workload {
            head_size, tiles, ..
        } = self.workload;
        let elements = self.wave_rows * covered_features(head_size) / self.arch.wave_size();
        let operands = if holds_operands { tiles.resident } else { 0 };
        tiles.accumulators * elements + operands * self.operand_copies() * elements / 2
    }

    /// Whether the rows' own operands would take too many.
    fn is_short_of_registers(&self) -> bool {
        let room = match self.operand_copies() {
            ..=1 => MAX_LASTING_REGISTERS,
            // With no register to spare beside a long step, LLVM 19 spills.
            _ if self.workload.suits_large_blocks() => CROWDED_REGISTERS - 1,
            _ => CROWDED_REGISTERS,
        };
        self.lasting_registers(true) > room
    }

    fn min_block_n(&self) -> u32 {
        MatrixStep::Atom(self.atom)
            .min_depth(self.arch)
            .max(self.atom.m)
    }

    fn block_n(&self, q_in_lds: bool) -> Result<u32> {
        let is_large = self.workload.suits_large_blocks();
        let frees_operands = q_in_lds && (self.operand_copies() == 1 || is_large);
        let is_crowded = self.lasting_registers(!frees_operands) > CROWDED_REGISTERS;
        let least = self.min_block_n();
        let most = Blocking::MAX_SIDE;
        let block_n = match self.config.block_n {
            Some(block_n) => block_n,
            // Loads that wait in registers need room too.
            None if is_crowded && !self.workload.is_copied => least,
            None if is_large => LARGE_BLOCK_N,
            None => SMALL_BLOCK_N,
        };
        require(
            block_n.is_power_of_two() && (least..=most).contains(&block_n),
            || format!("`block_n` must be a power of two from {least} to {most}, not {block_n}"),
        )?;
        Ok(block_n)
    }

    /// Each thread needs a vector of each step to load.
    fn max_waves(&self, block_n: u32) -> u32 {
        let step_bytes = block_n * self.workload.padded_features() * self.workload.dtype.bytes();
        let most = (ping_pong::MAX_BLOCK_M / self.wave_rows).min(ping_pong::WAVES);
        (step_bytes / VECTOR_BYTES / self.arch.wave_size()).min(most)
    }

    fn asked_waves(&self) -> Option<u32> {
        let by_block_m = self.config.block_m.map(|block_m| block_m / self.wave_rows);
        self.config.waves.or(by_block_m)
    }

    fn waves(&self, block_n: u32) -> Result<u32> {
        let Chooser {
            workload,
            wave_rows,
            ..
        } = *self;
        let usual = match workload.regime {
            _ if workload.suits_large_blocks() => Blocking::MAX_SIDE / wave_rows,
            Regime::Decode if workload.is_copied => 1,
            // Each thread then has a step's tile in at most sixteen registers.
            Regime::Decode => {
                workload.padded_features().max(MIN_DECODE_THREADS) / self.arch.wave_size()
            }
            _ => SMALL_BLOCK_WAVES,
        };
        let most = self.max_waves(block_n);
        let waves = self.asked_waves().unwrap_or(usual.min(most));
        let is_whole = self.config.split_waves == Some(true)
            || self
                .config
                .block_m
                .is_none_or(|block_m| waves.checked_mul(wave_rows) == Some(block_m));
        require(waves.is_power_of_two() && waves <= most && is_whole, || {
            format!(
                "these blocks take a power of two of waves up to {most}, with {wave_rows} rows each"
            )
        })?;
        Ok(waves)
    }

    fn wave_splits(&self, waves: u32, block_n: u32) -> Result<u32> {
        let AttentionConfig {
            split_waves,
            q_in_lds,
            ..
        } = *self.config;
        if split_waves != Some(true) {
            return Ok(1);
        }
        let least = self.min_block_n();
        let suits = self.workload.is_forward()
            && self.arch.has(Caps::BUFFERS)
            && self.config.waves.and(self.config.block_n).is_some()
            && !q_in_lds.unwrap_or(self.is_short_of_registers())
            && block_n >= waves * least;
        require(suits, || {
            format!(
                "`split_waves` is for the forward pass on AMD, with Q in registers. \
                 Set `waves`, and a `block_n` that gives each {least} keys or more"
            )
        })?;
        Ok(waves)
    }

    fn lds_bytes(&self, blocking: &Blocking) -> u32 {
        let Workload { dtype, tiles, .. } = self.workload;
        let resident = if blocking.q_in_lds { tiles.resident } else { 0 };
        let streamed = tiles.streamed * blocking.stages;
        let rows = streamed * blocking.block_n + resident * blocking.row_stages * blocking.block_m;
        let vectors = match tiles.streams_statistics && blocking.has_ring() {
            true => blocking.stages * blocking.block_n * blocking.padded_statistics(self.arch),
            false => 0,
        };
        let mbarriers = u32::from(blocking.tensor_copies) * MBARRIER_LDS_BYTES;
        rows * self.workload.padded_features() * dtype.bytes() + vectors * VECTOR_BYTES + mbarriers
    }

    /// Halves `BLOCK_N`, or failing that the waves, but never what the configuration sets.
    fn shrunk_to_fit_lds(&self, mut blocking: Blocking) -> Result<Blocking> {
        let arch = self.arch;
        while self.lds_bytes(&blocking) > arch.lds_bytes() {
            if self.config.block_n.is_none()
                && blocking.block_n > self.min_block_n()
                && blocking.waves <= self.max_waves(blocking.block_n / 2)
            {
                blocking.block_n /= 2;
            } else if self.asked_waves().is_none() && blocking.waves > 1 {
                blocking.waves /= 2;
                blocking.block_m /= 2;
            } else {
                return Err(format!(
                    "these blocks need {} bytes of LDS, but {arch} has {}",
                    self.lds_bytes(&blocking),
                    arch.lds_bytes()
                )
                .into());
            }
        }
        Ok(blocking)
    }
}

/// The blocks that are worth timing, for a sequence of at most `rows` rows.
pub(super) fn candidates(arch: Arch, rows: u64) -> Vec<AttentionConfig> {
    const BLOCK_M_AND_WAVES: [[u32; 2]; 7] = [
        [16, 1],
        [32, 1],
        [32, 2],
        [64, 2],
        [64, 4],
        [128, 4],
        [128, 8],
    ];
    // More waves than rows still help to load, so small blocks never count as too high.
    let is_worth_it = |&[block_m, _]: &[u32; 2]| match rows {
        ..=64 => block_m <= 64,
        _ => block_m >= 64,
    };
    let mut configs = Vec::new();
    for [block_m, waves] in BLOCK_M_AND_WAVES.into_iter().filter(is_worth_it) {
        let base = AttentionConfig {
            block_m: Some(block_m),
            waves: Some(waves),
            ..AttentionConfig::default()
        };
        configs.extend([32, 64, 128].map(|block_n| AttentionConfig {
            block_n: Some(block_n),
            ..base
        }));
    }
    if arch.has(Caps::WARPGROUP_MATRIX) {
        configs.extend(warpgroups::candidates(rows));
    }
    configs.extend([false, true].map(|q_in_lds| AttentionConfig {
        q_in_lds: Some(q_in_lds),
        ..AttentionConfig::default()
    }));
    configs
}
