//! Attention, its gradients and the cache's append as named families.

use rocke_arch::Scalar;

use super::check::FP8;
use super::{AppendKv, Attention, AttentionBackward, AttentionSizes, BlockMask, KvStorage, Window};
use crate::family::{Settings, setting};
use crate::{Family, FamilyProblem, Operand, ProblemError, Setting, View};

const DTYPE: Setting = setting("dtype", "f16", "f16 or bf16");
const HEAD_SIZE: Setting = setting("head_size", "128", "features in a head");
const KV_DTYPE: Setting = setting(
    "kv_dtype",
    "same",
    "an fp8 type for the keys and values, or same",
);

const SETTINGS: &[Setting] = &[
    DTYPE,
    setting("batch", "1", "how many sequences"),
    setting("heads", "32", "heads of queries"),
    setting("kv_heads", "same", "heads of keys and values, or same"),
    setting("queries", "4096", "queries in a sequence"),
    setting("keys", "4096", "keys in a sequence"),
    HEAD_SIZE,
    setting(
        "causal",
        "false",
        "whether to hide the keys after the diagonal",
    ),
    setting(
        "window",
        "none",
        "how many keys before the diagonal are visible",
    ),
    setting(
        "mask",
        "none",
        "the type of a mask: bool, or a float to add",
    ),
    setting("block", "none", "the side of a block mask's blocks"),
    setting("alibi", "false", "whether heads have slopes"),
    setting("soft_cap", "none", "the bound of the scores"),
    setting("sinks", "false", "whether heads have sinks"),
    setting(
        "packed",
        "false",
        "whether sequences of different lengths lie end to end",
    ),
    setting("page_size", "none", "keys in a page, for a paged cache"),
    KV_DTYPE,
    setting("lse", "false", "whether to store the log-sum-exp"),
    setting(
        "splits",
        "none",
        "workgroups that share a row's keys, in place of dispatch's choice",
    ),
];

/// So many of the last settings are for the forward pass alone.
const FORWARD_ONLY: usize = 4;

pub(crate) const ATTENTION: Family = Family::new(
    "attention",
    "softmax(scale * Q @ K.T) @ V, on the matrix cores",
    SETTINGS,
    &[
        "dtype=bf16 causal=true",
        "head_size=80 causal=true window=1023 packed=true lse=true sinks=true",
        "head_size=256 kv_heads=16 causal=true soft_cap=50",
        "head_size=64 mask=bool alibi=true block=128",
        "dtype=bf16 kv_heads=8 queries=1 keys=32768 page_size=16",
        "kv_heads=8 queries=1 keys=256 page_size=64 kv_dtype=f8e4m3",
    ],
    |settings| {
        let problem = attention(settings)?;
        let operands = inputs(&problem)
            .into_iter()
            .chain(results(&problem).map(Operand::written));
        let factors = multiplications(&problem, 2);
        Ok(FamilyProblem::new(problem, operands).multiplying(&factors))
    },
);

pub(crate) const ATTENTION_BACKWARD: Family = Family::new(
    "attention_backward",
    "the gradients of attention by Q, K and V",
    SETTINGS.split_at(SETTINGS.len() - FORWARD_ONLY).0,
    &[
        "head_size=64 causal=true",
        "dtype=bf16 kv_heads=8 causal=true",
    ],
    |settings| {
        let forward = attention(&settings.or_defaults(SETTINGS))?;
        let log_sum_exp = Some(View::contiguous(Scalar::F32, &forward.shapes()[0][..3]));
        let forward = Attention {
            log_sum_exp,
            ..forward
        };
        let mut operands: Vec<_> = inputs(&forward)
            .into_iter()
            .chain(results(&forward))
            .collect();
        let like = |name: &str, index: usize| Operand {
            name: name.into(),
            ..operands[index].clone()
        };
        let grads = [like("grad_q", 0), like("grad_k", 1), like("grad_v", 2)].map(Operand::written);
        operands.push(like("grad_out", 0));
        let (factors, operands) = (
            multiplications(&forward, 5),
            operands.into_iter().chain(grads),
        );
        Ok(FamilyProblem::new(AttentionBackward::new(forward), operands).multiplying(&factors))
    },
);

