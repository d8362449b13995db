//! Convolutions in `.graph` files: how their calls are read and printed.

use super::{Conv2d, Wanted};
use crate::Size;
use crate::operation::{Arguments, Diagnostic, NodeId, Registry};
use crate::ops::window;
use crate::size::bracketed;

/// Those of `torch.nn.functional.conv2d` and of `torch.nn.grad`, which differ in their first three.
macro_rules! params {
    ($($own:literal),*) => {
        &[$($own,)* "stride", "padding", "dilation", "groups"]
    };
}

const FPROP_PARAMS: &[&str] = params!("input", "weight", "bias");
const DGRAD_PARAMS: &[&str] = params!("input_size", "weight", "grad_output");
const WGRAD_PARAMS: &[&str] = params!("input", "weight_size", "grad_output");

pub(in crate::ops) fn register(registry: &mut Registry) {
    registry.register("conv2d", FPROP_PARAMS, |call| {
        let operands = [call.get("input")?, call.get("weight")?];
        let bias = call.optional("bias")?;
        let output = convolve(call, Wanted::Features, operands)?;
        match bias {
            Some(bias) => Ok(vec![add_bias(call, output, bias)?]),
            None => Ok(vec![output]),
        }
    });
    registry.register("conv2d_input", DGRAD_PARAMS, |call| {
        let wanted = Wanted::InputGradient(call.get("input_size")?);
        let operands = [call.get("grad_output")?, call.get("weight")?];
        Ok(vec![convolve(call, wanted, operands)?])
    });
    registry.register("conv2d_weight", WGRAD_PARAMS, |call| {
        let wanted = Wanted::WeightGradient(call.get("weight_size")?);
        let operands = [call.get("grad_output")?, call.get("input")?];
        Ok(vec![convolve(call, wanted, operands)?])
    });
}

fn convolve(
    call: &mut Arguments<'_, '_>,
    wanted: Wanted,
    operands: [NodeId; 2],
) -> Result<NodeId, Diagnostic> {
    let operation = Conv2d {
        wanted,
        sliding: window::sliding(call, [1, 1])?,
        groups: call.get_or("groups", 1)?,
    };
    Ok(call.apply(operation, &operands)?[0])
}

/// The addition is a primitive, which fuses into the epilogue.
fn add_bias(
    call: &mut Arguments<'_, '_>,
    output: NodeId,
    bias: NodeId,
) -> Result<NodeId, Diagnostic> {
    let channels = call.ty(output).shape[1].clone();
    if call.ty(bias).shape.len() != 1 {
        return call.refuse(format!(
            "`bias` must have the shape [{channels}], but is {}",
            call.ty(bias)
        ));
    }
    call.build(|graph| {
        let bias = graph.reshape(bias, vec![channels, Size::ONE, Size::ONE])?;
        graph.add_bias(output, bias)
    })
}

impl Conv2d {
    pub(super) fn print(&self, operands: &[&str]) -> String {
        let first = operands[0];
        let second = operands[1];
        let tensors = match &self.wanted {
            Wanted::Features => format!("{first}, {second}"),
            Wanted::InputGradient(shape) => format!("{}, {second}, {first}", bracketed(shape)),
            Wanted::WeightGradient(shape) => format!("{second}, {}, {first}", bracketed(shape)),
        };
        let sliding = window::sliding_arguments(&self.sliding);
        format!("{tensors}, {sliding}, groups={}", self.groups)
    }
}
