//! A few long rows, each split among workgroups, as cumsum and top-k do. One launch sums up every
//! split in scratch memory, and the next goes on from that.
//!
//! ```text
//! │ len + a vector │ len + a vector │    len    │    len    │       `longer` = 2, `count` = 4
//! ```

use std::ops::Range;

use rocke_arch::{Access, Scalar};
use rocke_ir::Val;
use rocke_tile::Divisor;

use super::WORKGROUP_SIZES;
use crate::error::Result;
use crate::kernel::{Arg, Declare, Promise};
use crate::operator::Machine;
use crate::tensor::Space;

/// The largest workgroup gets through fewer vectors than this in the time that a second launch
/// takes.
const LEAST_VECTORS_IN_ROW: u64 = 8 * 1024;

const LEAST_VECTORS_IN_SPLIT: u64 = 512;

crate::config! {
    /// The choices for a [`Cumsum`](crate::Cumsum) or a [`TopK`](crate::TopK). Each is moved to the
    /// nearest value that works.
    pub struct RowSplitConfig {
        /// The threads that share a row.
        threads: u32,
        /// The workgroups among which each row is split.
        parts: u32,
    }
}

impl RowSplitConfig {
    pub(super) fn candidates() -> Vec<RowSplitConfig> {
        let threads = [1, 16].into_iter().chain(WORKGROUP_SIZES).map(Some);
        threads
            .flat_map(|threads| {
                [1, 8, 64]
                    .map(Some)
                    .map(|parts| RowSplitConfig { threads, parts })
            })
            .collect()
    }
}

/// Reduces the axes before `axis` to the fewest, and gives its new position.
pub(super) fn collapse_rows(space: &mut Space, axis: Option<usize>) -> Result<usize> {
    Ok(space
        .collapse(0..axis.ok_or("the shape has no axis to work along")?)
        .end)
}

/// Among how many workgroups to split each row along `axis`, up to `most`. That is one unless the
/// rows would leave most of the machine idle.
pub(super) fn split_count(
    space: &Space,
    axis: usize,
    most: u64,
    config: &RowSplitConfig,
    machine: Machine,
) -> u64 {
    let Some(length) = space.sizes[axis].known() else {
        return 1;
    };
    let vectors = length / u64::from(space.whole_vector_len(axis));
    let rows = space.extent(0..axis).value();
    let is_worth_it = vectors >= LEAST_VECTORS_IN_ROW && rows <= machine.units() / 2;
    let usual = if is_worth_it {
        8 * machine.units() / rows
    } else {
        1
    };
    config
        .parts
        .map_or(usual, u64::from)
        .min(vectors / LEAST_VECTORS_IN_SPLIT)
        .min(most)
        .max(1)
}

pub(super) struct Args {
    pub space: Space,
    pub splits: u64,
    pub scratch: Arg,
}

impl AsRef<Space> for Args {
    fn as_ref(&self) -> &Space {
        &self.space
    }
}

#[derive(Clone, Copy)]
pub(super) struct Splits<'k> {
    pub scratch: Val<'k>,
    pub count: Divisor<'k>,
    /// The points in each.
    len: Val<'k>,
    /// How many of the first have a vector more.
    longer: Val<'k>,
    vector_len: u32,
}

/// One workgroup's split.
pub(super) struct Split<'k> {
    pub row: Val<'k>,
    /// Its number within the row.
    pub index: Val<'k>,
    pub points: Range<Val<'k>>,
}

impl<'k> Splits<'k> {
    /// For rows along `axis`, in vectors of `vector_len`.
    pub fn declare(declare: &mut Declare<'_, 'k, Args>, axis: usize, vector_len: u32) -> Self {
        let vectors = |args: &Args| args.space.sizes[axis].value() / u64::from(vector_len);
        let len = |args: &Args| vectors(args) / args.splits * u64::from(vector_len);
        Splits {
            scratch: declare.pointer("scratch", Scalar::F32, Access::ReadWrite, |args| {
                args.scratch
            }),
            count: declare.divisor("splits", |args| args.splits),
            len: declare.size_with("split_len", Promise::multiple_of(vector_len), len),
            longer: declare.size("longer_splits", |args| vectors(args) % args.splits),
            vector_len,
        }
    }

    pub fn of(&self, workgroup: Val<'k>) -> Split<'k> {
        let (row, index) = self.count.div_rem(workgroup);
        let start = |index: Val<'k>| index * self.len + index.min(self.longer) * self.vector_len;
        Split {
            row,
            index,
            points: start(index)..start(index + 1),
        }
    }
}
