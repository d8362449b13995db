//! Reductions within a thread, a wave and a workgroup:
//!
//! ```text
//! a thread's vector ──halves──▶ scalar ──butterfly of shuffles──▶ wave ──LDS──▶ workgroup
//! ```
//!
//! The order is fixed, so results are the same on every run.

use rocke_arch::{Arch, Caps, Scalar};
use rocke_ir::{Axis, Type, Val, Visibility};

use super::{await_last_round, threads_of};

/// A way to combine many values into one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ReduceOp {
    /// The sum.
    Sum,
    /// The product.
    Prod,
    /// The greatest, keeping NaN.
    Max,
    /// The least, keeping NaN.
    Min,
}

impl ReduceOp {
    /// Every one of them.
    pub const ALL: &[ReduceOp] = &[ReduceOp::Sum, ReduceOp::Prod, ReduceOp::Max, ReduceOp::Min];

    /// Its name in PyTorch.
    pub fn name(self) -> &'static str {
        match self {
            ReduceOp::Sum => "sum",
            ReduceOp::Prod => "prod",
            ReduceOp::Max => "amax",
            ReduceOp::Min => "amin",
        }
    }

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

    /// Whether each step would take several instructions, to keep NaN.
    fn is_slow(self, arch: Arch, value: Val<'_>) -> bool {
        let is_extreme = matches!(self, ReduceOp::Max | ReduceOp::Min);
        is_extreme && value.ty().elem() == Scalar::F32 && !arch.has(Caps::NAN_MIN_MAX)
    }
}

/// Turns the bits of f32s into integers that have the same order, and those back.
#[track_caller]
pub fn ordered_bits(bits: Val<'_>) -> Val<'_> {
    bits ^ bits.ashr(31).lshr(1)
}

/// Combines the elements of an f32 or i32 vector whose length is a power of two.
#[track_caller]
pub fn reduce_vector(arch: Arch, op: ReduceOp, vector: Val<'_>) -> Val<'_> {
    let k = vector.builder();
    let _blame = k.blame_caller();
    let len = vector.ty().count();
    if !k.require(len.is_power_of_two(), || {
        format!("{len} elements are not a power of two")
    }) {
        return vector.at(0);
    }
    if op.is_slow(arch, vector) && len > 2 {
        // Passing over NaN, and looking for it two elements at a time, takes a third of the
        // instructions.
        let pick = |best, index| match op {
            ReduceOp::Max => vector.at(index).max_num(best),
            _ => vector.at(index).min_num(best),
        };
        let best = (1..len).fold(vector.at(0), pick);
        let pairs = (0..len / 2).map(|pair| vector.at(2 * pair).unordered(vector.at(2 * pair + 1)));
        let any_nan = pairs.reduce(|a, b| a | b).expect("there are pairs");
        return any_nan.select(best.like(f32::NAN), best);
    }
    let halves = (0..len.ilog2()).rev().map(|bit| 1 << bit);
    halves.fold(vector, |vector, half| {
        op.combine(vector.slice(0, half), vector.slice(half, half))
    })
}

/// Combines an f32 or an i32 over each aligned group of `lanes` lanes, and gives them all the same
/// bits.
#[track_caller]
pub fn reduce_lanes<'k>(arch: Arch, op: ReduceOp, value: Val<'k>, lanes: u32) -> Val<'k> {
    // Once groups of four agree, DPP's mirrors reach the other half as well as a flip does, for
    // less.
    const BUTTERFLY: [u32; 6] = [1, 2, 7, 15, 16, 32];
    let k = value.builder();
    let _blame = k.blame_caller();
    let most = arch.wave_size();
    let is_valid =
        lanes.is_power_of_two() && lanes <= most && matches!(value.ty(), Type::F32 | Type::I32);
    let message = || {
        format!(
            "this takes f32 or i32 in a power of two of lanes up to {most}, not {} in {lanes}",
            value.ty()
        )
    };
    if !k.require(is_valid, message) {
        return value;
    }
    let masks = BUTTERFLY.into_iter().take(lanes.ilog2() as usize);
    let butterfly = |value: Val<'k>| {
        masks.fold(value, |value, mask| {
            op.combine(value, value.shuffle_xor(mask))
        })
    };
    if !op.is_slow(arch, value) || lanes <= 2 {
        return butterfly(value);
    }
    // As ordered integers, with NaN at the winning end, each step is one instruction instead of
    // five.
    let nan_key = if op == ReduceOp::Max {
        i32::MAX
    } else {
        i32::MIN
    };
    let key = ordered_bits(value.bitcast(Scalar::I32));
    let key = value.unordered(value).select(key.like(nan_key), key);
    ordered_bits(butterfly(key)).bitcast(Scalar::F32)
}

