//! The best few elements of each row, and where they are: `topk`, `argmax` and `argmin`.

use std::ops::Range;

use rocke_arch::{Arch, Scalar};
use rocke_ir::{Axis, Val};

use super::parts::Parts;
use super::{collapse_rows, require_dtype, row_of, values, whole_vectors};
use crate::access::{Chunk, Tensors};
use crate::class::{Class, Design};
use crate::geometry::Geometry;
use crate::params::{ParamList, Params};
use crate::tile::{Team, ordered_bits, reduce_lanes};
use crate::{Dispatch, Formula, Machine, Operator, ProblemError, ReduceOp, Spec, View};

/// The `k` largest or smallest elements along the last axis, best first. Its outputs are the values, if they
/// are wanted, and then the indices.
///
/// Of equal elements the first wins. The work grows with `k` times the row's length.
#[derive(Clone, Debug, PartialEq)]
pub struct TopK {
    /// The input's points. A row has fewer than 2^31.
    pub shape: Vec<u64>,
    /// At most the row's length, and [`MAX_K`](Self::MAX_K).
    pub k: u64,
    /// Whether the largest are best.
    pub largest: bool,
    /// Whether NaN beats every number. In PyTorch it does, except in `topk` of the smallest.
    pub nan_wins: bool,
    /// One of [`View::DTYPES`].
    pub input: View,
    /// i32 or i64. Its last stride goes from one place in the ranking to the next.
    pub indices: View,
    /// Of the input's type, laid out likewise.
    pub values: Option<View>,
}

impl TopK {
    /// Past this, sorting the row would be the better way.
    pub const MAX_K: u64 = 1024;
}

impl Operator for TopK {
    fn dispatch_as(&self, machine: Machine, general: bool) -> Result<Dispatch, ProblemError> {
        require_dtype("the input", &self.input, View::DTYPES)?;
        require_dtype("an index", &self.indices, &[Scalar::I32, Scalar::I64])?;
        self.values
            .iter()
            .try_for_each(|values| require_dtype("a value", values, &[self.input.dtype]))?;
        // The ranking is one more axis, along which the outputs move instead of along the row.
        let mut outputs: Vec<_> = self.values.iter().chain([&self.indices]).cloned().collect();
        let places: Vec<_> = outputs
            .iter_mut()
            .map(|view| view.strides.last_mut().map_or(0, std::mem::take))
            .collect();
        let mut geometry = Geometry::of_views(
            self.shape.clone(),
            std::slice::from_ref(&self.input),
            &outputs,
            0,
            general,
        )?;
        let axis = collapse_rows(&mut geometry)?;
        let (rows, length, width) = (
            geometry.extent(0..axis),
            geometry.sizes[axis],
            whole_vectors(&geometry),
        );
        if length > i32::MAX as u64 || self.k > length.min(Self::MAX_K) {
            let (k, most) = (self.k, Self::MAX_K);
            return Err(ProblemError(format!(
                "cannot rank {k} of a row of {length}: k is at most the row's length and {most}, and a row is below 2^31"
            )));
        }
        if rows == 0 || self.k == 0 {
            return Ok(Dispatch::default());
        }

        geometry.sizes.push(self.k);
        for (tensor, stride) in geometry
            .tensors
            .iter_mut()
            .zip([0].into_iter().chain(places))
        {
            tensor.view.strides.push(stride);
        }
        // The parts should offer no more candidates than each of them has elements.
        let parts = Parts::of(
            &mut geometry,
            axis,
            width,
            (length / self.k).isqrt(),
            machine,
        );
        let launch = |role, width, rows: u64, length: u64| {
            // Every wave of a team works for every place, so a team is no larger than it takes to fill the GPU.
            let filling = (1024 * u64::from(machine.compute_units) / rows)
                .max(machine.arch.wave_size().into());
            let size = (length / u64::from(width) / 4)
                .clamp(1, filling.min(1024))
                .next_power_of_two();
            let size = if general { 256 } else { size };
            let (size, is_alone) = (size as u32, size > machine.arch.wave_size().into());
            let team = Team {
                size,
                count: if is_alone { 1 } else { 256 / size },
                interleaved: false,
            };
            let workgroups = rows.div_ceil(team.count.into());
            let mut class = geometry.class(Formula::default(), 0..axis + 1, workgroups);
            geometry.classify_vectors(&mut class, axis..axis + 1, width);
            let design = Kernel {
                axis,
                width,
                team,
                largest: self.largest,
                nan_wins: self.nan_wins,
                role,
            };
            Spec::launch(machine.arch, class, design, &geometry, workgroups)
        };
        let Some(parts) = parts else {
            return Ok(launch(Role::Whole, width, rows, length).into());
        };
        let count = geometry.sizes[parts.count];
        let heats = launch(Role::Heat(parts), width, rows * count, length / count);
        Ok(Dispatch {
            launches: vec![heats, launch(Role::Final(parts), 1, rows, count * self.k)],
            scratch_bytes: 8 * rows * count * self.k,
        })
    }
}

