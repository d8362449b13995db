//! The checks that find bugs which a passing run on a GPU can hide.

pub(crate) mod global_races;
pub(crate) mod hazards;
pub(crate) mod lds_races;
pub(crate) mod unwritten;
pub(crate) mod waits;
mod wave_order;
