//! The configurations that are worth timing.

use rocke_arch::{Caps, Scalar};
use rocke_tile::{GemmShape, GemmTile};

use super::plan::Problem;
use super::{GemmConfig, GemmRates};
use crate::operator::Machine;
use crate::ops::WORKGROUP_SIZES;

/// M and N of each tile.
const TILES: [[u32; 2]; 10] = [
    [256, 256],
    [128, 256],
    [128, 128],
    [64, 128],
    [128, 64],
    [64, 64],
    [32, 64],
    [32, 32],
    [16, 64],
    [16, 32],
];

/// The depth, in bytes, of the K tiles for which the stages and the splits are varied.
const USUAL_K_BYTES: u32 = 128;

/// A part of a split should have at least this much of K.
const LEAST_SPLIT_DEPTH: u64 = 256;

/// How many of the cost model's own choices are timed, on AMD.
const LIKELIEST: usize = 16;

pub(super) fn configs(problem: &Problem, machine: Machine) -> Vec<GemmConfig> {
    let GemmShape { m, n, k } = problem.roles.shape(&problem.space);
    let shape = GemmShape {
        m: m.value(),
        n: n.value(),
        k: k.value(),
    };
    let batch = problem.space.extent(0..problem.roles.axes.m).value();
    let fp8 = problem.fp8(&GemmConfig::default(), machine);
    let dtype = fp8.unwrap_or_else(|| problem.dtype(machine.arch));
    let mut configs = tile_configs(batch, shape, dtype, machine);
    if machine.arch.has(Caps::TENSOR_COPY) {
        configs.extend(of_producers(dtype));
    }
    if let Some(rates) = GemmRates::of(machine) {
        configs.extend(likeliest(problem, machine, rates));
    }
    configs.extend(problem.skinny_configs(machine));
    if problem.is_gemv() {
        configs.extend(WORKGROUP_SIZES.map(|threads| GemmConfig {
            threads: Some(threads),
            ..GemmConfig::default()
        }));
    }
    configs
}

/// The choices that the cost model ranks first, and the first one with each other setting.
fn likeliest(problem: &Problem, machine: Machine, rates: &GemmRates) -> Vec<GemmConfig> {
    let mut choices = problem.clone().choices(machine);
    choices.sort_by(|a, b| rates.cycles(&a.1).total_cmp(&rates.cycles(&b.1)));
    let mut configs = Vec::from_iter(choices.iter().take(LIKELIEST).map(|it| it.0));
    if let Some(&first) = configs.first() {
        configs.push(GemmConfig {
            atom: Some(32),
            ..first
        });
        configs.extend([false, true].map(|is_on| GemmConfig {
            transpose_scales: Some(is_on),
            ..first
        }));
        configs.push(GemmConfig {
            ping_pong: Some(false),
            ..first
        });
    }
    configs
}

/// Narrowed tiles, clusters, and the kernel that has no producer.
fn of_producers(dtype: Scalar) -> impl Iterator<Item = GemmConfig> {
    let plain = GemmConfig::default();
    let narrowed = [96, 160, 192, 224].map(|n| GemmConfig {
        tile: Some(GemmTile {
            m: 128,
            n,
            k: USUAL_K_BYTES / dtype.bytes(),
            waves: 8,
        }),
        ..plain
    });
    let others = [
        GemmConfig {
            cluster: Some(2),
            ..plain
        },
        GemmConfig {
            tensor_copies: Some(false),
            ..plain
        },
    ];
    narrowed.into_iter().chain(others)
}

/// Tiles that are not mostly empty, each with more and fewer stages, and split where it leaves
/// compute units idle.
pub(in crate::ops) fn tile_configs(
    batch: u64,
    shape: GemmShape<u64>,
    dtype: Scalar,
    machine: Machine,
) -> Vec<GemmConfig> {
    let mut configs = Vec::new();
    for [m, n] in TILES {
        let tiles = batch * shape.m.div_ceil(m.into()) * shape.n.div_ceil(n.into());
        let is_too_large =
            u64::from(m) >= 2 * shape.m.max(16) || u64::from(n) >= 2 * shape.n.max(32);
        let is_too_small = tiles > 8 * machine.units() && u64::from(m) < shape.m.min(128);
        if is_too_large || is_too_small {
            continue;
        }
        let depths = if m * n > 64 * 64 {
            [64, USUAL_K_BYTES]
        } else {
            [USUAL_K_BYTES, 256]
        };
        let wave_counts = match m * n {
            ..=1024 => [2, 4],
            1025..=16384 => [4, 8],
            _ => [8, 16],
        };
        let is_worth_splitting = |parts: u64| {
            parts == 1
                || tiles * parts <= 4 * machine.units() && shape.k >= LEAST_SPLIT_DEPTH * parts
        };
        let splits = [1, 2, 4, 8]
            .into_iter()
            .filter(|&parts: &u32| is_worth_splitting(parts.into()));

        for (k_bytes, waves) in depths
            .into_iter()
            .flat_map(|bytes| wave_counts.map(|waves| (bytes, waves)))
        {
            let plain = GemmConfig {
                tile: Some(GemmTile {
                    m,
                    n,
                    k: k_bytes / dtype.bytes(),
                    waves,
                }),
                ..GemmConfig::default()
            };
            configs.push(plain);
            if k_bytes == USUAL_K_BYTES {
                configs.extend(splits.clone().map(|parts| GemmConfig {
                    parts: Some(parts),
                    ..plain
                }));
                configs.extend([2, 4].map(|stages| GemmConfig {
                    stages: Some(stages),
                    ..plain
                }));
            }
        }
    }
    configs
}
