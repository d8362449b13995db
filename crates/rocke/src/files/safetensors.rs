//! The `.safetensors` format: a header's length in 8 bytes, that JSON header, and the tensors'
//! bytes without gaps.
//!
//! Only the header and the tensors that are asked for are read. The others may have any type, even
//! one that was added to the format later, and are carried over unread when the file is rewritten.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use rocke_arch::Scalar;
use rocke_fusion::{BindError, HostTensor};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::read::{Encoding, StoredTensor};

/// The format's own limit.
const MAX_HEADER_BYTES: u64 = 100_000_000;

/// The one entry of a header that is no tensor.
const METADATA: &str = "__metadata__";

/// A type's first entry is the name that it is written with.
const TYPES: [(Scalar, &str); 19] = [
    (Scalar::Bool, "BOOL"),
    (Scalar::U8, "U8"),
    (Scalar::I8, "I8"),
    (Scalar::I16, "I16"),
    (Scalar::I32, "I32"),
    (Scalar::I64, "I64"),
    (Scalar::F8E4M3, "F8_E4M3"),
    (Scalar::F8E5M2, "F8_E5M2"),
    (Scalar::F8E4M3Fnuz, "F8_E4M3FNUZ"),
    (Scalar::F8E5M2Fnuz, "F8_E5M2FNUZ"),
    (Scalar::F8E8M0, "F8_E8M0"),
    (Scalar::F16, "F16"),
    (Scalar::Bf16, "BF16"),
    (Scalar::F32, "F32"),
    (Scalar::F64, "F64"),
    (Scalar::I16, "U16"),
    (Scalar::I32, "U32"),
    (Scalar::I64, "U64"),
    (Scalar::U8, "F4"),
];

/// An open file whose header has been checked.
#[derive(Debug)]
pub(super) struct Safetensors {
    file: File,
    data_start: u64,
    entries: BTreeMap<String, Entry>,
    metadata: Option<Value>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
struct Entry {
    dtype: String,
    shape: Vec<u64>,
    /// Where its bytes start and end, counted from the end of the header.
    data_offsets: [u64; 2],
}

fn invalid(why: impl std::fmt::Display) -> io::Error {
    io::Error::other(format!("it is not a valid `.safetensors` file ({why})"))
}

impl Safetensors {
    pub fn open(path: &Path) -> io::Result<Self> {
        let mut file = File::open(path)?;
        let file_bytes = file.metadata()?.len();
        let mut start = [0; 8];
        file.read_exact(&mut start)
            .map_err(|_| invalid("it is too short for a header"))?;
        let header_bytes = u64::from_le_bytes(start);
        if &start == b"version " {
            return Err(invalid(
                "it is a Git LFS pointer; fetch the file with `git lfs pull`",
            ));
        }
        if header_bytes > MAX_HEADER_BYTES.min(file_bytes.saturating_sub(8)) {
            return Err(invalid("it does not start with the length of its header"));
        }
        let mut header = vec![0; header_bytes as usize];
        file.read_exact(&mut header)?;
        let mut header: Map<String, Value> = serde_json::from_slice(&header).map_err(invalid)?;
        let metadata = header.remove(METADATA);
        let entries: BTreeMap<String, Entry> =
            serde_json::from_value(header.into()).map_err(invalid)?;

        let mut spans: Vec<_> = entries
            .iter()
            .map(|(name, entry)| (entry.data_offsets, name))
            .collect();
        spans.sort_unstable();
        let mut described = 0;
        for ([start, end], name) in spans {
            if start != described || end < start {
                return Err(invalid(format_args!(
                    "`{name}` does not start where the tensor before it ends"
                )));
            }
            described = end;
        }
        let data_start = 8 + header_bytes;
        let present = file_bytes - data_start;
        if present != described {
            return Err(invalid(format_args!(
                "its header describes {described} bytes, but {present} follow"
            )));
        }
        Ok(Self {
            file,
            data_start,
            entries,
            metadata,
        })
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.entries.keys().map(String::as_str)
    }

