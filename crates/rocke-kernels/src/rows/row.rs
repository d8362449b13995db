//! One thread's points of one row, and where it finds them: in registers, in LDS or in device memory.

use rocke_arch::{Arch, Caps};
use rocke_ir::{Axis, Opcode, Ordering, Type, Val};

use super::shelf::Shelf;
use super::{Edges, LINE_VECTORS, Residence, Rows};
use crate::Node;
use crate::access::{Chunk, Tensors, widen};
use crate::class::Skew;
use crate::evaluate::Evaluation;
use crate::params::Params;

pub(super) struct Row<'a, 'k> {
    pub design: &'a Rows,
    pub arch: Arch,
    pub tensors: Tensors<'a, 'k>,
    pub thread: Val<'k>,
    /// The thread's place in its team.
    pub member: Val<'k>,
    /// Its place among all the threads that share the row.
    pub rank: Val<'k>,
    /// Which row it is. A team without one works on the last row, and stores nothing.
    pub number: Val<'k>,
    /// Whether the team has a row.
    pub exists: Val<'k>,
    /// The chunks that stay in registers.
    pub held: Vec<Points<'a, 'k>>,
    shelf: Option<Shelf<'a, 'k>>,
    /// The points before the body.
    head: Val<'k>,
    /// The points in the body.
    body: Val<'k>,
    /// Among how many teams the row is split, if it is.
    parts: Option<Val<'k>>,
    /// The reductions so far.
    known: Evaluation<'a, 'k>,
}

/// A chunk of the row, and what has been computed for it.
pub(super) struct Points<'a, 'k> {
    /// Where there is no such chunk, a copy of another.
    pub chunk: Chunk<'k>,
    pub exists: Option<Val<'k>>,
    pub values: Evaluation<'a, 'k>,
    /// As they are in memory.
    inputs: Vec<Val<'k>>,
}

impl<'k> Points<'_, 'k> {
    pub fn compute(&mut self, tensors: &Tensors<'_, 'k>, roots: &[Node]) -> Vec<Val<'k>> {
        self.values.compute(roots, |input| {
            widen(
                self.inputs[input],
                tensors.params.class.operands[input].dtype,
            )
        })
    }
}

/// How many points of a row come before its body, and how many are in it, given where each tensor's row starts.
fn head_and_body<'k>(design: &Rows, params: &Params<'k>, starts: &[Val<'k>]) -> (Val<'k>, Val<'k>) {
    let (length, whole_vectors) = (params.extent(design.axes.clone()), -i64::from(design.width));
    match design.edges {
        Edges::None => (length.like(0), length),
        Edges::Tail => (length.like(0), length & whole_vectors),
        Edges::HeadAndTail { leader, points } => {
            // A shifted load reads on past its vector, which must not take it past the row.
            let overruns = params
                .class
                .operands
                .iter()
                .any(|operand| operand.skew == Skew::Shifted);
            let head = -starts[leader] & (points - 1);
            (
                head,
                (length - head - if overruns { design.width } else { 0 }) & whole_vectors,
            )
        }
    }
}

impl<'a, 'k> Row<'a, 'k> {
    /// Starts on a row, or on one part of it, and gets all of it that will stay in registers or LDS.
    pub fn new(
        design: &'a Rows,
        arch: Arch,
        params: &'a Params<'k>,
        first_row: Val<'k>,
        part: Val<'k>,
        is_split: bool,
    ) -> Self {
        let (&Rows { ref axes, team, .. }, thread) = (design, params.k.thread_id(Axis::X));
        let (place, member) = team.place(thread);
        let (row, rows, member) = (
            first_row + params.index(place),
            params.extent(0..axes.start),
            params.index(member),
        );
        let (number, exists) = match team.count {
            1 => (row, params.k.constant(Type::BOOL, 1)),
            _ => (row.min(rows - 1), row.lt(rows)),
        };
        let start = |tensor| params.locate(tensor, number, 0..axes.start);
        let starts: Vec<_> = (0..params.class.operands.len()).map(start).collect();
        let (head, body) = head_and_body(design, params, &starts);
        let origin = |(tensor, &start)| params.advance(tensor, params.tensor(tensor), start);
        let tensors = Tensors {
            params,
            origins: starts.iter().enumerate().map(origin).collect(),
            phases: starts.iter().map(|&start| start + head).collect(),
            axes: axes.clone(),
            chunks_wrap: false,
        };
        let mut row = Row {
            design,
            arch,
            tensors,
            thread,
            member,
            rank: part * team.size + member,
            number,
            exists,
            held: Vec::new(),
            shelf: design.kept().map(|kept| Shelf::new(kept, params)),
            head,
            body,
            parts: is_split.then(|| params.size(axes.end)),
            known: Evaluation::new(params),
        };
        row.hold();
        if design.cluster() > 1 {
            row.narrow_to_segment(part);
        }
        row.keep();
        row
    }

    fn hold(&mut self) {
        let (
            &Rows {
                ref axes,
                team,
                width,
                edges,
                ..
            },
            params,
        ) = (self.design, self.tensors.params);
        if let Residence::Registers { vectors, unsure } = self.design.residence {
            for step in 0..vectors {
                let place = (self.rank + step * team.size) * width;
                let exists = (step + unsure >= vectors).then(|| place.lt(self.body));
                let chunk = match exists {
                    Some(_) => Chunk::new(place.min(self.body - width), width),
                    // Elsewhere so large a step would take a 64-bit addition for each tensor.
                    None if self.arch.has(Caps::FAR_OFFSETS) => Chunk {
                        base: self.rank * width,
                        ahead: step * team.size * width,
                        width,
                    },
                    None => Chunk::new(place, width),
                };
                self.held.push(Points {
                    exists,
                    ..self.fetch(chunk.after(self.head), None)
                });
            }
        }
        if edges != Edges::None {
            let (point, length) = (
                self.rank
                    .lt(self.head)
                    .select(self.rank, self.body + self.rank),
                params.extent(axes.clone()),
            );
            self.held.push(Points {
                exists: Some(point.lt(length)),
                ..self.fetch(Chunk::new(point.min(length - 1), 1), None)
            });
        }
    }

