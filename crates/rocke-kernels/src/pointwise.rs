//! Pointwise chains with broadcasting: one vector of neighbouring points for each thread.

use rocke_arch::Arch;
use rocke_ir::Axis;

use crate::access::{Chunk, Tensors, widen};
use crate::class::{Class, Design};
use crate::evaluate::Evaluation;
use crate::geometry::Geometry;
use crate::params::{ParamList, Params};
use crate::spec::Spec;
use crate::{Dispatch, Formula, Machine, transpose};

const THREADS: u32 = 256;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Pointwise {
    rank: usize,
    width: u32,
    /// Whether the last axis may not be a whole number of vectors.
    chunks_wrap: bool,
    /// Whether the whole shape may not be.
    has_tail: bool,
}

pub(crate) fn dispatch(mut geometry: Geometry, formula: Formula, machine: Machine) -> Dispatch {
    let axes = geometry.collapse(0..geometry.sizes.len());
    if let Some(axis) = transpose::crossing_axis(&geometry) {
        return transpose::dispatch(geometry, formula, axis, machine);
    }
    let (rank, width, points) = (
        axes.end,
        geometry.vector_width(),
        geometry.extent(axes.clone()),
    );
    let is_ragged = |size: u64| !size.is_multiple_of(width.into());
    let design = Pointwise {
        rank,
        width,
        chunks_wrap: rank > 1 && is_ragged(geometry.sizes[rank - 1]),
        has_tail: is_ragged(points),
    };

    let workgroups = points.div_ceil((THREADS * width).into());
    let mut class = geometry.class(formula, axes.clone(), workgroups);
    geometry.classify_vectors(&mut class, axes, width);
    Spec::launch(machine.arch, class, design, &geometry, workgroups).into()
}

impl Design for Pointwise {
    fn name(&self, class: &Class) -> String {
        format!("pointwise_{}", class.operands[class.inputs].dtype)
    }

    fn threads(&self, _: Arch) -> u32 {
        THREADS
    }

    fn sizes(&self, params: &mut ParamList<'_>) {
        params.extent(
            0..self.rank,
            if self.has_tail { 1 } else { self.width },
            None,
        );
        params.extent(
            self.rank - 1..self.rank,
            if self.chunks_wrap { 1 } else { self.width },
            None,
        );
        params.divisors(1..self.rank);
    }

    fn build(&self, _: Arch, params: &Params<'_>) {
        let (k, class) = (params.k, params.class);
        let origins = (0..class.operands.len())
            .map(|tensor| params.tensor(tensor))
            .collect();
        let tensors = Tensors {
            params,
            origins,
            phases: Vec::new(),
            axes: 0..self.rank,
            chunks_wrap: self.chunks_wrap,
        };
        let compute = |chunk| {
            let inputs: Vec<_> = (0..class.inputs)
                .map(|input| tensors.load(input, chunk))
                .collect();
            let input = |index: usize| widen(inputs[index], class.operands[index].dtype);
            let results = Evaluation::new(params).compute(class.formula.outputs(), input);
            class
                .outputs()
                .zip(results)
                .for_each(|(output, value)| tensors.store(output, chunk, value));
        };

        let points = params.extent(0..self.rank);
        let thread = params.workgroup() * THREADS + params.index(k.thread_id(Axis::X));
        let first = thread * self.width;
        k.when((first + self.width).le(points), || {
            compute(Chunk::new(first, self.width))
        });
        if self.has_tail {
            k.when(thread.lt(points.urem(self.width)), || {
                compute(Chunk::new(points - 1 - thread, 1))
            });
        }
    }
}
