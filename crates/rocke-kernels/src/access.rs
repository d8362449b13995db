//! Loads and stores of neighbouring points, as wide as each tensor's layout allows.

use std::ops::Range;

use rocke_arch::Scalar;
use rocke_ir::{CacheHint, Type, Val};

use crate::class::{Skew, Stride};
use crate::params::Params;

/// Points with consecutive numbers, of which the first is a multiple of `width` past the row's head.
#[derive(Clone, Copy)]
pub(crate) struct Chunk<'k> {
    pub base: Val<'k>,
    /// How far the first point is past `base`. It is kept apart, since an instruction adds a constant for free.
    pub ahead: u32,
    pub width: u32,
}

impl<'k> Chunk<'k> {
    pub fn new(first: Val<'k>, width: u32) -> Self {
        Chunk {
            base: first,
            ahead: 0,
            width,
        }
    }

    /// The chunk that is so many points further on.
    pub fn after(self, points: Val<'k>) -> Self {
        Chunk {
            base: self.base + points,
            ..self
        }
    }
}

/// The tensors, seen along a run of axes whose points are numbered in order.
pub(crate) struct Tensors<'a, 'k> {
    pub params: &'a Params<'k>,
    /// Where each tensor's point 0 is.
    pub origins: Vec<Val<'k>>,
    /// For a tensor whose vectors are shifted, how many elements come before some chunk of it.
    pub phases: Vec<Val<'k>>,
    pub axes: Range<usize>,
    /// Whether a chunk may run over the end of the last axis.
    pub chunks_wrap: bool,
}

/// The type in which a `dtype` sits in memory.
pub(crate) fn storage_type(dtype: Scalar) -> Scalar {
    if dtype == Scalar::Bool || dtype.is_tensor_only() {
        Scalar::I8
    } else {
        dtype
    }
}

