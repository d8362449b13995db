//! Flash attention, forward. A workgroup owns `BLOCK_M` queries and streams the keys past them:
//!
//! ```text
//! S = Q Kᵀ * scale        m' = max(m, rowmax(S))        P = exp(S - m')
//! l = l * exp(m - m') + rowsum(P)                       O = O * exp(m - m') + P V
//! ```
//!
//! V arrives while `Q Kᵀ` runs, and the next K while `P V` does:
//!
//! ```text
//! matrix cores   │ S = Q Kᵀ, row max │ exp, O += P V │ S = Q Kᵀ, row max │
//! on its way     │ V                 │ next K        │ next V            │
//! ```
//!
//! In [ping-pong](super::ping_pong), half of the waves multiply while the others are in their
//! softmax. With a ring, both tiles of a later step are asked for while `Q Kᵀ` runs. On Hopper a
//! [producer](super::producer) may fill that ring.

use rocke_arch::{Arch, Caps};
use rocke_tile::{Milestone, OnlineSoftmax};

use super::blocking::{Blocking, TileCounts};
use super::normalize::Normalizer;
use super::operands::Bound;
use super::plan::Plan;
use super::row_block::{Resident, RowBlock};
use super::scores::Scores;
use super::split_kv::{self, PartialIds, Partials};
use super::traits::{Args, Grid, Params, Traits};
use super::{Kind, ping_pong};
use crate::error::Result;
use crate::kernel::{Declare, KernelDef, Workgroup};
use crate::operator::Dispatcher;
use crate::tensor::{SpaceKey, TensorId};

/// The softmax of a block of queries over all their keys.
fn attend<'k>(block: RowBlock<'_, 'k>) -> OnlineSoftmax<'k> {
    let RowBlock { traits, params, .. } = block;
    if traits.blocking.tensor_copies {
        return block.with_copied_rows(&[traits.inputs.q], |mut rows| {
            main_loop(block, || rows.remove(0))
        });
    }
    main_loop(block, || {
        block.resident(&block.load(block.sequence(params.inputs.q, Kind::Queries)))
    })
}

/// With no visible key, its one step masks every score.
fn main_loop<'k>(
    block: RowBlock<'_, 'k>,
    queries: impl FnOnce() -> Resident<'k>,
) -> OnlineSoftmax<'k> {
    let RowBlock { traits, qk, pv, .. } = block;
    let pipeline = block.pipeline(true);
    let sources = [traits.inputs.k, traits.inputs.v].map(|id| block.source(id));
    let [keys, values] = sources
        .each_ref()
        .map(|source| block.loader(&pipeline, source));

    let scores = Scores::new(block);
    let queries = queries();
    let mut softmax = OnlineSoftmax::new(pv.result_layout().shape(), scores.pending_scale());
    if traits.blocking.q_in_lds && !block.arch.has(Caps::WARPGROUP_MATRIX) {
        softmax = softmax.saving_registers();
    }
    let Blocking {
        is_ping_pong,
        read_ahead,
        has_register_prefetch,
        ..
    } = traits.blocking;
    if read_ahead > 0 && ping_pong::is_possible(block.arch) {
        softmax = softmax.beside_matrix_work();
    }
    let turns = block.ping_pong();

    pipeline.run([&keys, &values], softmax, |round, mut softmax| {
        let keys = block.unpadded(&round.tiles[0]);
        let products = qk.start_dot(&queries, &keys.transposed(), None);
        let products = products.wait_reading_ahead(read_ahead, |milestone| match milestone {
            Milestone::Midway if is_ping_pong => round.prefetch_one(),
            Milestone::Midway if traits.blocking.has_ring() => round.prefetch(),
            Milestone::Midway => {}
            Milestone::Read if has_register_prefetch => {}
            Milestone::Read => round.release(),
        });
        if is_ping_pong {
            round.prefetch_one();
        }
        let exponents = softmax.update_max(&scores.of(&products, block.wave_start(round.start)));
        block.report_missing_pages(round.entry);

        // In ping-pong the exponentials belong to the VALU's turn, which ends with the acquire.
        let early = is_ping_pong.then(|| softmax.probabilities_as(&exponents, traits.dtype));
        let values = block.unpadded(&round.acquire(1));
        let start_output = || {
            let probabilities =
                early.unwrap_or_else(|| softmax.probabilities_as(&exponents, traits.dtype));
            pv.start_dot(&probabilities, &values, Some(softmax.output.clone()))
        };
        let output = match turns {
            Some(turns) => turns.in_turn(start_output),
            None => start_output(),
        };
        softmax.output = output.wait_reading_ahead(read_ahead, |milestone| {
            if is_ping_pong && milestone == Milestone::Midway {
                round.prefetch_one();
            }
        });
        softmax
    })
}

