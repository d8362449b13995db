//! The GPU that dispatch chooses for.

use rocke_arch::Arch;

/// What an operator will run on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Machine {
    /// The architecture.
    pub arch: Arch,
    /// How many compute units there are to fill.
    pub compute_units: u32,
}

impl From<Arch> for Machine {
    fn from(arch: Arch) -> Machine {
        Machine {
            arch,
            compute_units: arch.typical_compute_units(),
        }
    }
}

impl Machine {
    pub(crate) fn units(self) -> u64 {
        self.compute_units.max(1).into()
    }
}