#[derive(Debug)]
struct Kernel {
    axis: usize,
    width: u32,
    team: Team,
    largest: bool,
    nan_wins: bool,
    role: Role,
}

#[derive(Clone, Copy, Debug)]
enum Role {
    Whole,
    /// Leaves the keys and the positions of a part's best in scratch memory. A part is long enough to take a workgroup.
    Heat(Parts),
    /// Ranks those. Equal keys stand there in the order of their positions, so the first still wins.
    Final(Parts),
}

/// Below the key of every element.
const NO_KEY: i32 = i32::MIN;

impl Kernel {
    /// Integers that are greater for better elements.
    fn keys<'k>(&self, values: Val<'k>) -> Val<'k> {
        // Adding zero makes the two zeros one.
        let keys = ordered_bits((values + 0.0).bitcast(Scalar::I32));
        let nan = keys.like(if self.nan_wins { i32::MAX } else { NO_KEY + 1 });
        values
            .unordered(values)
            .select(nan, if self.largest { keys } else { !keys })
    }

    /// The key and the position of the best element in every `step`th vector of `points`, of those that rank `after` one.
    fn best<'k>(
        &self,
        points: Range<Val<'k>>,
        step: u32,
        keys: impl Fn(Val<'k>) -> Val<'k>,
        after: Option<Ranked<'k>>,
    ) -> Ranked<'k> {
        let k = points.end.builder();
        let none = [NO_KEY, i32::MAX].map(|number| k.constant(Scalar::I32, number));
        let best = k.for_range(
            points.start,
            points.end,
            step * self.width,
            &none,
            |first, best| {
                let keys = keys(first);
                (0..self.width).fold(best.to_vec(), |best, index| {
                    let (key, position) = (keys.at(index), first.to(Scalar::I32) + index);
                    let is_left =
                        after.map(|last| key.lt(last[0]) | key.eq(last[0]) & position.gt(last[1]));
                    let is_better = is_left.into_iter().fold(key.gt(best[0]), |a, b| a & b);
                    vec![
                        is_better.select(key, best[0]),
                        is_better.select(position, best[1]),
                    ]
                })
            },
        );
        [best[0], best[1]]
    }

    /// Calls `take` with each place, in the one thread that has the element for it.
    ///
    /// Each thread offers its best element. When one's offer is taken, its wave looks through that thread's share again.
    fn rank<'k>(
        &self,
        arch: Arch,
        params: &Params<'k>,
        points: Range<Val<'k>>,
        keys: impl Fn(Val<'k>) -> Val<'k>,
        take: impl Fn(Val<'k>, Ranked<'k>),
    ) {
        let (k, thread, size) = (params.k, params.k.thread_id(Axis::X), self.team.size);
        let (member, lanes) = (self.team.place(thread).1, size.min(arch.wave_size()));
        let from = |vector: Val<'k>| points.start + params.index(vector * self.width)..points.end;
        let places = params.size(self.axis + 1);
        k.for_range(
            0,
            places,
            1,
            &self.best(from(member), size, &keys, None),
            |place, offer| {
                let winner = winner_of(offer, |op, value| {
                    self.team.reduce(arch, thread, &[(op, value)])[0]
                });
                let is_taken = offer[1].eq(winner[1]);
                k.when(is_taken, || take(place, winner));

                let taker = (winner[1] - points.start.to(Scalar::I32))
                    .udiv(self.width)
                    .urem(size);
                let renew = || {
                    let found = self.best(
                        from(taker + member.urem(lanes) * size),
                        lanes * size,
                        &keys,
                        Some(winner),
                    );
                    let next = winner_of(&found, |op, value| reduce_lanes(arch, op, value, lanes));
                    next.iter()
                        .zip(offer)
                        .map(|(&next, &own)| is_taken.select(next, own))
                        .collect()
                };
                k.branch(
                    places.gt(place + 1) & taker.udiv(lanes).eq(member.udiv(lanes)),
                    renew,
                    || offer.to_vec(),
                )
            },
        );
    }
}

