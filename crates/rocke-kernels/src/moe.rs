//! Sorting the choices of a mixture of experts, so that a grouped GEMM can take them.

use rocke_arch::{Access, Arch, IndexKind, ParamKind, Scalar};
use rocke_ir::{Axis, Val};

use crate::call::{Body, Call, Inputs};
use crate::geometry::require;
use crate::tile::scan_workgroup;
use crate::{Arg, Dispatch, Machine, Operator, ProblemError};

const THREADS: u32 = 512;
/// The loads that each thread has in flight.
const UNROLL: u32 = 4;

/// Gives a row to each choice that a token has made: those of one expert together, in the order of the tokens.
///
/// The input is the experts that were chosen, as a row-major `[tokens, choices]`. The outputs are i32:
///
/// 1. for each expert, the row before which it ends;
/// 2. for each row, its token;
/// 3. for each row, its expert;
/// 4. for each choice, its row.
///
/// A choice of an expert that does not exist is reported at the next wait. Its row lies after the last expert's, and
/// names the expert 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ExpertSort {
    /// How many tokens there are.
    pub tokens: u64,
    /// How many experts each has chosen.
    pub choices: u64,
    /// How many experts there are: from one to [`MAX_EXPERTS`](Self::MAX_EXPERTS).
    pub experts: u64,
    /// The input's type: i32 or i64.
    pub dtype: Scalar,
}

impl ExpertSort {
    /// Each expert has a workgroup, which reads all the choices.
    pub const MAX_EXPERTS: u64 = 4096;
}

impl Operator for ExpertSort {
    fn dispatch_as(&self, machine: Machine, _general: bool) -> Result<Dispatch, ProblemError> {
        let (
            &Self {
                tokens,
                choices,
                experts,
                dtype,
            },
            most,
        ) = (self, Self::MAX_EXPERTS);
        let rows = tokens.saturating_mul(choices);
        require(matches!(dtype, Scalar::I32 | Scalar::I64), || {
            format!("an index is i32 or i64, not {dtype}")
        })?;
        require((1..=most).contains(&experts) && rows <= 1 << 30, || {
            format!(
                "there may be 1 to {most} experts and 2^30 choices in all, not {experts} and {rows}"
            )
        })?;
        let mut call = Call::default();
        call.add(
            "chosen",
            ParamKind::pointer(dtype, Access::Read),
            Arg::Input(0),
        );
        for (output, name) in ["ends", "row_tokens", "row_experts", "places"]
            .into_iter()
            .enumerate()
        {
            call.add(
                name,
                ParamKind::pointer(Scalar::I32, Access::Write),
                Arg::Output(output),
            );
        }
        for (name, count) in [
            ("rows", rows),
            ("choices", choices.min(rows)),
            ("experts", experts),
        ] {
            call.add(name, ParamKind::scalar(Scalar::I32), Arg::I32(count as i32));
        }
        call.reports();
        Ok(call.launch(machine.arch, Sort(dtype), experts + 1).into())
    }
}

#[derive(Debug)]
struct Sort(Scalar);

impl Body for Sort {
    fn name(&self) -> String {
        format!("moe_sort_{}", self.0)
    }

    fn threads(&self, _: Arch) -> u32 {
        THREADS
    }

    /// A workgroup places one expert's choices, and the last one the bad choices. Each wave counts through a stretch
    /// of them, and so learns where its own go. No workgroup waits for another, and nothing depends on timing.
    fn build<'k>(&self, inputs: Inputs<'_, 'k>) {
        let (k, [rows, choices, experts]) = (
            inputs.k,
            ["rows", "choices", "experts"].map(|it| inputs.get(it)),
        );
        let (own, thread, lanes) = (
            k.block_id(Axis::X),
            k.thread_id(Axis::X),
            inputs.arch.wave_size(),
        );
        let (lane, share) = (
            thread.urem(lanes),
            (rows + (THREADS - 1)).udiv(THREADS) * lanes,
        );
        let start = thread.udiv(lanes).first_lane() * share;
        let end = (start + share).min(rows);
        let chosen = |choice| inputs.get("chosen").element(self.0, choice).load(self.0);
        let store = |name, index, value| inputs.get(name).element(Scalar::I32, index).store(value);
        // This lane's choices in one round, each with the workgroup that it belongs to.
        let round = |first| -> [_; UNROLL as usize] {
            std::array::from_fn(|index| {
                let choice = lane + first + index as u32 * lanes;
                let bucket = chosen(choice.min(end - 1))
                    .umin(experts.to(self.0))
                    .to(Scalar::I32);
                (choice, choice.lt(end).select(bucket, i32::MAX))
            })
        };

        let counts = k.for_range(
            start,
            end,
            UNROLL * lanes,
            &[own.like(0); 2],
            |first, counts| {
                round(first)
                    .into_iter()
                    .fold(counts.to_vec(), |counts, (_, bucket)| {
                        vec![
                            counts[0] + bucket.lt(own).to(Scalar::I32),
                            counts[1] + bucket.eq(own).to(Scalar::I32),
                        ]
                    })
            },
        );
        let [earlier, mine] =
            [0, 1].map(|index| scan_workgroup(inputs.arch, counts[index], 0, |a, b| a + b));
        let is_expert = own.lt(experts);
        k.when(is_expert & thread.eq(0), || {
            store("ends", own, earlier.total + mine.total)
        });

        let lanes_before = (k.constant(Scalar::I64, 1) << lane.to(Scalar::I64)) - 1;
        let place = |next, (choice, bucket): (Val<'k>, _)| {
            let is_mine = own.eq(bucket);
            let takers = is_mine.ballot();
            k.when(is_mine, || {
                let row = (takers & lanes_before).popcount().to(Scalar::I32) + next;
                store("row_tokens", row, choice.udiv(choices));
                store("row_experts", row, is_expert.select(own, 0));
                store("places", choice, row);
                inputs.report(!is_expert, IndexKind::Expert, chosen(choice));
            });
            takers.popcount().to(Scalar::I32) + next
        };
        let first_row = earlier.total + mine.before.first_lane();
        k.for_range(start, end, UNROLL * lanes, &[first_row], |first, next| {
            vec![round(first).into_iter().fold(next[0], place)]
        });
    }
}
