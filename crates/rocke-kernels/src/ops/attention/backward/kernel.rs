//! Flash attention, backward. Each step computes its probabilities again, from the log-sum-exp:
//!
//! ```text
//! P  = exp(Q Kᵀ * scale - lse)        dP = dO Vᵀ        dS = P * (dP - delta)
//! dQ = dS K * scale                   dK = dSᵀ Q * scale                   dV = Pᵀ dO
//! ```
//!
//! One kernel owns queries and streams the keys, for dQ. The others own keys and stream the
//! queries, so that they hold the transposed `P` and `dS`. No two workgroups add to the same row.
//!
//! | Rows | `S` from | `dP` from | Gradient |
//! |---|---|---|---|
//! | Queries | resident Q, streamed K | resident dO, streamed V | `dQ = dS K` |
//! | Keys | resident K, streamed Q | resident V, streamed dO | `dK = dSᵀ Q`, `dV = Pᵀ dO` |

use rocke_arch::{Arch, Caps};
use rocke_ir::Val;
use rocke_tile::{ROWS, RegisterTile, RowSums, Schedule, TileProduct, pin_schedule};

use super::statistics::{Records, Statistics};
use super::step::MainLoop;
use crate::kernel::{Declare, KernelDef, Workgroup};
use crate::ops::attention::Kind;
use crate::ops::attention::row_block::{Resident, RowBlock, Tile};
use crate::ops::attention::scores::Scores;
use crate::ops::attention::traits::{Args, Params, Traits};
use crate::tensor::{SpaceKey, TensorId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Gradient {
    Queries,
    Keys,
    Values,
}

impl Gradient {
    pub const ALL: [Gradient; 3] = [Gradient::Queries, Gradient::Keys, Gradient::Values];

    pub fn name(self) -> &'static str {
        ["grad_q", "grad_k", "grad_v"][self as usize]
    }

    /// The sequence that it has a row for each position of.
    pub fn kind(self) -> Kind {
        if self == Gradient::Queries {
            Kind::Queries
        } else {
            Kind::Keys
        }
    }
}

/// One of the two tensors that a sequence has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Factor {
    /// Q or K.
    OfScores,
    /// dO or V.
    OfDp,
}

/// The streamed tiles in LDS.
#[derive(Debug, Hash)]
pub(super) struct Streams {
    /// What each holds. The first serves `S`, and the second `dP`, if that is needed.
    tiles: Vec<Factor>,
    /// For each gradient, the tile that its product reads.
    pub for_gradients: Vec<usize>,
}

impl Streams {
    /// A gradient reads its tile the other way round than `S` and `dP` do. Unless the target
    /// `reads_transposed`, that takes a second copy.
    pub fn new(gradients: &[Gradient], reads_transposed: bool) -> Streams {
        let mut tiles = vec![Factor::OfScores];
        if gradients != [Gradient::Values] {
            tiles.push(Factor::OfDp);
        }
        let tile_for = |&gradient: &Gradient| {
            let factor = if gradient == Gradient::Values {
                Factor::OfDp
            } else {
                Factor::OfScores
            };
            let shared = tiles
                .iter()
                .position(|&held| reads_transposed && held == factor);
            shared.unwrap_or_else(|| {
                tiles.push(factor);
                tiles.len() - 1
            })
        };
        Streams {
            for_gradients: gradients.iter().map(tile_for).collect(),
            tiles,
        }
    }

    /// How many tiles come before the first that a gradient reads.
    fn only_for_scores(&self) -> u32 {
        self.for_gradients
            .iter()
            .min()
            .map_or(0, |&tile| tile as u32)
    }

    pub fn len(&self) -> usize {
        self.tiles.len()
    }
}

#[derive(Debug, Hash)]
pub(super) struct BackwardKernel {
    pub key: SpaceKey,
    pub traits: Traits,
    pub streams: Streams,
    /// Whether a ring brings each step's records to LDS. Otherwise each thread loads its own.
    pub streams_records: bool,
    /// Whether V waits in LDS even if K does not.
    pub values_in_lds: bool,
    /// Among how many workgroups a group's heads of queries are [split](super::group_split).
    pub group_parts: u32,
    /// Only the kernel for dQ reads them. The others declare them too, to leave a gap among their
    /// arguments: LLVM would else load all their pointers at once, and spill that wide value.
    pub forward: ForwardResults,
    pub grad_out: TensorId,
    pub statistics: TensorId,
    pub gradients: Vec<(Gradient, TensorId)>,
}

#[derive(Clone, Copy, Debug, Hash)]
pub(super) struct ForwardResults {
    pub out: TensorId,
    pub log_sum_exp: TensorId,
}

