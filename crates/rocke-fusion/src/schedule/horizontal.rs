//! Putting independent regions side by side, in one launch.

use super::{Region, RegionKind};
use crate::tensor::access::Access;

/// The most regions in one launch. Their arguments must fit its argument block.
const MOST: usize = 4;
/// How many launches a region may move ahead of, since that keeps its results alive for longer.
const REACH: usize = 4;

/// Moves each region up to an earlier sibling, if all that it reads is written before that one.
pub(super) fn gather(regions: &mut Vec<Region>, buffers: usize) {
    // The first launch that finds each buffer written.
    let mut ready = vec![0; buffers];
    // The launches so far are at the front. Behind them lie the husks of regions that have joined one.
    let mut count = 0;
    for next in 0..regions.len() {
        let (earlier, [region, ..]) = regions.split_at_mut(next) else {
            unreachable!("it is in range")
        };
        let earliest = region
            .loads()
            .map(|access| ready[access.buffer])
            .max()
            .unwrap_or(0);
        let mut candidates = earliest.max(usize::saturating_sub(count, REACH))..count;
        let sibling = candidates.rfind(|&index| earlier[index].has_room_for(region));
        for &Access { buffer, .. } in region.stores() {
            ready[buffer] = ready[buffer].max(sibling.unwrap_or(count) + 1);
        }
        if let Some(index) = sibling {
            earlier[index].adopt(region);
        } else {
            regions.swap(count, next);
            count += 1;
        }
    }
    regions.truncate(count);
}

impl Region {
    /// Products are siblings if they share their left factor, and so have one type and one length of sums.
    fn has_room_for(&self, other: &Self) -> bool {
        let are_alike = match (&self.kind, &other.kind) {
            (RegionKind::Pointwise, RegionKind::Pointwise) => true,
            (RegionKind::Rows { .. }, RegionKind::Rows { .. }) => {
                self.shape.last() == other.shape.last()
            }
            (RegionKind::Gemm(own), RegionKind::Gemm(other)) => own.shares_left(other),
            _ => false,
        };
        let tensors = || {
            self.loads()
                .chain(self.stores())
                .chain(other.loads())
                .chain(other.stores())
                .count()
        };
        are_alike
            && self.members().count() < MOST
            && tensors() * (self.shape.len().max(other.shape.len()) + 1) <= 192
    }

    fn adopt(&mut self, other: &mut Self) {
        self.ops.append(&mut other.ops);
        for (own, added) in [
            (&mut self.reads, &mut other.reads),
            (&mut self.writes, &mut other.writes),
        ] {
            added.retain(|name| !own.contains(name));
            own.append(added);
        }
        self.horizontal.reserve_exact(1);
        self.horizontal.push(other.clone());
    }
}
