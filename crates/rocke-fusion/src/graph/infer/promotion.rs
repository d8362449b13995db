//! Type promotion, by PyTorch's rules.

use std::cmp::Ordering;

use rocke_arch::Scalar;

use crate::graph::{Graph, NodeId};

/// An operand's claim to decide the result's type. The fields are compared in order.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Priority {
    is_float: bool,
    is_integer: bool,
    has_axes: bool,
    is_tensor: bool,
}

impl Graph {
    /// Floats beat integers, which beat bool. Within one of those, tensors with axes beat those
    /// without, which beat plain numbers. Only a tie widens.
    pub(super) fn promote(&self, a: NodeId, b: NodeId) -> Scalar {
        let priority = |id| {
            let node = self.node(id);
            Priority {
                is_float: node.ty.dtype.is_float(),
                is_integer: node.ty.dtype.is_int(),
                has_axes: !node.ty.shape.is_empty(),
                is_tensor: !node.is_number,
            }
        };
        let promoted = match priority(a).cmp(&priority(b)) {
            Ordering::Less => self.nominal_type(b),
            Ordering::Equal => widen(self.nominal_type(a), self.nominal_type(b)),
            Ordering::Greater => self.nominal_type(a),
        };
        match promoted {
            // The other operand would be rounded to a power of two.
            Scalar::F8E8M0 => Scalar::F32,
            _ => promoted,
        }
    }
}

/// The type of a result that is not in general a whole number. fp8 is for storage: only `cast`
/// makes it.
pub(super) fn as_float(dtype: Scalar) -> Scalar {
    if dtype.is_float() && dtype.bytes() > 1 {
        dtype
    } else {
        Scalar::F32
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
