//! The pointwise kernel. The points are numbered in order, and each thread takes one vector of
//! them:
//!
//! ```text
//! points   │ 0 1 2 3 │ 4 5 6 7 │ 8 9 │
//! thread   │    0    │    1    │ 1 0 │      the first threads also take a point each of the tail
//! ```

use rocke_arch::{Arch, Scalar};
use rocke_ir::Val;
use rocke_tile::{Chunk, IndexSpace, widen};

use crate::formula::Evaluation;
use crate::kernel::{Declare, KernelDef, Promise, Workgroup};
use crate::operator::Dispatcher;
use crate::tensor::{BoundFormula, Space, SpaceKey, Tensors};

#[derive(Debug, Hash)]
struct PointwiseKernel {
    key: SpaceKey,
    work: BoundFormula,
    rank: usize,
    threads: u32,
    vector_len: u32,
    /// Whether the last axis may not be a whole number of vectors.
    chunks_wrap: bool,
    /// Whether all the points may not be.
    has_tail: bool,
}

struct Params<'k> {
    tensors: Tensors<'k>,
    points: Val<'k>,
    space: IndexSpace<'k>,
}

pub(super) fn launch(
    space: &Space,
    work: BoundFormula,
    vector_len: u32,
    threads: u32,
    out: &mut Dispatcher,
) {
    let rank = space.rank();
    let points = space.extent(0..rank);
    let workgroups = points.value().div_ceil((threads * vector_len).into());
    let kernel = PointwiseKernel {
        key: space
            .key(0..rank, workgroups)
            .with_vectors(space, 0..rank, vector_len),
        work,
        rank,
        threads,
        vector_len,
        chunks_wrap: rank > 1 && !space.sizes[rank - 1].is_multiple_of(vector_len),
        has_tail: !points.is_multiple_of(vector_len),
    };
    out.launch(kernel, space, workgroups);
}

impl KernelDef for PointwiseKernel {
    type Args = Space;
    type Params<'k> = Params<'k>;

    fn name(&self) -> String {
        format!("pointwise_{}", self.key[self.work.outputs[0]].dtype)
    }

    fn threads(&self, _: Arch) -> u32 {
        self.threads
    }

    fn index_type(&self) -> Scalar {
        self.key.index_type
    }

    fn declare<'k>(&self, declare: &mut Declare<'_, 'k, Space>) -> Params<'k> {
        let whole_unless =
            |is_ragged| Promise::multiple_of(if is_ragged { 1 } else { self.vector_len });
        let tensors = declare.tensors(&self.key);
        let points = declare.extent(0..self.rank, whole_unless(self.has_tail));
        // Declared for its promise, which a later declaration of this size keeps.
        declare.axis_size(self.rank - 1, whole_unless(self.chunks_wrap));
        let space = IndexSpace {
            chunks_wrap: self.chunks_wrap,
            ..declare.index_space(0..self.rank)
        };
        Params {
            tensors,
            points,
            space,
        }
    }

    fn build<'k>(&self, workgroup: Workgroup<'k>, params: &Params<'k>) {
        let k = workgroup.k;
        let Params {
            tensors,
            points,
            space,
        } = params;
        let BoundFormula {
            formula,
            inputs,
            outputs,
        } = &self.work;
        let compute = |chunk| {
            let stored: Vec<_> = inputs
                .iter()
                .map(|&id| tensors[id].load(space, chunk))
                .collect();
            let input = |index: usize| widen(stored[index], tensors[inputs[index]].dtype);
            let results = Evaluation::new(k, formula, &tensors.scalars).outputs(input);
            for (&id, result) in outputs.iter().zip(results) {
                tensors[id].store(space, chunk, result);
            }
        };

        let thread =
            workgroup.number_up_to_2m_in_i32() * self.threads + workgroup.index(workgroup.thread());
        let first = thread * self.vector_len;
        k.when((first + self.vector_len).le(*points), || {
            compute(Chunk::new(first, self.vector_len))
        });
        if self.has_tail {
            k.when(thread.lt(points.urem(self.vector_len)), || {
                compute(Chunk::new(*points - 1 - thread, 1))
            });
        }
    }
}
