//! Tensors apart from any graph: their types and limits, strided views, and values on the host.

pub(crate) mod access;
mod host;

use std::fmt;

use rocke_arch::Scalar;

pub use host::{HostTensor, WrongLength};

use crate::size::{Size, Sizes, bracketed};

/// The most axes of a tensor.
pub const MAX_RANK: usize = 8;
/// The most elements in a tensor, or along one of its axes.
pub const MAX_ELEMENTS: u64 = 1 << 48;
/// The most terms in a shape's sizes. It bounds the work of multiplying them out, and their depth.
const MAX_SIZE_TERMS: usize = 256;

/// An element type and a shape.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TensorType {
    /// The element type.
    pub dtype: Scalar,
    /// The size of each axis.
    pub shape: Vec<Size>,
}

impl TensorType {
    /// The shape once the named sizes have these values.
    pub fn concrete_shape(&self, sizes: &Sizes) -> Vec<u64> {
        Size::eval_all(&self.shape, sizes)
    }

    /// The memory that it takes once the named sizes have these values.
    pub fn bytes(&self, sizes: &Sizes) -> u64 {
        self.shape
            .iter()
            .map(|size| size.count(sizes))
            .fold(self.dtype.bytes().into(), u64::saturating_mul)
    }
}

impl fmt::Display for TensorType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.dtype, bracketed(&self.shape))
    }
}

/// Whether it is an index type. Formulas work in f32, which cannot hold these.
pub(crate) fn is_index(dtype: Scalar) -> bool {
    matches!(dtype, Scalar::I32 | Scalar::I64)
}

/// Refuses a shape that is past a limit, before its sizes are multiplied out.
pub(crate) fn check_shape(shape: &[Size]) -> Result<(), String> {
    if shape.len() > MAX_RANK {
        return Err(format!(
            "a tensor with {} axes is over the limit of {MAX_RANK}",
            shape.len()
        ));
    }
    let terms_in_product = shape
        .iter()
        .map(Size::term_count)
        .fold(1, usize::saturating_mul);
    let terms_as_written = shape.iter().map(Size::length).sum();
    if terms_in_product.max(terms_as_written) > MAX_SIZE_TERMS {
        return Err(format!(
            "these sizes are over the limit of {MAX_SIZE_TERMS} terms"
        ));
    }
    check_elements(shape.iter().filter_map(Size::known), || bracketed(shape))
}

/// Refuses too many elements. An empty axis counts as 1, so that strides stay in range too.
pub(crate) fn check_elements(
    sizes: impl Iterator<Item = i64>,
    what: impl FnOnce() -> String,
) -> Result<(), String> {
    let elements = sizes
        .map(|size| size.unsigned_abs().max(1))
        .fold(1, u64::saturating_mul);
    if elements > MAX_ELEMENTS {
        return Err(format!(
            "{} is over the limit of 2^{} elements",
            what(),
            MAX_ELEMENTS.ilog2()
        ));
    }
    Ok(())
}
