//! The gradients of attention. Each is summed by one workgroup in a fixed order, so they are the same on every run.

use std::f64::consts::LOG2_E;

use rocke_arch::{Arch, Scalar};
use rocke_ir::{Val, Visibility};

use super::check::{FLOATS, check_view};
use super::dispatch::Plan;
use super::feed::{Feed, Role, Step};
use super::tensor::Tensor;
use super::tiling::{Shape, Tiling};
use super::work::{Design, KEYS, QUERIES, Work};
use super::{Attention, KvStorage};
use crate::call::{Body, Inputs};
use crate::geometry::require;
use crate::tile::{Coords, Held, Runs, pin_schedule, reduce_vector};
use crate::{Arg, Dispatch, Machine, Operator, ProblemError, ReduceOp, View};

/// The gradients of an [`Attention`] by its queries, keys and values.
///
/// Its inputs are those of `forward`, and then that one's `out` and `log_sum_exp`, and `grad_out`. Its outputs are
/// `grad_q`, `grad_k` and `grad_v`.
#[derive(Clone, Debug, PartialEq)]
pub struct AttentionBackward {
    /// It has `log_sum_exp`, and dense or packed keys of the queries' type.
    pub forward: Attention,
    /// The gradient by `out`, of the queries' type.
    pub grad_out: View,
    /// Where the gradients go: f16, bf16 or f32.
    pub grads: [View; 3],
}

impl AttentionBackward {
    /// With each gradient laid out as its tensor is.
    pub fn new(forward: Attention) -> AttentionBackward {
        let Attention { q, k, v, out, .. } = &forward;
        let (grad_out, grads) = (
            View {
                dtype: q.dtype,
                ..out.clone()
            },
            [q, k, v].map(View::clone),
        );
        AttentionBackward {
            forward,
            grad_out,
            grads,
        }
    }

    /// Gives the view of the log-sum-exp.
    fn check(&self) -> Result<&View, ProblemError> {
        let (forward, shapes) = (&self.forward, self.forward.shapes());
        require(
            matches!(forward.storage, KvStorage::Dense | KvStorage::Packed { .. }),
            || "the backward pass takes dense or packed keys, and no cache".to_owned(),
        )?;
        require(
            forward
                .change
                .iter()
                .all(|change| change.derivative.is_some()),
            || {
                "the backward pass needs the score change's derivative; give it with `with_derivative`".to_owned()
            },
        )?;
        check_view("k", &forward.k, &shapes[KEYS], &[forward.q.dtype])?;
        check_view(
            "grad_out",
            &self.grad_out,
            &shapes[QUERIES],
            &[forward.q.dtype],
        )?;
        for (gradient, side) in [
            (Gradient::Queries, QUERIES),
            (Gradient::Keys, KEYS),
            (Gradient::Values, KEYS),
        ] {
            check_view(
                gradient.name(),
                &self.grads[gradient as usize],
                &shapes[side],
                FLOATS,
            )?;
        }
        let missing =
            || ProblemError("the backward pass needs the forward pass's `log_sum_exp`".to_owned());
        forward.log_sum_exp.as_ref().ok_or_else(missing)
    }
}

