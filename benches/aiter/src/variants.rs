//! The ways in which aiter can run a problem. Each function estimates them all, and gives the fastest first.

use std::collections::BTreeSet;

use anyhow::{Context, ensure};
use rocke_timing::Gpu;
use serde::Deserialize;

use crate::{Aiter, Attention, Gemm, HEAD_DIM, Paged, Problem, object_name, tile};

/// One way to run a problem.
pub struct Variant {
    /// That of its main code object, with any split of K.
    pub name: String,
    /// The estimate of all its launches.
    pub microseconds: f64,
}

/// The type of both of a GEMM's operands. The result is bf16.
#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    /// Not quantised.
    Bf16,
    /// fp8, with a scale for each 1 x 128 block of A and each 128 x 128 block of B.
    BlockScaledFp8,
    /// Only gfx950 has these.
    Mxfp4,
}

/// A row of the table that aiter keeps beside its GEMMs.
#[derive(Deserialize)]
pub struct Listed {
    /// The code object's file.
    pub co_name: String,
    /// 1 if it can split K.
    #[serde(rename = "splitK")]
    pub splits: u8,
}

impl Variant {
    /// Whether it is as accurate as our kernels: it does not truncate to bf16, or add up in it.
    pub fn rounds_to_nearest_and_sums_in_f32(&self) -> bool {
        !self.name.contains("_rtz") && !self.name.contains("_a16")
    }
}

impl Aiter {
    /// The GEMMs in a folder of the checkout.
    pub fn listed(&self, folder: &str) -> anyhow::Result<Vec<Listed>> {
        let folder = self.root.join(folder);
        let mut listed = Vec::new();
        for entry in std::fs::read_dir(&folder).with_context(|| folder.display().to_string())? {
            let file = entry?.path();
            if file.extension().is_some_and(|it| it == "csv") {
                for row in csv::Reader::from_path(&file)?.into_deserialize() {
                    listed.push(row.with_context(|| file.display().to_string())?);
                }
            }
        }
        Ok(listed)
    }

    /// Every tile that fits, with plain or preshuffled weights, and with the splits of K that come near to filling the GPU.
    /// As in the times that AMD records, clearing the result before a split is not counted.
    pub fn gemms(
        &self,
        gpu: &Gpu,
        format: Format,
        m: u64,
        n: u64,
        k: u64,
    ) -> anyhow::Result<Vec<Variant>> {
        let family = match format {
            Format::Bf16 => "bf16gemm",
            Format::BlockScaledFp8 => "fp8gemm_blockscale",
            Format::Mxfp4 => "f4gemm",
        };
        let folder = format!("hsa/{}/{family}", gpu.processor);
        let mut variants = Vec::new();
        for Listed { co_name, splits } in self.listed(&folder)? {
            let (rows, columns) = tile(&co_name).context("a GEMM's name has no tile")?;
            // Only the MXFP4 kernels take a partial tile of columns, and not the one of 128x512.
            let is_ragged = !n.is_multiple_of(columns);
            if is_ragged && (format != Format::Mxfp4 || (rows, columns) == (128, 512)) {
                continue;
            }
            // This one stores whole tiles.
            if co_name.contains("noBpreShuffle") && !m.is_multiple_of(rows) {
                continue;
            }
            let tiles = m.div_ceil(rows) * n.div_ceil(columns);
            let splits = match splits {
                0 => BTreeSet::from([1]),
                _ => format.splits(k, tiles, gpu.compute_units.into()),
            };
            for split_k in splits {
                let problem = Problem::Gemm(Gemm {
                    m,
                    n,
                    k,
                    split_k,
                    has_bias: false,
                    out_bytes: 2,
                });
                let mut variant = self.variant(gpu, &format!("{folder}/{co_name}"), problem)?;
                if split_k > 1 {
                    variant.name += &format!(", split {split_k}");
                }
                variants.push(variant);
            }
        }
        fastest_first(variants)
    }

    /// The forward pass, with each way of rounding to bf16.
    pub fn attention(&self, gpu: &Gpu, problem: Attention) -> anyhow::Result<Vec<Variant>> {
        let folder = if is_gfx950(gpu) { "" } else { "MI300/" };
        let variant = |rounding: &&str| {
            let name = format!("fwd_hd128_bf16{}{rounding}", mask(problem));
            let object = format!("hsa/{}/fmha_v3_fwd/{folder}{name}.co", gpu.processor);
            self.variant(gpu, &object, Problem::Attention(problem))
        };
        fastest_first(
            roundings(gpu)
                .iter()
                .map(variant)
                .collect::<Result<_, _>>()?,
        )
    }

