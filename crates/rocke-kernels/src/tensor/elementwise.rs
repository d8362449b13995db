//! A formula together with its tensors.

use rocke_arch::{Access, Scalar};

use super::{Space, Tensor, TensorId, View};
use crate::error::{Result, require};
use crate::formula::{Formula, Term};

/// A [`Formula`] with what it reads and writes: all of a pointwise operator, or a GEMM's epilogue.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Elementwise {
    /// The computation.
    pub formula: Formula,
    /// What `Term::Input` reads.
    pub inputs: Vec<Tensor>,
    /// Where the formula's outputs go. They may not overlap what is read, or each other.
    pub outputs: Vec<Tensor>,
    /// What `Term::Scalar` reads.
    pub scalars: Vec<f32>,
}

/// The terms that an operator supplies, beyond those that each point computes alone.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Supplies {
    Nothing,
    Reductions,
    Product,
    TwoProducts,
}

/// A formula whose tensors are in a [`Space`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct BoundFormula {
    pub formula: Formula,
    pub inputs: Vec<TensorId>,
    pub outputs: Vec<TensorId>,
}

impl Elementwise {
    /// What stores one term as it is, such as `Term::Product`.
    pub fn storing(term: Term, output: Tensor) -> Elementwise {
        Elementwise {
            formula: Formula::of(term),
            outputs: vec![output],
            ..Elementwise::default()
        }
    }

    /// A copy, which converts if the types differ.
    pub fn copy(from: Tensor, to: Tensor) -> Elementwise {
        Elementwise {
            inputs: vec![from],
            ..Elementwise::storing(Term::Input(0), to)
        }
    }

    /// Checks it, and adds its scalars and its tensors, whose strides are for `axes`.
    pub(crate) fn bind(
        &self,
        space: &mut Space,
        axes: &[usize],
        supplies: Supplies,
    ) -> Result<BoundFormula> {
        let [stored, tensors] = [self.formula.outputs().len(), self.outputs.len()];
        require(stored == tensors, || {
            format!("the formula has {stored} outputs, but the operator has {tensors}")
        })?;
        check_terms(
            &self.formula,
            supplies,
            self.inputs.len(),
            self.scalars.len(),
        )?;
        space.scalars.clone_from(&self.scalars);

        let mut add = |prefix: &str, tensors: &[Tensor], access| -> Result<Vec<_>> {
            let add = |(index, tensor): (usize, &Tensor)| {
                check_dtype(tensor.view.dtype)?;
                space.add_along(&format!("{prefix}{index}"), tensor, access, axes)
            };
            tensors.iter().enumerate().map(add).collect()
        };
        Ok(BoundFormula {
            formula: self.formula.pruned(),
            inputs: add("in", &self.inputs, Access::Read)?,
            outputs: add("out", &self.outputs, Access::Write)?,
        })
    }
}

fn check_dtype(dtype: Scalar) -> Result {
    require(View::DTYPES.contains(&dtype), || {
        let names: Vec<_> = View::DTYPES.iter().copied().map(Scalar::name).collect();
        format!(
            "the library's kernels do not take {dtype}; they take {}",
            names.join(", ")
        )
    })
}

/// Refuses a formula that reads past the counts of `inputs` and `scalars`, or a term that nothing
/// supplies.
pub(crate) fn check_terms(
    formula: &Formula,
    supplies: Supplies,
    inputs: usize,
    scalars: usize,
) -> Result {
    let count = formula.terms().len();
    require(
        formula.outputs().iter().all(|node| node.index() < count),
        || "an output is from another formula".into(),
    )?;
    for (node, term) in formula.terms() {
        let fault = match term {
            _ if term.operands().any(|operand| operand >= node) => {
                "reads a term of another formula"
            }
            Term::Input(index) if index >= inputs => "reads an input that the operator lacks",
            Term::Scalar(index) if index >= scalars => "reads a scalar that the operator lacks",
            Term::Product if !matches!(supplies, Supplies::Product | Supplies::TwoProducts) => {
                "is a matrix product, which only an epilogue has"
            }
            Term::SecondProduct if supplies != Supplies::TwoProducts => {
                "is a second product, which only a gated GEMM has"
            }
            Term::Reduce(..) if supplies != Supplies::Reductions => {
                "is a reduction, which only rows have"
            }
            Term::Round(dtype, _) if !View::DTYPES.contains(&dtype) => {
                "rounds to a type that the kernels do not take"
            }
            _ => continue,
        };
        return Err(format!("the term {node} {fault}").into());
    }
    Ok(())
}
