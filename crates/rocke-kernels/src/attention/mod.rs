//! Attention on the matrix cores, with the softmax taken a tile of keys at a time.
//!
//! A workgroup owns some rows, and the other sequence streams past them through LDS. In the forward pass and for
//! the queries' gradient the rows are queries; for the keys' and the values' gradients they are keys.

mod append;
mod backward;
mod check;
mod combine;
mod dispatch;
mod feed;
mod forward;
mod rules;
mod scores;
mod softmax;
mod tensor;
mod tiling;
mod work;

use rocke_arch::Scalar;

pub use self::append::AppendKv;
pub use self::backward::AttentionBackward;
pub use self::rules::{KeyFilter, ScoreChange, Site};
use crate::View;

/// `softmax(scale * q @ k.T) @ v`, for each head of each sequence. A row with no visible key is zero.
///
/// Views have strides for `[batch, head, position, feature]`. A score is scaled, and then meets `change`,
/// `soft_cap`, `alibi` and `mask`, in that order. [`inputs`](Self::inputs) lists the tensors that it reads. Its
/// outputs are `out`, and then `log_sum_exp`.
///
/// ```
/// use rocke_arch::{Scalar, validate_arch};
/// use rocke_kernels::Operator;
/// use rocke_kernels::attention::{Attention, AttentionSizes, ScoreChange, Window};
///
/// let sizes = AttentionSizes { batch: 2, heads: 8, kv_heads: 2, queries: 1000, keys: 1000, head_size: 96 };
/// let fading = ScoreChange::new(|score, at| score - (at.query - at.key).to(Scalar::F32).log1p());
/// let attention =
///     Attention { window: Window::CAUSAL, change: Some(fading), ..Attention::new(Scalar::F16, sizes) };
/// let dispatch = attention.dispatch(validate_arch(Some("gfx942"))?.arch().into())?;
/// assert_eq!(dispatch.launches.len(), 1);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct Attention {
    /// The sizes.
    pub sizes: AttentionSizes,
    /// The queries: f16 or bf16.
    pub q: View,
    /// The keys: of the queries' type, or fp8.
    pub k: View,
    /// The values, of the keys' type.
    pub v: View,
    /// The result: f16, bf16 or f32.
    pub out: View,
    /// Where to put the logarithm of each row's sum of exponentials: f32, `[batch, head, query]`.
    pub log_sum_exp: Option<View>,
    /// Multiplies the dot products. The scale of fp8 keys belongs in it.
    pub scale: f32,
    /// Multiplies the values.
    pub value_scale: f32,
    /// Whether a row with no visible key is NaN, as a softmax that is written out makes it, and not zero.
    pub blind_rows_are_nan: bool,
    /// Which keys each query sees.
    pub window: Window,
    /// A function of the score and its place.
    pub change: Option<ScoreChange>,
    /// Replaces a score with `cap * tanh(score / cap)`.
    pub soft_cap: Option<f32>,
    /// Whether to subtract the key's distance from the diagonal, times a slope. The slopes are f32, `[heads]`.
    pub alibi: bool,
    /// `[batch, head, query, key]`: floats to add to the scores, or bools that are true where the key is visible.
    pub mask: Option<View>,
    /// Hides keys by their place.
    pub filter: Option<KeyFilter>,
    /// Hides whole blocks, which then cost nothing.
    pub blocks: Option<BlockMask>,
    /// Whether each row has one more score, whose value is zero. These sinks are f32, `[heads]`.
    pub sinks: bool,
    /// The queries' total, if sequences of different lengths lie end to end in `q`, `out` and `log_sum_exp`. Those
    /// then have no use for a batch stride, and `query_offsets`, i32 `[batch + 1]`, says where each starts.
    pub packed_queries: Option<u64>,
    /// Where each sequence's keys and values are.
    pub storage: KvStorage,
    /// Among how many workgroups to split each row's keys, where the caller does not leave the choice to dispatch.
    pub splits: Option<u32>,
}

/// The sizes of an [`Attention`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct AttentionSizes {
    /// Sequences.
    pub batch: u64,
    /// Heads of queries.
    pub heads: u64,
    /// Heads of keys and values. Each serves an equal run of the queries' heads.
    pub kv_heads: u64,
    /// Queries in a sequence; the most, if that varies.
    pub queries: u64,
    /// Keys in a sequence; the most, if that varies.
    pub keys: u64,
    /// Features in a head, up to 256.
    pub head_size: u64,
}

