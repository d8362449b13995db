//! Which thread holds which elements of a tile.

use std::collections::BTreeMap;

use rocke_ir::Val;

/// A row and a column.
pub type Coords = [u32; 2];

/// The elements of a tile, dealt out to threads: each bit of a thread's number, and each bit of a position in
/// its registers, moves a power of two of rows or columns.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Distribution {
    /// The step for each bit of the thread's number.
    pub threads: Vec<Coords>,
    /// The step for each bit of the position in a thread.
    pub registers: Vec<Coords>,
}

impl Distribution {
    /// Gives the first of `steps` to the bits of `threads` threads, and the rest to their registers.
    pub(crate) fn deal(steps: impl IntoIterator<Item = Coords>, threads: u32) -> Distribution {
        let mut steps = steps.into_iter();
        Distribution {
            threads: steps.by_ref().take(threads.ilog2() as usize).collect(),
            registers: steps.collect(),
        }
    }

    /// The steps that cover `from..to` along `axis`, where both are powers of two.
    pub(crate) fn steps(axis: usize, from: u32, to: u32) -> impl Iterator<Item = Coords> + Clone {
        (from.ilog2()..to.ilog2()).map(move |bit| {
            if axis == 0 {
                [1 << bit, 0]
            } else {
                [0, 1 << bit]
            }
        })
    }

    /// Where a thread's first element is.
    pub fn origin<'k>(&self, thread: Val<'k>) -> [Val<'k>; 2] {
        [0, 1].map(|axis| map_bits(thread, self.threads.iter().map(|step| step[axis])))
    }

    /// Where each of a thread's elements is, from its first.
    pub fn offsets(&self) -> impl Iterator<Item = Coords> {
        (0..1 << self.registers.len()).map(|index| walk(&self.registers, index))
    }
}

/// `[row, depth]` as a row and a column of a tile, which may have K along its rows, and the other way round.
pub(super) fn oriented<T>(is_transposed: bool, [row, depth]: [T; 2]) -> [T; 2] {
    if is_transposed {
        [depth, row]
    } else {
        [row, depth]
    }
}

/// The sum of the steps whose bits are set in `index`.
pub(super) fn walk(steps: &[Coords], index: u32) -> Coords {
    [0, 1].map(|axis| map_constant(index, steps.iter().map(|step| step[axis])))
}

/// The exclusive or of the images of the bits that are set in `value`.
pub(super) fn map_constant(value: u32, images: impl Iterator<Item = u32>) -> u32 {
    images
        .enumerate()
        .fold(0, |sum, (bit, image)| sum ^ (image * (value >> bit & 1)))
}

/// [`map_constant`] on the device, with one mask and shift for all the bits that move equally far.
pub(super) fn map_bits(value: Val<'_>, images: impl Iterator<Item = u32>) -> Val<'_> {
    let mut masks = BTreeMap::<i32, u32>::new();
    for (from, image) in (0..).zip(images) {
        (0..32)
            .filter(|to| image >> to & 1 == 1)
            .for_each(|to| *masks.entry(to - from).or_default() |= 1 << from);
    }
    let moved = |(shift, mask): (i32, u32)| {
        if shift < 0 {
            (value & mask).lshr(-shift)
        } else {
            (value & mask) << shift
        }
    };
    masks
        .into_iter()
        .map(moved)
        .fold(value.like(0), |sum, part| sum ^ part)
}
