//! A counting sort, in which each expert's workgroup reads all the choices twice:
//!
//! ```text
//! row = choices of earlier experts + this expert's in earlier waves + its own in lower lanes
//!       └───────── counted in the first pass, and scanned ────────┘   └─ a ballot, later ──┘
//! ```
//!
//! Each wave has a contiguous share of the choices. No workgroup waits for another, and nothing
//! depends on timing.

use rocke_arch::{Access, Arch, IndexKind, Scalar};
use rocke_ir::Val;
use rocke_tile::{report_bad_index, scan_workgroup};

use super::ExpertSort;
use crate::kernel::{Arg, Declare, KernelDef, Workgroup};

#[derive(Debug, Hash)]
pub(super) struct SortKernel {
    pub dtype: Scalar,
    pub threads: u32,
    pub unroll: u32,
}

pub(super) struct Params<'k> {
    chosen: Val<'k>,
    ends: Val<'k>,
    row_tokens: Val<'k>,
    row_experts: Val<'k>,
    places: Val<'k>,
    rows: Val<'k>,
    choices: Val<'k>,
    experts: Val<'k>,
    bad_index: Val<'k>,
}

/// One token's choice of one expert.
struct Choice<'k> {
    index: Val<'k>,
    /// The workgroup that places it.
    bucket: Val<'k>,
}

impl KernelDef for SortKernel {
    type Args = ExpertSort;
    type Params<'k> = Params<'k>;

    fn name(&self) -> String {
        format!("moe_sort_{}", self.dtype)
    }

    fn threads(&self, _: Arch) -> u32 {
        self.threads
    }

    fn declare<'k>(&self, declare: &mut Declare<'_, 'k, ExpertSort>) -> Params<'k> {
        let chosen = declare.pointer("chosen", self.dtype, Access::Read, |_| Arg::Input(0));
        let mut output = |name, number| {
            declare.pointer(name, Scalar::I32, Access::Write, |_| Arg::Output(number))
        };
        Params {
            chosen,
            ends: output("ends", 0),
            row_tokens: output("row_tokens", 1),
            row_experts: output("row_experts", 2),
            places: output("places", 3),
            rows: declare.size("rows", ExpertSort::rows),
            choices: declare.size("choices", |sort| sort.choices.min(sort.rows())),
            experts: declare.size("experts", |sort| sort.experts),
            bad_index: declare.bad_index_word(),
        }
    }

    fn build<'k>(&self, workgroup: Workgroup<'k>, params: &Params<'k>) {
        let Workgroup { k, arch, .. } = workgroup;
        let expert = workgroup.number_up_to_2m_in_i32();
        let thread = workgroup.thread();
        let lanes = arch.wave_size();
        let lane = thread.urem(lanes);
        let share = (params.rows + (self.threads - 1)).udiv(self.threads) * lanes;
        let start = thread.udiv(lanes).first_lane() * share;
        let end = (start + share).min(params.rows);

        let chosen = |index| params.chosen.element(self.dtype, index).load(self.dtype);
        let store = |list: Val<'k>, index, value| list.element(Scalar::I32, index).store(value);
        let round = |first: Val<'k>| {
            Vec::from_iter((0..self.unroll).map(|step| {
                let index = lane + first + step * lanes;
                let bucket = chosen(index.min(end - 1))
                    .umin(params.experts.to(self.dtype))
                    .to(Scalar::I32);
                Choice {
                    index,
                    bucket: index.lt(end).select(bucket, i32::MAX),
                }
            }))
        };

        let count = |[earlier, own]: [Val<'k>; 2], Choice { bucket, .. }| {
            [
                earlier + bucket.lt(expert).to(Scalar::I32),
                own + bucket.eq(expert).to(Scalar::I32),
            ]
        };
        let counts = k.typed().for_range(
            start,
            end,
            self.unroll * lanes,
            [expert.like(0); 2],
            |first, counts| round(first).into_iter().fold(counts, count),
        );
        let [earlier, own] = counts.map(|count| scan_workgroup(arch, count, 0, |a, b| a + b));
        let is_expert = expert.lt(params.experts);
        k.when(is_expert & thread.eq(0), || {
            store(params.ends, expert, earlier.total + own.total)
        });

        let earlier_lanes = (k.constant(Scalar::I64, 1) << lane.to(Scalar::I64)) - 1;
        let place = |next_row: Val<'k>, Choice { index, bucket }| {
            let is_own = expert.eq(bucket);
            let owners = is_own.ballot();
            k.when(is_own, || {
                let row = (owners & earlier_lanes).popcount().to(Scalar::I32) + next_row;
                store(params.row_tokens, row, index.udiv(params.choices));
                store(params.row_experts, row, is_expert.select(expert, 0));
                store(params.places, index, row);
                report_bad_index(
                    params.bad_index,
                    !is_expert,
                    IndexKind::Expert,
                    chosen(index),
                );
            });
            owners.popcount().to(Scalar::I32) + next_row
        };
        let first_row = earlier.total + own.before.first_lane();
        k.typed().for_range(
            start,
            end,
            self.unroll * lanes,
            first_row,
            |first, next_row| round(first).into_iter().fold(next_row, place),
        );
    }
}
