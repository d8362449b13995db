//! Regions while they grow, and the test of whether a value can join one.

use rocke_arch::Scalar;
use rocke_kernels::{Node, ReduceOp, Term};
use smallvec::{SmallVec, smallvec};

use super::terms::{Count, MAX_COST, Terms};
use super::{Fuser, Lazy};
use crate::graph::NodeId;
use crate::schedule::{Boundary, Place, RegionKind};
use crate::size::Size;
use crate::tensor::access::{Access, Axes, Reindex, Shape, real_axes};

/// What fits a kernel's registers and argument block, and compiles quickly.
const REGION_LIMITS: Count = Count {
    cost: 256,
    loads: 18,
    reductions: 8,
};
/// Storing one value again costs no term, so this bounds a region as well.
const MAX_STORES: usize = 1024;
/// An epilogue is repeated for each accumulator, and has only the registers that they leave.
pub(super) const EPILOGUE_LIMITS: Count = Count {
    cost: 48,
    loads: 6,
    reductions: 0,
};
/// Three lazy operands, an operation on them and its reduction always fit an empty region.
pub(super) const LAZY_LIMITS: Count = Count {
    cost: (REGION_LIMITS.cost - MAX_COST - 1) / 3,
    loads: REGION_LIMITS.loads / 3,
    reductions: 0,
};

/// A value that has, or could be given, a buffer.
pub(super) struct Tensor {
    pub dtype: Scalar,
    pub elements: Size,
    /// The operation that it was made for.
    pub origin: NodeId,
    /// The first operation whose result it is. What is stored in the middle of one has none.
    pub holds: Option<NodeId>,
    pub place: Place,
    /// The last region that writes it.
    pub writer: Option<usize>,
    /// Which of that region's stores computes it, if one computes all of it.
    pub computed: Option<usize>,
    /// The input that it is a copy of, apart from what regions write to it.
    pub starts_as: Option<usize>,
    /// Whether its writer must read it rounded even if it is never stored.
    pub is_rounded: bool,
}

pub(super) struct Draft {
    pub kind: RegionKind,
    pub shape: Shape,
    /// What it could store, and where. A value may load the earlier ones, until they are [forwarded](super::forward).
    pub stores: SmallVec<[(Node, Access); 2]>,
    /// In no order, and with repeats.
    pub operations: Vec<NodeId>,
    /// Why it could not be part of the region that writes this tensor.
    pub boundary: Option<(Boundary, usize)>,
    /// Sorted.
    terms: Vec<Node>,
    count: Count,
}

/// A value to compute, perhaps to reduce, and then to put in a tensor.
pub(super) struct Work<'a> {
    pub value: &'a Lazy,
    /// Combines the points that `target` sends to the same element.
    pub reduce: Option<ReduceOp>,
    pub target: &'a Access,
}

impl Draft {
    pub fn new(kind: RegionKind, shape: &[Size], boundary: Option<(Boundary, usize)>) -> Self {
        let (stores, operations, terms, count) = Default::default();
        Self {
            kind,
            shape: shape.into(),
            stores,
            operations,
            boundary,
            terms,
            count,
        }
    }

    /// The axes that are not part of a row.
    fn outer(&self) -> &[Size] {
        let row = if let RegionKind::Rows { axes } = self.kind {
            axes
        } else {
            0
        };
        &self.shape[..self.shape.len() - row]
    }

    /// The permutation that takes `load`, over `shape`, to `place`, over this region. The points of `shape`
    /// become the region's points or, if `per_row`, its rows.
    fn match_axes(
        &self,
        shape: &[Size],
        load: &Access,
        place: &Access,
        per_row: bool,
    ) -> Option<Reindex<'_>> {
        let mut unmatched: Axes = real_axes(shape).collect();
        let mut axes: Axes<_> = smallvec![None; self.shape.len()];
        for own in real_axes(if per_row {
            self.outer()
        } else {
            &self.shape[..]
        }) {
            let is_alike = |&axis: &usize| {
                shape[axis] == self.shape[own] && load.strides[axis] == place.strides[own]
            };
            axes[own] = Some(unmatched.remove(unmatched.iter().position(is_alike)?));
        }
        unmatched.is_empty().then_some(Reindex::Axes(axes))
    }

    /// The reshape that takes the points of `shape` to the region's points or, if `per_row`, its rows.
    fn match_order(&self, shape: &[Size], per_row: bool) -> Option<Reindex<'_>> {
        let own = if per_row {
            self.outer()
        } else {
            &self.shape[..]
        };
        let alike = !own.contains(&Size::ZERO) && Size::product(own) == Size::product(shape);
        alike.then_some(Reindex::Reshape {
            shape: own,
            repeats: self.shape.len() - own.len(),
        })
    }

    /// The kind that it needs in order to reduce the points that `target` sends to one element.
    fn reducing_to(&self, target: &Access) -> Result<RegionKind, Boundary> {
        let (row, outer): (Axes, Axes) =
            real_axes(&self.shape).partition(|&axis| target.repeats_along(axis));
        let start = *row
            .first()
            .filter(|&start| outer.last() < Some(start))
            .ok_or(Boundary::OtherRows)?;
        match self.kind {
            RegionKind::Rows { .. } if self.outer().len() != start => Err(Boundary::OtherRows),
            _ => Ok(RegionKind::Rows {
                axes: self.shape.len() - start,
            }),
        }
    }
}

