//! A family's problem, and the tensors that it takes.

use std::fmt;
use std::ops::{Deref, Range};
use std::sync::Arc;

use rocke_arch::{Access, Scalar};

use crate::{Arg, Kind, Operator};

/// What a [`Family`](super::Family) makes of its settings: an [`Operator`], and the tensors that it takes.
#[derive(Clone, Debug)]
pub struct FamilyProblem {
    pub(super) name: &'static str,
    pub(super) settings: Vec<String>,
    operator: Arc<dyn Operator>,
    inputs: Vec<Operand>,
    outputs: Vec<Operand>,
    bytes_moved: u64,
    matrix_flops: u64,
}

/// A row-major tensor that some work reads or writes.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Operand {
    /// Its name, which no other input, or no other output, has.
    pub name: String,
    /// The element type.
    pub dtype: Scalar,
    /// The shape as it is stored. A transposed matrix has its sides exchanged, and a packed one counts whole elements.
    pub shape: Vec<u64>,
    /// Inputs are read. Outputs are written, or with `ReadWrite` are updated in place.
    pub access: Access,
    /// Values that make sense in it, for a test or a benchmark.
    pub example: Example,
    /// Whether it holds packed codes, such as 4-bit weights or MX scales, of which only the bits count.
    pub is_packed: bool,
}

/// Values that make sense in an [`Operand`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Example {
    /// Any of its type.
    Any,
    /// Whole numbers in this range.
    Within(Range<i64>),
    /// `first + step * position`.
    Ramp {
        /// The first element.
        first: u64,
        /// From one element to the next.
        step: u64,
    },
}

impl Operand {
    /// An input that may hold any values.
    pub fn new(name: impl Into<String>, dtype: Scalar, shape: impl Into<Vec<u64>>) -> Operand {
        Operand {
            name: name.into(),
            dtype,
            shape: shape.into(),
            access: Access::Read,
            example: Example::Any,
            is_packed: false,
        }
    }

    /// The same tensor, as an output.
    #[must_use]
    pub fn written(self) -> Operand {
        Operand {
            access: Access::Write,
            ..self
        }
    }

    /// Whether a tensor of this type and shape can be it.
    pub fn takes(&self, dtype: Scalar, shape: &[u64]) -> bool {
        self.shape == shape
            && (self.dtype == dtype || self.is_packed && self.dtype.packs_like(dtype))
    }

    pub(crate) fn updated(self) -> Operand {
        Operand {
            access: Access::ReadWrite,
            ..self
        }
    }

    pub(crate) fn below(self, bound: u64) -> Operand {
        self.within(0..bound.try_into().unwrap_or(i64::MAX))
    }

    pub(crate) fn within(self, range: Range<i64>) -> Operand {
        Operand {
            example: Example::Within(range),
            ..self
        }
    }

    pub(crate) fn ramp(self, first: u64, step: u64) -> Operand {
        Operand {
            example: Example::Ramp { first, step },
            ..self
        }
    }

    /// The memory that it takes.
    pub fn bytes(&self) -> u64 {
        self.shape
            .iter()
            .copied()
            .fold(self.dtype.bytes().into(), u64::saturating_mul)
    }
}

/// As in a graph's header: `a: f16[64, 128]`.
impl fmt::Display for Operand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}{:?}", self.name, self.dtype, self.shape)
    }
}

impl FamilyProblem {
    /// Inputs and outputs are each in the operator's order, with a GEMM's two matrices in front.
    pub(crate) fn new(
        operator: impl Operator + 'static,
        operands: impl IntoIterator<Item = Operand>,
    ) -> Self {
        let (inputs, outputs): (Vec<_>, _) = operands
            .into_iter()
            .partition(|operand| operand.access == Access::Read);
        let bytes_moved = inputs
            .iter()
            .chain(&outputs)
            .map(Operand::bytes)
            .fold(0, u64::saturating_add);
        FamilyProblem {
            name: "",
            settings: Vec::new(),
            operator: Arc::new(operator),
            inputs,
            outputs,
            bytes_moved,
            matrix_flops: 0,
        }
    }

    /// For a problem that touches only a part of some operands.
    pub(crate) fn moving(self, parts: &[u64]) -> Self {
        FamilyProblem {
            bytes_moved: parts.iter().copied().fold(0, u64::saturating_add),
            ..self
        }
    }

    /// For a problem whose multiplications number the product of `factors`.
    pub(crate) fn multiplying(self, factors: &[u64]) -> Self {
        FamilyProblem {
            matrix_flops: factors.iter().copied().fold(2, u64::saturating_mul),
            ..self
        }
    }

    /// The least traffic that it can have with device memory: each element that it loads or stores, once.
    pub fn bytes_moved(&self) -> u64 {
        self.bytes_moved
    }

    /// The multiplications and additions of its matrix products.
    pub fn matrix_flops(&self) -> u64 {
        self.matrix_flops
    }

    /// The name of its family.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// The `key=value` settings that it was made from, without those that have their defaults.
    pub fn settings(&self) -> &[String] {
        &self.settings
    }

    /// What it reads.
    pub fn inputs(&self) -> &[Operand] {
        &self.inputs
    }

    /// What it writes, or updates in place. `Arg::Output` counts these.
    pub fn outputs(&self) -> &[Operand] {
        &self.outputs
    }

    /// Which of [`inputs`](Self::inputs) an argument of its launches points to, if any.
    pub fn input_of(&self, arg: Arg) -> Option<usize> {
        let is_gemm = self
            .as_problem()
            .is_some_and(|problem| matches!(problem.kind, Kind::Gemm { .. }));
        arg.input_number(is_gemm)
    }
}

impl Arg {
    /// Which input it points to, if any, where a GEMM's A and B are numbered first.
    pub fn input_number(self, is_gemm: bool) -> Option<usize> {
        match self {
            Arg::A => Some(0),
            Arg::B => Some(1),
            Arg::Input(index) => Some(if is_gemm { index + 2 } else { index }),
            _ => None,
        }
    }
}

impl Deref for FamilyProblem {
    type Target = dyn Operator;

    fn deref(&self) -> &Self::Target {
        &*self.operator
    }
}
