//! `rope`: rotary position embedding. Each pair of features `(a, b)` is rotated by its own angle:
//!
//! ```text
//! (a, b) → (a · cos − b · sin,  b · cos + a · sin)
//! ```
//!
//! It is written in the graph's primitives, and so fuses with its neighbours.

use rocke_arch::Scalar;
use rocke_kernels::BinaryOp;

use crate::graph::{NodeId, Typed};
use crate::operation::Registry;
use crate::{Graph, Size};

pub(super) fn register(registry: &mut Registry) {
    registry.register("rope", &["input", "cos", "sin", "interleaved"], |call| {
        let x = call.get("input")?;
        let cos = call.get("cos")?;
        let sin = call.get("sin")?;
        let interleaved = call.get_or("interleaved", false)?;
        let rotated = call.build(|graph| graph.rope(x, [cos, sin], interleaved))?;
        Ok(vec![rotated])
    });
}

impl Graph {
    /// Rotates pairs of the last axis. A pair is two neighbours if `interleaved` (GPT-J), and
    /// otherwise an element from each half (GPT-NeoX).
    pub(crate) fn rope(&mut self, x: NodeId, [cos, sin]: [NodeId; 2], interleaved: bool) -> Typed {
        let ty = self.ty(x).clone();
        let (features, outer) = ty
            .shape
            .split_last()
            .ok_or("`rope` needs an axis of features")?;
        if features.known().is_some_and(|features| features % 2 != 0) {
            return Err(format!(
                "`rope` turns pairs, so it needs an even number of features, but its input is {ty}"
            ));
        }
        let two = Size::from(2);
        let pairs = features.quotient(&two);
        let (split_features, pair_axis) = if interleaved {
            ([pairs, two], -1)
        } else {
            ([two, pairs], -2)
        };
        let paired = self.reshape(x, [outer, &split_features].concat())?;
        let paired = self.cast(paired, Scalar::F32)?;
        let a = self.index(paired, pair_axis, Size::ZERO)?;
        let b = self.index(paired, pair_axis, Size::ONE)?;

        let mut rotate = |own, plus_or_minus, other| {
            let own = self.binary(BinaryOp::Mul, own, cos)?;
            let other = self.binary(BinaryOp::Mul, other, sin)?;
            let sum = self.binary(plus_or_minus, own, other)?;
            self.cast(sum, ty.dtype)
        };
        let rotated = [rotate(a, BinaryOp::Sub, b)?, rotate(b, BinaryOp::Add, a)?];
        let joined = self.stack(&rotated, pair_axis)?;
        self.flatten(joined, -2, -1)
    }
}
