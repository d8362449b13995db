//! Attention by its definition, in f64.

use rocke::Scalar;

use crate::case::Case;

/// Rows of values, each with the size that its rounding errors are relative to.
pub type Expected = Vec<Vec<(f64, f64)>>;

/// One head of one sequence.
pub struct Head {
    pub out: Expected,
    pub log_sum_exp: Vec<f64>,
    /// For each query and key, the weight, and the score's derivative by the dot product.
    pub weights: Vec<Vec<(f64, f64)>>,
}

pub fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// Adds `factor * row` to `sums`, where `size` bounds the factor.
pub fn add_scaled(sums: &mut [(f64, f64)], (factor, size): (f64, f64), row: &[f64]) {
    if size != 0.0 {
        // Below f16's least normal number, errors no longer shrink.
        let size = size + 1e-4;
        sums.iter_mut()
            .zip(row)
            .for_each(|(sum, x)| *sum = (sum.0 + factor * x, sum.1 + size * x.abs()));
    }
}

impl Case {
    /// The queries, keys and values that meet in a head of queries.
    pub fn operands(&self, sequence: usize, head: usize) -> [Vec<Vec<f64>>; 3] {
        let kv_head = head / (self.problem.sizes.heads / self.problem.sizes.kv_heads) as usize;
        [("q", 0, head), ("k", 1, kv_head), ("v", 1, kv_head)]
            .map(|(name, side, head)| self.rows(&self.tensors[name], side, sequence, head))
    }

    pub fn reference(&self, sequence: usize, head: usize) -> Head {
        let ([q, k, v], problem) = (self.operands(sequence, head), &self.problem);
        let sink = if problem.sinks {
            self.tensors["sinks"].get(&[head])
        } else {
            f64::NEG_INFINITY
        };
        let mut result = Head {
            out: Vec::new(),
            log_sum_exp: Vec::new(),
            weights: Vec::new(),
        };
        for (query, q) in q.iter().enumerate() {
            let score = |(key, k): (usize, &Vec<f64>)| {
                let (product, at) = (dot(q, k), [sequence, head, query, key]);
                let score = self.score(product, at);
                (
                    score,
                    if score.is_finite() {
                        (self.score(product + 1e-6, at) - score) * 1e6
                    } else {
                        0.0
                    },
                )
            };
            let scores: Vec<_> = k.iter().enumerate().map(score).collect();
            let most = scores
                .iter()
                .fold(sink.max(f64::MIN), |most, score| most.max(score.0));
            let total = scores
                .iter()
                .map(|score| (score.0 - most).exp())
                .sum::<f64>()
                + (sink - most).exp();
            let weight = |score: f64| {
                if total == 0.0 {
                    0.0
                } else {
                    (score - most).exp() / total
                }
            };
            let weights: Vec<_> = scores
                .iter()
                .map(|&(score, slope)| (weight(score), slope))
                .collect();

            let mut out = vec![(0.0, 0.0); q.len()];
            for (&(weight, _), v) in weights.iter().zip(&v) {
                let factor = weight * f64::from(problem.value_scale);
                add_scaled(&mut out, (factor, factor), v);
            }
            result.out.push(out);
            result.log_sum_exp.push(most + total.ln());
            result.weights.push(weights);
        }
        result
    }

    fn score(&self, product: f64, at @ [sequence, head, query, key]: [usize; 4]) -> f64 {
        let (problem, [queries, keys]) = (&self.problem, self.lengths[sequence]);
        let ahead = (key + queries) as f64 - (query + keys) as f64;
        let is_outside =
            |reach: Option<u64>, distance: f64| reach.is_some_and(|reach| distance > reach as f64);
        let is_blocked = problem.blocks.as_ref().is_some_and(|blocks| {
            let [down, across] = blocks.size.map(|size| size as usize);
            self.tensors["block_mask"].get(&[sequence, head, query / down, key / across]) == 0.0
        });
        if is_outside(problem.window.after, ahead)
            || is_outside(problem.window.before, -ahead)
            || is_blocked
        {
            return f64::NEG_INFINITY;
        }
        let mut score = (self.change)(product * f64::from(problem.scale), [head, query, key]);
        if let Some(cap) = problem.soft_cap.map(f64::from) {
            score = cap * (score / cap).tanh();
        }
        if problem.alibi {
            score -= self.tensors["slopes"].get(&[head]) * ahead.abs();
        }
        match problem
            .mask
            .as_ref()
            .map(|view| (view.dtype, self.tensors["mask"].get(&at)))
        {
            Some((Scalar::Bool, 0.0)) => f64::NEG_INFINITY,
            Some((Scalar::Bool, _)) | None => score,
            Some((_, added)) => score + added,
        }
    }
}
