//! One thread's points of one row, and where it finds them: in registers, in LDS or in device
//! memory.
//!
//! ```text
//! │ head │ body: whole vectors, dealt to the threads in turn │ tail │
//!          ▲ aligned in the leader's memory
//! ```
//!
//! Each point of the head and the tail has a thread to itself.

use rocke_arch::{Caps, Resources};
use rocke_ir::{Opcode, Ordering, Type, Val};
use rocke_tile::{Chunk, pin_schedule, widen};

use super::cache::RowCache;
use super::kernel::{Edges, LINE_VECTORS, Params, ReductionKernel, Residence, Shape};
use super::runs::Runs;
use super::staging::Staging;
use crate::formula::{Evaluation, Node};
use crate::kernel::Workgroup;
use crate::tensor::{TensorId, Tensors, VectorPhase};

pub(super) struct Row<'a, 'k> {
    pub kernel: &'a ReductionKernel,
    pub params: &'a Params<'k>,
    pub workgroup: Workgroup<'k>,
    /// Seen from the start of the row.
    pub tensors: Tensors<'k>,
    /// The thread's number among those of its workgroup that share the row.
    pub local_rank: Val<'k>,
    /// Its number among those of all workgroups.
    pub rank: Val<'k>,
    /// Which row it is. Threads that have none work on the last row, and store nothing.
    pub number: Val<'k>,
    pub exists: Val<'k>,
    /// The vectors that stay in registers.
    pub resident: Vec<Vector<'a, 'k>>,
    cache: Option<RowCache<'a, 'k>>,
    runs: Option<Runs<'k>>,
    length: Val<'k>,
    /// The points before the body.
    head: Val<'k>,
    /// The points in the body.
    body: Val<'k>,
    /// Among how many workgroups the row is split, if it is.
    splits: Option<Val<'k>>,
    /// The results of the earlier stages' reductions.
    reduced: Evaluation<'a, 'k>,
}

/// A chunk of the row, and what has been computed for it.
pub(super) struct Vector<'a, 'k> {
    /// Where there is no such chunk, another one stands in.
    pub chunk: Chunk<'k>,
    pub exists: Option<Val<'k>>,
    pub evaluation: Evaluation<'a, 'k>,
    /// Each input as it is in memory, and its type.
    inputs: Vec<(Val<'k>, rocke_arch::Scalar)>,
}

impl<'k> Vector<'_, 'k> {
    pub fn compute(&mut self, roots: &[Node]) -> Vec<Val<'k>> {
        self.evaluation.compute(roots, |input| {
            widen(self.inputs[input].0, self.inputs[input].1)
        })
    }
}

impl<'a, 'k> Row<'a, 'k> {
    /// Starts on a row, or on one `part` of it, and loads all that will stay in registers or LDS.
    pub fn new(
        kernel: &'a ReductionKernel,
        params: &'a Params<'k>,
        workgroup: Workgroup<'k>,
        first_row: Val<'k>,
        part: Val<'k>,
        splits: Option<Val<'k>>,
        staging: Option<&Staging<'k>>,
    ) -> Self {
        let k = workgroup.k;
        let threads = kernel.shape.threads;
        let own_row = first_row + workgroup.index(threads.row(workgroup.thread()));
        let local_rank = workgroup.index(threads.rank(workgroup.thread()));
        let (number, exists) = match threads.rows {
            1 => (own_row, k.constant(Type::BOOL, 1)),
            _ => (own_row.min(params.rows - 1), own_row.lt(params.rows)),
        };

        let start = |id: TensorId| params.tensors[id].offset_of(&params.outer, number);
        let shifted = || {
            kernel
                .work
                .inputs
                .iter()
                .copied()
                .filter(|&id| kernel.key[id].phase == VectorPhase::Shifted)
        };
        let whole_vectors = -i64::from(kernel.shape.vector_len);
        let length = params
            .whole_row
            .map_or(params.length, |row| row.chunk_len(number, params.length));
        let runs = params.runs.map(|runs| match kernel.shape.edges {
            Edges::HeadAndTail { leader, .. } => runs.aligned_in(
                &params.tensors[leader],
                start(leader),
                kernel.shape.axes.start,
            ),
            _ => runs,
        });
        let (head, body) = match (runs, kernel.shape.edges) {
            (Some(runs), _) => (length.like(0), runs.body),
            (_, Edges::None) => (length.like(0), length),
            (_, Edges::Tail) => (length.like(0), length & whole_vectors),
            (_, Edges::HeadAndTail { leader, aligned_to }) => {
                // A shifted load reads on past its vector, which must not take it past the row.
                let overrun = if shifted().next().is_some() {
                    kernel.shape.vector_len
                } else {
                    0
                };
                let head = -start(leader) & (aligned_to - 1);
                (head, (length - head - overrun) & whole_vectors)
            }
        };
        let mut tensors = params.tensors.at(&params.outer, number);
        shifted().for_each(|id| tensors[id].misalignment = Some(start(id) + head));
        if let Some(staging) = staging {
            staging.redirect(&mut tensors, number, kernel.shape.vector_len);
        }

        let mut row = Row {
            kernel,
            params,
            workgroup,
            cache: kernel
                .shape
                .cache()
                .map(|shape| RowCache::new(k, shape, &tensors)),
            tensors,
            local_rank,
            rank: part * threads.per_row + local_rank,
            number,
            exists,
            resident: Vec::new(),
            runs,
            length,
            head,
            body,
            splits,
            reduced: Evaluation::new(k, &kernel.work.formula, &params.tensors.scalars),
        };
        row.load_resident();
        if row.has_room_for_its_loads() {
            // LLVM would save registers by waiting for one load before it starts the next.
            pin_schedule(k);
        }
        if kernel.shape.cluster() > 1 {
            row.narrow_to_segment(part);
        }
        row.fill_cache();
        row
    }

