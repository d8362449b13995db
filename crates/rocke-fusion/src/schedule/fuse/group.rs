//! Fusion groups: regions while they grow, and the limits on their size.

use rocke_kernels::Node;
use smallvec::SmallVec;

use super::buffer::Producer;
use super::expressions::{Complexity, MAX_TERM_COST};
use crate::graph::NodeId;
use crate::schedule::{Boundary, RegionKind};
use crate::size::Size;
use crate::tensor::access::{Access, Axes, Shape, non_unit_axes};

/// What fits a kernel's registers and argument block, and compiles quickly.
const GROUP_LIMITS: Complexity = Complexity {
    cost: 256,
    loads: 18,
    reductions: 8,
};
/// An epilogue is repeated for each accumulator, and has only the registers that they leave.
pub(super) const EPILOGUE_LIMITS: Complexity = Complexity {
    cost: 48,
    loads: 6,
    reductions: 0,
};
/// Three lazy operands, an operation on them and its reduction always fit an empty group.
pub(super) const LAZY_LIMITS: Complexity = Complexity {
    cost: (GROUP_LIMITS.cost - MAX_TERM_COST - 1) / 3,
    loads: GROUP_LIMITS.loads / 3,
    reductions: 0,
};
/// Storing one value again costs no term, so the stores need a bound of their own.
const MAX_STORES: usize = 1024;

/// The work of one kernel, over the points of `shape`.
pub(super) struct Group {
    pub kind: RegionKind,
    pub shape: Shape,
    /// What it could store. A value may load the earlier ones, until they are
    /// [forwarded](super::forward).
    pub stores: SmallVec<[Store; 2]>,
    /// The graph's nodes that it computes, in no order and with repeats.
    pub operations: Vec<NodeId>,
    /// Why it is not part of its producer, if it has one.
    pub barrier: Option<FusionBarrier>,
    /// The terms that it computes, sorted.
    pub terms: Vec<Node>,
    pub complexity: Complexity,
}

/// `target = value` at each point of a group.
pub(super) struct Store {
    pub value: Node,
    pub target: Access,
}

/// Why a group could not be fused with the one that writes `buffer`.
#[derive(Clone, Copy)]
pub(super) struct FusionBarrier {
    pub reason: Boundary,
    pub buffer: usize,
}

impl Producer {
    pub fn barrier(self, reason: Boundary) -> FusionBarrier {
        FusionBarrier {
            reason,
            buffer: self.buffer,
        }
    }
}

impl Group {
    pub fn new(kind: RegionKind, shape: &[Size], barrier: Option<FusionBarrier>) -> Self {
        Self {
            kind,
            shape: shape.into(),
            stores: SmallVec::new(),
            operations: Vec::new(),
            barrier,
            terms: Vec::new(),
            complexity: Complexity::default(),
        }
    }

    /// Whether its kernel takes no pointwise work: it is a custom call without an epilogue, or a
    /// copy that has its one store.
    pub fn is_closed(&self) -> bool {
        let is_full_copy = matches!(self.kind, RegionKind::Copy) && !self.stores.is_empty();
        !self.kind.results().is_empty() || is_full_copy
    }

    /// Whether its pointwise work is the epilogue of a GEMM or of a custom call.
    pub fn is_epilogue(&self) -> bool {
        matches!(self.kind, RegionKind::Gemm(_) | RegionKind::Call(_))
    }

    /// Whether it can take one more store, which would bring it to `complexity`.
    pub fn has_room(&self, complexity: Complexity) -> bool {
        let limits = match self.is_epilogue() {
            true => EPILOGUE_LIMITS,
            false => GROUP_LIMITS,
        };
        complexity.fits(limits) && self.stores.len() < MAX_STORES
    }

    /// The sizes of the axes that it does not reduce.
    pub fn outer_shape(&self) -> &[Size] {
        match self.kind {
            RegionKind::Rows { axes } => &self.shape[..self.shape.len() - axes],
            _ => &self.shape,
        }
    }

    /// The kind that it must become to reduce the points that `target` sends to one element. Those
    /// must span its last axes, and the same ones as its other reductions.
    pub fn kind_reducing_to(&self, target: &Access) -> Result<RegionKind, Boundary> {
        let (reduced, outer): (Axes, Axes) =
            non_unit_axes(&self.shape).partition(|&axis| target.is_broadcast_along(axis));
        let first_reduced = *reduced
            .first()
            .filter(|&first| outer.last() < Some(first))
            .ok_or(Boundary::OtherRows)?;
        let already_reduces = matches!(self.kind, RegionKind::Rows { .. });
        if already_reduces && self.outer_shape().len() != first_reduced {
            return Err(Boundary::OtherRows);
        }
        Ok(RegionKind::Rows {
            axes: self.shape.len() - first_reduced,
        })
    }
}
