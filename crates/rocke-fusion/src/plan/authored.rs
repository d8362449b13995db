//! Holds a caller's own kernels to the tensors that an operation gives them.
//!
//! A parameter of another element type is refused, and so is one that may write to an input. Where
//! a parameter needs more alignment than its tensor has, the kernel gets a copy in scratch memory,
//! with the same strides:
//!
//! ```text
//! x[1:9] ──copy──▶ scratch ──kernel──▶ scratch ──copy──▶ y[3:11]
//! ```
//!
//! Only the kernels say what they need, and they exist once the sizes are bound. So this is no part
//! of the schedule.

use rocke_arch::{Access, ParamKind, Scalar};
use rocke_kernels::{
    Arg, Dispatcher, Elementwise, Footprint, Launch, Machine, Operator, OperatorDef, Pointwise,
    ProblemError, Tuning, View,
};

use super::work::in_halves;
use crate::operation::{Binding, Operation, Strided};

/// An operation's work, with the tensors that its launches name.
#[derive(Debug)]
pub(super) struct Checked {
    operator: Box<dyn Operator>,
    operation: &'static str,
    tensors: Vec<Tensor>,
}

/// One that is updated in place is both an input and an output.
#[derive(Debug)]
struct Tensor {
    input: Option<usize>,
    output: Option<usize>,
    layout: Strided,
}

impl Checked {
    pub fn lower(
        operation: &dyn Operation,
        bound: Binding<'_>,
    ) -> Result<Box<dyn Operator>, String> {
        let operator = operation.lower(&bound)?;

        let Binding {
            mut inputs,
            outputs,
            epilogue,
            ..
        } = bound;
        let has_epilogue = epilogue.is_some();
        if let Some((epilogue, result)) = epilogue.zip(outputs.first()) {
            inputs.extend(epilogue.inputs.into_iter().map(|view| Strided {
                shape: result.shape.clone(),
                view,
            }));
        }
        let input = |(index, layout)| Tensor {
            input: Some(index),
            output: None,
            layout,
        };
        let mut tensors: Vec<_> = inputs.into_iter().enumerate().map(input).collect();
        for (index, layout) in outputs.into_iter().enumerate() {
            match if has_epilogue {
                None
            } else {
                operation.updates(index)
            } {
                Some(operand) => tensors[operand].output = Some(index),
                None => tensors.push(Tensor {
                    input: None,
                    output: Some(index),
                    layout,
                }),
            }
        }
        Ok(Box::new(Checked {
            operator,
            operation: operation.name(),
            tensors,
        }))
    }

    /// The alignment that the caller's own kernels need of `tensor`, or why one of them cannot take
    /// it.
    fn needed_align(&self, tensor: &Tensor, launches: &[Launch]) -> Result<u32, String> {
        let mut needed = 1;
        for launch in launches {
            let Some(kernel) = launch.spec.authored_kernel() else {
                continue;
            };
            let signature = kernel.signature();
            for (param, &arg) in signature
                .params
                .iter()
                .zip(&launch.args)
                .filter(|(_, arg)| tensor.is(**arg))
            {
                let refuse = |problem: String| {
                    Err(format!(
                        "`{}` gives `Arg::{arg:?}` to the parameter `{}` of the kernel `{}`, {problem}\n  --> {}",
                        self.operation,
                        param.name,
                        signature.name,
                        kernel.loc()
                    ))
                };
                let dtype = tensor.layout.view.dtype;
                match param.kind {
                    ParamKind::Scalar { ty, .. } => {
                        return refuse(format!("which takes one {ty}, not a tensor"));
                    }
                    ParamKind::Pointer { elem, .. } if !reads_as(dtype, elem) => {
                        return refuse(format!(
                            "which takes {elem}, but that tensor is {dtype}\n\
                             help: require the type in `infer`, or choose the kernel by it in `lower`"
                        ));
                    }
                    ParamKind::Pointer { access, .. }
                        if access != Access::Read && tensor.output.is_none() =>
                    {
                        return refuse(
                            "which may write to it, but others may still need that input\n\
                             help: make the parameter read-only, or name the operand in `updates`"
                                .into(),
                        );
                    }
                    ParamKind::Pointer { align, .. } => needed = needed.max(align),
                }
            }
        }
        Ok(needed)
    }
}

/// A typed kernel has no name for fp8 and the other types of one byte, and takes their bytes as
/// `i8` or `u8`. As `u8`, the negative numbers of an `i8` tensor would be misread.
fn reads_as(dtype: Scalar, elem: Scalar) -> bool {
    match elem {
        Scalar::I8 => dtype.bytes() == 1,
        Scalar::U8 => dtype.bytes() == 1 && dtype != Scalar::I8,
        _ => dtype == elem,
    }
}

impl OperatorDef for Checked {
    type Config = Tuning;

    fn operands(&self) -> Vec<Footprint> {
        self.operator.footprints()
    }

    fn problem(&self) -> String {
        self.operator.tuning_key().problem
    }

    fn details(&self) -> Vec<String> {
        self.operator.tuning_key().details
    }

    fn configs(&self, machine: Machine) -> Vec<Tuning> {
        self.operator.tunings(machine)
    }

    fn members(&self) -> Vec<&dyn Operator> {
        vec![&*self.operator]
    }

    /// The operator's launches, between the copies that their alignments need.
    fn launch(&self, tuning: &Tuning, out: &mut Dispatcher) -> Result<(), ProblemError> {
        let mut launches = out.capture(|out| self.operator.dispatch_into(tuning, out))?;
        let mut copies_back = Vec::new();
        for tensor in &self.tensors {
            let view = &tensor.layout.view;
            // General launches serve tensors at any address.
            let known_align = if out.is_general() {
                view.dtype.bytes()
            } else {
                view.align
            };
            if self.needed_align(tensor, &launches)? <= known_align {
                continue;
            }
            let scratch = out.scratch(
                view.span(&tensor.layout.shape)
                    .saturating_mul(view.dtype.bytes().into()),
            );
            let args = launches.iter_mut().flat_map(|launch| &mut launch.args);
            args.filter(|arg| tensor.is(**arg))
                .for_each(|arg| *arg = scratch);
            if let Some(input) = tensor.input {
                out.include(&tensor.copy(Arg::Input(input), scratch))?;
            }
            copies_back.extend(
                tensor
                    .output
                    .map(|output| tensor.copy(scratch, Arg::Output(output))),
            );
        }
        launches.into_iter().for_each(|launch| out.push(launch));
        copies_back.iter().try_for_each(|copy| out.include(copy))
    }
}

impl Tensor {
    fn is(&self, arg: Arg) -> bool {
        self.input.map(Arg::Input) == Some(arg) || self.output.map(Arg::Output) == Some(arg)
    }

    /// A copy of its bits.
    fn copy(&self, from: Arg, to: Arg) -> Pointwise {
        let Strided { shape, view } = &self.layout;
        let is_bytes = view.dtype.bytes() == 1;
        let view = View {
            dtype: if is_bytes { Scalar::I8 } else { view.dtype },
            ..view.clone()
        };
        let distinct =
            |(&size, &stride): (&u64, &u64)| if stride == 0 { size.min(1) } else { size };
        let [from, to] = [from, to].map(|id| rocke_kernels::Tensor {
            id,
            view: view.clone(),
        });
        let copy = Pointwise {
            shape: shape.iter().zip(&view.strides).map(distinct).collect(),
            work: Elementwise::copy(from, to),
        };
        if is_bytes { copy } else { in_halves(copy) }
    }
}
