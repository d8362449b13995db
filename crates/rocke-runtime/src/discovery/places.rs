//! The steps of a search.

use std::cmp::Reverse;
use std::fs;
use std::path::{Path, PathBuf};

use super::{Discovery, Library, Release, Source, file_name, matching, numbers, resolved};
use crate::loader;

pub(super) const OLDEST_SYSTEM_LLVM: u32 = 19;

/// Somewhere that a library may be, and the copies that are there.
#[derive(Clone, Debug)]
pub struct Place {
    pub source: Source,
    pub name: String,
    pub files: Vec<PathBuf>,
    /// What to report if there are no files.
    pub absence: String,
    /// Whether the search ends here, even if no file loads.
    pub is_final: bool,
}

impl Place {
    pub fn new(source: Source, name: impl Into<String>, files: Vec<PathBuf>) -> Self {
        Self {
            source,
            name: name.into(),
            files,
            absence: "no such library".into(),
            is_final: false,
        }
    }

    pub fn absent(source: Source, name: impl Into<String>, reason: impl Into<String>) -> Self {
        Self {
            absence: reason.into(),
            ..Self::new(source, name, Vec::new())
        }
    }
}

impl Library {
    fn partner(self) -> Self {
        if self == Self::Hip {
            Self::Comgr
        } else {
            Self::Hip
        }
    }

    /// Wheels may put a hash after the stem. `libamd_comgr_stub` and `libLLVM-C` are other libraries.
    pub(crate) fn is_named(self, path: &Path) -> bool {
        let Some((suffix, _)) = file_name(path)
            .strip_prefix(self.stem())
            .and_then(|rest| rest.split_once(".so"))
        else {
            return false;
        };
        suffix.is_empty()
            || suffix.starts_with('-') && suffix.contains(|c: char| c.is_ascii_digit())
    }

    /// The copies among `paths`: the newest soname first, and the unversioned name last.
    fn copies(self, paths: impl IntoIterator<Item = PathBuf>) -> Vec<PathBuf> {
        let mut files: Vec<_> = paths
            .into_iter()
            .filter(|path| self.is_named(path))
            .collect();
        files.sort_by_cached_key(|path| {
            (
                Reverse(self.major(path)),
                file_name(path).len(),
                path.clone(),
            )
        });
        files
    }

    fn major(self, path: &Path) -> Option<u32> {
        numbers(file_name(path).strip_prefix(self.stem())?)
            .first()
            .copied()
    }

    pub(super) fn in_dir(self, dir: &Path) -> Vec<PathBuf> {
        self.copies(
            fs::read_dir(dir)
                .into_iter()
                .flatten()
                .flatten()
                .map(|entry| entry.path()),
        )
    }

    pub(super) fn in_dirs(self, dirs: impl IntoIterator<Item = PathBuf>) -> Vec<PathBuf> {
        dirs.into_iter().flat_map(|dir| self.in_dir(&dir)).collect()
    }
}

impl Discovery {
    pub(super) fn chosen(&self, library: Library) -> Vec<Place> {
        let Some(path) = self.environment.var(library.variable()).map(Path::new) else {
            return Vec::new();
        };
        // A bare name that is no file here is a soname, which the loader resolves.
        let path = std::path::absolute(path)
            .ok()
            .filter(|file| file.exists())
            .unwrap_or_else(|| path.into());
        vec![Place {
            is_final: true,
            ..Place::new(Source::Override, library.variable(), vec![path])
        }]
    }

    pub(super) fn mapped(&self, library: Library) -> Vec<Place> {
        let files: Vec<_> = self
            .environment
            .mapped()
            .into_iter()
            .filter(|path| library.is_named(path))
            .collect();
        // A second HIP would not know the first one's streams and memory.
        let is_final = library == Library::Hip && !files.is_empty();
        vec![Place {
            files,
            is_final,
            ..Place::absent(Source::Mapped, "this process", "not loaded")
        }]
    }

    /// When the other library is chosen or mapped, its installation comes first.
    pub(super) fn beside_partner(&self, library: Library) -> Vec<Place> {
        let mut partners = self
            .chosen(library.partner())
            .into_iter()
            .chain(self.mapped(library.partner()));
        let place = partners.find_map(|partner| {
            let dir = partner
                .files
                .first()?
                .parent()
                .filter(|dir| dir.is_absolute())?;
            Some(Place::new(
                partner.source,
                dir.display().to_string(),
                library.in_dir(dir),
            ))
        });
        place
            .into_iter()
            .filter(|place| !place.files.is_empty())
            .collect()
    }

    pub(super) fn rocm_path(&self, library: Library) -> Vec<Place> {
        let place = |variable: &str| {
            let Some(root) = self
                .environment
                .var(variable)
                .and_then(|root| std::path::absolute(root).ok())
            else {
                let is_set = self
                    .environment
                    .vars()
                    .contains_key(std::ffi::OsStr::new(variable));
                return Place::absent(
                    Source::RocmPath,
                    variable,
                    if is_set { "empty" } else { "not set" },
                );
            };
            let name = format!("{variable}={}", root.display());
            if !root.is_dir() {
                return Place::absent(Source::RocmPath, name, "no such directory");
            }
            let components = newest_first(matching(&root, "core*/lib"));
            let dirs = [root.join("lib"), root.join("lib64")]
                .into_iter()
                .chain(components)
                .chain([root]);
            Place::new(Source::RocmPath, name, library.in_dirs(dirs))
        };
        ["ROCM_PATH", "ROCM_HOME"].map(place).into()
    }

