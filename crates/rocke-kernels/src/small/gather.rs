//! Copies elements or rows that indices pick: `gather`, `index_select` and `embedding`.

use rocke_arch::{Arch, IndexKind, Scalar};
use rocke_ir::{Axis, Type};

use super::{require_dtype, whole_vectors};
use crate::access::{Chunk, Tensors, storage_type};
use crate::class::{Class, Design};
use crate::geometry::Geometry;
use crate::params::{ParamList, Params};
use crate::{Dispatch, Formula, Machine, Operator, ProblemError, Spec, View, report_bad_index};

const THREADS: u32 = 256;
const SOURCE: usize = 0;
const INDICES: usize = 1;
const OUTPUT: usize = 2;

/// `output[p] = source[indices[p], p]` at every point `p` of a shape. Its inputs are the source and the indices.
///
/// An index outside `0..choices` gives zero, and is reported at the next wait.
#[derive(Clone, Debug, PartialEq)]
pub struct Gather {
    /// The points.
    pub shape: Vec<u64>,
    /// How many values an index can have.
    pub choices: u64,
    /// Of any type, with a stride for the index and then one for each axis of the shape.
    pub source: View,
    /// i32 or i64. A zero stride picks whole rows.
    pub indices: View,
    /// Of the source's type.
    pub output: View,
}

impl Operator for Gather {
    fn dispatch_as(&self, machine: Machine, general: bool) -> Result<Dispatch, ProblemError> {
        require_dtype("an index", &self.indices, &[Scalar::I32, Scalar::I64])?;
        require_dtype("the output", &self.output, &[self.source.dtype])?;
        // The choices are axis 0, along which only the source moves.
        let fixed = |view: &View| View {
            strides: [&[0], &view.strides[..]].concat(),
            ..view.clone()
        };
        let (sizes, inputs) = (
            [&[self.choices], &self.shape[..]].concat(),
            [self.source.clone(), fixed(&self.indices)],
        );
        let mut geometry = Geometry::of_views(sizes, &inputs, &[fixed(&self.output)], 1, general)?;
        let axes = geometry.collapse(1..geometry.sizes.len());
        let picks_rows = geometry.tensors[INDICES].view.strides[axes.end - 1] == 0;
        let design = Kernel {
            rank: axes.end,
            width: if picks_rows {
                whole_vectors(&geometry)
            } else {
                1
            },
        };

        let workgroups = geometry
            .extent(axes.clone())
            .div_ceil((THREADS * design.width).into());
        if workgroups == 0 {
            return Ok(Dispatch::default());
        }
        let mut class = geometry.class(Formula::default(), axes.clone(), workgroups);
        geometry.classify_vectors(&mut class, axes, design.width);
        Ok(Spec::launch(machine.arch, class, design, &geometry, workgroups).into())
    }
}

#[derive(Debug)]
struct Kernel {
    rank: usize,
    width: u32,
}

impl Design for Kernel {
    fn name(&self, class: &Class) -> String {
        format!("gather_{}", class.operands[SOURCE].dtype)
    }

    fn threads(&self, _: Arch) -> u32 {
        THREADS
    }

    fn sizes(&self, params: &mut ParamList<'_>) {
        params.extent(0..1, 1, None);
        params.extent(1..self.rank, self.width, None);
        params.extent(self.rank - 1..self.rank, self.width, None);
        params.divisors(2..self.rank);
        params.bad_index_word();
    }

    fn build(&self, _: Arch, params: &Params<'_>) {
        let first =
            (params.workgroup() * THREADS + params.index(params.k.thread_id(Axis::X))) * self.width;
        params.k.when(first.lt(params.extent(1..self.rank)), || {
            let origins = [SOURCE, INDICES, OUTPUT]
                .map(|tensor| params.tensor(tensor))
                .to_vec();
            let mut tensors = Tensors {
                params,
                origins,
                phases: Vec::new(),
                axes: 1..self.rank,
                chunks_wrap: false,
            };
            let index = tensors.load(INDICES, Chunk::new(first, 1)).to(Scalar::I64);
            let is_valid = index.ult(params.size(0).to(Scalar::I64));
            report_bad_index(
                params.bad_index_word(),
                !is_valid,
                IndexKind::Element,
                index,
            );

            let picked = index.to(params.class.index_type()) * params.stride(SOURCE, 0);
            tensors.origins[SOURCE] = params.advance(SOURCE, params.tensor(SOURCE), picked);
            let chunk = Chunk::new(first, self.width);
            let ty = Type::Data(
                storage_type(params.class.operands[SOURCE].dtype),
                self.width,
            );
            let load = || vec![tensors.load(SOURCE, chunk).splat(self.width)];
            tensors.store(
                OUTPUT,
                chunk,
                params
                    .k
                    .branch(is_valid, load, || vec![params.k.bits(ty, 0)])[0],
            );
        });
    }
}
