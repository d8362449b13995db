//! The forward kernel.

use rocke_arch::Arch;
use rocke_ir::Val;

use super::feed::{Feed, Role, Step};
use super::softmax::Running;
use super::work::{Design, QUERIES, Work};
use crate::call::{Body, Inputs};

#[derive(Debug)]
pub(super) struct Forward(pub Design);

impl Body for Forward {
    fn name(&self) -> String {
        self.0.name("attention")
    }

    fn threads(&self, arch: Arch) -> u32 {
        self.0.threads(arch)
    }

    fn build(&self, inputs: Inputs<'_, '_>) {
        self.0.with_work(inputs, |work| {
            let running = attend(&work);
            finish(&work.afresh(), &running);
        });
    }
}

/// Runs along the keys. The values arrive while the keys are multiplied, and the next keys while the values are, so
/// each needs one tile in LDS and only one of them is ever in registers.
fn attend<'k>(work: &Work<'_, 'k>) -> Running<'k> {
    let (k, thread, [start, end]) = (work.inputs.k, work.thread, work.range());
    let (keys, values) = (
        Feed::new(*work, "k", Role::Dot),
        Feed::new(*work, "v", Role::Mix),
    );
    let step_from = |start: Val<'k>| work.step(work.next_visible(start, end), end);

    let (first, slopes) = (step_from(start), work.slopes());
    let (queries, arriving) = (work.load(work.sequence("q", QUERIES)), keys.request(first));
    let (queries, fresh) = (work.hold(&queries), Running::new(work));
    work.report_pages(first);
    keys.arrive(&arriving);
    let arriving = values.request_at_barrier(first);

    // With no keys the one round hides all its scores.
    let last = k.repeat(
        &[fresh.flat(), vec![first.start], arriving].concat(),
        |mut carried| {
            let mut running = fresh.take_like(&mut carried);
            let step = Step {
                start: carried[0],
                end,
                pages: None,
            };
            let next = step_from(step.start + work.design.tiling.step);
            let products =
                work.dot
                    .multiply(work.dot.tile().zeros(k), &queries, &keys.tile, thread);
            let exponents =
                running.admit(work, &work.scores(&products, step, slopes.as_deref()).runs);
            work.report_pages(next);

            values.arrive(&carried[1..]);
            let arriving = keys.request_at_barrier(next);
            let weights = work.mix.hold(&running.weigh(work, &exponents), thread);
            running.sums = work
                .mix
                .multiply(running.sums, &weights, &values.tile, thread);

            keys.arrive(&arriving);
            let arriving = values.request_at_barrier(next);
            (
                next.start.lt(end),
                [running.flat(), vec![next.start], arriving].concat(),
            )
        },
    );
    values.drain();
    fresh.take_like(&mut &last[..])
}

fn finish<'k>(work: &Work<'_, 'k>, running: &Running<'k>) {
    let (inputs, zero) = (work.inputs, work.batch.like(0));
    // A split's results go to scratch memory, where sequences are never packed and the splits are the last axis.
    let target = |name: &str, each: u32| match inputs.arguments.find("splits") {
        Some(_) => {
            inputs
                .tensor(name)
                .from(&[work.batch, work.heads[QUERIES], zero, work.split * each])
        }
        None => work.sequence(name, QUERIES),
    };
    let mut factors = Vec::new();
    for (row, mass) in work.rows().into_iter().zip(running.rows(work)) {
        if inputs.optional("split_mass").is_some() {
            // As one log-sum-exp, a huge level would swallow the total.
            let first = target("split_mass", 2);
            work.store_row(first, row, mass.level);
            work.store_row(first.from(&[zero, zero, zero, zero + 1]), row, mass.total);
            factors.push(inputs.get("value_scale"));
            continue;
        }
        let sink = inputs
            .optional("sinks")
            .map(|sinks| sinks.from(&[work.head_of(row)]).load());
        let (factor, log_sum_exp) = mass.finish(sink, inputs.arguments.find("blind"));
        factors.push(factor * inputs.get("value_scale"));
        if inputs.optional("lse").is_some() {
            work.store_row(work.sequence("lse", QUERIES), row, log_sum_exp);
        }
    }
    work.store(
        target("out", work.design.head_size.next_multiple_of(8)),
        &running.sums,
        &factors,
    );
}
