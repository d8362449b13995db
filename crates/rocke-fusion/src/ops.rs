//! The library's [`Operation`](crate::operation::Operation)s. Each has a file, which registers its functions.

mod matmul;

pub use matmul::{GroupedMatmul, QuantizedMatmul};

use crate::operation::Registry;

/// What adds each file's functions.
pub(crate) const LIBRARY: &[fn(&mut Registry)] = &[matmul::register];