/// What stays for the whole main loop.
pub(super) struct Rows<'k> {
    pub of_scores: Resident<'k>,
    /// dV alone needs no `dP`.
    pub of_dp: Option<Resident<'k>>,
    /// Only rows that are queries have them.
    pub statistics: Option<Statistics<'k>>,
}

#[derive(Clone)]
pub(super) struct Sums<'k> {
    pub gradients: Vec<Tile<'k>>,
    /// Where the rows are queries, each row's sum of `P`.
    pub row_sum: Option<RowSums<'k>>,
}
rocke_ir::carry!(Sums<'k> { gradients, row_sum });

impl KernelDef for BackwardKernel {
    type Args = Args;
    type Params<'k> = Params<'k>;

    fn name(&self) -> String {
        let letters = self
            .gradients
            .iter()
            .map(|&(gradient, _)| ['q', 'k', 'v'][gradient as usize]);
        self.traits
            .name(&format!("attention_grad_{}", String::from_iter(letters)))
    }

    fn threads(&self, arch: Arch) -> u32 {
        self.traits.threads(arch)
    }

    fn declare<'k>(&self, declare: &mut Declare<'_, 'k, Args>) -> Params<'k> {
        self.traits.declare(declare, &self.key, false)
    }

    fn build<'k>(&self, workgroup: Workgroup<'k>, params: &Params<'k>) {
        RowBlock::run(workgroup, &self.traits, params, |block| {
            let target =
                |&(_, id): &(_, TensorId)| block.sequence(params.tensor(id), self.traits.rows);
            let targets = Vec::from_iter(self.gradients.iter().map(target));
            let block = self.with_own_heads(block);
            let sums = self.with_rows(block, |rows| {
                let product = self.gradient_product(block);
                let layout = product.result_layout();
                let zeros = Tile::zeros(block.k, layout.shape()).in_layout(layout);
                let zeros = vec![zeros; self.gradients.len()];
                match &rows.statistics {
                    Some(statistics) => self.over_keys(block, rows, statistics, zeros),
                    None => self.over_queries(block, rows, zeros),
                }
            });
            for ((&(gradient, _), sum), target) in self.gradients.iter().zip(sums).zip(targets) {
                let scale = match gradient {
                    Gradient::Values => params.value_scale,
                    _ => params.scale,
                };
                block.store(target, &(sum * scale.typed::<f32>()));
            }
        });
    }
}

