//! The gradients' large blocks on CDNA: eight waves in ping-pong, whose steps run
//! [in phases](super::step). For heads of 128, these are the largest that fit:
//!
//! | | With direct copies and transposing reads (gfx950) | Without (gfx942) |
//! |---|---|---|
//! | dQ | 256x32, in four stages | 256x32, in two |
//! | dK and dV | 256x32, in four. V waits in LDS, since the sums take half of the registers | 128x32, in two. Its four tiles fill LDS |
//!
//! Half the rows, or a [split group](super::group_split), give more workgroups where that pays.

use rocke_arch::{Arch, Caps, Isa, Scalar};
use rocke_tile::Transfer;

use super::group_split::GroupSplit;
use crate::error::{Result, require};
use crate::ops::attention::blocking::{Blocking, Regime, covered_features};
use crate::ops::attention::operands::Operand;
use crate::ops::attention::ping_pong::{self, MAX_BLOCK_M, WAVES};
use crate::ops::attention::plan::Plan;
use crate::ops::attention::{Attention, AttentionConfig, Kind};
use crate::tensor::VECTOR_BYTES;

/// Blocks of 16 rows for each wave.
const HALF_BLOCK_M: u32 = WAVES * Blocking::MIN_ROWS;
/// The step of such a block, where LDS has room. With twice the rows, some LLVMs spill.
const LONG_STEP: u32 = 64;
/// Enough to cover LDS's latency. With V in LDS, half of the reads take three fragments, and there
/// are registers for one read fewer.
const READ_AHEAD: u32 = 4;

// These are fitted to estimates.
/// What a score costs with half the rows, where each wave reads LDS twice as often for it.
const HALF_BLOCK_COST: f64 = 1.3;
/// A workgroup's prologue and epilogue take as long as this many streamed positions.
const OVERHEAD_POSITIONS: f64 = 256.0;
/// So do storing one part of dK and dV, and adding it up.
const PART_POSITIONS: f64 = 384.0;

/// One kernel's blocks.
#[derive(Clone, Copy)]
pub(super) struct LargeBlocks {
    pub config: AttentionConfig,
    pub split: GroupSplit,
    pub values_in_lds: bool,
    pub streams_records: bool,
}

/// Whether the problem and its configuration take large blocks.
pub(super) fn are_taken(plan: &Plan<'_>, grad_out: &Operand) -> Result<bool> {
    let config = plan.config;
    let is_wide =
        |it: &Operand| it.width(plan.facts) * it.tensor.view.dtype.bytes() == VECTOR_BYTES;
    let suits = may_suit(plan.machine.arch, plan.problem)
        && plan.regime(1) == Regime::Prefill
        && is_wide(&plan.inputs.q)
        && is_wide(grad_out);
    let set = [
        config.block_n,
        config.waves,
        config.stages,
        config.waves_per_simd,
        config.atom_rows,
    ];
    let are_free = set.iter().all(Option::is_none) && config.q_in_lds.is_none();
    if config.ping_pong != Some(true) {
        // Only these blocks suit 256 rows. gfx90a keeps four SGPRs for its scratch descriptor, and
        // without those dK and dV take scratch.
        let is_wanted = match config.block_m {
            None => plan.machine.arch.isa() != Isa::Cdna2,
            Some(block_m) => block_m == MAX_BLOCK_M,
        };
        return Ok(suits && are_free && config.ping_pong.is_none() && is_wanted);
    }
    let has_rows = matches!(config.block_m, None | Some(HALF_BLOCK_M | MAX_BLOCK_M));
    require(suits && are_free && has_rows, || {
        format!(
            "in the backward pass, `ping_pong` is for CDNA, with plain scores, aligned heads of 33 to 128 features and \
             more than {HALF_BLOCK_M} positions. Of the blocks, only `block_m` may be set, to {HALF_BLOCK_M} or {MAX_BLOCK_M}"
        )
    })?;
    Ok(true)
}

fn may_suit(arch: Arch, problem: &Attention) -> bool {
    let sizes = problem.sizes;
    ping_pong::is_possible(arch)
        && (33..=128).contains(&sizes.head_size)
        && sizes.queries.min(sizes.keys) > HALF_BLOCK_M.into()
        && problem.blocks.is_none()
}

/// The blocks that are worth timing.
pub(super) fn candidates(arch: Arch, problem: &Attention) -> Vec<AttentionConfig> {
    let config = |block_m, split: GroupSplit| AttentionConfig {
        ping_pong: Some(true),
        block_m: Some(block_m),
        splits: Some(split.parts),
        ..AttentionConfig::default()
    };
    let splits = GroupSplit::all(problem).filter(|_| may_suit(arch, problem));
    let configs = splits.flat_map(|split| [HALF_BLOCK_M, MAX_BLOCK_M].map(|it| config(it, split)));
    configs.collect()
}

