//! An epilogue: a formula that is applied to accumulators on their way out of registers.
//!
//! ```text
//! outputs = formula(product, inputs)          as in gelu(A B + bias)
//! ```

use std::collections::BTreeMap;

use rocke_arch::Scalar;
use rocke_ir::{Type, Val};
use rocke_tile::{
    Address, COLUMNS, Coords, Layout, Position, ROWS, RegisterTile, narrow, storage_type, widen,
};

use super::{BoundFormula, TensorId, Tensors};
use crate::formula::{Evaluation, Term};

/// A store may alias anything, so no load moves above one. Loads therefore run ahead of the
/// stores, at first by this many.
const LOADS_IN_FLIGHT: usize = 8;

/// The vectors of the inputs that have been loaded, by their offsets.
pub(crate) type Loaded<'k> = BTreeMap<(TensorId, Coords), Val<'k>>;

pub(crate) struct Epilogue<'a, 'k> {
    pub work: &'a BoundFormula,
    pub tensors: &'a Tensors<'k>,
    /// The axes behind the rows, and those behind the columns.
    pub axes: [&'a [usize]; 2],
    /// Where a tensor's element is, given its offset from the thread's first.
    pub address: &'a dyn Fn(TensorId, Coords) -> Address<'k>,
}

/// Some neighbouring columns of the result, as f32.
#[derive(Clone, Copy)]
pub(crate) struct Products<'k> {
    /// From the thread's first element.
    pub offset: Coords,
    pub first: Val<'k>,
    /// Only a gated GEMM has one.
    pub second: Option<Val<'k>>,
}

