//! The blocks for Hopper's warpgroups: those that were fastest on an H100 or an H200.
//!
//! A warpgroup's products and its exponentials take turns, so a compute unit needs several that are
//! out of step. With a [producer](super::producer), those of one workgroup are. It is worth a stage
//! of the ring to leave it LDS for the next block's rows.
//!
//! Without one, a barrier keeps a workgroup in step. So those blocks fit a compute unit at least
//! twice, where the head allows: one workgroup then multiplies while another is in its softmax, its
//! prologue or its epilogue.

use rocke_arch::hopper::even_share_of_registers;
use rocke_arch::{Arch, Caps};

use super::AttentionConfig;
use super::blocking::{Blocking, Regime, Workload, covered_features};
use crate::error::{Result, require};

/// The waves of a warpgroup.
const WARPGROUP_WAVES: u32 = 4;
/// Warpgroups read LDS in rows of 128 bytes.
const MIN_FEATURES: u32 = 64;

/// Whether this number of `waves` multiplies Q and K as warpgroups.
pub(super) fn has_warpgroups(arch: Arch, workload: &Workload, waves: u32) -> bool {
    arch.has(Caps::WARPGROUP_MATRIX)
        && waves.is_multiple_of(WARPGROUP_WAVES)
        && workload.padded_features() >= MIN_FEATURES
}

/// With a producer, a kernel starts with an even share of the registers. ptxas wants each product
/// to fit that, though the consumers get more at once.
pub(super) fn check_registers(arch: Arch, workload: &Workload, blocking: &Blocking) -> Result {
    /// What ptxas 12.9 asks for beside the accumulators.
    const SPARE_REGISTERS: u32 = 30;
    let share = even_share_of_registers(blocking.waves * arch.wave_size(), blocking.resident());
    let accumulators = blocking.block_n.max(covered_features(workload.head_size)) / 2;
    require(accumulators + SPARE_REGISTERS <= share, || {
        format!(
            "beside a producer, {share} registers are too few for these blocks; \
             lower `waves_per_simd`, or set `tensor_copies=false`"
        )
    })
}

/// The default blocks, where they differ from those for atoms.
pub(super) fn blocks(arch: Arch, workload: &Workload) -> Option<AttentionConfig> {
    if !has_warpgroups(arch, workload, WARPGROUP_WAVES) || !workload.is_copied {
        return None;
    }
    let tiles = workload.tiles;
    let sums_dk_and_dv = tiles.accumulators == 2;
    // BLOCK_M, BLOCK_N, the stages, and the waves on each SIMD.
    let with_producer = match (workload.regime, workload.padded_features()) {
        _ if !workload.has_tensor_maps => None,
        (Regime::Prefill, 64) => Some([128, 64, 4, 4]),
        (Regime::Prefill, 128) => Some([128, 128, 2, 2]),
        (Regime::Gradients, 64) if sums_dk_and_dv => Some([128, 128, 3, 2]),
        (Regime::Gradients, 128) if sums_dk_and_dv => Some([128, 64, 2, 2]),
        (Regime::Gradients, 128) => Some([128, 128, 2, 2]),
        _ => None,
    };
    if let Some(choices) = with_producer {
        return Some(config_with_producer(choices));
    }
    let mut choices = match (workload.regime, workload.padded_features()) {
        (Regime::Prefill, 64) => [128, 128, 2, 4],
        (Regime::Prefill, 128) => [128, 64, 2, 4],
        (Regime::Prefill, _) => [64, 64, 1, 2],
        (Regime::Gradients, 64) if sums_dk_and_dv => [64, 128, 2, 2],
        (Regime::Gradients, 64) => [64, 64, 2, 4],
        (Regime::General, 64) if workload.is_forward() => [64, 64, 2, 4],
        (Regime::Gradients, 128) | (Regime::General, 64 | 128) => [64, 64, 2, 2],
        (Regime::Gradients, _) => [128, 32, 2, 2],
        (Regime::General | Regime::Decode, _) => return None,
    };
    // A mask's blocks are multiples of 64, which the workgroup's must divide.
    for (side, of_mask) in choices
        .iter_mut()
        .zip(workload.mask_block.into_iter().flatten())
    {
        if !of_mask.is_multiple_of(*side) {
            *side /= 2;
        }
    }
    Some(config(choices))
}

/// The rings that are worth timing, for a sequence of at most `rows` rows.
pub(super) fn candidates(rows: u64) -> impl Iterator<Item = AttentionConfig> {
    const BLOCKS_AND_WAVES_PER_SIMD: [[u32; 3]; 8] = [
        [64, 64, 2],
        [64, 64, 3],
        [64, 64, 4],
        [64, 128, 2],
        [64, 128, 3],
        [128, 64, 2],
        [128, 64, 4],
        [128, 128, 2],
    ];
    const WITH_PRODUCER: [[u32; 4]; 3] = [[128, 64, 2, 2], [128, 128, 2, 2], [128, 128, 3, 2]];
    BLOCKS_AND_WAVES_PER_SIMD
        .map(|[block_m, block_n, waves_per_simd]| config([block_m, block_n, 2, waves_per_simd]))
        .into_iter()
        .chain(WITH_PRODUCER.map(config_with_producer))
        .filter(move |config| config.block_m == Some(64) || rows > 64)
}

fn config_with_producer(choices: [u32; 4]) -> AttentionConfig {
    AttentionConfig {
        tensor_copies: Some(true),
        ..config(choices)
    }
}

fn config([block_m, block_n, stages, waves_per_simd]: [u32; 4]) -> AttentionConfig {
    AttentionConfig {
        block_m: Some(block_m),
        block_n: Some(block_n),
        waves: Some(block_m / Blocking::MIN_ROWS),
        stages: Some(stages),
        waves_per_simd: Some(waves_per_simd),
        ..AttentionConfig::default()
    }
}
