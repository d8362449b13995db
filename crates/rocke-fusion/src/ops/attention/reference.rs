//! Attention and its gradients by their definitions, a head at a time.

use rocke_arch::Scalar;
use rocke_kernels::BinaryOp::{Add, Div, Mul, Sub};
use rocke_kernels::{ReduceOp, UnaryOp};

use super::{AttentionOp, Pass};
use crate::graph::Typed;
use crate::operation::{Array, Estimate, Given};

/// The batch and the position at which a query or a key is stored.
type Place = [usize; 2];

/// What no sequence covers is not written.
const ANYTHING: Estimate = Estimate {
    value: f64::NAN,
    radius: f64::INFINITY,
};

pub(super) fn evaluate(op: &AttentionOp, given: &Given<'_>) -> Typed<Vec<Array>> {
    let mut results: Vec<_> = given
        .shapes
        .iter()
        .map(|shape| Array::from_fn(shape.clone(), |_| ANYTHING))
        .collect();
    let [heads, kv_heads] = [0, 1].map(|index| given.operands[index].shape[1]);
    let offsets = op.operand(given.operands, "query_offsets");
    for batch in 0..offsets.map_or(given.operands[0].shape[0], |it| {
        it.items.len().saturating_sub(1)
    }) {
        let queries = &places(op, given, batch, None)?;
        let keys = &places(op, given, batch, Some(queries.len()))?;
        if op
            .max_queries
            .as_ref()
            .is_some_and(|most| offsets.is_some() && queries.len() as u64 > most.count(given.sizes))
        {
            return Err(format!(
                "sequence {batch} has {} queries, which is over `max_queries`",
                queries.len()
            ));
        }
        let max_keys = op.max_keys.as_ref().map(|most| most.count(given.sizes));
        if max_keys.is_some_and(|most| keys.len() as u64 > most) {
            return Err(format!(
                "sequence {batch} has {} keys, which is over `max_keys`",
                keys.len()
            ));
        }
        for head in 0..heads {
            let kv_head = head / (heads / kv_heads);
            let one = Head {
                op,
                given,
                batch,
                head,
                kv_head,
                queries,
                keys,
            };
            let parts = if op.pass == Pass::Gradients {
                one.gradients()
            } else {
                one.forward()
            };
            for (index, (result, part)) in results.iter_mut().zip(parts).enumerate() {
                let is_shared = op.pass == Pass::Gradients && index > 0;
                let (places, at) = if is_shared {
                    (keys, kv_head)
                } else {
                    (queries, head)
                };
                for (&[outer, position], row) in
                    places.iter().zip(part.items.chunks(part.shape[1].max(1)))
                {
                    let start =
                        ((outer * result.shape[1] + at) * result.shape[2] + position) * row.len();
                    for (item, &new) in result.items[start..].iter_mut().zip(row) {
                        *item = if is_shared && head % (heads / kv_heads) > 0 {
                            item.step(Add, new)
                        } else {
                            new
                        };
                    }
                }
            }
        }
    }
    Ok(results)
}

/// How many of a sequence's first keys the window hides from every query. These are never read.
fn hidden_keys(op: &AttentionOp, queries: usize, keys: usize) -> usize {
    let reach = op
        .window()
        .before
        .map_or(usize::MAX, |before| before as usize);
    keys.saturating_sub(queries).saturating_sub(reach)
}

