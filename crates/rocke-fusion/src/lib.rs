//! Tensor graphs: their text form, their scheduling into fused kernels, and an f64 reference.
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
//! A [`Graph`] comes from text or from a [`GraphBuilder`]. Its [`Schedule`] divides it into fused
//! regions, once for all sizes and architectures, and a [`Plan`] lists the launches for given ones.
//! [`Graph::reference`] says what the results should be. A [`Family`] writes a graph from a few
//! settings.
//!
//! This crate does no I/O and reads no environment variable. Equal input gives equal plans, in
//! linear time.
//!
//! # Layers
//!
//! A module uses only those below it. `cargo xtask layers` refuses a cycle.
//!
//! | Module | Job |
//! |---|---|
//! | `family` | Named graph templates, such as `gemm`, and their settings |
//! | `plan` | A schedule at given sizes: dispatch, launches and the workspace |
//! | `reference`, `random` | A graph's results in f64 with tolerances, and seeded inputs for it |
//! | `schedule` | Decomposition, then vertical and horizontal fusion, on symbolic sizes |
//! | [`ops`] | The library's operations with kernels of their own, such as attention |
//! | [`operation`] | The names that an operation's author needs, gathered from the layers below |
//! | `text` | The parser and printer of `.graph` files, and the registry of their functions |
//! | `graph` | The IR: nodes, type inference, guards on sizes, the builder, the `Operation` trait |
//! | `tensor`, `estimate` | Types, strided views and host tensors; interval arithmetic |
//! | `size` | Symbolic integers |

#![forbid(unsafe_code)]

mod estimate;
mod family;
mod graph;
pub mod operation;
pub mod ops;
mod plan;
mod random;
mod reference;
mod schedule;
mod size;
mod tensor;
mod text;

pub use family::{Family, FamilyGraph, Setting, families, key_value};
pub use graph::{
    BindError, Graph, GraphBuilder, GraphError, IntoTensor, MAX_NODES, StrideNames, Tensor,
};
pub use plan::{Plan, PlanError, Step, StepArg, TENSOR_ALIGN};
pub use reference::{Check, Expected, Mismatch};
pub use rocke_arch::Scalar;
pub use schedule::{Boundary, Fusion, Place, Region, Schedule, Update};
pub use size::{Size, Sizes};
pub use tensor::{HostTensor, MAX_ELEMENTS, MAX_RANK, TensorType, WrongLength};
pub use text::{MAX_NESTING, ParseError};
