//! Running sums along rows.

use std::ops::Range;

use rocke_arch::{Arch, Scalar};
use rocke_ir::{Axis, Val};

use super::parts::Parts;
use super::{collapse_rows, require_dtype, row_of, values, whole_vectors};
use crate::access::Chunk;
use crate::class::{Class, Design};
use crate::geometry::Geometry;
use crate::params::{ParamList, Params};
use crate::tile::{reduce_vector, scan_workgroup};
use crate::{Dispatch, Formula, Machine, Operator, ProblemError, ReduceOp, Spec, View};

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

impl Operator for Cumsum {
    fn dispatch_as(&self, machine: Machine, general: bool) -> Result<Dispatch, ProblemError> {
        require_dtype("the input", &self.input, View::DTYPES)?;
        require_dtype("the output", &self.output, View::DTYPES)?;
        let [inputs, outputs] = [&self.input, &self.output].map(std::slice::from_ref);
        let mut geometry = Geometry::of_views(self.shape.clone(), inputs, outputs, 0, general)?;
        let axis = collapse_rows(&mut geometry)?;
        if self.shape.contains(&0) {
            return Ok(Dispatch::default());
        }

        let (rows, length, width) = (
            geometry.extent(0..axis),
            geometry.sizes[axis],
            whole_vectors(&geometry),
        );
        let are_columns = geometry.tensors[0].view.strides[axis - 1] == 1 && rows >= length;
        let parts = Parts::of(&mut geometry, axis, width, u64::MAX, machine);
        let sharers = match length / u64::from(width) {
            _ if general || parts.is_some() => Some(256),
            vectors if vectors <= 8 || are_columns => None,
            ..=128 => Some(64),
            _ => Some(if rows < machine.compute_units.into() {
                1024
            } else {
                256
            }),
        };
        let workgroups = if sharers.is_some() {
            rows
        } else {
            rows.div_ceil(SOLITARY_THREADS.into())
        };
        let workgroups = workgroups * parts.map_or(1, |parts| geometry.sizes[parts.count]);
        let mut class = geometry.class(Formula::default(), 0..axis + 1, workgroups);
        geometry.classify_vectors(&mut class, axis..axis + 1, width);
        let launch = |role| {
            Spec::launch(
                machine.arch,
                class.clone(),
                Kernel {
                    axis,
                    width,
                    sharers,
                    role,
                },
                &geometry,
                workgroups,
            )
        };
        Ok(match parts {
            None => launch(Role::Whole).into(),
            Some(parts) => Dispatch {
                launches: vec![launch(Role::Total(parts)), launch(Role::Part(parts))],
                scratch_bytes: 4 * workgroups,
            },
        })
    }
}

const SOLITARY_THREADS: u32 = 64;

#[derive(Debug)]
struct Kernel {
    axis: usize,
    width: u32,
    /// The threads of a workgroup that has one row. Without them, each thread has a row of its own.
    sharers: Option<u32>,
    role: Role,
}

#[derive(Clone, Copy, Debug)]
enum Role {
    Whole,
    /// Leaves the sum of a part in scratch memory.
    Total(Parts),
    /// Runs through a part, from the totals of those before it.
    Part(Parts),
}

impl Design for Kernel {
    fn name(&self, class: &Class) -> String {
        let role = match self.role {
            Role::Whole => "",
            Role::Total(_) => "_total",
            Role::Part(_) => "_part",
        };
        format!("cumsum{role}_{}", class.operands[0].dtype)
    }

    fn threads(&self, _: Arch) -> u32 {
        self.sharers.unwrap_or(SOLITARY_THREADS)
    }

    fn sizes(&self, params: &mut ParamList<'_>) {
        params.extent(0..self.axis, 1, None);
        params.extent(self.axis..self.axis + 1, self.width, None);
        params.divisors(1..self.axis);
        if let Role::Total(parts) | Role::Part(parts) = self.role {
            parts.declare(params);
        }
    }

    fn build<'k>(&self, arch: Arch, params: &Params<'k>) {
        let (k, workgroup, threads) = (params.k, params.workgroup(), self.threads(arch));
        let (thread, zero) = (
            params.index(k.thread_id(Axis::X)),
            k.constant(Scalar::F32, -0.0),
        );
        let (Role::Total(parts) | Role::Part(parts)) = self.role else {
            let row = if self.sharers.is_some() {
                workgroup
            } else {
                workgroup * threads + thread
            };
            let points = thread.like(0)..params.size(self.axis);
            return k.when(row.lt(params.extent(0..self.axis)), || {
                self.scan(arch, params, row, points, zero)
            });
        };

        let ((row, part, points), total) = (parts.find(params), |at| {
            params.scratch().element(Scalar::F32, at)
        });
        // Each thread adds every so many terms, in a fixed order.
        let sum = |terms: Range<Val<'k>>, width: u32, term: &dyn Fn(Val<'k>) -> Val<'k>| {
            let add = |at, sum: &[Val<'k>]| vec![sum[0] + term(at)];
            let own = k.for_range(
                terms.start + thread * width,
                terms.end,
                threads * width,
                &[zero.splat(width)],
                add,
            );
            scan_workgroup(
                arch,
                reduce_vector(arch, ReduceOp::Sum, own[0]),
                zero,
                |a, b| a + b,
            )
            .total
        };
        k.when(row.lt(params.extent(0..self.axis)), || match self.role {
            Role::Total(_) => {
                let tensors = row_of(params, row, self.axis);
                let sum = sum(points, self.width, &|first| {
                    values(&tensors, Chunk::new(first, self.width))
                });
                k.when(thread.eq(0), || total(workgroup).store(sum));
            }
            _ => {
                let before = sum(workgroup - part..workgroup, 1, &|earlier| {
                    total(earlier).load(Scalar::F32)
                });
                self.scan(arch, params, row, points, before);
            }
        });
    }
}

impl Kernel {
    /// Stores the running sums of some `points` of a row, starting from the sum `before` them.
    fn scan<'k>(
        &self,
        arch: Arch,
        params: &Params<'k>,
        row: Val<'k>,
        points: Range<Val<'k>>,
        before: Val<'k>,
    ) {
        let (k, width, tensors, zero) = (
            params.k,
            self.width,
            row_of(params, row, self.axis),
            before.like(-0.0),
        );
        let member = self
            .sharers
            .map_or(row.like(0), |_| params.index(k.thread_id(Axis::X)));
        k.for_range(
            points.start,
            points.end,
            self.sharers.unwrap_or(1) * width,
            &[before],
            |start, carried| {
                // A thread past the end reads the last chunk again. Only other such threads come after it.
                let first = start + member * width;
                let chunk = Chunk::new(first.min(points.end - width), width);
                let values = values(&tensors, chunk);
                let running = (0..width).scan(zero, |sum, index| {
                    *sum = *sum + values.at(index);
                    Some(*sum)
                });
                let running = k.concat(&running.collect::<Vec<_>>());
                let (before, total) = self.sharers.map_or((zero, running.at(width - 1)), |_| {
                    let scan = scan_workgroup(arch, running.at(width - 1), zero, |a, b| a + b);
                    (scan.before, scan.total)
                });
                k.when(first.lt(points.end), || {
                    tensors.store(1, chunk, running + (carried[0] + before))
                });
                vec![carried[0] + total]
            },
        );
    }
}
