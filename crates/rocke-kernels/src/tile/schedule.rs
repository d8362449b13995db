//! Which tile a workgroup takes.

use std::ops::Range;

use rocke_arch::{Arch, Scalar};
use rocke_ir::{Type, Val};

/// Renumbers `count` workgroups so that those of one chiplet, which share its L2 cache, are neighbours.
pub fn by_chiplet<'k>(arch: Arch, workgroup: Val<'k>, count: Val<'k>) -> Val<'k> {
    match arch.chiplets() {
        1 => workgroup,
        chiplets => {
            let chiplet = workgroup.urem(chiplets);
            chiplet * count.udiv(chiplets) + chiplet.umin(count.urem(chiplets)) + workgroup.udiv(chiplets)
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

    /// The tile with this `number`, where `ends` points at an i32 for each group: the row before which it ends.
    ///
    /// The tiles of group `g` are numbered from `start / height + g`. That leaves room for each group's last,
    /// partial tile, and takes a binary search instead of a running sum.
    pub fn find(ends: Val<'k>, groups: Val<'k>, rows: Val<'k>, height: u32, number: Val<'k>) -> Self {
        let start = |group: Val<'k>| {
            let stored =
                ends.element(Scalar::I32, (group.min(groups) - 1).max(0)).load(Type::I32).first_lane();
            let row = stored.to(rows.ty().elem()).max(0).min(rows);
            group.eq(0).select(row.like(0), group.gt(groups).select(rows, row))
        };
        let first_tile = |group: Val<'k>| start(group).udiv(height) + group;
        let bounds = ends.builder().repeat(&[groups.like(0), groups], |bounds| {
            let middle = bounds[1] - ((bounds[1] - bounds[0]) >> 1);
            let is_reached = first_tile(middle).le(number);
            let (low, high) =
                (is_reached.select(middle, bounds[0]), is_reached.select(bounds[1], middle - 1));
            (low.lt(high), vec![low, high])
        });
        let (group, first) = (bounds[0], start(bounds[0]));
        let tile = (number - first.udiv(height) - group).max(0).min(rows.udiv(height) + 1);
        GroupTile { group, rows: first + tile * height..start(group + 1) }
    }
}
