//! Choosing the group for a store, and the test of whether it can join one.
//!
//! A kernel has no barrier across workgroups, so it can use its own results only at the points
//! where it computes them. A store therefore joins a group if some map `π` from the group's points
//! to the store's makes each load of the group's own buffers equal to the store that wrote it:
//!
//! ```text
//! group:  h[i, j] = ...
//! store:  y[i, j] = f(h[j, i])             joins, with π(i, j) = (j, i)
//! store:  y[i, j] = f(h[i, j], h[j, i])    does not: no π suits both loads
//! ```
//!
//! `π` is the identity, a permutation or a reshape. In a reduction group, it may also leave out
//! the reduced axes, and the store is then done once for each row.

use rocke_kernels::{Node, ReduceOp, Term};
use smallvec::{SmallVec, smallvec};

use super::expressions::Expressions;
use super::group::{FusionBarrier, Group, Store};
use super::{Fuser, Lazy};
use crate::schedule::{Boundary, RegionKind};
use crate::size::Size;
use crate::tensor::access::{Access, Axes, Reindex, non_unit_axes};
use crate::tensor::is_index;

/// `target = reduce(value)` over the shape of `value`: a store that has no group yet.
pub(super) struct Assignment<'a> {
    pub value: &'a Lazy,
    /// Combines the points that `target` sends to the same element.
    pub reduce: Option<ReduceOp>,
    pub target: &'a Access,
}

impl<'a> Assignment<'a> {
    /// One with no reduction.
    pub fn plain(value: &'a Lazy, target: &'a Access) -> Self {
        Self {
            value,
            reduce: None,
            target,
        }
    }
}

impl Fuser {
    /// Adds an assignment to its last producer, else to the last group of its shape, else to a new
    /// group.
    pub(super) fn assign(&mut self, assignment: &Assignment<'_>) {
        let Lazy { dtype, shape, root } = assignment.value;
        let producer = self.last_producer(&self.expressions.reachable([*root]));
        if is_index(*dtype) {
            let barrier = producer.map(|it| it.barrier(Boundary::Operand));
            let group = self.start_group(RegionKind::Copy, shape, barrier);
            return self.join(group, assignment).expect("the group is empty");
        }

        let mut barrier = None;
        if let Some(producer) = producer {
            match self.join(producer.group, assignment) {
                Ok(()) => return,
                Err(reason) => barrier = Some(producer.barrier(reason)),
            }
        }
        if let Some(&group) = self.last_of_shape.get(shape)
            && producer.is_none_or(|producer| group > producer.group)
            && self.join(group, assignment).is_ok()
        {
            return;
        }
        let group = self.start_group(RegionKind::Pointwise, shape, barrier);
        self.last_of_shape.insert(shape.clone(), group);
        self.join(group, assignment)
            .expect("a lazy value fits an empty group");
    }

    pub(super) fn start_group(
        &mut self,
        kind: RegionKind,
        shape: &[Size],
        barrier: Option<FusionBarrier>,
    ) -> usize {
        self.groups.push(Group::new(kind, shape, barrier));
        self.groups.len() - 1
    }

    /// Adds an assignment to the group at `index`, or says why that cannot be done. The group must
    /// come no earlier than anything that the assignment loads.
    pub(super) fn join(
        &mut self,
        index: usize,
        assignment: &Assignment<'_>,
    ) -> Result<(), Boundary> {
        if index < self.first_open {
            return Err(Boundary::Unfused);
        }
        if self.groups[index].is_closed() {
            return Err(Boundary::Closed);
        }
        if self.groups[index].is_epilogue() && assignment.reduce.is_some() {
            return Err(Boundary::ReducesProduct);
        }

        let terms = self.expressions.reachable([assignment.value.root]);
        let mut store = self.align(index, assignment, &terms)?;
        let group = &mut self.groups[index];
        let mut new_kind = None;
        if let Some(op) = assignment.reduce {
            new_kind = Some(group.kind_reducing_to(&store.target)?);
            store.value = self.expressions.push(Term::Reduce(op, store.value), None);
        }

        // What the group computes already is free, and so are the loads that will be forwarded.
        let is_free = |node| {
            let load = self.expressions.as_load(node);
            load.is_some_and(|access| self.buffers[access.buffer].writer == Some(index))
                || group.terms.binary_search(&node).is_ok()
        };
        let added = self.expressions.reachable_until([store.value], is_free);
        let complexity = group.complexity + self.expressions.complexity(&added);
        if !group.has_room(complexity) {
            return Err(Boundary::Full);
        }

        group.complexity = complexity;
        group.terms.extend(added);
        group.terms.sort_unstable();
        group.operations.extend(self.expressions.origins(&terms));
        group.operations.extend(self.current);
        if let Some(kind) = new_kind {
            group.kind = kind;
        }
        let buffer = &mut self.buffers[store.target.buffer];
        buffer.writer = buffer.writer.max(Some(index));
        buffer.defining_store = Some(group.stores.len());
        group.stores.push(store);
        Ok(())
    }

