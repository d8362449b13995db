//! Operations that bring their own kernels: the library's, such as attention, and a downstream crate's.
//!
//! An [`Operation`] says what its results are and how to compute them. [`GraphBuilder::apply`](crate::GraphBuilder::apply)
//! adds one to a graph in Rust, and a [`Registry`] gives it a name in `.graph` files.
//!
//! ```
//! use rocke_fusion::operation::*;
//! use rocke_fusion::{Fusion, Graph, TensorType};
//! use rocke_ir::{Axis, kernel};
//! use rocke_kernels::{Arg, Authored, Operator};
//!
//! /// Reverses a vector of up to 64 floats.
//! #[derive(Debug)]
//! struct Flip;
//!
//! impl Operation for Flip {
//!     fn name(&self) -> &'static str {
//!         "flip"
//!     }
//!
//!     fn infer(&self, operands: &[TensorType], require: &mut Require<'_>) -> Result<Vec<TensorType>, String> {
//!         let [length] = require.tensor("x", &operands[0], &[rocke_arch::Scalar::F32])?;
//!         require.at_most(&length, &64.into(), "the length")?;
//!         Ok(operands.to_vec())
//!     }
//!
//!     fn lower(&self, bound: &Binding<'_>) -> Result<Box<dyn Operator>, String> {
//!         let flip = kernel!("flip", 64, |k, x: *const f32, y: *mut f32, n: i32| {
//!             let i = k.global_id(Axis::X);
//!             k.when(i.lt(n), || y.store(i, x.load(n - 1 - i)));
//!         });
//!         let args = vec![Arg::Input(0), Arg::Output(0), Arg::I32(bound.inputs[0].shape[0] as i32)];
//!         Ok(Box::new(Authored { kernel: flip.kernel().clone(), grid: [1; 3], args }))
//!     }
//!
//!     fn reference(&self, given: &Given<'_>) -> Result<Vec<Array>, String> {
//!         let mut x = given.operands[0].clone();
//!         x.items.reverse();
//!         Ok(vec![x])
//!     }
//! }
//!
//! let mut registry = Registry::new();
//! registry.register("flip", &["input"], |call| {
//!     let x = call.get("input")?;
//!     call.apply(Flip, &[x])
//! });
//! let graph = Graph::parse_with("graph g(x: f32[N]) { return flip(exp(x)) }", &registry)?;
//! assert_eq!(graph.schedule(Fusion::On).regions()[1].kind(), "flip");
//! # Ok::<(), rocke_fusion::ParseError>(())
//! ```

use std::any::Any;
use std::fmt;

use rocke_arch::{Arch, MatrixAccuracy, Scalar};
use rocke_kernels::{Formula, Operator, View};

pub use crate::graph::{NodeId, Require};
pub use crate::random::Draw;
pub use crate::reference::{Array, Estimate};
pub use crate::text::{Arguments, FromArgument, Mistake, Registry};
use crate::{Sizes, TensorType};

/// An operation that is not a formula of the graph's primitives. A value holds its settings, such as a stride.
///
/// Its results depend on its operands alone, so one whose results have no use is not run.
pub trait Operation: Any + fmt::Debug + Send + Sync {
    /// What reports and `.graph` files call it.
    fn name(&self) -> &'static str;

    /// The arguments of its call in a `.graph` file, given the operands' names.
    fn arguments(&self, operands: &[&str]) -> String {
        operands.join(", ")
    }

    /// The types of its results, or why these operands will not do. It has at least one.
    fn infer(
        &self,
        operands: &[TensorType],
        require: &mut Require<'_>,
    ) -> Result<Vec<TensorType>, String>;

    /// The work for its kernels. `Arg::Input` and `Arg::Output` count as in the [`Binding`].
    fn lower(&self, bound: &Binding<'_>) -> Result<Box<dyn Operator>, String>;

    /// Its results by definition, or why these values have none. The last rounding of each is allowed for afterwards.
    fn reference(&self, given: &Given<'_>) -> Result<Vec<Array>, String>;

    /// The strides that its kernels take for an operand. One that has others is copied.
    fn operand_layout(&self, _operand: usize) -> Layout {
        Layout::RowMajor
    }

    /// The strides that its kernels take for a result. More freedom lets them write where a copy would put it.
    fn result_layout(&self, _result: usize) -> Layout {
        Layout::RowMajor
    }

    /// The operand that a result is a changed form of. The kernels then find both in the same row-major memory, and
    /// write only what changes. From a graph's input to its output, that is an [`Update`](crate::Update).
    fn updates(&self, _result: usize) -> Option<usize> {
        None
    }

    /// Whether its kernels apply an [`Epilogue`] to its one result.
    fn takes_epilogue(&self) -> bool {
        false
    }

    /// Whether its integer operands hold packed codes, so that only their bits count and not their sign.
    fn unpacks_integers(&self) -> bool {
        false
    }

    /// How to draw an operand that is a random input, given the shapes of all.
    fn draw(&self, _operand: usize, _shapes: &[Vec<u64>]) -> Option<Draw> {
        None
    }

    /// The multiplications and additions of its matrix products, for reports.
    fn matrix_flops(&self, _bound: &Binding<'_>) -> u64 {
        0
    }
}

/// Which strides a kernel takes. An axis of size one may have any.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    /// Those of [`View::contiguous`].
    RowMajor,
    /// Any, with neighbours along the last axis side by side.
    UnitLast,
    /// Any. An operand's may be zero.
    Strided,
}

/// An [`Operation`]'s tensors, once the sizes have values.
#[derive(Clone, Debug)]
pub struct Binding<'a> {
    /// The operands, in order.
    pub inputs: Vec<Strided>,
    /// The results or, with an epilogue, the outputs of that.
    pub outputs: Vec<Strided>,
    /// Present if the operation [takes one](Operation::takes_epilogue).
    pub epilogue: Option<Epilogue>,
    /// The named sizes.
    pub sizes: &'a Sizes,
}

/// A tensor in device memory.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Strided {
    /// The size of each axis.
    pub shape: Vec<u64>,
    /// Its type, strides and alignment.
    pub view: View,
}

/// Pointwise work on a result, before anything is stored.
#[derive(Clone, Debug, PartialEq)]
pub struct Epilogue {
    /// `Term::Product` is the result. It has an output for each of [`Binding::outputs`].
    pub formula: Formula,
    /// What `Term::Input` reads, over the result's shape. As `Arg::Input` they come after the operands.
    pub inputs: Vec<View>,
    /// What `Term::Scalar` reads.
    pub scalars: Vec<f32>,
}

/// What [`Operation::reference`] works from.
#[derive(Debug)]
pub struct Given<'a> {
    /// The operands' values.
    pub operands: &'a [&'a Array],
    /// The operands' element types.
    pub dtypes: Vec<Scalar>,
    /// The results' shapes.
    pub shapes: Vec<Vec<usize>>,
    /// The named sizes.
    pub sizes: &'a Sizes,
    /// The architecture to allow for, or `None` for all of them.
    pub(crate) arch: Option<Arch>,
}

impl Given<'_> {
    /// What [`Array::matmul`] must allow for, in a product whose left factor is stored as `dtype`.
    pub fn matrix_accuracy(&self, dtype: Scalar) -> MatrixAccuracy {
        crate::reference::matrix_accuracy(self.arch, dtype)
    }
}
