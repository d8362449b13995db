//! Tile helpers and kernel families.

#![forbid(unsafe_code)]

mod family;
mod formula;
mod problem;
mod spec;

pub use family::{Family, Setting, families};
pub use formula::{BinaryOp, Formula, Node, ReduceOp, Term, UnaryOp};
pub use problem::{Arg, Dispatch, GemmTile, Kind, Launch, Machine, Problem, ProblemError, View};
pub use spec::Spec;
