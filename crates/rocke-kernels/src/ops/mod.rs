//! The operators, one folder each. In each, `mod.rs` has the operator and its `Config`, and the
//! other files have its kernels and how they are chosen.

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

pub use row_split::RowSplitConfig;

/// The workgroup sizes that are worth timing, where any would work.
const WORKGROUP_SIZES: [u32; 5] = [64, 128, 256, 512, 1024];

/// The nearest size to `threads` that is a power of two of whole waves.
fn workgroup_size(arch: Arch, threads: u32) -> u32 {
    threads
        .clamp(arch.wave_size(), arch.max_block_threads())
        .next_power_of_two()
}
