//! Why bytes were refused.

use crate::elf::VERSIONS;

/// Why bytes could not be read or linked as a code object.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The bytes do not start with ELF's magic number.
    #[error("not an AMDGPU code object: it is not an ELF file")]
    NotElf,
    /// The bytes are a clang offload bundle, which wraps code objects.
    #[error(
        "this is an offload bundle, not a bare code object\n\
         help: extract one with `clang-offload-bundler --unbundle`, or build with `--no-gpu-bundle-output`"
    )]
    Bundle,
    /// An ELF file for another processor or operating system.
    #[error("not an AMDGPU code object: it is an ELF file for {0}")]
    Foreign(String),
    /// A relocatable object where a loadable one is needed.
    #[error("this object is not linked yet\nhelp: link it with `ld.lld -shared`")]
    NotLinked,
    /// Anything but a relocatable object was given to the linker.
    #[error("only a relocatable object can be linked, and this is not one")]
    NotRelocatable,
    /// A code object version whose layout we do not read.
    #[error(
        "code object version {0} is not supported, only versions {first} to {last}\n\
         help: build it with `-mcode-object-version=5`",
        first = VERSIONS.start(), last = VERSIONS.end()
    )]
    Version(u32),
    /// The header names a processor that we have no name for.
    #[error("the code object is for an unknown AMD processor (machine number {0:#04x})")]
    UnknownProcessor(u32),
    /// The headers describe more bytes than there are.
    #[error(
        "the code object is truncated: its {part} ends at byte {needed}, but it has only {found} bytes"
    )]
    Truncated {
        /// What is cut off.
        part: &'static str,
        /// Where that part ends.
        needed: u64,
        /// How many bytes there are.
        found: usize,
    },
    /// The parts of the file contradict each other.
    #[error("the code object is damaged: {0}")]
    Damaged(String),
    /// The code uses a symbol that nothing defines.
    #[error(
        "undefined symbol `{0}`\nnote: no device library is linked, and a misspelt intrinsic ends up here too"
    )]
    UndefinedSymbol(String),
    /// A relocation that we do not apply.
    #[error("relocation {kind} against `{symbol}` is not supported")]
    UnsupportedRelocation {
        /// Its name in LLVM's AMDGPU guide.
        kind: String,
        /// The symbol that it refers to.
        symbol: String,
    },
    /// The object holds no kernel of the name asked for.
    #[error("the code object has no kernel `{name}`; it has: {}", if known.is_empty() { "none".into() } else { known.join(", ") })]
    NoSuchKernel {
        /// The name asked for.
        name: String,
        /// The kernels that it does hold.
        known: Vec<String>,
    },
}

impl Error {
    pub(crate) fn damaged(what: impl Into<String>) -> Self {
        Self::Damaged(what.into())
    }
}

impl From<object::Error> for Error {
    fn from(error: object::Error) -> Self {
        Self::Damaged(error.to_string())
    }
}