    /// Whether a thread's registers hold all its inputs at once, beside one f32 for each point.
    fn has_room_for_its_loads(&self) -> bool {
        const OTHER_REGISTERS: u32 = 24;
        let bytes = |vector: &Vector<'_, '_>| {
            let inputs = vector.inputs.iter().map(|(stored, _)| stored.ty().bytes());
            inputs.sum::<u32>() + 4 * vector.chunk.len
        };
        let resources = Resources {
            vgprs: self.resident.iter().map(bytes).sum::<u32>() / 4 + OTHER_REGISTERS,
            sgprs: 1,
            lds_bytes: 0,
            threads: self.kernel.shape.threads.total(),
        };
        let occupancy = self.workgroup.arch.occupancy(&resources);
        !self.resident.is_empty() && occupancy.waves_per_simd >= 2
    }

    fn load_resident(&mut self) {
        let Shape {
            threads,
            vector_len: len,
            edges,
            ..
        } = self.kernel.shape;
        if let Residence::Registers { vectors, guarded } = self.kernel.shape.residence {
            for step in 0..vectors {
                let first = (self.rank + step * threads.per_row) * len;
                let exists = (step + guarded >= vectors).then(|| first.lt(self.body));
                let chunk = match exists {
                    Some(_) => Chunk::new(first.min(self.body - len), len),
                    // Elsewhere so large an offset would take a 64-bit addition for each tensor.
                    None if self.workgroup.arch.has(Caps::FAR_OFFSETS) => Chunk {
                        base: self.rank * len,
                        ahead: step * threads.per_row * len,
                        len,
                    },
                    None => Chunk::new(first, len),
                };
                self.resident.push(Vector {
                    exists,
                    ..self.load(self.locate(chunk), None)
                });
            }
        }
        if let Some((runs, rounds)) = self.runs.zip(self.kernel.shape.edge_rounds) {
            let workgroups = self
                .splits
                .unwrap_or(self.body.like(self.kernel.shape.cluster()));
            for round in 0..rounds {
                let number = self.rank + workgroups * (round * threads.per_row);
                let point = runs.in_edges(number.min(runs.edges - 1));
                self.resident.push(Vector {
                    exists: Some(number.lt(runs.edges)),
                    ..self.load(Chunk::new(point, 1), None)
                });
            }
        } else if edges != Edges::None {
            let point = self
                .rank
                .lt(self.head)
                .select(self.rank, self.body + self.rank);
            let exists = Some(point.lt(self.length));
            self.resident.push(Vector {
                exists,
                ..self.load(Chunk::new(point.min(self.length - 1), 1), None)
            });
        }
    }