pub(crate) const APPEND_KV: Family = Family::new(
    "append_kv",
    "writes tokens' keys and values into a paged cache",
    &[
        DTYPE,
        KV_DTYPE,
        setting("tokens", "256", "how many tokens"),
        setting("heads", "8", "heads of keys and values"),
        HEAD_SIZE,
        setting("pages", "4096", "pages in the cache"),
        setting("page_size", "16", "keys in a page"),
    ],
    &["dtype=bf16"],
    append,
);

/// The setting's value, unless it is `absent`.
fn unless<T: std::str::FromStr<Err: std::fmt::Display>>(
    settings: &Settings<'_>,
    key: &str,
    absent: &str,
) -> Result<Option<T>, ProblemError> {
    (settings.text(key) != absent)
        .then(|| settings.get(key))
        .transpose()
}

/// The types of the queries and of the keys.
fn dtypes(settings: &Settings<'_>) -> Result<[Scalar; 2], ProblemError> {
    let dtype = settings.choice("dtype", &[Scalar::F16, Scalar::Bf16], Scalar::name)?;
    let is_same = settings.text("kv_dtype") == "same";
    Ok([
        dtype,
        if is_same {
            dtype
        } else {
            settings.choice("kv_dtype", &FP8, Scalar::name)?
        },
    ])
}

fn attention(settings: &Settings<'_>) -> Result<Attention, ProblemError> {
    let [batch, heads, queries, keys, head_size] =
        ["batch", "heads", "queries", "keys", "head_size"].map(|key| settings.get::<u64>(key));
    let (batch, heads, queries, keys, head_size) = (batch?, heads?, queries?, keys?, head_size?);
    let kv_heads = unless(settings, "kv_heads", "same")?.unwrap_or(heads);
    let ([dtype, kv_dtype], is_packed) = (dtypes(settings)?, settings.get::<bool>("packed")?);
    let storage = match unless::<u32>(settings, "page_size", "none")? {
        Some(page_size) => KvStorage::Paged {
            pages: batch.saturating_mul(keys.div_ceil(page_size.max(1).into())),
            page_size,
        },
        None if is_packed => KvStorage::Packed {
            total: batch.saturating_mul(keys),
        },
        None => KvStorage::Dense,
    };
    let blocks = unless::<u32>(settings, "block", "none")?.map(|side| {
        let [down, across] = [queries, keys].map(|len| len.div_ceil(side.max(1).into()));
        BlockMask {
            size: [side; 2],
            view: View::contiguous(Scalar::Bool, &[batch, heads, down, across]),
        }
    });
    let mask = unless(settings, "mask", "none")?;
    let problem = Attention {
        window: Window {
            before: unless(settings, "window", "none")?,
            after: settings.get::<bool>("causal")?.then_some(0),
        },
        mask: mask.map(|dtype| View::contiguous(dtype, &[batch, heads, queries, keys])),
        blocks,
        alibi: settings.get("alibi")?,
        soft_cap: unless(settings, "soft_cap", "none")?,
        sinks: settings.get("sinks")?,
        packed_queries: is_packed.then_some(batch.saturating_mul(queries)),
        storage,
        splits: unless(settings, "splits", "none")?,
        ..Attention::new(
            dtype,
            AttentionSizes {
                batch,
                heads,
                kv_heads,
                queries,
                keys,
                head_size,
            },
        )
    };
    let [query_shape, key_shape] = problem.shapes();
    let (q, k) = (
        View::contiguous(dtype, &query_shape),
        View::contiguous(kv_dtype, &key_shape),
    );
    let log_sum_exp = settings
        .get::<bool>("lse")?
        .then(|| View::contiguous(Scalar::F32, &query_shape[..3]));
    Ok(Attention {
        out: q.clone(),
        q,
        v: k.clone(),
        k,
        log_sum_exp,
        ..problem
    })
}