#[derive(Debug, Hash)]
struct ForwardKernel {
    key: SpaceKey,
    traits: Traits,
    target: Target,
}

/// Where a workgroup's results go.
#[derive(Debug, Hash)]
enum Target {
    Outputs(Outputs),
    /// With split-KV, to scratch memory.
    Partials(PartialIds),
}

/// The operator's own outputs.
#[derive(Debug, Hash)]
pub(super) struct Outputs {
    pub out: TensorId,
    pub log_sum_exp: Option<TensorId>,
    pub masked_rows_are_nan: bool,
}

impl Outputs {
    pub fn bind(plan: &Plan<'_>, bound: &mut Bound) -> Outputs {
        let (out, log_sum_exp) = plan.problem.output_operands();
        Outputs {
            out: bound.add(&out),
            log_sum_exp: log_sum_exp.map(|operand| bound.add(&operand)),
            masked_rows_are_nan: plan.problem.masked_rows_are_nan,
        }
    }

    fn store<'k>(&self, block: RowBlock<'_, 'k>, softmax: &OnlineSoftmax<'k>) {
        let params = block.params;
        let target = |id| block.sequence(params.tensor(id), Kind::Queries);
        let row_max = softmax.row_max().with_fresh_indices();
        let sinks = params
            .inputs
            .sinks
            .map(|sinks| block.per_head(sinks, &row_max));
        let normalizer =
            Normalizer::new(row_max, softmax.row_sum(), sinks, self.masked_rows_are_nan);
        if let Some(id) = self.log_sum_exp {
            block.store(target(id), &normalizer.log_sum_exp);
        }
        let factor = normalizer.factor * params.value_scale.typed::<f32>();
        block.store(target(self.out), &(&softmax.output * factor));
    }
}

impl KernelDef for ForwardKernel {
    type Args = Args;
    type Params<'k> = Params<'k>;

    fn name(&self) -> String {
        self.traits.name("attention")
    }

    fn threads(&self, arch: Arch) -> u32 {
        self.traits.threads(arch)
    }

    fn declare<'k>(&self, declare: &mut Declare<'_, 'k, Args>) -> Params<'k> {
        self.traits.declare(
            declare,
            &self.key,
            matches!(self.target, Target::Partials(_)),
        )
    }

    fn build<'k>(&self, workgroup: Workgroup<'k>, params: &Params<'k>) {
        RowBlock::run(workgroup, &self.traits, params, |block| {
            let store = |softmax: &OnlineSoftmax<'k>| match &self.target {
                Target::Outputs(outputs) => outputs.store(block, softmax),
                Target::Partials(partials) => partials.store(block, softmax),
            };
            if self.traits.blocking.wave_splits == 1 {
                return store(&attend(block));
            }
            // The merge takes over the main loop's LDS.
            let mut softmax = None;
            block.k.overlay_lds(0..2, |_| match softmax.take() {
                None => softmax = Some(attend(block)),
                Some(softmax) => softmax.merge_waves(store),
            });
        });
    }
}

pub(super) fn launch(plan: &Plan<'_>, out: &mut Dispatcher) -> Result {
    let sizes = plan.problem.sizes;
    let stores_nothing = sizes.head_size == 0 && plan.problem.log_sum_exp.is_none();
    if stores_nothing || [sizes.batch, sizes.heads, sizes.queries].contains(&0) {
        return Ok(());
    }
    let packed_heads = plan.packed_heads();
    let tiles = TileCounts {
        accumulators: 1,
        resident: 1,
        streamed: 2,
        streams_statistics: false,
    };
    let (traits, mut bound) = plan.traits(
        Kind::Queries,
        packed_heads,
        plan.regime(packed_heads),
        tiles,
        &[],
    )?;
    let grid = Grid {
        splits: split_kv::count(plan, &traits)?,
        ..plan.grid(&traits)
    };
    let workgroups = plan.launched(&traits, grid)?;

    let partials = (grid.splits > 1)
        .then(|| Partials::reserve(plan, grid.splits, out))
        .transpose()?;
    let target = match &partials {
        Some(partials) => Target::Partials(partials.bind(&mut bound)),
        None => Target::Outputs(Outputs::bind(plan, &mut bound)),
    };
    out.launch(
        ForwardKernel {
            key: bound.key(),
            traits: traits.clone(),
            target,
        },
        &plan.args(bound, grid),
        workgroups,
    );
    if let Some(partials) = partials {
        partials.combine(plan, &traits, grid, out);
    }
    Ok(())
}