    /// The assignment, whose expression is `terms`, over the points of the group at `index`. This
    /// is the search for `π`.
    fn align(
        &mut self,
        index: usize,
        assignment: &Assignment<'_>,
        terms: &[Node],
    ) -> Result<Store, Boundary> {
        let group = &self.groups[index];
        let buffers = &self.buffers;
        let shape = &assignment.value.shape[..];
        let is_own = |load: &Access| buffers[load.buffer].writer == Some(index);
        let written_as = |load: &Access| {
            let store = buffers[load.buffer].defining_store?;
            Some(&group.stores[store].target)
        };

        let mut candidates = SmallVec::<[_; 4]>::new();
        if *shape == *group.shape {
            candidates.push(Reindex::broadcast(shape, shape.len()));
        }
        let may_be_per_row =
            assignment.reduce.is_none() && matches!(group.kind, RegionKind::Rows { .. });
        let per_row = may_be_per_row.then(|| group.outer_shape());
        for domain in [&group.shape[..]].into_iter().chain(per_row) {
            for load in self.expressions.loads(terms).filter(|load| is_own(load)) {
                let written = written_as(load).ok_or(Boundary::Concatenated)?;
                candidates.extend(group.permutation_to(domain, written, shape, load));
            }
            candidates.extend(group.reshape_to(domain, shape));
        }

        let aligned = candidates.iter().find_map(|how| {
            let target = assignment.target.reindexed(how, shape, &group.shape)?;
            let move_load = |expressions: &mut Expressions, load: &Access| {
                let moved = load.reindexed(how, shape, &group.shape)?;
                let is_available = !is_own(load) || *written_as(load)? == moved;
                is_available.then(|| expressions.load(moved))
            };
            let value = self
                .expressions
                .map_loads(assignment.value.root, move_load)?;
            Some(Store { value, target })
        });
        aligned.ok_or(match assignment.reduce {
            Some(_) => Boundary::OtherRows,
            None => Boundary::Rearranged,
        })
    }
}

/// Candidates for `π`. `domain` is the group's shape, or its outer shape for a store to each row.
impl Group {
    /// The permutation that takes `load`, over `shape`, to `written`, over `domain`. It pairs the
    /// axes that have the same size and stride.
    fn permutation_to(
        &self,
        domain: &[Size],
        written: &Access,
        shape: &[Size],
        load: &Access,
    ) -> Option<Reindex<'static>> {
        let mut unmatched: Axes = non_unit_axes(shape).collect();
        let mut axes: Axes<_> = smallvec![None; self.shape.len()];
        for own in non_unit_axes(domain) {
            let is_alike = |&axis: &usize| {
                shape[axis] == domain[own] && load.strides[axis] == written.strides[own]
            };
            axes[own] = Some(unmatched.remove(unmatched.iter().position(is_alike)?));
        }
        unmatched.is_empty().then_some(Reindex::Axes(axes))
    }

    /// The reshape that takes the points of `shape` to those of `domain`.
    fn reshape_to<'a>(&self, domain: &'a [Size], shape: &[Size]) -> Option<Reindex<'a>> {
        let is_alike =
            !domain.contains(&Size::ZERO) && Size::product(domain) == Size::product(shape);
        is_alike.then_some(Reindex::Reshape {
            shape: domain,
            broadcast_axes: self.shape.len() - domain.len(),
        })
    }
}
