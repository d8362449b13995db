//! From attention's operands to the library's [`Attention`] and [`AttentionBackward`].

use rocke_kernels::Operator;
use rocke_kernels::attention::{
    Attention, AttentionBackward, AttentionSizes, BlockMask, KvStorage,
};

use super::{AttentionOp, BATCH, FEATURE, HEAD, K, POSITION, Q, V};
use crate::operation::Binding;

impl AttentionOp {
    pub(super) fn operator(&self, bound: &Binding<'_>) -> Box<dyn Operator> {
        let forward = self.forward(bound);
        match self.operand(&bound.inputs, "grad_out") {
            None => Box::new(forward),
            Some(grad_out) => Box::new(AttentionBackward {
                forward,
                grad_out: grad_out.view.clone(),
                grads: [Q, K, V].map(|operand| bound.outputs[operand].view.clone()),
            }),
        }
    }

    /// Where sequences differ in length, `queries` and `keys` are bounds on the longest.
    pub(super) fn sizes(&self, bound: &Binding<'_>) -> AttentionSizes {
        let q = &bound.inputs[Q].shape;
        let k = &bound.inputs[K].shape;
        let offsets = self.operand(&bound.inputs, "query_offsets");
        let queries = match &self.max_queries {
            Some(max_queries) if offsets.is_some() => max_queries.count(bound.sizes),
            _ => q[POSITION],
        };
        let keys = match (&self.max_keys, self.operand(&bound.inputs, "page_table")) {
            (Some(max_keys), _) => max_keys.count(bound.sizes),
            (None, Some(table)) => table.shape[1] * k[POSITION],
            (None, None) => k[POSITION],
        };
        AttentionSizes {
            batch: offsets.map_or(q[BATCH], |offsets| offsets.shape[0].saturating_sub(1)),
            heads: q[HEAD],
            kv_heads: k[HEAD],
            queries,
            keys,
            head_size: q[FEATURE],
        }
    }

    fn storage(&self, k_shape: &[u64]) -> KvStorage {
        if self.has("page_table") {
            KvStorage::Paged {
                pages: k_shape[BATCH],
                page_size: k_shape[POSITION].try_into().unwrap_or(u32::MAX),
            }
        } else if self.has("key_offsets") {
            KvStorage::Packed {
                total: k_shape[POSITION],
            }
        } else if self.has("key_lengths") {
            KvStorage::Partial
        } else {
            KvStorage::Dense
        }
    }

    fn forward(&self, bound: &Binding<'_>) -> Attention {
        let [q, k, v] = [Q, K, V].map(|operand| &bound.inputs[operand]);
        let operand = |name| self.operand(&bound.inputs, name);
        let sizes = self.sizes(bound);
        // O and LSE are the forward pass's results, and the backward pass's operands.
        let out = operand("out").unwrap_or(&bound.outputs[0]);
        let lse = operand("lse").or(bound.outputs.get(1));
        let block_mask = operand("block_mask").zip(self.block_size);
        Attention {
            q: q.view.clone(),
            k: k.view.clone(),
            v: v.view.clone(),
            out: out.view.clone(),
            log_sum_exp: lse.map(|lse| lse.view.clone()),
            scale: self.scale(sizes.head_size),
            value_scale: self.options.value_scale.unwrap_or(1.0) as f32,
            window: self.window(),
            soft_cap: self.options.soft_cap.map(|cap| cap as f32),
            alibi: self.has("slopes"),
            mask: operand("mask").map(|mask| mask.view.clone()),
            blocks: block_mask.map(|(mask, block_size)| BlockMask {
                size: [block_size; 2],
                view: mask.view.clone(),
            }),
            sinks: self.has("sinks"),
            masked_rows_are_nan: self.is_written_out && sizes.keys > 0,
            packed_queries: self.has("query_offsets").then_some(q.shape[POSITION]),
            storage: self.storage(&k.shape),
            ..Attention::new(q.view.dtype, sizes)
        }
    }
}
