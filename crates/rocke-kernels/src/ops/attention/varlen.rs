//! Sequences whose lengths only the device knows.
//!
//! ```text
//! offsets    0        3              8     10
//! positions  │ batch 0│   batch 1    │  2  │        or each has a place of its own, and a length
//! ```

use rocke_arch::IndexKind;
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
            report_bad_index(bad_index, !is_valid, IndexKind::Offset, culprit);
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
