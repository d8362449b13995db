//! Helpers for kernels that work on two-dimensional tiles.
//!
//! Every layout here is linear in the bits of an index, as the hardware's own are. So a thread's share of an
//! address is computed once, with a few shifts, and the rest is a constant in the instruction.

mod distribution;
mod global;
mod product;
mod reduce;
mod shared;

pub use distribution::{Coords, Distribution};
pub use global::GlobalTile;
pub use product::TileProduct;
pub use reduce::{Team, reduce_lanes, reduce_vector};
pub use shared::{SharedAccess, SharedTile};
