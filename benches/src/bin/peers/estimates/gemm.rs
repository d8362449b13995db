//! Large GEMMs, and a gated MLP.

use anyhow::Context;
use rocke::timing::Resource;
use rocke::{Fusion, Graph, SizedGraph, Sizes};
use rocke_aiter::{Format, Variant};

use super::comparison::{Comparison, slowest_part};
use super::{Bench, Shapes};
use crate::report::table;

/// A GEMM's types: a name, and our family's settings.
#[derive(Clone, Copy)]
pub struct Types {
    pub name: &'static str,
    pub settings: &'static str,
}

pub const BF16: Types = Types {
    name: "bf16",
    settings: "dtype=bf16",
};
pub const FP8: Types = Types {
    name: "fp8",
    settings: "dtype=fp8 out_dtype=bf16",
};
pub const BLOCK_SCALED_FP8: Types = Types {
    name: "block-scaled fp8",
    settings: "dtype=bf16 b_dtype=fp8 weights=blocks scaled_input=true",
};
pub const MXFP4: Types = Types {
    name: "MXFP4",
    settings: "dtype=bf16 weights=mxfp4 scaled_input=true",
};

enum Peer {
    Aiter(Format),
    /// Where aiter has no strong code object: a measured rate in TFLOP/s, and whose it is.
    Published(f64, &'static str),
}

const LARGE: &[(&str, Types, Peer)] = &[
    ("gfx942", BF16, Peer::Published(700.0, "hipBLASLt")),
    (
        "gfx942",
        BLOCK_SCALED_FP8,
        Peer::Aiter(Format::BlockScaledFp8),
    ),
    ("gfx950", BF16, Peer::Aiter(Format::Bf16)),
    ("gfx950", FP8, Peer::Published(3380.0, "HipKittens")),
    (
        "gfx950",
        BLOCK_SCALED_FP8,
        Peer::Aiter(Format::BlockScaledFp8),
    ),
    ("gfx950", MXFP4, Peer::Aiter(Format::Mxfp4)),
];

pub fn large(bench: &Bench, shapes: &mut Shapes) -> anyhow::Result<()> {
    let Some(aiter) = bench.aiter() else {
        return Ok(());
    };
    // M counts tokens, and so need not be a whole number of tiles.
    let sizes = [(); 5].map(|()| [64, 256, 256].map(|unit| shapes.size(4096..=16384, unit)));
    for (processor, types, peer) in LARGE.iter().filter(|it| bench.is(it.0)) {
        let peer_name = match peer {
            Peer::Aiter(_) => "aiter",
            Peer::Published(..) => "At the published rate",
        };
        let title = format!("{} on {processor}, as MxNxK:", types.name);
        let mut comparison = Comparison::new(&title, peer_name);
        for [m, n, k] in sizes {
            let ours = bench.ours("gemm", &format!("{} m={m} n={n} k={k}", types.settings))?;
            let theirs = match *peer {
                Peer::Aiter(format) => aiter.gemms(&bench.gpu, format, m, n, k)?,
                Peer::Published(teraflops, source) => vec![Variant {
                    name: format!("{source}, {teraflops} TFLOP/s"),
                    microseconds: (2 * m * n * k) as f64 / teraflops / 1e6,
                }],
            };
            comparison.row(&format!("{m}x{n}x{k}"), &ours, &theirs);
        }
        comparison.finish();
    }
    Ok(())
}

/// Doubling K adds only trips of the main loop, so its busy share is `Δ matrix cycles / Δ cycles`.
pub fn main_loop(bench: &Bench, shapes: &mut Shapes) -> anyhow::Result<()> {
    if !bench.arch().isa().is_cdna() {
        return Ok(());
    }
    // Tiles of up to 256x256 fill whole rounds, so that no compute unit is idle.
    let (m, n) = (8192, 32 * bench.gpu.compute_units);
    let k = shapes.size(4096..=8192, 256);
    let title = format!(
        "On {}, at {m}x{n}, from K = {k} to {}:",
        bench.arch(),
        2 * k
    );
    table(
        &title,
        &["Types", "Busy in the main loop", "GHz", "Our kernel"],
    );
    let mx = bench.is("gfx950").then_some(MXFP4);
    for types in [BF16, FP8, BLOCK_SCALED_FP8].into_iter().chain(mx) {
        let at = |k| {
            let ours = bench.ours("gemm", &format!("{} m={m} n={n} k={k}", types.settings))?;
            // MXFP4 first has a small launch that transposes its exponents.
            let gemm = slowest_part(&ours).context("it has no parts")?;
            let launch = gemm.launch().context("its slowest part is no launch")?;
            anyhow::Ok((launch.clone(), gemm.name().to_owned()))
        };
        let ((short, _), (long, kernel)) = (at(k)?, at(2 * k)?);
        let [short_cycles, long_cycles] = [&short, &long].map(|it| it.seconds * it.ghz);
        let matrix_cycles = long.busy(Resource::MatrixCores) * long_cycles
            - short.busy(Resource::MatrixCores) * short_cycles;
        let percent = 100.0 * matrix_cycles / (long_cycles - short_cycles);
        println!(
            "| {} | {percent:.0}% | {:.2} | {kernel} |",
            types.name, long.ghz
        );
    }
    Ok(())
}

/// The peer takes five launches: the norm, one GEMM for the gate and the up projection, their product, the down projection
/// and the residual. Its GEMMs are aiter's best, and the other three are our kernels.
pub fn gated_mlp(bench: &Bench, shapes: &mut Shapes) -> anyhow::Result<()> {
    let Some(aiter) = bench.aiter().filter(|_| bench.is("gfx950")) else {
        return Ok(());
    };
    let hidden = shapes.size(4096..=8192, 512);
    let inner = shapes.size(5 * hidden / 2..=4 * hidden, 256);
    let graph = Graph::parse(&format!(
        "graph mlp(x: bf16[M, {hidden}], norm: bf16[{hidden}], gate: bf16[{inner}, {hidden}],
                   up: bf16[{inner}, {hidden}], down: bf16[{hidden}, {inner}]) {{
            h = rms_norm(x, norm, eps=1e-6)
            return x + (silu(h @ gate.T) * (h @ up.T)) @ down.T
        }}"
    ))?;
    let between = [32, 96, 256, 768, 2048, 6144].map(|least| shapes.size(least..=2 * least, 1));

    let title = format!("bf16 on gfx950, from {hidden} features to {inner} and back:");
    let mut comparison = Comparison::new(&title, "aiter");
    for rows in [16].into_iter().chain(between).chain([16000]) {
        let sizes = Sizes::from_iter([("M".into(), rows)]);
        let ours = bench.estimate(&SizedGraph::new(graph.schedule(Fusion::On), &sizes)?)?;
        let up = &aiter.gemms(&bench.gpu, Format::Bf16, rows, 2 * inner, hidden)?[0];
        let down = &aiter.gemms(&bench.gpu, Format::Bf16, rows, hidden, inner)?[0];
        let mut microseconds = up.microseconds + down.microseconds;
        for (family, settings) in [
            ("rms_norm", format!("cols={hidden}")),
            ("pointwise", format!("cols={inner}")),
            ("pointwise", format!("cols={hidden} activation=none op=add")),
        ] {
            let settings = format!("dtype=bf16 rows={rows} {settings}");
            microseconds += bench.ours(family, &settings)?.microseconds();
        }
        let name = format!("{}; {}", up.name, down.name);
        comparison.row(
            &format!("{rows} rows"),
            &ours,
            &[Variant { name, microseconds }],
        );
    }
    comparison.finish();
    Ok(())
}
