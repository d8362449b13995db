//! A row is scanned a round of vectors at a time, one for each thread:
//!
//! ```text
//! output = carry from the earlier rounds + scan over the earlier threads + scan within the vector
//! ```
//!
//! Split rows take two launches, as in "reduce, then scan": the totals of the splits come first,
//! and each split then starts from the sum of those before it.

use std::ops::Range;

use rocke_arch::{Arch, Scalar};
use rocke_ir::Val;
use rocke_tile::{Chunk, IndexSpace, ReduceOp, reduce_vector, scan_workgroup};

use crate::kernel::{Declare, KernelDef, Promise, Workgroup};
use crate::ops::row_split::{Args, Splits};
use crate::tensor::{SpaceKey, TensorId, Tensors};

/// The threads of a workgroup in which each has a row of its own.
const SERIAL_THREADS: u32 = 64;

/// The sum of nothing. With this sign, a sum of negative zeros stays one.
const IDENTITY: f32 = -0.0;

#[derive(Debug, Hash)]
pub(super) struct CumsumKernel {
    pub key: SpaceKey,
    pub input: TensorId,
    pub output: TensorId,
    pub axis: usize,
    pub vector_len: u32,
    /// One, or a whole workgroup.
    pub threads_per_row: u32,
    pub pass: Pass,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Pass {
    Whole,
    SplitTotals,
    SplitScan,
}

pub(super) struct Params<'k> {
    tensors: Tensors<'k>,
    rows: Val<'k>,
    length: Val<'k>,
    outer: IndexSpace<'k>,
    splits: Option<Splits<'k>>,
}

impl KernelDef for CumsumKernel {
    type Args = Args;
    type Params<'k> = Params<'k>;

    fn name(&self) -> String {
        let pass = match self.pass {
            Pass::Whole => "",
            Pass::SplitTotals => "_total",
            Pass::SplitScan => "_part",
        };
        format!("cumsum{pass}_{}", self.key[self.input].dtype)
    }

    fn threads(&self, _: Arch) -> u32 {
        self.threads_per_row * Self::rows_per_workgroup(self.threads_per_row)
    }

    fn index_type(&self) -> Scalar {
        self.key.index_type
    }

    fn declare<'k>(&self, declare: &mut Declare<'_, 'k, Args>) -> Params<'k> {
        Params {
            tensors: declare.tensors(&self.key),
            rows: declare.extent(0..self.axis, Promise::ANY),
            length: declare.axis_size(self.axis, Promise::multiple_of(self.vector_len)),
            outer: declare.index_space(0..self.axis),
            splits: (self.pass != Pass::Whole)
                .then(|| Splits::declare(declare, self.axis, self.vector_len)),
        }
    }

    fn build<'k>(&self, workgroup: Workgroup<'k>, params: &Params<'k>) {
        let k = workgroup.k;
        let number = workgroup.number_up_to_2m_in_i32();
        let thread = workgroup.index(workgroup.thread());
        let Some(splits) = params.splits else {
            let row = if self.threads_per_row > 1 {
                number
            } else {
                number * SERIAL_THREADS + thread
            };
            return k.when(row.lt(params.rows), || {
                let row = params.tensors.at(&params.outer, row);
                self.scan(
                    workgroup,
                    &row,
                    thread.like(0)..params.length,
                    k.constant(Scalar::F32, IDENTITY),
                );
            });
        };

        let split = splits.of(number);
        let total_of = |workgroup| splits.scratch.element(Scalar::F32, workgroup);
        k.when(split.row.lt(params.rows), || {
            let row = params.tensors.at(&params.outer, split.row);
            if self.pass == Pass::SplitTotals {
                let load = |first| {
                    row[self.input].load_f32(
                        &IndexSpace::along(self.axis),
                        Chunk::new(first, self.vector_len),
                    )
                };
                let total = self.sum(workgroup, split.points, self.vector_len, load);
                k.when(thread.eq(0), || total_of(number).store(total));
            } else {
                let earlier = self.sum(workgroup, number - split.index..number, 1, |other| {
                    total_of(other).load(Scalar::F32)
                });
                self.scan(workgroup, &row, split.points, earlier);
            }
        });
    }
}

impl CumsumKernel {
    pub fn rows_per_workgroup(threads_per_row: u32) -> u32 {
        if threads_per_row == 1 {
            SERIAL_THREADS
        } else {
            1
        }
    }

    /// The workgroup's sum of some `terms`, which `load` gives `len` at a time. The order is fixed.
    fn sum<'k>(
        &self,
        workgroup: Workgroup<'k>,
        terms: Range<Val<'k>>,
        len: u32,
        load: impl Fn(Val<'k>) -> Val<'k>,
    ) -> Val<'k> {
        let Workgroup { k, arch, .. } = workgroup;
        let identity = k.constant(Scalar::F32, IDENTITY);
        let first = terms.start + workgroup.index(workgroup.thread()) * len;
        let own = k.typed().for_range(
            first,
            terms.end,
            self.threads_per_row * len,
            identity.splat(len),
            |at, sum| sum + load(at),
        );
        scan_workgroup(
            arch,
            reduce_vector(arch, ReduceOp::Sum, own),
            identity,
            |a, b| a + b,
        )
        .total
    }

    /// Stores the running sums of some `points` of a row, given the sum of the `earlier` ones.
    fn scan<'k>(
        &self,
        workgroup: Workgroup<'k>,
        row: &Tensors<'k>,
        points: Range<Val<'k>>,
        earlier: Val<'k>,
    ) {
        let Workgroup { k, arch, .. } = workgroup;
        let len = self.vector_len;
        let along = IndexSpace::along(self.axis);
        let identity = earlier.like(IDENTITY);
        let is_shared = self.threads_per_row > 1;
        let rank = if is_shared {
            workgroup.index(workgroup.thread())
        } else {
            points.end.like(0)
        };

        k.typed().for_range(
            points.start,
            points.end,
            self.threads_per_row * len,
            earlier,
            |start, carry| {
                // A thread past the end reads the last vector again. Only other such threads come
                // after it.
                let first = start + rank * len;
                let chunk = Chunk::new(first.min(points.end - len), len);
                let values = row[self.input].load_f32(&along, chunk);
                let running = (0..len).scan(identity, |sum, index| {
                    *sum = *sum + values.at(index);
                    Some(*sum)
                });
                let running = k.concat(&Vec::from_iter(running));

                let own_total = running.at(len - 1);
                let threads =
                    is_shared.then(|| scan_workgroup(arch, own_total, identity, |a, b| a + b));
                let before = threads.map_or(identity, |scan| scan.before);
                k.when(first.lt(points.end), || {
                    row[self.output].store(&along, chunk, running + (carry + before))
                });
                carry + threads.map_or(own_total, |scan| scan.total)
            },
        );
    }
}
