//! The times that AMD measured.

use std::fmt;
use std::path::Path;

use anyhow::{Context, bail};
use rocke_aiter::{Aiter, Attention, Gemm, HEAD_DIM, Problem};
use rocke_arch::validate_arch;
use rocke_timing::gpu::{MI300X, MI355X};
use rocke_timing::{Gpu, Sample};
use serde::Deserialize;

/// One kernel on one problem.
#[derive(Clone)]
pub struct Case {
    pub gpu: Gpu,
    /// Its path in aiter.
    pub object: String,
    pub problem: Problem,
    pub microseconds: f64,
    pub half: Half,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Half {
    /// The GEMMs that the constants are fitted to.
    Fitted,
    /// The other GEMMs, which only report the error.
    LeftOut,
    /// Forward attention, to which nothing is fitted.
    Attention,
}

impl Case {
    pub fn object_name(&self) -> &str {
        rocke_aiter::object_name(&self.object)
    }

    pub fn sample(&self, aiter: &Aiter) -> anyhow::Result<Sample> {
        aiter.sample(&self.object, self.problem, &self.gpu)
    }

    /// The `index`th bit of a hash of its object's name. The first says which half a GEMM is in, on every GPU alike.
    pub fn hash_bit(&self, index: u32) -> bool {
        blake3::hash(self.object_name().as_bytes()).as_bytes()[0] >> index & 1 == 1
    }
}

pub fn read(folder: &Path) -> anyhow::Result<Vec<Case>> {
    let gemms = rows(&folder.join("aiter-gemm.csv"))?.into_iter().map(gemm);
    let attention = rows(&folder.join("aiter-attention.csv"))?
        .into_iter()
        .flat_map(attention);
    gemms.chain(attention.map(Ok)).collect()
}

fn rows<T: serde::de::DeserializeOwned>(file: &Path) -> anyhow::Result<Vec<T>> {
    let rows = csv::Reader::from_path(file).and_then(|it| it.into_deserialize().collect());
    rows.with_context(|| file.display().to_string())
}

#[derive(Deserialize)]
struct GemmRow {
    gfx: String,
    cu_num: u32,
    #[serde(rename = "M")]
    m: u64,
    #[serde(rename = "N")]
    n: u64,
    #[serde(rename = "K")]
    k: u64,
    bias: String,
    outdtype: String,
    #[serde(rename = "splitK")]
    split_k: u64,
    us: f64,
    code_object: String,
}

fn gemm(row: GemmRow) -> anyhow::Result<Case> {
    if row.us <= 0.0 {
        bail!("{} has a time of {}", row.code_object, row.us);
    }
    let mut case = Case {
        gpu: Gpu::of(validate_arch(Some(&row.gfx))?.arch())?.with_compute_units(row.cu_num),
        object: row.code_object,
        problem: Problem::Gemm(Gemm {
            m: row.m,
            n: row.n,
            k: row.k,
            split_k: row.split_k.max(1),
            has_bias: row.bias == "True",
            out_bytes: if row.outdtype == "torch.float32" {
                4
            } else {
                2
            },
        }),
        microseconds: row.us,
        half: Half::Fitted,
    };
    if case.hash_bit(0) {
        case.half = Half::LeftOut;
    }
    Ok(case)
}

#[derive(Deserialize)]
struct AttentionRow {
    batch: u64,
    q_heads: u64,
    kv_heads: u64,
    seq_q: u64,
    causal: u8,
    fwd_mi300x: f64,
    fwd_mi355x: f64,
}

/// The table does not say how gfx942's kernel rounded, so it is taken to be aiter's default.
fn attention(row: AttentionRow) -> [Case; 2] {
    let is_causal = row.causal == 1;
    let problem = Attention {
        batch: row.batch,
        heads: row.q_heads,
        kv_heads: row.kv_heads,
        len: row.seq_q,
        is_causal,
    };
    let flops = (4 * row.batch * row.q_heads * row.seq_q * row.seq_q * HEAD_DIM) >> row.causal;
    let mask = if is_causal { "_causal" } else { "" };
    let case = |gpu, object, teraflops: f64| Case {
        gpu,
        object,
        problem: Problem::Attention(problem),
        microseconds: flops as f64 / teraflops / 1e6,
        half: Half::Attention,
    };
    [
        case(
            MI300X,
            format!("hsa/gfx942/fmha_v3_fwd/MI300/fwd_hd128_bf16{mask}_rtna.co"),
            row.fwd_mi300x,
        ),
        case(
            MI355X,
            format!("hsa/gfx950/fmha_v3_fwd/fwd_hd128_bf16{mask}.co"),
            row.fwd_mi355x,
        ),
    ]
}

impl fmt::Display for Half {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Half::Fitted => "Fitted GEMMs",
            Half::LeftOut => "GEMMs left out",
            Half::Attention => "Attention",
        })
    }
}
