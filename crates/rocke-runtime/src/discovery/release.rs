//! Which ROCm release a library belongs to.

use std::path::Path;
use std::{fmt, fs};

use rocke_arch::Flavor;

use super::{file_name, matching, numbers, resolved};

/// A ROCm release, such as 7.2. Releases compare by number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Release {
    /// The 7 of 7.2.
    pub major: u32,
    /// The 2 of 7.2.
    pub minor: u32,
}

impl Release {
    /// The flavor of the compiler that AMD ships in this release. Repackagers differ, so this is the last resort.
    pub fn flavor(self) -> Flavor {
        match (self.major, self.minor) {
            (..7, _) | (7, ..2) => Flavor::LLVM20,
            (7, ..13) => Flavor::LLVM22,
            _ => Flavor::LLVM23,
        }
    }

    pub(super) fn of_library(library: &Path) -> Option<Self> {
        Self::of_root(resolved(library).parent()?.parent()?)
    }

    /// In `rocm-7.2.0/core-7.13` the outer directory is the release, and the inner one a component of it.
    pub(super) fn of_root(root: &Path) -> Option<Self> {
        let name = file_name(root);
        let outer = || Self::of_root(root.parent().filter(|_| name.starts_with("core"))?);
        let version_file = || Self::parse(&fs::read_to_string(root.join(".info/version")).ok()?);
        let own_name = || Self::parse(name.strip_prefix("rocm-").or(name.strip_prefix("core-"))?);
        let wheel = || {
            let packages = root.parent().filter(|_| name.starts_with("_rocm_sdk"))?;
            Self::parse(file_name(
                matching(packages, "rocm_sdk_core-*.dist-info").first()?,
            ))
        };
        outer()
            .or_else(version_file)
            .or_else(own_name)
            .or_else(wheel)
    }

    fn parse(text: &str) -> Option<Self> {
        numbers(text)
            .first_chunk()
            .map(|&[major, minor]| Self { major, minor })
    }
}

impl fmt::Display for Release {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.major, self.minor)
    }
}
