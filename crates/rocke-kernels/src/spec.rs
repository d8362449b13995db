//! A kernel's specification. (Interface only: the lead replaces this file.)

/// Everything that decides a library kernel's code on one architecture. Its `Display` text is its cache key.
///
/// Once rocke-ir lands it also has `pub fn build(&self) -> rocke_ir::Kernel` and
/// `pub fn signature(&self) -> rocke_arch::Signature`, which builds no IR.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Spec(rocke_arch::Arch);

impl Spec {
    /// The kernel's symbol, such as `gemm_f16_128x128x64`. Different specs can share one.
    pub fn name(&self) -> String {
        self.0.to_string()
    }
}

impl std::fmt::Display for Spec {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}
