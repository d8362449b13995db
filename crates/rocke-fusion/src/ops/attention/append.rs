//! `append_kv`, which writes new tokens into a paged KV cache, in place:
//!
//! ```text
//! k_cache[slot / page_size, :, slot % page_size] = saturate(k[token] / k_scale)
//! ```
//!
//! where `slot = slots[token]`, and likewise for V.

use std::collections::HashMap;

use rocke_arch::Scalar::{Bf16, F16, F32, I32};
use rocke_kernels::attention::AppendKv;
use rocke_kernels::{BinaryOp, Operator};

use super::{BATCH, FEATURE, FP8, HEAD, POSITION};
use crate::graph::Typed;
use crate::operation::{
    Array, Binding, Draw, Estimate, Given, Layout, Operation, Require, Strided,
};
use crate::{Size, TensorType};

// The positions of the operands.
const K: usize = 0;
const V: usize = 1;
const SLOTS: usize = 2;
const K_CACHE: usize = 3;
const V_CACHE: usize = 4;

/// The slot of a padding token, which is not stored.
const NO_SLOT: f64 = -1.0;

/// Its results are the two caches.
#[derive(Debug)]
pub(super) struct AppendOp {
    pub k_scale: f64,
    pub v_scale: f64,
}

impl AppendOp {
    /// In the order of the kernel's inputs, and then of its outputs.
    pub const OPERANDS: [&str; 5] = ["k", "v", "slots", "k_cache", "v_cache"];
}

impl Operation for AppendOp {
    fn name(&self) -> &'static str {
        "append_kv"
    }

    fn arguments(&self, operands: &[&str]) -> String {
        let Self { k_scale, v_scale } = self;
        let tensors = [K_CACHE, V_CACHE, K, V, SLOTS].map(|operand| operands[operand]);
        let tensors = tensors.join(", ");
        format!("{tensors}, k_scale={k_scale:?}, v_scale={v_scale:?}")
    }

    fn infer(&self, operands: &[TensorType], require: &mut Require<'_>) -> Typed<Vec<TensorType>> {
        let floats = [F16, Bf16, F32];
        let cache_dtypes = [&floats[..], &FP8].concat();
        let cache: [Size; 4] = require.tensor("k_cache", &operands[K_CACHE], &cache_dtypes)?;
        require.shaped("v_cache", &operands[V_CACHE], &cache_dtypes, &cache)?;
        let [tokens] = require.tensor("slots", &operands[SLOTS], &[I32])?;
        let new = [tokens, cache[HEAD].clone(), cache[FEATURE].clone()];
        require.shaped("k", &operands[K], &floats, &new)?;
        require.shaped("v", &operands[V], &floats, &new)?;
        Ok(operands[K_CACHE..].to_vec())
    }

    fn lower(&self, bound: &Binding<'_>) -> Typed<Box<dyn Operator>> {
        let cache = &bound.outputs[0].shape;
        Ok(Box::new(AppendKv {
            tokens: bound.inputs[SLOTS].shape[0],
            heads: cache[HEAD],
            head_size: cache[FEATURE],
            pages: cache[BATCH],
            page_size: cache[POSITION].try_into().unwrap_or(u32::MAX),
            new: [K, V].map(|operand| bound.inputs[operand].view.clone()),
            caches: [0, 1].map(|result| bound.outputs[result].view.clone()),
            scales: [self.k_scale as f32, self.v_scale as f32],
        }))
    }

    fn reference(&self, given: &Given<'_>) -> Typed<Vec<Array>> {
        let shape = &given.shapes[0];
        let page_size = shape[POSITION];
        let token_in_slot = tokens_by_slot(given.operands[SLOTS], shape[BATCH] * page_size)?;
        let updated = |cache: usize, new: usize, scale: f64| {
            let limit = AppendKv::saturation(given.dtypes[cache]);
            Array::from_fn(shape.clone(), |at| {
                match token_in_slot.get(&(at[BATCH] * page_size + at[POSITION])) {
                    Some(&token) => given.operands[new]
                        .at(&[token, at[HEAD], at[FEATURE]])
                        .step(BinaryOp::Div, Estimate::exact(scale))
                        .binary(BinaryOp::Maximum, Estimate::exact(-limit))
                        .binary(BinaryOp::Minimum, Estimate::exact(limit)),
                    None => given.operands[cache].at(at),
                }
            })
        };
        Ok(vec![
            updated(K_CACHE, K, self.k_scale),
            updated(V_CACHE, V, self.v_scale),
        ])
    }

    fn operand_layout(&self, operand: usize) -> Layout {
        match operand {
            K | V => Layout::Strided,
            _ => Layout::RowMajor,
        }
    }

    fn updates(&self, result: usize) -> Option<usize> {
        Some(K_CACHE + result)
    }

    fn bytes_moved(&self, bound: &Binding<'_>) -> Option<u64> {
        let elements: u64 = bound.inputs[K].shape.iter().product();
        let loaded = bound.inputs[..K_CACHE].iter().map(Strided::bytes);
        let stored = |cache: &Strided| elements * u64::from(cache.view.dtype.bytes());
        Some(loaded.chain(bound.outputs.iter().map(stored)).sum())
    }

    fn draw(&self, operand: usize, shapes: &[Vec<u64>]) -> Option<Draw> {
        let cache = &shapes[K_CACHE];
        (operand == SLOTS).then(|| Draw::Distinct(cache[BATCH] * cache[POSITION]))
    }
}

/// Inverts `slots`, for a cache of `capacity` tokens.
fn tokens_by_slot(slots: &Array, capacity: usize) -> Typed<HashMap<usize, usize>> {
    let mut tokens = HashMap::new();
    for (token, slot) in slots.items.iter().map(|slot| slot.value).enumerate() {
        if slot == NO_SLOT {
            continue;
        }
        let is_inside = (0.0..capacity as f64).contains(&slot);
        if !is_inside || tokens.insert(slot as usize, token).is_some() {
            return Err(format!(
                "slot {slot} is outside the cache, or is given twice"
            ));
        }
    }
    Ok(tokens)
}
