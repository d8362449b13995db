//! Running sums along rows.

use rocke_arch::{Arch, Scalar};
use rocke_ir::{Axis, Val};

use super::{collapse_rows, require_dtype, row_of, whole_vectors};
use crate::access::{Chunk, widen};
use crate::class::{Class, Design};
use crate::geometry::Geometry;
use crate::params::{ParamList, Params};
use crate::tile::scan_workgroup;
use crate::{Dispatch, Formula, Machine, Operator, ProblemError, Spec, View};

/// The sum, in f32, of each element and those before it along the last axis.
#[derive(Clone, Debug, PartialEq)]
pub struct Cumsum {
    /// The points.
    pub shape: Vec<u64>,
    /// One of [`View::DTYPES`].
    pub input: View,
    /// Likewise.
    pub output: View,
}

impl Cumsum {
    fn dispatch_as(&self, machine: Machine, general: bool) -> Result<Dispatch, ProblemError> {
        require_dtype("the input", &self.input, View::DTYPES)?;
        require_dtype("the output", &self.output, View::DTYPES)?;
        let [inputs, outputs] = [&self.input, &self.output].map(std::slice::from_ref);
        let mut geometry = Geometry::of_views(self.shape.clone(), inputs, outputs, 0, general)?;
        let axis = collapse_rows(&mut geometry)?;
        if self.shape.contains(&0) {
            return Ok(Dispatch::default());
        }

        let (rows, length, width) =
            (geometry.extent(0..axis), geometry.sizes[axis], whole_vectors(&geometry));
        let are_columns = geometry.tensors[0].view.strides[axis - 1] == 1 && rows >= length;
        let sharers = match length / u64::from(width) {
            _ if general => Some(256),
            vectors if vectors <= 8 || are_columns => None,
            ..=128 => Some(64),
            _ => Some(if rows < machine.compute_units.into() { 1024 } else { 256 }),
        };
        let workgroups = if sharers.is_some() { rows } else { rows.div_ceil(SOLITARY_THREADS.into()) };
        let mut class = geometry.class(Formula::default(), 0..axis + 1, workgroups);
        geometry.classify_vectors(&mut class, axis..axis + 1, width);
        let design = Kernel { axis, width, sharers };
        Ok(Spec::launch(machine.arch, class, design, &geometry, workgroups).into())
    }
}

impl Operator for Cumsum {
    fn dispatch(&self, machine: Machine) -> Result<Dispatch, ProblemError> {
        self.dispatch_as(machine, false)
    }

    fn dispatch_general(&self, machine: Machine) -> Result<Dispatch, ProblemError> {
        self.dispatch_as(machine, true)
    }
}

const SOLITARY_THREADS: u32 = 64;

#[derive(Debug)]
struct Kernel {
    axis: usize,
    width: u32,
    /// The threads of a workgroup that has one row. Without them, each thread has a row of its own.
    sharers: Option<u32>,
}

impl Design for Kernel {
    fn name(&self, class: &Class) -> String {
        format!("cumsum_{}", class.operands[0].dtype)
    }

    fn threads(&self, _: Arch) -> u32 {
        self.sharers.unwrap_or(SOLITARY_THREADS)
    }

    fn sizes(&self, params: &mut ParamList<'_>) {
        params.extent(0..self.axis, 1, None);
        params.extent(self.axis..self.axis + 1, self.width, None);
        params.divisors(1..self.axis);
    }

    fn build<'k>(&self, arch: Arch, params: &Params<'k>) {
        let (k, length, width) = (params.k, params.size(self.axis), self.width);
        let thread = params.index(k.thread_id(Axis::X));
        let (row, member) = match self.sharers {
            Some(_) => (params.workgroup(), thread),
            None => (params.workgroup() * SOLITARY_THREADS + thread, thread.like(0)),
        };
        let (tensors, zero) = (row_of(params, row, self.axis), k.constant(Scalar::F32, -0.0));
        let sweep = |start: Val<'k>, carried: &[Val<'k>]| {
            // A thread past the end reads the last chunk again. Only other such threads come after it.
            let first = start + member * width;
            let chunk = Chunk::new(first.min(length - width), width);
            let values = widen(tensors.load(0, chunk), params.class.operands[0].dtype).splat(width);
            let running = (0..width).scan(zero, |sum, index| {
                *sum = *sum + values.at(index);
                Some(*sum)
            });
            let running = k.concat(&running.collect::<Vec<_>>());
            let (before, total) = self.sharers.map_or((zero, running.at(width - 1)), |_| {
                let scan = scan_workgroup(arch, running.at(width - 1), zero, |a, b| a + b);
                (scan.before, scan.total)
            });
            k.when(first.lt(length), || tensors.store(1, chunk, running + (carried[0] + before)));
            vec![carried[0] + total]
        };
        k.when(row.lt(params.extent(0..self.axis)), || {
            k.for_range(0, length, self.sharers.unwrap_or(1) * width, &[zero], sweep);
        });
    }
}
