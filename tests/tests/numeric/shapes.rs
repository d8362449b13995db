//! Sizes and layouts.

use crate::harness::{Case, DEVICES, FLOATS, parse};

#[test]
fn pointwise_at_any_size() {
    let graph = parse(
        "x: f16[M, N], y: f16[M, N], b: f32[N]",
        "return silu(x) * y, x + b",
    );
    for (m, n) in [
        (0, 5),
        (5, 0),
        (1, 1),
        (1, 7),
        (13, 1),
        (3, 8),
        (17, 251),
        (2, 4104),
    ] {
        Case::random(graph.clone(), &[("M", m), ("N", n)]).passes();
    }
}

#[test]
fn rows_at_any_size() {
    let lengths = [
        (0, 5),
        (3, 0),
        (1, 1),
        (70, 2),
        (5, 63),
        (9, 64),
        (3, 257),
        (2, 4096),
        (2, 5003),
        (1, 70001),
    ];
    for ((m, n), dtype) in lengths.into_iter().zip(FLOATS.into_iter().cycle()) {
        let inputs = format!("x: {dtype}[M, N], w: {dtype}[N], b: {dtype}[M]");
        for body in [
            "return softmax(x, -1), sum(x, -1) + b",
            "return layer_norm(x, w, w)",
            "return amax(x, 0)",
        ] {
            Case::random(parse(&inputs, body), &[("M", m), ("N", n)]).passes();
        }
    }
}

#[test]
fn matrix_products_at_any_size() {
    let shapes = [
        (0, 8, 8),
        (8, 0, 8),
        (5, 7, 0),
        (1, 1, 1),
        (1, 136, 256),
        (67, 1, 31),
        (131, 67, 97),
        (64, 128, 200),
        (3, 5, 2053),
    ];
    for ((m, n, k), dtype) in shapes.into_iter().zip(FLOATS.into_iter().cycle()) {
        let graph = parse(
            &format!("a: {dtype}[M, K], b: {dtype}[N, K], c: {dtype}[N]"),
            "return linear(a, b, c)",
        );
        Case::random(graph, &[("M", m), ("N", n), ("K", k)]).passes();
    }
}

#[test]
fn matrix_products_in_every_layout() {
    let layouts = [("M, K", "a"), ("K, M", "a.T")];
    for (a_shape, a) in layouts {
        for (b_shape, b) in [("K, N", "b"), ("N, K", "b.T")] {
            for (dtype, [m, n, k]) in [("f16", [72, 40, 136]), ("bf16", [33, 35, 37])] {
                let graph = parse(
                    &format!("a: {dtype}[{a_shape}], b: {dtype}[{b_shape}]"),
                    &format!("return {a} @ {b}"),
                );
                Case::random(graph, &[("M", m), ("N", n), ("K", k)]).passes();
            }
        }
    }
}

#[test]
fn matrix_products_of_views_and_batches() {
    let inputs = "x: f16[3, 10, 32], y: f16[2, 1, 32, 24], w: f16[32, 32], v: f16[32]";
    for expression in [
        "x @ w",
        "x @ y",
        "x.transpose(0, 1) @ w",
        "x @ v, v @ y, v @ v",
        "x[:, 1:, 3:20] @ w[5:22, 1:]",
        "x[..., ::2] @ w[::2, ::3]",
        "v.expand(5, 32) @ v[:, None].expand(32, 7)",
        "cat([x @ w, relu(x @ y[0])], -1)",
    ] {
        Case::random(parse(inputs, &format!("return {expression}")), &[]).passes();
    }
}

#[test]
fn views_become_strides() {
    let inputs = "x: f16[M, 6, 16], y: f32[16, M], s: bf16[]";
    for expression in [
        "x, s",
        "x.permute(2, 0, 1) + y[..., None]",
        "(x + y.T[:, None]).flatten(1)[:, 3::7] * s",
        "x[1:] - x[:-1] + x[-1]",
        "x[:, 100:], sum(x[:, 100:], 1)",
        "exp(s).expand(3, M)",
        "as_strided(exp(y).flatten(), [M, 4, 3], [3, 0, 2 * M]).flatten(1)",
        "stack([x[:, 0], y.T, x[:, -1] * 2], 1)",
        "softmax(x.transpose(0, 2), 1).reshape(-1, 4)",
        "x.reshape(M, 2, 3, 2, 2, 2, 2).permute(6, 4, 2, 0, 5, 3, 1) + 1",
    ] {
        Case::random(parse(inputs, &format!("return {expression}")), &[("M", 7)]).passes();
    }
}

#[test]
fn a_long_row_with_a_tail_on_every_device() {
    Case::random(parse("x: bf16[3, 1021]", "return softmax(x, -1)"), &[]).passes_on(&DEVICES);
}
