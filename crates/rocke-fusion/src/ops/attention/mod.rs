//! `attention`, `attention_backward` and `append_kv`.

mod append;
mod reference;
mod text;

use rocke_arch::Scalar::{self, Bf16, Bool, F16, F32, I32};
use rocke_kernels::Operator;
use rocke_kernels::attention::{
    Attention, AttentionBackward, AttentionSizes, BlockMask, KvStorage, Window,
};

pub(crate) use self::text::register;
use crate::graph::Typed;
use crate::operation::{Array, Binding, Draw, Given, Layout, Operation, Require, Strided};
use crate::{Size, Tensor, TensorType};

const FP8: [Scalar; 4] = [
    Scalar::F8E4M3,
    Scalar::F8E5M2,
    Scalar::F8E4M3Fnuz,
    Scalar::F8E5M2Fnuz,
];

/// The settings of [`Tensor::attention`].
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct AttentionOptions {
    /// Hides the keys after the diagonal, which ends at the last query and the last key.
    pub causal: bool,
    /// Hides the keys that are so far from the diagonal or further: a causal query then sees so many.
    pub window: Option<u64>,
    /// Multiplies the dot products, in place of `1 / sqrt(head size)`.
    pub scale: Option<f64>,
    /// Multiplies the values.
    pub value_scale: Option<f64>,
    /// Replaces a score with `cap * tanh(score / cap)`.
    pub soft_cap: Option<f64>,
}

impl<'g> Tensor<'g> {
    /// Attention of these queries, `[batch, heads, queries, head size]`. A mask has all four axes of the scores.
    #[track_caller]
    pub fn attention(
        self,
        k: Self,
        v: Self,
        mask: Option<Self>,
        options: AttentionOptions,
    ) -> Self {
        let operands: Vec<_> = [self, k, v].into_iter().chain(mask).collect();
        let operation = AttentionOp::plain(options, mask.is_some());
        let [out] = self.builder.apply(operation, &operands);
        out
    }
}

/// What stands for two products with a softmax between them.
pub(crate) fn written_attention(scale: f64, has_mask: bool) -> impl Operation {
    let options = AttentionOptions {
        scale: Some(scale),
        ..AttentionOptions::default()
    };
    AttentionOp {
        is_written_out: true,
        ..AttentionOp::plain(options, has_mask)
    }
}

#[derive(Debug)]
struct AttentionOp {
    options: AttentionOptions,
    /// Its operands, in the order of the kernels' inputs.
    names: Vec<&'static str>,
    block_size: Option<u32>,
    /// A bound on a packed sequence's queries, which saves idle workgroups.
    max_queries: Option<Size>,
    /// A bound on a packed or paged sequence's keys.
    max_keys: Option<Size>,
    pass: Pass,
    /// Whether it keeps a plain softmax's NaN for a row that is wholly hidden.
    is_written_out: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Pass {
    Out,
    OutAndLse,
    Gradients,
}

impl AttentionOp {
    fn plain(options: AttentionOptions, has_mask: bool) -> Self {
        let names = ["q", "k", "v"]
            .into_iter()
            .chain(has_mask.then_some("mask"))
            .collect();
        Self {
            options,
            names,
            block_size: None,
            max_queries: None,
            max_keys: None,
            pass: Pass::Out,
            is_written_out: false,
        }
    }

