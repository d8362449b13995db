//! How a device is named on the command line and in code.

use std::fmt;
use std::str::FromStr;

use rocke_arch::Target;

use super::DeviceError;

/// `hip:N`, `cuda:N` or `emu:ARCH`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum DeviceName {
    /// An AMD GPU, by HIP's ordinal.
    Hip(u32),
    /// An NVIDIA GPU, by the CUDA driver's ordinal.
    Cuda(u32),
    /// The emulator, standing in for this target.
    Emulator(Target),
}

/// Case and surrounding space do not matter, and a bare `hip` or `cuda` is that driver's first device.
impl FromStr for DeviceName {
    type Err = DeviceError;

    fn from_str(text: &str) -> Result<Self, DeviceError> {
        let unknown = || DeviceError::UnknownName(text.into());
        let (kind, rest) = text
            .split_once(':')
            .map_or((text, None), |(kind, rest)| (kind, Some(rest.trim())));
        let ordinal = || rest.map_or(Ok(0), str::parse).map_err(|_| unknown());
        match &*kind.trim().to_ascii_lowercase() {
            "hip" => Ok(Self::Hip(ordinal()?)),
            "cuda" => Ok(Self::Cuda(ordinal()?)),
            "emu" => Ok(Self::Emulator(rocke_arch::validate_arch(rest)?)),
            _ => Err(unknown()),
        }
    }
}

impl fmt::Display for DeviceName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Hip(ordinal) => write!(f, "hip:{ordinal}"),
            Self::Cuda(ordinal) => write!(f, "cuda:{ordinal}"),
            Self::Emulator(target) => write!(f, "emu:{target}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_read_as_typed() {
        for (typed, canonical) in [
            ("hip:1", "hip:1"),
            (" CUDA ", "cuda:0"),
            ("emu: GFX942:xnack-", "emu:gfx942:xnack-"),
        ] {
            assert_eq!(typed.parse::<DeviceName>().unwrap().to_string(), canonical);
        }
        for typed in ["", "gfx942", "hip:", "hip:-1", "hip:gfx942", "gpu:0"] {
            assert!(
                matches!(
                    typed.parse::<DeviceName>(),
                    Err(DeviceError::UnknownName(_))
                ),
                "{typed}"
            );
        }
        for typed in ["emu", "emu:", "emu:gfx9999"] {
            assert!(
                matches!(typed.parse::<DeviceName>(), Err(DeviceError::Arch(_))),
                "{typed}"
            );
        }
    }
}
