//! Split-KV, as in Flash-Decoding: when there are too few rows to fill the GPU, several workgroups
//! share each row's keys. Each leaves its `m`, `l` and `O` in scratch memory, and a second kernel
//! combines them:
//!
//! ```text
//! M = max(m)        out = sum(O * exp(m - M)) / sum(l * exp(m - M))
//! ```
//!
//! `m` and `l` are kept apart, since in one log-sum-exp a huge `m` would swallow `l`.

use rocke_arch::{Arch, Scalar};
use rocke_ir::{Type, Val};
use rocke_tile::{GlobalTile, OnlineSoftmax, ReduceOp, RowThreads};

use super::blocking::Blocking;
use super::forward::Outputs;
use super::normalize::Normalizer;
use super::operands::{Bound, LastAxis, Operand};
use super::plan::Plan;
use super::row_block::{RowBlock, Tile};
use super::tensor::Tensor4;
use super::traits::{Args, Grid, Traits};
use super::varlen::Sequences;
use super::{Attention, AttentionConfig, AttentionSizes, Kind};
use crate::error::{Result, require};
use crate::kernel::{Declare, KernelDef, Workgroup};
use crate::operator::Dispatcher;
use crate::tensor::{SpaceKey, TensorId, Tensors, product};

/// A split with fewer keys than this costs more to start and to combine than it saves.
const MIN_KEYS_IN_SPLIT: u64 = 256;
const MAX_USUAL_SPLITS: u64 = 128;
const MAX_SPLITS: u32 = 1024;
/// Two waves on each of a compute unit's four SIMDs.
const WAVES_TO_FILL_UNIT: u64 = 8;
/// The features that a thread combines.
const VECTOR_LEN: u32 = 4;
/// The threads that share those features, each with its own splits.
const THREADS_PER_VECTOR: u32 = 8;

/// Among how many workgroups to split each row's keys.
pub(super) fn count(plan: &Plan<'_>, traits: &Traits) -> Result<u64> {
    if let Some(splits) = plan.config.splits {
        require((1..=MAX_SPLITS).contains(&splits), || {
            format!("attention takes from 1 to {MAX_SPLITS} splits")
        })?;
        return Ok(splits.into());
    }
    if plan.facts.dim(plan.problem.sizes.queries).upper_bound() > Blocking::MAX_SIDE.into() {
        return Ok(1);
    }
    let room = WAVES_TO_FILL_UNIT * plan.machine.units() / u64::from(traits.blocking.waves);
    let filling = room / plan.workgroups(plan.grid(traits))?;
    Ok(filling
        .min(visible_keys(plan.problem) / MIN_KEYS_IN_SPLIT)
        .clamp(1, MAX_USUAL_SPLITS))
}

/// The counts that are worth timing.
pub(super) fn candidates(problem: &Attention) -> impl Iterator<Item = AttentionConfig> {
    let has_few_rows = problem.sizes.queries <= Blocking::MAX_SIDE.into();
    let most = if has_few_rows {
        2 * visible_keys(problem) / MIN_KEYS_IN_SPLIT
    } else {
        0
    };
    let counts = (0..=MAX_USUAL_SPLITS.ilog2())
        .map(|bit| 1 << bit)
        .filter(move |&splits: &u32| u64::from(splits) <= most);
    counts.map(|splits| AttentionConfig {
        splits: Some(splits),
        ..AttentionConfig::default()
    })
}

fn visible_keys(problem: &Attention) -> u64 {
    let AttentionSizes { queries, keys, .. } = problem.sizes;
    problem
        .window
        .before
        .map_or(keys, |before| keys.min(before.saturating_add(queries)))
        .min(1 << 32)
}

/// The features that one split's `O` takes in scratch memory.
fn padded(head_size: u32) -> u32 {
    head_size.next_multiple_of(8)
}

/// The scratch memory, as f32 tensors of `[batch, head, query, split..]`.
pub(super) struct Partials {
    output: Operand,
    row_max: Operand,
    row_sum: Operand,
}

/// The same, in a kernel.
#[derive(Debug, Hash)]
pub(super) struct PartialIds {
    output: TensorId,
    row_max: TensorId,
    row_sum: TensorId,
}

