//! Writing tensor files.

use std::collections::BTreeSet;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use rocke_fusion::HostTensor;
use rocke_runtime::sync::FolderLock;

use super::safetensors::{self, Safetensors};
use super::{FileError, failed, has_extension, npy, resolve, staging_file};

#[derive(Clone, Copy, PartialEq)]
enum Format {
    Npy,
    Safetensors,
}

impl Format {
    fn of(path: &Path) -> io::Result<Self> {
        match path {
            _ if has_extension(path, "npy") => Ok(Self::Npy),
            _ if has_extension(path, "safetensors") => Ok(Self::Safetensors),
            _ => Err(io::Error::other(
                "a tensor file's name must end in `.npy` or `.safetensors`",
            )),
        }
    }
}

/// Tensor files that are written whole or not at all.
///
/// Reserve them before the work that fills them, so that a bad path is found early. Dropping them
/// leaves nothing behind and every existing file as it was. A `.safetensors` file that exists keeps
/// its metadata, and every tensor but those that are written under the same key.
#[derive(Default)]
pub struct TensorFiles {
    files: Vec<Reserved>,
}

struct Reserved {
    path: PathBuf,
    /// Where `path` leads, so that a symbolic link is written through and two spellings are one
    /// file.
    target: PathBuf,
    format: Format,
    tensors: Vec<Promise>,
}

struct Promise {
    /// What the caller calls the tensor.
    name: String,
    /// What the file does.
    key: String,
}

impl TensorFiles {
    /// Promises that the tensor called `name` will go to `path`. Several can share a `.safetensors`
    /// file.
    pub fn reserve(&mut self, path: &Path, name: &str) -> Result<(), FileError> {
        self.reserve_as(path, name, name)
    }

    /// Like [`reserve`](Self::reserve), with another `key` for it in the file.
    pub fn reserve_as(&mut self, path: &Path, name: &str, key: &str) -> Result<(), FileError> {
        let mut reserve = || {
            let format = Format::of(path)?;
            let target = resolve(path)?;
            if format == Format::Safetensors && key.is_empty() {
                return Err(io::Error::other(format!("the key for `{name}` is empty")));
            }
            let file = match self.files.iter().position(|file| file.target == target) {
                Some(known) => &mut self.files[known],
                None => {
                    let file = Reserved {
                        path: path.to_owned(),
                        target,
                        format,
                        tensors: Vec::new(),
                    };
                    staging_file(&file.target)?;
                    file.old_tensors()?;
                    self.files.push_mut(file)
                }
            };
            let is_npy = file.format == Format::Npy;
            match file.tensors.iter().find(|known| is_npy || known.key == key) {
                None => file.tensors.push(Promise {
                    name: name.into(),
                    key: key.into(),
                }),
                Some(known) if known.name == name => {}
                Some(known) => {
                    let place = if is_npy {
                        "a `.npy` file".into()
                    } else {
                        format!("the key `{key}`")
                    };
                    return Err(io::Error::other(format!(
                        "{place} holds one tensor, but both `{}` and `{name}` would go there",
                        known.name
                    )));
                }
            }
            Ok(())
        };
        reserve().map_err(failed("write", path))
    }

    /// Writes every file, taking each tensor from `tensor(name)`. None replaces an old file until
    /// all are complete.
    pub fn write<'t>(self, tensor: impl Fn(&str) -> &'t HostTensor) -> Result<(), FileError> {
        // Two commands that add to one file take turns, or the later would drop the earlier's
        // tensors. Folders are locked in order, so that neither waits for the other.
        let shared = self
            .files
            .iter()
            .filter(|file| file.format == Format::Safetensors);
        let folders: BTreeSet<_> = shared.filter_map(|file| file.target.parent()).collect();
        let _turns: Vec<_> = folders.into_iter().map(FolderLock::new).collect();

        let stage = |file: &Reserved| {
            let staged = staging_file(&file.target)?;
            let mut out = BufWriter::new(staged.as_file());
            match file.format {
                Format::Npy => npy::encode(tensor(&file.tensors[0].name), &mut out)?,
                Format::Safetensors => {
                    let tensors = file
                        .tensors
                        .iter()
                        .map(|Promise { name, key }| (&**key, tensor(name)));
                    safetensors::write(tensors, file.old_tensors()?.as_ref(), &mut out)?
                }
            }
            out.flush()?;
            drop(out);
            staged.as_file().sync_all()?;
            Ok(staged)
        };
        let staged = self
            .files
            .iter()
            .map(|file| stage(file).map_err(failed("write", &file.path)));
        for (staged, file) in staged
            .collect::<Result<Vec<_>, _>>()?
            .into_iter()
            .zip(&self.files)
        {
            staged
                .persist(&file.target)
                .map_err(|error| failed("write", &file.path)(error.error))?;
        }
        Ok(())
    }
}

impl Reserved {
    /// The file whose other tensors must be kept. This fails where replacing the file would lose
    /// something.
    fn old_tensors(&self) -> io::Result<Option<Safetensors>> {
        let Ok(old) = self.target.metadata() else {
            return Ok(None);
        };
        // A rename would replace it whatever its permissions.
        if old.permissions().readonly() {
            return Err(io::Error::other("it is read-only"));
        }
        if self.format == Format::Npy || old.len() == 0 {
            return Ok(None);
        }
        Safetensors::open(&self.target).map(Some).map_err(|error| {
            io::Error::other(format!(
                "what it holds cannot be kept: {error}\nhelp: remove it, or write another file"
            ))
        })
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use rocke_arch::Scalar;

    use super::*;
    use crate::files::read_tensor;

    #[test]
    fn tensors_survive_both_formats() {
        let folder = tempfile::tempdir().unwrap();
        for dtype in Scalar::ALL {
            for (file, shape) in [
                ("t.npy", &[2, 3][..]),
                ("t.npy", &[]),
                ("t.safetensors", &[0, 3]),
                ("t.safetensors", &[5]),
            ] {
                let path = folder.path().join(file);
                let tensor = HostTensor::from_fn(dtype, shape, |i| i as f64);
                let mut files = TensorFiles::default();
                files.reserve(&path, "t").unwrap();
                files.write(|_| &tensor).unwrap();
                assert_eq!(read_tensor(&path, None).unwrap().cast(dtype), tensor);
            }
        }
    }

    #[test]
    fn a_failed_write_changes_nothing() {
        let folder = tempfile::tempdir().unwrap();
        let doomed = tempfile::tempdir().unwrap();
        let old = folder.path().join("a.npy");
        fs::write(&old, "old").unwrap();
        let mut files = TensorFiles::default();
        files.reserve(&old, "a").unwrap();
        files.reserve(&doomed.path().join("b.npy"), "b").unwrap();
        assert!(
            files
                .reserve(&folder.path().join("./a.npy"), "c")
                .unwrap_err()
                .to_string()
                .contains("both")
        );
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
