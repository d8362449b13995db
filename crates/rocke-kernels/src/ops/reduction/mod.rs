//! Formulas with reductions over rows: sums and maxima, softmax and the norms.
//!
//! Reductions that do not depend on each other form a *stage*, and share one exchange between the
//! threads of a row. For softmax:
//!
//! ```text
//! load the row ──▶ stage 0: m = max(x) ──▶ stage 1: s = sum(exp(x - m)) ──▶ store exp(x - m) / s
//! ```
//!
//! Between the stages a row stays in the first of these that holds it:
//!
//! | Where | Device memory is read |
//! |---|---|
//! | Registers | Once |
//! | An LDS row cache, over a cluster of workgroups if need be | Once |
//! | Nowhere | For each stage |
//!
//! A few long rows are split among workgroups instead, with one launch for each stage. Other rows
//! have techniques of their own:
//!
//! | Rows | Technique |
//! |---|---|
//! | Long, with only statistics to store | [`two_level`]: one pass, as in online softmax |
//! | Short, and not whole vectors | [`staging`] through LDS |
//! | Of two axes, the last not whole vectors | [`runs`], each with its own alignment |
//! | Columns in memory | [`columns`]: vectors across the rows |
//! | Reduced along both axes | [`rows_and_columns`]: one pass for both |

mod amd;
mod cache;
mod columns;
mod heuristics;
mod kernel;
mod row;
mod rows_and_columns;
mod runs;
mod stages;
mod staging;
mod two_level;

use std::ops::Range;

use rocke_arch::Scalar;
use rocke_tile::Stride;

use self::columns::ColumnPlan;
use self::kernel::{Args, Edges, ReductionKernel, Shape};
pub(super) use self::stages::varies_along_row;
use self::stages::{Outputs, stages};
use self::two_level::{TwoLevel, with_fast_sums_of_exps};
use crate::error::{Result, require};
use crate::operator::{Dispatcher, Footprint, FormulaKind, FormulaSummary, Machine, OperatorDef};
use crate::tensor::{
    BoundFormula, Elementwise, Facts, Space, SpaceKey, Supplies, VECTOR_BYTES, VectorPhase,
};

/// A formula in which `Term::Reduce` combines each row.
///
/// An output whose strides along the row are all zero is stored once for each row, even an empty
/// one. Its value must then be the same all along the row.
#[derive(Clone, Debug, PartialEq)]
pub struct Reduction {
    /// The points. A size may be zero.
    pub shape: Vec<u64>,
    /// How many of the last axes form a row.
    pub axes: usize,
    /// The formula and its tensors, with a stride for each axis.
    pub work: Elementwise,
}

crate::config! {
    /// The choices for a [`Reduction`]. Each is moved to the nearest value that works.
    pub struct ReductionConfig {
        /// The threads that share a row.
        threads: u32,
        /// The vectors that a thread asks device memory for at once.
        unroll: u32,
        /// The LDS to keep a row in, instead of registers.
        lds_bytes: u32,
        /// The workgroups that keep a row between them, on a target with clusters.
        cluster: u32,
        /// The workgroups among which each row is split.
        parts: u32,
        /// Whether to start each row's vectors at an aligned address, even on a target that need
        /// not.
        align_rows: bool,
        /// Whether short rows pass through LDS, where they can.
        staged: bool,
        /// The points in each chunk of a row whose statistics take one pass, or 0 for no chunks.
        chunk: u32,
        /// The columns of a workgroup, where rows are columns in memory, or 0 for the row kernel.
        columns: u32,
    }
}

impl OperatorDef for Reduction {
    type Config = ReductionConfig;

    fn operands(&self) -> Vec<Footprint> {
        self.work.footprints(&self.shape)
    }

    fn problem(&self) -> String {
        self.summary().problem()
    }

    fn details(&self) -> Vec<String> {
        self.summary().details()
    }

