//! Sequences whose lengths only the device knows.
//!
//! ```text
//! offsets    0        3              8     10
//! positions  │ batch 0│   batch 1    │  2  │        or each has a place of its own, and a length
//! ```
//!
//! A grid usually gives each sequence the blocks of the longest. A *compact* one numbers the blocks
//! of sequence `s` from `first row / BLOCK_M + s`. That leaves room for each sequence's last, partial
//! block, and needs no prefix sum.

use rocke_arch::{Arch, IndexKind, Scalar};
use rocke_ir::Val;
use rocke_tile::report_bad_index;

use super::tensor::Tensor4;
use super::traits::Args;
use super::{Kind, KvStorage};
use crate::kernel::Declare;

/// What says where each sequence's queries, or its keys, are.
#[derive(Clone, Copy)]
pub(super) struct Sequences<'k> {
    /// The length of the longest.
    pub max_len: Val<'k>,
    table: Option<Table<'k>>,
}

#[derive(Clone, Copy)]
struct Table<'k> {
    entries: Tensor4<'k>,
    /// If the entries are offsets, the positions of all sequences. Otherwise they are lengths.
    total: Option<Val<'k>>,
    bad_index: Val<'k>,
}

/// One sequence's positions in its tensors.
#[derive(Clone, Copy)]
pub(super) struct Span<'k> {
    pub start: Val<'k>,
    pub len: Val<'k>,
}

/// A span, and what may be wrong with the entries that it came from.
#[derive(Clone, Copy)]
pub(super) struct CheckedSpan<'k> {
    pub span: Span<'k>,
    fault: Option<Fault<'k>>,
}

#[derive(Clone, Copy)]
struct Fault<'k> {
    bad_index: Val<'k>,
    is_bad: Val<'k>,
    culprit: Val<'k>,
}

impl CheckedSpan<'_> {
    pub fn report(&self) {
        self.fault.into_iter().for_each(Fault::report);
    }
}

impl Fault<'_> {
    fn report(self) {
        report_bad_index(self.bad_index, self.is_bad, IndexKind::Offset, self.culprit);
    }
}

impl<'k> Sequences<'k> {
    pub fn declare(
        declare: &mut Declare<'_, 'k, Args>,
        kind: Kind,
        offsets: Option<Tensor4<'k>>,
        lengths: Option<Tensor4<'k>>,
    ) -> Self {
        let name = ["queries", "keys"][kind];
        let total = |args: &Args| match (kind, args.problem.storage) {
            (Kind::Keys, KvStorage::Packed { total }) => total,
            _ => args.problem.packed_queries.unwrap_or(0),
        };
        Sequences {
            max_len: declare.size(name, |args| {
                [args.problem.sizes.queries, args.problem.sizes.keys][kind]
            }),
            table: offsets.or(lengths).map(|entries| Table {
                entries,
                total: offsets.map(|_| declare.size(format!("total_{name}"), total)),
                bad_index: declare.bad_index_word(),
            }),
        }
    }

    /// It is empty, and reported, if the table puts it outside its tensors.
    pub fn span(&self, batch: Val<'k>) -> Span<'k> {
        self.span_with(batch, Fault::report)
    }

    /// The same, with the report left until later.
    pub fn checked_span(&self, batch: Val<'k>) -> CheckedSpan<'k> {
        let mut fault = None;
        let span = self.span_with(batch, |found| fault = Some(found));
        CheckedSpan { span, fault }
    }

    fn span_with(&self, batch: Val<'k>, note: impl FnOnce(Fault<'k>)) -> Span<'k> {
        let zero = batch.like(0);
        let Some(Table {
            entries,
            total,
            bad_index,
        }) = self.table
        else {
            return Span {
                start: zero,
                len: self.max_len,
            };
        };
        let entry = |index: Val<'k>| entries.at(&[index]).load().first_lane();
        let checked = |span: Span<'k>, is_inside: Val<'k>, culprit| {
            let is_valid = is_inside & !self.max_len.ult(span.len);
            note(Fault {
                bad_index,
                is_bad: !is_valid,
                culprit,
            });
            Span {
                start: is_valid.select(span.start, 0),
                len: is_valid.select(span.len, 0),
            }
        };
        let Some(total) = total else {
            let len = entry(batch);
            return checked(Span { start: zero, len }, len.ge(0), len);
        };
        let [start, end] = [batch, batch + 1].map(entry);
        let is_inside = !end.ult(start) & !total.ult(end);
        checked(
            Span {
                start,
                len: end - start,
            },
            is_inside,
            total.ult(start).select(start, end),
        )
    }
}

/// The blocks of rows in a compact grid.
pub(super) struct CompactBlocks<'k> {
    /// They have offsets.
    pub sequences: Sequences<'k>,
    pub batch: Val<'k>,
    pub packed_heads: u32,
    pub block_m: u32,
}

impl<'k> CompactBlocks<'k> {
    /// The sequence of the block with this `number`, and which of its blocks that is. It may be past
    /// the sequence's end.
    ///
    /// Each lane tries one sequence, so a round of the search narrows it by the size of a wave.
    pub fn locate(&self, arch: Arch, number: Val<'k>) -> (Val<'k>, Val<'k>) {
        let k = number.builder();
        // Bad offsets may keep the search from their sequence, so each is also checked in turn.
        self.sequences.span(number.umin(self.batch - 1));

        let zero = number.like(0);
        let (sequence, _) = k.typed().repeat((zero, self.batch), |(first, count)| {
            let stride = (count + (arch.wave_size() - 1)).udiv(arch.wave_size());
            let ahead = (k.lane_id() + 1) * stride;
            let start = self.first_block(first + ahead.min(count - 1));
            let is_passed = ahead.lt(count) & start.le(number);
            let passed = is_passed.ballot().popcount().to(Scalar::I32) * stride;
            let left = stride.min(count - passed);
            (left.gt(1), (first + passed, left))
        });
        // Before the first sequence's rows there is no block.
        let within = number - self.first_block(sequence).first_lane();
        (within.lt(0).select(self.batch, sequence), within)
    }

    fn first_block(&self, sequence: Val<'k>) -> Val<'k> {
        let table = self.sequences.table.expect("there are offsets");
        let total = table.total.expect("there are offsets");
        let start = table.entries.at(&[sequence]).load().umin(total);
        (start * self.packed_heads).udiv(self.block_m) + sequence
    }
}