/// How far from the diagonal a query sees. The diagonal ends at a sequence's last query and last key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Window {
    /// So many earlier keys, or all.
    pub before: Option<u64>,
    /// So many later keys, or all.
    pub after: Option<u64>,
}

impl Window {
    /// No key that is later than the diagonal.
    pub const CAUSAL: Window = Window {
        before: None,
        after: Some(0),
    };
}

/// Which blocks of the scores are visible.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct BlockMask {
    /// Queries and keys in a block. Both are multiples of 64.
    pub size: [u32; 2],
    /// Bools, `[batch, head, block of queries, block of keys]`.
    pub view: View,
}

/// Where each sequence's keys and values are. A length, offset or page that is out of range is passed over, and is
/// reported at the next synchronisation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum KvStorage {
    /// Every sequence has all its keys.
    Dense,
    /// Each has only its first few: `key_lengths` is i32, `[batch]`.
    Partial,
    /// They lie end to end, with no use for a batch stride: `key_offsets` is i32, `[batch + 1]`.
    Packed {
        /// The keys of all sequences.
        total: u64,
    },
    /// The strides are for `[page, head, slot, feature]`. Beside `key_lengths` there is `page_table`, which is
    /// i32, `[batch, keys.div_ceil(page_size)]`.
    Paged {
        /// Pages in the cache.
        pages: u64,
        /// Keys in a page: a power of two, from 16.
        page_size: u32,
    },
}

impl Attention {
    /// Plain attention over row-major tensors, scaled by `1 / sqrt(head_size)`.
    pub fn new(dtype: Scalar, sizes: AttentionSizes) -> Attention {
        let AttentionSizes {
            batch,
            heads,
            kv_heads,
            queries,
            keys,
            head_size,
        } = sizes;
        let q = View::contiguous(dtype, &[batch, heads, queries, head_size]);
        let k = View::contiguous(dtype, &[batch, kv_heads, keys, head_size]);
        Attention {
            sizes,
            out: q.clone(),
            q,
            v: k.clone(),
            k,
            log_sum_exp: None,
            scale: (head_size.max(1) as f64).sqrt().recip() as f32,
            value_scale: 1.0,
            blind_rows_are_nan: false,
            window: Window::default(),
            change: None,
            soft_cap: None,
            alibi: false,
            mask: None,
            filter: None,
            blocks: None,
            sinks: false,
            packed_queries: None,
            storage: KvStorage::Dense,
            splits: None,
        }
    }

    /// The tensors that it reads, in the order of `Arg::Input`: `q`, `k` and `v`, and then those that it has of `mask`,
    /// `block_mask`, `slopes`, `sinks`, `query_offsets`, `key_offsets`, `key_lengths` and `page_table`.
    pub fn inputs(&self) -> Vec<&'static str> {
        self.input_views()
            .into_iter()
            .map(|(name, _)| name)
            .collect()
    }

    fn input_views(&self) -> Vec<(&'static str, View)> {
        let list = |dtype, is_there: bool| {
            is_there.then(|| View {
                dtype,
                strides: vec![1],
                align: 4,
            })
        };
        let table = match self.storage {
            KvStorage::Paged { page_size, .. } => {
                let width = self.sizes.keys.div_ceil(page_size.max(1).into());
                Some(View {
                    dtype: Scalar::I32,
                    strides: vec![width, 1],
                    align: 4,
                })
            }
            _ => None,
        };
        let all = [
            ("q", Some(self.q.clone())),
            ("k", Some(self.k.clone())),
            ("v", Some(self.v.clone())),
            ("mask", self.mask.clone()),
            (
                "block_mask",
                self.blocks.as_ref().map(|blocks| blocks.view.clone()),
            ),
            ("slopes", list(Scalar::F32, self.alibi)),
            ("sinks", list(Scalar::F32, self.sinks)),
            (
                "query_offsets",
                list(Scalar::I32, self.packed_queries.is_some()),
            ),
            (
                "key_offsets",
                list(
                    Scalar::I32,
                    matches!(self.storage, KvStorage::Packed { .. }),
                ),
            ),
            (
                "key_lengths",
                list(
                    Scalar::I32,
                    self.storage == KvStorage::Partial || table.is_some(),
                ),
            ),
            ("page_table", table),
        ];
        all.into_iter()
            .filter_map(|(name, view)| Some((name, view?)))
            .collect()
    }
}
