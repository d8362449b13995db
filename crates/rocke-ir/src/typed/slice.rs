//! Slices, whose accesses are checked against their length.
//!
//! A slice is a buffer, whose range check costs no branch on AMD. But a wide access may not
//! straddle a buffer's end. So a vector goes in *chunks* to a buffer that stops after the last
//! whole chunk, and the *tail* that is left goes element by element, in the threads that reach it:
//!
//! ```text
//! slice of 10     0 1 2 3 | 4 5 6 7 | 8 9
//! vector of 8               a b c d | e f 0 0
//!                           chunk     tail
//! ```
//!
//! A length that is known to be a multiple of the chunk has no tail, and so no branch.

use rocke_arch::Scalar;

use super::memory::element;
use super::{Index, Known, Ptr, ReadOnly, Writable};
use crate::{Operand, Type, Val};

/// The widest access to a buffer.
const MAX_ACCESS_BYTES: u32 = 16;

/// `T`s in device memory, with their number. Outside it loads give zero and stores do nothing.
#[derive(Clone, Copy)]
pub struct Slice<'k, T, A = ReadOnly> {
    pub(super) start: Ptr<'k, T, A>,
    pub(super) len: Val<'k, i32>,
}

impl<'k, T: Known, A: Copy> Slice<'k, T, A> {
    /// The most elements in a slice: they are counted in an `i32`, and their bytes in 32 bits.
    /// Pointers reach further.
    pub const MAX_LEN: u32 = (u32::MAX - 15)
        / if T::ELEM.bytes() > 1 {
            T::ELEM.bytes()
        } else {
            2
        };