impl Partials {
    pub fn reserve(plan: &Plan<'_>, splits: u64, out: &mut Dispatcher) -> Result<Partials> {
        let AttentionSizes {
            batch,
            heads,
            queries,
            head_size,
            ..
        } = plan.problem.sizes;
        let rows = product([batch, heads, queries]);
        let features = splits * u64::from(padded(head_size as u32));
        require(rows <= 1 << 30 && rows * features <= 1 << 40, || {
            "too many rows to split".to_owned()
        })?;
        let mut reserve = |name, columns: u64, last_axis| {
            let id = out.scratch(size_of::<f32>() as u64 * rows * columns);
            Operand::dense(
                name,
                id,
                Scalar::F32,
                &[batch, heads, queries, columns],
                last_axis,
            )
        };
        let has_vectors = head_size.is_multiple_of(VECTOR_LEN.into());
        Ok(Partials {
            output: reserve(
                "split_out",
                features,
                if has_vectors {
                    LastAxis::Vectors
                } else {
                    LastAxis::Contiguous
                },
            ),
            row_max: reserve("split_max", splits, LastAxis::Contiguous),
            row_sum: reserve("split_sum", splits, LastAxis::Contiguous),
        })
    }

    pub fn bind(&self, bound: &mut Bound) -> PartialIds {
        PartialIds {
            output: bound.add(&self.output),
            row_max: bound.add(&self.row_max),
            row_sum: bound.add(&self.row_sum),
        }
    }

    /// Adds the launch that combines them.
    pub fn combine(&self, plan: &Plan<'_>, grid: Grid, out: &mut Dispatcher) {
        let AttentionSizes {
            batch,
            heads,
            queries,
            head_size,
            ..
        } = plan.problem.sizes;
        let mut bound = Bound::new(plan.facts);
        let kernel = CombineKernel {
            head_size: head_size as u32,
            partials: self.bind(&mut bound),
            outputs: Outputs::bind(plan, &mut bound),
            sinks: plan.inputs.sinks.as_ref().map(|sinks| bound.add(sinks)),
            query_offsets: plan
                .inputs
                .query_offsets
                .as_ref()
                .map(|offsets| bound.add(offsets)),
            key: bound.key(),
        };
        out.launch(kernel, &plan.args(bound, grid), batch * heads * queries);
    }
}

impl PartialIds {
    /// Leaves one split's results. In scratch memory, sequences never lie end to end.
    pub fn store<'k>(&self, block: RowBlock<'_, 'k>, softmax: &OnlineSoftmax<'k>) {
        let target = |id, columns: u32| {
            let head = block
                .params
                .tensor(id)
                .at(&[block.batch, block.heads[Kind::Queries]]);
            head.advanced(Tensor4::FEATURE, block.split * columns)
        };
        block.store(target(self.row_max, 1), &softmax.row_max());
        block.store(target(self.row_sum, 1), &softmax.row_sum());
        let output = &softmax.output * block.params.value_scale.typed::<f32>();
        block.store(target(self.output, padded(block.traits.head_size)), &output);
    }
}

/// A workgroup takes one row.
#[derive(Debug, Hash)]
struct CombineKernel {
    key: SpaceKey,
    head_size: u32,
    partials: PartialIds,
    outputs: Outputs,
    sinks: Option<TensorId>,
    query_offsets: Option<TensorId>,
}

struct CombineParams<'k> {
    tensors: Tensors<'k>,
    batch: Val<'k>,
    heads: Val<'k>,
    queries: Sequences<'k>,
    splits: Val<'k>,
}

impl KernelDef for CombineKernel {
    type Args = Args;
    type Params<'k> = CombineParams<'k>;

    fn name(&self) -> String {
        format!("attention_combine_d{}", self.head_size)
    }

    fn threads(&self, _: Arch) -> u32 {
        self.vector_threads().total()
    }

    fn declare<'k>(&self, declare: &mut Declare<'_, 'k, Args>) -> CombineParams<'k> {
        let tensors = declare.tensors(&self.key);
        let offsets = self.query_offsets.map(|id| Tensor4::from(&tensors[id]));
        CombineParams {
            tensors,
            batch: declare.size("batch", |args| args.problem.sizes.batch),
            heads: declare.size("heads", |args| args.problem.sizes.heads),
            queries: Sequences::declare(declare, Kind::Queries, offsets, None),
            splits: declare.size("splits", |args| args.grid.splits),
        }
    }

