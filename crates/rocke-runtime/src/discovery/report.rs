//! What a search looks for, and what it says afterwards.

use std::fmt;
use std::path::PathBuf;

use super::Release;
use super::places::OLDEST_SYSTEM_LLVM;

/// A library that rocKE loads at run time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Library {
    /// ROCm's compiler.
    Comgr,
    /// ROCm's runtime.
    Hip,
    /// The compiler that is used where there is no comgr.
    Llvm,
}

impl Library {
    /// Its file name, up to `.so`.
    pub fn stem(self) -> &'static str {
        match self {
            Self::Comgr => "libamd_comgr",
            Self::Hip => "libamdhip64",
            Self::Llvm => "libLLVM",
        }
    }

    /// The environment variable that chooses a copy.
    pub fn variable(self) -> &'static str {
        match self {
            Self::Comgr => "ROCKE_COMGR_LIB",
            Self::Hip => "ROCKE_HIP_LIB",
            Self::Llvm => "ROCKE_LLVM_LIB",
        }
    }
}

/// How a library was come by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// A `ROCKE_*_LIB` variable names it.
    Override,
    /// The process has loaded it already.
    Mapped,
    /// It is under `ROCM_PATH` or `ROCM_HOME`.
    RocmPath,
    /// It is part of the pip SDK.
    RocmSdk,
    /// It is under `/opt`.
    Opt,
    /// It is the LLVM of a Rust toolchain.
    Toolchain,
    /// It is where the system's loader looks.
    Loader,
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Override => "override",
            Self::Mapped => "mapped",
            Self::RocmPath => "rocm_path",
            Self::RocmSdk => "rocm_sdk",
            Self::Opt => "opt",
            Self::Toolchain => "toolchain",
            Self::Loader => "loader",
        })
    }
}

/// One copy of a library.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Candidate {
    /// What to hand to `dlopen`.
    pub path: PathBuf,
    /// How it was come by.
    pub source: Source,
}

impl Candidate {
    /// The ROCm release that it is part of, if its installation says.
    pub fn rocm_release(&self) -> Option<Release> {
        Release::of_library(&self.path)
    }
}

/// A place that was passed over.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Attempt {
    /// The step of the search that it belongs to.
    pub source: Source,
    /// A file, directory, pattern, variable or command.
    pub place: String,
    /// Why it was passed over.
    pub reason: String,
}

impl fmt::Display for Attempt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}: {}",
            self.place,
            self.reason.replace('\n', "\n      ")
        )
    }
}

/// The outcome of a search, where `T` is what loading gave.
#[derive(Clone, Debug)]
pub struct Search<T> {
    /// What was sought.
    pub library: Library,
    /// The copy that loaded.
    pub found: Option<(Candidate, T)>,
    /// What was passed over before it, in order.
    pub tried: Vec<Attempt>,
}

impl<T> Search<T> {
    /// The same search, with something else made of what loaded.
    pub fn map<U>(self, change: impl FnOnce(T) -> U) -> Search<U> {
        let found = self
            .found
            .map(|(candidate, loaded)| (candidate, change(loaded)));
        Search {
            library: self.library,
            found,
            tried: self.tried,
        }
    }

    /// The copy that loaded, or an error that lists each place tried.
    pub fn into_result(self) -> Result<(Candidate, T), NotFound> {
        self.found.ok_or(NotFound {
            library: self.library,
            tried: self.tried,
        })
    }
}

/// No copy of a library could be loaded.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct NotFound {
    /// What was sought.
    pub library: Library,
    /// Each place that was tried, in order.
    pub tried: Vec<Attempt>,
}

impl NotFound {
    /// What to do about it.
    pub fn help(&self) -> String {
        let variable = self.library.variable();
        if self
            .tried
            .last()
            .is_some_and(|attempt| attempt.source == Source::Override)
        {
            format!("{variable} is final: correct it, or unset it to search")
        } else if self.library == Library::Llvm {
            format!(
                "install Rust with rustup or LLVM {OLDEST_SYSTEM_LLVM} or newer, or set {variable} to a libLLVM"
            )
        } else {
            format!(
                "set ROCM_PATH to the root of a ROCm installation, or {variable} to the library"
            )
        }
    }
}

impl fmt::Display for NotFound {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "found no usable {}; tried, in order:",
            self.library.stem()
        )?;
        self.tried
            .iter()
            .try_for_each(|attempt| writeln!(f, "  {attempt}"))?;
        write!(f, "help: {}", self.help())
    }
}