    /// How many elements there are.
    pub fn len(self) -> Val<'k, i32> {
        self.len
    }

    /// The address of the first.
    pub fn as_ptr(self) -> Ptr<'k, T, A> {
        self.start
    }

    /// The same elements, which are touched once and so are not worth caching.
    pub fn streaming(self) -> Self {
        Slice {
            start: self.start.streaming(),
            ..self
        }
    }

    /// Reads the element at `index`, or gives zero if there is none.
    #[track_caller]
    pub fn load(self, index: impl Index<'k>) -> Val<'k, T> {
        self.load_chunk(index.value(self.len.builder()), 1)
    }

    /// Reads `len` elements from `index`, with zero for each that is outside the slice.
    ///
    /// Any index will do. The accesses are as wide as its [known factor](Val::known_factor) and
    /// that of the slice's address allow, so take an [`Aligned`](super::Aligned) slice.
    #[track_caller]
    pub fn load_vector(self, index: impl Index<'k>, len: u32) -> Val<'k, T> {
        let k = self.len.builder().typed();
        let _blame = k.blame_caller();
        let Some(access) = self.plan(index.value(k), len) else {
            return k.constant(0);
        };
        let width = access.width;
        let load = |(_, index)| access.whole_chunks.load_chunk(index, width);
        let chunks: Vec<_> = access.chunks().map(load).collect();
        let Some(tail) = access.tail else {
            return k.concat(&chunks);
        };
        let with_tail = || {
            let mut elements: Vec<_> = (0..width - 1)
                .map(|at| self.load(tail.start + at))
                .collect();
            elements.push(k.constant(0));
            let elements = k.concat(&elements);
            let pick = |((_, index), &chunk): ((u32, Val<'k>), _)| {
                index.eq(tail.start).select(elements, chunk)
            };
            access.chunks().zip(&chunks).map(pick).collect()
        };
        let chunks = k.branch(tail.is_reached, with_tail, || chunks.clone());
        k.concat(&chunks)
    }

    /// Splits a vector of `len` elements at `index` into chunks, if there can be such a vector.
    fn plan(self, index: Val<'k>, len: u32) -> Option<VectorAccess<'k, T, A>> {
        let exists = (1..=Type::MAX_LEN).contains(&len);
        let message = || format!("a vector has 1 to {} elements, not {len}", Type::MAX_LEN);
        if !self.len.builder().require(exists, message) {
            return None;
        }
        let align = self.start.dynamic().known_factor().min(MAX_ACCESS_BYTES);
        let width = (align / T::ELEM.bytes())
            .max(1)
            .min(index.known_factor())
            .min(1 << len.trailing_zeros());
        let mut access = VectorAccess {
            index,
            len,
            width,
            whole_chunks: self,
            tail: None,
        };
        if self.len.known_factor() < width {
            let whole_len = self.len & !(width - 1) as i32;
            let start = whole_len.to(index.ty().elem());
            let is_reached = (start - index).ult(len) & whole_len.ne(self.len);
            access.whole_chunks.len = whole_len;
            access.tail = Some(Tail { start, is_reached });
        }
        Some(access)
    }

    /// `width` must divide both `index` and the slice's length.
    #[track_caller]
    fn load_chunk(self, index: Val<'k>, width: u32) -> Val<'k, T> {
        let ty = Type::Data(T::ELEM, width);
        let (buffer, offset) = self.place(index);
        buffer
            .buffer_load_with(offset, ty, ty.bytes(), self.start.hint())
            .assume()
    }

    /// The buffer, and the offset in it. An index is first held to the length, so that its bytes
    /// cannot wrap round into the slice.
    #[track_caller]
    fn place(self, index: Val<'k>) -> (Val<'k>, Val<'k>) {
        let index = index.umin(self.len.to(index.ty().elem())).to(Scalar::I32);
        let buffer = self.start.dynamic().buffer(self.len * T::ELEM.bytes());
        (buffer, index * T::ELEM.bytes())
    }
}

impl<'k, T: Known> Slice<'k, T, Writable> {
    /// Writes an element at `index`, or a vector from there, leaving out what is outside the slice.
    /// The accesses are as wide as those of [`load_vector`](Self::load_vector).
    #[track_caller]
    pub fn store(self, index: impl Index<'k>, value: impl Operand<'k, T>) {
        let k = self.len.builder();
        let _blame = k.blame_caller();
        let index = index.value(k);
        let value = element(self.start.dynamic(), value);
        if value.ty().count() == 1 {
            return self.store_chunk(index, value);
        }
        let Some(access) = self.plan(index, value.ty().count()) else {
            return;
        };
        let width = access.width;
        for (first, index) in access.chunks() {
            access
                .whole_chunks
                .store_chunk(index, value.slice(first, width));
        }
        let Some(tail) = access.tail else {
            return;
        };
        k.when(tail.is_reached, || {
            let mut chunk = value.slice(0, width);
            for (first, index) in access.chunks().skip(1) {
                chunk = index
                    .eq(tail.start)
                    .select(value.slice(first, width), chunk);
            }
            (0..width - 1).for_each(|at| self.store_chunk(tail.start + at, chunk.at(at)));
        });
    }

    /// The chunk's width must divide both `index` and the slice's length.
    fn store_chunk(self, index: Val<'k>, chunk: Val<'k>) {
        let (buffer, offset) = self.place(index);
        buffer.buffer_store_with(offset, chunk, chunk.ty().bytes(), self.start.hint());
    }
}

/// How `len` elements from `index` are read or written.
struct VectorAccess<'k, T, A> {
    index: Val<'k>,
    len: u32,
    /// The elements in a chunk: a power of two that divides both `index` and `len`.
    width: u32,
    /// The slice without its tail.
    whole_chunks: Slice<'k, T, A>,
    tail: Option<Tail<'k>>,
}

/// The elements after a slice's last whole chunk.
#[derive(Clone, Copy)]
struct Tail<'k> {
    /// The index of the first, in the type of the vector's index.
    start: Val<'k>,
    /// Whether there are any, and this thread's vector covers them.
    is_reached: Val<'k>,
}

impl<'k, T, A> VectorAccess<'k, T, A> {
    /// Where each chunk starts, in the vector and in the slice.
    fn chunks(&self) -> impl Iterator<Item = (u32, Val<'k>)> {
        let firsts = (0..self.len).step_by(self.width as usize);
        firsts.map(|first| (first, self.index + first))
    }
}
