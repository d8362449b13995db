//! Values that other stacks have got wrong.

use rocke::kernels::{BinaryOp, UnaryOp};
use rocke::{Fusion, HostTensor, Scalar};

use crate::harness::{Case, DEVICES, ENGINE, FLOATS, devices_for, parse};

const NAN: f64 = f64::NAN;
const INFINITY: f64 = f64::INFINITY;
const EDGES: [f64; 16] = [
    0.0, -0.0, 1.0, -1.0, 0.5, 2.5, -3.0, 1e-7, -1e-4, 30.0, -30.0, 200.0, -60000.0, INFINITY,
    -INFINITY, NAN,
];

fn tensor(dtype: Scalar, shape: &[u64], values: &[f64]) -> HostTensor {
    HostTensor::from_values(dtype, shape, values.iter().copied()).unwrap()
}

/// The values of every output, one after another, on each device.
fn results(inputs: &str, body: &str, tensors: &[HostTensor]) -> Vec<Vec<f64>> {
    let graph = parse(inputs, body);
    let run = |device| {
        ENGINE
            .program(&graph, device)
            .and_then(|it| it.run(tensors))
            .unwrap_or_else(|e| panic!("{e}"))
    };
    DEVICES
        .iter()
        .map(|device| run(device).iter().flat_map(HostTensor::values).collect())
        .collect()
}

#[test]
fn nan_survives_max_min_relu_and_clamp() {
    let orders = [
        1.0, NAN, 2.0, NAN, 1.0, 2.0, 1.0, 2.0, NAN, 2.0, NAN, 1.0, NAN, 2.0, 1.0, 2.0, 1.0, NAN,
    ];
    let body = "return amax(x, 1), amin(x, 1), sum(relu(x), 1), sum(clamp(x, 0, 1), 1), sum(maximum(1, x), 1)";
    for values in results(
        "x: f32[6, 3]",
        body,
        &[tensor(Scalar::F32, &[6, 3], &orders)],
    ) {
        assert!(
            values.len() == 30 && values.iter().all(|value| value.is_nan()),
            "{values:?}"
        );
    }
}

#[test]
fn a_nan_anywhere_in_a_long_row_reaches_its_maximum_and_no_other() {
    for (dtype, nan) in FLOATS.into_iter().zip([NAN, -NAN, -NAN]) {
        let x = HostTensor::from_fn(dtype, &[9, 1500], |at| {
            if at % 1687 == 0 {
                nan
            } else {
                (at % 13) as f64 - 20.0
            }
        });
        Case::given(
            parse(
                &format!("x: {dtype}[9, 1500]"),
                "return amax(x, 1), amin(x, 1)",
            ),
            vec![x],
        )
        .passes();
    }
}

#[test]
fn a_sum_crosses_the_whole_wave_whatever_its_size() {
    let x = HostTensor::from_fn(Scalar::F32, &[64], |at| at as f64 + 1.0);
    for values in results("x: f32[64]", "return sum(x)", &[x]) {
        assert_eq!(values, [2080.0]);
    }
}

#[test]
fn a_tile_that_does_not_divide_among_the_threads_is_fully_loaded() {
    let ones = [112, 64].map(|rows| HostTensor::from_fn(Scalar::Bf16, &[rows, 64], |_| 1.0));
    for values in results("a: bf16[112, 64], b: bf16[64, 64]", "return a @ b.T", &ones) {
        assert_eq!(values, [64.0; 112 * 64]);
    }
}

#[test]
fn a_whole_quotient_stays_whole() {
    // In f32, 41 times its reciprocal is below 1.
    let x = tensor(Scalar::F16, &[8], &[41.0; 8]);
    for quotient in [
        "floor(x / 41)",
        "-ceil(-x / amax(x))",
        "cast(x / 41, i8)",
        "x / 41 == 1",
    ] {
        for values in results(
            "x: f16[8]",
            &format!("return {quotient}"),
            std::slice::from_ref(&x),
        ) {
            assert_eq!(values, [1.0; 8], "{quotient}");
        }
    }
}

#[test]
fn functions_at_their_edges() {
    let unary = UnaryOp::ALL
        .iter()
        .map(|op| format!("{0}={0}(x)", op.name()));
    let binary = BinaryOp::ALL
        .iter()
        .map(|op| format!("{0}={0}(x[:, None], x)", op.name()));
    let calls: Vec<_> = unary
        .chain(binary)
        .chain(["x.to(i8)".into(), "x.to(bool)".into()])
        .collect();
    for dtype in [Scalar::F16, Scalar::F32] {
        let graph = parse(
            &format!("x: {dtype}[16]"),
            &format!("return {}", calls.join(", ")),
        );
        Case::given(graph, vec![tensor(dtype, &[16], &EDGES)]).run(
            &ENGINE,
            Fusion::On,
            devices_for(dtype.name()),
        );
    }
}

#[test]
fn extreme_and_masked_rows() {
    let rows = [
        [60000.0, -60000.0, 59990.0],
        [-INFINITY, 0.0, -INFINITY],
        [-INFINITY; 3],
        [INFINITY, 0.0, 1.0],
        [7.0; 3],
    ];
    let graph = parse(
        "x: f16[5, 3]",
        "return softmax(x, 1), log_softmax(x, 1), logsumexp(x, 1), rms_norm(x), layer_norm(x)",
    );
    Case::given(
        graph,
        vec![tensor(Scalar::F16, &[5, 3], rows.as_flattened())],
    )
    .run(&ENGINE, Fusion::On, devices_for("rows"));
}

#[test]
fn a_large_mean_does_not_swamp_the_variance() {
    let x = HostTensor::from_fn(Scalar::F32, &[2, 1000], |at| 3000.0 + (at * 7 % 11) as f64);
    Case::given(
        parse("x: f32[2, 1000]", "return layer_norm(x), var(x, 1)"),
        vec![x],
    )
    .passes();
}

#[test]
fn a_nan_in_one_row_or_column_of_a_product_stays_there() {
    let poisoned = |rows, nan_at| {
        HostTensor::from_fn(Scalar::F16, &[rows, 21], |at| {
            if at == nan_at { NAN } else { 0.5 }
        })
    };
    Case::given(
        parse("a: f16[5, 21], b: f16[9, 21]", "return a @ b.T"),
        vec![poisoned(5, 21), poisoned(9, 63)],
    )
    .passes();
}

#[test]
fn zero_less_zero_is_positive() {
    let x = HostTensor::from_fn(Scalar::F32, &[3], |at| [0.0, -0.0, 2.0][at]);
    Case::given(
        parse("x: f32[3]", "return 1 / (0 - x), 2 / (-x + 0)"),
        vec![x],
    )
    .passes();
}
