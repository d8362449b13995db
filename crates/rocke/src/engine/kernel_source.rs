//! A kernel before it is compiled, and its way to text.

use std::sync::Arc;

use rocke_arch::{Arch, Flavor, Signature, Vendor};
use rocke_ir::{Kernel, Verified, verify};
use rocke_kernels::Spec;

use crate::Result;

/// Something to compile. Make it with `into()`.
#[derive(Clone, Debug)]
pub enum KernelSource {
    /// One of the library's kernels. It is built only if no cache has its code.
    Library(Spec),
    /// An author's own kernel, which is known by its IR.
    Authored(Arc<Kernel>),
}

impl From<Spec> for KernelSource {
    fn from(spec: Spec) -> Self {
        Self::Library(spec)
    }
}

impl From<Kernel> for KernelSource {
    fn from(kernel: Kernel) -> Self {
        Self::Authored(kernel.into())
    }
}

impl KernelSource {
    /// Its name and parameters.
    pub fn signature(&self) -> Signature {
        match self {
            Self::Library(spec) => spec.signature(),
            Self::Authored(kernel) => kernel.signature().clone(),
        }
    }

    /// Whether it is a caller's own, on its own or as an operation of a graph.
    pub(crate) fn is_authored(&self) -> bool {
        match self {
            Self::Library(spec) => spec.authored_kernel().is_some(),
            Self::Authored(_) => true,
        }
    }

    /// Text that tells its code from that of any other kernel, or any other build of ours.
    pub(crate) fn key(&self, arch: Arch, passes: bool) -> Result<String> {
        let kernel = match self {
            Self::Library(spec) => spec.to_string(),
            // Only a valid kernel's text says all there is to say about it.
            Self::Authored(_) => {
                let text = self.verified(arch, false)?.kernel().to_string();
                format!("ir={}", blake3::hash(text.as_bytes()))
            }
        };
        Ok(format!(
            "{kernel} build={}{}",
            env!("ROCKE_BUILD_ID"),
            if passes { "" } else { " passes=off" }
        ))
    }

    pub(crate) fn verified(&self, arch: Arch, passes: bool) -> Result<Verified> {
        let kernel = match self {
            Self::Library(spec) => spec.build(),
            Self::Authored(kernel) => Kernel::clone(kernel),
        };
        let verified = verify(kernel, arch)?;
        Ok(if passes {
            verified.optimize()
        } else {
            verified
        })
    }

    /// What the architecture's compiler takes.
    pub(crate) fn lowered(&self, arch: Arch, passes: bool, flavor: &Flavor) -> Result<String> {
        let kernel = self.verified(arch, passes)?;
        Ok(match arch.vendor() {
            Vendor::Amd => rocke_lower::llvm_ir(&kernel, flavor),
            Vendor::Nvidia => rocke_lower::ptx(&kernel),
        })
    }
}
