//! The library's kernels, and the tile helpers that they are written with.
//!
//! A [`Problem`] is a [`Formula`] over sizes and strides. Dispatching it picks a [`Spec`] for each launch: the class
//! of problems that one kernel serves. Each kernel is one source for all targets, written against the wave size,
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
