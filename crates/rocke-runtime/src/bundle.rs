//! Code that is compiled ahead of time, as a folder that loads with no compiler.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::{fs, io};

use rocke_arch::Target;
use serde::{Deserialize, Serialize};

use crate::store::write_atomically;
use crate::{Artifact, Code};

const MANIFEST: &str = "manifest.json";
const VERSION: u32 = 1;

/// A folder of code files, for any number of architectures, and a manifest that says what each is.
#[derive(Clone, Debug)]
pub struct Bundle {
    dir: PathBuf,
    /// Sorted by specification and target.
    entries: Vec<BundleEntry>,
}

/// One file of a [`Bundle`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct BundleEntry {
    /// The text that it is looked up by, as in a [`Cache`](crate::Cache).
    pub specification: String,
    /// A digest of what it was compiled from, by which a writer that has since changed its specifications knows it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
    /// The id of the target that it was built for.
    pub target: String,
    /// The compiler that made it.
    pub compiler: String,
    /// Its name in the folder.
    pub file: String,
    /// The BLAKE3 hash of its contents, in hexadecimal.
    pub blake3: String,
}

#[derive(Serialize, Deserialize)]
struct Manifest<Entries> {
    version: u32,
    #[serde(default)]
    kernels: Entries,
}

/// Why a bundle could not be read or written.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum BundleError {
    /// The file system refused.
    #[error("cannot {action} {}: {error}", path.display())]
    Io {
        /// What was being done.
        action: &'static str,
        /// The file or folder.
        path: PathBuf,
        /// The system's error.
        error: io::Error,
    },
    /// The manifest has a format that this release does not read.
    #[error(
        "{} is a version {found} bundle, but this rocKE reads version {VERSION}\nhelp: compile it again, into an empty folder",
        path.display()
    )]
    Version {
        /// The manifest.
        path: PathBuf,
        /// Its version.
        found: u32,
    },
    /// A file is not what it should be.
    #[error("{} is not a sound part of a bundle: {problem}\nhelp: compile the bundle again, into an empty folder", path.display())]
    Damaged {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        problem: String,
    },
}

impl Bundle {
    /// Reads a bundle's manifest. Its code is read when asked for.
    pub fn open(dir: impl Into<PathBuf>) -> Result<Self, BundleError> {
        let dir = dir.into();
        let path = dir.join(MANIFEST);
        let json = fs::read(&path).map_err(io_error("read", &path))?;
        let Manifest::<serde_json::Value> { version, kernels } =
            serde_json::from_str(&encoding_rs::UTF_8.decode(&json).0).map_err(damaged(&path))?;
        if version != VERSION {
            return Err(BundleError::Version {
                path,
                found: version,
            });
        }
        let mut entries: Vec<BundleEntry> =
            serde_json::from_value(kernels).map_err(damaged(&path))?;
        entries.sort_by(|a, b| a.key().cmp(&b.key()));
        match entries
            .iter()
            .find(|entry| Path::new(&entry.file).file_name() != Some(entry.file.as_ref()))
        {
            Some(entry) => Err(damaged(&path)(format!(
                "`{}` is outside its folder",
                entry.file
            ))),
            None => Ok(Self { dir, entries }),
        }
    }

