//! A GPU kernel engine for AMD GPUs.

pub mod files;

pub use rocke_arch as arch;
pub use rocke_arch::Scalar;
pub use rocke_emu as emu;
pub use rocke_fusion as fusion;
pub use rocke_fusion::HostTensor;
pub use rocke_ir as ir;
pub use rocke_kernels as kernels;
pub use rocke_lower as lower;
pub use rocke_object as object;
pub use rocke_runtime as runtime;