    /// The backward pass, with each way of rounding, and with atomics on dQ in f32 and in bf16. `len` is a multiple of 64.
    ///
    /// aiter leaves two steps to PyTorch: clearing dQ, and for GQA summing dK and dV over each group. They count as launches at
    /// the rate of DRAM.
    pub fn attention_backward(
        &self,
        gpu: &Gpu,
        problem: Attention,
    ) -> anyhow::Result<Vec<Variant>> {
        let launch = |name: &str| {
            let object = format!("hsa/{}/fmha_v3_bwd/bwd_hd128_{name}.co", gpu.processor);
            self.variant(gpu, &object, Problem::Attention(problem))
        };
        let streaming = |bytes: u64| {
            1e-3 * (gpu.dispatcher.launch_ns + bytes as f64 / gpu.memory.dram_bytes_per_ns)
        };
        let head_elements = problem.batch * problem.len * HEAD_DIM;
        let mut common = launch("odo_bf16")?.microseconds;
        if problem.heads != problem.kv_heads {
            common += 2.0 * streaming(2 * head_elements * (problem.heads + problem.kv_heads));
        }

        let suffix = if is_gfx950(gpu) { "_psskddv" } else { "" };
        let mut variants = Vec::new();
        for rounding in roundings(gpu) {
            for sum_bits in [16, 32] {
                let mut main = launch(&format!(
                    "bf16{}_a{sum_bits}{rounding}{suffix}",
                    mask(problem)
                ))?;
                main.microseconds += common;
                main.microseconds += streaming(sum_bits / 8 * head_elements * problem.heads);
                main.microseconds += match sum_bits {
                    32 => launch(&format!("dq_convert_bf16{rounding}"))?.microseconds,
                    _ if is_gfx950(gpu) => launch("dq_shuffle")?.microseconds,
                    _ => 0.0,
                };
                variants.push(main);
            }
        }
        fastest_first(variants)
    }

    /// The kernels for pages of 16 keys, with groups of up to 16 heads.
    pub fn paged_attention(&self, gpu: &Gpu, problem: Paged) -> anyhow::Result<Vec<Variant>> {
        let group = (problem.heads / problem.kv_heads).next_multiple_of(8);
        let name = match problem.is_fp8 {
            true => format!("pa_bf16_pertokenFp8_gqa{group}_2tg_4w"),
            false => format!("pa_bf16_noquant_gqa{group}_1tg_4w"),
        };
        let object = format!("hsa/{}/pa/{name}.co", gpu.processor);
        Ok(vec![self.variant(gpu, &object, Problem::Paged(problem))?])
    }

    fn variant(&self, gpu: &Gpu, object: &str, problem: Problem) -> anyhow::Result<Variant> {
        Ok(Variant {
            name: object_name(object).into(),
            microseconds: 1e6 * self.sample(object, problem, gpu)?.seconds(gpu),
        })
    }
}

impl Format {
    /// The splits of K that a kernel which can split is tried with: those that give each compute unit about a half, one or
    /// two workgroups, as far as aiter's launcher accepts them.
    fn splits(self, k: u64, tiles: u64, compute_units: u64) -> BTreeSet<u64> {
        /// The bf16 kernels count arrivals in this many semaphores, one for each tile.
        const SEMAPHORES: u64 = 1024;
        let wanted = [1, 2, 4].map(|halves| (halves * compute_units / (2 * tiles)).clamp(1, 16));
        match self {
            Format::Bf16 if tiles > SEMAPHORES => BTreeSet::new(),
            Format::Bf16 => wanted.map(|it| it.max(2)).into(),
            Format::BlockScaledFp8 => {
                let evened = |it: u64| k.div_ceil(k.div_ceil(it).next_multiple_of(128));
                wanted.map(evened).into()
            }
            Format::Mxfp4 => wanted.map(|it| 1 << it.ilog2()).into(),
        }
    }
}

fn is_gfx950(gpu: &Gpu) -> bool {
    gpu.processor == "gfx950"
}

/// gfx942 has no instruction that converts to bf16, so its kernels come with ties to even, ties away and truncation.
fn roundings(gpu: &Gpu) -> &'static [&'static str] {
    match is_gfx950(gpu) {
        true => &[""],
        false => &["_rtne", "_rtna", "_rtz"],
    }
}

fn mask(problem: Attention) -> &'static str {
    if problem.is_causal { "_causal" } else { "" }
}

fn fastest_first(mut variants: Vec<Variant>) -> anyhow::Result<Vec<Variant>> {
    ensure!(!variants.is_empty(), "aiter has no kernel for it");
    variants.sort_by(|a, b| a.microseconds.total_cmp(&b.microseconds));
    Ok(variants)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn splits_are_those_that_aiters_launchers_accept() {
        let splits = |format: Format, k, tiles| Vec::from_iter(format.splits(k, tiles, 256));
        assert_eq!(splits(Format::Bf16, 4096, 64), [2, 4, 8]);
        assert_eq!(splits(Format::Bf16, 4096, 1000), [2]);
        assert!(splits(Format::Bf16, 4096, 1025).is_empty());
        // Nine blocks of K make no four or eight parts of equal length but for the last.
        assert_eq!(splits(Format::BlockScaledFp8, 9 * 128, 64), [2, 3, 5]);
        assert_eq!(splits(Format::Mxfp4, 4096, 40), [2, 4, 8]);
    }
}
