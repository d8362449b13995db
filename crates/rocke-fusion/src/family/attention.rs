//! Attention, its gradients, and appending to a paged KV cache.

use std::num::NonZeroU32;

use rocke_arch::Scalar;

use super::settings::{Setting, Settings, setting};
use super::template::Template;
use super::{Family, Result};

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
        "hides the keys this far from the diagonal or further",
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
    setting(
        "max_queries",
        "same",
        "the bound on their queries that dispatch is told, or same",
    ),
    setting(
        "block_m",
        "none",
        "rows in a workgroup, in place of dispatch's choice",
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

/// How many of the last settings are for the forward pass alone.
const FORWARD_ONLY: usize = 4;

pub(super) const ATTENTION: Family = Family::new(
    "attention",
    "softmax(scale * Q @ K.T) @ V, on the matrix cores",
    SETTINGS,
    &[
        "dtype=bf16 causal=true",
        "dtype=bf16 heads=8 queries=1024 keys=1024",
        "head_size=64 batch=64 queries=300 keys=300 causal=true",
        "head_size=80 causal=true window=1024 packed=true lse=true sinks=true",
        "head_size=256 kv_heads=16 causal=true soft_cap=50",
        "head_size=64 mask=bool alibi=true block=128",
        "dtype=bf16 kv_heads=8 queries=1 keys=32768 page_size=16",
        "dtype=bf16 batch=32 kv_heads=8 queries=1 keys=2048 page_size=16",
        "dtype=bf16 batch=32 kv_heads=4 queries=4 keys=2048 page_size=16 causal=true",
        "dtype=bf16 kv_heads=8 head_size=64 causal=true",
        "batch=64 kv_heads=8 queries=100 causal=true packed=true max_queries=4096",
        "kv_heads=8 queries=1 keys=256 page_size=64 kv_dtype=f8e4m3",
    ],
    |settings| {
        let mut graph = Template::default();
        let page_size = settings.unless("page_size", "none")?;
        let arguments = inputs(&mut graph, settings, kv_dtype(settings)?, page_size)?;
        let mut tuning = String::new();
        for name in ["splits", "block_m"] {
            if let Some(value) = settings.unless::<u32>(name, "none")? {
                tuning += &format!("{name}={value} ");
            }
        }
        graph.tuning = tuning.parse()?;
        let (outputs, lse) = match settings.get("lse")? {
            true => ("out, lse", ", return_lse=true"),
            false => ("out", ""),
        };
        Ok(graph.returning(outputs, format!("attention(q, k, v{arguments}{lse})")))
    },
);

pub(super) const ATTENTION_BACKWARD: Family = Family::new(
    "attention_backward",
    "the gradients of attention by Q, K and V",
    SETTINGS.split_at(SETTINGS.len() - FORWARD_ONLY).0,
    &[
        "head_size=64 causal=true",
        "dtype=bf16 kv_heads=8 causal=true",
        "head_size=96 heads=8 kv_heads=1 queries=1000 keys=1000",
    ],
    |settings| {
        let dtype = settings.get("dtype")?;
        let mut graph = Template::default();
        let arguments = inputs(&mut graph, settings, dtype, None)?;
        let rows = query_rows(settings)?;
        let like_q = format!("{rows}, {}", head_size(settings)?);
        graph.input("out", dtype, &like_q);
        graph.input("lse", Scalar::F32, rows);
        graph.input("grad_out", dtype, &like_q);
        if let Some(block_m) = settings.unless::<u32>("block_m", "none")? {
            graph.tuning = format!("block_m={block_m}").parse()?;
        }
        Ok(graph.returning(
            "grad_q, grad_k, grad_v",
            format!("attention_backward(q, k, v, out, lse, grad_out{arguments})"),
        ))
    },
);

pub(super) const APPEND_KV: Family = Family::new(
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
    |settings| {
        let head_size = head_size(settings)?;
        let page_size: u32 = settings.get("page_size")?;
        let slots = settings
            .get::<u64>("pages")?
            .saturating_mul(page_size.into());
        if settings.get::<u64>("tokens")? > slots {
            return Err(settings.invalid("tokens", format!("the cache has only {slots} slots")));
        }
        let mut graph = Template::default();
        for name in ["k", "v"] {
            graph.input(
                name,
                settings.get("dtype")?,
                format!("tokens, heads, {head_size}"),
            );
        }
        graph.ramp("slots", "tokens", 0, 1);
        for name in ["k_cache", "v_cache"] {
            let shape = format!("pages, heads, {page_size}, {head_size}");
            graph.input(name, kv_dtype(settings)?, shape);
        }
        Ok(graph.returning(
            "k_cache, v_cache",
            "append_kv(k_cache, v_cache, k, v, slots)",
        ))
    },
);

fn head_size(settings: &Settings<'_>) -> Result<u32> {
    settings.get("head_size")
}

fn kv_dtype(settings: &Settings<'_>) -> Result<Scalar> {
    Ok(settings
        .unless("kv_dtype", "same")?
        .unwrap_or(settings.get("dtype")?))
}

/// The shape of `q`, without its features.
fn query_rows(settings: &Settings<'_>) -> Result<&'static str> {
    Ok(match settings.get("packed")? {
        true => "1, heads, batch * queries",
        false => "batch, heads, queries",
    })
}

/// Declares the inputs that both passes have, and gives the arguments that follow the tensors.
fn inputs(
    graph: &mut Template,
    settings: &Settings<'_>,
    kv_dtype: Scalar,
    page_size: Option<NonZeroU32>,
) -> Result<String> {
    let head_size = head_size(settings)?;
    let is_packed = settings.get("packed")?;
    let kv_heads = match settings.text("kv_heads") {
        "same" => "heads",
        _ => "kv_heads",
    };
    let key_rows = match page_size {
        Some(size) => format!("batch * {}, {kv_heads}, {size}", parts("keys", size)),
        None if is_packed => format!("1, {kv_heads}, batch * keys"),
        None => format!("batch, {kv_heads}, keys"),
    };
    let q_shape = format!("{}, {head_size}", query_rows(settings)?);
    graph.input("q", settings.get("dtype")?, q_shape);
    for name in ["k", "v"] {
        graph.input(name, kv_dtype, format!("{key_rows}, {head_size}"));
    }

    let mut arguments = String::new();
    if settings.get("causal")? {
        arguments += ", causal=true";
    }
    if let Some(window) = settings.unless::<u64>("window", "none")? {
        arguments += &format!(", window={window}");
    }
    if let Some(cap) = settings.unless::<f64>("soft_cap", "none")? {
        arguments += &format!(", soft_cap={cap:?}");
    }
    if let Some(dtype) = settings.unless("mask", "none")? {
        graph.input("mask", dtype, "batch, heads, queries, keys");
        arguments += ", mask=mask";
    }
    if let Some(side) = settings.unless("block", "none")? {
        let shape = format!(
            "batch, heads, {}, {}",
            parts("queries", side),
            parts("keys", side)
        );
        graph.input("block_mask", Scalar::Bool, shape);
        arguments += &format!(", block_mask=block_mask, block_size={side}");
    }
    if settings.get("alibi")? {
        graph.input("slopes", Scalar::F32, "heads");
        arguments += ", slopes=slopes";
    }
    if settings.get("sinks")? {
        graph.input("sinks", Scalar::F32, "heads");
        arguments += ", sinks=sinks";
    }
    if is_packed {
        graph.ramp("query_offsets", "batch + 1", 0, settings.get("queries")?);
        let most = match settings.unless::<u64>("max_queries", "same")? {
            Some(most) => most.to_string(),
            None => "queries".to_owned(),
        };
        arguments += &format!(", query_offsets=query_offsets, max_queries={most}");
    }
    if let Some(size) = page_size {
        graph.ramp("key_lengths", "batch", settings.get("keys")?, 0);
        graph.ramp(
            "page_table",
            format!("batch, {}", parts("keys", size)),
            0,
            1,
        );
        arguments += ", key_lengths=key_lengths, page_table=page_table, max_keys=keys";
    } else if is_packed {
        graph.ramp("key_offsets", "batch + 1", 0, settings.get("keys")?);
        arguments += ", key_offsets=key_offsets, max_keys=keys";
    }
    Ok(arguments)
}

/// How many pages or blocks of `size` cover `length`.
fn parts(length: &str, size: NonZeroU32) -> String {
    format!("(({length} + {}) // {size})", size.get() - 1)
}