fn inputs(problem: &Attention) -> Vec<Operand> {
    let AttentionSizes {
        batch,
        heads,
        queries,
        keys,
        ..
    } = problem.sizes;
    let ([query_shape, key_shape], offsets) = (problem.shapes(), [batch.saturating_add(1)]);
    let parts = |whole: u64, part: u32| whole.div_ceil(part.max(1).into());
    let operand = |(name, view): (&str, View)| {
        let shaped = |shape: &[u64]| Operand::new(name, view.dtype, shape);
        match (name, &problem.blocks) {
            ("q", _) => shaped(&query_shape),
            ("k" | "v", _) => shaped(&key_shape),
            ("mask", _) => shaped(&[batch, heads, queries, keys]),
            ("block_mask", Some(BlockMask { size, .. })) => {
                shaped(&[batch, heads, parts(queries, size[0]), parts(keys, size[1])])
            }
            ("slopes" | "sinks", _) => shaped(&[heads]),
            ("query_offsets", _) => shaped(&offsets).ramp(0, queries),
            ("key_offsets", _) => shaped(&offsets).ramp(0, keys),
            ("key_lengths", _) => shaped(&[batch]).ramp(keys, 0),
            ("page_table", _) => shaped(&[batch, view.strides[0]]).ramp(0, 1),
            _ => unreachable!("attention has no input `{name}`"),
        }
    };
    problem.input_views().into_iter().map(operand).collect()
}

fn results(problem: &Attention) -> impl Iterator<Item = Operand> + use<> {
    let [shape, _] = problem.shapes();
    let lse = problem
        .log_sum_exp
        .as_ref()
        .map(|view| Operand::new("lse", view.dtype, &shape[..3]));
    [Operand::new("out", problem.out.dtype, shape)]
        .into_iter()
        .chain(lse)
}

/// The factors of the multiplications in so many products. Keys outside the window do not count.
fn multiplications(problem: &Attention, products: u64) -> [u64; 6] {
    let AttentionSizes {
        batch,
        heads,
        queries,
        keys,
        head_size,
        ..
    } = problem.sizes;
    let seen = match problem.window {
        Window {
            after: Some(after),
            before: Some(before),
        } => keys.min(before.saturating_add(after + 1)),
        Window {
            after: Some(_),
            before: None,
        } => keys - queries.min(keys) / 2,
        Window {
            after: None,
            before,
        } => keys.min(before.unwrap_or(keys).saturating_add(queries.div_ceil(2))),
    };
    [products, batch, heads, queries, seen, head_size]
}

fn append(settings: &Settings<'_>) -> Result<FamilyProblem, ProblemError> {
    let [tokens, heads, head_size, pages] =
        ["tokens", "heads", "head_size", "pages"].map(|key| settings.get::<u64>(key));
    let (tokens, heads, head_size, pages) = (tokens?, heads?, head_size?, pages?);
    let ([dtype, kv_dtype], page_size) = (dtypes(settings)?, settings.get::<u32>("page_size")?);
    let (new_shape, cache_shape) = (
        [tokens, heads, head_size],
        [pages, heads, page_size.into(), head_size],
    );
    let operands = [
        Operand::new("k", dtype, new_shape),
        Operand::new("v", dtype, new_shape),
        Operand::new("slots", Scalar::I32, [tokens]).ramp(0, 1),
        Operand::new("k_cache", kv_dtype, cache_shape).updated(),
        Operand::new("v_cache", kv_dtype, cache_shape).updated(),
    ];
    let (new, cache) = (
        View::contiguous(dtype, &new_shape),
        View::contiguous(kv_dtype, &cache_shape),
    );
    let (new, caches) = ([new.clone(), new], [cache.clone(), cache]);
    let append = AppendKv {
        tokens,
        heads,
        head_size,
        pages,
        page_size,
        new,
        caches,
        scales: [1.0; 2],
    };
    let ([new, _, slots, ..], kept) = (
        operands.each_ref().map(Operand::bytes),
        Operand::new("", kv_dtype, new_shape).bytes(),
    );
    Ok(FamilyProblem::new(append, operands).moving(&[new, new, slots, kept, kept]))
}
