//! Attention, after FlashAttention-2.
//!
//! A workgroup owns a block of rows, and the other sequence streams past them through LDS. The rows
//! are queries, except in the kernels for the keys' and the values' gradients.

// | File | Decides or does |
// |---|---|
// | `check`, `operands`, `tensor` | What the kernels take, and how it is passed |
// | `plan`, `blocking`, `extent` | GQA packing, `BLOCK_M`, `BLOCK_N` and the waves |
// | `warpgroups`, `ping_pong`, `decode` | The blocks for Hopper, and for CDNA's prefill and decoding |
// | `traits` | What every kernel with a main loop assumes, and its parameters |
// | `order`, `varlen`, `row_block`, `visible` | A workgroup's rows, and the positions that they see |
// | `producer` | Hopper's tensor copies, and when they can be used |
// | `scores`, `score_mod` | From `Q Kᵀ` to what the softmax takes |
// | `forward`, `split_kv`, `backward`, `append` | The kernels |
mod append;
mod backward;
mod blocking;
mod check;
mod decode;
mod extent;
mod forward;
mod normalize;
mod operands;
mod order;
mod ping_pong;
mod plan;
mod producer;
mod row_block;
mod score_mod;
mod scores;
mod split_kv;
mod tensor;
mod traits;
mod varlen;
mod visible;
mod warpgroups;

use rocke_arch::Scalar;

pub use self::append::{AppendKv, AppendKvConfig};
pub use self::backward::AttentionBackward;
use self::operands::Operand;
use self::plan::Plan;
pub use self::score_mod::{KeyFilter, ScoreChange, Site};
use crate::error::Result;
use crate::operator::{Dispatcher, Footprint, Machine, OperatorDef};
use crate::tensor::View;

/// `softmax(scale * q @ k.T) @ v`, for each head of each sequence. A row with no visible key is
/// zero.
///
/// Views have strides for `[batch, head, position, feature]`. A score is scaled, and then meets
/// `change`, `soft_cap`, `alibi` and `mask`, in that order. [`inputs`](Self::inputs) lists the
/// tensors that it reads. Its outputs are `out`, and then `log_sum_exp`.
///
/// ```
/// use rocke_arch::{Scalar, validate_arch};
/// use rocke_kernels::Operator;
/// use rocke_kernels::attention::{Attention, AttentionSizes, ScoreChange, Window};
///
/// let sizes = AttentionSizes {
///     batch: 2, heads: 8, kv_heads: 2, queries: 1000, keys: 1000, head_size: 96,
/// };
/// let fading = ScoreChange::new(|score, at| score - (at.query - at.key).to(Scalar::F32).log1p());
/// let plain = Attention::new(Scalar::F16, sizes);
/// let attention = Attention { window: Window::CAUSAL, change: Some(fading), ..plain };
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
    /// Whether a row with no visible key is NaN, as a softmax that is written out makes it, and not
    /// zero.
    pub masked_rows_are_nan: bool,
    /// Which keys each query sees.
    pub window: Window,
    /// A `score_mod`: a function of the score and its place.
    #[doc(alias = "score_mod")]
    pub change: Option<ScoreChange>,
    /// Replaces a score with `cap * tanh(score / cap)`.
    pub soft_cap: Option<f32>,
    /// Whether to subtract the key's distance from the diagonal, times a slope. The slopes are f32,
    /// `[heads]`.
    pub alibi: bool,
    /// `[batch, head, query, key]`: floats to add to the scores, or bools that are true where the
    /// key is visible.
    pub mask: Option<View>,
    /// A `mask_mod`, which hides keys by their place.
    #[doc(alias = "mask_mod")]
    pub filter: Option<KeyFilter>,
    /// Hides whole blocks, which then cost nothing.
    pub blocks: Option<BlockMask>,
    /// Whether each row has one more score, whose value is zero. These sinks are f32, `[heads]`.
    pub sinks: bool,
    /// Varlen: the queries' total, if sequences of different lengths lie end to end in `q`, `out`
    /// and `log_sum_exp`. Those then have no use for a batch stride, and `query_offsets`, i32
    /// `[batch + 1]`, says where each starts.
    #[doc(alias = "varlen", alias = "cu_seqlens")]
    pub packed_queries: Option<u64>,
    /// Where each sequence's keys and values are.
    pub storage: KvStorage,
}

