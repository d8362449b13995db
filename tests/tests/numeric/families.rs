//! Families as executables: their operands are the tensors that their kernels really take.

use rocke::runtime::Buffer;
use rocke::{Device, Executable, HostTensor, Sizes};

use crate::harness::{ENGINE, devices_for, parse};

/// A family, its settings, and a graph over its operands' names that computes the same, where there is one.
const CASES: &[(&str, &str, &str)] = &[
    ("gemm", "m=33 n=48 k=40 bias=true activation=relu", "return relu(a @ b.T + bias)"),
    ("gemm", "m=33 n=21 k=40 layout=tnt batch=3", "return transpose(transpose(a, 1, 2) @ b, 1, 2)"),
    ("gemm", "m=20 n=48 k=64 gated=true bias=true", "return (a @ b.T + bias) * (a @ b_twin.T)"),
    ("gemm", "m=50 n=32 k=64 batch=3 grouped=true", ""),
    ("gemm", "m=20 n=48 k=64 shuffled=true", ""),
    ("gemm", "m=20 n=48 k=128 weights=gptq4 group=32 bias=true", ""),
    ("gemm", "m=20 n=48 k=128 weights=awq group=64 batch=2", ""),
    ("gemm", "m=20 n=48 k=128 dtype=bf16 weights=mxfp4 scaled_input=true", ""),
    ("gemm", "m=20 n=96 k=128 dtype=bf16 weights=blocks scaled_input=true group=64", ""),
    (
        "conv",
        "batch=2 side=7 channels=8 filters=16 bias=true",
        "return permute(conv2d(permute(x, [0, 3, 1, 2]), permute(w, [0, 3, 1, 2]), bias, padding=1), [0, 2, 3, 1])",
    ),
    ("conv", "batch=2 side=7 channels=8 filters=16 pass=data stride=2", ""),
    ("conv", "batch=2 side=7 channels=8 filters=16 pass=weight layout=nchw", ""),
    (
        "pool",
        "batch=2 side=7 channels=3 layout=nchw stride=2",
        "return max_pool2d(x, 3, stride=2, padding=1)",
    ),
    ("moe_sort", "tokens=37", ""),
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
    ("attention", "batch=2 heads=2 queries=9 keys=20 head_size=16 packed=true lse=true sinks=true", ""),
    ("attention", "heads=2 queries=9 keys=70 head_size=16 mask=bool block=64 alibi=true", ""),
    ("attention", "batch=2 heads=2 queries=1 keys=40 head_size=16 page_size=16 splits=2", ""),
    ("attention_backward", "heads=2 kv_heads=1 queries=9 keys=20 head_size=16", ""),
    ("append_kv", "tokens=5 heads=2 head_size=16 pages=2", ""),
];

fn load(family: &str, settings: &str, device: &Device) -> Executable {
    ENGINE.family(family, settings.split(' '), device).unwrap_or_else(|error| panic!("{settings}: {error}"))
}

/// The emulator refuses any access outside a buffer, and each buffer has just its operand's size.
#[test]
fn every_family_runs_on_its_operands() {
    for family in rocke::kernels::families() {
        assert!(CASES.iter().any(|case| case.0 == family.name), "{} has no case", family.name);
    }
    for (family, settings, body) in CASES {
        for device in devices_for(settings) {
            let executable = load(family, settings, device);
            let inputs = executable.example_inputs(1).unwrap();
            let outputs = executable.run(&inputs).unwrap_or_else(|error| panic!("{settings}: {error}"));
            for (operand, output) in executable.outputs().iter().zip(&outputs) {
                let poison = HostTensor::poisoned(operand.dtype, &[]);
                let mut elements = output.bytes().chunks(poison.bytes().len());
                assert!(elements.all(|it| it != poison.bytes()), "{settings}: `{operand}` has a gap");
            }
            if body.is_empty() {
                continue;
            }
            let header: Vec<_> = executable.inputs().iter().map(ToString::to_string).collect();
            let expected = parse(&header.join(", "), body).reference(&Sizes::new(), &inputs).unwrap();
            for (expected, got) in expected.iter().zip(&outputs) {
                let check = expected.check(got);
                assert!(check.passed(), "{family} {settings}: {check}");
            }
        }
    }
}

#[test]
fn buffers_are_checked_and_may_be_unaligned() {
    let device = &devices_for("transpose")[0];
    let (transpose, stream) = (load("transpose", "rows=16 cols=64", device), device.default_stream());
    let inputs = transpose.example_inputs(0).unwrap();
    let memory: Buffer = device.alloc(8192).unwrap();
    let at = |start: usize, bytes: usize| memory.slice(start..start + bytes).unwrap();
    let refusal = |inputs: &[Buffer], outputs: &[Buffer]| {
        transpose.launch(&stream, inputs, outputs).unwrap_err().to_string()
    };
    assert!(refusal(&[at(0, 2048)], &[]).ends_with("it has 1 inputs and 1 outputs, not 1 and 0"));
    assert!(
        refusal(&[at(0, 2046)], &[at(4096, 2048)]).ends_with("`x` takes 2048 bytes, but its buffer has 2046")
    );
    assert!(refusal(&[at(0, 2048)], &[at(2032, 2048)]).ends_with("the output `out` overlaps `x`"));

    let (x, out) = (at(2, 2048), at(4102, 2048));
    x.write(inputs[0].bytes()).unwrap();
    transpose.launch(&stream, &[x], &[&out]).unwrap();
    assert_eq!(out.to_vec().unwrap(), transpose.run(&inputs).unwrap()[0].bytes());
}
