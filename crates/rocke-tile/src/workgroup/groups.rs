//! Which rows of a grouped GEMM a tile has. Only the device knows the groups' lengths.
//!
//! ```text
//! rows            │ group 0      │ 1 │ group 2         │
//! tiles           │     │     │  │   │     │     │     │
//! sparse numbers     0     1   2   3    5     6     7        need no prefix sum
//! dense numbers      0     1   2   3    4     5     6        can be dealt evenly to the XCDs
//! ```

use std::ops::Range;

use rocke_arch::{Arch, IndexKind, Scalar};
use rocke_ir::{Type, Val};

use super::scan::scan_lanes;
use super::{ReduceOp, reduce_lanes, report_bad_index};

/// The rows of a grouped GEMM, in groups whose lengths only the device knows.
#[derive(Clone, Copy)]
pub struct Groups<'k> {
    /// Points at an i32 for each group: the row before which it ends.
    pub ends: Val<'k>,
    /// How many groups there are.
    pub count: Val<'k>,
    /// How many rows there are.
    pub rows: Val<'k>,
    /// Where to [report](report_bad_index) an end that falls, or lies outside the rows.
    pub bad_index_word: Val<'k>,
}

/// A tile of rows that all belong to one of some [`Groups`].
pub struct GroupTile<'k> {
    /// The group's number. The rows after the last group count as one more.
    pub group: Val<'k>,
    /// From the tile's first row to the end of its group. It may be empty.
    pub rows: Range<Val<'k>>,
}

impl<'k> Groups<'k> {
    /// How many tiles of `height` are enough for any division of `rows` into `groups`.
    pub fn max_tiles(groups: u64, rows: u64, height: u32) -> u64 {
        rows / u64::from(height) + groups + 1
    }

    /// The tile with this sparse `number`. The whole workgroup must take part. If an end is bad, every
    /// tile is empty.
    ///
    /// The tiles of group `g` are numbered from `start(g) / height + g`. That leaves room for each
    /// group's last, partial tile, and needs no prefix sum.
    pub fn tile(&self, arch: Arch, height: u32, number: Val<'k>) -> GroupTile<'k> {
        let k = self.ends.builder();
        let index_type = self.rows.ty().elem();
        let count_lanes = |holds: Val<'k>| holds.ballot().popcount().to(index_type);

        // Each lane looks at one end, which is where the next group starts.
        let zero = self.count.like(0);
        let count_round = |first: Val<'k>, (passed, bad): (Val<'k>, Val<'k>)| {
            let next = first + k.lane_id().to(index_type) + 1;
            let exists = next.le(self.count);
            let end = self.start(next);
            let is_bad = self.check_end(next, exists, end, number);
            let is_passed = exists & (end.udiv(height) + next).le(number);
            (passed + count_lanes(is_passed), bad + count_lanes(is_bad))
        };
        let (group, bad_ends) =
            k.typed()
                .for_range(0, self.count, arch.wave_size(), (zero, zero), count_round);

        let [start, end] = self.bounds(group);
        let first = start + (number - start.udiv(height) - group) * height;
        let end = group.lt(self.count).select(end, self.rows);
        let if_valid = |row| bad_ends.eq(0).select(row, 0);
        GroupTile {
            group,
            rows: if_valid(first)..if_valid(end),
        }
    }

    /// How many tiles of `height` the groups have, and the rows after the last. There are none if an
    /// end is bad, which the workgroup numbered zero reports.
    ///
    /// Whole waves must take part, and the indices must be i32.
    pub fn count_tiles(&self, arch: Arch, height: u32, workgroup: Val<'k>) -> [Val<'k>; 2] {
        let k = self.ends.builder();
        let zero = self.count.like(0);
        let add_round = |first: Val<'k>, (tiles, bad): (Val<'k>, Val<'k>)| {
            let group = first + k.lane_id();
            let end = self.start(group + 1);
            let is_bad = self.check_end(group + 1, group.lt(self.count), end, workgroup);
            (
                tiles + self.tiles_of(group, height),
                bad | is_bad.to(Scalar::I32),
            )
        };
        let (tiles, bad) =
            (k.typed()).for_range(0, self.count + 1, arch.wave_size(), (zero, zero), add_round);
        let total = reduce_lanes(arch, ReduceOp::Sum, tiles, arch.wave_size());
        let after = self.tiles_of(self.count, height).first_lane();
        let is_valid = bad.ne(0).ballot().eq(0);
        [total.first_lane() - after, after].map(|tiles| is_valid.select(tiles, 0))
    }

    /// The tile with this dense `number`, which is below [their count](Self::count_tiles).
    pub fn dense_tile(&self, arch: Arch, height: u32, number: Val<'k>) -> GroupTile<'k> {
        let k = self.ends.builder();
        let lanes = arch.wave_size();
        let zero = self.count.like(0);
        // It carries the first group that the number may be in, and that one's first tile.
        let (group, first_tile) = k.typed().repeat((zero, zero), |(first, first_tile)| {
            let tiles = self.tiles_of(first + k.lane_id(), height);
            let through = first_tile + scan_lanes(tiles, k.lane_id(), lanes, |a, b| a + b);
            let passed = through.le(number).ballot().popcount().to(Scalar::I32);
            let through_passed = through.shuffle((passed - 1).max(0)).first_lane();
            let next = (
                first + passed,
                passed.eq(0).select(first_tile, through_passed),
            );
            (passed.eq(lanes), next)
        });
        let [start, end] = self.bounds(group);
        GroupTile {
            group,
            rows: start + (number - first_tile) * height..end,
        }
    }

    /// A group's tiles. Past the one after the last, there are none.
    fn tiles_of(&self, group: Val<'k>, height: u32) -> Val<'k> {
        (self.start(group + 1) - self.start(group) + (height - 1)).udiv(height)
    }

    /// Whether the `end` before the group `next` falls, or lies outside the rows. Only the
    /// workgroup whose `number` is zero reports that.
    fn check_end(&self, next: Val<'k>, exists: Val<'k>, end: Val<'k>, number: Val<'k>) -> Val<'k> {
        let is_bad = exists & (end.lt(self.start(next - 1).max(0)) | end.gt(self.rows));
        report_bad_index(
            self.bad_index_word,
            is_bad & number.eq(0),
            IndexKind::Offset,
            end,
        );
        is_bad
    }

    /// The first row of a group that the whole wave has, and of the next.
    fn bounds(&self, group: Val<'k>) -> [Val<'k>; 2] {
        let index_type = self.rows.ty().elem();
        [group, group + 1].map(|group| {
            self.start(group)
                .to(Scalar::I32)
                .first_lane()
                .to(index_type)
        })
    }

    fn start(&self, group: Val<'k>) -> Val<'k> {
        let previous = (group.min(self.count) - 1).max(0);
        let stored = self
            .ends
            .element(Scalar::I32, previous)
            .load(Type::I32)
            .to(self.rows.ty().elem());
        group.eq(0).select(
            stored.like(0),
            group.gt(self.count).select(self.rows, stored),
        )
    }
}
