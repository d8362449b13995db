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

use rocke_arch::{Arch, Atom, Scalar};
use rocke_tile::{GemmShape, MatrixStep, TileProduct};

use super::AttentionConfig;
use crate::error::{Result, require};
use crate::tensor::VECTOR_BYTES;

/// The registers of a thread that may be taken for the whole main loop. The rest serve one step.
const MAX_LASTING_REGISTERS: u32 = 128;
/// More than these leave room only for a short step, and for no operand that lanes hold copies of.
const CROWDED_REGISTERS: u32 = 96;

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
}

/// What a kernel has to hold, and which kind of block suits it.
#[derive(Clone, Copy)]
pub(super) struct Demand {
    pub dtype: Scalar,
    pub head_size: u32,
    pub regime: Regime,
    pub tiles: TileCounts,
    /// Whether the streamed tiles go to LDS without passing through registers.
    pub is_copied: bool,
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
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Regime {
    /// There are no more rows than one atom has.
    Decode,
    /// Registers must be left for work on the scores, or for narrow loads.
    Modest,
    /// Long sequences of plain scores.
    Prefill,
}

/// The features that the atoms cover. Those past the head's size are zeros.
pub(super) fn covered_features(head_size: u32) -> u32 {
    head_size.max(1).next_multiple_of(TileProduct::GRAIN)
}

impl Blocking {
    /// The rows of the smallest atom.
    pub const MIN_ROWS: u32 = 16;
    /// No block is longer than this along either sequence.
    pub const MAX_SIDE: u32 = 128;

    /// What `config` asks for, and for the rest what suits `demand`.
    pub fn choose(arch: Arch, demand: Demand, config: &AttentionConfig) -> Result<Blocking> {
        let Demand {
            dtype,
            regime,
            tiles,
            is_copied,
            ..
        } = demand;
        let lanes = arch.wave_size();
        let features = covered_features(demand.head_size);
        let padded = features.next_power_of_two();
        let is_large = regime == Regime::Prefill && padded <= 128;

        let wave_rows = match (config.block_m, config.waves) {
            (Some(block_m), Some(waves)) => block_m / waves.max(1),
            (Some(Self::MIN_ROWS), None) => Self::MIN_ROWS,
            _ if is_large && (lanes == 64 || is_copied) => 2 * Self::MIN_ROWS,
            _ => Self::MIN_ROWS,
        };
        require(matches!(wave_rows, 16 | 32), || {
            format!("`block_m` must give each wave 16 or 32 rows, not {wave_rows}")
        })?;
        let atoms = MatrixStep::atoms(arch, dtype)
            .filter(|atom| atom.acc == Scalar::F32 && atom.m <= wave_rows);
        let atom = atoms.max_by_key(|atom| (atom.m, atom.k));
        let atom = atom.ok_or_else(|| format!("{arch} has no matrix instruction for {dtype}"))?;

        // An accumulator takes a register for each element, and an operand half of one for each copy.
        let copies = MatrixStep::Atom(atom).operand_copies(arch);
        let elements = wave_rows * features / lanes;
        let accumulators = tiles.accumulators * elements;
        let with_operands = accumulators + tiles.resident * copies * elements / 2;
        let room = if copies > 1 {
            CROWDED_REGISTERS
        } else {
            MAX_LASTING_REGISTERS
        };
        let q_in_lds = config.q_in_lds.unwrap_or(with_operands > room);
        let lasting = if q_in_lds && (copies == 1 || is_large) {
            accumulators
        } else {
            with_operands
        };

        let min_block_n = MatrixStep::Atom(atom).min_depth(arch).max(atom.m);
        let mut block_n = config.block_n.unwrap_or(match is_large {
            // Loads that wait in registers need room too.
            _ if lasting > CROWDED_REGISTERS && !is_copied => min_block_n,
            true => 64,
            false => 32,
        });
        require(
            block_n.is_power_of_two() && (min_block_n..=Self::MAX_SIDE).contains(&block_n),
            || {
                format!(
                    "`block_n` must be a power of two from {min_block_n} to {}, not {block_n}",
                    Self::MAX_SIDE
                )
            },
        )?;

        // Each thread needs a vector of each step to load.
        let max_waves = |block_n: u32| {
            (block_n * padded * dtype.bytes() / VECTOR_BYTES / lanes)
                .min(Self::MAX_SIDE / wave_rows)
        };
        let usual_waves = match regime {
            _ if is_large => Self::MAX_SIDE / wave_rows,
            Regime::Decode if is_copied => 1,
            // Each thread then has a step's tile in at most sixteen registers.
            Regime::Decode => padded.max(128) / lanes,
            _ => 4,
        };
        let asked_waves = config
            .waves
            .or(config.block_m.map(|block_m| block_m / wave_rows));
        let mut waves = asked_waves.unwrap_or(usual_waves.min(max_waves(block_n)));
        let is_whole = config.block_m.is_none_or(|block_m| {
            block_m.checked_div(waves) == Some(wave_rows) && block_m % waves == 0
        });
        require(
            waves.is_power_of_two() && waves <= max_waves(block_n) && is_whole,
            || {
                format!(
                    "these blocks take a power of two of waves up to {}, with {wave_rows} rows each",
                    max_waves(block_n)
                )
            },
        )?;

        loop {
            let resident_rows = if q_in_lds {
                tiles.resident * waves * wave_rows
            } else {
                0
            };
            let lds_bytes = (tiles.streamed * block_n + resident_rows) * padded * dtype.bytes();
            if lds_bytes <= arch.lds_bytes() {
                return Ok(Blocking {
                    atom,
                    waves,
                    block_m: waves * wave_rows,
                    block_n,
                    q_in_lds,
                });
            } else if config.block_n.is_none()
                && block_n > min_block_n
                && waves <= max_waves(block_n / 2)
            {
                block_n /= 2;
            } else if asked_waves.is_none() && waves > 1 {
                waves /= 2;
            } else {
                return Err(format!(
                    "these blocks need {lds_bytes} bytes of LDS, but {arch} has {}",
                    arch.lds_bytes()
                )
                .into());
            }
        }
    }

    /// The product of `BLOCK_M x k` and `k x n`.
    pub fn product(&self, arch: Arch, n: u32, k: u32) -> TileProduct {
        let shape = GemmShape {
            m: self.block_m,
            n,
            k,
        };
        TileProduct::new(arch, MatrixStep::Atom(self.atom), shape, [self.waves, 1])
            .expect("the blocks were chosen to suit")
    }
}

/// The blocks that are worth timing, for a sequence with at most so many `rows`.
pub(super) fn candidates(rows: u64) -> Vec<AttentionConfig> {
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
    configs.extend([false, true].map(|q_in_lds| AttentionConfig {
        q_in_lds: Some(q_in_lds),
        ..AttentionConfig::default()
    }));
    configs
}
