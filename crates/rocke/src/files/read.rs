//! Reading tensors, whatever their file's format.

use std::path::Path;
use std::{fs, io};

use rocke_arch::Scalar;
use rocke_fusion::HostTensor;

use super::{Checkpoint, FileError, failed, has_extension, npy};

/// Reads one tensor. From a [`Checkpoint`] that holds several, it is the one
/// [for](Checkpoint::key_for) `name`.
pub fn read_tensor(path: &Path, name: Option<&str>) -> Result<HostTensor, FileError> {
    StoredTensor::read(path, name)?
        .into_values()
        .map_err(failed("read", path))
}

/// Like [`read_tensor`], with each number converted to `dtype`.
pub fn read_tensor_as(
    path: &Path,
    name: Option<&str>,
    dtype: Scalar,
) -> Result<HostTensor, FileError> {
    StoredTensor::read(path, name)?
        .convert(dtype)
        .map_err(failed("read", path))
}

/// Reads every tensor of a [`Checkpoint`] whose key is `wanted`.
pub fn read_tensors(
    path: &Path,
    wanted: impl Fn(&str) -> bool,
) -> Result<Vec<(String, HostTensor)>, FileError> {
    let checkpoint = Checkpoint::open(path)?;
    let read = |key: &str| {
        Ok((
            key.into(),
            checkpoint
                .read(key)?
                .into_values()
                .map_err(failed("read", path))?,
        ))
    };
    checkpoint
        .keys()
        .filter(|key| wanted(key))
        .map(read)
        .collect()
}

/// Reads every tensor of a [`Checkpoint`] whose key has a `dtype`, with each number converted to
/// that.
pub fn read_tensors_as(
    path: &Path,
    dtype: impl Fn(&str) -> Option<Scalar>,
) -> Result<Vec<(String, HostTensor)>, FileError> {
    let checkpoint = Checkpoint::open(path)?;
    let wanted = checkpoint.keys().filter_map(|key| Some((key, dtype(key)?)));
    let read = |(key, dtype): (&str, Scalar)| {
        Ok((
            key.into(),
            checkpoint
                .read(key)?
                .convert(dtype)
                .map_err(failed("read", path))?,
        ))
    };
    wanted.map(read).collect()
}

/// A tensor as its file has it, which may be in a type that rocKE lacks: `u16`, `u32`, `u64` or
/// fp4.
#[derive(Debug)]
pub struct StoredTensor {
    bits: HostTensor,
    encoding: Encoding,
}

/// What a [`StoredTensor`]'s bits stand for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Encoding {
    /// Values of the type that holds them.
    Plain,
    /// Unsigned integers, in `u8` or else in the signed type of their width.
    Unsigned,
    /// Two E2M1 values in each `u8`.
    Fp4Pairs,
}

impl StoredTensor {
    pub(super) fn new(bits: HostTensor, encoding: Encoding) -> Self {
        Self { bits, encoding }
    }

    /// Reads the tensor that [`read_tensor`] would.
    pub fn read(path: &Path, name: Option<&str>) -> Result<Self, FileError> {
        if has_extension(path, "npy") {
            return fs::read(path)
                .and_then(npy::decode)
                .map_err(failed("read", path));
        }
        let checkpoint = Checkpoint::open(path)?;
        let key = match name {
            _ if checkpoint.keys().len() == 1 => checkpoint.keys().next(),
            Some(name) => checkpoint.key_for(name)?.or(Some(name)),
            None => None,
        };
        checkpoint.read(key.ok_or_else(|| {
            checkpoint.lacks("it must hold one tensor, or `#KEY` must choose one")
        })?)
    }

    /// The type that holds its bits: its own, the signed type of its width, or `u8` for pairs of
    /// fp4.
    pub fn dtype(&self) -> Scalar {
        self.bits.dtype()
    }

    /// Its bytes as they are, in a tensor of that [`dtype`](Self::dtype).
    pub fn into_bits(self) -> HostTensor {
        self.bits
    }

    /// Its numbers as they are. This fails if its [`dtype`](Self::dtype) cannot hold one of them.
    pub fn into_values(self) -> io::Result<HostTensor> {
        if self.has_wrapped() {
            let bits = self.dtype().bits();
            let dtype = self.dtype();
            return Err(io::Error::other(format!(
                "a tensor of u{bits} holds numbers that are too large for {dtype}\n\
                 help: convert it to a wider type, as `--cast` does"
            )));
        }
        Ok(self.bits)
    }

    /// Its numbers, rounded to the nearest float or toward zero to an integer, which saturates.
    ///
    /// Pairs of fp4 keep their bits as `u8` or `i8`, and are refused any other type.
    pub fn convert(self, dtype: Scalar) -> io::Result<HostTensor> {
        if self.dtype() == dtype && !self.has_wrapped() {
            return Ok(self.bits);
        }
        if self.encoding == Encoding::Fp4Pairs {
            return match dtype {
                Scalar::I8 => self.bits.reinterpret(dtype).map_err(io::Error::other),
                _ => Err(io::Error::other(format!(
                    "a tensor of fp4 has two values in each byte, and cannot be converted to {dtype}\n\
                     help: take it as u8, for `quantized_matmul` to unpack"
                ))),
            };
        }
        let wrap = if self.encoding == Encoding::Unsigned {
            f64::from(self.dtype().bits()).exp2()
        } else {
            0.0
        };
        let values = self
            .bits
            .values()
            .map(|value| if value < 0.0 { value + wrap } else { value });
        Ok(HostTensor::from_values(dtype, self.bits.shape(), values)
            .expect("the shape is unchanged"))
    }

    /// Whether an unsigned number would read as negative.
    fn has_wrapped(&self) -> bool {
        self.encoding == Encoding::Unsigned
            && self.dtype() != Scalar::U8
            && self.bits.values().any(|value| value < 0.0)
    }
}
