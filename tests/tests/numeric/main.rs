//! Graphs on devices, against the f64 reference.
//!
//! `ROCKE_TEST_DEVICE` lists the devices, with commas: `hip:0`, `cuda:0`, `emu:gfx942`, or `emu` for the emulator on
//! every AMD architecture. Every case then runs on each. Unset, the main cases run on all of `emu`, and the others
//! take turns among those architectures. `ROCKE_TEST_GRAPHS` is the number of random graphs.

mod harness;
mod kernels;
mod ops;
mod programs;
mod random;
mod shapes;
mod special;
