//! What dispatch chooses, beside the best of the candidates that `rocke tune` tries.

use anyhow::Context;
use rocke::kernels::Machine;
use rocke::tune::{self, Outcome};

use super::{Bench, Shapes};
use crate::report::table;

/// A default counts as good if its time is at most this many times the best.
const NEAR: f64 = 1.05;

pub fn beside_best(bench: &Bench, shapes: &mut Shapes) -> anyhow::Result<()> {
    if !bench.arch().isa().is_cdna() {
        return Ok(());
    }
    let (engine, device) = (bench.engine, &bench.device);
    let machine = Machine {
        arch: bench.arch(),
        compute_units: device.compute_units(),
    };
    #[rustfmt::skip]
    table(
        &format!("On {}:", bench.arch()),
        &["Problem", "Candidates", "Default, µs", "Best, µs", "Default / best", "The best"],
    );
    let mut ratios = Vec::new();
    for (family, settings) in problems(shapes) {
        for operator in bench.family(family, &settings)?.operators(machine)? {
            let candidates = tune::shortlist(engine, device, &*operator, |_| false)?;
            let mut times = Vec::new();
            for tuning in &candidates {
                let outcome = tune::estimate(engine, device, &*operator, tuning)?.outcome;
                if let Outcome::Microseconds(microseconds) = outcome {
                    times.push((tuning, microseconds));
                }
            }
            let default = times.iter().find(|it| it.0.is_default());
            let default =
                default.with_context(|| format!("{family} {settings} has no estimate"))?;
            let best = times
                .iter()
                .fold(default, |a, b| if b.1 < a.1 { b } else { a });
            let ratio = default.1 / best.1;
            println!(
                "| {family} {settings} | {} | {:.1} | {:.1} | {ratio:.2} | {} |",
                times.len(),
                default.1,
                best.1,
                best.0
            );
            ratios.push(ratio);
        }
    }
    println!(
        "\nThe default is within {:.0}% of the best on {} of {} shapes.",
        100.0 * (NEAR - 1.0),
        ratios.iter().filter(|&&it| it <= NEAR).count(),
        ratios.len()
    );
    Ok(())
}

/// Twenty problems: GEMMs from one row to thousands, convolution, attention and row kernels.
fn problems(shapes: &mut Shapes) -> Vec<(&'static str, String)> {
    let mut problems = Vec::new();
    for least_m in [1, 4, 16, 48, 128, 256, 512, 1024, 2048, 4096] {
        let m = shapes.size(least_m..=3 * least_m, 1);
        let [n, k] = [(); 2].map(|()| shapes.size(1024..=12288, 128));
        problems.push(("gemm", format!("dtype=bf16 m={m} n={n} k={k}")));
    }
    let (batch, side) = (shapes.size(8..=64, 1), shapes.size(14..=56, 1));
    let [channels, filters] = [(); 2].map(|()| shapes.size(64..=512, 64));
    let settings = format!("batch={batch} side={side} channels={channels} filters={filters}");
    problems.push(("conv", settings));
    for causal in [false, true] {
        let (batch, len) = (shapes.size(1..=4, 1), shapes.size(1024..=8192, 64));
        let sizes = format!("batch={batch} queries={len} keys={len} causal={causal}");
        problems.push(("attention", format!("dtype=bf16 {sizes}")));
    }
    for _ in 0..2 {
        let (batch, keys) = (shapes.size(2..=128, 1), shapes.size(1024..=8192, 1));
        let sizes = format!("batch={batch} kv_heads=8 queries=1 keys={keys} page_size=16");
        problems.push(("attention", format!("dtype=bf16 {sizes}")));
    }
    for family in ["softmax", "rms_norm", "layer_norm", "reduce", "pointwise"] {
        let (rows, cols) = (shapes.size(64..=32768, 1), shapes.size(1024..=16384, 128));
        problems.push((family, format!("dtype=bf16 rows={rows} cols={cols}")));
    }
    problems
}
