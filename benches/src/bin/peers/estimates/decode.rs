//! Decoding, which memory bounds. Large problems are held to the rate of DRAM, and small ones to aiter's time.

use std::ops::RangeInclusive;

use rocke::timing::Estimates;
use rocke_aiter::{Format, HEAD_DIM, Paged, Problem};

use super::comparison::{Comparison, slowest_kernel, summary};
use super::gemm::{BF16, BLOCK_SCALED_FP8, FP8, MXFP4};
use super::{Bench, Shapes};
use crate::report::table;

/// The bytes of a large problem's weights or cache.
const LARGE_BYTES: RangeInclusive<u64> = 512 << 20..=1 << 30;

/// Each format's name, its settings, and the bits of a weight.
#[rustfmt::skip]
const WEIGHTS: &[(&str, &str, u64)] = &[
    (BF16.name, BF16.settings, 16),
    (FP8.name, FP8.settings, 8),
    (BLOCK_SCALED_FP8.name, BLOCK_SCALED_FP8.settings, 8),
    (MXFP4.name, MXFP4.settings, 4),
    ("bf16 by `blocks`", "dtype=bf16 b_dtype=fp8 weights=blocks", 8),
    ("bf16 by `mxfp8`", "dtype=bf16 weights=mxfp8", 8),
    ("bf16 by `mxfp4`", "dtype=bf16 weights=mxfp4", 4),
    ("f16 by `gptq8`", "weights=gptq8", 8),
    ("f16 by `gptq4`", "weights=gptq4", 4),
    ("f16 by `awq`", "weights=awq", 4),
];

pub fn products(bench: &Bench, shapes: &mut Shapes) -> anyhow::Result<()> {
    let Some(aiter) = bench.aiter() else {
        return Ok(());
    };
    let mut streaming = Streaming::new(bench, "MxNxK");
    for (name, settings, bits) in WEIGHTS {
        let k = shapes.size(8192..=16384, 512);
        let n = (8 * shapes.size(LARGE_BYTES, 1) / bits).div_ceil(k);
        let n = n.next_multiple_of(256);
        for m in [1, shapes.size(2..=15, 1), 16] {
            let ours = bench.ours("gemm", &format!("{settings} m={m} n={n} k={k}"))?;
            streaming.row(&format!("{name}, {m}x{n}x{k}"), &ours);
        }
    }
    streaming.finish();

    let title = format!("Smaller ones on {}:", bench.arch());
    let mut comparison = Comparison::new(&title, "aiter");
    let mx = bench.is("gfx950").then_some((MXFP4, Format::Mxfp4));
    let formats = [
        (BF16, Format::Bf16),
        (BLOCK_SCALED_FP8, Format::BlockScaledFp8),
    ];
    for (types, format) in formats.into_iter().chain(mx) {
        for m in [1, shapes.size(2..=15, 1), 16] {
            let [n, k] = [(); 2].map(|()| shapes.size(2048..=12288, 256));
            comparison.row(
                &format!("{}, {m}x{n}x{k}", types.name),
                &bench.ours("gemm", &format!("{} m={m} n={n} k={k}", types.settings))?,
                &aiter.gemms(&bench.gpu, format, m, n, k)?,
            );
        }
    }
    comparison.finish();
    Ok(())
}

pub fn paged_attention(bench: &Bench, shapes: &mut Shapes) -> anyhow::Result<()> {
    let Some(aiter) = bench.aiter() else {
        return Ok(());
    };
    // Three problems with a cache of each type, and of about these bytes.
    let mut draw = |bytes: RangeInclusive<u64>| {
        [false, false, false, true, true, true].map(|is_fp8| {
            let kv_heads = shapes.one_of(&[2, 4, 8]);
            let keys = shapes.size(512..=16384, 1);
            let sequence_bytes = 2 * kv_heads * keys * HEAD_DIM * if is_fp8 { 1 } else { 2 };
            Paged {
                batch: shapes.size(bytes.clone(), 1).div_ceil(sequence_bytes),
                heads: kv_heads * shapes.one_of(&[4, 8, 16]),
                kv_heads,
                keys,
                is_fp8,
            }
        })
    };
    let ours = |it: Paged| {
        let kv_dtype = if it.is_fp8 { "fp8" } else { "bf16" };
        let settings = format!(
            "dtype=bf16 kv_dtype={kv_dtype} page_size=16 queries=1 batch={} heads={} kv_heads={} keys={}",
            it.batch, it.heads, it.kv_heads, it.keys
        );
        let name = format!("{kv_dtype}, {}", Problem::Paged(it));
        anyhow::Ok((name, bench.ours("attention", &settings)?))
    };

    let mut streaming = Streaming::new(bench, "batch x heads/KV heads x keys");
    for problem in draw(LARGE_BYTES) {
        let (name, ours) = ours(problem)?;
        streaming.row(&name, &ours);
    }
    streaming.finish();

    let title = format!("Smaller ones on {}:", bench.arch());
    let mut comparison = Comparison::new(&title, "aiter");
    for problem in draw(16 << 20..=400 << 20) {
        let (name, ours) = ours(problem)?;
        comparison.row(&name, &ours, &aiter.paged_attention(&bench.gpu, problem)?);
    }
    comparison.finish();
    Ok(())
}

/// A table of shares of the streaming bandwidth: a problem's least bytes over its time, launches included.
struct Streaming {
    bytes_per_microsecond: f64,
    shares: Vec<f64>,
}

impl Streaming {
    fn new(bench: &Bench, shape: &str) -> Self {
        let bytes_per_microsecond = 1e3 * bench.gpu.memory.dram_bytes_per_ns;
        let title = format!(
            "On {}, which streams {:.2} TB/s, as {shape}:",
            bench.arch(),
            bytes_per_microsecond / 1e6
        );
        table(
            &title,
            &[
                "Problem",
                "MB",
                "rocKE, µs",
                "Share of streaming",
                "Our kernel",
            ],
        );
        Self {
            bytes_per_microsecond,
            shares: Vec::new(),
        }
    }

    fn row(&mut self, problem: &str, ours: &Estimates) {
        let share = ours.bytes / ours.microseconds() / self.bytes_per_microsecond;
        println!(
            "| {problem} | {:.0} | {:.1} | {share:.2} | {} |",
            ours.bytes / 1e6,
            ours.microseconds(),
            slowest_kernel(ours)
        );
        self.shares.push(share);
    }

    fn finish(self) {
        println!("\nShare of streaming: {}.", summary(&self.shares));
    }
}
