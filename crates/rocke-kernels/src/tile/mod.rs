//! Helpers for kernels that work on two-dimensional tiles.
//!
//! Every layout here is linear in the bits of an index, as the hardware's own are. So a thread's share of an
//! address is computed once, with a few shifts, and the rest is a constant in the instruction.

mod chain;
mod choice;
mod copier;
mod distribution;
mod feed;
mod fma;
mod global;
mod main_loop;
mod pipeline;
mod product;
mod reduce;
mod registers;
mod scales;
mod scan;
mod schedule;
mod shared;
mod source;
mod staging;
mod tiling;
mod view;

pub use chain::{Held, RowProduct, Runs};
pub(crate) use choice::{Job, Loads, SKINNY, Split};
pub use distribution::{Coords, Distribution};
pub use global::GlobalTile;
pub use pipeline::{Loader, Pipeline, Round};
pub use product::{Reading, TileProduct};
pub use reduce::{Team, ordered_bits, reduce_lanes, reduce_vector, reduce_workgroup};
pub use registers::RegisterTile;
use rocke_arch::{Arch, Caps};
use rocke_ir::{Builder, Kinds, Visibility};
pub use scan::{Scan, scan_workgroup};
pub use schedule::{GroupTile, by_chiplet};
pub use shared::{SharedAccess, SharedTile};
pub use source::{Place, Source, Stored};
pub(crate) use source::{clipped, pieces, rows_of};
pub(crate) use staging::{Staging, as_words};
pub use tiling::{Sums, Tiling};
pub use view::TensorView;

/// The threads of the workgroup, which these helpers number along X alone.
#[track_caller]
fn threads_of(k: &Builder) -> u32 {
    let block = k.block_shape();
    k.require(block[1..] == [1, 1], || {
        format!("this takes a workgroup with one axis, not {block:?}")
    });
    block[0].max(1)
}

/// In a loop, keeps LDS from being written while slower waves still read what the last round left there.
fn await_last_round(k: &Builder) {
    if k.is_in_loop() {
        k.barrier(Visibility::Lds);
    }
}

/// Keeps the compiler from moving anything across this point.
pub(crate) fn pin_schedule(k: &Builder, arch: Arch) {
    if arch.has(Caps::SCHEDULING) {
        k.schedule_barrier(Kinds::empty());
    }
}
