//! Reductions within a thread, a wave and a workgroup. The order is fixed, so results are the same on every run.

use rocke_arch::{Arch, Caps, Scalar};
use rocke_ir::{Axis, Type, Val, Visibility};

use super::{await_last_round, threads_of};
use crate::ReduceOp;

impl ReduceOp {
    /// The result for no values.
    pub fn identity(self) -> f32 {
        match self {
            ReduceOp::Sum => 0.0,
            ReduceOp::Prod => 1.0,
            ReduceOp::Max => f32::NEG_INFINITY,
            ReduceOp::Min => f32::INFINITY,
        }
    }

    /// The result for two.
    #[track_caller]
    pub fn combine<'k>(self, a: Val<'k>, b: Val<'k>) -> Val<'k> {
        match self {
            ReduceOp::Sum => a + b,
            ReduceOp::Prod => a * b,
            ReduceOp::Max => a.max(b),
            ReduceOp::Min => a.min(b),
        }
    }
}

/// Whether each step would take several instructions, to keep NaN.
fn is_slow_extreme(arch: Arch, op: ReduceOp, value: Val<'_>) -> bool {
    matches!(op, ReduceOp::Max | ReduceOp::Min)
        && value.ty().elem() == Scalar::F32
        && !arch.has(Caps::NAN_MIN_MAX)
}

/// Turns the bits of f32s into integers that have the same order, and those back.
#[track_caller]
pub fn ordered_bits(bits: Val<'_>) -> Val<'_> {
    bits ^ bits.ashr(31).lshr(1)
}

/// Combines the elements of an f32 or i32 vector whose length is a power of two.
#[track_caller]
pub fn reduce_vector(arch: Arch, op: ReduceOp, vector: Val<'_>) -> Val<'_> {
    let (_blame, len) = (vector.builder().blame_caller(), vector.ty().count());
    if !vector.builder().require(len.is_power_of_two(), || {
        format!("{len} elements are not a power of two")
    }) {
        return vector.at(0);
    }
    if is_slow_extreme(arch, op, vector) && len > 2 {
        // Passing over NaN and looking for it apart, two elements at a time, takes a third of the instructions.
        let pick = |best, index| {
            if op == ReduceOp::Max {
                vector.at(index).max_num(best)
            } else {
                vector.at(index).min_num(best)
            }
        };
        let pairs = (0..len / 2).map(|pair| vector.at(2 * pair).unordered(vector.at(2 * pair + 1)));
        let (best, any_nan) = (
            (1..len).fold(vector.at(0), pick),
            pairs.reduce(|a, b| a | b).expect("there are pairs"),
        );
        return any_nan.select(best.like(f32::NAN), best);
    }
    let halves = (0..len.ilog2()).rev().map(|bit| 1 << bit);
    halves.fold(vector, |vector, half| {
        op.combine(vector.slice(0, half), vector.slice(half, half))
    })
}

/// Combines an f32 or an i32 over each aligned group of `lanes` lanes, and gives all of them the same bits.
#[track_caller]
pub fn reduce_lanes<'k>(arch: Arch, op: ReduceOp, value: Val<'k>, lanes: u32) -> Val<'k> {
    let (_blame, most) = (value.builder().blame_caller(), arch.wave_size());
    let message = || {
        format!(
            "this takes f32 or i32 in a power of two of lanes up to {most}, not {} in {lanes}",
            value.ty()
        )
    };
    if !value.builder().require(
        lanes.is_power_of_two() && lanes <= most && matches!(value.ty(), Type::F32 | Type::I32),
        message,
    ) {
        return value;
    }
    // Once groups of four agree, mirroring reaches the other half as well as a plain flip, and costs less.
    let masks = [1, 2, 7, 15, 16, 32]
        .into_iter()
        .take(lanes.ilog2() as usize);
    let across = |value: Val<'k>| {
        masks.fold(value, |value, mask| {
            op.combine(value, value.shuffle_xor(mask))
        })
    };
    if !is_slow_extreme(arch, op, value) || lanes <= 2 {
        return across(value);
    }
    // As integers in the floats' order, with NaN at the winning end, each step is one instruction instead of five.
    let nan_key = if op == ReduceOp::Max {
        i32::MAX
    } else {
        i32::MIN
    };
    let key = ordered_bits(value.bitcast(Scalar::I32));
    ordered_bits(across(
        value.unordered(value).select(key.like(nan_key), key),
    ))
    .bitcast(Scalar::F32)
}

