//! What a tuning result holds for.
//!
//! A key has two parts, so that it outlives a release that rewrites a formula or fuses a graph
//! another way. Files that users keep hold this text, so a change to it needs a migration.

use std::cmp::Reverse;

use crate::formula::{Formula, Term};
use crate::tensor::{Elementwise, View, product};

/// An operator's part of the key of a tuning file's entry.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TuningKey {
    /// What decides the best configuration, and so must match: the sizes, and the layout of the
    /// tensors that the main loop walks. An epilogue is no part of it.
    pub problem: String,
    /// The tensors, reductions and functions, in sorted order. They choose among one problem's
    /// entries.
    pub details: Vec<String>,
}

impl TuningKey {
    /// Sorts the details.
    pub fn new(problem: String, mut details: Vec<String>) -> TuningKey {
        details.sort();
        TuningKey { problem, details }
    }
}

/// The facts from which the key of a pointwise operator, a reduction or a GEMM is made. A migration
/// reads the same facts from an older file's text.
#[derive(Clone, Debug)]
pub struct FormulaSummary {
    /// Which of those it is.
    pub kind: FormulaKind,
    /// The points.
    pub shape: Vec<u64>,
    /// What its formulas read, apart from a GEMM's matrices.
    pub inputs: Vec<TensorSummary>,
    /// What it writes.
    pub outputs: Vec<TensorSummary>,
    /// The names of its reductions and of its functions of one value. Arithmetic costs next to
    /// nothing.
    pub functions: Vec<String>,
}

/// The kinds of [`FormulaSummary`].
#[derive(Clone, Debug)]
#[allow(
    missing_docs,
    reason = "each field is that of the operator of the same name"
)]
pub enum FormulaKind {
    Pointwise,
    Reduction {
        axes: usize,
    },
    Gemm {
        k: u64,
        operands: [MatrixSummary; 2],
        is_gated: bool,
        is_shuffled: bool,
    },
}

/// A GEMM's A or B.
#[derive(Clone, Debug)]
pub struct MatrixSummary {
    /// The matrix in memory.
    pub stored: TensorSummary,
    /// The type that a prologue computes from it, if there is one.
    pub computed: Option<String>,
}

/// A [`View`], whose type may be one that only an older release had.
#[derive(Clone, Debug)]
pub struct TensorSummary {
    /// The name of the element type.
    pub dtype: String,
    /// Its strides.
    pub strides: Vec<u64>,
    /// Its alignment.
    pub align: u32,
}

impl From<&View> for TensorSummary {
    fn from(view: &View) -> TensorSummary {
        TensorSummary {
            dtype: view.dtype.to_string(),
            strides: view.strides.clone(),
            align: view.align,
        }
    }
}

impl FormulaSummary {
    pub(crate) fn new(kind: FormulaKind, shape: &[u64], work: &Elementwise) -> FormulaSummary {
        let [inputs, outputs] = [&work.inputs, &work.outputs]
            .map(|tensors| tensors.iter().map(|it| (&it.view).into()).collect());
        let mut summary = FormulaSummary {
            kind,
            shape: shape.to_vec(),
            inputs,
            outputs,
            functions: Vec::new(),
        };
        summary.add_functions(&work.formula);
        summary
    }

    pub(crate) fn add_functions(&mut self, formula: &Formula) {
        self.functions
            .extend(formula.terms().filter_map(|(_, term)| match term {
                Term::Unary(op, _) | Term::FastUnary(_, op, _) => Some(op.name().to_owned()),
                Term::Reduce(op, _) => Some(op.name().to_owned()),
                _ => None,
            }));
    }

    /// Such as `rows [512, 4096] axes=1 in=[4096, 1]@16 out=rows`.
    pub fn problem(&self) -> String {
        let shape = self.squeezed(&self.shape);
        let input = self.layout_of_largest(&self.inputs);
        match &self.kind {
            FormulaKind::Pointwise => format!("pointwise {shape:?} in={input}"),
            FormulaKind::Reduction { axes } => {
                let varies_along_row = |tensor: &TensorSummary| {
                    tensor.strides.iter().rev().take(*axes).any(|&it| it != 0)
                };
                let output = if self.outputs.iter().any(varies_along_row) {
                    "rows"
                } else {
                    "reduced"
                };
                format!("rows {shape:?} axes={axes} in={input} out={output}")
            }
            FormulaKind::Gemm {
                k,
                operands,
                is_gated,
                is_shuffled,
            } => {
                // What a prologue decodes is known by its strides, whatever type holds the bits.
                let [a, b] = operands
                    .each_ref()
                    .map(|MatrixSummary { stored, computed }| match computed {
                        Some(dtype) => format!("prologue:{dtype}{}", self.layout(stored)),
                        None => format!("{}{}", stored.dtype, self.layout(stored)),
                    });
                let output = self.layout_of_largest(&self.outputs);
                let gated = if *is_gated { " gated" } else { "" };
                let shuffled = if *is_shuffled { " shuffled" } else { "" };
                format!("gemm {shape:?} k={k} a={a} b={b} out={output}{gated}{shuffled}")
            }
        }
    }

    /// Such as `in f16[4096, 1]`, `sum` and `exp`.
    pub fn details(&self) -> Vec<String> {
        let detail = |role: &str, tensor: &TensorSummary| {
            format!(
                "{role} {}{:?}",
                tensor.dtype,
                self.squeezed(&tensor.strides)
            )
        };
        let mut details = self.functions.clone();
        details.extend(self.inputs.iter().map(|tensor| detail("in", tensor)));
        details.extend(self.outputs.iter().map(|tensor| detail("out", tensor)));
        if let FormulaKind::Gemm { operands, .. } = &self.kind {
            details.extend(operands.iter().map(|operand| detail("in", &operand.stored)));
        }
        details
    }

    /// Sizes or strides without the leading axes of size 1, which make no difference.
    fn squeezed<'a>(&self, values: &'a [u64]) -> &'a [u64] {
        let inner_axes = match self.kind {
            FormulaKind::Pointwise => 0,
            FormulaKind::Reduction { axes } => axes,
            FormulaKind::Gemm { .. } => 2,
        };
        let ones = self.shape.iter().take_while(|&&size| size == 1).count();
        values
            .get(ones.min(self.shape.len().saturating_sub(inner_axes))..)
            .unwrap_or_default()
    }

    fn layout(&self, tensor: &TensorSummary) -> String {
        format!("{:?}@{}", self.squeezed(&tensor.strides), tensor.align)
    }

    /// The layout of the tensor with the most elements. The order of the tensors plays no part.
    fn layout_of_largest(&self, tensors: &[TensorSummary]) -> String {
        let elements = |tensor: &TensorSummary| {
            let varying = self
                .shape
                .iter()
                .zip(&tensor.strides)
                .filter(|(_, stride)| **stride != 0);
            product(varying.map(|(&size, _)| size))
        };
        let largest = tensors
            .iter()
            .max_by_key(|tensor| (elements(tensor), &tensor.strides, Reverse(tensor.align)));
        largest.map_or("none".to_owned(), |tensor| self.layout(tensor))
    }
}
