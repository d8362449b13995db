//! The types of the operations that compute, by PyTorch's rules.

use rocke_arch::Scalar;
use rocke_kernels::{BinaryOp, ReduceOp, UnaryOp};

use super::{Graph, NodeId, Norm, Op, Reduction, Typed};
use crate::size::{Size, bracketed};
use crate::tensor::is_index;

/// The type of a result that is not in general a whole number. fp8 is for storage: only `cast` makes it.
fn as_float(dtype: Scalar) -> Scalar {
    if dtype.is_float() && dtype.bytes() > 1 {
        dtype
    } else {
        Scalar::F32
    }
}

/// Formulas work in f32, which holds every whole number below this, and rounds no other to one of those.
const EXACT_INTEGERS: i64 = 1 << 24;

impl Graph {
    pub(crate) fn constant(&mut self, value: f64) -> Typed {
        self.push(Op::Constant(value), &[], Scalar::F32, Vec::new())
    }

    pub(crate) fn size_value(&mut self, size: Size) -> Typed {
        self.require_declared(&size)?;
        let op = size
            .known()
            .map_or(Op::SizeValue(size), |value| Op::Constant(value as f64));
        self.push(op, &[], Scalar::F32, Vec::new())
    }

    pub(crate) fn unary(&mut self, op: UnaryOp, x: NodeId) -> Typed {
        self.push(
            Op::Unary(op),
            &[x],
            as_float(self.nominal_type(x)),
            self.shape(x).to_vec(),
        )
    }

    pub(crate) fn cast(&mut self, x: NodeId, dtype: Scalar) -> Typed {
        if is_index(dtype) && self.ty(x).dtype == dtype {
            return Ok(x);
        }
        self.push(Op::Cast, &[x], dtype, self.shape(x).to_vec())
    }

    pub(crate) fn binary(&mut self, op: BinaryOp, a: NodeId, b: NodeId) -> Typed {
        use BinaryOp::*;
        let common = self.promote(a, b);
        let (shape, [a, b]) = self.broadcast([a, b], 0)?;
        let (dtype, args) = match op {
            Eq | Ne | Lt | Le | Gt | Ge => (Scalar::Bool, self.compared([a, b], common)?),
            Maximum | Minimum => (common, self.rounded([a, b], common)?),
            Div => (as_float(common), [a, b]),
            Mul if common == Scalar::Bool => (common, [a, b]),
            Add | Sub | Mul | Pow if common.is_float() => (as_float(common), [a, b]),
            _ => {
                return Err(format!(
                    "`{}` has no {common} form; cast an operand to a float type",
                    op.name()
                ));
            }
        };
        self.push(Op::Binary(op), &args, dtype, shape)
    }

    pub(crate) fn select(&mut self, condition: NodeId, a: NodeId, b: NodeId) -> Typed {
        if self.ty(condition).dtype != Scalar::Bool {
            return Err(format!(
                "the condition must be bool, but it is {}",
                self.ty(condition)
            ));
        }
        let dtype = self.promote(a, b);
        let (shape, [condition, a, b]) = self.broadcast([condition, a, b], 0)?;
        let [a, b] = self.rounded([a, b], dtype)?;
        self.push(Op::Where, &[condition, a, b], dtype, shape)
    }

    pub(crate) fn clamp(&mut self, x: NodeId, min: Option<NodeId>, max: Option<NodeId>) -> Typed {
        if min.or(max).is_none() {
            return Err("`clamp` needs `min`, `max` or both".into());
        }
        let raised = min.map_or(Ok(x), |min| self.binary(BinaryOp::Maximum, x, min))?;
        max.map_or(Ok(raised), |max| {
            self.binary(BinaryOp::Minimum, raised, max)
        })
    }

    /// `a and b` with `Minimum`, `a or b` with `Maximum`.
    pub(crate) fn logical(&mut self, op: BinaryOp, a: NodeId, b: NodeId) -> Typed {
        let [a, b] = [self.cast(a, Scalar::Bool)?, self.cast(b, Scalar::Bool)?];
        self.binary(op, a, b)
    }

    pub(crate) fn with_number(&mut self, op: BinaryOp, x: NodeId, number: f64) -> Typed {
        let number = self.constant(number)?;
        self.binary(op, x, number)
    }

    /// No `dims` means all of them.
    pub(crate) fn reduce(
        &mut self,
        kind: Reduction,
        x: NodeId,
        dims: &[i64],
        keepdim: bool,
    ) -> Typed {
        let ty = self.ty(x);
        let rank = ty.shape.len();
        let all = dims.is_empty() || (rank == 0 && matches!(dims, [0 | -1]));
        let mut dims = if all {
            (0..rank).collect()
        } else {
            Self::axes(dims, rank)?
        };
        dims.sort_unstable();
        let kept = |(axis, size): (usize, &Size)| match dims.contains(&axis) {
            true => keepdim.then_some(Size::ONE),
            false => Some(size.clone()),
        };
        let shape = ty.shape.iter().enumerate().filter_map(kept).collect();
        let picks = matches!(kind, Reduction::Fold(ReduceOp::Max | ReduceOp::Min));
        let dtype = if picks { ty.dtype } else { as_float(ty.dtype) };
        self.push(
            Op::Reduce {
                kind,
                dims,
                keepdim,
            },
            &[x],
            dtype,
            shape,
        )
    }

