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

use rocke_arch::Arch;
use rocke_ir::Val;
use rocke_tile::{ROWS, RowSums, Schedule, SharedTile, pin_schedule};

use super::statistics::Statistics;
use crate::kernel::{Declare, KernelDef, Workgroup};
use crate::ops::attention::Kind;
use crate::ops::attention::row_block::{Resident, RowBlock, Tile};
use crate::ops::attention::scores::Scores;
use crate::ops::attention::tensor::Tensor4;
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
    for_gradients: Vec<usize>,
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

    pub fn len(&self) -> usize {
        self.tiles.len()
    }
}

#[derive(Debug, Hash)]
pub(super) struct BackwardKernel {
    pub key: SpaceKey,
    pub traits: Traits,
    pub streams: Streams,
    /// Only the kernel for dQ reads it.
    pub out: Option<TensorId>,
    pub log_sum_exp: TensorId,
    pub grad_out: TensorId,
    pub deltas: TensorId,
    pub gradients: Vec<(Gradient, TensorId)>,
}

/// What stays for the whole main loop.
struct Rows<'k> {
    of_scores: Resident<'k>,
    /// dV alone needs no `dP`.
    of_dp: Option<Resident<'k>>,
    /// Only rows that are queries have them.
    statistics: Option<Statistics<'k>>,
}

#[derive(Clone)]
struct Sums<'k> {
    gradients: Vec<Tile<'k>>,
    /// Where the rows are queries, each row's sum of `P`.
    row_sum: Option<RowSums<'k>>,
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
            let rows = self.load_rows(block);
            let layout = block.pv.result_layout();
            let zeros =
                vec![Tile::zeros(block.k, layout.shape()).in_layout(layout); self.gradients.len()];

            let gradients = match &rows.statistics {
                Some(statistics) => {
                    let row_sum = Some(RowSums::zeros(block.k, block.column().shape()[ROWS]));
                    let sums = self.sweep(
                        block,
                        &rows,
                        Sums {
                            gradients: zeros,
                            row_sum,
                        },
                    );
                    let factor = statistics.store_correction(
                        self,
                        block,
                        &sums.row_sum.expect("it was carried"),
                    );
                    sums.gradients
                        .iter()
                        .map(|gradient| gradient * &factor)
                        .collect()
                }
                // A head of keys takes gradients from its whole group of queries' heads.
                None => {
                    block
                        .k
                        .typed()
                        .for_range(0, params.group, 1, zeros, |member, gradients| {
                            let heads =
                                [block.heads[Kind::Queries] + member, block.heads[Kind::Keys]];
                            self.sweep(
                                RowBlock { heads, ..block },
                                &rows,
                                Sums {
                                    gradients,
                                    row_sum: None,
                                },
                            )
                            .gradients
                        })
                }
            };
            for (&(gradient, id), sum) in self.gradients.iter().zip(gradients) {
                let scale = if gradient == Gradient::Values {
                    params.value_scale
                } else {
                    params.scale
                };
                block.store(
                    block.sequence(params.tensor(id), self.traits.rows),
                    &(sum * scale.typed::<f32>()),
                );
            }
        });
    }
}

impl BackwardKernel {
    fn tensor<'k>(&self, params: &Params<'k>, kind: Kind, factor: Factor) -> Tensor4<'k> {
        match (kind, factor) {
            (Kind::Queries, Factor::OfScores) => params.inputs.q,
            (Kind::Queries, Factor::OfDp) => params.tensor(self.grad_out),
            (Kind::Keys, Factor::OfScores) => params.inputs.k,
            (Kind::Keys, Factor::OfDp) => params.inputs.v,
        }
    }

    fn load_rows<'k>(&self, block: RowBlock<'_, 'k>) -> Rows<'k> {
        let kind = self.traits.rows;
        let load =
            |factor| block.load(block.sequence(self.tensor(block.params, kind, factor), kind));
        let of_dp = (self.gradients[0].0 != Gradient::Values).then(|| load(Factor::OfDp));
        let statistics = self.out.zip(of_dp.as_ref()).map(|(out, grad_out)| {
            let out = block.load(block.sequence(block.params.tensor(out), kind));
            Statistics::of_rows(self, block, &out, grad_out)
        });
        let of_dp = of_dp.map(|tile| block.resident(&tile));
        // Three tensors' rows at once would not fit the registers.
        pin_schedule(block.k);
        Rows {
            of_scores: block.resident(&load(Factor::OfScores)),
            of_dp,
            statistics,
        }
    }

    /// The main loop, which adds one head of the other sequence to `sums`.
    fn sweep<'k>(&self, block: RowBlock<'_, 'k>, rows: &Rows<'k>, sums: Sums<'k>) -> Sums<'k> {
        let pipeline = block.pipeline(Schedule::Synchronous);
        let source = |&factor| block.source(self.tensor(block.params, block.streamed(), factor));
        let sources = Vec::from_iter(self.streams.tiles.iter().map(source));
        let loaders = Vec::from_iter(sources.iter().map(|source| block.loader(&pipeline, source)));
        let scores = Scores::new(block);
        let step = |start, tiles: &[SharedTile<'k>], sums| {
            self.step(block, rows, &scores, start, tiles, sums)
        };
        match &loaders[..] {
            [a, b] => pipeline.run([a, b], sums, |round, sums| {
                step(round.start, &round.tiles, sums)
            }),
            [a, b, c] => pipeline.run([a, b, c], sums, |round, sums| {
                step(round.start, &round.tiles, sums)
            }),
            [a, b, c, d] => pipeline.run([a, b, c, d], sums, |round, sums| {
                step(round.start, &round.tiles, sums)
            }),
            _ => unreachable!("each of the two tensors has one or two tiles"),
        }
    }

    fn step<'k>(
        &self,
        block: RowBlock<'_, 'k>,
        rows: &Rows<'k>,
        scores: &Scores<'_, 'k>,
        start: Val<'k>,
        tiles: &[SharedTile<'k>],
        sums: Sums<'k>,
    ) -> Sums<'k> {
        let tile = |index: usize| block.unpadded(&tiles[index]);
        let products = block.qk.dot(&rows.of_scores, &tile(0).transposed());
        let s = scores.of(&products, start);
        let dp = rows
            .of_dp
            .as_ref()
            .map(|resident| block.qk.dot(resident, &tile(1).transposed()));

        let statistics = rows
            .statistics
            .clone()
            .unwrap_or_else(|| Statistics::of_columns(self, block, start));
        let p = statistics.probabilities(&(&s * scores.pending_scale()));
        let ds = dp.map(|dp| {
            let ds = &p * dp.fma(block.params.value_scale.typed::<f32>(), -&statistics.delta);
            // A masked score has no gradient, even where its V holds a NaN.
            s.zip(&(ds * scores.derivative(&products, start)), |s, ds| {
                s.eq(f32::NEG_INFINITY).select(s.like(0), ds)
            })
        });

        let row_sum = sums.row_sum.map(|row_sum| row_sum.plus(&p));
        let mut gradients = Vec::new();
        for (index, sum) in sums.gradients.into_iter().enumerate() {
            let left = ds
                .as_ref()
                .filter(|_| self.gradients[index].0 != Gradient::Values)
                .unwrap_or(&p);
            gradients.push(block.pv.dot_add(
                &left.to(self.traits.dtype),
                &tile(self.streams.for_gradients[index]),
                sum,
            ));
        }
        Sums { gradients, row_sum }
    }
}
