//! The host's time for a graph: reading it, planning it, and one call.

use std::hint::black_box;

use criterion::Criterion;
use rocke::runtime::{Buffer, Cache, Compiler, Environment};
use rocke::{Engine, Fusion, Graph, Sizes, Target};
use rocke_fake_hip::{Config, FakeHip};

/// Feed-forward blocks, of eight nodes each.
fn blocks(nodes: usize) -> String {
    let block = "x = x + gelu(rms_norm(x, g) @ up.T + b) @ down.T\n";
    let inputs =
        "x: f16[M, 512], g: f16[512], up: f16[2048, 512], b: f16[2048], down: f16[512, 2048]";
    format!(
        "graph blocks({inputs}) {{ {} return x }}",
        block.repeat(nodes / 8)
    )
}

/// Llama-style decoder layers, of about seventy nodes each.
fn decoders(nodes: usize) -> String {
    let text = include_str!("../../docs/examples/decoder.graph");
    let (start, end) = (
        text.find("    h = ").unwrap(),
        text.find("    return").unwrap(),
    );
    format!(
        "{}{}return x }}",
        &text[..start],
        format!("{}x = y\n", &text[start..end]).repeat(nodes / 70)
    )
}

fn sizes() -> Sizes {
    Sizes::from([("M".into(), 100)])
}

fn planning(c: &mut Criterion) {
    let machine = "gfx942".parse::<Target>().unwrap().arch().into();
    let (mut group, sizes) = (c.benchmark_group("graph"), sizes());
    group.sample_size(20);
    for nodes in [1_000, 10_000] {
        let text = blocks(nodes);
        let graph = Graph::parse(&text).unwrap();
        group.bench_function(format!("parse/{nodes}"), |b| {
            b.iter(|| Graph::parse(black_box(&text)).unwrap())
        });
        group.bench_function(format!("schedule_and_plan/{nodes}"), |b| {
            b.iter(|| graph.schedule(Fusion::On).plan(&sizes, machine).unwrap())
        });
        let graph = Graph::parse(&decoders(nodes)).unwrap();
        let sizes = Sizes::from([("T".into(), 100), ("P".into(), 5), ("L".into(), 500)]);
        group.bench_function(format!("schedule_and_plan_decoders/{nodes}"), |b| {
            b.iter(|| graph.schedule(Fusion::On).plan(&sizes, machine).unwrap())
        });
    }
    let schedule = Graph::parse(&blocks(8)).unwrap().schedule(Fusion::On);
    group.bench_function("plan_new_sizes/ffn", |b| {
        b.iter(|| schedule.plan(&sizes, machine).unwrap())
    });
}

/// The HIP library here returns at once, so this is rocKE's share alone.
fn calling(c: &mut Criterion) {
    let hip = FakeHip::install(&Config {
        ignores_launches: true,
        ..Config::with(&["gfx942"])
    });
    let device = hip.driver().open(0).unwrap();
    let engine = Engine::with_cache(Cache::in_memory(Compiler::new(Environment::current())));
    let (stream, sizes) = (device.stream().unwrap(), sizes());
    let swiglu = "graph swiglu(x: f16[M, 512], y: f16[M, 512]) { return silu(x) * y }";
    for (name, text) in [("one_kernel", swiglu), ("ffn", &blocks(8))] {
        let graph = Graph::parse(text).unwrap();
        let tensors = graph.inputs().chain(graph.outputs());
        let buffers: Vec<Buffer> = tensors
            .map(|(_, ty)| device.alloc(ty.bytes(&sizes) as usize).unwrap())
            .collect();
        let (inputs, outputs) = buffers.split_at(graph.inputs().len());
        let program = engine.program(&graph, &device).unwrap();
        program.prepare(&sizes).unwrap();
        c.bench_function(&format!("graph/call/{name}"), |b| {
            b.iter(|| program.launch(&stream, &sizes, inputs, outputs).unwrap())
        });
    }
}

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    planning(&mut criterion);
    calling(&mut criterion);
    criterion.final_summary();
}
