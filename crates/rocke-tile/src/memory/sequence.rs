//! The keys or the values of one attention head, as a source: dense, or in the pages of a KV cache.
//!
//! ```text
//! position     0..16    16..32   32..48
//! page table   [ 7        2        9  ]      each lane looks ahead at one entry of the step
//! cache        page 7   page 2   page 9      each wave's loads take one page as their buffer
//! ```

use rocke_arch::{Caps, Scalar};
use rocke_ir::{Axis, Type, Val};

use super::{Address, DEPTH, GlobalTile, Place, Stored};
use crate::layout::ROWS;

/// A matrix with a row of features for each position, which a pipeline walks down.
#[derive(Clone, Copy)]
pub struct Sequence<'k> {
    /// The address of position 0, or with `pages`, of the first position in page 0.
    pub base: Val<'k>,
    /// The element type in memory.
    pub elem: Scalar,
    /// Bytes from one position to the next, as an i64.
    pub position_stride: Val<'k>,
    /// Bytes from one feature to the next, as an i32.
    pub feature_stride: Val<'k>,
    /// How many features are contiguous and aligned. If that is more than one, rows may not
    /// overlap.
    pub width: u32,
    /// How many features there are, if a tile has more. The others are zeros.
    pub features: Option<Val<'k>>,
    /// The first position that may be read, if a step may start before it. Earlier ones are zeros.
    pub first: Option<Val<'k>>,
    /// Its pages, if it has them. The pipeline must then [look ahead](PageTable::look_ahead).
    pub pages: Option<Pages<'k>>,
}

/// The pages of a KV cache. One that the cache lacks reads as zeros.
#[derive(Clone, Copy)]
pub struct Pages<'k> {
    /// The positions in a page: a power of two.
    pub size: u32,
    /// How many there are.
    pub count: Val<'k>,
    /// Bytes from one to the next, as an i64.
    pub stride: Val<'k>,
}

/// Which page holds each part of one sequence.
#[derive(Clone, Copy)]
pub struct PageTable<'k> {
    /// Points at an i32 for each page.
    pub entries: Val<'k>,
    /// The positions in a page: a power of two.
    pub page_size: u32,
    /// The first position whose entry may be read, if that is not 0.
    pub first: Option<Val<'k>>,
    /// The position from which no entry is read.
    pub end: Val<'k>,
}

impl<'k> PageTable<'k> {
    /// Starts loading the entries of the `len` positions from `start`, one in each lane and then
    /// over again. An entry that may not be read is page 0.
    pub fn look_ahead(&self, start: Val<'k>, len: u32) -> Val<'k> {
        const ENTRY_BYTES: u32 = 4;
        let size = self.page_size.max(1);
        let thread = start.builder().thread_id(Axis::X);
        let used = self
            .entries
            .buffer((self.end + (size - 1)).udiv(size) * ENTRY_BYTES);
        let entry = start.udiv(size) + thread.urem(len.div_ceil(size));
        let mut bytes = entry * ENTRY_BYTES;
        if let Some(first) = self.first {
            bytes = entry
                .lt(first.udiv(size))
                .select(entry.like(GlobalTile::OUT_OF_RANGE), bytes);
        }
        used.buffer_load(bytes, Type::I32, ENTRY_BYTES)
    }
}

impl<'k> Sequence<'k> {
    /// It as a source, whose tiles are `positions x features`.
    pub fn source(self) -> Stored<'k, 'k> {
        let source = Stored::new(self.elem, ROWS, self.width, move |at| self.locate(at));
        // A wave's load must keep to one page, which is its buffer.
        let depth = self.pages.map_or(u32::MAX, |pages| pages.size);
        source.with_transposed_tiles().with_max_wave_depth(depth)
    }

    fn locate(&self, at: &Place<'k>) -> Address<'k> {
        let has_buffers = has_buffers(at);
        // LLVM makes a vector instruction of a clamp between constants, and the buffer with it.
        let mut positions = match has_buffers {
            true => at
                .end
                .gt(at.start)
                .select((at.end - at.start).min(at.len), 0),
            false => at.end.min(at.start + at.len).max(at.start) - at.start,
        };
        let mut exists = None;
        let corner = match self.pages {
            None => self
                .base
                .offset(at.start.to_unsigned(Scalar::I64) * self.position_stride),
            Some(pages) => {
                let (pages_ahead, page) = pages.holding(at);
                // Each page of a step is a buffer, whose scalar instructions count. So all that the
                // pages have in common comes first.
                let is_cached = page.ult(pages.count);
                if has_buffers && self.width > 1 {
                    exists = Some(is_cached);
                } else {
                    positions = is_cached.select(positions, 0);
                }
                let first_slot = match has_buffers && at.len >= pages.size {
                    true => at.start.like(0),
                    false => at.start.urem(pages.size),
                };
                // The tile starts where the step would, if its earlier pages lay before this one.
                let slot = (first_slot - pages_ahead * pages.size).to(Scalar::I64);
                let to_page = page.to_unsigned(Scalar::I64) * pages.stride;
                match has_buffers {
                    true => self
                        .base
                        .offset(slot * self.position_stride)
                        .offset(to_page),
                    false => self
                        .base
                        .offset(to_page)
                        .offset(slot * self.position_stride),
                }
            }
        };
        let position_stride = self.position_stride.to(Scalar::I32);
        let tile = GlobalTile {
            corner,
            elem: self.elem,
            strides: [position_stride, self.feature_stride],
            origin: [at.origin[DEPTH], at.origin[ROWS]],
            limits: [(self.width == 1).then_some(positions), self.features],
            exists: None,
            axis: DEPTH,
            width: self.width,
        };
        let [mut buffer, mut bytes] = tile.address([at.offset[DEPTH], at.offset[ROWS]]);
        if self.width > 1 {
            // Rows do not overlap, so a buffer that ends after the last one spares each load its
            // check.
            let size = positions * position_stride;
            buffer = corner.buffer(exists.map_or(size, |exists| exists.select(size, 0)));
        }
        if let Some(first) = self.first {
            bytes = at
                .depth_in_step()
                .ge(first - at.start)
                .select(bytes, GlobalTile::OUT_OF_RANGE);
        }
        [buffer, bytes]
    }
}

fn has_buffers(at: &Place<'_>) -> bool {
    let arch = at.start.builder().arch();
    arch.is_some_and(|arch| arch.has(Caps::BUFFERS))
}

impl<'k> Pages<'k> {
    /// How many pages into its step `at` is, and which page of the cache that is.
    fn holding(&self, at: &Place<'k>) -> (Val<'k>, Val<'k>) {
        let k = at.start.builder();
        k.require(at.step_entry.is_some() && self.size.is_power_of_two(), || {
            "pages hold a power of two of positions, and need a pipeline that looks ahead in their table".into()
        });
        let entries = at.step_entry.unwrap_or(at.start);
        // A buffer is fast only where the compiler can tell that it is the same across the wave.
        let is_uniform = has_buffers(at) && at.lane_bits[DEPTH] < self.size;
        let uniform = |value: Val<'k>| {
            if is_uniform {
                value.first_lane()
            } else {
                value
            }
        };

        let mut pages_ahead = entries.like(at.offset[DEPTH] / self.size.max(1));
        if at.thread_bits[DEPTH] >= self.size {
            pages_ahead = uniform(at.origin[DEPTH].udiv(self.size) + pages_ahead);
        }
        (pages_ahead, uniform(entries.shuffle(pages_ahead)))
    }
}
