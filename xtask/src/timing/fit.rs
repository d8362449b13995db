//! Fits the constants that no source gives, by Levenberg–Marquardt on their logarithms.
//!
//! ```text
//! minimise  Σ huber(ln(estimated / measured))  +  PRIOR² · Σ ln(constant / its first guess)²
//! ```
//!
//! The second sum holds a constant where the times say nothing of it.

use rayon::prelude::*;
use rocke_aiter::Aiter;
use rocke_timing::gpu::{MI300X, MI308X, MI355X};
use rocke_timing::{Gpu, Sample, Work};

use super::cases::Case;
use crate::least_squares::{huber, minimise};

/// So that no code object decides the fit, each gives at most this many rows.
const MOST_ROWS: usize = 48;
/// Errors past this count by their size, and not by its square.
const HUBER: f64 = 0.06;
const PRIOR: f64 = 0.15;
/// The step of a finite difference. It is large, as the model has small jumps.
const PROBE: f64 = 0.08;
const ITERATIONS: usize = 8;

/// Its name, its place, and a first guess from physics.
type Constant = (&'static str, fn(&mut Gpu) -> &mut f64, f64);

macro_rules! constants {
    ($($($field:ident).+ = $guess:literal,)*) => {
        &[$((stringify!($($field).+), |gpu| &mut gpu.$($field).+, $guess)),*]
    };
}

/// Each GPU, and what is fitted for it. The later ones take their other constants from the first's table.
#[rustfmt::skip]
const FITTED: [(&Gpu, &[Constant]); 3] = [
    (&MI355X, constants![
        memory.atomic_bytes_per_ns = 200.0,
        memory.llc_bytes_per_ns = 10000.0,
        memory.dram_bytes_per_ns = 6200.0,
        memory.dram_latency_ns = 315.0,
        memory.queueing_ns = 200.0,
        memory.drift_ns = 300.0,
        dispatcher.launch_ns = 1500.0,
        dispatcher.turnover_ns = 500.0,
        dispatcher.fetch_ns = 10.0,
        power.voltage_exponent = 1.3,
        power.responsiveness = 0.7,
        power.matrix_nj = 0.7,
        power.valu_nj = 0.15,
        power.lds_nj = 0.3,
        power.l2_pj = 8.0,
        power.fabric_pj = 40.0,
    ]),
    (&MI308X, constants![
        simd.exclusive_delay = 12.0,
        memory.atomic_bytes_per_ns = 200.0,
        memory.dram_bytes_per_ns = 2800.0,
        dispatcher.launch_ns = 1500.0,
        dispatcher.fetch_ns = 10.0,
        power.peak_ghz = 1.4,
    ]),
    (&MI300X, constants![
        power.watts = 550.0,
        power.integer_matrix_factor = 0.7,
    ]),
];

struct Row<'a> {
    case: &'a Case,
    sample: Sample,
}

pub fn run(aiter: &Aiter, cases: &[Case], cross_validates: bool) -> anyhow::Result<()> {
    for (gpu, constants) in FITTED {
        let mut own = Vec::from_iter(cases.iter().filter(|it| it.gpu.name == gpu.name));
        own.sort_by_key(|it| &it.object);
        let thinned = own
            .chunk_by(|a, b| a.object == b.object)
            .flat_map(|rows| rows.iter().step_by(rows.len().div_ceil(MOST_ROWS)));
        let rows: Vec<Row> = Vec::from_iter(thinned)
            .into_par_iter()
            .map(|&case| {
                Ok(Row {
                    case,
                    sample: case.sample(aiter)?,
                })
            })
            .collect::<anyhow::Result<_>>()?;
        if rows.is_empty() {
            continue;
        }
        let rows = Vec::from_iter(&rows);
        println!(
            "\n{}, as it is: {}",
            gpu.name,
            super::errors(&ratios(&rows, gpu))
        );
        if cross_validates {
            // The table has seen both halves, so these fits start from the first guesses.
            let mut guessed = *gpu;
            for (_, constant, guess) in constants {
                *constant(&mut guessed) = *guess;
            }
            let on_the_rest = |bit: bool| {
                let (taken, rest): (Vec<&Row>, _) =
                    rows.iter().partition(|it| it.case.hash_bit(1) == bit);
                ratios(&rest, &fit(&taken, &guessed, constants))
            };
            println!(
                "cross-validated: {}",
                super::errors(&[false, true].map(on_the_rest).concat())
            );
        } else {
            let mut fitted = fit(&rows, gpu, constants);
            println!("fitted: {}", super::errors(&ratios(&rows, &fitted)));
            for (name, constant, _) in constants {
                println!("  {name}: {:.3}", constant(&mut fitted));
            }
        }
    }
    Ok(())
}

fn ratios(rows: &[&Row], gpu: &Gpu) -> Vec<f64> {
    rows.par_iter()
        .map(|row| row.sample.seconds(gpu) * 1e6 / row.case.microseconds)
        .collect()
}

/// An MI300X runs a large bf16 GEMM at about 700 TFLOP/s and 1.2 GHz, so that must draw its whole power. The traffic is that of a
/// 256x256x64 tile.
fn published_gemm_residual(gpu: &Gpu) -> f64 {
    const FLOPS: f64 = 700e12;
    const GHZ: f64 = 1.2;
    const FLOPS_PER_MATRIX_CYCLE: f64 = 512.0;
    let (steps, tile_bytes) = (FLOPS / (2.0 * 256.0 * 256.0 * 64.0), 65536.0);
    let second = Work {
        matrix_cycles: FLOPS / FLOPS_PER_MATRIX_CYCLE,
        // It is written once and read twice, at 128 bytes a cycle.
        lds_cycles: steps * 3.0 * tile_bytes / 128.0,
        l2_bytes: steps * tile_bytes,
        llc_bytes: steps * tile_bytes / 5.0,
        ..Work::default()
    };
    (gpu.power.watts(&second, GHZ, 1e9, 1e9) / gpu.power.watts).ln()
}

fn fit(rows: &[&Row], table: &Gpu, constants: &[Constant]) -> Gpu {
    let gpu_at = |logs: &[f64]| {
        let mut gpu = *table;
        for ((_, constant, guess), log) in constants.iter().zip(logs) {
            *constant(&mut gpu) = guess * log.exp();
        }
        gpu
    };
    // Each is scaled so that its square is its loss.
    let residuals = |logs: &[f64]| {
        let gpu = gpu_at(logs);
        let errors = ratios(rows, &gpu)
            .into_iter()
            .map(|ratio| huber(ratio.ln(), HUBER));
        let published = (gpu.name == MI300X.name).then(|| published_gemm_residual(&gpu));
        Vec::from_iter(
            errors
                .chain(published)
                .chain(logs.iter().map(|log| PRIOR * log)),
        )
    };

    // It starts from the table, so a second run goes on from the first.
    let in_table = |(_, constant, guess): &Constant| (*constant(&mut table.clone()) / guess).ln();
    let logs = constants.iter().map(in_table).collect();
    gpu_at(&minimise(logs, PROBE, ITERATIONS, residuals))
}
