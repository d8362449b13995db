//! The LDS that keeps a row's inputs between its stages.

use rocke_arch::Scalar;
use rocke_ir::{Opcode, Type, Val};

use super::Kept;
use crate::access::{Chunk, Tensors, storage_type};
use crate::params::Params;

/// A thread reads only what it put here, and so needs no barrier. Chunks count from the start of the row's body.
pub(super) struct Shelf<'a, 'k> {
    pub kept: &'a Kept,
    /// Each input with its element type and its allocation.
    arrays: Vec<(usize, Scalar, Val<'k>)>,
}

fn slot<'k>(array: Val<'k>, elem: Scalar, chunk: Chunk<'k>) -> Val<'k> {
    array
        .element(elem, chunk.base)
        .offset(chunk.ahead * elem.bytes())
}

impl<'a, 'k> Shelf<'a, 'k> {
    pub fn new(kept: &'a Kept, params: &Params<'k>) -> Self {
        let array = |&input: &usize| {
            let elem = storage_type(params.class.operands[input].dtype);
            (input, elem, params.k.lds(elem, kept.points))
        };
        Shelf {
            kept,
            arrays: kept.inputs.iter().map(array).collect(),
        }
    }

    /// Where the part of a body that fits here ends.
    pub fn end(&self, body: Val<'k>) -> Val<'k> {
        if self.kept.overflows {
            body.min(self.kept.points)
        } else {
            body
        }
    }

    /// An input's chunk, if the input is kept.
    pub fn load(&self, input: usize, chunk: Chunk<'k>) -> Option<Val<'k>> {
        let &(_, elem, array) = self.arrays.iter().find(|&&(kept, ..)| kept == input)?;
        Some(slot(array, elem, chunk).load(Type::Data(elem, chunk.width)))
    }

    /// Fills these chunks from device memory, or with asynchronous copies, starts to.
    pub fn fill(&self, tensors: &Tensors<'_, 'k>, head: Val<'k>, chunks: &[Chunk<'k>]) {
        let pairs = chunks
            .iter()
            .flat_map(|&chunk| self.arrays.iter().map(move |&array| (chunk, array)));
        if !self.kept.is_copied {
            let load = |(chunk, (input, elem, array)): (Chunk<'k>, _)| {
                (
                    slot(array, elem, chunk),
                    tensors.load(input, chunk.after(head)),
                )
            };
            return pairs
                .map(load)
                .collect::<Vec<_>>()
                .into_iter()
                .for_each(|(to, values)| to.store(values));
        }
        let k = head.builder();
        for (chunk, (input, elem, array)) in pairs {
            let bytes = chunk.width * elem.bytes();
            let (to, from) = (
                slot(array, elem, chunk),
                tensors.address(input, chunk.after(head)).buffer(bytes),
            );
            for piece in (0..bytes).step_by(16) {
                k.effect(
                    Opcode::AsyncCopy,
                    &[],
                    &[to.offset(piece), from, k.constant(Type::I32, piece)],
                );
            }
        }
    }
}
