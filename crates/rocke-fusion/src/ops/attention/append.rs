//! `append_kv`.

use std::collections::HashMap;

use rocke_arch::Scalar::{Bf16, F16, F32, I32};
use rocke_kernels::attention::AppendKv;
use rocke_kernels::{BinaryOp, Operator};

use super::FP8;
use crate::graph::Typed;
use crate::operation::{
    Array, Binding, Draw, Estimate, Given, Layout, Operation, Require, Strided,
};
use crate::{Size, TensorType};

/// Its results are the two caches.
#[derive(Debug)]
pub(super) struct AppendOp {
    pub scales: [f64; 2],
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
        let ([k_scale, v_scale], (new, caches)) = (self.scales, operands.split_at(3));
        format!(
            "{}, {}, k_scale={k_scale:?}, v_scale={v_scale:?}",
            caches.join(", "),
            new.join(", ")
        )
    }

    fn infer(&self, operands: &[TensorType], require: &mut Require<'_>) -> Typed<Vec<TensorType>> {
        let (floats, stored) = ([F16, Bf16, F32], [&[F16, Bf16, F32][..], &FP8].concat());
        let cache: [Size; 4] = require.tensor("k_cache", &operands[3], &stored)?;
        require.shaped("v_cache", &operands[4], &stored, &cache)?;
        let [tokens] = require.tensor("slots", &operands[2], &[I32])?;
        let new = [tokens, cache[1].clone(), cache[3].clone()];
        require.shaped("k", &operands[0], &floats, &new)?;
        require.shaped("v", &operands[1], &floats, &new)?;
        Ok(operands[3..].to_vec())
    }

    fn lower(&self, bound: &Binding<'_>) -> Typed<Box<dyn Operator>> {
        let (new, cache) = (&bound.inputs[0].shape, &bound.outputs[0].shape);
        Ok(Box::new(AppendKv {
            tokens: new[0],
            heads: new[1],
            head_size: new[2],
            pages: cache[0],
            page_size: cache[2].try_into().unwrap_or(u32::MAX),
            new: [0, 1].map(|index| bound.inputs[index].view.clone()),
            caches: [0, 1].map(|index| bound.outputs[index].view.clone()),
            scales: self.scales.map(|scale| scale as f32),
        }))
    }

    fn reference(&self, given: &Given<'_>) -> Typed<Vec<Array>> {
        let (shape, mut tokens) = (&given.shapes[0], HashMap::new());
        for (token, slot) in given.operands[2]
            .items
            .iter()
            .enumerate()
            .filter(|(_, slot)| slot.value != -1.0)
        {
            let is_inside = (0.0..(shape[0] * shape[2]) as f64).contains(&slot.value);
            if !is_inside || tokens.insert(slot.value as usize, token).is_some() {
                return Err(format!(
                    "slot {} is outside the cache, or is given twice",
                    slot.value
                ));
            }
        }
        let cache = |which: usize| {
            let most = Estimate::exact(AppendKv::saturation(given.dtypes[3 + which]));
            Array::from_fn(shape.clone(), |at| {
                match tokens.get(&(at[0] * shape[2] + at[2])) {
                    Some(&token) => (given.operands[which].at(&[token, at[1], at[3]]))
                        .step(BinaryOp::Div, Estimate::exact(self.scales[which]))
                        .binary(BinaryOp::Maximum, Estimate::exact(-most.value))
                        .binary(BinaryOp::Minimum, most),
                    None => given.operands[3 + which].at(at),
                }
            })
        };
        Ok(vec![cache(0), cache(1)])
    }

    fn operand_layout(&self, operand: usize) -> Layout {
        if operand < 2 {
            Layout::Strided
        } else {
            Layout::RowMajor
        }
    }

    fn updates(&self, result: usize) -> Option<usize> {
        Some(3 + result)
    }

    fn bytes_moved(&self, bound: &Binding<'_>) -> Option<u64> {
        let elements: u64 = bound.inputs[0].shape.iter().product();
        let loaded = bound.inputs[..3].iter().map(Strided::bytes);
        let stored = |cache: &Strided| elements * u64::from(cache.view.dtype.bytes());
        Some(loaded.chain(bound.outputs.iter().map(stored)).sum())
    }

    fn draw(&self, operand: usize, shapes: &[Vec<u64>]) -> Option<Draw> {
        (operand == 2).then(|| Draw::Distinct(shapes[3][0] * shapes[3][2]))
    }
}
