//! Families as executables: their operands are the tensors that their kernels really take.

use rocke::arch::Access;
use rocke::runtime::Buffer;
use rocke::{Device, Executable, Sizes};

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
    for family in rocke::kernels::families() {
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