crate::config! {
    /// The choices for an [`Attention`] or an [`AttentionBackward`]. One that does not suit is an
    /// error.
    pub struct AttentionConfig {
        /// The rows of a workgroup: 16 or 32 for each wave, and at most 256.
        block_m: u32,
        /// The positions in one step of the main loop: a power of two up to 128.
        block_n: u32,
        /// The waves of a workgroup.
        waves: u32,
        /// Whether the rows' own operands wait in LDS, and not in registers.
        q_in_lds: bool,
        /// The steps whose tiles LDS holds at once, up to 4. With more than one they form a ring.
        stages: u32,
        /// How many waves must fit a SIMD, up to 8, which limits the registers of each.
        waves_per_simd: u32,
        /// Whether a producer wave fills the ring by tensor copies (TMA), where the target and the
        /// tensors allow that. With blocks that are set by hand, it does so only if asked.
        tensor_copies: bool,
        /// Whether half of the waves multiply while the others are in their softmax.
        /// It takes eight waves of CDNA.
        ping_pong: bool,
        /// Whether the forward pass's waves all have the same rows, and divide each step's keys.
        /// `block_m` then counts those rows once.
        split_waves: bool,
        /// Whether the next step's tiles wait in registers, with one stage in LDS.
        register_prefetch: bool,
        /// The rows of a matrix instruction: 16 or 32, and no more than a wave has.
        atom_rows: u32,
        /// How many of the forward pass's reads of LDS are in flight ahead of their matrix
        /// instructions, up to 8. With 0 the compiler chooses.
        read_ahead: u32,
        /// How many heads start all their longest workgroups before any shorter one. Split-KV has no
        /// such sections.
        heads_in_section: u32,
        /// Split-KV: among how many workgroups the forward pass splits each row's keys, up to 1024.
        splits: u32,
    }
}

/// The sizes of an [`Attention`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct AttentionSizes {
    /// Sequences.
    pub batch: u64,
    /// Heads of queries.
    pub heads: u64,
    /// Heads of keys and values. With fewer than `heads`, each serves a group of those (GQA).
    pub kv_heads: u64,
    /// Queries in a sequence; the most, if that varies.
    pub queries: u64,
    /// Keys in a sequence; the most, if that varies.
    pub keys: u64,
    /// Features in a head, up to 256.
    pub head_size: u64,
}

/// How far from the diagonal a query sees. The diagonal ends at a sequence's last query and last
/// key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Window {
    /// How many earlier keys it sees. With `None` it sees all.
    pub before: Option<u64>,
    /// How many later keys it sees. With `None` it sees all.
    pub after: Option<u64>,
}

impl Window {
    /// No key that is later than the diagonal.
    pub const CAUSAL: Window = Window {
        before: None,
        after: Some(0),
    };

    /// Whether it is open on one side alone, so that rows see ever more or ever fewer keys.
    fn is_triangular(self) -> bool {
        self.before.is_some() != self.after.is_some()
    }
}

/// Which blocks of the scores are visible.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct BlockMask {
    /// Queries and keys in a block. Both are multiples of 64, and below 2^28.
    pub size: [u32; 2],
    /// Bools, `[batch, head, block of queries, block of keys]`.
    pub view: View,
}