impl<'k> Products<'k> {
    /// All that a thread has of a product, and of a gated GEMM's second.
    pub fn of(tiles: &[RegisterTile<'k>]) -> Vec<Products<'k>> {
        let seconds = tiles.get(1).map(RegisterTile::vectors);
        let products = |(index, (at, first)): (usize, (Position<'k>, Val<'k>))| Products {
            offset: at.offset,
            first: first.to(Scalar::F32),
            second: seconds
                .as_ref()
                .map(|seconds| seconds[index].1.to(Scalar::F32)),
        };
        tiles[0]
            .vectors()
            .into_iter()
            .enumerate()
            .map(products)
            .collect()
    }

    fn len(&self) -> u32 {
        self.first.ty().count()
    }
}

impl<'k> Epilogue<'_, 'k> {
    pub fn store(&self, products: &[Products<'k>]) {
        self.store_in_batches(products, LOADS_IN_FLIGHT);
    }

    /// The same, with the inputs loaded `in_flight` at a time.
    pub fn store_in_batches(&self, products: &[Products<'k>], in_flight: usize) {
        self.store_after(Loaded::default(), products, in_flight);
    }

    /// Starts the loads of every input, for vectors of `len` at these `offsets`.
    pub fn load_early(&self, offsets: impl Iterator<Item = Coords>, len: u32) -> Loaded<'k> {
        let mut loaded = Loaded::default();
        for offset in offsets {
            for &id in &self.work.inputs {
                self.input(&mut loaded, id, offset, len);
            }
        }
        loaded
    }

    /// Stores them, with some of the inputs already `loaded`.
    pub fn store_after(&self, loaded: Loaded<'k>, products: &[Products<'k>], in_flight: usize) {
        self.compute(products, in_flight, loaded, |output, offset, vector| {
            let id = self.work.outputs[output];
            let len = vector.ty().count();
            let ty = self.access_type(id, len);
            for start in (0..len).step_by(ty.count() as usize) {
                let [buffer, bytes] = self.address(id, offset, start);
                buffer.buffer_store(bytes, vector.slice(start, ty.count()), ty.bytes());
            }
        });
    }

    /// Gives `write` each output's position among the outputs, and each of its vectors with its
    /// offset. The loads of the inputs start `in_flight` ahead.
    pub fn compute(
        &self,
        products: &[Products<'k>],
        in_flight: usize,
        mut loaded: Loaded<'k>,
        mut write: impl FnMut(usize, Coords, Val<'k>),
    ) {
        let mut products = products.to_vec();
        let inputs = self.work.inputs.iter();
        if inputs
            .filter(|&&id| self.varies(id) == [false, true])
            .count()
            > 1
        {
            // Going down each column in turn, as a batch norm needs, frees its inputs at once.
            products.sort_by_key(|it| it.offset[COLUMNS]);
        }

        let mut allowed = loaded.len() + in_flight;
        // For each vector whose loads have started: its inputs, and how many of those were new.
        let mut started = Vec::<(Vec<Val<'k>>, usize)>::new();
        for (index, vector) in products.iter().enumerate() {
            while let Some(next) = products.get(started.len())
                && (started.len() == index || loaded.len() < allowed)
            {
                let before = loaded.len();
                let stored = self.start_loads(next, &mut loaded);
                started.push((stored, loaded.len() - before));
            }
            let (stored, new) = &started[index];
            self.finish(vector, stored, &mut write);
            // Its accumulators are free too, and make room for one more load.
            allowed += new + 1;
        }
    }

    /// The inputs of one vector.
    fn start_loads(&self, at: &Products<'k>, loaded: &mut Loaded<'k>) -> Vec<Val<'k>> {
        let input = |&id: &TensorId| self.input(loaded, id, at.offset, at.len());
        self.work.inputs.iter().map(input).collect()
    }

    /// Whether a tensor changes down the rows, and across the columns.
    fn varies(&self, id: TensorId) -> [bool; 2] {
        self.axes
            .map(|axes| !self.tensors[id].is_broadcast(axes.iter().copied()))
    }

    /// Starts the loads of the inputs that are vectors, such as a bias, for a product in this
    /// `layout`. It stops short of taking more than `registers`.
    pub fn load_vectors(&self, layout: &Layout, registers: usize) -> Loaded<'k> {
        let mut loaded = Loaded::default();
        let vectors = self
            .work
            .inputs
            .iter()
            .filter(|&&id| self.varies(id) != [true; 2]);
        for &id in vectors {
            for offset in layout.vector_offsets() {
                if loaded
                    .values()
                    .map(|vector| vector.ty().bytes().div_ceil(4) as usize)
                    .sum::<usize>()
                    < registers
                {
                    self.input(&mut loaded, id, offset, layout.vector_len());
                }
            }
        }
        loaded
    }

    /// An input's elements for a vector of the product. A bias is the same for every row, and is
    /// loaded once.
    fn input(&self, loaded: &mut Loaded<'k>, id: TensorId, offset: Coords, len: u32) -> Val<'k> {
        let varies = self.varies(id);
        let offset = [ROWS, COLUMNS].map(|axis| if varies[axis] { offset[axis] } else { 0 });
        let len = if varies[COLUMNS] { len } else { 1 };
        *loaded
            .entry((id, offset))
            .or_insert_with(|| self.load(id, offset, len))
    }

    /// Computes and writes one vector, given its inputs as they are stored.
    fn finish(
        &self,
        products: &Products<'k>,
        stored: &[Val<'k>],
        write: &mut impl FnMut(usize, Coords, Val<'k>),
    ) {
        let BoundFormula {
            formula,
            inputs,
            outputs,
        } = self.work;
        let mut evaluation =
            Evaluation::new(products.first.builder(), formula, &self.tensors.scalars);
        for (node, term) in formula.terms() {
            match (term, products.second) {
                (Term::Product, _) => evaluation.set(node, products.first),
                (Term::SecondProduct, Some(second)) => evaluation.set(node, second),
                _ => {}
            }
        }
        let results =
            evaluation.outputs(|input| widen(stored[input], self.tensors[inputs[input]].dtype));
        for (output, (&id, result)) in outputs.iter().zip(results).enumerate() {
            let vector = narrow(result, self.tensors[id].dtype).splat(products.len());
            write(output, products.offset, vector);
        }
    }

    fn load(&self, id: TensorId, offset: Coords, len: u32) -> Val<'k> {
        let ty = self.access_type(id, len);
        let load = |start| {
            let [buffer, bytes] = self.address(id, offset, start);
            buffer.buffer_load(bytes, ty, ty.bytes())
        };
        let pieces: Vec<_> = (0..len).step_by(ty.count() as usize).map(load).collect();
        pieces[0].builder().concat(&pieces)
    }

    /// What one access to a vector of `len` moves.
    fn access_type(&self, id: TensorId, len: u32) -> Type {
        let tensor = &self.tensors[id];
        Type::Data(storage_type(tensor.dtype), tensor.width().min(len))
    }

    fn address(&self, id: TensorId, [row, column]: Coords, further: u32) -> Address<'k> {
        (self.address)(id, [row, column + further])
    }
}
