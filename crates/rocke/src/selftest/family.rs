//! Each kernel family, through a graph that it serves, against the f64 reference.

use rocke_arch::Scalar::{self, Bf16, F8E4M3, F8E4M3Fnuz, F8E5M2, F16, F32, I8, U8};
use rocke_kernels::{GemmTile, Tuning};

use super::Failure;
use crate::{Device, Engine, Graph, Sizes};

#[derive(Debug)]
pub(super) struct Case {
    family: &'static str,
    dtype: Scalar,
    /// The graph's inputs, with `$` for the element type.
    inputs: &'static str,
    /// What it returns, after any assignments on lines of their own.
    result: &'static str,
    /// Values for `M`, `N` and `K`. Each set reaches another of the family's kernels.
    sizes: &'static [[u64; 3]],
    /// A tile that stands for those of far larger sizes.
    tile: Option<GemmTile>,
    /// What names it, where its element type would not.
    format: Option<&'static str>,
}

const fn case(
    family: &'static str,
    dtype: Scalar,
    inputs: &'static str,
    result: &'static str,
) -> Case {
    Case {
        family,
        dtype,
        inputs,
        result,
        sizes: &[],
        tile: None,
        format: None,
    }
}

const fn gemm(dtype: Scalar, inputs: &'static str, result: &'static str) -> Case {
    Case {
        sizes: &[[256, 256, 192], [131, 67, 259]],
        ..case("gemm", dtype, inputs, result)
    }
}

/// A product with both sides in an MX format, which gfx950 gives to its scaled atoms.
const fn mx(
    format: &'static str,
    dtype: Scalar,
    inputs: &'static str,
    result: &'static str,
) -> Case {
    Case {
        format: Some(format),
        sizes: &[[131, 0, 0]],
        ..gemm(dtype, inputs, result)
    }
}

/// Rows that are aligned, odd, short, and so few and long that workgroups share them.
const fn rows(
    family: &'static str,
    dtype: Scalar,
    inputs: &'static str,
    result: &'static str,
) -> Case {
    Case {
        sizes: &[[8, 4096, 0], [5, 1001, 0], [300, 7, 0], [2, 100_003, 0]],
        ..case(family, dtype, inputs, result)
    }
}

/// Channels that fill vectors, and too few for that.
const fn images(
    family: &'static str,
    dtype: Scalar,
    inputs: &'static str,
    result: &'static str,
) -> Case {
    Case {
        sizes: &[[9, 14, 64], [11, 7, 3]],
        ..case(family, dtype, inputs, result)
    }
}

/// Queries and keys that fill several tiles, and one query whose keys are split.
const fn sequences(family: &'static str, inputs: &'static str, result: &'static str) -> Case {
    Case {
        sizes: &[[130, 150, 0], [1, 600, 0]],
        ..case(family, Bf16, inputs, result)
    }
}

