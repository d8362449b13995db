//! Tiles in LDS, swizzled so that the accesses to them have no bank conflicts.

use rocke_arch::{Arch, Scalar};
use rocke_ir::{Builder, Val};

use super::Coords;
use super::distribution::{map_bits, map_constant};

/// The widest access. The swizzle moves whole pieces of this size.
const PIECE_BYTES: u32 = 16;
/// Addresses below this differ in their bank on every target, so they need not steer the swizzle.
const FIRST_SWIZZLED_BIT: usize = 7;

/// One way in which a workgroup reads or writes a [`SharedTile`].
#[derive(Clone, Copy, Debug)]
pub struct SharedAccess<'a> {
    /// The step for each bit of the thread's number.
    pub threads: &'a [Coords],
    /// How many neighbours in a row each thread moves at once.
    pub width: u32,
    /// Whether they are written.
    pub is_write: bool,
}

/// A row-major tile in LDS, whose sides are powers of two.
#[derive(Clone)]
pub struct SharedTile<'k> {
    pub(super) base: Val<'k>,
    pub(super) elem: Scalar,
    pub(super) shape: Coords,
    layout: Layout,
}

#[derive(Clone)]
struct Layout {
    elem_bytes: u32,
    columns: u32,
    /// Where each bit of the plain address goes: to itself, and perhaps to lower bits that pick the bank.
    images: Vec<u32>,
}

