//! Attention and its gradients by their definitions, in f64.
//!
//! Each [`Sequence`] says where its tokens are stored. Each of its [`Head`]s is then a few dense
//! matrices, whose results are scattered back.

mod head;
mod sequence;

use rocke_kernels::BinaryOp::Add;

use self::head::Head;
use self::sequence::{Sequence, Token};
use super::{AttentionOp, BATCH, HEAD, K, POSITION, Pass, Q, V};
use crate::graph::Typed;
use crate::operation::{Array, Estimate, Given};

/// What no sequence covers is not written.
const ANYTHING: Estimate = Estimate {
    value: f64::NAN,
    radius: f64::INFINITY,
};

pub(super) fn evaluate(op: &AttentionOp, given: &Given<'_>) -> Typed<Vec<Array>> {
    let unwritten = |shape: &Vec<usize>| Array::from_fn(shape.clone(), |_| ANYTHING);
    let mut results: Vec<_> = given.shapes.iter().map(unwritten).collect();
    let heads = given.operands[Q].shape[HEAD];
    let kv_heads = given.operands[K].shape[HEAD];
    let sequences = match op.operand(given.operands, "query_offsets") {
        Some(offsets) => offsets.items.len().saturating_sub(1),
        None => given.operands[Q].shape[BATCH],
    };
    let replace = |_old: Estimate, new: Estimate| new;

    for batch in 0..sequences {
        let sequence = &Sequence::find(op, given, batch)?;
        for head in 0..heads {
            let gqa_ratio = heads / kv_heads;
            let kv_head = head / gqa_ratio;
            let one_head = Head {
                op,
                given,
                sequence,
                head,
                kv_head,
            };
            if op.pass == Pass::Backward {
                let [dq, dk, dv] = one_head.backward();
                scatter(&mut results[Q], head, &sequence.queries, &dq, replace);
                // dK and dV are sums over the query heads that share them.
                let is_first = head % gqa_ratio == 0;
                let sum = |old: Estimate, new| if is_first { new } else { old.step(Add, new) };
                scatter(&mut results[K], kv_head, &sequence.keys, &dk, sum);
                scatter(&mut results[V], kv_head, &sequence.keys, &dv, sum);
            } else {
                for (result, rows) in results.iter_mut().zip(one_head.forward()) {
                    scatter(result, head, &sequence.queries, &rows, replace);
                }
            }
        }
    }
    Ok(results)
}

/// Puts a row for each token into one head of `result`, as `combine(old, new)`.
fn scatter(
    result: &mut Array,
    head: usize,
    tokens: &[Token],
    rows: &Array,
    combine: impl Fn(Estimate, Estimate) -> Estimate,
) {
    let heads = result.shape[HEAD];
    let positions = result.shape[POSITION];
    for (token, row) in tokens.iter().zip(rows.items.chunks(rows.shape[1].max(1))) {
        let start = ((token.batch * heads + head) * positions + token.position) * row.len();
        for (item, &new) in result.items[start..].iter_mut().zip(row) {
            *item = combine(*item, new);
        }
    }
}
