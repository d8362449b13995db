//! Linear maps over GF(2), each given by the images of an index's bits:
//!
//! ```text
//! map(index) = bit0(index) * images[0]  ^  bit1(index) * images[1]  ^  ...
//! ```

use std::collections::BTreeMap;

use rocke_ir::Val;

use super::{COLUMNS, Coords, ROWS};

/// `from`, `2 * from` and so on below `to`. Both are powers of two.
pub fn powers(from: u32, to: u32) -> impl Iterator<Item = u32> + Clone {
    (from.ilog2()..to.ilog2()).map(|bit| 1 << bit)
}

pub fn map(index: u32, images: impl Iterator<Item = u32>) -> u32 {
    let chosen = images.enumerate().filter(|&(bit, _)| index >> bit & 1 == 1);
    chosen.fold(0, |sum, (_, image)| sum ^ image)
}

/// [`map`] for both axes.
pub fn map_coords(index: u32, bases: &[Coords]) -> Coords {
    [ROWS, COLUMNS].map(|axis| map(index, bases.iter().map(|basis| basis[axis])))
}

/// [`map`] on the device, with one mask and one shift for all the bits that move equally far.
pub fn map_on_device(index: Val<'_>, images: impl Iterator<Item = u32>) -> Val<'_> {
    let mut mask_by_shift = BTreeMap::<i32, u32>::new();
    for (from, image) in (0..).zip(images) {
        for to in (0..32).filter(|to| image >> to & 1 == 1) {
            *mask_by_shift.entry(to - from).or_default() |= 1 << from;
        }
    }
    let moved = |(shift, mask): (i32, u32)| match shift {
        ..0 => (index & mask).lshr(-shift),
        _ => (index & mask) << shift,
    };
    mask_by_shift
        .into_iter()
        .map(moved)
        .fold(index.like(0), |sum, part| sum ^ part)
}

/// [`map_on_device`] for both axes.
pub fn map_coords_on_device<'k>(index: Val<'k>, bases: &[Coords]) -> [Val<'k>; 2] {
    [ROWS, COLUMNS].map(|axis| map_on_device(index, bases.iter().map(|basis| basis[axis])))
}

/// For each axis, the bits that some combination of `bases` sets.
pub fn reach(bases: &[Coords]) -> Coords {
    [ROWS, COLUMNS].map(|axis| bases.iter().fold(0, |all, basis| all | basis[axis]))
}
