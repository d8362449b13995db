//! The tile language, in which both users and the library write kernels.
//!
//! ```
//! use rocke_ir::typed::{Aligned, f16};
//! use rocke_ir::kernel;
//! use rocke_tile::{RegisterTile, TensorView, dot};
//!
//! // `relu(x w1) w2`, with the hidden layer in registers.
//! let arch = rocke_arch::validate_arch(Some("gfx942"))?.arch();
//! let mlp = kernel!("mlp", 128, |k, x: Aligned<&[f16]>, w: Aligned<&[f16]>, y: &mut [f32]| {
//!     k.set_arch(arch);
//!     let corner = [k.constant(0); 2];
//!     let load = |matrix| RegisterTile::load(&matrix, corner, [64, 64]);
//!     let weights = TensorView::new(w, &[2, 64, 64]);
//!
//!     let hidden = dot(&load(TensorView::new(x, &[64, 64])), &load(weights.index(0, 0)));
//!     let result = dot(&hidden.max(0.0).cast::<f16>(), &load(weights.index(0, 1)));
//!     result.store(&TensorView::new(y, &[64, 64]), corner);
//! });
//! rocke_ir::verify((**mlp.kernel()).clone(), arch)?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Each layer uses only those above it:
//!
//! | Module | Has |
//! |---|---|
//! | `layout` | [`Layout`], and the swizzles of LDS |
//! | `workgroup` | Reductions and scans of one value in each thread, and the order of workgroups |
//! | `memory` | [`TensorView`] and the other views of device memory, [`SharedTile`], and [`Source`] |
//! | `registers` | [`RegisterTile`]: its operators, conversions, loads, reductions and scans |
//! | `matrix` | [`dot`], and the [`TileProduct`] behind it |
//! | `pipeline` | [`Pipeline`], with its [`Loader`]s and its [`Schedule`] |
//! | `gemm`, `softmax` | [`Tiling`], which is a GEMM's main loop, and [`OnlineSoftmax`] |
//! | `skinny` | [`SkinnyTiling`], which is the main loop for 16 rows or fewer |
//!
//! Hardware enters as strategies of three pieces: the loader's [`Transfer`], the [`MatrixStep`] and
//! the pipeline's [`Schedule`].
//!
//! Nothing here fails as a kernel is built. A mistake is kept, with its author's line, for the
//! verifier to report. This crate does no I/O, and equal input gives equal IR.

#![forbid(unsafe_code)]

mod error;
mod gemm;
mod layout;
mod matrix;
mod memory;
mod pipeline;
mod registers;
mod skinny;
mod softmax;
mod workgroup;

pub use error::ProblemError;
pub use gemm::{Accumulators, GemmTile, OperandLoads, Producer, Scaling, TileSpace, Tiling};
pub use layout::{COLUMNS, Coords, Layout, ROWS, SharedAccess};
pub use matrix::{
    AtomCall, DotOperand, GemmShape, MatrixStep, Milestone, Multiplies, PendingDot, Side,
    TileProduct, dot, dot_add,
};
pub use memory::{
    Address, Block, Chunk, DEPTH, GlobalTile, IndexSpace, PageTable, Pages, Place, Sequence,
    SharedTile, Source, Stored, Stride, StridedTensor, TensorMap, TensorView, clamped_to_i32,
    narrow, rounded, storage_type, widen,
};
pub use pipeline::{Loader, Pipeline, Round, Schedule, Transfer};
pub use registers::{Position, RegisterTile, RowSums, TensorStores, TileOperand};
pub use skinny::{
    Codes, SkinnyFormat, SkinnyOperand, SkinnyProduct, SkinnyScales, SkinnySums, SkinnyTile,
    SkinnyTiling, halved_to_fnuz,
};
pub use softmax::{OnlineSoftmax, rounded_for_product};
pub use workgroup::{
    BAD_INDEX_WORD, Divisor, GroupTile, Groups, PingPong, ReduceOp, RowThreads, Scan, ordered_bits,
    pin_schedule, reduce_lanes, reduce_vector, reduce_workgroup, report_bad_index, scan_workgroup,
    xcd_order,
};
