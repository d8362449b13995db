//! The fused kernels and GEMMs that are timed beside PyTorch's.

use std::fmt;

const WORKLOADS: [&str; 6] = [
    "swiglu",
    "add_rms_norm",
    "scaled_softmax",
    "layer_norm_gelu",
    "bias_gelu",
    "row_sum",
];
/// The shapes that the defaults of the first four workloads were chosen on.
const FITTED_SHAPES: [[u64; 2]; 3] = [[16384, 4096], [2048, 50257], [8, 4096]];
const PRODUCTS: [[u64; 3]; 4] = [
    [4096, 4096, 4096],
    [1, 4096, 4096],
    [1, 14336, 4096],
    [1, 28672, 8192],
];

/// Whoever changes a default after seeing these shapes' times must change the seed too.
const HELD_OUT_SEED: u64 = 1;
const HELD_OUT_SHAPES: usize = 6;

/// A workload at one shape. It displays as the `gpu` benchmark and `peers/torch_peer.py` take it.
pub struct GpuCase {
    /// Such as `swiglu`.
    pub workload: &'static str,
    /// Rows and columns, or M, N and K.
    pub shape: Vec<u64>,
    /// Whether the shape had no part in choosing any default.
    pub is_held_out: bool,
}

impl fmt::Display for GpuCase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sizes: Vec<_> = self.shape.iter().map(u64::to_string).collect();
        write!(f, "{}:{}", self.workload, sizes.join("x"))
    }
}

/// The standard cases.
pub fn gpu_cases() -> Vec<GpuCase> {
    let case = |workload, shape: &[u64], is_held_out| GpuCase {
        workload,
        shape: shape.into(),
        is_held_out,
    };
    let mut cases = Vec::new();
    for workload in WORKLOADS {
        cases.extend(
            held_out_shapes()
                .iter()
                .map(|shape| case(workload, shape, true)),
        );
    }
    for workload in &WORKLOADS[..4] {
        cases.extend(
            FITTED_SHAPES
                .iter()
                .map(|shape| case(workload, shape, false)),
        );
    }
    cases.extend(PRODUCTS.iter().map(|shape| case("gemm", shape, false)));
    cases
}

/// Each has 2^22 to 2^26 elements, and a row length from its own part of the range from 2^7 to 2^17, all uniform in
/// their logarithms. Rows are in turn odd and a multiple of 64.
fn held_out_shapes() -> Vec<[u64; 2]> {
    let mut rng = fastrand::Rng::with_seed(HELD_OUT_SEED);
    let shape = |index: usize| {
        let length =
            (7.0 + 10.0 * (index as f64 + rng.f64()) / HELD_OUT_SHAPES as f64).exp2() as u64;
        let columns = if index.is_multiple_of(2) {
            length | 1
        } else {
            length.next_multiple_of(64)
        };
        let elements = (22.0 + 4.0 * rng.f64()).exp2() as u64;
        [elements / columns, columns]
    };
    (0..HELD_OUT_SHAPES).map(shape).collect()
}