    fn operand<'a, T>(&self, operands: &'a [T], name: &str) -> Option<&'a T> {
        self.names
            .iter()
            .position(|&known| known == name)
            .map(|index| &operands[index])
    }

    fn has(&self, name: &str) -> bool {
        self.names.contains(&name)
    }

    fn window(&self) -> Window {
        let reach = self.options.window.map(|window| window.saturating_sub(1));
        Window {
            before: reach,
            after: if self.options.causal { Some(0) } else { reach },
        }
    }

    fn scale(&self, head_size: u64) -> f32 {
        self.options
            .scale
            .unwrap_or((head_size.max(1) as f64).sqrt().recip()) as f32
    }

    fn check_combination(&self) -> Typed<()> {
        let has = |name| self.has(name);
        let is_cached = has("key_lengths");
        let rules = [
            (self.options.window == Some(0), "a `window` of at least 1"),
            (
                self.options.soft_cap.is_some_and(|cap| cap <= 0.0),
                "a positive `soft_cap`",
            ),
            (
                has("block_mask") != self.block_size.is_some(),
                "`block_mask` and `block_size` together",
            ),
            (
                has("page_table") && !is_cached,
                "`key_lengths` with `page_table`",
            ),
            (
                has("key_offsets") && is_cached,
                "only one of `key_offsets` and `key_lengths`",
            ),
            (
                self.max_keys.is_some() && !has("key_offsets") && !has("page_table"),
                "`key_offsets` or `page_table` with `max_keys`",
            ),
            (
                self.pass == Pass::Gradients && is_cached,
                "dense or packed keys",
            ),
        ];
        let broken = rules.iter().find(|(is_broken, _)| *is_broken);
        broken.map_or(Ok(()), |(_, need)| {
            Err(format!("`{}` needs {need}", self.name()))
        })
    }

    /// The shape of a mask with an element for each block of `side` queries and keys. Packed and
    /// paged sequences count from their own starts, and a mask has room for the longest.
    fn mask_shape(&self, operands: &[TensorType], side: u32) -> Option<Vec<Size>> {
        let shape_of = |name| Some(&self.operand(operands, name)?.shape[..]);
        let ([batch, heads, queries, _], [_, _, keys, _]) = (shape_of("q")?, shape_of("k")?) else {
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
            (Some(most), _) => most.clone(),
            (None, Some([_, pages])) => pages * keys,
            (None, _) => keys.clone(),
        };
        let side = Size::from(i64::from(side));
        Some(vec![
            batch,
            heads.clone(),
            div_ceil(queries, &side),
            div_ceil(&keys, &side),
        ])
    }

    fn problem(&self, bound: &Binding<'_>) -> Attention {
        let [q, k, v] = [0, 1, 2].map(|index| &bound.inputs[index]);
        let operand = |name| self.operand(&bound.inputs, name);
        let packed_queries = operand("query_offsets").map(|_| q.shape[2]);
        let batch = operand("query_offsets")
            .map_or(q.shape[0], |offsets| offsets.shape[0].saturating_sub(1));
        let (storage, keys) = match operand("page_table") {
            Some(table) => {
                let page_size = k.shape[2].try_into().unwrap_or(u32::MAX);
                (
                    KvStorage::Paged {
                        pages: k.shape[0],
                        page_size,
                    },
                    table.shape[1] * k.shape[2],
                )
            }
            None if self.has("key_offsets") => {
                (KvStorage::Packed { total: k.shape[2] }, k.shape[2])
            }
            None if self.has("key_lengths") => (KvStorage::Partial, k.shape[2]),
            None => (KvStorage::Dense, k.shape[2]),
        };
        let most = self
            .max_queries
            .as_ref()
            .filter(|_| packed_queries.is_some());
        let queries = most.map_or(q.shape[2], |most| most.count(bound.sizes));
        let keys = self
            .max_keys
            .as_ref()
            .map_or(keys, |most| most.count(bound.sizes));
        let [heads, kv_heads, head_size] = [q.shape[1], k.shape[1], q.shape[3]];
        let blocks = operand("block_mask").zip(self.block_size);
        Attention {
            q: q.view.clone(),
            k: k.view.clone(),
            v: v.view.clone(),
            out: operand("out").unwrap_or(&bound.outputs[0]).view.clone(),
            log_sum_exp: operand("lse")
                .or(bound.outputs.get(1))
                .map(|lse| lse.view.clone()),
            scale: self.scale(head_size),
            value_scale: self.options.value_scale.unwrap_or(1.0) as f32,
            window: self.window(),
            soft_cap: self.options.soft_cap.map(|cap| cap as f32),
            alibi: self.has("slopes"),
            mask: operand("mask").map(|mask| mask.view.clone()),
            blocks: blocks.map(|(blocks, side)| BlockMask {
                size: [side; 2],
                view: blocks.view.clone(),
            }),
            sinks: self.has("sinks"),
            masked_rows_are_nan: self.is_written_out && keys > 0,
            packed_queries,
            storage,
            ..Attention::new(
                q.view.dtype,
                AttentionSizes {
                    batch,
                    heads,
                    kv_heads,
                    queries,
                    keys,
                    head_size,
                },
            )
        }
    }
}

fn div_ceil(length: &Size, part: &Size) -> Size {
    (&(length + part) - &Size::ONE).quotient(part)
}

