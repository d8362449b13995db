//! NumPy's broadcasting, on symbolic sizes.
//!
//! Shapes are aligned at their last axes, and an axis of size 1 repeats. So does a
//! [slice of one element](crate::graph::one_element), but its size is not known to be 1, so it gets
//! an explicit `expand`.

use std::cmp::Ordering;

use crate::graph::{Graph, NodeId, Typed};
use crate::size::Size;

/// How long an axis can be. It gives way to one that can be longer.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Extent {
    One,
    AtMostOne,
    Any,
}

impl Graph {
    /// The shape that the operands broadcast to, leaving out the last `skip` axes of each, and the
    /// operands with any explicit expansion.
    pub(super) fn broadcast<const N: usize>(
        &mut self,
        mut ids: [NodeId; N],
        skip: usize,
    ) -> Typed<(Vec<Size>, [NodeId; N])> {
        let shape = self.common_shape(&ids, skip)?;
        for id in &mut ids {
            let mut wanted = self.shape(*id).to_vec();
            for (own, common) in wanted.iter_mut().rev().skip(skip).zip(shape.iter().rev()) {
                if self.is_at_most_one(own) {
                    own.clone_from(common);
                }
            }
            if wanted != self.shape(*id) {
                *id = self.expand(*id, wanted)?;
            }
        }
        Ok((shape, ids))
    }

    fn common_shape(&mut self, ids: &[NodeId], skip: usize) -> Typed<Vec<Size>> {
        let ranks = ids.iter().map(|&id| self.shape(id).len() - skip);
        let mut shape = vec![Size::ONE; ranks.max().unwrap_or(0)];
        for &id in ids {
            let own = self.shape(id).to_vec();
            for (common, size) in shape.iter_mut().rev().zip(own.into_iter().rev().skip(skip)) {
                match self.extent(common).cmp(&self.extent(&size)) {
                    Ordering::Less => *common = size,
                    Ordering::Greater => {}
                    Ordering::Equal => {
                        self.require_equal(common, &size, |graph| {
                            let types = ids.iter().map(|&id| graph.ty(id).to_string());
                            let types = types.collect::<Vec<_>>().join(" with ");
                            format!(
                                "cannot broadcast {types}: the sizes {common} and {size} differ"
                            )
                        })?;
                        // Of two forms of one size, keep the simpler.
                        if size.length() < common.length() {
                            *common = size;
                        }
                    }
                }
            }
        }
        Ok(shape)
    }

    fn extent(&self, size: &Size) -> Extent {
        if *size == Size::ONE {
            Extent::One
        } else if self.is_at_most_one(size) {
            Extent::AtMostOne
        } else {
            Extent::Any
        }
    }
}
