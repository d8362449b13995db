//! Loads and stores of neighbouring points, as wide as each tensor's layout allows.

use std::ops::Range;

use rocke_arch::Scalar;
use rocke_ir::{CacheHint, Type, Val};

use crate::class::Stride;
use crate::params::Params;

/// Points with consecutive numbers, of which the first is a multiple of `width`.
#[derive(Clone, Copy)]
pub(crate) struct Chunk<'k> {
    pub first: Val<'k>,
    pub width: u32,
}

/// The tensors, seen along a run of axes whose points are numbered in order.
pub(crate) struct Tensors<'a, 'k> {
    pub params: &'a Params<'k>,
    /// Where each tensor's point 0 is.
    pub origins: Vec<Val<'k>>,
    pub axes: Range<usize>,
    /// Whether a chunk may run over the end of the last axis.
    pub chunks_wrap: bool,
}

/// The type in which a `dtype` sits in memory.
pub(crate) fn storage_type(dtype: Scalar) -> Scalar {
    if dtype == Scalar::Bool { Scalar::I8 } else { dtype }
}

/// From a `dtype` in memory to f32.
pub(crate) fn widen(stored: Val<'_>, dtype: Scalar) -> Val<'_> {
    stored.to(dtype).to(Scalar::F32)
}

/// From f32 to a `dtype` in memory.
pub(crate) fn narrow(value: Val<'_>, dtype: Scalar) -> Val<'_> {
    value.to(dtype).to(storage_type(dtype))
}

impl<'k> Tensors<'_, 'k> {
    /// The chunk as it is in memory: one scalar, if the tensor has the same element all along it.
    pub fn load(&self, tensor: usize, chunk: Chunk<'k>) -> Val<'k> {
        let elem = storage_type(self.params.class.operands[tensor].dtype);
        let load = |(pointer, len, align): (Val<'k>, u32, u32)| {
            pointer.load_with(Type::Data(elem, len), align, CacheHint::Cached)
        };
        self.params.k.concat(&self.pieces(tensor, chunk).into_iter().map(load).collect::<Vec<_>>())
    }

    /// Stores f32 values, or one for the whole chunk.
    pub fn store(&self, tensor: usize, chunk: Chunk<'k>, value: Val<'k>) {
        let stored = narrow(value, self.params.class.operands[tensor].dtype).splat(chunk.width);
        for (index, (pointer, len, align)) in (0..).zip(self.pieces(tensor, chunk)) {
            pointer.store_with(stored.slice(index * len, len), align, CacheHint::Cached);
        }
    }

    /// The address, length and alignment of each contiguous piece.
    fn pieces(&self, tensor: usize, Chunk { first, width }: Chunk<'k>) -> Vec<(Val<'k>, u32, u32)> {
        let (params, last) = (self.params, self.axes.end - 1);
        let operand = &params.class.operands[tensor];
        let bytes = operand.dtype.bytes();
        let at = |elements| params.advance(tensor, self.origins[tensor], elements);
        let locate = |index| params.locate(tensor, index, self.axes.clone());

        let is_regular =
            operand.strides[self.axes.start] == Stride::Packed || operand.is_fixed(self.axes.clone());
        match operand.strides[last] {
            _ if self.chunks_wrap && !is_regular => {
                (0..width).map(|step| (at(locate(first + step)), 1, bytes)).collect()
            }
            Stride::Zero => vec![(at(locate(first)), 1, bytes)],
            Stride::One => vec![(at(locate(first)), width, operand.align.min(width * bytes))],
            _ => (0..width)
                .map(|step| (at(locate(first) + params.stride(tensor, last) * step), 1, bytes))
                .collect(),
        }
    }
}
