//! Running results over the threads of a workgroup.

use rocke_arch::Arch;
use rocke_ir::typed::Elem;
use rocke_ir::{Axis, Operand, Val, Visibility};

use super::{await_last_round, threads_of};

/// What [`scan_workgroup`] gives a thread.
#[derive(Clone, Copy)]
pub struct Scan<'k, T> {
    /// The result for the threads before it.
    pub before: Val<'k, T>,
    /// The result for those and itself.
    pub through: Val<'k, T>,
    /// The result for all threads.
    pub total: Val<'k, T>,
}

/// Combines 32 bits from each thread, in the threads' order. `combine` is associative, and need not commute.
///
/// The whole workgroup must take part. It has one axis, and is whole waves or less than one.
#[track_caller]
pub fn scan_workgroup<'k, T: Elem>(
    arch: Arch,
    value: Val<'k, T>,
    identity: impl Operand<'k, T>,
    combine: impl Fn(Val<'k, T>, Val<'k, T>) -> Val<'k, T>,
) -> Scan<'k, T> {
    let k = value.builder();
    let (_blame, threads, identity) = (k.blame_caller(), threads_of(k), value.like(identity));
    let lanes = threads.min(arch.wave_size());
    k.require(threads % lanes == 0, || {
        format!("{threads} threads are not whole waves of {lanes}")
    });

    let thread = k.thread_id(Axis::X);
    let (wave, lane) = (thread.udiv(arch.wave_size()), thread.urem(arch.wave_size()));
    let earlier = |value: Val<'k, T>, by: u32| value.shuffle((lane - by).max(0));
    let distances = (0..lanes.next_power_of_two().ilog2()).map(|bit| 1 << bit);
    let through = distances.fold(value, |own, by| {
        lane.ge(by).select(combine(earlier(own, by), own), own)
    });
    let before = lane.eq(0).select(identity, earlier(through, 1));
    if threads == lanes {
        return Scan {
            before,
            through,
            total: through.shuffle(lanes - 1),
        };
    }

    let (elem, waves) = (value.ty().elem(), threads / lanes);
    let totals = k.lds(elem, waves * value.ty().count());
    await_last_round(k);
    k.when(lane.eq(lanes - 1), || {
        totals.offset(wave * 4).store(through.dynamic())
    });
    k.barrier(Visibility::Lds);
    let (mut ahead, mut total) = (identity, identity);
    for index in 0..waves {
        ahead = wave.eq(index).select(total, ahead);
        total = combine(total, totals.offset(index * 4).load(value.ty()).typed());
    }
    Scan {
        before: combine(ahead, before),
        through: combine(ahead, through),
        total,
    }
}