    fn build<'k>(&self, workgroup: Workgroup<'k>, params: &CombineParams<'k>) {
        let k = workgroup.k;
        let ([query, head], batch) = workgroup.coordinates([params.queries.max_len, params.heads]);
        k.when(batch.lt(params.batch), || {
            let span = params.queries.span(batch);
            k.when(query.lt(span.len), || {
                self.combine(workgroup, params, [batch, head, query], span.start)
            });
        });
    }
}

impl CombineKernel {
    /// Each vector of features is one of these rows.
    fn vector_threads(&self) -> RowThreads {
        let vectors = self
            .head_size
            .div_ceil(VECTOR_LEN)
            .next_power_of_two()
            .max(8);
        RowThreads {
            per_row: THREADS_PER_VECTOR,
            rows: vectors,
            interleaved: true,
        }
    }

    /// For one row, whose sequence is at `start` in the outputs.
    fn combine<'k>(
        &self,
        workgroup: Workgroup<'k>,
        params: &CombineParams<'k>,
        row: [Val<'k>; 3],
        start: Val<'k>,
    ) {
        let Workgroup { k, arch, .. } = workgroup;
        let tensor = |id| Tensor4::from(&params.tensors[id]);
        let threads = self.vector_threads();
        let rank = threads.rank(workgroup.thread());
        let feature = threads.row(workgroup.thread()) * VECTOR_LEN;
        let head_size = Some(feature.like(self.head_size));
        let of_split = |id, split| tensor(id).at(&row).advanced(Tensor4::FEATURE, split).load();

        let lowest = k.constant(Scalar::F32, f32::MIN);
        let row_max = k.typed().for_range(
            rank,
            params.splits,
            THREADS_PER_VECTOR,
            lowest,
            |split, row_max| row_max.max_num(of_split(self.partials.row_max, split)),
        );
        let row_max = threads.reduce(arch, &[(ReduceOp::Max, row_max)])[0];

        let zeros = (
            k.constant(Scalar::F32, 0),
            k.constant(Type::Data(Scalar::F32, VECTOR_LEN), 0),
        );
        let (row_sum, output) = k.typed().for_range(
            rank,
            params.splits,
            THREADS_PER_VECTOR,
            zeros,
            |split, (row_sum, output)| {
                let weight = (of_split(self.partials.row_max, split) - row_max).exp();
                let strides = [padded(self.head_size), 1]
                    .map(|elements| feature.like(elements * Scalar::F32.bytes()));
                let outputs = GlobalTile {
                    strides,
                    ..tensor(self.partials.output)
                        .at(&row)
                        .tile([split, feature], [None, head_size])
                };
                (
                    of_split(self.partials.row_sum, split).fma(weight, row_sum),
                    outputs.load([0, 0], VECTOR_LEN).fma(weight, output),
                )
            },
        );
        let terms = [row_sum]
            .into_iter()
            .chain((0..VECTOR_LEN).map(|index| output.at(index)));
        let sums = threads.reduce(
            arch,
            &Vec::from_iter(terms.map(|term| (ReduceOp::Sum, term))),
        );

        // The row's statistics are now the same in every thread, and so are tiles of one element.
        let [batch, head, query] = row;
        let uniform = |value: Val<'k>| Tile::splat(value.typed(), [1, 1]);
        let sink = self
            .sinks
            .map(|sinks| uniform(tensor(sinks).at(&[head]).load()));
        let normalizer = Normalizer::new(
            uniform(row_max),
            uniform(sums[0]),
            sink,
            self.outputs.masked_rows_are_nan,
        );
        let [factor, log_sum_exp] =
            [normalizer.factor, normalizer.log_sum_exp].map(|tile| tile.vectors()[0].1.dynamic());

        let target = |id| tensor(id).at(&[batch, head, start + query]);
        let out = target(self.outputs.out);
        let from_first_rank = out.tile([rank, feature], [Some(rank.like(1)), head_size]);
        from_first_rank.store([0, 0], (k.concat(&sums[1..]) * factor).to(out.dtype));
        if let Some(id) = self.outputs.log_sum_exp {
            k.when(workgroup.thread().eq(0), || {
                target(id).base.store(log_sum_exp)
            });
        }
    }
}
