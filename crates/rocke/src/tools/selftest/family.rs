//! Each family, against its graph's f64 reference.

use rocke_arch::Arch;

use super::Failure;
use crate::{Device, Engine, SizedGraph};

#[derive(Debug)]
pub(super) struct Case {
    family: &'static str,
    /// What tells it from the family's other cases: mostly the element type.
    label: &'static str,
    settings: &'static str,
    /// Further settings for each run. Each reaches another of the library's kernels.
    runs: &'static [&'static str],
    /// Whether its kernels exist only on CDNA.
    needs_cdna: bool,
}

const fn case(
    family: &'static str,
    label: &'static str,
    settings: &'static str,
    runs: &'static [&'static str],
) -> Case {
    Case {
        family,
        label,
        settings,
        runs,
        needs_cdna: false,
    }
}

/// Rows that are aligned, odd, short, and so few and long that workgroups share them.
const ROWS: &[&str] = &[
    "rows=8 cols=4096",
    "rows=5 cols=1001",
    "rows=300 cols=7",
    "rows=2 cols=100003",
];
const FUNCTIONS: &[&str] = &[
    "activation=sin op=add",
    "activation=erf op=sub",
    "activation=tanh op=mul",
    "activation=log op=maximum",
    "activation=exp op=div",
];
/// Channels that fill vectors, and too few for that.
const IMAGES: &[&str] = &["side=14 channels=64", "side=11 channels=3"];
const MATRICES: &[&str] = &["m=256 n=256 k=192", "m=131 n=67 k=259"];
/// Weights either way round, a gated product, and so few columns that K is split.
const SKINNY: &[&str] = &[
    "m=7 n=72 k=328",
    "m=16 n=72 k=200 layout=nn",
    "m=2 n=40 k=256 gated=true",
    "m=16 n=16 k=16384",
];
const BOTH_SIDES: &[&str] = &["scaled_input=false", "scaled_input=true"];
/// Queries and keys that fill several tiles, and one query whose keys are split.
const SEQUENCES: &[&str] = &["queries=130 keys=150", "queries=1 keys=600"];

const PING_PONG: &[&str] = &[
    "tile=256x256x64",
    "tile=160x256x64 layout=nn",
    "tile=128x128x64 gated=true",
];

