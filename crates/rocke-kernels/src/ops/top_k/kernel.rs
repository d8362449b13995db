//! Top-k as a tournament, which takes one round for each place in the ranking:
//!
//! ```text
//! each thread offers the best of its share ──▶ the row's best offer takes the place
//!                     ▲                                         │
//!                     └── its wave finds that thread's next ◀───┘
//! ```
//!
//! Elements are compared as integer keys. A split row takes two launches: each split leaves its own
//! top k in scratch memory, and the same tournament then merges those.

use std::ops::Range;

use rocke_arch::{Arch, Scalar};
use rocke_ir::Val;
use rocke_tile::{Chunk, IndexSpace, ReduceOp, RowThreads, ordered_bits, reduce_lanes};

use crate::kernel::{Declare, KernelDef, Promise, Workgroup};
use crate::ops::row_split::{Args, Splits};
use crate::tensor::{SpaceKey, TensorId, Tensors};

/// Below the key of every element.
const NO_KEY: i32 = i32::MIN;

#[derive(Debug, Hash)]
pub(super) struct TopKKernel {
    pub key: SpaceKey,
    pub input: TensorId,
    pub values: Option<TensorId>,
    pub indices: TensorId,
    /// That of the row. The ranking's follows it.
    pub axis: usize,
    pub vector_len: u32,
    pub threads: RowThreads,
    pub order: Order,
    pub pass: Pass,
}

#[derive(Clone, Copy, Debug, Hash)]
pub(super) struct Order {
    pub largest: bool,
    pub nan_wins: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Pass {
    Whole,
    /// A workgroup ranks one split.
    Split,
    /// Equal keys stand in scratch memory in the order of their positions, so the first still wins.
    Merge,
}

pub(super) struct Params<'k> {
    tensors: Tensors<'k>,
    rows: Val<'k>,
    length: Val<'k>,
    places: Val<'k>,
    outer: IndexSpace<'k>,
    splits: Option<Splits<'k>>,
}

/// An element of a row, as two i32.
#[derive(Clone, Copy)]
struct Candidate<'k> {
    key: Val<'k>,
    position: Val<'k>,
}
rocke_ir::carry!(Candidate<'k> { key, position });

impl<'k> Candidate<'k> {
    /// The best of those in the threads that `reduce` spans.
    fn best(self, reduce: impl Fn(ReduceOp, Val<'k>) -> Val<'k>) -> Self {
        let key = reduce(ReduceOp::Max, self.key);
        Candidate {
            key,
            position: reduce(
                ReduceOp::Min,
                self.key.eq(key).select(self.position, i32::MAX),
            ),
        }
    }

    fn ranks_after(self, other: Self) -> Val<'k> {
        self.key.lt(other.key) | self.key.eq(other.key) & self.position.gt(other.position)
    }

    /// This one where `condition` holds, and else `other`.
    fn or(self, condition: Val<'k>, other: Self) -> Self {
        Candidate {
            key: condition.select(self.key, other.key),
            position: condition.select(self.position, other.position),
        }
    }
}

impl Order {
    /// Integers that are greater for better elements.
    fn keys(self, values: Val<'_>) -> Val<'_> {
        // Adding zero makes the two zeros one.
        let keys = ordered_bits((values + 0.0).bitcast(Scalar::I32));
        let nan = keys.like(if self.nan_wins { i32::MAX } else { NO_KEY + 1 });
        values
            .unordered(values)
            .select(nan, if self.largest { keys } else { !keys })
    }
}

impl KernelDef for TopKKernel {
    type Args = Args;
    type Params<'k> = Params<'k>;

    fn name(&self) -> String {
        let pass = match self.pass {
            Pass::Whole => "",
            Pass::Split => "_split",
            Pass::Merge => "_merge",
        };
        format!("top_k{pass}_{}", self.key[self.input].dtype)
    }

    fn threads(&self, _: Arch) -> u32 {
        self.threads.total()
    }

    fn index_type(&self) -> Scalar {
        self.key.index_type
    }

    fn declare<'k>(&self, declare: &mut Declare<'_, 'k, Args>) -> Params<'k> {
        Params {
            tensors: declare.tensors(&self.key),
            rows: declare.extent(0..self.axis, Promise::ANY),
            length: declare.axis_size(self.axis, Promise::multiple_of(self.vector_len)),
            places: declare.axis_size(self.axis + 1, Promise::ANY),
            outer: declare.index_space(0..self.axis),
            splits: (self.pass != Pass::Whole)
                .then(|| Splits::declare(declare, self.axis, self.vector_len)),
        }
    }

    fn build<'k>(&self, workgroup: Workgroup<'k>, params: &Params<'k>) {
        let k = workgroup.k;
        let Params { rows, places, .. } = *params;
        let own = workgroup.number_up_to_2m_in_i32() * self.threads.rows
            + workgroup.index(self.threads.row(workgroup.thread()));
        let (row, points) = match (self.pass, params.splits) {
            (Pass::Split, Some(splits)) => {
                let split = splits.of(workgroup.number_up_to_2m_in_i32());
                (split.row, split.points)
            }
            (_, Some(splits)) => (own, own.like(0)..splits.count.value * places),
            (_, None) => (own, own.like(0)..params.length),
        };
        // Threads that have no row work on the last one, and store nothing.
        let read_row = row.min(rows - 1);
        let has_row = row.lt(rows);
        let tensors = params.tensors.at(&params.outer, read_row);
        let input = &tensors[self.input];
        let along_row = IndexSpace::along(self.axis);
        let in_scratch = |index| {
            params
                .splits
                .expect("the row is split")
                .scratch
                .element(Scalar::I64, index)
        };
        let merged = |index| in_scratch(read_row * points.end + index);

        let keys = |first| match self.pass {
            Pass::Merge => merged(first).load(Scalar::I32),
            _ => self
                .order
                .keys(input.load_f32(&along_row, Chunk::new(first, self.vector_len))),
        };
        let store = |place, position: Val<'k>| {
            let store = |id: TensorId, value| {
                tensors[id].store(
                    &IndexSpace::along(self.axis + 1),
                    Chunk::new(place, 1),
                    value,
                );
            };
            store(self.indices, position);
            if let Some(values) = self.values {
                store(
                    values,
                    input.load(&along_row, Chunk::new(workgroup.index(position), 1)),
                );
            }
        };
        self.tournament(
            workgroup,
            places,
            points.clone(),
            keys,
            |place, Candidate { key, position }| {
                k.when(has_row, || match self.pass {
                    Pass::Whole => store(place, position),
                    Pass::Split => {
                        in_scratch(own * places + place).store(k.concat(&[key, position]))
                    }
                    Pass::Merge => store(
                        place,
                        merged(workgroup.index(position))
                            .offset(Scalar::I32.bytes())
                            .load(Scalar::I32),
                    ),
                });
            },
        );
    }
}

