//! Tensor graphs and their scheduling into fused kernels.

#![forbid(unsafe_code)]

mod host;
#[allow(dead_code)]
mod size;

pub use host::{HostTensor, WrongLength};
pub use size::{Size, Sizes};
