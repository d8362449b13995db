//! A GEMM's main loop, for any kernel that has one.
//!
//! ```text
//! accumulators[M, N] = sum over K tiles of  A[M, K tile] * B[N, K tile]ᵀ
//! ```
//!
//! A [`TileSpace`] says which tiles are worth having, and a [`Tiling`] is one of them with its
//! loop.

mod main_loop;
mod ping_pong;
mod promotion;
mod residual;
mod scales;
mod space;
mod tiling;

use std::fmt;

pub use main_loop::Accumulators;
use rocke_arch::Scalar;
pub use scales::Scaling;
pub use space::{OperandLoads, TileSpace};
pub use tiling::{Producer, Tiling};

/// How a GEMM is divided among workgroups and waves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct GemmTile {
    /// Rows of the result in one workgroup.
    pub m: u32,
    /// Columns of the result in one workgroup.
    pub n: u32,
    /// The K tile: how far one step of the main loop goes along K.
    pub k: u32,
    /// Waves in a workgroup.
    pub waves: u32,
}

impl GemmTile {
    /// The LDS that one K tile of both operands takes.
    pub fn stage_bytes(self, dtype: Scalar) -> u32 {
        (self.m + self.n) * self.k * dtype.bytes()
    }
}

impl fmt::Display for GemmTile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}x{}x{} with {} waves",
            self.m, self.n, self.k, self.waves
        )
    }
}