/// Combines a scalar or a vector from each thread, and gives them all the same bits.
///
/// The whole workgroup must take part. It has one axis, and a power of two of threads.
#[track_caller]
pub fn reduce_workgroup<'k>(arch: Arch, op: ReduceOp, value: Val<'k, f32>) -> Val<'k, f32> {
    let k = value.builder();
    let _blame = k.blame_caller();
    let all = RowThreads {
        per_row: threads_of(k),
        rows: 1,
        interleaved: false,
    };
    await_last_round(k);
    let own = reduce_vector(arch, op, value.dynamic());
    all.reduce(arch, &[(op, own)])[0].typed()
}

/// How the threads of a workgroup share some rows. For two rows of four threads:
///
/// ```text
/// thread              0 1 2 3 4 5 6 7
/// row                 0 0 0 0 1 1 1 1
/// row, interleaved    0 1 0 1 0 1 0 1      for rows that are columns in memory
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RowThreads {
    /// The threads that share a row: a power of two.
    pub per_row: u32,
    /// The rows of a workgroup: a power of two.
    pub rows: u32,
    /// Whether neighbouring threads have different rows, instead of the same.
    pub interleaved: bool,
}

impl RowThreads {
    /// The threads of the workgroup.
    pub fn total(self) -> u32 {
        self.per_row.saturating_mul(self.rows)
    }

    /// The row of `thread`.
    pub fn row(self, thread: Val<'_>) -> Val<'_> {
        match self {
            RowThreads { rows: 1, .. } => thread.like(0),
            RowThreads {
                interleaved: true, ..
            } => thread.urem(self.rows),
            _ => thread.udiv(self.per_row),
        }
    }

    /// Its number among the threads of its row.
    pub fn rank(self, thread: Val<'_>) -> Val<'_> {
        match self {
            RowThreads { rows: 1, .. } => thread,
            RowThreads {
                interleaved: true, ..
            } => thread.udiv(self.rows),
            _ => thread.urem(self.per_row),
        }
    }

    /// Combines each f32 or i32 over its row, and gives all the row's threads the same bits.
    ///
    /// The whole workgroup must take part. A loop needs a barrier between one round's call and the
    /// next.
    #[track_caller]
    pub fn reduce<'k>(self, arch: Arch, values: &[(ReduceOp, Val<'k>)]) -> Vec<Val<'k>> {
        let Some(k) = values.first().map(|(_, value)| value.builder()) else {
            return Vec::new();
        };
        let _blame = k.blame_caller();
        let threads = threads_of(k);
        let message = || {
            let RowThreads { rows, per_row, .. } = self;
            format!(
                "{rows} rows of {per_row} must be the workgroup's {threads} threads, and a power of two"
            )
        };
        if !k.require(
            threads.is_power_of_two() && self.total() == threads,
            message,
        ) {
            return values.iter().map(|&(_, value)| value).collect();
        }

        let lanes = if self.interleaved {
            1
        } else {
            self.per_row.min(arch.wave_size())
        };
        let partials: Vec<_> = values
            .iter()
            .map(|&(op, value)| reduce_lanes(arch, op, value, lanes))
            .collect();
        let parts = self.per_row / lanes;
        if parts == 1 {
            return partials;
        }

        let thread = k.thread_id(Axis::X);
        let row = self.row(thread);
        let rank = self.rank(thread);
        let allocate = |_| {
            k.lds(Scalar::F32, self.rows * parts)
                .element(Scalar::F32, row * parts)
        };
        let exchanges: Vec<_> = values.iter().map(allocate).collect();
        k.when(rank.urem(lanes).eq(0), || {
            for (exchange, partial) in exchanges.iter().zip(partials) {
                exchange
                    .element(Scalar::F32, rank.udiv(lanes))
                    .store(partial);
            }
        });
        k.barrier(Visibility::Lds);

        // Each thread reads all the partial results, unless shuffles take fewer instructions.
        const MOST_READ_BY_A_THREAD: u32 = 16;
        let total = |(exchange, &(op, value)): (Val<'k>, &(_, Val<'k>))| {
            if parts > MOST_READ_BY_A_THREAD && parts <= lanes {
                let partial = exchange
                    .element(Scalar::F32, rank.urem(parts))
                    .load(value.ty());
                reduce_lanes(arch, op, partial, parts)
            } else {
                reduce_vector(arch, op, exchange.load(value.ty().with_count(parts)))
            }
        };
        exchanges.into_iter().zip(values).map(total).collect()
    }
}
