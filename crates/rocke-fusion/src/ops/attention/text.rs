//! Attention in `.graph` files: how its calls are read and printed.

use super::append::AppendOp;
use super::{AttentionOp, AttentionOptions, Pass, V};
use crate::operation::{Arguments, Diagnostic, NodeId, Registry};

/// The optional tensors, in the order of the kernels' inputs.
const OPTIONAL_OPERANDS: [&str; 8] = [
    "mask",
    "block_mask",
    "slopes",
    "sinks",
    "query_offsets",
    "key_offsets",
    "key_lengths",
    "page_table",
];

/// `block_size` is a multiple of `BLOCK_SIZE_STEP`, and is below `BLOCK_SIZE_LIMIT`.
const BLOCK_SIZE_STEP: i64 = 64;
const BLOCK_SIZE_LIMIT: i64 = 1 << 24;

/// The parameters that both passes have, around those that only one has.
macro_rules! params {
    (required: [$($required:literal),*], optional: [$($optional:literal),*]) => {
        &[
            "q", "k", "v", $($required,)*
            "mask", "causal", "scale", "window", "soft_cap", "value_scale", "slopes", "sinks",
            "block_mask", "block_size", "query_offsets", "key_offsets", "max_queries",
            $($optional,)* "max_keys",
        ]
    };
}

const FORWARD_PARAMS: &[&str] =
    params!(required: [], optional: ["key_lengths", "page_table", "return_lse"]);
const BACKWARD_PARAMS: &[&str] = params!(required: ["out", "lse", "grad_out"], optional: []);
const APPEND_PARAMS: &[&str] = &[
    "k_cache", "v_cache", "k", "v", "slots", "k_scale", "v_scale",
];

pub(crate) fn register(registry: &mut Registry) {
    registry.register("attention", FORWARD_PARAMS, |call| {
        let pass = if call.get_or("return_lse", false)? {
            Pass::ForwardWithLse
        } else {
            Pass::Forward
        };
        attention(call, pass)
    });
    registry.register("attention_backward", BACKWARD_PARAMS, |call| {
        attention(call, Pass::Backward)
    });
    registry.register("append_kv", APPEND_PARAMS, |call| {
        let operation = AppendOp {
            k_scale: call.get_or("k_scale", 1.0)?,
            v_scale: call.get_or("v_scale", 1.0)?,
        };
        let operands = tensors(call, &AppendOp::OPERANDS)?;
        call.apply(operation, &operands)
    });
}

fn tensors(
    call: &mut Arguments<'_, '_>,
    names: &[&'static str],
) -> Result<Vec<NodeId>, Diagnostic> {
    names.iter().map(|name| call.get(name)).collect()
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
    let block_size = block_size(call)?;
    let mut names = vec!["q", "k", "v"];
    for name in OPTIONAL_OPERANDS {
        names.extend(call.optional::<NodeId>(name)?.map(|_| name));
    }
    if pass == Pass::Backward {
        names.extend(["out", "lse", "grad_out"]);
    }
    let mut operands = tensors(call, &names)?;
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
        let full_shape = match (name, block_size) {
            ("mask", _) => operation.mask_shape(&types, 1),
            ("block_mask", Some(block_size)) => operation.mask_shape(&types, block_size),
            _ => None,
        };
        if let Some(shape) = full_shape {
            *operand = call.build(|graph| graph.expand(*operand, shape))?;
        }
    }
    call.apply(operation, &operands)
}

fn block_size(call: &mut Arguments<'_, '_>) -> Result<Option<u32>, Diagnostic> {
    let Some(size) = call.optional::<i64>("block_size")? else {
        return Ok(None);
    };
    if size % BLOCK_SIZE_STEP != 0 || !(BLOCK_SIZE_STEP..BLOCK_SIZE_LIMIT).contains(&size) {
        return call.refuse(format!(
            "`block_size` is {size}; use a multiple of {BLOCK_SIZE_STEP} from {BLOCK_SIZE_STEP} to {}",
            BLOCK_SIZE_LIMIT - BLOCK_SIZE_STEP
        ));
    }
    Ok(Some(size as u32))
}

impl AttentionOp {
    /// The arguments of its call: Q, K and V by position, and all else by name.
    pub(super) fn print(&self, operands: &[&str]) -> String {
        let options = self.options;
        let flag = |is_set: bool| is_set.then(|| "true".to_owned());
        let real = |number: Option<f64>| number.map(|number| format!("{number:?}"));
        let settings = [
            ("causal", flag(options.causal)),
            ("window", shown(&options.window)),
            ("scale", real(options.scale)),
            ("value_scale", real(options.value_scale)),
            ("soft_cap", real(options.soft_cap)),
            ("block_size", shown(&self.block_size)),
            ("max_queries", shown(&self.max_queries)),
            ("max_keys", shown(&self.max_keys)),
            ("return_lse", flag(self.pass == Pass::ForwardWithLse)),
        ];
        let mut arguments = vec![operands[..=V].join(", ")];
        for (name, operand) in self.names.iter().zip(operands).skip(V + 1) {
            arguments.push(format!("{name}={operand}"));
        }
        for (name, value) in settings {
            arguments.extend(value.map(|value| format!("{name}={value}")));
        }
        arguments.join(", ")
    }
}

fn shown(setting: &Option<impl ToString>) -> Option<String> {
    setting.as_ref().map(ToString::to_string)
}
