//! Memory, through pointers and buffers whose element type each access names.

use rocke_arch::Scalar;

use crate::{AtomicOp, CacheHint, Opcode, Operand, Ordering, Scope, Type, Val};

/// Pointers and buffers.
impl<'k> Val<'k> {
    /// This pointer, moved by `bytes`.
    #[track_caller]
    pub fn offset(self, bytes: impl Operand<'k>) -> Val<'k> {
        let bytes = bytes.into_val(self.builder(), self.ty().elem().into());
        self.builder()
            .op(Opcode::Offset, &[], &[self, bytes], self.ty())
    }

    /// The address of `self[index]`, for any unsigned index.
    #[track_caller]
    pub fn element(self, elem: Scalar, index: Val<'k>) -> Val<'k> {
        let index = if index.is_float() {
            index
        } else {
            index.to_unsigned(self.ty().elem())
        };
        self.offset(index * elem.bytes())
    }

    /// Reads a value that is aligned to its size.
    #[track_caller]
    pub fn load(self, ty: impl Into<Type>) -> Val<'k> {
        let ty = ty.into();
        self.load_with(ty, natural_align(ty), CacheHint::Cached)
    }

    /// Reads a value at a multiple of `align` bytes.
    #[track_caller]
    pub fn load_with(self, ty: Type, align: u32, hint: CacheHint) -> Val<'k> {
        self.builder()
            .op(Opcode::Load, &[align.into(), hint as u64], &[self], ty)
    }

    /// Writes a value that is aligned to its size.
    #[track_caller]
    pub fn store(self, value: Val<'k>) {
        self.store_with(value, natural_align(value.ty()), CacheHint::Cached);
    }

    /// Writes a value at a multiple of `align` bytes.
    #[track_caller]
    pub fn store_with(self, value: Val<'k>, align: u32, hint: CacheHint) {
        self.builder()
            .effect(Opcode::Store, &[align.into(), hint as u64], &[self, value]);
    }

    /// Updates memory in one step, and gives what was there.
    #[track_caller]
    pub fn atomic(self, op: AtomicOp, value: Val<'k>, ordering: Ordering, scope: Scope) -> Val<'k> {
        self.builder().op(
            Opcode::Atomic,
            &[op as u64, ordering as u64, scope as u64],
            &[self, value],
            value.ty(),
        )
    }

    /// Stores `new` if memory holds `expected`, and gives what was there.
    #[track_caller]
    pub fn compare_swap(
        self,
        expected: Val<'k>,
        new: Val<'k>,
        ordering: Ordering,
        scope: Scope,
    ) -> Val<'k> {
        self.builder().op(
            Opcode::CompareSwap,
            &[ordering as u64, scope as u64],
            &[self, expected, new],
            new.ty(),
        )
    }

    /// The buffer of `bytes` at this pointer.
    #[track_caller]
    pub fn buffer(self, bytes: impl Operand<'k>) -> Val<'k> {
        self.builder().op(
            Opcode::Buffer,
            &[],
            &[self, bytes.into_val(self.builder(), Type::I32)],
            Type::Buffer,
        )
    }

    /// Reads this buffer at a multiple of `align` bytes, or gives zeros past its end.
    #[track_caller]
    pub fn buffer_load(self, offset: Val<'k>, ty: Type, align: u32) -> Val<'k> {
        self.buffer_load_with(offset, ty, align, CacheHint::Cached)
    }

    /// [`buffer_load`](Self::buffer_load), with a hint for the caches.
    #[track_caller]
    pub fn buffer_load_with(
        self,
        offset: Val<'k>,
        ty: Type,
        align: u32,
        hint: CacheHint,
    ) -> Val<'k> {
        self.builder().op(
            Opcode::BufferLoad,
            &[align.into(), hint as u64],
            &[self, offset],
            ty,
        )
    }

    /// Writes this buffer at a multiple of `align` bytes, or does nothing past its end.
    #[track_caller]
    pub fn buffer_store(self, offset: Val<'k>, value: Val<'k>, align: u32) {
        self.buffer_store_with(offset, value, align, CacheHint::Cached);
    }

    /// [`buffer_store`](Self::buffer_store), with a hint for the caches.
    #[track_caller]
    pub fn buffer_store_with(self, offset: Val<'k>, value: Val<'k>, align: u32, hint: CacheHint) {
        self.builder().effect(
            Opcode::BufferStore,
            &[align.into(), hint as u64],
            &[self, offset, value],
        );
    }
}

pub(crate) fn natural_align(ty: Type) -> u32 {
    ty.bytes().min(16).next_power_of_two()
}
