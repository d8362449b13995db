//! The products that graphs can ask for, against the graph's own reference.

use rocke::{Fusion, Graph, Sizes};

use crate::harness::{ENGINE, devices_for};

const GRAPHS: &[&str] = &[
    "(x: f16[2, M, 128], w: i32[16, 72], s: f16[2, 72], z: i32[2, 9], b: f16[72]) {
        return relu(quantized_matmul(x, w, s, zeros=z, format=\"gptq4\", group=64) + b)",
    "(x: bf16[M, 96], w: i32[24, 40], s: f16[1, 40], z: i32[1, 10]) {
        return quantized_matmul(x, w, s, z, format=\"gptq8\", group=-1)",
    "(x: f16[M, 256], w: i32[256, 8], s: f16[2, 64], z: i32[2, 8]) {
        return quantized_matmul(x, w, s, z, format=\"awq\")",
    "(x: f8e4m3[M, 256], xs: f32[M, 2], w: f8e4m3[160, 256], s: f32[2, 2], r: bf16[M, 160]) {
        return r + quantized_matmul(x, w, s, input_scales=xs, format=\"blocks\")",
    "(x: i8[M, 128], xs: i8[M, 8], w: i8[48, 128], s: i8[48, 8]) {
        return quantized_matmul(x, w, s, input_scales=xs, format=\"mxfp4\")",
    "(x: bf16[M, 64], w: f8e5m2[48, 64], s: i8[48, 2]) { return quantized_matmul(x, w, s, format=\"mxfp8\")",
    "(x: bf16[M, 64], w: bf16[5, 48, 64], ends: i32[5], b: bf16[48]) {
        return silu(grouped_mm(x, transpose(w, 1, 2), ends) + b)",
    "(x: f8e4m3[M, 144], xs: f32[M, 1], w: f8e4m3[40, 144], s: f32[40]) { return cast(x @ w.T * xs * s, bf16)",
    "(x: f16[M, 72], w: f16[3, 9, 16, 8], b: f16[48]) { return shuffled_matmul(x, w) + b",
    "(x: i8[M, 128], w: i8[128, 48], s: f32[]) { return x @ w * s",
    "(x: f16[M, 64], w: i8[40, 64], s: f16[40]) { return x @ w.T * s",
    "(x: bf16[M, 64], w: bf16[40, 64]) { return cast(clamp(x @ w.T, -200, 200), f8e4m3fnuz)",
];

#[test]
fn quantised_and_grouped_products_are_one_launch_with_their_epilogues() {
    let sizes = Sizes::from_iter([("M".to_owned(), 37)]);
    for (case, text) in GRAPHS.iter().enumerate() {
        let graph =
            Graph::parse(&format!("graph g{text}\n}}")).unwrap_or_else(|error| panic!("{error}"));
        assert_eq!(
            Graph::parse(&graph.to_string()).unwrap().to_string(),
            graph.to_string()
        );
        assert_eq!(graph.schedule(Fusion::On).regions().len(), 1, "{graph}");
        let inputs = graph.random_inputs(&sizes, 0, |_| None).unwrap();
        let expected = graph.reference(&sizes, &inputs).unwrap();
        for device in devices_for(case) {
            let outputs = ENGINE
                .program(&graph, device)
                .and_then(|program| program.run_with(&sizes, &inputs));
            let check =
                expected[0].check(&outputs.unwrap_or_else(|error| panic!("{error}\n{graph}"))[0]);
            assert!(
                check.passed() && check.is_conclusive(),
                "{check}\n{graph}on {}",
                device.name()
            );
        }
    }
}

#[test]
fn weights_of_the_wrong_shape_are_named() {
    let text = "graph g(x: f16[M, 128], w: i32[16, 64], s: f16[2, 64], z: i32[2, 8]) {
        return quantized_matmul(x, w, s, z, format=\"gptq4\")\n}";
    let error = Graph::parse(text).unwrap_err().to_string();
    assert!(
        error.contains("axis 0 of `scales`")
            && error.contains("are 2 and 1, for K = 128 and N = 64"),
        "{error}"
    );
}

#[test]
fn the_manuals_graph_has_a_region_for_each_product() {
    let text = include_str!("../../../docs/gemm.md")
        .split("```")
        .nth(1)
        .unwrap();
    let graph = Graph::parse(text).unwrap_or_else(|error| panic!("{error}"));
    assert_eq!(graph.schedule(Fusion::On).regions().len(), 4);
}
