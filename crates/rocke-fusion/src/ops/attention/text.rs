//! Attention in `.graph` files.

use super::append::AppendOp;
use super::{AttentionOp, AttentionOptions, Pass};
use crate::operation::{Arguments, Diagnostic, NodeId, Registry};

/// The optional tensors, in the order of the kernels' inputs.
const EXTRAS: [&str; 8] = [
    "mask",
    "block_mask",
    "slopes",
    "sinks",
    "query_offsets",
    "key_offsets",
    "key_lengths",
    "page_table",
];

macro_rules! params {
    ($($own:literal),*; $($last:literal),*) => {
        &["q", "k", "v", $($own,)* "mask", "causal", "scale", "window", "soft_cap", "value_scale", "slopes", "sinks",
          "block_mask", "block_size", "query_offsets", "key_offsets", "max_queries", $($last,)* "max_keys"]
    };
}

pub(crate) fn register(registry: &mut Registry) {
    registry.register(
        "attention",
        params!(; "key_lengths", "page_table", "return_lse"),
        |call| {
            let pass = if call.get_or("return_lse", false)? {
                Pass::OutAndLse
            } else {
                Pass::Out
            };
            attention(call, pass)
        },
    );
    registry.register(
        "attention_backward",
        params!("out", "lse", "grad_out";),
        |call| attention(call, Pass::Gradients),
    );
    registry.register(
        "append_kv",
        &[
            "k_cache", "v_cache", "k", "v", "slots", "k_scale", "v_scale",
        ],
        |call| {
            let operands: Result<Vec<_>, _> = AppendOp::OPERANDS
                .iter()
                .map(|name| call.get(name))
                .collect();
            let scales = [call.get_or("k_scale", 1.0)?, call.get_or("v_scale", 1.0)?];
            call.apply(AppendOp { scales }, &operands?)
        },
    );
}

fn attention(call: &mut Arguments<'_, '_>, pass: Pass) -> Result<Vec<NodeId>, Diagnostic> {
    let options = AttentionOptions {
        causal: call.get_or("causal", false)?,
        window: call
            .optional::<i64>("window")?
            .map(|window| window.max(0) as u64),
        scale: call.optional("scale")?,
        value_scale: call.optional("value_scale")?,
        soft_cap: call.optional("soft_cap")?,
    };
    let block_size = match call.optional::<i64>("block_size")? {
        Some(side) if side % 64 != 0 || !(64..1 << 24).contains(&side) => {
            return call.refuse(format!("`block_size` is {side}; use a multiple of 64"));
        }
        side => side.map(|side| side as u32),
    };
    let mut names = vec!["q", "k", "v"];
    for name in EXTRAS {
        names.extend(call.optional::<NodeId>(name)?.map(|_| name));
    }
    if pass == Pass::Gradients {
        names.extend(["out", "lse", "grad_out"]);
    }
    let operands: Result<Vec<NodeId>, _> = names.iter().map(|name| call.get(name)).collect();
    let mut operands = operands?;
    let operation = AttentionOp {
        options,
        names,
        block_size,
        max_queries: call.optional("max_queries")?,
        max_keys: call.optional("max_keys")?,
        pass,
        is_written_out: false,
    };

    // Masks broadcast.
    let types = Vec::from_iter(operands.iter().map(|&operand| call.ty(operand).clone()));
    for (&name, operand) in operation.names.iter().zip(&mut operands) {
        let side = match name {
            "mask" => Some(1),
            "block_mask" => block_size,
            _ => None,
        };
        if let Some(shape) = side.and_then(|side| operation.mask_shape(&types, side)) {
            *operand = call.build(|graph| graph.expand(*operand, shape))?;
        }
    }
    call.apply(operation, &operands)
}

impl AttentionOp {
    pub(super) fn print(&self, operands: &[&str]) -> String {
        let AttentionOptions {
            causal,
            window,
            scale,
            value_scale,
            soft_cap,
        } = self.options;
        let real = |number: Option<f64>| number.map(|number| format!("{number:?}"));
        let settings = [
            ("causal", causal.then(|| "true".to_owned())),
            ("window", window.map(|window| window.to_string())),
            ("scale", real(scale)),
            ("value_scale", real(value_scale)),
            ("soft_cap", real(soft_cap)),
            ("block_size", self.block_size.map(|side| side.to_string())),
            (
                "max_queries",
                self.max_queries.as_ref().map(ToString::to_string),
            ),
            ("max_keys", self.max_keys.as_ref().map(ToString::to_string)),
            (
                "return_lse",
                (self.pass == Pass::OutAndLse).then(|| "true".to_owned()),
            ),
        ];
        let tensors = self
            .names
            .iter()
            .zip(operands)
            .skip(3)
            .map(|(name, operand)| format!(", {name}={operand}"));
        let settings = settings
            .into_iter()
            .filter_map(|(name, value)| Some(format!(", {name}={}", value?)));
        operands[..3].join(", ") + &tensors.chain(settings).collect::<String>()
    }
}