impl Operator for AttentionBackward {
    fn dispatch_as(&self, machine: Machine, is_general: bool) -> Result<Dispatch, ProblemError> {
        let (forward, plan) = (
            &self.forward,
            Plan::new(&self.forward, machine, is_general)?,
        );
        let (shapes, lse) = (forward.shapes(), self.check()?);
        let [sequences, heads, queries, _] = shapes[QUERIES];
        // Each query's delta is followed by its `lse_correction`, so one pointer and its strides serve both.
        let mut deltas = View::contiguous(Scalar::F32, &[sequences, heads, queries, 2]);
        deltas.strides.pop();

        // Two sets of sums would crowd out the scores.
        let sums = u64::from(Tiling::LEAST_ROWS) * forward.sizes.head_size
            / u64::from(machine.arch.wave_size());
        let passes: &[&[Gradient]] = match sums {
            ..=32 => &[&[Gradient::Queries], &[Gradient::Keys, Gradient::Values]],
            _ => &[&[Gradient::Queries], &[Gradient::Keys], &[Gradient::Values]],
        };
        let (mut launches, after) = (Vec::new(), forward.inputs().len());
        for &gradients in passes {
            let (own, results) = (
                usize::from(gradients[0] != Gradient::Queries),
                gradients.len() as u32,
            );
            let operands = if gradients[0] == Gradient::Values {
                1
            } else {
                2
            };
            let design = plan.design(
                own,
                1,
                Shape::Modest,
                [results, operands, results + operands],
            )?;
            let (mut call, workgroups) =
                plan.call(&design, 1, |name| name != "sinks" || own == QUERIES)?;
            plan.add(&mut call, "out", &forward.out, QUERIES, Arg::Input(after));
            plan.add(&mut call, "lse", lse, QUERIES, Arg::Input(after + 1));
            plan.add(
                &mut call,
                "grad_out",
                &self.grad_out,
                QUERIES,
                Arg::Input(after + 2),
            );
            plan.add(&mut call, "delta", &deltas, QUERIES, Arg::Scratch(0));
            call.real("value_scale", forward.value_scale);
            for &gradient in gradients {
                let index = gradient as usize;
                plan.add(
                    &mut call,
                    gradient.name(),
                    &self.grads[index],
                    own,
                    Arg::Output(index),
                );
            }
            if workgroups > 0 && forward.sizes.head_size > 0 {
                launches.push(call.launch(
                    machine.arch,
                    Backward { design, gradients },
                    workgroups,
                ));
            }
        }
        let scratch_bytes = [sequences, heads, queries]
            .into_iter()
            .fold(8, u64::saturating_mul);
        Ok(Dispatch {
            launches,
            scratch_bytes,
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Gradient {
    Queries,
    Keys,
    Values,
}

impl Gradient {
    fn name(self) -> &'static str {
        ["grad_q", "grad_k", "grad_v"][self as usize]
    }
}

/// With weights `P`, the scores' gradient is `dS = P * (dO V^T - delta)`, where a query's delta is `dO . O`. Then
/// `dQ = dS K`, `dK = dS^T Q` and `dV = P^T dO`. The queries' kernel runs first, and stores the deltas.
///
/// `P = exp(S - lse)` should sum to one along a row, but a huge `lse` has lost its low bits: in f32, `-1e9 + log(64)` is
/// `-1e9`. So the queries' kernel also sums each row, and stores [what the `lse` lacks](lse_correction) for the others.
#[derive(Debug)]
struct Backward {
    design: Design,
    gradients: &'static [Gradient],
}

/// For the queries and for the keys: the tensor that makes the scores, and the one that makes their gradient.
const OPERANDS: [[&str; 2]; 2] = [["q", "grad_out"], ["k", "v"]];

impl Body for Backward {
    fn name(&self) -> String {
        let letters: String = self
            .gradients
            .iter()
            .map(|&gradient| ['q', 'k', 'v'][gradient as usize])
            .collect();
        self.design.name(&format!("attention_grad_{letters}"))
    }

    fn threads(&self, arch: Arch) -> u32 {
        self.design.threads(arch)
    }

    fn build(&self, inputs: Inputs<'_, '_>) {
        self.design.with_work(inputs, |work| self.run(work));
    }
}

impl Backward {
    fn run<'k>(&self, work: Work<'_, 'k>) {
        let (inputs, own) = (work.inputs, self.design.own);
        let load = |which: usize| work.load(work.sequence(OPERANDS[own][which], own));
        let second = (self.gradients[0] != Gradient::Values).then(|| load(1));
        let statistics = second
            .as_ref()
            .filter(|_| own == QUERIES)
            .map(|runs| row_statistics(&work, runs));
        let second = second.map(|runs| work.hold(&runs));
        // Three tensors' rows at once would not fit the registers.
        pin_schedule(inputs.k, inputs.arch);
        let held: Vec<_> = [work.hold(&load(0))].into_iter().chain(second).collect();

        let zeros = work.mix.tile().zeros(inputs.k);
        let mut start = zeros.repeat(self.gradients.len());
        let mut factors = vec![inputs.k.constant(Scalar::F32, 1); work.rows().len()];
        let sums = match statistics {
            Some(statistics) => {
                start.extend(factors.iter().map(|one| one.like(0)));
                let mut sums = self.sweep(&work, &held, Some(&statistics), &start);
                let row_sums = sums.split_off(zeros.len());
                factors = store_corrections(&work.afresh(), &statistics, &row_sums);
                sums
            }
            None => inputs
                .k
                .for_range(0, inputs.get("group"), 1, &start, |member, sums| {
                    let heads = [work.heads[QUERIES] + member, work.heads[KEYS]];
                    self.sweep(&work.with_heads(heads), &held, None, sums)
                }),
        };
        let work = work.afresh();
        for (&gradient, sums) in self.gradients.iter().zip(sums.chunks(zeros.len())) {
            let scale = inputs.get(if gradient == Gradient::Values {
                "value_scale"
            } else {
                "scale"
            });
            let factors: Vec<_> = factors.iter().map(|&factor| scale * factor).collect();
            work.store(work.sequence(gradient.name(), own), sums, &factors);
        }
    }

    /// Adds one head of the other sequence to `sums`: each gradient's accumulators, and then, where the rows are queries
    /// and so have `statistics`, this lane's sum of each row's weights.
    fn sweep<'k>(
        &self,
        work: &Work<'_, 'k>,
        held: &[Held<'k>],
        statistics: Option<&[Statistics<'k>]>,
        sums: &[Val<'k>],
    ) -> Vec<Val<'k>> {
        let (k, thread, [start, end], slopes) =
            (work.inputs.k, work.thread, work.range(), work.slopes());
        let names = OPERANDS[work.other()];
        let dots: Vec<_> = names[..held.len()]
            .iter()
            .map(|name| Feed::new(*work, name, Role::Dot))
            .collect();
        let mix = |&gradient: &Gradient| {
            Feed::new(
                *work,
                names[usize::from(gradient == Gradient::Values)],
                Role::Mix,
            )
        };
        let mixes: Vec<_> = self.gradients.iter().map(mix).collect();

        let last = k.repeat(
            &[&[work.next_visible(start, end)], sums].concat(),
            |carried| {
                let step = work.step(carried[0], end);
                k.barrier(Visibility::Lds);
                dots.iter()
                    .chain(&mixes)
                    .for_each(|feed| feed.arrive(&feed.request(step)));
                k.barrier(Visibility::Lds);

                let dot = |at: usize| {
                    work.dot
                        .multiply(work.dot.tile().zeros(k), &held[at], &dots[at].tile, thread)
                };
                let scores = work.scores(&dot(0), step, slopes.as_deref());
                let pulls = (held.len() > 1).then(|| work.dot.tile().runs(&dot(1)));
                let in_row = scores.runs.len() / work.rows().len();
                let columns = statistics
                    .is_none()
                    .then(|| column_statistics(work, step, &scores.runs[..in_row]));
                let (accumulators, row_sums) =
                    carried[1..].split_at(sums.len() - statistics.map_or(0, <[_]>::len));
                let mut row_sums = row_sums.to_vec();
                let (mut weights, mut grads): (Runs<'k>, Runs<'k>) = Default::default();
                for (index, &(offset, score)) in scores.runs.iter().enumerate() {
                    let Statistics {
                        lse,
                        delta,
                        correction,
                    } = match &columns {
                        Some(columns) => columns[index % in_row],
                        None => {
                            statistics.expect("rows have them if columns do not")[index / in_row]
                        }
                    };
                    // A row with no visible key has a log-sum-exp of minus infinity, as all its scores are.
                    let shifted = score * work.unit() - lse.max(f32::MIN);
                    let exponent =
                        correction.map_or_else(|| shifted * LOG2_E, |it| shifted.fma(LOG2_E, -it));
                    let weight = exponent.fast_exp2();
                    if let Some(sum) = row_sums.get_mut(index / in_row) {
                        *sum = *sum + reduce_vector(work.inputs.arch, ReduceOp::Sum, weight);
                    }
                    weights.push((offset, weight.to(self.design.dtype)));
                    if let Some(pulls) = &pulls {
                        let pull = pulls[index].1.fma(work.inputs.get("value_scale"), -delta);
                        let grad = score
                            .eq(f32::NEG_INFINITY)
                            .select(score.like(0), weight * pull * scores.derivatives[index]);
                        grads.push((offset, grad.to(self.design.dtype)));
                    }
                }

                let next = work.next_visible(step.start + self.design.tiling.step, end);
                let mut carried_on = vec![next];
                let each = accumulators.chunks(accumulators.len() / mixes.len());
                for ((&gradient, feed), sums) in self.gradients.iter().zip(&mixes).zip(each) {
                    let left = work.mix.hold(
                        if gradient == Gradient::Values {
                            &weights
                        } else {
                            &grads
                        },
                        thread,
                    );
                    carried_on.extend(work.mix.multiply(sums.to_vec(), &left, &feed.tile, thread));
                }
                carried_on.extend(row_sums);
                (next.lt(end), carried_on)
            },
        );
        last[1..].to_vec()
    }
}

/// What the gradients need to know of a query's whole row of scores.
#[derive(Clone, Copy)]
struct Statistics<'k> {
    lse: Val<'k>,
    delta: Val<'k>,
    /// See [`lse_correction`]. The queries' kernel learns it only at its end, and then scales its result instead.
    correction: Option<Val<'k>>,
}

/// In base 2, what to add to `lse` so that its row's weights, which sum to `total`, sum to one.
///
/// That is zero if rounding cannot explain the difference. The `lse` then covers other keys too, as in ring attention.
fn lse_correction<'k>(lse: Val<'k>, total: Val<'k>) -> Val<'k> {
    const FEW_ULP: f64 = 4.0 * f32::EPSILON as f64;
    let correction = total.log2();
    correction
        .abs()
        .lt(lse.abs() * (FEW_ULP * LOG2_E))
        .select(correction, 0)
}

/// Where this head's corrections are.
fn corrections<'k>(work: &Work<'_, 'k>) -> Tensor<'k> {
    let deltas = work.sequence("delta", QUERIES);
    Tensor {
        base: deltas.base.offset(Scalar::F32.bytes()),
        ..deltas
    }
}

/// Stores each query's correction, and gives the factor that applies it to the query's weights.
fn store_corrections<'k>(
    work: &Work<'_, 'k>,
    statistics: &[Statistics<'k>],
    row_sums: &[Val<'k>],
) -> Vec<Val<'k>> {
    let mut factors = Vec::new();
    for ((row, &Statistics { lse, .. }), &sum) in
        work.rows().into_iter().zip(statistics).zip(row_sums)
    {
        let mut total = work.dot.across_row(sum, |a, b| a + b);
        if let Some(sinks) = work.inputs.optional("sinks") {
            total = total + (sinks.from(&[work.head_of(row)]).load() - lse).exp();
        }
        let correction = lse_correction(lse, total);
        work.store_row(corrections(work), row, correction);
        factors.push((-correction).fast_exp2());
    }
    factors
}

/// The statistics of each of a thread's queries. The deltas are also stored.
fn row_statistics<'k>(work: &Work<'_, 'k>, grad_out: &Runs<'k>) -> Vec<Statistics<'k>> {
    let (rows, out) = (work.rows(), work.load(work.sequence("out", QUERIES)));
    let pairs: Vec<_> = out.iter().zip(grad_out).map(|(a, b)| [a.1, b.1]).collect();
    let of_row = |(&row, pairs): (_, &[[Val<'k>; 2]])| {
        let add = |sum, [a, b]: &[Val<'k>; 2]| a.to(Scalar::F32).fma(b.to(Scalar::F32), sum);
        let sum = pairs
            .iter()
            .fold(work.inputs.k.constant(Scalar::F32, 0), add);
        let delta = work.mix.across_row(
            reduce_vector(work.inputs.arch, ReduceOp::Sum, sum),
            |a, b| a + b,
        );
        work.store_row(work.sequence("delta", QUERIES), row, delta);
        let mut window = work.window(work.sequence("lse", QUERIES), row, None);
        window.origin[1] = work.batch.like(0);
        Statistics {
            lse: window.load([0, 0], 1)[0],
            delta,
            correction: None,
        }
    };
    rows.iter()
        .zip(pairs.chunks(pairs.len() / rows.len()))
        .map(of_row)
        .collect()
}

/// The same for the queries that are the columns of these runs.
fn column_statistics<'k>(
    work: &Work<'_, 'k>,
    step: Step<'k>,
    runs: &[(Coords, Val<'k>)],
) -> Vec<Statistics<'k>> {
    let zero = work.batch.like(0);
    let windows = [
        work.sequence("lse", QUERIES),
        work.sequence("delta", QUERIES),
        corrections(work),
    ]
    .map(|sequence| {
        let columns = sequence.from(&[zero, zero, step.start]).transposed();
        columns.tile([zero, work.column()], [None, Some(step.end - step.start)])
    });
    let load = |&([_, across], _): &(Coords, _)| {
        let [lse, delta, correction] =
            windows.map(|it| work.inputs.k.concat(&it.load([0, across], work.dot.run())));
        Statistics {
            lse,
            delta,
            correction: Some(correction),
        }
    };
    runs.iter().map(load).collect()
}
