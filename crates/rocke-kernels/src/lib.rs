//! The library's operators, and the kernels behind them, written in [`rocke_tile`].
//!
//! ```
//! use rocke_arch::{Scalar, validate_arch};
//! use rocke_kernels::{Cumsum, Operator, View};
//!
//! let arch = validate_arch(Some("gfx942"))?.arch();
//! let dispatch = |rows| {
//!     let shape = vec![rows, 4096];
//!     let view = View::contiguous(Scalar::F16, &shape);
//!     Cumsum { shape, input: view.clone(), output: view }.dispatch(arch.into())
//! };
//!
//! // Sizes are arguments: another number of rows is another grid, and the same kernel.
//! let [few, many] = [dispatch(1000)?, dispatch(7000)?];
//! assert_eq!(few.launches[0].spec, many.launches[0].spec);
//! rocke_ir::verify(few.launches[0].spec.build(), arch)?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! An [`Operator`] is work with its sizes and strides known. Dispatching it chooses its
//! [`Launch`]es, each of a kernel that is known by a [`Spec`] and built only if no cache has it.
//!
//! Each layer uses only those above it:
//!
//! | Module | Has |
//! |---|---|
//! | `formula` | [`Formula`]: what is computed for each element |
//! | `kernel` | [`KernelDef`], the one way to declare a kernel |
//! | `tensor` | [`View`], and what a kernel may assume of one |
//! | `operator` | [`OperatorDef`], its [`Config`], and the [`Machine`] that it is dispatched for |
//! | `ops` | A folder for each operator |
//!
//! Each kernel is one source for all targets. Arithmetic is in f32, and results are the same on
//! every run. This crate does no I/O.

#![forbid(unsafe_code)]

mod error;
mod formula;
mod kernel;
mod operator;
mod ops;
mod tensor;

pub use formula::{Accuracy, BinaryOp, Formula, Node, SUM_NOISE, Term, UnaryOp, mean_noise};
pub use kernel::{Arg, Declare, KernelDef, Launch, Promise, Spec, Workgroup};
pub use operator::{
    Authored, Config, Contents, Dispatch, Dispatcher, Footprint, FormulaKind, FormulaSummary,
    Machine, MatrixSummary, Operator, OperatorDef, Setting, TensorSummary, Tuning, TuningKey,
};
pub use ops::conv::{Convolution, ConvolutionConfig, Pass, Sliding};
pub use ops::cumsum::Cumsum;
pub use ops::gather::{Arange, Gather, GatherConfig, GatheredRows, Lookup, Scatter};
pub use ops::gemm::{
    Encoding, Gemm, GemmConfig, GemmOperand, GemmRates, GemmWork, Prologue, QuantFormat, Weights,
};
pub use ops::horizontal::HorizontalFusion;
pub use ops::moe::{ExpertSort, ExpertSortConfig};
pub use ops::pointwise::{Pointwise, PointwiseConfig};
pub use ops::reduction::{Reduction, ReductionConfig};
pub use ops::top_k::TopK;
pub use ops::{RowSplitConfig, attention};
pub use rocke_tile as tile;
pub use rocke_tile::{
    BAD_INDEX_WORD, GemmShape, GemmTile, ProblemError, ReduceOp, report_bad_index,
};
pub use tensor::{Elementwise, Tensor, View};
