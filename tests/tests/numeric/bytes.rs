//! `u8` and E8M0, the types in which checkpoints hold packed weights and their scales.

use rocke::Scalar::{self, F8E8M0, F32, I8, U8};
use rocke::{Fusion, HostTensor};

use crate::harness::{Case, DEVICES, ENGINE, parse};

/// The outputs on each device.
fn outputs(case: &Case) -> impl Iterator<Item = Vec<HostTensor>> {
    DEVICES.iter().map(|device| {
        let program = ENGINE
            .program_with(case.graph.schedule(Fusion::On), device, None)
            .unwrap();
        program.run_with(&case.sizes, &case.inputs).unwrap()
    })
}

fn every_code(dtype: Scalar) -> HostTensor {
    HostTensor::from_bytes(dtype, &[256], (0..=255).collect()).unwrap()
}

#[test]
fn unsigned_bytes_are_read_compared_and_saturated() {
    let body = "return x.float(), x > 127, cast(x * 2 - 100.5, u8), cast(x, i8), amax(x, 0), maximum(x, y)";
    let inputs = vec![every_code(U8), every_code(I8)];
    let each =
        |dtype, value: fn(f64) -> f64| HostTensor::from_fn(dtype, &[256], |at| value(at as f64));
    let expected = [
        each(F32, |x| x),
        each(Scalar::Bool, |x| (x > 127.0).into()),
        each(U8, |x| (2.0 * x - 101.0).clamp(0.0, 255.0)),
        each(I8, |x| x.min(127.0)),
        HostTensor::from_fn(U8, &[], |_| 255.0),
        each(Scalar::I16, |x| x),
    ];
    for got in outputs(&Case::given(parse("x: u8[256], y: i8[256]", body), inputs)) {
        assert_eq!(got, expected);
    }
}

#[test]
fn every_e8m0_code_is_read_and_written() {
    let graph = parse(
        "s: f8e8m0[256], x: f32[6]",
        "return s.float(), cat([s, s], 0), cast(x, f8e8m0)",
    );
    let x = HostTensor::from_values(F32, &[6], [0.0, 1.49, 1.5, -4.0, 3e38, f64::NAN]).unwrap();
    for got in outputs(&Case::given(graph, vec![every_code(F8E8M0), x])) {
        let values: Vec<_> = got[0].values().collect();
        assert!(
            (0..255).all(|code| values[code] == (code as f64 - 127.0).exp2()),
            "{values:?}"
        );
        assert!(values[255].is_nan());
        assert_eq!(got[1].bytes(), every_code(F8E8M0).bytes().repeat(2));
        assert_eq!(got[2].bytes(), [0, 127, 128, 129, 255, 255]);
    }
}

#[test]
fn bytes_go_through_every_kind_of_kernel() {
    for (inputs, body) in [
        (
            "x: u8[33, 70], s: f8e8m0[33, 1]",
            "return sum(x * s, 1), x.T, topk(x, 2), s > 0",
        ),
        ("x: u8[9, 40], i: i32[5]", "return embedding(i, x)"),
        ("x: f16[40, 72], w: u8[48, 72]", "return x @ w.T"),
        (
            "x: bf16[40, 64], w: u8[48, 64], s: f8e8m0[48, 1]",
            "return x @ ((w - 128) * s).bfloat16().T",
        ),
    ] {
        Case::random(parse(inputs, body), &[]).passes();
    }
}

#[test]
fn mx_tensors_mean_the_same_in_each_of_their_types() {
    let graph = |values, scales| {
        let inputs = format!(
            "x: {values}[32, 128], xs: {scales}[32, 8], w: {values}[64, 128], s: {scales}[64, 8], y: bf16[3, 256]"
        );
        let body = "return quantized_matmul(x, w, s, input_scales=xs, format=\"mxfp4\"), \
                    quantized_matmul(y, w, s, format=\"mxfp4\")";
        parse(&inputs, body)
    };
    let saved = Case::random(graph(U8, F8E8M0), &[]);
    saved.passes();
    for (values, scales) in [(U8, U8), (I8, I8)] {
        let dtypes = [values, scales, values, scales, Scalar::Bf16];
        let inputs = saved
            .inputs
            .iter()
            .zip(dtypes)
            .map(|(input, dtype)| input.clone().reinterpret(dtype));
        let other = Case::given(graph(values, scales), inputs.map(Result::unwrap).collect());
        assert!(
            outputs(&other).eq(outputs(&saved)),
            "{values} with {scales}"
        );
    }
}
