//! What the threads of a workgroup do together with one value each, and which work a workgroup
//! takes.

mod bad_index;
mod divisor;
mod grid;
mod groups;
mod ping_pong;
mod reduce;
mod scan;

pub use bad_index::{BAD_INDEX_WORD, report_bad_index};
pub use divisor::Divisor;
pub use grid::xcd_order;
pub use groups::{GroupTile, Groups};
pub use ping_pong::PingPong;
pub use reduce::{
    ReduceOp, RowThreads, ordered_bits, reduce_lanes, reduce_vector, reduce_workgroup,
};
use rocke_arch::{Arch, Caps};
use rocke_ir::{Axis, Builder, Kinds, Val, Visibility};
pub use scan::{Scan, scan_workgroup};

/// The threads of the workgroup, which tiles number along X alone.
#[track_caller]
pub(crate) fn threads_of(k: &Builder) -> u32 {
    let block = k.block_shape();
    k.require(block[1..] == [1, 1], || {
        format!("this takes a workgroup with one axis, not {block:?}")
    });
    block[0].max(1)
}

/// The architecture. If the author has not named it, the verifier says so.
#[track_caller]
pub(crate) fn arch_of(k: &Builder) -> Option<Arch> {
    k.require(k.arch().is_some(), || {
        "this depends on the architecture: start the kernel with `k.set_arch(arch)`".to_owned()
    });
    k.arch()
}

/// How many bits of the thread's number are sure to count lanes, and not waves.
pub(crate) fn lane_bits(k: &Builder) -> u32 {
    const SMALLEST_WAVE: u32 = 32;
    k.arch().map_or(SMALLEST_WAVE, Arch::wave_size).ilog2()
}

/// The number of the wave's first thread, in a register that its lanes share.
pub(crate) fn first_thread(k: &Builder) -> Val<'_> {
    k.hoisted(&[], || k.thread_id(Axis::X).first_lane())
}

/// In a loop, keeps LDS from being written while slower waves still read what the last round left.
pub(crate) fn await_last_round(k: &Builder) {
    if k.is_in_loop() {
        k.barrier(Visibility::Lds);
    }
}

/// Keeps the compiler from moving any instruction across this point, where it can be told to.
pub fn pin_schedule(k: &Builder) {
    if k.arch().is_some_and(|arch| arch.has(Caps::SCHEDULING)) {
        k.schedule_barrier(Kinds::empty());
    }
}
