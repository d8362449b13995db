//! Checkpoints: named tensors in one `.safetensors` file, or in shards that an index lists.

use std::collections::{BTreeMap, HashMap};
use std::path::{Component, Path, PathBuf};
use std::sync::OnceLock;
use std::{fs, io};

use rocke_runtime::sync::holding_off_forks;

use super::safetensors::Safetensors;
use super::{FileError, StoredTensor, failed, has_extension, read_json};

/// A model's tensors, as Hugging Face's libraries save them. A shard is opened when one of its
/// tensors is read.
///
/// ```no_run
/// let checkpoint = rocke::files::Checkpoint::open("SmolLM2-135M".as_ref())?;
/// let weight = checkpoint.read("model.norm.weight")?.convert(rocke::Scalar::Bf16)?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Checkpoint {
    path: PathBuf,
    /// The shard that holds each key.
    keys: BTreeMap<String, PathBuf>,
    shards: HashMap<PathBuf, OnceLock<Safetensors>>,
    /// The keys that cannot be an input's name, under their [`words`].
    by_words: HashMap<String, Vec<String>>,
}

#[derive(serde::Deserialize)]
struct Index {
    weight_map: BTreeMap<String, PathBuf>,
}

impl Checkpoint {
    /// Opens a `.safetensors` file, an index such as `model.safetensors.index.json`, or the folder
    /// that holds either.
    pub fn open(path: &Path) -> Result<Self, FileError> {
        let path = if path.is_dir() {
            find_in(path).map_err(failed("read", path))?
        } else {
            path.into()
        };
        let mut shards = HashMap::new();
        let keys = if has_extension(&path, "json") {
            read_json(&path, |index: Index| index.shard_paths(&path))?
        } else if has_extension(&path, "safetensors") {
            let file = Safetensors::open(&path).map_err(failed("read", &path))?;
            let keys = file
                .names()
                .map(|key| (key.to_owned(), path.clone()))
                .collect();
            shards.insert(path.clone(), file.into());
            keys
        } else {
            let why = match fs::metadata(&path) {
                _ if has_extension(&path, "npy") => {
                    "a `.npy` file does not name its tensor; write NAME=FILE"
                }
                Err(error) => return Err(failed("read", &path)(error)),
                Ok(_) => "a tensor file's name must end in `.npy`, `.safetensors` or `.index.json`",
            };
            return Err(failed("read", &path)(io::Error::other(why)));
        };
        let mut by_words = HashMap::<_, Vec<_>>::new();
        for (key, shard) in &keys {
            shards.entry(shard.clone()).or_default();
            let is_name = !key.starts_with(|first: char| first.is_ascii_digit())
                && key
                    .chars()
                    .all(|letter| letter.is_alphanumeric() || letter == '_');
            if !is_name {
                by_words.entry(words(key)).or_default().push(key.clone());
            }
        }
        Ok(Self {
            path,
            keys,
            shards,
            by_words,
        })
    }

    /// The key of each tensor, in order.
    pub fn keys(&self) -> impl ExactSizeIterator<Item = &str> {
        self.keys.keys().map(String::as_str)
    }

    /// The key that serves the input called `name`: that name, or else the one with dots for some
    /// of its underscores. `model.norm.weight` serves `model_norm_weight` and
    /// `model__norm__weight`.
    pub fn key_for(&self, name: &str) -> Result<Option<&str>, FileError> {
        if let Some((key, _)) = self.keys.get_key_value(name) {
            return Ok(Some(key));
        }
        match self
            .by_words
            .get(&words(name))
            .map_or(&[][..], Vec::as_slice)
        {
            [] => Ok(None),
            [key] => Ok(Some(key)),
            [first, second, ..] => Err(self.refuse(format!(
                "both `{first}` and `{second}` could be `{name}`\n\
                 help: choose one, as with `--input {name}=FILE#{first}`"
            ))),
        }
    }

    /// Reads the tensor with just this key.
    pub fn read(&self, key: &str) -> Result<StoredTensor, FileError> {
        let path = self
            .keys
            .get(key)
            .ok_or_else(|| self.lacks(&format!("it has no tensor `{key}`")))?;
        let read = || {
            let shard = &self.shards[path];
            if let Some(file) = shard.get() {
                return file.read(key);
            }
            let file = Safetensors::open(path)?;
            holding_off_forks(|| shard.get_or_init(|| file)).read(key)
        };
        read().map_err(failed("read", path))
    }

    /// An error that says what the checkpoint holds instead.
    pub(super) fn lacks(&self, problem: &str) -> FileError {
        const KEYS_SHOWN: usize = 12;
        let more = (self.keys.len() > KEYS_SHOWN).then_some("...");
        let keys: Vec<_> = self.keys().take(KEYS_SHOWN).chain(more).collect();
        self.refuse(format!("{problem}; it holds [{}]", keys.join(", ")))
    }

    fn refuse(&self, why: String) -> FileError {
        failed("read", &self.path)(io::Error::other(why))
    }
}

/// A name's runs of letters and digits, joined by dots.
fn words(name: &str) -> String {
    let words = name
        .split(|letter: char| !letter.is_alphanumeric())
        .filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join(".")
}

impl Index {
    /// A downloaded index must not lead outside its folder.
    fn shard_paths(mut self, index: &Path) -> Result<BTreeMap<String, PathBuf>, String> {
        for (key, shard) in &mut self.weight_map {
            if !shard
                .components()
                .all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
            {
                return Err(format!(
                    "it puts `{key}` in `{}`, which is outside its folder",
                    shard.display()
                ));
            }
            *shard = index.with_file_name(&*shard);
        }
        Ok(self.weight_map)
    }
}

/// The checkpoint in a folder. Transformers looks for the same two names, in this order.
fn find_in(folder: &Path) -> io::Result<PathBuf> {
    let usual = ["model.safetensors", "model.safetensors.index.json"].map(|name| folder.join(name));
    if let Some(path) = usual.into_iter().find(|path| path.exists()) {
        return Ok(path);
    }
    let names =
        fs::read_dir(folder)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()));
    let mut names = names.collect::<io::Result<Vec<_>>>()?;
    names.sort_unstable();
    for ending in [".safetensors.index.json", ".safetensors"] {
        // macOS leaves a hidden `._NAME` beside each file that it copies.
        let found: Vec<_> = names
            .iter()
            .filter(|name| name.ends_with(ending) && !name.starts_with('.'))
            .collect();
        match found[..] {
            [] => {}
            [name] => return Ok(folder.join(name)),
            [first, second, ..] => {
                return Err(io::Error::other(format!(
                    "it holds both `{first}` and `{second}`; name one file"
                )));
            }
        }
    }
    Err(io::Error::other("it holds no `.safetensors` file"))
}