/// Combines a scalar or a vector from each thread, and gives them all the same bits.
///
/// The whole workgroup must take part. It has one axis, and a power of two of threads.
#[track_caller]
pub fn reduce_workgroup<'k>(arch: Arch, op: ReduceOp, value: Val<'k, f32>) -> Val<'k, f32> {
    let k = value.builder();
    let (_blame, team) = (
        k.blame_caller(),
        Team {
            size: threads_of(k),
            count: 1,
            interleaved: false,
        },
    );
    await_last_round(k);
    team.reduce(
        arch,
        k.thread_id(Axis::X),
        &[(op, reduce_vector(arch, op, value.dynamic()))],
    )[0]
    .typed()
}

/// The threads of a one-dimensional workgroup that combine their values, beside other such teams.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Team {
    /// Threads in a team: a power of two.
    pub size: u32,
    /// Teams in the workgroup: a power of two.
    pub count: u32,
    /// Whether neighbouring threads are in different teams, instead of the same.
    pub interleaved: bool,
}

impl Team {
    /// Which team `thread` is in, and which member of it.
    pub fn place<'k>(self, thread: Val<'k>) -> (Val<'k>, Val<'k>) {
        match self {
            Team { count: 1, .. } => (thread.like(0), thread),
            Team {
                interleaved: true,
                count,
                ..
            } => (thread.urem(count), thread.udiv(count)),
            Team { size, .. } => (thread.udiv(size), thread.urem(size)),
        }
    }

    /// Combines each f32 or i32 over the team, and gives every member the same bits. The whole workgroup must take part,
    /// and a loop must hold a barrier between one round's call and the next.
    #[track_caller]
    pub fn reduce<'k>(
        self,
        arch: Arch,
        thread: Val<'k>,
        values: &[(ReduceOp, Val<'k>)],
    ) -> Vec<Val<'k>> {
        let (k, Team { size, count, .. }) = (thread.builder(), self);
        let (_blame, threads) = (k.blame_caller(), threads_of(k));
        let message = || {
            format!(
                "{count} teams of {size} must be the workgroup's {threads} threads, and a power of two"
            )
        };
        if !k.require(
            threads.is_power_of_two() && size.checked_mul(count) == Some(threads),
            message,
        ) {
            return values.iter().map(|&(_, value)| value).collect();
        }
        let lanes = if self.interleaved {
            1
        } else {
            self.size.min(arch.wave_size())
        };
        let partials: Vec<_> = values
            .iter()
            .map(|&(op, value)| reduce_lanes(arch, op, value, lanes))
            .collect();
        let parts = self.size / lanes;
        if parts == 1 {
            return partials;
        }

        let (team, member) = self.place(thread);
        let rows: Vec<_> = values
            .iter()
            .map(|_| {
                k.lds(Scalar::F32, self.count * parts)
                    .element(Scalar::F32, team * parts)
            })
            .collect();
        k.when(member.urem(lanes).eq(0), || {
            rows.iter().zip(partials).for_each(|(row, partial)| {
                row.element(Scalar::F32, member.udiv(lanes)).store(partial)
            });
        });
        k.barrier(Visibility::Lds);
        let total =
            |(row, &(op, value)): (Val<'k>, &(_, Val<'k>))| match parts > 16 && parts <= lanes {
                true => reduce_lanes(
                    arch,
                    op,
                    row.element(Scalar::F32, member.urem(parts))
                        .load(value.ty()),
                    parts,
                ),
                false => reduce_vector(arch, op, row.load(value.ty().with_count(parts))),
            };
        rows.into_iter().zip(values).map(total).collect()
    }
}