/// Where a sequence's queries are or, given how many of those it has, its keys.
fn places(
    op: &AttentionOp,
    given: &Given<'_>,
    batch: usize,
    queries: Option<usize>,
) -> Typed<Vec<Place>> {
    let side = usize::from(queries.is_some());
    let (shape, operand) = (&given.operands[side].shape, |name| {
        op.operand(given.operands, name)
    });
    let read = |name: &'static str, at: &[usize], range: std::ops::Range<usize>| {
        let value = operand(name).expect("it was found before").at(at).value;
        let is_inside = (range.start as f64..range.end as f64).contains(&value);
        is_inside
            .then_some(value as usize)
            .ok_or_else(|| format!("`{name}{at:?}` is {value}, outside {range:?}"))
    };
    let offsets = ["query_offsets", "key_offsets"][side];
    if op.has(offsets) {
        let start = read(offsets, &[batch], 0..shape[2] + 1)?;
        return Ok((start..read(offsets, &[batch + 1], start..shape[2] + 1)?)
            .map(|at| [0, at])
            .collect());
    }
    let table = operand("page_table").filter(|_| side == 1);
    let most = shape[2] * table.map_or(1, |table| table.shape[1]);
    let len = if side == 1 && op.has("key_lengths") {
        read("key_lengths", &[batch], 0..most + 1)?
    } else {
        most
    };
    let hidden = queries.map_or(0, |queries| hidden_keys(op, queries, len));
    let place = |at: usize| match table {
        Some(_) if at < hidden => Ok([0, 0]),
        Some(_) => Ok([
            read("page_table", &[batch, at / shape[2]], 0..shape[0])?,
            at % shape[2],
        ]),
        None => Ok([batch, at]),
    };
    (0..len).map(place).collect()
}

/// One head of one sequence.
struct Head<'a> {
    op: &'a AttentionOp,
    given: &'a Given<'a>,
    batch: usize,
    head: usize,
    kv_head: usize,
    queries: &'a [Place],
    keys: &'a [Place],
}

/// A visible score, and its derivative by the dot product.
type Score = Option<[Estimate; 2]>;

