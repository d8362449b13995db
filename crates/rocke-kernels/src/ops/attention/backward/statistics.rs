//! What the gradients need to know of a query's whole row of scores:
//!
//! ```text
//! delta = rowsum(dO * O)        P = exp2((S - lse) * log2(e) - correction)
//! ```
//!
//! A row of `exp(S - lse)` should sum to one, but a huge `lse` has lost its low bits: in f32,
//! `-1e9 + log(64)` is `-1e9`. So the kernel for dQ, which runs first, also sums each row. It
//! leaves the other kernels a *record* for each query: its `lse`, what that lacks, and its delta.

use std::collections::HashMap;
use std::f64::consts::LOG2_E;

use rocke_arch::Scalar;
use rocke_ir::{Axis, Type, Val};
use rocke_tile::{
    COLUMNS, Layout, Loader, Pipeline, ROWS, RegisterTile, RowSums, Sequence, SharedAccess,
    SharedTile, Stored,
};

use super::kernel::ForwardResults;
use crate::ops::attention::Kind;
use crate::ops::attention::row_block::{RowBlock, Tile};
use crate::ops::attention::tensor::Tensor4;
use crate::tensor::TensorId;

/// The f32 in a record. They are the 16 bytes that one copy takes.
pub(super) const RECORD_LEN: u32 = 4;
const RECORD_BYTES: u32 = RECORD_LEN * size_of::<f32>() as u32;

/// The places in a record.
#[derive(Clone, Copy)]
enum Field {
    LogSumExp,
    Correction,
    Delta,
    /// Only large blocks store it.
    Bias,
}

/// The share of a log-sum-exp that rounding can explain.
const FEW_ULP: f64 = 4.0 * f32::EPSILON as f64;

/// Below this, rounding a log-sum-exp moves `P` by less than a tenth of an f16's last place. It then
/// needs no correction, and can be scaled apart from the scores.
const HUGE: f64 = 256.0;

/// Column vectors where the rows are queries, and else row vectors.
#[derive(Clone)]
pub(super) struct Statistics<'k> {
    log_sum_exp: Tile<'k>,
    pub delta: Tile<'k>,
    /// The kernel for dQ learns it only at its end, and then scales its result instead.
    correction: Option<Tile<'k>>,
}

/// All that a step needs of them, unless a log-sum-exp is [`HUGE`].
pub(super) struct Brief<'k> {
    pub delta: Tile<'k>,
    /// `-lse * log2(e)`.
    bias: Tile<'k>,
}

/// The records of one head of queries.
#[derive(Clone, Copy)]
pub(super) struct Records<'a, 'k> {
    block: RowBlock<'a, 'k>,
    tensor: TensorId,
    first: Tensor4<'k>,
}

impl<'a, 'k> Records<'a, 'k> {
    pub fn of(block: RowBlock<'a, 'k>, tensor: TensorId) -> Self {
        let mut records = block.params.tensor(tensor);
        records.strides[Tensor4::POSITION] = block.k.constant(Type::I64, RECORD_BYTES);
        let first = block.sequence(records, Kind::Queries);
        Records {
            block,
            tensor,
            first,
        }
    }