    pub(super) fn opt(&self, library: Library) -> Vec<Place> {
        let opt = self.environment.path("/opt");
        let patterns = ["rocm*/core-*/lib", "rocm*/lib"];
        let mut dirs: Vec<_> = patterns
            .iter()
            .flat_map(|pattern| newest_first(matching(&opt, pattern)))
            .collect();
        // What an upgrade leaves behind of an installation must not be paired with another's library.
        dirs.sort_by_cached_key(|dir| library.partner().in_dir(dir).is_empty());
        let name = patterns
            .map(|pattern| opt.join(pattern).display().to_string())
            .join(", ");
        vec![Place::new(Source::Opt, name, library.in_dirs(dirs))]
    }

    /// Resolves the sonames as the loader would, because a cache hit must know the file without loading it.
    pub(super) fn system_loader(&self, library: Library) -> Vec<Place> {
        let suffixes = if library == Library::Hip {
            [".7", ".6", ""]
        } else {
            [".3", ".2", ""]
        };
        let names = suffixes.map(|suffix| format!("{}.so{suffix}", library.stem()));
        let (first, last) = self.environment.loader_dirs();
        let named = |dirs: Vec<PathBuf>| {
            let paths = dirs
                .iter()
                .flat_map(|dir| names.iter().map(|name| dir.join(name)));
            paths.filter(|path| path.exists()).collect::<Vec<_>>()
        };
        let files = [named(first), self.loader_cache(library), named(last)].concat();
        vec![Place {
            files,
            ..Place::absent(
                Source::Loader,
                names.join(", "),
                "not on the system loader's path",
            )
        }]
    }

    fn loader_cache(&self, library: Library) -> Vec<PathBuf> {
        let cache = fs::read(self.environment.path("/etc/ld.so.cache")).unwrap_or_default();
        let listed = loader::cached_libraries(&cache).filter(|path| library.is_named(path));
        library.copies(
            listed
                .map(|path| self.environment.path(path))
                .filter(|path| path.exists()),
        )
    }

    pub(super) fn build_toolchain(&self, library: Library) -> Vec<Place> {
        let dir = self.environment.path(rocke_sys::BUILD_SYSROOT).join("lib");
        vec![Place::new(
            Source::Toolchain,
            dir.display().to_string(),
            toolchain_llvm(library, [dir]),
        )]
    }

    pub(super) fn installed_toolchains(&self, library: Library) -> Vec<Place> {
        let environment = &self.environment;
        let on_path = environment
            .program("rustc")
            .and_then(|rustc| Some(resolved(&rustc).parent()?.with_file_name("lib")));
        let home = || Some(Path::new(environment.var("HOME")?).join(".rustup"));
        let rustup = environment
            .var("RUSTUP_HOME")
            .map(PathBuf::from)
            .or_else(home);
        let dirs = on_path.into_iter().chain(
            rustup
                .iter()
                .flat_map(|rustup| matching(rustup, "toolchains/*/lib")),
        );
        vec![Place::new(
            Source::Toolchain,
            "the installed Rust toolchains",
            toolchain_llvm(library, dirs),
        )]
    }

    pub(super) fn system_llvm(&self, library: Library) -> Vec<Place> {
        let (first, last) = self.environment.loader_dirs();
        let packaged = matching(&self.environment.path("/usr/lib"), "llvm-*/lib");
        let system = [
            self.loader_cache(library),
            library.in_dirs(last),
            library.in_dirs(packaged),
        ]
        .concat();
        let mut files = [library.in_dirs(first), library.copies(system)].concat();
        files.retain(|path| library.major(path) >= Some(OLDEST_SYSTEM_LLVM));
        vec![Place::new(
            Source::Loader,
            format!("the system's LLVM {OLDEST_SYSTEM_LLVM} or newer"),
            files,
        )]
    }
}

/// A toolchain's `libLLVM-NN-rust-*.so` is a linker script, and no library.
fn toolchain_llvm(library: Library, dirs: impl IntoIterator<Item = PathBuf>) -> Vec<PathBuf> {
    library.copies(
        library
            .in_dirs(dirs)
            .into_iter()
            .filter(|path| file_name(path).contains(".so.")),
    )
}

/// Orders `lib` directories by release, then by the numbers in their paths.
fn newest_first(mut dirs: Vec<PathBuf>) -> Vec<PathBuf> {
    dirs.sort_by_cached_key(|dir| {
        let dir = resolved(dir);
        Reverse((
            dir.parent().and_then(Release::of_root),
            numbers(&dir.to_string_lossy()),
        ))
    });
    dirs
}
