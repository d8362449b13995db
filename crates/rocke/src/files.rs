//! Tensors in `.npy` and `.safetensors` files, and text in source files.
//!
//! NumPy has no bf16 or fp8, so those are written to `.npy` files as f32, which holds them exactly. Unsigned
//! integers are read as the signed type with the same bits, unless they are converted to another.

mod npy;
mod safetensors;

use std::fs;
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use rocke_arch::Scalar;
use rocke_fusion::HostTensor;
use tempfile::NamedTempFile;

/// The most that [`read_text`] reads.
pub const MAX_TEXT_BYTES: u64 = 64 << 20;

/// Why a file could not be read or written.
#[derive(Debug, thiserror::Error)]
#[error("cannot {action} `{}`: {cause}", path.display())]
pub struct FileError {
    action: &'static str,
    /// The file.
    pub path: PathBuf,
    /// What went wrong.
    pub cause: io::Error,
}

fn failed(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> FileError {
    move |cause| FileError { action, path: path.to_owned(), cause }
}

#[derive(Clone, Copy, PartialEq)]
enum Format {
    Npy,
    Safetensors,
}

impl Format {
    fn of(path: &Path) -> io::Result<Self> {
        match path.extension().map(|extension| extension.to_ascii_lowercase()) {
            Some(extension) if extension == "npy" => Ok(Self::Npy),
            Some(extension) if extension == "safetensors" => Ok(Self::Safetensors),
            _ => Err(io::Error::other("a tensor file's name must end in `.npy` or `.safetensors`")),
        }
    }
}

/// Reads a JSON file, and turns it into what it stands for.
pub(crate) fn read_json<Json: serde::de::DeserializeOwned, T>(
    path: &Path,
    open: impl FnOnce(Json) -> Result<T, String>,
) -> Result<T, FileError> {
    let stored = serde_json::from_str(&read_text(path)?).map_err(io::Error::from);
    stored.and_then(|stored| open(stored).map_err(io::Error::other)).map_err(failed("read", path))
}

/// Writes a JSON file whole, or not at all.
pub(crate) fn write_json(path: &Path, value: &impl serde::Serialize) -> Result<(), FileError> {
    let write = || {
        let target = resolve(path)?;
        let mut staged = staging_file(&target)?;
        staged.write_all(&serde_json::to_vec_pretty(value)?)?;
        staged.as_file().sync_all()?;
        Ok(staged.persist(target).map(drop)?)
    };
    write().map_err(failed("write", path))
}

/// Reads a graph or kernel file.
pub fn read_text(path: &Path) -> Result<String, FileError> {
    let read = || {
        let mut bytes = Vec::new();
        fs::File::open(path)?.take(MAX_TEXT_BYTES + 1).read_to_end(&mut bytes)?;
        if bytes.len() as u64 > MAX_TEXT_BYTES {
            return Err(io::Error::other(format!("it is over the limit of {} MiB", MAX_TEXT_BYTES >> 20)));
        }
        Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
    };
    read().map_err(failed("read", path))
}

/// Reads and validates a code object, of at most 1 GiB.
pub fn read_object(path: &Path) -> Result<rocke_object::CodeObject, FileError> {
    const MAX_BYTES: u64 = 1 << 30;
    let read = || {
        let mut file = fs::File::open(path)?;
        // Some other kind of file is known by its start, however large it is.
        let mut bytes = Vec::new();
        (&mut file).take(64).read_to_end(&mut bytes)?;
        if bytes.starts_with(b"\x7fELF") {
            if file.metadata()?.len() > MAX_BYTES {
                return Err(io::Error::other("a code object may have at most 1 GiB"));
            }
            file.take(MAX_BYTES).read_to_end(&mut bytes)?;
        }
        rocke_object::CodeObject::parse(bytes).map_err(io::Error::other)
    };
    read().map_err(failed("read", path))
}

/// Reads one tensor. From a `.safetensors` file that holds several, it is the one called `name`.
pub fn read_tensor(path: &Path, name: Option<&str>) -> Result<HostTensor, FileError> {
    Ok(read_one(path, name)?.tensor)
}

/// Like [`read_tensor`], with each number rounded to `dtype`.
pub fn read_tensor_as(path: &Path, name: Option<&str>, dtype: Scalar) -> Result<HostTensor, FileError> {
    Ok(read_one(path, name)?.into_type(dtype))
}

/// Reads every tensor of a `.safetensors` file whose name is `wanted`.
pub fn read_tensors(
    path: &Path,
    wanted: impl Fn(&str) -> bool,
) -> Result<Vec<(String, HostTensor)>, FileError> {
    Ok(read_many(path, wanted)?.into_iter().map(|(name, stored)| (name, stored.tensor)).collect())
}

/// Reads every tensor of a `.safetensors` file whose name has a `dtype`, with each number rounded to that.
pub fn read_tensors_as(
    path: &Path,
    dtype: impl Fn(&str) -> Option<Scalar>,
) -> Result<Vec<(String, HostTensor)>, FileError> {
    let convert =
        |(name, stored): (String, Stored)| dtype(&name).map(|dtype| (name, stored.into_type(dtype)));
    Ok(read_many(path, |name| dtype(name).is_some())?.into_iter().filter_map(convert).collect())
}

fn read_one(path: &Path, name: Option<&str>) -> Result<Stored, FileError> {
    let read = || match Format::of(path)? {
        Format::Npy => npy::decode(fs::read(path)?),
        Format::Safetensors => safetensors::decode_one(&fs::read(path)?, name),
    };
    read().map_err(failed("read", path))
}

fn read_many(path: &Path, wanted: impl Fn(&str) -> bool) -> Result<Vec<(String, Stored)>, FileError> {
    let read = || match Format::of(path)? {
        Format::Npy => Err(io::Error::other("a `.npy` file does not name its tensor; write NAME=FILE")),
        Format::Safetensors => safetensors::decode_wanted(&fs::read(path)?, wanted),
    };
    read().map_err(failed("read", path))
}

/// A tensor with the bits that its file has.
#[derive(Debug)]
struct Stored {
    tensor: HostTensor,
    is_unsigned: bool,
}

impl Stored {
    /// Integers that keep their width keep their bits, as packed weights must.
    fn into_type(self, dtype: Scalar) -> HostTensor {
        let Self { tensor, is_unsigned } = self;
        if tensor.dtype() == dtype {
            return tensor;
        }
        let wrap = if is_unsigned { f64::from(tensor.dtype().bits()).exp2() } else { 0.0 };
        let values = tensor.values().map(|value| if value < 0.0 { value + wrap } else { value });
        HostTensor::from_values(dtype, tensor.shape(), values).expect("the shape is unchanged")
    }
}

/// Tensor files that are written whole or not at all.
///
/// Reserve them before the work that fills them, so that a bad path is found early. Dropping them leaves
/// nothing behind and every existing file as it was.
#[derive(Default)]
pub struct TensorFiles {
    files: Vec<Reserved>,
}

struct Reserved {
    path: PathBuf,
    /// Where `path` leads, so that a symbolic link is written through and two spellings are one file.
    target: PathBuf,
    format: Format,
    names: Vec<String>,
}

impl TensorFiles {
    /// Promises that the tensor called `name` will go to `path`. Several can share a `.safetensors` file.
    pub fn reserve(&mut self, path: &Path, name: &str) -> Result<(), FileError> {
        let mut reserve = || {
            let (format, target) = (Format::of(path)?, resolve(path)?);
            staging_file(&target)?;
            match self.files.iter_mut().find(|file| file.target == target) {
                Some(file) if file.names.iter().any(|known| known == name) => {}
                Some(file) if format == Format::Npy => {
                    return Err(io::Error::other(format!(
                        "a `.npy` file holds one tensor, but both `{}` and `{name}` would go there",
                        file.names[0]
                    )));
                }
                Some(file) => file.names.push(name.to_owned()),
                None => {
                    let (path, names) = (path.to_owned(), vec![name.to_owned()]);
                    self.files.push(Reserved { path, target, format, names });
                }
            }
            Ok(())
        };
        reserve().map_err(failed("write", path))
    }

    /// Writes every file, taking each tensor from `tensor(name)`. None replaces an old file until all are complete.
    pub fn write<'t>(self, tensor: impl Fn(&str) -> &'t HostTensor) -> Result<(), FileError> {
        let stage = |file: &Reserved| {
            let staged = staging_file(&file.target)?;
            let mut out = BufWriter::new(staged.as_file());
            match file.format {
                Format::Npy => npy::encode(tensor(&file.names[0]), &mut out)?,
                Format::Safetensors => {
                    safetensors::encode(file.names.iter().map(|name| (&**name, tensor(name))), &mut out)?
                }
            }
            out.flush()?;
            drop(out);
            staged.as_file().sync_all()?;
            Ok(staged)
        };
        let staged = self.files.iter().map(|file| stage(file).map_err(failed("write", &file.path)));
        for (staged, file) in staged.collect::<Result<Vec<_>, _>>()?.into_iter().zip(&self.files) {
            staged.persist(&file.target).map_err(|error| failed("write", &file.path)(error.error))?;
        }
        Ok(())
    }
}

