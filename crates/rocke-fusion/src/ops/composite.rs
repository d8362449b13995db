//! `rope` and `quantize`. They are written in the graph's primitives, and so fuse with their neighbours.

use rocke_arch::Scalar;
use rocke_kernels::{BinaryOp, ReduceOp, UnaryOp};

use crate::graph::{NodeId, Reduction, Typed};
use crate::operation::Registry;
use crate::{Graph, Size};

pub(super) fn register(registry: &mut Registry) {
    registry.register("rope", &["input", "cos", "sin", "interleaved"], |call| {
        let (x, table) = (call.get("input")?, [call.get("cos")?, call.get("sin")?]);
        let interleaved = call.get_or("interleaved", false)?;
        Ok(vec![call.build(|graph| graph.rope(x, table, interleaved))?])
    });
    registry.register("quantize", &["input", "dtype", "smooth"], |call| {
        let (x, dtype, smooth) = (
            call.get("input")?,
            call.get("dtype")?,
            call.optional("smooth")?,
        );
        Ok(call
            .build(|graph| graph.quantize(x, dtype, smooth))?
            .to_vec())
    });
}

impl Graph {
    /// Turns pairs of the last axis by the angles whose cosines and sines are given, one for each pair. A pair is
    /// two neighbours if `interleaved`, and otherwise an element from each half.
    pub(crate) fn rope(&mut self, x: NodeId, [cos, sin]: [NodeId; 2], interleaved: bool) -> Typed {
        let ty = self.ty(x).clone();
        let (features, rest) = ty
            .shape
            .split_last()
            .ok_or("`rope` needs an axis of features")?;
        if features.known().is_some_and(|features| features % 2 != 0) {
            return Err(format!(
                "`rope` turns pairs, so it needs an even number of features, but its input is {ty}"
            ));
        }
        let (two, within) = (Size::from(2), if interleaved { -1 } else { -2 });
        let mut pairs = [two.clone(), features.quotient(&two)];
        pairs.rotate_left(interleaved.into());
        let paired = self.reshape(x, [rest, &pairs].concat())?;
        let paired = self.cast(paired, Scalar::F32)?;
        let [a, b] = [
            self.index(paired, within, Size::ZERO)?,
            self.index(paired, within, Size::ONE)?,
        ];

        let mut turned = |own, op, other| {
            let [along, across] = [
                self.binary(BinaryOp::Mul, own, cos)?,
                self.binary(BinaryOp::Mul, other, sin)?,
            ];
            let sum = self.binary(op, along, across)?;
            self.cast(sum, ty.dtype)
        };
        let parts = [turned(a, BinaryOp::Sub, b)?, turned(b, BinaryOp::Add, a)?];
        let joined = self.stack(&parts, within)?;
        self.flatten(joined, -2, -1)
    }

    /// `x * smooth` as `values * scale`, with one f32 scale for each row that puts its largest element at the end of
    /// `dtype`'s range.
    pub(crate) fn quantize(
        &mut self,
        x: NodeId,
        dtype: Scalar,
        smooth: Option<NodeId>,
    ) -> Typed<[NodeId; 2]> {
        if dtype != Scalar::I8 && !dtype.is_fp8() {
            return Err(format!("`quantize` makes i8 or an fp8 type, not {dtype}"));
        }
        let most = (0..128)
            .map(|bits| dtype.decode(bits))
            .filter(|value| value.is_finite())
            .fold(0.0, f64::max);
        let x = self.cast(x, Scalar::F32)?;
        let x = smooth.map_or(Ok(x), |smooth| self.binary(BinaryOp::Mul, x, smooth))?;
        let magnitude = self.unary(UnaryOp::Abs, x)?;
        let largest = self.reduce(Reduction::Fold(ReduceOp::Max), magnitude, &[-1], true)?;
        let scale = self.with_number(BinaryOp::Mul, largest, most.recip())?;
        // A row of zeros must stay zeros.
        let scale = self.with_number(BinaryOp::Maximum, scale, f32::MIN_POSITIVE.into())?;
        let scaled = self.binary(BinaryOp::Div, x, scale)?;
        let rounded = if dtype == Scalar::I8 {
            self.unary(UnaryOp::Round, scaled)?
        } else {
            scaled
        };
        Ok([self.cast(rounded, dtype)?, scale])
    }
}