impl<'k> SharedTile<'k> {
    /// Allocates a tile, with the swizzle that suits `accesses` on `arch`.
    #[track_caller]
    pub fn new(
        k: &'k Builder,
        arch: Arch,
        elem: Scalar,
        shape: Coords,
        accesses: &[SharedAccess<'_>],
    ) -> Self {
        Self::with_stages(k, arch, elem, shape, accesses, 1)
    }

    /// Allocates several such tiles in a row, and gives the first.
    #[track_caller]
    pub fn with_stages(
        k: &'k Builder,
        arch: Arch,
        elem: Scalar,
        shape: Coords,
        accesses: &[SharedAccess<'_>],
        stages: u32,
    ) -> Self {
        let bytes = shape
            .iter()
            .fold(elem.bytes(), |bytes, &side| bytes.saturating_mul(side));
        let fits = shape.into_iter().all(u32::is_power_of_two) && bytes <= arch.lds_bytes();
        k.require(fits, || {
            format!(
                "the sides of a tile of {shape:?} must be powers of two, and it must fit in LDS"
            )
        });
        let (shape, accesses) = if fits {
            (shape, accesses)
        } else {
            ([1, 1], &[][..])
        };
        SharedTile {
            base: k.lds(elem, stages.saturating_mul(shape[0] * shape[1])),
            elem,
            shape,
            layout: Layout::new(arch, elem, shape, accesses),
        }
    }

    /// The tile that is so many after this one.
    pub fn stage(&self, index: Val<'k>) -> Self {
        SharedTile {
            base: self.base.offset(index << self.layout.images.len() as u32),
            ..self.clone()
        }
    }

    /// The address of the piece of sixteen bytes with this number, whatever the swizzle has put there.
    pub fn piece(&self, number: Val<'k>) -> Val<'k> {
        self.base.offset(number * PIECE_BYTES)
    }

    /// Where in the tile the piece `thread + round * threads` starts: the thread's part, and the part common to all.
    pub fn piece_at(&self, thread: Val<'k>, threads: u32, round: u32) -> ([Val<'k>; 2], Coords) {
        let steps: Vec<_> = (0..threads.ilog2())
            .map(|bit| self.layout.element(PIECE_BYTES << bit))
            .collect();
        let fixed = self.layout.element(round * threads * PIECE_BYTES);
        let varying = [0, 1].map(|axis| steps.iter().fold(0, |all, step| all | step[axis]));
        let origin = |axis: usize| {
            map_bits(thread, steps.iter().map(|step| step[axis])) ^ (fixed[axis] & varying[axis])
        };
        (
            [0, 1].map(origin),
            [0, 1].map(|axis| fixed[axis] & !varying[axis]),
        )
    }

    /// The address of the element that is `offset` from the first of `thread`.
    pub fn pointer(&self, threads: &[Coords], thread: Val<'k>, offset: Coords) -> Val<'k> {
        let images = threads.iter().map(|&step| self.layout.address(step));
        let (varying, fixed) = (
            images.clone().fold(0, |all, image| all | image),
            self.layout.address(offset),
        );
        // Bits that no thread sets can be added, which the instruction does for free.
        self.base
            .offset(map_bits(thread, images) ^ (fixed & varying))
            .offset(fixed & !varying)
    }
}

impl Layout {
    /// A search can get stuck, so there is a second one that takes the bits in the opposite order.
    fn new(
        arch: Arch,
        elem: Scalar,
        [rows, columns]: Coords,
        accesses: &[SharedAccess<'_>],
    ) -> Layout {
        let bits = (rows * columns * elem.bytes()).ilog2() as usize;
        let plain = Layout {
            elem_bytes: elem.bytes(),
            columns,
            images: (0..bits).map(|bit| 1 << bit).collect(),
        };
        let upwards = plain
            .clone()
            .improved(arch, accesses, FIRST_SWIZZLED_BIT..bits);
        if upwards.0 == 0 {
            return upwards.1;
        }
        let downwards = plain.improved(arch, accesses, (FIRST_SWIZZLED_BIT..bits).rev());
        if downwards.0 < upwards.0 {
            downwards.1
        } else {
            upwards.1
        }
    }

    /// Improves one bit's image at a time, which keeps the swizzle sparse and so cheap, and gives the conflicts left.
    fn improved(
        mut self,
        arch: Arch,
        accesses: &[SharedAccess<'_>],
        bits: impl Iterator<Item = usize> + Clone,
    ) -> (usize, Layout) {
        let (mut least, mut before) = (self.conflicts(arch, accesses), usize::MAX);
        while 0 < least && least < before {
            before = least;
            for bit in bits.clone() {
                let mut best = self.images[bit];
                for flips in (0..(4 * arch.lds_banks()).min(1 << bit)).step_by(PIECE_BYTES as usize)
                {
                    self.images[bit] = 1 << bit | flips;
                    let conflicts = if least > 0 {
                        self.conflicts(arch, accesses)
                    } else {
                        break;
                    };
                    if conflicts < least {
                        (least, best) = (conflicts, self.images[bit]);
                    }
                }
                self.images[bit] = best;
            }
        }
        (least, self)
    }

    fn address(&self, [row, column]: Coords) -> u32 {
        map_constant(
            (row * self.columns + column) * self.elem_bytes,
            self.images.iter().copied(),
        )
    }

    /// The inverse of [`address`](Self::address). A bit's image has no higher bit, so they come off from the top.
    fn element(&self, address: u32) -> Coords {
        let undo = |address: u32, bit: usize| {
            address ^ ((self.images[bit] ^ 1 << bit) * (address >> bit & 1))
        };
        let index = (0..self.images.len()).rev().fold(address, undo) / self.elem_bytes;
        [index / self.columns, index % self.columns]
    }

    /// The lanes that clash with lane 0. The layout is linear, so every other lane fares the same.
    fn conflicts(&self, arch: Arch, accesses: &[SharedAccess<'_>]) -> usize {
        let of_access = |access: &SharedAccess<'_>| {
            let banking = arch.lds_banking(access.width * self.elem_bytes, access.is_write);
            let images: Vec<_> = access
                .threads
                .iter()
                .map(|&step| self.address(step))
                .collect();
            let words = banking
                .phase(0)
                .map(|lane| map_constant(lane, images.iter().copied()) / 4);
            words
                .filter(|&word| word != 0 && word % banking.banks == 0)
                .count()
        };
        accesses.iter().map(of_access).sum()
    }
}