fn resolve(path: &Path) -> io::Result<PathBuf> {
    let path = std::path::absolute(path)?;
    match (path.canonicalize(), path.parent().zip(path.file_name())) {
        (Ok(target), _) if target.is_file() => Ok(target),
        (Err(_), Some((folder, name))) => Ok(folder.canonicalize()?.join(name)),
        _ => Err(io::Error::other("it is not a regular file")),
    }
}

/// An empty file beside `target`, with the permissions that `target` has or would get.
fn staging_file(target: &Path) -> io::Result<NamedTempFile> {
    let permissions = target.metadata().map_or(fs::Permissions::from_mode(0o666), |old| old.permissions());
    let folder = target.parent().expect("a resolved file has a folder");
    tempfile::Builder::new().prefix(".rocke").permissions(permissions).tempfile_in(folder)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tensors_survive_both_formats() {
        let folder = tempfile::tempdir().unwrap();
        for dtype in [Scalar::Bool, Scalar::I32, Scalar::F16, Scalar::Bf16, Scalar::F64] {
            for (file, shape) in [("t.npy", &[2, 3][..]), ("t.npy", &[]), ("t.safetensors", &[0, 3])] {
                let (path, tensor) =
                    (folder.path().join(file), HostTensor::from_fn(dtype, shape, |i| i as f64));
                let mut files = TensorFiles::default();
                files.reserve(&path, "t").unwrap();
                files.write(|_| &tensor).unwrap();
                assert_eq!(read_tensor(&path, None).unwrap().cast(dtype), tensor);
            }
        }
    }

    #[test]
    fn a_failed_write_changes_nothing() {
        let (folder, doomed) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let old = folder.path().join("a.npy");
        fs::write(&old, "old").unwrap();
        let mut files = TensorFiles::default();
        files.reserve(&old, "a").unwrap();
        files.reserve(&doomed.path().join("b.npy"), "b").unwrap();
        assert!(files.reserve(&folder.path().join("./a.npy"), "c").unwrap_err().to_string().contains("both"));
        drop(doomed);
        let tensor = HostTensor::from_fn(Scalar::F32, &[1], |_| 1.0);
        assert!(files.write(|_| &tensor).is_err());
        assert_eq!(fs::read_to_string(old).unwrap(), "old");
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }
}
