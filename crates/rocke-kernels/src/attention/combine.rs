//! The kernel that joins the results of a row's splits. Each has left its level `m`, its total `l` and its weighted sum
//! of values `O`, not yet divided:
//!
//! ```text
//! M = max(m)      out = sum(O * exp(m - M)) / sum(l * exp(m - M))
//! ```

use rocke_arch::{Arch, Scalar};
use rocke_ir::{Axis, Type, Val};

use super::softmax::Mass;
use super::work::{QUERIES, Span};
use crate::ReduceOp;
use crate::call::{Body, Inputs};
use crate::tile::Team;

/// Features in a thread.
const RUN: u32 = 4;

/// A workgroup takes one row. A team takes a run of its features, and its members share out the splits.
#[derive(Debug)]
pub(super) struct Combine {
    pub head_size: u32,
}

impl Combine {
    fn team(&self) -> Team {
        Team {
            size: 8,
            count: self.head_size.div_ceil(RUN).next_power_of_two().max(8),
            interleaved: true,
        }
    }

    fn join<'k>(&self, inputs: Inputs<'_, 'k>, [batch, head, query]: [Val<'k>; 3], start: Val<'k>) {
        let (k, team, thread) = (inputs.k, self.team(), inputs.k.thread_id(Axis::X));
        let ((run, member), splits) = (team.place(thread), inputs.get("splits"));
        let padded = self.head_size.next_multiple_of(8);
        let at = |name: &str, last: Val<'k>| inputs.tensor(name).from(&[batch, head, query, last]);

        let lowest = k.constant(Scalar::F32, f32::MIN);
        let level = k.for_range(member, splits, team.size, &[lowest], |split, carried| {
            vec![carried[0].max_num(at("split_mass", split * 2).load())]
        });
        let level = team.reduce(inputs.arch, thread, &[(ReduceOp::Max, level[0])])[0];

        let limit = Some(run.like(self.head_size));
        let zeros = [
            k.constant(Scalar::F32, 0),
            k.constant(Type::Data(Scalar::F32, RUN), 0),
        ];
        let sums = k.for_range(member, splits, team.size, &zeros, |split, carried| {
            let weight = (at("split_mass", split * 2).load() - level).exp();
            let total = at("split_mass", split * 2 + 1).load();
            let parts = at("split_out", run.like(0)).tile([split, run * RUN], [None, limit]);
            let parts = crate::tile::GlobalTile {
                strides: [run.like(4 * padded), run.like(4)],
                ..parts
            };
            vec![
                total.fma(weight, carried[0]),
                k.concat(&parts.load([0, 0], RUN)).fma(weight, carried[1]),
            ]
        });
        let each = [sums[0]]
            .into_iter()
            .chain((0..RUN).map(|at| sums[1].at(at)));
        let sums = team.reduce(
            inputs.arch,
            thread,
            &each.map(|sum| (ReduceOp::Sum, sum)).collect::<Vec<_>>(),
        );

        let sink = inputs
            .optional("sinks")
            .map(|sinks| sinks.from(&[head]).load());
        let (factor, log_sum_exp) = Mass {
            level,
            total: sums[0],
        }
        .finish(sink, inputs.arguments.find("blind"));
        let out = inputs.tensor("out").from(&[batch, head, start + query]);
        let first_member = Some(run.like(1));
        out.tile([member, run * RUN], [first_member, limit])
            .store([0, 0], (k.concat(&sums[1..]) * factor).to(out.dtype));
        if let Some(lse) = inputs.optional("lse") {
            k.when(thread.eq(0), || {
                lse.from(&[batch, head, start + query])
                    .base
                    .store(log_sum_exp)
            });
        }
    }
}

impl Body for Combine {
    fn name(&self) -> String {
        format!("attention_combine_d{}", self.head_size)
    }

    fn threads(&self, _: Arch) -> u32 {
        self.team().size * self.team().count
    }

    fn build(&self, inputs: Inputs<'_, '_>) {
        let ([query, head], batch) =
            inputs.place(["queries", "heads"].map(|name| inputs.get(name)));
        inputs.k.when(batch.lt(inputs.get("batch")), || {
            let Span { start, len } = Span::of(inputs, QUERIES, batch);
            inputs.k.when(query.lt(len), || {
                self.join(inputs, [batch, head, query], start)
            });
        });
    }
}
