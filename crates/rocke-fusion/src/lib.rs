//! Tensor graphs: their text form, their scheduling into fused kernels, and an f64 reference to check those.
//!
//! ```
//! use rocke_fusion::{Fusion, Graph};
//!
//! let graph = Graph::parse(
//!     "graph block(x: f16[M, 64], w: f16[256, 64], b: f16[256]) {
//!          y = gelu(rms_norm(x) @ w.T + b)
//!          return y
//!      }",
//! )?;
//! let schedule = graph.schedule(Fusion::On);
//! let ops: Vec<_> = schedule.regions().iter().map(|region| region.ops.join(" ")).collect();
//! assert_eq!(ops, ["rms_norm", "matmul add gelu"]);
//! # Ok::<(), rocke_fusion::ParseError>(())
//! ```
//!
//! A [`Graph`] comes from text or from a [`GraphBuilder`]. Its [`Schedule`] divides it into regions, once for all
//! sizes and architectures, and a [`Plan`] lists the launches for given ones. [`Graph::reference`] says what the
//! results should be.
//!
//! This crate does no I/O and reads no environment variable. Equal input gives equal plans, in linear time.

#![forbid(unsafe_code)]

mod graph;
mod host;
pub mod operation;
pub mod ops;
mod plan;
mod random;
mod reference;
mod schedule;
mod size;
mod text;

pub use graph::{
    BindError, Graph, GraphBuilder, GraphError, MAX_ELEMENTS, MAX_NODES, MAX_RANK, Operand,
    StrideNames, Tensor, TensorType,
};
pub use host::{HostTensor, WrongLength};
pub use plan::{Plan, PlanError, Step, StepArg, TENSOR_ALIGN};
pub use reference::{Check, Expected, Miss};
pub use rocke_arch::Scalar;
pub use schedule::{Boundary, Fusion, Place, Region, Schedule, Update};
pub use size::{Size, Sizes};
pub use text::{MAX_NESTING, ParseError};