#[rustfmt::skip]
pub(super) const CASES: &[Case] = &[
    case("pointwise", "f16", "broadcast=true", ROWS),
    case("pointwise", "f32", "dtype=f32 rows=5 cols=1001", FUNCTIONS),
    case("reduce", "f32", "dtype=f32", ROWS),
    case("softmax", "bf16", "dtype=bf16", ROWS),
    case("rms_norm", "bf16", "dtype=bf16 eps=1e-6", ROWS),
    case("layer_norm", "f16", "", ROWS),
    case("transpose", "f16", "", ROWS),
    case("gather", "bf16", "dtype=bf16 choices=5", ROWS),
    case("cumsum", "f32", "dtype=f32", ROWS),
    case("top_k", "f16", "k=1", ROWS),
    case("conv", "f16", "layout=nchw batch=2 filters=40 bias=true activation=relu", IMAGES),
    case("conv", "bf16", "dtype=bf16 batch=2 channels=16 filters=16 groups=16", &["side=14", "side=7"]),
    case("pool", "f32", "dtype=f32 layout=nchw batch=2 stride=2", IMAGES),
    case("moe_sort", "i32", "dtype=i32 experts=4", &["tokens=1", "tokens=300"]),
    case("gemm", "f16", "bias=true activation=gelu_tanh", MATRICES),
    case("gemm", "bf16", "dtype=bf16 layout=nn", MATRICES),
    case("gemm", "grouped", "dtype=bf16 grouped=true batch=4 n=32 k=64", &["m=2", "m=600"]),
    case("attention", "bf16", "dtype=bf16 heads=2 kv_heads=1 head_size=64 causal=true", SEQUENCES),
    // On CDNA, the blocks that long sequences get.
    case("attention", "f16", "heads=2 kv_heads=1 causal=true block_m=256", &["head_size=64 queries=150 keys=400"]),
    // On CDNA, waves that split the keys, and waves that share them.
    case("attention", "paged", "dtype=bf16 batch=2 heads=8 kv_heads=1 keys=300 page_size=16 causal=true", &["queries=1 splits=1", "queries=3 splits=2"]),
    // On AMD, a compact grid.
    case("attention", "varlen", "batch=8 heads=2 kv_heads=1 head_size=64 causal=true packed=true", &["queries=40 keys=70 max_queries=320"]),
    case("attention_backward", "bf16", "dtype=bf16 heads=1 head_size=64", SEQUENCES),
    // On CDNA, large blocks whose group of heads is split.
    case("attention_backward", "grouped", "dtype=bf16 heads=2 kv_heads=1 causal=true", &["queries=200 keys=260"]),
    case("attention_backward", "ping_pong", "dtype=bf16 heads=1 block_m=256", &["queries=170 keys=290"]).on_cdna(),
    case("append_kv", "f16", "heads=2 head_size=64 pages=4", &["tokens=19"]),
    case("gemm", "f32", "dtype=f32 layout=tn", MATRICES),
    case("gemm", "i8", "dtype=i8", MATRICES),
    case("gemm", "f8e4m3fnuz", "dtype=f8e4m3fnuz", MATRICES),
    // As large tiles do on gfx950, this one takes the scaled atom.
    case("gemm", "f8e4m3", "dtype=f8e4m3 tile=64x64x128", &["m=131 n=136 k=400"]),
    // gfx950 gives a product with both sides in an MX format to its scaled atoms.
    case("gemm", "mxfp8", "dtype=bf16 b_dtype=f8e5m2 weights=mxfp8 scaled_input=true", &["m=131 n=72 k=256"]),
    case("gemm", "mxfp4", "dtype=bf16 weights=mxfp4 scaled_input=true", &["m=131 n=72 k=512", "m=70 n=136 k=2304"]),
    // On AMD these take the skinny kernel, each with another way to dequantise.
    case("gemm", "skinny", "dtype=bf16 bias=true", SKINNY),
    case("gemm", "skinny_blocks", "dtype=bf16 weights=blocks m=5 n=144 k=400", BOTH_SIDES),
    case("gemm", "skinny_mx", "dtype=bf16 m=16 n=72 k=544", &["weights=mxfp4", "weights=mxfp4 scaled_input=true", "weights=mxfp8"]),
    case("gemm", "skinny_int4", "m=3 n=136 k=384", &["weights=gptq4", "weights=gptq4 dtype=bf16", "weights=awq", "weights=awq dtype=bf16"]),
    // What large products get, though their sizes here are small.
    case("gemm", "ping_pong", "dtype=bf16 waves=8 m=300 n=264 k=328", PING_PONG).on_cdna(),
    case("gemm", "blocks", "dtype=bf16 weights=blocks scaled_input=true m=130 n=264 k=1280", &["b_dtype=f8e4m3", "b_dtype=f8e4m3fnuz"]).on_cdna(),
    case("conv", "ping_pong", "waves=8 batch=2 side=11 channels=64 filters=136", &["tile=192x128x64"]).on_cdna(),
];

impl Case {
    const fn on_cdna(self) -> Case {
        Case {
            needs_cdna: true,
            ..self
        }
    }

    pub fn applies_to(&self, arch: Arch) -> bool {
        !self.needs_cdna || arch.isa().is_cdna()
    }

    pub fn name(&self) -> String {
        format!("{}/{}", self.family, self.label)
    }

    pub fn run(&self, engine: &Engine, device: &Device) -> Result<(), Failure> {
        for run in self.runs {
            let settings = self.settings.split_whitespace().chain(run.split(' '));
            let check = || -> Result<(), Failure> {
                let graph = SizedGraph::family(self.family, settings)?;
                let program = engine.program_of(&graph, device, None)?;
                let inputs = program.at(&graph.sizes)?.example_inputs(0)?;
                Ok(program.run_and_check(&graph.sizes, &inputs)?.require()?)
            };
            check().map_err(|error| format!("with {run}: {error}"))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_family_has_a_case() {
        for family in rocke_fusion::families() {
            assert!(
                super::CASES.iter().any(|case| case.family == family.name),
                "{}",
                family.name
            );
        }
    }
}
