//! `quantized_matmul` in `.graph` files: how its calls are read and printed.

use rocke_arch::Scalar::{self, Bf16};
use rocke_kernels::Weights;

use super::{QuantizedMatmul, SCALES, WEIGHT};
use crate::operation::{Arguments, Diagnostic, NodeId, Registry};

const PARAMS: &[&str] = &[
    "input",
    "weight",
    "scales",
    "zeros",
    "input_scales",
    "format",
    "group",
    "offs",
    "shuffled",
    "dtype",
];

/// The weights along K that share a scale, unless `group` is given.
const DEFAULT_GROUP: i64 = 128;
/// The type that a quantised input is multiplied in, unless `dtype` is given.
const DEFAULT_DTYPE: Scalar = Bf16;

pub(in crate::ops) fn register(registry: &mut Registry) {
    registry.register("quantized_matmul", PARAMS, quantized_matmul);
}

fn quantized_matmul(call: &mut Arguments<'_, '_>) -> Result<Vec<NodeId>, Diagnostic> {
    let mut operands = vec![call.get("input")?, call.get("weight")?, call.get("scales")?];
    let format: String = call.get("format")?;
    let group = match call.get_or::<i64>("group", DEFAULT_GROUP)? {
        // GPTQ's configurations write -1 for all of K.
        -1 => u64::MAX,
        group => group.max(0) as u64,
    };
    let weights = Weights::named(&format, call.ty(operands[WEIGHT]).dtype, group);
    let weights = weights.or_else(|error| call.refuse(error.to_string()))?;
    let zeros = call.optional::<NodeId>("zeros")?;
    let input_scales = call.optional::<NodeId>("input_scales")?;
    let offs = call.optional::<NodeId>("offs")?;
    let dtype = call.optional("dtype")?;
    let operation = QuantizedMatmul {
        weights,
        scaled_input: input_scales.map(|_| dtype.unwrap_or(DEFAULT_DTYPE)),
        is_shuffled: call.get_or("shuffled", false)?,
        is_grouped: offs.is_some(),
    };
    if zeros.is_some() && !operation.has_zeros() {
        return call.refuse(format!("the format {format} has no `zeros`"));
    }
    if input_scales.is_some() && operation.has_zeros() {
        return call.refuse(format!("the format {format} has no `input_scales`"));
    }
    if dtype.is_some() && input_scales.is_none() {
        return call.refuse("`dtype` goes with `input_scales`; otherwise it is the input's type");
    }
    operands.extend([zeros, input_scales, offs].into_iter().flatten());
    call.apply(operation, &operands)
}

impl QuantizedMatmul {
    pub(super) fn print(self, operands: &[&str]) -> String {
        let (format, group) = match self.weights {
            Weights::Gptq { bits, group } => (format!("gptq{bits}"), group),
            Weights::Awq { group } => ("awq".to_owned(), group),
            Weights::Blocks { group, .. } => ("blocks".to_owned(), group),
            Weights::MxFp8(_) => ("mxfp8".to_owned(), Weights::MX_BLOCK.into()),
            Weights::MxFp4 => ("mxfp4".to_owned(), Weights::MX_BLOCK.into()),
        };
        let mut arguments = vec![operands[..=SCALES].join(", ")];
        let named = self.operand_names().into_iter().zip(operands);
        for (name, operand) in named.skip(SCALES + 1) {
            arguments.push(format!("{name}={operand}"));
        }
        arguments.push(format!("format=\"{format}\", group={}", group as i64));
        arguments.extend(self.is_shuffled.then(|| "shuffled=true".into()));
        let dtype = self.scaled_input.filter(|&dtype| dtype != DEFAULT_DTYPE);
        arguments.extend(dtype.map(|dtype| format!("dtype=\"{dtype}\"")));
        arguments.join(", ")
    }
}
