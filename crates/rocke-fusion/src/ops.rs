//! The library's [`Operation`](crate::operation::Operation)s. Each has a file, which registers its functions.

mod attention;
mod composite;
mod conv;
mod gather;
mod matmul;
mod moe;
mod ordered;
mod pool;
mod product;
mod quantized;
mod window;

pub use attention::AttentionOptions;
pub(crate) use attention::written_attention;
pub use conv::{Conv2d, Wanted};
pub use gather::Gather;
pub use matmul::{GroupedMatmul, ShuffledMatmul};
pub use moe::{ExpertSort, Experts};
pub use ordered::{Cumsum, Rank};
pub use pool::{Pool2d, Pooling};
pub(crate) use product::{SHUFFLE_BYTES, SHUFFLE_COLUMNS, product_type};
pub use quantized::QuantizedMatmul;

use crate::graph::Graph;
use crate::tensor::TensorType;
use crate::text::{ParseError, Registry};

/// What adds each file's functions.
const LIBRARY: &[fn(&mut Registry)] = &[
    attention::register,
    composite::register,
    conv::register,
    pool::register,
    gather::register,
    moe::register,
    matmul::register,
    quantized::register,
    ordered::register,
];

impl Registry {
    /// The library's operations.
    pub fn new() -> Self {
        let mut registry = Self::empty();
        LIBRARY.iter().for_each(|register| register(&mut registry));
        registry
    }
}

impl Default for Registry {
    fn default() -> Self {
        Self::new()
    }
}

impl Graph {
    /// Reads the text of a `.graph` file, which may call the library's operations.
    pub fn parse(text: &str) -> Result<Graph, ParseError> {
        Self::parse_with(text, &Registry::new())
    }
}

/// The operands of an operation that takes just so many.
fn exactly<'a, const N: usize>(
    name: &str,
    operands: &'a [TensorType],
) -> Result<&'a [TensorType; N], String> {
    operands
        .try_into()
        .map_err(|_| format!("`{name}` takes {N} operands, not {}", operands.len()))
}

/// The axis that `dim` names among `rank` axes, once `infer` has found it in range.
fn axis_of(dim: i64, rank: usize) -> usize {
    dim.rem_euclid(rank as i64) as usize
}

/// The multiplications and additions of matrix products whose terms number the product of `factors`.
fn flops<'a>(factors: impl IntoIterator<Item = &'a u64>) -> u64 {
    factors.into_iter().copied().fold(2, u64::saturating_mul)
}