    pub(crate) fn softmax(&mut self, x: NodeId, dim: i64, log: bool) -> Typed {
        let ty = self.ty(x).clone();
        self.push(
            Op::Softmax {
                dim: Self::axis(dim, ty.shape.len())?,
                log,
            },
            &[x],
            as_float(ty.dtype),
            ty.shape,
        )
    }

    /// Normalises over `row`; without it, over the shape of the weight or the bias, else over the last axis.
    pub(crate) fn norm(
        &mut self,
        centred: bool,
        x: NodeId,
        row: Option<Vec<Size>>,
        [weight, bias]: [Option<NodeId>; 2],
        eps: f64,
    ) -> Typed {
        let ty = self.ty(x).clone();
        let affine: Vec<_> = weight.into_iter().chain(bias).collect();
        let rows: Vec<_> = row
            .into_iter()
            .chain(affine.iter().map(|&id| self.shape(id).to_vec()))
            .collect();
        let axes = rows.first().map_or(1, Vec::len);
        if ty.shape.is_empty() {
            return Err(format!("{ty} has no axis to normalise"));
        }
        for row in &rows {
            let mismatch = |_: &Self| {
                format!(
                    "a norm's weight and bias must match the last axes of {ty}, but one is {}",
                    bracketed(row)
                )
            };
            if row.len() != axes || !(1..=ty.shape.len()).contains(&axes) {
                return Err(mismatch(self));
            }
            for (a, b) in row.iter().rev().zip(ty.shape.iter().rev()) {
                self.require_equal(a, b, mismatch)?;
            }
        }
        let norm = Norm {
            centred,
            axes,
            eps,
            weight: weight.is_some(),
            bias: bias.is_some(),
        };
        self.push(
            Op::Norm(norm),
            &[&[x], &affine[..]].concat(),
            as_float(ty.dtype),
            ty.shape,
        )
    }

    pub(crate) fn matmul(&mut self, a: NodeId, b: NodeId) -> Typed {
        self.matmul_to(a, b, None)
    }

    /// With `out_dtype`, the operands may have any two types, and the f32 sums are rounded to that.
    pub(crate) fn matmul_to(&mut self, a: NodeId, b: NodeId, out_dtype: Option<Scalar>) -> Typed {
        let (left, right) = (self.ty(a).clone(), self.ty(b).clone());
        let refuse = |why: &str| format!("cannot multiply {left} by {right}: {why}");
        let is_quantised =
            |dtype: Scalar| matches!(dtype, Scalar::U8 | Scalar::I8) || dtype.is_fp8();
        let dtype = match [left.dtype, right.dtype] {
            [a, b] if out_dtype.is_some() && !is_index(a) && !is_index(b) => Scalar::F32,
            [a, b] if is_quantised(a) && is_quantised(b) => Scalar::F32,
            [a, b] | [b, a] if as_float(a) == a && (a == b || is_quantised(b)) => a,
            _ => {
                return Err(refuse(
                    "both must have the same float type, or one be u8, i8 or fp8; use `cast`",
                ));
            }
        };
        let (Some(k), [.., right_k, _] | [right_k]) = (left.shape.last(), &right.shape[..]) else {
            return Err(refuse("both need an axis"));
        };
        self.require_equal(k, right_k, |_| {
            let transposed = right.shape.last() == Some(k);
            let hint = if transposed {
                "; did you mean to transpose the second with `.T`?"
            } else {
                ""
            };
            refuse(&format!("the inner sizes {k} and {right_k} differ{hint}"))
        })?;

        let (a_is_vector, b_is_vector) = (left.shape.len() == 1, right.shape.len() == 1);
        let a = if a_is_vector {
            self.unsqueeze(a, 0)?
        } else {
            a
        };
        let b = if b_is_vector {
            self.unsqueeze(b, 1)?
        } else {
            b
        };
        let (mut shape, [a, b]) = self.broadcast([a, b], 2)?;
        shape.extend(
            [(a, 1), (b, 0)]
                .map(|(id, back)| self.shape(id)[self.shape(id).len() - 1 - back].clone()),
        );
        let mut product = self.push(Op::Matmul, &[a, b], dtype, shape)?;
        for (is_vector, dim) in [(a_is_vector, -2), (b_is_vector, -1)] {
            if is_vector {
                product = self.squeeze(product, dim)?;
            }
        }
        match out_dtype {
            None | Some(Scalar::F32) => Ok(product),
            Some(dtype) => self.cast(product, dtype),
        }
    }

    pub(crate) fn linear(&mut self, x: NodeId, weight: NodeId, bias: Option<NodeId>) -> Typed {
        let weight = self.reverse_axes(weight)?;
        let product = self.matmul(x, weight)?;
        bias.map_or(Ok(product), |bias| self.add_bias(product, bias))
    }

    pub(crate) fn add_bias(&mut self, product: NodeId, bias: NodeId) -> Typed {
        let product = self.unrounded(product)?;
        self.binary(BinaryOp::Add, product, bias)
    }