impl LargeBlocks {
    /// The fastest that the configuration allows, for the kernel that owns these `rows`.
    pub fn choose(plan: &Plan<'_>, rows: Kind) -> LargeBlocks {
        let (arch, problem, asked) = (plan.machine.arch, plan.problem, plan.config);
        let features = covered_features(problem.sizes.head_size as u32).next_power_of_two();
        let is_copied = Transfer::copy_on(arch).is_some() && arch.has(Caps::TRANSPOSED_LDS_READ);
        let is_crowded = rows == Kind::Keys && features == 128;

        // Loads that wait in registers leave dK and dV no room for 32 rows in a wave.
        let tallest = if rows == Kind::Keys && !is_copied {
            HALF_BLOCK_M
        } else {
            MAX_BLOCK_M
        };
        let heights = match asked.block_m {
            Some(block_m) => vec![block_m.min(tallest)],
            None => vec![tallest, HALF_BLOCK_M],
        };
        // Where `splits` does not divide the group, its greatest factor that does is taken.
        let splits = match (rows, asked.splits) {
            (Kind::Queries, _) => vec![GroupSplit::NONE],
            (Kind::Keys, None) => GroupSplit::all(problem).collect(),
            (Kind::Keys, Some(asked)) => {
                let factors = GroupSplit::all(problem).filter(|it| asked.is_multiple_of(it.parts));
                Vec::from_iter(factors.last())
            }
        };
        let choices = heights
            .iter()
            .flat_map(|&it| splits.iter().map(move |&split| (it, split)));
        let time = |&(block_m, split): &_| time(plan, rows, block_m, split);
        let (block_m, split) = choices
            .min_by(|a, b| time(a).total_cmp(&time(b)))
            .expect("a group in one part is always a choice");

        let values_in_lds = is_crowded && block_m == MAX_BLOCK_M;
        // The shortest step gives each thread one vector of each tile.
        let shortest = WAVES * arch.wave_size() * VECTOR_BYTES / (features * Scalar::F16.bytes());
        let has_large_atoms = is_copied && rows == Kind::Queries && block_m == MAX_BLOCK_M;
        let config = AttentionConfig {
            block_m: Some(block_m),
            block_n: Some(if is_copied && block_m == HALF_BLOCK_M {
                LONG_STEP
            } else {
                shortest
            }),
            waves: Some(WAVES),
            stages: Some(if is_copied { 4 } else { 2 }),
            // With small atoms a lane has half the columns, and so half the records to hold. Those of
            // gfx942 also draw less power.
            atom_rows: (!has_large_atoms).then_some(Blocking::MIN_ROWS),
            q_in_lds: Some(false),
            ping_pong: Some(true),
            read_ahead: asked
                .read_ahead
                .or(Some(READ_AHEAD - u32::from(values_in_lds))),
            ..*asked
        };
        LargeBlocks {
            config,
            split,
            values_in_lds,
            streams_records: rows == Kind::Keys && is_copied,
        }
    }
}

/// In arbitrary units, by [the forward pass's formula](ping_pong).
fn time(plan: &Plan<'_>, rows: Kind, block_m: u32, split: GroupSplit) -> f64 {
    let problem = plan.problem;
    let sizes = problem.sizes;
    let lens = [sizes.queries as f64, sizes.keys as f64];
    let sequences = problem
        .packed_queries
        .map_or(sizes.batch, |total| total.div_ceil(sizes.queries));
    let parts = f64::from(split.parts);
    let heads = [sizes.heads as f64, sizes.kv_heads as f64 * parts][rows];
    let sweeps = [1.0, problem.group() as f64 / parts][rows];

    let height = f64::from(block_m);
    let row_blocks = (lens[rows] / height).ceil();
    let blocks_per_unit = sequences as f64 * heads * row_blocks / plan.machine.units() as f64;
    let reach = |keys: Option<u64>| keys.map_or(f64::INFINITY, |keys| keys as f64);
    let seen =
        lens[rows.other()].min(reach(problem.window.before) + reach(problem.window.after) + height);
    let longest = sweeps * seen + OVERHEAD_POSITIONS;
    let (mean, dealt) = if problem.window.is_triangular() {
        // The longest blocks start first, so the short ones even the units out.
        let hidden = (lens[rows] - height * (row_blocks + 1.0) / 2.0).clamp(0.0, seen);
        let mean = blocks_per_unit * (longest - sweeps * hidden);
        (mean, mean)
    } else {
        (blocks_per_unit * longest, blocks_per_unit.ceil() * longest)
    };
    let cost = if block_m == MAX_BLOCK_M {
        1.0
    } else {
        HALF_BLOCK_COST
    };
    let adding_up = if split.parts > 1 {
        blocks_per_unit * PART_POSITIONS
    } else {
        0.0
    };
    height * (cost * ping_pong::at_power_limit(mean, dealt.max(longest)) + adding_up)
}
