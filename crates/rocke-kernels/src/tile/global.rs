//! Tiles of a tensor in device memory, which may hang over its edges.

use rocke_arch::Scalar;
use rocke_ir::{Type, Val};

use super::Coords;

/// One thread's window on a tile. Elements past the tensor's edge read as zero and are not written, with no branch.
#[derive(Clone, Copy)]
pub struct GlobalTile<'k> {
    /// The address of the tile's first element, which must be the same across the wave.
    pub corner: Val<'k>,
    /// The element type in memory.
    pub elem: Scalar,
    /// Bytes from one row to the next, and from one column to the next. The tile must span less than 2 GiB.
    pub strides: [Val<'k>; 2],
    /// Where the thread's first element is in the tile.
    pub origin: [Val<'k>; 2],
    /// How many of the tile's rows and columns the tensor has, where it may not have all.
    pub limits: [Option<Val<'k>>; 2],
    /// Whether the tensor has any of the tile, where it may not. It must be the same across the wave.
    pub exists: Option<Val<'k>>,
    /// The axis along which a thread moves neighbours.
    pub axis: usize,
    /// How many of them are contiguous, aligned, and on the same side of the edge.
    pub width: u32,
}

impl<'k> GlobalTile<'k> {
    /// An offset that is past the end of every tile's buffer.
    pub const NOWHERE: u32 = 1 << 31;
    /// The longest distance in bytes that a tile may span.
    pub const MAX_SPAN: u64 = Self::NOWHERE as u64 - 16;

    /// Loads `len` neighbours from `offset` past the thread's origin, as vectors of at most the tile's width.
    #[track_caller]
    pub fn load(&self, offset: Coords, len: u32) -> Vec<Val<'k>> {
        let _blame = self.corner.builder().blame_caller();
        let ty = Type::Data(self.elem, self.width.min(len));
        self.pieces(offset, len)
            .map(|(_, [buffer, bytes])| buffer.buffer_load(bytes, ty, ty.bytes()))
            .collect()
    }

    /// Stores a vector of neighbours at `offset` past the thread's origin.
    #[track_caller]
    pub fn store(&self, offset: Coords, values: Val<'k>) {
        let _blame = self.corner.builder().blame_caller();
        for (start, [buffer, bytes]) in self.pieces(offset, values.ty().count()) {
            let piece = values.slice(start, self.width.min(values.ty().count()));
            buffer.buffer_store(bytes, piece, piece.ty().bytes());
        }
    }

    /// The buffer, and the offset in it, of the element that is `offset` past the thread's origin.
    pub fn address(&self, offset: Coords) -> [Val<'k>; 2] {
        let first = self.origin[0] * self.strides[0] + self.origin[1] * self.strides[1];
        self.guard(
            offset,
            first + self.strides[0] * offset[0] + self.strides[1] * offset[1],
        )
    }

    /// Like [`address`](Self::address), for an element that is `bytes` from the corner whatever the strides say.
    pub fn guard(&self, offset: Coords, bytes: Val<'k>) -> [Val<'k>; 2] {
        let keep_inside = |bytes: Val<'k>, axis: usize| match self.limits[axis] {
            Some(limit) => (self.origin[axis] + offset[axis])
                .lt(limit)
                .select(bytes, Self::NOWHERE),
            None => bytes,
        };
        let size = bytes.like(Self::NOWHERE);
        let buffer = self
            .corner
            .buffer(self.exists.map_or(size, |exists| exists.select(size, 0)));
        [buffer, (0..2).fold(bytes, keep_inside)]
    }

    /// Where each piece starts among the neighbours, and its address.
    fn pieces(&self, offset: Coords, len: u32) -> impl Iterator<Item = (u32, [Val<'k>; 2])> {
        let is_valid = self.width.is_power_of_two() && self.axis < 2;
        let message = || {
            format!(
                "a tile cannot move {} neighbours along axis {}",
                self.width, self.axis
            )
        };
        let len = if self.corner.builder().require(is_valid, message) {
            len
        } else {
            0
        };
        (0..len)
            .step_by(self.width.max(1) as usize)
            .map(move |start| {
                let mut offset = offset;
                offset[self.axis] += start;
                (start, self.address(offset))
            })
    }
}
