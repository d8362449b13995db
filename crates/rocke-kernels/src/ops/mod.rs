//! The operators, one folder each. In each, `mod.rs` has the operator and its `Config`, and the other
//! files have its kernels and how they are chosen.

pub mod attention;
pub(crate) mod conv;
pub(crate) mod cumsum;
pub(crate) mod gather;
pub(crate) mod gemm;
pub(crate) mod horizontal;
pub(crate) mod moe;
pub(crate) mod pointwise;
pub(crate) mod reduction;
mod row_split;
pub(crate) mod top_k;

use rocke_arch::Arch;

use crate::error::Result;
use crate::operator::{Config, Tuning};

/// Refuses a setting that the library's operator for this [problem](crate::OperatorDef::problem) lacks
/// or cannot read. That of any other operator may be anything.
pub fn check_tuning(problem: &str, tuning: &Tuning) -> Result {
    match problem.split_whitespace().next().unwrap_or_default() {
        "append_kv" => attention::AppendKvConfig::check(tuning),
        "attention" | "attention_backward" => attention::AttentionConfig::check(tuning),
        "conv" => conv::ConvolutionConfig::check(tuning),
        "cumsum" | "top_k" => row_split::ScanConfig::check(tuning),
        "gather" => gather::GatherConfig::check(tuning),
        "gemm" => gemm::GemmConfig::check(tuning),
        "moe_sort" => moe::ExpertSortConfig::check(tuning),
        "pointwise" => pointwise::PointwiseConfig::check(tuning),
        "rows" => reduction::ReductionConfig::check(tuning),
        _ => Ok(()),
    }
}

pub use row_split::ScanConfig;

/// The workgroup sizes that are worth timing, where any would work.
const WORKGROUP_SIZES: [u32; 5] = [64, 128, 256, 512, 1024];

/// The nearest size to `threads` that is a power of two of whole waves.
fn workgroup_size(arch: Arch, threads: u32) -> u32 {
    threads
        .clamp(arch.wave_size(), arch.max_block_threads())
        .next_power_of_two()
}
