//! One head of one sequence, in the notation of the FlashAttention papers:
//!
//! ```text
//! forward     S = score_mod(Q Kᵀ)     P = softmax(S)        O = P V       LSE = log Σ exp(S)
//!
//! backward    P = exp(S − LSE)        dP = dO Vᵀ            D = rowsum(O ∘ dO)
//!             dS = P ∘ (dP − D) ∘ score_mod′
//!             dQ = dS K               dK = dSᵀ Q            dV = Pᵀ dO
//! ```
//!
//! Here `scale` is part of the score_mod, and `value_scale` multiplies O, dP and dV.

use rocke_arch::Scalar;
use rocke_kernels::BinaryOp::{Add, Div, Mul, Sub};
use rocke_kernels::{ReduceOp, UnaryOp};

use super::Sequence;
use crate::operation::{Array, Estimate, Given};
use crate::ops::attention::{AttentionOp, FEATURE, Q};
use crate::ops::product::transposed;

/// The absolute error allowed in the kernels' LSE.
const LSE_TOLERANCE: f64 = 1e-4;
/// The absolute error allowed in `S − LSE`, from which the backward pass recomputes P.
const EXPONENT_TOLERANCE: f64 = 1e-5;

pub(super) struct Head<'a> {
    pub op: &'a AttentionOp,
    pub given: &'a Given<'a>,
    pub sequence: &'a Sequence,
    pub head: usize,
    pub kv_head: usize,
}

/// An element of S that is not masked.
#[derive(Clone, Copy)]
struct Score {
    value: Estimate,
    /// With respect to the dot product.
    derivative: Estimate,
}

