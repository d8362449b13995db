//! Top-k routing: which experts each token goes to, and with what weights.
//!
//! ```text
//! weights, ids = topk(softmax(logits), k)
//! ```
//!
//! Renormalised weights are `softmax(topk(logits, k))`: softmax keeps the order, and the other
//! experts' terms cancel.

use std::sync::Arc;

use rocke_arch::Scalar;

use crate::graph::{NodeId, Typed};
use crate::ops::Rank;
use crate::{Graph, Size};

impl Graph {
    /// The weights, in f32, and the indices of each token's `k` likeliest experts.
    pub(crate) fn moe_route(
        &mut self,
        logits: NodeId,
        k: Size,
        renormalize: bool,
    ) -> Typed<[NodeId; 2]> {
        if renormalize {
            let [best_logits, ids] = top_k(self, logits, k)?;
            Ok([softmax_f32(self, best_logits)?, ids])
        } else {
            let probabilities = softmax_f32(self, logits)?;
            top_k(self, probabilities, k)
        }
    }
}

fn top_k(graph: &mut Graph, x: NodeId, k: Size) -> Typed<[NodeId; 2]> {
    let operation = Rank {
        k: Some(k),
        dim: -1,
        largest: true,
    };
    let results = graph.apply(Arc::new(operation), &[x])?;
    Ok(results.try_into().expect("`topk` has two results"))
}

fn softmax_f32(graph: &mut Graph, x: NodeId) -> Typed {
    let x = graph.cast(x, Scalar::F32)?;
    graph.softmax(x, -1, false)
}
