//! Families as executables: their operands are the tensors that their kernels really take.

use rocke::arch::Access;
use rocke::bench::Workload;
use rocke::runtime::Buffer;
use rocke::{Device, Executable, Fusion, Graph, Operand, Program, SizedGraph, Sizes};

use crate::harness::{ENGINE, devices_for, parse};

/// A family, its settings, and a graph over its operands' names that computes the same.
const CASES: &[(&str, &str, &str)] = &[
    ("gemm", "m=33 n=48 k=40 bias=true activation=relu", "return relu(a @ b.T + bias)"),
    ("gemm", "m=33 n=21 k=40 layout=tnt batch=3", "return transpose(transpose(a, 1, 2) @ b, 1, 2)"),
    ("gemm", "m=20 n=48 k=64 gated=true bias=true", "return (a @ b.T + bias) * (a @ b_twin.T)"),
    ("gemm", "m=50 n=32 k=64 batch=3 grouped=true", "return grouped_mm(a, transpose(b, 1, 2), group_ends)"),
    ("gemm", "m=20 n=48 k=64 shuffled=true", "return shuffled_matmul(a, b)"),
    ("gemm", "m=20 n=48 k=128 weights=gptq4 group=32 bias=true", "return quantized_matmul(a, b, b_scales, b_zeros, format=\"gptq4\", group=32) + bias"),
    ("gemm", "m=20 n=48 k=128 weights=awq group=64 batch=2", "first = quantized_matmul(a[0], b[0], b_scales[0], b_zeros[0], format=\"awq\", group=64)
        second = quantized_matmul(a[1], b[1], b_scales[1], b_zeros[1], format=\"awq\", group=64)
        return cat([first[None], second[None]])"),
    ("gemm", "m=20 n=48 k=128 dtype=bf16 weights=mxfp4 scaled_input=true", "return quantized_matmul(a, b, b_scales, input_scales=a_scales, format=\"mxfp4\")"),
    ("gemm", "m=20 n=96 k=128 dtype=bf16 weights=blocks scaled_input=true group=64", "return quantized_matmul(a, b, b_scales, input_scales=a_scales, format=\"blocks\", group=64)"),
    (
        "conv",
        "batch=2 side=7 channels=8 filters=16 bias=true",
        "return permute(conv2d(permute(x, [0, 3, 1, 2]), permute(w, [0, 3, 1, 2]), bias, padding=1), [0, 2, 3, 1])",
    ),
    ("conv", "batch=2 side=7 channels=8 filters=16 pass=data stride=2", "grad_x = conv2d_input([2, 8, 7, 7], permute(w, [0, 3, 1, 2]), permute(grad_out, [0, 3, 1, 2]), stride=2, padding=1)
        return permute(grad_x, [0, 2, 3, 1])"),
    ("conv", "batch=2 side=7 channels=8 filters=16 pass=weight layout=nchw", "return conv2d_weight(x, [16, 8, 3, 3], grad_out, padding=1)"),
    (
        "pool",
        "batch=2 side=7 channels=3 layout=nchw stride=2",
        "return max_pool2d(x, 3, stride=2, padding=1)",
    ),
    ("moe_sort", "tokens=37", "ends, tokens, experts, places = moe_sort(chosen, 8)\nreturn ends, tokens, experts, places"),
    ("pointwise", "rows=5 cols=24 broadcast=true", "return silu(x) * y"),
    ("reduce", "rows=5 cols=24", "return sum(x, dim=-1)"),
    ("softmax", "rows=5 cols=24", "return softmax(x, dim=-1)"),
    ("rms_norm", "rows=5 cols=24", "return rms_norm(x, weight, eps=1e-5)"),
    ("layer_norm", "rows=5 cols=24", "return layer_norm(x, weight, bias, eps=1e-5)"),
    ("transpose", "rows=5 cols=24", "return x.T"),
    ("gather", "rows=5 cols=24 choices=9", "return index_select(table, 0, indices)"),
    ("cumsum", "rows=5 cols=24", "return cumsum(x, dim=-1)"),
    ("top_k", "rows=5 cols=24 k=3", "values, indices = topk(x, 3)\nreturn values, indices"),
    ("attention", "heads=2 kv_heads=1 queries=9 keys=20 head_size=16", "return attention(q, k, v)"),
    ("attention", "batch=2 heads=2 queries=9 keys=20 head_size=16 packed=true lse=true sinks=true", "out, lse = attention(q, k, v, sinks=sinks, query_offsets=query_offsets, key_offsets=key_offsets, return_lse=true)
        return out, lse"),
    ("attention", "heads=2 queries=9 keys=70 head_size=16 mask=bool block=64 alibi=true", "return attention(q, k, v, mask, slopes=slopes, block_mask=block_mask, block_size=64)"),
    ("attention", "batch=2 heads=2 queries=1 keys=40 head_size=16 page_size=16 splits=2", "return attention(q, k, v, key_lengths=key_lengths, page_table=page_table)"),
    ("attention_backward", "heads=2 kv_heads=1 queries=9 keys=20 head_size=16", "dq, dk, dv = attention_backward(q, k, v, out, lse, grad_out)\nreturn dq, dk, dv"),
    ("append_kv", "tokens=5 heads=2 head_size=16 pages=2", "k_cache, v_cache = append_kv(k_cache, v_cache, k, v, slots)\nreturn k_cache, v_cache"),
];

fn load(family: &str, settings: &str, device: &Device) -> Executable {
    ENGINE
        .family(family, settings.split(' '), device)
        .unwrap_or_else(|error| panic!("{settings}: {error}"))
}

/// The emulator refuses any access outside a buffer, and each buffer has just its operand's size.
#[test]
fn every_family_computes_its_graph_on_its_operands() {
    for family in rocke::fusion::families() {
        assert!(
            CASES.iter().any(|case| case.0 == family.name),
            "{} has no case",
            family.name
        );
    }
    for (family, settings, body) in CASES {
        for device in devices_for(settings) {
            let executable = load(family, settings, device);
            let inputs = executable.example_inputs(1).unwrap();
            let outputs = executable
                .run(&inputs)
                .unwrap_or_else(|error| panic!("{settings}: {error}"));
            let updated = executable
                .outputs()
                .iter()
                .filter(|operand| operand.access == Access::ReadWrite);
            let header: Vec<_> = executable
                .inputs()
                .iter()
                .chain(updated)
                .map(ToString::to_string)
                .collect();
            let graph = parse(&header.join(", "), body);
            let expected = graph
                .reference_on(device.arch(), &Sizes::new(), &inputs)
                .unwrap();
            assert_eq!(expected.len(), outputs.len(), "{family} {settings}");
            for (expected, got) in expected.iter().zip(&outputs) {
                let check = expected.check(got);
                assert!(
                    check.passed() && check.is_conclusive(),
                    "{family} {settings}: {check}"
                );
            }
        }
    }
}

#[test]
fn buffers_are_checked_and_may_be_unaligned() {
    let device = &devices_for("transpose")[0];
    let (transpose, stream) = (
        load("transpose", "rows=16 cols=64", device),
        device.default_stream(),
    );
    let inputs = transpose.example_inputs(0).unwrap();
    let memory: Buffer = device.alloc(8192).unwrap();
    let at = |start: usize, bytes: usize| memory.slice(start..start + bytes).unwrap();
    let refusal = |inputs: &[Buffer], outputs: &[Buffer]| {
        transpose
            .launch(&stream, inputs, outputs)
            .unwrap_err()
            .to_string()
    };
    assert!(refusal(&[at(0, 2048)], &[]).ends_with("it has 1 inputs and 1 outputs, not 1 and 0"));
    assert!(
        refusal(&[at(0, 2046)], &[at(4096, 2048)])
            .ends_with("`x` takes 2048 bytes, but its buffer has 2046")
    );
    assert!(refusal(&[at(0, 2048)], &[at(2032, 2048)]).ends_with("the output `out` overlaps `x`"));

    let (x, out) = (at(2, 2048), at(4102, 2048));
    x.write(inputs[0].bytes()).unwrap();
    transpose.launch(&stream, &[x], &[&out]).unwrap();
    assert_eq!(
        out.to_vec().unwrap(),
        transpose.run(&inputs).unwrap()[0].bytes()
    );
}

/// Settings that need more of the graph's operations than their plainest forms.
const COMBINATIONS: &[(&str, &str, &[&str])] = &[
    (
        "gemm",
        "m=20 n=32 k=128",
        &[
            "b_dtype=bf16 gated=true",
            "dtype=f32 b_dtype=f16 layout=tnt",
            "dtype=i8 b_dtype=f16",
            "out_dtype=f32 gated=true bias=true activation=silu",
            "out_dtype=f8e4m3 bias=true",
            "dtype=f32 grouped=true batch=3 layout=tnt",
            "shuffled=true batch=2 layout=ttt out_dtype=bf16",
            "shuffled=true batch=3 grouped=true dtype=f8e4m3 bias=true",
            "weights=gptq8 group=32 batch=3 grouped=true layout=tnt",
            "weights=awq group=64 dtype=f32",
            "weights=mxfp8 shuffled=true batch=2",
            "weights=mxfp4 scaled_input=true batch=2",
            "weights=blocks group=32 scaled_input=true shuffled=true batch=3 grouped=true",
        ],
    ),
    (
        "attention",
        "batch=2 heads=2 queries=9 keys=70 head_size=16",
        &[
            "packed=true mask=f16 block=64",
            "page_size=16 mask=bool window=30",
            "page_size=32 packed=true kv_dtype=f8e4m3 causal=true window=5 soft_cap=2",
        ],
    ),
    (
        "attention_backward",
        "batch=2 heads=1 queries=9 keys=70 head_size=16",
        &[
            "packed=true mask=bool causal=true",
            "mask=f32 alibi=true sinks=true",
        ],
    ),
    (
        "conv",
        "batch=2 side=7 channels=8 filters=16 bias=true",
        &[
            "pass=weight groups=2",
            "pass=data activation=relu layout=nchw",
        ],
    ),
    (
        "pool",
        "batch=1 side=7 channels=3",
        &["op=avg dilation=2 padding=2"],
    ),
    (
        "pointwise",
        "rows=3 cols=24",
        &["op=lt", "dtype=i8 activation=none op=add"],
    ),
    ("softmax", "rows=3 cols=24", &["dtype=f8e4m3"]),
    ("cumsum", "rows=3 cols=24", &["dtype=i16"]),
];

fn combinations() -> impl Iterator<Item = (String, SizedGraph)> {
    COMBINATIONS.iter().flat_map(|(family, sizes, cases)| {
        cases.iter().map(move |case| {
            let name = format!("{family} {case}");
            let graph = SizedGraph::family(family, sizes.split(' ').chain(case.split(' ')));
            let graph = graph.unwrap_or_else(|error| panic!("{name}: {error}"));
            (name, graph)
        })
    })
}

#[test]
fn settings_combine() {
    for (name, graph) in combinations() {
        for device in devices_for(&name) {
            let program = ENGINE.program_of(&graph, device, None).unwrap();
            let inputs = program.at(&graph.sizes).unwrap().example_inputs(1).unwrap();
            let verdict = program.run_and_check(&graph.sizes, &inputs);
            let verdict = verdict.unwrap_or_else(|error| panic!("{name}: {error}"));
            assert_eq!(verdict.require(), Ok(()), "{name}");
        }
    }
}

#[test]
fn a_printed_graph_reads_back_with_the_same_plan() {
    let machine = devices_for("gemm")[0].arch().into();
    for (name, graph) in combinations() {
        let printed = Graph::parse(&graph.schedule.graph().to_string()).unwrap();
        let plan = printed.schedule(Fusion::On).plan(&graph.sizes, machine);
        assert_eq!(plan.unwrap(), graph.plan(machine, false).unwrap(), "{name}");
    }
}

#[test]
fn a_gemm_is_one_kernel_however_its_tensors_are_stored() {
    for (name, graph) in combinations().filter(|(name, _)| name.starts_with("gemm")) {
        assert_eq!(graph.schedule.regions().len(), 1, "{name}");
    }
}

#[test]
fn caches_are_outputs_that_are_updated_in_place() {
    let device = &devices_for("append_kv")[0];
    let append = load("append_kv", "tokens=5 heads=2 head_size=16 pages=2", device);
    let names = |operands: &[Operand]| Vec::from_iter(operands.iter().map(|it| it.name.clone()));
    assert_eq!(names(append.inputs()), ["k", "v", "slots"]);
    assert_eq!(names(append.outputs()), ["k_cache", "v_cache"]);
    assert!(
        append
            .outputs()
            .iter()
            .all(|it| it.access == Access::ReadWrite)
    );
    assert!(append.updates().is_empty());
}

#[test]
fn a_benchmark_gives_each_cache_one_buffer() {
    let device = &devices_for("append_kv")[0];
    let settings = ["tokens=5", "heads=2", "head_size=16", "pages=2"];
    let graph = SizedGraph::family("append_kv", settings).unwrap();
    let workload = |program| {
        let inputs = Program::at(program, &graph.sizes)
            .unwrap()
            .example_inputs(0)
            .unwrap();
        let workload = Workload::new(program, graph.sizes.clone(), &inputs).unwrap();
        workload.launch(&device.default_stream()).unwrap();
        let expected = program.run(&inputs).unwrap();
        assert_eq!(workload.outputs[0].to_vec().unwrap(), expected[0].bytes());
        workload
    };
    let family = ENGINE.program_of(&graph, device, None).unwrap();
    let plain = ENGINE.program(graph.schedule.graph(), device).unwrap();
    assert_eq!(workload(&family).inputs.len(), 3);
    let Workload {
        inputs, outputs, ..
    } = workload(&plain);
    assert_eq!(inputs[3].address(), outputs[0].address());
}

#[test]
fn examples_have_full_sequences_and_even_groups() {
    let example = |family, settings: &str, input| {
        let graph = SizedGraph::family(family, settings.split(' ')).unwrap();
        Vec::from_iter(graph.family.unwrap().example(input).unwrap().values())
    };
    let ends = example("gemm", "grouped=true batch=3 m=10", "group_ends");
    assert_eq!(ends, [4.0, 7.0, 10.0]);
    let offsets = example("attention", "batch=2 keys=7 packed=true", "key_offsets");
    assert_eq!(offsets, [0.0, 7.0, 14.0]);
    let lengths = example("attention", "batch=2 keys=40 page_size=16", "key_lengths");
    assert_eq!(lengths, [40.0, 40.0]);
}

#[test]
fn only_what_is_touched_counts_as_moved_or_multiplied() {
    for (family, settings, bytes, flops) in [
        ("gather", "rows=4 cols=8 choices=1000", 2 * 64 + 16, 0),
        (
            "append_kv",
            "tokens=2 heads=1 head_size=8 kv_dtype=f8e4m3",
            2 * (32 + 16) + 8,
            0,
        ),
        (
            "attention",
            "batch=2 heads=1 queries=1 keys=20 head_size=8 page_size=16",
            2 * 32 + 2 * 1024 + 8 + 16,
            2 * 2 * (2 * 20 * 8),
        ),
        (
            "attention",
            "batch=3 heads=1 queries=4 keys=4 head_size=8 packed=true",
            4 * 192 + 2 * 16,
            2 * 2 * (3 * 4 * 4 * 8),
        ),
    ] {
        let SizedGraph {
            schedule, sizes, ..
        } = SizedGraph::family(family, settings.split(' ')).unwrap();
        assert_eq!(
            schedule.total_bytes_moved(&sizes),
            bytes,
            "{family} {settings}"
        );
        assert_eq!(
            schedule.total_matrix_flops(&sizes),
            flops,
            "{family} {settings}"
        );
    }
}
