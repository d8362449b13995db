//! The row kernel: its parameters, and its stages in order.

use rocke_arch::{Arch, Scalar};
use rocke_ir::{Opcode, Ordering, Type, Val};

use super::row::{Points, Row};
use super::{Edges, Kept, Reduction, Residence, Rows, outputs, stages};
use crate::access::Chunk;
use crate::class::{Class, Design};
use crate::params::{ParamList, Params};
use crate::tile::reduce_vector;
use crate::{Node, ReduceOp};

impl Design for Rows {
    fn name(&self, class: &Class) -> String {
        let stage = self
            .split_stage
            .map(|stage| format!("_stage{stage}"))
            .unwrap_or_default();
        format!(
            "rows_{}_{}x{}{stage}",
            class.operands[class.inputs].dtype, self.team.count, self.team.size
        )
    }

    fn threads(&self, _: Arch) -> u32 {
        self.team.size * self.team.count
    }

    fn sizes(&self, params: &mut ParamList<'_>) {
        let (width, sweep) = (
            i64::from(self.width),
            i64::from(self.team.size * self.width),
        );
        let bounds = match self.residence {
            Residence::Registers { vectors, unsure } => {
                let full = i64::from(vectors) * sweep;
                Some((
                    if unsure == 0 {
                        full
                    } else {
                        full - sweep + width
                    },
                    full + width - 1,
                ))
            }
            Residence::Streamed {
                kept:
                    Some(Kept {
                        points,
                        cluster,
                        overflows: false,
                        ..
                    }),
                ..
            } => Some((0, (points * cluster).into())),
            Residence::Streamed { .. } => None,
        };
        let multiple_of = if self.edges == Edges::None {
            self.width
        } else {
            1
        };
        params.extent(0..self.axes.start, 1, None);
        params.extent(self.axes.clone(), multiple_of, bounds);
        params.extent(self.axes.end - 1..self.axes.end, multiple_of, None);
        params.divisors(1..self.axes.start);
        params.divisors(self.axes.start + 1..self.axes.end);
        if self.split_stage.is_some() {
            params.scratch();
            params.divisors(self.axes.end..self.axes.end + 1);
        }
    }

    fn build(&self, arch: Arch, params: &Params<'_>) {
        let stages = stages(&params.class.formula);
        let [once, along] = outputs(params.class, self.axes.clone());
        let is_split = self
            .split_stage
            .is_some_and(|stage| stage < stages.len() || !along.is_empty());
        let (group, part) = match is_split {
            true => params.divide(params.workgroup(), self.axes.end),
            false => (
                params.workgroup().udiv(self.cluster()),
                params.workgroup().urem(self.cluster()),
            ),
        };

        let first_row = group * self.team.count;
        params.if_asked_for(first_row.lt(params.extent(0..self.axes.start)), || {
            let (mut row, mut earlier) =
                (Row::new(self, arch, params, first_row, part, is_split), 0);
            for (index, stage) in stages.iter().enumerate() {
                let is_done = self.split_stage.is_some_and(|own| index < own);
                let partials = if is_done {
                    row.gather(stage, earlier)
                } else {
                    row.accumulate(stage)
                };
                let ops = stage.iter().map(|&(_, op, _)| op);
                let totals =
                    self.team
                        .reduce(arch, row.thread, &ops.zip(partials).collect::<Vec<_>>());
                if self.split_stage == Some(index) {
                    return row.leave(earlier, part, &totals);
                }
                let totals = row.across_cluster(stage, part, totals);
                stage
                    .iter()
                    .zip(totals)
                    .for_each(|(&(node, ..), total)| row.learn(node, total));
                earlier += stage.len() as u32;
            }
            row.store(&once, &along);
        });
    }
}

impl<'a, 'k> Row<'a, 'k> {
    /// This thread's share of each reduction.
    fn accumulate(&mut self, stage: &[Reduction]) -> Vec<Val<'k>> {
        let (k, tensors, arch) = (self.thread.builder(), &self.tensors, self.arch);
        let operands: Vec<_> = stage.iter().map(|&(_, _, operand)| operand).collect();
        let absorb = |points: &mut Points<'a, 'k>, so_far: Option<&[Val<'k>]>| -> Vec<Val<'k>> {
            let values = points.compute(tensors, &operands);
            let step = |(index, &(_, op, operand)): (usize, &Reduction)| match so_far {
                Some(so_far) if op == ReduceOp::Sum => points.values.add_to(so_far[index], operand),
                Some(so_far) => op.combine(so_far[index], values[index]),
                None => values[index].splat(points.chunk.width),
            };
            stage.iter().enumerate().map(step).collect()
        };

        // Each entry has a vector for every reduction, and says whether they count.
        let streamed = self.stream(
            &self.identities(stage, self.design.width),
            |mut points, so_far| absorb(&mut points, Some(so_far)),
        );
        let mut partials: Vec<_> = streamed
            .into_iter()
            .map(|vectors| (vectors, None))
            .collect();
        let only_sums = stage.iter().all(|&(_, op, _)| op == ReduceOp::Sum);
        for held in &mut self.held {
            match (partials.last_mut(), held.exists) {
                (Some((so_far, None)), None) if only_sums => *so_far = absorb(held, Some(so_far)),
                _ => partials.push((absorb(held, None), held.exists)),
            }
        }

        let in_thread = |(index, &(_, op, _)): (usize, &Reduction)| {
            let scalars = partials.iter().map(|(vectors, exists)| {
                let scalar = reduce_vector(arch, op, vectors[index]);
                exists.map_or(scalar, |exists| exists.select(scalar, op.identity()))
            });
            scalars
                .reduce(|a, b| op.combine(a, b))
                .unwrap_or_else(|| k.constant(Type::F32, op.identity()))
        };
        stage.iter().enumerate().map(in_thread).collect()
    }