impl Head<'_> {
    fn operand(&self, name: &str) -> Option<&Array> {
        self.op.operand(self.given.operands, name).copied()
    }

    /// This head of an operand, with a row for each query or key.
    fn matrix(&self, name: &str) -> Array {
        let whole = self.operand(name).expect("the pass has this operand");
        let (places, head, hidden) = match name {
            "k" | "v" => (
                self.keys,
                self.kv_head,
                hidden_keys(self.op, self.queries.len(), self.keys.len()),
            ),
            _ => (self.queries, self.head, 0),
        };
        let shape = vec![places.len(), whole.shape.get(3).copied().unwrap_or(1)];
        Array::from_fn(shape, |at| {
            let [outer, position] = places[at[0]];
            if at[0] < hidden {
                Estimate::exact(0.0)
            } else {
                whole.at(&[outer, head, position, at[1]])
            }
        })
    }

    /// `factor * a @ b`.
    fn product(&self, a: &Array, b: &Array, factor: f64) -> Array {
        let mut product = a.matmul(
            b,
            vec![a.shape[0], b.shape[1]],
            self.given.matrix_accuracy(self.given.dtypes[0]),
        );
        product
            .items
            .iter_mut()
            .for_each(|item| *item = item.step(Mul, Estimate::exact(factor)));
        product
    }

    /// The kernels round an operand of their second product to the queries' type.
    fn rounded(&self, mut item: impl FnMut(usize, usize) -> Estimate) -> Array {
        let shape = vec![self.queries.len(), self.keys.len()];
        Array::from_fn(shape, |at| item(at[0], at[1]).rounded(self.given.dtypes[0]))
    }

    fn value_scale(&self) -> f64 {
        Scalar::F32.round(self.op.options.value_scale.unwrap_or(1.0))
    }

    fn scores(&self) -> Vec<Vec<Score>> {
        let q = self.matrix("q");
        let scale = self.op.scale(q.shape[1] as u64).into();
        let products = self.product(&q, &self.matrix("k").permute(&[1, 0]), scale);
        let row = |query| {
            (0..self.keys.len())
                .map(|key| self.score(products.at(&[query, key]), scale, [query, key]))
                .collect()
        };
        (0..self.queries.len()).map(row).collect()
    }

    fn score(&self, mut score: Estimate, scale: f64, [query, key]: [usize; 2]) -> Score {
        let (window, exact) = (self.op.window(), Estimate::exact);
        let ahead = (key + self.queries.len()) as f64 - (query + self.keys.len()) as f64;
        let mask = |name, side: usize| {
            Some(
                self.operand(name)?
                    .at(&[self.batch, self.head, query / side, key / side]),
            )
        };
        let is_blocked = self
            .op
            .block_size
            .and_then(|side| mask("block_mask", side as usize))
            .is_some_and(|it| it.value == 0.0);
        let is_past =
            |reach: Option<u64>, distance: f64| reach.is_some_and(|reach| distance > reach as f64);
        if is_blocked || is_past(window.after, ahead) || is_past(window.before, -ahead) {
            return None;
        }
        let mut derivative = exact(scale);
        if let Some(cap) = self.op.options.soft_cap.map(exact) {
            let squashed = score.step(Div, cap).unary(UnaryOp::Tanh);
            (score, derivative) = (
                squashed.step(Mul, cap),
                derivative.step(Mul, exact(1.0).step(Sub, squashed.step(Mul, squashed))),
            );
        }
        if let Some(slopes) = self.operand("slopes") {
            score = score.step(Sub, slopes.items[self.head].step(Mul, exact(ahead.abs())));
        }
        if let Some(mask) = mask("mask", 1) {
            score = match self.op.operand(&self.given.dtypes, "mask") {
                Some(Scalar::Bool) => mask.select(score, exact(f64::NEG_INFINITY)),
                _ => score.step(Add, mask),
            };
        }
        (score.value != f64::NEG_INFINITY || score.radius > 0.0).then_some([score, derivative])
    }

    fn forward(&self) -> Vec<Array> {
        let (scores, mut log_sum_exp) = (self.scores(), Vec::new());
        let weigh = |row: &Vec<Score>| {
            let sink = self.operand("sinks").map(|sinks| sinks.items[self.head]);
            let visible: Vec<_> = row
                .iter()
                .flatten()
                .map(|&[score, _]| score)
                .chain(sink)
                .collect();
            log_sum_exp.push(Estimate::log_sum_exp(&visible).widened(1e-4));
            let mut weights = Estimate::softmax(&visible).into_iter();
            row.iter()
                .map(|score| {
                    score
                        .and_then(|_| weights.next())
                        .unwrap_or(Estimate::exact(0.0))
                })
                .collect()
        };
        let weights: Vec<Vec<_>> = scores.iter().map(weigh).collect();
        let out = self.product(
            &self.rounded(|query, key| weights[query][key]),
            &self.matrix("v"),
            self.value_scale(),
        );
        vec![
            out,
            Array {
                shape: vec![log_sum_exp.len(), 1],
                items: log_sum_exp,
            },
        ]
    }

    fn gradients(&self) -> Vec<Array> {
        let [q, k, v, out, lse, grad_out] =
            ["q", "k", "v", "out", "lse", "grad_out"].map(|name| self.matrix(name));
        let (scores, pulls) = (
            self.scores(),
            self.product(&grad_out, &v.permute(&[1, 0]), self.value_scale()),
        );
        let products = Array::zip(out.shape.clone(), [&out, &grad_out], |[a, b]| {
            a.step(Mul, b)
        });
        let deltas = products.fold_rows(&[1], vec![out.shape[0]], |row| {
            Estimate::reduce(ReduceOp::Sum, row)
        });

        let weight = |query: usize, score: Estimate| {
            score
                .step(Sub, lse.items[query])
                .widened(1e-5)
                .unary(UnaryOp::Exp)
        };
        let zero = Estimate::exact(0.0);
        let weights = self.rounded(|query, key| {
            scores[query][key].map_or(zero, |[score, _]| weight(query, score))
        });
        let grads = self.rounded(|query, key| {
            let pull = pulls.at(&[query, key]).step(Sub, deltas.items[query]);
            scores[query][key].map_or(zero, |[score, slope]| {
                weight(query, score).step(Mul, pull).step(Mul, slope)
            })
        });
        vec![
            self.product(&grads, &k, 1.0),
            self.product(&grads.permute(&[1, 0]), &q, 1.0),
            self.product(&weights.permute(&[1, 0]), &grad_out, self.value_scale()),
        ]
    }
}
