//! The kernel families, and the tile helpers that they are written with.
//!
//! ```
//! use rocke_arch::validate_arch;
//! use rocke_kernels::Family;
//!
//! let arch = validate_arch(Some("gfx942"))?.arch();
//! let softmax = Family::named("softmax").unwrap();
//! let dispatch = |rows| softmax.problem([rows, "cols=4096"])?.dispatch(arch.into());
//!
//! // Sizes are arguments: another number of rows is another grid, and the same kernel.
//! let (few, many) = (dispatch("rows=1000")?, dispatch("rows=7000")?);
//! assert_eq!(few.launches[0].spec, many.launches[0].spec);
//! rocke_ir::verify(few.launches[0].spec.build(), arch)?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! A [`Problem`] is a [`Formula`] over sizes and strides. Dispatching it picks a [`Spec`] for each launch: the class
//! of problems that one kernel serves. Each family is one source for all targets, written against the wave size,
//! atoms and capabilities of `rocke-arch`. Arithmetic is in f32, and results are the same on every run.

#![forbid(unsafe_code)]

mod access;
pub mod attention;
mod call;
mod candidates;
mod class;
mod conv;
mod epilogue;
mod evaluate;
mod family;
mod formula;
mod gemm;
mod geometry;
mod moe;
mod operator;
mod params;
mod pointwise;
mod problem;
mod report;
mod rows;
mod side_by_side;
mod small;
mod spec;
pub mod tile;
mod transpose;

pub use candidates::Footprint;
pub use conv::{Convolution, Pass, Sliding};
pub use family::{Example, Family, FamilyProblem, Operand, Setting, families};
pub use formula::{
    Accuracy, BinaryOp, Formula, Node, ReduceOp, SUM_NOISE, Term, UnaryOp, mean_noise,
};
pub use gemm::{Coding, Format, GemmOptions, Prologue, Weights};
pub use moe::ExpertSort;
pub use operator::{Authored, Operator};
pub use problem::{
    Arg, Dispatch, GemmTile, Kind, Launch, Machine, Problem, ProblemError, Tuning, View,
};
pub use report::{BAD_INDEX_WORD, report_bad_index};
pub use side_by_side::SideBySide;
pub use small::{Cumsum, Gather, TopK};
pub use spec::Spec;