/// From a `dtype` in memory to f32.
pub(crate) fn widen(stored: Val<'_>, dtype: Scalar) -> Val<'_> {
    match dtype {
        Scalar::U8 => stored.to_unsigned(Scalar::F32),
        Scalar::F8E8M0 => from_e8m0(stored),
        _ => stored.to(dtype).to(Scalar::F32),
    }
}

/// From f32 to a `dtype` in memory.
pub(crate) fn narrow(value: Val<'_>, dtype: Scalar) -> Val<'_> {
    match dtype {
        Scalar::U8 => value.to_unsigned(Scalar::I8),
        Scalar::F8E8M0 => to_e8m0(value),
        _ => value.to(dtype).to(storage_type(dtype)),
    }
}

/// An f32 rounded to `dtype`. It has that type, or stays f32 where no value can have it.
pub(crate) fn rounded(value: Val<'_>, dtype: Scalar) -> Val<'_> {
    if dtype.is_tensor_only() {
        widen(narrow(value, dtype), dtype)
    } else {
        value.to(dtype)
    }
}

/// The byte is an f32's exponent field. One more bit makes `2^-127` of what would be zero, and NaN of infinity.
fn from_e8m0(byte: Val<'_>) -> Val<'_> {
    let code = byte.to_unsigned(Scalar::I32);
    let bits = code << 23;
    (code - 1)
        .ult(254)
        .select(bits, bits | 1 << 22)
        .bitcast(Scalar::F32)
}

/// As [`Scalar::encode`] does.
fn to_e8m0(value: Val<'_>) -> Val<'_> {
    const HALF: i32 = 1 << 22;
    let bits = value.abs().bitcast(Scalar::I32);
    bits.gt(HALF)
        .select(((bits + HALF) >> 23).umin(255), 0)
        .to(Scalar::I8)
}

impl<'k> Tensors<'_, 'k> {
    /// The chunk as it is in memory: one scalar, if the tensor has the same element all along it.
    pub fn load(&self, tensor: usize, chunk: Chunk<'k>) -> Val<'k> {
        let operand = &self.params.class.operands[tensor];
        let elem = storage_type(operand.dtype);
        if operand.skew == Skew::Shifted && chunk.width > 1 {
            // Eight bytes at a time take more loads than sixteen, but fewer instructions in all.
            let align = operand.align.min(8);
            let shift = (self.phases[tensor].to(Scalar::I32) * elem.bytes()) & (align - 1);
            return load_shifted(
                self.address(tensor, chunk),
                shift,
                align,
                Type::Data(elem, chunk.width),
            );
        }
        let load = |(pointer, len, align): (Val<'k>, u32, u32)| {
            pointer.load_with(Type::Data(elem, len), align, operand.hint)
        };
        self.params.k.concat(
            &self
                .pieces(tensor, chunk)
                .into_iter()
                .map(load)
                .collect::<Vec<_>>(),
        )
    }

    /// Stores f32 values, or one for the whole chunk.
    pub fn store(&self, tensor: usize, chunk: Chunk<'k>, value: Val<'k>) {
        let stored = narrow(value, self.params.class.operands[tensor].dtype).splat(chunk.width);
        for (index, (pointer, len, align)) in (0..).zip(self.pieces(tensor, chunk)) {
            pointer.store_with(stored.slice(index * len, len), align, CacheHint::Cached);
        }
    }

    /// Where a chunk of `tensor` starts.
    pub fn address(&self, tensor: usize, Chunk { base, ahead, .. }: Chunk<'k>) -> Val<'k> {
        let (params, operand) = (self.params, &self.params.class.operands[tensor]);
        let at = |point| {
            params.advance(
                tensor,
                self.origins[tensor],
                params.locate(tensor, point, self.axes.clone()),
            )
        };
        match operand.strides[self.axes.clone()] {
            [Stride::One] | [Stride::Packed, ..] => at(base).offset(ahead * operand.dtype.bytes()),
            _ => at(base + ahead),
        }
    }

    /// The address, length and alignment of each contiguous piece.
    fn pieces(&self, tensor: usize, chunk: Chunk<'k>) -> Vec<(Val<'k>, u32, u32)> {
        let (params, last, width) = (self.params, self.axes.end - 1, chunk.width);
        let operand = &params.class.operands[tensor];
        let (bytes, start) = (operand.dtype.bytes(), self.address(tensor, chunk));

        let is_regular = operand.strides[self.axes.start] == Stride::Packed
            || operand.is_fixed(self.axes.clone());
        let one_by_one = |address: &dyn Fn(u32) -> Val<'k>| {
            (0..width).map(|step| (address(step), 1, bytes)).collect()
        };
        match operand.strides[last] {
            _ if self.chunks_wrap && !is_regular => one_by_one(&|step| {
                self.address(
                    tensor,
                    Chunk {
                        ahead: chunk.ahead + step,
                        ..chunk
                    },
                )
            }),
            Stride::Zero => vec![(start, 1, bytes)],
            Stride::One => vec![(start, width, operand.align.min(width * bytes))],
            _ => {
                let first = params.locate(tensor, chunk.base + chunk.ahead, self.axes.clone());
                one_by_one(&|step| {
                    params.advance(
                        tensor,
                        self.origins[tensor],
                        first + params.stride(tensor, last) * step,
                    )
                })
            }
        }
    }
}

/// Loads a vector that starts `shift` bytes past a multiple of `align`, with aligned loads that reach `align` bytes
/// further, and moves it into place: by whole words, one bit of the shift at a time, and then within the words.
fn load_shifted<'k>(pointer: Val<'k>, shift: Val<'k>, align: u32, ty: Type) -> Val<'k> {
    let (k, start, count) = (
        pointer.builder(),
        pointer.offset(-shift.to(Scalar::I64)),
        ty.bytes() / 4,
    );
    let load = |at: u32| start.offset(at).load(Type::I32.with_count(align / 4));
    let mut words = k.concat(
        &(0..=ty.bytes())
            .step_by(align as usize)
            .map(load)
            .collect::<Vec<_>>(),
    );
    for step in (0..(align / 4).ilog2()).rev().map(|bit| 1 << bit) {
        words = (shift & (4 * step)).ne(0).select(
            words.slice(step, count + step),
            words.slice(0, count + step),
        );
    }
    let bits = ((shift & 3) * 8).to_unsigned(Scalar::I64);
    let word = |index| match ty.elem().bytes() {
        4 => words.at(index),
        _ => words
            .slice(index, 2)
            .bitcast(Scalar::I64)
            .lshr(bits)
            .to(Scalar::I32),
    };
    k.concat(&(0..count).map(word).collect::<Vec<_>>())
        .bitcast(ty.elem())
}