/// An element's key and its position.
type Ranked<'k> = [Val<'k>; 2];

/// The best of the `offer`s of the threads that `reduce` spans.
fn winner_of<'k>(offer: &[Val<'k>], reduce: impl Fn(ReduceOp, Val<'k>) -> Val<'k>) -> Ranked<'k> {
    let key = reduce(ReduceOp::Max, offer[0]);
    [
        key,
        reduce(ReduceOp::Min, offer[0].eq(key).select(offer[1], i32::MAX)),
    ]
}

impl Design for Kernel {
    fn name(&self, class: &Class) -> String {
        let role = match self.role {
            Role::Whole => "",
            Role::Heat(_) => "_heat",
            Role::Final(_) => "_final",
        };
        format!("top_k{role}_{}", class.operands[0].dtype)
    }

    fn threads(&self, _: Arch) -> u32 {
        self.team.size * self.team.count
    }

    fn sizes(&self, params: &mut ParamList<'_>) {
        params.extent(0..self.axis, 1, None);
        params.extent(self.axis..self.axis + 1, self.width, None);
        params.extent(self.axis + 1..self.axis + 2, 1, None);
        params.divisors(1..self.axis);
        if let Role::Heat(parts) | Role::Final(parts) = self.role {
            parts.declare(params);
        }
    }

    fn build<'k>(&self, arch: Arch, params: &Params<'k>) {
        let (k, rows, places) = (
            params.k,
            params.extent(0..self.axis),
            params.size(self.axis + 1),
        );
        let own = params.workgroup() * self.team.count
            + params.index(self.team.place(k.thread_id(Axis::X)).0);
        let (number, points) = match self.role {
            Role::Whole => (own, own.like(0)..params.size(self.axis)),
            Role::Heat(parts) => {
                let (row, _, points) = parts.find(params);
                (row, points)
            }
            Role::Final(parts) => (own, own.like(0)..params.size(parts.count) * places),
        };
        let (row, is_asked_for) = (
            row_of(params, number.min(rows - 1), self.axis),
            number.lt(rows),
        );
        let ranking = Tensors {
            axes: self.axis + 1..self.axis + 2,
            ..row_of(params, number, self.axis)
        };
        let candidate = |index| params.scratch().element(Scalar::I64, index);
        let finalist = |index| candidate(number.min(rows - 1) * points.end + index);

        let keys = |first| match self.role {
            Role::Final(_) => finalist(first).load(Scalar::I32),
            _ => self.keys(values(&row, Chunk::new(first, self.width))),
        };
        let store = |place, position: Val<'k>| {
            ranking.store(
                params.class.outputs().end - 1,
                Chunk::new(place, 1),
                position,
            );
            if params.class.outputs().len() == 2 {
                ranking.store(
                    1,
                    Chunk::new(place, 1),
                    row.load(0, Chunk::new(params.index(position), 1)),
                );
            }
        };
        self.rank(
            arch,
            params,
            points.clone(),
            keys,
            |place, winner @ [_, position]| {
                k.when(is_asked_for, || match self.role {
                    Role::Whole => store(place, position),
                    Role::Heat(_) => candidate(own * places + place).store(k.concat(&winner)),
                    Role::Final(_) => store(
                        place,
                        finalist(params.index(position)).offset(4).load(Scalar::I32),
                    ),
                });
            },
        );
    }
}