impl Head<'_> {
    /// O and LSE, with a row for each query.
    pub fn forward(&self) -> [Array; 2] {
        let zero = Estimate::exact(0.0);
        // An attention sink is one more score in each row, which has no value.
        let sink = self.operand("sinks").map(|sinks| sinks.items[self.head]);
        let mut probabilities = Vec::new();
        let mut lse = Vec::new();
        for row in self.scores() {
            let unmasked = row.iter().flatten().map(|score| score.value);
            let unmasked: Vec<_> = unmasked.chain(sink).collect();
            lse.push(Estimate::log_sum_exp(&unmasked).widened(LSE_TOLERANCE));
            let mut softmax = Estimate::softmax(&unmasked).into_iter();
            let probability = |score: &Option<Score>| score.and_then(|_| softmax.next());
            let row = row.iter().map(probability).map(|p| p.unwrap_or(zero));
            probabilities.push(Vec::from_iter(row));
        }
        let p = self.rounded(|query, key| probabilities[query][key]);
        let out = self.product(&p, &self.matrix("v"), self.value_scale());
        let lse = Array {
            shape: vec![lse.len(), 1],
            items: lse,
        };
        [out, lse]
    }

    /// dQ, and this query head's share of dK and dV.
    pub fn backward(&self) -> [Array; 3] {
        let [q, k, v] = ["q", "k", "v"].map(|name| self.matrix(name));
        let out = self.matrix("out");
        let lse = self.matrix("lse");
        let d_out = self.matrix("grad_out");
        let scores = self.scores();

        let dp = self.product(&d_out, &transposed(&v), self.value_scale());
        let delta = Array::zip(out.shape.clone(), [&out, &d_out], |[a, b]| a.step(Mul, b));
        let delta = delta.fold_rows(&[1], vec![out.shape[0]], |row| {
            Estimate::reduce(ReduceOp::Sum, row)
        });

        let zero = Estimate::exact(0.0);
        let probability = |query: usize, score: Score| {
            let exponent = score.value.step(Sub, lse.items[query]);
            exponent.widened(EXPONENT_TOLERANCE).unary(UnaryOp::Exp)
        };
        let p = self.rounded(|query, key| match scores[query][key] {
            Some(score) => probability(query, score),
            None => zero,
        });
        let ds = self.rounded(|query, key| match scores[query][key] {
            Some(score) => probability(query, score)
                .step(Mul, dp.at(&[query, key]).step(Sub, delta.items[query]))
                .step(Mul, score.derivative),
            None => zero,
        });
        [
            self.product(&ds, &k, 1.0),
            self.product(&transposed(&ds), &q, 1.0),
            self.product(&transposed(&p), &d_out, self.value_scale()),
        ]
    }

    /// S, with `None` where it is masked.
    fn scores(&self) -> Vec<Vec<Option<Score>>> {
        let q = self.matrix("q");
        let scale = self.op.scale(q.shape[1] as u64).into();
        let scaled = self.product(&q, &transposed(&self.matrix("k")), scale);
        let score = |query, key| {
            if !self.mask_mod(query, key) {
                return None;
            }
            let score = Score {
                value: scaled.at(&[query, key]),
                derivative: Estimate::exact(scale),
            };
            self.score_mod(score, query, key)
        };
        let keys = self.sequence.keys.len();
        let row = |query| (0..keys).map(|key| score(query, key)).collect();
        (0..self.sequence.queries.len()).map(row).collect()
    }

    /// Whether the causal mask, the sliding window and the block mask let a query see a key.
    fn mask_mod(&self, query: usize, key: usize) -> bool {
        let window = self.op.window();
        let ahead = self.ahead_of_diagonal(query, key);
        let is_in_window = window.after.is_none_or(|after| ahead <= after as f64)
            && window.before.is_none_or(|before| -ahead <= before as f64);
        let block = self.op.block_size.and_then(|size| {
            self.mask_element("block_mask", query / size as usize, key / size as usize)
        });
        is_in_window && block.is_none_or(|block| block.value != 0.0)
    }

    /// Applies the soft cap, ALiBi and `mask`. A score that is certainly −∞ counts as masked.
    fn score_mod(&self, score: Score, query: usize, key: usize) -> Option<Score> {
        let exact = Estimate::exact;
        let Score {
            mut value,
            mut derivative,
        } = score;
        if let Some(cap) = self.op.options.soft_cap.map(exact) {
            let tanh = value.step(Div, cap).unary(UnaryOp::Tanh);
            value = tanh.step(Mul, cap);
            derivative = derivative.step(Mul, exact(1.0).step(Sub, tanh.step(Mul, tanh)));
        }
        if let Some(slopes) = self.operand("slopes") {
            let distance = exact(self.ahead_of_diagonal(query, key).abs());
            value = value.step(Sub, slopes.items[self.head].step(Mul, distance));
        }
        if let Some(mask) = self.mask_element("mask", query, key) {
            value = match self.op.operand(&self.given.dtypes, "mask") {
                Some(Scalar::Bool) => mask.select(value, exact(f64::NEG_INFINITY)),
                _ => value.step(Add, mask),
            };
        }
        let may_count = value.value != f64::NEG_INFINITY || value.radius > 0.0;
        may_count.then_some(Score { value, derivative })
    }

    /// The diagonal is aligned to the bottom right: it ends at the last query and the last key.
    fn ahead_of_diagonal(&self, query: usize, key: usize) -> f64 {
        let Sequence { queries, keys, .. } = self.sequence;
        (key + queries.len()) as f64 - (query + keys.len()) as f64
    }

    fn operand(&self, name: &str) -> Option<&Array> {
        self.op.operand(self.given.operands, name).copied()
    }

    fn mask_element(&self, name: &str, row: usize, column: usize) -> Option<Estimate> {
        let mask = self.operand(name)?;
        Some(mask.at(&[self.sequence.batch, self.head, row, column]))
    }

    /// This head of an operand, with a row for each query or key. Hidden keys are zeros.
    fn matrix(&self, name: &str) -> Array {
        let whole = self.operand(name).expect("the pass has this operand");
        let (tokens, head, hidden) = match name {
            "k" | "v" => (&self.sequence.keys, self.kv_head, self.sequence.hidden_keys),
            _ => (&self.sequence.queries, self.head, 0),
        };
        // LSE has no axis of features.
        let features = whole.shape.get(FEATURE).copied().unwrap_or(1);
        Array::from_fn(vec![tokens.len(), features], |at| {
            let token = tokens[at[0]];
            if at[0] < hidden {
                Estimate::exact(0.0)
            } else {
                whole.at(&[token.batch, head, token.position, at[1]])
            }
        })
    }

    /// `factor * a @ b`.
    fn product(&self, a: &Array, b: &Array, factor: f64) -> Array {
        let accuracy = self.given.matrix_accuracy(self.given.dtypes[Q]);
        let mut product = a.matmul(b, vec![a.shape[0], b.shape[1]], accuracy);
        for item in &mut product.items {
            *item = item.step(Mul, Estimate::exact(factor));
        }
        product
    }

    /// P or dS, which the kernels round to the queries' type before they multiply by it.
    fn rounded(&self, item: impl Fn(usize, usize) -> Estimate) -> Array {
        let shape = vec![self.sequence.queries.len(), self.sequence.keys.len()];
        Array::from_fn(shape, |at| item(at[0], at[1]).rounded(self.given.dtypes[Q]))
    }

    fn value_scale(&self) -> f64 {
        Scalar::F32.round(self.op.options.value_scale.unwrap_or(1.0))
    }
}
