//! Store-to-load forwarding within a region.
//!
//! A region that loads what it has itself stored uses the value in its registers. If other regions get that tensor from
//! memory, in 16 bits, this one must round it as well: one value has one version. Which tensors reach memory is known
//! only once the later regions are finished, so until then these stay loads.

use rocke_kernels::{Node, Term};
use smallvec::SmallVec;

use super::Fuser;
use super::group::{Draft, Tensor};
use super::terms::Terms;
use crate::tensor::access::Access;

impl Draft {
    /// What a load of each of its stores gives within it. `index` is its position, and `is_needed` says
    /// which tensors later regions and the caller read.
    pub fn forwarded(
        &self,
        index: usize,
        terms: &mut Terms,
        tensors: &[Tensor],
        is_needed: &[bool],
    ) -> SmallVec<[Node; 8]> {
        let mut values = SmallVec::<[Node; 8]>::new();
        for (root, target) in &self.stores {
            let forward = |terms: &mut Terms, access: &Access| match &tensors[access.buffer] {
                own if own.writer == Some(index) => values.get(own.computed?).copied(),
                _ => Some(terms.load(access.clone())),
            };
            let value = terms
                .map_loads(*root, forward)
                .expect("`join` has checked these loads");
            let is_seen_rounded = is_needed[target.buffer] || tensors[target.buffer].is_rounded;
            let rounds = is_seen_rounded && terms.changes_when_stored(value, target.dtype);
            values.push(if rounds {
                terms.push(Term::Round(target.dtype, value), None)
            } else {
                value
            });
        }
        values
    }
}

impl Fuser {
    /// Leaves the draft with only the stores that are needed, as formulas of other regions' tensors.
    pub(super) fn forward_stores(&mut self, draft: &mut Draft, index: usize, is_needed: &[bool]) {
        let values = draft.forwarded(index, &mut self.terms, &self.tensors, is_needed);
        for ((root, target), value) in draft.stores.iter_mut().zip(values) {
            *root = self.terms.before_rounding(value, target.dtype);
        }
        draft.stores.retain(|(_, target)| is_needed[target.buffer]);
    }
}
