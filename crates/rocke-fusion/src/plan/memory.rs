//! Laying out the workspace, so that tensors which are not alive together share memory.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

/// Blocks start on a multiple of this, so that no two share a cache line.
const ALIGN: u64 = 256;

pub(super) type Block = Range<u64>;

/// A best-fit allocator over an address range that grows as needed.
#[derive(Default)]
pub(super) struct Arena {
    /// The end of the last block in use.
    top: u64,
    peak: u64,
    /// The end of each gap below `top`, by its start. No two touch.
    gaps: BTreeMap<u64, u64>,
    /// The same gaps, as length and start.
    by_length: BTreeSet<(u64, u64)>,
}

impl Arena {
    pub fn peak(&self) -> u64 {
        self.peak
    }

    pub fn allocate(&mut self, bytes: u64) -> Block {
        let length = bytes.next_multiple_of(ALIGN);
        if length == 0 {
            return 0..0;
        }
        let Some(&(_, start)) = self.by_length.range((length, 0)..).next() else {
            let block = self.top..self.top.saturating_add(length);
            (self.top, self.peak) = (block.end, self.peak.max(block.end));
            return block;
        };
        let end = self.take_gap(start).expect("both indexes hold every gap");
        self.free(start + length..end);
        start..start + length
    }

    pub fn free(&mut self, Range { mut start, mut end }: Block) {
        if start == end {
            return;
        }
        end = self.take_gap(end).unwrap_or(end);
        if let Some((&before, _)) = self
            .gaps
            .range(..start)
            .next_back()
            .filter(|&(_, &end)| end == start)
        {
            self.take_gap(before);
            start = before;
        }
        if end == self.top {
            self.top = start;
        } else {
            self.gaps.insert(start, end);
            self.by_length.insert((end - start, start));
        }
    }

    /// Removes the gap that begins at `start`, and returns its end.
    fn take_gap(&mut self, start: u64) -> Option<u64> {
        let end = self.gaps.remove(&start)?;
        self.by_length.remove(&(end - start, start));
        Some(end)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn live_blocks_never_overlap_and_all_memory_comes_back() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut arena = Arena::default();
        let mut live: Vec<Block> = Vec::new();
        for _ in 0..2000 {
            let block = arena.allocate(rng.u64(1..4000));
            assert!(
                live.iter()
                    .all(|other| other.end <= block.start || block.end <= other.start)
            );
            live.push(block);
            if live.len() > 10 {
                arena.free(live.swap_remove(rng.usize(..live.len())));
            }
        }
        assert!(arena.peak() < 2 * 11 * 4096, "{}", arena.peak());
        live.into_iter().for_each(|block| arena.free(block));
        assert_eq!((arena.top, arena.gaps.len()), (0, 0));
    }
}
