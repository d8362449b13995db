//! Kernels whose types Rust checks.
//!
//! ```
//! use rocke_ir::{Axis, kernel};
//!
//! let saxpy = kernel!("saxpy", 256, |k, a: f32, x: &[f32], y: &mut [f32]| {
//!     let i = k.global_id(Axis::X);
//!     y.store(i, a * x.load(i) + y.load(i));
//! });
//! assert_eq!(saxpy.kernel().signature().params[1].name, "x");
//! ```
//!
//! These are the ops of [`Builder`](crate::Builder) and [`Val`](crate::Val), with their element types named.
//! [`dynamic`](crate::Val::dynamic) and [`typed`](crate::Val::typed) go from one form to the other, and add no code.
//!
//! Types do not mix without a `cast`:
//!
//! ```compile_fail,E0277
//! # use rocke_ir::{kernel, typed::f16};
//! kernel!("mixed", 64, |k, a: f32, x: &[f16], y: &mut [f32]| y.store(0, a * x.load(0)));
//! ```
//!
//! ```
//! # use rocke_ir::{kernel, typed::f16};
//! kernel!("cast", 64, |k, a: f32, x: &[f16], y: &mut [f32]| y.store(0, a * x.load(0).cast::<f32>()));
//! ```
//!
//! An integer takes no fraction, and a float is no index:
//!
//! ```compile_fail,E0277
//! rocke_ir::kernel!("fraction", 64, |k, n: i32, y: &mut [i32]| y.store(0, n * 0.5));
//! ```
//!
//! ```compile_fail,E0277
//! rocke_ir::kernel!("index", 64, |k, a: f32, y: &mut [f32]| y.store(a, a));
//! ```
//!
//! An input cannot be written:
//!
//! ```compile_fail,E0599
//! rocke_ir::kernel!("input", 64, |k, x: &[f32]| x.store(0, 1.0));
//! ```
//!
//! A loop gives back what it was given:
//!
//! ```compile_fail,E0308
//! rocke_ir::kernel!("carried", 64, |k, a: f32, n: i32| {
//!     k.for_range(0, n, 1, (a, n), |_, (a, n)| (n, a));
//! });
//! ```

mod carry;
mod debug;
mod definition;
mod elem;
mod memory;
mod slice;
mod thread;

pub use carry::Carry;
pub use debug::Printable;
pub use definition::{Aligned, BlockShape, Definition, MultipleOf, Parameter, Parameters};
pub use elem::{Bits, Byte, Dynamic, Elem, Float, Half, Int, Known, Number, Truth};
pub use half::{bf16, f16};
pub use memory::{Index, Mutability, Ptr, ReadOnly, Writable};
pub use slice::Slice;
pub use thread::Thread;
