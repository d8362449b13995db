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
//! A few long rows are split among workgroups instead, with one launch for each stage.

mod cache;
mod heuristics;
mod kernel;
mod row;
mod stages;

use rocke_tile::Stride;

use self::kernel::{Args, Edges, ReductionKernel, Shape};
use self::stages::{Outputs, stages};
use crate::error::{Result, require};
use crate::operator::{Dispatcher, Footprint, FormulaKind, FormulaSummary, Machine, OperatorDef};
use crate::tensor::{BoundFormula, Elementwise, Space, SpaceKey, Supplies, VectorPhase};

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
        configs
    }

    fn launch(&self, config: &ReductionConfig, out: &mut Dispatcher) -> Result {
        let rank = self.shape.len();
        require(self.axes <= rank, || {
            format!("a row has {} axes, but the shape has {rank}", self.axes)
        })?;
        let mut space = Space::new(out.facts, &self.shape);
        let work = self
            .work
            .bind(&mut space, &Vec::from_iter(0..rank), Supplies::Reductions)?;
        space.check_size(0..rank)?;
        if self.shape[..rank - self.axes].contains(&0) || work.outputs.is_empty() {
            return Ok(());
        }
        launch(space, work, self.axes, config, out)
    }
}

impl Reduction {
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
    work: BoundFormula,
    row_rank: usize,
    config: &ReductionConfig,
    out: &mut Dispatcher,
) -> Result {
    let first = space.rank() - row_rank;
    let row_rank = space.collapse(first..space.rank()).len();
    let first = space.collapse(0..first).end;
    let axes = first..first + row_rank;

    let (shape, splits) = heuristics::choose(&space, &work, axes.clone(), config, out.machine);
    let rows = space.extent(0..first).value();
    let workgroups = rows.div_ceil(shape.threads.rows.into()) * u64::from(shape.cluster());
    let key = key(&space, &work, &shape, workgroups * splits);

    let outputs = Outputs::of(&key, &work, axes.clone());
    let is_long = space.extent(axes.clone()).value() > 1;
    if let Some((id, _)) = outputs
        .along_row
        .iter()
        .find(|&&(id, _)| is_long && key[id].is_broadcast(axes.clone()))
    {
        let output = work
            .outputs
            .iter()
            .position(|known| known == id)
            .expect("it is an output");
        return Err(format!(
            "output {output} has one element a row, but its value varies along the row"
        )
        .into());
    }
    if splits == 1 {
        let kernel = ReductionKernel {
            key,
            work,
            shape,
            split_stage: None,
        };
        out.launch(
            kernel,
            &Args {
                space,
                splits,
                partials: None,
            },
            workgroups,
        );
        return Ok(());
    }

    // Each split leaves an f32 for each reduction, and the later launches combine those anew.
    let stages = stages(&work.formula);
    let reductions = stages.iter().map(Vec::len).sum::<usize>() as u64;
    let partials = Some(out.scratch(size_of::<f32>() as u64 * reductions * rows * splits));
    let args = Args {
        space,
        splits,
        partials,
    };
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
    Ok(())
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
                true if !work.outputs.contains(&id) => VectorPhase::Shifted,
                _ => VectorPhase::None,
            };
            key[id].align = tensor.vector_bytes(if key[id].phase == VectorPhase::None {
                1
            } else {
                len
            });
        }
        // What is the same along a row is stored only once, so even a general kernel must know of
        // it.
        if tensor.strides[shape.axes.clone()]
            .iter()
            .all(|stride| stride.value() == 0)
        {
            key[id].strides[shape.axes.clone()].fill(Stride::Zero);
        }
    }
    key
}