    /// Each workgroup hands its totals to all in the cluster, which then combine them in the same order.
    fn across_cluster(
        &self,
        stage: &[Reduction],
        part: Val<'k>,
        totals: Vec<Val<'k>>,
    ) -> Vec<Val<'k>> {
        let (k, cluster) = (self.thread.builder(), self.design.cluster());
        if cluster == 1 {
            return totals;
        }
        let inboxes: Vec<_> = stage.iter().map(|_| k.lds(Scalar::F32, cluster)).collect();
        k.when(self.thread.lt(cluster), || {
            for (inbox, total) in inboxes.iter().zip(totals) {
                k.effect(
                    Opcode::ClusterStore,
                    &[],
                    &[inbox.element(Scalar::F32, part), self.thread, total],
                );
            }
        });
        k.effect(
            Opcode::ClusterBarrier,
            &[cluster.into(), Ordering::AcqRel as u64],
            &[],
        );
        let all = |inbox: Val<'k>| inbox.load(Type::F32.with_count(cluster));
        stage
            .iter()
            .zip(inboxes)
            .map(|(&(_, op, _), inbox)| reduce_vector(self.arch, op, all(inbox)))
            .collect()
    }

    fn identities(&self, stage: &[Reduction], width: u32) -> Vec<Val<'k>> {
        let (k, ty) = (self.thread.builder(), Type::F32.with_count(width));
        stage
            .iter()
            .map(|(_, op, _)| k.constant(ty, op.identity()))
            .collect()
    }

    /// Where a part of this row keeps its result for the formula's reduction with this number.
    fn partial(&self, reduction: u32, part: Val<'k>) -> Val<'k> {
        let (params, axes) = (self.tensors.params, &self.design.axes);
        let row = params.extent(0..axes.start) * reduction + self.number;
        params
            .scratch()
            .element(Scalar::F32, row * params.size(axes.end) + part)
    }

    /// Leaves this part's results for the later launches. `earlier` reductions come before them.
    fn leave(&self, earlier: u32, part: Val<'k>, totals: &[Val<'k>]) {
        self.thread
            .builder()
            .when(self.exists & self.member.eq(0), || {
                (earlier..)
                    .zip(totals)
                    .for_each(|(reduction, &total)| self.partial(reduction, part).store(total));
            });
    }

    /// This thread's share of what the parts left for each reduction.
    fn gather(&self, stage: &[Reduction], earlier: u32) -> Vec<Val<'k>> {
        let (parts, start) = (
            self.tensors.params.size(self.design.axes.end),
            self.identities(stage, 1),
        );
        self.thread.builder().for_range(
            self.member,
            parts,
            self.design.team.size,
            &start,
            |part, so_far| {
                let step = |(reduction, (&(_, op, _), &so_far)): (u32, (&Reduction, _))| {
                    op.combine(so_far, self.partial(reduction, part).load(Scalar::F32))
                };
                (earlier..)
                    .zip(stage.iter().zip(so_far))
                    .map(step)
                    .collect()
            },
        )
    }

    fn store(mut self, once: &[(usize, Node)], along: &[(usize, Node)]) {
        let (k, held) = (self.thread.builder(), std::mem::take(&mut self.held));
        let write = |mut points: Points<'a, 'k>, outputs: &[(usize, Node)]| {
            let values = points.compute(
                &self.tensors,
                &outputs.iter().map(|&(_, node)| node).collect::<Vec<_>>(),
            );
            for (&(output, _), value) in outputs.iter().zip(values) {
                self.tensors.store(output, points.chunk, value);
            }
        };
        k.when(self.exists, || {
            for points in held {
                k.when(points.exists.unwrap_or(k.constant(Type::BOOL, 1)), || {
                    write(points, along)
                });
            }
            self.stream(&[], |points, _| {
                write(points, along);
                Vec::new()
            });
            k.when(self.rank.eq(0), || {
                write(self.fetch(Chunk::new(self.rank.like(0), 1), None), once)
            });
        });
    }
}
