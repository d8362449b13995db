//! Formulas with reductions over rows: sums and maxima, softmax and the norms.
//!
//! A team of threads shares each row. Reductions that do not depend on each other form a stage, and share one
//! exchange. A row stays in registers if it fits, and else in LDS, that of a cluster if need be; the rest is read again for
//! each stage. A few long rows are split among several teams each, with one launch for each stage.

mod choice;
mod kernel;
mod row;
mod shelf;

use std::ops::Range;

use crate::class::{Class, Stride};
use crate::geometry::Geometry;
use crate::spec::Spec;
use crate::tile::Team;
use crate::{Dispatch, Formula, Machine, Node, ProblemError, ReduceOp, Term};

/// So many vectors fill a cache line.
const LINE_VECTORS: u32 = 8;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Rows {
    /// The axes of a row. Those before them number the rows.
    axes: Range<usize>,
    team: Team,
    width: u32,
    edges: Edges,
    residence: Residence,
    /// Where rows are split, the stage that this launch does. The one after the last stores the results.
    split_stage: Option<usize>,
}

/// What a row has besides its body of whole vectors. Each such point gets a thread to itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Edges {
    None,
    Tail,
    /// The body starts where the leader's row reaches a multiple of so many points.
    HeadAndTail {
        leader: usize,
        points: u32,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Residence {
    /// Each thread holds this many vectors, of which the last `unsure` may be past the end.
    Registers { vectors: u32, unsure: u32 },
    /// Each stage is a loop, which takes `unroll` vectors at a time.
    Streamed { unroll: u32, kept: Option<Kept> },
}

/// The start of a row's body, in LDS.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Kept {
    inputs: Vec<usize>,
    points: u32,
    /// Whether the body may be longer.
    overflows: bool,
    /// Whether asynchronous copies bring it there, all on their way at once, instead of loads and stores.
    is_copied: bool,
    /// The workgroups that each keep an equal segment of the body, to which the other fields then apply.
    cluster: u32,
}

impl Rows {
    fn cluster(&self) -> u32 {
        self.kept().map_or(1, |kept| kept.cluster)
    }

    fn kept(&self) -> Option<&Kept> {
        if let Residence::Streamed { kept, .. } = &self.residence {
            kept.as_ref()
        } else {
            None
        }
    }
}

/// A reduction's node, its op and its operand.
type Reduction = (Node, ReduceOp, Node);

pub(crate) fn dispatch(
    mut geometry: Geometry,
    formula: Formula,
    row_rank: usize,
    machine: Machine,
) -> Result<Dispatch, ProblemError> {
    let rank = geometry.sizes.len();
    let row_rank_after = geometry.collapse(rank - row_rank..rank).len();
    let first = geometry.collapse(0..rank - row_rank).end;
    let axes = first..first + row_rank_after;
    let (rows, length) = (geometry.extent(0..first), geometry.extent(axes.clone()));

    let (design, parts) = choice::choose(&geometry, &formula, axes.clone(), machine);
    let workgroups = rows.div_ceil(design.team.count.into()) * u64::from(design.cluster());
    let mut class = geometry.class(formula, 0..axes.end, workgroups * parts);
    geometry.classify_vectors(&mut class, axes.clone(), design.width);
    if let Edges::HeadAndTail { leader, .. } = design.edges {
        geometry.classify_skew(&mut class, leader, design.width);
    }
    // Even the general kernel must know what is the same along a row, to store it once.
    for (operand, tensor) in class.operands.iter_mut().zip(&geometry.tensors) {
        if tensor.view.strides[axes.clone()]
            .iter()
            .all(|&stride| stride == 0)
        {
            operand.strides[axes.clone()].fill(Stride::Zero);
        }
    }

    let [_, along] = outputs(&class, axes.clone());
    if let Some((output, _)) = along
        .iter()
        .find(|&&(output, _)| length > 1 && class.operands[output].is_fixed(axes.clone()))
    {
        let output = output - class.inputs;
        return Err(ProblemError(format!(
            "output {output} has one element a row, but its value varies along the row"
        )));
    }
    if parts == 1 {
        return Ok(Spec::launch(machine.arch, class, design, &geometry, workgroups).into());
    }

    // Each part leaves an f32 for each reduction, and the later launches combine those anew.
    let stages = stages(&class.formula);
    geometry.sizes.push(parts);
    let launch = |stage| {
        let design = Rows {
            split_stage: Some(stage),
            ..design.clone()
        };
        let parts = if stage == stages.len() && along.is_empty() {
            1
        } else {
            parts
        };
        Spec::launch(
            machine.arch,
            class.clone(),
            design,
            &geometry,
            workgroups * parts,
        )
    };
    let reductions = stages.iter().map(Vec::len).sum::<usize>() as u64;
    Ok(Dispatch {
        launches: (0..=stages.len()).map(launch).collect(),
        scratch_bytes: 4 * reductions * rows * parts,
    })
}

/// The outputs that are stored once a row, and those that are stored all along it.
fn outputs(class: &Class, axes: Range<usize>) -> [Vec<(usize, Node)>; 2] {
    let mut varying: Vec<bool> = Vec::new();
    for (_, term) in class.formula.terms() {
        varying.push(match term {
            Term::Input(input) => !class.operands[input].is_fixed(axes.clone()),
            Term::Reduce(..) => false,
            _ => term.operands().any(|operand| varying[operand.index()]),
        });
    }
    let is_once = |&(output, node): &(usize, Node)| {
        !varying[node.index()] && class.operands[output].is_fixed(axes.clone())
    };
    let (once, along) = class
        .outputs()
        .zip(class.formula.outputs().iter().copied())
        .partition(is_once);
    [once, along]
}

/// The reductions, in groups that depend only on earlier groups.
fn stages(formula: &Formula) -> Vec<Vec<Reduction>> {
    let (mut stages, mut depths) = (Vec::new(), Vec::<usize>::new());
    for (node, term) in formula.terms() {
        let mut depth = term
            .operands()
            .map(|operand| depths[operand.index()])
            .max()
            .unwrap_or(0);
        if let Term::Reduce(op, operand) = term {
            stages.resize_with(stages.len().max(depth + 1), Vec::new);
            stages[depth].push((node, op, operand));
            depth += 1;
        }
        depths.push(depth);
    }
    stages
}
