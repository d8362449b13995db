//! Which of a bundle's code an engine may run, when any build of rocKE may have written the bundle.
//!
//! | The entry is from | It is found by | Which costs |
//! |---|---|---|
//! | This build | Its specification, which ends in a hash of our sources | Nothing |
//! | Another build | The digest of the text that the compiler was given | Building and lowering the kernel |
//! | The first release, which kept no such digest | Nothing | Compiling again |
//!
//! An equal specification from another build proves nothing, since the arithmetic and the arguments
//! behind it may have changed. Equal LLVM IR or PTX is the same kernel, whatever its specification
//! is now called.
//!
//! Running never writes to a bundle: it may be read-only, or shared with an older release.

use std::ffi::OsString;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};

use rocke_arch::{Arch, Flavor, Target};
use rocke_runtime::sync::ForkSafe;
use rocke_runtime::{Artifact, Bundle, BundleEntry};
use rustc_hash::FxHashMap;

use crate::{Error, KernelSource, Result};

/// A bundle as an engine uses it.
#[derive(Debug)]
pub(crate) struct Bundled {
    bundle: Bundle,
    /// The source digest of each specification that has been looked for among other builds'
    /// entries.
    digests: ForkSafe<Mutex<FxHashMap<String, String>>>,
    has_recompiled: AtomicBool,
}

/// A digest of what the compiler is given. Lowering has workarounds for old compilers, so both
/// dialects count.
pub(crate) fn source_digest(kernel: &KernelSource, arch: Arch, passes: bool) -> Result<String> {
    let mut hasher = blake3::Hasher::new();
    for flavor in [Flavor::LLVM20, Flavor::LLVM23] {
        hasher.update(kernel.lowered(arch, passes, &flavor)?.as_bytes());
    }
    Ok(hasher.finalize().to_string())
}

/// The first and the last word of a kernel's name. Those between have changed from one release to
/// the next.
fn operator_and_tile(name: &str) -> [Option<&str>; 2] {
    [name.split('_').next(), name.rsplit('_').next()]
}

fn is_from_this_build(entry: &BundleEntry) -> bool {
    entry
        .specification
        .contains(concat!(" build=", env!("ROCKE_BUILD_ID")))
}

impl Bundled {
    pub fn new(bundle: Bundle) -> Self {
        Self {
            bundle,
            digests: ForkSafe::default(),
            has_recompiled: AtomicBool::new(false),
        }
    }

    /// The entries that run on `device`, with their targets.
    pub fn entries_for(
        &self,
        device: Target,
    ) -> impl Iterator<Item = (&BundleEntry, Target)> + Clone {
        let targeted = self
            .bundle
            .entries()
            .iter()
            .filter_map(|entry| Some((entry, entry.target.parse().ok()?)));
        targeted.filter(move |&(_, target)| device.runs(target))
    }

    /// The compiler of its code for `device`. That of this build's entries comes first.
    pub fn compiler_name(&self, device: Target) -> Option<&str> {
        let entries = self
            .entries_for(device)
            .map(|(entry, _)| entry)
            .filter(|entry| entry.source.is_some());
        entries
            .max_by_key(|entry| is_from_this_build(entry))
            .map(|entry| entry.compiler.as_str())
    }

    /// The code of a kernel whose specification in this build is `key`.
    pub fn find(
        &self,
        kernel: &KernelSource,
        key: &str,
        target: Target,
        passes: bool,
    ) -> Result<Option<Artifact>> {
        if let Some(artifact) = self.bundle.get(key, target)? {
            return Ok(Some(artifact));
        }
        let others = self.entries_for(target).map(|(entry, _)| entry);
        let mut others = others
            .filter(|entry| !is_from_this_build(entry) && entry.source.is_some())
            .peekable();
        if others.peek().is_none() {
            return Ok(None);
        }
        let digests = || self.digests.lock().unwrap_or_else(PoisonError::into_inner);
        let known = digests().get(key).cloned();
        let digest = known.map_or_else(|| source_digest(kernel, target.arch(), passes), Ok)?;
        digests().insert(key.into(), digest.clone());
        match others.find(|entry| entry.source.as_ref() == Some(&digest)) {
            Some(entry) => Ok(self.bundle.get(&entry.specification, target)?),
            None => Ok(None),
        }
    }

    /// Whether another build wrote some of the code for `target`, so that a missing kernel may once
    /// have been there.
    pub fn may_be_stale(&self, target: Target) -> bool {
        self.entries_for(target)
            .any(|(entry, _)| !is_from_this_build(entry))
    }

    /// Whether it seems to hold an older version of a kernel that it lacks, and has not been
    /// migrated since.
    pub fn has_older_version(&self, kernel: &KernelSource, target: Target) -> bool {
        // A code object's file is named for its kernel. PTX files are not, but need no compiler to
        // replace.
        let name = kernel.signature().name;
        let is_namesake = |entry: &BundleEntry| {
            entry
                .file
                .split('-')
                .next()
                .is_some_and(|old| operator_and_tile(old) == operator_and_tile(&name))
        };
        let mut entries = self.entries_for(target).map(|(entry, _)| entry);
        entries.clone().all(|entry| !is_from_this_build(entry))
            && entries.any(|entry| is_namesake(entry) || entry.file.ends_with(".ptx"))
    }

    /// Whether a kernel that it lacks has been compiled again.
    pub fn has_recompiled(&self) -> bool {
        self.has_recompiled.load(Ordering::Relaxed)
    }

    /// Takes note of the outcome of compiling a kernel that it lacks.
    pub fn recompiled(&self, kernel: &KernelSource, outcome: Result<Artifact>) -> Result<Artifact> {
        self.has_recompiled
            .fetch_or(outcome.is_ok(), Ordering::Relaxed);
        outcome.map_err(|error| match error {
            Error::Compile(cause) => {
                let file = format!("{}.rir", kernel.signature().name);
                let command = self.migration_command(vec![file.into()]);
                Error::StaleBundle {
                    dir: self.bundle.dir().into(),
                    command,
                    cause: cause.into(),
                }
            }
            other => other,
        })
    }

    /// The shell command that adds this build's code for each of the bundle's targets, given the
    /// source's arguments.
    pub fn migration_command(&self, source: Vec<OsString>) -> String {
        let mut targets: Vec<_> = self
            .bundle
            .entries()
            .iter()
            .map(|entry| entry.target.as_str())
            .collect();
        targets.sort_unstable();
        targets.dedup();
        let options = [
            "--arch".into(),
            targets.join(",").into(),
            "-o".into(),
            path_argument(self.bundle.dir()),
        ];
        let words: Vec<_> = source
            .iter()
            .chain(&options)
            .map(|word| quoted(&word.to_string_lossy()))
            .collect();
        format!("rocke compile {}", words.join(" "))
    }
}

/// A path that no command takes for an option.
pub(crate) fn path_argument(path: &Path) -> OsString {
    let is_like_an_option = path.as_os_str().as_encoded_bytes().starts_with(b"-");
    if is_like_an_option {
        Path::new(".").join(path).into()
    } else {
        path.into()
    }
}

/// One word of a POSIX shell.
fn quoted(word: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-+=,.:/".contains(c);
    if !word.is_empty() && word.chars().all(is_plain) {
        word.into()
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}