    /// Floats beat integers, which beat bool. Within one of those, tensors with axes beat those without, which
    /// beat plain numbers. Only a tie widens.
    fn promote(&self, a: NodeId, b: NodeId) -> Scalar {
        let rank = |id| {
            let node = self.node(id);
            (
                node.ty.dtype.is_float(),
                node.ty.dtype.is_int(),
                !node.ty.shape.is_empty(),
                !node.is_number,
            )
        };
        let promoted = match rank(a).cmp(&rank(b)) {
            std::cmp::Ordering::Less => self.nominal_type(b),
            std::cmp::Ordering::Equal => widen(self.nominal_type(a), self.nominal_type(b)),
            std::cmp::Ordering::Greater => self.nominal_type(a),
        };
        // The other operand would be rounded to a power of two.
        if promoted == Scalar::F8E8M0 {
            Scalar::F32
        } else {
            promoted
        }
    }

    /// The operands of a comparison. Indices meet indices as they are, and anything else as floats.
    fn compared(&mut self, [a, b]: [NodeId; 2], common: Scalar) -> Typed<[NodeId; 2]> {
        match [a, b].map(|id| is_index(self.ty(id).dtype)) {
            [false, false] => self.rounded([a, b], common),
            [true, true] => Ok([a, b]),
            [true, false] => Ok([self.indices_beside(a, b)?, b]),
            [false, true] => Ok([a, self.indices_beside(b, a)?]),
        }
    }

    /// `indices` as floats, for a comparison with `other`. One with a number must stay exact.
    fn indices_beside(&mut self, indices: NodeId, other: NodeId) -> Typed {
        let magnitudes = match &self.node(other).op {
            Op::Constant(value) if value.is_finite() => vec![Size::from(value.abs() as i64)],
            Op::SizeValue(size) => vec![size.clone(), &Size::ZERO - size],
            _ => Vec::new(),
        };
        for magnitude in magnitudes {
            self.require_not_negative(&Size::from(EXACT_INTEGERS - 1) - &magnitude, || {
                format!("indices are compared only with numbers below 2^24; pass {magnitude} as a tensor")
            })?;
        }
        self.cast(indices, as_float(self.ty(other).dtype))
    }

    /// Rounds the operands that lost a promotion, for an operation that picks or compares rather than computes.
    fn rounded(&mut self, ids: [NodeId; 2], dtype: Scalar) -> Typed<[NodeId; 2]> {
        let mut round = |id| match self.ty(id).dtype {
            own if own.is_float() && widen(own, dtype) != dtype => self.cast(id, dtype),
            _ => Ok(id),
        };
        Ok([round(ids[0])?, round(ids[1])?])
    }

    /// The shape that the operands broadcast to, leaving out the last `skip` axes of each. Also the operands, expanded
    /// along any axis that is not known to have size 1 but has to repeat.
    fn broadcast<const N: usize>(
        &mut self,
        mut ids: [NodeId; N],
        skip: usize,
    ) -> Typed<(Vec<Size>, [NodeId; N])> {
        let rank = ids
            .iter()
            .map(|&id| self.shape(id).len() - skip)
            .max()
            .unwrap_or(0);
        let mut shape = vec![Size::ONE; rank];
        for id in ids {
            let own = self.shape(id).to_vec();
            for (common, size) in shape.iter_mut().rev().zip(own.into_iter().rev().skip(skip)) {
                // An axis gives way to one that may be longer.
                let reach = |size: &Size| (*size != Size::ONE, !self.is_at_most_one(size));
                if reach(common) < reach(&size) {
                    *common = size;
                } else if reach(common) == reach(&size) {
                    self.require_equal(common, &size, |graph| {
                        let types: Vec<_> =
                            ids.iter().map(|&id| graph.ty(id).to_string()).collect();
                        format!(
                            "cannot broadcast {}: the sizes {common} and {size} differ",
                            types.join(" with ")
                        )
                    })?;
                    if size.length() < common.length() {
                        *common = size;
                    }
                }
            }
        }
        for id in &mut ids {
            let mut wanted = self.shape(*id).to_vec();
            let axes = wanted.iter_mut().rev().skip(skip).zip(shape.iter().rev());
            axes.filter(|(own, _)| self.is_at_most_one(own))
                .for_each(|(own, common)| own.clone_from(common));
            if wanted != self.shape(*id) {
                *id = self.expand(*id, wanted)?;
            }
        }
        Ok((shape, ids))
    }
}

/// PyTorch's `promote_types`.
pub(super) fn widen(a: Scalar, b: Scalar) -> Scalar {
    use Scalar::*;
    match (a, b) {
        _ if a == b => a,
        (U8, I8) | (I8, U8) => I16,
        (U8, Bool) | (Bool, U8) => U8,
        (F8E8M0, Bf16) | (Bf16, F8E8M0) => Bf16,
        (F8E8M0, _) | (_, F8E8M0) => F32,
        (U8, other) | (other, U8) => other,
        _ if a.is_float() && b.is_float() && a.bytes() == b.bytes() => F32,
        _ => a.max(b),
    }
}
