//! Causal prefill and paged decoding on a real GPU, one JSON line for each case. `peers/torch_attention.py` times
//! PyTorch's default back end and its FlashAttention-2 on the same.
//!
//! Arguments replace the standard cases. Each is `prefill` or `decode`, then batch, heads, heads of keys, length and
//! head size: `prefill:4x32x32x4096x128`. `ROCKE_TEST_DEVICE` picks the device; an emulator only checks the results.

use anyhow::{Context, Result, bail, ensure};
use rocke::bench::{Stopwatch, Workload};
use rocke::{Device, Engine, Graph, HostTensor, Scalar, Sizes};
use rocke_benches::repeated;
use serde_json::json;

const STANDARD_CASES: [&str; 4] = [
    "prefill:4x32x32x4096x128",
    "prefill:1x32x8x4096x128",
    "decode:16x32x8x32768x128",
    "decode:1x32x8x131072x128",
];

const PREFILL: &str =
    "graph prefill(q: bf16[B, H, Q, D], k: bf16[B, G, L, D], v: bf16[B, G, L, D]) {
    return attention(q, k, v, causal=true)
}";
const DECODE: &str = "graph decode(q: bf16[B, H, Q, D], k: bf16[P, G, 16, D], v: bf16[P, G, 16, D],
                                   lengths: i32[B], table: i32[B, W]) {
    return attention(q, k, v, key_lengths=lengths, page_table=table)
}";

fn sizes(graph: &Graph, values: &[(&str, u64)]) -> Sizes {
    let is_used = |name: &str| {
        graph
            .inputs()
            .any(|(_, ty)| ty.shape.iter().any(|size| size.name() == Some(name)))
    };
    values
        .iter()
        .filter(|(name, _)| is_used(name))
        .map(|&(name, value)| (name.to_owned(), value))
        .collect()
}

fn integers(shape: &[u64], values: impl Iterator<Item = u64>) -> Result<HostTensor> {
    Ok(HostTensor::from_values(
        Scalar::I32,
        shape,
        values.map(|value| value as f64).collect::<Vec<_>>(),
    )?)
}

/// The reference would take hours at these sizes. So the inputs repeat a small random pattern, and the last rows of
/// the result are checked as a problem of their own.
fn run(
    case: &str,
    engine: &Engine,
    device: &Device,
    clock: Option<&(Stopwatch, f64)>,
) -> Result<()> {
    /// Pages in the cache's pattern.
    const PERIOD: u64 = 61;
    let (name, numbers) = case
        .split_once(':')
        .context("write a case as in prefill:4x32x32x4096x128")?;
    let shape = numbers
        .split('x')
        .map(str::parse)
        .collect::<Result<Vec<u64>, _>>()?;
    let ("prefill" | "decode", &[batch, heads, kv_heads @ (1..), length @ (1..), head_size]) =
        (name, &shape[..])
    else {
        bail!("write prefill or decode, and five sizes");
    };
    let is_paged = name == "decode";
    let (graph, width) = (
        Graph::parse(if is_paged { DECODE } else { PREFILL })?,
        length.div_ceil(16),
    );
    let (queries, group) = if is_paged {
        (1, heads / kv_heads)
    } else {
        (length, 1)
    };
    let sized = |batch, heads, kv_heads, queries, pages| {
        let varying = [
            ("B", batch),
            ("H", heads),
            ("G", kv_heads),
            ("Q", queries),
            ("P", pages),
        ];
        sizes(
            &graph,
            &[
                &varying[..],
                &[("L", length), ("D", head_size), ("W", width)],
            ]
            .concat(),
        )
    };
    let whole = sized(batch, heads, kv_heads, queries, batch * width);

    let mut pattern = graph.random_inputs(&sized(1, group, 1, queries, PERIOD), 1, |_| None)?;
    let mut sample = pattern.clone();
    let rows = queries.min(8);
    let tail =
        |bytes: &[u8]| bytes[bytes.len() - (2 * group * rows * head_size) as usize..].to_vec();
    let as_rows = |bytes| HostTensor::from_bytes(Scalar::Bf16, &[1, group, rows, head_size], bytes);
    sample[0] = as_rows(tail(pattern[0].bytes()))?;
    if is_paged {
        let mut table: Vec<_> = (0..batch * width).collect();
        fastrand::Rng::with_seed(1).shuffle(&mut table);
        let last_head = table[table.len() - width as usize..]
            .iter()
            .map(|page| ((page + 1) * kv_heads - 1) % PERIOD);
        pattern[3] = integers(&[1], [length].into_iter())?;
        (sample[3], sample[4]) = (pattern[3].clone(), integers(&[1, width], last_head)?);
        pattern[4] = integers(&[batch, width], table.into_iter())?;
    }

    let program = engine.program(&graph, device)?;
    let inputs = graph
        .inputs()
        .zip(&pattern)
        .map(|((_, ty), tensor)| repeated(device, tensor, ty.bytes(&whole)));
    let inputs = inputs.collect::<Result<Vec<_>>>()?;
    let out = repeated(
        device,
        &HostTensor::poisoned(Scalar::Bf16, &[1 << 16]),
        inputs[0].len() as u64,
    )?;
    let workload = Workload {
        program: &program,
        sizes: whole.clone(),
        inputs,
        outputs: vec![out.clone()],
    };
    workload.launch(&device.default_stream())?;
    let expected = graph.reference(&sized(1, group, 1, rows, PERIOD), &sample)?;
    let check = expected[0].check(&as_rows(tail(&out.to_vec()?))?);
    ensure!(check.passed() && check.is_conclusive(), "{check}");

    let Some((stopwatch, copy_rate)) = clock else {
        println!(
            "{}",
            json!({ "case": name, "shape": shape, "checked": true })
        );
        return Ok(());
    };
    let (timing, plan) = (
        stopwatch.time(|stream| workload.launch(stream))?,
        program.prepare(&whole)?,
    );
    let tenths = |value: f64| (value * 10.0).round() / 10.0;
    let flops = 4 * batch * heads * queries * length * head_size / if is_paged { 1 } else { 2 };
    let report = json!({
        "case": name, "shape": shape, "kernel": plan.steps[0].spec.name(), "launches": plan.steps.len(),
        "us": tenths(timing.median.as_secs_f64() * 1e6), "tflops": tenths(timing.rate(flops) / 1e12),
        "percent_of_copy": tenths(100.0 * timing.rate(workload.bytes()) / copy_rate),
    });
    println!("{report}");
    Ok(())
}

fn main() -> Result<()> {
    let asked: Vec<_> = std::env::args().skip(1).collect();
    let Ok(device) = Device::open(std::env::var("ROCKE_TEST_DEVICE").ok().as_deref()) else {
        eprintln!("gpu_attention: skipped, as this machine has no GPU that rocKE knows");
        return Ok(());
    };
    let (engine, mut clock) = (Engine::new(), None);
    if device.emulator().is_none() {
        let stopwatch = Stopwatch::new(&device)?;
        let copy_rate = stopwatch.copy_bandwidth()?;
        println!(
            "{}",
            json!({ "device": device.product(), "copy_gb_s": (copy_rate / 1e9).round() })
        );
        clock = Some((stopwatch, copy_rate));
    }
    let cases = if asked.is_empty() {
        STANDARD_CASES.map(String::from).to_vec()
    } else {
        asked
    };
    cases
        .iter()
        .try_for_each(|case| run(case, &engine, &device, clock.as_ref()).context(case.clone()))
}
