//! The reference, and what its tolerances let through.

use rocke_fusion::{Check, Expected, Graph, HostTensor, Scalar, Sizes};

use crate::{FFN, graph};

const FLOATS: [Scalar; 3] = [Scalar::F16, Scalar::Bf16, Scalar::F32];

fn random(graph: &Graph, sizes: &Sizes) -> Vec<HostTensor> {
    graph.random_inputs(sizes, 0, |_| None).unwrap()
}

fn expected(graph: &Graph, inputs: &[HostTensor]) -> Expected {
    graph.reference(&Sizes::new(), inputs).unwrap().remove(0)
}

/// Checks `values`, rounded to the type of the graph's first output.
fn check(graph: &Graph, inputs: &[HostTensor], values: impl IntoIterator<Item = f64>) -> Check {
    let (_, ty) = graph.outputs().next().unwrap();
    let shape = ty.concrete_shape(&graph.sizes_of(Sizes::new(), inputs).unwrap());
    expected(graph, inputs).check(&HostTensor::from_values(ty.dtype, &shape, values).unwrap())
}

/// The tensor with 32 columns set to zero.
fn without_a_tile(tensor: &HostTensor) -> HostTensor {
    let columns = *tensor.shape().last().unwrap() as usize;
    let values = tensor
        .values()
        .enumerate()
        .map(|(at, value)| if at % columns < 32 { 0.0 } else { value });
    HostTensor::from_values(tensor.dtype(), tensor.shape(), values).unwrap()
}

#[test]
fn the_reference_gives_known_values() {
    let x = [HostTensor::from_values(Scalar::F32, &[2, 2], [1, 2, 3, 5]).unwrap()];
    for (expression, values) in [
        ("x @ x", &[7.0, 12.0, 18.0, 31.0][..]),
        ("x.T[:, 1] - x[0]", &[2.0, 3.0]),
        (
            "cat([x, prod(x, 1, true)], 1)",
            &[1.0, 2.0, 2.0, 3.0, 5.0, 15.0],
        ),
        ("var(x, 0)", &[2.0, 4.5]),
        ("softmax(x, 0)", &[0.119203, 0.047426, 0.880797, 0.952574]),
        ("logsumexp(x, 1)", &[2.313262, 5.126928]),
        (
            "rms_norm(x, x[0], eps=0)",
            &[0.632456, 2.529822, 0.727607, 2.425356],
        ),
        ("layer_norm(x, x[0], x[1], eps=0)", &[2.0, 7.0, 2.0, 7.0]),
        ("gelu(-x[0])", &[-0.158655, -0.045500]),
        ("gelu(-x[0], approximate='tanh')", &[-0.158808, -0.045402]),
        ("round(x / 2)", &[0.0, 1.0, 2.0, 2.0]),
    ] {
        let got: Vec<_> = expected(&graph("x: f32[2, 2]", &format!("return {expression}")), &x)
            .values()
            .collect();
        let close =
            got.len() == values.len() && got.iter().zip(values).all(|(a, b)| (a - b).abs() < 1e-6);
        assert!(close, "{expression}: {got:?}");
    }
}

#[test]
fn a_dropped_k_tile_fails() {
    for dtype in FLOATS {
        let gemm = graph(
            &format!("a: {dtype}[4, 8192], b: {dtype}[8, 8192]"),
            "return a @ b.T",
        );
        let sum = graph(&format!("a: {dtype}[8, 8192]"), "return sum(a, -1)");
        let ffn = Graph::parse(&FFN.replace("f16", dtype.name()).replace("[M", "[2")).unwrap();
        for (graph, damaged) in [(&gemm, 1), (&sum, 0), (&ffn, 2), (&ffn, 4)] {
            let inputs = random(graph, &Sizes::new());
            let right = check(graph, &inputs, expected(graph, &inputs).values());
            assert!(right.passed() && right.is_conclusive(), "{right}");

            let mut skipped = inputs.clone();
            skipped[damaged] = without_a_tile(&inputs[damaged]);
            let wrong = check(graph, &inputs, expected(graph, &skipped).values());
            assert!(
                wrong.wrong > wrong.elements / 8,
                "{dtype} {}: {wrong}",
                graph.name()
            );
        }
    }
}