    /// From here on, the body is only this workgroup's share of it.
    fn narrow_to_segment(&mut self, part: Val<'k>) {
        let (Rows { axes, width, .. }, cluster) = (self.design, self.design.cluster());
        let granule = LINE_VECTORS * width;
        let segment = (self.tensors.params.extent(axes.clone()) + (cluster * granule - 1))
            .udiv(cluster * granule)
            * granule;
        (self.head, self.body) = (
            self.head + part * segment,
            (self.body - part * segment).min(segment),
        );
    }

    fn keep(&self) {
        let (Some(shelf), params) = (&self.shelf, self.tensors.params) else {
            return;
        };
        self.sweep(0, shelf.end(self.body), &[], |chunks, _| {
            shelf.fill(&self.tensors, self.head, chunks);
            Vec::new()
        });
        if shelf.kept.cluster > 1 {
            // Only once the others have started is their LDS there to write to.
            params.k.effect(
                Opcode::ClusterBarrier,
                &[shelf.kept.cluster.into(), Ordering::Relaxed as u64],
                &[],
            );
        }
        if shelf.kept.is_copied {
            params.k.effect(Opcode::AsyncCommit, &[], &[]);
            params.k.effect(Opcode::AsyncWait, &[0], &[]);
        }
    }

    /// Notes a reduction's result.
    pub fn learn(&mut self, node: Node, total: Val<'k>) {
        self.known.set(node, total);
        self.held
            .iter_mut()
            .for_each(|held| held.values.set(node, total));
    }

    /// Loads every input's chunk, from the shelf if it is `kept_at` a place there. What nothing reads is dropped later.
    pub fn fetch(&self, chunk: Chunk<'k>, kept_at: Option<Chunk<'k>>) -> Points<'a, 'k> {
        let load = |input| {
            let kept = self
                .shelf
                .as_ref()
                .zip(kept_at)
                .and_then(|(shelf, place)| shelf.load(input, place));
            kept.unwrap_or_else(|| self.tensors.load(input, chunk))
        };
        let inputs = (0..self.tensors.params.class.inputs).map(load).collect();
        Points {
            chunk,
            exists: None,
            inputs,
            values: self.known.clone(),
        }
    }

    /// Runs `visit` on each vector that is not in registers, if the row has such, carrying values from one to the next.
    pub fn stream(
        &self,
        carried: &[Val<'k>],
        visit: impl Fn(Points<'a, 'k>, &[Val<'k>]) -> Vec<Val<'k>>,
    ) -> Option<Vec<Val<'k>>> {
        let span = |from, end, is_kept: bool, carried: &[Val<'k>]| {
            self.sweep(from, end, carried, |chunks, carried| {
                // A load cannot move above a store later, so a batch's all come first.
                let fetch = |&chunk: &Chunk<'k>| {
                    self.fetch(chunk.after(self.head), is_kept.then_some(chunk))
                };
                let batch: Vec<_> = chunks.iter().map(fetch).collect();
                batch
                    .into_iter()
                    .fold(carried.to_vec(), |carried, points| visit(points, &carried))
            })
        };
        matches!(self.design.residence, Residence::Streamed { .. }).then(|| {
            let Some(shelf) = &self.shelf else {
                return span(0, self.body, false, carried);
            };
            let carried = span(0, shelf.end(self.body), true, carried);
            if shelf.kept.overflows {
                span(shelf.kept.points, self.body, false, &carried)
            } else {
                carried
            }
        })
    }

    /// Loops over this thread's vectors in part of the body: in batches while there are enough, and then one by one.
    fn sweep(
        &self,
        from: u32,
        end: Val<'k>,
        carried: &[Val<'k>],
        visit: impl Fn(&[Chunk<'k>], &[Val<'k>]) -> Vec<Val<'k>>,
    ) -> Vec<Val<'k>> {
        let (k, width, round) = (
            end.builder(),
            self.design.width,
            self.design.team.size * self.design.width,
        );
        let stride = self.parts.map_or(end.like(round), |parts| parts * round);
        let chunk = |place, step: u32| match self.parts {
            Some(_) => Chunk::new(place + stride * step, width),
            None => Chunk {
                base: place,
                ahead: step * round,
                width,
            },
        };
        let first = if self.parts.is_some() {
            self.rank
        } else {
            self.member
        };
        let mut state = [&[first * width + from], carried].concat();
        if let Residence::Streamed {
            unroll: unroll @ 2..,
            ..
        } = self.design.residence
        {
            state = k.for_range(
                state[0],
                end - stride * (unroll - 1),
                stride * unroll,
                &state,
                |place, state| {
                    let chunks: Vec<_> = (0..unroll).map(|step| chunk(place, step)).collect();
                    [vec![place + stride * unroll], visit(&chunks, &state[1..])].concat()
                },
            );
        }
        k.for_range(state[0], end, stride, &state[1..], |place, carried| {
            visit(&[chunk(place, 0)], carried)
        })
    }
}
