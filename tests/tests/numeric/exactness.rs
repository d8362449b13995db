//! Fusion may only make a result more exact than eager PyTorch's. Each value here is worked out by hand.

use rocke::{Fusion, HostTensor, Sizes};

use crate::harness::{ENGINE, devices_for, parse};

const NAN: f64 = f64::NAN;

/// An input's elements, by their position.
type Values<'a> = &'a dyn Fn(usize) -> f64;

/// Every output's values, one after another, for each device and with fusion on and off.
fn runs(inputs: &str, body: &str, sizes: &[(&str, u64)], values: &[Values<'_>]) -> Vec<Vec<f64>> {
    let graph = parse(inputs, body);
    let sizes: Sizes = crate::harness::sizes(sizes);
    let tensors = graph.inputs().zip(values);
    let tensors: Vec<_> = tensors
        .map(|((_, ty), value)| HostTensor::from_fn(ty.dtype, &ty.concrete_shape(&sizes), value))
        .collect();
    // What is printed must mean the same.
    let printed = rocke::Graph::parse(&graph.to_string()).unwrap();
    let mut runs = Vec::new();
    for device in devices_for(body) {
        for schedule in [graph.schedule(Fusion::On), printed.schedule(Fusion::Off)] {
            let outputs = ENGINE
                .program_with(schedule, device, None)
                .and_then(|it| it.run_with(&sizes, &tensors));
            let outputs =
                outputs.unwrap_or_else(|error| panic!("{error}\n{graph}on {}", device.name()));
            runs.push(outputs.iter().flat_map(HostTensor::values).collect());
        }
    }
    runs
}

/// The results must be `expected`, over and over, within this share of each.
#[track_caller]
fn gives(inputs: &str, body: &str, values: &[Values<'_>], expected: &[f64], within: f64) {
    for got in runs(inputs, body, &[], values) {
        assert!(
            !got.is_empty() && got.len().is_multiple_of(expected.len()),
            "{body}: {got:?}"
        );
        for (at, (&got, &expected)) in got.iter().zip(expected.iter().cycle()).enumerate() {
            let is_right =
                got == expected || (expected.is_finite() && (got / expected - 1.0).abs() <= within);
            assert!(
                is_right,
                "{inputs}: {body}\nhas {got:e} for {expected:e} at {at}"
            );
        }
    }
}

/// Values between -2 and 2, in no order.
fn scattered(at: usize) -> f64 {
    (at as f64 * 12.9898).sin() * 2.0
}

#[test]
fn a_standard_deviation_is_not_stored_as_a_variance() {
    let root = (4.0f64 / 3.0).sqrt();
    for (dtype, size) in [
        ("f16", 300.0),
        ("f16", 1e-4),
        ("f16", 40000.0),
        ("bf16", 1e-25),
        ("f32", 1e25),
    ] {
        let x = |at| if at % 2 == 0 { size } else { -size };
        gives(
            &format!("x: {dtype}[5, 4]"),
            "return x.std(1).mean()",
            &[&x],
            &[size * root],
            0.01,
        );
    }
}

#[test]
fn a_product_is_not_rounded_before_its_bias() {
    let mut softmax = [1.0 / (15.0 + 1f64.exp()); 16];
    softmax[0] *= 1f64.exp();
    let weights = |at| if at == 0 { 1.125 } else { 1.0 };
    for (inputs, layer) in [
        (
            "x: bf16[2, 64], w: bf16[16, 64], b: bf16[16]",
            "linear(x, w, b)",
        ),
        (
            "x: bf16[64], w: bf16[16, 64], b: bf16[16]",
            "linear(x, w, b)",
        ),
        (
            "x: bf16[2, 64, 1, 1], w: bf16[16, 64, 1, 1], b: bf16[16]",
            "conv2d(x, w, b).flatten(1)",
        ),
    ] {
        gives(
            inputs,
            &format!("return softmax({layer}, -1)"),
            &[&|_| 8.0, &weights, &|_| -512.0],
            &softmax,
            0.01,
        );
    }
    // The product alone, 102400, is past the end of f16.
    let inputs = "x: f16[2, 64], w: f16[16, 64], b: f16[16]";
    gives(
        inputs,
        "return amax(linear(x, w, b), 1)",
        &[&|_| 40.0, &|_| 40.0, &|_| -51200.0],
        &[51200.0],
        0.0,
    );
}

#[test]
fn a_value_is_never_above_its_own_maximum() {
    for dtype in ["f16", "bf16", "f32"] {
        for body in [
            "y = x * 0.7\n return sqrt(y.amax(1, keepdim=true) - y).sum(0)",
            "return sqrt(x * 0.7 + -(0.7 * x).amin(0)).sum(1)",
            "y = exp(x @ w * 0.1)\n return y.amax(1), sqrt(y.amax(1, keepdim=true) - y).sum(0)",
            "y = (x @ w) * 0.7\n return relu(y), sqrt(y.amax(0) - y)",
            "y = silu(x / x.sum(0))\n return sqrt(y.float().amax(1, keepdim=true) - y).sum(0).half()",
        ] {
            let inputs = format!("x: {dtype}[64, 100], w: {dtype}[100, 8]");
            for got in runs(&inputs, body, &[], &[&scattered, &scattered]) {
                assert!(got.iter().all(|value| value.is_finite()), "{dtype}: {body}");
            }
        }
    }
}

#[test]
fn a_sum_that_is_written_twice_is_added_up_once() {
    // The second would share a kernel with an f16 tensor, and so have other partial sums.
    let body = "a = x.sum(1)\n z = x.sum(0)\n return (y + z).sum(1) * 0 + (a - x.sum(1))";
    gives(
        "x: f32[64, 1000], y: f16[64, 1000]",
        body,
        &[&scattered, &scattered],
        &[0.0],
        0.0,
    );
}

#[test]
fn every_reader_sees_an_overflow() {
    let (inputs, large) = ("a: f16[1], b: f16[1]", &|_| 40000.0);
    for guarded in [
        "where(abs(y) == inf, 0, y)",
        "minimum(1 / y, 1)",
        "where(y * 0.5 > 60000, 0, 1).half()",
    ] {
        gives(
            inputs,
            &format!("y = a + b\n return y, {guarded}"),
            &[large, large],
            &[f64::INFINITY, 0.0],
            0.0,
        );
    }
    // With one reader it need not overflow at all.
    gives(
        inputs,
        "return (a + b) * 0.5",
        &[&|_| 30000.0, &|_| 30000.0],
        &[30000.0],
        0.0,
    );
}

#[test]
fn the_mean_of_equal_values_is_that_value() {
    gives("x: f32[41]", "return mean(x)", &[&|_| 1.0], &[1.0], 0.0);
    gives(
        "x: f32[47, 20]",
        "return mean(x, 0)",
        &[&|_| 3.0],
        &[3.0],
        0.0,
    );
    gives(
        "x: f16[41]",
        "return floor(mean(x))",
        &[&|_| 1.0],
        &[1.0],
        0.0,
    );
    gives(
        "x: bf16[2, 55]",
        "return mean(x, 1) == 7",
        &[&|_| 7.0],
        &[1.0],
        0.0,
    );
    // These sums are past 2^24, and so are rounded.
    gives(
        "x: f16[50257]",
        "return floor(mean(x))",
        &[&|_| 1001.0],
        &[1001.0],
        0.0,
    );
    gives(
        "x: f16[30011]",
        "return amax(abs(x - mean(x)))",
        &[&|_| 2047.0],
        &[0.0],
        0.0,
    );
}

#[test]
fn equal_values_have_no_deviation() {
    for (ty, value) in [
        ("f32[2, 1000]", 123456.7),
        ("f32[3, 41]", -9.87e11),
        ("f16[1, 30011]", 2047.0),
        ("bf16[2, 41]", 1e9),
    ] {
        let body = "return layer_norm(x), var(x, 1), std(x, 1), layer_norm(x * 0.7)";
        gives(&format!("x: {ty}"), body, &[&|_| value], &[0.0], 0.0);
    }
    // Here the square of one ulp is past the end of f32.
    for value in [-1e30, 1e27, 3e33] {
        gives(
            "x: f32[2, 41]",
            "return layer_norm(x), std(x, 1)",
            &[&|_| value],
            &[0.0],
            0.0,
        );
    }
}

#[test]
fn a_variance_is_exact_far_from_zero() {
    const STEPS: [f64; 7] = [0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 7.0];
    let squares = 104.0 - 22.0 * 22.0 / 7.0;
    for (offset, repeats) in [(1e7, 1), (-1.6e7, 1), (3e6, 300)] {
        let inputs = format!("x: f32[{}]", 7 * repeats);
        let variance = squares * f64::from(repeats) / f64::from(7 * repeats - 1);
        gives(
            &inputs,
            "return var(x), std(x) ** 2",
            &[&|at| offset + STEPS[at % 7]],
            &[variance],
            1e-6,
        );
    }
    gives(
        "x: f32[3]",
        "return var(x)",
        &[&|at| at as f64],
        &[1.0],
        0.0,
    );
}

#[test]
fn a_quotient_survives_where_its_reciprocal_would_not() {
    let body = "return x / x.amax(1, keepdim=true)";
    for (dtype, least) in [
        ("bf16", 2f64.powi(-130)),
        ("bf16", 2f64.powi(126)),
        ("f32", 2f64.powi(-140)),
    ] {
        gives(
            &format!("x: {dtype}[2, 16]"),
            body,
            &[&|at| least * (1 + at % 2) as f64],
            &[0.5, 1.0],
            0.0,
        );
    }
    gives(
        "x: bf16[16]",
        "return x / 2 ** -130.0",
        &[&|_| 2f64.powi(-129)],
        &[2.0],
        0.0,
    );
}

#[test]
fn an_exact_result_stays_exact() {
    for body in [
        "x / amax(x) - 1",
        "log(x / 41)",
        "sqrt(1 - x / amax(x) * 1)",
        "(x.float() / 41 - 1).half()",
    ] {
        gives(
            "x: f16[16]",
            &format!("return {body}"),
            &[&|_| 41.0],
            &[0.0],
            0.0,
        );
    }
    gives(
        "x: f32[2], y: f32[2]",
        "return x ** 4, x ** y",
        &[&|_| 3.0, &|_| 4.0],
        &[81.0],
        0.0,
    );
    for dtype in ["f16", "bf16"] {
        for body in [
            "return floor(exp2(x).float())",
            "return sqrt(exp2(x) - 8) + 8",
        ] {
            gives(&format!("x: {dtype}[2]"), body, &[&|_| 3.0], &[8.0], 0.0);
        }
    }
    // An exact product that lies halfway between two bf16 values.
    let halfway = |_| 1.0 + 3.0 / 256.0;
    gives(
        "e: f32[2], x: f32[2]",
        "return (exp2(e) * x).bfloat16()",
        &[&|_| 1.0, &halfway],
        &[2.03125],
        0.0,
    );
}

#[test]
fn a_subnormal_result_is_not_flushed() {
    for dtype in ["bf16", "f32"] {
        for body in [
            "log(exp(x))",
            "log(sigmoid(x))",
            "log(silu(x) / x)",
            "log(exp2(x * 1.4375))",
        ] {
            gives(
                &format!("x: {dtype}[8]"),
                &format!("return {body}"),
                &[&|_| -88.0],
                &[-88.0],
                0.01,
            );
        }
        let x = |at| [0.0, -88.0][at];
        gives(
            &format!("x: {dtype}[2]"),
            "return log(softmax(x, 0))",
            &[&x],
            &[0.0, -88.0],
            0.01,
        );
    }
}

#[test]
fn huge_scores_keep_their_rows_count() {
    for (dtype, keys, query, mask) in [
        ("f16", 64, 0.0, -1e9),
        ("bf16", 37, 0.0, f64::from(f32::MIN)),
        ("f16", 100, 2000.0, 0.0),
    ] {
        let inputs = format!(
            "q: {dtype}[1, 1, 1, 16], k: {dtype}[1, 1, {keys}, 16], v: {dtype}[1, 1, {keys}, 16], mask: f32[{keys}]"
        );
        let mask_argument = if mask == 0.0 { "" } else { ", mask=mask" };
        let body = format!(
            "out, lse = attention(q, k, v, return_lse=true{mask_argument})
             dq, dk, dv = attention_backward(q, k, v, out, lse, q * 0 + 1{mask_argument})
             return dv"
        );
        gives(
            &inputs,
            &body,
            &[&|_| query, &|_| 1000.0, &|_| 1.0, &|_| mask],
            &[1.0 / f64::from(keys)],
            0.01,
        );
    }
    // Rows this long are split, into parts of which the last is shorter.
    let inputs =
        "q: f16[1, 1, 1, 16], k: f16[1, 1, 800, 16], v: f16[1, 1, 800, 16], mask: f32[800]";
    let values = |at| f64::from(at / 16 >= 700);
    gives(
        inputs,
        "return attention(q, k, v, mask)",
        &[&|_| 0.0, &|_| 0.0, &values, &|_| -1e9],
        &[0.125],
        0.001,
    );
}

#[test]
fn keys_that_a_window_hides_are_not_read() {
    for (length, page, window, queries) in [
        (100, 16, 40, 1),
        (150, 64, 20, 3),
        (1100, 16, 601, 1),
        (200, 32, 33, 70),
    ] {
        let pages = usize::div_ceil(length, page);
        let hidden = length + 1 - queries - window;
        let cache = |at| if at / 16 < hidden { NAN } else { 3.0 };
        let table = |at| {
            if (at + 1) * page <= hidden {
                -1.0
            } else {
                at as f64
            }
        };
        let inputs = format!(
            "q: f16[1, 2, {queries}, 16], cache: f16[{pages}, 1, {page}, 16], table: i32[1, {pages}], lengths: i32[1]"
        );
        let body = format!(
            "keys = cache.reshape(1, 1, -1, 16)[:, :, :{length}]
             paged = attention(q, cache, cache, causal=true, window={window}, key_lengths=lengths, page_table=table)
             dense = attention(q, keys, keys, causal=true, window={window})
             return paged, dense, attention(q, keys, keys, q[0, 0, 0, 0], causal=true, window={window})"
        );
        gives(
            &inputs,
            &body,
            &[&|_| 0.5, &cache, &table, &|_| length as f64],
            &[3.0],
            0.001,
        );
    }
}

#[test]
fn a_gptq_zero_point_wraps() {
    // Each word has the weight 2 in every field. A stored zero point is one less than it means.
    for (bits, word, zeros, expected) in [
        (4, 0x2222_2222, -1, &[64.0][..]),
        (8, 0x0202_0202, -1, &[64.0]),
        (4, 0x2222_2222, 0x0f0f_0f0f, &[64.0, 32.0]),
    ] {
        let inputs = format!(
            "x: f16[1, 32], w: i32[{bits}, 8], scales: f16[1, 8], zeros: i32[1, {}]",
            bits / 4
        );
        let body =
            format!("return quantized_matmul(x, w, scales, zeros, format='gptq{bits}', group=32)");
        gives(
            &inputs,
            &body,
            &[&|_| 1.0, &|_| word.into(), &|_| 1.0, &|_| zeros.into()],
            expected,
            0.0,
        );
    }
}

#[test]
fn where_as_a_method_picks_from_its_receiver() {
    let bit = |bit: usize| move |at: usize| (at >> bit & 1) as f64;
    let picked = [0.0, 0.0, 0.0, 1.0, 1.0, 1.0, 0.0, 1.0];
    for body in [
        "a.where(c, b)",
        "a.float().where(c, other=b)",
        "a.where(other=b, condition=c)",
        "torch.where(c, a, b)",
    ] {
        gives(
            "a: bool[8], c: bool[8], b: bool[8]",
            &format!("return {body}"),
            &[&bit(0), &bit(1), &bit(2)],
            &picked,
            0.0,
        );
    }
}

#[test]
fn as_strided_counts_in_storage() {
    for (view, expected) in [
        ("x[::2]", [0.0, 2.0, 1.0, 3.0]),
        ("x.view(4, 3)[1:, 2]", [5.0, 7.0, 6.0, 8.0]),
        ("x.view(4, 3).T", [0.0, 2.0, 1.0, 3.0]),
        ("x[::2].float()", [0.0, 2.0, 1.0, 3.0]),
        ("x[::2].contiguous()", [0.0, 4.0, 2.0, 6.0]),
        ("(x.view(4, 3).T * 1).flatten()", [0.0, 6.0, 3.0, 9.0]),
        ("(x.view(4, 3) * 1)[:, 1]", [1.0, 3.0, 2.0, 4.0]),
        ("x.view(4, 3).T.flatten()", [0.0, 6.0, 3.0, 9.0]),
    ] {
        gives(
            "x: f32[12]",
            &format!("return {view}.as_strided([2, 2], [1, 2])"),
            &[&|at| at as f64],
            &expected,
            0.0,
        );
    }
}

#[test]
fn as_strided_refuses_storage_whose_order_is_pytorchs_choice() {
    let error =
        rocke::Graph::parse("graph g(x: f32[4, 3]) { return (x.T * 2).as_strided([2], [1]) }")
            .unwrap_err();
    assert!(
        error.to_string().contains("call `flatten` first"),
        "{error}"
    );
}

#[test]
fn a_slice_of_one_element_is_clamped_like_any_other() {
    for (body, by_length) in [
        ("x[-1:]", [&[][..], &[1.0], &[3.0]]),
        ("x[1:2].sum() + x[:1].sum()", [&[0.0], &[1.0], &[3.0]]),
        ("x - x[-1:]", [&[], &[0.0], &[-2.0, -1.0, 0.0]]),
        ("cat([x[2:3], x[:1] * 2])", [&[], &[2.0], &[3.0, 2.0]]),
    ] {
        for (length, expected) in [0, 1, 3].into_iter().zip(by_length) {
            for got in runs(
                "x: f32[N]",
                &format!("return {body}"),
                &[("N", length)],
                &[&|at| at as f64 + 1.0],
            ) {
                assert_eq!(got, expected, "{body} of {length}");
            }
        }
    }
    let body = "last = x[:, -1:]\n return last.squeeze(1), last.reshape(2, -1), last.expand(2, 2, 2)[:, 1]";
    for got in runs("x: f32[2, N, 2]", body, &[("N", 3)], &[&|at| at as f64]) {
        assert_eq!(got, [4.0, 5.0, 10.0, 11.0].repeat(3));
    }
}
