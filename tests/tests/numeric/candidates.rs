//! The tuner reaches every operator: each has candidates, and those give what its default does.

use rocke::kernels::Machine;
use rocke::tune::Trial;
use rocke::{Fusion, SizedGraph, Sizes};

use crate::harness::{ENGINE, devices_for, parse};

/// The candidates that are run for each operator, evenly spread over its list.
const TRIED: usize = 5;

/// `name` is the first word of the problem of the graph's last operator.
fn candidates_agree(name: &str, graph: &SizedGraph) {
    for device in devices_for(&graph.schedule.graph().to_string()) {
        let machine = Machine {
            arch: device.arch(),
            compute_units: device.compute_units(),
        };
        let operator = graph.operators(machine).unwrap().pop().unwrap();
        let problem = operator.tuning_key().problem;
        assert!(problem.starts_with(&format!("{name} ")), "{problem}");

        let candidates = operator.candidates(machine);
        assert!(
            candidates.len() > 1 && candidates[0].0.is_default(),
            "{problem}"
        );
        let trial = Trial::new(&ENGINE, device, &*operator).unwrap();
        for (tuning, _) in candidates[1..]
            .iter()
            .rev()
            .step_by(candidates.len().div_ceil(TRIED))
        {
            let context = format!("`{tuning}` for {problem} on {}", device.name());
            let mismatch = trial
                .check(tuning)
                .unwrap_or_else(|error| panic!("{context}: {error}"));
            assert_eq!(mismatch, None, "{context}");
        }
    }
}

macro_rules! families {
    ($($test:ident: $name:literal, $family:literal, $settings:literal;)*) => {$(
        #[test]
        fn $test() {
            candidates_agree($name, &SizedGraph::family($family, $settings.split(' ')).unwrap());
        }
    )*};
}

families! {
    prefill: "attention", "attention", "batch=1 heads=2 kv_heads=1 queries=150 keys=170 head_size=64 causal=true";
    varlen: "attention", "attention", "batch=2 heads=1 kv_heads=1 queries=70 keys=70 head_size=32 packed=true dtype=bf16";
    paged_decoding: "attention", "attention", "batch=2 heads=4 kv_heads=1 queries=1 keys=600 head_size=64 page_size=16";
    backward: "attention_backward", "attention_backward", "batch=1 heads=1 kv_heads=1 queries=70 keys=90 head_size=64";
    append_kv: "append_kv", "append_kv", "tokens=5 pages=4";
    convolution: "conv", "conv", "batch=1 channels=32 filters=48 side=9";
    pooling: "conv", "pool", "batch=1 channels=16 side=9";
    quantised: "gemm", "gemm", "weights=gptq4 m=40 n=64 k=512";
    quantised_row: "gemm", "gemm", "weights=gptq4 m=1 n=64 k=512 dtype=bf16";
    backward_with_alibi: "attention_backward", "attention_backward", "batch=1 heads=2 kv_heads=1 queries=70 keys=150 head_size=64 alibi=true";
    grouped: "gemm", "gemm", "grouped=true batch=3 m=70 n=64 k=128";
    pointwise: "pointwise", "pointwise", "rows=9 cols=1001";
    gather: "gather", "gather", "rows=9 cols=64";
    cumsum: "cumsum", "cumsum", "rows=2 cols=20000 dtype=f32";
    top_k: "top_k", "top_k", "rows=2 cols=20000 k=3";
    moe_sort: "moe_sort", "moe_sort", "tokens=300";
}

#[test]
fn horizontally_fused_products() {
    let graph = parse(
        "x: f16[70, 128], a: f16[128, 128], b: f16[64, 128]",
        "return x @ a.T, x @ b.T",
    );
    let graph = SizedGraph::new(graph.schedule(Fusion::On), &Sizes::new()).unwrap();
    assert_eq!(graph.schedule.regions().len(), 1);
    candidates_agree("gemm", &graph);
}

#[test]
fn blocks_that_do_not_suit_attention_are_refused() {
    let machine = rocke::arch::validate_arch(Some("gfx942"))
        .unwrap()
        .arch()
        .into();
    let graph = SizedGraph::family("attention", ["head_size=256"]).unwrap();
    let attention = graph.operators(machine).unwrap().remove(0);
    for (tuning, cause) in [
        ("block_n=48", "`block_n` must be a power of two"),
        ("block_m=128 waves=1", "16 or 32 rows, not 128"),
        ("block_m=512", "a power of two of waves up to"),
        ("waves=0", "a power of two of waves up to"),
        ("block_n=128", "bytes of LDS"),
        ("stages=0", "`stages` must be from 1 to 4"),
        ("waves_per_simd=9", "`waves_per_simd` must be from 1 to 8"),
        ("splits=0", "from 1 to 1024 splits"),
        ("splits=many", "`splits=many` is not valid"),
    ] {
        let error = attention
            .dispatch_tuned(machine, &tuning.parse().unwrap())
            .unwrap_err();
        assert!(error.to_string().contains(cause), "{tuning}: {error}");
    }
}
