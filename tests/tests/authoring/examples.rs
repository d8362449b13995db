//! Runs the kernels of docs/examples/rust/tiles.

#![allow(dead_code, reason = "each example has a `main`")]

#[path = "../../../docs/examples/rust/tiles/src/bin/cross_entropy.rs"]
mod cross_entropy;
#[path = "../../../docs/examples/rust/tiles/src/bin/linear_attention.rs"]
mod linear_attention;

use crate::devices;

#[test]
fn fused_cross_entropy() -> Result<(), rocke::Error> {
    devices().iter().try_for_each(cross_entropy::run)
}

#[test]
fn chunked_linear_attention() -> Result<(), rocke::Error> {
    devices().iter().try_for_each(linear_attention::run)
}
