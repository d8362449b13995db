//! Mixtures of experts.

use rocke::arch::IndexKind;
use rocke::fusion::ops::Experts;
use rocke::kernels::UnaryOp;
use rocke::runtime::DeviceError;
use rocke::{Error, Graph, GraphBuilder, HostTensor, Scalar, shape};

use crate::harness::{Case, ENGINE, devices_for, parse};

const EXPERTS: usize = 6;
const HIDDEN: usize = 64;
const INNER: usize = 48;

/// A layer whose inputs are the tokens, the router's logits, the three matrices and their scales.
fn layer(dtype: Scalar, stored: Scalar, renormalize: bool) -> Graph {
    let (graph, [e, h, i]) = (
        GraphBuilder::new("layer"),
        [EXPERTS, HIDDEN, INNER].map(|size| size as i64),
    );
    let x = graph.input("x", dtype, shape!["T", h]);
    let routing = graph
        .input("logits", Scalar::F32, shape!["T", e])
        .moe_route(2, renormalize);
    let matrices = [("gate", i, h), ("up", i, h), ("down", h, i)]
        .map(|(name, rows, columns)| graph.input(name, stored, shape![e, rows, columns]));
    let scales = ["s0", "s1", "s2"].map(|name| Some(graph.input(name, Scalar::F32, shape![e])));
    graph
        .finish([(
            "y",
            x.moe(
                routing,
                Experts {
                    matrices,
                    scales,
                    activation: UnaryOp::Silu,
                },
            ),
        )])
        .unwrap()
}

/// The layer by its definition, token by token, with no sorting.
fn by_definition(inputs: &[HostTensor], renormalize: bool) -> Vec<f64> {
    let values: Vec<Vec<f64>> = inputs
        .iter()
        .map(|input| input.values().collect())
        .collect();
    let project = |which: usize, expert: usize, x: &[f64]| -> Vec<f64> {
        let rows = values[2 + which][expert * HIDDEN * INNER..][..HIDDEN * INNER].chunks(x.len());
        rows.map(|row| {
            values[5 + which][expert] * row.iter().zip(x).map(|(a, b)| a * b).sum::<f64>()
        })
        .collect()
    };
    let token = |(x, logits): (&[f64], &[f64])| {
        let mut order: Vec<_> = (0..EXPERTS).collect();
        order.sort_by(|&a, &b| logits[b].total_cmp(&logits[a]));
        let total: f64 = order[..if renormalize { 2 } else { EXPERTS }]
            .iter()
            .map(|&at| logits[at].exp())
            .sum();
        let mut y = vec![0.0; HIDDEN];
        for &expert in &order[..2] {
            let pairs = project(0, expert, x).into_iter().zip(project(1, expert, x));
            let inner: Vec<_> = pairs
                .map(|(gate, up)| gate / (1.0 + (-gate).exp()) * up)
                .collect();
            let weight = logits[expert].exp() / total;
            y.iter_mut()
                .zip(project(2, expert, &inner))
                .for_each(|(sum, term)| *sum += weight * term);
        }
        y
    };
    values[0]
        .chunks(HIDDEN)
        .zip(values[1].chunks(EXPERTS))
        .flat_map(token)
        .collect()
}

#[test]
fn a_layer_is_its_definition_however_unbalanced() {
    use Scalar::{Bf16, F8E4M3, F8E4M3Fnuz, F16, F32};

    // The last is the error allowed, as a share of the result's size. E4M3 keeps four bits of each activation.
    for (dtype, stored, renormalize, tokens, tolerance) in [
        (F16, F16, true, 150, 0.003),
        (Bf16, Bf16, false, 1, 0.02),
        (Bf16, F8E4M3, true, 70, 0.08),
        (F16, F8E4M3Fnuz, false, 9, 0.08),
    ] {
        let mut case = Case::random(layer(dtype, stored, renormalize), &[("T", tokens)]);
        // Every token takes the expert 4, and none takes 0 or 5.
        let logits: Vec<_> = case.inputs[1].values().collect();
        let skewed = |at: usize| {
            logits[at].clamp(-3.0, 3.0) + [-9.0, 0.0, 0.0, 0.0, 0.0, -9.0][at % EXPERTS]
        };
        let logit = |at: usize| if at % EXPERTS == 4 { 3.5 } else { skewed(at) };
        case.inputs[1] = HostTensor::from_fn(F32, &[tokens, EXPERTS as u64], logit);
        case.passes();

        let expected = by_definition(&case.inputs, renormalize);
        for device in devices_for(&format!("{stored}")) {
            let y = ENGINE
                .program(&case.graph, device)
                .unwrap()
                .run(&case.inputs)
                .unwrap();
            let error: f64 = y[0]
                .values()
                .zip(&expected)
                .map(|(got, wanted)| (got - wanted).powi(2))
                .sum();
            let share = (error / expected.iter().map(|value| value * value).sum::<f64>()).sqrt();
            assert!(
                share < tolerance,
                "{stored} is off by {share} on {}",
                device.name()
            );
        }
    }
}

const INPUTS: &str = "x: f16[T, 32], w: f32[T, 3], ids: i32[T, 3], both: f16[5, 80, 32], down: f16[5, 32, 40], s: f16[5, 32]";
const BODY: &str = "return x + moe(x, w, ids, both[:, :40], both[:, 40:], down, activation=\"gelu\", down_scale=s)";

#[test]
fn choices_may_be_given_and_repeat() {
    let graph = parse(INPUTS, BODY);
    assert_eq!(
        Graph::parse(&graph.to_string()).unwrap().to_string(),
        graph.to_string()
    );
    [0, 21]
        .into_iter()
        .for_each(|tokens| Case::random(graph.clone(), &[("T", tokens)]).passes());
}

#[test]
fn the_sort_is_stable() {
    let graph = parse(
        "ids: i64[T, 3]",
        "ends, tokens, experts, places = moe_sort(ids, 11)\nreturn ends, tokens, experts, places",
    );
    [0, 2, 700]
        .into_iter()
        .for_each(|tokens| Case::random(graph.clone(), &[("T", tokens)]).passes());
}

#[test]
#[cfg_attr(feature = "packed", ignore = "needs a compiler for AMD code")]
fn a_wrong_expert_is_reported_and_not_followed() {
    let mut case = Case::random(parse(INPUTS, BODY), &[("T", 4)]);
    // The report belongs to the device, so this test must not share one with others.
    let program = ENGINE
        .program(&case.graph, &rocke_tests::open("emu:gfx942"))
        .unwrap();
    for id in [5, -1, i64::from(i32::MAX)] {
        case.inputs[2] =
            HostTensor::from_fn(
                Scalar::I32,
                &[4, 3],
                |at| if at == 7 { id as f64 } else { 1.0 },
            );
        let error = program.run(&case.inputs).unwrap_err();
        let is_named =
            |bad: rocke::arch::BadIndex| (bad.kind, bad.value) == (IndexKind::Expert, id);
        assert!(
            matches!(error, Error::Device(DeviceError::BadIndex(bad)) if is_named(bad)),
            "{error}"
        );
    }
}

#[test]
fn a_matrix_of_the_wrong_shape_is_named() {
    let error = Graph::parse(&format!(
        "graph g({INPUTS}) {{ return moe(x, w, ids, both, both, down) }}"
    ))
    .unwrap_err();
    let expected =
        "axis 2 of `down` and what the other operands make it must agree, but are 40 and 80";
    assert!(error.to_string().contains(expected), "{error}");
}
