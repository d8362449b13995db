//! Pointers that know their element type, and whether they may be written.

use std::marker::PhantomData;

use super::{Carry, Dynamic, Known, Slice};
use crate::address::natural_align;
use crate::{AtomicOp, Builder, CacheHint, Operand, Ordering, Scope, Type, Val};

/// Marks memory that a kernel only reads.
#[derive(Clone, Copy, Debug)]
pub enum ReadOnly {}

/// Marks memory that a kernel may write.
#[derive(Clone, Copy, Debug)]
pub enum Writable {}

/// [`ReadOnly`] or [`Writable`].
pub trait Mutability: Copy + 'static {
    /// Whether the kernel may write the memory.
    const IS_WRITABLE: bool;
}

impl Mutability for ReadOnly {
    const IS_WRITABLE: bool = false;
}

impl Mutability for Writable {
    const IS_WRITABLE: bool = true;
}

/// A position among elements: an integer of 32 or 64 bits. An `i32` is read as unsigned.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an index",
    note = "an index is an `i32`, `u32`, `i64` or `u64`"
)]
pub trait Index<'k>: Operand<'k> {
    /// The position as a value.
    #[track_caller]
    fn value(self, builder: &'k Builder) -> Val<'k> {
        self.into_val(builder, Type::I32)
    }
}

impl Index<'_> for u32 {}
impl<'k> Index<'k> for Val<'k, i32> {}
impl<'k> Index<'k> for Val<'k, u32> {}
impl<'k> Index<'k> for Val<'k, i64> {}
impl<'k> Index<'k> for Val<'k, u64> {}
impl<'k> Index<'k> for Val<'k, Dynamic> {}

/// The address of `T`s, in device memory or in LDS. Nothing checks its indices, except on the emulator.
#[derive(Clone, Copy)]
pub struct Ptr<'k, T, A = ReadOnly> {
    address: Val<'k>,
    hint: CacheHint,
    marks: PhantomData<(T, A)>,
}

impl<'k, T: Known, A: Copy> Ptr<'k, T, A> {
    /// Takes a plain pointer for one to `T`s.
    pub fn new(address: Val<'k>) -> Self {
        Ptr {
            address,
            hint: CacheHint::Cached,
            marks: PhantomData,
        }
    }

    /// The plain pointer.
    pub fn dynamic(self) -> Val<'k> {
        self.address
    }

    /// The same address, for data that is touched once and so is not worth caching.
    pub fn streaming(self) -> Self {
        Ptr {
            hint: CacheHint::Streaming,
            ..self
        }
    }

    /// What its accesses tell the caches.
    pub fn hint(self) -> CacheHint {
        self.hint
    }

    /// The address of the element at `index`.
    #[track_caller]
    pub fn at(self, index: impl Index<'k>) -> Self {
        Ptr {
            address: self
                .address
                .element(T::ELEM, index.value(self.address.builder())),
            ..self
        }
    }

    /// The `len` elements from here in device memory, of which there may be at most [`Slice::MAX_LEN`]. This is how
    /// a workgroup takes its part of a larger tensor. It is fast only when both are the same across the wave.
    #[track_caller]
    pub fn slice(self, len: impl Operand<'k, i32>) -> Slice<'k, T, A> {
        Slice {
            start: self,
            len: len.into_val(self.address.builder(), Type::I32).max(0),
        }
    }

    /// Reads the element at `index`.
    #[track_caller]
    pub fn load(self, index: impl Index<'k>) -> Val<'k, T> {
        self.load_vector(index, 1)
    }

    /// Reads `len` elements from `index`, which are aligned to their size or to 16 bytes.
    #[track_caller]
    pub fn load_vector(self, index: impl Index<'k>, len: u32) -> Val<'k, T> {
        let ty = Type::Data(T::ELEM, len);
        self.at(index)
            .address
            .load_with(ty, natural_align(ty), self.hint)
            .assume()
    }
}

impl<'k, T: Known> Ptr<'k, T, Writable> {
    /// Writes an element at `index`, or a vector that is aligned to its size or to 16 bytes.
    #[track_caller]
    pub fn store(self, index: impl Index<'k>, value: impl Operand<'k, T>) {
        let value = element(self.address, value);
        self.at(index)
            .address
            .store_with(value, natural_align(value.ty()), self.hint);
    }

    /// Updates the element here in one step, and gives what it was.
    #[track_caller]
    pub fn atomic(
        self,
        op: AtomicOp,
        value: impl Operand<'k, T>,
        ordering: Ordering,
        scope: Scope,
    ) -> Val<'k, T> {
        self.address
            .atomic(op, element(self.address, value), ordering, scope)
            .assume()
    }

    /// Stores `new` if the element here is `expected`, and gives what it was.
    #[track_caller]
    pub fn compare_swap(
        self,
        expected: impl Operand<'k, T>,
        new: impl Operand<'k, T>,
        ordering: Ordering,
        scope: Scope,
    ) -> Val<'k, T> {
        let expected = element(self.address, expected);
        let new = element(self.address, new);
        self.address
            .compare_swap(expected, new, ordering, scope)
            .assume()
    }
}

impl<'k, T: Known, A: Copy> Carry<'k> for Ptr<'k, T, A> {
    fn visit(&mut self, visit: &mut dyn FnMut(&mut Val<'k>)) {
        visit(&mut self.address);
    }
}

#[track_caller]
pub(super) fn element<'k, T: Known>(beside: Val<'k>, value: impl Operand<'k, T>) -> Val<'k> {
    value.into_val(beside.builder(), T::ELEM.into()).dynamic()
}
