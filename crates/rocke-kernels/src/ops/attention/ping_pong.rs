//! The forward pass's large blocks on CDNA, and the choice between them.
//!
//! | Rows | Waves | Suits |
//! |---|---|---|
//! | 256 | Eight, in [ping-pong](rocke_tile::Schedule::StaggeredPingPong) | Most problems: L2 sends half as much for each row |
//! | 128 | Four, with two workgroups on a compute unit | Short or ragged sequences, where it pads less |
//! | 128 | Eight, in ping-pong | Grids that leave compute units idle |
//!
//! Large attention runs at the power limit, where idle compute units lend the others their power.
//! So time follows the total work more closely than it does the busiest compute unit's:
//!
//! ```text
//! time = cost of a score * mean work ^ 0.6 * busiest unit's work ^ 0.4
//! ```

use rocke_arch::{Arch, Caps, SIMDS};

use super::blocking::{Blocking, Workload};
use super::extent::Extent;
use super::{Attention, AttentionConfig, Window};

/// An early and a late wave on each SIMD.
pub(super) const WAVES: u32 = 2 * SIMDS;
pub(super) const MAX_BLOCK_M: u32 = 256;
const BLOCK_N: u32 = 64;
/// Narrower heads leave some threads of eight waves nothing to load.
const MIN_FEATURES: u32 = 64;
/// The exponent of the busiest unit's work: `1 - 1 / (1 + γ)`, for the timing model's γ.
const IMBALANCE_EXPONENT: f64 = 0.4;

/// One of the blocks. Its costs are fitted to estimates.
struct Choice {
    block_m: u32,
    waves: u32,
    /// What a score costs, relative to the first choice: through registers, and with direct copies.
    score_costs: [f64; 2],
    /// Its prologue and its epilogue take as long as this many keys.
    overhead_keys: f64,
    /// How much the other workgroups of its compute unit slow the longest one.
    crowding: f64,
}

#[rustfmt::skip]
const CHOICES: [Choice; 3] = [
    Choice { block_m: 256, waves: 8, score_costs: [1.0, 1.0],  overhead_keys: 256.0, crowding: 1.0 },
    Choice { block_m: 128, waves: 4, score_costs: [1.08, 1.2], overhead_keys: 208.0, crowding: 1.5 },
    Choice { block_m: 128, waves: 8, score_costs: [1.1, 1.22], overhead_keys: 256.0, crowding: 1.0 },
];

impl Choice {
    fn time(&self, extent: Extent, is_copied: bool) -> f64 {
        let block_m = f64::from(self.block_m);
        let row_blocks = extent.rows.div_ceil(self.block_m.into()) as f64;
        let blocks_per_unit = extent.heads as f64 * row_blocks / extent.units as f64;
        let [queries, in_block] =
            [extent.rows as f64, block_m].map(|rows| rows / f64::from(extent.packed_heads));
        let keys = extent.keys as f64;
        let Window { before, after } = extent.window;
        let reach = |keys: Option<u64>| keys.map_or(f64::INFINITY, |keys| keys as f64);
        let longest = keys.min(reach(before) + reach(after) + in_block) + self.overhead_keys;
        let (mean, dealt) = if extent.window.is_triangular() {
            // The longest blocks start first, so the short ones even the units out.
            let hidden = (queries - in_block * (row_blocks + 1.0) / 2.0).clamp(0.0, keys);
            let mean = blocks_per_unit * (longest - hidden);
            (mean, mean)
        } else {
            (blocks_per_unit * longest, blocks_per_unit.ceil() * longest)
        };
        let busiest = dealt.max(longest * self.crowding);
        self.score_costs[usize::from(is_copied)] * block_m * at_power_limit(mean, busiest)
    }

    fn config(&self) -> AttentionConfig {
        let is_ping_pong = self.waves == WAVES;
        AttentionConfig {
            block_m: Some(self.block_m),
            block_n: Some(BLOCK_N),
            waves: Some(self.waves),
            ping_pong: Some(is_ping_pong),
            // Enough to cover LDS's latency. Four waves have fewer registers to spare.
            read_ahead: Some(if is_ping_pong { 6 } else { 4 }),
            ..AttentionConfig::default()
        }
    }
}

/// The work that a launch's time follows, given a compute unit's mean and the busiest one's.
pub(super) fn at_power_limit(mean: f64, busiest: f64) -> f64 {
    mean.powf(1.0 - IMBALANCE_EXPONENT) * busiest.powf(IMBALANCE_EXPONENT)
}

/// Whether VALU instructions issue under another wave's MFMAs.
pub(super) fn is_possible(arch: Arch) -> bool {
    arch.isa().is_cdna() && arch.has(Caps::SCHEDULING)
}

/// The fastest of these blocks that `config` allows, if they suit.
pub(super) fn blocks(
    arch: Arch,
    workload: &Workload,
    config: &AttentionConfig,
) -> Option<AttentionConfig> {
    let suits = is_possible(arch)
        && workload.suits_large_blocks()
        && workload.padded_features() >= MIN_FEATURES
        && workload.mask_block.is_none()
        && config.block_n.or(config.waves).is_none();
    let extent = workload.extent;
    // Ping-pong has its own needs of LDS and of registers. And few rows would leave it idle.
    let avoids_ping_pong = config.stages.or(config.waves_per_simd).is_some()
        || config.q_in_lds == Some(true)
        || config.block_m.is_none() && extent.rows <= Blocking::MAX_SIDE.into();
    let ping_pong = config.ping_pong.or(avoids_ping_pong.then_some(false));
    let is_allowed = |choice: &&Choice| {
        ping_pong.is_none_or(|asked| asked == (choice.waves == WAVES))
            && config.block_m.is_none_or(|asked| asked == choice.block_m)
    };
    let time = |choice: &Choice| choice.time(extent, workload.is_copied);
    let allowed = CHOICES.iter().filter(is_allowed).filter(|_| suits);
    let best = allowed.min_by(|a, b| time(a).total_cmp(&time(b)))?.config();
    // With a narrow head, the products of a usual step are too short to cover its barriers.
    let has_long_steps = best.ping_pong == Some(true) && workload.padded_features() == MIN_FEATURES;
    Some(AttentionConfig {
        block_m: best.block_m,
        block_n: Some(if has_long_steps { 2 * BLOCK_N } else { BLOCK_N }),
        waves: best.waves,
        ping_pong: best.ping_pong,
        read_ahead: config.read_ahead.or(best.read_ahead),
        ..*config
    })
}

/// The blocks that are worth timing.
pub(super) fn candidates(arch: Arch, problem: &Attention) -> Vec<AttentionConfig> {
    if !is_possible(arch)
        || problem.sizes.queries.saturating_mul(problem.group()) <= Blocking::MAX_SIDE.into()
    {
        return Vec::new();
    }
    let with_long_steps = AttentionConfig {
        block_n: Some(2 * BLOCK_N),
        ..CHOICES[0].config()
    };
    CHOICES
        .iter()
        .map(Choice::config)
        .chain([with_long_steps])
        .collect()
}
