//! The best few elements of each row, and where they are: `topk`, `argmax` and `argmin`.

use rocke_arch::{Arch, Scalar};
use rocke_ir::{Axis, Val};

use super::{collapse_rows, require_dtype, row_of, whole_vectors};
use crate::access::{Chunk, Tensors, widen};
use crate::class::{Class, Design};
use crate::geometry::Geometry;
use crate::params::{ParamList, Params};
use crate::tile::{Team, ordered_bits};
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

    fn dispatch_as(&self, machine: Machine, general: bool) -> Result<Dispatch, ProblemError> {
        require_dtype("the input", &self.input, View::DTYPES)?;
        require_dtype("an index", &self.indices, &[Scalar::I32, Scalar::I64])?;
        self.values.iter().try_for_each(|values| require_dtype("a value", values, &[self.input.dtype]))?;
        // The ranking is one more axis, along which the outputs move instead of along the row.
        let mut outputs: Vec<_> = self.values.iter().chain([&self.indices]).cloned().collect();
        let places: Vec<_> =
            outputs.iter_mut().map(|view| view.strides.last_mut().map_or(0, std::mem::take)).collect();
        let mut geometry =
            Geometry::of_views(self.shape.clone(), std::slice::from_ref(&self.input), &outputs, 0, general)?;
        let axis = collapse_rows(&mut geometry)?;
        let (rows, length, width) =
            (geometry.extent(0..axis), geometry.sizes[axis], whole_vectors(&geometry));
        if length > i32::MAX as u64 || (self.k > length.min(Self::MAX_K) && !general) {
            let (k, most) = (self.k, Self::MAX_K);
            return Err(ProblemError(format!(
                "cannot rank {k} of a row of {length}: k is at most the row's length and {most}, and a row is below 2^31"
            )));
        }
        if rows == 0 || self.k == 0 {
            return Ok(Dispatch::default());
        }

        let size = if general {
            256
        } else {
            (length / u64::from(width) / 4).clamp(1, 1024).next_power_of_two() as u32
        };
        let team = Team {
            size,
            count: if size > machine.arch.wave_size() { 1 } else { 256 / size },
            interleaved: false,
        };
        let workgroups = rows.div_ceil(team.count.into());
        geometry.sizes.push(self.k);
        geometry
            .tensors
            .iter_mut()
            .zip([0].into_iter().chain(places))
            .for_each(|(it, stride)| it.view.strides.push(stride));
        let mut class = geometry.class(Formula::default(), 0..axis + 1, workgroups);
        geometry.classify_vectors(&mut class, axis..axis + 1, width);
        let design = Kernel { axis, width, team, largest: self.largest, nan_wins: self.nan_wins };
        Ok(Spec::launch(machine.arch, class, design, &geometry, workgroups).into())
    }
}

impl Operator for TopK {
    fn dispatch(&self, machine: Machine) -> Result<Dispatch, ProblemError> {
        self.dispatch_as(machine, false)
    }

    fn dispatch_general(&self, machine: Machine) -> Result<Dispatch, ProblemError> {
        self.dispatch_as(machine, true)
    }
}

#[derive(Debug)]
struct Kernel {
    axis: usize,
    width: u32,
    team: Team,
    largest: bool,
    nan_wins: bool,
}

/// Below the key of every element.
const NO_KEY: i32 = i32::MIN;

impl Kernel {
    /// Integers that are greater for better elements.
    fn keys<'k>(&self, values: Val<'k>) -> Val<'k> {
        // Adding zero makes the two zeros one.
        let keys = ordered_bits((values + 0.0).bitcast(Scalar::I32));
        let nan = keys.like(if self.nan_wins { i32::MAX } else { NO_KEY + 1 });
        values.unordered(values).select(nan, if self.largest { keys } else { !keys })
    }

    /// The key and the position of this thread's best element among those that rank after `last`.
    fn next_best<'k>(&self, row: &Tensors<'_, 'k>, member: Val<'k>, last: &[Val<'k>]) -> Vec<Val<'k>> {
        let (params, width) = (row.params, self.width);
        let none = [NO_KEY, i32::MAX].map(|number| member.like(number));
        params.k.for_range(
            params.index(member * width),
            params.size(self.axis),
            self.team.size * width,
            &none,
            |first, best| {
                let keys = self.keys(
                    widen(row.load(0, Chunk::new(first, width)), params.class.operands[0].dtype).splat(width),
                );
                (0..width).fold(best.to_vec(), |best, index| {
                    let (key, position) = (keys.at(index), first.to(Scalar::I32) + index);
                    let is_left = key.lt(last[0]) | key.eq(last[0]) & position.gt(last[1]);
                    let is_better = is_left & key.gt(best[0]);
                    vec![is_better.select(key, best[0]), is_better.select(position, best[1])]
                })
            },
        )
    }
}

impl Design for Kernel {
    fn name(&self, class: &Class) -> String {
        format!("top_k_{}", class.operands[0].dtype)
    }

    fn threads(&self, _: Arch) -> u32 {
        self.team.size * self.team.count
    }

    fn sizes(&self, params: &mut ParamList<'_>) {
        params.extent(0..self.axis, 1, None);
        params.extent(self.axis..self.axis + 1, self.width, None);
        params.extent(self.axis + 1..self.axis + 2, 1, None);
        params.divisors(1..self.axis);
    }

    /// Each thread offers its best element. Only the one whose offer was taken looks through its share again.
    fn build(&self, arch: Arch, params: &Params<'_>) {
        let (k, rows, thread) = (params.k, params.extent(0..self.axis), params.k.thread_id(Axis::X));
        let (team, member) = self.team.place(thread);
        let number = params.workgroup() * self.team.count + params.index(team);
        let row = row_of(params, number.min(rows - 1), self.axis);
        let ranking = Tensors { axes: self.axis + 1..self.axis + 2, ..row_of(params, number, self.axis) };

        let before_all = [i32::MAX, -1].map(|number| member.like(number));
        let start = [before_all[0], before_all[1], k.constant(Scalar::Bool, 1)];
        k.for_range(0, params.size(self.axis + 1), 1, &start, |place, carried| {
            let offer =
                k.branch(carried[2], || self.next_best(&row, member, carried), || carried[..2].to_vec());
            let key = self.team.reduce(arch, thread, &[(ReduceOp::Max, offer[0])])[0];
            let candidate = offer[0].eq(key).select(offer[1], i32::MAX);
            let position = self.team.reduce(arch, thread, &[(ReduceOp::Min, candidate)])[0];
            let is_taken = offer[1].eq(position);
            k.when(is_taken & number.lt(rows), || {
                ranking.store(params.class.outputs().end - 1, Chunk::new(place, 1), position);
                if params.class.outputs().len() == 2 {
                    ranking.store(
                        1,
                        Chunk::new(place, 1),
                        row.load(0, Chunk::new(params.index(position), 1)),
                    );
                }
            });
            vec![offer[0], offer[1], is_taken]
        });
    }
}
