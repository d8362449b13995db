//! The target that an ELF header's flags name.

use std::fmt;

use crate::Error;

/// `EF_AMDGPU_MACH` values, from LLVM's AMDGPU guide. It goes beyond the architectures that rocKE builds for, so that
/// any code object can be inspected, and refused by name.
#[rustfmt::skip]
const PROCESSORS: &[(u32, &str)] = &[
    (0x2a, "gfx803"), (0x2c, "gfx900"), (0x2d, "gfx902"), (0x2e, "gfx904"), (0x2f, "gfx906"),
    (0x30, "gfx908"), (0x31, "gfx909"), (0x3f, "gfx90a"), (0x32, "gfx90c"), (0x40, "gfx940"),
    (0x4b, "gfx941"), (0x4c, "gfx942"), (0x4f, "gfx950"),
    (0x33, "gfx1010"), (0x34, "gfx1011"), (0x35, "gfx1012"), (0x42, "gfx1013"), (0x36, "gfx1030"),
    (0x37, "gfx1031"), (0x38, "gfx1032"), (0x39, "gfx1033"), (0x3e, "gfx1034"), (0x3d, "gfx1035"),
    (0x45, "gfx1036"),
    (0x41, "gfx1100"), (0x46, "gfx1101"), (0x47, "gfx1102"), (0x44, "gfx1103"), (0x43, "gfx1150"),
    (0x4a, "gfx1151"), (0x55, "gfx1152"), (0x58, "gfx1153"),
    (0x48, "gfx1200"), (0x4e, "gfx1201"), (0x49, "gfx1250"), (0x5a, "gfx1251"),
    (0x51, "gfx9-generic"), (0x5f, "gfx9-4-generic"), (0x52, "gfx10-1-generic"), (0x53, "gfx10-3-generic"),
    (0x54, "gfx11-generic"), (0x59, "gfx12-generic"),
];

/// The processor that a code object was built for, and the modes that it needs.
///
/// It prints as a target id, such as `gfx942:sramecc+:xnack-`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Target {
    /// The processor's name, such as `gfx942`.
    pub processor: &'static str,
    /// Whether SRAM ECC must be on or off; `None` runs either way.
    pub sramecc: Option<bool>,
    /// Whether XNACK replay must be on or off; `None` runs either way.
    pub xnack: Option<bool>,
}

impl Target {
    pub(crate) fn from_flags(flags: u32) -> Result<Self, Error> {
        let machine = flags & 0xff;
        let &(_, processor) = PROCESSORS
            .iter()
            .find(|entry| entry.0 == machine)
            .ok_or(Error::UnknownProcessor(machine))?;
        // Two bits each: unsupported, any, off, on.
        let mode =
            |shift: u32| [None, None, Some(false), Some(true)][(flags >> shift & 3) as usize];
        Ok(Self {
            processor,
            xnack: mode(8),
            sramecc: mode(10),
        })
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.processor)?;
        for (name, mode) in [("sramecc", self.sramecc), ("xnack", self.xnack)] {
            if let Some(on) = mode {
                write!(f, ":{name}{}", if on { '+' } else { '-' })?;
            }
        }
        Ok(())
    }
}