pub(super) const CASES: &[Case] = &[
    rows("pointwise", F16, "x: $[M, N], y: $[N]", "silu(x) * y"),
    rows(
        "pointwise",
        F32,
        "x: $[M, N]",
        "sin(x) + erf(x) * tanh(x) - log(abs(x) + 1) / exp(x)",
    ),
    rows(
        "reduce",
        F32,
        "x: $[M, N]",
        "sum(x, dim=-1) + amax(x, dim=-1)",
    ),
    rows("softmax", Bf16, "x: $[M, N]", "softmax(x, dim=-1)"),
    rows(
        "rms_norm",
        Bf16,
        "x: $[M, N], w: $[N]",
        "rms_norm(x, w, eps=1e-6)",
    ),
    rows(
        "layer_norm",
        F16,
        "x: $[M, N], w: $[N], b: $[N]",
        "layer_norm(x, w, b, eps=1e-5)",
    ),
    rows("transpose", F16, "x: $[M, N]", "x.T"),
    rows(
        "gather",
        Bf16,
        "x: $[M, N], at: i32[19]",
        "index_select(x, 0, at)",
    ),
    rows("cumsum", F32, "x: $[M, N]", "cumsum(x, dim=-1)"),
    rows("top_k", F16, "x: $[M, N]", "argmax(x, dim=-1)"),
    images(
        "conv",
        F16,
        "x: $[2, K, M, N], w: $[40, K, 3, 3], b: $[40]",
        "relu(conv2d(x, w, b, padding=1))",
    ),
    images(
        "conv",
        Bf16,
        "x: $[2, M, N, 16], w: $[16, 1, 3, 3]",
        "conv2d(permute(x, [0, 3, 1, 2]), w, groups=16)",
    ),
    images(
        "pool",
        F32,
        "x: $[2, K, M, N]",
        "max_pool2d(x, 3, stride=2, padding=1)",
    ),
    Case {
        sizes: &[[1, 0, 0], [300, 0, 0]],
        ..case(
            "moe_sort",
            Bf16,
            "x: $[M, 64], w: f32[M, 2], ids: i32[M, 2], a: $[4, 32, 64], b: $[4, 32, 64], c: $[4, 64, 32]",
            "moe(x, w, ids, a, b, c)",
        )
    },
    gemm(
        F16,
        "a: $[M, K], b: $[N, K], bias: $[N]",
        "gelu(a @ b.T + bias, approximate=\"tanh\")",
    ),
    gemm(Bf16, "a: $[M, K], b: $[K, N]", "a @ b"),
    sequences(
        "attention",
        "q: $[1, 2, M, 64], k: $[1, 1, N, 64], v: $[1, 1, N, 64]",
        "attention(q, k, v, causal=true)",
    ),
    sequences(
        "attention_backward",
        "q: $[1, 1, M, 64], k: $[1, 1, N, 64], v: $[1, 1, N, 64], g: $[1, 1, M, 64]",
        "o, l = attention(q, k, v, return_lse=true)\ndq, dk, dv = attention_backward(q, k, v, o, l, g)\ndq, dk, dv",
    ),
    Case {
        sizes: &[[19, 0, 0]],
        ..case(
            "append_kv",
            F16,
            "keys: $[4, 2, 16, 64], values: $[4, 2, 16, 64], k: $[M, 2, 64], v: $[M, 2, 64], slots: i32[M]",
            "keys, values = append_kv(keys, values, k, v, slots)\nkeys, values",
        )
    },
    gemm(F32, "a: $[K, M], b: $[K, N]", "a.T @ b"),
    gemm(I8, "a: $[M, K], b: $[N, K]", "a @ b.T"),
    gemm(F8E4M3Fnuz, "a: $[M, K], b: $[N, K]", "a @ b.T"),
    // As large tiles do on gfx950, this one takes the scaled atom.
    Case {
        tile: Some(GemmTile {
            m: 64,
            n: 64,
            k: 128,
            waves: 4,
        }),
        sizes: &[[131, 136, 400]],
        ..gemm(F8E4M3, "a: $[M, K], b: $[N, K]", "a @ b.T")
    },
    mx(
        "mxfp8",
        F8E5M2,
        "a: $[M, 256], sa: f8e8m0[M, 8], b: $[72, 256], sb: f8e8m0[72, 8]",
        "quantized_matmul(a, b, sb, input_scales=sa, format=\"mxfp8\")",
    ),
    mx(
        "mxfp4",
        U8,
        "a: $[M, 256], sa: f8e8m0[M, 16], b: $[72, 256], sb: f8e8m0[72, 16]",
        "quantized_matmul(a, b, sb, input_scales=sa, format=\"mxfp4\")",
    ),
];

impl Case {
    pub fn name(&self) -> String {
        format!(
            "{}/{}",
            self.family,
            self.format.unwrap_or(self.dtype.name())
        )
    }

    pub fn run(&self, engine: &Engine, device: &Device) -> Result<(), Failure> {
        let inputs = self.inputs.replace('$', self.dtype.name());
        let (steps, result) = self.result.rsplit_once('\n').unwrap_or(("", self.result));
        let graph = Graph::parse(&format!(
            "graph {}({inputs}) {{\n{steps}\nreturn {result} }}",
            self.family
        ))?;
        let program = engine.program(&graph, device)?.with_tuning(Tuning {
            tile: self.tile,
            ..Tuning::default()
        });
        for values in self.sizes {
            let named = ["M", "N", "K"].map(String::from).into_iter().zip(*values);
            let sizes: Sizes = named.filter(|(name, _)| inputs.contains(name)).collect();
            let inputs = graph.random_inputs(&sizes, 0, |_| None)?;
            let outputs = program
                .run_with(&sizes, &inputs)
                .map_err(|error| format!("with {sizes:?}: {error}"))?;
            let expected = graph.reference_on(device.arch(), &sizes, &inputs)?;
            let verdict = program.check(&expected, &sizes, &inputs, &outputs)?;
            verdict
                .require()
                .map_err(|why| format!("with {sizes:?}: {why}"))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_family_has_a_case() {
        for family in rocke_kernels::families() {
            assert!(
                super::CASES.iter().any(|case| case.family == family.name),
                "{}",
                family.name
            );
        }
    }
}
