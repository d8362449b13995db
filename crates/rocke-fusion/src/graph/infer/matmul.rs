//! Matrix products: `[.., M, K] @ [.., K, N] = [.., M, N]`.
//!
//! The batch axes broadcast. A vector is a matrix of one row on the left, or of one column on the
//! right, and the result drops that axis.

use rocke_arch::Scalar;
use rocke_kernels::BinaryOp;

use super::promotion::as_float;
use crate::graph::{Graph, NodeId, Op, Typed};
use crate::tensor::is_index;

impl Graph {
    pub(crate) fn matmul(&mut self, a: NodeId, b: NodeId) -> Typed {
        self.matmul_to(a, b, None)
    }

    /// With `out_dtype`, the operands may have any two types, and the f32 sums are rounded to that.
    pub(crate) fn matmul_to(
        &mut self,
        mut a: NodeId,
        mut b: NodeId,
        out_dtype: Option<Scalar>,
    ) -> Typed {
        let left = self.ty(a).clone();
        let right = self.ty(b).clone();
        let refuse = |why: &str| format!("cannot multiply {left} by {right}: {why}");
        let dtype = if out_dtype.is_some() && !is_index(left.dtype) && !is_index(right.dtype) {
            Scalar::F32
        } else {
            let why = "both must have the same float type, or one be u8, i8 or fp8; use `cast`";
            product_type(left.dtype, right.dtype).ok_or_else(|| refuse(why))?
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

        let a_is_vector = left.shape.len() == 1;
        let b_is_vector = right.shape.len() == 1;
        if a_is_vector {
            a = self.unsqueeze(a, 0)?;
        }
        if b_is_vector {
            b = self.unsqueeze(b, 1)?;
        }
        let (mut shape, [a, b]) = self.broadcast([a, b], 2)?;
        let m = self.shape(a)[self.shape(a).len() - 2].clone();
        let n = self.shape(b)[self.shape(b).len() - 1].clone();
        shape.extend([m, n]);
        let mut product = self.push(Op::Matmul, &[a, b], dtype, shape)?;
        if a_is_vector {
            product = self.squeeze(product, -2)?;
        }
        if b_is_vector {
            product = self.squeeze(product, -1)?;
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
}

/// The type of a product of these, or `None` if they do not go together.
fn product_type(a: Scalar, b: Scalar) -> Option<Scalar> {
    let is_quantised = |dtype: Scalar| matches!(dtype, Scalar::U8 | Scalar::I8) || dtype.is_fp8();
    match [a, b] {
        [a, b] if is_quantised(a) && is_quantised(b) => Some(Scalar::F32),
        [a, b] | [b, a] if as_float(a) == a && (a == b || is_quantised(b)) => Some(a),
        _ => None,
    }
}
