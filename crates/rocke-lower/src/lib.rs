//! Lowers verified kernels to AMDGPU LLVM IR text, or to PTX for NVIDIA GPUs.
//!
//! ```
//! use rocke_arch::validate_arch;
//! use rocke_ir::verify;
//! use rocke_lower::{Flavor, llvm_ir};
//!
//! let text = "rir 1
//! kernel fill(%out: ptr(i32) write) block(1) {
//!     %seven: i32 = const[7]
//!     store[4, cached] %out, %seven
//! }";
//! let kernel = verify(text.parse()?, validate_arch(Some("gfx942"))?.arch())?;
//! assert!(llvm_ir(&kernel.optimize(), &Flavor::LLVM22).contains("store i32 7"));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Lowering cannot fail, does no I/O, and gives equal bytes for equal kernels wherever they were written. The IR
//! is meant to go straight to the code generator, so it carries the attributes that LLVM's optimiser would infer.

#![forbid(unsafe_code)]

mod llvm;
mod ptx;

pub use llvm::{llvm_ir, llvm_ir_with_lines};
pub use ptx::ptx;
pub use rocke_arch::Flavor;