    /// Loads those of the queries in the step from `start`.
    pub fn load(&self, start: Val<'k>) -> Statistics<'k> {
        let step = self.of_step(start);
        Statistics::of_columns(|field| self.load_field(step, field))
    }

    /// Loads only their last two fields.
    pub fn load_brief(&self, start: Val<'k>) -> Brief<'k> {
        let step = self.of_step(start);
        let [delta, bias] = [Field::Delta, Field::Bias].map(|field| self.load_field(step, field));
        Brief { delta, bias }
    }

    /// Reads those, from the tile that the loader gave. One read serves both.
    pub fn read_brief(&self, tile: &SharedTile<'k>) -> Brief<'k> {
        let bases = self.reads().threads;
        let mut pairs = HashMap::new();
        let [delta, bias] = [0, 1].map(|index| {
            self.row_vector(|_, column| {
                let pair = pairs.entry(column).or_insert_with(|| {
                    let record = tile.pointer(&bases, self.block.k.thread_id(Axis::X), [column, 0]);
                    record
                        .offset(Field::Delta.offset())
                        .load(Type::F32.with_count(2))
                });
                pair.at(index)
            })
        });
        Brief { delta, bias }
    }

    fn load_field(&self, step: Val<'k>, field: Field) -> Tile<'k> {
        self.row_vector(|origin, column| {
            let bytes = origin * RECORD_BYTES + (column * RECORD_BYTES + field.offset());
            step.buffer_load(bytes, Type::F32, Scalar::F32.bytes())
        })
    }

    /// The buffer of a step's records.
    fn of_step(&self, start: Val<'k>) -> Val<'k> {
        let block = &self.block;
        let end = block
            .visible_range()
            .end
            .min(start + block.traits.blocking.block_n);
        // The buffer ends with the last query, so what follows that is zero with no check.
        let step = self.first.advanced(Tensor4::POSITION, start).base;
        step.buffer((end.max(start) - start) * RECORD_BYTES)
    }

    /// Them as a source, for a ring to bring along with Q and dO.
    pub fn source(&self) -> Stored<'k, 'k> {
        let number = |value: u32| self.block.batch.like(value);
        let sequence = Sequence {
            base: self.first.base,
            elem: Scalar::F32,
            position_stride: self.first.strides[Tensor4::POSITION],
            feature_stride: number(Scalar::F32.bytes()),
            width: RECORD_LEN,
            features: Some(number(RECORD_LEN)),
            first: self.block.hidden_prefix(),
            pages: None,
        };
        sequence.source().with_tensor_map(self.block.tensor_map(
            self.tensor,
            Kind::Queries,
            RECORD_LEN,
        ))
    }

    /// That source's way into LDS.
    pub fn loader<'s>(
        &self,
        pipeline: &Pipeline<'k>,
        source: &'s Stored<'k, 'k>,
    ) -> Loader<'s, 'k> {
        let pieces = self
            .block
            .traits
            .blocking
            .padded_statistics(self.block.arch);
        pipeline.loader(source, pieces * RECORD_LEN, &[self.reads()])
    }

    /// Reads a step's, from the tile that the loader gave.
    pub fn read(&self, tile: &SharedTile<'k>) -> Statistics<'k> {
        let k = self.block.k;
        let bases = self.reads().threads;
        let is_paired = self.block.traits.blocking.tensor_copies;
        Statistics::of_columns(|field| {
            self.row_vector(|_, column| {
                let record = tile.pointer(&bases, k.thread_id(Axis::X), [column, 0]);
                match field {
                    // One read serves both.
                    Field::LogSumExp | Field::Correction if is_paired => {
                        record.load(Type::F32.with_count(2)).at(field as u32)
                    }
                    _ => record.offset(field.offset()).load(Type::F32),
                }
            })
        })
    }

    /// A number for each query of a step. `element` takes the thread's first column, and how far
    /// the wanted one is past that.
    fn row_vector(&self, mut element: impl FnMut(Val<'k>, u32) -> Val<'k>) -> Tile<'k> {
        let k = self.block.k;
        Tile::from_fn(k, &self.layout(), |at| {
            let columns = at.offset[COLUMNS]..at.offset[COLUMNS] + at.len;
            let elements = columns.map(|column| element(at.origin[COLUMNS], column));
            k.concat(&Vec::from_iter(elements)).typed()
        })
    }

    /// That of a row vector beside a step's scores.
    fn layout(&self) -> Layout {
        self.block.qk.result_layout().without(ROWS)
    }

    /// A column of scores is a row of the tile.
    fn reads(&self) -> SharedAccess {
        SharedAccess {
            threads: self.layout().transposed().thread_bases().to_vec(),
            width: 1,
            is_write: false,
        }
    }

    fn field(&self, field: Field) -> Tensor4<'k> {
        Tensor4 {
            base: self.first.base.offset(field.offset()),
            ..self.first
        }
    }

    fn store(&self, field: Field, column: &Tile<'k>) {
        self.block.store(self.field(field), column);
    }
}

impl Field {
    /// In bytes.
    fn offset(self) -> u32 {
        self as u32 * Scalar::F32.bytes()
    }
}

impl<'k> Statistics<'k> {
    /// Those of a block of queries, which also go into their `records`.
    pub fn of_rows(
        records: Records<'_, 'k>,
        forward: ForwardResults,
        grad_out: &RegisterTile<'k>,
    ) -> Self {
        let block = records.block;
        let sequence = |id| block.sequence(block.params.tensor(id), Kind::Queries);
        let out = block.load(sequence(forward.out));
        // A fully masked row has a log-sum-exp of minus infinity, as all its scores are.
        let log_sum_exp = block
            .load_column(sequence(forward.log_sum_exp))
            .max(f32::MIN);
        let delta = (out.cast::<f32>() * grad_out.cast::<f32>()).row_sum();
        records.store(Field::LogSumExp, &log_sum_exp);
        records.store(Field::Delta, &delta);
        let statistics = Statistics {
            log_sum_exp,
            delta,
            correction: None,
        };
        if block.traits.blocking.is_ping_pong {
            records.store(Field::Bias, &statistics.brief().bias);
        }
        statistics
    }

    fn of_columns(get: impl Fn(Field) -> Tile<'k>) -> Self {
        Statistics {
            log_sum_exp: get(Field::LogSumExp),
            correction: Some(get(Field::Correction)),
            delta: get(Field::Delta),
        }
    }

    /// `P`, for scores that have been scaled.
    pub fn probabilities(&self, scores: &Tile<'k>) -> Tile<'k> {
        self.exponents(&self.shifted(scores)).fast_exp2()
    }

    /// The same scores, less the log-sum-exp.
    pub fn shifted(&self, scores: &Tile<'k>) -> Tile<'k> {
        scores - &self.log_sum_exp
    }

    /// `log2(P)`, from those.
    pub fn exponents(&self, shifted: &Tile<'k>) -> Tile<'k> {
        match &self.correction {
            Some(correction) => shifted.fma(LOG2_E, -correction),
            None => shifted * LOG2_E,
        }
    }

    pub fn brief(&self) -> Brief<'k> {
        Brief {
            delta: self.delta.clone(),
            bias: &self.log_sum_exp * -LOG2_E,
        }
    }

    /// Stores each query's correction, given each thread's share of its row's sum of `P`. Gives the
    /// factor that applies it.
    pub fn store_correction(&self, records: Records<'_, 'k>, row_sums: &RowSums<'k>) -> Tile<'k> {
        let block = records.block;
        let mut row_sum = row_sums.total().with_fresh_indices();
        if let Some(sinks) = block.params.inputs.sinks {
            row_sum = &row_sum + (block.per_head(sinks, &row_sum) - &self.log_sum_exp).exp();
        }
        // A greater difference means that the log-sum-exp covers other keys too, as in ring
        // attention.
        let lacking = row_sum.log2();
        let correction = lacking
            .abs()
            .lt(self.log_sum_exp.abs() * (FEW_ULP * LOG2_E))
            .select(&lacking, 0);
        records.store(Field::Correction, &correction);
        (-correction).fast_exp2()
    }
}

impl<'k> Brief<'k> {
    /// Whether any log-sum-exp in the wave is [`HUGE`].
    pub fn is_huge(&self) -> Val<'k, bool> {
        self.bias.abs().gt(HUGE * LOG2_E).any_in_wave()
    }

    /// If none is, `log2(P)` by one FMA, from scores that have yet to be scaled.
    pub fn exponents(&self, scores: &Tile<'k>, scale: Val<'k, f32>) -> Tile<'k> {
        scores.fma(scale * LOG2_E, &self.bias)
    }
}
