//! Store-to-load forwarding within a group.
//!
//! ```text
//! h = f(x)               h = f(x)
//! y = g(load h)    ──▶   y = g(round(f(x)))    rounded only if `h` reaches memory
//! ```
//!
//! A group that loads what it has itself stored uses the value in its registers. If other groups
//! get that tensor from memory, in 16 bits, this one must round it as well: one value has one
//! version. Which buffers are live is known only once the later groups are finished, so until then
//! these stay loads.

use rocke_kernels::{Node, Term};
use smallvec::SmallVec;

use super::Fuser;
use super::buffer::VirtualBuffer;
use super::expressions::Expressions;
use super::group::Group;
use crate::tensor::access::Access;

impl Group {
    /// What a load of each of its stores gives within it. `index` is its position, and `is_live`
    /// says which buffers later groups and the caller read.
    pub fn forwarded_values(
        &self,
        index: usize,
        expressions: &mut Expressions,
        buffers: &[VirtualBuffer],
        is_live: &[bool],
    ) -> SmallVec<[Node; 8]> {
        let mut values = SmallVec::<[Node; 8]>::new();
        for store in &self.stores {
            let forward = |expressions: &mut Expressions, load: &Access| {
                let buffer = &buffers[load.buffer];
                if buffer.writer == Some(index) {
                    values.get(buffer.defining_store?).copied()
                } else {
                    Some(expressions.load(load.clone()))
                }
            };
            let mut value = expressions
                .map_loads(store.value, forward)
                .expect("`join` has checked these loads");
            let Access { buffer, dtype, .. } = store.target;
            let is_seen_rounded = is_live[buffer] || buffers[buffer].is_rounded;
            if is_seen_rounded && expressions.changes_when_stored(value, dtype) {
                value = expressions.push(Term::Round(dtype, value), None);
            }
            values.push(value);
        }
        values
    }
}

impl Fuser {
    /// Leaves the group with only its live stores, as formulas of other groups' buffers.
    pub(super) fn forward_stores(&mut self, group: &mut Group, index: usize, is_live: &[bool]) {
        let values = group.forwarded_values(index, &mut self.expressions, &self.buffers, is_live);
        for (store, value) in group.stores.iter_mut().zip(values) {
            store.value = self.expressions.before_rounding(value, store.target.dtype);
        }
        group.stores.retain(|store| is_live[store.target.buffer]);
    }
}
