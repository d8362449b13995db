//! Lowers verified rocKE kernels to AMDGPU LLVM IR.