    pub fn read(&self, name: &str) -> io::Result<StoredTensor> {
        let refuse = |why: String| io::Error::other(format!("`{name}` {why}"));
        let entry = self
            .entries
            .get(name)
            .ok_or_else(|| refuse("is not in it".into()))?;
        let Some(&(dtype, code)) = TYPES.iter().find(|(_, code)| *code == entry.dtype) else {
            return Err(refuse(format!(
                "has type {}, which is not supported",
                entry.dtype
            )));
        };
        let encoding = match code {
            "U8" | "U16" | "U32" | "U64" => Encoding::Unsigned,
            "F4" => Encoding::Fp4Pairs,
            _ => Encoding::Plain,
        };
        let mut shape = entry.shape.clone();
        if encoding == Encoding::Fp4Pairs {
            // The header counts E2M1 values, and we count the bytes that hold two each.
            let last = shape.last_mut().filter(|last| last.is_multiple_of(2));
            *last.ok_or_else(|| refuse("has rows that end inside a byte".into()))? /= 2;
        }
        let [start, end] = entry.data_offsets;
        BindError::unless_room_for("the tensor", end - start).map_err(io::Error::other)?;
        let mut bytes = vec![0; (end - start) as usize];
        self.file
            .read_exact_at(&mut bytes, self.data_start + start)?;
        let tensor = HostTensor::from_bytes(dtype, &shape, bytes);
        let tensor = tensor.map_err(|error| refuse(format!("is damaged: {error}")))?;
        Ok(StoredTensor::new(tensor, encoding))
    }
}

/// Where the bytes of a tensor that is being written come from.
enum Bytes<'a> {
    New(&'a [u8]),
    Kept {
        file: &'a File,
        start: u64,
        len: u64,
    },
}

/// Writes `tensors`, with the metadata and the other tensors of `old`.
pub(super) fn write<'a>(
    tensors: impl Iterator<Item = (&'a str, &'a HostTensor)>,
    old: Option<&'a Safetensors>,
    out: &mut impl Write,
) -> io::Result<()> {
    let mut parts = BTreeMap::new();
    let mut header = Map::new();
    if let Some(old) = old {
        header.extend(
            old.metadata
                .clone()
                .map(|metadata| (METADATA.into(), metadata)),
        );
        for (name, entry) in &old.entries {
            let [start, end] = entry.data_offsets;
            let bytes = Bytes::Kept {
                file: &old.file,
                start: old.data_start + start,
                len: end - start,
            };
            parts.insert(name.as_str(), (entry.clone(), bytes));
        }
    }
    for (name, tensor) in tensors {
        if name == METADATA {
            return Err(io::Error::other(format!(
                "the format keeps the name `{METADATA}` for itself"
            )));
        }
        let (_, code) = TYPES
            .iter()
            .find(|(dtype, _)| *dtype == tensor.dtype())
            .expect("every type is listed");
        let data_offsets = [0, tensor.bytes().len() as u64];
        let entry = Entry {
            dtype: code.to_string(),
            shape: tensor.shape().into(),
            data_offsets,
        };
        parts.insert(name, (entry, Bytes::New(tensor.bytes())));
    }

    // Readers that map the file need aligned elements. An element's size divides its tensor's, so
    // with the lengths that are the roundest first, each tensor starts aligned whatever its type.
    let length = |entry: &Entry| entry.data_offsets[1] - entry.data_offsets[0];
    let mut parts: Vec<_> = parts.into_iter().collect();
    parts.sort_by_key(|(_, (entry, _))| Reverse(length(entry).trailing_zeros().min(3)));
    let mut end = 0;
    for (name, (entry, _)) in &mut parts {
        entry.data_offsets = [end, end + length(entry)];
        end = entry.data_offsets[1];
        header.insert(name.to_string(), serde_json::to_value(entry)?);
    }
    let mut header = serde_json::to_vec(&header)?;
    header.resize(header.len().next_multiple_of(8), b' ');
    out.write_all(&(header.len() as u64).to_le_bytes())?;
    out.write_all(&header)?;

    for (name, (_, bytes)) in parts {
        match bytes {
            Bytes::New(bytes) => out.write_all(bytes)?,
            Bytes::Kept {
                mut file,
                start,
                len,
            } => {
                file.seek(SeekFrom::Start(start))?;
                if io::copy(&mut file.take(len), out)? != len {
                    return Err(io::Error::other(format!(
                        "`{name}` was cut short while it was being copied"
                    )));
                }
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_format_s_own_library_reads_what_is_written() {
        let tensors = [Scalar::U8, Scalar::F64, Scalar::Bf16, Scalar::F8E8M0].map(|dtype| {
            (
                dtype.name(),
                HostTensor::from_fn(dtype, &[3, 1], |at| at as f64),
            )
        });
        let mut file = Vec::new();
        write(
            tensors.iter().map(|(name, tensor)| (*name, tensor)),
            None,
            &mut file,
        )
        .unwrap();
        let theirs = ::safetensors::SafeTensors::deserialize(&file).unwrap();
        for (name, tensor) in &tensors {
            let view = theirs.tensor(name).unwrap();
            assert_eq!((view.shape(), view.data()), (&[3, 1][..], tensor.bytes()));
            let offset = view.data().as_ptr().addr() - file.as_ptr().addr();
            assert!(
                offset.is_multiple_of(tensor.dtype().bytes() as usize),
                "{name} is at {offset}"
            );
        }
    }
}
