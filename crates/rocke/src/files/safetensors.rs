//! The `.safetensors` format.

use std::io::{self, Write};

use rocke_arch::Scalar;
use rocke_fusion::HostTensor;
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};

use super::Stored;

const TYPES: [(Scalar, Dtype); 15] = [
    (Scalar::Bool, Dtype::BOOL),
    (Scalar::I8, Dtype::I8),
    (Scalar::I16, Dtype::I16),
    (Scalar::I32, Dtype::I32),
    (Scalar::I64, Dtype::I64),
    (Scalar::F8E4M3, Dtype::F8_E4M3),
    (Scalar::F8E5M2, Dtype::F8_E5M2),
    (Scalar::F16, Dtype::F16),
    (Scalar::Bf16, Dtype::BF16),
    (Scalar::F32, Dtype::F32),
    (Scalar::F64, Dtype::F64),
    (Scalar::I8, Dtype::U8),
    (Scalar::I16, Dtype::U16),
    (Scalar::I32, Dtype::U32),
    (Scalar::I64, Dtype::U64),
];

pub(super) fn decode_one(bytes: &[u8], name: Option<&str>) -> io::Result<Stored> {
    const NAMES_SHOWN: usize = 12;
    let file = open(bytes)?;
    let mut names = file.names();
    let chosen = if let [only] = names[..] { Some(only) } else { name };
    if let Some((name, view)) = chosen.and_then(|name| Some((name, file.tensor(name).ok()?))) {
        return to_host(name, &view);
    }
    names.sort_unstable();
    if names.len() > NAMES_SHOWN {
        names.splice(NAMES_SHOWN.., ["..."]);
    }
    let problem = name.map_or("it must hold one tensor".into(), |name| format!("it has no tensor `{name}`"));
    Err(io::Error::other(format!("{problem}; it holds [{}]", names.join(", "))))
}

pub(super) fn decode_wanted(
    bytes: &[u8],
    wanted: impl Fn(&str) -> bool,
) -> io::Result<Vec<(String, Stored)>> {
    let file = open(bytes)?;
    let views = file.iter().filter(|(name, _)| wanted(name));
    views.map(|(name, view)| Ok((name.to_owned(), to_host(name, &view)?))).collect()
}

fn open(bytes: &[u8]) -> io::Result<SafeTensors<'_>> {
    SafeTensors::deserialize(bytes)
        .map_err(|error| io::Error::other(format!("it is not a valid `.safetensors` file ({error})")))
}

fn to_host(name: &str, view: &TensorView<'_>) -> io::Result<Stored> {
    let Some(&(dtype, _)) = TYPES.iter().find(|(_, known)| *known == view.dtype()) else {
        return Err(io::Error::other(format!("`{name}` has type {}, which is not supported", view.dtype())));
    };
    let shape: Vec<u64> = view.shape().iter().map(|&size| size as u64).collect();
    let tensor = HostTensor::from_bytes(dtype, &shape, view.data().to_vec()).map_err(io::Error::other)?;
    Ok(Stored {
        tensor,
        is_unsigned: matches!(view.dtype(), Dtype::U8 | Dtype::U16 | Dtype::U32 | Dtype::U64),
    })
}

pub(super) fn encode<'n, 't>(
    tensors: impl Iterator<Item = (&'n str, &'t HostTensor)>,
    out: &mut dyn Write,
) -> io::Result<()> {
    let view = |(name, tensor): (&'n str, &'t HostTensor)| {
        let Some(&(_, dtype)) = TYPES.iter().find(|(dtype, _)| *dtype == tensor.dtype()) else {
            return Err(io::Error::other(format!("the format has no type for {}", tensor.dtype())));
        };
        let shape = tensor.shape().iter().map(|&size| size as usize).collect();
        Ok((name, TensorView::new(dtype, shape, tensor.bytes()).map_err(io::Error::other)?))
    };
    let views = tensors.map(view).collect::<io::Result<Vec<_>>>()?;
    out.write_all(&safetensors::serialize(views, None).map_err(io::Error::other)?)
}
