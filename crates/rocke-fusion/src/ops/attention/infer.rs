//! Which settings and operands attention takes, and the types of its results.

use rocke_arch::Scalar::{self, Bf16, Bool, F16, F32, I32};

use super::{AttentionOp, BATCH, FEATURE, FP8, HEAD, K, POSITION, Pass, Q, V};
use crate::graph::Typed;
use crate::operation::{Operation, Require};
use crate::{Size, TensorType};

const MAX_HEAD_SIZE: i64 = 256;

impl AttentionOp {
    /// Refuses settings and optional operands that do not go together.
    pub(super) fn check_combination(&self) -> Typed<()> {
        let is_cached = self.has("key_lengths");
        let is_paged = self.has("page_table");
        let has_varlen_keys = self.has("key_offsets");
        let need = if self.options.window == Some(0) {
            "a `window` of at least 1"
        } else if self.options.soft_cap.is_some_and(|cap| cap <= 0.0) {
            "a positive `soft_cap`"
        } else if self.has("block_mask") != self.block_size.is_some() {
            "`block_mask` and `block_size` together"
        } else if is_paged && !is_cached {
            "`key_lengths` with `page_table`"
        } else if has_varlen_keys && is_cached {
            "only one of `key_offsets` and `key_lengths`"
        } else if self.max_keys.is_some() && !has_varlen_keys && !is_paged {
            "`key_offsets` or `page_table` with `max_keys`"
        } else if self.pass == Pass::Backward && is_cached {
            "dense or packed keys"
        } else {
            return Ok(());
        };
        Err(format!("`{}` needs {need}", self.name()))
    }

    /// Checks Q and K against each other. They then decide the types of all other operands.
    pub(super) fn check_operands(
        &self,
        operands: &[TensorType],
        require: &mut Require<'_>,
    ) -> Typed<()> {
        let dtype = operands[Q].dtype;
        let mut kv_dtypes = vec![dtype];
        if self.pass != Pass::Backward {
            kv_dtypes.extend(FP8);
        }
        let q: [Size; 4] = require.tensor("q", &operands[Q], &[F16, Bf16])?;
        let k: [Size; 4] = require.tensor("k", &operands[K], &kv_dtypes)?;
        require.equal(&q[FEATURE], &k[FEATURE], "the head sizes of `q` and `k`")?;
        require.at_most(&q[FEATURE], &MAX_HEAD_SIZE.into(), "the head size")?;
        require.multiple(&q[HEAD], &k[HEAD], "the number of heads in `q`")?;

        let mut batch = q[BATCH].clone();
        if let Some(offsets) = self.operand(operands, "query_offsets") {
            let [count] = require.tensor("query_offsets", offsets, &[I32])?;
            require.equal(&q[BATCH], &Size::ONE, "the batch of packed queries and 1")?;
            batch = &count - &Size::ONE;
        }
        if self.has("key_offsets") {
            require.equal(&k[BATCH], &Size::ONE, "the batch of packed keys and 1")?;
        } else if !self.has("page_table") {
            require.equal(&batch, &k[BATCH], "the batches of `q` and `k`")?;
        }
        if let Some(max_keys) = &self.max_keys {
            require.positive(&(max_keys + &Size::ONE), "`max_keys` + 1")?;
        }

        let mask_shape = |block_size| {
            self.mask_shape(operands, block_size)
                .expect("the ranks were checked")
        };
        let pages_per_sequence = |table: &TensorType| match &self.max_keys {
            Some(max_keys) => div_ceil(max_keys, &k[POSITION]),
            None => table.shape.last().cloned().unwrap_or(Size::ONE),
        };
        for (&name, ty) in self.names.iter().zip(operands).skip(V) {
            let (dtypes, shape): (&[Scalar], Vec<Size>) = match name {
                "v" => (&[operands[K].dtype], k.to_vec()),
                "mask" => (&[Bool, F16, Bf16, F32], mask_shape(1)),
                "block_mask" => (&[Bool], mask_shape(self.block_size.unwrap_or(1))),
                "slopes" | "sinks" => (&[F32], vec![q[HEAD].clone()]),
                "query_offsets" | "key_offsets" => (&[I32], vec![&batch + &Size::ONE]),
                "key_lengths" => (&[I32], vec![batch.clone()]),
                "page_table" => (&[I32], vec![batch.clone(), pages_per_sequence(ty)]),
                "lse" => (&[F32], q[..FEATURE].to_vec()),
                // `out` and `grad_out`.
                _ => (&[dtype], q.to_vec()),
            };
            require.shaped(name, ty, dtypes, &shape)?;
        }
        Ok(())
    }

    pub(super) fn result_types(&self, operands: &[TensorType]) -> Vec<TensorType> {
        let q = &operands[Q];
        match self.pass {
            Pass::Forward => vec![q.clone()],
            Pass::ForwardWithLse => {
                let lse = TensorType {
                    dtype: F32,
                    shape: q.shape[..FEATURE].to_vec(),
                };
                vec![q.clone(), lse]
            }
            Pass::Backward => operands[Q..=V].to_vec(),
        }
    }

    /// The shape of a mask with an element for each `block_size` queries by `block_size` keys, if Q
    /// and K have four axes. Varlen and paged sequences count from their own starts, and a mask has
    /// room for the longest.
    pub(super) fn mask_shape(&self, operands: &[TensorType], block_size: u32) -> Option<Vec<Size>> {
        let shape_of = |name| Some(&self.operand(operands, name)?.shape[..]);
        let [batch, heads, queries, _] = shape_of("q")? else {
            return None;
        };
        let [_, _, keys, _] = shape_of("k")? else {
            return None;
        };
        let (batch, queries) = match shape_of("query_offsets") {
            Some([offsets]) => (
                offsets - &Size::ONE,
                self.max_queries.as_ref().unwrap_or(queries),
            ),
            _ => (batch.clone(), queries),
        };
        let keys = match (&self.max_keys, shape_of("page_table")) {
            (Some(max_keys), _) => max_keys.clone(),
            (None, Some([_, pages_per_sequence])) => pages_per_sequence * keys,
            (None, _) => keys.clone(),
        };
        let block_size = Size::from(i64::from(block_size));
        Some(vec![
            batch,
            heads.clone(),
            div_ceil(queries, &block_size),
            div_ceil(&keys, &block_size),
        ])
    }
}

fn div_ceil(dividend: &Size, divisor: &Size) -> Size {
    (&(dividend + divisor) - &Size::ONE).quotient(divisor)
}
