//! Which tile a workgroup takes.

use std::ops::Range;

use rocke_arch::{Arch, IndexKind, Scalar};
use rocke_ir::{Type, Val};

use super::report_bad_index;

/// Renumbers `count` workgroups so that those of one XCD, which share its L2 cache, are neighbours.
///
/// ```text
/// workgroup   0 1 2 3 4 5 6 7        the hardware hands them to the XCDs in turn
/// XCD         a b a b a b a b
/// result      0 4 1 5 2 6 3 7
/// ```
pub fn xcd_order<'k>(arch: Arch, workgroup: Val<'k>, count: Val<'k>) -> Val<'k> {
    let xcds = arch.xcds();
    if xcds == 1 {
        return workgroup;
    }
    let xcd = workgroup.urem(xcds);
    // The first `count % xcds` of them have one workgroup more.
    let first = xcd * count.udiv(xcds) + xcd.umin(count.urem(xcds));
    first + workgroup.udiv(xcds)
}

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

    /// The tile with this `number`. The whole workgroup must take part. If an end is bad, every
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
            let is_bad = exists & (end.lt(self.start(next - 1).max(0)) | end.gt(self.rows));
            report_bad_index(
                self.bad_index_word,
                is_bad & number.eq(0),
                IndexKind::Offset,
                end,
            );
            let is_passed = exists & (end.udiv(height) + next).le(number);
            (passed + count_lanes(is_passed), bad + count_lanes(is_bad))
        };
        let (group, bad_ends) =
            k.typed()
                .for_range(0, self.count, arch.wave_size(), (zero, zero), count_round);

        let [start, end] = [group, group + 1].map(|group| {
            self.start(group)
                .to(Scalar::I32)
                .first_lane()
                .to(index_type)
        });
        let first = start + (number - start.udiv(height) - group) * height;
        let end = group.lt(self.count).select(end, self.rows);
        let if_valid = |row| bad_ends.eq(0).select(row, 0);
        GroupTile {
            group,
            rows: if_valid(first)..if_valid(end),
        }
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
