//! Which tile a workgroup takes.

use std::ops::Range;

use rocke_arch::{Arch, IndexKind, Scalar};
use rocke_ir::{Type, Val};

use crate::report_bad_index;

/// Renumbers `count` workgroups so that those of one chiplet, which share its L2 cache, are neighbours.
pub fn by_chiplet<'k>(arch: Arch, workgroup: Val<'k>, count: Val<'k>) -> Val<'k> {
    match arch.chiplets() {
        1 => workgroup,
        chiplets => {
            let chiplet = workgroup.urem(chiplets);
            chiplet * count.udiv(chiplets)
                + chiplet.umin(count.urem(chiplets))
                + workgroup.udiv(chiplets)
        }
    }
}

/// A tile of rows that all belong to one group, where only the device knows how long the groups are.
pub struct GroupTile<'k> {
    /// The group's number. The rows after the last group count as one more.
    pub group: Val<'k>,
    /// From the tile's first row to the end of its group. It may be empty, and is never outside the rows.
    pub rows: Range<Val<'k>>,
}

impl<'k> GroupTile<'k> {
    /// How many tiles of `height` are enough for any division of `rows` into `groups`.
    pub fn count(groups: u64, rows: u64, height: u32) -> u64 {
        rows / u64::from(height) + groups + 1
    }

    /// The tile with this `number`, where `ends` points at an i32 for each group: the row before which it ends. The
    /// whole workgroup must take part.
    ///
    /// The tiles of group `g` are numbered from `start / height + g`. That leaves room for each group's last, partial
    /// tile, and needs no running sum. If an end falls, or lies outside the rows, every tile is empty, and the first
    /// reports it in `word`.
    pub fn find(
        arch: Arch,
        [ends, word]: [Val<'k>; 2],
        [groups, rows]: [Val<'k>; 2],
        height: u32,
        number: Val<'k>,
    ) -> Self {
        let (k, index) = (ends.builder(), rows.ty().elem());
        let start = |group: Val<'k>| {
            let stored = ends
                .element(Scalar::I32, (group.min(groups) - 1).max(0))
                .load(Type::I32)
                .to(index);
            group
                .eq(0)
                .select(stored.like(0), group.gt(groups).select(rows, stored))
        };
        // Each lane looks at one end, which is where the next group starts.
        let counts = k.for_range(
            0,
            groups,
            arch.wave_size(),
            &[groups.like(0); 2],
            |first, counts| {
                let next = first + k.lane_id().to(index) + 1;
                let (exists, end) = (next.le(groups), start(next));
                let is_bad = exists & (end.lt(start(next - 1).max(0)) | end.gt(rows));
                report_bad_index(word, is_bad & number.eq(0), IndexKind::Offset, end);
                let is_passed = exists & (end.udiv(height) + next).le(number);
                let count = |holds: Val<'k>| holds.ballot().popcount().to(index);
                vec![counts[0] + count(is_passed), counts[1] + count(is_bad)]
            },
        );
        let group = counts[0];
        let [first, end] =
            [group, group + 1].map(|group| start(group).to(Scalar::I32).first_lane().to(index));
        let (first, end) = (
            first + (number - first.udiv(height) - group) * height,
            group.lt(groups).select(end, rows),
        );
        let if_valid = |row| counts[1].eq(0).select(row, 0);
        GroupTile {
            group,
            rows: if_valid(first)..if_valid(end),
        }
    }
}