impl Operation for AttentionOp {
    fn name(&self) -> &'static str {
        if self.pass == Pass::Gradients {
            "attention_backward"
        } else {
            "attention"
        }
    }

    fn arguments(&self, operands: &[&str]) -> String {
        self.print(operands)
    }

    fn infer(&self, operands: &[TensorType], require: &mut Require<'_>) -> Typed<Vec<TensorType>> {
        self.check_combination()?;
        let (dtype, is_backward) = (operands[0].dtype, self.pass == Pass::Gradients);
        let q: [Size; 4] = require.tensor("q", &operands[0], &[F16, Bf16])?;
        let kv_dtypes = [&[dtype][..], if is_backward { &[] } else { &FP8 }].concat();
        let k: [Size; 4] = require.tensor("k", &operands[1], &kv_dtypes)?;
        require.equal(&q[3], &k[3], "the head sizes of `q` and `k`")?;
        require.at_most(&q[3], &256.into(), "the head size")?;
        require.multiple(&q[1], &k[1], "the number of heads in `q`")?;

        let mut batch = q[0].clone();
        if let Some(offsets) = self.operand(operands, "query_offsets") {
            let [count] = require.tensor("query_offsets", offsets, &[I32])?;
            require.equal(&q[0], &Size::ONE, "the batch of packed queries and 1")?;
            batch = &count - &Size::ONE;
        }
        match (self.has("key_offsets"), self.has("page_table")) {
            (true, _) => require.equal(&k[0], &Size::ONE, "the batch of packed keys and 1")?,
            (_, false) => require.equal(&batch, &k[0], "the batches of `q` and `k`")?,
            (_, true) => {}
        }
        if let Some(most) = &self.max_keys {
            require.positive(&(most + &Size::ONE), "`max_keys` + 1")?;
        }
        let mask_shape = |side| {
            self.mask_shape(operands, side)
                .expect("the ranks were checked")
        };
        let table_width = |table: &TensorType| match &self.max_keys {
            Some(most) => div_ceil(most, &k[2]),
            None => table.shape.last().cloned().unwrap_or(Size::ONE),
        };
        for (&name, ty) in self.names.iter().zip(operands).skip(2) {
            let (dtypes, shape): (&[Scalar], Vec<Size>) = match name {
                "v" => (&[operands[1].dtype], k.to_vec()),
                "mask" => (&[Bool, F16, Bf16, F32], mask_shape(1)),
                "block_mask" => (&[Bool], mask_shape(self.block_size.unwrap_or(1))),
                "slopes" | "sinks" => (&[F32], vec![q[1].clone()]),
                "query_offsets" | "key_offsets" => (&[I32], vec![&batch + &Size::ONE]),
                "key_lengths" => (&[I32], vec![batch.clone()]),
                "page_table" => (&[I32], vec![batch.clone(), table_width(ty)]),
                "lse" => (&[F32], q[..3].to_vec()),
                _ => (&[dtype], q.to_vec()),
            };
            require.shaped(name, ty, dtypes, &shape)?;
        }
        Ok(match self.pass {
            Pass::Out => operands[..1].to_vec(),
            Pass::OutAndLse => vec![
                operands[0].clone(),
                TensorType {
                    dtype: F32,
                    shape: q[..3].to_vec(),
                },
            ],
            Pass::Gradients => operands[..3].to_vec(),
        })
    }

    fn lower(&self, bound: &Binding<'_>) -> Typed<Box<dyn Operator>> {
        let forward = self.problem(bound);
        let Some(grad_out) = self.operand(&bound.inputs, "grad_out") else {
            return Ok(Box::new(forward));
        };
        let grads = [0, 1, 2].map(|index| bound.outputs[index].view.clone());
        Ok(Box::new(AttentionBackward {
            forward,
            grad_out: grad_out.view.clone(),
            grads,
        }))
    }

    fn reference(&self, given: &Given<'_>) -> Typed<Vec<Array>> {
        reference::evaluate(self, given)
    }

    fn operand_layout(&self, operand: usize) -> Layout {
        match self.names[operand] {
            "q" | "k" | "v" | "out" | "grad_out" => Layout::UnitLast,
            "mask" | "block_mask" | "lse" => Layout::Strided,
            _ => Layout::RowMajor,
        }
    }

    fn result_layout(&self, _: usize) -> Layout {
        Layout::UnitLast
    }

    fn draw(&self, operand: usize, shapes: &[Vec<u64>]) -> Option<Draw> {
        let pages = self
            .operand(shapes, "page_table")
            .map_or(1, |table| table[1]);
        Some(match self.names[operand] {
            "query_offsets" => Draw::Offsets(shapes[0][2]),
            "key_offsets" => Draw::Offsets(shapes[1][2]),
            // `max_keys` may end anywhere in the last page.
            "key_lengths" if self.max_keys.is_some() && pages > 0 => {
                Draw::Integers(0..((pages - 1) * shapes[1][2]) as i64 + 2)
            }
            "key_lengths" => Draw::Integers(0..(pages * shapes[1][2]) as i64 + 1),
            "page_table" => Draw::Distinct(shapes[1][0]),
            "slopes" => Draw::weights(64),
            // That of standard normal scores, so that a row's probabilities add up to about one.
            "lse" => Draw::Normal {
                mean: libm::log(shapes[1][2].max(1) as f64) + 0.5,
                deviation: 0.1,
            },
            _ => return None,
        })
    }

    /// Of a paged cache, only the pages that the table can name are read.
    fn bytes_moved(&self, bound: &Binding<'_>) -> Option<u64> {
        let table = self.operand(&bound.inputs, "page_table")?;
        let pages = bound.inputs[1].shape[0].max(1);
        let pages_read = pages.min(table.shape.iter().product());
        let loaded = self
            .names
            .iter()
            .zip(&bound.inputs)
            .map(|(&name, tensor)| match name {
                "k" | "v" => tensor.bytes() / pages * pages_read,
                _ => tensor.bytes(),
            });
        Some(loaded.chain(bound.outputs.iter().map(Strided::bytes)).sum())
    }

    fn matrix_flops(&self, bound: &Binding<'_>) -> u64 {
        let AttentionSizes {
            heads,
            queries,
            keys,
            head_size,
            ..
        } = self.problem(bound).sizes;
        let seen = match self.options {
            AttentionOptions {
                window: Some(window),
                causal,
                ..
            } => keys.min(window.saturating_mul(2 - u64::from(causal))),
            AttentionOptions { causal: true, .. } => keys - queries.min(keys) / 2,
            _ => keys,
        };
        let products = if self.pass == Pass::Gradients { 5 } else { 2 };
        let q = &bound.inputs[0].shape;
        super::flops(&[products, q[0], heads, q[2], seen, head_size])
    }
}
