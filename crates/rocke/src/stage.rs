//! The forms of a kernel that can be shown.

use std::fmt;

/// A form that a kernel takes on its way to a device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// Our IR after our passes, as in a `.rir` file.
    Ir,
    /// AMDGPU LLVM IR.
    Llvm,
    /// AMD assembly.
    Asm,
    /// NVIDIA's PTX.
    Ptx,
}

impl Stage {
    /// Every stage.
    pub const ALL: [Self; 4] = [Self::Ir, Self::Llvm, Self::Asm, Self::Ptx];

    /// What the command line calls it.
    pub fn name(self) -> &'static str {
        ["ir", "llvm", "asm", "ptx"][self as usize]
    }
}

impl fmt::Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