    fn configs(&self, _: Machine) -> Vec<ReductionConfig> {
        let mut configs = Vec::new();
        for threads in [32, 64, 128, 256, 512, 1024].map(Some) {
            let base = ReductionConfig {
                threads,
                ..ReductionConfig::default()
            };
            configs.extend(
                [None, Some(1), Some(2), Some(4)].map(|unroll| ReductionConfig { unroll, ..base }),
            );
            configs.extend(
                [0, u32::MAX]
                    .map(Some)
                    .map(|lds_bytes| ReductionConfig { lds_bytes, ..base }),
            );
            configs.extend(
                [1, 2, 4, 8]
                    .map(Some)
                    .map(|cluster| ReductionConfig { cluster, ..base }),
            );
            configs.extend(
                [1, 4, 16]
                    .map(Some)
                    .map(|parts| ReductionConfig { parts, ..base }),
            );
        }
        let usual = ReductionConfig::default();
        configs.extend(
            [false, true]
                .map(Some)
                .map(|staged| ReductionConfig { staged, ..usual }),
        );
        configs.extend(
            [0, 4096, 16384]
                .map(Some)
                .map(|chunk| ReductionConfig { chunk, ..usual }),
        );
        configs.extend(
            [0, 64, 128, 256]
                .map(Some)
                .map(|columns| ReductionConfig { columns, ..usual }),
        );
        configs
    }

    fn launch(&self, config: &ReductionConfig, out: &mut Dispatcher) -> Result {
        match self.bind(out.facts)? {
            Some((space, work)) => launch(space, work, self.axes, config, out),
            None => Ok(()),
        }
    }
}

impl Reduction {
    /// Checks it, and gives its space and its work unless it stores nothing.
    fn bind(&self, facts: Facts) -> Result<Option<(Space, BoundFormula)>> {
        let rank = self.shape.len();
        require(self.axes <= rank, || {
            format!("a row has {} axes, but the shape has {rank}", self.axes)
        })?;
        let mut space = Space::new(facts, &self.shape);
        let work = self
            .work
            .bind(&mut space, &Vec::from_iter(0..rank), Supplies::Reductions)?;
        space.check_size(0..rank)?;
        let is_idle = self.shape[..rank - self.axes].contains(&0) || work.outputs.is_empty();
        Ok((!is_idle).then_some((space, work)))
    }

    fn summary(&self) -> FormulaSummary {
        FormulaSummary::new(
            FormulaKind::Reduction { axes: self.axes },
            &self.shape,
            &self.work,
        )
    }
}

/// Adds the launches for a space whose last `row_rank` axes form a row.
pub(super) fn launch(
    mut space: Space,
    mut work: BoundFormula,
    row_rank: usize,
    config: &ReductionConfig,
    out: &mut Dispatcher,
) -> Result {
    let axes = collapse(&mut space, row_rank);
    let first = axes.start;
    check_outputs(&space, &work, axes.clone())?;
    work.formula = with_fast_sums_of_exps(&work.formula.pruned());

    let (shape, splits) =
        heuristics::choose(&space, None, &work, axes.clone(), config, out.machine);
    if shape.threads.interleaved {
        if let Some(plan) = ColumnPlan::choose(&space, &work, axes.clone(), config, out.machine) {
            return plan.launch(space, work, axes, out);
        }
    } else if axes.len() == 1
        && stages(&work.formula).len() > 1
        && let Some(chunk_len) = heuristics::chunk_len(&space, first, config)
        && let Some(levels) = TwoLevel::of(&space, &work, axes)
    {
        let whole_length = Some(space.sizes[first].value());
        let config = ReductionConfig {
            parts: Some(1),
            cluster: Some(1),
            ..*config
        };
        let first_level = |mut space: Space, work, out: &mut Dispatcher| {
            let axis = space.collapse(0..first + 1).end;
            let (shape, _) = heuristics::choose(
                &space,
                whole_length,
                &work,
                axis..axis + 1,
                &config,
                out.machine,
            );
            launch_rows(Args::new(space, whole_length), work, shape, out);
            Ok(())
        };
        return levels.launch((&space, &work), chunk_len, first, out, first_level);
    }
    let args = Args {
        splits,
        ..Args::new(space, None)
    };
    launch_rows(args, work, shape, out);
    Ok(())
}

/// Whether each output has only one element for each row.
fn stores_little(space: &Space, work: &BoundFormula, axes: &Range<usize>) -> bool {
    let outputs = Outputs::of(&space.key_with(Scalar::I32), work, axes.clone());
    outputs.along_row.is_empty()
}

