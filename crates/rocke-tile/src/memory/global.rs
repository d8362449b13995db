//! Tiles of a tensor in device memory, which may hang over its edges.
//!
//! A tile is a buffer that starts at its corner, so offsets fit 32 bits however large the tensor
//! is. An element past the tensor's edge gets an offset past the buffer's end, where the hardware
//! reads zero and writes nothing:
//!
//! ```text
//! corner ─▶ ┌───────────┬────┐
//!           │  tensor   │    │ ▲ limits[ROWS]
//!           ├───────────┘    │ ▼
//!           │  OUT_OF_RANGE  │
//!           └────────────────┘
//! ```

use rocke_arch::Scalar;
use rocke_ir::{Type, Val};

use crate::layout::{COLUMNS, Coords, ROWS, along, sum};

/// A buffer, which is the same across the wave, and an offset in it in bytes.
///
/// An offset past the buffer's end stands for a zero.
pub type Address<'k> = [Val<'k>; 2];

/// One thread's window on a tile.
#[derive(Clone, Copy)]
pub struct GlobalTile<'k> {
    /// The address of the tile's first element, which must be the same across the wave.
    pub corner: Val<'k>,
    /// The element type in memory.
    pub elem: Scalar,
    /// Bytes from one row to the next, and from one column to the next.
    pub strides: [Val<'k>; 2],
    /// Where the thread's first element is in the tile.
    pub origin: [Val<'k>; 2],
    /// How many of the tile's rows and columns the tensor has, where it may not have all.
    pub limits: [Option<Val<'k>>; 2],
    /// Whether the tensor has any of the tile, where it may not. It must be the same across the
    /// wave.
    pub exists: Option<Val<'k>>,
    /// The axis along which a thread moves neighbours.
    pub axis: usize,
    /// How many of them are contiguous, aligned, and on the same side of the edge.
    pub width: u32,
}

impl<'k> GlobalTile<'k> {
    /// An offset that is past the end of every tile's buffer.
    pub const OUT_OF_RANGE: u32 = 1 << 31;

    /// The longest distance in bytes that a tile may span.
    pub const MAX_SPAN: u64 = Self::OUT_OF_RANGE as u64 - 16;

    /// Loads a vector of `len` neighbours from `offset` past the thread's origin.
    #[track_caller]
    pub fn load(&self, offset: Coords, len: u32) -> Val<'k> {
        let k = self.corner.builder();
        let _blame = k.blame_caller();
        let ty = Type::Data(self.elem, self.width.min(len));
        let load =
            |(_, [buffer, bytes]): (_, Address<'k>)| buffer.buffer_load(bytes, ty, ty.bytes());
        k.concat(&self.accesses(offset, len).map(load).collect::<Vec<_>>())
    }

    /// Stores a vector of neighbours at `offset` past the thread's origin.
    #[track_caller]
    pub fn store(&self, offset: Coords, values: Val<'k>) {
        let _blame = self.corner.builder().blame_caller();
        let len = values.ty().count();
        for (start, [buffer, bytes]) in self.accesses(offset, len) {
            let piece = values.slice(start, self.width.min(len));
            buffer.buffer_store(bytes, piece, piece.ty().bytes());
        }
    }

    /// Where the element is that lies `offset` past the thread's origin.
    pub fn address(&self, offset: Coords) -> Address<'k> {
        let [row_stride, column_stride] = self.strides;
        let first = self.origin[ROWS] * row_stride + self.origin[COLUMNS] * column_stride;
        self.guarded(
            offset,
            first + row_stride * offset[ROWS] + column_stride * offset[COLUMNS],
        )
    }

    /// Like [`address`](Self::address), for an element that is `bytes` from the corner whatever the
    /// strides say.
    pub fn guarded(&self, offset: Coords, mut bytes: Val<'k>) -> Address<'k> {
        let size = bytes.like(Self::OUT_OF_RANGE);
        let buffer = self
            .corner
            .buffer(self.exists.map_or(size, |exists| exists.select(size, 0)));
        for axis in [ROWS, COLUMNS] {
            if let Some(limit) = self.limits[axis] {
                let is_inside = (self.origin[axis] + offset[axis]).lt(limit);
                bytes = is_inside.select(bytes, Self::OUT_OF_RANGE);
            }
        }
        [buffer, bytes]
    }

    /// Where each access starts among `len` neighbours, and its address.
    fn accesses(&self, offset: Coords, len: u32) -> impl Iterator<Item = (u32, Address<'k>)> {
        let is_valid = self.width.is_power_of_two() && self.axis <= COLUMNS;
        self.corner.builder().require(is_valid, || {
            format!(
                "a tile cannot move {} neighbours along axis {}",
                self.width, self.axis
            )
        });
        let starts = (0..len).step_by(self.width.max(1) as usize);
        starts.map(move |start| (start, self.address(sum(offset, along(self.axis, start)))))
    }
}
