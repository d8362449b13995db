//! Attention over whole sequences, in bf16 with heads of 128.

use rocke::timing::Gpu;
use rocke_aiter::{Aiter, Attention, Problem, Variant};

use super::comparison::Comparison;
use super::{Bench, Shapes};

pub fn forward(bench: &Bench, shapes: &mut Shapes) -> anyhow::Result<()> {
    compare(bench, shapes, "attention", Aiter::attention)
}

pub fn backward(bench: &Bench, shapes: &mut Shapes) -> anyhow::Result<()> {
    compare(
        bench,
        shapes,
        "attention_backward",
        Aiter::attention_backward,
    )
}

fn compare(
    bench: &Bench,
    shapes: &mut Shapes,
    family: &str,
    variants: fn(&Aiter, &Gpu, Attention) -> anyhow::Result<Vec<Variant>>,
) -> anyhow::Result<()> {
    let Some(aiter) = bench.aiter() else {
        return Ok(());
    };
    let title = format!("On {}, as batch x heads/KV heads x length:", bench.arch());
    let mut comparison = Comparison::new(&title, "aiter");
    for least_len in [1024, 2048, 4096, 8192] {
        for is_causal in [false, true] {
            let heads = shapes.one_of(&[16, 32, 64]);
            let kv_heads = heads / shapes.one_of(&[1, 4, 8]);
            let len = shapes.size(least_len..=2 * least_len, 128);
            let batch = shapes.size(8192..=32768, 1).div_ceil(len);
            let settings = format!(
                "dtype=bf16 batch={batch} heads={heads} kv_heads={kv_heads} queries={len} keys={len} causal={is_causal}"
            );
            let problem = Attention {
                batch,
                heads,
                kv_heads,
                len,
                is_causal,
            };
            let mask = if is_causal { ", causal" } else { "" };
            comparison.row(
                &format!("{}{mask}", Problem::Attention(problem)),
                &bench.ours(family, &settings)?,
                &variants(aiter, &bench.gpu, problem)?,
            );
        }
    }
    comparison.finish();
    Ok(())
}
