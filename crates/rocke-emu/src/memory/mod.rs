//! Device memory, LDS and scratch.

pub(crate) mod device;
mod sparse;
pub(crate) mod word;
