//! NumPy's `.npy` format.

use std::io::{self, Write};

use npyz::{DType, Endianness, NpyHeader, Order, TypeChar, WriteOptions, WriterBuilder};
use rocke_arch::Scalar;
use rocke_fusion::HostTensor;

use super::read::{Encoding, StoredTensor};

const TYPES: [(Scalar, &str); 9] = [
    (Scalar::Bool, "|b1"),
    (Scalar::U8, "|u1"),
    (Scalar::I8, "|i1"),
    (Scalar::I16, "<i2"),
    (Scalar::I32, "<i4"),
    (Scalar::I64, "<i8"),
    (Scalar::F16, "<f2"),
    (Scalar::F32, "<f4"),
    (Scalar::F64, "<f8"),
];

pub(super) fn decode(mut bytes: Vec<u8>) -> io::Result<StoredTensor> {
    // A plain array's header opens two brackets, and the parser's time doubles with each that is
    // nested.
    if header_text(&bytes)
        .filter(|byte| b"{[(".contains(byte))
        .count()
        > 8
    {
        return Err(io::Error::other(
            "its header does not describe a plain array of numbers",
        ));
    }
    let mut data = &bytes[..];
    let header = NpyHeader::from_reader(&mut data)
        .map_err(|error| io::Error::other(format!("it is not a valid `.npy` file ({error})")))?;
    bytes.drain(..bytes.len() - data.len());

    let unsupported = || {
        io::Error::other(format!(
            "NumPy type {} is not supported",
            header.dtype().descr()
        ))
    };
    let DType::Plain(ty) = header.dtype() else {
        return Err(unsupported());
    };
    let dtype = match (ty.type_char(), ty.size_field()) {
        // This is how the ml_dtypes package saves bfloat16.
        (TypeChar::RawData, 2) => Scalar::Bf16,
        (kind, size) => {
            let kind = if kind == TypeChar::Uint && size > 1 {
                TypeChar::Int
            } else {
                kind
            };
            let code = format!("{}{size}", kind.to_str());
            TYPES
                .iter()
                .find(|(_, known)| known[1..] == code)
                .ok_or_else(unsupported)?
                .0
        }
    };
    if ty.endianness() == Endianness::Big {
        bytes
            .chunks_exact_mut(dtype.bytes() as usize)
            .for_each(<[u8]>::reverse);
    }
    let stored = HostTensor::from_bytes(dtype, header.shape(), bytes).map_err(io::Error::other)?;
    let tensor = if header.order() == Order::Fortran {
        to_row_major(&stored, header.strides())
    } else {
        stored
    };
    let encoding = if ty.type_char() == TypeChar::Uint {
        Encoding::Unsigned
    } else {
        Encoding::Plain
    };
    Ok(StoredTensor::new(tensor, encoding))
}

fn header_text(file: &[u8]) -> impl Iterator<Item = &u8> {
    let (len, rest) = match file.strip_prefix(b"\x93NUMPY") {
        Some(&[1, _, a, b, ref rest @ ..]) => (u16::from_le_bytes([a, b]).into(), rest),
        Some(&[_, _, a, b, c, d, ref rest @ ..]) => (u32::from_le_bytes([a, b, c, d]), rest),
        _ => (0, file),
    };
    rest.iter().take(len as usize)
}

fn to_row_major(stored: &HostTensor, strides: &[u64]) -> HostTensor {
    let width = stored.dtype().bytes() as usize;
    let mut bytes = Vec::with_capacity(stored.bytes().len());
    for position in 0..stored.values().len() as u64 {
        let axes = stored.shape().iter().zip(strides).rev();
        let (_, from) = axes.fold((position, 0), |(rest, from), (size, by)| {
            (rest / size, from + rest % size * by)
        });
        bytes.extend_from_slice(&stored.bytes()[from as usize * width..][..width]);
    }
    HostTensor::from_bytes(stored.dtype(), stored.shape(), bytes)
        .expect("the elements were only reordered")
}

pub(super) fn encode(tensor: &HostTensor, out: &mut dyn Write) -> io::Result<()> {
    let Some((_, code)) = TYPES.iter().find(|(dtype, _)| *dtype == tensor.dtype()) else {
        return encode(&tensor.cast(Scalar::F32), out);
    };
    let dtype = DType::Plain(code.parse().expect("the table holds NumPy type strings"));
    WriteOptions::new_header_only()
        .dtype(dtype)
        .shape(tensor.shape())
        .writer(&mut *out)
        .write_header_only()?;
    out.write_all(tensor.bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn file(header: &str, data: &[u8]) -> Vec<u8> {
        [
            b"\x93NUMPY\x01\x00",
            &(header.len() as u16).to_le_bytes()[..],
            header.as_bytes(),
            data,
        ]
        .concat()
    }

    #[test]
    fn fortran_order_and_big_endian_are_read() {
        let data: Vec<u8> = [1i16, 4, 2, 5, 3, 6]
            .into_iter()
            .flat_map(i16::to_be_bytes)
            .collect();
        let tensor = decode(file(
            "{'descr': '>i2', 'fortran_order': True, 'shape': (2, 3)}",
            &data,
        ));
        assert_eq!(
            tensor.unwrap().into_bits(),
            HostTensor::from_fn(Scalar::I16, &[2, 3], |i| i as f64 + 1.0)
        );
    }

    #[test]
    fn unsigned_numbers_keep_their_value() {
        let pixels = file(
            "{'descr': '|u1', 'fortran_order': False, 'shape': (3,)}",
            &[7, 200, 255],
        );
        assert!(
            decode(pixels)
                .unwrap()
                .into_values()
                .unwrap()
                .values()
                .eq([7.0, 200.0, 255.0])
        );

        let tokens = |data| {
            decode(file(
                "{'descr': '<u2', 'fortran_order': False, 'shape': (1,)}",
                data,
            ))
            .unwrap()
        };
        assert!(
            tokens(&[0, 127])
                .into_values()
                .unwrap()
                .values()
                .eq([32512.0])
        );
        assert!(
            tokens(&[0, 128])
                .into_values()
                .unwrap_err()
                .to_string()
                .contains("too large for i16")
        );
        assert!(
            tokens(&[0, 128])
                .convert(Scalar::I32)
                .unwrap()
                .values()
                .eq([32768.0])
        );
        assert!(
            tokens(&[0, 128])
                .convert(Scalar::I16)
                .unwrap()
                .values()
                .eq([32767.0])
        );
    }

    #[test]
    fn damaged_files_are_refused() {
        for (bytes, expected) in [
            (
                file(
                    "{'descr': '<f4', 'fortran_order': False, 'shape': (3,)}",
                    &[0; 8],
                ),
                "8 bytes of data",
            ),
            (
                file(
                    "{'descr': '<c8', 'fortran_order': False, 'shape': (1,)}",
                    &[0; 8],
                ),
                "'<c8' is not",
            ),
            (
                file(&"[".repeat(60), &[]),
                "does not describe a plain array",
            ),
            (b"1,2,3\n".to_vec(), "not a valid `.npy` file"),
        ] {
            let message = decode(bytes).unwrap_err().to_string();
            assert!(message.contains(expected), "{message}");
        }
    }
}
