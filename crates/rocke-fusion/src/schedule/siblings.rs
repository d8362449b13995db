//! Putting independent regions side by side, in one launch.

use super::{Access, Anchor, Region};

/// The most regions in one launch. Their arguments must fit its argument block.
const MOST: usize = 4;
/// How many launches a region may move ahead of, since that keeps its results alive for longer.
const REACH: usize = 4;

/// Moves each region up to an earlier sibling, if all that it reads is written before that one.
pub(super) fn gather(regions: Vec<Region>, buffers: usize) -> Vec<Region> {
    let mut gathered: Vec<Region> = Vec::with_capacity(regions.len());
    // The first launch that finds each buffer written.
    let mut ready = vec![0; buffers];
    for region in regions {
        let earliest = region.loads().map(|access| ready[access.buffer]).max().unwrap_or(0);
        let mut candidates = earliest.max(gathered.len().saturating_sub(REACH))..gathered.len();
        let sibling = candidates.rfind(|&index| gathered[index].has_room_for(&region));
        for &Access { buffer, .. } in region.stores() {
            ready[buffer] = ready[buffer].max(sibling.unwrap_or(gathered.len()) + 1);
        }
        match sibling {
            Some(index) => gathered[index].adopt(region),
            None => gathered.push(region),
        }
    }
    gathered
}

impl Region {
    /// Products are siblings if they share their left factor, and so have one type and one length of sums.
    fn has_room_for(&self, other: &Self) -> bool {
        let are_alike = match (&self.anchor, &other.anchor) {
            (Anchor::Pointwise, Anchor::Pointwise) => true,
            (Anchor::Rows { .. }, Anchor::Rows { .. }) => self.shape.last() == other.shape.last(),
            (Anchor::Gemm(own), Anchor::Gemm(other)) => own.shares_left(other),
            _ => false,
        };
        let tensors = self.loads().chain(self.stores()).chain(other.loads()).chain(other.stores()).count();
        are_alike
            && self.parts().count() < MOST
            && tensors * (self.shape.len().max(other.shape.len()) + 1) <= 192
    }

    fn adopt(&mut self, mut other: Self) {
        self.ops.append(&mut other.ops);
        for (own, added) in [(&mut self.reads, &mut other.reads), (&mut self.writes, &mut other.writes)] {
            added.retain(|name| !own.contains(name));
            own.append(added);
        }
        self.siblings.push(other);
    }
}