#[test]
fn one_stray_value_fails_and_is_located() {
    let ffn = Graph::parse(FFN).unwrap();
    let inputs = random(&ffn, &Sizes::from([("M".into(), 3)]));
    let right: Vec<_> = expected(&ffn, &inputs).values().collect();
    for stray in [f64::NAN, f64::INFINITY, right[130] + 0.05] {
        let mut values = right.clone();
        values[130] = stray;
        let check = check(&ffn, &inputs, values);
        assert_eq!((check.wrong, check.worst.unwrap().index), (1, vec![1, 2]));
    }
}

#[test]
fn an_unwritten_output_fails_even_where_nan_is_right() {
    for dtype in FLOATS.into_iter().chain([Scalar::Bool]) {
        let graph = graph("x: f32[5]", &format!("return cast(x * nan, {dtype})"));
        let check = expected(&graph, &random(&graph, &Sizes::new()))
            .check(&HostTensor::poisoned(dtype, &[5]));
        assert_eq!((check.wrong, check.unwritten), (5, 5), "{check}");
    }
}

#[test]
fn a_missing_nan_and_a_skipped_cast_fail() {
    let x = [HostTensor::from_values(Scalar::F32, &[3], [1.0, f64::NAN, 2.001]).unwrap()];
    assert!(!check(&graph("x: f32[3]", "return amax(x)"), &x, [2.001]).passed());
    assert!(
        !check(
            &graph("x: f32[3]", "return x.half().float()"),
            &x,
            x[0].values()
        )
        .passed()
    );
}

#[test]
fn right_results_pass_whether_or_not_each_step_is_rounded() {
    type Model = fn(f64, &dyn Fn(f64) -> f64) -> f64;
    let cases: [(String, Model); 5] = [
        ("x = x * 1.01 + 0.3\n".repeat(200), |x, round| {
            (0..200).fold(x, |x, _| round(round(x * 1.01) + 0.3))
        }),
        ("x = (x + 1000) - 1000".into(), |x, round| {
            round(x + 1000.0) - 1000.0
        }),
        ("x = floor(x * 100.1)".into(), |x, round| {
            round(x * 100.1).floor()
        }),
        ("x = where(x * 3 / 3 > x, 1.0, x)".into(), |x, round| {
            if round(round(x * 3.0) / 3.0) > x {
                1.0
            } else {
                x
            }
        }),
        ("x = x * 10000 / 10000".into(), |x, round| {
            round(x * 10000.0) / 10000.0
        }),
    ];
    for dtype in FLOATS {
        for (body, model) in &cases {
            let graph = graph(&format!("x: {dtype}[200]"), &format!("{body} return x"));
            let inputs = random(&graph, &Sizes::new());
            for precision in [dtype, Scalar::F32] {
                let check = check(
                    &graph,
                    &inputs,
                    inputs[0]
                        .values()
                        .map(|x| model(x, &|x| precision.round(x))),
                );
                assert!(check.passed(), "{dtype} in {precision}: {check}\n{graph}");
            }
        }
    }
}

#[test]
fn errors_that_all_point_one_way_pass() {
    const K: u64 = 4096;
    for dtype in FLOATS {
        let graph = graph(
            &format!("a: {dtype}[1, {K}], b: {dtype}[{K}, 1]"),
            "return (a * 1.1) @ b",
        );
        let inputs = [[1, K], [K, 1]].map(|shape| HostTensor::from_fn(dtype, &shape, |_| 0.1));
        let term = (dtype.round(dtype.round(0.1) * 1.1) * dtype.round(0.1)) as f32;
        let check = check(
            &graph,
            &inputs,
            [(0..K).fold(0.0, |sum: f32, _| sum + term).into()],
        );
        assert!(check.passed(), "{dtype}: {check}");
    }
}

