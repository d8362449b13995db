//! Tensor graphs and their scheduling into fused kernels.