    /// Adds code to the bundle in `dir`, which is created if need be. Each comes with its specification.
    ///
    /// An entry with the same specification and target is replaced, and the others stay. The manifest changes
    /// last and at once, so a reader sees the old bundle or the new.
    pub fn write<'a>(
        dir: impl Into<PathBuf>,
        kernels: impl IntoIterator<Item = (&'a str, &'a Artifact)>,
    ) -> Result<Self, BundleError> {
        Self::write_with_sources(
            dir,
            kernels
                .into_iter()
                .map(|(specification, code)| (specification, None, code)),
        )
    }

    /// Like [`write`](Self::write), with each entry's [`source`](BundleEntry::source) after its specification.
    ///
    /// An entry with the same source and target gets the new code too, so that none is left with an older compiler's.
    /// It keeps its own specification, since several can lower to one source: `x * x + x` and `x + x * x` do.
    pub fn write_with_sources<'a>(
        dir: impl Into<PathBuf>,
        kernels: impl IntoIterator<Item = (&'a str, Option<&'a str>, &'a Artifact)>,
    ) -> Result<Self, BundleError> {
        let dir = dir.into();
        fs::create_dir_all(&dir).map_err(io_error("create", &dir))?;
        // Builds for several architectures may write to one folder at once.
        let _turn = crate::sync::FolderLock::new(&dir);
        let manifest = dir.join(MANIFEST);
        let before = if manifest.exists() {
            Self::open(&dir)?.entries
        } else {
            Vec::new()
        };

        let mut added = Vec::new();
        for (specification, source, artifact) in kernels {
            let entry = BundleEntry::new(specification, source, artifact);
            let path = dir.join(&entry.file);
            write_atomically(&path, artifact.code().bytes()).map_err(io_error("write", &path))?;
            added.push(entry);
        }
        let by_source: HashMap<_, _> = added
            .iter()
            .filter_map(|new| Some((new.source_key()?, new)))
            .collect();
        let renewed = |old: &BundleEntry| match old.source_key().and_then(|key| by_source.get(&key))
        {
            Some(&new) => BundleEntry {
                specification: old.specification.clone(),
                ..new.clone()
            },
            None => old.clone(),
        };
        let mut entries: Vec<_> = before
            .iter()
            .map(renewed)
            .chain(added.iter().cloned())
            .collect();
        // Reversed, so that the stable sort and `dedup` keep the newest of equal entries.
        entries.reverse();
        entries.sort_by(|a, b| a.key().cmp(&b.key()));
        entries.dedup_by(|a, b| a.key() == b.key());

        let json = serde_json::to_string_pretty(&Manifest {
            version: VERSION,
            kernels: &entries,
        });
        let json = json.expect("a manifest holds only strings and numbers") + "\n";
        write_atomically(&manifest, json.as_bytes()).map_err(io_error("write", &manifest))?;
        let kept: HashSet<_> = entries.iter().map(|entry| &entry.file).collect();
        for replaced in before.iter().filter(|old| !kept.contains(&old.file)) {
            let _ = fs::remove_file(dir.join(&replaced.file));
        }
        Ok(Self { dir, entries })
    }

    /// Its folder.
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// What it holds.
    pub fn entries(&self) -> &[BundleEntry] {
        &self.entries
    }

    /// The code for a specification that runs on `device`, checked against its digest.
    ///
    /// Code for the device's own architecture is preferred to code for a generic one.
    pub fn get(
        &self,
        specification: &str,
        device: Target,
    ) -> Result<Option<Artifact>, BundleError> {
        let first = self
            .entries
            .partition_point(|entry| *entry.specification < *specification);
        let named = self.entries[first..]
            .iter()
            .take_while(|entry| entry.specification == specification);
        let targeted =
            named.filter_map(|entry| Some((entry, entry.target.parse::<Target>().ok()?)));
        let runnable = targeted.filter(|&(_, target)| device.runs(target));
        let best = runnable.min_by_key(|&(_, target)| {
            (
                target != device,
                target.arch().is_generic(),
                target.features().count(),
            )
        });
        let Some((entry, target)) = best else {
            return Ok(None);
        };

        let path = self.dir.join(&entry.file);
        let read = fs::read(&path);
        // A writer may have replaced the entry since the manifest was read.
        if read.is_err()
            && let Ok(newer) = Self::open(&self.dir)
            && newer.entries != self.entries
        {
            return newer.get(specification, device);
        }
        let bytes = read.map_err(io_error("read", &path))?;
        if blake3::hash(&bytes).to_hex().as_str() != entry.blake3 {
            return Err(damaged(&path)(
                "its contents do not match the manifest's digest",
            ));
        }
        Ok(Some(Artifact::new(
            Code::parse(bytes, target).map_err(damaged(&path))?,
            target,
            &entry.compiler,
        )))
    }
}

impl BundleEntry {
    fn new(specification: &str, source: Option<&str>, artifact: &Artifact) -> Self {
        let (target, digest) = (
            artifact.target(),
            blake3::hash(artifact.code().bytes()).to_hex(),
        );
        let (name, extension) = match artifact.code() {
            Code::Object(object) => (
                object
                    .kernels()
                    .first()
                    .map_or("module", |kernel| &kernel.name),
                "hsaco",
            ),
            Code::Ptx(_) => ("module", "ptx"),
        };
        let name: String = name
            .chars()
            .map(|c| if c.is_ascii_alphanumeric() { c } else { '_' })
            .take(80)
            .collect();
        Self {
            specification: specification.into(),
            source: source.map(String::from),
            target: target.to_string(),
            compiler: artifact.compiler().into(),
            file: format!(
                "{name}-{}-{}.{extension}",
                target.arch().name(),
                &digest[..16]
            ),
            blake3: digest.to_string(),
        }
    }

    fn key(&self) -> (&str, &str) {
        (&self.specification, &self.target)
    }

    fn source_key(&self) -> Option<(&str, &str)> {
        Some((self.source.as_ref()?, &self.target))
    }
}

fn io_error(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> BundleError {
    move |error| BundleError::Io {
        action,
        path: path.into(),
        error,
    }
}

fn damaged<E: ToString>(path: &Path) -> impl FnOnce(E) -> BundleError {
    move |problem| BundleError::Damaged {
        path: path.into(),
        problem: problem.to_string(),
    }
}