/// Reduces the axes to the fewest, and gives those of a row, which were the last `row_rank`.
fn collapse(space: &mut Space, row_rank: usize) -> Range<usize> {
    let first = space.rank() - row_rank;
    let row_rank = space.collapse(first..space.rank()).len();
    let first = space.collapse(0..first).end;
    first..first + row_rank
}

/// Refuses an output that has one element for each row, but more than one value.
fn check_outputs(space: &Space, work: &BoundFormula, axes: Range<usize>) -> Result {
    let mut key = space.key_with(Scalar::I32);
    note_row_broadcasts(&mut key, space, axes.clone());
    let is_long = space.extent(axes.clone()).value() > 1;
    for (id, _) in Outputs::of(&key, work, axes.clone()).along_row {
        require(!(is_long && key[id].is_broadcast(axes.clone())), || {
            let output = work.outputs.iter().position(|&known| known == id);
            let output = output.expect("it is an output");
            format!("output {output} has one element a row, but its value varies along the row")
        })?;
    }
    Ok(())
}

/// Adds the row kernel's launches: one, or for split rows one for each stage and one more.
fn launch_rows(mut args: Args, work: BoundFormula, shape: Shape, out: &mut Dispatcher) {
    let splits = args.splits;
    let rows = args.space.extent(0..shape.axes.start).value();
    let workgroups = rows.div_ceil(shape.threads.rows.into()) * u64::from(shape.cluster());
    let stores_little = stores_little(&args.space, &work, &shape.axes);
    if stores_little && (shape.keeps_row() || stages(&work.formula).len() == 1) {
        args.space.stream_large_inputs();
    }
    let key = key(&args.space, &work, &shape, workgroups * splits);
    if splits == 1 {
        let kernel = ReductionKernel {
            key,
            work,
            shape,
            split_stage: None,
        };
        return out.launch(kernel, &args, workgroups);
    }

    let outputs = Outputs::of(&key, &work, shape.axes.clone());
    // Each split leaves an f32 for each reduction, and the later launches combine those anew.
    let stages = stages(&work.formula);
    let reductions = stages.iter().map(Vec::len).sum::<usize>() as u64;
    args.partials = Some(out.scratch(size_of::<f32>() as u64 * reductions * rows * splits));
    for stage in 0..=stages.len() {
        let kernel = ReductionKernel {
            key: key.clone(),
            work: work.clone(),
            shape: shape.clone(),
            split_stage: Some(stage),
        };
        let is_split = stage < stages.len() || !outputs.along_row.is_empty();
        out.launch(
            kernel,
            &args,
            if is_split {
                workgroups * splits
            } else {
                workgroups
            },
        );
    }
}

fn key(space: &Space, work: &BoundFormula, shape: &Shape, workgroups: u64) -> SpaceKey {
    let len = shape.vector_len;
    let mut key =
        space
            .key(0..shape.axes.end, workgroups)
            .with_vectors(space, shape.axes.clone(), len);
    for id in space.ids() {
        let tensor = &space[id];
        if let Edges::HeadAndTail { leader, .. } = shape.edges {
            key[id].phase = match tensor.has_aligned_start(len) {
                true if tensor.is_in_phase(&space[leader], len) => VectorPhase::Aligned,
                // Loads can be realigned in registers, and stores cannot.
                true if !work.outputs.contains(&id) && shape.edge_rounds.is_none() => {
                    VectorPhase::Shifted
                }
                _ => VectorPhase::None,
            };
            key[id].align = tensor.vector_bytes(if key[id].phase == VectorPhase::None {
                1
            } else {
                len
            });
        }
        if shape.staged.contains(&id) {
            key[id].phase = VectorPhase::Aligned;
            key[id].align = VECTOR_BYTES;
        }
    }
    note_row_broadcasts(&mut key, space, shape.axes.clone());
    key
}

/// What is the same along a row is stored only once, so even a general kernel must know of it.
fn note_row_broadcasts(key: &mut SpaceKey, space: &Space, axes: Range<usize>) {
    for id in space.ids() {
        let mut strides = space[id].strides[axes.clone()].iter();
        if strides.all(|stride| stride.value() == 0) {
            key[id].strides[axes.clone()].fill(Stride::Zero);
        }
    }
}
