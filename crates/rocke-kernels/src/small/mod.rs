//! Operators that move or order elements, and so are no formula: gather, cumulative sum and top-k.

mod cumsum;
mod gather;
mod parts;
mod top_k;

pub use cumsum::Cumsum;
pub use gather::Gather;
use rocke_arch::Scalar;
use rocke_ir::Val;
pub use top_k::TopK;

use crate::access::{Chunk, Tensors, widen};
use crate::geometry::Geometry;
use crate::params::Params;
use crate::{ProblemError, View};

pub(crate) fn require_dtype(
    what: &str,
    view: &View,
    dtypes: &[Scalar],
) -> Result<(), ProblemError> {
    if dtypes.contains(&view.dtype) {
        return Ok(());
    }
    let names: Vec<_> = dtypes.iter().map(|dtype| dtype.name()).collect();
    Err(ProblemError(format!(
        "{what} is {}, but must be one of {}",
        view.dtype,
        names.join(", ")
    )))
}

/// Reduces the axes before the last to the fewest, and gives the position of the last.
fn collapse_rows(geometry: &mut Geometry) -> Result<usize, ProblemError> {
    let rows = geometry
        .sizes
        .len()
        .checked_sub(1)
        .ok_or(ProblemError("the shape has no axis to work along".into()))?;
    Ok(geometry.collapse(0..rows).end)
}

/// The widest vectors that divide the last axis.
fn whole_vectors(geometry: &Geometry) -> u32 {
    let length = geometry.sizes[geometry.sizes.len() - 1];
    geometry
        .vector_width()
        .min(1 << length.trailing_zeros().min(4))
}

/// The tensors along `axis`, in the row that has the number `row` along the axes before it.
fn row_of<'a, 'k>(params: &'a Params<'k>, row: Val<'k>, axis: usize) -> Tensors<'a, 'k> {
    let origin = |tensor| {
        params.advance(
            tensor,
            params.tensor(tensor),
            params.locate(tensor, row, 0..axis),
        )
    };
    let origins = (0..params.class.operands.len()).map(origin).collect();
    Tensors {
        params,
        origins,
        phases: Vec::new(),
        axes: axis..axis + 1,
        chunks_wrap: false,
    }
}

/// A chunk of the input, as f32.
fn values<'k>(row: &Tensors<'_, 'k>, chunk: Chunk<'k>) -> Val<'k> {
    widen(row.load(0, chunk), row.params.class.operands[0].dtype).splat(chunk.width)
}
