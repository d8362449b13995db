//! Prefix scans over the threads of a workgroup: Hillis and Steele's within each wave, and then the
//! totals of the earlier waves, through LDS.
//!
//! ```text
//! lane        0    1     2     3
//! by 1        a    ab    bc    cd
//! by 2        a    ab    abc   abcd
//! ```

use rocke_arch::Arch;
use rocke_ir::typed::Elem;
use rocke_ir::{Axis, Operand, Val, Visibility};

use super::{await_last_round, threads_of};
use crate::layout::bits::powers;

/// What [`scan_workgroup`] gives a thread.
#[derive(Clone, Copy)]
pub struct Scan<'k, T> {
    /// The exclusive scan: the result for the threads before it.
    pub before: Val<'k, T>,
    /// The inclusive scan: the result for those and itself.
    pub through: Val<'k, T>,
    /// The result for all threads.
    pub total: Val<'k, T>,
}

/// Combines 32 bits from each thread, in the threads' order. `combine` is associative, and need not
/// commute.
///
/// The whole workgroup must take part. It has one axis, and is whole waves or less than one.
#[track_caller]
pub fn scan_workgroup<'k, T: Elem>(
    arch: Arch,
    value: Val<'k, T>,
    identity: impl Operand<'k, T>,
    combine: impl Fn(Val<'k, T>, Val<'k, T>) -> Val<'k, T>,
) -> Scan<'k, T> {
    const VALUE_BYTES: u32 = 4;
    let k = value.builder();
    let _blame = k.blame_caller();
    let identity = value.like(identity);
    let threads = threads_of(k);
    let lanes = threads.min(arch.wave_size());
    k.require(threads.is_multiple_of(lanes), || {
        format!("{threads} threads are not whole waves of {lanes}")
    });
    let wave = k.thread_id(Axis::X).udiv(arch.wave_size());
    let lane = k.thread_id(Axis::X).urem(arch.wave_size());

    let through = scan_lanes(value, lane, lanes, &combine);
    let before = lane.eq(0).select(identity, earlier(through, lane, 1));
    if threads == lanes {
        return Scan {
            before,
            through,
            total: through.shuffle(lanes - 1),
        };
    }

    let waves = threads / lanes;
    let wave_totals = k.lds(value.ty().elem(), waves * value.ty().count());
    await_last_round(k);
    k.when(lane.eq(lanes - 1), || {
        wave_totals
            .offset(wave * VALUE_BYTES)
            .store(through.dynamic())
    });
    k.barrier(Visibility::Lds);

    let mut earlier_waves = identity;
    let mut total = identity;
    for index in 0..waves {
        earlier_waves = wave.eq(index).select(total, earlier_waves);
        total = combine(
            total,
            wave_totals
                .offset(index * VALUE_BYTES)
                .load(value.ty())
                .typed(),
        );
    }
    Scan {
        before: combine(earlier_waves, before),
        through: combine(earlier_waves, through),
        total,
    }
}

/// The inclusive scan over the first `lanes` of a wave.
pub(super) fn scan_lanes<'k, T: Elem>(
    value: Val<'k, T>,
    lane: Val<'k>,
    lanes: u32,
    combine: impl Fn(Val<'k, T>, Val<'k, T>) -> Val<'k, T>,
) -> Val<'k, T> {
    powers(1, lanes.next_power_of_two()).fold(value, |own, by| {
        lane.ge(by)
            .select(combine(earlier(own, lane, by), own), own)
    })
}

fn earlier<'k, T: Elem>(value: Val<'k, T>, lane: Val<'k>, by: u32) -> Val<'k, T> {
    value.shuffle((lane - by).max(0))
}
