//! A formula, applied to sums on their way out of registers.

use std::collections::BTreeMap;

use rocke_ir::{Type, Val};

use crate::Term;
use crate::access::{narrow, storage_type, widen};
use crate::class::Stride;
use crate::evaluate::Evaluation;
use crate::params::Params;
use crate::tile::Coords;

/// A store may alias anything, so no load moves above one. Loads go out in batches, to wait only once for each.
const LOADS_IN_FLIGHT: usize = 8;

pub(crate) struct Epilogue<'a, 'k> {
    pub params: &'a Params<'k>,
    /// How many of the first tensors are the formula's inputs.
    pub inputs: usize,
    /// The axes behind the rows, and those behind the columns.
    pub axes: [&'a [usize]; 2],
    /// The buffer, and the offset in it, of a tensor's element that is so far from the thread's first.
    pub address: &'a dyn Fn(usize, Coords) -> [Val<'k>; 2],
}

impl<'k> Epilogue<'_, 'k> {
    /// Each run is some neighbouring columns: their place, and as f32 their product and then any twin's.
    pub fn store(&self, runs: &[(Coords, Vec<Val<'k>>)]) {
        let (params, class) = (self.params, self.params.class);
        // A bias is the same for every row, and is loaded once.
        let mut loaded = BTreeMap::new();
        let mut input = |tensor: usize, offset: Coords, len: u32| {
            let strides = &class.operands[tensor].strides;
            let moves = self
                .axes
                .map(|axes| u32::from(axes.iter().any(|&axis| strides[axis] != Stride::Zero)));
            let offset = [offset[0] * moves[0], offset[1] * moves[1]];
            *loaded
                .entry((tensor, offset))
                .or_insert_with(|| self.load(tensor, offset, len.pow(moves[1])))
        };

        for batch in runs.chunks((LOADS_IN_FLIGHT / self.inputs.max(1)).max(1)) {
            let fetch = |(offset, sums): &(_, Vec<Val<'k>>)| {
                (0..self.inputs)
                    .map(|tensor| input(tensor, *offset, sums[0].ty().count()))
                    .collect()
            };
            let fetched: Vec<Vec<_>> = batch.iter().map(fetch).collect();
            for ((offset, sums), stored) in batch.iter().zip(fetched) {
                let (mut values, len) = (Evaluation::new(params), sums[0].ty().count());
                for (node, term) in class.formula.terms() {
                    match term {
                        Term::Product => values.set(node, sums[0]),
                        Term::TwinProduct => values.set(node, sums[1]),
                        _ => {}
                    }
                }
                let results = values.compute(class.formula.outputs(), |tensor| {
                    widen(stored[tensor], class.operands[tensor].dtype)
                });
                for (output, value) in class.outputs().zip(results) {
                    let run = narrow(value, class.operands[output].dtype).splat(len);
                    for (start, ty, [buffer, bytes]) in self.pieces(output, *offset, len) {
                        buffer.buffer_store(bytes, run.slice(start, ty.count()), ty.bytes());
                    }
                }
            }
        }
    }

    fn load(&self, tensor: usize, offset: Coords, len: u32) -> Val<'k> {
        let load = |(_, ty, [buffer, bytes]): (_, Type, [Val<'k>; 2])| {
            buffer.buffer_load(bytes, ty, ty.bytes())
        };
        self.params.k.concat(
            &self
                .pieces(tensor, offset, len)
                .map(load)
                .collect::<Vec<_>>(),
        )
    }

    /// Where each vector starts in a run, its type and its address.
    fn pieces(
        &self,
        tensor: usize,
        at: Coords,
        len: u32,
    ) -> impl Iterator<Item = (u32, Type, [Val<'k>; 2])> {
        let operand = &self.params.class.operands[tensor];
        let ty = Type::Data(storage_type(operand.dtype), operand.width().min(len));
        let starts = (0..len).step_by(ty.count() as usize);
        starts.map(move |start| (start, ty, (self.address)(tensor, [at[0], at[1] + start])))
    }
}
