//! A directory of checksummed entries, shared between processes without locks.

use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::Environment;
use crate::environment::SettingError;

const DEFAULT_LIMIT_MIB: u64 = 1024;
const PARTIAL_PREFIX: &str = ".partial-";
/// Use is recorded this coarsely, so that a hit rarely writes.
const USE_RESOLUTION: Duration = Duration::from_secs(3600);

/// The name of an entry: a hash of everything that determines its contents.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Key(blake3::Hash);

impl Key {
    /// This crate's version and its worker are part of every key, since they decide what an entry holds.
    pub fn of(parts: &[&[u8]]) -> Self {
        let mut hasher = blake3::Hasher::new();
        for part in [
            env!("CARGO_PKG_VERSION").as_bytes(),
            rocke_sys::WORKER_ID.as_bytes(),
        ]
        .iter()
        .chain(parts)
        {
            hasher
                .update(&(part.len() as u64).to_le_bytes())
                .update(part);
        }
        Self(hasher.finalize())
    }

    /// Covering the key as well catches an entry that was copied to another's name.
    fn checksum(self, contents: &[u8]) -> blake3::Hash {
        blake3::keyed_hash(self.0.as_bytes(), contents)
    }
}

/// Tells whether a file has changed, without reading it. It survives a copy into a container image.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileIdentity {
    path: PathBuf,
    bytes: u64,
    modified: (i64, i64),
}

impl FileIdentity {
    pub fn of(path: &Path) -> Option<Self> {
        let file = fs::metadata(path).ok()?;
        Some(Self {
            path: path.into(),
            bytes: file.len(),
            modified: (file.mtime(), file.mtime_nsec()),
        })
    }

    pub fn is_current(&self) -> bool {
        Self::of(&self.path).as_ref() == Some(self)
    }
}

/// The disk cache. No operation on it fails: what cannot be read is absent, and what cannot be written is lost.
#[derive(Clone, Debug, Default)]
pub struct Store {
    dir: Option<PathBuf>,
    limit: u64,
}

impl Store {
    pub fn new(environment: &Environment) -> Result<Self, SettingError> {
        let limit = environment
            .number("ROCKE_CACHE_MIB")?
            .unwrap_or(DEFAULT_LIMIT_MIB);
        let dir = environment
            .cache_dir()
            .filter(|_| limit > 0)
            .map(|dir| dir.join("entries"));
        Ok(Self {
            dir,
            limit: limit.saturating_mul(1 << 20),
        })
    }

    fn path(&self, key: Key) -> Option<PathBuf> {
        Some(self.dir.as_ref()?.join(key.0.to_hex().as_str()))
    }

    pub fn get(&self, key: Key) -> Option<Vec<u8>> {
        let path = self.path(key)?;
        let mut file = File::open(&path).ok()?;
        let metadata = file
            .metadata()
            .ok()
            .filter(|metadata| metadata.len() <= self.limit)?;
        let (mut checksum, mut contents) = ([0; blake3::OUT_LEN], Vec::new());
        let read = file
            .read_exact(&mut checksum)
            .and_then(|()| file.read_to_end(&mut contents));
        if read.is_err() || key.checksum(&contents) != checksum {
            tracing::warn!(
                "the cache entry {} is damaged, and will be rebuilt",
                path.display()
            );
            return None;
        }
        if metadata
            .modified()
            .ok()?
            .elapsed()
            .is_ok_and(|age| age > USE_RESOLUTION)
        {
            let _ = file.set_modified(SystemTime::now());
        }
        Some(contents)
    }

    pub fn put(&self, key: Key, contents: &[u8]) {
        let Some(path) = self.path(key) else { return };
        if let Err(error) = write_atomically(
            &path,
            &[key.checksum(contents).as_bytes(), contents].concat(),
        ) {
            tracing::debug!("cannot write the cache entry {}: {error}", path.display());
        }
        // Listing the directory is slow, so do it about once for each 1/128 of the limit that is written. The
        // key is the die, which needs no counter shared between processes.
        let roll =
            u64::from_le_bytes(*key.0.as_bytes().first_chunk().expect("a hash has 32 bytes"));
        if roll % (self.limit / 128) < (contents.len() as u64).max(4096) {
            self.trim();
        }
    }

    pub fn remove(&self, key: Key) {
        let _ = self.path(key).map(fs::remove_file);
    }

    pub fn get_json<T: DeserializeOwned>(&self, key: Key) -> Option<T> {
        serde_json::from_slice(&self.get(key)?).ok()
    }

    pub fn put_json(&self, key: Key, value: &impl Serialize) {
        if let Ok(json) = serde_json::to_vec(value) {
            self.put(key, &json);
        }
    }

    /// Removes the least recently used entries, and leaves room for what is written before the next trim.
    fn trim(&self) {
        let listing = self.dir.iter().flat_map(fs::read_dir).flatten().flatten();
        let mut files: Vec<_> = listing
            .filter(|entry| {
                let name = entry.file_name();
                let name = name.as_encoded_bytes();
                name.starts_with(PARTIAL_PREFIX.as_bytes()) || blake3::Hash::from_hex(name).is_ok()
            })
            .filter_map(|entry| Some((entry.metadata().ok()?, entry.path())))
            .collect();
        files.sort_by_key(|(metadata, _)| std::cmp::Reverse(metadata.modified().ok()));
        let mut total = 0;
        for (metadata, path) in files {
            total += metadata.len().next_multiple_of(4096);
            if total > self.limit / 8 * 7 {
                let _ = fs::remove_file(path);
            }
        }
    }
}

/// Makes `path` hold all of `contents`, or leaves it as it was.
pub fn write_atomically(path: &Path, contents: &[u8]) -> io::Result<()> {
    let dir = path.parent().ok_or(io::ErrorKind::InvalidInput)?;
    fs::create_dir_all(dir)?;
    let mut file = tempfile::Builder::new()
        .prefix(PARTIAL_PREFIX)
        .permissions(Permissions::from_mode(0o666))
        .tempfile_in(dir)?;
    file.write_all(contents)?;
    file.persist(path)?;
    Ok(())
}
