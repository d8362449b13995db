//! Split-K for the skinny kernel, as a batch of shorter products and a sum over that batch:
//!
//! ```text
//! partials[part] = A[:, part] · B[part, :]        outputs = epilogue(Σ partials[part], inputs)
//! ```

use rocke_arch::{Access, Scalar};
use rocke_tile::{ReduceOp, SkinnyTiling};

use super::super::plan::Problem;
use super::kernel;
use crate::error::Result;
use crate::formula::{Formula, Term};
use crate::operator::Dispatcher;
use crate::ops::reduction::{self, ReductionConfig};
use crate::tensor::{BoundFormula, Dim, Space, Tensor, TensorId};

pub(super) fn launch(
    mut problem: Problem,
    tiling: SkinnyTiling,
    parts: u32,
    out: &mut Dispatcher,
) -> Result {
    let Problem { space, roles, .. } = &mut problem;
    let k = roles.axes.k();
    let depth = space.sizes[k].value();
    let step = u64::from(tiling.product().step_len());
    let part_len = depth.div_ceil(step * u64::from(parts)) * step;
    let parts = depth.div_ceil(part_len);

    let sizes = space.sizes[..k].iter().map(|size| size.value());
    let shape = Vec::from_iter([parts].into_iter().chain(sizes));
    let terms = [Term::Product, Term::SecondProduct];
    let terms = &terms[..tiling.product().matrices() as usize];
    let partials = Vec::from_iter(
        terms
            .iter()
            .map(|_| out.scratch_tensor(Scalar::F32, &shape)),
    );
    let (sum_space, sum) = sum_of_parts(space, &roles.epilogue, &partials, parts)?;

    space.insert_unit_axis(0);
    space.sizes[0] = Dim::fixed(parts);
    roles.axes.m += 1;
    let mut formula = Formula::default();
    let mut outputs = Vec::new();
    for (index, (&term, tensor)) in terms.iter().zip(&partials).enumerate() {
        let product = formula.push(term);
        formula.output(product);
        let (name, axes) = (format!("partials{index}"), Vec::from_iter(0..=k));
        outputs.push(space.add_along(&name, tensor, Access::Write, &axes)?);
    }
    roles.epilogue = BoundFormula {
        formula,
        inputs: Vec::new(),
        outputs,
    };
    kernel::launch(problem, tiling, Some(part_len), out);
    reduction::launch(sum_space, sum, 1, &ReductionConfig::default(), out)
}

/// The `epilogue` as a reduction, over a space that has the parts in place of K.
fn sum_of_parts(
    space: &Space,
    epilogue: &BoundFormula,
    partials: &[Tensor],
    parts: u64,
) -> Result<(Space, BoundFormula)> {
    let k = space.rank() - 1;
    let mut sum_space = space.without_tensors();
    sum_space.sizes[k] = Dim::fixed(parts);
    let mut copies = |ids: &[TensorId]| -> Result<Vec<_>> {
        let copy =
            |&id: &TensorId| sum_space.add(&space[id].name, &space[id].tensor(), space[id].access);
        ids.iter().map(copy).collect()
    };
    let mut inputs = copies(&epilogue.inputs)?;
    let outputs = copies(&epilogue.outputs)?;

    let first = inputs.len();
    let axes = Vec::from_iter([k].into_iter().chain(0..k));
    for (index, tensor) in partials.iter().enumerate() {
        let name = format!("partials{index}");
        inputs.push(sum_space.add_along(&name, tensor, Access::Read, &axes)?);
    }
    let formula = epilogue.formula.rewritten(|formula, term| {
        let partial = match term {
            Term::Product => formula.push(Term::Input(first)),
            Term::SecondProduct => formula.push(Term::Input(first + 1)),
            _ => return formula.push(term),
        };
        formula.reduce(ReduceOp::Sum, partial)
    });
    let work = BoundFormula {
        formula,
        inputs,
        outputs,
    };
    Ok((sum_space, work))
}