impl Fuser {
    /// Adds `work` to a region that comes no earlier than anything it loads, or says why that cannot be done.
    pub(super) fn join(&mut self, index: usize, work: &Work<'_>) -> Result<(), Boundary> {
        if index < self.first_open {
            return Err(Boundary::Unfused);
        }
        let Draft { kind, stores, .. } = &self.drafts[index];
        if !kind.results().is_empty() || (matches!(kind, RegionKind::Copy) && !stores.is_empty()) {
            return Err(Boundary::Closed);
        }
        let is_gemm = matches!(kind, RegionKind::Gemm(_) | RegionKind::Call(_));
        if is_gemm && work.reduce.is_some() {
            return Err(Boundary::ReducesProduct);
        }
        let source = self.terms.reachable([work.value.root], |_| false);
        let (mut root, target) = self.align(index, work, &source)?;
        let draft = &mut self.drafts[index];
        let kind = work
            .reduce
            .map(|_| draft.reducing_to(&target))
            .transpose()?;
        if let Some(op) = work.reduce {
            root = self.terms.push(Term::Reduce(op, root), None);
        }
        let is_forwarded = |node| {
            self.terms
                .as_load(node)
                .is_some_and(|it| self.tensors[it.buffer].writer == Some(index))
        };
        let added = self.terms.reachable([root], |node| {
            is_forwarded(node) || draft.terms.binary_search(&node).is_ok()
        });
        let count = self.terms.count_onto(draft.count, &added);
        if !(if is_gemm {
            EPILOGUE_LIMITS
        } else {
            REGION_LIMITS
        })
        .allow(count)
            || draft.stores.len() == MAX_STORES
        {
            return Err(Boundary::Full);
        }

        draft.count = count;
        draft.terms.extend(added);
        draft.terms.sort_unstable();
        draft.operations.extend(
            source
                .iter()
                .filter_map(|&node| self.terms.origin(node))
                .chain(self.current),
        );
        if let Some(kind) = kind {
            draft.kind = kind;
        }
        let tensor = &mut self.tensors[target.buffer];
        (tensor.writer, tensor.computed) =
            (tensor.writer.max(Some(index)), Some(draft.stores.len()));
        draft.stores.push((root, target));
        Ok(())
    }

    /// The value and the target of `work`, over the region's points, such that whatever it loads from the region
    /// itself is what the region computes at that point.
    fn align(
        &mut self,
        index: usize,
        work: &Work<'_>,
        source: &[Node],
    ) -> Result<(Node, Access), Boundary> {
        let Self {
            terms,
            tensors,
            drafts,
            ..
        } = self;
        let (draft, shape) = (&drafts[index], &work.value.shape[..]);
        let is_own = |access: &&Access| tensors[access.buffer].writer == Some(index);
        let store_of = |access: &Access| {
            tensors[access.buffer]
                .computed
                .map(|store| &draft.stores[store])
        };

        let mut candidates = SmallVec::<[_; 4]>::new();
        if *shape == *draft.shape {
            candidates.push(Reindex::broadcast(shape, shape.len()));
        }
        let may_be_per_row = work.reduce.is_none() && matches!(draft.kind, RegionKind::Rows { .. });
        for per_row in [false].into_iter().chain(may_be_per_row.then_some(true)) {
            for load in terms.loads(source).filter(is_own) {
                let (_, place) = store_of(load).ok_or(Boundary::Concatenated)?;
                candidates.extend(draft.match_axes(shape, load, place, per_row));
            }
            candidates.extend(draft.match_order(shape, per_row));
        }

        let aligned = candidates.iter().find_map(|how| {
            let target = work.target.reindexed(how, shape, &draft.shape)?;
            let root = terms.map_loads(work.value.root, |terms: &mut Terms, access| {
                let moved = access.reindexed(how, shape, &draft.shape)?;
                let is_available = !is_own(&access) || store_of(access)?.1 == moved;
                is_available.then(|| terms.load(moved))
            })?;
            Some((root, target))
        });
        aligned.ok_or(if work.reduce.is_some() {
            Boundary::OtherRows
        } else {
            Boundary::Rearranged
        })
    }
}
