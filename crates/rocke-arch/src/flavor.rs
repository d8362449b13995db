//! The dialects of AMDGPU LLVM IR.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

/// The facts on which versions and forks of LLVM disagree.
///
/// The major version does not settle them, so unless a preset is named, they come from asking the compiler.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Flavor {
    /// The module's `target datalayout`.
    pub data_layout: Cow<'static, str>,
    /// The width of the size argument of `llvm.amdgcn.make.buffer.rsrc`: 32 or 64.
    pub buffer_size_bits: u32,
}

macro_rules! data_layout {
    ($mangling:literal, $p8:literal) => {
        Cow::Borrowed(concat!(
            "e-",
            $mangling,
            "p:64:64-p1:64:64-p2:32:32-p3:32:32-p4:64:64-p5:32:32-p6:32:32-p7:160:256:256:32-",
            $p8,
            "-p9:192:256:256:32-i64:64-v16:16-v24:32-v32:32-v48:64-v96:128-v192:256-v256:256-v512:512",
            "-v1024:1024-v2048:2048-n32:64-S32-A5-G1-ni:7:8:9"
        ))
    };
}

impl Flavor {
    /// The compiler of ROCm before 7.2.
    pub const LLVM20: Flavor = Flavor {
        data_layout: data_layout!("", "p8:128:128"),
        buffer_size_bits: 32,
    };
    /// The compiler of ROCm from 7.2.
    pub const LLVM22: Flavor = Flavor {
        data_layout: data_layout!("", "p8:128:128:128:48"),
        buffer_size_bits: 64,
    };
    /// The compiler of ROCm from 7.13.
    pub const LLVM23: Flavor = Flavor {
        data_layout: data_layout!("m:e-", "p8:128:128:128:48"),
        buffer_size_bits: 64,
    };

    /// The presets, by name.
    pub const PRESETS: [(&str, Flavor); 3] = [
        ("llvm20", Flavor::LLVM20),
        ("llvm22", Flavor::LLVM22),
        ("llvm23", Flavor::LLVM23),
    ];

    /// Whether the compiler is older than LLVM 22, which widened buffer sizes.
    pub fn predates_llvm22(&self) -> bool {
        self.buffer_size_bits == 32
    }

    /// The name of the preset with the same facts, if there is one.
    pub fn preset_name(&self) -> Option<&'static str> {
        Flavor::PRESETS
            .into_iter()
            .find(|(_, preset)| preset == self)
            .map(|(name, _)| name)
    }
}

/// Equal text means equal facts, so it can stand in a cache key.
impl fmt::Display for Flavor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.preset_name() {
            Some(name) => f.write_str(name),
            None => {
                write!(
                    f,
                    "custom (i{} buffer sizes, layout {})",
                    self.buffer_size_bits, self.data_layout
                )
            }
        }
    }
}

/// A name that is no preset.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("unknown LLVM flavor `{0}`; the flavors are {names}", names = Flavor::PRESETS.map(|(name, _)| name).join(", "))]
pub struct UnknownFlavor(pub String);

impl FromStr for Flavor {
    type Err = UnknownFlavor;

    fn from_str(text: &str) -> Result<Self, UnknownFlavor> {
        let preset = Flavor::PRESETS
            .into_iter()
            .find(|(name, _)| name.eq_ignore_ascii_case(text.trim()));
        preset
            .map(|(_, flavor)| flavor)
            .ok_or_else(|| UnknownFlavor(text.to_owned()))
    }
}