impl TopKKernel {
    /// Calls `take` with each place in `0..places`, in the one thread that has the element for it.
    fn tournament<'k>(
        &self,
        workgroup: Workgroup<'k>,
        places: Val<'k>,
        points: Range<Val<'k>>,
        keys: impl Fn(Val<'k>) -> Val<'k>,
        take: impl Fn(Val<'k>, Candidate<'k>),
    ) {
        let arch = workgroup.arch;
        let k = workgroup.k.typed();
        let threads = self.threads.per_row;
        let lanes = threads.min(arch.wave_size());
        let rank = self.threads.rank(workgroup.thread());
        let from =
            |vector: Val<'k>| points.start + workgroup.index(vector * self.vector_len)..points.end;

        let first_offer = self.best(from(rank), threads, &keys, None);
        k.for_range(0, places, 1, first_offer, |place, offer| {
            let winner = offer.best(|op, value| self.threads.reduce(arch, &[(op, value)])[0]);
            let is_taken = offer.position.eq(winner.position);
            k.when(is_taken, || take(place, winner));

            let owner = (winner.position - points.start.to(Scalar::I32))
                .udiv(self.vector_len)
                .urem(threads);
            let renewed = || {
                let found = self.best(
                    from(owner + rank.urem(lanes) * threads),
                    lanes * threads,
                    &keys,
                    Some(winner),
                );
                found
                    .best(|op, value| reduce_lanes(arch, op, value, lanes))
                    .or(is_taken, offer)
            };
            let is_owners_wave = owner.udiv(lanes).eq(rank.udiv(lanes));
            k.branch(places.gt(place + 1) & is_owners_wave, renewed, || offer)
        });
    }

    /// The best element in every `step`th vector of `points`, of those that rank `after` one.
    fn best<'k>(
        &self,
        points: Range<Val<'k>>,
        step: u32,
        keys: impl Fn(Val<'k>) -> Val<'k>,
        after: Option<Candidate<'k>>,
    ) -> Candidate<'k> {
        let k = points.end.builder();
        let none = Candidate {
            key: k.constant(Scalar::I32, NO_KEY),
            position: k.constant(Scalar::I32, i32::MAX),
        };
        k.typed().for_range(
            points.start,
            points.end,
            step * self.vector_len,
            none,
            |first, best| {
                let keys = keys(first);
                (0..self.vector_len).fold(best, |best, index| {
                    let candidate = Candidate {
                        key: keys.at(index),
                        position: first.to(Scalar::I32) + index,
                    };
                    let is_left = after.map(|after| candidate.ranks_after(after));
                    let is_better = candidate.key.gt(best.key);
                    candidate.or(
                        is_left.map_or(is_better, |is_left| is_better & is_left),
                        best,
                    )
                })
            },
        )
    }
}
