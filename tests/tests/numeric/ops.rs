//! Every operation, in every type.

use rocke::kernels::{BinaryOp, ReduceOp, UnaryOp};
use rocke::{Graph, Scalar};

use crate::harness::{Case, DEVICES, FLOATS, parse};

/// One graph for each float type, which returns every expression.
fn in_each_float(inputs: &str, expressions: &[impl AsRef<str>], sizes: &[(&str, u64)]) {
    let body = format!(
        "return {}",
        expressions
            .iter()
            .map(AsRef::as_ref)
            .collect::<Vec<_>>()
            .join(", ")
    );
    for dtype in FLOATS {
        Case::random(
            parse(&inputs.replace("T[", &format!("{dtype}[")), &body),
            sizes,
        )
        .passes();
    }
}

#[test]
fn the_feed_forward_example_on_every_device() {
    let example = include_str!("../../../docs/examples/ffn.graph")
        .replace("2048", "192")
        .replace("512", "128");
    Case::random(Graph::parse(&example).unwrap(), &[("M", 37)]).passes_on(&DEVICES);
}

#[test]
fn unary_functions() {
    let needs_positive = ["sqrt", "rsqrt", "log", "log2", "log1p"];
    let call = |op: &UnaryOp| {
        format!(
            "{}({})",
            op.name(),
            if needs_positive.contains(&op.name()) {
                "p"
            } else {
                "x"
            }
        )
    };
    in_each_float(
        "x: T[211], p: T[211]",
        &UnaryOp::ALL.iter().map(call).collect::<Vec<_>>(),
        &[],
    );
}

#[test]
fn binary_functions() {
    let call = |op: &BinaryOp| {
        format!(
            "{}({}, y)",
            op.name(),
            if *op == BinaryOp::Pow { "p" } else { "x" }
        )
    };
    let mut expressions: Vec<_> = BinaryOp::ALL.iter().map(call).collect();
    expressions.extend(
        [
            "x ** 2",
            "x ** 3",
            "x ** 4",
            "p ** -0.5",
            "2 ** x",
            "x == x",
            "x / M",
        ]
        .map(String::from),
    );
    in_each_float(
        "x: T[M, 24], p: T[M, 1], y: T[24]",
        &expressions,
        &[("M", 9)],
    );
}

#[test]
fn choices_and_logic() {
    let expressions = [
        "where(m, x, y)",
        "masked_fill(x, x > y, -inf)",
        "clamp(x, -0.3, 0.7)",
        "leaky_relu(x, 0.2)",
        "(x > 0) & m | ~(y < 0.5)",
        "logical_or(x * m, logical_not(m))",
        "sum(m, 0)",
        "amax(m & (x > 2), 1)",
    ];
    in_each_float(
        "x: T[7, 40], y: T[7, 40], m: bool[7, 40]",
        &expressions,
        &[],
    );
}

#[test]
fn casts_between_all_types() {
    let types = [
        Scalar::F32,
        Scalar::F16,
        Scalar::Bf16,
        Scalar::Bool,
        Scalar::I8,
        Scalar::I16,
    ];
    let casts: Vec<_> = types.iter().map(|to| format!("cast(x, {to})")).collect();
    for (from, length) in types.into_iter().zip([64, 67].into_iter().cycle()) {
        let body = format!(
            "return {}, x.bfloat16().float(), x * 0.25",
            casts.join(", ")
        );
        Case::random(parse(&format!("x: {from}[{length}]"), &body), &[]).passes();
    }
}

#[test]
fn reductions_over_any_axes() {
    let folds = ReduceOp::ALL
        .iter()
        .filter(|&&op| op != ReduceOp::Prod)
        .map(|op| op.name());
    for (dims, dtype) in ["-1", "0", "1", "(0, 2)", "(1, 2)", "none"]
        .into_iter()
        .zip(FLOATS.into_iter().cycle())
    {
        let calls = folds
            .clone()
            .chain(["var", "logsumexp"])
            .map(|name| format!("{name}(x, {dims})"));
        let body = format!(
            "return {}, mean(x, {dims}, keepdim=true), prod(p, {dims})",
            calls.collect::<Vec<_>>().join(", ")
        );
        Case::random(
            parse(
                &format!("x: {dtype}[5, 6, 24], p: {dtype}[5, 6, 24]"),
                &body,
            ),
            &[],
        )
        .passes();
    }
}

#[test]
fn softmax_and_norms() {
    let inputs = "x: T[3, 5, 72], r: T[3, 5, 72], w: T[72], b: T[72], g: f32[5, 72]";
    for expressions in [
        &["softmax(x * 0.125, -1)", "log_softmax(r, 1)"],
        &["x + r", "rms_norm(x + r, w, eps=1e-6)"],
        &["gelu(layer_norm(x, w, b))", "layer_norm(r, g)"],
    ] {
        in_each_float(inputs, expressions, &[]);
    }
}

#[test]
fn matrix_products_with_epilogues() {
    let inputs = "x: T[M, 40], w: T[56, 40], v: T[56, 40], b: T[56], r: f32[M, 56], s: T[M, 1]";
    for expressions in [
        &["silu(linear(x, w)) * linear(x, v, b)"][..],
        &["relu(x @ w.T * s) + r", "(x @ v.T).T > 0"],
    ] {
        in_each_float(inputs, expressions, &[("M", 19)]);
    }
}

#[test]
fn a_decoder_layer() {
    let inputs =
        "x: f16[T, 64], g: f16[64], qkv: f16[192, 64], o: f16[64, 64], up: f16[256, 64], down: f16[64, 128],
        cosine: f16[T, 16], sine: f16[T, 16], mask: bool[T, T]";
    let body = "
        q, k, v = linear(rms_norm(x, g), qkv).view(T, 12, 16).transpose(0, 1).chunk(3)
        q = q * cosine + cat([-q[..., 8:], q[..., :8]], -1) * sine
        k = k * cosine + cat([-k[..., 8:], k[..., :8]], -1) * sine
        p = softmax(masked_fill(q @ k.mT / 4, mask, -30), -1)
        x = x + linear((p @ v).transpose(0, 1).flatten(1), o)
        gate, value = linear(rms_norm(x, g), up).chunk(2, -1)
        return x + linear(silu(gate) * value, down)";
    for dtype in ["f32", "bf16"] {
        Case::random(parse(&inputs.replace("f16", dtype), body), &[("T", 13)]).passes();
    }
}