/// Where each sequence's keys and values are. A length, offset or page that is out of range is
/// passed over, and is reported at the next synchronisation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum KvStorage {
    /// Every sequence has all its keys.
    Dense,
    /// Each has only its first few: `key_lengths` is i32, `[batch]`.
    Partial,
    /// Varlen: they lie end to end, with no use for a batch stride: `key_offsets` is i32,
    /// `[batch + 1]`.
    Packed {
        /// The keys of all sequences.
        total: u64,
    },
    /// The strides are for `[page, head, slot, feature]`. Beside `key_lengths` there is
    /// `page_table`, which is i32, `[batch, keys.div_ceil(page_size)]`.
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
            masked_rows_are_nan: false,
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
        }
    }

    /// The tensors that it reads, in the order of `Arg::Input`: `q`, `k` and `v`, and then those
    /// that it has of `mask`, `block_mask`, `slopes`, `sinks`, `query_offsets`, `key_offsets`,
    /// `key_lengths` and `page_table`.
    pub fn inputs(&self) -> Vec<&'static str> {
        self.input_operands()
            .list()
            .into_iter()
            .map(|operand| operand.name)
            .collect()
    }

    /// GQA's group: the heads of queries that share a head of keys.
    fn group(&self) -> u64 {
        self.sizes.heads / self.sizes.kv_heads.max(1)
    }

    /// The part of a [problem](OperatorDef::problem) that follows the operator's name.
    fn description(&self) -> String {
        let AttentionSizes {
            batch,
            heads,
            kv_heads,
            queries,
            keys,
            head_size,
        } = self.sizes;
        let reach = |keys: Option<u64>| keys.map_or("all".to_owned(), |keys| keys.to_string());
        let storage = match self.storage {
            KvStorage::Dense => "dense".to_owned(),
            KvStorage::Partial => "partial".to_owned(),
            KvStorage::Packed { .. } => "varlen".to_owned(),
            KvStorage::Paged { page_size, .. } => format!("paged{page_size}"),
        };
        let mut text =
            format!("[{batch}, {heads}, {queries}, {head_size}] kv=[{kv_heads}, {keys}] {storage}");
        let Window { before, after } = self.window;
        text += &format!(" before={} after={}", reach(before), reach(after));
        let views = [
            ("q", &self.q),
            ("k", &self.k),
            ("v", &self.v),
            ("out", &self.out),
        ];
        for (name, view) in views
            .into_iter()
            .chain(self.mask.iter().map(|mask| ("mask", mask)))
        {
            text += &format!(" {name}={}", view.summary());
        }
        if let Some(blocks) = &self.blocks {
            text += &format!(" block_mask={:?}", blocks.size);
        }
        let features = [
            (self.packed_queries.is_some(), " varlen_queries"),
            (self.change.is_some(), " score_mod"),
            (self.soft_cap.is_some(), " soft_cap"),
            (self.alibi, " alibi"),
            (self.filter.is_some(), " mask_mod"),
        ];
        text.extend(
            features
                .into_iter()
                .filter_map(|(is_on, name)| is_on.then_some(name)),
        );
        text
    }
}

impl OperatorDef for Attention {
    type Config = AttentionConfig;

    fn operands(&self) -> Vec<Footprint> {
        let (out, log_sum_exp) = self.output_operands();
        let inputs = self.input_operands().list();
        let mut footprints = Vec::from_iter(inputs.iter().map(Operand::footprint));
        // P is rounded for its product with V, relative to a row maximum that depends on BLOCK_N.
        footprints.push(out.footprint().rounded_through(self.q.dtype));
        footprints.extend(log_sum_exp.iter().map(Operand::footprint));
        footprints
    }

    fn problem(&self) -> String {
        format!("attention {}", self.description())
    }

    fn configs(&self, machine: Machine) -> Vec<AttentionConfig> {
        let rows = self.sizes.queries.saturating_mul(self.group());
        let mut configs = blocking::candidates(machine.arch, rows);
        configs.extend(decode::candidates(machine.arch, rows));
        configs.extend(ping_pong::candidates(machine.arch, self));
        configs.extend(split_kv::candidates(self));
        configs
    }

    fn launch(&self, config: &AttentionConfig, out: &mut Dispatcher) -> Result {
        forward::launch(&Plan::new(self, config, out)?, out)
    }
}

/// One of the two sequences.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Kind {
    Queries,
    Keys,
}

impl Kind {
    const BOTH: [Kind; 2] = [Kind::Queries, Kind::Keys];

    fn other(self) -> Kind {
        if self == Kind::Queries {
            Kind::Keys
        } else {
            Kind::Queries
        }
    }
}

impl<T> std::ops::Index<Kind> for [T; 2] {
    type Output = T;

    fn index(&self, kind: Kind) -> &T {
        &self[kind as usize]
    }
}
