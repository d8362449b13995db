//! The blocks for decoding on CDNA, where a head's rows fit one workgroup and memory bounds all.
//!
//! A compute unit has at most 32 KB of loads in flight, and to keep that full takes a whole step
//! that waits in registers. With up to 16 rows the waves split each step's keys, so that no wave
//! multiplies padding, and one workgroup streams fast enough that split-KV is seldom needed:
//!
//! ```text
//! keys     │ wave 0 │ wave 1 │ wave 0 │ wave 1 │ ···  and at the end they merge through LDS
//!          ◀──── a step ─────▶
//! ```

use rocke_arch::{Arch, Caps};

use super::AttentionConfig;
use super::blocking::{Blocking, Regime, Workload};

/// The most rows: 16 for each SIMD.
pub(super) const MAX_ROWS: u32 = 64;
/// The elements of K in a step, which with those of V fill what may be in flight.
const STEP_ELEMENTS: u32 = 8 << 10;
/// The fewest with which each lane reads 16 bytes of V at a time.
const WAVE_KEYS: u32 = 32;
/// A wider head leaves a wave no registers for its share of so few waves' step.
const MAX_FEATURES_TO_SPLIT: u32 = 128;
/// A narrower one leaves threads nothing to load.
const MIN_FEATURES: u32 = 64;

/// The default blocks, where `config` sets none and these suit.
pub(super) fn blocks(
    arch: Arch,
    workload: &Workload,
    config: &AttentionConfig,
) -> Option<AttentionConfig> {
    let is_unset = AttentionConfig {
        splits: None,
        heads_in_section: None,
        ..*config
    } == AttentionConfig::default();
    let features = workload.padded_features();
    // RDNA has too few registers, and fills its memory's bandwidth with small workgroups.
    if !(is_unset && arch.isa().is_cdna() && workload.is_decoding && features >= MIN_FEATURES) {
        return None;
    }
    let extent = workload.extent;
    let can_split = workload.regime == Regime::Decode && features <= MAX_FEATURES_TO_SPLIT;
    let blocks = if can_split {
        // Where V is transposed on its way, two waves take longer over a step than memory does.
        let is_starved = 2 * extent.heads <= extent.units && !arch.has(Caps::TRANSPOSED_LDS_READ);
        let has_small_keys = features * workload.key_bytes < 2 * MAX_FEATURES_TO_SPLIT;
        // Fewer waves take less LDS, so that more workgroups start at once.
        let waves = match extent.heads.div_ceil(extent.units) {
            ..=1 if is_starved || has_small_keys => 4,
            3.. if features == MAX_FEATURES_TO_SPLIT => 1,
            _ => 2,
        };
        split(waves)
    } else {
        shared(STEP_ELEMENTS / features.max(MAX_FEATURES_TO_SPLIT))
    };
    Some(AttentionConfig {
        splits: config.splits,
        heads_in_section: config.heads_in_section,
        ..blocks
    })
}

/// The blocks that are worth timing, for this many `rows`.
pub(super) fn candidates(arch: Arch, rows: u64) -> Vec<AttentionConfig> {
    match rows {
        _ if !arch.isa().is_cdna() || rows > MAX_ROWS.into() => Vec::new(),
        _ if rows > Blocking::MIN_ROWS.into() => vec![shared(32), shared(64)],
        _ => vec![split(1), split(2), split(4), shared(32)],
    }
}

/// Each of the `waves` has all the rows, and its own keys of a step.
fn split(waves: u32) -> AttentionConfig {
    AttentionConfig {
        waves: Some(waves),
        block_n: Some(waves * WAVE_KEYS),
        split_waves: Some(true),
        register_prefetch: Some(true),
        ..AttentionConfig::default()
    }
}

/// Each wave has rows of its own, and all of a step's `keys`.
fn shared(keys: u32) -> AttentionConfig {
    AttentionConfig {
        block_m: Some(MAX_ROWS),
        waves: Some(MAX_ROWS / Blocking::MIN_ROWS),
        block_n: Some(keys),
        register_prefetch: Some(true),
        ..AttentionConfig::default()
    }
}
