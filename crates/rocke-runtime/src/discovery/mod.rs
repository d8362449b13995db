//! Finds comgr, HIP and LLVM.
//!
//! Discovery only names candidates, in order. The caller's closure loads them, so that a compiler can be tried
//! in a worker and HIP in this process.

mod places;
mod release;
mod report;
mod sdk;

use std::collections::HashSet;
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use crate::Environment;
use crate::sync::ForkSafe;
use places::Place;
pub use release::Release;
pub use report::{Attempt, Candidate, Library, NotFound, Search, Source};

/// Searches one [`Environment`] for libraries.
#[derive(Debug)]
pub struct Discovery {
    environment: Environment,
    sdk_root: ForkSafe<Mutex<Option<Result<PathBuf, String>>>>,
}

impl Discovery {
    /// Nothing is read until a search.
    pub fn new(environment: Environment) -> Self {
        Self {
            environment,
            sdk_root: ForkSafe::default(),
        }
    }

    /// The environment that is searched.
    pub fn environment(&self) -> &Environment {
        &self.environment
    }

    /// Offers each copy of `library` to `load`, best first, until one is accepted.
    ///
    /// ```
    /// use rocke_runtime::{Discovery, Environment, Library};
    ///
    /// let discovery = Discovery::new(Environment::isolated("/nowhere"));
    /// let search = discovery.search(Library::Hip, |candidate| std::fs::File::open(&candidate.path));
    /// assert!(search.into_result().unwrap_err().to_string().contains("set ROCM_PATH"));
    /// ```
    pub fn search<T, E: Display>(
        &self,
        library: Library,
        mut load: impl FnMut(&Candidate) -> Result<T, E>,
    ) -> Search<T> {
        let mut search = Search {
            library,
            found: None,
            tried: Vec::new(),
        };
        let mut seen = HashSet::new();
        for place in self.places(library) {
            if place.files.is_empty() {
                search.tried.push(Attempt {
                    source: place.source,
                    place: place.name,
                    reason: place.absence,
                });
            }
            for path in place.files {
                if !seen.insert(resolved(&path)) {
                    continue;
                }
                let candidate = Candidate {
                    path,
                    source: place.source,
                };
                match load(&candidate) {
                    Ok(loaded) => {
                        return Search {
                            found: Some((candidate, loaded)),
                            ..search
                        };
                    }
                    Err(reason) => search.tried.push(Attempt {
                        source: place.source,
                        place: candidate.path.display().to_string(),
                        reason: reason.to_string(),
                    }),
                }
            }
            if place.is_final {
                break;
            }
        }
        search
    }

    /// Each step is taken only when those before it have failed, since some are slow.
    fn places(&self, library: Library) -> impl Iterator<Item = Place> {
        type Step = fn(&Discovery, Library) -> Vec<Place>;
        let steps: &[Step] = match library {
            Library::Comgr | Library::Hip => &[
                Self::chosen,
                Self::mapped,
                Self::beside_partner,
                Self::rocm_path,
                Self::sdk_packages,
                Self::sdk_command,
                Self::opt,
                Self::system_loader,
            ],
            Library::Llvm => &[
                Self::chosen,
                Self::build_toolchain,
                Self::installed_toolchains,
                Self::system_llvm,
            ],
        };
        steps.iter().flat_map(move |step| step(self, library))
    }
}

/// `path` with its links followed, or as it is if it does not exist.
pub(crate) fn resolved(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.into())
}

/// The paths under `dir` that match `pattern`.
fn matching(dir: &Path, pattern: &str) -> Vec<PathBuf> {
    let pattern = format!(
        "{}/{pattern}",
        glob::Pattern::escape(dir.to_string_lossy().trim_end_matches('/'))
    );
    glob::glob(&pattern)
        .into_iter()
        .flatten()
        .flatten()
        .collect()
}

/// The numbers in a name, so that 7.2 sorts before 7.13.
fn numbers(name: &str) -> Vec<u32> {
    name.split(|c: char| !c.is_ascii_digit())
        .filter_map(|digits| digits.parse().ok())
        .collect()
}

fn file_name(path: &Path) -> &str {
    path.file_name()
        .and_then(|name| name.to_str())
        .unwrap_or_default()
}