impl BackwardKernel {
    /// Sums dQ, and with it each row of `P`, which completes the records.
    fn over_keys<'k>(
        &self,
        block: RowBlock<'_, 'k>,
        rows: &Rows<'k>,
        statistics: &Statistics<'k>,
        gradients: Vec<Tile<'k>>,
    ) -> Vec<Tile<'k>> {
        let row_sum = Some(RowSums::zeros(block.k, block.column().shape()[ROWS]));
        let sums = self.sweep(block, rows, Sums { gradients, row_sum });
        let row_sum = sums.row_sum.expect("it was carried");
        let factor = statistics.store_correction(self.records(block), &row_sum);
        Vec::from_iter(sums.gradients.iter().map(|gradient| gradient * &factor))
    }

    /// Sums dK or dV or both. A head of keys takes them from its whole group of queries' heads.
    fn over_queries<'k>(
        &self,
        block: RowBlock<'_, 'k>,
        rows: &Rows<'k>,
        zeros: Vec<Tile<'k>>,
    ) -> Vec<Tile<'k>> {
        let add_head = |member: Val<'k>, gradients| {
            let heads = [block.heads[Kind::Queries] + member, block.heads[Kind::Keys]];
            let sums = Sums {
                gradients,
                row_sum: None,
            };
            self.sweep(RowBlock { heads, ..block }, rows, sums)
                .gradients
        };
        block
            .k
            .typed()
            .for_range(0, self.heads_in_part(block), 1, zeros, add_head)
    }

    /// The grid has a head of keys for each part of a split group, and so do the targets.
    fn with_own_heads<'a, 'k>(&self, block: RowBlock<'a, 'k>) -> RowBlock<'a, 'k> {
        if self.group_parts == 1 {
            return block;
        }
        let part = block.heads[Kind::Keys];
        let heads = [
            part * self.heads_in_part(block),
            part.udiv(self.group_parts),
        ];
        RowBlock { heads, ..block }
    }

    fn heads_in_part<'k>(&self, block: RowBlock<'_, 'k>) -> Val<'k> {
        block.params.group.udiv(self.group_parts)
    }

    /// `dS K`, and its like.
    pub fn gradient_product(&self, block: RowBlock<'_, '_>) -> TileProduct {
        match self.traits.blocking.is_ping_pong {
            true => block.pv.ending_chain(),
            false => block.pv.clone(),
        }
    }

    fn tensor(&self, kind: Kind, factor: Factor) -> TensorId {
        let inputs = &self.traits.inputs;
        match (kind, factor) {
            (Kind::Queries, Factor::OfScores) => inputs.q,
            (Kind::Queries, Factor::OfDp) => self.grad_out,
            (Kind::Keys, Factor::OfScores) => inputs.k,
            (Kind::Keys, Factor::OfDp) => inputs.v,
        }
    }

    pub fn records<'a, 'k>(&self, block: RowBlock<'a, 'k>) -> Records<'a, 'k> {
        Records::of(block, self.statistics)
    }

    /// Runs `body` with what stays for the whole main loop.
    fn with_rows<'k, R>(&self, block: RowBlock<'_, 'k>, body: impl FnOnce(&Rows<'k>) -> R) -> R {
        if !self.traits.blocking.tensor_copies {
            return body(&self.load_rows(block));
        }
        let kind = self.traits.rows;
        let statistics = (kind == Kind::Queries).then(|| {
            let grad_out = self.load(block, Factor::OfDp);
            Statistics::of_rows(self.records(block), self.forward, &grad_out)
        });
        let mut tensors = vec![self.tensor(kind, Factor::OfScores)];
        tensors.extend(self.needs_dp().then(|| self.tensor(kind, Factor::OfDp)));
        block.with_copied_rows(&tensors, |mut tiles| {
            body(&Rows {
                of_scores: tiles.remove(0),
                of_dp: tiles.pop(),
                statistics,
            })
        })
    }

    fn needs_dp(&self) -> bool {
        self.gradients[0].0 != Gradient::Values
    }

    /// The block's own rows of a factor.
    fn load<'k>(&self, block: RowBlock<'_, 'k>, factor: Factor) -> RegisterTile<'k> {
        let kind = self.traits.rows;
        block.load(block.sequence(block.params.tensor(self.tensor(kind, factor)), kind))
    }

    fn load_rows<'k>(&self, block: RowBlock<'_, 'k>) -> Rows<'k> {
        let kind = self.traits.rows;
        let load = |factor| self.load(block, factor);
        // Warpgroups have the registers for three tensors' rows at once, and few other waves to
        // hide the latency of each.
        let early = block
            .arch
            .has(Caps::WARPGROUP_MATRIX)
            .then(|| load(Factor::OfScores));
        let of_dp = self.needs_dp().then(|| load(Factor::OfDp));
        let grad_out = of_dp.as_ref().filter(|_| kind == Kind::Queries);
        let statistics = grad_out
            .map(|grad_out| Statistics::of_rows(self.records(block), self.forward, grad_out));
        let of_dp = of_dp.map(|tile| match self.values_in_lds {
            true => Box::new(block.qk.in_lds(&tile)),
            false => block.resident(&tile),
        });
        pin_schedule(block.k);
        Rows {
            of_scores: block.resident(&early.unwrap_or_else(|| load(Factor::OfScores))),
            of_dp,
            statistics,
        }
    }

    /// The main loop, which adds one head of the other sequence to `sums`.
    fn sweep<'k>(&self, block: RowBlock<'_, 'k>, rows: &Rows<'k>, sums: Sums<'k>) -> Sums<'k> {
        let pipeline = match self.traits.blocking.is_ping_pong {
            true => block.pipeline_with(Schedule::PingPongRing {
                stages: self.traits.blocking.stages,
                first_loaders: self.streams.only_for_scores(),
            }),
            false => block.pipeline(false),
        };
        let source = |(index, &factor)| {
            let source = block.source(self.tensor(block.streamed(), factor));
            // Large blocks give a thread eight elements of a transposed copy. As 2x4 they take two
            // writes of LDS, where one vector would take eight.
            match self.traits.blocking.is_ping_pong && index >= 2 {
                true => source.with_narrow_loads(2),
                false => source,
            }
        };
        let sources = Vec::from_iter(self.streams.tiles.iter().enumerate().map(source));
        let records = self.records(block);
        let of_records = self.streams_records.then(|| records.source());
        let loaders = sources.iter().map(|source| block.loader(&pipeline, source));
        let loaders = Vec::from_iter(
            loaders.chain(
                of_records
                    .iter()
                    .map(|source| records.loader(&pipeline, source)),
            ),
        );
        let main_loop = MainLoop {
            kernel: self,
            block,
            rows,
            scores: Scores::new(block),
            pipeline,
        };
        match &loaders[..] {
            [a, b] => main_loop.run([a, b], sums),
            [a, b, c] => main_loop.run([a, b, c], sums),
            [a, b, c, d] => main_loop.run([a, b, c, d], sums),
            [a, b, c, d, e] => main_loop.run([a, b, c, d, e], sums),
            _ => unreachable!("each of the two tensors has one or two tiles, and the records one"),
        }
    }
}
