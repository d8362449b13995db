//! Tensors in files, whatever their format.

use std::fs;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use rocke_arch::Scalar;
use rocke_fusion::HostTensor;

use super::{FileError, failed, npy, resolve, safetensors, staging_file};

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

/// Reads one tensor. From a `.safetensors` file that holds several, it is the one called `name`.
pub fn read_tensor(path: &Path, name: Option<&str>) -> Result<HostTensor, FileError> {
    Ok(read_one(path, name)?.tensor)
}

/// Like [`read_tensor`], with each number converted to `dtype`.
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

/// Reads every tensor of a `.safetensors` file whose name has a `dtype`, with each number converted to that.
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
pub(super) struct Stored {
    pub tensor: HostTensor,
    pub is_unsigned: bool,
}

impl Stored {
    /// Integers that keep their width keep their bits, as packed weights must.
    pub fn into_type(self, dtype: Scalar) -> HostTensor {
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

    #[test]
    fn a_write_keeps_permissions_and_links() {
        use std::os::unix::fs::{PermissionsExt, symlink};
        let folder = tempfile::tempdir().unwrap();
        let [link, real] = ["link.npy", "real.npy"].map(|name| folder.path().join(name));
        let tensor = HostTensor::from_fn(Scalar::F32, &[1], |_| 1.0);
        let write = || {
            let mut files = TensorFiles::default();
            files.reserve(&link, "t").unwrap();
            files.write(|_| &tensor).unwrap();
        };
        symlink("real.npy", &link).unwrap();
        write();
        fs::set_permissions(&real, fs::Permissions::from_mode(0o666)).unwrap();
        write();
        assert!(link.is_symlink());
        assert_eq!(real.metadata().unwrap().permissions().mode() & 0o777, 0o666);
    }
}