    /// The row's points for a `chunk` of the body.
    fn locate(&self, chunk: Chunk<'k>) -> Chunk<'k> {
        let chunk = chunk.after(self.head);
        self.runs.map_or(chunk, |runs| runs.in_body(chunk))
    }

    /// From here on, the body is only this workgroup's segment of it.
    fn narrow_to_segment(&mut self, part: Val<'k>) {
        let line = LINE_VECTORS * self.kernel.shape.vector_len;
        let lines = self.kernel.shape.cluster() * line;
        let segment = (self.length + (lines - 1)).udiv(lines) * line;
        self.head = self.head + part * segment;
        self.body = (self.body - part * segment).min(segment);
    }

    fn fill_cache(&self) {
        let Some(cache) = &self.cache else { return };
        let k = self.workgroup.k;
        self.sweep(0, cache.end(self.body), &[], |chunks, _| {
            let locate = |chunk| self.locate(chunk);
            cache.fill(&self.tensors, &self.params.inner, locate, chunks);
            Vec::new()
        });
        if cache.shape.cluster > 1 {
            // Only once the others have started is their LDS there to write to.
            k.effect(
                Opcode::ClusterBarrier,
                &[cache.shape.cluster.into(), Ordering::Relaxed as u64],
                &[],
            );
        }
        if cache.shape.is_copied {
            k.async_commit();
            k.async_wait(0);
        }
    }

    /// Notes a reduction's result.
    pub fn learn(&mut self, node: Node, result: Val<'k>) {
        self.reduced.set(node, result);
        self.resident
            .iter_mut()
            .for_each(|vector| vector.evaluation.set(node, result));
    }

    /// Loads every input's chunk, from the cache if it is `cached` there. What nothing reads is
    /// dropped later.
    pub fn load(&self, chunk: Chunk<'k>, cached: Option<Chunk<'k>>) -> Vector<'a, 'k> {
        let load = |&id: &TensorId| {
            let tensor = &self.tensors[id];
            let hit = self
                .cache
                .as_ref()
                .zip(cached)
                .and_then(|(cache, cached)| cache.load(id, cached));
            (
                hit.unwrap_or_else(|| tensor.load(&self.params.inner, chunk)),
                tensor.dtype,
            )
        };
        let inputs = self.kernel.work.inputs.iter().map(load).collect();
        Vector {
            chunk,
            exists: None,
            inputs,
            evaluation: self.reduced.clone(),
        }
    }

    /// Folds `visit` over the vectors that are not in registers, if the row has such.
    pub fn stream(
        &self,
        carried: &[Val<'k>],
        visit: impl Fn(Vector<'a, 'k>, &[Val<'k>]) -> Vec<Val<'k>>,
    ) -> Option<Vec<Val<'k>>> {
        let span = |from, end, is_cached: bool, carried: &[Val<'k>]| {
            self.sweep(from, end, carried, |chunks, carried| {
                // No load moves above a store, so all of a batch's come first.
                let load =
                    |&chunk: &Chunk<'k>| self.load(self.locate(chunk), is_cached.then_some(chunk));
                let batch: Vec<_> = chunks.iter().map(load).collect();
                pin_schedule(self.workgroup.k);
                batch
                    .into_iter()
                    .fold(carried.to_vec(), |carried, vector| visit(vector, &carried))
            })
        };
        let Residence::Streamed { .. } = self.kernel.shape.residence else {
            return None;
        };
        let Some(cache) = &self.cache else {
            return Some(span(0, self.body, false, carried));
        };
        let carried = span(0, cache.end(self.body), true, carried);
        Some(if cache.shape.overflows {
            span(cache.shape.points, self.body, false, &carried)
        } else {
            carried
        })
    }

    /// Loops over this thread's vectors in `from..end` of the body: in unrolled batches while there
    /// are enough, and then one by one.
    fn sweep(
        &self,
        from: u32,
        end: Val<'k>,
        carried: &[Val<'k>],
        visit: impl Fn(&[Chunk<'k>], &[Val<'k>]) -> Vec<Val<'k>>,
    ) -> Vec<Val<'k>> {
        let k = self.workgroup.k.typed();
        let len = self.kernel.shape.vector_len;
        let round = self.kernel.shape.threads.per_row * len;
        let stride = self.splits.map_or(end.like(round), |splits| splits * round);
        let chunk = |first, step: u32| match self.splits {
            Some(_) => Chunk::new(first + stride * step, len),
            None => Chunk {
                base: first,
                ahead: step * round,
                len,
            },
        };

        let rank = if self.splits.is_some() {
            self.rank
        } else {
            self.local_rank
        };
        let mut next = rank * len + from;
        let mut carried = carried.to_vec();
        if let Residence::Streamed {
            unroll: unroll @ 2..,
            ..
        } = self.kernel.shape.residence
        {
            let batch = |first: Val<'k>, (_, carried): (Val<'k>, Vec<Val<'k>>)| {
                let chunks: Vec<_> = (0..unroll).map(|step| chunk(first, step)).collect();
                (first + stride * unroll, visit(&chunks, &carried))
            };
            (next, carried) = k.for_range(
                next,
                end - stride * (unroll - 1),
                stride * unroll,
                (next, carried),
                batch,
            );
        }
        k.for_range(next, end, stride, carried, |first, carried| {
            visit(&[chunk(first, 0)], &carried)
        })
    }
}