#[test]
fn a_tolerance_that_swamps_the_values_is_called_inconclusive() {
    let graph = graph("x: bf16[64]", "return (x + 1000) - 1000");
    let inputs = random(&graph, &Sizes::new());
    assert!(!check(&graph, &inputs, inputs[0].values()).is_conclusive());
}

#[test]
fn a_conclusive_tolerance_is_under_a_tenth_of_the_values() {
    // Each of bf16's roundings is allowed 3/256 of the sum.
    for (offset, scale, is_conclusive) in
        [(4.0, 1.0, true), (20.0, 1.0, false), (20.0, 1e-9, false)]
    {
        let graph = graph(
            "x: bf16[64]",
            &format!("return ((x + {offset}) - {offset}) * {scale:e}"),
        );
        let inputs = [HostTensor::from_fn(Scalar::Bf16, &[64], |_| {
            1.0 + 1.0 / 128.0
        })];
        let check = check(&graph, &inputs, expected(&graph, &inputs).values());
        assert_eq!(
            (check.passed(), check.is_conclusive()),
            (true, is_conclusive),
            "{check}"
        );
    }
}

#[test]
fn no_tolerance_excuses_a_nan_or_an_infinity() {
    for body in [
        "y = x * 0.7\n return sqrt(y.amax(1, keepdim=true) - y).sum(0)",
        "return 1 / ((x + 1000) - 1000)",
        "return x * 60000 * 60000 / 3.6e9",
    ] {
        let graph = graph("x: f16[64, 100]", body);
        let inputs = random(&graph, &Sizes::new());
        let right: Vec<_> = expected(&graph, &inputs).values().collect();
        assert!(check(&graph, &inputs, right.clone()).unjudged > 0, "{body}");
        for stray in [f64::NAN, f64::INFINITY, f64::NEG_INFINITY] {
            let is_ordinary = |value: &f64| value.abs() < 1000.0;
            let values = right
                .iter()
                .map(|value| if is_ordinary(value) { stray } else { *value });
            assert_eq!(
                check(&graph, &inputs, values).wrong,
                right.iter().filter(|it| is_ordinary(it)).count(),
                "{body}"
            );
        }
    }
}

#[test]
fn random_inputs_depend_on_the_seed_and_the_name_alone() {
    let draw = |inputs, seed| {
        graph(inputs, "return b")
            .random_inputs(&Sizes::new(), seed, |_| None)
            .unwrap()
    };
    let both = draw("a: f16[9], b: f16[9]", 1);
    assert_eq!(draw("b: f16[9]", 1)[0], both[1]);
    assert!(both[0] != both[1] && draw("b: f16[9]", 2)[0] != both[1]);
}

#[test]
fn only_gfx90a_may_read_subnormal_operands_as_zero() {
    let graph = graph("a: f16[1, 64], b: f16[64, 1]", "return a @ b");
    let inputs = [([1, 64], 3e-5), ([64, 1], 500.0)]
        .map(|(shape, x)| HostTensor::from_fn(Scalar::F16, &shape, |_| x));
    let zero = HostTensor::from_fn(Scalar::F16, &[1, 1], |_| 0.0);
    for arch in rocke_arch::known_arches() {
        let check = graph.reference_on(*arch, &Sizes::new(), &inputs).unwrap()[0].check(&zero);
        assert_eq!(check.passed(), arch.name() == "gfx90a", "{arch}");
    }
    assert!(expected(&graph, &inputs).check(&zero).passed());
}

#[test]
fn an_empty_tensor_is_not_iterated_along_its_other_axes() {
    let graph = graph("x: f32[1099511627776, 0]", "return cat([x, x], 1)");
    assert_eq!(
        expected(&graph, &random(&graph, &Sizes::new()))
            .values()
            .len(),
        0
    );
}
