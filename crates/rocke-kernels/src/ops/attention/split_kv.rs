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
use rocke_tile::{GlobalTile, OnlineSoftmax, ReduceOp, RowThreads, pin_schedule};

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
use crate::kernel::{Declare, KernelDef, MAX_GRID_X, Workgroup};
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
    if traits.blocking.has_register_prefetch {
        return Ok(fastest_for_streaming(
            plan,
            traits,
            plan.workgroups(plan.grid(traits))?,
        ));
    }
    let room = WAVES_TO_FILL_UNIT * plan.machine.units() / u64::from(traits.blocking.waves);
    let filling = room / plan.workgroups(plan.grid(traits))?;
    Ok(filling
        .min(visible_keys(plan.problem) / MIN_KEYS_IN_SPLIT)
        .clamp(1, MAX_USUAL_SPLITS))
}

/// The count with the least time, where a few `workgroups` can fill the memory's bandwidth.
///
/// Times are in the bytes that one compute unit's share of that bandwidth would bring meanwhile. The
/// constants are fitted to estimates.
fn fastest_for_streaming(plan: &Plan<'_>, traits: &Traits, workgroups: u64) -> u64 {
    /// How many times that share a workgroup streams when it is alone, with 1, 2 and 4 waves. It is
    /// no faster with fp8 than with as many elements of 16 bits.
    const SPEEDUPS: [f64; 3] = [1.3, 2.2, 3.0];
    const COMBINE_LAUNCH_BYTES: f64 = 80e3;
    /// These two are shared among the compute units.
    const COMBINED_ROW_BYTES: f64 = 12e3;
    const WORKGROUP_BYTES: f64 = 20e3;

    let Blocking { waves, block_n, .. } = traits.blocking;
    let sizes = plan.problem.sizes;
    let keys = visible_keys(plan.problem);
    let key_bytes = f64::from(plan.problem.k.dtype.bytes());
    let bytes = (2 * keys * sizes.head_size) as f64 * key_bytes;
    let units = plan.machine.units();
    let lds_bytes = 2 * block_n * traits.features().next_power_of_two() * traits.dtype.bytes();
    let slots = units
        * u64::from(
            traits
                .blocking
                .resident()
                .min(plan.machine.arch.lds_bytes() / lds_bytes),
        );
    let rows = product([sizes.batch, sizes.heads, sizes.queries]) as f64;

    let time = |splits: u64| {
        let (count, each) = (workgroups * splits, bytes / splits as f64);
        let shared = |count: u64| count as f64 * each / units as f64;
        // The last round takes the longer of its bytes and of one workgroup's, with a soft knee.
        let last = (count - 1) % slots + 1;
        let alone = each * 2.0 / key_bytes / SPEEDUPS[waves.ilog2().min(2) as usize];
        let streaming = shared(count - last) + (shared(last).powi(3) + alone.powi(3)).cbrt();
        let combining = COMBINE_LAUNCH_BYTES + rows * COMBINED_ROW_BYTES / units as f64;
        streaming
            + count as f64 * WORKGROUP_BYTES / units as f64
            + f64::from(splits > 1) * combining
    };
    let most = (keys / u64::from(block_n)).clamp(1, MAX_USUAL_SPLITS);
    let timed = (1..=most).map(|splits| (time(splits), splits));
    timed
        .min_by(|a, b| a.0.total_cmp(&b.0))
        .map_or(1, |(_, splits)| splits)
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
    pub fn combine(&self, plan: &Plan<'_>, traits: &Traits, grid: Grid, out: &mut Dispatcher) {
        let AttentionSizes {
            batch,
            heads,
            queries,
            head_size,
            ..
        } = plan.problem.sizes;
        let mut bound = Bound::new(plan.facts);
        let rows = batch * heads * queries;
        let kernel = CombineKernel {
            starts_without_branches: traits.starts_without_branches && rows <= MAX_GRID_X,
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
        out.launch(kernel, &plan.args(bound, grid), rows);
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
    /// As in [`Traits`]. Every workgroup then has a row.
    starts_without_branches: bool,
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
        if self.starts_without_branches {
            pin_schedule(k);
        }
        let ([query, head], batch) = workgroup.coordinates([params.queries.max_len, params.heads]);
        if self.starts_without_branches {
            return self.combine(workgroup, params, [batch, head, query], batch.like(0));
        }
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
