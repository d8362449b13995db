//! `quantize`: dynamic per-token quantisation to i8 or fp8, with SmoothQuant's optional factors.
//!
//! ```text
//! y = x · smooth      scale = rowmax(|y|) / the type's largest value      values = y / scale
//! ```
//!
//! It is written in the graph's primitives, and so fuses with its neighbours.

use rocke_arch::Scalar;
use rocke_kernels::{BinaryOp, ReduceOp, UnaryOp};

use crate::Graph;
use crate::graph::{NodeId, Reduction, Typed};
use crate::operation::Registry;

pub(super) fn register(registry: &mut Registry) {
    registry.register("quantize", &["input", "dtype", "smooth"], |call| {
        let x = call.get("input")?;
        let dtype = call.get("dtype")?;
        let smooth = call.optional("smooth")?;
        let results = call.build(|graph| graph.quantize(x, dtype, smooth))?;
        Ok(results.to_vec())
    });
}

impl Graph {
    /// The values, and an f32 scale for each row.
    pub(crate) fn quantize(
        &mut self,
        x: NodeId,
        dtype: Scalar,
        smooth: Option<NodeId>,
    ) -> Typed<[NodeId; 2]> {
        if dtype != Scalar::I8 && !dtype.is_fp8() {
            return Err(format!("`quantize` makes i8 or an fp8 type, not {dtype}"));
        }
        let mut y = self.cast(x, Scalar::F32)?;
        if let Some(smooth) = smooth {
            y = self.binary(BinaryOp::Mul, y, smooth)?;
        }
        let magnitude = self.unary(UnaryOp::Abs, y)?;
        let amax = self.reduce(Reduction::Fold(ReduceOp::Max), magnitude, &[-1], true)?;
        let scale = self.with_number(BinaryOp::Mul, amax, largest_finite(dtype).recip())?;
        // A row of zeros must stay zeros.
        let scale = self.with_number(BinaryOp::Maximum, scale, f32::MIN_POSITIVE.into())?;
        let mut values = self.binary(BinaryOp::Div, y, scale)?;
        if dtype == Scalar::I8 {
            values = self.unary(UnaryOp::Round, values)?;
        }
        Ok([self.cast(values, dtype)?, scale])
    }
}

/// Of an 8-bit type.
fn largest_finite(dtype: Scalar) -> f64 {
    const SIGN_BIT: u64 = 0x80;
    (0..SIGN_BIT)
        .map(|bits| dtype.decode(bits))
        .filter(|value| value.is_finite())
        .fold(0.0, f64::max)
}
